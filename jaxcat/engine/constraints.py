"""Parameter pytrees as flat vectors, and the map from free coordinates into their constraints."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import Array, PyTree, backend_of


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Constrained:
    """A starting value, with the set that the parameter must stay in."""

    value: Any
    lower: float = field(default=-math.inf, metadata={"static": True})
    upper: float = field(default=math.inf, metadata={"static": True})
    ordered: bool = field(default=False, metadata={"static": True})


def interval(value: Any, lower: float, upper: float) -> Constrained:
    """A parameter that starts at `value` and stays strictly between `lower` and `upper`."""
    if not lower < upper:
        raise ValueError(f"The interval ({lower}, {upper}) is empty. Give the lower bound first.")
    if not isinstance(value, jax.core.Tracer):
        value = np.asarray(value, float)
        if not np.all((value > lower) & (value < upper)):
            raise ValueError(f"The starting value {value} must lie strictly between {lower} and {upper}.")
    return Constrained(value, float(lower), float(upper))


def positive(value: Any) -> Constrained:
    """A parameter that starts at `value` and stays above zero."""
    return interval(value, 0.0, math.inf)


def ordered(value: Any) -> Constrained:
    """A vector that starts at `value` and stays strictly increasing."""
    if not isinstance(value, jax.core.Tracer):
        value = np.asarray(value, float)
        if value.ndim != 1 or not np.all(np.diff(value) > 0):
            raise ValueError(f"The starting value {value} must be a strictly increasing vector.")
    return Constrained(value, ordered=True)


@dataclass(frozen=True)
class Constraints:
    """Bounds on some coordinates of a flat vector. Free coordinates `z` map smoothly into them.

    Each entry of `bounds` is (position, lower, upper). For a position in `chained` the bounds apply to
    its distance from the coordinate before it.
    """

    size: int
    bounds: tuple[tuple[int, float, float], ...] = ()
    chained: tuple[int, ...] = ()

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        for position, low, high in self.bounds:
            lower[position], upper[position] = low, high
        return lower, upper

    @cached_property
    def mask(self) -> Array:
        """Which coordinates are bounded."""
        return np.asarray(np.isfinite(self._limits).any(axis=0))

    @cached_property
    def involved(self) -> Array:
        """Which coordinates some constraint refers to."""
        return self.mask | np.isin(np.arange(self.size) + 1, self.chained)

    def _parts(self, x: Array) -> tuple[Any, Array, Array, Array]:
        """Which coordinates have two bounds, and each one's anchoring bound and signed reach from it."""
        lower, upper = self._limits
        below, above = np.isfinite(lower), np.isfinite(upper)
        anchor = np.where(below, lower, np.where(above, upper, 0.0))
        reach = np.where(below & above, upper - lower, np.where(above, -1.0, 1.0))
        return backend_of(x).xp, below & above, anchor.astype(x.dtype), reach.astype(x.dtype)

    def _accumulate(self, x: Array) -> Array:
        """Turn distances into positions, along the first axis."""
        if not self.chained:
            return x
        sums = np.eye(self.size, dtype=x.dtype)
        for position in self.chained:
            sums[position] += sums[position - 1]
        return sums @ x

    def _distances(self, x: Array) -> Array:
        return (
            x - np.isin(np.arange(self.size), self.chained) * backend_of(x).xp.roll(x, 1)
            if self.chained
            else x
        )

    def _curve(self, z: Array) -> tuple[Array, Array, Array]:
        """The elementwise map and its first two derivatives."""
        xp, both, anchor, reach = self._parts(z)
        grown = xp.exp(xp.where(self.mask, z, 0.0))
        rest = xp.where(both, 1 / (1 + grown), 1.0)
        slope = reach * grown * rest**2
        curvature = xp.where(self.mask, slope * xp.where(both, 2 * rest - 1, 1.0), 0.0)
        return xp.where(self.mask, anchor + reach * grown * rest, z), slope, curvature

    def constrain(self, z: Array) -> Array:
        return self._accumulate(self._curve(z)[0]) if self.bounds else z

    def free(self, x: Array) -> Array:
        """The inverse of `constrain`; NaN outside the constraints."""
        if not self.bounds:
            return x
        xp, both, anchor, reach = self._parts(x)
        share = xp.where(self.mask, (self._distances(x) - anchor) / reach, 0.5)
        return xp.where(self.mask, xp.log(share / xp.where(both, 1 - share, 1.0)), x)

    def push(self, z: Array, directions: Array) -> Array:
        """The Jacobian of `constrain` times the matrix `directions`."""
        return self._accumulate(self._curve(z)[1][:, None] * directions) if self.bounds else directions

    def pull(self, z: Array, sweep: Sweep) -> Sweep:
        """The chain rule: `sweep`, taken at `constrain(z)`, in free coordinates."""
        if not self.bounds:
            return sweep
        xp = backend_of(z).xp
        _, slope, curvature = self._curve(z)
        score, information = sweep.score, sweep.information
        if self.chained:
            sums = self._accumulate(np.eye(self.size, dtype=z.dtype))
            score, information = score @ sums, None if information is None else sums.T @ information @ sums
        if information is not None:
            information = information * slope * slope[:, None] - xp.diag(score * curvature)
        return sweep._replace(score=score * slope, information=information)

    def limit(self, position: int, rising: bool) -> float:
        """Where a bounded coordinate ends as its free coordinate runs to plus or minus infinity."""
        lower, upper = (float(limits[position]) for limits in self._limits)
        return upper if rising == math.isfinite(lower) else lower

    def subset(self, positions: Array) -> "Constraints":
        """The constraints on the coordinates at `positions`. A chain that loses a link is dropped."""
        if not self.bounds:
            return Constraints(len(positions))
        new = {int(old): i for i, old in enumerate(positions)}
        broken = {j for j in self.chained if j not in new or new.get(j - 1) != new[j] - 1}
        bounds = tuple((new[j], lo, hi) for j, lo, hi in self.bounds if j in new and j not in broken)
        chained = tuple(new[j] for j in self.chained if j not in broken)
        return replace(self, size=len(positions), bounds=bounds, chained=chained)


@dataclass(frozen=True)
class PytreeLayout:
    """Where each leaf of a parameter pytree sits in the flat vector, in `ravel_pytree` order."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    constraints: Constraints

    def unravel(self, theta: Array) -> PyTree:
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        leaves = (theta[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], self.shapes, strict=False))
        return jax.tree.unflatten(self.tree, leaves)


def flatten(init: PyTree, xp: Any = np) -> tuple[Array, PytreeLayout]:
    """The starting values as one floating vector of the array library `xp`, and their layout."""
    leaves, tree = jax.tree.flatten(init, is_leaf=lambda leaf: isinstance(leaf, Constrained))
    values, chained, size = [], [], 0
    bounds: list[tuple[int, float, float]] = []
    for leaf in leaves:
        leaf = leaf if isinstance(leaf, Constrained) else Constrained(leaf)
        values.append(xp.asarray(leaf.value, dtype=float))
        positions = range(size, size + values[-1].size)
        size += len(positions)
        if leaf.ordered:
            chained += list(positions[1:])
            bounds += [(j, 0.0, math.inf) for j in positions[1:]]
        elif math.isfinite(leaf.lower) or math.isfinite(leaf.upper):
            bounds += [(j, leaf.lower, leaf.upper) for j in positions]
    theta = xp.concatenate([xp.zeros(0), *(value.ravel() for value in values)])
    constraints = Constraints(size, tuple(bounds), tuple(chained))
    return theta, PytreeLayout(tree, tuple(value.shape for value in values), constraints)
