"""A test of fit for several categories that holds however sparse the covariate patterns are.

Like Hosmer and Lemeshow's, it compares observed with expected counts in cells of similar fitted probability.
Their differences are referred to their own covariance, less the part that the estimates explain. That makes
it the score test of one more parameter a cell, with a chi-square distribution for any model.
"""

import numpy as np

from jaxcat.engine.backend import Array
from jaxcat.engine.chunks import float64
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.inference.prediction import Surface, along, in_chunks, part_of
from jaxcat.inference.results import TestResult, chi_square_test

_VARIANCE = 10.0  # the least that a cell's count should have


def _cells(chances: Array, totals: Array, bins: Array, groups: int) -> Array:
    """The cell of each row and category: each bin of categories is cut into parts of equal variance."""
    cells, first = np.zeros(chances.shape, np.intp), 0
    for own in bins == np.unique(bins)[:, None]:
        chance = chances[:, own].sum(axis=1).round(12)
        order = np.argsort(chance)
        variance = np.cumsum((totals * chance * (1 - chance))[order])
        count = int(np.clip(variance[-1] // _VARIANCE, 1, groups))
        edges = chance[order[np.searchsorted(variance, variance[-1] * np.arange(1, count) / count)]]
        cells[:, own] = first + np.searchsorted(edges, chance)[:, None]
        first += count
    return cells


def category_bins(totals: Array, ordered: bool, most: int = 6) -> Array:
    """Pool rare categories: ordered ones with their neighbours, into `most` bins at most."""
    least = max(_VARIANCE, totals.sum() / most if ordered and len(totals) > most else 0.0)
    bins, current, filled = np.zeros(len(totals), np.intp), 0, 0.0
    for k in range(len(totals)) if ordered else np.argsort(totals):
        bins[k], filled = current, filled + totals[k]
        if filled >= least:
            current, filled = current + 1, 0.0
    return np.minimum(bins, max(current - 1, 0)) if filled < _VARIANCE else bins


@float64()
def grouped_test(
    surface: Surface, rows: RegressionLikelihood, counts: Array, chances: Array, bins: Array, groups: int
) -> TestResult:
    """`counts` and `chances` are `rows` by categories, and each of `bins` gets up to `groups` cells."""
    optimum, totals, name = surface.fit.optimum, counts.sum(axis=1), "Grouped score test"
    if optimum.on_edge or np.isnan(chances).any():
        return TestResult(name, np.nan, np.nan, np.nan)
    cells, root = _cells(chances, totals, bins, groups), optimum.root
    size, slots = int(cells.max()) + 1, surface.slots

    def sums(at: slice) -> Array:
        """The cells' indicators beside the scores: their sum, on top of their covariance under the model."""
        part, p = part_of(rows, at), chances[at]
        slopes, row = surface.evaluate(part, 1).slopes, np.repeat(np.arange(len(p)), p.shape[1])
        moves = slopes[:, :slots].transpose(2, 0, 1) @ along(part, root).transpose(2, 0, 1)
        moves += slopes[:, slots:].transpose(2, 0, 1) @ root[list(part.shapes)]
        scores = np.where(p[..., None] > 1e-100, moves / p[..., None], 0.0).reshape(p.size, -1)
        share = np.bincount(row * size + cells[at].ravel(), p.ravel(), len(p) * size).reshape(-1, size)
        both = np.hstack([np.eye(size)[cells[at].ravel()] - share[row], scores])
        return np.vstack([counts[at].ravel() @ both, (both.T * (totals[at, None] * p).ravel()) @ both])

    total = sum(in_chunks(sums, len(totals), chances.shape[1] * (size + root.shape[1] + slots)))
    gap, covariance = total[0], total[1:]
    explained = covariance[:size, size:] @ np.linalg.pinv(covariance[size:, size:], 1e-12, hermitian=True)
    spread = np.sqrt(np.maximum(covariance.diagonal()[:size], 1e-6))
    rest = (covariance[:size, :size] - explained @ covariance[size:, :size]) / spread / spread[:, None]
    variances, axes = np.linalg.eigh(rest)
    real = variances > 1e-3  # a contrast that the parameters all but absorb is far from normal
    parts = ((gap[:size] - explained @ gap[size:]) / spread) @ axes[:, real]
    return chi_square_test(name, float((parts**2 / variances[real]).sum()), int(real.sum()))
