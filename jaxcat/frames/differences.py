"""The derivative of a formula's code in one variable, by differences whose step is chosen row by row.

No one step suits both an income of 0 and one of a million in `log1p(income)`. Most rows are settled by one
short step each way. Each side of the others is approached with ever shorter steps, until two estimates agree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given row numbers and a value of the variable for each, it returns columns by rows."""

_QUICK_STEP, _FIRST_STEP = 2e-8, 1e-5  # of the variable's spread
_SHRINK, _ROUNDS = 64.0, 12
_TOLERANCE = 1e-7
_PATIENCE = 3  # rounds that a row's second side gets after its first, before it is taken for a jump
_MULTIPLES = np.outer([1.0, np.sqrt(3), np.e], [1.0, -1.0])
"""Three points on each side, in steps. With irrational ratios, no staircase can pass for a line."""


class _Estimate(NamedTuple):
    """For each side and row: the columns' slopes, their largest error, and what rounding can explain."""

    slope: np.ndarray
    error: np.ndarray
    rounding: np.ndarray


def derivative(function: Function, x: np.ndarray, bounds: tuple[float, float], spread: float) -> np.ndarray:
    """The derivative of `function` at each `x`, as rows by columns.

    The function is not taken beyond `bounds`, the range of the data, where splines end. At a kink the result
    is the mean of the two slopes, and at a jump the slope of the continuous side. It is NaN if there is none.
    """
    step = _QUICK_STEP * spread
    up, down = x + step, x - np.sqrt(3) * step  # unequal, so that a point of inflection shows
    inside = (bounds[0] <= down) & (up <= bounds[1])
    up, down = np.where(inside, up, x), np.where(inside, down, x)
    here, above, below = _at(function, np.arange(len(x)), np.stack([x, up, down]))
    with np.errstate(all="ignore"):
        slope = (above - here) / (up - x)
        gap = slope - (below - here) / (down - x)
        slope -= gap / (1 + np.sqrt(3))
        error = (np.abs(gap) + np.abs(here) * (1e-16 / step)).max(axis=0)
        rest = np.flatnonzero(~(error < 5 * _TOLERANCE * np.abs(slope).max(axis=0)))
    if len(rest):
        slope[:, rest] = _by_sides(lambda rows, values: function(rest[rows], values), x[rest], bounds, spread)
    return slope.T


def _at(function: Function, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points by columns by rows, from one call, so that a helper shows all points the same summaries."""
    values = function(np.tile(rows, len(points)), points.ravel())
    return np.ascontiguousarray(values).reshape(-1, *points.shape).swapaxes(0, 1)


def _by_sides(function: Function, x: np.ndarray, bounds: tuple[float, float], spread: float) -> np.ndarray:
    """The mean of the slopes on those sides of each `x` that have one, as columns by rows."""
    low, high = np.minimum(x, bounds[0]), np.maximum(x, bounds[1])
    shortest = 1e-14 * np.abs(x)
    step = np.maximum(_FIRST_STEP * spread, 1e3 * shortest)
    pending, rows = np.stack([x < high, x > low]), np.arange(len(x))
    sides_found, waited = np.zeros(len(x)), np.zeros(len(x), int)
    for turn in range(_ROUNDS):
        at = slice(None) if turn == 0 else rows
        points = x[at] + _MULTIPLES[..., None] * step[at]
        inside = (low[at] <= points[-1]) & (points[-1] <= high[at])
        slope, error, rounding = _estimate(function, rows, x[at], np.where(inside, points, x[at]))
        if turn == 0:
            total, first_error = np.zeros(slope.shape[1:]), np.where(np.isfinite(error), error, 0.0)
            last_error = np.full_like(error, np.inf)
        step[at] /= _SHRINK
        is_last = (step[at] < shortest[at]) | (turn == _ROUNDS - 1)
        # A slope of zero is known only by an error that dies away. One that grows shows a jump or a pole.
        negligible = rounding + np.where(is_last, 1e-3, 1e-8) * first_error[:, at]
        size = np.abs(slope).max(axis=1)
        allowed = _TOLERANCE * size + np.where(error < last_error[:, at], negligible, 0.0)
        settled = pending[:, at] & (error <= allowed) & np.isfinite(size)
        # What turns flat only at short steps, on both sides, is a fine staircase or has lost its digits.
        too_fine = (turn > 0) & (size == 0) & (error == 0) & (sides_found[at] == 0)
        total[:, at] += np.where(settled[:, None], slope, 0.0).sum(axis=0)
        sides_found[at] += (settled & ~too_fine).sum(axis=0)
        pending[:, at] &= ~settled
        last_error[:, at] = np.where(np.isnan(error), np.inf, error)
        waited[at] += sides_found[at] > 0
        rows = rows[pending[:, at].any(axis=0) & (waited[at] <= _PATIENCE) & ~is_last]
        if not len(rows):
            break
    return total / np.where(sides_found > 0, sides_found, np.nan)


def _estimate(function: Function, rows: np.ndarray, x: np.ndarray, points: np.ndarray) -> _Estimate:
    """Extrapolate the two nearer secants to a step of zero, and compare with the two further ones."""
    values = _at(function, rows, np.vstack([x, *points]))
    distances = (points - x)[:, :, None]
    with np.errstate(all="ignore"):
        secants = (values[1:].reshape(3, 2, -1, len(x)) - values[0]) / distances
        near, far = secants[:-1] - np.diff(secants, axis=0) * (distances[:-1] / np.diff(distances, axis=0))
        rounding = 1e-12 * np.abs(values[0]).max(axis=0) + 1e-14 * np.abs(x * secants[0]).max(axis=1)
        return _Estimate(near, np.abs(near - far).max(axis=1), rounding / np.abs(distances[0, :, 0]))
