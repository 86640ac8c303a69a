"""Which of the caller's rows are in use."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcat.frames.columns import library, native


def index_of(values: Any) -> Any:
    """The index of a pandas Series or DataFrame, and None for anything else."""
    if type(values) is np.ndarray:
        return None
    values = native(values)
    return getattr(values, "index", None) if library(values) == "pandas" else None


def check_index(own: Any, label: str, index: Any, owner: str = "the data") -> None:
    """Refuse a pandas index `own` that differs from the `index` of `owner`. Either may be None."""
    if own is not None and index is not None and not own.equals(index):
        raise ValueError(
            f"The pandas index of {label!r} differs from that of {owner}, so their rows may not "
            "belong together. Align them with .reindex(), or pass .to_numpy() to pair them by position."
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """`kept` numbers the rows in use among the `total` given, and is None if all are.

    `index` is the caller's pandas index, if there is one.
    """

    total: int
    kept: np.ndarray | None = None
    n_missing: int = 0
    n_zero_weight: int = 0
    index: Any = None

    @property
    def n_used(self) -> int:
        return self.total if self.kept is None else len(self.kept)

    @property
    def numbers(self) -> np.ndarray:
        """The positions of the rows in use among those given."""
        return np.arange(self.total) if self.kept is None else self.kept

    def take(self, values: Any) -> np.ndarray:
        """The rows in use of `values`, which has one row for each row given."""
        array = np.asarray(values)
        if array.shape[:1] != (self.total,):
            raise ValueError(f"Expected {self.total:,} rows, one for each row given, but got {array.shape}.")
        check_index(index_of(values), getattr(values, "name", None) or "values", self.index)
        return array if self.kept is None else array[self.kept]

    def align(self, values: Any, columns: Any = None, name: Any = None, copy: bool = True) -> Any:
        """A Series or DataFrame on the caller's index, with NaN in the rows that are not in use."""
        import pandas as pd

        values = np.asarray(values)
        if self.kept is not None:
            dtype = float if values.dtype.kind in "fiu" else object
            full = np.full((self.total, *values.shape[1:]), np.nan, dtype)
            full[self.kept] = values
            values = full
        if values.ndim == 1:
            return pd.Series(values, self.index, name=name, copy=copy)
        return pd.DataFrame(values, self.index, None if columns is None else list(columns), copy=copy)
