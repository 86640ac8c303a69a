"""One column of data in one form, whichever library it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.levels import merged_order


@dataclass(eq=False, slots=True)
class Column:
    """Numbers, booleans or times in `values`, or codes into `levels`. Values at `missing` mean nothing.

    `declared` says that the order of `levels` is the caller's, and `ordered` that it is a ranking.
    `verbatim` says that the caller has vouched for their spelling, as `C()` does.
    """

    values: Any
    missing: np.ndarray | None = None
    levels: Sequence[Any] | None = None
    declared: bool = False
    ordered: bool = False
    finite: bool = True  # False if there may be an infinite value
    verbatim: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def kind(self) -> str:
        """One of "label", "number", "boolean" and "time"."""
        if self.levels is not None:
            return "label"
        return {"b": "boolean", "M": "time", "m": "time"}.get(self.values.dtype.kind, "number")

    def take(self, rows: np.ndarray | None) -> "Column":
        """Some rows, none of which is missing."""
        return self if rows is None else replace(self, values=self.values[rows], missing=None)

    def numbers(self, label: str) -> np.ndarray:
        """The values as float64, not always a copy."""
        if self.levels is not None:
            raise ValueError(
                f"{label!r} must be numeric, but holds text or categories such as "
                f"{listed(map(repr, self.levels[:3]))}. Convert it to numbers, as with pandas.to_numeric."
            )
        if self.values.dtype.kind in "Mm":
            raise ValueError(
                f"{label!r} holds dates or times, which have no natural unit. Convert it to a number, such "
                "as the days since a start date, or wrap it in C() to use it as a factor."
            )
        return self.values.astype(float, copy=False)

    def with_nan(self, label: str) -> np.ndarray:
        """The values as float64 with NaN where they are missing, not always a copy."""
        values = self.numbers(label)
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    def check_finite(self, label: str) -> None:
        if not self.finite and (count := np.isinf(self.values).sum()):
            raise infinite_error(label, count)

    def coded(self) -> "Column":
        """The same values as codes into levels, in any order."""
        if self.levels is not None:
            return self
        values = self.values
        if values.dtype.kind == "b":
            return Column(values.astype(np.intp), self.missing, (False, True))
        if values.dtype.kind == "i" and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 4096:
                return Column(values - low, self.missing, range(low, high + 1))
        import pandas as pd

        codes, levels = pd.factorize(values, use_na_sentinel=False)
        return Column(codes, self.missing, levels.tolist())

    def seen(self) -> np.ndarray:
        """The codes that occur."""
        assert self.levels is not None
        counts = np.bincount(self.values[:32768], minlength=len(self.levels))
        if len(self.values) > 32768 and not counts.all():
            counts = np.bincount(self.values)
        return counts.nonzero()[0]

    def observed(self) -> tuple[Any, ...]:
        """The levels that occur, in their declared order or else sorted."""
        assert self.levels is not None
        levels = [self.levels[code] for code in self.seen().tolist()]
        if not self.declared:
            try:
                levels.sort()
            except TypeError:
                levels.sort(key=str)
        return whole(levels)

    def codes_in(self, levels: Sequence[Any]) -> np.ndarray:
        """Each row's position in `levels`, or -1."""
        assert self.levels is not None
        position = {level: i for i, level in enumerate(levels)}
        found = [position.get(level, -1) for level in self.levels]
        same = found == list(range(len(found)))
        return self.values if same else np.array(found, np.intp).take(self.values)

    def in_order(self, levels: Sequence[Any] | None) -> "Column":
        """The same labels with `levels`, which include all that occur, as their order. None declares none."""
        if levels is None:
            return replace(self, declared=False, ordered=False)
        return replace(self, values=np.maximum(self.codes_in(levels), 0), levels=levels, declared=True)

    def outside(self, codes: np.ndarray) -> str:
        """The levels for which `codes_in` found no position, for a message."""
        assert self.levels is not None
        return listed(repr(self.levels[code]) for code in np.unique(self.values[codes < 0]))

    def array(self) -> np.ndarray:
        """A copy of the values. Labels are objects, with None where they are missing."""
        if self.levels is None:
            return np.array(self.values)
        codes = self.values if self.missing is None else np.where(self.missing, -1, self.values)
        return np.fromiter([*self.levels, None], object, len(self.levels) + 1).take(codes)

    def series(self, name: str | None = None) -> Any:
        """A pandas copy of a column that has no missing values."""
        import pandas as pd

        if self.levels is None:
            return pd.Series(self.values, name=name, copy=True)
        if self.declared:
            levels = pd.Index(list(self.levels), tupleize_cols=False)
            values = pd.Categorical.from_codes(self.values, levels, self.ordered, validate=False)
            return pd.Series(values, name=name)
        return pd.Series(self.array(), name=name, dtype=object, copy=False)


def whole(levels: Sequence[Any]) -> tuple[Any, ...]:
    """Floats that are all whole as integers, since a missing value makes floats of integers in pandas."""
    if all(isinstance(level, float) and level.is_integer() and abs(level) < 2**53 for level in levels):
        return tuple(map(int, levels))
    return tuple(levels)


def infinite_error(label: str, count: int) -> ValueError:
    return ValueError(
        f"{label!r} is infinite in {count:,} of its rows. Correct those values, or set them to NaN to leave "
        "the rows out."
    )


def in_times_of(fitted: Column, column: Column, label: str) -> Column:
    """New dates or durations in the unit and the time zone of those of a fit. Dates may be ISO 8601 text."""
    import pandas as pd

    if not len(column):
        return column
    own, times = fitted.values, column.values
    if column.kind == "label" and own.dtype.kind == "M":
        try:
            times = pd.to_datetime(column.array(), format="ISO8601").array
        except (TypeError, ValueError):
            raise ValueError(
                f"{label!r} held dates in the fit, but now holds text such as {column.array()[0]!r}. "
                "Convert it with pandas.to_datetime."
            ) from None
    if times.dtype.kind != own.dtype.kind:
        raise ValueError(
            f"{label!r} had the type {own.dtype} in the fit, but now has {times.dtype}. Convert it, with "
            "pandas.to_datetime or pandas.to_timedelta."
        )
    zone = getattr(own, "tz", None)
    if (zone is None) != (getattr(times, "tz", None) is None):
        raise ValueError(
            f"{label!r} had the type {own.dtype} in the fit, but now has {times.dtype}, and only one of them "
            f"has a time zone. Say what the new times mean, as with .dt.tz_localize({zone and str(zone)!r})."
        )
    times = times if zone is None else times.tz_convert(zone)
    return Column(times.as_unit(own.unit), column.missing)


def native(value: Any) -> Any:
    """The frame or series that a narwhals object wraps, and any other value as it is."""
    return value.to_native() if type(value).__module__.startswith("narwhals.") else value


def library(value: Any) -> str:
    """The package that the type of `value` comes from, or that of its base class."""
    for kind in type(value).__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("numpy", "pandas", "polars", "pyarrow"):
            return name
    return ""


def as_array(values: Any) -> np.ndarray:
    """`np.asarray`, but the mask of a masked array is kept, and so are those of a list of them."""
    rows = values if isinstance(values, list | tuple) else [values]
    masked = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows)))
    return np.ma.asarray(values) if masked else np.asarray(values)


def read_column(values: Any, label: str) -> Column:
    """A `Column`, which may share memory with `values`."""
    if type(values) is np.ndarray:
        return _from_numpy(values, label)
    if isinstance(values, Column):
        return replace(values)
    values = native(values)
    reader = {"pandas": _from_pandas, "polars": _from_polars, "pyarrow": _from_arrow}.get(library(values))
    if reader is not None and len(getattr(values, "shape", ())) < 2:
        return reader(values, label)
    if isinstance(values, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(values)
        visible = np.where(mask, np.array(None), values.data) if values.dtype.kind == "O" else values.data
        return _from_numpy(visible, label, mask.ravel())
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):  # NumPy would turn NaN into "nan"
        array = np.array(values, object)
    return _from_numpy(array, label)


def _labels(
    codes: np.ndarray, levels: Sequence[Any], declared: bool = False, ordered: bool = False
) -> Column:
    codes, missing = codes.astype(np.intp), None
    if len(codes) and codes.min() < 0:
        missing = codes < 0
        codes[missing] = 0
    return Column(codes, missing, levels, declared, ordered)


def _from_numpy(values: np.ndarray, label: str, missing: np.ndarray | None = None) -> Column:
    if values.ndim != 1:
        if values.shape[1:] != (1,):
            raise ValueError(f"{label!r} must have one value for each row, but has the shape {values.shape}.")
        values = values[:, 0]
    kind, finite = values.dtype.kind, True
    if kind == "u" and values.itemsize == 8 and values.max(initial=0) >= 1 << 63:
        kind = "f"
    if kind == "f" or (kind == "V" and values.dtype.name == "bfloat16"):
        values = values.astype(float, copy=False)
        if not np.isfinite(values).all():
            missing, finite = np.isnan(values) if missing is None else missing | np.isnan(values), False
    elif kind in "iu":
        values = values.astype(np.int64, copy=False)
    elif kind in "cV":
        raise TypeError(f"{label!r} has the type {values.dtype}. Use real numbers, booleans or text.")
    elif kind != "b":
        import pandas as pd

        if kind in "Mm":
            column = _from_pandas(pd.Series(values), label)
        else:
            column = _from_objects(values.astype(str if kind == "S" else object, copy=False), label)
        if missing is None:
            return column
        missing = missing if column.missing is None else missing | column.missing
        return replace(column, missing=missing if missing.any() else None)
    return Column(values, missing if missing is not None and missing.any() else None, finite=finite)


def _from_objects(values: np.ndarray, label: str) -> Column:
    import pandas as pd

    try:
        codes, levels = pd.factorize(values)
    except TypeError:
        raise TypeError(f"{label!r} holds lists or other containers. Give each row one value.") from None
    kind = pd.api.types.infer_dtype(levels)
    if kind in ("date", "datetime", "timedelta"):
        convert = pd.to_timedelta if kind == "timedelta" else pd.to_datetime
        return _from_pandas(convert(values), label)
    numeric = {"boolean": bool, "integer": np.int64}.get(kind, float)
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _from_numpy(np.append(levels, False).astype(numeric)[codes], label, codes < 0)
    return _labels(codes, levels.tolist())


def _from_pandas(series: Any, label: str) -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind not in "Mm":
        return _from_numpy(np.asarray(series.values if hasattr(series, "values") else series), label)
    array = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        return _labels(array.codes, dtype.categories.tolist(), True, bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype) or getattr(dtype, "storage", None) == "pyarrow":
        return _from_arrow(array.__arrow_array__(), label)
    missing = np.asarray(array.isna())
    if dtype.kind in "Mm":
        return Column(array, missing if missing.any() else None)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return _from_numpy(array.to_numpy(dtype.numpy_dtype, na_value=0), label, missing)
    return _from_numpy(np.asarray(array), label)


def _zoned(values: np.ndarray, zone: str | None, label: str) -> Column:
    column = _from_numpy(values, label)
    return (
        column if zone is None else replace(column, values=column.values.tz_localize("UTC").tz_convert(zone))
    )


def _from_polars(series: Any, label: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        if not (declared := dtype == pl.Enum):
            series = series.cast(pl.String)
            if len(early := series.head(32768).unique().drop_nulls()) > 16384:  # too many for an Enum
                return _from_objects(series.to_numpy(), label)
            coded = series.cast(pl.Enum(early), strict=False)
            complete = coded.null_count() == series.null_count()
            series = coded if complete else series.cast(pl.Enum(series.unique().drop_nulls()))
        codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return _labels(codes, series.dtype.categories.to_list(), declared, declared)
    if dtype.is_decimal() or dtype == pl.Null:
        series = series.cast(pl.Float64)
    elif series.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        return _from_numpy(series.fill_null(strategy="zero").to_numpy(), label, series.is_null().to_numpy())
    return _zoned(series.to_numpy(), getattr(dtype, "time_zone", None), label)


def _from_arrow(array: Any, label: str) -> Column:
    import pyarrow as pa

    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return _from_dictionary(array.dictionary_encode(), label, False)
    if pa.types.is_dictionary(kind):
        # The encoders of Arrow and polars list text as it appears, and give it codes of 32 bits. Any other
        # dictionary was made from declared levels, such as a pandas Categorical or a factor of R.
        return _from_dictionary(array, label, kind.ordered or kind.index_type.bit_width != 32)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        filled = array.fill_null(pa.scalar(0).cast(kind)).to_numpy(zero_copy_only=False)
        return _from_numpy(filled, label, array.is_null().to_numpy(zero_copy_only=False))
    return _zoned(array.to_numpy(zero_copy_only=False), getattr(kind, "tz", None), label)


def _from_dictionary(array: Any, label: str, declared: bool) -> Column:
    import pyarrow as pa

    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    array = chunks[0] if len(chunks) == 1 else array.combine_chunks()
    levels = array.dictionary
    if levels.null_count:
        return _from_arrow(array.dictionary_decode(), label)
    codes = array.indices.cast(pa.int64()).fill_null(-1) if array.null_count else array.indices
    levels = levels.to_pylist() if len(levels) < 64 else levels.to_numpy(zero_copy_only=False).tolist()
    column = _labels(codes.to_numpy(), levels, declared, array.type.ordered)
    if declared and levels and not all(chunk.dictionary.equals(array.dictionary) for chunk in chunks):
        return column.in_order(merged_order([chunk.dictionary.to_pylist() for chunk in chunks]))
    return column


def read_categorical(array: Any, label: str, ordered: bool) -> Column:
    """An Arrow column that pandas has recorded as a Categorical.

    Parquet keeps the categories only if they are text. Others come back as plain values, and are sorted.
    """
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        return _from_dictionary(array, label, True)
    column = _from_arrow(array, label)
    if column.kind != "number":
        return column
    column = column.coded()
    levels = column.take(None if column.missing is None else ~column.missing).observed()
    return replace(column.in_order(levels), ordered=ordered)
