"""Hypotheses that put a parameter at an end of its range, and finite points that stand for those ends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcat.engine.constraints import Constraints
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.submodels import inner_point
from jaxcat.runtime.backend import Array

_DECADES = np.array([*range(4, 16), 20, 40, 80, 150], float)


class End(NamedTuple):
    """The equation `form @ theta = bound`, at an end of the range from `lower` to `upper`.

    `form` picks the parameter at `position` or, in an ordered vector, its distance from the one before.
    """

    position: int
    form: Array
    bound: float
    lower: float = -np.inf
    upper: float = np.inf

    def approach(self) -> Array:
        """Values inside the range that come ever nearer to the bound."""
        if np.isfinite(self.bound):
            reach = min(self.upper - self.lower, 1.0) * (1 if self.bound == self.lower else -1)
            values = self.bound + reach * 10**-_DECADES
            return values[values != self.bound]
        if np.isfinite([self.lower, self.upper]).any():
            return np.sign(self.bound) * 10 ** _DECADES[_DECADES < 16]
        return np.sign(self.bound) * np.log(10) * np.append(_DECADES, [1e3, 1e5])  # a log or a logit


def implied_value(matrix: Array, values: Array, form: Array) -> float:
    """The value that the equations give `form @ theta`, or NaN if they leave it free."""
    touching = matrix[:, form != 0].any(axis=1)
    if not touching.any():
        return np.nan
    recipe = np.linalg.lstsq(matrix.T, form)[0]
    if not np.allclose(recipe @ matrix, form, atol=1e-11):
        return np.nan
    used = np.abs(recipe) * np.abs(matrix).max(axis=1) > 1e-11
    return float(recipe[used] @ values[used])


def _infinite_ends(fit: Fitted, matrix: Array, values: Array) -> Iterator[End]:
    ranges = {j: (lower, upper) for j, lower, upper in fit._problem.objective.constraints.bounds}
    for row, value in zip(matrix[np.isinf(values)], values[np.isinf(values)], strict=True):
        if np.count_nonzero(row) != 1:
            raise ValueError('Only a single parameter can be set to infinity, as in "theta = inf".')
        j = int(np.flatnonzero(row)[0])
        end = End(j, row / row[j], value / row[j], *ranges.get(j, ()))
        if end.bound not in (end.lower, end.upper):
            raise ValueError(
                f"{fit._problem.names[j]} lies between {end.lower:g} and {end.upper:g}, so it cannot be "
                f"{end.bound:g}."
            )
        yield end


def _finite_ends(constraints: Constraints, matrix: Array, values: Array) -> Iterator[End]:
    for j, lower, upper in constraints.bounds:
        form = np.zeros(constraints.size)
        form[j] = 1.0
        if j in constraints.chained:
            form[j - 1] = -1.0
        value = implied_value(matrix, values, form)
        for bound in (lower, upper):
            if np.isfinite(bound) and abs(value - bound) <= 1e-14 * (1 + abs(bound)):
                yield End(j, form, bound, lower, upper)


def find_ends(fit: Fitted, matrix: Array, values: Array) -> list[End]:
    """The ends of ranges that `matrix @ theta = values` implies, however it is written."""
    finite, constraints = np.isfinite(values), fit._problem.objective.constraints
    return [*_infinite_ends(fit, matrix, values), *_finite_ends(constraints, matrix[finite], values[finite])]


def _moved(theta: Array, end: End, value: float) -> Array:
    theta = theta.copy()
    theta[end.position] = 0.0
    theta[end.position] = value - end.form @ theta
    return theta


def _stand_in(fit: Fitted, theta: Array, end: End) -> float:
    """The value nearest to the end at which the likelihood has levelled off and still has its digits."""
    model, found, previous, least = fit._optimum.model, None, np.nan, np.inf
    for value in end.approach():
        sweep = model.sweep_working(model.to_working(_moved(theta, end, value)))
        change, size = abs(sweep.value - previous), abs(sweep.value)
        usable = np.isfinite(sweep.value) and np.isfinite(sweep.information).all()
        if usable and change <= min(least, 1e-4 + 1e-7 * size):
            found, least = value, max(change, 1e-10 + 1e-13 * size)
        elif found is not None:
            break
        previous = sweep.value
    if found is None:
        raise ValueError(
            f"The likelihood has no limit as {fit._problem.names[end.position]} goes to {end.bound:g}, so "
            "there is no model there to test. Test a value inside its range."
        )
    return float(found)


def stand_ins(fit: Fitted, ends: Sequence[End]) -> Array:
    """For each of `ends` a value in its range that gives the limiting model."""
    theta, values = inner_point(fit, fit._optimum), []
    for end in ends:
        values.append(_stand_in(fit, theta, end))
        theta = _moved(theta, end, values[-1])
    return np.array(values)
