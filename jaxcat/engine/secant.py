"""BFGS on score-only sweeps, which on large data cost a fraction of an exact one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.backend import Array, backend_of
from jaxcat.engine.newton import Point, default_tolerance
from jaxcat.engine.objective import Objective


class Secant(NamedTuple):
    """`seen` holds the point and the score of each part's latest sweep.

    Their means `z` and `score` are nearly a point and its score on all rows, and `step` leads on from there.
    `means` are that pair after each turn of the last pass, and `rates` are those of the same turns.
    """

    seen: tuple[tuple[Array, Array], ...]
    turns: Array
    z: Array
    score: Array
    step: Array
    inverse: Array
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


def _updated(xp: Any, inverse: Array, step: Array, change: Array) -> Array:
    mapped, curvature = inverse @ change, step @ change
    pair = xp.stack([step / curvature, (1 + change @ mapped / curvature) / 2 * step - mapped])
    return inverse + pair.T @ pair[::-1]


def secant(
    parts: list[Objective],
    start: Point,
    tolerance: Array,
    reach: Callable[[Array, Array], Array] | None = None,
) -> Secant:
    """Go on from the Newton step of `start`, with its information as the first guess.

    Each of `parts` stands for all rows. They take turns, and a step follows each turn; several parts need the
    host. It ends when the next decrement should be under `tolerance` times `reach(z, step)`, which is at most
    one, or when the steps stop contracting.
    """
    ops, information, count = backend_of(start.x), start.sweep.information, len(parts)
    xp, floor = ops.xp, default_tolerance(start.x.dtype)
    sizes = np.array([part.likelihood.n_rows for part in parts], start.x.dtype)

    def swept(old: Secant, position: int) -> Secant:
        ahead = old.z + old.step
        found = ahead, parts[position].sweep(ahead, 1).score
        seen = (*old.seen[:position], found, *old.seen[position + 1 :])
        shares = sizes[: len(seen)] / sizes[: len(seen)].sum()
        z, score = (shares @ xp.array(column) for column in zip(*seen, strict=True))
        inverse = old.inverse
        if len(old.means) == count:
            inverse = _updated(xp, inverse, z - old.means[0][0], old.means[0][1] - score)
        means = (*old.means, (z, score))[-count:] if len(seen) == count else ()
        return Secant(
            seen, old.turns + 1, z, score, inverse @ score, inverse, means, old.rates, old.tolerance
        )

    def narrowed(state: Secant) -> Secant:
        share = 1.0 if reach is None else reach(state.z, state.step)
        return state._replace(tolerance=xp.maximum(tolerance * share, floor))

    def advance(old: Secant) -> Secant:
        new = swept(old, old.turns % count if count > 1 else 0)
        # The surprise in this turn, for the way that it came, shows how wrong the guess is.
        surprise, way = new.z + new.step - old.z - old.step, new.z - old.z
        rate = surprise @ information @ surprise / (way @ information @ way)
        new = new._replace(rates=(*old.rates, rate)[-count:], tolerance=xp.maximum(tolerance, floor))
        return ops.rarely(new.settled, narrowed, new)

    root = ops.lower_inverse(start.factor)
    blank = Secant((), np.int32(0), start.x, None, start.step, root.T @ root, (), None, floor + 0 * tolerance)
    state = first = swept(blank, 0)
    for position in range(1, count):
        state = swept(state, position)
    rate = 0.3 + ops.select(state.decrement <= 10 * first.decrement, 0 * tolerance, 1 + 0 * tolerance)
    state = state._replace(rates=(rate,))
    state = state if reach is not None else narrowed(state)
    return ops.while_loop(lambda s: s.contracting & ~s.settled, advance, state)
