"""`jc.unconstrain`: constrained parameters on the whole real line, for samplers and optimisers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import (
    Constrained,
    Constraints,
    PytreeLayout,
    split_leaves,
    with_constraints,
    without_constraints,
)
from jaxcat.engine.joint import JOINTS
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.precision import callers_precision
from jaxcat.solve.implicit import Solution


def _library(tree: PyTree) -> Any:
    """NumPy for values that are known, since it has double precision and compiles nothing."""
    return jnp if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)) else np


@dataclass(frozen=True, eq=False)
class _Leaf:
    """The maps of one leaf of the parameters."""

    kind: Constrained
    shape: tuple[int, ...]
    constraints: Constraints

    def _parts(self, z: Array) -> Array:
        """The coordinates within their bounds, before a joint constraint ties them."""
        return replace(self.constraints, blocks=()).constrain(z.ravel())

    def _shaped(self, vector: Array) -> Array:
        return self.kind.by_member(vector, self.shape) if self.kind.joint else vector.reshape(self.shape)

    def free(self, coordinates: Array) -> Array:
        return jnp.asarray(self._shaped(self.constraints.free(coordinates)))

    def checked(self, z: Any) -> Array:
        wanted = self._shaped(np.empty(self.constraints.size)).shape
        if jnp.shape(z) != wanted:
            raise ValueError(
                f"A leaf of the free parameters has shape {jnp.shape(z)}, where {wanted} belongs. Pass "
                "values like those that jc.unconstrain returned, and use jax.vmap for a batch of them."
            )
        return jnp.asarray(z)

    def value(self, z: Array) -> Array:
        parts = self._shaped(self._parts(z))
        return JOINTS[self.kind.joint].built(parts) if self.kind.joint else parts

    def log_jacobian(self, z: Array) -> Array:
        total = self.constraints.log_slopes(z.ravel()).sum()
        if self.kind.joint is None:
            return total
        return total + JOINTS[self.kind.joint].log_jacobian(self._shaped(self._parts(z)))


class Constrain:
    """The map from free parameters into their constraints. See `unconstrain`."""

    def __init__(self, layout: PytreeLayout) -> None:
        self._layout = layout
        self._leaves = {
            i: _Leaf(kind, layout.shapes[i], layout.pieces[i])
            for i, kind in enumerate(layout.kinds)
            if kind is not None
        }

    def _paired(self, free: PyTree) -> Iterator[tuple[int, _Leaf, Array]]:
        given = self._layout.tree.flatten_up_to(free)
        return ((i, leaf, leaf.checked(given[i])) for i, leaf in self._leaves.items())

    def _joined(self, leaves: dict[int, Any]) -> PyTree:
        return jax.tree.unflatten(self._layout.tree, map(leaves.get, range(len(self._layout.kinds))))

    @callers_precision()
    def __call__(self, free: PyTree) -> PyTree:
        """The parameters, as the loglik takes them."""
        return self._joined(self._layout.fixed | {i: leaf.value(z) for i, leaf, z in self._paired(free)})

    @callers_precision()
    def log_jacobian(self, free: PyTree) -> Array:
        """What to add to a log density of the parameters, to make it one of the `free` values."""
        return sum((leaf.log_jacobian(z) for _, leaf, z in self._paired(free)), jnp.zeros(()))

    @callers_precision()
    def inverse(self, params: PyTree) -> PyTree:
        """The free values of `params`, such as an estimate. They are NaN outside the constraints."""
        vectors, _ = split_leaves(with_constraints(self._layout.kinds, params), _library(params))
        with np.errstate(all="ignore"):
            return self._joined({i: leaf.free(vectors[i]) for i, leaf in self._leaves.items()})


@callers_precision()
def unconstrain(init: PyTree) -> tuple[PyTree, Constrain]:
    """Free values for constrained parameters, and the map back, for any sampler or optimiser.

    Parameters
    ----------
    init : pytree or Solution
        Starting values as `jc.fit` takes them. Leaves may be `positive`, in an `interval`, `ordered`, a
        `simplex`, a `covariance` or a `correlation`.

    Returns
    -------
    free : pytree
        Shaped like `init`, with values that may be any real numbers. A simplex or a matrix becomes a vector
        with one value for each of its parameters, and a leaf that is held fixed becomes None.
    constrain : callable
        `constrain(free)` gives the parameters, and `constrain.inverse(params)` their free values.
        `constrain.log_jacobian(free)` is the log determinant of the map, as a density of a simplex's first
        entries or of a matrix's lower triangle needs it. All three are pure JAX.

    Examples
    --------
    >>> from jaxcat import positive
    >>> free, constrain = unconstrain({"mean": 0.0, "sd": positive(2.0)})
    >>> [round(float(x), 4) for x in (free["sd"], constrain(free)["sd"], constrain.log_jacobian(free))]
    [0.6931, 2.0, 0.6931]
    """
    init = init.as_init() if isinstance(init, Solution) else init
    constrain = Constrain(split_leaves(init, _library(init))[1])
    return constrain.inverse(without_constraints(init)), constrain
