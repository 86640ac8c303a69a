"""The caller's frame and arrays as one set of rows."""

import difflib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcat.engine.sparse import is_sparse
from jaxcat.errors import listed
from jaxcat.frames.columns import Column, library, native, read_categorical, read_column
from jaxcat.frames.rows import check_index, index_of
from jaxcat.runtime.chunks import map_chunks


def is_frame(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return (isinstance(value, Mapping) and not is_sparse(value)) or hasattr(type(value), "columns")


def is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "shape", None) == ()


@dataclass(eq=False)
class StoredFrame:
    """The `columns` of a stored fit, with their pandas `index`. Those `named` stay though unused."""

    columns: Any = None
    index: Any = None
    named: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return max(map(len, self.columns.values()), default=0)


class Source:
    """A frame of any kind, or none, and a check that all else that is given has the same rows.

    The frame is held as a shallow copy, so that the caller may sort or edit theirs.
    """

    def __init__(self, data: Any = None) -> None:
        self.keys: dict[str, Any] = {}
        self.repeated: set[str] = set()
        self.categoricals: dict[str, bool] = {}  # of an Arrow table from pandas, and whether each is ordered
        self.stored: StoredFrame | None = None
        self.n: int | None = None
        self.index: Any = None
        self._counted = self._indexed = "the data"
        self.data: Any = data if data is None else self._snapshot(native(data))

    @classmethod
    def of_rows(cls, n: int, index: Any) -> "Source":
        """A source without a frame, for arrays that belong to `n` rows with a pandas `index` or None."""
        source = cls()
        source.n, source.index = n, index
        return source

    def _snapshot(self, data: Any) -> Any:
        kind = library(data)
        if not is_frame(data):
            raise TypeError(
                "The data must be a pandas, polars or pyarrow frame, or a dict of columns, not "
                f"{type(data).__name__}."
            )
        if kind == "numpy":
            data = {name: data[name] for name in data.dtype.names}
        if isinstance(data, StoredFrame):
            self.stored, self.index, data = data, data.index, data.columns
            keys = list(data)
        elif isinstance(data, Mapping):
            data, keys = dict(data), list(data)
        elif kind == "pandas":
            data, keys, self.index = data.copy(deep=False), data.columns.tolist(), data.index
        elif kind == "polars":
            data = data.collect() if hasattr(data, "collect") else data.clone()
            keys = data.columns
        elif kind == "pyarrow":
            keys = self._arrow_keys(data)
        else:
            import narwhals

            frame = narwhals.from_native(data)
            return self._snapshot((frame.collect() if hasattr(frame, "collect") else frame).to_arrow())
        self.n = None if isinstance(data, dict) else len(data)
        self.keys = {str(key): key for key in keys}
        if len(self.keys) < len(keys):
            names = [str(key) for key in keys]
            self.repeated = {name for name in self.keys if names.count(name) > 1}
        return data

    def _arrow_keys(self, table: Any) -> list[str]:
        """Note what pandas has recorded in an Arrow table. The row numbers that it stores are no column."""
        recorded = table.schema.pandas_metadata or {}
        self.categoricals = {
            column.get("field_name", column["name"]): column["metadata"]["ordered"]
            for column in recorded.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
        return [name for name in table.column_names if not name.startswith("__index_level_")]

    def count(self) -> int:
        """The number of rows. A dict has that of the columns read, or else of its first array."""
        if self.n is None and self.data is not None:
            return next((len(value) for value in self.data.values() if not is_scalar(value)), 1)
        if self.n is None:
            raise ValueError("There are no rows: pass a data frame or arrays.")
        return self.n

    def find(self, name: str) -> str | None:
        """The column that `name` stands for. Python normalises the letters of names in expressions."""
        if name in self.keys:
            return name
        if name.isascii() and all(key.isascii() for key in self.keys):
            return None
        name = unicodedata.normalize("NFKC", name)
        return next((key for key in self.keys if unicodedata.normalize("NFKC", key) == name), None)

    def absent(self, name: str) -> ValueError:
        if self.data is None:
            return ValueError(f"{name!r} names a column, but no data frame was given. Pass one, or an array.")
        folded = {key.casefold(): key for key in self.keys}
        close = difflib.get_close_matches(name.casefold(), folded, 1)
        hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
        if self.stored is not None:
            hint += (
                " A stored fit has only the columns that it uses, and those named in save(columns=...). So "
                "has an item model. To update either with other columns, pass the frame as data=."
            )
        if any(name in key and not key.isidentifier() for key in self.keys):
            hint += " In a formula, put `backticks` around a name with spaces or symbols."
        return ValueError(f"The data has no column {name!r}.{hint} Its columns are {listed(self.keys, 20)}.")

    def raw(self, name: str) -> Any:
        if name not in self.keys:
            raise self.absent(name)
        if name in self.repeated:
            raise ValueError(f"The data has several columns named {name!r}. Rename or drop all but one.")
        return self.data[self.keys[name]]

    def has_lost_order(self, name: str) -> bool:
        """Whether a column of text was a Categorical, whose order Parquet did not keep."""
        return (
            name in self.categoricals and not (column := self.read(name)).declared and column.kind == "label"
        )

    def read(self, name: str) -> Column:
        values = self.raw(name)
        if name in self.categoricals:
            return read_categorical(values, name, self.categoricals[name])
        return self.given(values, name) if isinstance(self.data, dict) else read_column(values, name)

    def read_large(self, names: list[str], store: dict[str, Column]) -> None:
        """Read the columns of a large frame side by side, since Arrow codes text without holding the GIL."""
        if isinstance(self.data, dict) or (self.n or 0) < 100_000:
            return
        if unread := [name for name in names if name not in store]:
            store.update(zip(unread, list(map_chunks(self.read, unread)), strict=True))

    def given(self, values: Any, label: str) -> Column:
        """Read an array or a scalar that comes beside the frame."""
        column = read_column(np.full(self.count(), values) if is_scalar(values) else values, label)
        self.admit(values, len(column.values), label)
        return column

    def numbers(self, spec: Any, label: str) -> np.ndarray:
        """A column by its name, or an array beside the frame, as float64 with NaN for missing values."""
        if isinstance(spec, str):
            return self.read(spec).with_nan(spec)
        return self.given(spec, label).with_nan(label)

    def admit(self, values: Any, n: int, label: str) -> None:
        """Check that the `n` rows of `values`, or of another `Source`, are those of all that came before."""
        if self.n is None:
            self.n, self._counted = n, repr(label)
        elif n != self.n:
            raise ValueError(
                f"The lengths differ: {label!r} has {n:,} rows, but {self._counted} has {self.n:,}. "
                "Give one value for each row."
            )
        index = values.index if isinstance(values, Source) else index_of(values)
        check_index(index, label, self.index, self._indexed)
        if self.index is None:
            self.index, self._indexed = index, repr(label)
