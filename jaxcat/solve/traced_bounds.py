"""Inside a trace: which parameters have run to a declared bound, where the likelihood levels off."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.engine.constraints import Constraints
from jaxcat.engine.objective import Objective
from jaxcat.engine.point import epsilon
from jaxcat.runtime.backend import TRACED, Array, Scalar
from jaxcat.solve.plateau import follow_path, is_better, rounding, runs


class Held(NamedTuple):
    """A point `z` of free coordinates. One whose `run` is not zero has come that far, and is held there."""

    z: Array
    run: Array

    @property
    def mask(self) -> Array:
        return self.run != 0


def can_end(bounds: Constraints, rising: bool) -> Array:
    """Which parameters meet a bound of their own as their free coordinates rise, or else fall."""
    return bounds.mask & bounds.ends_alone(np.full(bounds.size, rising))


def limits(bounds: Constraints, run: Array) -> Array:
    """Where each parameter ends, if its free coordinate goes on in the direction of its `run`."""
    up, down = ([bounds.limit(j, rising) for j in range(bounds.size)] for rising in (True, False))
    return jnp.where(run > 0, np.array(up, run.dtype), np.array(down, run.dtype))


def reviewed(objective: Objective, held: Held, start: Array, value: Scalar, others: Scalar) -> Held:
    """Follow the path to the bound of each parameter that is held, and of `others` that have run far.

    `value` is the objective at `held.z`. A parameter is held on a plateau that no point short of it beats.
    If one does, the parameter moves there.
    """
    bounds, dtype = objective.bounds, start.dtype
    run = runs(held.z, start)
    run = jnp.where(others & jnp.where(run > 0, can_end(bounds, True), can_end(bounds, False)), run, 0.0)
    run = jnp.where(held.mask, held.run, run)

    def review(state: tuple[Scalar, Held, Scalar]) -> tuple[Scalar, Held, Scalar]:
        waiting, (z, runs_held), value = state
        own = jnp.arange(len(z)) == jnp.argmax(jnp.abs(waiting))
        way = jnp.where(own, jnp.sign(run), 0.0)
        origin = jnp.where(own, held.z - run, z)

        def value_at(distance: Scalar) -> Scalar:
            ahead = objective.working(origin + distance * way)
            inside = jnp.isfinite(objective.free(ahead)).all()
            return jnp.where(inside, objective.sweep_working(ahead, 0).value, jnp.nan)

        path = follow_path(value_at, TRACED, dtype)
        plateau = path.plateau._replace(error=path.plateau.error + epsilon(dtype) * abs(value) / 2)
        beaten = is_better(path.peak, plateau.value, plateau.error)
        matters = abs(plateau.gain) > 100 * rounding(plateau.value)  # one of no effect has not drifted
        stays = (plateau.error < np.inf) & matters & plateau.reaches(value) & ~beaten
        distance = jnp.where(stays, plateau.distance, path.peak_distance)
        moves = stays | (beaten & (path.peak > value))
        z = jnp.where(moves, origin + distance * way, z)
        value = jnp.where(moves, jnp.where(stays, plateau.value, path.peak), value)
        runs_held = jnp.where(own, jnp.where(stays, distance * way, 0.0), runs_held)
        return jnp.where(own, 0.0, waiting), Held(z, runs_held), value

    return lax.while_loop(lambda state: (state[0] != 0).any(), review, (run, held, value))[1]
