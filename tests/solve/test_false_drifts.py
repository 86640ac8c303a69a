"""Maxima that look like drifts: behind a huge value, on a ridge, in float32, and beyond an inflection."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, special
from zoo import MODELS, quietly, sample

import jaxcat as jc


@pytest.mark.parametrize("model", ["logit", "probit", "poisson", "multinomial", "cumulative", "sequential"])
@pytest.mark.parametrize("huge", [1e9, 1e12, 1e30])
@pytest.mark.parametrize("separated", [False, True])
def test_a_huge_value_that_the_fit_explains_changes_nothing(model, huge, separated):
    data = sample(model).assign(y=lambda d: d.y * ((d.g != "b") | (not separated)))
    rest, wild = quietly(MODELS[model], "y ~ x + g", data), data.copy()
    far = {"x": -huge * np.sign(rest.params[rest.params.index.str.endswith("x")].iloc[-1]), "g": "a"}
    chances = rest.predict(pd.DataFrame([far]))
    wild.loc[len(data)] = far | {"y": int(np.argmax(chances)) if model == "multinomial" else 0}
    fit = quietly(MODELS[model], "y ~ x + g", wild)
    assert_allclose([*fit.params, *fit.bse, fit.llf], [*rest.params, *rest.bse, rest.llf], 1e-6)


@pytest.mark.parametrize("model", ["logit", "probit", "negative_binomial", "cumulative"])
@pytest.mark.parametrize("huge", [1e12, 1e17])
def test_a_huge_value_against_the_trend_holds_the_slope_at_zero(model, huge):
    data = sample(model)
    fit = MODELS[model]("y ~ z + x", pd.concat([data, data[:1].assign(x=huge, y=0)], ignore_index=True))
    assert -50 < fit.params["x"] * huge < 0
    assert_allclose(fit.llf, MODELS[model]("y ~ z", data).llf, 1e-9)


def test_a_huge_value_in_two_columns():
    data = sample("logit").assign(y=lambda d: d.y | (d.x**2 > 1))
    wild = pd.concat([data, data[:1].assign(x=1e12, y=1)], ignore_index=True)
    assert_allclose(jc.glm("y ~ x + I(x**2)", wild).params, jc.glm("y ~ x + I(x**2)", data).params, 1e-6)


def test_a_huge_value_hides_no_separation():
    fit = quietly(jc.glm, "y ~ x", {"x": [1, 2, 3, 4, 5, 1e13], "y": [0, 0, 0, 1, 1, 1]})
    assert_allclose([*fit.params, fit.llf], [-np.inf, np.inf, 0], atol=1e-12)


def test_a_huge_value_in_a_plain_loglik():
    def logit(slope, data):
        return jax.nn.log_sigmoid(slope * data)

    signed = np.r_[np.ones(30), -np.ones(10), 1e18]
    assert_allclose(jc.fit(logit, 0.0, signed).params, np.log(3))
    assert_allclose(jc.mle(logit, 0.0, signed).estimate, np.log(3), 1e-5)


def test_a_ridge_of_maxima_is_no_drift():
    def product(p, y):
        return norm.logpdf(y, p[0] * p[1], jnp.exp(p[2]))

    y = np.random.default_rng(0).normal(2, 1, 50)
    for start in np.random.default_rng(1).uniform(0.2, 3, (8, 3)):
        with pytest.raises(jc.ConvergenceError) as caught:
            jc.fit(product, start, y)
        assert caught.value.status == jc.Status.SINGULAR


def test_float32_tells_a_bound_from_a_finite_maximum():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(400), rng.normal(size=400)])
    loglik, ys = jc.logliks.glm("negative_binomial"), rng.poisson(np.exp(x @ [1, 0.3]), size=(100, 400))
    with jax.enable_x64(False):
        status = np.asarray(jax.vmap(lambda y: jc.mle(loglik, loglik.init((x, y)), (x, y)))(ys).status)
    mu = np.ones(ys.shape)
    for _ in range(20):  # Poisson fits, at which the score of 1 / theta says whether theta is finite
        working = mu * np.log(mu) + ys - mu
        mu = np.exp(np.linalg.solve(x.T * mu[:, None] @ x, (working @ x)[..., None])[..., 0] @ x.T)
    finite = ((ys - mu) ** 2 - ys).sum(axis=1) > 0
    assert not (status[finite] == jc.Status.DRIFTING).any()
    assert (status[~finite] == jc.Status.ON_BOUND).mean() > 0.8


def test_mle_searches_both_sides_of_an_inflection():
    def warped(eta, skew, xp=jnp):
        """Near zero the skew only shifts the curve, as that of the skew-normal law does."""
        return eta + skew + skew**3 * xp.sqrt(1 + eta**2) / (1 + skew**4)

    link = jc.Link(logcdf=lambda eta, skew: jax.nn.log_sigmoid(warped(eta, skew)), shape={"skew": 0.5})
    link.singular = {"skew": 0.0}
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))

    def chances(params):
        below = special.expit(warped(params[:3] - x * params[3], params[4], np))
        return np.diff(below, prepend=0, append=1)

    truth = np.array([0.0, 1.0, 2.5, 1.5, -0.7])
    y = rng.multinomial(1, chances(truth)).argmax(axis=1)
    with np.errstate(invalid="ignore"):
        best = optimize.minimize(lambda p: -np.log(chances(p)[np.arange(len(y)), y]).mean(), truth, tol=1e-9)
    start = {"thresholds": jc.ordered([-1.0, 0.0, 1.0]), "beta": np.zeros(1), "skew": 0.5}
    with jax.enable_x64(True):
        solution = jax.device_get(jc.mle(jc.logliks.ordinal(4, link), start, (x, y)))
    assert solution.estimate["skew"] < 0
    assert_allclose([solution.loglik, jc.ordinal(y, x, link=link).llf], -best.fun * len(y), 1e-9)
