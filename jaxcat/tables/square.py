"""Symmetry and agreement, for counts whose rows and columns have the same levels in the same order."""

from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.tables import exact
from jaxcat.tables.measures import Estimate, coefficient, fit_test, quadratic_form
from jaxcat.tables.reading import Levels


def fuller_variable(levels: Levels, row: str, column: str) -> str:
    """The one of two variables that has all levels of the other. Levels are matched by their labels."""
    for name, other in ((row, column), (column, row)):
        if set(levels[other]) <= set(levels[name]):
            return name
    raise ValueError(
        f"This needs two variables with the same levels, but {row!r} has {listed(map(repr, levels[row]))} "
        f"and {column!r} has {listed(map(repr, levels[column]))}. Label them alike, and list all levels "
        f"for both, as in jc.Table(data, {{{row!r}: levels, {column!r}: levels}})."
    )


def mcnemar_test(counts: np.ndarray, method: str, continuity: bool) -> TestResult:
    if method not in ("chi2", "exact"):
        raise ValueError(f'method must be "chi2" or "exact", not {method!r}.')
    if method == "exact":
        if continuity:
            raise ValueError("The exact test needs no continuity correction. Leave it off.")
        return exact.exact_mcnemar(counts)
    gap, discordant = abs(counts[0, 1] - counts[1, 0]), counts[0, 1] + counts[1, 0]
    statistic = max(gap - continuity, 0.0) ** 2 / discordant if discordant else 0.0
    return chi_square_test("McNemar's test", statistic, 1)


def bowker_test(counts: np.ndarray) -> TestResult:
    """A pair of opposite cells that are both empty adds no degree of freedom."""
    totals = np.triu(counts + counts.T, 1)
    statistic = ((counts - counts.T)[totals > 0] ** 2 / totals[totals > 0]).sum()
    return fit_test("Bowker's test of symmetry", statistic, int(np.count_nonzero(totals)))


def stuart_maxwell_test(counts: np.ndarray) -> TestResult:
    """The differences between the margins, over their covariance if the margins are equal."""
    moves = counts - np.diag(counts.diagonal())
    both_ways = moves + moves.T
    covariance = np.diag(both_ways.sum(axis=1)) - both_ways
    statistic, df = quadratic_form(moves.sum(axis=1) - moves.sum(axis=0), covariance)
    return fit_test("Stuart-Maxwell test of marginal homogeneity", statistic, df)


def agreement_weights(kind: str, scores: np.ndarray) -> np.ndarray:
    """One on the diagonal, and falling to zero with the distance between the scores, or with its square."""
    distance = np.abs(np.subtract.outer(scores, scores)) / np.ptp(scores)
    return 1 - distance ** (1 if kind == "linear" else 2)


def checked_weights(given: Any, levels: tuple[Any, ...]) -> np.ndarray:
    """A user's matrix of agreement weights. A labelled one is matched by its labels."""
    if hasattr(given, "reindex") and set(levels) <= set(given.index):
        given = given.reindex(index=levels, columns=levels)
    weights, size = np.zeros(0) if isinstance(given, str) else np.asarray(given, float), len(levels)
    if (
        weights.shape != (size, size)
        or (weights.diagonal() != 1).any()
        or not (abs(weights - 0.5) <= 0.5).all()
    ):
        raise ValueError(
            f'weights must be "linear", "quadratic", or a {size} x {size} matrix of agreement: 1 on the '
            "diagonal, and from 0 to 1 elsewhere."
        )
    return weights


@np.errstate(all="ignore")
def kappa(name: str, counts: np.ndarray, weights: np.ndarray, alpha: float) -> Estimate:
    """Cohen's kappa, with the large-sample variance of Fleiss, Cohen and Everitt."""
    shares = counts / counts.sum()
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    by_chance = rows @ (1 - weights) @ columns
    if not by_chance:
        raise ValueError("Both variables always have the same level, so agreement by chance is complete.")
    disagreement = (shares * (1 - weights)).sum() / by_chance
    influence = weights - np.add.outer(weights @ columns, rows @ weights) * disagreement
    variance = (shares * (influence - (shares * influence).sum()) ** 2).sum() / counts.sum()
    return coefficient(name, 1 - disagreement, np.sqrt(variance) / by_chance, alpha)
