"""Residuals, influence, simulation and tests of fit, against R and by simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from reference import VALUES, caesarean_groups, close, load, read
from scipy import stats

import jaxcat as jc

R = load("glm_tools.json")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])
MAIN = "yes ~ not_planned + risk_factor + antibiotics"
MODELS = {
    "poisson": ("count ~ x + g", {"family": "poisson", "offset": "log(t)"}),
    "cloglog": ("hits ~ x + g", {"link": "cloglog", "trials": "m"}),
    "gamma": ("pos ~ x + g", {"family": "gamma", "var_weights": "w"}),
    "inverse_gaussian": ("pos ~ x + g", {"family": "inverse_gaussian", "link": "log", "var_weights": "w"}),
    "gaussian": ("pos ~ x + g", {"family": "gaussian", "var_weights": "w"}),
    "quasipoisson": ("over ~ x + g", {"family": "quasipoisson", "link": "sqrt"}),
    "negative_binomial": ("over ~ x + g + offset(log(t))", {"family": "negative_binomial"}),
}
LIKELIHOODS = [key for key in MODELS if key != "quasipoisson"]


def fitted(key, data=DATA, **more):
    return jc.glm(MODELS[key][0], data, **MODELS[key][1], **more)


def diagnostics(fit):
    found = {kind: fit.residuals(kind) for kind in ("response", "pearson", "working", "deviance")}
    return found | {"leverage": fit.leverage, "cooks_distance": fit.cooks_distance}


@pytest.mark.parametrize("key", MODELS)
def test_against_r(key):
    fit, expected = fitted(key), R["full"].get(key) or R["negative_binomial"]["log"]
    found = diagnostics(fit) | {"coef": fit.params, "se": fit.bse, "deviance": fit.deviance}
    found |= {f"{kind}_residuals": fit.residuals(kind) for kind in ("pearson", "deviance")}
    found |= {f"standard_{kind}": fit.residuals(kind, standardized=True) for kind in ("pearson", "deviance")}
    found["pearson"] = fit.pearson_chi2
    for name, kind in [("link", "link"), ("mean", "response")]:
        found[name], found[f"{name}_se"] = fit.predict(NEW, kind, interval=True).to_numpy().T[:2]
    for name, values in found.items():
        close(values, expected[name], 1e-6, 1e-8)
    if key in LIKELIHOODS and key not in ("gamma", "inverse_gaussian"):  # R's takes their weights as counts
        close(fit.llf, expected["loglik"])


def reference_fits():
    cells, continuous = jc.datasets.cell_differentiation(), read("continuous")
    for link in ("logit", "probit", "cloglog", "loglog", "cauchit"):
        yield jc.glm(MAIN, caesarean_groups(), link=link, trials="n"), VALUES["caesarean"][link]
    for key, expected in VALUES["cell_differentiation"].items():
        if "family" in expected:
            trials = "cells" if "binomial" in key else None
            formula = "count ~" + expected["formula"].partition("~")[2]
            yield jc.glm(formula, cells, expected["family"], expected["link"], trials=trials), expected
    for expected in VALUES["continuous"].values():
        link = expected["link"].replace("1/mu^2", "inverse_squared")
        yield jc.glm(expected["formula"], continuous, expected["family"], link), expected


def test_reference_values():
    for fit, expected in reference_fits():
        close(fit.fittedvalues, expected["fitted"], 1e-6)
        close(fit.predict(), expected["fitted"], 1e-6)
        close(fit.aic_deviance, expected["aic_notes"])
        for name, values in expected.get("diagnostics", {}).items():
            close(diagnostics(fit)[name], values, 1e-6)
        close(fit.null_deviance, expected["null_deviance"])
        if "dispersion_ml" in expected:
            close(fit.dispersion_ml, expected["dispersion_ml"], 1e-6)
            close(fit.loglik_at(fit.dispersion_ml), expected["loglik_at_dispersion_ml"])
            close(fit.loglik_at(fit.dispersion), expected["loglik_at_dispersion_pearson"])


def test_saturated_loglik():
    close(fitted("poisson").llsat, stats.poisson.logpmf(DATA["count"], DATA["count"]).sum())
    close(fitted("cloglog").llsat, stats.binom.logpmf(DATA.hits, DATA.m, DATA.hits / DATA.m).sum())
    theta = R["negative_binomial"]["log"]["theta"]
    close(
        fitted("negative_binomial").llsat,
        stats.nbinom.logpmf(DATA.over, theta, theta / (theta + DATA.over)).sum(),
    )


def test_rows_stay_aligned():
    data = DATA.set_axis([f"r{i}" for i in range(80, 0, -1)]).assign(keep=1.0)
    data.loc["r70", "x"], data.loc["r3", "keep"] = np.nan, 0
    fit, clean = fitted("poisson", data, weights="keep"), fitted("poisson", data.drop(["r70", "r3"]))
    for name, values in diagnostics(fit).items():
        assert values.index.equals(data.index)
        close(values, diagnostics(clean)[name].reindex(data.index))
    assert list(fit.simulate(2, seed=1).index[fit.simulate(2, seed=1)[0].isna()]) == ["r70", "r3"]
    close(pickle.loads(pickle.dumps(fit)).residuals("quantile", seed=1), fit.residuals("quantile", seed=1))


@pytest.mark.parametrize("key", ["poisson", "cloglog", "negative_binomial"])
def test_frequency_weights_equal_expanded_rows(key):
    expanded = DATA.loc[DATA.index.repeat(DATA.w)]
    fit, long = fitted(key, weights="w"), fitted(key, expanded)
    for name, values in diagnostics(fit).items():
        close(values.loc[expanded.index], diagnostics(long)[name], 1e-6)
    close(fit.gof().to_frame(), long.gof().to_frame().to_numpy(), 1e-6)
    close(fit.overdispersion_test().pvalue, long.overdispersion_test().pvalue, 1e-5)
    pd.testing.assert_frame_equal(fit.simulate(2, seed=3), long.simulate(2, seed=3))


def test_pearson_residual_keeps_its_digits_where_the_probability_rounds_to_one():
    fit = jc.glm([0, 1, 1, 0, 0], np.ones((5, 1)), offset=[0, 0, 0, 0, 60])
    close(fit.residuals("pearson")[4], -np.exp((60 + np.log(1 / 3)) / 2))


def test_quantile_residuals():
    for key, expected in R["quantile"].items():
        close(fitted(key).residuals("quantile"), expected, 1e-6)
    data = DATA.assign(count=np.where(DATA.index == 0, 150, DATA["count"]))
    fit = fitted("poisson", data)
    found, mean = fit.residuals("quantile", seed=0), fit.fittedvalues
    low, high = (stats.norm.isf(stats.poisson.sf(data["count"] - k, mean)) for k in (1, 0))
    assert ((low - 1e-6 <= found) & (found <= high + 1e-6))[low > -5].all()
    assert 10 < found[0] < np.inf


@pytest.mark.parametrize("key", LIKELIHOODS)
def test_simulation_follows_the_fit(key):
    fit, y = fitted(key), MODELS[key][0].split()[0]
    trials = DATA.m if key == "cloglog" else 1
    spread = trials * fit.residuals() / fit.residuals("pearson") * np.sqrt(fit.dispersion)
    z = fit.simulate(400, seed=0).sub(trials * fit.fittedvalues, axis=0).div(spread, axis=0).to_numpy()
    close([z.mean(), z.std()], [0, 1], atol=0.025)
    long = DATA.loc[DATA.index.repeat(20)].reset_index(drop=True)
    long[y] = fit.simulate(20, seed=1).to_numpy().ravel()
    assert stats.kstest(fitted(key, long).residuals("quantile", seed=2), "norm").pvalue > 0.01


def test_draw_expands_binary_weights():
    births = jc.datasets.caesarean().assign(yes=lambda d: d.infection != "none")
    fit, rng = jc.glm(MAIN, births, weights="count"), np.random.default_rng(0)
    drawn = [fit._draw(rng) for _ in range(300)]
    assert {d.weights.sum() for d in drawn} == {251}
    totals, p = np.array([d.weights @ d.data["y"] for d in drawn]), fit.fittedvalues
    close([totals.mean(), totals.std()], [71, np.sqrt((births["count"] * p * (1 - p)).sum())], atol=0.8)


def test_refusals():
    for call, cause in [
        (lambda: fitted("quasipoisson").simulate(), "only a mean and a variance"),
        (lambda: fitted("poisson").residuals("anscombe"), "kind must be"),
        (lambda: fitted("poisson", weights=jc.frequencies("t")).simulate(), "whole numbers"),
        (lambda: fitted("poisson", weights="w * 1e9").simulate(), "GB"),
        (lambda: fitted("gamma").overdispersion_test(), "binomial or Poisson"),
        (lambda: jc.glm("yes ~ x", DATA).overdispersion_test(), "binary response"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_gof_pools_covariate_patterns():
    births = jc.datasets.caesarean().assign(yes=lambda d: d.infection != "none")
    expected = VALUES["caesarean"]["logit"]
    for fit in (
        jc.glm(MAIN, caesarean_groups(), trials="n"),
        jc.glm(MAIN, births, weights="count"),
        jc.glm(MAIN, births.loc[births.index.repeat(births["count"])]),
    ):
        close(fit.llf, expected["loglik" if fit.nobs == 7 else "loglik_kernel"])
        gof = fit.gof()
        assert (gof.patterns, gof.df, gof.sparse) == (7, 3, False)
        for test, name in [(gof.deviance, "deviance"), (gof.pearson, "pearson_x2")]:
            close([test.statistic, test.pvalue], [expected[name], stats.chi2.sf(expected[name], 3)])


def test_gof_of_binary_data_is_stukels_test():
    gof = jc.glm("yes ~ x + b", DATA).gof()
    assert gof.sparse and np.isnan([gof.deviance.pvalue, gof.pearson.pvalue]).all()
    close([gof.statistic, gof.df], [R["stukel"], 2], 1e-6)
    assert "too sparse" in repr(gof)


def test_gof_with_a_dispersion_is_the_lack_of_fit_test():
    gof = jc.glm("pos ~ m", DATA, "gaussian").gof()
    close([gof.statistic, gof.df, gof.pvalue], R["lack_of_fit"])
    assert np.isnan(jc.glm("pos ~ z + x", DATA, "gaussian").gof().deviance.pvalue)


def test_many_moderate_counts_are_too_sparse_for_the_deviance():
    # Each cell's deviance has a mean of 1.05 here, which over 5,000 cells is 2.4 standard deviations.
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(5000), rng.normal(size=5000)])
    assert jc.glm(rng.poisson(5.0, 5000), x, "poisson").gof().sparse
    assert not jc.glm(rng.poisson(200.0, 5000), x, "poisson").gof().sparse


def rejections(pvalue, runs):
    rng = np.random.default_rng(0)
    return np.mean([pvalue(rng) < 0.05 for _ in range(runs)])


def test_gof_has_its_size_and_power_against_a_wrong_link():
    x = np.column_stack([np.ones(1000), np.linspace(-3, 3, 1000)])
    logit, cloglog = 1 / (1 + np.exp(-x[:, 1])), -np.expm1(-np.exp(x[:, 1]))
    assert 0.025 < rejections(lambda rng: jc.glm(rng.random(1000) < logit, x).gof().pvalue, 400) < 0.075
    assert rejections(lambda rng: jc.glm(rng.random(1000) < cloglog, x).gof().pvalue, 100) > 0.7


def test_overdispersion_of_large_counts_is_pearsons_test():
    cells = jc.datasets.cell_differentiation()
    for family in ("poisson", "quasipoisson"):
        test = jc.glm("count ~ tnf * ifn", cells, family).overdispersion_test()
        close([test.statistic, test.df], [VALUES["cell_differentiation"]["poisson_log"]["pearson_x2"], 12])
    test, lr = fitted("negative_binomial").overdispersion_test(), R["negative_binomial"]["lr"]
    close([test.statistic, test.pvalue], [lr, stats.chi2.sf(lr, 1) / 2], 1e-6)


def test_overdispersion_of_small_counts_has_its_size_and_power():
    x = np.column_stack([np.ones(300), np.linspace(-1, 1, 300)])
    mean = 0.3 * np.exp(x[:, 1])

    def pvalue(y, *family, **options):
        return jc.glm(y, x, *family, **options).overdispersion_test().pvalue

    assert 0.025 < rejections(lambda rng: pvalue(rng.poisson(mean), "poisson"), 400) < 0.075
    assert 0.025 < rejections(lambda rng: pvalue(rng.binomial(3, mean / (1 + mean)), trials=3), 400) < 0.075
    assert rejections(lambda rng: pvalue(rng.poisson(mean * rng.gamma(1, 1, 300)), "poisson"), 50) > 0.8
