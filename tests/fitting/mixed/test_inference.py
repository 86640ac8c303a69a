"""Tests, intervals, predictions and draws of mixed models."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
from mixed_data import GRID, HERDS, NORMAL, R, binary, group_logliks, herds, read, sleep, slopes
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcat as jc

LAPLACE = R["cbpp1"]


def test_effects_profiles_and_tests_match_lme4():
    fit = herds(1)
    assert_allclose(fit.random_effects("herd").T, [LAPLACE["effects"], LAPLACE["effect_se"]], atol=1e-6)
    assert_allclose(fit.conf_int(method="profile"), np.roll(LAPLACE["profile"], -1, axis=0), atol=3e-4)
    assert_allclose([fit.drop1().statistic.iloc[1], fit.anova().statistic.iloc[1]], LAPLACE["drop"], 1e-7)
    assert_allclose(fit.fittedvalues, LAPLACE["fitted"], 1e-5)
    assert_allclose(fit.predict(), LAPLACE["fitted"], 1e-5)
    found = fit.predict(kind="link", interval=True)
    assert_allclose(found[["estimate", "se"]].T, [LAPLACE["link"], LAPLACE["link_se"]], 1e-4)
    tests = [
        getattr(fit, f"{name}_test")("C(period)[T.2] = -0.95").statistic for name in ("wald", "score", "lr")
    ]
    assert_allclose(tests, ((LAPLACE["fixed"][1] + 0.95) / LAPLACE["se"][1]) ** 2, 2e-2)


def test_a_variance_is_tested_by_the_boundary_mixture():
    fit, plain = herds(1), jc.glm("incidence ~ C(period)", read("cbpp"), trials="size")
    statistic = 2 * (LAPLACE["loglik"] - LAPLACE["glm_loglik"])
    for test in (fit.lr_test(plain), fit.lr_test("sd(herd):Intercept = 0"), jc.anova(plain, fit).iloc[1]):
        assert_allclose([test.statistic, test.pvalue], [statistic, stats.chi2.sf(statistic, 1) / 2], 1e-6)
    assert np.isnan(fit.pvalues.iloc[-1])
    with pytest.raises(ValueError, match="end of its range"):
        fit.wald_test("sd(herd):Intercept = 0")


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_a_slope_leaves_with_its_correlation(method):
    formulas = {
        "sleep": "(Days | Subject)",
        "uncorrelated": "(Days || Subject)",
        "intercepts": "(1 | Subject)",
    }
    full, apart, level = (
        jc.glm(f"Reaction ~ Days + {terms}", sleep(), "gaussian", reml=method == "reml")
        for terms in formulas.values()
    )
    gains = [2 * (R[method]["sleep"]["loglik"] - R[method][name]["loglik"]) for name in formulas]
    for test in (full.lr_test(level), full.lr_test("sd(Subject):Days = 0")):
        assert_allclose(
            [test.statistic, test.df, test.pvalue],
            [gains[2], 2, stats.chi2.sf(gains[2], [1, 2]).mean()],
            1e-6,
        )
    assert_allclose(full.lr_test(apart).pvalue, stats.chi2.sf(gains[1], 1), 1e-6)
    if method == "reml":
        with pytest.raises(ValueError, match="same fixed terms"):
            level.lr_test(jc.glm("Reaction ~ (1 | Subject)", sleep(), "gaussian", reml=True))
        return
    assert_allclose(level.icc(), 1 / (1 + level.dispersion / level.params.iloc[2] ** 2))
    for name, ends in full.conf_int(method="profile", params=full.names[3:]).iterrows():
        assert_allclose([full.lr_test(f"{name} = {end!r}").pvalue for end in ends.tolist()], 0.05, 1e-3)


def test_fits_under_different_approximations_are_not_compared():
    smaller = jc.glm("incidence ~ (1 | herd)", read("cbpp"), trials="size")
    with pytest.raises(ValueError, match="Fit both with quadrature=1"):
        jc.anova(smaller, herds(1))
    assert_allclose(herds().lr_test(smaller).statistic, herds().drop1().statistic.iloc[1], 1e-5)
    with pytest.raises(ValueError, match="Only the smaller fit has"):
        herds().lr_test(jc.glm("incidence ~ (1 | size)", read("cbpp"), trials="size"))


def test_predictions_for_known_typical_and_unseen_groups():
    d = binary(3, sd=3.0).assign(g=lambda d: "g" + d.g.astype(str))
    fit, new = (
        jc.glm("y ~ x + (1 | g)", d),
        pd.DataFrame({"x": [0.3, 0.3, 0.3, np.nan], "g": ["g7", "new", None, "g7"]}),
    )
    params, covariance = fit.params.to_numpy(), fit.cov_params().to_numpy()

    def average(params, x=0.3):
        return special.expit(np.add.outer(params[0] + params[1] * x, params[2] * GRID)) @ NORMAL

    eta, slope = params[0] + 0.3 * params[1], slopes(average, params)
    own = special.expit(eta + fit.random_effects().loc["g7", "Intercept"])
    assert_allclose(fit.predict(new), [own, average(params), average(params), np.nan], 1e-7)
    assert_allclose(fit.predict(new[["x"]], group="typical")[:3], special.expit(eta))
    assert_allclose(
        fit.predict(new, interval=True, group="average").se[:3], np.sqrt(slope @ covariance @ slope), 1e-5
    )

    def effect(params):
        return (average(params, d.x.to_numpy() + 1e-3) - average(params, d.x.to_numpy() - 1e-3)).mean() / 2e-3

    found, slope = fit.marginal_effects().iloc[0], slopes(effect, params)
    assert_allclose([found.estimate, found.se], [effect(params), np.sqrt(slope @ covariance @ slope)], 1e-5)
    with pytest.raises(ValueError, match="no column 'g'"):
        fit.predict(new[["x"]])
    with pytest.raises(ValueError, match="knows as 'g7'"):
        fit.predict({"x": [0], "g": ["G7 "]})


def test_the_average_of_a_log_link_with_crossed_slopes_is_the_lognormal_mean():
    rng = np.random.default_rng(4)
    d = pd.DataFrame(
        {"x": rng.normal(size=600), "g": rng.integers(40, size=600), "h": rng.integers(12, size=600)}
    )
    a, b, c = rng.normal(size=(3, 40)) / 2
    fit = jc.glm(
        "y ~ x + (x | g) + (1 | h)",
        d.assign(y=rng.poisson(np.exp(1 + a[d.g] + b[d.g] * d.x + c[d.h]))),
        "poisson",
    )
    intercept, slope, first, second, correlation, third = fit.params
    of_g = first**2 + 4 * first * second * correlation + 4 * second**2
    expected = (
        intercept + 2 * slope + of_g / 2 + np.array([third**2 / 2, fit.random_effects("h").Intercept[5]])
    )
    assert_allclose(fit.predict({"x": [2, 2], "g": [99, 99], "h": [99, 5]}), np.exp(expected), 1e-7)
    for by_group in (fit.robust, fit.dfbetas, lambda: jc.bootstrap(fit, 2), lambda: jc.cross_validate(fit)):
        with pytest.raises(ValueError, match="crossed factors"):
            by_group()


def test_the_influence_of_a_group_under_reml_is_near_that_of_leaving_it_out():
    d = sleep()
    fit = jc.glm("Reaction ~ Days + (1 | Subject)", d, "gaussian", reml=True)
    changes = [fit.params - fit.update(data=d[d.Subject != subject]).params for subject in (308, 333, 350)]
    found = fit.dfbetas(standardized=False).groupby(d.Subject).first().loc[[308, 333, 350]]
    assert_allclose(found, changes, atol=0.25)
    with pytest.raises(ValueError, match="more groups than parameters"):
        fit.update(data=d[d.Subject < 320]).robust(kind="HC1")


def test_power_counts_the_trials():
    fit, hypothesis = herds(1), "C(period)[T.2] = 0"
    z = LAPLACE["fixed"][1] / LAPLACE["se"][1]
    expected = stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, z**2 / 2)
    assert_allclose(fit.power(hypothesis, read("cbpp")["size"].sum() / 2), expected, 1e-3)


def test_draws_have_new_effects_and_resamples_take_whole_groups():
    fit, d = herds(), read("cbpp")
    shares = fit.simulate(300, seed=1).div(d["size"], axis=0)
    assert_allclose(
        shares.groupby(d.period).mean().mean(axis=1),
        fit.predict(group="average").groupby(d.period).mean(),
        0.1,
    )
    assert (
        shares.T.corr().iloc[0, 1] > 0.15 > abs(fit.simulate(300, seed=1, group="known").T.corr().iloc[0, 1])
    )
    assert stats.kstest(fit.residuals("quantile", seed=1), "norm").pvalue > 0.05

    times = np.bincount(np.random.default_rng(5).integers(15, size=15), minlength=15)
    copies = pd.concat(
        d[d.herd == g + 1].assign(herd=k) for k, g in enumerate(np.repeat(np.arange(15), times))
    )
    expected = jc.glm(HERDS, copies.reset_index(drop=True), trials="size").params
    assert_allclose(jc.bootstrap(fit, 2, seed=5).replicates.iloc[0], expected, atol=1e-5)
    with pytest.raises(ValueError, match="divides"):
        fit.robust("period")


def test_a_mixed_fit_is_stored(tmp_path):
    fit, new = herds().robust(), {"period": [1, 2], "herd": [3, 99]}
    again = pickle.loads(pickle.dumps(fit))
    assert_allclose(again.to_frame().se, fit.bse, 1e-6)
    assert_allclose(again.random_effects(), fit.random_effects(), 1e-5)
    fit.save(tmp_path / "fit", data=False)
    bare = jc.load(tmp_path / "fit")
    assert str(bare.summary()) == str(fit.summary()) and bare.n_groups == {"herd": 15}
    assert_allclose(bare.predict(new), fit.predict(new))
    assert_allclose(
        bare.predict(new, interval=True, group="average"), fit.predict(new, interval=True, group="average")
    )
    with pytest.raises(ValueError, match="data=False"):
        bare.predict(new, interval=True)


def test_cross_validation_holds_whole_groups_out_and_scores_each_observation():
    d = binary(3)
    found = jc.cross_validate(jc.glm("y ~ x + (1 | g)", d), folds=d.g % 2).losses.iloc[0, 0]
    others = jc.glm("y ~ x + (1 | g)", d[d.g % 2 == 1]).params
    assert_allclose(found, -group_logliks(d[d.g % 2 == 0], others).sum() / 150, 1e-6)


def test_the_plots_show_the_effects_in_order_and_the_residuals_given_them():
    matplotlib.use("Agg")
    ax, order = jc.plot.caterpillar(herds(1)), np.argsort(LAPLACE["effects"])
    assert [label.get_text() for label in ax.get_yticklabels()] == [str(j + 1) for j in order]
    assert_allclose(ax.lines[1].get_xdata(), np.sort(LAPLACE["effects"]), atol=1e-6)
    panels = jc.plot.diagnostics(herds(1), kind="response")
    assert len(panels) == 3 and jc.plot.binned_residuals(herds(1)).lines
    assert_allclose(panels[0].lines[0].get_xdata(), LAPLACE["fitted"], 1e-5)
    matplotlib.pyplot.close("all")
