"""A likelihood that is the sum over batches of rows, of which one is in memory at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np

from jaxcat.engine import conditioning
from jaxcat.engine.likelihood import Basis, Opaque
from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import Array, PyTree

NEEDS_MEMORY = (
    "This needs the rows themselves, and a streamed fit keeps none. It has estimates, standard errors, "
    "tests and intervals. For more, fit a sample in memory."
)


@dataclass(frozen=True, eq=False)
class StreamedLikelihood(Opaque):
    """Iterating over `parts` is one pass over the data, and gives a `Likelihood` for each batch.

    `sample` is the likelihood of a few rows from all over the data. `total_weight` counts the observations.
    """

    parts: Iterable[Any]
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
        """The sum of `function` over the batches, in one pass."""
        total = None
        for value in map(function, self.parts):
            total = value if total is None else jax.tree.map(np.add, total, value)
        return total

    def sweep(self, w: Array, order: int = 2, expected: bool = False, basis: Basis | None = None) -> Sweep:
        return Sweep(*self.total(lambda part: part.sweep(w, order, expected, basis)[:3]))

    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        return self.sample.conditioned(theta, fixed, keep)

    def _refuse(self, *args: Any) -> NoReturn:
        raise ValueError(NEEDS_MEMORY)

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
        return conditioning.orthogonalise(self.gram, fixed | np.isin(range(self.size), self.shapes), keep)
