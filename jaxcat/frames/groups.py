"""The groups of a random term: learnt from the rows of a fit, and looked up in other rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxcat.frames.columns import Column
from jaxcat.frames.labels import combined, distinct_labels, label_positions
from jaxcat.frames.levels import folded
from jaxcat.frames.predictor import like
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.random_terms import Grouping, Label, name_of
from jaxcat.frames.rows import Rows
from jaxcat.frames.source import Source


def _positions(label: Label, column: Column, known: Any) -> np.ndarray:
    """Where each row's label is among the `known`, or -1. One that only looks new is refused."""
    found = label_positions(known, column)
    is_new = (found < 0) if column.missing is None else (found < 0) & ~column.missing
    if is_new.any() and not label.verbatim:
        spelt = {_spelling(level): level for level in known}
        for level in column.take(np.flatnonzero(is_new)).coded().observed():
            if (twin := spelt.get(_spelling(level))) is not None:
                raise ValueError(
                    f"{label.column!r} has the group {level!r}, which the fit knows as {twin!r}. Give the "
                    "labels the type and the spelling that they had in the fit."
                )
    return found


def _spelling(level: Any) -> str:
    return folded(str(int(level) if isinstance(level, float) and level.is_integer() else level))


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of `grouping`.

    `combinations` is columns by groups, with positions in each one's `labels`.
    """

    grouping: Grouping
    labels: tuple[Any, ...]
    combinations: np.ndarray

    @classmethod
    def learnt(cls, grouping: Grouping, prepared: Prepared) -> tuple[Self, np.ndarray]:
        """The groups of a fit, and the number of each row's."""
        columns, found = prepared._used().columns, []
        for name, verbatim in grouping:
            columns[name].check_finite(name)
            found.append(distinct_labels(name, columns[name], verbatim))
        group, combinations = combined([codes for codes, _ in found])
        return cls(grouping, tuple(labels for _, labels in found), combinations), group

    @property
    def name(self) -> str:
        return name_of(self.grouping)

    def __len__(self) -> int:
        return self.combinations.shape[1]

    @cached_property
    def index(self) -> Any:
        """The groups' labels, as a pandas index with a level for each column."""
        import pandas as pd

        names = [label.column for label in self.grouping]
        if len(names) == 1:
            return self.labels[0].rename(names[0])
        return pd.MultiIndex(self.labels, self.combinations, names=names)

    def find(self, prepared: Prepared, new: Any, rows: Rows) -> np.ndarray:
        """The group of each of the `rows` of `new`, or of the fit's data. -1 is unseen, or has no label."""
        import pandas as pd

        source, found = Source(new), []
        for label, known in zip(self.grouping, self.labels, strict=True):
            if new is not None and source.find(label.column) is None:
                raise ValueError(
                    f"The new rows have no column {label.column!r}, which tells their group. Add it, or "
                    'predict for the population with group="average", or for a group without effects with '
                    'group="typical".'
                )
            column = prepared.inputs.store[label.column] if new is None else source.read(label.column)
            if known.dtype.kind in "Mm":
                column = like(column, Column(known.array), label.column)
            found.append(_positions(label, column, known)[rows.numbers])
        if len(found) == 1:
            return found[0]
        return pd.MultiIndex.from_arrays(self.combinations).get_indexer(pd.MultiIndex.from_arrays(found))
