"""A design matrix as the engine's blocks, with the names of its columns and terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine import sparse
from jaxcat.engine.design import Block, Loading, Term, own_slots
from jaxcat.engine.information import MAX_COLUMNS as MAX_COLUMNS
from jaxcat.engine.information import check_width as check_width
from jaxcat.frames.patterns import Key, row_patterns

_FIRST_SLOT = own_slots([0])


def cheaper_dense(n: int, width: int, blocks: int) -> bool:
    """Whether a sweep over one dense block beats one over every pair of `blocks`, in rough nanoseconds."""
    pairs = blocks * (blocks + 1) // 2
    return n * width <= 1 << 22 and n * width * (1 + 0.03 * width) < pairs * (4 * n + 2e5)


class SmoothColumn(NamedTuple):
    """A column of a smooth term: the name of its `curve`, and whether it bends, and so is `penalised`."""

    curve: str
    penalised: bool


@dataclass(frozen=True, eq=False)
class Design:
    """The columns `names`, held as `blocks`, each with the positions of its columns.

    `terms` gives each term's positions, and `factors` its factor expressions. `constant` holds coefficients
    that give a column of ones, if some are known. `variables` gives the data columns used, with their levels
    if they are categorical. `keys` holds the factors' codes if the design has nothing but factors.
    In the rows of a fit, `smooths` describes the columns of smooth terms, by name.
    """

    names: tuple[str, ...]
    terms: dict[str, tuple[int, ...]]
    factors: dict[str, frozenset[str]]
    blocks: tuple[tuple[Block, np.ndarray], ...]
    n_rows: int
    constant: np.ndarray | None = None
    variables: dict[str, tuple[Any, ...] | None] = field(default_factory=dict)
    keys: tuple[Key, ...] | None = None
    smooths: dict[str, SmoothColumn] = field(default_factory=dict)

    @property
    def all_categorical(self) -> bool:
        return self.keys is not None

    def dense(self) -> np.ndarray:
        """The matrix itself, which may share memory with the design."""
        if len(self.blocks) == 1 and (np.diff(self.blocks[0][1]) == 1).all():
            return self.blocks[0][0].dense(self.n_rows).astype(float, copy=False)
        out = np.empty((self.n_rows, len(self.names)))
        for block, positions in self.blocks:
            out[:, positions] = block.dense(self.n_rows)
        return out

    def take(self, rows: Any) -> "Design":
        """The rows that a slice, a mask or an array of row numbers selects."""
        if isinstance(rows, slice):
            n = len(range(self.n_rows)[rows])
        else:
            rows = np.asarray(rows)
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            n = len(rows)
        blocks = tuple((block.take(lambda x: x[rows]), positions) for block, positions in self.blocks)
        keys = None if self.keys is None else tuple((codes[rows], size) for codes, size in self.keys)
        part = replace(self, blocks=blocks, n_rows=n, keys=keys)
        if any(b.codes is not None for b, _ in blocks) and cheaper_dense(n, len(self.names), len(blocks)):
            return replace(part, blocks=((Block(part.dense()), np.arange(len(self.names))),))
        return part

    def without(self, labels: Iterable[str]) -> "Design":
        """The design less the terms `labels`. The other terms keep their coding."""
        labels = set(labels) & set(self.terms)
        if not labels:
            return self
        kept = ~np.isin(np.arange(len(self.names)), [j for label in labels for j in self.terms[label]])
        moved, blocks = np.cumsum(kept) - 1, []
        for block, positions in self.blocks:
            if not (stay := kept[positions]).any():
                continue
            if not stay.all():
                columns = stay if stay[0] or not stay[1:].all() else slice(1, None)
                part: Any = block.values if block.codes is None else block.table
                part = part[:, columns]
                block = Block(part) if block.codes is None else replace(block, table=part)
            blocks.append((block, moved[positions[stay]]))
        terms = {k: tuple(moved[list(at)].tolist()) for k, at in self.terms.items() if k not in labels}
        return replace(
            self,
            names=tuple(name for name, stays in zip(self.names, kept, strict=True) if stays),
            terms=terms,
            factors={label: self.factors[label] for label in terms},
            blocks=tuple(blocks),
            constant=None if self.constant is None or self.constant[~kept].any() else self.constant[kept],
        )

    def without_intercept(self) -> "Design":
        """The design less its `Intercept` column. Factors keep their contrasts."""
        return self.without(["Intercept"])

    def engine_terms(self, index: Any, loading: Loading = _FIRST_SLOT, pick: Any = None) -> list[Term]:
        """The engine's terms, for parameter positions `index`: columns by k, or with `pick` sets of those."""
        index = np.asarray(index)
        if pick is None:
            index = index[:, None] if index.ndim == 1 else index
            return [Term(block, index[at], loading) for block, at in self.blocks]
        return [
            Term(block, index[:, at].reshape(-1, index.shape[2]), loading, pick) for block, at in self.blocks
        ]

    def patterns(self) -> np.ndarray:
        """An integer for each row, equal for equal rows, numbered by first appearance."""
        return patterns([self])

    def _distinguishing(self) -> Iterator[Key | np.ndarray]:
        if self.keys is not None:
            yield from self.keys
            return
        for block, _ in self.blocks:
            if block.is_sparse:
                yield sparse.row_codes(block.values)
                continue
            codes, values = block.codes, None if block.values is None else np.asarray(block.values)
            if codes is not None and values is not None:  # a zero on either side hides the other
                values = values * (codes < block.levels)[:, None]
                codes = np.where(values.any(axis=1), codes, block.levels)
            if codes is not None:
                yield np.asarray(codes), block.levels + 1
            if values is not None:
                yield from values.T


def patterns(designs: Sequence[Design], columns: Iterable[Any] = ()) -> np.ndarray:
    """An integer for each row, equal where all `designs` and `columns` are, numbered by first appearance.

    A column may be a matrix, or None.
    """

    def parts() -> Iterator[Key | np.ndarray]:
        for design in designs:
            yield from design._distinguishing()
        for column in columns:
            if column is not None:
                yield from np.atleast_2d(np.asarray(column).T)

    return row_patterns(parts(), designs[0].n_rows)
