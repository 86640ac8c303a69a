"""Log-linear fits against R's glm and closed forms."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import HARD_CASES, VALUES, close, load, read

import jaxcat as jc

R = load("tables.json")
DEATH = VALUES["death_penalty"]
PAIRS = R["hair"]["pairs"]
HAIR = jc.Table(np.reshape(R["hair"]["counts"], R["hair"]["shape"]), ["hair", "eye", "sex"])


def death():
    return jc.datasets.death_penalty().rename(columns={"penalty": "A", "victim": "B", "defendant": "C"})


def limiting(*args, match="limiting", **options):
    with pytest.warns(jc.InfiniteEstimateWarning, match=match):
        return jc.loglinear(*args, **options)


@pytest.mark.parametrize("name", [name for name in DEATH["models"] if name != "ABC"])
def test_death_penalty(name):
    expected = DEATH["models"][name]
    fit = jc.loglinear(expected["formula"], death())
    close(fit.params, expected["coef"])
    close(fit.bse, expected["se"])
    close(fit.predict(), expected["fitted"])
    found = [fit.g2, fit.x2, fit.df_resid, fit.llf, fit.aic, fit.g2_test().pvalue]
    close(found, [expected[k] for k in ("deviance", "pearson_x2", "df_resid", "loglik", "aic", "p")])
    close(fit.bic, -2 * expected["loglik"] + len(expected["coef"]) * np.log(326))
    by_margins = jc.loglinear(jc.Table.from_counts(death()), list(map(tuple, name.split(","))))
    close(by_margins.fittedvalues, expected["fitted"])


def test_saturated_model_with_an_empty_cell():
    fit, expected = limiting("count ~ A*B*C", death()), DEATH["models"]["ABC"]
    assert np.isinf(fit.params).all() and fit.bse.isna().all() and np.isinf(fit.effects["estimate"]).all()
    close([fit.g2, fit.x2, fit.df_resid, fit.llf, fit.aic], [0, 0, 0, expected["loglik"], expected["aic"]])
    close(fit.fittedvalues, expected["fitted"])
    close(fit.odds_ratios("A", "B")["estimate"], DEATH["odds_ratios"]["AB"]["partial"])


def test_implied_odds_ratios():
    found = jc.loglinear("count ~ (A + B + C)**2", death()).odds_ratios()
    for code, expected in DEATH["odds_ratios_under_no_three_way_term"].items():
        close(found[tuple(code)]["estimate"], [expected])
    local = jc.loglinear(HAIR, "(hair + eye + sex)**2").odds_ratios("hair", "eye").loc["0/1", "0/1"]
    close([np.log(local["estimate"]), local["se"]], PAIRS["first_local"])
    assert (jc.loglinear(HAIR, "hair*sex + eye").odds_ratios("hair", "eye")["estimate"] == 1).all()
    saturated = jc.loglinear(HAIR, [HAIR.names]).odds_ratios("eye", "hair")
    pd.testing.assert_frame_equal(saturated, HAIR.conditional_odds_ratios("eye", "hair"))


def test_effects_of_every_level():
    fit = jc.loglinear(HAIR, "(hair + eye + sex)**2")
    close(fit.params, PAIRS["coef"])
    close(fit.bse, PAIRS["se"])
    assert fit.params.index[9] == "hair[S.1]:eye[S.0]"
    term = fit.effects.loc["hair:eye"]
    close(term.loc["3:3", ["estimate", "se"]], PAIRS["last_hair_eye"])
    close(term.loc["1:0", ["estimate", "se"]], [PAIRS["coef"][9], PAIRS["se"][9]])
    close(term["estimate"].to_numpy().reshape(4, 4).sum(axis=0), np.zeros(4), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "key", "n_fixed"),
    [({}, "loglik", 0), ({"sampling": "multinomial"}, "multinomial", 1), ({"fixed": "sex"}, "by_sex", 2)],
)
def test_each_sampling_has_its_likelihood(options, key, n_fixed):
    fit = jc.loglinear(HAIR, "(hair + eye + sex)**2", **options)
    close([fit.llf, fit.aic, fit.g2], [PAIRS[key], 2 * (23 - n_fixed) - 2 * PAIRS[key], PAIRS["g2"]])
    free = [j for j in range(23) if j not in (0, 7)[:n_fixed]]
    close(fit.bse.iloc[free], np.take(PAIRS["se"], free))
    drawn = fit.simulate(seed=0).to_numpy().reshape(HAIR.shape)
    assert (drawn.sum() == 592) == (n_fixed > 0)
    assert (drawn.sum(axis=(0, 1)) == HAIR.marginal("sex").counts).all() == (n_fixed == 2)


def test_terms_fixed_by_design():
    fit = jc.loglinear(HAIR, "hair + eye + sex", sampling="multinomial")
    close(fit.bse["Intercept"] ** 2, jc.loglinear(HAIR, "hair + eye + sex").bse["Intercept"] ** 2 - 1 / 592)
    fit = jc.loglinear(HAIR, "hair + eye + sex", fixed="sex")
    assert np.isnan(fit.bse["sex[S.0]"])
    with pytest.raises(ValueError, match="design fixed"):
        fit.lr_test("sex[S.0] = 0")
    with pytest.raises(ValueError, match=r"fixed the margin eye\*sex"):
        jc.loglinear(HAIR, "hair*eye + sex", fixed=["sex", "eye"])
    with pytest.raises(ValueError, match=r"fixed the margin C"):
        jc.loglinear("count ~ A*B", death(), fixed="C")


@pytest.mark.parametrize("unit", [1, 1e12, 1e-9])
def test_zero_margin(unit):
    case, frame = HARD_CASES["loglinear-zero-margin"], read("hard_cases/loglinear-zero-margin")
    expected, frame = case["right_values"], frame.assign(y=frame["y"] * unit)
    fit = limiting(case["model"]["formula"], frame, match=r"margin is zero at \(a = a3, b = b1\)")
    close(fit.predict() / unit, expected["fitted"])
    close([fit.deviance / unit, fit.pearson_chi2 / unit], [expected["deviance"], expected["pearson"]])
    assert (fit.df_resid, fit.nominal_df) == (expected["df_resid"], expected["nominal_df"])
    assert fit.effects.loc[("a:b", "a3:b1"), "estimate"] == -np.inf
    assert np.isfinite(fit.effects.loc["a:c", "se"]).all()
    if unit == 1:
        close(fit.g2_test().pvalue, expected["p_value"])
        absent = limiting(case["model"]["formula"], frame[frame["y"] > 0])
        close([absent.g2, absent.df_resid], [expected["deviance"], 4])
        assert absent.fittedvalues.index.equals(frame.index[frame["y"] > 0])


def test_nested_models_with_a_zero_margin():
    frame = read("hard_cases/loglinear-zero-margin")
    found = limiting("y ~ a*b*c", frame).lr_test(limiting("y ~ a*b + a*c", frame))
    expected = HARD_CASES["loglinear-zero-margin"]["right_values"]
    close([found.statistic, found.df, found.pvalue], [expected["deviance"], 4, expected["p_value"]], 1e-6)


def test_analysis_of_deviance_with_a_zero_margin():
    # In the 15 cells outside the zero margin, b:c has 2 df, and a:b:c has 2 more from a1 against a2.
    fit = limiting("y ~ a*b*c", read("hard_cases/loglinear-zero-margin"))
    assert fit.anova().loc["a:b":, "df_resid"].tolist() == [8, 4, 2, 0]
    assert fit.anova().loc["a:b":, "df"].tolist() == [2, 4, 2, 2]
    dropped = fit.drop1().loc["a:b:c"]
    close(dropped[["df_resid", "df", "pvalue"]], [2, 2, np.exp(-dropped["statistic"] / 2)])


def test_nested_models_with_their_variables_in_any_order():
    larger, smaller = (
        jc.loglinear(HAIR, "(hair + eye + sex)**2"),
        jc.loglinear(HAIR.marginal("sex", "eye", "hair"), "."),
    )
    found, mutual = larger.lr_test(smaller), R["hair"]["mutual"]
    close([found.statistic, found.df], [mutual["g2"] - PAIRS["g2"], mutual["df"] - PAIRS["df"]])


@pytest.mark.parametrize("sampling", ["poisson", "multinomial"])
def test_residuals(sampling):
    fit = jc.loglinear(HAIR, "(hair + eye + sex)**2", sampling=sampling)
    close(fit.residuals("response"), HAIR.counts.ravel() - PAIRS["fitted"], 1e-6)
    close(fit.residuals("adjusted"), PAIRS["adjusted"], 1e-6)


def test_no_maximum_although_no_margin_is_zero():
    counts = np.array([0, 3, 4, 5, 6, 7, 8, 0]).reshape(2, 2, 2)
    fit = limiting(counts, "(a + b + c)**2", match="pattern of empty cells")
    close(fit.fitted_table, counts)
    assert fit.df_resid == 0


def test_very_sparse_table():
    counts = np.random.default_rng(3).poisson(0.5, (3, 4, 3, 4))
    fit = limiting(counts, "(a + b + c + d)**3")
    live = fit.fitted_table.counts.ravel()[fit._prepared.cells] > 0
    assert fit.df_resid == live.sum() - np.linalg.matrix_rank(fit._prepared.designs["mean"].dense()[live])
    for axis in range(4):
        close(fit.fitted_table.counts.sum(axis), counts.sum(axis))


def test_structural_zeros():
    expected, diagonal = R["mobility"], np.eye(8, dtype=bool)
    table = jc.Table(np.reshape(expected["counts"], (8, 8)) * ~diagonal, structural_zeros=diagonal)
    frame = table.to_frame()
    for fit in (
        jc.loglinear(table, ["a", "b"]),
        jc.loglinear("count ~ .", frame, structural_zeros="structural_zero"),
    ):
        close([fit.g2, fit.df_resid], [expected["g2"], expected["df"]])
        close(fit.bse, expected["se"])
        close(fit.fittedvalues[~diagonal.ravel()], expected["fitted"])
        assert (fit.fittedvalues[diagonal.ravel()] == 0).all()


def test_prediction_of_named_cells():
    fit = jc.loglinear([[0, 2, 3], [4, 5, 6]], "a + b", structural_zeros=[(0, 0)])
    close(fit.predict({"a": [0, 1, 0], "b": [2, 0, 0]}), [5 * 9 / 16, 4, 0])


def test_structural_zeros_that_split_the_table():
    counts = np.kron(np.eye(2), [[3, 4], [6, 5]])
    with pytest.warns(jc.AliasedWarning):
        fit = jc.loglinear(counts, "a + b", structural_zeros=counts == 0)
    close([fit.g2, fit.df_resid], [2 * jc.Table([[3, 4], [6, 5]]).g2_test().statistic, 2])
    assert fit.effects.loc["a", "estimate"].isna().all()


def test_large_table_has_the_closed_form_of_a_chain():
    n = np.random.default_rng(0).poisson(3, (5,) * 6)
    fit = jc.loglinear(n, "a*b*c + c*d + d*e + f")
    expected = np.einsum(
        "abc,cd,de,f->abcdef",
        np.einsum("abcdef->abc", n),
        np.einsum("abcdef->cd", n) / np.einsum("abcdef->c", n)[:, None],
        np.einsum("abcdef->de", n) / np.einsum("abcdef->d", n)[:, None],
        np.einsum("abcdef->f", n) / n.sum(),
    )
    close(fit.fitted_table, expected, 1e-9)
    close(fit.bse["f[S.0]"] ** 2, (np.eye(5)[0] - 0.2) ** 2 @ (1 / np.einsum("abcdef->f", n)))


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_every_kind_in_any_order(kind):
    order, expected = [3, 7, 0, 5, 1, 6, 4, 2], DEATH["models"]["AB,BC"]
    rows = death().iloc[order]
    columns = {
        "class": (rows.A == "yes").tolist(),
        "Opfer ä": rows.B.tolist(),
        "count": rows.C.cat.codes.tolist(),
        "N": rows["count"].tolist(),
    }
    columns = {name: [*values, None if name == "Opfer ä" else values[0]] for name, values in columns.items()}
    fit = jc.loglinear("N ~ `class`*`Opfer ä` + `Opfer ä`*count", kind(columns))
    close(fit.fittedvalues, [*np.take(expected["fitted"], order), np.nan])
    assert "missing values: 1" in str(fit.summary())
    close(pickle.loads(pickle.dumps(fit)).g2, expected["deviance"])


def test_cases_and_unnamed_variables():
    frame, expected = death(), DEATH["defendant_by_penalty"]["independence"]
    cases = frame.loc[frame.index.repeat(frame["count"])].drop(columns="count").reset_index(drop=True)
    for fit in (
        jc.loglinear("count ~ C + A", frame),
        jc.loglinear("~ C + A", cases),
        jc.loglinear(frame, margins=["C", "A"], counts="count"),
        jc.loglinear(pd.crosstab(cases.C, cases.A), ["C", "A"]),
    ):
        close(fit.g2, expected["g2"]["statistic"])
        close(fit.fittedvalues.loc["black", "yes"], expected["expected"][1][0])
    close(jc.loglinear([10, 20, 30], []).x2, 10)


def test_logit_model():
    expected, fit = DEATH["logit"], jc.loglinear("count ~ (A + B + C)**2", death())
    logit = fit.to_logit("A")
    close(logit.params, expected["coef"])
    close(logit.bse, expected["se"])
    close(logit.deviance, expected["deviance"])
    close(-fit.to_logit("A", event="no").params, expected["coef"])
    assert jc.logit_to_loglinear(logit) == jc.logit_to_loglinear("A ~ B + C") == "B*C + B*A + C*A"
    smaller = jc.loglinear("count ~ A*B + B*C", death()).to_logit("A")
    close([smaller.deviance, smaller.df_resid], [DEATH["models"]["AB,BC"]["deviance"], 2])
    assert jc.logit_to_loglinear("A ~ B", ["A", "B", "C"]) == "B*C + B*A"
    with pytest.warns(jc.FitWarning, match="other estimates"):
        jc.loglinear("count ~ A*B + A*C", death()).to_logit("A")


def test_multinomial_logit_model():
    logit = jc.loglinear(HAIR, "(hair + eye + sex)**2").to_logit("eye")
    close([logit.deviance, logit.df_resid], [PAIRS["g2"], PAIRS["df"]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: jc.loglinear("n ~ a + b + c + d", dict.fromkeys("nabcd", np.arange(1000))),
            "1,000,000,000,000 cells",
        ),
        (lambda: jc.loglinear(np.ones((2,) * 16), [tuple("abcdefghijklmnop")]), "65,536"),
        (lambda: jc.loglinear("count ~ A + D", death()), "no column 'D'"),
        (lambda: jc.loglinear(HAIR, [("hair", "eyes")]), "Did you mean 'eye'"),
        (lambda: jc.loglinear(death(), [("A", "B")]), "looks like counts"),
        (lambda: jc.loglinear("count ~ A + log(B)", death()), "jc.glm"),
        (lambda: jc.loglinear(HAIR, ".", sampling="product-multinomial"), "fixed="),
        (lambda: jc.loglinear(HAIR), "margins"),
        (lambda: jc.loglinear([0, 0], "a"), "All counts are zero"),
        (lambda: jc.logit_to_loglinear("yes + no ~ a"), "response="),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
