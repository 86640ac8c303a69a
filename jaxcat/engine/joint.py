"""Constraints that tie the entries of an array together: a simplex, a covariance and a correlation matrix.

The *coordinates* of such an array are the entries that determine the rest. They are the parameters of a fit.
Each coordinate has a range, and any values within those ranges, here called `parts`, make a valid array.
All functions take NumPy or JAX arrays, whose leading axes count separate simplexes or matrices.
"""

import abc
import math

import numpy as np

from jaxcat.runtime.backend import Array, backend_of

Range = tuple[float, float]


class Joint(abc.ABC):
    """One kind of array, which takes up the last `axes` axes. Its `width` is the length of the last."""

    axes: int

    @abc.abstractmethod
    def ranges(self, width: int) -> list[Range]:
        """The bounds of each coordinate, which are also those of its part."""

    @abc.abstractmethod
    def coordinates(self, value: Array) -> Array:
        """The entries that determine the rest."""

    @abc.abstractmethod
    def completed(self, coordinates: Array) -> Array:
        """The array that has these coordinates."""

    @abc.abstractmethod
    def built(self, parts: Array) -> Array:
        """The array that these parts make."""

    @abc.abstractmethod
    def parts(self, coordinates: Array) -> Array:
        """The parts behind the coordinates. They are NaN or out of range unless the array is valid."""

    @abc.abstractmethod
    def log_jacobian(self, parts: Array) -> Array:
        """The log determinant of the derivative of the coordinates in the parts, summed over all arrays."""


class Simplex(Joint):
    """The coordinates are all entries but the last. A part is an entry's share of what those before leave."""

    axes = 1

    def ranges(self, width: int) -> list[Range]:
        return [(0.0, 1.0)] * (width - 1)

    def coordinates(self, value: Array) -> Array:
        return value[..., :-1]

    def completed(self, coordinates: Array) -> Array:
        last = 1 - coordinates.sum(axis=-1, keepdims=True)
        return backend_of(coordinates).xp.concatenate([coordinates, last], axis=-1)

    def built(self, parts: Array) -> Array:
        xp = backend_of(parts).xp
        one = xp.ones((*parts.shape[:-1], 1), parts.dtype)
        left = xp.exp(xp.log1p(-parts).cumsum(axis=-1))
        return xp.concatenate([parts, one], axis=-1) * xp.concatenate([one, left], axis=-1)

    def parts(self, coordinates: Array) -> Array:
        return coordinates / (1 - coordinates.cumsum(axis=-1) + coordinates)

    def log_jacobian(self, parts: Array) -> Array:
        return backend_of(parts).xp.log1p(-parts[..., :-1]).cumsum(axis=-1).sum()


class _Symmetric(Joint):
    """The coordinates are the lower triangle, row by row, from the diagonal numbered `first` down."""

    axes = 2
    first: int

    def _triangle(self, count: int) -> tuple[int, np.ndarray, np.ndarray]:
        """The width of a matrix of `count` coordinates, and the row and the column of each."""
        width = (math.isqrt(8 * count + 1) - 1) // 2 - self.first
        rows, columns = np.tril_indices(width, self.first)
        return width, rows, columns

    def _spread(self, entries: Array, mirrored: bool = False) -> Array:
        """The triangle as a matrix. A diagonal that it does not fill is one."""
        count, xp = entries.shape[-1], backend_of(entries).xp
        width, rows, columns = self._triangle(count)
        source = count + np.eye(width, dtype=int)
        source[rows, columns] = np.arange(count)
        if mirrored:
            source[columns, rows] = np.arange(count)
        zero_and_one = xp.broadcast_to(xp.arange(2, dtype=entries.dtype), (*entries.shape[:-1], 2))
        return xp.concatenate([entries, zero_and_one], axis=-1)[..., source]

    def _factor(self, coordinates: Array) -> Array:
        ops = backend_of(coordinates)
        return ops.xp.vectorize(ops.cholesky, signature="(m,m)->(m,m)")(self.completed(coordinates))

    def _product(self, left: Array, right: Array) -> Array:
        """`left @ right.T`, for a product that is symmetric but for its rounding."""
        return self.completed(self.coordinates(left @ right.swapaxes(-1, -2)))

    def coordinates(self, value: Array) -> Array:
        rows, columns = np.tril_indices(value.shape[-1], self.first)
        return value[..., rows, columns]

    def completed(self, coordinates: Array) -> Array:
        return self._spread(coordinates, mirrored=True)


def _diagonal_as_row(matrix: Array) -> Array:
    return matrix.diagonal(axis1=-2, axis2=-1)[..., None, :]


class Covariance(_Symmetric):
    """In `L D L'` with a unit triangle `L`, the parts are `D` on the diagonal and `L` below it."""

    first = 0

    def ranges(self, width: int) -> list[Range]:
        rows, columns = np.tril_indices(width)
        return [(0.0 if variance else -math.inf, math.inf) for variance in rows == columns]

    def built(self, parts: Array) -> Array:
        matrix = self._spread(parts)
        unit = backend_of(parts).xp.where(np.eye(matrix.shape[-1], dtype=bool), 1.0, matrix)
        return self._product(unit * _diagonal_as_row(matrix), unit)

    def parts(self, coordinates: Array) -> Array:
        factor, xp = self._factor(coordinates), backend_of(coordinates).xp
        diagonal = np.eye(factor.shape[-1], dtype=bool)
        return self.coordinates(xp.where(diagonal, factor**2, factor / _diagonal_as_row(factor)))

    def log_jacobian(self, parts: Array) -> Array:
        _, rows, columns = self._triangle(parts.shape[-1])
        variances = parts[..., rows == columns]
        return backend_of(parts).xp.log(variances[..., :-1]).cumsum(axis=-1).sum()


class Correlation(_Symmetric):
    """A part is the partial correlation of its row and its column, given the columns before that one."""

    first = -1

    def ranges(self, width: int) -> list[Range]:
        return [(-1.0, 1.0)] * (width * (width - 1) // 2)

    def built(self, parts: Array) -> Array:
        matrix, xp = self._spread(parts), backend_of(parts).xp
        logs = xp.log1p(-(xp.tril(matrix, -1) ** 2))
        factor = matrix * xp.exp((logs.cumsum(axis=-1) - logs) / 2)
        return self._product(factor, factor)

    def parts(self, coordinates: Array) -> Array:
        factor, xp = self._factor(coordinates), backend_of(coordinates).xp
        left = (factor[..., ::-1] ** 2).cumsum(axis=-1)[..., ::-1]
        return self.coordinates(factor) / xp.sqrt(self.coordinates(left))

    def log_jacobian(self, parts: Array) -> Array:
        width, _, columns = self._triangle(parts.shape[-1])
        powers = ((width - 2 - columns) / 2).astype(parts.dtype)
        return (backend_of(parts).xp.log1p(-(parts**2)) @ powers).sum()


JOINTS: dict[str, Joint] = {"simplex": Simplex(), "covariance": Covariance(), "correlation": Correlation()}
