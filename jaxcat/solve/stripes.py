"""Large data as a few interleaved parts, so that a step can follow each part and not only each whole pass.

A stripe is every fourth run of a few hundred rows, say. It resembles the whole however the rows are sorted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from jaxcat.engine.combs import Comb
from jaxcat.engine.likelihood import Basis
from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import Array

_WORTH_A_STEP = 5_000_000  # values of the design, in whose units the row function costs about 14
_RUN = 512  # longer runs would be so few that NumPy held the GIL while it sums by run


class Divisible(Protocol):
    """A likelihood that can be cut into stripes, if it is `on_host`. A row takes `row_items` products."""

    def chunks(self, rounds: int) -> list[Comb]:
        """Its rows as threads take them, in equal `rounds` if it can."""

    def score_of(self, chunks: Sequence[Comb], w: Array, basis: Basis | None) -> Array:
        """The total score of the rows in `chunks`."""


@dataclass(frozen=True, eq=False)
class Stripe:
    """Some `chunks` of the rows. It gives scores only, and on the host."""

    whole: Divisible
    chunks: list[Comb]

    @property
    def n_rows(self) -> int:
        return sum(rows.size for rows in self.chunks)

    def sweep(self, w: Array, order: int = 1, expected: bool = False, basis: Basis | None = None) -> Sweep:
        return Sweep(None, self.whole.score_of(self.chunks, w, basis), None)


def _equal_parts(start: int, stop: int, count: int, unit: int = 1) -> list[slice]:
    ends = (start + (stop - start) // unit * i // count * unit for i in range(count + 1))
    return [slice(*pair) for pair in pairwise(ends)]


def _combed(span: slice, runs: int, count: int) -> list[Comb]:
    if runs == 1:
        return [Comb(rows) for rows in _equal_parts(span.start, span.stop, count)]
    return [Comb(span, runs, teeth) for teeth in _equal_parts(0, (span.stop - span.start) // runs, count)]


def stripes(likelihood: Any, w: Array) -> list[Stripe]:
    """The stripes of a likelihood that is large enough and is swept on the host. Any other has none."""
    if not isinstance(w, np.ndarray) or not getattr(likelihood, "on_host", False):
        return []
    n = likelihood.n_rows
    count = min(n * (likelihood.row_items + 14) // _WORTH_A_STEP, n // (16 * _RUN), 6)
    if count < 2:
        return []
    chunks = likelihood.chunks(count)
    runs = 1 << (chunks[0].size // _RUN - 1).bit_length() if chunks[0].size > 4 * _RUN else 1
    spans = _equal_parts(0, n, -(-len(chunks) // count), runs)
    hands = [list(hand) for hand in zip(*(_combed(span, runs, count) for span in spans), strict=True)]
    if n % runs:  # the first thread is the one to get a chunk more
        hands[0].insert(0, Comb(slice(n - n % runs, n)))
    return [Stripe(likelihood, hand) for hand in hands]
