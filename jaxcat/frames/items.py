"""A table of right and wrong answers, from an array or a frame of any kind, as compact codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.columns import Column, as_array, read_column
from jaxcat.frames.rows import Rows
from jaxcat.frames.source import Source, is_frame
from jaxcat.frames.weights import Weighting


@dataclass(frozen=True, eq=False)
class Responses:
    """`codes` is persons by items: 1, 0, or -1 for a missing response. It shares nothing with the caller."""

    codes: np.ndarray
    items: list[str]
    index: Any = None
    weights: np.ndarray | None = None

    @property
    def frequencies(self) -> np.ndarray:
        return np.ones(len(self.codes)) if self.weights is None else self.weights

    @cached_property
    def rows(self) -> Rows:
        """The persons in use are those with a weight and at least one response."""
        used = (self.codes.max(axis=1) >= 0) & (self.frequencies > 0)
        return Rows(len(used), None if used.all() else np.flatnonzero(used), index=self.index)

    def in_use(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Their codes and weights."""
        return self.rows.take(self.codes), None if self.weights is None else self.rows.take(self.weights)


def _refusal(name: str, values: Any, count: int) -> ValueError:
    return ValueError(
        f"The item {name!r} holds {listed(map(repr, values), 4)} in {count:,} of its rows, but a response "
        "must be 0 or 1, a boolean, or missing (NaN or None). Recode it; or if that column is no item, name "
        "the items with items=."
    )


def _column_codes(column: Column, name: str) -> np.ndarray:
    values = column.values
    if column.kind == "time":
        raise _refusal(name, map(str, values[:4]), len(values))
    if column.levels is not None:
        known = {0: 0, 1: 1, "0": 0, "1": 1}
        values = np.array([*(known.get(level, 2) for level in column.levels), 2])[values]
    present = True if column.missing is None else ~column.missing
    if (wrong := (values != 0) & (values != 1) & present).any():
        raise _refusal(name, dict.fromkeys(column.array()[wrong][:1000].tolist()), wrong.sum())
    return np.where(present, values == 1, np.int8(-1))


def _array_codes(x: np.ndarray, names: list[str]) -> np.ndarray:
    if type(x) is np.ndarray and x.dtype.kind in "fiub":
        solved, missing = x == 1, x != x
        if (solved | missing | (x == 0)).all():
            return np.ascontiguousarray(solved.view(np.int8) - missing.view(np.int8))
    return np.column_stack([_column_codes(read_column(c, n), n) for c, n in zip(x.T, names, strict=True)])


def _as_matrix(responses: Any) -> np.ndarray:
    try:
        x = as_array(responses)
    except ValueError:
        raise ValueError(
            "The persons' rows differ in length. Put NaN or None for a missing response."
        ) from None
    if x.ndim != 2:
        raise ValueError(f"The responses must be a table of persons by items, not of the shape {x.shape}.")
    return np.array(responses, object) if x.dtype.kind == "U" and type(x) is np.ndarray else x


def _weights(source: Source, weighting: Weighting) -> np.ndarray | None:
    if weighting.given is None:
        return None
    values = source.numbers(weighting.given, "weights")
    values = np.where(np.isnan(values), 0.0, values)  # a person without a weight is left out
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise ValueError("weights are frequencies: finite, not negative, and not all zero or missing.")
    return weighting.checked(values)


def read_responses(responses: Any, items: Any = None, weights: Any = None) -> Responses:
    """`items` picks a frame's columns, or names an array's. A column that `weights` names is no item."""
    weighting = Weighting.of(weights)
    x, weights = None if is_frame(responses) else _as_matrix(responses), weighting.given
    source = Source(responses if x is None else None)
    if items is not None:
        names = [items] if isinstance(items, str) else [str(item) for item in items]
    elif x is None:
        names = [key for key in source.keys if not (isinstance(weights, str) and key == weights)]
    else:
        names = [f"item_{j + 1}" for j in range(x.shape[1])]
    if len(names) < 2:
        raise ValueError(f"The Rasch model needs at least two items, as columns, but there are {len(names)}.")
    if len(set(names)) < len(names):
        raise ValueError(f"The item names repeat: {listed({n: 0 for n in names if names.count(n) > 1})}.")
    if x is None:
        codes = np.column_stack([_column_codes(source.read(name), name) for name in names])
    elif len(names) != x.shape[1]:
        raise ValueError(f"items has {len(names)} names, but the responses have {x.shape[1]} columns.")
    else:
        source.admit(x, len(x), "responses")
        codes = _array_codes(x, names)
    if not (codes >= 0).any():
        raise ValueError("There are no responses: the table has no rows, or every entry is missing.")
    return Responses(codes, names, source.index, _weights(source, weighting))
