"""Tests and intervals that condition on the margins of a two-way table."""

import numpy as np
from scipy.special import betainc, gammaln

from jaxcat.inference.results import TestResult, critical_value
from jaxcat.tables.measures import Estimate

DRAWS = 100_000
_MAX_PATHS = 2_000_000


class ExactTest(TestResult):
    """A test whose `statistic` has no degrees of freedom."""

    def __repr__(self) -> str:
        return f"{self.name}: p = {self.pvalue:.4g}"


def _whole(counts: np.ndarray) -> np.ndarray:
    if (counts % 1).any():
        raise ValueError("Exact inference needs whole counts, but the table holds fractions.")
    if counts.sum() > 2e9:
        raise ValueError(
            f"Exact inference is limited to a total of 2,000,000,000, and the table has {counts.sum():,.0f}. "
            "Use the large-sample methods."
        )
    return counts.astype(np.int64)


def _all_tables(rows: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
    """`sum(log n!)` of every table with these margins, or None if they are too many."""
    left, logs = rows[None], np.zeros(1)
    for total in columns[:-1]:
        needed = np.full(len(left), total)
        for i in range(len(rows)):
            low = np.maximum(needed - left[:, i + 1 :].sum(axis=1), 0)
            choices = np.minimum(needed, left[:, i]) - low + 1
            if choices.sum() * len(rows) > 4 * _MAX_PATHS:
                return None
            parent = np.repeat(np.arange(len(left)), choices)
            cell = np.arange(len(parent)) - (np.cumsum(choices) - choices - low)[parent]
            left, needed, logs = left[parent], needed[parent] - cell, logs[parent] + gammaln(cell + 1)
            left[:, i] -= cell
    return logs + gammaln(left + 1).sum(axis=1)


def fisher_exact(counts: np.ndarray, alternative: str) -> TestResult:
    """The statistic is the sample odds ratio of a 2 x 2 table, and else the probability of the table."""
    from scipy import stats

    counts, name = _whole(counts), "Fisher's exact test"
    if counts.shape == (2, 2):
        result = stats.fisher_exact(counts, alternative)
        return ExactTest(name, float(result.statistic), np.nan, float(result.pvalue))
    if alternative != "two-sided":
        raise ValueError('Only a 2 x 2 table has a one-sided test. Use alternative="two-sided".')
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return ExactTest(name, 1.0, np.nan, 1.0)
    counts = counts.T if counts.shape[0] > counts.shape[1] else counts
    rows, columns = np.sort(counts.sum(axis=1)), np.sort(counts.sum(axis=0))
    constant = gammaln(rows + 1).sum() + gammaln(columns + 1).sum() - gammaln(rows.sum() + 1)
    seen = gammaln(counts + 1).sum()
    bar = seen - 1e-7 - 1e-14 * seen  # tables as probable as ours count, whatever the rounding
    if (logs := _all_tables(rows, columns)) is not None:
        pvalue = np.exp(constant - logs[logs >= bar]).sum()
    else:
        law, rng = stats.random_table(rows, columns), np.random.default_rng(0)
        batches = np.array_split(np.arange(DRAWS), 1 + DRAWS * counts.size // _MAX_PATHS)
        drawn = (law.rvs(len(batch), random_state=rng) for batch in batches)
        extreme = sum((gammaln(tables + 1).sum(axis=(1, 2)) >= bar).sum() for tables in drawn)
        name, pvalue = f"Fisher's test, simulated from {DRAWS:,} tables", (1 + extreme) / (1 + DRAWS)
    return ExactTest(name, float(np.exp(constant - seen)), np.nan, min(float(pvalue), 1.0))


def exact_mcnemar(counts: np.ndarray) -> TestResult:
    """The two-sided sign test of the pairs that differ. The statistic is the rarer kind's count."""
    fewer, more = sorted(_whole(counts)[[0, 1], [1, 0]].tolist())
    pvalue = 1.0 if fewer == more else min(2 * float(betainc(more, fewer + 1, 0.5)), 1.0)
    return ExactTest("McNemar's exact test", float(fewer), np.nan, pvalue)


def exact_odds_ratio(name: str, counts: np.ndarray, alpha: float) -> Estimate:
    """The conditional maximum-likelihood estimate, with the interval that inverts Fisher's test."""
    from scipy.stats.contingency import odds_ratio

    critical_value(alpha)  # refuses a level outside (0, 1)
    result = odds_ratio(_whole(counts))
    lower, upper = result.confidence_interval(1 - alpha)
    return Estimate(name, float(result.statistic), np.nan, float(lower), float(upper), 1 - alpha)
