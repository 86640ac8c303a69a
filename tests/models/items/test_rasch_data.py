"""Responses in every form, and designs in which some difficulties do not exist."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import VALUES, close, load, numbers, read

import jaxcat as jc

COMPLETE, MISSING = (read(f"rasch_{name}").filter(like="item") for name in ("complete", "missing"))
EXPECTED = VALUES["rasch"]["missing"]["cml"]["difficulty"]
FORMS = {
    "array": lambda y: y.to_numpy(),
    "float32": lambda y: np.asfortranarray(y, np.float32),
    "jax": lambda y: jnp.asarray(y.to_numpy()),
    "masked": lambda y: np.ma.masked_equal(y.fillna(9).to_numpy(int), 9),
    "lists": lambda y: [[None if v != v else bool(v) for v in row] for row in y.to_numpy()],
    "nullable": lambda y: y.astype("boolean"),
    "categories": lambda y: y.astype("Int64").astype("category"),
    "polars": lambda y: pl.from_pandas(y).cast(pl.Boolean),
    "arrow": lambda y: pa.Table.from_pandas(y),
    "dict": lambda y: y.to_dict("list"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit(form):
    fit = jc.rasch(FORMS[form](MISSING))
    assert fit.names == list(EXPECTED)
    close(fit.params, EXPECTED)


def test_rows_keep_their_labels_and_the_data_are_copied():
    frame = pd.concat([MISSING, MISSING[:1] * np.nan]).set_axis([f"p{i}" for i in range(301)])
    fit = jc.rasch(frame.assign(age=30), items=frame.columns)
    scores = frame.mean(axis=1)
    frame.iloc[:] = 0.0
    assert fit.nobs == 300 and fit.abilities().loc["p300", ["ability", "se"]].isna().all()
    assert (
        fit.extreme_persons().to_dict()
        == scores.fillna(2).map({0: "zero", 1: "perfect", 2: "empty"}).dropna().to_dict()
    )
    assert "Rows with no responses: p300." in str(fit.summary())


@pytest.mark.parametrize(
    ("responses", "options", "message"),
    [
        (read("rasch_complete"), {}, "'person' holds 2, 3"),
        (COMPLETE.assign(item_3=0.5), {}, "'item_3' holds 0.5"),
        (COMPLETE.assign(item_3="yes"), {}, "'item_3' holds 'yes'"),
        ([[0, 1], [1, -1]], {}, "'item_2' holds -1"),
        ([[0, 1], [np.inf, 0]], {}, "'item_1' holds inf"),
        ([[0, 1], [1]], {}, "differ in length"),
        ([0, 1, 1], {}, "persons by items"),
        (COMPLETE[["item_1"]], {}, "at least two items"),
        (COMPLETE[:0], {}, "no responses"),
        (COMPLETE, {"weights": -np.ones(300)}, "frequencies"),
        (COMPLETE, {"method": "pml"}, "method must be"),
        (COMPLETE, {"link": "probit"}, "needs the logit link"),
        (COMPLETE, {"sigma": 1.0}, 'method="mml"'),
        (COMPLETE, {"method": "mml", "link": "log"}, "does not rise from 0 to 1"),
        (COMPLETE, {"method": "mml", "information": "expected"}, "observed"),
        (np.tri(5, 4, -1), {}, "perfect scale"),
    ],
)
def test_bad_input_is_named(responses, options, message):
    with pytest.raises(ValueError, match=message):
        jc.rasch(responses, **options)


@pytest.mark.parametrize("method", ["cml", "mml", "jml"])
def test_unanimous_items_leave_the_others_as_they_were(method):
    plain = jc.rasch(MISSING.iloc[:, :5], method)
    with pytest.warns(jc.InfiniteEstimateWarning, match="easy: solved by everybody.*hard: solved by nobody"):
        fit = jc.rasch(MISSING.iloc[:, :5].assign(easy=1, hard=0, unseen=np.nan), method)
    close(fit.params[["easy", "hard", "unseen"]], [-np.inf, np.inf, np.nan])
    assert fit.bse[["easy", "hard", "unseen"]].isna().all()
    close([fit.params[plain.names], fit.bse[plain.names]], [plain.params, plain.bse])
    close(fit.lr_test("item_1 = item_2").statistic, plain.lr_test("item_1 = item_2").statistic)
    close(fit.abilities()["ability"], plain.abilities()["ability"])
    close(fit.andersen_test(MISSING.index % 2).pvalue, plain.andersen_test(MISSING.index % 2).pvalue)
    with pytest.raises(ValueError, match="easy, which has no finite"):
        fit.lr_test("easy = 0")
    ends = fit.conf_int(method="profile", params=["easy", "hard"]).to_numpy().ravel()
    assert ends[0] == -np.inf and -12 < ends[1] < -3 and 3 < ends[2] < 12 and ends[3] == np.inf


def test_profile_interval_of_an_infinite_difficulty():
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.rasch(COMPLETE.assign(item_1=1))
    close(fit.conf_int(method="profile").loc["item_1"], [-np.inf, load("rasch.json")["easy_upper"]], 1e-5)


def test_a_block_of_items_can_be_infinite_together():
    # The last two items are tried with success only by persons who solved the first three.
    rows = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    rows = [[*row, 0, 0] for row in rows] + [[1, 1, 1, 1, 0], [1, 1, 1, 0, 1]]
    with pytest.warns(jc.InfiniteEstimateWarning, match="item_4, item_5: solved only by"):
        fit = jc.rasch(rows, weights=[10, 20, 40, 3, 1])
    close(fit.params, [np.log(2), 0, -np.log(2), np.inf, np.inf], atol=1e-9)
    close(fit.llf, np.log([1 / 7, 2 / 7, 4 / 7, 3 / 4, 1 / 4]) @ [10, 20, 40, 3, 1])
    assert fit.n_params == 4
    assert 0 < fit.conf_int(method="profile").loc["item_4", "lower"] < np.inf


def test_booklets_that_share_no_items():
    both = pd.concat([COMPLETE, MISSING.add_prefix("b_")], ignore_index=True)
    with pytest.warns(jc.FitWarning, match=r"share no items.*\(item_1.*\(b_item_1"):
        fit = jc.rasch(both)
    parts = [VALUES["rasch"][name]["cml"] for name in ("complete", "missing")]
    close(fit.params, np.concatenate([numbers(part["difficulty"]) for part in parts]))
    close(fit.bse, np.concatenate([numbers(part["se"]) for part in parts]))
    assert fit.n_params == 14 and fit.wald_test("item_1 - item_2 = b_item_1 - b_item_2").df == 1
    assert np.isnan(fit.contrast("item_1 - b_item_1")["estimate"]).all()
    with pytest.raises(ValueError, match="no responses link"):
        fit.lr_test("item_1 = b_item_1")
    with pytest.warns(jc.FitWarning, match="one ability distribution"):
        assert np.isfinite(jc.rasch(both, "mml").contrast("item_1 - b_item_1")["se"]).all()


def test_unrelated_items_put_sigma_on_its_boundary():
    patterns = np.indices((2,) * 8).reshape(8, -1).T
    weights = 1.0 + (patterns.sum(axis=1) == 4)  # less spread than independent items would have
    with pytest.warns(jc.BoundaryWarning, match="sigma = 0"):
        fit = jc.rasch(patterns, "mml", weights=weights)
    close(fit.params, np.zeros(9), atol=1e-7)
    close(fit.bse[:8], np.full(8, 2 / np.sqrt(weights.sum())), 1e-6)


def test_a_perfect_scale_has_no_marginal_fit():
    with pytest.raises(jc.ConvergenceError, match="sigma"):
        jc.rasch(np.tri(9, 8, -1), "mml", weights=np.full(9, 10))
