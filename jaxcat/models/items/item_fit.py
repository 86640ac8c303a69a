"""Infit and outfit: mean squares of the Rasch residuals, by item or by person."""

import numpy as np

from jaxcat.models.items.persons import Calibration
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import CHUNK


def _cells(calibration: Calibration, codes: Array, abilities: Array) -> list[Array]:
    """Each response's terms in the sums that `mean_squares` names."""
    distinct, kinds = np.unique(abilities, return_inverse=True)
    solved, failed = (np.exp(x)[kinds] for x in calibration.curves(distinct)[:2])
    used = (calibration.usable(codes) >= 0) & np.isfinite(abilities)[:, None]
    square, variance = np.where(codes == 1, failed, solved) ** 2, solved * failed
    gap = (solved - failed) ** 2
    ratio = np.where(codes == 1, failed / solved, solved / failed)
    return [np.where(used, x, 0.0) for x in (1.0, square, variance, ratio, variance * gap, gap / variance)]


def _standardised(mean_square: Array, sd: Array) -> Array:
    """Wilson and Hilferty's cube-root transformation to about a standard normal."""
    return (np.cbrt(mean_square) - 1) * 3 / sd + sd / 3


def mean_squares(
    calibration: Calibration, codes: Array, abilities: Array, weights: Array, by_item: bool
) -> dict[str, Array]:
    """The fit statistics. Persons with an infinite ability are left out, since their residuals are zero."""
    with np.errstate(all="ignore"):
        parts = []
        for rows in (slice(start, start + CHUNK) for start in range(0, len(codes), CHUNK)):
            cells = _cells(calibration, codes[rows], abilities[rows])
            parts.append([weights[rows] @ x if by_item else x.sum(axis=1) for x in cells])
        count, square, variance, ratio, inner, outer = np.sum(parts, 0) if by_item else np.hstack(parts)
        infit, outfit = square / variance, ratio / count
        return {
            "responses": count,
            "infit": infit,
            "outfit": outfit,
            "infit_t": _standardised(infit, np.sqrt(inner) / variance),
            "outfit_t": _standardised(outfit, np.sqrt(outer) / count),
        }
