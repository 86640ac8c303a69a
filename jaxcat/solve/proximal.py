"""The proximal Newton method: Newton's steps, each to the maximum of a quadratic less a `SparsePenalty`.

It runs on the host and in a trace. A point is a maximum when such a step has next to nothing to gain, which
is so exactly if the optimality conditions hold.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcat.engine.curvature import DenseCurvature
from jaxcat.engine.objective import Objective
from jaxcat.engine.point import epsilon
from jaxcat.engine.sparsity import SparsePenalty
from jaxcat.runtime.backend import Array, Scalar, backend_of
from jaxcat.solve.active_set import ActiveSetSearch, Expansion, Proposal, least_damping
from jaxcat.solve.newton import RUNNING, Status

Expand = Callable[[Array, Scalar], Expansion]
"""The expansion at a point. Unless the second argument is true, an earlier curvature will do."""


class Settings(NamedTuple):
    """Which parameters are `free` to move, which are `limited` as in `StepControl`, and when to stop.

    A decrement under `tolerance` is enough, and zero asks for all digits. A parameter times its entry of
    `units` is on the scale of a linear predictor.
    """

    free: Array
    limited: Array
    units: Array
    max_iter: int
    tolerance: Scalar = 0.0


class Ascent(NamedTuple):
    """The last point that was accepted, and the step from there. The next trial is `length` times that step.

    `drifting` marks the unpenalised parameters that the step still moves far. If it gains nothing, they are
    on their way to a limit.
    """

    base: Expansion
    proposal: Proposal
    length: Scalar
    drifting: Array
    evaluations: Scalar
    status: Scalar


class ProximalNewton:
    """Maximises the function that `expand` gives, less the `penalty`."""

    def __init__(self, expand: Expand, penalty: SparsePenalty, settings: Settings) -> None:
        self.expand, self.penalty, self.settings = expand, penalty, settings
        self.ops, self.eps = backend_of(penalty.thresholds), epsilon(penalty.thresholds.dtype)

    def _resolution(self, base: Expansion) -> Scalar:
        """The decrement under which one more step gives all digits, or is mere rounding."""
        scale = abs(base.value)
        rounding = (10 * self.eps) ** 2 * (self.ops.xp.abs(base.curvature.diagonal) @ base.z**2 + scale)
        return self.eps**0.8 * self.ops.xp.minimum(scale, 1.0) + rounding

    def _is_finite(self, point: Expansion) -> Scalar:
        return self.ops.xp.isfinite(point.value + point.score.sum() + point.curvature.diagonal.sum())

    def propose(self, base: Expansion, start: Array, damping: Scalar = 0.0) -> Proposal:
        """The maximum of the quadratic `base` less the penalty, searched for from `start`."""
        damping = self.ops.xp.maximum(damping, least_damping(start.dtype)).astype(start.dtype)
        tolerance = self._resolution(base) / 1000 + self.settings.tolerance
        return ActiveSetSearch(base, self.penalty, self.settings.free, tolerance).run(start, damping)

    def _from(self, state: Ascent, base: Expansion, damping: Scalar) -> Ascent:
        """Plan the step from `base`, and judge whether that is the maximum."""
        xp, penalty, settings = self.ops.xp, self.penalty, self.settings
        proposal = self.propose(base, base.z, damping)
        step = xp.abs(proposal.x - base.z)
        is_far = (step * settings.units > self.eps**0.2) & (step > 1e-3 * xp.abs(base.z))
        drifting = is_far & (penalty.thresholds == 0) & (penalty.ridge == 0)
        decrement, resolution = 2 * proposal.gain * (1 + proposal.damping), self._resolution(base)
        at_noise_floor = (decrement <= 1e3 * resolution) & (proposal.gain >= state.proposal.gain)
        is_small = (decrement <= resolution) | ((decrement <= settings.tolerance) & ~drifting.any())
        status = xp.where(proposal.damping > 1e12, Status.STALLED.value, RUNNING)
        status = xp.where(proposal.solved & (is_small | at_noise_floor), Status.CONVERGED.value, status)
        length = 3 / xp.where(settings.limited, step, 0.0).max(initial=3.0)
        return Ascent(base, proposal, length, drifting, state.evaluations, status.astype(np.int32))

    def _judged(self, state: Ascent, new: Expansion) -> Ascent:
        """Accept or reject `new`, which is the expansion at the trial."""
        ops, xp, old, proposal = self.ops, self.ops.xp, state.base, state.proposal
        gain = new.value - old.value - self.penalty.rise(old.z, new.z)
        # Near the maximum the gain is lost in the rounding of the value.
        is_near = proposal.gain <= self.eps**0.5 * xp.minimum(abs(old.value), 1.0)
        enough = 1e-4 * state.length * proposal.gain - 1e2 * self.eps * abs(old.value)
        is_start = state.evaluations == 0
        accepted = self._is_finite(new) & (is_start | is_near | (gain >= enough))
        # A direction that fails even in short steps comes from a poor quadratic, which damping mends.
        damping = xp.where(accepted, proposal.damping / 100, xp.maximum(100 * proposal.damping, 0.01))
        state = ops.rarely(
            accepted | (state.length < 0.01),
            lambda state: self._from(state, ops.select(accepted, new, old), damping),
            state._replace(length=state.length / 4, evaluations=state.evaluations + 1),
        )
        exhausted = (state.status == RUNNING) & (state.evaluations >= self.settings.max_iter)
        status = xp.where(exhausted, np.int32(Status.MAX_ITERATIONS), state.status)
        return state._replace(status=xp.where(is_start & ~accepted, np.int32(Status.BAD_START), status))

    def _advance(self, latest: tuple[Ascent, Expansion]) -> tuple[Ascent, Expansion]:
        state = self._judged(*latest)
        z, target = state.base.z, state.proposal.x
        trial = self.ops.xp.where(state.length == 1, target, z + state.length * (target - z))
        is_running = state.status == RUNNING
        return state, self.ops.rarely(is_running, lambda _: self.expand(trial, state.length < 1), latest[1])

    def run(self, start: Expansion) -> Ascent:
        """If the result has converged, the maximum is at its `proposal.x`."""
        xp, none = self.ops.xp, self.ops.xp.zeros(len(start.z), bool)
        one = xp.ones_like(start.value)
        nothing = Proposal(start.z, start.score, one * np.inf, 0 * one, none, np.False_, np.int32(0))
        first = Ascent(start, nothing, one, none, np.int32(0), np.int32(RUNNING)), start
        return self.ops.while_loop(lambda latest: latest[0].status == RUNNING, self._advance, first)[0]


def traced_maximum(objective: Objective, theta: Array, max_iter: int) -> tuple[Array, Array, Array, Array]:
    """In a trace: the maximum, the inverse of its penalised information, the status, and the sweeps.

    That inverse is zero outside the active set, so a small change in the data leaves every zero where it is.
    """
    penalty: Any = objective.penalty
    bare, every = replace(objective, penalty=None), jnp.ones(len(theta), bool)

    def expand(z: Array, afresh: Scalar) -> Expansion:
        sweep = bare.sweep(z)
        return Expansion(z, sweep.value, sweep.score, DenseCurvature(sweep.information))

    settings = Settings(every, objective.constraints.mask, jnp.ones_like(theta), max_iter)
    end = ProximalNewton(expand, penalty, settings).run(expand(bare.free(theta), True))
    converged = end.status == Status.CONVERGED.value
    z = jnp.where(converged, end.proposal.x, end.base.z)
    active, unit = penalty.active(z), jnp.eye(len(z), dtype=z.dtype)
    inverse = end.base.curvature.solve(active, penalty.addition(z), unit * active, 0.0)
    tangents = bare.tangents(z, unit)
    status = jnp.where(converged & ~jnp.isfinite(inverse).all(), Status.SINGULAR.value, end.status)
    status = jnp.where(converged & end.drifting.any(), Status.DRIFTING.value, status)
    return bare.theta(z), tangents @ inverse @ tangents.T, status, end.evaluations
