"""How a variable enters a model: smoothly, or only through steps, and which values those set apart."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxcat.frames.columns import Column
from jaxcat.frames.expressions import Expression
from jaxcat.frames.patterns import first_rows, row_patterns
from jaxcat.frames.scenarios import Scenario, Scenarios
from jaxcat.frames.values import Columns, Marked, Value, unmarked
from jaxcat.runtime.chunks import CHUNK, chunks_of

MAX_STEPS = 100
"""A numeric variable with more steps than this gets no contrast for each."""
_REFINEMENTS = 16
Shape = Literal["smooth", "flat", "discrete"]
"""An expression is flat between its steps, or discrete if only the data's values have one, as with scores."""


class NoEffectError(ValueError):
    """A variable has neither a slope nor a few steps to compare."""

    def __init__(self, variable: str, cause: str) -> None:
        super().__init__(variable, cause)
        self.variable, self.cause = variable, cause

    def __str__(self) -> str:
        remedy = f"Compare two values instead, as with marginal_contrasts({self.variable!r}, [a, b])."
        return f"{self.cause} {remedy}"


class Level(NamedTuple):
    """A `value` of a variable, and a `label` for all of its values that the model treats alike."""

    value: Any
    label: str


class Variable:
    """One variable of a fit. What is found out about it is verified on all rows."""

    def __init__(self, data: Scenarios, name: str) -> None:
        data.check(name)
        self.data, self.name, self.expressions = data, name, data.using(name)
        self._declared = data.levels.get(name)
        self._is_number = self._declared is None and (
            data.in_matrix(name) or data.column(name, slice(0)).kind == "number"
        )

    @property
    def is_constant(self) -> bool:
        return self._is_number and not self.data.range(self.name).spread

    @cached_property
    def _shapes(self) -> dict[Expression, Shape]:
        return {expression: self._shape(expression) for expression in self.expressions}

    def _is_factor(self, expression: Expression) -> bool:
        value = Scenario(self.data, slice(1), {}).value(expression)
        return isinstance(value, Marked) or (isinstance(value, Column) and value.kind != "number")

    def _shape(self, expression: Expression) -> Shape:
        if expression.name is not None:
            return "smooth"
        if self._is_factor(expression):
            return "flat"
        shape: Shape = "discrete"
        for at in (slice(16), *chunks_of(self.data.n, CHUNK)):  # one row with a slope settles it
            slope = Scenario(self.data, at, {}).slope(expression, self.name)
            if (np.abs(slope) > 0).any():
                return "smooth"
            shape = "flat" if (slope == 0).any() else shape
        return shape

    @property
    def smooth_parts(self) -> list[Expression]:
        """The expressions in which the variable has a slope."""
        return [expression for expression, shape in self._shapes.items() if shape == "smooth"]

    @property
    def is_continuous(self) -> bool:
        """Whether the predictions change by degrees between the variable's values."""
        if not self._is_number or self.is_constant:
            return self._is_number
        if "discrete" in self._shapes.values():
            return False
        return self.data.in_matrix(self.name) or not all(map(self._is_indicator, self.smooth_parts))

    def _is_indicator(self, expression: Expression) -> bool:
        """Whether it turns more than two values into two, as `np.minimum(count, 1)` and `m % 2` do."""
        if expression.name is not None:
            return False
        for at in (slice(16), slice(None)):
            scenario = Scenario(self.data, at, {})
            if row_patterns(_parts(scenario.value(expression)), scenario.n).max() > 1:
                return False
        return len(np.unique(self.data.values(self.name))) > 2

    @cached_property
    def levels(self) -> list[Level] | None:
        """The values to compare, one for each design that they give, or None if the variable has a slope."""
        data, name = self.data, self.name
        if not self.expressions and not data.in_matrix(name):
            raise ValueError(f"{name!r} is in no term and no offset of the model, so it has no effect.")
        if self._declared is not None and any(e.factor_column == name for e in self.expressions):
            return [Level(level, str(level)) for level in self._declared]
        if self._is_number:
            if data.range(name)[:2] == (0, 1) and not (data.values(name) % 1).any():
                return [Level(0, "0"), Level(1, "1")]
            if self.is_continuous:
                return None
            values, codes = np.unique(data.column(name).values, return_inverse=True)
        elif data.is_time(name) and not all(map(self._is_factor, self.expressions)):
            raise NoEffectError(name, f"{name!r} holds dates or times, which have no unit for a slope.")
        else:
            column = data.column(name).coded()
            levels = self._declared or column.observed()
            values, codes = np.fromiter(levels, object, len(levels)), column.codes_in(levels)
        groups = _groups(data, name, values, codes)
        is_ordered = self._is_number or data.is_time(name)
        if is_ordered and groups.max() >= MAX_STEPS:
            raise NoEffectError(
                name,
                f"{name!r} has no slope, and its steps are more than {MAX_STEPS} or differ from row to row.",
            )
        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        return [
            Level(values[at[0]], _label(values[at], is_ordered and int(np.ptp(at)) < len(at)))
            for at in members
        ]


def _groups(data: Scenarios, name: str, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A number for each of the variable's `values`, equal where no expression tells them apart.

    What tells them apart may depend on a row's other variables, as in `I((x > 0) * z)`. So the values are
    tried in one row after another, for as long as there is a row that tells two of a group apart.
    """
    expressions, groups, row = data.using(name), np.zeros(len(values), int), 0

    def coded(at: Any, value: Any) -> list[np.ndarray]:
        scenario = Scenario(data, at, {name: value})
        return [part for e in expressions for part in _parts(scenario.value(e, strict=False))]

    def alike() -> Iterator[tuple[Any, Any]]:
        """Each row's value and the first of its group; then the first and the last of each group."""
        firsts = values[first_rows(groups)]
        yield values[codes], firsts[groups[codes]]
        for group, first in enumerate(firsts):
            if (last := values[groups == group][-1]) != first:
                yield first, last

    if all(set(e.columns.values()) == {name} for e in expressions):
        return row_patterns(coded(np.zeros_like(groups), values), len(values))
    for _ in range(_REFINEMENTS):
        groups = row_patterns([groups, *coded(np.full_like(groups, row), values)], len(values))
        if groups.max() >= MAX_STEPS:
            break
        for a, b in alike():
            pairs = zip(coded(slice(None), a), coded(slice(None), b), strict=True)
            if (differs := np.any([one != other for one, other in pairs], axis=0)).any():
                row = int(differs.argmax())
                break
        else:
            return groups
    return np.arange(len(values))


def _parts(value: Value) -> np.ndarray:
    """Columns by rows of numbers or labels."""
    column = unmarked(value)
    return column.values.T if isinstance(column, Columns) else column.array()[None]


def _label(values: np.ndarray, is_interval: bool) -> str:
    def shown(value: Any) -> str:
        return f"{value:.{15 if value.is_integer() else 6}g}" if isinstance(value, float) else str(value)

    if len(values) == 1:
        return shown(values[0])
    if is_interval:
        return f"[{shown(values[0])}, {shown(values[-1])}]"
    return "{" + ", ".join(map(shown, values[:3])) + (", ...}" if len(values) > 3 else "}")
