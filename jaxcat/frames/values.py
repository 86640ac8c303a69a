"""The values that an expression in a formula can have: a column, a marked factor, or several columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcat.frames.columns import Column


@dataclass(eq=False)
class Marked:
    """A column that `C()` has marked as a factor."""

    column: Column
    contrasts: Any = None
    levels: Any = None


@dataclass(eq=False)
class Columns:
    """Several numeric columns from one expression. If they sum to one, they `span` the intercept."""

    values: np.ndarray
    labels: tuple[str, ...]
    span: bool = False


Value = Column | Columns | Marked


def unmarked(value: Value) -> Column | Columns:
    return value.column if isinstance(value, Marked) else value


def undefined(value: Value) -> np.ndarray | None:
    """The rows in which a value is missing or infinite, if there are any."""
    value = unmarked(value)
    if isinstance(value, Column) and value.finite:
        return value.missing
    bad = ~np.isfinite(value.values)
    return (bad if bad.ndim == 1 else bad.any(axis=1)) if bad.any() else None


def in_rows(value: Any, rows: Any) -> Any:
    """Some rows of a value, which may be missing in them."""
    if isinstance(value, Marked):
        return replace(value, column=in_rows(value.column, rows))
    if isinstance(value, Columns) or value.missing is None:
        return replace(value, values=value.values[rows])
    missing = value.missing[rows]
    return replace(value, values=value.values[rows], missing=missing if missing.any() else None)


def as_matrix(value: Value) -> np.ndarray | None:
    """A numeric or boolean value as rows by columns, with NaN where it is missing. Any other gives None."""
    value = unmarked(value)
    if isinstance(value, Columns):
        return value.values
    if value.kind not in ("number", "boolean"):
        return None
    numbers = value.values.astype(float, copy=False)
    return (numbers if value.missing is None else np.where(value.missing, np.nan, numbers))[:, None]
