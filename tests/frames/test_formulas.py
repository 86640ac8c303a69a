"""Formulas give formulaic's columns, without its traps."""

import itertools
import math

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcat.engine.design import own_slots
from jaxcat.errors import AliasedWarning
from jaxcat.frames.design import patterns
from jaxcat.frames.patterns import first_rows
from jaxcat.frames.prepare import prepare, split_formula


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"y": rng.integers(0, 2, n), "x": rng.uniform(1, 2, n), "z": rng.normal(size=n)})
    frame["k"] = rng.integers(1, 5, n)
    for name, count in {"a": 2, "g": 3, "h": 7, "m": 40}.items():
        frame[name] = np.array([f"{name}{i}" for i in range(count)])[rng.integers(0, count, n)]
    return frame


DF = sample(400)
LARGE = sample(20_000)


def design(formula, data=DF, **options):
    return prepare(None, {"mean": formula}, data, **options).designs["mean"]


def cube(x):
    return x**3


FORMULAS = [
    "1",
    "x + z",
    "g + x",
    "0 + g + h",
    "g*h + m",
    "x + a + g + h + m",
    "a + g + h + m - 1",
    "g:h",
    "0 + g:h + x",
    "m/x + a:z",
    "(a + g + h)**2",
    "a:g:h + x:g",
    "C(g, Sum)*C(h, contr.sum) + m",
    "C(m, Sum) + x:C(h, Helmert) + C(k, contr.poly)",
    "C(g, Treatment('g1'))*x + C(h, contr.SAS) + m",
    "C(g, levels=['g2', 'g0', 'g1']) + C(k)*m",
    "C(g, [[1, 0], [0, 2], [-1, -1]]) + m",
    "np.log(x) + log(x + 1):g + I(x * z) + {x / 2}",
    "poly(x, 2):h + center(z) + scale(x) + m",
    "h:bs(x, df=4):g",
    "0 + bs(z, df=5, include_intercept=True)",
    "bs(z, df=5, include_intercept=True) + g",
    "cr(x, df=4) + poly(z, 2, raw=True)",
]


@pytest.mark.parametrize("data", [DF, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_columns_are_formulaics(formula, data):
    expected = formulaic.model_matrix(formula, data)
    prepared = prepare(None, {"mean": formula}, data)
    found, x = prepared.designs["mean"], expected.to_numpy(float)
    assert found.names == tuple(expected.columns)
    assert_allclose(found.dense(), x, atol=1e-12)
    assert list(found.terms.values()) == [tuple(at) for at in expected.model_spec.term_indices.values()]
    if found.constant is not None:
        assert_allclose(x @ found.constant, 1)
    rows = np.array([17, 3, 3, 250])
    assert_allclose(found.take(rows).dense(), x[rows], atol=1e-12)
    assert_allclose(prepared.encode(data.iloc[rows])[0]["mean"].dense(), x[rows], atol=1e-12)
    assert_allclose(prepared.encode(prepared.frame())[0]["mean"].dense(), x, atol=1e-12)
    assert_allclose(found.without_intercept().dense(), x[:, int("Intercept" in found.names) :], atol=1e-12)
    beta = np.linspace(-1, 1, x.shape[1])
    terms = found.engine_terms(np.arange(len(beta))[:, None])
    assert_allclose(sum(t.block.matvec(np, beta[t.index])[0] for t in terms), x @ beta, atol=1e-10)
    pattern = found.patterns()
    assert_array_equal(pattern, pd.factorize(np.array([row.tobytes() for row in x + 0.0], object))[0])
    assert_array_equal(first_rows(pattern), np.unique(pattern, return_index=True)[1])


def test_any_set_of_terms_follows_formulaics_rank_rule():
    rng = np.random.default_rng(1)
    terms = [":".join(c) for size in (1, 2, 3) for c in itertools.permutations("aghx", size)]
    for _ in range(30):
        formula = " + ".join([str(rng.integers(2)), *rng.choice(terms, 4)])
        expected = formulaic.model_matrix(formula, DF)
        assert design(formula).names == tuple(expected.columns), formula
        assert_allclose(design(formula).dense(), expected.to_numpy(float))


def test_large_factors_stay_codes_and_small_ones_share_a_block():
    data = sample(100_000)
    blocks = [block for block, _ in design("x + z + g + h + m", data).blocks]
    assert sorted((block.codes is None, block.width) for block in blocks)[-1][0]
    assert len(blocks) <= 3 and max(block.depth for block in blocks) <= 5
    only = design("a + g + h + m", data)
    assert only.all_categorical and all(block.values is None for block, _ in only.blocks)
    assert len(design("x + g + m").blocks) == 1 and not design("x + g").all_categorical


def test_terms_factors_and_variables():
    found = design("x*g + C(k)")
    assert found.terms == {"Intercept": (0,), "x": (1,), "g": (2, 3), "C(k)": (4, 5, 6), "x:g": (7, 8)}
    assert found.factors["x:g"] == {"x", "g"} and not found.factors["Intercept"]
    assert found.variables == {"x": None, "g": ("g0", "g1", "g2"), "k": (1, 2, 3, 4)}
    assert found.without_intercept().terms["g"] == (1, 2) and found.without_intercept().constant is None
    assert_array_equal(design("0 + x + g").constant, [0, 1, 1, 1])
    assert design("0 + x").constant is None


def test_engine_terms_with_pick_stack_the_sets():
    found = design("x + m + h", LARGE)
    index = np.arange(2 * len(found.names)).reshape(2, -1, 1)
    for term, (_, at) in zip(found.engine_terms(index, own_slots([1]), [0, 1]), found.blocks, strict=True):
        assert_array_equal(term.index[:, 0], np.r_[at, at + len(found.names)])


def test_patterns_of_several_designs_and_columns():
    found = patterns([design("g"), design("a")], [DF.y, None, DF[["k", "k"]]])
    assert_array_equal(found, DF.groupby(["g", "a", "y", "k"], sort=False).ngroup())
    wide = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (50, 70)).astype(bool)).add_prefix("b")
    assert_array_equal(design(".", pd.concat([wide, wide])).patterns(), np.tile(np.arange(50), 2))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x**2", DF.x**2),
        ("x^2", DF.x**2),
        ("x**0.5", DF.x**0.5),
        ("log(x)**2", np.log(DF.x) ** 2),
        ("I((k - 1)^2)", (DF.k - 1) ** 2),
        ("I(x^(1/2) + 1)", DF.x**0.5 + 1),
        ("I((k * 10**7)**3)", (DF.k * 1e7) ** 3),
        ("I(k & 1)", DF.k % 2),
        ("g.isin(['g0', 'g2'])", DF.g != "g1"),
        ("I(x > 1.5)", DF.x > 1.5),
        ("np.where(g == 'g1', x, 0)", DF.x * (DF.g == "g1")),
        ("I(-(x > 1.5) + (z > 0) + (k > 2))", 1 * (DF.z > 0) + 1 * (DF.k > 2) - 1 * (DF.x > 1.5)),
        ("I((z > 0) + (k > 2))", 1 * (DF.z > 0) + 1 * (DF.k > 2)),
        ("cube(x)", DF.x**3),
        ("sqrt(abs(z))", DF.z.abs() ** 0.5),
    ],
)
def test_arithmetic(formula, expected):
    assert_allclose(design(formula).dense()[:, 1], expected.astype(float))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("(x - 1)**2", r"I\("),
        ("x**-1", r"I\("),
        ("x*x", r"I\(x\*\*2\)"),
        ("2:x", r"I\("),
        ("g**2", "'g' holds text"),
        ("log(g)", "'g' holds text"),
        ("x + (1 | g)", "Random effects are written in brackets"),
        ("x +", "cannot be read"),
        ("log(x", "cannot be read"),
        ("y ~ x", "no response"),
        ("xx", "no column 'xx'. Did you mean 'x'"),
        ("log(X)", "no column 'X'. Did you mean 'x'"),
        ("log(formula)", "no column 'formula'"),
        (". - mm", "no column 'mm'"),
        ("lug(x)", "'lug', which is not defined"),
        ("log(k - 1)", r"'log\(k - 1\)' is infinite.*k = 1"),
        ("log(z)", r"'log\(z\)' is infinite or not a number"),
        ("pd.cut(x, [1, 1.5])", "not a number"),
        ("x.sort_values()", "reorders"),
        ("np.diff(x)", "399 values for 400 rows"),
        ("log(DF.x)", "outside the data"),
        ("C(g, Treatment('g9'))", "do not suit its levels 'g0'"),
        ("C(g, levels=['g0', 'g1'])", "'g2', which are not among"),
        ("x + offset(z)", "no offset"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        design(formula)


def test_split_formula():
    assert split_formula("`a~b` ~ I(~c)") == ("`a~b`", "I(~c)")
    assert split_formula("~ g") == split_formula("g") == (None, "g")
    with pytest.raises(ValueError, match="more than one"):
        split_formula("a ~ b ~ c")


def test_awkward_names():
    names = {
        "x": "Größe in m",
        "z": "Sepal.Length",
        "g": "class",
        "k": "C",
        "y": "the y",
        "a": "µ",
        "h": "it's",
    }
    data = DF.rename(columns=names).assign(log=DF.x, Sum=DF.z)
    formula = "`Größe in m`**2 + exp(Sepal.Length) + C(`class`, Sum) + C(C) + log(`log`) + C(µ) + C(`it's`)"
    found = prepare("`the y`", {"mean": formula + " + Sepal.Length + `class`:Q('Größe in m')"}, data)
    plain = "I(x**2) + exp(z) + C(g, Sum) + C(k) + log(x) + C(a) + C(h) + z + g:x"
    assert_allclose(found.designs["mean"].dense(), formulaic.model_matrix(plain, DF).to_numpy(float))
    assert found.response.name == "the y" and "C(`class`, Sum)[S.g0]" in found.designs["mean"].names
    assert design("`class` + `Größe in m`", data).names[1:] == ("class[T.g1]", "class[T.g2]", "Größe in m")


def test_dot_is_every_column_without_another_role():
    data = DF[["y", "x", "k", "z", "a"]].rename(columns={"z": "the z"})
    found = prepare("y", {"mean": "."}, data, weights="k").designs["mean"]
    assert found.names == ("Intercept", "x", "the z", "a[T.a1]")
    assert design(". - `the z` - y - a", data).names == ("Intercept", "x", "k")


def test_callers_names():
    C, log, scale, cut = 3, math.log, 2.0, [1.2, 1.7]
    outside = np.where(np.arange(400) == 0, np.nan, DF.z)
    prepared = prepare(None, {"mean": "C(a) + log(x) + scale(z) + I(x * scale - cut[0]) + outside"}, DF)
    rest = DF[1:]
    expected = [
        rest.a == "a1",
        np.log(rest.x),
        (rest.z - rest.z.mean()) / rest.z.std(),
        2 * rest.x - 1.2,
        rest.z,
    ]
    assert_allclose(prepared.designs["mean"].dense()[:, 1:], np.transpose(expected))
    cut[0] = outside[1] = C * log(scale)
    assert_allclose(
        prepared.encode(rest.assign(outside=rest.z))[0]["mean"].dense()[:, 1:], np.transpose(expected)
    )
    with pytest.raises(ValueError, match="no column 'outside'"):
        prepared.encode(DF)


def test_levels_as_long_as_the_data_are_no_column():
    order = np.array(["c", "a", "b"])
    found = prepare(None, {"mean": "C(g, levels=order)"}, {"g": sorted(order)})
    assert found.designs["mean"].variables == {"g": ("c", "a", "b")}


def test_new_rows_use_the_summaries_of_the_fit():
    prepared = prepare(None, {"mean": "I((x - x.mean()) / np.std(x)) + I(z > z.median())"}, DF)
    assert_allclose(prepared.encode(DF[:3])[0]["mean"].dense(), prepared.designs["mean"].dense()[:3])


@pytest.mark.parametrize("formula", ["standard(x)", "x.rank()", "pd.qcut(x, 3)", "np.cumsum(x)"])
def test_a_transform_across_rows_is_refused_for_new_rows(formula):
    def standard(x):
        return (x - x.mean()) / x.std()

    with pytest.raises(ValueError, match="depends on the other rows"):
        prepare(None, {"mean": formula}, DF).encode(DF[:10])


def test_frequency_weights_equal_expanded_rows():
    formula = "center(x) + scale(z) + poly(x, 2) + bs(z, df=5) + I(x / x.mean())"
    rows = np.repeat(np.arange(400), DF.k)
    assert_allclose(design(formula, weights="k").dense()[rows], design(formula, DF.iloc[rows]).dense())


def test_offset_terms_join_the_offset():
    prepared = prepare("y", {"mean": "g + offset(log(x))"}, DF, columns={"offset": "z"})
    assert prepared.designs["mean"].names == ("Intercept", "g[T.g1]", "g[T.g2]")
    assert_allclose(prepared.columns["offset"], np.log(DF.x) + DF.z)
    assert_allclose(prepared.encode(DF[:4], prepared.specs)[1]["offset"], prepared.columns["offset"][:4])
    assert_allclose(prepared.encode(DF[:4])[1]["offset"], np.log(DF.x[:4]))


def test_a_factor_with_one_level_is_named():
    with pytest.warns(AliasedWarning, match="'g' has one level"):
        assert design("x + g", DF[DF.g == "g1"]).names == ("Intercept", "x")


def test_designs_that_cannot_fit_are_refused_with_their_size():
    ids = LARGE.assign(id=np.arange(20_000), code=lambda d: "id" + d.id.astype(str), j=lambda d: d.id % 400)
    for formula, message in {"C(id)": "20,000 levels", "code": "3.2 GB", "m:C(j)": "16,000 columns"}.items():
        with pytest.raises(ValueError, match=message):
            design(formula, ids)
    with pytest.raises(ValueError, match=r"'code' has 100 levels in 100 rows.*C\(code\)"):
        design("code", ids[:100])
    assert len(design("C(code)", ids[:100]).names) == 100
