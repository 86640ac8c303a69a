"""Smooth terms, against mgcv's REML on the same bases. See `data/smooths.R`."""

import pickle

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from reference import close, load, read
from scipy import special

import jaxcat as jc

matplotlib.use("Agg")

MGCV = load("smooths.json")
AIR, DEATHS, WOMEN = read("smooths_air"), read("smooths_deaths"), read("mixed_contraception")
BIRTHS = read("birthwt").assign(smoker=lambda d: np.where(d.smoke == 1, "yes", "no"))
SEASONS = "deaths ~ s(time) + s(month, bs='cc', k=8, knots=[0.5, 12.5])"
MOTHERS = "low ~ s(lwt) + smoker + s(age, by=smoker)"
MODELS = {
    "gaussian": lambda: jc.glm("accel ~ s(times, k=20)", read("smooths_mcycle"), "gaussian"),
    "poisson": lambda: jc.glm(SEASONS, DEATHS, "poisson"),
    "quasipoisson": lambda: jc.glm(SEASONS, DEATHS, "quasipoisson"),
    "weak_cycle": lambda: jc.glm("Temp ~ s(Day, bs='cc')", AIR, "gaussian"),
    "gamma": lambda: jc.glm("Ozone ~ s(Temp) + s(Wind)", AIR, "gamma", link="log"),
    "varying": lambda: jc.glm("Ozone ~ s(Temp, by=Wind)", AIR, "gaussian"),
    "binary": lambda: jc.glm(MOTHERS, BIRTHS),
}


@pytest.fixture(scope="module")
def mothers():
    return MODELS["binary"]()


def same_smooths(fit, expected):
    # mgcv stops short of a line, prints one of its two statistics, and has p-values to about 1e-4.
    close(fit.smooths.edf, expected["edf"], 1e-4)
    close(fit.smooths.df, expected["df"], 1e-4)
    close(fit.smooths.statistic, expected["statistic"], 5e-3)
    close(fit.smooths.pvalue, expected["pvalue"], 2e-2, 1e-6)
    close([fit.edf, fit.deviance], [expected["total"], expected["deviance"]], 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_glms_match_mgcv_also_beyond_the_knots(name):
    fit, expected = MODELS[name](), MGCV[name]
    same_smooths(fit, expected)
    close(fit.dispersion, expected["scale"], 1e-5)
    found = fit.predict(expected["new"], "link", interval=True)
    close((found.estimate - expected["link"]) / expected["se"], 0.0, atol=1e-3)
    close(found.se, expected["se"], 1e-3)
    first = fit.smooths.index[0]
    curve = fit.smooth_curve(first, expected["new"][fit.smooth_curve(first).index.name])
    curve = curve.mul(expected["new"]["Wind"] if name == "varying" else 1.0, axis=0)
    close(curve.estimate, expected["curve"], 1e-4, 1e-4)
    close(curve.se, expected["curve_se"], 1e-3, 1e-5)  # mgcv's line keeps a trace of its bends


def test_a_multinomial_has_a_curve_for_each_level():
    fit = jc.multinomial("race ~ s(lwt)", BIRTHS)
    assert fit.smooths.index.tolist() == ["2:s(lwt)", "3:s(lwt)"]
    for column in ("edf", "statistic", "pvalue"):
        close(fit.smooths[column], MGCV["multinomial"][column], 1e-4)


def test_a_shape_leaves_the_curves_near_those_of_mgcv():
    """It takes theta by REML, so that its errors are a little larger."""
    fit, expected = jc.glm(SEASONS, DEATHS, "negative_binomial"), MGCV["negative_binomial"]
    close(fit.smooths.edf, expected["edf"], 0.02)
    close((fit.predict(expected["new"], "link") - expected["link"]) / expected["se"], 0.0, atol=0.05)


def logistic(eta):
    return -jax.nn.softplus(-eta)


def test_an_ordinal_model_with_a_users_link_a_smooth_and_a_random_intercept():
    """mgcv has Laplace's approximation, and takes the thresholds and the variance by REML."""
    link, expected = jc.Link(logcdf=logistic), MGCV["ordinal"]
    formula = "livch ~ s(age) + urban + (1 | district)"
    fit = jc.ordinal(formula, WOMEN, link=link, levels=["0", "1", "2", "3+"])
    close(fit.smooths.edf, expected["edf"][:1], 0.02)
    curve = fit.smooth_curve(at=expected["new"]["age"])
    close((curve.estimate - expected["curve"]) / expected["curve_se"], 0.0, atol=0.2)
    assert fit.params["sd(district):Intercept"] > 0 and fit.drop1().note["s(age)"]


def test_a_random_intercept_by_laplace_is_near_that_of_mgcv():
    fit, expected = jc.glm("use ~ s(age) + urban + (1 | district)", WOMEN, quadrature=1), MGCV["mixed"]
    close(fit.smooths.edf, expected["edf"][:1], 0.01)
    close((fit.predict(expected["new"], "link") - expected["link"]) / expected["se"], 0.0, atol=0.1)


def test_a_variance_of_zero_is_the_straight_line(mothers):
    assert mothers.smooths.sd.eq(0).tolist() == [True, False, True]
    fit, line = jc.glm("low ~ s(lwt)", BIRTHS), jc.glm("low ~ lwt", BIRTHS)
    close([fit.llf, fit.aic, fit.df_model], [line.llf, line.aic, 1], 1e-10)
    close(fit.smooths.pvalue, [line.pvalues["lwt"]], 1e-6)
    close(fit.marginal_effects()[["estimate", "se"]], line.marginal_effects()[["estimate", "se"]], 1e-5)
    close(fit.robust().smooths.pvalue, [line.robust().pvalues["lwt"]], 1e-6)


def test_frequencies_missing_rows_and_units_change_nothing():
    counts = 1 + np.arange(len(DEATHS)) % 3
    expanded = jc.glm(SEASONS, DEATHS.loc[DEATHS.index.repeat(counts)], "poisson")
    gap = pd.DataFrame({"deaths": [1], "month": [np.nan], "time": [3000.0], "n": [1]})
    other = pd.concat([DEATHS.assign(n=counts), gap], ignore_index=True).eval("time = 1e12 + 3e7 * time")
    weighted = jc.glm(SEASONS, other, "poisson", weights="n")
    close(weighted.smooths[["edf", "sd", "statistic"]], expanded.smooths[["edf", "sd", "statistic"]], 1e-5)
    close(weighted.params, expanded.params, 1e-4, 1e-7)


def test_absorbed_effects_give_the_fit_with_their_dummies():
    absorbed = jc.glm("Ozone ~ s(Temp)", AIR, "gaussian", absorb="Month")
    dummies = jc.glm("Ozone ~ s(Temp) + C(Month)", AIR, "gaussian")
    close(absorbed.smooth_curve(), dummies.smooth_curve(), 1e-5, 1e-6)


def test_a_conditional_logit_of_single_choices_is_a_poisson_model():
    pairs = read("infert").assign(z=lambda d: d.spontaneous + np.sin(np.arange(len(d))))
    conditional = jc.conditional_logit("case ~ s(z)", pairs, groups="stratum")
    poisson = jc.glm("case ~ s(z) + C(stratum)", pairs, "poisson")
    close(conditional.smooth_curve(), poisson.smooth_curve(), 1e-4, 1e-5)


def test_a_level_of_zeros_is_infinite_and_leaves_the_curve_to_the_others():
    formula, early = "deaths ~ early + s(month, knots=[1, 4, 7, 10, 12])", DEATHS.time < 1972
    with pytest.warns(jc.InfiniteEstimateWarning, match="early"):
        fit = jc.glm(formula, DEATHS.assign(early=early, deaths=DEATHS.deaths * ~early), "poisson")
    rest = jc.glm(formula.replace("early + ", ""), DEATHS[~early], "poisson")
    close(fit.smooths, rest.smooths, 1e-5)


def test_tables_of_tests_give_a_smooth_its_own(mothers):
    table = mothers.drop1()
    close(table.pvalue["s(lwt)"], MGCV["binary"]["pvalue"][0], 1e-3)
    close(table.df["s(age, by=smoker)"], sum(MGCV["binary"]["df"][1:]), 1e-3)
    assert table.df["smoker"] == 1 and mothers.anova().note.ne("").sum() == 2
    for refused in (mothers.null_test, lambda: mothers.lr_test("s(lwt)[1] = 0")):
        with pytest.raises(ValueError, match="about a smooth"):
            refused()
    with pytest.raises(ValueError, match="its own smoothness"):
        jc.anova(mothers.update(". ~ . - s(lwt)"), mothers)
    summary = mothers.summary()
    assert summary.table.index.tolist() == ["Intercept", "smoker[T.yes]"]
    assert "s(age, by=smoker)[no] has 3.46 edf" in str(summary)


def test_storing_and_to_jax_keep_the_curves(mothers, tmp_path):
    new, expected = MGCV["binary"]["new"], MGCV["binary"]["link"]
    mothers.save(tmp_path / "fit", data=False)
    for loaded in (jc.load(tmp_path / "fit"), pickle.loads(pickle.dumps(mothers))):
        close(loaded.predict(new, "link"), expected, 1e-3)
        close(loaded.smooths, mothers.smooths)
        assert str(loaded.summary()) == str(mothers.summary())
    with jax.enable_x64(True):
        model = mothers.to_jax()
        close(special.logit(model.predict(model.params, model.encode(new))), expected, 1e-3)
        bends = mothers.params[[f"s(age, by=smoker)[no:{j}]" for j in range(1, 9)]]
        close(model.penalty(model.params), bends @ bends / mothers.smooths.sd.max() ** 2 / 2)


def test_the_plot_has_a_panel_and_a_band_for_each_curve(mothers):
    panels = jc.plot.smooths(mothers)
    curve = mothers.smooth_curve("s(age, by=smoker)[no]")
    assert [panel.get_xlabel() for panel in panels] == ["lwt", "age", "age"]
    close(panels[1].lines[-1].get_ydata(), curve.estimate)
    close(panels[1].collections[0].get_paths()[0].vertices[:, 1].max(), curve.upper.max())
    plt.close("all")


def test_a_function_of_the_callers_named_s_comes_first():
    def s(x):
        return x**2

    assert jc.glm("low ~ s(age)", BIRTHS).names == ["Intercept", "s(age)"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("s(age):smoker", {}, "by=g"),
        ("I(2 * s(age))", {}, "term of its own"),
        ("s(age, lwt)", {}, "one variable"),
        ("s(age, bs='tp')", {}, "bs must be"),
        ("s(age, k=40)", {}, "Lower k="),
        ("s(smoke)", {}, "as a factor"),
        ("s(smoker)", {}, "must be numeric"),
        ("(s(age) | race)", {}, "A random term cannot"),
        ("s(age)", {"firth": True}, "firth=True does not go"),
        ("s(age)", {"penalty": jc.lasso(1.0)}, "A lasso does not go"),
    ],
)
def test_what_cannot_be_fitted_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jc.glm(f"low ~ {formula}", BIRTHS, **options)


def test_what_cannot_choose_the_smoothness_is_refused(mothers):
    with pytest.raises(ValueError, match="fit_many cannot"):
        jc.fit_many(["low", "ht"], "s(age)", BIRTHS)
    with pytest.raises(ValueError, match="A stream cannot"):
        jc.stream.glm("low ~ s(age)", [BIRTHS])
    with pytest.raises(ValueError, match="with smooth terms"):
        jc.penalty_path(mothers)
    with pytest.raises(ValueError, match="never saw"):
        mothers.predict({"age": [20], "lwt": [100], "smoker": ["perhaps"]})
    with pytest.raises(jc.ConvergenceError, match="No best smoothness"):
        jc.glm("I(abs(age - 25) > 4.5) ~ s(age)", BIRTHS)
