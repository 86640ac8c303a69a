"""Links that are given by awkward densities, and their derivatives in the shapes."""

import functools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxcat as jc

P = np.array([1e-7, 1e-3, 0.1, 0.31, 0.6, 0.9, 0.9999])


def two_peaks(x):
    return jnp.logaddexp(-((x + 20) ** 2) / 2 + np.log(0.3), -((x - 9) ** 2) / 2 + np.log(0.7))


AWKWARD = {
    "uniform": (lambda x: jnp.where((x > -0.3) & (x < 1.7), 0.0, -jnp.inf), stats.uniform(-0.3, 2).ppf(P)),
    "exponential": (lambda x: jnp.where(x >= 0, -x, -jnp.inf), stats.expon.ppf(P)),
    "triangular": (lambda x: jnp.log(1 - jnp.abs(x)), stats.triang(0.5, -1, 2).ppf(P)),
    "beta": (lambda x: 1.5 * jnp.log(x - 0.1) + 0.3 * jnp.log(3.1 - x), stats.beta(2.5, 1.3, 0.1, 3).ppf(P)),
    "pole": (lambda x: -jnp.log(x) / 2 - x, stats.gamma(0.5).ppf(P)),
    "far and narrow": (lambda x: -(((x - 1000) / 0.01) ** 2) / 2, stats.norm(1000, 0.01).ppf(P)),
    "two peaks": (
        two_peaks,
        np.where(P < 0.3, stats.norm(-20).ppf(P / 0.3), stats.norm(9).isf((1 - P) / 0.7)),
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_densities(name):
    logpdf, quantiles = AWKWARD[name]
    assert_allclose(jc.Link(logpdf=logpdf).quantile(P), quantiles, 1e-9, 1e-12)


def test_a_density_that_is_too_rough_is_refused():
    assert "too many kinks" in str(jc.Link(logpdf=lambda x: jnp.floor(300 * x) % 2 - x * x).check())


def test_derivatives_in_the_predictor_and_the_shape(monkeypatch):
    def exact(x, df):
        return mp.log(mp.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2)

    def lower_tail(x, df):
        return jc.links.student_t().log_tails(x, df=df)[0]

    def check(in_x, in_df):
        derivative = jax.jit(functools.reduce(jax.jacfwd, [0] * in_x + [1] * in_df, lower_tail))
        with jax.enable_x64(True), mp.workdps(30):
            for point in [(-1.3, 0.3), (-40.0, 6.0)]:
                assert_allclose(derivative(*point), float(mp.diff(exact, point, (in_x, in_df))), 1e-7)

    check(1, 2)
    # With several devices the table is compiled, where with one NumPy builds it.
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    check(0, 2)


def test_another_fixed_shape_compiles_nothing():
    doses, seen = {"x": [-1, 0, 1], "y": [20, 50, 80], "n": [100] * 3}, []

    def slope(df):
        return jc.glm("y ~ x", doses, link=jc.links.student_t(df), trials="n").params["x"]

    def listen(event, seconds, **_):
        seen.append(event)

    slope(3)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert_allclose(slope(7), stats.t(7).ppf(0.8), 1e-9)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in seen if "compile_duration" in event]
