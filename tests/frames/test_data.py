"""Frames of every kind, missing values, weights, responses and plain arrays."""

import datetime
import decimal
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from jaxcat.frames.prepare import prepare

RAW = {
    "y": [True, False, None, True, False, True, False, True, False, True],
    "x": [0.5, float("nan"), 1.0, 2.0, 3.0, None, 1.5, 2.5, 4.0, 0.25],
    "g": ["b", "a", "z", "a", None, "b", "c", "b", "a", "c"],
    "k": [1, 2, 1, 2, 1, 2, None, 1, 2, 1],
    "b": [True, False, True, False, True, False, True, None, True, False],
}
KINDS = {
    "dict": dict,
    "arrays": lambda raw: {name: np.array(values) for name, values in raw.items()},
    "pandas": pd.DataFrame,
    "object": lambda raw: pd.DataFrame(raw, dtype=object),
    "nullable": lambda raw: pd.DataFrame(raw).convert_dtypes(),
    "pandas-arrow": lambda raw: pa.table(raw).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "polars-categorical": lambda raw: pl.DataFrame(raw).cast({"g": pl.Categorical}),
    "arrow": pa.table,
    "batch": pa.record_batch,
    "chunked": lambda raw: pa.concat_tables([pa.table(raw)[:4], pa.table(raw)[4:]]),
    "dictionary": lambda raw: pa.table({**raw, "g": pa.array(raw["g"]).dictionary_encode()}),
}
DF = pd.DataFrame(
    {"y": [0, 1, 1, 0, 1], "x": [1.0, 2, 3, 4, 5], "g": list("abcab"), "w": [1, 2, 0, 0, 1]},
    index=list("vwxyz"),
)


def mean(*args, **options):
    return prepare(*args, **options).designs["mean"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_frame_gives_the_same(kind):
    data = KINDS[kind](RAW)
    prepared = prepare("y", {"mean": "x + g + C(k) + b + I(g == 'a'):x"}, data)
    found = prepared.designs["mean"]
    assert found.names[:6] == ("Intercept", "x", "g[T.b]", "g[T.c]", "C(k)[T.2]", "b[T.True]")
    expected = [
        [1, 0.5, 1, 0, 0, 1, 0],
        [1, 2, 0, 0, 1, 0, 2],
        [1, 4, 0, 0, 1, 1, 4],
        [1, 0.25, 0, 1, 0, 0, 0],
    ]
    assert_array_equal(found.dense(), expected)
    assert_array_equal(prepared.rows.kept, [0, 3, 8, 9])
    assert_array_equal(prepared.response.numeric(), [1, 1, 0, 1])
    assert prepared.response.categories()[1] == (False, True) and prepared.rows.n_missing == 6
    assert_array_equal(prepared.encode()[0]["mean"].dense(), expected)
    with pytest.raises(ValueError, match="'g' has the level 'z', which the fit never saw"):
        prepared.encode(data)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_a_level_that_is_first_seen_late_in_a_large_frame(kind):
    g = ["b", "c"] * 60_000 + ["a", None]
    found = mean(None, {"mean": "g + x"}, KINDS[kind]({"g": g, "x": np.arange(len(g))}))
    assert found.names == ("Intercept", "g[T.b]", "g[T.c]", "x")
    assert_array_equal(found.dense()[-2:], [[1, 0, 1, 119_999], [1, 0, 0, 120_000]])


ORDER, VALUES = ["low", "unused", "mid", "high"], ["mid", "high", "low", "mid"]
ORDERED = pd.DataFrame({"g": pd.Categorical(VALUES, ORDER, ordered=True)})
ARROW = pa.Table.from_pandas(ORDERED)


@pytest.mark.parametrize(
    "data",
    [
        ORDERED,
        pl.DataFrame({"g": VALUES}, {"g": pl.Enum(ORDER)}),
        ARROW,
        ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_declared_order_is_kept_and_unused_levels_are_left_out(data):
    prepared = prepare("g", {"mean": "g", "other": "C(g) + I(g > 'low')"}, data)
    assert prepared.designs["mean"].names == ("Intercept", "g[T.mid]", "g[T.high]")
    assert prepared.designs["other"].names[1] == "C(g)[T.mid]"
    codes, levels, unseen = prepared.response.categories()
    assert (codes.tolist(), levels, unseen) == ([1, 2, 0, 1], ("low", "mid", "high"), ("unused",))
    assert prepared.response.has_order and prepared.response.declared
    assert_array_equal(prepared.encode({"g": "high"})[0]["other"].dense(), [[1, 0, 1, 1]])


def test_responses():
    text = prepare("g", {}, DF).response
    assert not (text.has_order or text.declared or text.is_numeric or text.is_matrix)
    codes, levels, unseen = text.categories(["c", "d", "a", "b"])
    assert (codes.tolist(), levels, unseen) == ([1, 2, 0, 1, 2], ("c", "a", "b"), ("d",))
    with pytest.raises(ValueError, match="'g' has the values 'c'"):
        text.categories(["a", "b"])
    with pytest.raises(ValueError, match="'g' must be numeric"):
        text.numeric()
    assert prepare("C(g, levels=['c', 'b', 'a'])", {}, DF).response.categories()[1] == ("c", "b", "a")
    assert prepare([10, 9, np.nan, 2], {}).response.categories()[1] == (2, 9, 10)
    assert prepare(["u", np.nan, "v"], {}).response.categories()[1] == ("u", "v")
    assert_allclose(prepare("log(x)", {}, DF).response.numeric(), np.log(DF.x))
    assert_array_equal(prepare("I(x > 2)", {}, DF).response.numeric(), [0, 0, 1, 1, 1])
    assert_array_equal(prepare("cbind(y, x - y)", {}, DF).response.numeric()[:, 1], DF.x - DF.y)
    for given in ["y + w", "cbind(y, w)", DF[["y", "w"]], DF[["y", "w"]].to_numpy()]:
        counts = prepare(given, {}, DF).response
        assert counts.is_matrix and counts.names in (("y", "w"), ("y0", "y1"))
        assert_array_equal(counts.numeric(), DF[["y", "w"]])
    assert not prepare(DF[["y"]], {}).response.is_matrix and prepare(DF.w, {}).response.name == "w"


def test_zero_weights_equal_removed_rows():
    data = DF.assign(t=[1, 2, 0, 4, 5], x=[1, 2, np.inf, 4, 6])
    options = {"columns": {"offset": "log(t)", "trials": None}}
    weighted = prepare("y", {"mean": "g + center(x)"}, data, weights=DF.w / 2, **options)
    assert weighted.designs["mean"].names == ("Intercept", "g[T.b]", "center(x)")
    assert_array_equal(weighted.designs["mean"].dense()[:, 2], [-2, -1, 3])
    assert_array_equal(weighted.weights, [0.5, 1, 0.5])
    assert list(weighted.columns) == ["offset"] and weighted.rows.n_zero_weight == 2
    aligned = weighted.rows.align([7, 8, 9], name="r")
    pd.testing.assert_series_equal(aligned, pd.Series([7, 8, np.nan, np.nan, 9], DF.index, name="r"))
    designs, columns, rows = weighted.encode()
    assert_array_equal(rows.kept, [0, 1, 3, 4])
    assert_array_equal(designs["mean"].dense()[:, 2], [-2, -1, 1, 3])
    assert_allclose(columns["offset"], np.log([1, 2, 4, 5]))
    trials = prepare("y", {"mean": "x"}, DF, columns={"trials": "w"}, zero_drops=("trials",))
    assert_array_equal(trials.rows.kept, [0, 1, 4])


def test_rows_beyond_a_spline_are_not_predicted():
    prepared = prepare("y", {"mean": "bs(x, df=3)"}, DF, weights=[1, 1, 1, 1, 0])
    assert_array_equal(prepared.encode()[2].kept, [0, 1, 2, 3])


def test_new_rows_keep_their_places():
    prepared = prepare("y", {"mean": "x + g", "scale": "~ 1"}, DF, columns={"offset": "log(x)"})
    new = pd.DataFrame({"g": ["c", None, "a"], "x": [1, 2, 3]}, index=[7, 7, 5])
    designs, columns, rows = prepared.encode(new, {"offset": "log(x)", "trials": 4})
    aligned = rows.align(designs["mean"].dense(), columns=designs["mean"].names)
    assert_array_equal(aligned, [[1, 1, 0, 1], [np.nan] * 4, [1, 3, 0, 0]])
    assert list(aligned.index) == [7, 7, 5] and designs["scale"].n_rows == 2
    assert_allclose([columns["offset"], columns["trials"]], [np.log([1, 3]), [4, 4]])
    for empty in (new[:0], new[1:2]):
        designs, _, rows = prepared.encode(empty)
        assert designs["mean"].dense().shape == (0, 4) and rows.align(np.zeros(0)).isna().sum() == len(empty)
    assert prepared.encode({"g": "b", "x": [1, 2, 3]})[0]["mean"].n_rows == 3
    with pytest.raises(ValueError, match="'x' must be numeric"):
        prepared.encode(new.astype({"x": str}))
    with pytest.raises(TypeError, match="data frame"):
        prepared.encode(np.ones((2, 4)))


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": [1, 2, np.inf, 4, 5]}, {}, "'x' is infinite"),
        ({"y": [1, 2, -np.inf, 4, 5]}, {}, "'y' is infinite"),
        ({"x": np.nan}, {}, "No rows are left.*'x' in 5"),
        ({"x": ["1.5", "2", "n/a", "4", "1,5"]}, {}, r"'x' holds numbers as text.*'n/a'.*C\(x\)"),
        ({"x": [1.5, 2, "?", 4, 5]}, {}, "'x' holds numbers as text"),
        ({"x": [[1]] * 5}, {}, "'x' holds lists"),
        ({"x": 1j}, {}, "'x' has the type complex"),
        ({"w": -DF.w}, {"weights": "w"}, r"weights \('w'\) must not be negative"),
        ({}, {"weights": 0}, "No rows are left"),
        ({}, {"weights": "g"}, "'g' must be numeric"),
        ({}, {"weights": "W"}, "Did you mean 'w'"),
        ({}, {"weights": [1, 2]}, "'weights' has 2 rows, but the data has 5"),
        ({}, {"weights": [1, 1, 1, 1, np.inf]}, "'weights' is infinite"),
        ({}, {"weights": np.ones((5, 2))}, "'weights' must have one value for each row"),
        ({}, {"weights": DF.w[::-1]}, "index of 'weights' differs"),
        ({}, {"columns": {"offset": "log(w)"}}, r"'log\(w\)' is infinite"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare("y", {"mean": "x"}, DF.assign(**changes), **options)


def test_bad_frames():
    cases = {
        "no rows": DF[:0],
        "several columns named 'x'": pd.concat([DF, DF.x], axis=1),
        "'x' has 1 rows, but 'y' has 2": {"y": [0, 1], "x": [1]},
        "index of 'x' differs": {"y": DF.y, "x": DF.x[::-1]},
        "no data frame": None,
    }
    for message, data in cases.items():
        with pytest.raises(ValueError, match=message):
            prepare("y", {"mean": "x"}, data)


def test_whole_numbers_as_text_are_labels_only_if_they_are_few():
    assert mean(None, {"mean": "g"}, {"g": list("123123")}).names == ("Intercept", "g[T.2]", "g[T.3]")
    with pytest.raises(ValueError, match="'age' holds numbers as text"):
        mean(None, {"mean": "age"}, {"age": [str(age) for age in range(18, 60)] * 5})


@pytest.mark.parametrize("kind", ["dict", "pandas", "pandas-arrow", "polars", "arrow"])
def test_times_and_decimals(kind):
    days = [datetime.date(2020, 1, 1), None, datetime.date(2021, 3, 1)]
    times = [day and datetime.datetime(day.year, 1, 1, day.month, tzinfo=datetime.UTC) for day in days]
    data = KINDS[kind]({"d": days, "t": times, "p": [decimal.Decimal("1.5"), None, decimal.Decimal("2.0")]})
    found = mean(None, {"mean": "0 + I(d.dt.year) + I(t.dt.hour) + p"}, data)
    assert_array_equal(found.dense(), [[2020, 1, 1.5], [2021, 3, 2]])
    assert mean(None, {"mean": "C(d)"}, data).names[1] == "C(d)[T.2021-03-01 00:00:00]"
    with pytest.raises(ValueError, match="'d' holds dates or times"):
        mean(None, {"mean": "d"}, data)


def test_the_callers_frame_is_left_alone_and_may_change():
    def clipped(x):
        x[x > 3] = 3
        return x

    data = DF.copy()
    prepared = prepare("x", {"mean": "clipped(x) + x + g"}, data, weights="w")
    pd.testing.assert_frame_equal(data, DF)
    data.loc["v", "x"] = 99
    data.iloc[:, 0] = 7
    assert_array_equal(prepared.frame().x, [1, 2, 5])
    assert_array_equal(prepared.response.numeric(), [1, 2, 5])
    assert_array_equal(prepared.column("y", "groups"), [0, 1, 1])


def test_one_more_column():
    prepared = prepare("y", {"mean": "x"}, DF, weights="w")
    assert prepared.column("g", "groups").tolist() == ["a", "b", "b"]
    assert prepared.column([1, 2, None, 4, 5], "groups").tolist() == [1, 2, 5]
    for spec, message in [
        ([None, 1, 1, 1, 1], "missing"),
        ([1, 2, 3], "5 rows given"),
        (DF.g[::-1], "index"),
    ]:
        with pytest.raises(ValueError, match=message):
            prepared.column(spec, "groups")


def matrix(n, order="C"):
    x = np.array(np.random.default_rng(0).normal(size=(n, 10)), order=order)
    x[:, 2] = 4
    return np.arange(n) % 2, x


@pytest.mark.parametrize("n", [50, 20_000])
def test_arrays(n):
    y, x = matrix(n)
    x[:, 0] = np.arange(n) != 7
    found = mean(y, {"mean": x})
    assert found.names[:2] == ("x0", "x1") and found.terms["x3"] == (3,)
    assert_array_equal(found.constant, np.eye(10)[2] / 4)
    x[5, 1] = np.nan
    prepared = prepare(np.ma.masked_array(y, np.arange(n) == 9), {"mean": x})
    assert_array_equal(prepared.designs["mean"].dense(), np.delete(x, [5, 9], 0))
    assert prepared.encode()[2].n_used == n - 1 and prepared.encode(x[:8])[2].n_missing == 1
    assert_array_equal(prepared.encode(x[0])[0]["mean"].dense(), x[:1])
    x[-1, 4] = np.inf
    with pytest.raises(ValueError, match="'x4' is infinite"):
        prepare(y, {"mean": x})
    assert prepare(y, {"mean": x}, weights=np.arange(n) < n - 1).rows.n_used == n - 2


@pytest.mark.parametrize("order", "CF")
def test_a_large_matrix_is_not_copied_and_a_change_is_noticed(order):
    y, x = matrix(100_000, order)
    tracemalloc.start()
    prepared = prepare(y, {"mean": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * x.nbytes and prepared.designs["mean"].blocks[0][0].values is x
    prepared.check_unchanged()
    x[[70_000, 70_001]] = x[[70_001, 70_000]]
    with pytest.raises(RuntimeError, match="has changed"):
        prepared.check_unchanged()


def test_memmaps_and_jax_arrays_are_not_copied(tmp_path):
    y, x = matrix(20_000)
    np.save(tmp_path / "x.npy", x)
    with jax.enable_x64(True):
        on_cpu = jax.device_put(x, jax.devices("cpu")[0])
    for given in (np.load(tmp_path / "x.npy", mmap_mode="r"), on_cpu):
        assert np.shares_memory(mean(y, {"mean": given}).dense(), np.asarray(given))


def test_other_matrices():
    x = np.array([[1, 2], [1, 0], [1, 5]])
    frame = pd.DataFrame(x, columns=["one", "dose"])
    for given in (
        x.tolist(),
        x.astype(np.float32),
        x.astype(object),
        frame,
        frame * 1.0,
        pl.from_pandas(frame),
        scipy.sparse.coo_matrix(x),
    ):
        found = mean([0, 1, 1], {"mean": given})
        assert found.dense().dtype == float and found.dense().tolist() == x.tolist()
    prepared = prepare([0, 1, 1], {"mean": frame, "scale": x[:, 1]})
    assert prepared.designs["mean"].names == ("one", "dose")
    designs = prepared.encode({"mean": frame[["dose", "one"]], "scale": x[:, :1]})[0]
    assert designs["mean"].dense().tolist() == x.tolist() and designs["scale"].dense().sum() == 3
    for given, message in [
        (x[:2], "'X' has 2 rows, but 'y' has 3"),
        (x[None], "must be a matrix"),
        (frame.assign(dose=list("abc")), "'dose' must be numeric"),
        (frame[::-1], "index"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            prepare(frame.one.rename(None), {"mean": given})
    with pytest.raises(ValueError, match="has 3 columns, but the fit had 2"):
        prepare([0, 1, 1], {"mean": x}).encode(np.ones((4, 3)))


def test_a_sharded_matrix_stays_on_its_devices_and_arrays_need_no_pandas():
    code = """
import sys, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from jaxcat.frames.prepare import prepare
x = np.c_[np.ones(8), np.arange(8) + 1e-12]
prepare(np.arange(8) % 2, {"mean": x}, weights=np.arange(8))
assert not {"pandas", "formulaic"} & set(sys.modules)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), ("rows",)), jax.P("rows"))
for gap in (False, True):
    x[3, 1] = np.nan if gap else 3
    with jax.enable_x64(True):
        sharded = jax.device_put(x, rows)
    design = prepare(np.arange(8) % 2, {"mean": sharded}).designs["mean"]
    assert gap or design.blocks[0][0].values is sharded
    assert design.constant.tolist() == [1, 0] and (design.dense() == x[~np.isnan(x[:, 1])]).all()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
