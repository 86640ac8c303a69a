"""`jc.Table`: measures and tests against R and closed forms."""

import itertools

import numpy as np
import pytest
from reference import VALUES, close, load, numbers, same_test
from scipy import optimize

import jaxcat as jc

R = load("tables.json")
DEATH = VALUES["death_penalty"]
PAIRS = {"AC": ("penalty", "defendant"), "AB": ("penalty", "victim"), "BC": ("victim", "defendant")}


def stored(entry, names=None):
    return jc.Table(np.reshape(entry["counts"], entry["shape"]), names)


def dataset(name):
    return jc.Table.from_counts(getattr(jc.datasets, name)())


def check_independence(table, expected):
    same_test(table.pearson_test(), expected["pearson"])
    same_test(table.g2_test(), expected["g2"])
    close(table.expected(), expected["expected"])
    close(table.residuals("pearson"), expected["pearson_residuals"], atol=1e-12)
    close(table.residuals("adjusted"), expected["adjusted_residuals"], atol=1e-12)
    close(table.marginal(table.names[1]), expected["column_totals"])
    close(table.cramers_v(), expected["cramers_v"])


@pytest.mark.parametrize("name", ["soa_patterns", "body_type"])
def test_independence(name):
    check_independence(dataset(name), VALUES[name])


@pytest.mark.parametrize(
    ("name", "pair", "expected"),
    [
        ("aspirin", ("treatment", "infarction"), VALUES["aspirin"]["measures"]),
        ("death_penalty", ("defendant", "penalty"), DEATH["defendant_by_penalty"]),
    ],
)
def test_two_by_two(name, pair, expected):
    table = dataset(name)
    close(table.risks(*pair)["estimate"], expected["risk"])
    close(table.odds(*pair)["estimate"], expected["odds"])
    for key, found in {
        "risk_difference": table.risk_difference(*pair),
        "relative_risk": table.relative_risk(*pair),
        "relative_risk_no_event": table.relative_risk(*pair, event="no"),
        "odds_ratio": table.odds_ratio(*pair),
    }.items():
        estimate, se, interval = expected[key].values()
        close([found.estimate, found.se, *found.conf_int()], [estimate, se, *interval])
    close(table.fisher_exact(*pair).pvalue, expected["fisher_exact_p"])
    check_independence(table.marginal(*pair), expected["independence"])


@pytest.mark.parametrize(
    ("key", "correction"),
    [("odds_ratios", 0), ("odds_ratios_plus_half", 0.5), ("odds_ratios_plus_half", True)],
)
def test_marginal_and_conditional_odds_ratios(key, correction):
    table = dataset("death_penalty")
    for code, pair in PAIRS.items():
        close(table.odds_ratio(*pair, correction=correction).estimate, DEATH[key][code]["marginal"])
        partial = table.conditional_odds_ratios(*pair, correction=correction)["estimate"]
        assert list(partial.index) == list(DEATH[key][code]["partial"])
        close(partial, DEATH[key][code]["partial"])


def test_local_odds_ratios_and_zero_cells():
    found = jc.Table([[1, 2, 3], [4, 0, 6], [7, 8, 9]]).local_odds_ratios()
    close(found["estimate"], [0, np.inf, np.inf, 0])
    assert (found["lower"] == 0).all() and np.isinf(found["upper"]).all()
    found = jc.Table([[1, 2, 3], [4, 5, 6]]).local_odds_ratios()
    close(found["estimate"], [5 / 8, 12 / 15])
    close(found["se"].loc["0/1", "1/2"], np.sqrt(1 / 2 + 1 / 3 + 1 / 5 + 1 / 6))
    assert np.isnan(jc.Table([[0, 5], [0, 7]]).risk_difference().conf_int()).all()


def test_small_sample_intervals():
    close(jc.Table([[3, 1], [1, 3]]).risks().iloc[0][["lower", "upper"]], R["fisher"]["wilson"])
    z2 = 1.959963984540054**2  # with no events, Wilson's interval is (0, z^2 / (n + z^2))
    found = jc.Table([[0, 10], [0, 20]]).risk_difference(method="newcombe")
    close(found.conf_int(), [-z2 / (20 + z2), z2 / (10 + z2)])
    exact = jc.Table([[3, 1], [1, 3]]).odds_ratio(method="exact")
    chances = np.array([1, 16, 36, 16, 1]) * exact.lower ** np.arange(5)
    close(chances[3:].sum() / chances.sum(), 0.025)


def test_mantel_haenszel_and_homogeneity():
    expected, table = R["admissions"], stored(R["admissions"])
    found = table.mantel_haenszel("a", "b")
    same_test(found, expected["cmh"])
    same_test(table.mantel_haenszel(given="c", continuity=True), expected["cmh_corrected"])
    close(
        [found.odds_ratio.estimate, *found.odds_ratio.conf_int()], [expected["common"], *expected["interval"]]
    )
    close(table.homogeneity_test("a", "b", method="woolf").statistic, expected["woolf"])
    same_test(stored(R["hair"]).mantel_haenszel("a", "b"), R["hair"]["cmh"])


@pytest.mark.parametrize("flip", [1, -1])
def test_breslow_day_follows_its_definition(flip):
    counts, common = stored(R["admissions"]).counts[::flip], R["admissions"]["common"] ** flip
    way, gaps, variances = np.array([1, -1, -1, 1]), [], []
    for cells in counts.reshape(4, -1).T:
        ends = 1e-9 - min(cells[[0, 3]]), min(cells[[1, 2]]) - 1e-9
        gaps.append(optimize.brentq(lambda t, x=cells: way @ np.log(x + t * way) - np.log(common), *ends))
        variances.append(1 / (1 / (cells + gaps[-1] * way)).sum())
    statistic, table = (np.square(gaps) / variances).sum(), jc.Table(counts)
    close(table.homogeneity_test("a", "b").statistic, statistic)
    close(
        table.homogeneity_test("a", "b", method="tarone").statistic,
        statistic - sum(gaps) ** 2 / sum(variances),
    )


def test_strata_and_levels_without_information_add_no_df():
    counts = stored(R["admissions"]).counts
    padded = jc.Table(np.dstack([counts, np.zeros((2, 2)), [[1, 0], [0, 0]], [[4, 2], [0, 0]]]))
    same_test(padded.mantel_haenszel("a", "b"), R["admissions"]["cmh"])
    assert padded.homogeneity_test("a", "b").df == 5
    same_test(jc.Table(np.pad(stored(R["hair"]).counts, 1)).mantel_haenszel("a", "b"), R["hair"]["cmh"])
    empty = jc.Table(np.pad(dataset("soa_patterns").counts, 1))
    same_test(empty.pearson_test(), VALUES["soa_patterns"]["pearson"])
    close(empty.cramers_v(), VALUES["soa_patterns"]["cramers_v"])


def test_mutual_independence_of_three_variables():
    table, expected = stored(R["hair"]), R["hair"]["mutual"]
    close(
        [table.g2_test().statistic, table.pearson_test().statistic, table.g2_test().df],
        [expected[k] for k in ("g2", "x2", "df")],
    )
    close(table.residuals("adjusted"), expected["adjusted"], 1e-6)


def test_g2_keeps_its_digits_for_huge_counts():
    n, gap = 1e14, 1e7  # G2 is X2 up to a share of (gap / n)^2
    close(jc.Table([[n + gap, n - gap], [n - gap, n + gap]]).g2_test().statistic, 4 * gap**2 / n, 1e-6)


def test_fisher():
    close(jc.Table([[3, 1], [1, 3]]).fisher_exact(alternative="greater").pvalue, R["fisher"]["tea_greater"])
    close(stored(R["fisher"]["small"]).fisher_exact().pvalue, R["fisher"]["small"]["p"])
    simulated = stored(R["fisher"]["job"]).fisher_exact()
    assert "simulated" in simulated.name
    close(simulated.pvalue, R["fisher"]["job"]["p"], atol=0.005)


def test_simpson():
    table = dataset("death_penalty")
    found = table.simpson("defendant", "penalty")
    assert found.paradox and repr(found).startswith("Simpson's paradox")
    close(found.marginal.estimate, DEATH["odds_ratios"]["AC"]["marginal"])
    close(found.partial["estimate"], numbers(DEATH["odds_ratios"]["AC"]["partial"]))
    assert not table.simpson("victim", "penalty").paradox


@pytest.mark.parametrize(
    "margins", [["ab", "bc", "cd"], ["ab", "bc", "cd", "ad"], ["abc", "d"], ["ab", "ac", "ad"]]
)
def test_collapsibility_agrees_with_summing(margins):
    rng, counts = np.random.default_rng(0), np.ones((2, 2, 2, 2))
    for margin in margins:
        counts = counts * rng.uniform(0.2, 5, [2 if name in margin else 1 for name in "abcd"])
    table = jc.Table(counts)
    for pair in itertools.combinations("abcd", 2):
        rest = [name for name in "abcd" if name not in pair]
        for over in ([rest[0]], [rest[1]], rest):
            before = table.conditional_odds_ratios(*pair)["estimate"]
            after = table.sum_over(over).local_odds_ratios(*pair, [n for n in rest if n not in over])[
                "estimate"
            ]
            same = np.isclose(np.log(before).mean(), np.log(after).mean(), atol=1e-10)
            assert table.collapsible(map(tuple, margins), over, pair) == same


def test_collapsibility_by_variable():
    found = dataset("death_penalty").collapsibility("defendant*victim + victim*penalty")
    assert found["collapsible"].tolist() == found["same_fit"].tolist() == [True, False, True]
    assert found.loc["victim", "distorts"] == ("defendant:penalty",)
