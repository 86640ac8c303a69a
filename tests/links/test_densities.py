"""Links that are given by awkward densities, and their derivatives in the shapes."""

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


@pytest.mark.parametrize("compiled", [False, True])
def test_three_derivatives_in_the_predictor_and_the_shape(compiled, monkeypatch):
    """With several devices the table is compiled, and otherwise NumPy builds it."""
    monkeypatch.setattr(jax, "device_count", lambda: 1 + compiled)
    link = jc.Link(logpdf=lambda x, df: compiled - (df + 1) / 2 * jnp.log1p(x * x / df), shape={"df": 1.0})

    def exact(x, df):
        return mp.log(mp.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2)

    def lower_tail(point):
        return link.log_tails(point[0], df=point[1])[0]

    order = 2 if compiled else 3
    derivatives = lower_tail
    for _ in range(order):
        derivatives = jax.jacfwd(derivatives)
    with jax.enable_x64(True), mp.workdps(30):
        derivatives = jax.jit(derivatives)
        for point in [(-1.3, 0.3), (-40.0, 6.0)]:
            found = np.asarray(derivatives(np.array(point)))
            for k in range(order + 1):
                expected = float(mp.diff(exact, point, (order - k, k)))
                assert_allclose(found[(0,) * (order - k) + (1,) * k], expected, 1e-7)
