"""GLM estimates, standard errors and tests against R."""

import numpy as np
import pytest
from reference import VALUES, caesarean_groups, close, read, same_test

import jaxcat as jc

MAIN = "yes ~ not_planned + risk_factor + antibiotics"
CELLS = VALUES["cell_differentiation"]


def agrees(fit, expected, rtol=1e-7):
    close(fit.params, expected["coef"], rtol)
    close(fit.bse, expected.get("se") or expected["se_expected"], rtol)
    close(
        np.diag(fit.cov_params(information="observed")) ** 0.5,
        expected.get("se") or expected["se_observed"],
        rtol,
    )
    close([fit.deviance, fit.pearson_chi2], [expected["deviance"], expected["pearson_x2"]], rtol, 1e-12)
    close([fit.dispersion, fit.df_resid], [expected["dispersion"], expected["df_resid"]], rtol)
    if "loglik" in expected:
        close([fit.llf, fit.aic], [expected["loglik"], expected["aic"]], rtol)


def test_aspirin():
    fit = jc.glm([104, 189], [[1, 1], [1, 0]], trials=[11037, 11034])
    agrees(fit, VALUES["aspirin"]["logit"])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog", "cauchit"])
def test_caesarean(link):
    agrees(jc.glm(MAIN, caesarean_groups(), link=link, trials="n"), VALUES["caesarean"][link])


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_three_tests(link):
    fit = jc.glm(MAIN, caesarean_groups(), link=link, trials="n")
    for expected in VALUES["caesarean"][link]["tests"].values():
        h = expected["C"], expected["xi"]
        same_test(fit.lr_test(h), expected["lr"])
        for kind in ("expected", "observed"):
            same_test(fit.wald_test(h, information=kind), expected[f"wald_{kind}"])
            same_test(fit.score_test(h, information=kind), expected[f"score_{kind}"])


def test_hypotheses_as_text_count_df_by_rank():
    fit, tests = jc.glm(MAIN, caesarean_groups(), trials="n"), VALUES["caesarean"]["logit"]["tests"]
    text = "not_planned = risk_factor - 5e-1, risk_factor + `antibiotics` = -1, "
    text += "2 * not_planned + 1 = 2 * risk_factor"
    same_test(fit.lr_test(text), tests["two_rows_nonzero"]["lr"])
    same_test(
        fit.wald_test("not_planned = risk_factor = antibiotics = 0"),
        tests["all_slopes_zero"]["wald_expected"],
    )
    for bad, cause in [
        ("nope = 0", "no parameter"),
        ("antibiotics = 0, antibiotics = 1", "contradict"),
        ("antibiotics * risk_factor", "linear"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit.wald_test(bad)


@pytest.mark.parametrize(
    ("key", "formula", "options"),
    [
        ("poisson_log", "tnf * ifn", {"family": "poisson"}),
        ("poisson_log_additive", "tnf + ifn", {"family": "poisson"}),
        ("poisson_identity", "tnf * ifn", {"family": "poisson", "link": "identity"}),
        ("poisson_identity_additive", "tnf + ifn", {"family": "poisson", "link": "identity"}),
        ("quasi_poisson", "tnf * ifn", {"family": "quasipoisson"}),
        ("binomial", "tnf * ifn", {"trials": "cells"}),
        ("quasi_binomial", "tnf * ifn", {"family": "quasibinomial", "trials": "cells"}),
    ],
)
def test_cell_differentiation(key, formula, options):
    agrees(jc.glm(f"count ~ {formula}", jc.datasets.cell_differentiation(), **options), CELLS[key])


@pytest.mark.parametrize("key", VALUES["continuous"])
def test_continuous(key):
    expected = VALUES["continuous"][key]
    family = expected["family"].lower().replace(".", "_")
    fit = jc.glm(f"y_{family} ~ x + group", read("continuous"), family, key.removeprefix(f"{family}_"))
    assert list(fit.params.index) == ["Intercept", "x", "group[T.b]", "group[T.c]"]
    agrees(fit, expected)
