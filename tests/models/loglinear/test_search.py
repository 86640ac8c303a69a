"""The model search, and what models mean."""

import warnings

import numpy as np
import pytest
from reference import VALUES, close, load

import jaxcat as jc
from jaxcat.tables.hierarchy import Hierarchy, all_hierarchies

SEARCH = load("tables.json")["search"]
FIVE_WAY = jc.Table(np.reshape(SEARCH["counts"], SEARCH["shape"]))


def test_all_nine_models_of_the_death_penalty():
    table = jc.Table.from_counts(jc.datasets.death_penalty()).marginal("penalty", "victim", "defendant")
    found = jc.loglinear_models(jc.Table(table.counts, list("ABC")))
    assert len(found) == 9 and found.index[0] == "A*B + B*C" and found["aic"].is_monotonic_increasing
    for name, expected in VALUES["death_penalty"]["models"].items():
        row = found.loc[" + ".join(map("*".join, name.split(",")))]
        wanted = [expected[key] for key in ("deviance", "pearson_x2", "df_resid", "aic")]
        close(row[["g2", "x2", "df", "aic", "pvalue"]], [*wanted, expected.get("p", 1)])


@pytest.mark.parametrize(("k", "count"), [(1, 1), (2, 2), (3, 9), (4, 114), (5, 6894)])
def test_number_of_models(k, count):
    assert len(set(all_hierarchies(Hierarchy.of(".", "abcde"[:k])))) == count


@pytest.mark.parametrize(
    ("seed", "options"), [(0, {}), (1, {"fixed": ["a", "b"]}), (2, {"structural_zeros": True})]
)
def test_search_agrees_with_single_fits_on_sparse_tables(seed, options):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1.0, (2, 3, 2, 3))
    if "structural_zeros" in options:
        options = {"structural_zeros": (counts == 0) & (rng.random(counts.shape) < 0.5)}
    for formula, row in jc.loglinear_models(counts, criterion="bic", **options).iloc[::6].iterrows():
        with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
            fit = jc.loglinear(formula, counts, **options)
        close(
            row[["g2", "x2", "df", "aic", "bic"]], [fit.g2, fit.x2, fit.df_resid, fit.aic, fit.bic], atol=1e-8
        )


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_stepwise_ends_where_r_does(criterion):
    fit, expected = jc.loglinear_stepwise(FIVE_WAY, criterion=criterion), SEARCH[criterion]
    assert set(fit.terms) == {"Intercept", *expected["terms"]}
    close([fit.g2, fit.df_resid], [expected["g2"], expected["df"]])
    assert fit.steps[criterion].is_monotonic_decreasing
    close(fit.steps[criterion].iloc[-1], getattr(fit, criterion))


def test_stepwise_respects_its_bounds():
    fit = jc.loglinear_stepwise(
        FIVE_WAY, criterion="bic", direction="backward", max_order=2, fixed=["a", "e"], keep="b*c"
    )
    assert {("a", "e"), ("b", "c"), ("b", "d")} <= set(fit.margins) and max(map(len, fit.margins)) == 2
    assert fit.steps["step"].iloc[1:].str.startswith("-").all()


@pytest.mark.parametrize(
    ("formula", "names", "words"),
    [
        ("a + b + c", "abc", "mutual independence of a, b and c"),
        ("a*c + b", "abc", "joint independence of (a, c) and b"),
        ("a*c + b*c", "abc", "conditional independence of a and b, given c"),
        ("a*b + a*c + b*c", "abc", "homogeneous association: no a:b:c term"),
        ("a*b*c", "abc", "saturated: no independence"),
        ("a*b", "abc", "uniform over c"),
        ("(a + b + c + d)**2", "abcd", "homogeneous association: no 3-way term"),
        (
            "a*b + b*c + c*d + a*d",
            "abcd",
            "conditional independence of b and d, given a and c; "
            "conditional independence of a and c, given b and d",
        ),
    ],
)
def test_meaning(formula, names, words):
    assert Hierarchy.of(formula, list(names)).meaning == words


def test_all_models_of_a_large_table_are_refused():
    with pytest.raises(ValueError, match=r"8 variables has 56,130,437,209,370,320,359,966 .*stepwise"):
        jc.loglinear_models(np.ones((2,) * 8))
