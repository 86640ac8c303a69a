"""Newton's method with step control, and the one convergence test that every optimiser is held to.

A point is a maximum when the Newton decrement `g' H^-1 g` is negligible *and* `log det H` has stopped
changing. Neither depends on the units of the parameters. The second condition tells a maximum from a
likelihood that flattens while a parameter runs to infinity, where the decrement vanishes too.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcat.engine.point import Point, Sweep, epsilon, examine
from jaxcat.runtime.backend import Array, backend_of


class Status(enum.IntEnum):
    """How a solve ended. `Solution.status` holds the integer."""

    CONVERGED = 0
    MAX_ITERATIONS = 1
    BAD_START = 2
    STALLED = 3
    DRIFTING = 4
    SINGULAR = 5
    IMPRECISE = 6

    @property
    def message(self) -> str:
        """The cause and the remedy, in words."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "Converged.",
    Status.MAX_ITERATIONS: "The iteration limit was reached. Start nearer to the maximum, or raise max_iter.",
    Status.BAD_START: "The log-likelihood or a derivative of it is NaN or infinite at the starting values. "
    "Choose a start inside the model's domain, and check the data for NaN.",
    Status.STALLED: "No step improves the log-likelihood, although the score is not zero. The maximum may "
    "lie on the edge of the domain or at a kink. Declare bounds with jc.positive or jc.interval.",
    Status.DRIFTING: "The log-likelihood keeps rising as a parameter runs to its limit, so there is no "
    "finite maximum. Simplify the model or add a penalty.",
    Status.SINGULAR: "The information is singular, so the data do not identify every parameter. "
    "Remove a redundant parameter or add a penalty.",
    Status.IMPRECISE: "float32 is not enough for this problem. Enable float64, or centre the predictors.",
}
_RUNNING, _LIMIT, _STALLED = -1, Status.MAX_ITERATIONS.value, Status.STALLED.value
_DRIFTING, _SINGULAR = Status.DRIFTING.value, Status.SINGULAR.value
_SETTLED = 0.1  # a drifting parameter changes log det H by 0.7 or more in each step


class Result(NamedTuple):
    point: Point
    status: Array
    evaluations: Array


class Control(NamedTuple):
    """Settings of `newton`. The tolerances bound the decrement; None suits the working precision."""

    max_iter: int = 300
    tolerance: Array = None
    drift_tolerance: Array = None
    exact: bool = True  # whether `information` is the true curvature, so that convergence is quadratic
    finite: bool = False  # whether the maximum is known to be finite
    flat: int = 0  # the flat steps that led to the start


def default_tolerance(dtype: np.dtype) -> float:
    return 1e-15 if dtype == np.float64 else 1e-9


def is_small(point: Point, tolerance: Array) -> Array:
    """Whether the step is negligible beside the standard errors and the estimate, or is mere rounding."""
    size = abs(point.x.dot(point.sweep.information).dot(point.x))
    rounding = (4 * epsilon(point.x.dtype)) ** 2 * (size + abs(point.sweep.value))
    return point.decrement <= tolerance * backend_of(point.x).select(size < 1, size, 1.0) + rounding


class _State(NamedTuple):
    point: Point
    length: Array
    failures: Array
    flat: Array  # steps in a row that gained next to nothing, yet left the information unsettled
    evaluations: Array
    status: Array


def newton(
    evaluate: Callable[[Array], Sweep],
    start: Point,
    control: Control,
    limited: Array = None,
    trusted: Array = False,
) -> Result:
    """Maximise from `start`.

    Coordinates in the mask `limited` are on a log scale and move by at most 3 in a step, so that they do
    not leap onto a plateau. `trusted` says that the caller has shown a maximum to be near.
    """
    ops = backend_of(start.x)
    xp, select = ops.xp, ops.select
    eps = epsilon(start.x.dtype)
    tolerance = default_tolerance(start.x.dtype) if control.tolerance is None else control.tolerance
    flat_tolerance = eps ** (7 / 8) if control.drift_tolerance is None else control.drift_tolerance
    unit = xp.minimum(xp.abs(start.sweep.value) + start.decrement, 1.0)
    flat_tolerance, slight_tolerance = flat_tolerance * unit, max(flat_tolerance, eps**0.5) * unit
    one, zero = xp.ones((), start.x.dtype)[()], np.int32(0)

    patience = 1 << 30 if control.finite else 3

    def full_length(point: Point) -> Array:
        return one if limited is None else 3 / xp.abs(point.step * limited).max(initial=3.0)

    def advance(state: _State) -> _State:
        old, length = state.point, state.length
        x = old.x + length * old.step
        new = examine(x, evaluate(x))
        gain, hoped = new.sweep.value - old.sweep.value, length * old.decrement
        scale = abs(old.sweep.value)
        finite = abs(new.decrement) < np.inf
        settled = (abs(new.logdet - old.logdet) < _SETTLED) & (length == 1)
        near = old.decrement <= eps**0.5 + (1e3 * eps) ** 2 * scale
        # Near the maximum the gain is lost in rounding, but the slope still shows that the step was good.
        levelled = (abs(new.sweep.score.dot(old.step)) <= 0.5 * old.decrement) & (gain >= -1e-4 * scale)
        rounding = near & (abs(gain) <= 1e2 * eps * scale)
        accepted = finite & ((gain >= 1e-4 * hoped) | levelled | (near & settled) | rounding)

        at_noise_floor = near & (new.decrement >= old.decrement / (4 if control.exact else 1))
        # In the end a drift's derivatives round to constants, which would pass for a maximum. So a run
        # of flat steps is remembered for as long as the decrement stays small.
        slight = new.decrement <= slight_tolerance + min(1e3 * eps, 1e-6) * scale
        suspect = slight & (state.flat >= patience)
        converged = accepted & settled & ~suspect & (is_small(new, tolerance) | at_noise_floor)
        flat = select((slight & ~settled) | suspect, state.flat + 1, zero)
        hopeless = (new.decrement <= flat_tolerance) | rounding | settled | (new.logdet != new.logdet)
        count, running = state.evaluations + 1, zero + _RUNNING
        running = select(count >= control.max_iter, zero + _LIMIT, running)

        def onward() -> _State:
            lost = select(xp.isfinite(new.logdet), zero + _DRIFTING, zero + _SINGULAR)
            status = select(converged, zero, select((flat >= 4) & hopeless, lost, running))
            return _State(new, full_length(new), zero, flat, count, status)

        def back() -> _State:
            # The peak of the parabola through both values. A long run of failures calls for bolder cuts.
            failures = state.failures + 1
            cut = select(finite, xp.clip(hoped / (2 * (hoped - gain) + 1e-30), 0.1, 0.5), 0.3 * one)
            cut = select(failures > 8, cut ** (failures - 7), cut)
            status = select(failures > 32, zero + _STALLED, running)
            return _State(old, length * cut, failures, state.flat, count, status)

        return ops.either(accepted, onward, back)

    done = trusted & xp.isfinite(start.logdet) & is_small(start, tolerance)
    status = select(done, Status.CONVERGED.value, _RUNNING)
    status = select(xp.isfinite(start.decrement), status, Status.BAD_START.value)
    state = _State(start, full_length(start), zero, zero + control.flat, zero + 1, status + zero)
    state = ops.while_loop(lambda s: s.status == _RUNNING, advance, state)
    return Result(state.point, state.status, state.evaluations)
