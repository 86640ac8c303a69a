"""Making a `jc.Table` from data of every kind, and refusing what is no table."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxcat as jc

ROWS = {
    "größe": ["s", "l", "l", "s", None, "l"],
    "is ill": [True, False, True, True, False, False],
    "n": [1, 2, 3, 4, 5, 6],
}
KINDS = [
    dict,
    pd.DataFrame,
    pl.DataFrame,
    pa.table,
    lambda d: pd.DataFrame(d).convert_dtypes(dtype_backend="pyarrow"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_frames_of_every_kind(kind):
    table = jc.Table(kind(ROWS), counts="n")
    assert table.levels == {"größe": ("l", "s"), "is ill": (False, True)}
    assert table.counts.tolist() == [[8, 3], [0, 5]] and table.n_missing == 1
    assert jc.Table.from_cases(kind(ROWS), ["größe", "is ill"]).counts.tolist() == [[2, 1], [0, 2]]


def test_pandas_tables_and_round_trips():
    frame = jc.datasets.death_penalty()
    table = jc.Table.from_counts(frame)
    cases = frame.loc[frame.index.repeat(frame["count"])].drop(columns="count").reset_index(drop=True)
    for other in (
        jc.Table(cases),
        jc.Table(frame.set_index(list(table.names))["count"]),
        jc.Table(pd.crosstab([cases.defendant, cases.victim], cases.penalty)),
        jc.Table.from_counts(table.to_frame()),
        pickle.loads(pickle.dumps(table)),
    ):
        assert other.levels == table.levels and (other.counts == table.counts).all()
    with pytest.raises(ValueError, match="margins=False"):
        jc.Table(pd.crosstab(cases.victim, cases.penalty, margins=True))


def test_marginal_and_partial_tables():
    counts = np.arange(24).reshape(2, 3, 4)
    table = jc.Table(counts, {"a": ["x", "y"], "b": [1, 2, 3], "c": list("pqrs")})
    assert (table.marginal("c", "a").counts == counts.sum(axis=1).T).all()
    assert (table.marginal(["b", "c", "a"]).counts == counts.transpose(1, 2, 0)).all()
    assert (table.sum_over("a").counts == counts.sum(axis=0)).all()
    assert (table.partial(b=2).counts == counts[:, 1]).all()
    assert (table.partials("c", "a")["q", "y"].counts == counts[1, :, 1]).all()
    np.testing.assert_allclose(table.proportions("a", "b").groupby(["a", "b"]).sum(), 1)
    counts[0] = -1
    assert table.total == 276


def test_levels_that_are_given_set_the_order():
    table = jc.Table({"g": ["a", "b", "b"]}, {"g": ["b", "z", "a"]})
    assert table.counts.tolist() == [2, 0, 1]


def test_structural_zeros():
    frame = {"a": ["x", "x", "y"], "b": ["x", "y", "x"], "n": [None, 2, 3], "never": [True, False, False]}
    for table in (
        jc.Table(frame, counts="n", structural_zeros="never"),
        jc.Table(frame, ["a", "b"], counts="n", structural_zeros=[("x", "x")]),
        jc.Table([[np.nan, 2], [3, 0]], structural_zeros=[[True, False], [False, False]]),
    ):
        assert table.structural_zeros.tolist() == [[True, False], [False, False]]
        assert table.counts.tolist() == [[0, 2], [3, 0]] and table.marginal("a").structural_zeros is None
        with pytest.raises(ValueError, match="quasi-independence"):
            table.pearson_test()


def test_text_stays_text():
    table = jc.Table([[1, 2]], {"<b>": ["<script>"], "y": ["<i>", "j"]})
    assert "<script>" in repr(table)
    assert not any(tag in table._repr_html_() for tag in ("<b>", "<script>", "<i>"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.Table(dict.fromkeys("abcd", np.arange(1000))), "1,000,000,000,000 cells"),
        (lambda: jc.Table(np.broadcast_to(1.0, (1000,) * 4)), "8,000.0 GB"),
        (lambda: jc.Table(jc.datasets.aspirin()), "counts='count'"),
        (lambda: jc.Table(ROWS, ["grösse"], counts="n"), "Did you mean 'größe'"),
        (lambda: jc.Table({"a": [1, 2], "n": ["1", "2"]}, counts="n"), "'n' must be numeric"),
        (lambda: jc.Table({"a": [1, 2], "n": [1, None]}, counts="n"), "'n' is missing"),
        (lambda: jc.Table({"a": [1, 1], "n": [3, -1]}, counts="n"), "'n' is negative"),
        (lambda: jc.Table({"a": [1, 2], "b": [1]}), "lengths differ"),
        (lambda: jc.Table(pd.DataFrame([[1, 2], [3, 4]])), "crosstab or a list of cases"),
        (lambda: jc.Table(pd.DataFrame({"x": [1, 0]}, ["p", "q"])), "crosstab or a list of cases"),
        (lambda: jc.Table({"a": []}), "no rows"),
        (lambda: jc.Table([[1, np.inf]]), "infinite"),
        (lambda: jc.Table([[1, 2], [3]]), "rectangular"),
        (lambda: jc.Table([[1, 2]], ["a"]), "shape"),
        (lambda: jc.Table([1, 2], structural_zeros=np.array([True, False])), "not zero in 1"),
        (lambda: jc.Table(np.ones((3, 2))).odds_ratio(), "'a' has 3"),
        (lambda: jc.Table(np.ones((2, 2, 2))).odds_ratio(), "Name the row"),
        (lambda: jc.Table(np.ones((2, 2))).odds_ratio(alpha=95), "alpha"),
        (lambda: jc.Table(np.ones((2, 2))).partial(a=5), "no level 5"),
        (lambda: jc.Table(np.ones((2, 2))).mantel_haenszel(), "third variable"),
        (lambda: jc.Table(np.ones((2, 2)) / 2).fisher_exact(), "whole counts"),
        (lambda: jc.Table(np.zeros((2, 2))).g2_test(), "All counts are zero"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
