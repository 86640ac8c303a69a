"""Code in a formula that looks at all rows gives new rows the right value, or is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxcat as jc
from jaxcat.frames.prepare import prepare

RNG = np.random.default_rng(0)
N = 600
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "year": RNG.integers(2015, 2021, N),
        "g": RNG.choice(["a", "b", "c"], N),
        "t": RNG.uniform(1, 3, N),
        "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 300, N), "D"),
    }
)
DATA["k"] = RNG.poisson(np.exp(0.2 * (DATA.year - 2015)))
DATA["grade"] = np.digitize(DATA.x + RNG.logistic(size=N), [-1, 1])
DATA["since"] = DATA.year - 2015
LATE = DATA[(DATA.year > 2018) & (DATA.t < 2) & (DATA.date > "2020-03-01")]
KNOT = 0.0


def since(v):
    return v - v.min()


def relative(v):
    return v / v.max()


def codes(v):
    return v.astype("category").cat.codes


def hinge(v):
    return np.maximum(v - KNOT, 0)


def twice_hinge(v):
    return 2 * hinge(v)


def columns(formula, new=None, data=DATA, **options):
    prepared = prepare(None, {"mean": formula}, data, **options)
    return prepared.encode(new)[0]["mean"].dense()


@pytest.mark.parametrize(
    "term",
    [
        "since(year)",
        "I(since(date).dt.days)",
        "C(since(year))",
        "codes(g)",
        "pd.cut(t, 3)",
        "pd.get_dummies(g, drop_first=True)",
        "I(t / t.groupby(g).transform('max'))",
        "bs(relative(t), df=4)",
        "I(x - x[g == 'a'].mean())",
    ],
)
def test_new_rows_get_the_values_of_the_fit(term):
    new = LATE[LATE.g != "a"]
    assert_allclose(columns(term, new), columns(term)[new.index], atol=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "since(year)",
        "I(x.shift(1).fillna(0))",
        "np.append(0, np.diff(x))",
        "I(x / x.size)",
        "I(x * list(range(600)))",
        "np.array(sorted(x))",
        "I(x.groupby(g).cumsum())",
        "I(x.groupby(g).transform('size'))",
    ],
)
def test_new_rows_that_would_change_those_of_the_fit_are_refused(term):
    with pytest.raises(ValueError, match="depends on the other rows"):
        columns(term, DATA[::-1].assign(year=2000), DATA)


def test_predictions_with_a_helper_in_each_place():
    data = DATA.assign(exposure=DATA.t / DATA.t.max())
    expected = jc.glm("k ~ since", data, "poisson", offset="log(exposure)").predict()[LATE.index]
    for fit in (
        jc.glm("k ~ since(year)", DATA, "poisson", offset="log(relative(t))"),
        jc.glm("k ~ since(year) + offset(log(relative(t)))", DATA, "poisson"),
    ):
        assert_allclose(pickle.loads(pickle.dumps(fit)).predict(LATE), expected)
        with pytest.raises(ValueError, match=r"relative.*depends on the other rows"):
            fit.predict(LATE.assign(t=10.0))
    for model in (jc.ordinal, jc.multinomial):
        expected = model("grade ~ since", DATA).predict(LATE)
        assert_allclose(model("grade ~ since(year)", DATA).predict(LATE), expected)


def test_rows_that_the_fit_dropped():
    data = DATA.assign(k=DATA.k.mask(DATA.index < 5))
    expected = jc.glm("k ~ since", data, "poisson").predict()
    assert_allclose(jc.glm("k ~ since(year)", data, "poisson").predict(), expected)
    data.loc[0, "year"] = 1990
    found = jc.glm("k ~ since(year)", data, "poisson").predict()
    assert_allclose(found[5:], expected[5:])
    assert np.isnan(found[0])


def test_weights_keep_the_values_by_which_their_rows_were_chosen():
    prepared = prepare("k", {"mean": "x"}, DATA, weights="since(year)")
    assert_allclose(prepared.weights, DATA.since[DATA.since > 0])


def test_sampling_weights_do_not_move_a_centre():
    found = columns("center(x)", weights=DATA.k + 1, frequencies=False)
    assert_allclose(found[:, 1], DATA.x - DATA.x.mean())


def test_streams():
    batches = [DATA[DATA.year == year] for year in range(2015, 2021)]
    expected = jc.glm("k ~ since", DATA, "poisson", weights="since + 1").params
    fit = jc.stream.glm("k ~ since(year)", batches, "poisson", weights="since(year) + 1")
    assert_allclose(fit.params, expected, 1e-6)
    for options in ({"offset": "year.rank()"}, {"weights": "year.groupby(g).transform('size')"}):
        with pytest.raises(ValueError, match="depends on the other rows"):
            jc.stream.glm("k ~ x", batches, "poisson", **options)
    with pytest.raises(ValueError, match="depends on the other rows"):
        jc.stream.glm("relative(year - 2000) ~ x", batches, "gaussian")


def test_a_helper_keeps_the_variables_that_it_saw_in_the_fit(monkeypatch):
    def capped(v):
        return np.minimum(v, cap)

    cap = 100.0
    prepared = prepare(None, {"mean": "0 + twice_hinge(x) + capped(t)"}, DATA)
    monkeypatch.setitem(globals(), "KNOT", 1.0)
    cap = 200.0
    assert_allclose(prepared.encode({"x": [1.5], "t": [150.0]})[0]["mean"].dense(), [[3, 100]])


def test_an_object_that_changed_since_the_fit_is_refused():
    class Settings:
        knot = 0.0

    prepared = prepare(None, {"mean": "np.maximum(x, Settings.knot)"}, DATA)
    Settings.knot = 1.0
    with pytest.raises(ValueError, match="has changed since"):
        prepared.encode(LATE)


@pytest.mark.parametrize(
    "term",
    [
        "log(t) + I(x**2 - x.mean()) + np.where(x > 0, t, 0) + special.expit(x) + abs(x)",
        "poly(x, 2) + ns(t, df=3) + C(g, Treatment('b')) + pd.cut(x, [-9, 0, 9])",
        "g.isin(['a']) + date.dt.month + x.clip(0, np.pi) + I((x > 0).astype(int))",
    ],
)
def test_code_that_works_row_by_row_needs_no_rows_of_the_fit(term):
    prepared = prepare(None, {"mean": term}, DATA)
    assert [e.text for e in prepared._formulas[0].expressions if e.fitted_rows is not None] == []
    assert_allclose(columns("special.expit(x)", LATE)[:, 1], special.expit(LATE.x))


def test_a_logarithm_takes_a_base():
    data = DATA.assign(base=3.0)
    found = columns("0 + log(t, 2) + log(t, base=10) + np.log(t, base) + log(t, base=base)", data=data)
    assert_allclose(found, np.log(DATA[["t"]].to_numpy()) / np.log([2, 10, 3, 3]))
    assert columns("0 + np.floor(log(t, 10))", data={"t": [1000.0]}).item() == 3


@pytest.mark.parametrize(
    "term", ["exp(x, t)", "log2(t, 2)", "np.maximum(x, t, k)", "sqrt(t, out=x)", "log(t, 2, base=2)"]
)
def test_no_argument_is_taken_for_an_output(term):
    with pytest.raises(ValueError, match=r"takes (one argument|2 arguments)"):
        columns(term)


@pytest.mark.parametrize("term", ["I(x.fillna(0))", "np.nan_to_num(x)", "x + I(x.isna())", "pd.notnull(x)"])
def test_code_for_missing_values_is_refused_where_their_rows_would_be_dropped(term):
    gaps = DATA.assign(x=DATA.x.mask(DATA.x > 1))
    with pytest.raises(ValueError, match="would never see the missing values of 'x'"):
        jc.glm(f"year ~ {term}", gaps, "gaussian")
    with pytest.raises(ValueError, match="would never see the missing values of 'x'"):
        jc.glm("year ~ I(x.fillna(0))", DATA, "gaussian").predict(gaps)


def test_transforms_count_frequencies_too_many_to_expand():
    weights = np.where(DATA.x > 0, 10**9, 10**7)
    design = prepare("year", {"mean": "0 + center(x)"}, DATA, weights=weights).designs["mean"]
    assert_allclose(design.dense()[:, 0], DATA.x - np.average(DATA.x, weights=weights), atol=1e-5)


def test_a_starred_argument():
    limits = (-1, 1)  # noqa: F841
    found = prepare("year", {"mean": "0 + np.clip(x, *limits)"}, DATA).designs["mean"].dense()
    assert_allclose(found[:, 0], DATA.x.clip(-1, 1))


def test_the_rows_of_a_matrix_of_contrasts_are_matched_by_their_labels():
    backwards = pd.DataFrame([[0.0, 1.0], [1.0, 0.0], [0.0, 0.0]], index=["c", "b", "a"])
    means = DATA.groupby("g").x.mean().to_numpy()
    assert_allclose(
        jc.glm("x ~ C(g, backwards)", DATA, "gaussian").params, [means[0], *(means[1:] - means[0])]
    )
    backwards.index = ["c", "b", "z"]
    with pytest.raises(ValueError, match="are labelled"):
        jc.glm("x ~ C(g, backwards)", DATA, "gaussian")


def test_categories_that_capitals_have_ordered_are_refused():
    answers = pd.Series(["Yes", "no", "no"], dtype="category")
    with pytest.raises(ValueError, match="sort by capitals"):
        jc.glm("y ~ 1", {"y": answers})
    assert_allclose(jc.glm("y ~ 1", {"y": answers.cat.as_ordered()}).params, np.log(2))
