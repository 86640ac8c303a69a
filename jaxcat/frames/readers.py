"""The usable rows of each batch of a stream, and a sample of them that is taken in the first pass."""

import copy
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.batches import Batches
from jaxcat.frames.columns import Column, infinite_error
from jaxcat.frames.design import check_width
from jaxcat.frames.expressions import Marked
from jaxcat.frames.levels import merged_order
from jaxcat.frames.predictor import Predictor, defined, like
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.selection import Selection, complete_rows, read_response, read_specs
from jaxcat.frames.smooths import refuse_smooths
from jaxcat.frames.source import Source, is_frame, is_scalar
from jaxcat.frames.trees import DataTree
from jaxcat.frames.weights import Weighting
from jaxcat.runtime.backend import Array, PyTree

_WITNESSES = 32  # the sample has at least this many rows of each level, if there are as many


class Part(NamedTuple):
    """The `n` usable rows of a batch. `checksums` add up over batches, whatever the order of the rows.

    `kept` numbers them in the `batch`, and is None if they are all of it.
    """

    rows: Any
    n: int
    weights: np.ndarray | None
    missing: int
    checksums: list[int]
    batch: Any = None
    kept: np.ndarray | None = None


class Weighted(NamedTuple):
    """Arrays with their weights, to be cut into batches together."""

    data: PyTree
    weights: Any


def _checksum(values: Array) -> int:
    return int(values.view(f"u{values.itemsize}").sum(dtype=np.uint64))


def _positive(values: np.ndarray, label: str) -> np.ndarray:
    if (values < 0).any() or np.isinf(values).any():
        raise ValueError(f"The {label} must be finite and not negative. Set them to 0 to leave rows out.")
    return values > 0


def _first_of_each(labels: Column, seen: Counter[Any], name: str) -> Iterator[Array]:
    """For each level of which too few rows have been `seen`, its first rows."""
    column: Any = labels.coded()
    wanted = [code for code in column.seen() if seen[column.levels[code]] < _WITNESSES]
    new = sum(column.levels[code] not in seen for code in wanted)
    check_width(len(seen) + new, f"Leave {name} out, or pool its levels.")
    for code in wanted:
        yield (rows := np.flatnonzero(column.values == code)[:_WITNESSES])
        seen[column.levels[code]] += len(rows)


class TreeReader:
    """Reads batches that are the `data` of a loglik. A part's rows are a tuple of arrays; see `DataTree`.

    `weights` is a key, which is taken out of each batch. Rows with NaN are dropped, except those that
    `usable(rows)` vouches for. So are rows with a zero in one of the leaves `counts`.
    """

    def __init__(self, first: PyTree, weights: str | None = None) -> None:
        self.weights, self.counts, self._seen = weights, list[int](), Counter[Any]()
        self.categorical: int | None = None
        self.tree = DataTree(self._split(first).data, False, drops_rows=True)
        self.tree.index, self.tree.filled = None, {}  # they belong to one batch
        if not self.tree.rows:
            raise TypeError("A batch must hold arrays of numbers, with the rows on axis 0.")
        self.usable: Callable[[tuple[Array, ...]], Array] | None = None
        self.tree.rows = tuple(leaf[:0].copy() for leaf in self.tree.rows)  # so that the batch can be freed
        for position, leaf in zip(self.tree.positions, self.tree.rows, strict=True):
            self.tree.leaves[position] = leaf

    def _split(self, batch: PyTree) -> Weighted:
        if self.weights is None:
            return batch if isinstance(batch, Weighted) else Weighted(batch, None)
        source = Source(batch if is_frame(batch) else None)
        if self.weights not in source.keys:
            raise ValueError(f"The weights {self.weights!r} must be a column of each batch, or a key of it.")
        others = {name: key for name, key in source.keys.items() if name != self.weights}
        if isinstance(batch, Mapping):
            return Weighted({key: batch[key] for key in others.values()}, source.raw(self.weights))
        return Weighted({name: source.raw(name) for name in others}, source.raw(self.weights))

    def _leaves(self, found: Any) -> list[np.ndarray]:
        own = self.tree
        leaves = [np.asarray(found.leaves[i]) for i in own.positions] if found.tree == own.tree else []
        if [x.shape for x in leaves] != [(len(leaves[0]) if leaves else 0, *x.shape[1:]) for x in own.rows]:
            raise ValueError(
                f"Every batch must have the entries and the columns of the first, and as many rows in each "
                f"of {listed(own.labels)}. In one batch, {found.describe_lengths()}."
            )
        return [x.astype({"f": float, "b": bool}.get(x.dtype.kind, np.int64), copy=False) for x in leaves]

    def read(self, batch: PyTree) -> Part:
        data, weights = self._split(batch)
        found = DataTree(data, False, drops_rows=True)
        rows, weights = self._leaves(found), found.weights(weights)
        n, gaps = len(rows[0]), np.zeros(len(rows[0]), bool)
        for position, leaf in zip(self.tree.positions, rows, strict=True):
            if leaf.dtype.kind == "f" and not np.isfinite(leaf.sum()):
                gaps |= np.isnan(leaf).reshape(n, -1).any(axis=1)
                if self.usable is None and (count := np.isinf(leaf).sum()):
                    raise infinite_error(self.tree.labels[position], count)
        if self.usable is not None and gaps.any():
            gaps &= ~self.usable(tuple(rows))
        gaps |= found.filled_rows()
        kept = ~gaps
        for j in self.counts:
            kept &= _positive(rows[j], self.tree.keys[self.tree.positions[j]])
        if weights is not None:
            weights = np.asarray(weights, float)
            gaps, kept = gaps | np.isnan(weights), kept & _positive(weights, "weights")
        *rows, weights = (x if x is None or kept.all() else x[kept] for x in (*rows, weights))
        checksums = [_checksum(x) for x in (*rows, weights) if x is not None]
        numbers = None if kept.all() else np.flatnonzero(kept)
        return Part(tuple(rows), len(rows[0]), weights, int(gaps.sum()), checksums, batch, numbers)

    def pick(self, part: Part, rows: Array) -> list[Any]:
        return [x[rows] for x in (*part.rows, np.ones(part.n) if part.weights is None else part.weights)]

    def witnesses(self, part: Part) -> Iterable[Array]:
        """The first rows of each category, if the leaf at `categorical` holds categories."""
        if self.categorical is None:
            return ()
        return _first_of_each(Column(part.rows[self.categorical]), self._seen, "the response")


class FrameReader:
    """Reads batches that are frames, for some formulas. A part's rows are a `Selection`.

    `specs` are the weights and further columns. Rows with a zero in one of the `counts` are dropped.
    """

    def __init__(
        self,
        first: Any,
        response: str,
        formulas: Collection[str],
        specs: Mapping[str, Any],
        counts: tuple[str, ...],
    ) -> None:
        if arrays := [label for label, spec in specs.items() if not is_scalar(spec)]:
            raise TypeError(f"With a formula and a stream, {arrays[0]}= must name a column of the batches.")
        source, store = Source(first), dict[str, Column]()
        self.given = {label: None if spec is None else str(spec) for label, spec in specs.items()}
        self.outcomes: dict[str, Any] = read_response(response, source, store)[1]
        self.specs: dict[str, Any] = read_specs(self.given, source, store)
        others = [key for key in source.keys if key not in store]
        self.expressions = [
            e for text in formulas for e in Predictor(text, source, store, others).expressions
        ]
        refuse_smooths((e.text for e in self.expressions if e.smooth is not None), "A stream")
        self.columns, self.counts = list(store), [label for label in counts if label in self.specs]
        if outside := [name for name in store if name not in source.keys]:
            raise source.absent(outside[0])
        # A column that ". - id" takes out is not read, but the formula needs to know of it.
        self._removed = [name for name in source.keys if name not in store and name in " ".join(formulas)]
        self.categorical = False
        """Whether the response holds categories, even if they are numbers."""
        self._seen: dict[str, Counter[Any]] = {}
        self._orders: dict[str, set[tuple[Any, ...] | None]] = {name: set() for name in self.columns}

    def read(self, batch: Any) -> Part:
        source = Source(batch)
        store = {name: source.read(name) for name in self.columns}
        used = complete_rows(store, source.count(), store.values())
        missing = used.total - used.n
        for label in self.counts if used.n else ():
            used = used.where(_positive(used.numbers(self.specs[label], label), label))
        weights = (
            used.numbers(self.specs["weights"], "weights") if "weights" in self.specs and used.n else None
        )
        checksums = [self._checksum(used.columns[name]) for name in store]
        return Part(used, used.n, weights, missing, checksums, batch, used.kept)

    @staticmethod
    def _checksum(column: Column) -> int:
        if column.levels is None:
            return 0 if column.kind == "time" else _checksum(column.values.astype(float, copy=False))
        counts = np.bincount(column.values, minlength=len(column.levels)).tolist()
        return sum(
            n * zlib.crc32(str(level).encode()) for n, level in zip(counts, column.levels, strict=True)
        )

    def pick(self, part: Part, rows: Array) -> list[Any]:
        columns = [part.rows.columns[name] for name in self.columns]
        for name, column in zip(self.columns, columns, strict=True):
            self._orders[name].add(tuple(column.levels) if column.declared else None)
        return [column.take(rows).series() for column in columns]

    def frame(self, sample: list[Any]) -> Any:
        """The sample as a pandas frame. If each batch declares only some levels, their orders are merged."""
        import pandas as pd

        frame = pd.DataFrame(dict(zip(self.columns, sample, strict=True)))
        for name, orders in self._orders.items():
            declared = [order for order in orders if order is not None]
            if len(declared) == len(orders) > 1 and (levels := merged_order(declared)):
                frame[name] = pd.Categorical(frame[name], levels)
        return frame.assign(**dict.fromkeys(self._removed, 0))

    def witnesses(self, part: Part) -> Iterator[Array]:
        """The first rows of each level of each factor, so that the sample has all the stream's levels."""
        for expression in (*self.expressions, *self.outcomes.values(), *self.specs.values()):
            value = defined(expression, part.rows.columns, part.n)
            if any(not isinstance(state, dict) or state for state in expression.state.values()):
                raise ValueError(
                    f"{expression.text!r} learns from all rows at once, which a stream cannot show it. Write "
                    "it with fixed numbers, as in I((x - 50) / 10), or store it as a column."
                )
            is_category = self.categorical and expression in self.outcomes.values()
            if isinstance(value, Marked):
                value, is_category = value.column, True
            if isinstance(value, Column) and (is_category or value.kind in ("label", "boolean")):
                seen = self._seen.setdefault(expression.text, Counter())
                yield from _first_of_each(value, seen, repr(expression.text))

    def coded(self, sample: Prepared, part: Part) -> Prepared:
        """The part's response, designs and columns, coded as those of the `sample` were."""
        store = {name: like(part.rows.columns[name], sample._store[name], name) for name in self.columns}
        used, coded = Selection(store, part.n, None), copy.copy(sample)
        coded.designs, coded.columns = sample._designs(used, {}), sample._numbers(used, sample._specs)
        outcomes = [used.column(expression, label) for label, expression in self.outcomes.items()]
        if sample.response.declared or not sample.response.is_numeric:  # a batch may lack some levels
            outcomes = [Column(outcomes[0].coded().codes_in(sample.response.categories()[1]))]
        coded.response, coded.weights = replace(sample.response, columns=tuple(outcomes)), part.weights
        return coded


class _Reservoir:
    """The rows with the smallest random keys so far. A row with a negative key is always kept."""

    def __init__(self) -> None:
        self.rng, self.rate = np.random.default_rng(0), 1.0
        self.pieces: list[list[Any]] = []

    def offer(self, reader: TreeReader | FrameReader, part: Part) -> None:
        keys = self.rng.random(part.n)
        for rows in reader.witnesses(part):
            keys[rows] = -1.0
        if len(rows := np.flatnonzero(keys < self.rate)):
            self.pieces.append([keys[rows], *reader.pick(part, rows)])
            width = sum(x.size for x in self.pieces[-1]) // len(rows)
            self.capacity = int(np.clip((1 << 21) // width, 10 * width, max(1 << 16, 10 * width)))
            if (
                sum((piece[0] >= 0).sum() for piece in self.pieces) > 2 * self.capacity
                or len(self.pieces) > 64
            ):
                self.pieces = [self.joined()]

    def joined(self) -> list[Any]:
        def join(parts: tuple[Any, ...]) -> Any:
            if isinstance(parts[0], np.ndarray):
                return np.concatenate(parts)
            import pandas as pd

            return pd.concat(parts, ignore_index=True)

        columns = [join(parts) for parts in zip(*self.pieces, strict=True)]
        if len(keys := np.sort(columns[0][columns[0] >= 0])) > self.capacity:
            self.rate = keys[self.capacity]
        return [column[columns[0] < self.rate] for column in columns]


class Stream:
    """The usable rows of a source. Each pass checks that they are the rows that the first pass saw."""

    def __init__(self, batches: Batches, reader: Any) -> None:
        self.batches, self.reader = batches, reader
        self._signature: list[int] | None = None

    def survey(self) -> list[Any]:
        """The first pass. It counts the rows, and returns the columns of a random sample of them."""
        reservoir, self.n_rows, self.total_weight = _Reservoir(), 0, 0.0
        for part in self.parts():
            self.n_rows += part.n
            self.total_weight += part.n if part.weights is None else float(part.weights.sum())
            reservoir.offer(self.reader, part)
        if not self.n_rows:
            raise ValueError("No rows are left, since each has a missing value or a weight of zero.")
        return reservoir.joined()[1:]

    def parts(self, rng: np.random.Generator | None = None) -> Iterator[Part]:
        totals, missing = Counter[int](), 0
        for part in map(self.reader.read, self.batches.read(rng)):
            totals.update(dict(enumerate([part.n, *part.checksums])))
            missing += part.missing
            if part.n:
                yield part
        signature = [total % (1 << 64) for total in totals.values()]
        if self._signature not in (None, signature):
            raise RuntimeError(
                f"The source gave other rows in pass {self.batches.passes} than in the first. It must give "
                "the same rows every time: seed any random numbers, and leave its files and arrays unchanged."
            )
        self._signature, self.n_missing = signature, missing


def tree_stream(source: Any, weights: Any, size: int | None, progress: bool) -> Stream:
    """The stream of a loglik's data. `weights` is a key, or an array if the source is arrays."""
    batches, weights = Batches(source, size, progress), Weighting.of(weights).given
    if weights is not None and not isinstance(weights, str):
        if not batches.sliced or np.shape(weights) != (batches.n_rows,):
            raise ValueError(
                "weights must be the key of an entry of each batch, or as long as the arrays given."
            )
        batches, weights = Batches(Weighted(source, weights), size, progress), None
    return Stream(batches, TreeReader(batches.first(), weights))
