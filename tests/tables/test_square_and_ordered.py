"""Tests and measures for square and ordered tables, against stats, vcd, vcdExtra and coin."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import close, load, same_test

import jaxcat as jc

R = load("square.json")
GRADES = ["low", "middle", "high"]


def stored(name, axes=None):
    return jc.Table(np.reshape(R[name]["counts"], R[name]["shape"]), axes)


def figures(found):
    return [found.estimate, found.se, *found.conf_int()]


def test_mcnemar():
    table = stored("pairs")
    same_test(table.mcnemar_test(), R["pairs"]["plain"])
    same_test(table.mcnemar_test(continuity=True), R["pairs"]["corrected"])
    close(table.mcnemar_test(method="exact").pvalue, R["pairs"]["exact"])
    for counts in ([[5, 0], [0, 3]], [[5, 2], [2, 3]]):
        options = ({}, {"continuity": True}, {"method": "exact"})
        assert [jc.Table(counts).mcnemar_test(**each).pvalue for each in options] == [1, 1, 1]


def test_symmetry_and_marginal_homogeneity():
    table = stored("mobility")
    same_test(table.bowker_test(), R["mobility"]["bowker"])
    same_test(table.stuart_maxwell_test(), R["mobility"]["stuart_maxwell"])


def test_a_level_in_perfect_agreement_adds_no_df():
    table = jc.Table([[9, 12, 0], [4, 7, 0], [0, 0, 5]])
    for test in (table.bowker_test(), table.stuart_maxwell_test()):
        close([test.statistic, test.df], [8**2 / 16, 1])


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_kappa(weights):
    close(figures(stored("mobility").kappa(weights=weights)), R["mobility"][weights or "kappa"])


def test_kappa_with_a_matrix_of_weights():
    weights = pd.DataFrame(1 - np.abs(np.subtract.outer(range(8), range(8))) / 7)
    shuffled = weights.iloc[[3, 1, 0, 2, 7, 6, 5, 4]]
    for given in (weights.to_numpy(), shuffled):
        close(figures(stored("mobility").kappa(weights=given)), R["mobility"]["linear"])


def test_levels_are_matched_by_their_labels():
    counts = np.array([[20, 6, 0], [2, 15, 0], [1, 3, 0]])
    whole = jc.Table(counts, {"a": GRADES, "b": GRADES})
    for part in (
        jc.Table(counts[:, [1, 0]], {"a": GRADES, "b": ["middle", "low"]}),
        jc.Table(counts[:, [1, 0]].T, {"b": ["middle", "low"], "a": GRADES}),
    ):
        close(figures(part.kappa(weights="linear")), figures(whole.kappa(weights="linear")))
        close(part.bowker_test().statistic, 16 / 8 + 1 + 3)
    close(jc.Table([[3], [1]], {"a": ["yes", "no"], "b": ["yes"]}).mcnemar_test().statistic, 1)


def test_gamma():
    close(figures(stored("mobility").gamma()), R["mobility"]["gamma"])
    perfect = jc.Table([[0, 3], [4, 0]]).gamma()
    close(figures(perfect), [-1, 0, np.nan, np.nan])


def test_cochran_armitage():
    trend = R["trend"]
    counts = np.column_stack([trend["events"], np.subtract(trend["totals"], trend["events"])])
    table = jc.Table(counts, {"dose": trend["doses"], "ill": ["yes", "no"]})
    same_test(table.cochran_armitage_test(), trend["by_dose"])
    same_test(table.marginal("ill", "dose").cochran_armitage_test(scores=range(5)), trend["equal"])
    same_test(table.cochran_armitage_test(scores="midrank"), trend["midrank"])
    same_test(
        table.cochran_armitage_test(scores={x: 1e9 + x for x in trend["doses"]}), trend["by_dose"], 1e-6
    )
    falling = table.cochran_armitage_test(event="no", alternative="less")
    close([falling.z, falling.pvalue], [-np.sqrt(trend["by_dose"]["statistic"]), trend["by_dose"]["p"] / 2])


def test_mantel_haenszel_with_scores():
    table, scores = stored("job"), {"a": [3, 10, 20, 35], "b": [1, 3, 4, 5]}
    same_test(table.mantel_haenszel("a", "b", scores={"b": scores["b"]}), R["job"]["columns"])
    same_test(table.mantel_haenszel("a", "b", scores="a"), R["job"]["rows"])
    both = table.mantel_haenszel("a", "b", scores=scores)
    close([both.statistic, both.df], [R["job"]["both"], 1])
    close(table.sum_over("c").mantel_haenszel(scores=["a", "b"]).statistic, R["job"]["pooled"])


def test_alphabetical_levels_are_no_ranking():
    cases = pd.DataFrame({"grade": GRADES * 2 + ["high"], "ill": [0, 0, 1, 0, 1, 1, 1]})
    ranked = cases.assign(grade=pd.Categorical(cases["grade"], GRADES, ordered=True))
    for table in (jc.Table.from_cases(cases), jc.Table(pd.crosstab(cases["grade"], cases["ill"]))):
        with pytest.raises(ValueError, match="only in alphabetical order: high, low, middle"):
            jc.Table(table.marginal("ill", "grade")).gamma()
        by_level = table.cochran_armitage_test(scores={"low": 1, "middle": 2, "high": 3})
        close(by_level.z, jc.Table.from_cases(ranked).cochran_armitage_test().z)
    letters = {"grade": list("abcabcc"), "ill": cases["ill"].tolist()}
    ordered = pd.Categorical(letters["grade"], ordered=True)
    for table in (
        jc.Table.from_cases(pl.DataFrame(letters, {"grade": pl.Enum(list("abc")), "ill": pl.Int64})),
        jc.Table.from_cases(letters, {"grade": list("abc"), "ill": None}),
        jc.Table(pd.crosstab(pd.Series(ordered, name="grade"), cases["ill"])),
    ):
        close(table.gamma(), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.mcnemar_test(), "bowker_test"),
        (lambda t: t.kappa(weights="cubic"), "matrix of agreement"),
        (lambda t: t.kappa(weights=1 - np.eye(8)), "1 on the diagonal"),
        (lambda t: t.kappa(scores=range(8)), "only serves to make weights"),
        (lambda t: t.cochran_armitage_test(), "event="),
        (lambda t: t.cochran_armitage_test(event=0, scores=[1, 2]), "8 finite numbers"),
        (lambda t: t.mantel_haenszel(scores={"a": {0: 1}}), "lack 1, 2"),
        (lambda t: stored("job").mantel_haenszel("a", "b", scores="c"), "not for 'c'"),
        (lambda t: stored("pairs", {"a": ["yes", "no"], "b": ["Yes", "no"]}).kappa(), "the same levels"),
        (lambda t: jc.Table([[4, 0], [0, 0]]).kappa(), "by chance is complete"),
        (lambda t: jc.Table([[4, 3], [0, 0]]).gamma(), "is constant"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(stored("mobility"))
