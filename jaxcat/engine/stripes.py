"""Large data as a few interleaved parts, so that a step can follow each part and not only each whole pass.

A stripe is every fourth run of rows, say. It resembles the whole however the rows are sorted, and BLAS reads
it in place.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcat.engine.backend import RUN, Array
from jaxcat.engine.chunks import even_share
from jaxcat.engine.likelihood import Basis
from jaxcat.engine.newton import Sweep
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import Derivatives

_WORTH_A_STEP = 6_000_000  # values of the design, in whose units the row function costs about 20


@dataclass(frozen=True, eq=False)
class Stripe:
    """Of each `count` runs of rows, the one at `position`. It gives scores only, and on the host."""

    whole: RegressionLikelihood
    position: int
    count: int

    @property
    def _runs(self) -> range:
        return range(self.position, self.whole.n_rows // RUN, self.count)

    @property
    def _rest(self) -> int:
        """The last stripe takes the rows that fill no run."""
        return self.whole.n_rows % RUN if self.position == self.count - 1 else 0

    @property
    def n_rows(self) -> int:
        return len(self._runs) * RUN + self._rest

    def _cut(self, runs: range, x: Array) -> Array:
        taken = x[runs[0] * RUN : (runs[-1] + 1) * RUN].reshape(-1, RUN, *x.shape[1:])[:: self.count]
        users = [term for term in self.whole.terms if term.block.values is x]
        in_place = users and all(term.block.codes is None and term.pick is None for term in users)
        return taken if in_place else taken.reshape(-1, *x.shape[1:])

    def sweep(self, w: Array, order: int = 1, expected: bool = False, basis: Basis | None = None) -> Sweep:
        runs = self._runs
        size = even_share(len(runs) * RUN, max(self.whole.task_limit, RUN)) // RUN
        cuts: list[Any] = [
            functools.partial(self._cut, runs[i : i + size]) for i in range(0, len(runs), size)
        ]
        if self._rest:
            cuts.append(lambda x: x[-self._rest :])
        return self.whole.totals(Derivatives(self.whole.model, 1), w, basis, cuts)


def stripes(likelihood: Any, w: Array) -> list[Stripe]:
    """The stripes of a likelihood that is large enough and is swept on the host. Any other has none."""
    if not isinstance(likelihood, RegressionLikelihood) or not isinstance(w, np.ndarray):
        return []
    count = min(
        likelihood.n_rows * (likelihood.row_items + 20) // _WORTH_A_STEP, likelihood.n_rows // (8 * RUN), 4
    )
    if count < 2 or likelihood.merged is not None or likelihood.resident is not None:
        return []
    return [Stripe(likelihood, position, count) for position in range(count)]
