"""Iterative proportional scaling: a cheap way to the neighbourhood of a model's maximum, and often to it."""

import math
from typing import NamedTuple

import numpy as np

from jaxcat.tables import effects
from jaxcat.tables.hierarchy import Axes, Hierarchy

_SMALL = 1024  # cells


class Scaled(NamedTuple):
    """`fitted` is the product of `factors`, one for each margin. If `converged`, it has the margins."""

    fitted: np.ndarray
    factors: list[np.ndarray]
    converged: bool


def _margin(values: np.ndarray, keep: Axes) -> np.ndarray:
    """The margin, shaped to broadcast. Summing the first axes first keeps NumPy's inner loops long."""
    if values.size <= _SMALL:
        return values.sum(axis=tuple(j for j in range(values.ndim) if j not in keep), keepdims=True)
    for j in range(values.ndim):
        values = values if j in keep else values.sum(axis=j, keepdims=True)
    return values


def _groups(model: Hierarchy, shape: tuple[int, ...]) -> list[tuple[Axes, list[Axes]]]:
    """The margins in groups that each lie within one small marginal table, with the axes of that table."""
    groups, left = [], list(model.margins)
    while left:
        axes = set(left[0])
        while wider := [axes | {j} for j in range(len(shape)) if j not in axes and _fits(axes | {j}, shape)]:
            axes = max(wider, key=lambda more: sum(map(more.issuperset, left)))
        groups.append((tuple(sorted(axes)), [margin for margin in left if axes.issuperset(margin)]))
        left = [margin for margin in left if not axes.issuperset(margin)]
    return groups


def _fits(axes: set[int], shape: tuple[int, ...]) -> bool:
    return math.prod(shape[j] for j in axes) <= _SMALL


def _ratio(target: np.ndarray, current: np.ndarray) -> np.ndarray:
    return np.divide(target, current, out=np.ones_like(target), where=current > 0)


def scale(counts: np.ndarray, start: np.ndarray, model: Hierarchy, tolerance: float, cycles: int) -> Scaled:
    """Scale `start` to each margin in turn, until none is off by more than the share `tolerance`.

    A group of margins is scaled in its small table, so that the whole table is read once for each group.
    """
    fitted, groups = start.astype(float), _groups(model, counts.shape)
    targets = {
        m: _margin(part, m) for axes, margins in groups for part in [_margin(counts, axes)] for m in margins
    }
    factors = {margin: np.ones_like(targets[margin]) for margin in model.margins}
    tail = next(j for j in range(counts.ndim + 1) if math.prod(counts.shape[j:]) <= _SMALL)
    previous = np.inf
    for cycle in range(cycles):
        worst = 0.0
        for axes, margins in groups:
            after = before = _margin(fitted, axes)
            for margin in margins:
                ratio = _ratio(targets[margin], _margin(after, margin))
                after, worst = after * ratio, max(worst, np.abs(ratio - 1).max())
                factors[margin] *= ratio
            change = _ratio(after, before)
            fitted *= np.broadcast_to(change, change.shape[:tail] + counts.shape[tail:]).copy()
        if worst <= tolerance or (cycle > 5 and worst > 0.8 * previous):  # so slow that Newton is cheaper
            break
        previous = worst
    return Scaled(fitted, list(factors.values()), worst <= tolerance)


def starting_values(counts: np.ndarray, possible: np.ndarray, model: Hierarchy) -> np.ndarray:
    """Finite parameters near the maximum. A trace in each empty cell keeps a zero margin finite."""
    trace = 1e-8 * counts[counts > 0].min()
    scaled = scale(np.where(possible & (counts == 0), trace, counts), possible, model, 1e-4, 12)
    return effects.parameters(model, counts.shape, [np.log(factor) for factor in scaled.factors])
