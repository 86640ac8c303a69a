"""What the solvers and the inference need from any log-likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

import jax
import numpy as np

from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import Array, backend_of

if TYPE_CHECKING:
    from jaxcat.engine.regression import RegressionLikelihood


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Basis:
    """Working coordinates `w`, with parameters `theta = matrix @ w`, in which the design is well conditioned.

    Coordinate `j` is parameter `own[j]` plus multiples of earlier ones, or that parameter alone where
    `mixed[j]` is false. A parameter missing from `own` is aliased, and stays at zero. For each of
    those, `null` has a direction that changes nothing, in which that parameter is one.
    """

    matrix: Array
    null: Array | None
    _own: tuple[int, ...] = jax.tree.static()
    _mixed: tuple[bool, ...] = jax.tree.static()

    @classmethod
    def of(cls, matrix: Array, own: Array, mixed: Array, null: Array | None = None) -> Self:
        return cls(matrix, null, tuple(own.tolist()), tuple(mixed.tolist()))

    @cached_property
    def own(self) -> Array:
        return np.array(self._own, int)

    @cached_property
    def mixed(self) -> Array:
        return np.array(self._mixed, bool)

    def working(self, theta: Array) -> Array:
        """The coordinates that give the same model as `theta`."""
        if self.null is not None:
            aliased = np.setdiff1d(np.arange(len(theta)), self.own)
            theta = theta - self.null @ np.linalg.solve(self.null[aliased], theta[aliased])
        return backend_of(theta).solve(self.matrix[self.own], theta[self.own])


class Likelihood(Protocol):
    """A log-likelihood bound to its data, as a function of one flat vector of `size` parameters.

    It is a pytree. Given NumPy parameters it runs eagerly, and given JAX parameters it is traceable.
    """

    @property
    def size(self) -> int: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def weights(self) -> Array | None: ...
    @property
    def independent(self) -> bool:
        """Whether output `i` depends on row `i` alone, as `take`, weights and `row_scores` need."""

    @property
    def regression(self) -> "RegressionLikelihood | None":
        """The likelihood itself if it holds its rows as linear predictors, and otherwise None."""

    @property
    def has_design(self) -> bool:
        """Whether the engine sees the columns behind the parameters, and can form their `gram` matrix."""

    @property
    def canonical(self) -> bool:
        """Whether the expected information is known to be the observed one."""

    @property
    def merged(self) -> Self | None:
        """A likelihood with the same totals in which equal rows are one, if that makes it much smaller."""

    @property
    def merges_rows(self) -> bool:
        """Whether an eager sweep visits only the distinct kinds of row, however few the rows are."""

    @property
    def has_expectation(self) -> bool: ...

    def sweep(self, w: Array, order: int = 2, expected: bool = False, basis: Basis | None = None) -> Sweep:
        """The weighted totals at `w`, in the coordinates of `basis`.

        Order 0 fills in the value alone, order 1 the score alone, and order 2 all three.
        """

    def row_values(self, theta: Array) -> Array:
        """The log-likelihood of each row, unweighted."""

    def row_scores(self, theta: Array) -> Array:
        """The score of each row, unweighted: rows by parameters. Use `take` to bound its memory."""

    def take(self, rows: Any) -> Self:
        """The rows at a slice or an array of row numbers."""

    def reweighted(self, weights: Array | None) -> Self: ...

    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        """A better basis near `theta`. It leaves the mask `fixed` as it is and never drops one in `keep`."""


class Opaque:
    """The capabilities of a `Likelihood` of which the engine sees only values and derivatives."""

    @property
    def regression(self) -> "RegressionLikelihood | None":
        return None

    @property
    def has_design(self) -> bool:
        return False

    @property
    def canonical(self) -> bool:
        return False

    @property
    def merged(self) -> Self | None:
        return None

    @property
    def merges_rows(self) -> bool:
        return False


def natural(basis: Basis | None, w: Array) -> Array:
    """Parameters, or directions in the columns of `w`, from their working coordinates."""
    return w if basis is None else basis.matrix @ w


def in_basis(basis: Basis | None, sweep: Sweep) -> Sweep:
    """A sweep in the parameters, rewritten in working coordinates."""
    return sweep if basis is None else along(basis.matrix, sweep)


def along(directions: Array, sweep: Sweep) -> Sweep:
    """The derivatives along the columns of `directions`."""
    return sweep._replace(
        score=None if sweep.score is None else sweep.score @ directions,
        information=None if sweep.information is None else directions.T @ sweep.information @ directions,
    )


NO_EXPECTATION = (
    "Expected information needs the distribution of the response. Declare mean=, support= or simulate= "
    'for the model, or use "observed".'
)
