"""Latent laws whose support has an end, against SciPy's distributions."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcat as jc


def extreme_value(eta, xi):
    inside = 1 + xi * eta > 0
    log_cdf = -jnp.exp(-jnp.log(jnp.where(inside, 1 + xi * eta, 1.0)) / xi)
    return jnp.where(inside, log_cdf, jnp.where(xi > 0, -jnp.inf, 0.0))


def triangular(eta):
    x = jnp.clip(eta / 3, -1, 1)
    return jnp.where(x < 0, (1 + x) ** 2 / 2, 1 - (1 - x) ** 2 / 2)


LAWS = {
    "extreme value": (jc.Link(logcdf=extreme_value, shape={"xi": 0.1}), lambda xi: stats.genextreme(-xi)),
    "triangular": (jc.Link(cdf=triangular), lambda: stats.triang(0.5, -3, 6)),
}


def chances(law, model, params, x):
    """Rows by categories."""
    if model == "binary":
        success = law(*params[2:]).cdf(params[0] + params[1] * x)
        return np.column_stack([1 - success, success])
    below = law(*params[4:]).cdf(params[:3] - params[3] * x[:, None])
    below = below if model == "cumulative" else 1 - np.cumprod(1 - below, axis=1)
    return np.diff(below, prepend=0, append=1)


@pytest.mark.parametrize("model", ["cumulative", "sequential", "binary"])
@pytest.mark.parametrize("name", LAWS)
def test_a_bounded_law_fits_and_predicts(name, model):
    link, law = LAWS[name]
    for seed, shape in enumerate([[0.3], [-0.3]] * 2 if link.shape else [[], []]):
        rng = np.random.default_rng(seed)
        x, truth = rng.normal(size=600), np.r_[[0.2] if model == "binary" else [-1, 0, 1.5], 1.2, shape]
        y = rng.multinomial(1, chances(law, model, truth, x)).argmax(axis=1)
        entry, options = (jc.glm, {}) if model == "binary" else (jc.ordinal, {"model": model})
        fit = entry("y ~ x", {"x": x, "y": y}, link=link, information="expected", **options)
        params = fit.params.to_numpy()

        def loglik(params, x=x, y=y):
            return np.log(chances(law, model, params, x)[np.arange(len(y)), y]).sum()

        assert_allclose(fit.llf, loglik(params), 1e-10)
        assert_allclose(optimize.approx_fprime(params, loglik, 1e-7), 0, atol=2e-3)
        p, steps = chances(law, model, params, x), 1e-6 * np.eye(len(params))
        slopes = [chances(law, model, params + h, x) - chances(law, model, params - h, x) for h in steps]
        slopes = np.divide(slopes, 2e-6 * np.sqrt(p), np.zeros(np.shape(slopes)), where=p > 0)
        assert_allclose(
            fit.bse, np.linalg.inv(np.einsum("ank,bnk->ab", slopes, slopes)).diagonal() ** 0.5, 1e-5
        )

        far = np.array([-9.0, 0.0, 9.0])
        table, want = fit.predict({"x": far}, interval=True), chances(law, model, params, far)
        assert_allclose(table["estimate"], want[:, 1] if model == "binary" else want, atol=1e-9)
        assert np.isfinite(table["se"]).to_numpy().all()
