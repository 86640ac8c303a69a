"""Fits with the published families, shapes that are arrays, and tests at a removable singularity."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxcat as jc

DOSES = pd.DataFrame({"x": np.linspace(-2, 2, 9), "y": [19, 27, 40, 61, 93, 131, 161, 178, 183], "n": 200})


def doses(link, **options):
    return jc.glm("y ~ x", DOSES, link=link, trials="n", information="observed", **options)


def by_scipy(cdf, start):
    """The estimates and the maximum for the probabilities `cdf(eta, *shapes)`."""

    def loss(theta):
        chances = cdf(theta[0] + theta[1] * DOSES["x"].to_numpy(), *theta[2:])
        return -stats.binom.logpmf(DOSES["y"], 200, chances).sum()

    found = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-11})
    return found.x, -found.fun


def floors(eta, guess, lapse):
    return guess + (1 - guess - lapse) * special.expit(eta)


def test_a_simplex_as_the_shape_of_a_link():
    def mixed(eta, share):  # the chances of a guess, of a lapse and of a real response
        return share[0] + share[2] * jax.nn.sigmoid(eta)

    link = jc.Link(cdf=mixed, shape={"share": jc.simplex([0.05, 0.05, 0.9])})
    params, llf = by_scipy(floors, [0, 1, 0.05, 0.05])
    fit, built_in = doses(link), doses("guess_lapse")
    assert_allclose([[*each.params, each.llf] for each in (fit, built_in)], [[*params, llf]] * 2, 1e-5)
    assert fit.names[2:] == ["link:share[0]", "link:share[1]"]
    held = by_scipy(lambda eta: floors(eta, 0.03, 0.02), [0, 1])[1]
    assert_allclose(fit.link_test({"share": [0.03, 0.02, 0.95]}).statistic, 2 * (llf - held), 1e-6)
    report = link.check()
    assert report.ok and "floor of 0.05 to a ceiling of 0.95" in str(report)
    with pytest.raises(ValueError, match=r"array of shape \(3,\)"):
        link.fixed(share=[0.5, 0.5])


def contaminated(y, mu, spread):
    return jnp.logaddexp(*jax.scipy.stats.norm.logpdf(y[None], mu[None], spread)) - np.log(2)


def test_an_ordered_shape_in_a_family_and_its_loglik():
    rng = np.random.default_rng(0)
    y, x = 1 + rng.normal(size=300) * rng.choice([0.5, 3.0], 300), np.ones((300, 1))

    def loss(theta):
        return -np.log(stats.norm.pdf(y[:, None], theta[0], theta[1:]).mean(axis=1)).sum()

    expected = optimize.minimize(loss, [1, 0.5, 3], method="Nelder-Mead", options={"xatol": 1e-8}).x
    family = jc.Family(contaminated, "identity", {"spread": jc.positive(jc.ordered([1.0, 2.0]))})
    fit = jc.glm("y ~ 1", {"y": y}, family)
    assert fit.names == ["Intercept", "spread[0]", "spread[1]"]
    assert_allclose(pickle.loads(pickle.dumps(fit)).params, expected, 1e-6)
    loglik = jc.logliks.glm(family)
    assert_allclose(jc.fit(loglik, loglik.init((x, y)), (x, y)).estimate["spread"], expected[1:], 1e-6)


def naive_gev(eta, xi):
    return -((1 + xi * eta) ** (-1 / xi))


def test_a_removable_singularity():
    link = jc.Link(logcdf=naive_gev, shape={"xi": -0.05}, nested={"loglog": {"xi": 0}})
    fit = doses(link)
    params, llf = by_scipy(lambda eta, xi: stats.genextreme.cdf(eta, -xi), [0, 1, -0.1])
    assert_allclose(fit.params, params, 1e-5)
    statistic = 2 * (llf - by_scipy(stats.gumbel_r.cdf, [0, 1])[1])
    assert_allclose(fit.link_test().statistic, statistic, 1e-6)
    assert_allclose(fit.link_test({"xi": 0}).pvalue, stats.chi2.sf(statistic, 1), 1e-6)
    assert "fails at xi=0, so link_test fits the loglog link" in str(link.check())
    misnamed = jc.Link(logcdf=naive_gev, shape={"xi": -0.05}, nested={"logit": {"xi": 0}})
    assert "not the logit link" in str(misnamed.check())


def test_size_and_power_are_those_of_the_test_itself():
    fit = doses("power_logit")
    study = jc.link_power(fit, alternative={"a": 0.3}, n=400, seed=1)
    assert abs(study.size - 0.05) < 0.03
    # The non-central chi-square, whose shift is the statistic of the expected responses.
    truth = by_scipy(lambda eta: special.expit(eta) ** 0.3, [0, 1])[0]
    expected = DOSES.assign(y=special.expit(truth[0] + truth[1] * DOSES["x"]) ** 0.3)
    shift = (
        jc.glm("y ~ x", expected.assign(y=np.rint(expected["y"] * 1e7), n=1e7), trials="n").deviance
        * 200
        / 1e7
    )
    assert abs(study.power - stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, shift)) < 0.08
    assert "power" in str(study) and study.statistics.shape == (400, 2)
