"""Trend and concordance, for counts whose rows, or rows and columns, are in order."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from jaxcat.inference.results import TestResult, two_sided
from jaxcat.tables.measures import Estimate, coefficient


@dataclass(frozen=True, repr=False)
class TrendTest(TestResult):
    """The Cochran-Armitage test.

    Attributes
    ----------
    z : float
        The signed root of `statistic`, which is positive if the share of the event rises with the score.
    """

    z: float = field(kw_only=True)


def cochran_armitage_test(name: str, counts: np.ndarray, scores: np.ndarray, alternative: str) -> TrendTest:
    """`counts` has a row for each score, with the events and all others as its columns."""
    totals = counts.sum(axis=1)
    share = counts[:, 0].sum() / totals.sum()
    if not 0 < share < 1 or not np.ptp(scores[totals > 0]):
        raise ValueError("A trend needs both outcomes, and cases with two or more different scores.")
    centred = scores - np.average(scores, weights=totals)
    z = float(centred @ counts[:, 0] / np.sqrt(share * (1 - share) * (totals @ centred**2)))
    pvalues = {"two-sided": two_sided(np.asarray(z)), "greater": special.ndtr(-z), "less": special.ndtr(z)}
    if alternative not in pvalues:
        raise ValueError(f'alternative must be "two-sided", "greater" or "less", not {alternative!r}.')
    sided = "" if alternative == "two-sided" else ", one-sided"
    return TrendTest(name + sided, z * z, 1, float(pvalues[alternative]), z=z)


def _above_and_left(counts: np.ndarray) -> np.ndarray:
    """For each cell, the total of those in an earlier row and an earlier column."""
    return np.pad(counts.cumsum(axis=0).cumsum(axis=1), (1, 0))[:-1, :-1]


def _concordant(counts: np.ndarray) -> np.ndarray:
    """For each cell, the cases that are lower on both variables, or higher on both."""
    return _above_and_left(counts) + _above_and_left(counts[::-1, ::-1])[::-1, ::-1]


def gamma(name: str, counts: np.ndarray, alpha: float) -> Estimate:
    """Goodman and Kruskal's gamma, with their large-sample variance under multinomial sampling."""
    concordant, discordant = _concordant(counts), _concordant(counts[::-1])[::-1]
    alike, opposed = (counts * concordant).sum(), (counts * discordant).sum()
    if not (pairs := alike + opposed):
        raise ValueError("Gamma needs cases that differ in both variables, but one of them is constant.")
    influence = 4 * (opposed * concordant - alike * discordant) / pairs**2
    return coefficient(name, (alike - opposed) / pairs, np.sqrt((counts * influence**2).sum()), alpha)
