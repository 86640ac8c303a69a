"""Marginal means, contrasts and effects by group, on other rows, adjusted, and against each other."""

import numpy as np
import polars as pl
import pytest
from reference import close, load, writeup_data
from scipy import special

import jaxcat as jc

R, D = load("writeup.json")["emmeans"], writeup_data()
BALANCED = {"newdata": "balanced"}
FIGURES = ["estimate", "se"]


@pytest.fixture(scope="module")
def fit():
    return jc.glm("y ~ g * h + x * g + z", D)


def same(table, name, columns=("estimate", "se", "lower", "upper", "pvalue")):
    for column in columns:
        if column in table:
            close(table[column], R[name][column], 2e-6)


def test_means_against_emmeans(fit):
    same(fit.marginal_means(by=["h", "g"], kind="link", **BALANCED), "link")
    same(fit.marginal_means({"g": list("abc")}, by="h", average="link", **BALANCED), "response")
    same(fit.marginal_means(by="g", **BALANCED), "averaged", FIGURES)
    probit = jc.glm("y ~ g + h + x", D, link="probit")
    same(probit.marginal_means(by="g", average="link", adjust="bonferroni", **BALANCED), "probit")
    counts = jc.glm("count ~ g + h + x + offset(log(t))", D, "poisson")
    same(counts.marginal_means(by="g", average="link", **BALANCED), "counts")
    same(counts.marginal_contrasts("g", pairs="all", comparison="ratio", adjust="tukey", **BALANCED), "rates")
    same(jc.ordinal("grade ~ g + x", D).marginal_means(by="g", kind="mean", **BALANCED), "ordinal")


@pytest.mark.parametrize("adjust", ["tukey", "holm", "fdr", "bonferroni"])
def test_adjustments_against_emmeans(fit, adjust):
    same(fit.marginal_contrasts("g", pairs="all", by="h", kind="link", adjust=adjust, **BALANCED), adjust)
    means = fit.marginal_means(by=["h", "g"], kind="link", **BALANCED)
    same(means.differences(over="g", adjust=adjust), adjust)


def test_comparisons_against_emmeans(fit):
    every = {"pairs": "all", "adjust": "tukey", **BALANCED}
    same(fit.marginal_contrasts("g", comparison="odds_ratio", average="link", **every), "odds_ratios")
    same(fit.marginal_effects("x", by="g", kind="link", **BALANCED).differences(adjust="tukey"), "trends")
    same(fit.marginal_contrasts("g", by="h", kind="link", **BALANCED).differences(over="h"), "interaction")
    linear = jc.least_squares("size ~ g * h + x", D)
    same(linear.marginal_contrasts("g", **every), "linear")
    test = linear.marginal_means(by="g", **BALANCED).wald_test()
    assert (round(test.statistic, 3), test.df, test.df_denom) == (R["joint"], 2, linear.df_resid)


def test_groups_and_new_rows(fit):
    part = D[D.h == "v"]
    by_group = fit.marginal_effects(by="h").query("h == 'v'")
    for new in (part, pl.from_pandas(part)):
        close(fit.marginal_effects(newdata=new)[FIGURES], by_group[FIGURES].to_numpy())
    close(fit.marginal_means(by="dose").estimate, fit.predict().groupby(D.dose).mean().to_numpy())
    found = fit.marginal_contrasts("g", newdata=part.drop(columns="g"), by="dose").query(
        "contrast == 'c - a'"
    )
    change = fit.predict(part.assign(g="c")) - fit.predict(part.assign(g="a"))
    close(found.estimate, change.groupby(part.dose).mean().to_numpy())
    with pytest.warns(jc.FitWarning, match="leave out the 1 rows"):
        gap = fit.marginal_means(newdata=part.assign(x=part.x.where(part.index != part.index[0])))
    close(gap.estimate, [fit.predict(part[1:]).mean()])
    arrays = jc.glm(D.y, D[["x", "z"]])
    close(arrays.marginal_means(newdata=part[["x", "z"]]).estimate, [arrays.predict(part[["x", "z"]]).mean()])
    close(arrays.marginal_means(**BALANCED).estimate, [special.expit(D[["x", "z"]].mean() @ arrays.params)])


def test_new_rows_keep_their_absorbed_levels():
    absorbed = jc.glm("count ~ x", D, "poisson", absorb="site").update(". ~ . + g")
    expected = jc.glm("count ~ x + g + C(site)", D, "poisson").marginal_means(newdata=D[:30], by="g")
    close(absorbed.marginal_means(newdata=D[:30], by="g")[FIGURES], expected[FIGURES].to_numpy(), 1e-6)
    with pytest.raises(ValueError, match="which the fit absorbs"):
        absorbed.marginal_means(**BALANCED)


def test_elasticities_in_closed_form():
    fit = jc.glm("count ~ log(t) + z + h", D, "poisson")
    b, se = fit.params.to_numpy()[1:], fit.bse.to_numpy()[1:]
    for slope, factors in [("eyex", [1, D.z.mean(), 1]), ("eydx", [(1 / D.t).mean(), 1, 1])]:
        close(fit.marginal_effects(slope=slope)[FIGURES].T, [b * factors, se * factors], 1e-6)
    close(fit.marginal_effects("z", slope="dyex").estimate, [(b[1] * D.z * fit.predict()).mean()])
    close(fit.ratios().ratio, np.exp(b))
    with pytest.raises(ValueError, match="nothing to test"):
        fit.marginal_effects("z", by="h", kind="link").wald_test()


def test_effects_of_an_ordinal_model_agree_on_all_scales():
    fit = jc.ordinal("grade ~ x + g", D, scale="~ z")
    chances, below = fit.marginal_effects(), fit.marginal_effects(kind="cumulative")
    close(chances.query("category == 1")[FIGURES], below.query("category == 1")[FIGURES].to_numpy())
    last, mean = chances.query("category == 4"), fit.marginal_effects("z", kind="mean")
    close(last[FIGURES] * [-1, 1], below.query("category == 3")[FIGURES].to_numpy())
    total = below.query("term == 'z'").differences({"mean": [-1, -1, -1]})
    close(mean[FIGURES], total[FIGURES].to_numpy())


def test_ratios_of_any_predictor():
    fit = jc.glm("zeros ~ x", D, "poisson", zero="~ z")
    assert list(fit.ratios()["of"]) == ["rate", "odds"]
    found = fit.ratios(predictor="zero")[["lower", "upper"]]
    close(found, np.exp(fit.conf_int(params="zero:z").to_numpy()))
    odds = fit.marginal_contrasts("z", [0, 1], kind="zero", comparison="odds_ratio")
    close(odds[["lower", "upper"]], found.to_numpy(), 1e-6)


def test_rows_keep_their_covariance_or_refuse(fit):
    table = fit.marginal_means(by="g")
    close(np.diag(table.cov_params()), table.se.to_numpy() ** 2)
    last = table.differences().iloc[-1]
    close(table[table.g != "a"].differences()[FIGURES].iloc[0], last[FIGURES].to_numpy())
    close(table.differences({"c - b": [0, -1, 1]})[FIGURES].iloc[0], last[FIGURES].to_numpy())
    for refused, message in [
        (lambda: table[::-1].reset_index(drop=True).differences(), "covariance is lost"),
        (lambda: fit.marginal_contrasts("g", kind="ratio"), "comparison='ratio'"),
        (lambda: fit.marginal_contrasts("g", adjust="tukey"), "all pairs"),
        (lambda: fit.marginal_contrasts("g", at={"g": "a"}), "values="),
        (lambda: fit.marginal_means(by="nope"), "no column 'nope'"),
        (lambda: fit.marginal_means(newdata=D[["x", "g", "h"]]), "no column 'z'"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused()
