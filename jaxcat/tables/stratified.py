"""Association within strata, for counts that are strata by rows by columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.tables.measures import Estimate, local_odds_ratios, quadratic_form, ratio


@dataclass(frozen=True)
class MantelHaenszel:
    """The Cochran-Mantel-Haenszel test of conditional independence.

    Attributes
    ----------
    statistic, df, pvalue : float
        The chi-square statistic, its degrees of freedom and its p-value.
    odds_ratio : Estimate or None
        The common odds ratio of 2 x 2 strata, with the interval of Robins, Breslow and Greenland.
    name : str
        What was tested, with any scores.
    """

    statistic: float
    df: int
    pvalue: float
    odds_ratio: Estimate | None
    name: str = "Cochran-Mantel-Haenszel test"

    def __repr__(self) -> str:
        test = f"{self.name}: {self.statistic:.4g} on {self.df} df, p = {self.pvalue:.4g}"
        return test if self.odds_ratio is None else f"{test}\n{self.odds_ratio!r}"


@dataclass(frozen=True)
class Simpson:
    """The marginal odds ratio beside the partial ones.

    Attributes
    ----------
    marginal : Estimate
        The odds ratio when the strata are summed.
    partial : DataFrame
        The odds ratio in each stratum.
    common : Estimate
        Their Mantel-Haenszel summary.
    paradox : bool
        Whether every stratum that shows a direction shows the one opposite to the margin.
    """

    marginal: Estimate
    partial: Any
    common: Estimate
    paradox: bool

    def __repr__(self) -> str:
        if self.paradox:
            verdict = "Simpson's paradox: the margin and the strata point in opposite directions."
        else:
            verdict = "No Simpson's paradox: the strata do not all oppose the margin."
        return f"{verdict}\n{self.marginal!r}\n{self.common!r}\n{self.partial.to_string()}"


def informative(counts: np.ndarray) -> np.ndarray:
    """The strata in which both variables vary. The others say nothing about their association."""
    varies = ((counts.sum(axis=1) > 0).sum(axis=1) > 1) & ((counts.sum(axis=2) > 0).sum(axis=1) > 1)
    if not varies.any():
        raise ValueError("In no stratum do both variables vary. Stratify by fewer variables or levels.")
    return counts[varies]


@np.errstate(all="ignore")
def common_odds_ratio(counts: np.ndarray, alpha: float) -> Estimate:
    """Mantel and Haenszel's estimate, with the variance of Robins, Breslow and Greenland."""
    a, b, c, d = informative(counts).reshape(-1, 4).T
    n = a + b + c + d
    p, q, r, s = (a + d) / n, (b + c) / n, a * d / n, b * c / n
    top, bottom = r.sum(), s.sum()
    variance = (p @ r / top**2 + (p @ s + q @ r) / (top * bottom) + q @ s / bottom**2) / 2
    se = np.sqrt(variance) if top * bottom > 0 else np.inf
    return ratio("Common odds ratio", np.log(top / bottom), se, alpha)


def _contrasts(size: int, scores: np.ndarray | None) -> np.ndarray:
    """Levels by what is compared: the scores of an ordered variable, or else each level but the last."""
    return np.eye(size)[:, :-1] if scores is None else (scores - scores.mean())[:, None]


def _covariances(shares: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """The covariance of the `contrasts` of one case, in each stratum."""
    centred = contrasts - (shares @ contrasts)[:, None]
    return centred.transpose(0, 2, 1) @ (shares[:, :, None] * centred)


def mantel_haenszel(
    name: str, counts: np.ndarray, scores: Sequence[np.ndarray | None], alpha: float, continuity: bool
) -> MantelHaenszel:
    """The test from each stratum's hypergeometric moments. The rows and the columns may have `scores`."""
    counts, square = informative(counts), counts.shape[1:] == (2, 2)
    n = counts.sum(axis=(1, 2))
    if (n <= 1).any():
        raise ValueError("A stratum's counts add up to 1 or less. The test needs counts, not proportions.")
    if continuity and not square:
        raise ValueError("The continuity correction is for 2 x 2 strata only. Leave it off.")
    rows, columns = counts.sum(axis=2) / n[:, None], counts.sum(axis=1) / n[:, None]
    # Two levels have the same test under any scores, and the continuity correction needs unit steps.
    down, across = map(_contrasts, counts.shape[1:], (None, None) if square else scores)
    gap = (down.T @ (counts.sum(axis=0) - (rows.T * n) @ columns) @ across).ravel()
    if len(gap) > 2_500:
        raise ValueError(f"The test would have {len(gap):,} df, and the limit is 2,500. Merge some levels.")
    u, v = _covariances(rows, down), _covariances(columns, across)
    covariance = np.einsum("s,sik,sjl->ijkl", n * n / (n - 1), u, v, optimize=True).reshape(len(gap), -1)
    if continuity and abs(gap[0]) >= 0.5:
        gap = np.abs(gap) - 0.5
    test = chi_square_test(name, *quadratic_form(gap, covariance))
    common = common_odds_ratio(counts, alpha) if square else None
    return MantelHaenszel(test.statistic, int(test.df), test.pvalue, common, name)


def _woolf(counts: np.ndarray) -> float:
    each = local_odds_ratios(counts + 0.5 * (counts == 0).any(), 0.05)
    logs, weights = np.log(each.estimate).ravel(), each.se.ravel() ** -2
    return weights @ (logs - np.average(logs, weights=weights)) ** 2


def _breslow_day(counts: np.ndarray, tarone: bool) -> float:
    common = float(common_odds_ratio(counts, 0.05))
    if not 0 < common < np.inf:  # every stratum has that same ratio
        return 0.0
    if common > 1:  # below one, the root that follows has no cancellation
        counts, common = counts[:, ::-1], 1 / common
    counts = np.where((counts[:, 0, 0] > counts[:, 1, 1])[:, None, None], counts[:, ::-1, ::-1], counts)
    a, b, c, d = counts.reshape(-1, 4).T
    linear, constant = d - a + common * (2 * a + b + c), common * (a + b) * (a + c)
    fitted = 2 * constant / (linear + np.sqrt(linear**2 + 4 * (1 - common) * constant))
    gap = a - fitted
    variance = 1 / (1 / fitted + 1 / (b + gap) + 1 / (c + gap) + 1 / (d - gap))
    return (gap**2 / variance).sum() - tarone * gap.sum() ** 2 / variance.sum()


def homogeneity_test(counts: np.ndarray, method: str) -> TestResult:
    titles = {"breslow-day": "Breslow-Day", "tarone": "Breslow-Day-Tarone", "woolf": "Woolf"}
    if method not in titles:
        raise ValueError(f'method must be "breslow-day", "tarone" or "woolf", not {method!r}.')
    if len(counts := informative(counts)) < 2:
        raise ValueError("Both variables vary in one stratum only, so there are no odds ratios to compare.")
    statistic = _woolf(counts) if method == "woolf" else _breslow_day(counts, method == "tarone")
    return chi_square_test(f"{titles[method]} test of equal odds ratios", statistic, len(counts) - 1)
