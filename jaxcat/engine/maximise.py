"""The route to the maximum: a subsample start on large data, any optimiser, and Newton to finish."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.backend import HOST, Array, backend_of
from jaxcat.engine.chunks import CHUNK, spread_rows
from jaxcat.engine.likelihood import natural
from jaxcat.engine.newton import Control, Point, Result, Status, default_tolerance, newton
from jaxcat.engine.objective import Objective


def run_newton(
    objective: Objective, start: Point, control: Control, expected: bool = False, trusted: Any = False
) -> Result:
    exact = not expected and (objective.penalty is None or objective.penalty.exact)
    limited = objective.bounds.mask if objective.bounds.bounds else None
    return newton(
        lambda z: objective.sweep(z, 2, expected), start, control._replace(exact=exact), limited, trusted
    )


def subsample(objective: Objective) -> Objective | None:
    """The objective on a spread of rows, weighted up to the whole; None where that would not pay."""
    likelihood = objective.likelihood
    likelihood = getattr(likelihood, "merged", None) or likelihood
    n = likelihood.n_rows
    m = CHUNK * min(math.ceil(max(n / 40, 30 * likelihood.size, 1) / CHUNK), 32)
    if (
        not likelihood.independent
        or n < 5 * m
        or getattr(likelihood, "is_sparse", False)
        or (objective.penalty is not None and not objective.penalty.exact)
    ):
        return None
    part = likelihood.take(spread_rows(n, m))
    weights = np.full(m, n / m) if part.weights is None else part.weights * (n / m)
    return replace(objective, likelihood=part.reweighted(weights))


class _Secant(NamedTuple):
    z: Array
    score: Array
    step: Array
    inverse: Array
    decrement: Array
    rate: Array
    tolerance: Array

    @property
    def contracting(self) -> Array:
        # A drift to infinity only halves the decrement in each step.
        return (self.rate >= 0) & (self.rate < 0.4)


def _secant(objective: Objective, start: Point, tolerance: Callable[[Array, Array], Array]) -> _Secant:
    """BFGS on score-only sweeps, from the Newton step and the information of `start`.

    It ends when the next decrement should be under `tolerance(z, step)`, or when the steps stop contracting.
    """
    ops = backend_of(start.x)

    def proceed(z: Array, score: Array, inverse: Array, previous: Array) -> _Secant:
        step = inverse @ score
        decrement = step @ score
        return _Secant(z, score, step, inverse, decrement, decrement / previous, tolerance(z, step))

    def advance(old: _Secant) -> _Secant:
        z = old.z + old.step
        score = objective.sweep(z, 1).score
        change = old.score - score
        mapped, curvature = old.inverse @ change, old.step @ change
        half = ops.xp.outer(old.step / curvature, (1 + change @ mapped / curvature) / 2 * old.step - mapped)
        return proceed(z, score, old.inverse + half + half.T, old.decrement)

    z = start.x + start.step
    root = ops.lower_inverse(start.factor)
    state = proceed(z, objective.sweep(z, 1).score, root.T @ root, 1.0)
    state = state._replace(rate=0.3 + 0 * state.rate)
    return ops.while_loop(lambda s: s.contracting & (s.decrement * s.rate > s.tolerance), advance, state)


def _unit(point: Point, objective: Objective) -> Array:
    """The scale of the log-likelihood, which is less than one for a sum of small squares."""
    return backend_of(point.x).xp.minimum(abs(point.sweep.value) / objective.likelihood.n_rows, 1.0)


def _rough(objective: Objective, sample: Objective, start: Point) -> Result:
    """The sample's maximum, to well within its sampling error."""
    ops, size = backend_of(start.x), len(start.x)
    error = 0.02 * size * objective.likelihood.n_rows / sample.likelihood.n_rows
    if size > 32 or ops is HOST:  # a narrow design would not repay the compilation
        near = _secant(sample, start, lambda z, step: error * _unit(start, objective))
        point = sample.examine(near.z + near.step)
        start = ops.select(point.sweep.value > start.sweep.value, point, start)
    return run_newton(sample, start, Control(30, error * _unit(start, objective), 1e-3), trusted=True)


def _refine(objective: Objective, sample: Objective, start: Point) -> tuple[Array, Array, Array]:
    """From the sample's maximum to that of all rows.

    Returns the point, the decrement that is small enough there, and whether every step contracted.
    """
    ops, floor = backend_of(start.x), default_tolerance(start.x.dtype)

    def tolerance(z: Array, step: Array) -> Array:
        # What limits the accuracy of the standard errors is how far the worst row's predictor may be off.
        moved = natural(objective.basis, objective.tangents(z, step[:, None])[:, 0])
        rows = sample.likelihood.reach(moved) * objective.likelihood.n_rows
        return ops.xp.maximum(1e3 * floor * _unit(start, objective) * rows, floor)

    state = _secant(objective, start, tolerance)
    fallback = ops.select(state.rate < 1, state.z, start.x + start.step)
    enough = 10 * state.tolerance  # the steps aim lower, since a near miss would cost an exact sweep
    return ops.select(state.contracting, state.z + state.step, fallback), enough, state.contracting


def maximise(
    objective: Objective,
    start: Point,
    control: Control,
    sample: Objective | None = None,
    expected: bool = False,
) -> tuple[Result, Any]:
    """Newton from `start`, which is a point of `sample` if that is given.

    A sample that misleads costs time, never accuracy: the result always passes the test on all rows.
    Where that one test is all that remains, it is made with the `expected` information if the caller
    wants that anyway. The second value says whether the result holds the expected information.
    """
    if sample is None:
        return run_newton(objective, start, control), False
    ops = backend_of(start.x)
    rough = _rough(objective, sample, start)
    floor = default_tolerance(start.x.dtype) + 0 * start.decrement
    found = rough.status == Status.CONVERGED.value
    z, tolerance, trusted = ops.rarely(
        found, lambda _: _refine(objective, sample, rough.point), (start.x, floor, np.False_)
    )
    point = objective.examine(z, expected)
    control = control._replace(tolerance=ops.select(trusted, tolerance, floor))
    if expected:
        result = run_newton(objective, point, control._replace(max_iter=2), True, trusted)
        if result.status == Status.CONVERGED:
            return result, True
        point = objective.examine(result.point.x)
    outside = found & ~ops.xp.isfinite(point.decrement)
    point = ops.rarely(outside, lambda _: objective.examine(start.x), point)
    return run_newton(objective, point, control, False, trusted & ~outside), False
