"""Factors that have an effect for each level, and the layout of those effects in one flat vector."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxcat.engine.design import Block, Loading, Term
from jaxcat.runtime.backend import Array, add_up


@dataclass(frozen=True, eq=False)
class Factors:
    """The `codes` of some rows in factors that have so many `levels`. The one with the most comes first.

    A level has `depth` effects: one as a rule, and in a multinomial model one for each predictor. The flat
    vector has the effects of one factor after another, and of each the first effects of all levels first.
    """

    codes: tuple[np.ndarray, ...]
    levels: tuple[int, ...]
    depth: int = 1

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def size(self) -> int:
        return self.depth * sum(self.levels)

    @cached_property
    def spans(self) -> list[slice]:
        """Where the effects of each factor are."""
        ends = np.cumsum([0, *self.levels]) * self.depth
        return list(map(slice, ends[:-1].tolist(), ends[1:].tolist()))

    def split(self, effects: Array) -> list[np.ndarray]:
        """A view for each factor, as depth by levels, with any further axes that `effects` has."""
        effects = np.asarray(effects)
        return [
            effects[span].reshape(self.depth, count, *effects.shape[1:])
            for span, count in zip(self.spans, self.levels, strict=True)
        ]

    def take(self, rows: Any) -> Self:
        return replace(self, codes=tuple(codes[rows] for codes in self.codes))

    def in_rows(self, effects: Array, rows: Any = slice(None)) -> np.ndarray:
        """The sum of each row's effects: depth by rows, with any further axes that `effects` has."""
        pairs = zip(self.split(effects), self.codes, strict=True)
        return np.asarray(add_up(own.take(codes[rows], axis=1) for own, codes in pairs))

    def by_level(self, values: Array, number: int) -> np.ndarray:
        """The totals of each row of `values` in the levels of one factor."""
        return np.stack([np.bincount(self.codes[number], row, self.levels[number]) for row in values])

    def totals(self, values: Array) -> np.ndarray:
        """The flat totals by level of `values`, which is depth by rows."""
        return np.concatenate([self.by_level(values, number).ravel() for number in range(len(self))])

    def blocks(self) -> list[Block]:
        return [Block(None, codes, count) for codes, count in zip(self.codes, self.levels, strict=True)]

    def terms(self, first: int, loading: Loading) -> list[Term]:
        """The engine's terms, if the effects are the parameters from the position `first` on."""
        positions = self.split(first + np.arange(self.size))
        return [Term(block, at.T, loading) for block, at in zip(self.blocks(), positions, strict=True)]

    def components(self, used: Array) -> Iterator["Components"]:
        """For each factor but the first, the earlier one with which the `used` rows link it least."""
        rows = slice(None) if used.all() else used
        for number in range(1, len(self)):
            found = [Components.of(self.take(rows), earlier, number) for earlier in range(number)]
            yield max(found, key=lambda components: len(components.references))


@dataclass(frozen=True, eq=False)
class Components:
    """The connected components of the graph in which a row links its levels of two factors.

    Within a component, what is added to the effects of the factor `number` can be taken from those of the
    `earlier` one. `labels` numbers the components of the levels of each, with -1 for a level that has no
    rows, and `references` has the first level of the later factor in each component.
    """

    earlier: int
    number: int
    labels: tuple[np.ndarray, np.ndarray]
    references: np.ndarray

    @classmethod
    def of(cls, factors: Factors, earlier: int, number: int) -> Self:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        first, second = factors.codes[earlier], factors.codes[number]
        count = factors.levels[number]
        # Each level of the earlier factor stands for one of its partners, which makes the graph smaller.
        partner = np.full(factors.levels[earlier], -1)
        partner[first] = second
        links = coo_array((np.ones(len(first), bool), (partner[first], second)), (count, count))
        labels = connected_components(links, directed=False)[1]
        seen = np.flatnonzero(np.bincount(second, minlength=count))
        _, references, renumbered = np.unique(labels[seen], return_index=True, return_inverse=True)
        labels = np.full(count + 1, -1)
        labels[seen] = renumbered
        return cls(earlier, number, (labels[partner], labels[:-1]), seen[references])

    def normalise(self, parts: list[np.ndarray]) -> None:
        """Move the effect of each reference level to the earlier factor, in the `split` effects `parts`."""
        moved = parts[self.number][:, self.references]
        moved = np.concatenate([moved, np.zeros_like(parts[self.number][:, :1])], axis=1)
        parts[self.earlier] += moved[:, self.labels[0]]
        parts[self.number] -= moved[:, self.labels[1]]
