"""The information as an operator, so that its users need not know how it is stored."""

from typing import Any, NamedTuple, Protocol

from jaxcat.runtime.backend import Array, backend_of


class Information(Protocol):
    """A factorised information matrix `H`. Its results are NaN unless `H` is positive definite."""

    def solve(self, b: Array) -> Array:
        """`H^-1 b`."""

    def logdet(self) -> Array:
        """`log det H`."""

    def root(self) -> Array:
        """A matrix `R` with `R R' = H^-1`."""

    def covariance(self, subset: Any = slice(None)) -> Array:
        """The block of `H^-1` whose rows and columns are at the positions `subset`."""


class DenseInformation(NamedTuple):
    """An `Information` that is held as its lower Cholesky `factor`."""

    factor: Array

    @classmethod
    def of(cls, matrix: Array) -> "DenseInformation":
        return cls(backend_of(matrix).cholesky(matrix))

    def solve(self, b: Array) -> Array:
        return backend_of(self.factor).cho_solve(self.factor, b)

    def logdet(self) -> Array:
        return 2 * backend_of(self.factor).xp.log(self.factor.diagonal()).sum()

    def root(self) -> Array:
        return backend_of(self.factor).lower_inverse(self.factor).T

    def covariance(self, subset: Any = slice(None)) -> Array:
        rows = self.root()[subset]
        return rows @ rows.T
