"""The maximum of a quadratic less a `SparsePenalty`, by Newton steps on the groups that are not zero.

Those groups are the *active set*, and the penalty is smooth in them. A group at zero joins them if its slope
exceeds its threshold. One that a step would carry through zero is set to zero, exactly, and leaves. Every
step gains, so the search ends; from a good start it takes one or two.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.curvature import Curvature
from jaxcat.engine.point import epsilon
from jaxcat.engine.sparsity import SparsePenalty
from jaxcat.runtime.backend import Array, Scalar, backend_of

_FORCING = 1e-3  # the share of the first squared residual that an iterative solve may leave


class Expansion(NamedTuple):
    """The quadratic with this `value`, `score` and `curvature` at `z`. `rows` is for whoever made it."""

    z: Array
    value: Scalar
    score: Array
    curvature: Curvature
    rows: Any = None


class Proposal(NamedTuple):
    """A point `x`, with the `slope` of the quadratic there and the `gain` over the start, penalty included.

    The curvature's diagonal is raised by the share `damping`, which grows until each step has a maximum.
    The groups in the mask `barred` may not join the active set in the next step.
    """

    x: Array
    slope: Array
    gain: Scalar
    damping: Scalar
    barred: Array
    solved: Scalar
    steps: Scalar


class _Step(NamedTuple):
    """A Newton step. `reach` is the share of it at which each group would come to zero."""

    direction: Array
    decrement: Scalar
    reach: Array
    astray: Array  # the groups that would join on the wrong side of zero


class _Trial(NamedTuple):
    length: Scalar
    x: Array
    change: Array  # in the slope
    gain: Scalar


def least_damping(dtype: np.dtype) -> float:
    return 64 * epsilon(dtype)


class ActiveSetSearch:
    """The search over the parameters in the mask `free`. Its caller needs no decrement under `tolerance`."""

    def __init__(self, model: Expansion, penalty: SparsePenalty, free: Array, tolerance: Scalar) -> None:
        self.model, self.penalty, self.free, self.tolerance = model, penalty, free, tolerance
        self.ops = backend_of(model.z)
        size = self.ops.xp.abs(model.curvature.diagonal)
        self.size = self.ops.xp.where(size > 0, size, 1.0)
        self.kinked, self.squares, self.ridge = penalty.thresholds > 0, penalty.scales**2, penalty.curvature

    def _residual(self, at: Proposal) -> tuple[Array, Array, Array, Array]:
        """The slope with the penalty's, the active set, those that join it, and the slopes of the norms."""
        xp, penalty, slope = self.ops.xp, self.penalty, at.slope - self.ridge * at.x
        norms, pulls = penalty.norms(at.x), penalty.pulls(slope)
        zero, margin = self.kinked & (norms == 0), 1 + 1e3 * epsilon(at.x.dtype)
        joining = zero & self.free & ~at.barred & (pulls > margin * penalty.thresholds)
        active = (self.free & ~zero) | joining
        length = xp.where(joining, pulls, xp.where(norms > 0, norms, 1.0))
        normal = xp.where(joining, slope, self.squares * at.x) / length
        return xp.where(active, slope - penalty.thresholds * normal, 0.0), active, joining, normal

    def _newton(self, at: Proposal, enough: Scalar) -> _Step:
        xp, penalty = self.ops.xp, self.penalty
        residual, active, joining, normal = self._residual(at)
        norms, ray = penalty.norms(at.x), normal / self.squares
        near = at.x
        if penalty.groups is not None:
            # At zero a norm is curved without bound, so a group joins as if from a short way along its ray.
            first = penalty.total(residual * ray) / penalty.total(self.size * ray**2)
            near = xp.where(joining, 1e-3 * first * ray, at.x)
        addition = penalty.addition(near)
        addition = addition._replace(diagonal=addition.diagonal + at.damping * self.size)
        direction = self.model.curvature.solve(active, addition, residual, enough)
        outward = penalty.total(normal * direction)
        inward = self.kinked & (outward < 0)
        return _Step(
            xp.where(joining, outward * ray, direction),
            residual @ direction,
            xp.where(inward, -norms / xp.where(inward, outward, 1.0), np.inf),
            joining & inward,
        )

    def _trial(self, at: Proposal, step: _Step, length: Scalar) -> _Trial:
        x = self.ops.xp.where(step.reach <= length, 0.0, at.x + length * step.direction)
        move = x - at.x
        change = self.model.curvature.times(move) + at.damping * self.size * move
        return _Trial(length, x, change, (at.slope - change / 2) @ move - self.penalty.rise(at.x, x))

    def _moved(self, at: Proposal, step: _Step) -> Proposal:
        """Take as much of the step as gains. The share that brings the first group to zero always does."""
        ops, xp, first = self.ops, self.ops.xp, step.reach.min()
        astray = step.astray.any()

        def is_poor(trial: _Trial) -> Scalar:
            return ~(trial.gain >= 0.01 * trial.length * step.decrement)

        def may_shorten(trial: _Trial) -> Scalar:
            return is_poor(trial) & ~astray & (trial.length > 1e-6 * xp.minimum(first, 1.0))

        def shorten(trial: _Trial) -> _Trial:
            shorter = xp.where(trial.length > 0.01, xp.maximum(trial.length / 3, first), first)
            return self._trial(at, step, xp.where(trial.length > first, shorter, trial.length / 10))

        trial = ops.while_loop(may_shorten, shorten, self._trial(at, step, xp.ones_like(step.decrement)))
        # After a short step the active set settles before any group joins, or the same would come and go.
        barred = xp.broadcast_to(trial.length < 1, at.barred.shape)
        moved = at._replace(
            x=trial.x, slope=at.slope - trial.change, gain=at.gain + trial.gain, barred=barred
        )
        stuck = ops.select(astray, at._replace(barred=at.barred | step.astray), self._settled(at))
        return ops.select(is_poor(trial), stuck, moved)

    def _settled(self, at: Proposal) -> Proposal:
        """The active set has its maximum. So has the whole, unless some group was barred."""
        return at._replace(barred=self.ops.xp.zeros_like(at.barred), solved=~at.barred.any())

    def run(self, start: Array, damping: Scalar) -> Proposal:
        ops, xp, model = self.ops, self.ops.xp, self.model
        move, zero = start - model.z, xp.zeros_like(model.value)
        slope = ops.rarely(move.any(), lambda score: score - model.curvature.times(move), model.score)
        first = Proposal(start, slope, zero, damping, xp.zeros(len(start), bool), np.False_, np.int32(0))
        residual = (self._residual(first)[0] ** 2 / (self.size + self.ridge)).sum()
        enough = xp.maximum(_FORCING * residual, self.tolerance / 10)

        def advance(at: Proposal) -> Proposal:
            step = self._newton(at, enough)
            worthwhile = step.decrement > 1e-4 * self.tolerance + 1e-12 * at.gain
            after = ops.either(worthwhile, lambda: self._moved(at, step), lambda: self._settled(at))
            damped = first._replace(damping=30 * at.damping)
            return ops.select(xp.isfinite(step.decrement), after, damped)._replace(steps=at.steps + 1)

        most = 200 + 2 * min(len(start), 500)
        return ops.while_loop(lambda at: ~at.solved & (at.steps < most) & (at.damping < 1e20), advance, first)
