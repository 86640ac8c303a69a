"""Multinomial fits against the lecture notes' table, brglm2 and closed forms."""

import numpy as np
import pandas as pd
import pytest
from reference import VALUES, close, load, same_test

import jaxcat as jc

FORMULA = "infection ~ not_planned + risk_factor + antibiotics"
EXPECTED = VALUES["caesarean"]["multinomial"]
NAMES = [name.replace("(Intercept)", "Intercept") for name in EXPECTED["coef"]]
R = load("categorical.json")


@pytest.fixture(scope="module")
def fit():
    return jc.multinomial(FORMULA, jc.datasets.caesarean(), weights="count")


def test_caesarean(fit):
    close(fit.params[NAMES], EXPECTED["coef"])
    close(fit.bse[NAMES], EXPECTED["se"])
    figures = [fit.llf, fit.aic, fit.deviance, fit.pearson_chi2, fit.df_resid]
    close(figures, [EXPECTED[k] for k in ("loglik", "aic", "deviance", "pearson_x2", "df_resid")])
    close(fit.predict(pd.DataFrame(VALUES["caesarean"]["groups"])), EXPECTED["fitted"])
    assert "against none" in str(fit.summary())


def test_three_tests(fit):
    expected = EXPECTED["equal_slopes_for_both_types"]
    hypothesis = [f"`I:{x}` = `II:{x}`" for x in ("not_planned", "risk_factor", "antibiotics")]
    same_test(fit.lr_test(hypothesis), expected["lr"])
    same_test(fit.wald_test(hypothesis), expected["wald_observed"])
    same_test(fit.score_test(hypothesis), expected["score_expected"])


def test_a_term_is_dropped_from_every_level(fit):
    smaller = jc.multinomial(
        "infection ~ not_planned + risk_factor", jc.datasets.caesarean(), weights="count"
    )
    line = fit.drop1().loc["antibiotics"]
    close([line["statistic"], line["df"]], [2 * (EXPECTED["loglik"] - smaller.llf), 2])
    close(fit.lr_test(smaller).statistic, line["statistic"])


def test_another_reference(fit):
    other = jc.multinomial(FORMULA, jc.datasets.caesarean(), weights="count", reference="I")
    b = EXPECTED["coef"]
    expected = [-b["I:antibiotics"], b["II:antibiotics"] - b["I:antibiotics"]]
    close(other.params[["none:antibiotics", "II:antibiotics"]], expected)
    pd.testing.assert_frame_equal(other.predict(), fit.predict(), rtol=1e-9)
    with pytest.raises(ValueError, match="'III' does not occur"):
        jc.multinomial(FORMULA, jc.datasets.caesarean(), weights="count", reference="III")


def test_arrays_and_sorted_text():
    rows = jc.datasets.caesarean()
    rows = rows.loc[rows.index.repeat(rows["count"])]
    x = np.column_stack([np.ones(len(rows)), rows[["not_planned", "risk_factor", "antibiotics"]]])
    y = rows["infection"].astype(str).to_numpy()
    assert jc.multinomial(y, x).levels == ("I", "II", "none")
    close(jc.multinomial(y, x, reference="none").params.to_numpy().reshape(2, 4).T.ravel(), EXPECTED["coef"])


def test_classes_and_their_sets(fit):
    classes = fit.predict(pd.DataFrame(VALUES["caesarean"]["groups"]), "class", True, alpha=0.1)
    assert list(classes["estimate"]) == [*["none"] * 5, "II", "none"]
    assert list(classes["classes"][:3]) == [("none", "II"), ("none",), ("none", "II", "I")]


def test_effect_of_a_factor_in_a_saturated_model_is_a_difference_of_shares():
    counts = pd.DataFrame({"a": [20, 10], "b": [30, 25], "c": [50, 15], "g": ["u", "v"]})
    effects = jc.multinomial("a + b + c ~ g", counts).marginal_effects()
    u, v = np.array([0.2, 0.3, 0.5]), np.array([0.2, 0.5, 0.3])
    close(effects["estimate"], v - u, atol=1e-9)
    close(effects["se"], np.sqrt(u * (1 - u) / 100 + v * (1 - v) / 50))


def test_firth_against_brglm2():
    close(jc.multinomial("y ~ x", pd.DataFrame(R["data"])[:30], firth=True).params, R["firth"]["coef"], 1e-6)


def test_ridge_spares_the_intercepts():
    fit = jc.multinomial("size ~ carrier", jc.datasets.tonsils(), weights="count", penalty=jc.ridge(1e12))
    close(fit.params, [np.log(589 / 516), 0, np.log(293 / 516), 0], atol=1e-8)


def test_an_identifier_is_refused():
    with pytest.raises(ValueError, match="5,000 levels"):
        jc.multinomial("y ~ x", {"y": np.arange(5000), "x": np.arange(5000.0)})


def test_huge_counts_keep_their_digits():
    fit = jc.multinomial("a + b + c ~ g", {"a": [3, 6], "b": [1e13, 2e13], "c": [5, 2], "g": ["u", "v"]})
    close(fit.params, np.log([1e13 / 3, 1, 5 / 3, 1 / 5]), 1e-9, 1e-9)
    close(fit.bse**2, [1 / 3, 1 / 3 + 1 / 6, 1 / 3 + 1 / 5, 1 / 3 + 1 / 5 + 1 / 6 + 1 / 2], 1e-8)
