"""The beta, beta-binomial and Tweedie families, other negative binomials, and dispersion formulas."""

import jax
import mpmath
import numpy as np
import pytest
from reference import close, load, read
from scipy import special, stats

import jaxcat as jc
from jaxcat.models.glm.tweedie import tweedie

R, BETAREG, DATA = load("counts.json"), load("betareg.json"), read("counts")


@pytest.mark.parametrize(
    ("case", "response", "family", "options"),
    [
        ("linear", "nb", jc.families.negative_binomial(variance="linear"), {}),
        ("beta", "share", "beta", {}),
        ("beta_binomial", "s", "beta_binomial", {"trials": "n"}),
        ("tweedie", "cost", "tweedie", {}),
    ],
)
def test_shapes_as_glmmtmb(case, response, family, options):
    fit, want = jc.glm(f"{response} ~ x + g", DATA, family, information="observed", **options), R[case]
    close(fit.params[:4], want["par"][:4], 1e-5, 1e-6)
    close(fit.bse[:4], want["se"][:4], 1e-4)
    close(np.log(fit.params.iloc[4]), want["par"][4], 1e-5)
    close(fit.bse.iloc[4] / fit.params.iloc[4], want["se"][4], 1e-4)
    close(fit.llf, want["llf"], 1e-9)
    close(fit.fittedvalues[:5], want["fitted"], 1e-5)
    if case == "tweedie":
        close(fit.params["power"], 1 + special.expit(want["par"][5]), 1e-5)

    # Draws have the mean and the variance that the Pearson residuals assume, and normal quantile residuals.
    trials = DATA.n if options else 1
    spread = fit.residuals("response") * trials / fit.residuals("pearson")
    standard = fit.simulate(200, seed=0).sub(fit.fittedvalues * trials, axis=0).div(spread, axis=0).to_numpy()
    assert abs(standard.mean()) < 0.02 and standard.var() == pytest.approx(1, abs=0.04)
    assert stats.kstest(fit.residuals("quantile", seed=0), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("case", "formula", "family", "link", "sign"),
    [
        ("dispersed_negative_binomial", "nb ~ x + g", "negative_binomial", None, 1),
        ("dispersed_gamma", "size ~ x + g", "gamma", "log", -1),  # glmmTMB models the shape, 1 / dispersion
    ],
)
def test_dispersion_formulas_as_glmmtmb(case, formula, family, link, sign):
    fit, want = jc.glm(formula, DATA, family, link, dispersion="~ z"), R[case]
    assert fit.names[4:] == ["dispersion:Intercept", "dispersion:z"]
    close(fit.params * np.r_[1, 1, 1, 1, sign, sign], want["par"], 1e-5)
    close(fit.bse, want["se"], 1e-4)
    close(fit.llf, want["llf"], 1e-10)
    close(fit.predict(kind="dispersion"), np.exp(sign * (want["par"][4] + want["par"][5] * DATA.z)), 1e-5)


@pytest.mark.parametrize(
    ("case", "options"), [("plain", {}), ("dispersed", {"dispersion": "~ z", "link": "probit"})]
)
def test_as_betareg(case, options):
    fit, want = jc.glm("share ~ x + g", DATA, "beta", **options), BETAREG[case]
    close(fit.params, want["coef"], 1e-6)
    close(fit.bse, want["se"], 1e-6)
    close(fit.llf, want["llf"], 1e-10)
    close(fit.residuals("pearson")[:5], want["pearson"], 1e-6)
    close(fit.residuals("quantile")[:5], want["quantile"], 1e-6)


def test_a_fixed_theta_and_a_fixed_power_as_r():
    fit = jc.glm("nb ~ x + g", DATA, jc.families.negative_binomial(2.0))
    close([*fit.params, *fit.bse], R["fixed_theta"]["coef"] + R["fixed_theta"]["se"], 1e-6)
    close([fit.llf, fit.deviance, fit.n_params], [R["fixed_theta"]["llf"], R["fixed_theta"]["deviance"], 4])
    fit, want = jc.glm("cost ~ x + g", DATA, jc.families.tweedie(1.4), var_weights="t"), R["fixed_power"]
    close([*fit.params, *fit.bse], want["coef"] + want["se"], 1e-6)
    close([fit.deviance, fit.dispersion], [want["deviance"], want["dispersion"]], 1e-6)
    # With the power held, the likelihood of the dispersion is the one that the whole family has there.
    free = jc.glm("cost ~ x + g", DATA, "tweedie", var_weights="t")
    close(free.llf - free.lr_test("power = 1.4").statistic / 2, fit.loglik_at(fit.dispersion_ml), 1e-9)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.97])
@pytest.mark.parametrize(
    ("y", "dispersion"), [(0.0, 1.0), (1e-3, 2.0), (3.0, 0.7), (40.0, 0.2), (900.0, 0.05)]
)
def test_the_tweedie_density_is_a_poisson_mixture_of_gammas(y, dispersion, power):
    mu = 1.1 * y + 0.2
    rate, shape = mpmath.mpf(mu) ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    scale, peak = (
        dispersion * (power - 1) * mu ** (power - 1),
        int(y ** (2 - power) / dispersion / (2 - power)),
    )
    counts = range(max(peak - 12 * int(peak**0.5) - 40, 1), peak + 12 * int(peak**0.5) + 60) if y else []
    with mpmath.workdps(30):
        logs = (
            j * mpmath.log(rate) - mpmath.loggamma(j + 1) - mpmath.loggamma(mpmath.mpf(j) * shape)
            + mpmath.mpf(j) * shape * mpmath.log(mpmath.mpf(y) / scale)
            for j in counts
        )  # fmt: skip
        want = -rate + (
            mpmath.log(mpmath.fsum(map(mpmath.exp, logs)) / y) - y / mpmath.mpf(scale) if y else 0
        )
    with jax.enable_x64(True):
        close(jax.jit(tweedie)(y, np.log(mu), dispersion, power), float(want), 1e-9)


def test_beta_binomial_probabilities_and_its_binomial_limit():
    fit = jc.glm("s ~ x + g", DATA, "beta_binomial", trials="n")
    p, phi = fit.fittedvalues[:4].to_numpy()[:, None], fit.params["phi"]
    want = stats.betabinom.pmf(np.arange(16), DATA.n[:4].to_numpy()[:, None], p * phi, (1 - p) * phi)
    close(fit.predict(DATA[:4], "probability"), want, 1e-9, 1e-300)
    statistic = 2 * (fit.llf - jc.glm("s ~ x + g", DATA, trials="n").llf)
    test = fit.overdispersion_test()
    close([test.statistic, test.pvalue], [statistic, stats.chi2.sf(statistic, 1) / 2], 1e-6)

    even = {"s": [4, 5, 6, 5, 5, 4, 6, 5], "n": [10] * 8}
    with pytest.warns(jc.BoundaryWarning, match="phi = inf"):
        close(
            jc.glm("s ~ 1", even, "beta_binomial", trials="n").llf,
            stats.binom.logpmf(even["s"], 10, 0.5).sum(),
        )


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("cost ~ x", "beta", {}, "'cost' has the value.*strictly between 0 and 1"),
        ("x ~ z", "tweedie", {}, "'x' has the value.*not negative"),
        ("I(y > 0) ~ x", "beta_binomial", {}, "binary response"),
        ("y ~ x", "poisson", {"dispersion": "~ z"}, "negative_binomial"),
        ("y ~ x", "quasipoisson", {"dispersion": "~ z"}, "no likelihood"),
        ("share ~ x", "beta", {"var_weights": "t"}, "var_weights"),
    ],
)
def test_refusals(formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        jc.glm(formula, DATA, family, **options)


def test_beta_errors_with_a_mean_near_one():
    x = np.append(np.random.default_rng(0).normal(size=299), 4.0)
    mean = special.expit(3 + x)
    y = np.random.default_rng(1).beta(20 * mean, 20 * (1 - mean)).clip(1e-6, 1 - 1e-6)
    fit, design = jc.glm("y ~ x", {"x": x, "y": y}, "beta"), np.c_[np.ones(300), x]
    mu, phi = special.expit(design @ fit.params[:2]), fit.params["phi"]
    ta, tb, slope = special.polygamma(1, mu * phi), special.polygamma(1, (1 - mu) * phi), mu * (1 - mu)
    cross = design.T @ (phi * (mu * ta - (1 - mu) * tb) * slope)
    own = (mu**2 * ta + (1 - mu) ** 2 * tb - special.polygamma(1, phi)).sum()
    information = np.block(
        [[design.T * (phi**2 * (ta + tb) * slope**2) @ design, cross[:, None]], [cross, own]]
    )
    close(fit.bse, np.sqrt(np.linalg.inv(information).diagonal()), 1e-7)


def test_a_fit_with_pearsons_dispersion_nests_in_one_with_a_parameter_for_it():
    free = jc.glm("cost ~ x", DATA, "tweedie")
    fixed = jc.glm("cost ~ x", DATA, jc.families.tweedie(power=1.6))
    close(free.lr_test(fixed).statistic, free.lr_test("power = 1.6").statistic, 1e-6)
    data = DATA.assign(amount=DATA["cost"] + 1)
    small, one, large = (
        jc.glm("amount ~ x", data, "gamma", "log", var_weights="t", dispersion=part)
        for part in (None, "~ 1", "~ g")
    )
    close(large.lr_test(small).statistic, 2 * (large.llf - one.llf), 1e-6)


def test_a_tweedie_of_whole_counts_names_the_cause():
    with pytest.raises(jc.ConvergenceError, match=r"power has run to 1.*whole counts"):
        jc.glm("y ~ 1", {"y": np.random.default_rng(0).poisson(0.4, 200)}, "tweedie")


def test_a_tweedie_without_zeros_may_tend_to_the_gamma():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=300)}
    data["y"] = [rng.gamma(3, np.exp(data["x"] / 2) / 3) for _ in range(4)][-1]
    with pytest.warns(jc.BoundaryWarning, match="power = 2"):
        fit = jc.glm("y ~ x", data, "tweedie")
    shape = 1 / fit.params["dispersion"]
    close(fit.llf, stats.gamma.logpdf(data["y"], shape, scale=fit.fittedvalues / shape).sum(), 1e-9)
    close(fit.params[:2], jc.glm("y ~ x", data, "gamma", "log").params)
