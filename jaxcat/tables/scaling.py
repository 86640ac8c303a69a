"""Iterative proportional scaling: a cheap way to the neighbourhood of a model's maximum, and often to it."""

from typing import NamedTuple

import numpy as np

from jaxcat.tables import effects
from jaxcat.tables.hierarchy import Axes, Hierarchy


class Scaled(NamedTuple):
    """`fitted` is the product of `factors`, one for each margin. If `converged`, it has the margins."""

    fitted: np.ndarray
    factors: list[np.ndarray]
    converged: bool


def _margin(values: np.ndarray, keep: Axes) -> np.ndarray:
    """The margin, shaped to broadcast. Summing the first axes first keeps NumPy's inner loops long."""
    if values.size < 2048:
        return values.sum(axis=tuple(j for j in range(values.ndim) if j not in keep), keepdims=True)
    for j in range(values.ndim):
        values = values if j in keep else values.sum(axis=j, keepdims=True)
    return values


def scale(counts: np.ndarray, start: np.ndarray, model: Hierarchy, tolerance: float, cycles: int) -> Scaled:
    """Scale `start` to each margin in turn, until none is off by more than the share `tolerance`."""
    fitted, targets = start.astype(float), [_margin(counts, margin) for margin in model.margins]
    factors = [np.ones_like(target) for target in targets]
    tail = next(j for j in range(counts.ndim + 1) if fitted[(0,) * j].size <= 1024)
    previous = np.inf
    for cycle in range(cycles):
        worst = 0.0
        for margin, target, factor in zip(model.margins, targets, factors, strict=True):
            current = _margin(fitted, margin)
            ratio = np.divide(target, current, out=np.ones_like(target), where=current > 0)
            factor *= ratio
            worst = max(worst, np.abs(ratio - 1).max())
            fitted *= (
                np.broadcast_to(ratio, ratio.shape[:tail] + counts.shape[tail:]).copy() if tail else ratio
            )
        if worst <= tolerance or (cycle > 5 and worst > 0.8 * previous):  # so slow that Newton is cheaper
            break
        previous = worst
    return Scaled(fitted, factors, worst <= tolerance)


def starting_values(counts: np.ndarray, possible: np.ndarray, model: Hierarchy) -> np.ndarray:
    """Finite parameters near the maximum. A trace in each empty cell keeps a zero margin finite."""
    trace = 1e-3 * counts[counts > 0].min()
    scaled = scale(np.where(possible & (counts == 0), trace, counts), possible, model, 1e-2, 8)
    return effects.parameters(model, counts.shape, [np.log(factor) for factor in scaled.factors])
