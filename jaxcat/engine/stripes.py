"""Large data as a few interleaved parts, so that a step can follow each part and not only each whole pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxcat.engine.backend import Array
from jaxcat.engine.likelihood import Basis
from jaxcat.engine.newton import Sweep

_WORTH_A_STEP = 6_000_000  # values of the design, in whose units the row function costs about 20


class Divisible(Protocol):
    """A likelihood that can be cut into stripes, if it is `on_host`. A row takes `row_items` products."""

    def chunks(self, rounds: int) -> list[slice]:
        """Its rows as threads take them, in equal `rounds` if it can."""

    def score_of(self, chunks: Sequence[slice], w: Array, basis: Basis | None) -> Array:
        """The total score of the rows in `chunks`."""


@dataclass(frozen=True, eq=False)
class Stripe:
    """Some `chunks` of the rows. It gives scores only, and on the host."""

    whole: Divisible
    chunks: list[slice]

    @property
    def n_rows(self) -> int:
        return sum(rows.stop - rows.start for rows in self.chunks)

    def sweep(self, w: Array, order: int = 1, expected: bool = False, basis: Basis | None = None) -> Sweep:
        return Sweep(None, self.whole.score_of(self.chunks, w, basis), None)


def stripes(likelihood: Any, w: Array) -> list[Stripe]:
    """The stripes of a likelihood that is large enough and is swept on the host. Any other has none."""
    if not isinstance(w, np.ndarray) or not getattr(likelihood, "on_host", False):
        return []
    n = likelihood.n_rows
    count = min(n * (likelihood.row_items + 20) // _WORTH_A_STEP, 4)
    if count < 2:
        return []
    chunks = likelihood.chunks(count)
    # Dealt to and fro, so that each stripe resembles the whole even if the rows are sorted.
    hands = [min(i % (2 * count), ~i % (2 * count)) for i in range(len(chunks))]
    return [
        Stripe(likelihood, [rows for rows, to in zip(chunks, hands, strict=True) if to == hand])
        for hand in sorted(set(hands))
    ]
