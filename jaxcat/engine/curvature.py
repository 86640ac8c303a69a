"""The information as the lasso's solver uses it: a matrix if it is small, and otherwise only its products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jaxcat.engine.sparsity import Addition
from jaxcat.runtime.backend import HOST, Array, Scalar, backend_of

_MOST_PRODUCTS = 500


class Curvature(Protocol):
    """A symmetric matrix `H`, which need not be definite."""

    @property
    def diagonal(self) -> Array: ...

    def times(self, v: Array) -> Array:
        """`H v`."""

    def solve(self, mask: Array, addition: Addition, b: Array, enough: Scalar) -> Array:
        """Solve `(H + addition) x = b` in the entries of `mask`; the others are zero, as they are in `b`.

        The result is NaN unless that block is positive definite. An iterative method may stop at a residual
        `r` with `sum(r^2 / diagonal)` under `enough`.
        """


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DenseCurvature:
    """A `Curvature` that is held as a `matrix`, on the host or in a trace."""

    matrix: Array

    @property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def times(self, v: Array) -> Array:
        return self.matrix @ v

    @cached_property
    def _last_factor(self) -> dict[bytes, Array]:
        """Successive steps of a lasso mostly solve for the same parameters."""
        return {}

    def _factor(self, at: Array, addition: Addition) -> Array:
        key = b"".join(x.tobytes() for x in (at, addition.diagonal[at], addition.outer[at]))
        if key not in self._last_factor:
            self._last_factor.clear()
            block = self.matrix.take(at, 0).take(at, 1)
            block += addition.dense(at)
            self._last_factor[key] = HOST.cholesky(block.T)
        return self._last_factor[key]

    def solve(self, mask: Array, addition: Addition, b: Array, enough: Scalar) -> Array:
        if (ops := backend_of(b)) is not HOST:
            unit = ops.xp.eye(len(b), dtype=b.dtype)
            block = ops.xp.where(mask[:, None] & mask, self.matrix + addition.dense(), unit)
            return ops.cho_solve(ops.cholesky(block), b)
        at, x = np.flatnonzero(mask), np.zeros(len(b))
        if len(at):
            factor = self._factor(at, addition)
            x[at] = HOST.lower_solve(factor, HOST.lower_solve(factor, b[at]), transposed=True)
        return x


class ProductCurvature(NamedTuple):
    """A `Curvature` that is known by its `product` with any vector. It solves by conjugate gradients.

    Its `diagonal` only has to be about right.
    """

    product: Callable[[Array], Array]
    diagonal: Array

    def times(self, v: Array) -> Array:
        return self.product(v)

    def solve(self, mask: Array, addition: Addition, b: Array, enough: Scalar) -> Array:
        # SciPy's `cg` neither reports a negative curvature nor measures the residual by the preconditioner.
        rough = addition._replace(diagonal=addition.diagonal + np.abs(self.diagonal))
        x, residual, direction = np.zeros(len(b)), b, rough.solve(b)
        size = residual @ direction
        for _ in range(_MOST_PRODUCTS):
            if not size > enough:
                break
            image = (self.product(direction) + addition.times(direction)) * mask
            if not (curvature := direction @ image) > 0:
                return x * np.nan
            x, residual = x + size / curvature * direction, residual - size / curvature * image
            eased = rough.solve(residual)
            previous, size = size, residual @ eased
            direction = eased + size / previous * direction
        return x
