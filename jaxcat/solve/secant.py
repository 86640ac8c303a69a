"""BFGS on score-only sweeps, which on large data cost a fraction of an exact one.

It works in the coordinates in which the first guess at the information is the identity. There the inverse is
the identity plus a few outer products, so that a step costs little even for a wide design.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxcat.engine.objective import Objective
from jaxcat.engine.point import Point
from jaxcat.runtime.backend import HOST, Array, Scalar, backend_of
from jaxcat.solve.newton import default_tolerance

_UPDATES = 64


class Approach(NamedTuple):
    """Where the steps ended: `step` leads on from `z`, and is sound only if they were `contracting`."""

    z: Array
    step: Array
    decrement: Scalar
    contracting: Scalar


class _State(NamedTuple):
    """The latest point `u` with its `score`. `rate` is the share of the decrement that a step leaves."""

    u: Array
    score: Array
    step: Array
    updates: Array
    rate: Scalar
    tolerance: Scalar

    @property
    def decrement(self) -> Array:
        return self.step @ self.score

    @property
    def contracting(self) -> Array:
        # A drift to infinity only halves the decrement in each step.
        return (self.rate < 0.4) & (self.decrement >= 0)

    @property
    def settled(self) -> Array:
        return self.rate * self.decrement <= self.tolerance


def _step(updates: Array, score: Array) -> Array:
    """The inverse information times `score`. Each update is a pair `a, b` that adds `a b' + b a'`."""
    return score + (updates @ score)[:, ::-1].ravel() @ updates.reshape(2 * len(updates), len(score))


def _updated(xp: Any, updates: Array, step: Array, change: Array) -> Array:
    mapped, curvature = _step(updates, change), step @ change
    pair = [step / curvature, (1 + change @ mapped / curvature) / 2 * step - mapped]
    return xp.concatenate([xp.array([pair]), updates[: _UPDATES - 1]])


def secant(
    objective: Objective, start: Point, aim: Callable[[Array, Array], Array], eager: bool = False
) -> Approach:
    """Go on from the Newton step of `start`, with its information as the first guess.

    It ends when the next decrement should be under `aim(z, step)`, or when the steps stop contracting.
    Unless `eager`, it takes at least two sweeps, and so has measured that contraction.
    """
    ops, dtype = backend_of(start.x), start.x.dtype
    xp, floor = ops.xp, default_tolerance(dtype)

    def free(u: Array) -> Array:
        return ops.lower_solve(start.factor, u, transposed=True)

    def score_at(u: Array) -> Array:
        return ops.lower_solve(start.factor, objective.sweep(start.x + free(u), 1).score)

    def aimed(u: Array, step: Array) -> Array:
        return xp.maximum(aim(start.x + free(u), free(step)), floor)

    def advance(old: _State) -> _State:
        u = old.u + old.step
        score = score_at(u)
        updates = _updated(xp, old.updates, old.step, old.score - score)
        step = _step(updates, score)
        return _State(u, score, step, updates, step @ step / (old.step @ old.step), aimed(u, step))

    none = xp.zeros((0 if ops is HOST else _UPDATES, 2, len(start.x)), dtype)  # a trace needs a fixed shape
    u = start.step @ start.factor
    score = score_at(u)
    rate = xp.asarray(0.3, dtype)
    state = _State(u, score, score, none, rate, aimed(u, score) if eager else xp.asarray(floor, dtype))
    state = ops.while_loop(lambda s: s.contracting & ~s.settled, advance, state)
    return Approach(start.x + free(state.u), free(state.step), state.decrement, state.contracting)
