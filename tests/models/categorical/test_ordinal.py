"""Ordinal fits against the lecture notes' tables, R's ordinal and VGAM, and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import VALUES, close, load, numbers, same_test
from scipy import special, stats

import jaxcat as jc
from jaxcat.links import LINKS
from jaxcat.models.categorical.cumulative import interval_loglik

R = load("categorical.json")
DATA = pd.DataFrame(R["data"])


def same_as_table(fit, expected, order=slice(None)):
    close(fit.params.iloc[order], expected["coef"], 1e-7)
    for kind in ("observed", "expected"):
        se = np.sqrt(np.diag(fit.cov_params(kind)))
        close(se[order], expected.get("se") or expected[f"se_{kind}"], 1e-7)
    figures = [fit.llf, fit.aic, fit.deviance, fit.pearson_chi2, fit.df_resid]
    close(figures, [expected[k] for k in ("loglik", "aic", "deviance", "pearson_x2", "df_resid")], 1e-7)


def same_as_r(fit, expected, kind="observed"):
    close(fit.params, expected["coef"], 1e-6, 1e-8)
    close(np.sqrt(np.diag(fit.cov_params(kind))), expected["se"], 1e-6)
    close(fit.llf, expected["loglik"], 1e-10)


@pytest.mark.parametrize("key", VALUES["tonsils"])
def test_tonsils(key):
    fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), *key.split("_"), weights="count")
    same_as_table(fit, VALUES["tonsils"][key])
    close(fit.predict({"carrier": [1, 0]}), VALUES["tonsils"][key]["fitted"])


@pytest.mark.parametrize("key", [key for key in VALUES["breathing"] if key != "coding"])
def test_breathing(key):
    formula = "result ~ C(age, Sum) * C(smoking, Sum)"
    fit = jc.ordinal(formula, jc.datasets.breathing(), *key.split("_"), weights="count")
    same_as_table(fit, VALUES["breathing"][key])
    close(fit.predict().iloc[::3], VALUES["breathing"][key]["fitted"])


def test_job_expectations():
    jobs, expected = jc.datasets.job_expectations(), VALUES["job_expectations"]
    common = jc.ordinal("expectation ~ log(age)", jobs, weights="count")
    specific = jc.ordinal("expectation ~ 1", jobs, nominal="~ log(age)", weights="count")
    same_as_table(common, expected["proportional"])
    same_as_table(specific, expected["category_specific"])
    assert specific.names == ["no_job|unsure", "unsure|immediate_job", "no_job:log(age)", "unsure:log(age)"]
    tests, equal = expected["category_specific"]["equal_slopes"], "`no_job:log(age)` = `unsure:log(age)`"
    for result in (specific.lr_test(equal), specific.lr_test(common), common.proportional_odds_test()):
        same_test(result, tests["lr"])
    for kind in ("observed", "expected"):
        same_test(specific.wald_test(equal, kind), tests[f"wald_{kind}"])
        same_test(specific.score_test(equal, kind), tests[f"score_{kind}"])
        same_test(common.proportional_odds_test("log(age)", "score", kind), tests[f"score_{kind}"])


def test_profile_intervals():
    fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
    close(fit.conf_int(method="profile"), VALUES["tonsils"]["cumulative_logit"]["profile_ci"], 1e-6)


@pytest.mark.parametrize(
    ("key", "formula", "options"),
    [
        ("plain", "y ~ x + z + g", {}),
        ("scale", "y ~ x + z + g", {"scale": "~ g"}),
        ("scale_probit", "y ~ x + g", {"scale": "~ z", "link": "probit", "weights": "w"}),
        ("nominal", "y ~ x + z", {"nominal": "~ g"}),
        ("nominal", "y ~ x + g + z", {"nominal": "~ g"}),
        ("nominal_scale", "y ~ x + g", {"nominal": "~ z", "scale": "~ g", "link": "cloglog"}),
        ("offset", "y ~ x + g + offset(o)", {"link": "loglog", "weights": "w"}),
        ("cauchit", "y ~ x", {"link": "cauchit"}),
    ],
)
def test_against_clm(key, formula, options):
    same_as_r(jc.ordinal(formula, DATA, **options), R[key])


@pytest.mark.parametrize(("model", "link"), [("sequential", "probit"), ("adjacent", "logit")])
def test_against_vgam(model, link):
    fit = jc.ordinal("y ~ x", DATA, model, link, nominal="~ z")
    same_as_r(fit, R[model], "expected")
    close(fit.predict().iloc[:3], R[model]["fitted"], 1e-6)


def test_binomial_scale_against_clm():
    fit = jc.glm("y > 2 ~ x + z", DATA, scale="~ g", information="observed")
    expected = R["binary_scale"]
    same_as_r(fit, {**expected, "coef": numbers(expected["coef"]) * [-1, 1, 1, 1, 1]})


def test_terms_against_clm():
    fit, expected = jc.ordinal("y ~ x + z + g", DATA), R["plain"]
    table = fit.proportional_odds_table()
    assert list(table.index) == ["(all)", "x", "z", "g"]
    close(table["lr"], [expected["overall_lr"], *expected["nominal_lr"]], 1e-6)
    close(table["df"], [8, *expected["nominal_df"]])
    close(fit.drop1().loc[["x", "z", "g"], "statistic"], expected["drop1"], 1e-6)
    close(fit.robust().bse, expected["robust_se"], 1e-6)


def test_predictions_against_clm():
    fit, expected = jc.ordinal("y ~ x + z + g", DATA), R["plain"]
    found, p = fit.predict(expected["new"], interval=True), numbers(expected["fit"])
    for ours, theirs in {"estimate": "fit", "se": "fit_se", "lower": "lower", "upper": "upper"}.items():
        close(found[ours], expected[theirs], 1e-6)
    below = p.cumsum(axis=1)
    close(fit.predict(expected["new"], "cumulative"), below[:, :-1], 1e-6)
    close(fit.predict(expected["new"], "hazard"), (p / (1 - below + p))[:, :-1], 1e-6)
    close(fit.predict(expected["new"], "mean"), p @ [1, 2, 3, 4], 1e-6)
    classes = fit.predict(expected["new"], "class", True, alpha=0.5)
    assert list(classes["estimate"]) == list(p.argmax(axis=1) + 1)
    assert list(classes["lower"]) == list((below > 0.25).argmax(axis=1) + 1)
    assert list(classes["upper"]) == list((below >= 0.75).argmax(axis=1) + 1)
    # A cumulative probability's interval is the image of its cut's.
    cuts, chances = (fit.predict(expected["new"], kind, True) for kind in ("link", "cumulative"))
    close(chances["lower"], special.expit(cuts["lower"]))


def test_marginal_effects_are_differences_of_densities():
    fit = jc.ordinal("y ~ x + z + g", DATA)
    b = numbers(R["plain"]["coef"])
    eta = np.column_stack([DATA.x, DATA.z, DATA.g == "b", DATA.g == "c"]) @ b[3:]
    density = np.pad(stats.logistic.pdf(b[:3] - eta[:, None]).mean(axis=0), 1)
    effects = fit.marginal_effects("x")
    assert list(effects["category"]) == [1, 2, 3, 4]
    close(effects["estimate"], -b[3] * np.diff(density), 1e-6)


def test_sequential_cloglog_is_cumulative_cloglog():
    a, b = (
        jc.ordinal("size ~ carrier", jc.datasets.tonsils(), m, "cloglog", weights="count")
        for m in ("cumulative", "sequential")
    )
    close(
        [a.llf, a.params["carrier"], a.bse["carrier"]], [b.llf, b.params["carrier"], b.bse["carrier"]], 1e-9
    )
    close(np.log(np.diff(np.exp(a.thresholds), prepend=0)), b.thresholds.to_numpy(), 1e-9)
    close(a.predict(kind="hazard"), b.predict(kind="hazard").to_numpy(), 1e-9)


def test_two_level_cloglog_is_binary_loglog():
    ordinal, binary = jc.ordinal("y > 2 ~ x", DATA, link="cloglog"), jc.glm("y > 2 ~ x", DATA, link="loglog")
    close(ordinal.params * [-1, 1], binary.params.to_numpy(), 1e-8)


@pytest.mark.parametrize("model", ["cumulative", "sequential"])
def test_a_density_is_enough(model):
    tonsils, link = jc.datasets.tonsils(), jc.Link(logpdf=jax.scipy.stats.logistic.logpdf)
    fit, expected = (
        jc.ordinal("size ~ carrier", tonsils, model, link, weights="count"),
        VALUES["tonsils"][f"{model}_logit"],
    )
    close(fit.params, expected["coef"], 1e-6)
    close(fit.bse, expected["se_observed"], 1e-6)


def _logistic_interval(a, b):
    return special.log_expit(b) + special.log_expit(-a) + np.log(-np.expm1(a - b))


def _normal_interval(a, b):
    a, b = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    return special.log_ndtr(b) + np.log(-np.expm1(special.log_ndtr(a) - special.log_ndtr(b)))


def _gumbel_interval(a, b):
    return -np.exp(a) + np.log(-np.expm1(-np.exp(a) * np.expm1(b - a)))


@pytest.mark.parametrize(
    ("link", "exact"),
    [
        ("logit", _logistic_interval),
        ("probit", _normal_interval),
        ("cloglog", _gumbel_interval),
        ("loglog", lambda a, b: _gumbel_interval(-b, -a)),
        ("cauchit", lambda a, b: np.log(np.arctan2(b - a, 1 + a * b) / np.pi)),
    ],
)
def test_intervals_keep_their_digits_in_both_tails(link, exact):
    def value(a):
        return interval_loglik(LINKS[link], a, a + 0.5, jnp.array(False), jnp.array(False))

    a = np.array([-300.0, -40, -9, -0.25, 0, 9, 40, 300])
    with jax.enable_x64(True):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(value)))(a)
    close(values, exact(a, a + 0.5), 1e-11)
    close(slopes, (exact(a + 1e-4, a + 0.5001) - exact(a - 1e-4, a + 0.4999)) / 2e-4, 1e-5, 1e-8)
