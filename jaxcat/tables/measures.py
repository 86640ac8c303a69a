"""Measures of association in arrays of counts whose last two axes are the rows and the columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcat.inference.results import TestResult, chi_square_test, critical_value


@dataclass(frozen=True)
class Estimate:
    """A measure of association in a table, with its interval. `float()` gives the estimate.

    Attributes
    ----------
    name : str
        What is measured, and which levels it compares.
    estimate, se : float
        The estimate and its standard error, which for a ratio is that of its logarithm.
    lower, upper, level : float
        The ends of the interval, and its confidence level.
    """

    name: str
    estimate: Any
    se: Any
    lower: Any
    upper: Any
    level: float

    def conf_int(self) -> tuple[Any, Any]:
        """The interval, as the pair `(lower, upper)`."""
        return self.lower, self.upper

    def __float__(self) -> float:
        return float(self.estimate)

    def __repr__(self) -> str:
        return (
            f"{self.name}: {self.estimate:.4g} "
            f"({100 * self.level:g}% interval {self.lower:.4g} to {self.upper:.4g})"
        )


def corrected(counts: np.ndarray, correction: float) -> np.ndarray:
    """The counts plus `correction`, for which True stands for one half."""
    if not 0 <= correction < np.inf:
        raise ValueError(f"correction must be True, or a number to add to each cell, not {correction!r}.")
    return counts + (0.5 if isinstance(correction, bool | np.bool_) and correction else correction)


@np.errstate(all="ignore")
def ratio(name: str, log: Any, se: Any, alpha: float) -> Estimate:
    """The Wald interval on the log scale. It is (0, inf) where a count is zero, and NaN if `se` is no use."""
    half = critical_value(alpha) * np.where(se > 0, se, np.nan)
    open_ended = np.isinf(half) & ~np.isnan(log)
    lower, upper = (
        np.where(open_ended, 0.0, np.exp(log - half)),
        np.where(open_ended, np.inf, np.exp(log + half)),
    )
    return Estimate(name, np.exp(log)[()], se, lower[()], upper[()], 1 - alpha)


@np.errstate(all="ignore")
def risks(events: np.ndarray, others: np.ndarray, alpha: float) -> Estimate:
    """Proportions with Wilson's score interval."""
    n, z = events + others, critical_value(alpha)
    centre, half = (events + z**2 / 2) / (n + z**2), z * np.sqrt(events * others / n + z**2 / 4) / (n + z**2)
    lower, upper = np.clip(centre - half, 0, 1), np.clip(centre + half, 0, 1)
    return Estimate("Risk", events / n, np.sqrt(events * others / n) / n, lower, upper, 1 - alpha)


@np.errstate(all="ignore")
def odds(events: np.ndarray, others: np.ndarray, alpha: float) -> Estimate:
    return ratio("Odds", np.log(events / others), np.sqrt(1 / events + 1 / others), alpha)


def risk_difference(name: str, counts: np.ndarray, alpha: float, method: str) -> Estimate:
    risk = risks(counts[:, 0], counts[:, 1], alpha)
    difference, se = risk.estimate[0] - risk.estimate[1], np.hypot(*risk.se)
    if method == "wald":
        below = above = critical_value(alpha) * se if se > 0 else np.nan
    elif method == "newcombe":
        down, up = risk.estimate - risk.lower, risk.upper - risk.estimate
        below, above = np.hypot(down[0], up[1]), np.hypot(up[0], down[1])
    else:
        raise ValueError(f'method must be "wald" or "newcombe", not {method!r}.')
    return Estimate(name, difference, se, difference - below, difference + above, 1 - alpha)


@np.errstate(all="ignore")
def relative_risk(name: str, counts: np.ndarray, alpha: float) -> Estimate:
    (events, others), n = counts.T, counts.sum(axis=1)
    risk = events / n
    return ratio(name, np.log(risk[0] / risk[1]), np.sqrt((others / events / n).sum()), alpha)


def coefficient(name: str, value: float, se: float, alpha: float) -> Estimate:
    """A measure that lies from -1 to 1, with its Wald interval cut there. That is NaN if `se` is 0."""
    half = critical_value(alpha) * se if se > 1e-15 else np.nan
    lower, upper = np.clip([value - half, value + half], min(value, -1), 1).tolist()
    return Estimate(name, float(value), float(se), lower, upper, 1 - alpha)


def quadratic_form(gap: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """`gap' covariance^-1 gap` by a generalised inverse, and the rank, which is its degrees of freedom."""
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    solved, _, rank, _ = np.linalg.lstsq(covariance / scale / scale[:, None], gap / scale, rcond=1e-10)
    return float(solved @ (gap / scale)), int(rank)


def local(values: np.ndarray, sign: float) -> np.ndarray:
    """For each 2 x 2 block of neighbours, its diagonal plus `sign` times its other two entries."""
    return values[..., :-1, :-1] + values[..., 1:, 1:] + sign * (values[..., :-1, 1:] + values[..., 1:, :-1])


@np.errstate(all="ignore")
def local_odds_ratios(counts: np.ndarray, alpha: float) -> Estimate:
    return ratio("Odds ratio", local(np.log(counts), -1), np.sqrt(local(1 / counts, 1)), alpha)


@np.errstate(all="ignore")
def g2(counts: np.ndarray, fitted: np.ndarray) -> float:
    """`2 sum(n log(n / m) - n + m)`, in a form that keeps its digits for large counts."""
    gap = counts - fitted
    log = np.where(np.abs(gap) < fitted / 2, np.log1p(gap / fitted), np.log(counts / fitted))
    return max(2 * float((np.where(counts > 0, counts * log, 0.0) - gap).sum()), 0.0)


@np.errstate(all="ignore")
def pearson_residuals(counts: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.where(fitted > 0, (counts - fitted) / np.sqrt(fitted), 0.0)


def fit_test(name: str, statistic: float, df: int) -> TestResult:
    """The test against the saturated model. A model with no df left fits exactly, with p = 1."""
    return chi_square_test(name, statistic, df) if df else TestResult(name, 0.0, 0, 1.0)
