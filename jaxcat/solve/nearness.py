"""How near the maximum a large fit's exact sweep must be, for standard errors right to their sixth digit.

It is judged on the sample, from what a step in some direction does. The rules are calibrated, and no bounds.
"""

import numpy as np

from jaxcat.engine.likelihood import natural
from jaxcat.engine.objective import Objective
from jaxcat.engine.point import Point
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.runtime.backend import HOST, Array, backend_of
from jaxcat.solve.newton import default_tolerance


def unit_of(point: Point, objective: Objective) -> Array:
    """The scale of the log-likelihood, which is less than one for a sum of small squares."""
    return backend_of(point.x).xp.minimum(abs(point.sweep.value) / objective.likelihood.n_rows, 1.0)


def _sway(sample: Objective, z: Array, step: Array) -> Array:
    """By what share any standard error changes, at most, as `z` moves one standard error along `step`."""
    here = sample.examine(z)
    there = sample.sweep(z + step / np.sqrt(step @ here.sweep.information @ step))
    root = HOST.lower_inverse(here.factor)
    change = root @ (there.information - here.sweep.information) @ root.T
    return np.abs(np.linalg.eigvalsh(change)).max() / 2 if np.isfinite(change).all() else np.inf


class Nearness:
    """For `objective`, near the maximum `start` of its `sample`. No decrement above `aim` is small enough."""

    def __init__(self, objective: Objective, sample: Objective, start: Point) -> None:
        self.sample, self.ops = sample, backend_of(start.x)
        self.wide, unit = max(len(start.x) / 75, 1.0), unit_of(start, objective)
        # Where outcomes are rare the log-likelihood is small, and weights change most with the predictors.
        rows = objective.likelihood.n_rows * unit * self.ops.xp.clip(2 * unit, 0.1, 1.0)
        self.aim = 4e3 * default_tolerance(start.x.dtype) * rows * self.wide
        self.measured: float | None = None

    def share(self, z: Array, step: Array) -> Array:
        """The share of `aim` that is small enough, if the way from `z` to the maximum is along `step`."""
        sample, xp = self.sample, self.ops.xp
        rows = sample.likelihood
        if isinstance(rows, RegressionLikelihood) and not rows.shapes:
            # Errors are off by as much as the predictors if few rows move. If many do, most of it cancels,
            # and the more so the more coefficients of one predictor share the step.
            moving = rows.reach(natural(sample.basis, sample.tangents(z, step[:, None])[:, 0]))
            spread = xp.clip(5 * moving, 0.01, 1.0)
            credit = xp.maximum(spread**4 * len(z) / 16, 1.0) if rows.model.slots == 1 else 0.05
            return xp.minimum(moving * spread * credit / self.wide, 1.0)
        if self.ops is HOST and self.measured is None:
            self.measured = min(np.nan_to_num((2e-8 / _sway(sample, z, step)) ** 2 / self.aim), 1.0)
        return self.measured or 0.0
