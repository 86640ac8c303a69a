"""Large data as a few interleaved parts, so that a step can follow each part and not only each whole pass.

A stripe is every fourth run of rows, say. It resembles the whole however the rows are sorted, and BLAS reads
it in place.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxcat.engine.backend import RUN, Array
from jaxcat.engine.chunks import aligned
from jaxcat.engine.likelihood import Basis
from jaxcat.engine.newton import Sweep

_WORTH_A_STEP = 6_000_000  # values of the design, in whose units the row function costs about 20

Cut = Callable[[Array], Array]


class Divisible(Protocol):
    """A likelihood that can be cut into stripes, if it is `on_host`. A row takes `row_items` products."""

    @property
    def n_rows(self) -> int: ...

    def share(self, n: int) -> int:
        """How many of `n` rows a thread should take at a time."""

    def reads_runs(self, x: Array) -> bool:
        """Whether its array `x` may be cut into runs by rows by columns, which needs no copy."""

    def score_of(self, cuts: Sequence[Cut], w: Array, basis: Basis | None) -> Array:
        """The total score of the rows that `cuts` take from each of its arrays."""


@dataclass(frozen=True, eq=False)
class Stripe:
    """Of each `count` runs of rows, the one at `position`. It gives scores only, and on the host."""

    whole: Divisible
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
        span = x[runs[0] * RUN : (runs[-1] + 1) * RUN]
        taken = span.reshape(len(span) // RUN, RUN, *x.shape[1:])[:: self.count]
        if self.whole.reads_runs(x):
            return taken
        joined = aligned(taken.shape, x.dtype)
        joined[...] = taken
        return joined.reshape(len(runs) * RUN, *x.shape[1:])

    def sweep(self, w: Array, order: int = 1, expected: bool = False, basis: Basis | None = None) -> Sweep:
        runs = self._runs
        size = -(-self.whole.share(len(runs) * RUN) // RUN)
        cuts: list[Cut] = [
            functools.partial(self._cut, runs[i : i + size]) for i in range(0, len(runs), size)
        ]
        if self._rest:
            cuts.append(lambda x: x[-self._rest :])
        return Sweep(None, self.whole.score_of(cuts, w, basis), None)


def stripes(likelihood: Any, w: Array) -> list[Stripe]:
    """The stripes of a likelihood that is large enough and is swept on the host. Any other has none."""
    if not isinstance(w, np.ndarray) or not getattr(likelihood, "on_host", False):
        return []
    if getattr(likelihood, "merges_rows", False):  # its own sweep visits only the distinct kinds of row
        return []
    n = likelihood.n_rows
    count = min(n * (likelihood.row_items + 20) // _WORTH_A_STEP, n // (8 * RUN), 4)
    return [Stripe(likelihood, position, count) for position in range(count)] if count > 1 else []
