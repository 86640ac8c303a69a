"""Tests between fits, analysis of deviance and the null model, against R."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from reference import HARD_CASES, VALUES, caesarean_groups, close, load, read, same_test
from scipy import stats

import jaxcat as jc

R, D = load("inference.json"), read("inference")
MAIN = "yes ~ not_planned + risk_factor + antibiotics"


def poisson(formula, data=D, **options):
    return jc.glm(formula, data, "poisson", **options)


def test_smaller_fit_in_all_three_tests():
    cells, expected = jc.datasets.cell_differentiation(), VALUES["cell_differentiation"]
    small, large = poisson("count ~ ifn + tnf", cells), poisson("count ~ tnf * ifn", cells)
    tests = expected["poisson_log"]["interaction_zero"]
    same_test(large.lr_test(small), tests["lr"])
    same_test(large.wald_test(small), tests["wald_expected"])
    same_test(large.score_test(small), tests["score_expected"])
    close(jc.anova(large, small, test="score").statistic[0], tests["score_expected"]["statistic"])


@pytest.mark.parametrize(
    "coding", ["C(dose)", "C(dose, Sum)", "0 + C(dose)", "dose + I(dose**2) + I(dose**3)"]
)
@pytest.mark.parametrize("trend", ["dose", "I(1e4 * dose + 1.7e9)"])
def test_trend_within_factor(coding, trend):
    small, large = poisson(f"count ~ {trend} + x"), poisson(f"count ~ {coding} + x")
    for kind, expected in R["trend"].items():
        test = getattr(large, f"{kind}_test")(small)
        close([test.statistic, test.df], [expected, 2], 1e-6)


def test_offset_within_free_slope():
    small, large = poisson("count ~ x + dose", offset=np.log(D.t)), poisson("count ~ x + dose + log(t)")
    close([large.lr_test(small).statistic, large.wald_test(small).statistic], R["offset"])


@pytest.mark.parametrize(
    ("small", "cause"),
    [
        (lambda: poisson("count ~ z"), "not nested.*alone has z"),
        (lambda: poisson("count ~ x", D.assign(x=D.z)), "not nested"),
        (lambda: poisson("count ~ x", offset="z"), "offset"),
        (lambda: poisson("count ~ x", link="sqrt"), "sqrt link"),
        (lambda: poisson("zeros ~ x"), "different responses"),
        (lambda: poisson("count ~ x", weights="w"), "different weights"),
        (lambda: poisson("count ~ x", D[1:]), "different rows"),
        (lambda: poisson("count ~ x + dose + z"), "larger fit"),
        (lambda: jc.glm("count ~ x", D, "quasipoisson"), "dispersion"),
        (lambda: poisson("count ~ x", penalty=jc.ridge(1.0)), "penalised"),
    ],
)
def test_refusals(small, cause):
    with pytest.raises(ValueError, match=cause):
        poisson("count ~ x + dose").lr_test(small())


def test_different_rows():
    data, right = read("hard_cases/lr-different-rows"), HARD_CASES["lr-different-rows"]["right_values"]
    large = jc.glm("y ~ x + z", data)
    with pytest.raises(ValueError, match="different rows: 28 and 36, since rows with missing"):
        jc.anova(jc.glm("y ~ x", data), large)
    close(large.lr_test(jc.glm("y ~ x", data.dropna())).pvalue, right["p_value"])
    close(large.drop1().pvalue["z"], right["p_value"])
    with pytest.raises(ValueError, match="although both use"):
        poisson("count ~ x + z", D.assign(z=D.z.mask(D.index == 0))).lr_test(
            poisson("count ~ x", D.assign(x=D.x.mask(D.index == 1)))
        )


def test_sequence_and_drop1():
    fit, expected = jc.glm("y ~ x + g + z + x:g", D), R["logit"]
    table = fit.anova()
    assert list(table.index) == ["(null)", "x", "g", "z", "x:g"]
    for column, key in [("df", "df"), ("statistic", "statistic"), ("pvalue", "p")]:
        close(table[column][1:], expected["sequence"][key])
    close(table.deviance, expected["sequence"]["deviance"])
    close(table.df_resid, expected["sequence"]["df_resid"])
    table = fit.drop1()
    assert list(table.index[1:]) == expected["drop1"]["terms"]
    close(table.statistic[1:], expected["drop1"]["statistic"])
    close(table.aic, expected["drop1"]["aic"])
    close(fit.drop1(test="score").statistic[1:], expected["drop1"]["rao"], 1e-6)
    close(fit.drop1("z", test="wald").pvalue["z"], fit.pvalues["z"])
    close([fit.pseudo_rsquared(kind) for kind in ("mcfadden", "cox_snell", "nagelkerke")], expected["r2"])
    with pytest.raises(ValueError, match="estimated dispersion"):
        fit.anova("F")


def test_f_tests_use_the_largest_fit():
    fits = [jc.glm(f"size ~ {terms}", D, "gamma", "log") for terms in ("1", "x", "x + g")]
    for table in (jc.anova(*fits), fits[2].anova()):
        close(table.statistic[1:], R["gamma"]["F"])
        close(table.pvalue[1:], R["gamma"]["p"], 1e-6)
    close(jc.anova(*fits, test="chisq").pvalue[1:], R["gamma"]["chisq_p"], 1e-6)
    close(fits[2].llnull, R["gamma"]["llnull"])


def test_aliased_columns_count_by_rank():
    with pytest.warns(jc.AliasedWarning):
        large = poisson("count ~ x + dose + total", D.assign(total=D.x + D.dose))
    small, plain = poisson("count ~ total", D.assign(total=D.x + D.dose)), poisson("count ~ x + dose")
    test = large.lr_test(small)
    close([test.statistic, test.df], [small.deviance - plain.deviance, 1])
    close(large.wald_test(small).statistic, plain.wald_test("x = dose").statistic)
    assert list(large.drop1().df[1:]) == [0, 0, 0]
    assert list(large.anova().df[1:]) == [1, 1, 0]
    assert large.df_model == 2


def test_separated_fit_takes_its_limit():
    small = jc.glm(MAIN, caesarean_groups(), trials="n")
    with pytest.warns(jc.InfiniteEstimateWarning):
        large = jc.glm(f"{MAIN} + not_planned:risk_factor", caesarean_groups(), trials="n")
    expected = VALUES["caesarean"]["interaction_x1_x2"]["lr_against_main"]
    same_test(large.lr_test(small), expected)
    close(large.drop1().statistic.iloc[-1], expected["statistic"])
    close(large.null_deviance, VALUES["caesarean"]["logit"]["null_deviance"])
    with pytest.raises(ValueError, match="infinite"):
        large.wald_test(small)


def test_poisson_on_the_boundary_of_the_negative_binomial():
    large, expected = jc.glm("count ~ x + dose", D, "negative_binomial"), R["negative_binomial"]
    test = large.lr_test(poisson("count ~ x + dose"))
    close([test.statistic, test.df], [expected["against_poisson"], 1])
    close(test.pvalue, stats.chi2.sf(expected["against_poisson"], 1) / 2, 1e-6)
    test = large.lr_test(poisson("count ~ x"))
    close(test.pvalue, stats.chi2.sf(test.statistic, [1, 2]).mean())
    close([large.null_deviance, large.llnull], [expected["null_deviance"], expected["llnull"]], 1e-6)
    with pytest.raises(ValueError, match="theta at the end"):
        large.wald_test(poisson("count ~ x + dose"))


def test_standard_links_within_a_shaped_one():
    link = jc.Link(
        logsf=lambda eta, lam: -jnp.log1p(lam * jnp.exp(eta)) / lam, shape={"lam": jc.positive(1.0)}
    )
    x = np.linspace(-4, 4, 9)
    data = {"x": x, "y": np.round(400 * (1 - (1 + 0.5 * np.exp(x)) ** -2))}
    large = jc.glm("y ~ x", data, link=link, trials=400)
    for name, share in {"logit": 1, "cloglog": 0.5}.items():
        small = jc.glm("y ~ x", data, link=name, trials=400)
        close(large.lr_test(small).pvalue, share * stats.chi2.sf(2 * (large.llf - small.llf), 1), 1e-6)
    with pytest.raises(ValueError, match="not nested"):
        large.lr_test(jc.glm("y ~ x", data, link="cauchit", trials=400))


def test_categorical_models():
    fit = jc.ordinal("grade ~ x + z", D)
    test = jc.ordinal("grade ~ x", D, nominal="~ z").lr_test(fit)
    close([test.statistic, test.df], [R["ordinal"]["nominal"], 2], 1e-6)
    close(jc.ordinal("grade ~ x + z", D, scale="~ g").lr_test(fit).statistic, R["ordinal"]["scale"], 1e-6)
    close(fit.drop1().statistic[1:], R["ordinal"]["drop1"], 1e-6)
    close([fit.llnull, fit.df_model], [R["ordinal"]["llnull"], 2])
    test = jc.multinomial("grade ~ C(dose)", D).lr_test(jc.multinomial("grade ~ dose", D))
    close([test.statistic, test.df], [R["multinomial"]["trend"], 6], 1e-6)
    fit = jc.multinomial("grade ~ dose + x", D)
    close(fit.drop1().loc["x", ["statistic", "df"]], [R["multinomial"]["drop_x"], 3], 1e-6)
    close(fit.llnull, R["ordinal"]["llnull"])


def test_plain_logliks_are_checked_row_by_row():
    y = D["size"].to_numpy()
    large = jc.fit(lambda p, y: norm.logpdf(y, p["mu"], p["sd"]), {"mu": 0.0, "sd": jc.positive(1.0)}, y)
    ratio = y.var() / 0.9**2
    for init, mean in [({"mu": 0.0}, lambda p: p["mu"]), (0.0, lambda p: 2 * p)]:
        test = large.lr_test(jc.fit(lambda p, y, mean=mean: norm.logpdf(y, mean(p), 0.9), init, y))
        close([test.statistic, test.df], [len(y) * (ratio - 1 - np.log(ratio)), 1], 1e-6)
    with pytest.raises(ValueError, match="not nested"):
        large.lr_test(jc.fit(lambda p, y: -jnp.log1p((y - p["mu"]) ** 2), {"mu": 1.0}, y))
    with pytest.raises(ValueError, match="different data"):
        large.lr_test(jc.fit(lambda p, y: norm.logpdf(y, p["mu"], 0.9), {"mu": 0.0}, y + 0.1))
    with pytest.raises(ValueError, match="terms"):
        large.drop1()


def test_null_model_keeps_the_offset():
    data, right = read("hard_cases/offset-null-model"), HARD_CASES["offset-null-model"]["right_values"]
    design = np.column_stack([data.x, np.full(len(data), 2.0)])
    for fit in (
        poisson("y ~ x", data, offset="log_exposure"),
        poisson(data.y, design, offset=data.log_exposure),
    ):
        close([fit.null_deviance, fit.llnull], [right["null_deviance"], right["null_loglik"]])
        close([fit.null_test().statistic, fit.df_model], [right["lr_statistic"], right["lr_df"]])


def test_null_model_without_a_named_intercept():
    y = D["count"]
    fit = poisson("count ~ 0 + g")
    close([fit.llnull, fit.df_model], [stats.poisson.logpmf(y, y.mean()).sum(), 2])
    fit = poisson("count ~ 0 + x")
    close([fit.llnull, fit.df_model], [stats.poisson.logpmf(y, 1).sum(), 1])
    fit = poisson("count ~ 1")
    close([fit.null_deviance, fit.df_model], [fit.deviance, 0])


def test_summary_and_frames():
    fit = poisson("count ~ x + `<b>`", D.assign(**{"<b>": D.z}))
    assert "Likelihood-ratio test against the null model" in str(fit.summary())
    assert "&lt;b&gt;" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()
    assert list(fit.to_frame()) == ["term", "estimate", "se", "statistic", "pvalue", "lower", "upper"]
    tests = pd.concat([fit.lr_test("x").to_frame(), fit.wald_test("x").to_frame()])
    close(tests.statistic.iloc[1], fit.tvalues["x"] ** 2)
