"""Evaluates code that may look at all rows, such as a helper, on new rows beside those of the fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxcat.frames.columns import Column, read_column
from jaxcat.frames.values import Value, as_matrix, in_rows, unmarked

Evaluate = Callable[[dict[str, Column], int], Value]


class OtherRowsError(ValueError):
    """An expression cannot code other rows as it coded those of the fit."""


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The `columns` that the expression `text` saw in the `n` rows of the fit, and the `value` it gave."""

    text: str
    columns: dict[str, Column]
    n: int
    value: Value

    def take(self, rows: np.ndarray) -> "FittedRows":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return FittedRows(self.text, columns, len(rows), in_rows(self.value, rows))

    def extend(self, evaluate: Evaluate, columns: dict[str, Column], n: int) -> Value:
        """The value in `n` new rows, provided that the rows of the fit keep theirs in that company.

        The new rows go once after the others and once before them, which shows up a running total or a lag.
        """
        if n == self.n and all(_identical(columns[name], own) for name, own in self.columns.items()):
            return self.value

        def together(first: dict[str, Column], second: dict[str, Column]) -> Value:
            try:
                return evaluate({k: _joined(first[k], second[k], k) for k in self.columns}, self.n + n)
            except ValueError as error:
                raise ValueError(
                    f"{error} (In case it depends on the other rows, it was given the new rows together with "
                    f"the {self.n:,} of the fit.)"
                ) from error

        after = together(self.columns, columns)
        value = in_rows(after, slice(self.n, None))
        if _agree(in_rows(after, slice(self.n)), self.value):
            before = together(columns, self.columns)
            kept = _agree(in_rows(before, slice(n, None)), self.value)
            if kept and _agree(in_rows(before, slice(n)), value):
                return value
        if not _agree(evaluate(self.columns, self.n), self.value):
            raise OtherRowsError(
                f"{self.text!r} no longer gives the rows of the fit the values that they had. A function or "
                "variable that it uses has changed since, or it is random, or it depends on rows that were "
                "left out. Restore what changed, fit again, or compute it as a column of the data."
            )
        raise mixing_error(self.text)

    def splits(self, evaluate: Evaluate, parts: int) -> bool:
        """Whether every row keeps its value when the rows are sorted and evaluated in so many `parts`."""
        keys = [column.values for column in self.columns.values()]
        order = np.argsort(keys[0], kind="stable") if keys else np.arange(self.n)
        try:
            pieces = map(self.take, np.array_split(order, min(parts, self.n)))
            return all(_agree(evaluate(piece.columns, piece.n), piece.value) for piece in pieces)
        except ValueError:
            return False


def mixing_error(text: str) -> OtherRowsError:
    return OtherRowsError(
        f"{text!r} gives a row a value that depends on the other rows, so it would code new rows "
        "differently from those of the fit. Use center(), scale(), poly(), bs() or a summary such as "
        "x.mean() in the formula itself, which remember the fit, or compute it as a column of the data."
    )


def _joined(first: Column, second: Column, name: str) -> Column:
    import pandas as pd

    if {first.kind, second.kind} <= {"number", "boolean"}:
        return Column(np.concatenate([first.values, second.values]), finite=first.finite and second.finite)
    return read_column(pd.concat([first.series(), second.series()], ignore_index=True), name)


def _identical(a: Column, b: Column) -> bool:
    return a.kind == b.kind and np.array_equal(a.array(), b.array())


def _agree(found: Value, expected: Value) -> bool:
    """Whether two values are equal but for rounding."""
    a, b = as_matrix(found), as_matrix(expected)
    if a is None or b is None:
        first, second = unmarked(found), unmarked(expected)
        return isinstance(first, Column) and isinstance(second, Column) and _identical(first, second)
    if a.shape != b.shape:
        return False
    if np.array_equal(a, b):
        return True
    # A helper that calls JAX works in single precision when fitting, and in double precision for effects.
    with np.errstate(over="ignore"):
        tolerance = 1e-6 if (b.astype(np.float32) == b).all() else 1e-10
    size = np.where(np.isfinite(b), np.abs(b), 0.0).mean(axis=0)
    return bool(np.isclose(a, b, tolerance, tolerance * size, equal_nan=True).all())
