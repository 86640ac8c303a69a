"""BFGS on score-only sweeps, which on large data cost a fraction of an exact one.

It works in the coordinates in which the first guess at the information is the identity. There the inverse is
the identity plus a few outer products, so that a step costs little even for a wide design.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.objective import Objective
from jaxcat.engine.point import Point
from jaxcat.runtime.backend import HOST, Array, backend_of
from jaxcat.solve.newton import default_tolerance

_UPDATES = 64


class Approach(NamedTuple):
    """Where the steps ended: `step` leads on from `z`, whose decrement is given, to one under `tolerance`.

    That holds only if they were `contracting`.
    """

    z: Array
    step: Array
    decrement: Array
    tolerance: Array
    contracting: Array


class _State(NamedTuple):
    """`seen` holds the point and the score of each part's latest sweep.

    Their means `u` and `score` are nearly a point and its score on all rows, and `step` leads on from there.
    `means` are that pair after each turn of the last pass, and `rates` are those of the same turns.
    """

    seen: tuple[tuple[Array, Array], ...]
    turns: Array
    u: Array
    score: Array
    step: Array
    updates: Array
    means: Any
    rates: Any
    tolerance: Array

    @property
    def decrement(self) -> Array:
        return self.step @ self.score

    @property
    def rate(self) -> Array:
        """The share of the decrement that a step leaves."""
        return sum(self.rates) / len(self.rates)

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
    parts: list[Objective],
    start: Point,
    tolerance: Array,
    reach: Callable[[Array, Array], Array] | None = None,
) -> Approach:
    """Go on from the Newton step of `start`, with its information as the first guess.

    Each of `parts` stands for all rows. They take turns, and a step follows each turn; several parts need the
    host. It ends when the next decrement should be under `tolerance` times `reach(z, step)`, which is at most
    one, or when the steps stop contracting.
    """
    ops, count, dtype = backend_of(start.x), len(parts), start.x.dtype
    xp, floor = ops.xp, default_tolerance(dtype)
    sizes = np.array([part.likelihood.n_rows for part in parts], dtype)

    def free(u: Array) -> Array:
        return ops.lower_solve(start.factor, u, transposed=True)

    def swept(old: _State, position: int) -> _State:
        ahead = old.u + old.step
        found = ahead, ops.lower_solve(start.factor, parts[position].sweep(start.x + free(ahead), 1).score)
        seen = (*old.seen[:position], found, *old.seen[position + 1 :])
        shares = sizes[: len(seen)] / sizes[: len(seen)].sum()
        u, score = (shares @ xp.array(column) for column in zip(*seen, strict=True))
        updates = old.updates
        if len(old.means) == count:
            updates = _updated(xp, updates, u - old.means[0][0], old.means[0][1] - score)
        means = (*old.means, (u, score))[-count:] if len(seen) == count else ()
        return _State(seen, old.turns + 1, u, score, _step(updates, score), updates, means, *old[-2:])

    def narrowed(state: _State) -> _State:
        share = 1.0 if reach is None else reach(start.x + free(state.u), free(state.step))
        return state._replace(tolerance=xp.maximum(tolerance * share, floor))

    def advance(old: _State) -> _State:
        new = swept(old, old.turns % count if count > 1 else 0)
        # The surprise in this turn, for the way that it came, shows how wrong the guess is.
        way = new.u - old.u
        surprise = way + new.step - old.step
        rates = (*old.rates, surprise @ surprise / (way @ way))[-count:]
        new = new._replace(rates=rates, tolerance=xp.maximum(tolerance, floor))
        return ops.rarely(new.settled, narrowed, new)

    none = xp.zeros((0 if ops is HOST else _UPDATES, 2, len(start.x)), dtype)  # a trace needs a fixed shape
    step = start.step @ start.factor
    blank = _State((), np.int32(0), 0 * step, None, step, none, (), None, floor + 0 * tolerance)
    state = first = swept(blank, 0)
    for position in range(1, count):
        state = swept(state, position)
    rate = 0.3 + ops.select(state.decrement <= 10 * first.decrement, 0 * tolerance, 1 + 0 * tolerance)
    state = state._replace(rates=(rate,))
    state = state if reach is not None else narrowed(state)
    state = ops.while_loop(lambda s: s.contracting & ~s.settled, advance, state)
    return Approach(
        start.x + free(state.u), free(state.step), state.decrement, state.tolerance, state.contracting
    )
