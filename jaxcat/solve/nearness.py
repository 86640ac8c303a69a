"""How near the maximum a large fit's exact sweep must be, for standard errors right to their sixth digit.

The information is a sum of the rows' weights times their designs. If the step that is left changes no row's
weight by more than some share, then it changes no variance by more than that share, however far out the row
lies. So the rule is that the largest move of any row's predictor, times the rate at which weights change with
it, must be under 2e-6. Where there are no predictors to look at, or shapes move all rows too, the step itself
must be under a millionth of a standard error.
"""

from dataclasses import replace

import numpy as np

from jaxcat.engine.likelihood import natural
from jaxcat.engine.objective import Objective
from jaxcat.engine.point import Point
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import Derivatives
from jaxcat.runtime.backend import Array, Scalar, backend_of
from jaxcat.solve.newton import default_tolerance


def unit_of(point: Point, objective: Objective) -> Array:
    """The scale of the log-likelihood, which is less than one for a sum of small squares."""
    return backend_of(point.x).xp.minimum(abs(point.sweep.value) / objective.likelihood.n_rows, 1.0)


def _rates(rows: RegressionLikelihood, theta: Array, step: Array) -> Array:
    """For each slot, the share by which a row's weights change as its predictor moves by one.

    That is the mean change along `step`, plus the change that is natural to the predictor's units, which is
    one for a logit. The second part covers rows that lie where the mean does not look.
    """
    xp, slots = backend_of(theta).xp, rows.model.slots
    diagonal = 1 + slots + np.cumsum([0, *range(slots, 1, -1)])
    weights = xp.ones(rows.n_rows, theta.dtype) if rows.weights is None else rows.weights

    def mean(values: Array) -> Array:
        return xp.where(weights[None] != 0, values, 0.0) @ weights / weights.sum()

    # A kernel costs as much for a few rows as for a full chunk, so the rows go in twice, once moved.
    moved = replace(rows, offset=None).predictors(step)
    twice = rows.take(np.tile(np.arange(rows.n_rows), 2)).shifted(xp.hstack([0 * moved, moved]).T)
    here, there = xp.split(twice.map_rows(Derivatives(rows.model, 2), theta), 2, axis=1)
    moves = xp.sqrt(mean(moved**2))
    curvature = mean(abs(here[diagonal]))
    measured = xp.nan_to_num(mean(abs(there[diagonal] - here[diagonal])) / curvature).max() / moves
    return xp.nan_to_num(measured + 2 * curvature / xp.sqrt(mean(here[1 : 1 + slots] ** 2)), posinf=0.0)


class Nearness:
    """The rule for `objective`, whose `sample` has its maximum near `start`."""

    def __init__(self, objective: Objective, sample: Objective, start: Point) -> None:
        self.objective, self.sample, self.start = objective, sample, start
        self.floor = default_tolerance(start.x.dtype)
        self.blind_tolerance = 1e3 * self.floor * unit_of(start, objective)
        self.rates = None
        rows = sample.likelihood.regression
        if rows is not None and not rows.shapes and len(start.x):
            # Any direction serves, and this one moves every parameter by about its standard error.
            step = start.information.solve(start.factor.sum(axis=1))
            rows = rows.take(slice(None, None, max(rows.n_rows // 2048, 1)))
            self.rates = _rates(rows, sample.theta(start.x), self._in_parameters(start.x, step))

    def _in_parameters(self, z: Array, step: Array) -> Array:
        return natural(self.sample.basis, self.sample.tangents(z, step[:, None])[:, 0])

    def _small_enough(self, objective: Objective, z: Array, step: Array, decrement: Scalar) -> Array:
        """The decrement up to which a step along `step` keeps the rule in the rows of `objective`."""
        rows, xp = objective.likelihood.regression, backend_of(z).xp
        if rows is None or self.rates is None:
            return self.blind_tolerance
        change = self.rates @ rows.largest_moves(self._in_parameters(z, step))
        return xp.minimum(xp.nan_to_num(decrement * 4e3 * self.floor / change**2), 1e12 * self.floor)

    def aim(self, z: Array, step: Array) -> Array:
        """The decrement to aim for, as the sample sees it. It is lower, since a miss costs an exact sweep."""
        whitened = step @ self.start.factor
        margin = 3 + 60 / max(len(z), 1)  # with few parameters, what a step will leave is hard to foresee
        return self._small_enough(self.sample, z, step, whitened @ whitened) / margin

    def tolerance(self, point: Point) -> Array:
        """The decrement under which `point`, an exact sweep, is near enough. It is checked on all rows."""
        enough = self._small_enough(self.objective, point.x, point.step, point.decrement)
        xp = backend_of(point.x).xp
        return xp.maximum(xp.where(point.decrement <= enough, enough, self.blind_tolerance), 4 * self.floor)
