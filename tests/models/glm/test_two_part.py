"""Zero-inflated, hurdle and zero-truncated counts, against pscl and glmmTMB."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from reference import close, load, read
from scipy import optimize, special, stats

import jaxcat as jc

R, DATA = load("counts.json"), read("counts")
FORMULA = "y ~ x + g + offset(log(t))"
OWN_POISSON = jc.Family(lambda y, mu: jax_stats.poisson.logpmf(y, mu))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_as_pscl(part, family):
    fit, want = jc.glm(FORMULA, DATA, family, **{part: "~ z"}), R[f"{part}_{family}"]
    assert fit.names == ["Intercept", "x", "g[T.b]", "g[T.c]", f"{part}:Intercept", f"{part}:z"]
    close(fit.params, want["coef"], 1e-5, 1e-6)
    close(fit.bse, want["se"], 1e-4)
    close([fit.llf, fit.aic], [want["llf"], want["aic"]], 1e-10)
    if family == "negative_binomial":
        close(fit.theta, want["theta"], 1e-5)
    close(fit.fittedvalues[:5], want["fitted"], 1e-5)
    close(fit.predict(DATA[:5], "count"), want["count"], 1e-5)
    close(fit.predict(DATA[:3], "probability")[[0, 1, 2, 3]], want["prob"], 1e-5)
    close(fit.residuals("pearson")[:5], want["pearson"], 1e-5)
    close(fit.predict(DATA[:5], part), special.expit(want["coef"][4] + want["coef"][5] * DATA.z[:5]), 1e-5)
    close(fit.rate_ratios().rate_ratio, np.exp(want["coef"][1:4]), 1e-5)
    close(fit.odds_ratios().odds_ratio, np.exp(want["coef"][5:]), 1e-5)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_truncated_as_glmmtmb(family):
    fit, want = jc.glm("nb ~ x + g", DATA[DATA.nb > 0], family, truncated=True), R[f"truncated_{family}"]
    close(fit.params, want["par"][:4], 1e-5)
    close(fit.bse, want["se"][:4], 1e-4)
    close(fit.llf, want["llf"], 1e-10)
    mu = fit.predict(kind="count")
    law = stats.poisson(mu) if family == "poisson" else stats.nbinom(fit.theta, fit.theta / (fit.theta + mu))
    close(fit.fittedvalues, mu / law.sf(0))
    draws = fit.simulate(50, seed=0)
    assert draws.min().min() == 1 and draws.mean().mean() == pytest.approx(fit.fittedvalues.mean(), rel=0.03)


def test_extra_zeros_with_trials_and_with_a_dispersion_formula():
    fit = jc.glm("s0 ~ x + g", DATA, trials="n", zero="~ 1")
    close(fit.params, R["zero_binomial"]["par"], 1e-5)
    close(fit.llf, R["zero_binomial"]["llf"], 1e-10)
    close(fit.fittedvalues[:5], R["zero_binomial"]["fitted"], 1e-5)
    fit = jc.glm("y ~ x + g", DATA, "negative_binomial", zero="~ z", dispersion="~ x")
    close(fit.params, R["zero_dispersed"]["par"], 1e-4)
    close(fit.bse, R["zero_dispersed"]["se"], 1e-4)


@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_around_a_users_family(part):
    fit, want = jc.glm(FORMULA, DATA, OWN_POISSON, **{part: "~ z"}), R[f"{part}_poisson"]
    close(fit.params, want["coef"], 1e-5, 1e-6)
    close(fit.llf, want["llf"], 1e-10)
    built_in = jc.glm(FORMULA, DATA, "poisson", **{part: "~ z"})
    close(fit.residuals("quantile", seed=0), built_in.residuals("quantile", seed=0), 1e-6)


def test_quantile_residuals_draws_and_deviance_by_hand():
    fit = jc.glm(FORMULA, DATA, "poisson", zero="~ z")
    mu, extra, y = fit.predict(kind="count"), fit.predict(kind="zero"), DATA.y
    below, upto = (np.where(k < 0, 0, extra + (1 - extra) * stats.poisson.cdf(k, mu)) for k in (y - 1, y))
    u = np.random.default_rng(3).random(len(y))
    close(fit.residuals("quantile", seed=3), stats.norm.ppf(below + u * (upto - below)), 1e-7)
    zeros = (fit.simulate(200, seed=0) == 0).mean().mean()
    assert zeros == pytest.approx((extra + (1 - extra) * np.exp(-mu)).mean(), abs=0.008)
    close(fit.deviance, 2 * (stats.poisson.logpmf(y, y).sum() - fit.llf))


def test_arrays_streams_and_batches_give_the_same_fit():
    want, ones = R["zero_poisson"]["coef"], np.ones(len(DATA))
    x, z = np.c_[ones, DATA.x, DATA.g == "b", DATA.g == "c"], np.c_[ones, DATA.z]
    close(jc.glm(DATA.y.to_numpy(), x, "poisson", zero=z, offset=np.log(DATA.t)).params, want, 1e-5, 1e-6)
    close(jc.stream.glm(FORMULA, DATA, "poisson", zero="~ z", batch_size=70).params, want, 1e-5, 1e-6)
    fits = jc.fit_many(["nb", "y"], "x + g", DATA, "poisson", zero="~ z", offset="log(t)")
    close(fits.params.loc["y"], want, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("y ~ x", "poisson", {"truncated": True}, "'y' has the value 0.*from 1 up"),
        ("cost ~ x", "poisson", {"zero": "~ 1"}, "'cost' has the value.*whole numbers"),
        ("x ~ z", "gaussian", {"zero": "~ 1"}, "probabilities of counts"),
        ("y ~ x", "quasipoisson", {"hurdle": "~ 1"}, "probabilities of counts"),
        ("y ~ x", "poisson", {"zero": "~ 1", "hurdle": "~ 1"}, "Give one of them"),
        ("y ~ x", "poisson", {"zero": "~ 1", "var_weights": "t"}, "var_weights"),
        ("y ~ x", jc.Family(lambda y, mu: y * jnp.log(mu) - mu), {"hurdle": "~ 1"}, "add up to one"),
    ],
)
def test_refusals(formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        jc.glm(formula, DATA, family, **options)


def test_draws_of_large_truncated_counts():
    fit = jc.glm("y ~ 1", {"y": np.full(2000, 300_000) + np.arange(2000) % 3 - 1}, "poisson", truncated=True)
    assert stats.kstest(fit.simulate(seed=0)[0], stats.norm(3e5, 3e5**0.5).cdf).pvalue > 0.01


def test_probabilities_at_limits():
    rng = np.random.default_rng(0)
    data = {
        "g": np.repeat(["a", "b"], 100),
        "k": np.r_[rng.negative_binomial(2, 1 / 3, 100), rng.binomial(8, 0.5, 100)],
    }
    data["h"] = np.r_[rng.poisson(3, 100), np.arange(100) < 60]
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("k ~ g", data, "negative_binomial", dispersion="~ g")
    close(
        fit.predict({"g": ["b"]}, "probability").iloc[0, :4],
        stats.poisson.pmf(range(4), data["k"][100:].mean()),
    )
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("h ~ g", data, "poisson", hurdle="~ g")
    close(fit.predict({"g": ["b"]}, "probability").iloc[0, :4], [0.4, 0.6, 0, 0], 1e-7, 1e-9)


@pytest.mark.parametrize("seed", [4, 6])
def test_a_truncated_negative_binomial_tends_to_the_log_series_law(seed):
    y = stats.logser.rvs(0.85, size=300, random_state=seed)
    with pytest.warns(jc.BoundaryWarning):
        fit = jc.glm("y ~ 1", {"y": y}, "negative_binomial", truncated=True)
    chance = optimize.brentq(lambda p: stats.logser.mean(p) - y.mean(), 0.1, 0.999)
    assert (fit.theta, fit.params["Intercept"]) == (0, -np.inf)
    close([fit.llf, fit.fittedvalues[0]], [stats.logser.logpmf(y, chance).sum(), y.mean()], 1e-7)
