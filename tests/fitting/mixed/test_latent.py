"""Random effects that are not normal, and marginal likelihoods inside JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mixed_data import GRID, WIDTHS, R, binary, group_logliks, herds, read, slopes
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcat as jc

FORMULA = "y ~ x + (1 | g)"


def test_heavy_tails_are_estimated_and_tested_against_the_normal():
    d = binary(1, groups=100, size=12, draw=lambda n: stats.t(2).ppf((np.arange(n) + 0.5) / n))
    fit, normal = jc.glm(FORMULA, d, latent="student_t"), jc.glm(FORMULA, d)

    def total(params):
        return group_logliks(d, params[:3], stats.t(params[3])).sum()

    params = fit.params.to_numpy()
    covariance = np.linalg.inv(-slopes(lambda at: slopes(total, at), params, 1e-3))
    assert fit.names[3] == "latent:df"
    assert_allclose(fit.llf, total(params), atol=1e-4)
    assert_allclose(covariance @ slopes(total, params), 0, atol=1e-3)
    assert_allclose(fit.bse, np.sqrt(covariance.diagonal()), 1e-3)

    gain = 2 * (total(params) - group_logliks(d, normal.params).sum())
    for test in (fit.latent_test(), fit.lr_test(normal)):
        assert_allclose([test.statistic, test.pvalue], [gain, stats.chi2.sf(gain, 1) / 2], 1e-3)

    masses, own = stats.t(params[3]).pdf(GRID) * WIDTHS, d[d.g == 99]
    eta = (params[0] + params[1] * own.x.to_numpy())[:, None] + params[2] * GRID
    chances = masses * special.expit((2 * own.y.to_numpy() - 1)[:, None] * eta).prod(axis=0)

    def average(at):
        return special.expit(at[0] + at[1] * own.x.iloc[0] + at[2] * GRID) @ (
            stats.t(at[3]).pdf(GRID) * WIDTHS
        )

    found, slope = fit.predict(own[:1], interval=True, group="average").iloc[0], slopes(average, params)
    assert_allclose([found.estimate, found.se], [average(params), np.sqrt(slope @ covariance @ slope)], 1e-3)
    assert_allclose(fit.random_effects().Intercept[99], params[2] * GRID @ chances / chances.sum(), 1e-2)


def test_a_users_skewed_law():
    law = jc.Link(logsf=lambda x: -jnp.exp(x))
    d = binary(2, draw=lambda n: stats.gumbel_l.ppf((np.arange(n) + 0.5) / n))
    fit = jc.glm(FORMULA, d, latent=law)

    def total(params):
        with np.errstate(over="ignore"):
            return group_logliks(d, params, stats.gumbel_l).sum()

    assert_allclose(fit.llf, total(fit.params), atol=1e-5)
    assert_allclose(slopes(total, fit.params.to_numpy()), 0, atol=1e-3)


def logit(params, data, u):
    eta = params["beta"][0] + params["beta"][1] * data["x"] + params["sd"] * u
    return data["y"] * eta - jnp.log1p(jnp.exp(eta))


def test_a_plain_loglik_under_jit_vmap_and_grad():
    frames = [binary(seed, groups=30, sd=1.5) for seed in (1, 2)]
    init, loglik = {"beta": np.zeros(2), "sd": jc.positive(1.0)}, jc.marginal(logit, "g", n_groups=30)

    def slope(x, y):
        solution = jc.mle(loglik, init, {"x": x, "y": y, "g": frames[0].g.to_numpy()})
        return solution.estimate["beta"][1], solution

    with jax.enable_x64(True):
        x, y = (np.stack([d[name] for d in frames]) for name in "xy")
        by_x, solutions = jax.device_get(jax.jit(jax.vmap(jax.grad(slope, has_aux=True)))(x, y))
    for k, d in enumerate(frames):
        params = np.append(solutions.estimate["beta"][k], solutions.estimate["sd"][k])
        assert_allclose(solutions.loglik[k], group_logliks(d, params).sum(), 1e-8)
        assert_allclose(slopes(lambda at: group_logliks(d, at).sum(), params), 0, atol=1e-5)  # noqa: B023
        assert_allclose(by_x[k] @ x[k], -params[1], 1e-6)  # a longer unit of x means a smaller slope


def test_a_fit_goes_to_jax_and_back():
    fit, expected = herds(), R["cbpp25"]
    m, new = fit.to_jax(), read("cbpp")[:3]
    with jax.enable_x64(True):
        again = jax.device_get(jc.mle(m.loglik, {**m.init, "sd": jc.positive(np.ones(1))}, m.data))
        assert_allclose(m.predict(m.params, m.encode(new)), fit.predict(new, group="average"), 1e-7)
    assert m.names == fit.names
    assert_allclose(
        [*again.estimate["beta"], *again.estimate["sd"]], expected["fixed"] + expected["random"]["herd"], 1e-5
    )
    assert_allclose(np.sqrt(again.cov.diagonal()[:4]), expected["se"], 1e-4)


def test_laplace_in_a_trace_has_its_maximum_where_lme4_has():
    d, expected = read("cbpp"), R["cbpp1"]

    def binomial(params, data, u):
        eta = params[0] + jnp.pad(params[1:4], (1, 0))[data["period"] - 1] + params[4] * u
        return data["incidence"] * eta - data["size"] * jnp.log1p(jnp.exp(eta))

    loglik, data = jc.marginal(binomial, d.herd, quadrature=1), {name: d[name].to_numpy() for name in d}
    with jax.enable_x64(True):
        total = jax.jit(jax.value_and_grad(lambda params: loglik(params, data).sum()))
        value, score = jax.device_get(total(np.array(expected["fixed"] + expected["random"]["herd"])))
    assert_allclose(value + np.log(special.comb(d["size"], d.incidence)).sum(), expected["loglik"], 1e-8)
    assert_allclose(score, 0, atol=1e-4)


def test_what_marginal_refuses():
    with pytest.raises(ValueError, match="n_groups="):
        jc.marginal(logit, "g")
    with pytest.raises(ValueError, match="one value for each of the 3 rows"):
        jc.marginal(lambda params, data, u: u.sum(), ["a", "b", "a"])(0.0, np.zeros(3))
