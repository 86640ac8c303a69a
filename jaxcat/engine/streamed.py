"""A likelihood that is the sum over parts of the rows, which are never in one place together."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import jax
import numpy as np

from jaxcat.engine import conditioning
from jaxcat.engine.likelihood import Basis, Opaque
from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import Array, PyTree

NEEDS_MEMORY = (
    "This needs the rows in one place, but a streamed fit keeps none, and a sharded one leaves them on their "
    "devices. Both have estimates, standard errors, tests and intervals. For more, fit a sample in memory, "
    "or use gather() on a fit that is sharded within one process."
)


class NeedsRowsError(ValueError):
    """A result cannot be had from sums over parts of the rows."""


class Parts(Protocol):
    """The likelihoods of the parts of the rows that one process can reach."""

    def each(self, function: Callable[[Any], PyTree]) -> Iterable[PyTree]:
        """`function` of each part, which is one pass over the data."""

    def labelled(self, clusters: Sequence[Any]) -> Iterable[tuple[Any, list[Array]]]:
        """One pass, with numbers that label each part's rows in each way of clustering."""

    def from_all(self, compute: Callable[[], PyTree]) -> list[PyTree]:
        """The result of `compute()` in each process that has parts."""


def _added(values: Iterable[PyTree]) -> PyTree:
    return functools.reduce(lambda a, b: jax.tree.map(np.add, a, b), values)


@dataclass(frozen=True, eq=False)
class StreamedLikelihood(Opaque):
    """The sum of the likelihoods of `parts`: the batches of a stream, or the shards of an array.

    `sample` is the likelihood of a few rows from all over the data. `total_weight` counts the observations.
    """

    parts: Parts
    sample: Any
    n_rows: int
    total_weight: float

    weights = None
    independent = False  # the rows are, but they cannot be picked out

    @property
    def size(self) -> int:
        return self.sample.size

    @property
    def has_expectation(self) -> bool:
        return self.sample.has_expectation

    def total(self, function: Callable[[Any], PyTree]) -> PyTree:
        """The sum of `function` over the parts, in one pass."""
        return _added(self.parts.from_all(lambda: _added(self.parts.each(function))))

    def sweep(self, w: Array, order: int = 2, expected: bool = False, basis: Basis | None = None) -> Sweep:
        return Sweep(*self.total(lambda part: part.sweep(w, order, expected, basis)[:3]))

    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        return self.sample.conditioned(theta, fixed, keep)

    def _refuse(self, *args: Any) -> NoReturn:
        raise NeedsRowsError(NEEDS_MEMORY)

    row_values = row_scores = take = reweighted = _refuse


class StreamedRegression(StreamedLikelihood):
    """The same for batches that are a `RegressionLikelihood`, whose aliased columns can be found."""

    has_design = True

    @property
    def canonical(self) -> bool:
        return self.sample.canonical

    @property
    def model(self) -> Any:
        return self.sample.model

    @property
    def shapes(self) -> tuple[int, ...]:
        return self.sample.shapes

    def gram(self, basis: Basis | None = None) -> Array:
        return self.total(lambda part: part.gram(basis))

    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        basis = super().conditioned(theta, fixed, keep)
        if basis is None or basis.null is None:  # only all rows can show that a column is aliased
            return basis
        return self.orthogonalised(fixed, keep)

    def orthogonalised(self, fixed: Array, keep: Array) -> Basis | None:
        """`conditioned`, from all rows."""
        return conditioning.orthogonalise(self.gram, fixed | np.isin(range(self.size), self.shapes), keep)
