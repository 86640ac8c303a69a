"""The information as an operator, so that its users need not know how it is stored."""

from typing import Any, NamedTuple, Protocol

from jaxcat.runtime.backend import Array, backend_of

MAX_COLUMNS = 10_000
"""The most columns for which the information is held as a dense matrix."""


def check_width(width: int, cause: str) -> None:
    """Refuse a design that is too wide for a dense information. `cause` says why it is, and what to do."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The design would have at least {width:,} columns, and its information matrix would take "
            f"{8e-9 * width**2:,.1f} GB. The limit is {MAX_COLUMNS:,} columns. {cause}"
        )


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
