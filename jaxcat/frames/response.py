"""The response of a model, as numbers or as categories."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.columns import Column, whole
from jaxcat.frames.levels import check_spelling, folded
from jaxcat.runtime.calls import REPLAY


@dataclass(frozen=True, eq=False)
class Response:
    """The rows in use of one column, or of several that form a matrix of counts."""

    name: str
    names: tuple[str, ...]
    columns: tuple[Column, ...]

    @property
    def is_matrix(self) -> bool:
        return len(self.columns) > 1

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers or booleans."""
        return all(column.kind in ("number", "boolean") for column in self.columns)

    @property
    def declared(self) -> bool:
        """Whether the column's type fixes the order of its levels."""
        return self.columns[0].declared

    @property
    def has_order(self) -> bool:
        """Whether the order of the levels is a ranking."""
        return self.columns[0].levels is None or self.columns[0].ordered

    def numeric(self) -> np.ndarray:
        """The values as float64, with booleans as 0 and 1."""
        values = [column.numbers(name) for name, column in zip(self.names, self.columns, strict=True)]
        return np.column_stack(values) if self.is_matrix else values[0]

    def categories(
        self, levels: Iterable[Any] | None = None
    ) -> tuple[np.ndarray, tuple[Any, ...], tuple[Any, ...]]:
        """The rows' codes, the levels that occur, and those that are declared but do not occur.

        Two levels of text with no declared order are sorted without regard to case, so that "Yes" comes
        after "no" and is the one that is modelled.
        """
        if self.is_matrix:
            raise ValueError(f"The response {self.name!r} has several columns, where one is needed.")
        column = self.columns[0].coded()
        observed = column.observed()
        if levels is None:
            if not column.verbatim:
                check_spelling(self.name, observed, f"write C({self.name}) on the left of a formula")
            if len(observed) == 2 and all(isinstance(level, str) for level in observed):
                observed = tuple(sorted(observed, key=folded))
                self._refuse_order_by_case(column, observed)
            levels = whole(column.levels or ()) if column.declared else observed
        declared, present = checked_levels(levels, observed, self.name), set(observed)
        observed = tuple(level for level in declared if level in present)
        return column.codes_in(observed), observed, tuple(level for level in declared if level not in present)

    def _refuse_order_by_case(self, column: Column, observed: tuple[Any, ...]) -> None:
        """`astype("category")` puts capitals first, which looks like a declared order but may be none."""
        levels = tuple(column.levels or ())
        by_case = levels == tuple(sorted(observed)) != observed and REPLAY.get() is None
        if by_case and column.declared and not column.ordered and not column.verbatim:
            raise ValueError(
                f"The categories of {self.name!r} have {levels[0]!r} before {levels[1]!r}, as a sort by "
                f"capitals gives, which would model {levels[1]!r}. To model {levels[0]!r} make it text. If "
                "the order is meant, make it an ordered Categorical."
            )


def checked_levels(levels: Any, observed: tuple[Any, ...], label: str) -> tuple[Any, ...]:
    """The caller's `levels`, if they are distinct and include all that are `observed`."""
    if isinstance(levels, str | set | frozenset):
        raise TypeError(f"The levels of {label!r} must be a list, in the order that you want.")
    levels = tuple(levels.tolist() if hasattr(levels, "tolist") else levels)
    if len(known := set(levels)) < len(levels):
        raise ValueError(f"The levels given for {label!r} repeat a value: {listed(map(repr, levels))}.")
    if extra := [level for level in observed if level not in known]:
        raise ValueError(
            f"{label!r} has the values {listed(map(repr, extra))}, which are not among the levels given: "
            f"{listed(map(repr, levels))}. Add them to the levels, or recode them."
        )
    return levels
