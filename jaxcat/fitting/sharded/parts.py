"""The shards of this process as likelihoods, and their sum over all processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxcat.engine import conditioning
from jaxcat.engine.likelihood import Basis
from jaxcat.engine.streamed import StreamedLikelihood, StreamedRegression
from jaxcat.frames.columns import read_column
from jaxcat.frames.rows import Rows
from jaxcat.frames.shards import Shards
from jaxcat.frames.stream_clusters import labels_in_use
from jaxcat.inference.sandwich import row_weights
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.chunks import map_chunks
from jaxcat.runtime.placement import host_device
from jaxcat.runtime.threads import CORES

T = TypeVar("T")


class Held(NamedTuple):
    """The `likelihood` of some rows that lie in one place, and which of the `rows` given are in use.

    `fit_of(problem, optimum)` is the ordinary fit that these rows would have.
    """

    likelihood: Any
    rows: Rows
    fit_of: Callable[..., Any]


@dataclass(eq=False)
class ShardedParts:
    """The `Parts` of a sharded fit. `held` is by the shard's number, and lacks those that have no usable row.

    `read(arrays, index)` makes a `Held` of any rows of the call's `arrays`, which may get a pandas `index`.
    """

    shards: Shards
    arrays: PyTree
    read: Callable[..., Held]
    held: dict[int, Held]
    n_missing: int = 0
    passes: int = 0

    paths = ()  # of files that a stored fit could read again

    def __iter__(self) -> Iterator[Any]:
        return (held.likelihood for held in self.held.values())

    def from_all(self, compute: Callable[[], PyTree]) -> list[PyTree]:
        return self.shards.from_all(compute)

    def each(self, function: Callable[[Any], PyTree]) -> Iterator[PyTree]:
        """Accelerators work side by side. So do shards on the host, if there is one for every core."""
        self.passes += 1
        side_by_side = host_device() is not None or len(self.held) >= CORES
        return map_chunks(function, list(self)) if side_by_side else map(function, self)

    def labelled(self, clusters: Sequence[Any]) -> Iterator[tuple[Any, list[Array]]]:
        pieces = [
            self.shards.pieces(self._numbers(cluster)) for cluster in clusters
        ]  # all processes take part

        def labels(number: int) -> list[Array]:
            columns = (read_column(np.asarray(each[number]), "cluster") for each in pieces)
            return [labels_in_use(column, self.held[number].rows.kept, "cluster") for column in columns]

        return ((held.likelihood, labels(number)) for number, held in self.held.items())

    def _numbers(self, cluster: Any) -> Array:
        """Labels as numbers that mean the same in every process."""
        import pandas as pd

        if np.shape(cluster) != (self.shards.n_rows,):
            raise ValueError(
                f"cluster must be an array with a label for each of the {self.shards.n_rows:,} rows of all "
                "shards. It may be sharded as they are."
            )
        if isinstance(cluster, jax.Array):
            return cluster
        column = read_column(cluster, "cluster")
        codes = pd.factorize(column.array())[0]
        return codes if column.missing is None else np.where(column.missing, np.nan, codes)

    def thinned(self, step: int) -> "ShardedParts":
        """One row in every `step`."""
        every = slice(None, None, step)
        held = {k: part._replace(likelihood=part.likelihood.take(every)) for k, part in self.held.items()}
        return replace(self, held=held)

    def likelihood(self) -> StreamedLikelihood:
        """That of the rows of all processes."""
        counts = self.from_all(lambda: np.sum([(p.n_rows, row_weights(p).sum()) for p in self], axis=0))
        (n_rows, total_weight), first = np.sum(counts, axis=0), next(iter(self))
        kind = _ShardedRegression if first.has_design else _ShardedLikelihood
        return kind(self, first, int(n_rows), float(total_weight))


def held_shards(shards: Shards, pieces: Sequence[PyTree], read: Callable[[PyTree], T | None]) -> dict[int, T]:
    """`read` of each of the `pieces`, where that finds a usable row."""
    found: dict[int, T] = {}
    for number, (piece, rows) in enumerate(zip(pieces, shards.ranges.values(), strict=True)):
        try:
            held = read(piece)
        except ValueError as error:
            error.add_note(f"This is about the shard that has the rows from {rows.start:,} on.")
            raise
        found |= {} if held is None else {number: held}
    if not found:
        raise ValueError(
            "No rows are left in this process, since each has a missing value or a weight of zero."
        )
    return found


class _ShardedLikelihood(StreamedLikelihood):
    """A pass is cheap here, and `sample` differs between processes. So all rows choose the basis."""

    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        return conditioning.whiten(self.sweep(theta).information, fixed)


class _ShardedRegression(StreamedRegression):
    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        return self.orthogonalised(fixed, keep)
