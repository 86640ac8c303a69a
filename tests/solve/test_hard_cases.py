"""Hard data for GLMs: the right answer with default settings. Expected values are from mpmath and R."""

import numpy as np
import pytest
from reference import HARD_CASES, VALUES, caesarean_groups, close, numbers, read, same_test

import jaxcat as jc

MAIN = "yes ~ not_planned + risk_factor + antibiotics"


def fitted(name):
    model = HARD_CASES[name]["model"]
    options = {"offset": model["offset"], "trials": model.get("trials")}
    options["var_weights"] = model["weights"] and model["weights"]["column"]
    fit = jc.glm(model["formula"], read(f"hard_cases/{name}"), model["family"], model["link"], **options)
    return fit, HARD_CASES[name]["right_values"]


def agrees(fit, right):
    names = list(right["coef"])
    close(fit.params[names], right["coef"], 1e-6)
    close(fit.bse[names], right["se_expected"], 1e-6)
    close(np.sqrt(np.diag(fit.cov_params("observed").loc[names, names])), right["se_observed"], 1e-6)
    found = {"loglik": fit.llf, "dispersion_pearson": fit.dispersion}
    found |= {name: getattr(fit, name) for name in ("deviance", "nobs", "df_resid", "aic")}
    for name in found.keys() & right.keys():
        close(found[name], right[name], 1e-6)
    close((fit.residuals("deviance") ** 2).sum(), right["deviance"], 1e-6)
    close(fit.leverage.sum(), len(names), 1e-6)
    assert np.isfinite([fit.llf, fit.pearson_chi2]).all()


@pytest.mark.parametrize(
    "name", ["extreme-not-separated", "irls-overshoot", "timestamp-covariate", "zero-weights"]
)
def test_ordinary_fits_raise_no_alarm(name):
    agrees(*fitted(name))


def test_null_model_keeps_the_offset():
    fit, right = fitted("offset-null-model")
    agrees(fit, right)
    close([fit.null_deviance, fit.llnull], [right["null_deviance"], right["null_loglik"]], 1e-6)
    close([fit.null_test().statistic, fit.null_test().df], [right["lr_statistic"], right["lr_df"]], 1e-6)


def test_aliased_columns():
    with pytest.warns(jc.AliasedWarning, match="total"):
        fit, right = fitted("aliased-columns")
    agrees(fit, right)
    assert np.isnan([fit.params["total"], fit.bse["total"]]).all()
    close(fit.aic, 6 - 2 * right["loglik"])


def test_quasi_separation():
    with pytest.warns(jc.InfiniteEstimateWarning, match=r"flag \(\+inf\).*firth=True"):
        fit, right = fitted("quasi-separation")
    close(fit.params, [*right["coef"].values(), np.inf], 1e-6)
    close(fit.bse, [*right["se"].values(), np.nan], 1e-6)
    close(fit.llf, right["loglik_supremum"], 1e-6)
    flagged = read("hard_cases/quasi-separation").flag == 1
    assert np.isnan(fit.pvalues["flag"]) and (fit.fittedvalues[flagged] == 1).all()
    assert (fit.residuals("pearson")[flagged] == 0).all()


def test_log_binomial_boundary():
    with pytest.warns(jc.BoundaryWarning):
        fit, right = fitted("log-binomial-boundary")
    close([*fit.params, fit.llf], [*right["coef"].values(), right["loglik"]], 1e-5)
    close(fit.fittedvalues, right["fitted"], 1e-5)
    assert fit.fittedvalues.max() <= 1
    assert fit.leverage.isna().all() and np.isnan(fit.gof().link.pvalue)
    assert fit.bse.isna().all() and fit.predict(interval=True).se.isna().all()
    data, p = read("hard_cases/log-binomial-boundary")[:4], np.array(right["fitted"][:4])
    close(fit.pearson_chi2, ((data.y - data.n * p) ** 2 / (data.n * p * (1 - p))).sum(), 1e-5)


@pytest.mark.parametrize(
    ("key", "term", "row"),
    [
        ("interaction_x1_x2", "not_planned:risk_factor", "not_planned"),
        ("interaction_x2_x3", "risk_factor:antibiotics", "antibiotics"),
    ],
)
def test_separated_caesarean_models(key, term, row):
    right, groups = VALUES["caesarean"][key], caesarean_groups()
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm(f"{MAIN} + {term}", groups, trials="n")
    close(fit.params[[row, term]], right["infinite"])
    close(fit.params.drop([row, term]), right["finite_coef"], 1e-6)
    close(fit.bse.drop([row, term]), right["finite_se"], 1e-6)
    found = [fit.deviance, fit.pearson_chi2, fit.llf, fit.aic, fit.df_resid]
    close(found, [right[k] for k in ("deviance", "pearson_x2", "loglik", "aic", "df_resid")], 1e-6)
    same_test(fit.lr_test(f"`{term}` = 0"), right["lr_against_main"], 1e-6)
    estimate, se = numbers(right["sum_of_infinite_pair"])
    close(fit.wald_test(f"{row} + `{term}` = 0").statistic, (estimate / se) ** 2, 1e-6)
    gof = fit.gof()
    close([gof.deviance.statistic, gof.pearson.statistic, gof.pearson.df], [*found[:2], 2], 1e-6)


def test_finite_caesarean_interaction():
    right = VALUES["caesarean"]["interaction_x1_x3"]
    fit = jc.glm(f"{MAIN} + not_planned:antibiotics", caesarean_groups(), trials="n")
    for found, key in [(fit.params, "coef"), (fit.bse, "se"), (fit.fittedvalues, "fitted"), (fit.aic, "aic")]:
        close(found, right[key], 1e-6)
    same_test(fit.lr_test("`not_planned:antibiotics` = 0"), right["lr_against_main"], 1e-6)
