"""Parquet files, folders and patterns as the source of a stream."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose

import jaxcat as jc

N = 90
RNG = np.random.default_rng(0)
ORDER = ["low", "mid", "high"]
D = pd.DataFrame({"y": RNG.normal(size=N), "year": np.repeat([1, 2, 4], 30)})
D["g"] = pd.Categorical(np.resize(ORDER[::-1], N), ORDER)
MEANS = D.groupby("g").y.mean()


def means(source):
    return jc.stream.glm("y ~ 0 + g", source, "gaussian").params


def slope(source):
    return jc.stream.glm("y ~ year", source, "gaussian").params["year"]


def test_the_order_of_levels_survives(tmp_path):
    data = D.assign(status=pd.Categorical(np.where(D.index < 60, "case", "control"), ["control", "case"]))
    data.to_parquet(path := tmp_path / "all.parquet", row_group_size=20)
    for source in (tmp_path, path, pyarrow.dataset.dataset(path), pyarrow.parquet.ParquetFile(path)):
        assert_allclose(means(source), MEANS)
        assert_allclose(jc.stream.glm("status ~ 1", source).params, np.log(2))
    assert_allclose(jc.glm("status ~ 1", pyarrow.parquet.read_table(path)).params, np.log(2))


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_files_that_hold_only_some_levels(writer, tmp_path):
    first = (D.g != "mid") & (D.index < 45)
    for i, part in enumerate([D[first], D[~first]]):
        part = part.assign(g=part.g.cat.remove_unused_categories())
        if writer == "pandas":
            part.to_parquet(tmp_path / f"{i}.parquet")
        else:
            frame = pl.DataFrame(part).cast({"g": pl.Enum(part.g.cat.categories.tolist())})
            frame.write_parquet(tmp_path / f"{i}.parquet")
    assert_allclose(means(tmp_path), MEANS)


def test_numbers_stay_categories_and_row_numbers_are_no_column(tmp_path):
    data = D[["y", "year"]].astype({"year": "category"}).sample(frac=1, random_state=0)
    data.to_parquet(tmp_path / "all.parquet")
    fit = jc.stream.glm("y ~ 0 + .", tmp_path, "gaussian")
    assert list(fit.params.index) == ["year[1]", "year[2]", "year[4]"]
    assert_allclose(fit.params, D.groupby("year").y.mean())


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_hive_partitions_and_leftovers(writer, tmp_path):
    folder = tmp_path / "run=7" / "data"
    if writer == "pandas":
        D.to_parquet(folder, partition_cols=["year"])
    else:  # which keeps the key in the files as well
        pl.DataFrame(D).write_parquet(folder, partition_by="year")
    files = sorted(folder.rglob("*.parquet"))
    for name in ("_temporary", ".staging"):
        (folder / name).mkdir()
        D[:10].to_parquet(folder / name / "0.parquet")
    (folder / "_SUCCESS").touch()
    expected = np.polyfit(D.year, D.y, 1)[0]
    for source in (folder, f"{folder}/**/*.parquet", f"{folder}/year=*", f"{folder}/**", files):
        assert_allclose(slope(source), expected)
    fit = pickle.loads(pickle.dumps(jc.stream.glm("y ~ . - g", folder, "gaussian")))
    assert list(fit.params.index) == ["Intercept", "year"]
    assert_allclose(fit.null_deviance, N * D.y.var(ddof=0))
    assert_allclose(jc.stream.glm("year ~ 1", folder, "gaussian").params, 7 / 3)


def test_a_missing_partition_and_files_of_other_types(tmp_path):
    for key, y in (("a", [1, 2]), ("b", [0.5, 2.0]), ("__HIVE_DEFAULT_PARTITION__", [9, 9])):
        (tmp_path / f"g={key}").mkdir()
        pd.DataFrame({"y": y}).to_parquet(tmp_path / f"g={key}" / "part-0")
    assert_allclose(means(tmp_path), [1.5, 1.25])


def test_what_is_no_parquet_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no Parquet file"):
        means(tmp_path)
    D.to_parquet(tmp_path / "all.parquet")
    (tmp_path / "notes.txt").write_text("Collected in the spring.")
    with pytest.raises(ValueError, match=r"notes\.txt.*pattern"):
        means(tmp_path)
    assert_allclose(means(str(tmp_path / "*.parquet")), MEANS)


def test_partitions_of_booleans_fractions_and_categories(tmp_path):
    x = np.random.default_rng(0).normal(size=40)
    frame = pd.DataFrame({"x": x, "y": np.arange(40) % 5, "b": x > 0, "h": np.arange(40) % 2 + 0.5})
    frame["status"] = pd.Categorical(np.where(frame.y > 2, "case", "control"), ["control", "case"])
    frame.to_parquet(tmp_path, partition_cols=["b", "h", "status"])
    formula = "y ~ np.where(b, x, 0) + h"
    assert_allclose(
        jc.stream.glm(formula, tmp_path, "poisson").params, jc.glm(formula, frame, "poisson").params
    )
    with pytest.raises(ValueError, match="had an order"):
        jc.stream.glm("status ~ x", tmp_path)
