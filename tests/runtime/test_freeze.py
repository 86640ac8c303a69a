"""A user's function is read afresh for each fit, down to its helpers and its derivative rules."""

import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxcat as jc
from jaxcat.runtime.freeze import freeze

SCALE = 1.0
Y, X = np.array([1.0, 2.0, 6.0]), np.ones((3, 1))


def scaled(x):
    return SCALE * x


def step(x, _):
    return scaled(x), None


helpers = types.ModuleType("helpers")
helpers.scaled = jax.jit(scaled)
WRAPPED = {
    "scan": lambda x: lax.scan(step, x, length=1)[0],
    "cond": lambda x: lax.cond(True, scaled, scaled, x),
    "jit": lambda x: jax.jit(scaled)(x),
    "jit in a module": lambda x: helpers.scaled(x),
    "checkpoint": lambda x: jax.checkpoint(scaled)(x),
}


def squares(y, mean):
    return -((y - mean) ** 2) / 2


# Each finds the b at which f(b) is the mean of Y.
FITS = {
    "loglik": lambda f: jc.fit(lambda b, y: squares(y, f(b)), 0.0, Y).estimate,
    "row": lambda f: jc.Regression(lambda eta, y: squares(y, f(eta))).fit(Y, X).params,
    "link": lambda f: jc.glm(Y, X, "gaussian", jc.Link(f)).params,
    "family": lambda f: jc.glm(Y, X, jc.Family(lambda y, mu: squares(y, f(mu))), "identity").params,
    "penalty": lambda f: jc.fit(lambda b, y: 0 * b * y, 0.0, Y, penalty=lambda b: (f(b) - 3) ** 2).estimate,
}
# Each is the slope of f, times the sum of Y.
SCORES = {
    "loglik": lambda f: jc.score(lambda b, y: y * f(b), 1.0, Y),
    "by row": lambda f: jc.score(lambda b, y: y * f(b), 1.0, Y, per_observation=True).sum(),
    "row": lambda f: jc.score(jc.Regression(lambda eta, y: y * f(eta)), jnp.ones(1), (X, Y)),
    "link": lambda f: jc.score(jc.logliks.glm("gaussian", jc.Link(f), dispersion=1.0), jnp.zeros(1), (X, Y)),
}


@pytest.fixture
def scales(monkeypatch):
    """Iterating over it sets the global."""
    return (monkeypatch.setattr(sys.modules[__name__], "SCALE", value) or value for value in (2.0, 4.0))


@pytest.mark.parametrize("wrapper", WRAPPED)
def test_a_trace_follows_a_global_and_is_equal_if_that_is(wrapper, scales):
    for scale in scales:
        one, other = (freeze(WRAPPED[wrapper], np.ones(())) for _ in range(2))
        assert (one(np.float32(1)), one) == (scale, other)


@pytest.mark.parametrize("kind", FITS)
def test_a_changed_global_inside_scan(kind, scales):
    for scale in scales:
        assert_allclose(FITS[kind](WRAPPED["scan"]), 3 / scale)


def test_predictions_and_the_delta_method_follow_that_global_too(scales):
    for scale in scales:
        fit = jc.fit(lambda b, y: squares(y, b), 0.0, Y, mean=lambda b, y: WRAPPED["scan"](b) + 0 * y)
        assert_allclose(fit.predict(), 3 * scale)
        assert_allclose(fit.delta(WRAPPED["scan"])[["estimate", "se"]], [[3 * scale, scale / 3**0.5]])


def with_forward_rule(slope):
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(lambda x, dx: (f(*x), slope * dx[0]))
    return f


def with_partial_rules(slope):
    f = jax.custom_jvp(lambda x: x)
    f.defjvps(lambda dx, value, x: slope * dx)
    return f


def with_reverse_rule(slope):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (slope * g,))
    return f


def with_second_rule(curvature):
    f, slope = jax.custom_jvp(lambda x: x), with_forward_rule(curvature)
    f.defjvp(lambda x, dx: (f(*x), slope(*x) * dx[0]))
    return f


@pytest.mark.parametrize("make", [with_forward_rule, with_partial_rules, with_reverse_rule, with_second_rule])
def test_traces_are_equal_only_if_their_rules_are(make):
    first, again, changed = (freeze(make(k), np.ones(2)) for k in (0.5, 0.5, 1.0))
    assert first == again != changed


@pytest.mark.parametrize("kind", SCORES)
def test_scores_follow_a_global_and_a_rule(kind, scales):
    for scale in scales:
        assert_allclose(SCORES[kind](WRAPPED["scan"]), 9 * scale)
        assert_allclose(SCORES[kind](with_forward_rule(scale)), 9 * scale)


def test_errors_follow_a_changed_rule():
    for slope in (0.5, 1.0):
        f = with_forward_rule(slope)
        fit = jc.Regression(lambda eta, y, f=f: squares(y, f(eta))).fit(Y, X)
        assert_allclose(fit.bse, 1 / (slope * 3**0.5))


def test_a_simulation_follows_a_global(scales):
    def draw(key, mean, y):
        return WRAPPED["scan"](jnp.ones(3))

    for scale in scales:
        study = jc.monte_carlo(lambda m, y: squares(y, m), 0.0, Y, draw, 2, estimator=jnp.mean)
        assert_allclose(study.estimates, scale)
