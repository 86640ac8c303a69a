"""Tests of types II and III, collinearity and influence, against car and sandwich."""

import numpy as np
import pytest
from reference import close, load, writeup_data

import jaxcat as jc

R, D = load("writeup.json"), writeup_data()
TERMS = R["type2"]["terms"]


def test_type_2():
    fit, expected = jc.glm("y ~ g * h * x + z", D), R["type2"]
    table = fit.anova(type=2).loc[TERMS]
    close([table.statistic, table.df], [expected["lr"], expected["df"]], 1e-6)
    close(fit.anova("wald", type=2).statistic[TERMS], expected["wald"], 1e-6)
    close(fit.anova("score", type=2).statistic["g"], expected["score_g"], 1e-5)
    for test in ("lr", "wald"):
        close(jc.least_squares("size ~ g * h + x", D).anova(test, type=2).statistic, expected["F"], 1e-6)
    with pytest.raises(ValueError, match="1, 2 or 3"):
        fit.anova(type=4)


@pytest.mark.parametrize("g", ["g", "C(g, Treatment('c'))", "C(g, Helmert)"])
def test_type_3_does_not_depend_on_the_coding(g):
    fit, terms = jc.glm(f"y ~ {g} * h * x + z", D), [term.replace("g", g) for term in TERMS]
    for test in ("lr", "wald"):
        close(fit.anova(test, type=3).statistic[terms], R["type3"][test], 1e-6)


def test_type_3_of_categories():
    close(jc.ordinal("grade ~ g * h", D).anova("wald", type=3).statistic, R["type3"]["ordinal"], 1e-5)
    close(
        jc.multinomial("np.maximum(grade, 2) ~ g * h", D).anova(type=3).statistic,
        R["type3"]["multinomial"],
        1e-5,
    )


def test_collinearity_and_influence():
    fit, expected = jc.glm("y ~ x + z + g + dose + t", D), R["influence"]
    close(fit.vif()[["vif", "se_factor"]], expected["vif"], 1e-6)
    close(fit.dfbetas(standardized=False)[:8], expected["dfbeta"], 1e-5)
    linear = jc.least_squares("size ~ g * h + x", D)
    close(linear.dfbetas()[:8], expected["linear_dfbetas"], 1e-6, 1e-12)
    for kind in ("hc2", "hc3"):
        close(fit.robust(kind=kind).bse, expected[kind], 1e-6)
        close(linear.robust("site", kind).bse, expected[f"cluster_{kind}"], 1e-6)
    with pytest.raises(ValueError, match="crossed clusters"):
        fit.robust(["site", "wave"], "HC3")
    with pytest.warns(jc.AliasedWarning):
        assert list(np.isinf(jc.glm("y ~ x + I(2 * x)", D).vif().vif)) == [False, True]


def test_influence_with_several_predictors_and_with_weights():
    fit = jc.ordinal("grade ~ x + g", D)
    exact = fit.params - fit.update(data=D.drop(index=3)).params
    close(fit.dfbetas(standardized=False).loc[3], exact.to_numpy(), 0.03)
    close(fit.robust(kind="HC2").bse, fit.robust(D.index.to_numpy(), "HC2").bse.to_numpy())
    weighted, repeated = fit.update(weights="w"), fit.update(data=D.loc[D.index.repeat(D.w)])
    close(weighted.robust(kind="HC3").bse, repeated.robust(kind="HC3").bse.to_numpy(), 1e-6)
    close(weighted.dfbetas(), repeated.dfbetas().groupby(level=0).first().to_numpy(), 1e-5)
