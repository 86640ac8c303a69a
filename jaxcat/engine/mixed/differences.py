"""Derivatives by differences, for those that autodiff could take only through a sparse factorisation.

The steps are small multiples of `directions`, in which the function varies on a scale of about one.
"""

import itertools
from collections.abc import Callable

import numpy as np

from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import Array

_SCORE_STEP, _VALUE_STEP = 1e-4, 2e-3
AtPoints = Callable[[list[Array]], list]


def whitening(information: Array) -> np.ndarray:
    """Directions in which `information` is about the identity, even if it is not positive definite."""
    size = np.sqrt(np.abs(information.diagonal()))
    size = np.where(size > 0, size, 1.0)
    curvature, axes = np.linalg.eigh(information / size / size[:, None])
    curvature = np.where(np.abs(curvature) > 1e-14, np.abs(curvature), 1.0)
    return axes / np.sqrt(curvature) / size[:, None]


def _from_directions(directions: Array, matrix: Array) -> np.ndarray:
    """The second derivatives in the coordinates, from those along `directions`."""
    return np.linalg.solve(directions.T, np.linalg.solve(directions.T, matrix).T)


def information(
    scores: AtPoints, x: Array, score: Array, directions: Array, wanted: Array, known: Array
) -> np.ndarray:
    """Minus the slope of the `score` at `x` along the `wanted` directions, and `known` along the others."""
    at = np.flatnonzero(wanted)
    slopes = (score - np.array(scores([x + _SCORE_STEP * directions[:, j] for j in at]))) / _SCORE_STEP
    found, rows = directions.T @ known @ directions, slopes @ directions
    found[at], found[:, at] = rows, rows.T
    return _from_directions(directions, (found + found.T) / 2)


def sweep(values: AtPoints, x: Array, order: int, directions: Array, wanted: Array) -> Sweep:
    """The sweep of a function that depends only on the coordinates in the mask `wanted`."""
    if order == 0:
        return Sweep(*values([x]))
    steps, size = _VALUE_STEP * directions[:, wanted].T, int(wanted.sum())
    pairs = list(itertools.combinations(range(size), 2)) if order == 2 else []
    found = np.array(values([x, *(x + steps), *(x - steps), *(x + steps[i] + steps[j] for i, j in pairs)]))
    centre, (ahead, behind, both) = found[0], np.split(found[1:] - found[0], [size, 2 * size])
    own, score, curvature = steps[:, wanted].T, np.zeros(len(x)), np.zeros((len(x), len(x)))
    score[wanted] = np.linalg.solve(own.T, (ahead - behind) / 2)
    second = np.diag(ahead + behind)
    for (i, j), value in zip(pairs, both, strict=True):
        second[i, j] = second[j, i] = value - ahead[i] - ahead[j]
    curvature[np.ix_(wanted, wanted)] = -_from_directions(own, second)
    return Sweep(centre, score, curvature)
