"""Plain terms for all that a state may hold, so that its bytes name nothing from inside the package.

Links, families and models are described by their public constructors, and users' functions by their names.
"""

import functools
import importlib
import io
import pickle
import sys
from dataclasses import fields, replace
from types import FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from jaxcat.engine import sparse
from jaxcat.engine.constraints import Constrained
from jaxcat.fitting.lasso import Lasso
from jaxcat.fitting.regression.model import Regression
from jaxcat.fitting.ridge import Ridge
from jaxcat.frames.coding import Coding
from jaxcat.frames.columns import Column, library
from jaxcat.frames.response import Response
from jaxcat.frames.rows import Rows
from jaxcat.frames.source import StoredFrame
from jaxcat.frames.values import Columns, Marked
from jaxcat.frames.weights import Frequencies
from jaxcat.links import LINKS, Link
from jaxcat.models.glm.families import FAMILIES
from jaxcat.models.glm.family import Family
from jaxcat.runtime.calls import Call

RECORDS: dict[str, Any] = {
    "coding": Coding,
    "column": Column,
    "columns": Columns,
    "constrained": Constrained,
    "family": Family,
    "frame": StoredFrame,
    "frequencies": Frequencies,
    "lasso": Lasso,
    "marked": Marked,
    "regression": Regression,
    "response": Response,
    "ridge": Ridge,
    "rows": Rows,
}
"""The dataclasses that are stored field by field. The names of their fields are part of the format."""
_KINDS = {kind: name for name, kind in RECORDS.items()}


class StoringError(pickle.PicklingError, pickle.UnpicklingError, ValueError):
    """A result cannot be stored, or a stored one cannot be opened."""


def imported(module: str, name: str = "") -> Any:
    """A module, or what has a dotted `name` in it."""
    return functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))


@functools.cache
def _public_names() -> dict[int, str]:
    """The public name of each function, class and built-in link, by its identity."""
    top = imported("jaxcat")
    names = [*top.__all__, *(f"links.{name}" for name in (*LINKS, *top.links.FAMILIES))]
    names += [
        f"{name}.{inner}" for name in top.__all__ for inner in getattr(getattr(top, name), "__all__", ())
    ]
    return {id(imported("jaxcat", name)): name for name in names}


def _changed_fields(value: Any, base: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not those of `base`, which may be the class with its defaults."""
    given = {field.name: getattr(value, field.name) for field in fields(value)}
    return {name: x for name, x in given.items() if x is not getattr(base, name, fields)}


def _model_terms(value: Any) -> tuple[Any, ...] | None:
    """The terms for one of jaxcat's own objects."""
    if (name := _public_names().get(id(value))) is not None:
        return "import", "jaxcat", name
    if isinstance(call := getattr(value, "__dict__", {}).get("_made_by"), Call):
        return "call", call.entry, call.arguments
    if isinstance(value, Link):
        settings = {"shape": value.shape, "nested": value.nested, "name": value.name}
        return "call", "Link", value.functions | settings
    if isinstance(value, Family):
        for base in sorted(FAMILIES.values(), key=lambda family: family.name != value.name):
            if base.loglik is value.loglik:
                return "built-in family", base.name, _changed_fields(value, base)
    if isinstance(value, Column) and value.missing is not None and value.kind != "time":
        value = replace(value, values=np.where(value.missing, False, value.values))  # keep nothing hidden
    if type(value) in _KINDS:
        return "record", _KINDS[type(value)], {f.name: getattr(value, f.name) for f in fields(value)}
    return None


def _pandas_terms(value: Any) -> tuple[Any, ...] | None:
    """NumPy's terms for the common objects of pandas, whose own pickles change between its versions."""
    import pandas as pd

    if type(value) is pd.RangeIndex:
        return "range", value.start, value.stop, value.step, value.name
    if type(value) is pd.MultiIndex:
        return "multi-index", [value.get_level_values(j) for j in range(value.nlevels)]
    if type(value) is pd.DataFrame:
        return "table", [column for _, column in value.items()], value.index, value.columns
    if isinstance(value, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        zone = getattr(value, "tz", None)
        return "times", np.asarray(value if zone is None else value.tz_convert(None)), zone
    if type(value) in (pd.Index, pd.Series) and isinstance(value.dtype, np.dtype | pd.StringDtype):
        index = value.index if type(value) is pd.Series else None
        return "labels", np.asarray(value), str(value.dtype), value.name, index
    return None


def _by_name(value: Any) -> tuple[Any, ...] | None:
    """The terms for a function that can be imported. One of Python's own that cannot be is refused."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    found = functools.reduce(
        lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module)
    )
    if found is value:
        return "import", module, name
    if isinstance(value, FunctionType):
        code = value.__code__
        raise StoringError(
            f"The function {name!r} ({code.co_filename}, line {code.co_firstlineno}) cannot be stored, since "
            "it cannot be imported by its name. Define it with def, at the top level of a module, and fit "
            "again. To give it further arguments use functools.partial."
        )
    return None


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) in (str, int, float, bool, tuple, list, dict, np.ndarray) or value is None:
            return None
        if isinstance(value, ModuleType):
            return "import", value.__name__
        if isinstance(value, jax.Array):
            return "array", np.asarray(value)
        if sparse.is_sparse(value):
            rows = sparse.by_rows(value)
            return "sparse", (rows.data, rows.indices, rows.indptr), rows.shape
        if library(value) == "pandas":
            return _pandas_terms(value)
        owner = value if isinstance(value, type | FunctionType) else type(value)
        if not str(owner.__module__).startswith("jaxcat"):
            return _by_name(value) if callable(value) and not isinstance(value, type) else None
        if (terms := _model_terms(value)) is None:
            raise StoringError(f"The model holds {value!r}, which has no public name and cannot be stored.")
        return terms


class _Reader(pickle.Unpickler):
    def persistent_load(self, terms: tuple[Any, ...]) -> Any:
        import pandas as pd

        match terms:
            case "import", *names:
                return imported(*names)
            case "call", entry, arguments:
                return imported("jaxcat", entry)(**arguments)
            case "built-in family", name, changes:
                return replace(FAMILIES[name], **changes) if changes else FAMILIES[name]
            case "record", kind, values:
                return RECORDS[kind](**values)
            case "array", values:
                return values
            case "sparse", arrays, shape:
                return imported("scipy.sparse", "csr_array")(arrays, shape)
            case "range", start, stop, step, name:
                return pd.RangeIndex(start, stop, step, name=name)
            case "multi-index", levels:
                return pd.MultiIndex.from_arrays(levels)
            case "table", columns, index, labels:
                table = pd.DataFrame({j: column.array for j, column in enumerate(columns)}, index)
                return table.astype(dict(enumerate(c.dtype for c in columns))).set_axis(labels, axis=1)
            case "times", values, zone:
                times = pd.Series(values).array
                return times if zone is None else times.tz_localize("UTC").tz_convert(zone)
            case "labels", values, dtype, name, None:
                return pd.Index(values, dtype, name=name, tupleize_cols=False)
            case "labels", values, dtype, name, index:
                return pd.Series(values, index, dtype, name)
        raise StoringError(
            f"The stored fit holds a {terms[0]!r}, which this jaxcat does not know. Upgrade it."
        )


def to_bytes(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Writer(file, 5).dump(value)
    except StoringError:
        raise
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StoringError(f"The model holds an object of yours that cannot be stored: {error}") from error
    return file.getvalue()


def from_bytes(stored: bytes) -> Any:
    try:
        return _Reader(io.BytesIO(stored)).load()
    except (ImportError, AttributeError) as error:
        raise StoringError(
            f"The stored fit names something that cannot be imported: {error}. Your own functions are stored "
            "by name, so they must be where they were when it was saved."
        ) from error
