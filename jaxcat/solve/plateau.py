"""Follow a path towards a limit, and find where the likelihood levels off."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

STRIDES = np.log(10.0) * np.arange(10)
"""Distances on a log or logit scale, from no distance to where a likelihood is all but level."""
_DISTANCES = np.concatenate([np.log(10.0) * np.arange(16), [50.0], 10.0 ** np.arange(2, 19)])


class Plateau(NamedTuple):
    """The likelihood has its limiting `value` at `distance`, to within `error`, after rising by `gain`."""

    distance: float
    value: float
    error: float
    gain: float

    def reaches(self, value: float) -> bool:
        """Whether the limit is as good as a point that has `value`. With lost digits there is no telling."""
        return self.error > 100 * rounding(value) or not is_better(value, self.value, self.error)


def is_better(value: float, limit: float, error: float) -> bool:
    """Whether a point's log-likelihood `value` beats that of a `limit`, which is known to within `error`."""
    return value > limit + 10 * error + 1e-6 * min(abs(limit), 1.0) + rounding(limit)


def rounding(value: float) -> float:
    """The least difference between log-likelihoods of this size that means anything."""
    return 1e-9 * min(abs(value), 1.0) + 1e-13 * abs(value)


def find_plateau(value_at: Callable[[float], float]) -> Plateau | None:
    """Where `value_at(distance)` stops changing, or None if it never does.

    A formula may lose its digits on the way. Then the plateau is the place where the changes were least.
    """
    values, best = [value_at(distance) for distance in _DISTANCES[:2]], None
    for distance, further in pairwise(_DISTANCES[1:]):
        values.append(value_at(further))
        error = float(np.abs(np.diff(values[-3:])).sum())
        unit = min(max(abs(values[0]), abs(values[-2])), 1.0)  # the limit itself may be zero
        if not np.isfinite(error) or (best is not None and error > 30 * best.error):
            break
        if error <= (1e-3 * unit + rounding(values[-2]) if best is None else best.error):
            best = Plateau(distance, values[-2], error, values[-2] - values[0])
            if error <= rounding(best.value) / 10:
                break
    return best
