"""A stored result must give what the result itself gave, and hold no more than it needs."""

import copy
import functools
import gzip
import os
import pickle
import pickletools
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import stored_models as models
from numpy.testing import assert_allclose
from stored_models import FITS, NEW, NEW_ROWS, SECRET, D, X, since, square  # noqa: F401

import jaxcat as jc


@functools.cache
def fitted(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jc.FitWarning)
        return FITS[name](D)


def again(result):
    return pickle.loads(pickle.dumps(result))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.jaxcat"


def same(found, expected, tolerance=1e-9):
    if hasattr(expected, "index"):
        assert found.index.equals(expected.index)
    assert_allclose(np.asarray(found, float), np.asarray(expected, float), tolerance, tolerance)


def same_predictions(loaded, name):
    if (new := NEW_ROWS.get(name, NEW)) is not None:
        options = {} if name in ("rasch", "loglik", "least squares") else {"interval": True}
        same(loaded.predict(new, **options), fitted(name).predict(new, **options), 1e-7)


def strings(stream):
    """All text in a pickle and in the pickles inside it, which includes every name that it imports."""
    for _, value, _ in pickletools.genops(stream):
        if isinstance(value, str):
            yield value
        elif isinstance(value, bytes) and value.startswith(b"\x80\x05") and value.endswith(b"."):
            yield from strings(value)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_with_its_rows(name):
    fit = fitted(name)
    stream = pickle.dumps(fit)
    loaded = again(pickle.loads(stream))
    assert SECRET.encode() not in stream
    assert {text for text in strings(stream) if text.startswith("jaxcat")} == {"jaxcat"}
    assert type(loaded) is type(fit) and str(loaded.summary()) == str(fit.summary())
    same(loaded.params, fit.params, 1e-7)
    same(loaded.bse, fit.bse, 1e-12)
    same_predictions(loaded, name)
    if name not in ("moments", "built-in loglik"):
        same(loaded.residuals(), fit.residuals(), 1e-7)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_without_its_rows(name, path):
    fit = fitted(name)
    fit.save(path, data=False)
    stream, loaded = path.read_bytes(), again(jc.load(path))
    assert SECRET.encode() not in stream and b"row1" not in stream
    knots = 3 * (name == "transforms")
    assert sum(x.tobytes() in stream for x in D.x.to_numpy()) <= knots
    assert {text for text in strings(stream) if text.startswith("jaxcat")} == {"jaxcat"}
    if name != "rasch":  # whose notes name persons
        assert str(loaded.summary()) == str(fit.summary())
    same(loaded.conf_int(), fit.conf_int(), 1e-13)
    same_predictions(loaded, name)
    if name != "components":
        hypothesis = f"`{fit.bse.dropna().index[-1]}` = 0.1"
        assert loaded.wald_test(hypothesis) == fit.wald_test(hypothesis)
    for need in (loaded.predict, loaded.residuals):
        with pytest.raises(ValueError, match="data=False"):
            need()


def test_files_of_format_2_keep_opening():
    """The file has some of `FITS` by name, each with and without its rows. Never write it again."""
    for name, pair in pickle.loads(
        gzip.decompress(Path(__file__).with_name("format2.gz").read_bytes())
    ).items():
        for loaded in pair:
            same(loaded.bse, fitted(name).bse, 1e-6)
            same_predictions(loaded, name)


def test_what_needs_rows_is_refused(path):
    (fit := fitted("theta")).save(path, data=False)
    loaded = jc.load(path)
    same(loaded.predict(NEW, "probability"), fit.predict(NEW, "probability"))
    same(loaded.rate_ratios(), fit.rate_ratios())
    assert (loaded.theta, loaded.deviance, loaded.aic) == (fit.theta, fit.deviance, fit.aic)
    for need in (
        *(loaded.robust, loaded.gof, loaded.marginal_effects, loaded.drop1, loaded.simulate),
        lambda: loaded.fittedvalues,
        lambda: loaded.lr_test("x = 0"),
        lambda: loaded.conf_int(method="profile"),
        lambda: loaded.cov_params("observed"),
        lambda: loaded.cov_params(kind="HC0"),
        lambda: jc.bootstrap(loaded, 5),
        lambda: jc.anova(fit, loaded),
        lambda: fit.lr_test(loaded),
        lambda: jc.principal_components(loaded, 1),
    ):
        with pytest.raises(ValueError, match="data=False"):
            need()


def test_further_columns_are_kept_if_they_are_named(path):
    (fit := fitted("firth")).save(path, columns="site")
    same(again(jc.load(path)).robust("site").bse, fit.robust("site").bse, 1e-6)
    same(again(fit.robust("site")).robust("site", "HC1").bse, fit.robust("site", "HC1").bse, 1e-6)
    with pytest.raises(ValueError, match=r"no column 'site'.*columns="):
        again(fit).robust("site")
    with pytest.raises(ValueError, match="no column 'sight'"):
        fit.save(path, columns=["sight"])
    with pytest.raises(ValueError, match="no rows are kept"):
        fit.save(path, data=False, columns=["site"])


def test_the_caller_may_change_the_data_and_the_arguments():
    y, x, weights, levels = D.y.to_numpy(copy=True), X.copy(), D.w.to_numpy(copy=True), ["c", "a", "b"]
    columns, designs = {"g": D.g.to_numpy(copy=True), "x": x[:, 1], "k": y}, {"mean": x}
    fits = [
        jc.glm(y, x, weights=weights, offset=x[:, 1]),
        jc.glm(y, designs),
        jc.glm(y, x, scale={"x": x[:, 1]}, penalty=jc.ridge(1.0)),
        jc.multinomial("g ~ x", columns, levels=levels),
        jc.glm("y ~ x + g", pl.from_pandas(D[["y", "x", "g"]])),
        jc.fit(models.counts, models.INIT, columns, weights),
    ]
    batch = jc.fit_many(responses := np.column_stack([y, 1.0 - y]), x)
    expected = batch[1].params
    for array in (y, x, weights, responses):
        array[:] = 1
    for container in (levels, columns, designs):
        container.clear()
    for fit in fits:
        same(again(fit).params, fit.params, 1e-7)
    same(again(batch)[1].params, expected)


def test_a_formula_keeps_only_the_names_in_use():
    import scipy.special as sp

    unused, degree = np.zeros(100_000), 2  # noqa: F841
    stream = pickle.dumps(fit := jc.glm("y ~ sp.expit(x) + poly(t, degree)", D))
    assert len(stream) < unused.nbytes / 4 and sp.__name__.encode() in stream
    same(pickle.loads(stream).predict(NEW), fit.predict(NEW))


def test_a_lambda_in_a_formula_costs_only_the_new_rows():
    half = lambda v: (v > 0) / 2  # noqa: E731, F841
    fit = jc.glm("y ~ center(half(x)) + t", D, weights="2 * half(z + 1)")
    loaded = again(again(fit))
    same(loaded.fittedvalues, fit.fittedvalues)
    with pytest.raises(ValueError, match="'half' could not be pickled"):
        loaded.predict(NEW)


def test_any_other_lambda_or_local_function_is_named(path):
    def local(params):
        return (params**2).sum()

    with pytest.raises(pickle.PicklingError, match=r"<locals>\.local.*top level"):
        pickle.dumps(fit := jc.glm("y ~ x", D, penalty=local))
    with pytest.raises(ValueError, match=r"<lambda>.*test_storing.py, line"):
        jc.glm("y ~ x", D, link=lambda eta: models.cdf(eta)).save(path)
    assert not os.listdir(path.parent)
    for twin in (copy.copy(fit), copy.deepcopy(fit), replace(fit)):
        same(twin.predict(NEW), fit.predict(NEW))


def test_an_optimiser_of_optax_stays_behind():
    same(again(fit := jc.glm("y ~ x", D, optimizer=optax.sgd(0.01))).params, fit.params, 1e-7)


def test_a_changed_or_missing_function_is_noticed(path, monkeypatch):
    streams = {name: pickle.dumps(fitted(name)) for name in ("link", "helper")}
    rowless = [fitted(name).save(path, data=False) or jc.load(path) for name in streams]
    monkeypatch.setattr(models, "SHIFT", {"link": 0.5, "helper": 0.5})
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(streams["link"])
    for fit in (pickle.loads(streams["helper"]), *rowless):
        with pytest.raises(ValueError, match="has changed"):
            fit.predict(NEW)
    monkeypatch.delattr(models, "cdf")
    with pytest.raises(ValueError, match=r"cannot be imported.*cdf"):
        pickle.loads(streams["link"])


def test_a_helper_that_looks_at_other_rows_needs_them(path):
    fit = jc.glm("y ~ since(x) + square(t)", D)
    same(again(fit).predict(NEW), fit.predict(NEW))
    with pytest.warns(jc.FitWarning, match="will not predict"):
        fit.save(path, data=False)
    with pytest.raises(ValueError, match=r"'since\(x\)' in a row depends on the other rows"):
        jc.load(path).predict(NEW)


def test_limits_that_would_show_rows_are_not_stored_without_them(path):
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("I(x > 0) ~ x", D)
    same(again(fit).params, fit.params)
    with pytest.raises(ValueError, match="depends on single rows"):
        fit.save(path, data=False)


def test_bootstraps_and_batches(path):
    result = jc.bootstrap(fitted("firth"), 30, cluster="site", seed=1, statistic=lambda p: p["x"] * 2)
    batch = jc.fit_many(D[["k", "s"]], "square(x) + g", D, "quasipoisson", weights="w")
    assert SECRET.encode() not in pickle.dumps([result, batch])
    pd.testing.assert_frame_equal(again(again(result)).to_frame(0.2, "bca"), result.to_frame(0.2, "bca"))
    same(again(again(again(batch))["s"]).residuals(), batch["s"].residuals(), 1e-7)
    batch.save(path, data=False)
    for loaded in (again(batch), jc.load(path)):
        pd.testing.assert_frame_equal(loaded.to_frame(), batch.to_frame())
        pd.testing.assert_frame_equal(loaded.statistics, batch.statistics)
        assert repr(loaded) == repr(batch)
    assert b"row1" not in path.read_bytes()
    with pytest.raises(ValueError, match="data=False"):
        jc.load(path)["s"]


def test_streams_open_without_a_pass(tmp_path):
    D.to_parquet(file := tmp_path / "rows.parquet")
    fits = [
        jc.stream.glm("k ~ square(x) + g", file, "quasipoisson", offset="log(t)"),
        jc.stream.regression(models.NORMAL, models.TWO, [D[:60], D[60:]]),
        jc.stream.glm(D.y.to_numpy(), X),
        jc.stream.fit(jc.logliks.glm("poisson"), None, (X, D.k.to_numpy())),
    ]
    stream = pickle.dumps(fits)
    assert not any(x.tobytes() in stream for x in D.x.to_numpy())
    file.rename(tmp_path / "away")
    loaded = pickle.loads(stream)
    for found, fit, new in zip(loaded, fits, (NEW, NEW, X[:3], None), strict=True):
        assert str(found.summary()) == str(fit.summary())
        if new is not None:
            same(found.predict(new, interval=True), fit.predict(new, interval=True))
    (tmp_path / "away").rename(file)
    same(loaded[0].drop1().statistic, fits[0].drop1().statistic)
    with pytest.raises(ValueError, match="without its source"):
        loaded[1].lr_test("`mean:x` = 0")


def test_streams_and_batches_of_categories():
    model, grades = jc.logliks.ordinal(3), D.assign(a=D.grade.cat.codes, b=D.s % 3)
    stream, batch = jc.stream.regression(model, "grade ~ x", D), jc.fit_many(["a", "b"], "x", grades, model)
    for loaded, fit in (
        (again(stream), stream),
        (again(batch)["b"], batch["b"]),
        (again(batch["a"]), batch["a"]),
    ):
        assert str(loaded.summary()) == str(fit.summary())
        same(loaded.predict(NEW, interval=True), fit.predict(NEW, interval=True), 1e-7)


def test_saving_is_atomic(path, monkeypatch):
    fitted("firth").save(path)
    before = path.read_bytes()

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fitted("ridge").save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_newer_and_damaged_files(path):
    stream = pickle.dumps(fitted("firth"))
    restore, (version, *parts) = fitted("firth").__reduce__()
    with pytest.raises(ValueError, match="newer jaxcat"):
        restore(version + 1, *parts)
    middle = len(stream) // 2
    flipped = stream[:middle] + bytes([stream[middle] ^ 1]) + stream[middle + 1 :]
    for content in (b"", stream[:middle], flipped, b"y,x\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jc.load(path)


@pytest.mark.parametrize("dtype", [str, "category"])
def test_text_inside_an_expression_is_not_stored_without_the_rows(dtype, tmp_path):
    mails = pd.Series([f"person{i}@{'ab'[i % 2]}.org" for i in range(8)], dtype=dtype)
    frame = pd.DataFrame({"mail": mails, "k": [1, 4, 2, 6, 3, 5, 2, 9]})
    jc.glm("k ~ mail.str[-5:]", frame, "poisson").save(path := tmp_path / "fit", data=False)
    assert b"person" not in path.read_bytes()
    assert_allclose(jc.load(path).predict({"mail": ["new@a.org"]}), [2])
