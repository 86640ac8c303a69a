"""Turn a search that found no maximum into an error that names the parameters at fault."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxcat.engine.likelihood import natural
from jaxcat.engine.objective import Objective
from jaxcat.engine.point import Point
from jaxcat.errors import ConvergenceError, listed
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.solve.newton import Result, Status

_FLAT = (
    "The likelihood is flat to within rounding in some direction, as where the data are all but separated "
    "or do not identify a parameter. Simplify the model, or use firth=True or a penalty."
)


def _suspects(objective: Objective, point: Point) -> Array:
    """Which parameters lie along a direction where the information is singular or still collapsing."""
    information = point.sweep.information
    length = np.sqrt(np.abs(information.diagonal()))
    length = np.where(length > 1e-30, length, 1.0)

    def variances(matrix: Array) -> tuple[Array, Array]:
        curvature, axes = np.linalg.eigh(np.nan_to_num(matrix / length / length[:, None]))
        loads = natural(objective.basis, objective.tangents(point.x, axes / length[:, None])) ** 2
        return loads @ (1 / np.maximum(np.abs(curvature), 1e-15)), loads.sum(axis=1)

    now, unit = variances(information)
    before, _ = variances(objective.sweep(point.x - point.step).information)
    loose = now > 1e9 * unit
    if objective.basis is not None and not objective.likelihood.has_design:
        loose |= (
            now * np.abs(objective.likelihood.sweep(objective.theta(point.x)).information.diagonal()) > 1e13
        )
    return loose | (np.abs(now / before - 1) > 0.2)


def failure(
    objective: Objective,
    result: Result,
    names: Sequence[str],
    unravel: Callable[[Array], PyTree] | None,
    finite: bool = False,
) -> ConvergenceError:
    """`finite` says that separation has been ruled out."""
    status, theta = Status(int(result.status)), objective.theta(result.point.x)
    message = _FLAT if finite and status in (Status.DRIFTING, Status.SINGULAR) else status.message
    if status in (Status.DRIFTING, Status.SINGULAR, Status.MAX_ITERATIONS):
        suspects = np.flatnonzero(_suspects(objective, result.point))
        if len(suspects):
            message += f" Look at {listed(f'{names[int(j)]} (last {theta[j]:.4g})' for j in suspects)}."
    last = theta if unravel is None else unravel(theta)
    return ConvergenceError(f"The fit did not converge. {message}", status, last)
