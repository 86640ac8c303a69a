"""The logarithms in plain arithmetic, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

from jaxcat.runtime.logarithms import log1p_of_fraction, quick_log, quick_log1p, with_quick_logs

RNG = np.random.default_rng(0)
TINY = np.geomspace(1e-30, 0.5, 100)
CASES = {
    "log": (quick_log, mp.log, np.r_[np.geomspace(1e-37, 1e37, 300), 1 + TINY, 1 - TINY, 0.75, 1.5]),
    "log1p": (quick_log1p, mp.log1p, np.r_[TINY, -TINY, RNG.uniform(-0.999, 3, 500), 1e30]),
    "fraction": (log1p_of_fraction, mp.log1p, np.r_[TINY, -TINY, RNG.uniform(-0.5, 1, 500), 1.0]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_values_are_good_to_rounding(name, dtype):
    ours, exact, points = CASES[name]
    points = points.astype(dtype)
    with jax.enable_x64(True), mp.workdps(40):
        found, expected = np.asarray(jax.jit(ours)(points)), [float(exact(float(x))) for x in points]
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=3 * np.finfo(dtype).eps, atol=0)


def test_edges_and_derivatives():
    edges = np.array([0.0, -0.0, -1.0, np.inf, -np.inf, np.nan, 1e308, 1e-307])
    with jax.enable_x64(True), np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(quick_log)(edges), np.log(edges), 1e-15)
        np.testing.assert_allclose(jax.jit(quick_log1p)(edges - 1), np.log1p(edges - 1), 1e-15)
        for function, at in [(quick_log, 1.25), (quick_log1p, 0.25), (log1p_of_fraction, 0.25)]:
            np.testing.assert_allclose(jax.grad(jax.grad(function))(at), -0.64, 1e-15)


def test_they_replace_those_of_jax_in_any_function():
    def function(x):
        looped = jax.lax.fori_loop(0, 2, lambda _, total: total + jnp.log(x), 0 * x)
        return [jax.nn.softplus(x), jax.vmap(jax.grad(jax.nn.softplus))(x), looped, jnp.log1p(0.5) + 0 * x]

    x = np.geomspace(1e-9, 30, 50)
    with jax.enable_x64(True):
        compiled = jax.jit(with_quick_logs(function))
        found, text = compiled(x), compiled.lower(x).as_text()
    assert "stablehlo.log" not in text
    expected = np.logaddexp(0, x), 1 / (1 + np.exp(-x)), 2 * np.log(x), np.full(50, np.log(1.5))
    np.testing.assert_allclose(found, expected, 2e-15)
