"""Log-linear models of square and ordered tables, against gnm."""

import pickle

import numpy as np
import pandas as pd
import pytest
from reference import close, load

import jaxcat as jc

R = load("square.json")
FORMULAS = {
    "quasi_independence": "a + b + diagonal(a, b)",
    "agreement": "a + b + agreement(a, b)",
    "symmetry": "symmetric(a, b)",
    "quasi_symmetry": "a + b + symmetric(a, b)",
    "uniform": "a + b + score(a):score(b)",
    "row_effects": "a*score(b) + b",
    "quasi_uniform": "a + b + diagonal(a, b) + score(a):score(b)",
}


def stored(name):
    return jc.Table(np.reshape(R[name]["counts"], R[name]["shape"]))


def check(fit, expected, at=None):
    close([fit.g2, fit.df_resid, fit.aic], [expected[key] for key in ("g2", "df", "aic")])
    close(fit.fittedvalues, expected["fitted"], 1e-6)
    if "coef" in expected:
        at = slice(-np.size(expected["coef"]), None) if at is None else at
        close(
            [fit.params.iloc[at], fit.bse.iloc[at]],
            np.reshape([expected["coef"], expected["se"]], (2, -1)),
            1e-5,
        )


@pytest.fixture(scope="module")
def health():
    return jc.loglinear(stored("health"), "a + b + multiplicative(a, b)")


@pytest.mark.parametrize("name", FORMULAS)
def test_linear_models(name):
    check(jc.loglinear(stored("mobility"), FORMULAS[name]), R["models"][name])


def test_scores_have_no_origin():
    scores = {"a": 2e6 + np.array([1, 2, 4, 5, 7, 8, 9, 12])}
    fit = jc.loglinear(stored("mobility"), FORMULAS["uniform"], scores=scores)
    check(fit, expected := R["models"]["scored"])
    ratios, steps = fit.odds_ratios(), np.repeat(np.diff(scores["a"]), 7)
    close(
        [np.log(ratios["estimate"]), ratios["se"]], np.outer([expected["coef"], expected["se"]], steps), 1e-6
    )


def test_frames_with_levels_in_any_order_and_any_names():
    frame = stored("mobility").to_frame().rename(columns={"a": "the father"})
    frame["b"] = frame["b"].cat.reorder_categories([3, 1, 0, 2, 7, 6, 5, 4])
    for name, term in (("quasi_symmetry", "symmetric"), ("quasi_independence", "diagonal")):
        fit = jc.loglinear(f"count ~ `the father` + b + {term}(`the father`, b)", frame)
        check(pickle.loads(pickle.dumps(fit)), R["models"][name])
        assert fit.meaning == f"{name.replace('_', '-')} of the father and b"
        close(fit.predict(frame.iloc[[9, 2]]), np.take(R["models"][name]["fitted"], [9, 2]), 1e-6)


def test_nested_models():
    table, models = stored("mobility"), R["models"]
    symmetry, quasi = (jc.loglinear(table, FORMULAS[name]) for name in ("symmetry", "quasi_symmetry"))
    test = quasi.lr_test(symmetry)
    close([test.statistic, test.df], [models["symmetry"]["g2"] - models["quasi_symmetry"]["g2"], 7])
    assert quasi.lr_test(jc.loglinear(table, "a + b")).df == 28
    assert list(quasi.drop1().index) == ["(none)", "symmetric(a, b)"]
    fit = jc.loglinear(table, FORMULAS["quasi_independence"])
    z = models["quasi_independence"]["coef"][0] / models["quasi_independence"]["se"][0]
    close(fit.wald_test("diagonal(a, b)[0] = 0").statistic, z**2, 1e-5)


def test_empty_pairs_and_structural_zeros():
    table = jc.Table([[9, 12, 0], [4, 7, 3], [0, 6, 5]])
    with pytest.warns(jc.InfiniteEstimateWarning, match="adjusted to 2 from 3"):
        symmetry = jc.loglinear(table, "symmetric(a, b)")
    close(symmetry.fitted_table.counts, (table.counts + table.counts.T) / 2)
    close([symmetry.x2, symmetry.df_resid], [64 / 16 + 9 / 9, 2])
    with pytest.warns(jc.InfiniteEstimateWarning):
        quasi = jc.loglinear(table, "a + b + symmetric(a, b)")
    assert quasi.df_resid == 0 and quasi.lr_test(symmetry).df == 2
    with pytest.warns(jc.InfiniteEstimateWarning):
        level = symmetry.constrained("symmetric(a, b)[0|1] = symmetric(a, b)[1|2]")
    assert level.df_resid == 3 and symmetry.lr_test(level).df == 1
    assert quasi.anova()["df_resid"].tolist() == [8, 6, 4, 0]

    counts = stored("mobility").counts * (1 - np.eye(8))
    movers = jc.loglinear(counts, FORMULAS["quasi_symmetry"], structural_zeros=np.eye(8, dtype=bool))
    close([movers.g2, movers.df_resid], [R["models"]["quasi_symmetry"][key] for key in ("g2", "df")])
    assert np.isnan(movers.odds_ratios()["estimate"]).sum() == 7 + 2 * 6


def test_row_column_association(health):
    check(health, expected := R["health"])
    close(health.predict(kind="link", interval=True)["se"], expected["link_se"], 1e-5)
    close(health.leverage, expected["leverage"], 1e-5)
    logs = np.log(np.reshape(expected["fitted"], (6, 4)))
    ratios = health.odds_ratios()
    close(np.log(ratios["estimate"]), np.diff(np.diff(logs), axis=0).ravel(), 1e-4)
    close(ratios["se"].iloc[0], expected["first_local_se"], 1e-5)
    close(health.marginal_means({"a": [5]})["estimate"], [np.exp(logs[5]).mean()], 1e-6)


@pytest.mark.parametrize("weights", ["marginal", "uniform"])
def test_normalised_scores(health, weights):
    found, (values, errors) = health.level_scores(weights), map(np.array, R["health"][weights].values())
    rows, columns = values[:6] * np.sign(values[5]), values[6:] * np.sign(values[9])
    close([found["estimate"], found["se"]], [np.r_[rows, columns], errors], 1e-4)
    corner = np.log(np.take(R["health"]["fitted"], [0, 3, 20, 23])) @ [1, -1, -1, 1]
    close(
        health.intrinsic_association(weights).estimate, corner / (rows[5] - rows[0]) / np.ptp(columns), 1e-5
    )


def test_hypotheses_about_estimated_scores(health):
    test = health.lr_test(jc.loglinear(health.table, FORMULAS["uniform"]))
    close([test.statistic, test.df], [R["health"]["uniform_g2"] - R["health"]["g2"], 6], 1e-6)
    assert health.lr_test(jc.loglinear(health.table, FORMULAS["row_effects"])).df == 2
    with pytest.raises(ValueError, match="no chi-square law"):
        health.lr_test(jc.loglinear(health.table, "a + b"))
    assert np.isnan(health.anova()["pvalue"].iloc[-1]) and "score 0 at" in str(health.summary())


def test_row_column_association_beside_other_terms():
    fit = jc.loglinear(stored("mobility"), "diagonal(a, b) + multiplicative(a, b)")
    check(fit, R["models"]["quasi_row_column"], slice(15, 23))
    check(jc.loglinear(stored("hair"), "a*c + b*c + multiplicative(a, b)"), R["hair"]["row_column"])
    check(jc.loglinear(stored("hair"), "a*c + b*c + c:diagonal(a, b)"), R["hair"]["diagonals"])


def test_row_column_association_with_an_empty_or_absent_diagonal():
    counts, expected = stored("mobility").counts * (1 - np.eye(8)), R["models"]["quasi_row_column"]
    movers = jc.loglinear(counts, "multiplicative(a, b)", structural_zeros=np.eye(8, dtype=bool))
    with pytest.warns(jc.InfiniteEstimateWarning, match="8 of the cells"):
        empty = jc.loglinear(counts, "diagonal(a, b) + multiplicative(a, b)")
    for fit in (movers, empty):
        close([fit.g2, fit.df_resid], [expected["g2"], expected["df"]])
        close(fit.predict({"a": [4, 0], "b": [4, 1]}), [0, expected["fitted"][1]], 1e-6)
    assert list(movers.drop1().index) == ["(none)", "multiplicative(a, b)"]


def test_fixed_totals_leave_the_association_as_it_is(health):
    fit = jc.loglinear(health.table, "multiplicative(a, b)", fixed="a")
    close(fit.bse.iloc[-7:], health.bse.iloc[-7:], 1e-6)
    errors = fit.marginal_means({"a": [0, 3]})["se"]  # each is a quarter of a total that is fixed
    close(errors, [0, 0], atol=1e-6)


def test_stored_without_its_counts(health, tmp_path):
    new = pd.DataFrame({"a": [0, 5], "b": [3, 1]})
    for fit in (health, jc.loglinear(health.table, FORMULAS["uniform"], scores={"a": "midrank"})):
        fit.save(tmp_path / "fit", data=False)
        close(
            jc.load(tmp_path / "fit").predict(new, interval=True), fit.predict(new, interval=True).to_numpy()
        )
    check(pickle.loads(pickle.dumps(health)), R["health"])


def test_update_adds_and_drops_association_terms(health):
    independence = jc.loglinear(stored("mobility"), "a + b")
    check(independence.update("~ . + diagonal(a, b)"), R["models"]["quasi_independence"])
    uniform = health.update("~ . - multiplicative(a, b) + score(a):score(b)")
    close(uniform.g2, R["health"]["uniform_g2"])
    assert uniform.update("~ . - score(a):score(b)").df_resid == 15


def test_scores_that_run_off_to_infinity():
    with pytest.raises(jc.ConvergenceError, match="Merge levels"):
        jc.loglinear(jc.Table([[9, 0, 0], [4, 7, 3], [1, 6, 9]]), "multiplicative(a, b)")


def test_a_term_that_adds_nothing():
    with pytest.warns(jc.AliasedWarning, match=r"agreement\(a, b\) is left out"):
        fit = jc.loglinear(stored("mobility"), FORMULAS["quasi_independence"] + " + agreement(a, b)")
    check(fit, R["models"]["quasi_independence"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("symmetric(a, b)", {}, "only one has 4, 5"),
        ("diagonal(a)", {}, "two different variables"),
        ("score(c)", {}, "no variable 'c'"),
        ("a + b", {"scores": "a"}, r"no score\(a\)"),
        ("a*b + multiplicative(a, b)", {}, "adds nothing"),
        ("a:multiplicative(a, b)", {}, "stands alone"),
        ("Diag(a, b)", {}, "also takes"),
    ],
)
def test_bad_input_names_its_cause(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jc.loglinear(stored("health"), formula, **options)
