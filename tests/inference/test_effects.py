"""Marginal effects through steps, steep transforms and helpers, and with rows that stand for many units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxcat as jc

RNG = np.random.default_rng(1)
N = 500
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "z": RNG.uniform(1, 2, N),
        "arm": RNG.integers(1, 4, N),
        "age": RNG.integers(40, 80, N),
        "g": RNG.choice(["a", "b", "c"], N),
        "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 300, N), "D"),
        "income": np.where(RNG.random(N) < 0.15, 0, RNG.lognormal(0, 3, N)),
    }
)
DATA["grade"] = np.digitize(DATA.x + DATA.arm / 2 + RNG.logistic(size=N), [0.5, 2])
DATA["y"] = 1 * (DATA.grade > 0)
FIGURES = ["estimate", "se"]


def since(v):
    return v - v.min()


def senior(v):
    return 1.0 * (v >= 65)


def score(v):
    return np.array([0, 0.0, 1.0, 5.0])[v]


def logit_slope(fit, design, design_slope):
    """The average slope of a logit and its standard error, in closed form."""
    b = fit.params.to_numpy()
    p = special.expit(design @ b)
    density, slope = p * (1 - p), design_slope @ b
    gradient = (density @ design_slope + (density * (1 - 2 * p) * slope) @ design) / len(p)
    return [np.mean(density * slope), np.sqrt(gradient @ fit.cov_params().to_numpy() @ gradient)]


@pytest.mark.parametrize(
    ("term", "groups", "labels"),
    [
        ("I(arm == 2)", DATA.arm == 2, ["2 - {1, 3}"]),
        ("I(g == 'b')", DATA.g == "b", ["b - {a, c}"]),
        ("I(age >= 65)", DATA.age >= 65, ["[65, 79] - [40, 64]"]),
        ("senior(age)", DATA.age >= 65, ["[65, 79] - [40, 64]"]),
        ("np.where(age >= 65, 3, 1)", DATA.age >= 65, ["[65, 79] - [40, 64]"]),
        ("np.floor(age / 20)", DATA.age // 20, ["[60, 79] - [40, 59]"]),
        ("pd.cut(age, [0, 50, 60, 99])", np.digitize(DATA.age, [51, 61]), None),
        ("C(since(age) // 10)", DATA.age // 10, None),
        ("np.minimum(arm - 1, 1)", DATA.arm > 1, ["[2, 3] - 1"]),
        ("I(age % 2)", DATA.age % 2, ["{41, 43, 45, ...} - {40, 42, 44, ...}"]),
        ("np.sign(x)", DATA.x > 0, None),
        ("I(1.0 * (income == 0))", DATA.income > 0, None),
    ],
)
def test_steps_give_contrasts(term, groups, labels):
    found, cells = jc.glm(f"y ~ {term}", DATA).marginal_effects(), DATA.y.groupby(groups)
    p, variance = cells.mean().to_numpy(), (cells.var(ddof=0) / cells.size()).to_numpy()
    assert_allclose(found[FIGURES].T, [p[1:] - p[0], np.sqrt(variance[1:] + variance[0])], 1e-7)
    assert labels is None or list(found.contrast) == labels


@pytest.mark.parametrize("model", [jc.ordinal, jc.multinomial])
def test_steps_in_categorical_models(model):
    fit = model("grade ~ x + I(age >= 65)", DATA)
    expected = (fit.predict(DATA.assign(age=70)) - fit.predict(DATA.assign(age=50))).mean()
    assert_allclose(fit.marginal_effects("age").estimate, expected)
    assert_allclose(fit.marginal_contrasts("age").estimate, expected)


def test_steps_that_depend_on_other_variables():
    fit = jc.glm("y ~ I((age >= 65) * (g == 'c') * z) + I(x > z)", DATA)
    expected = (fit.predict(DATA.assign(age=70)) - fit.predict(DATA.assign(age=50))).mean()
    assert_allclose(fit.marginal_effects("age").estimate, [expected])
    with pytest.raises(ValueError, match="'x' has no slope"):
        fit.marginal_effects("x")
    with pytest.warns(jc.FitWarning, match="effect of 'x' is left out"):
        assert list(fit.marginal_effects().term) == ["age", "g", "z"]


@pytest.mark.parametrize("term", ["score(arm)", "arm + arm.map({1: 0, 2: 1, 3: 5})"])
def test_a_table_of_scores_gives_contrasts(term):
    fit = jc.glm(f"y ~ {term}", DATA)
    p = fit.predict({"arm": [1, 2, 3]}).to_numpy()
    assert_allclose(fit.marginal_effects().estimate, p[1:] - p[0])


def test_a_variable_with_only_steps_is_not_held_at_its_mean():
    fit = jc.glm("y ~ x + I(arm == 2)", DATA)
    assert_allclose(fit.marginal_means("mean").estimate, [fit.predict(DATA.assign(x=DATA.x.mean())).mean()])


@pytest.mark.parametrize("unit", [1e-6, 1.0, 3e4, 1e12])
def test_a_slope_through_log1p_in_any_unit(unit):
    x = unit * DATA.income.to_numpy()
    fit = jc.glm("y ~ log1p(income)", DATA.assign(income=x))
    expected = logit_slope(fit, np.c_[np.ones(N), np.log1p(x)], np.c_[np.zeros(N), 1 / (1 + x)])
    assert_allclose(fit.marginal_effects()[FIGURES].iloc[0], expected, 1e-7)


AGE, INCOME, X, ZERO = DATA.age.to_numpy(), DATA.income.to_numpy(), DATA.x.to_numpy(), np.zeros(N)


@pytest.mark.parametrize(
    ("terms", "design", "slope"),
    [
        ("log(income + 1e-9)", [np.log(INCOME + 1e-9)], [1 / (INCOME + 1e-9)]),
        ("np.arcsinh(1e4 * income)", [np.arcsinh(1e4 * INCOME)], [1e4 / np.hypot(1, 1e4 * INCOME)]),
        ("log1p(income) + I(income == 0)", [np.log1p(INCOME), INCOME == 0], [1 / (1 + INCOME), ZERO]),
        ("age + I(age >= 65)", [AGE, AGE >= 65], [ZERO + 1, ZERO]),
        ("age + np.floor(age / 10)", [AGE, AGE // 10], [ZERO + 1, ZERO]),
        ("np.where(age >= 65, age, 0)", [AGE * (AGE >= 65)], [AGE >= 65]),
        ("np.maximum(age, 65)", [np.maximum(AGE, 65)], [(AGE > 65) + (AGE == 65) / 2]),
        ("cos(age - 40)", [np.cos(AGE - 40)], [-np.sin(AGE - 40)]),
        ("I((age - 60)**3)", [(AGE - 60) ** 3], [3 * (AGE - 60) ** 2]),
        ("I((age - 40)**1.5)", [(AGE - 40) ** 1.5], [1.5 * np.sqrt(AGE - 40)]),
        ("since(age)", [AGE - 40], [ZERO + 1]),
        ("x:sin(x):exp(x)", [X * np.sin(X) * np.exp(X)], [np.exp(X) * ((1 + X) * np.sin(X) + X * np.cos(X))]),
    ],
)
def test_slopes_against_closed_forms(terms, design, slope):
    fit = jc.glm(f"y ~ {terms}", DATA)
    expected = logit_slope(fit, np.column_stack([ZERO + 1, *design]), np.column_stack([ZERO, *slope]))
    assert_allclose(fit.marginal_effects()[FIGURES], [expected], 1e-7)


def test_a_spline_at_the_ends_of_its_range():
    spline, cubic = (jc.glm(f"y ~ {term}", DATA) for term in ("bs(age, df=3)", "poly(age, 3)"))
    assert_allclose(spline.marginal_effects()[FIGURES], cubic.marginal_effects()[FIGURES], 1e-7)


def test_a_variable_in_a_term_and_in_an_offset():
    exposed = jc.glm("arm ~ 0 + x + z", DATA, "poisson", offset="log(z)")
    rate = exposed.params["z"] + 1 / DATA.z
    assert_allclose(exposed.marginal_effects("z").estimate, [(rate * exposed.predict()).mean()])


def test_a_fine_staircase_has_no_slope():
    for terms in ("np.round(x, 9)", "z + np.round(log(z), 9)"):
        with pytest.raises(ValueError, match="has no slope"):
            jc.glm(f"y ~ {terms}", DATA).marginal_effects()


def test_a_helper_that_looks_at_all_rows_leaves_other_effects_alone():
    fit = jc.glm("y ~ x * z.rank() + since(age)", DATA, offset="date.rank() / 500")
    data = DATA.assign(rank=DATA.z.rank(), years=DATA.age - 40)
    plain = jc.glm("y ~ x * rank + years", data, offset=DATA.date.rank() / 500)
    found, expected = fit.marginal_effects(["x", "age"]), plain.marginal_effects(["x", "years"])
    assert_allclose(found[FIGURES], expected[FIGURES], 1e-7)
    assert_allclose(fit.marginal_means({"age": 70})[FIGURES], plain.marginal_means({"years": 30})[FIGURES])
    for refused in (fit.marginal_effects, lambda: fit.marginal_means({"age": 30})):
        with pytest.raises(ValueError, match="depends on the other rows"):
            refused()


def test_dates_do_not_block_other_effects():
    fit = jc.glm("y ~ x + date.dt.month", DATA)
    plain = jc.glm("y ~ x + month", DATA.assign(month=DATA.date.dt.month))
    assert_allclose(fit.marginal_effects()[FIGURES], plain.marginal_effects("x")[FIGURES])
    assert_allclose(fit.marginal_means("mean")[FIGURES], plain.marginal_means({"x": DATA.x.mean()})[FIGURES])
    with pytest.raises(ValueError, match="'date' holds dates"):
        fit.marginal_effects("date")


def test_a_date_that_is_asked_for_gives_its_steps():
    found = jc.glm("y ~ I(date >= '2020-06-01')", DATA).marginal_effects("date")
    assert_allclose(found.estimate, np.diff(DATA.y.groupby(DATA.date >= "2020-06-01").mean()))


CELLS = pd.DataFrame(
    {
        "new": [0, 1, 0, 1, 0, 1],
        "dose": [1.0, 2.0, 5.0, 6.0, 3.0, 9.0],
        "s": [90, 78, 2, 6, 11, 5],
        "n": [300, 300, 10, 10, 40, 7],
        "w": [1, 2, 1, 3, 1, 1],
    }
).eval("f = n - s")


def assert_same_averages(fit, expected):
    for ask in (
        lambda f: f.marginal_effects(),
        lambda f: f.marginal_effects("dose", at="mean"),
        lambda f: f.marginal_means(),
        lambda f: f.marginal_contrasts("new", comparison="ratio"),
    ):
        assert_allclose(ask(fit)[FIGURES], ask(expected)[FIGURES], 1e-6)


def one_row_a_trial(weights):
    long = CELLS.melt(["new", "dose", "w"], ["f", "s"])
    long = long.loc[long.index.repeat(long.value * (long.w if weights else 1))]
    return long.assign(y=1 * (long.variable == "s"))


@pytest.mark.parametrize(
    ("response", "options"),
    [("s", {"trials": "n"}), ("cbind(s, f)", {}), ("I(s / n)", {"var_weights": "n"})],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_binomial_averages_count_every_trial(response, options, weights):
    fit = jc.glm(f"{response} ~ new * dose", CELLS, "binomial", weights=weights, **options)
    assert_same_averages(fit, jc.glm("y ~ new * dose", one_row_a_trial(weights)))


@pytest.mark.parametrize("model", [jc.ordinal, jc.multinomial])
def test_averages_count_every_unit_in_a_matrix_of_counts(model):
    fit = model("cbind(f, s) ~ new * dose", CELLS, weights="w")
    assert_same_averages(fit, model("y ~ new * dose", one_row_a_trial("w")))
