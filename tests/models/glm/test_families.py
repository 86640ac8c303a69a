"""The negative binomial, any link with any family, users' families, and extreme magnitudes."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats as jstats
from reference import close, load
from scipy import stats

import jaxcat as jc
from jaxcat.models.glm.negative_binomial import negative_binomial
from jaxcat.runtime.chunks import float64

R = load("glm_tools.json")
DATA, NB = pd.DataFrame(R["data"]), R["negative_binomial"]


def agrees(fit, expected, rtol=1e-6):
    close(fit.params[: len(expected["coef"])], expected["coef"], rtol)
    close(fit.bse[: len(expected["coef"])], expected["se"], rtol)
    close(
        [fit.deviance, fit.pearson_chi2, fit.llf],
        [expected[k] for k in ("deviance", "pearson", "loglik")],
        rtol,
    )


@pytest.mark.parametrize(
    ("key", "formula", "options"),
    [
        ("log", "over ~ x + g", {"offset": "log(t)"}),
        ("weighted", "over ~ x", {"weights": "w"}),
        ("sqrt", "over ~ x", {"link": "sqrt"}),
    ],
)
def test_negative_binomial_against_mass(key, formula, options):
    fit = jc.glm(formula, DATA, "negative_binomial", **options)
    agrees(fit, NB[key])
    close([fit.theta, fit.theta_se, fit.aic], [NB[key][k] for k in ("theta", "theta_se", "aic")], 1e-6)
    close(fit.theta_se, NB[key]["mass_theta_se"], 1e-4)  # MASS takes it one iteration before the end


def test_negative_binomial_derivatives_keep_their_digits():
    points = [(3, 2.5, 0.01), (0, 4.0, 1.5), (7, 1e-9, 11.9), (5, 3.0, 1e7), (1e12, 2e12, 3.0)]
    with float64():
        both = jax.vmap(
            jax.jacfwd(lambda x, y: jax.value_and_grad(lambda x: negative_binomial(y, *jnp.exp(x)))(x))
        )
        slopes, bends = jax.device_get(jax.jit(both)(np.log(np.array(points)[:, 1:]), np.array(points)[:, 0]))
    for (y, *at), slope, bend in zip(points, slopes, bends, strict=True):

        def loglik(a, b, y=y):
            theta = mp.exp(b)
            return (
                mp.loggamma(y + theta)
                - mp.loggamma(theta)
                + y * a
                + theta * b
                - (y + theta) * mp.log(theta + mp.exp(a))
            )

        with mp.workdps(60):
            orders = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
            expected = [mp.diff(loglik, [mp.log(x) for x in at], order) for order in orders]
        close([*slope, *bend[np.triu_indices(2)]], expected, 1e-6, 1e-14)  # terms of order one are rounded


def test_theta_runs_to_the_poisson_limit():
    with pytest.warns(jc.BoundaryWarning, match="theta = inf"):
        fit = jc.glm("even ~ x", DATA, "negative_binomial")
    agrees(fit, NB["even"])
    assert fit.theta == np.inf and np.isnan(fit.theta_se)
    assert fit.overdispersion_test().pvalue == 1
    poisson = jc.glm("even ~ x", DATA, "poisson")
    close(fit.predict(interval=True), poisson.predict(interval=True).to_numpy(), 1e-6)
    close(fit.residuals("quantile", seed=0), poisson.residuals("quantile", seed=0), 1e-5)


@pytest.mark.parametrize("pair", R["pairs"])
def test_any_link_with_any_family(pair):
    family, link = pair.split()
    y = {"poisson": "even", "binomial": "hits"}.get(family, "part" if link in ("logit", "probit") else "pos")
    agrees(jc.glm(f"{y} ~ x", DATA, family, link, trials="m" if y == "hits" else None), R["pairs"][pair])


def test_variance_weights_make_a_rate_its_count():
    data = DATA.assign(rate=DATA["count"] / DATA.t)
    rate = jc.glm("rate ~ x + g", data, "poisson", var_weights="t")
    close(rate.bse, R["full"]["poisson"]["se"], 1e-6)
    close(rate.residuals("pearson"), R["full"]["poisson"]["pearson_residuals"], 1e-6)
    count = jc.glm("count ~ x + g", data, "poisson", offset="log(t)")
    close(rate.residuals("quantile", seed=0), count.residuals("quantile", seed=0), 1e-6)
    close(rate.simulate(seed=0)[0] * data.t, count.simulate(seed=0)[0])


def test_users_negative_binomial_from_a_logpmf():
    family = jc.Family(
        lambda y, mu, size: jstats.nbinom.logpmf(y, size, size / (size + mu)),
        shape={"size": jc.positive(1.0)},
    )
    fit = jc.glm("over ~ x + g", DATA, family, offset="log(t)")
    agrees(fit, NB["log"])
    close([fit.params["size"], fit.bse["size"]], [NB["log"]["theta"], NB["log"]["theta_se"]], 1e-6)
    close(fit.residuals("deviance"), NB["log"]["deviance_residuals"], 1e-6, 1e-6)
    close(fit.cooks_distance, NB["log"]["cooks_distance"], 1e-5)
    built_in = jc.glm("over ~ x + g", DATA, "negative_binomial", offset="log(t)")
    close(fit.residuals("quantile", seed=0), built_in.residuals("quantile", seed=0), 1e-5)


def test_users_poisson_from_a_logpmf():
    family = jc.Family(jstats.poisson.logpmf)
    fit = jc.glm("count ~ x + g", DATA, family, offset="log(t)")
    agrees(fit, R["full"]["poisson"])
    pooled = [jc.glm("count ~ m", DATA, f).gof().to_frame() for f in (family, "poisson")]
    close(pooled[0], pooled[1].to_numpy(), 1e-6)


def test_truncated_counts_are_no_exponential_family_in_mu():
    family = jc.Family(lambda y, mu: jstats.poisson.logpmf(y, mu) - jnp.log(-jnp.expm1(-mu)))
    data = DATA[DATA.hits > 0]
    fit, y = jc.glm("hits ~ x", data, family), data.hits.to_numpy()
    mu = np.exp(fit.predict(kind="link").to_numpy())
    mean = mu / -np.expm1(-mu)
    close(fit.residuals("pearson"), (y - mean) / np.sqrt(mean * (1 + mu - mean)))
    best = [max(float(k + mp.lambertw(-k * mp.exp(-k)).real), 1e-12) for k in y.tolist()]
    loglik = [stats.poisson.logpmf(y, m) - np.log(-np.expm1(-np.array(m))) for m in (best, mu)]
    close(fit.deviance, 2 * (loglik[0] - loglik[1]).sum())
    drawn = fit.simulate(300, seed=0).to_numpy()
    assert drawn.min() == 1
    close(drawn.mean(), mean.mean(), 0.02)
    assert fit.gof().sparse and fit.information == "observed"


def test_a_continuous_family_needs_its_variance_for_pearson_residuals():
    def loglik(y, mu, s):
        return jstats.logistic.logpdf(y, mu, s)

    options = {"link": "identity", "shape": {"s": jc.positive(1.0)}}
    fit = jc.glm("pos ~ x", DATA, jc.Family(loglik, **options))
    z = fit.residuals() / fit.params["s"]
    close(fit.residuals("deviance"), np.sign(z) * np.sqrt(4 * np.log(np.cosh(z / 2))), 1e-6)
    assert "Deviance" in str(fit.summary())
    for call, hook in [(lambda: fit.residuals("pearson"), "variance="), (fit.simulate, "simulate=")]:
        with pytest.raises(ValueError, match=hook):
            call()
    full = jc.glm("pos ~ x", DATA, jc.Family(loglik, variance=lambda mu, s: (s * np.pi) ** 2 / 3, **options))
    close(full.residuals("pearson"), z * np.sqrt(3) / np.pi)


@pytest.mark.parametrize("size", [1e9, 1e15])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_very_large_counts_keep_their_digits(family, size):
    y = np.round(size + np.sqrt(size) * np.array([1, -1.5, 0.3, 0.7]))
    fit = jc.glm(y, np.ones((4, 1)), family, trials=4 * size if family == "binomial" else None)
    with mp.workdps(60):
        counts, n = [mp.mpf(k) for k in y], mp.mpf(4 * size)

        def loglik(k, mu):
            if family == "poisson":
                return k * mp.log(mu) - mu - mp.loggamma(k + 1)
            return mp.log(mp.binomial(n, k)) + k * mp.log(mu / n) + (n - k) * mp.log(1 - mu / n)

        fitted, saturated = sum(loglik(k, sum(counts) / 4) for k in counts), sum(loglik(k, k) for k in counts)
    close([fit.llf, fit.llsat, fit.deviance], [fitted, saturated, 2 * (saturated - fitted)], 1e-6)
    close((fit.residuals("deviance") ** 2).sum(), float(2 * (saturated - fitted)), 1e-6)


def test_very_large_weights_and_offsets():
    expected = R["full"]["poisson"]
    heavy = jc.glm("count ~ x + g", DATA, "poisson", offset="log(t)", weights=1e14)
    close(heavy.params, expected["coef"], 1e-8)
    close([*heavy.bse * 1e7, heavy.deviance / 1e14], [*expected["se"], expected["deviance"]], 1e-7)
    for shift in (-1e4, 1e4):
        fit = jc.glm("count ~ x + g", DATA, "poisson", offset=np.log(DATA.t) + shift)
        close(fit.params + shift * np.eye(4)[0], expected["coef"], 1e-7)
        close(fit.residuals("pearson"), expected["pearson_residuals"], 1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize(
    ("family", "link"), [("gaussian", None), ("gamma", None), ("inverse_gaussian", "log")]
)
def test_units_of_the_response(family, link, unit):
    fit = jc.glm("pos ~ x + g", DATA.assign(pos=DATA.pos * unit), family, link, var_weights="w")
    expected = R["full"][family]
    close(fit.tvalues[1:], np.divide(expected["coef"], expected["se"])[1:], 1e-6)
    close(fit.residuals("deviance", standardized=True), expected["standard_deviance"], 1e-6)
    close(fit.predict(R["new"], interval=True).se / unit, expected["mean_se"], 1e-6)
    mu, each = fit.fittedvalues / unit, expected["deviance"] / 80 / DATA.w
    laws = {
        "gamma": stats.gamma(1 / each, scale=mu * each),
        "inverse_gaussian": stats.invgauss(mu * each, scale=1 / each),
    }
    loglik = laws[family].logpdf(DATA.pos).sum() if family in laws else expected["loglik"]
    close(fit.llf + np.log(unit) * 80, loglik, 1e-7)
