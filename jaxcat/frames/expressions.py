"""Python expressions over columns, which remember what they learnt from the rows of the fit."""

import builtins
import copy
import datetime
import functools
import os
import re
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.frames.captured import Lost, snapshot
from jaxcat.frames.columns import Column, library, read_column
from jaxcat.frames.fitted_rows import FittedRows, mixing_error
from jaxcat.frames.rowwise import is_rowwise
from jaxcat.frames.smooths import s
from jaxcat.frames.source import Source, is_frame, is_scalar
from jaxcat.frames.splines import ns
from jaxcat.frames.syntax import Role, compiled, count, quote_dotted
from jaxcat.frames.values import Columns, Marked, Value
from jaxcat.runtime.calls import INHERITED, REPLAY

_OWN_CODE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, functools.__file__)
"""The files of the frames that are not the caller's. A `cached_property` has one in functools."""
_RESERVED = {"C", "I", "contr", "Treatment", "Sum", "Poly", "Helmert", "Diff"}
_FROM_R = {
    "relevel": 'For another reference level write C(g, Treatment("b")).',
    "ordered": "For polynomial contrasts write C(g, Poly).",
    "ifelse": "Write np.where(condition, a, b).",
    "te": "A smooth has one variable, as in s(x) + s(z) or s(x, by=z).",
    "c": "Write a list, as in [1, 2].",
}
_HANDLES_MISSING = re.compile(
    r"\b(fillna|[fb]fill|interpolate|combine_first|nan_to_num|isnan|isfinite|(?:is|not)(?:na|null))\s*\("
)
_ABSENT: Any = object()
MAX_EXPANDED = 2_000_000


def _mark(data: Any, contrasts: Any = None, *, levels: Any = None) -> Marked:
    return Marked(data if isinstance(data, Column) else read_column(data, "C()"), contrasts, levels)


@functools.cache
def _transforms() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    more = {name: getattr(np, name) for name in ("sqrt", "log1p", "expm1", "sin", "cos")}
    # `lag` would not survive the dropping of rows, and the others need formulaic's own encoder.
    usable = {name: f for name, f in TRANSFORMS.items() if name not in ("lag", "hashed", "Q")}
    return {**usable, **more, "C": _mark, "factor": _mark, "ns": ns, "s": s}


def _callers(name: str) -> Any:
    """The value of `name` in the nearest calling frame outside jaxcat, or as a stored fit has it."""
    if (replay := REPLAY.get()) is not None:
        return replay.variables.get(name, _ABSENT)
    if name in (inherited := INHERITED.get() or {}):
        return inherited[name]
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.f_back
    return frame.f_locals.get(name, frame.f_globals.get(name, _ABSENT))


def _read_name(name: str, role: Role | None, source: Source, store: dict[str, Column]) -> str | None:
    """Read the column that `name` stands for, if it is one. It has no `role` if it is a whole expression."""
    if role == "function" or (role == "setting" and name in _RESERVED):
        return None
    if (found := source.find(name)) is not None:
        if found not in store:
            store[found] = source.read(found)
        return found
    value = _ABSENT if name in _RESERVED or role == "setting" else _callers(name)
    if is_scalar(value) or isinstance(value, dict | type | set) or (role and isinstance(value, list | tuple)):
        return None
    if len(value) != (source.count() if source.data is not None else source.n or len(value)):
        return None
    if is_frame(value) or np.ndim(value) > 1:
        raise ValueError(
            f"The formula uses {name!r}, a whole table from outside the data. Put the columns that you "
            "need in the data, and name them directly."
        )
    store[name] = source.given(value, name)
    return name


class Expression:
    """A column's name, or Python code over columns and the caller's own functions and variables.

    The columns that it uses are read into `store`. So is a caller's array with a value for each row.
    """

    first_rows: FittedRows | None = None  # the `fitted_rows` before any of them were dropped
    must_split = False  # whether, for want of `fitted_rows`, new rows must keep their values in parts

    def __init__(self, text: str, source: Source, store: dict[str, Column], is_name: bool = False) -> None:
        self.text = self.code = text
        self.columns: dict[str, str] = {}  # name in the code -> column
        self.captured: dict[str, Any] = {}
        self.state: dict[Any, Any] = {}
        self.fitted = False
        self.fitted_rows: FittedRows | None = None
        """The rows of the first evaluation, unless the code is known to work row by row."""
        head, dot, _ = text.partition(".")
        is_name = is_name and not (dot and head in source.keys)  # the parser takes date.dt.year for a name
        self.name: str | None = text if is_name or text in source.keys else None
        """The column, if the expression is nothing more."""
        if self.name is None:
            self.code = quote_dotted(text, source.keys) if "." in text else text
            try:
                self.name = compiled(self.code).whole
            except SyntaxError:
                raise source.absent(text) from None
        if self.name is not None:
            if (column := _read_name(self.name, None, source, store)) is None:
                raise source.absent(self.name)
            self.name, self.columns = column, {"": column}
            return
        for alias, (name, role) in compiled(self.code).names.items():
            if (column := _read_name(name, role, source, store)) is not None:
                self.columns[alias] = column
            else:
                self._capture(alias, name, role == "function", source)
        if REPLAY.get() is None:  # a stored fit keeps the rows that it had
            self.refuse_filling(store)

    def refuse_filling(self, store: dict[str, Column]) -> None:
        """Refuse code that is meant to handle missing values. Their rows are dropped before it runs."""
        gaps = [name for name in self.columns.values() if store[name].missing is not None]
        if gaps and self.name is None and (found := _HANDLES_MISSING.search(self.code)):
            raise ValueError(
                f"{self.text!r} would never see the missing values of {gaps[0]!r}, since their rows are "
                f"dropped first. Apply {found[1]} in the frame, and use the new column."
            )

    def _capture(self, alias: str, name: str, called: bool, source: Source) -> None:
        value = _ABSENT if name in _RESERVED else _callers(name)
        if name in _transforms() and (called or name != "s"):
            unfit = str(getattr(value, "__module__", "")).partition(".")[0] in ("math", "patsy", "formulaic")
            if value is _ABSENT or unfit or (called and not callable(value)):
                return
        if value is not _ABSENT and (callable(value) or not called):
            self.captured[alias] = snapshot(value)
        elif not hasattr(builtins, name) or not (called or name in ("int", "float", "str", "bool")):
            if called:
                remedy = _FROM_R.get(name, "Define or import it.")
                raise ValueError(f"{self.text!r} calls {name!r}, which is not defined. {remedy}")
            raise source.absent(name)

    @property
    def variables(self) -> dict[str, Any]:
        """The caller's functions and variables that the code uses, by name."""
        return {compiled(self.code).names[alias][0]: value for alias, value in self.captured.items()}

    @property
    def smooth(self) -> dict[str, Any] | None:
        """What the expression has learnt, if it is a smooth term. The caller's own `s` is none."""
        if self.name is not None:
            return None
        code = compiled(self.code)
        if not any(
            key == ("s", "function") and alias not in self.captured for alias, key in code.names.items()
        ):
            return None
        call = getattr(code.tree, "call", None)
        if call is None or code.names.get(getattr(call.function, "id", "")) != ("s", "function"):
            raise ValueError(
                f"{self.text!r} has a smooth inside other code. Add s(...) as a term of its own."
            )
        return self.state.setdefault(call.place, {})

    def _stored(self, n: int) -> Any:
        """The state and the value that a stored fit has for this code in `n` rows, if it has any."""
        return None if (replay := REPLAY.get()) is None else replay.values.get((self.text, n))

    def require_column(self, source: Source) -> None:
        """Refuse code that uses no column, as when a misspelt column is a variable of the caller's."""
        if not self.columns:
            names = [name for name, role in compiled(self.code).names.values() if role == "value"]
            raise source.absent(names[-1] if names else self.text)

    def weigh(self, columns: dict[str, Column], weights: np.ndarray | None) -> bool:
        """Learn the state anew from the rows that frequency `weights` stand for, if that can be done."""
        if not self.state or weights is None or (weights % 1).any():
            return False
        if self._stored(len(weights)):
            return False
        # More copies than memory should hold are thinned evenly, and no row is lost.
        share = min(max(MAX_EXPANDED, 4 * len(weights)) / weights.sum(), 1.0)
        copies = np.diff(np.rint(share * np.cumsum(weights)), prepend=0)
        rows = np.repeat(np.arange(len(weights)), np.maximum(copies, 1).astype(int))
        self.state, self.fitted = {}, False
        self._alone({name: columns[name].take(rows) for name in self.columns.values()}, len(rows))
        self._remember(columns, len(weights), self._alone(columns, len(weights)))
        return True

    @property
    def factor_column(self) -> str | None:
        """The column that the expression is, with or without `C()` around it."""
        return self.name or self.columns.get(compiled(self.code).marked or "")

    def evaluate(self, columns: dict[str, Column], n: int) -> Value:
        """The value in the `n` rows of `columns`. The first rows are those of the fit, and fix the state."""
        if self.name is not None:
            return columns[self.name]
        if self.fitted_rows is not None:
            return self.fitted_rows.extend(self._alone, columns, n)
        if not self.fitted and (stored := self._stored(n)):
            (self.state, value), self.fitted = stored, True
            self.first_rows = self.fitted_rows = self._rows(columns, n, value)
            return value
        is_first, value = not self.fitted, self._alone(columns, n)
        if is_first:
            self._remember(columns, n, value)
        elif self.must_split and not self._rows(columns, n, value).splits(self._alone, 8):
            raise mixing_error(self.text)
        return value

    def _remember(self, columns: dict[str, Column], n: int, value: Value) -> None:
        built_in = [*_transforms().values(), count]
        if not is_rowwise(compiled(self.code).tree, self.columns, self._scope(n), built_in):
            self.first_rows = self.fitted_rows = self._rows(columns, n, value)

    def _rows(self, columns: dict[str, Column], n: int, value: Value) -> FittedRows:
        own = {name: columns[name] for name in self.columns.values()}
        return FittedRows(self.text, own, n, copy.deepcopy(value))

    def _alone(self, columns: dict[str, Column], n: int) -> Value:
        """The value that the code gives when it is shown these rows and no others."""
        integers = any(
            columns[name].values.dtype.kind == "i" and columns[name].levels is None
            for name in self.columns.values()
        )
        # Integers overflow silently, so they are kept only as labels, or where floats will not do.
        attempts = [True, False] if integers and not self.code.startswith(("C(", "factor(")) else [False]
        for as_float in attempts:
            try:
                with np.errstate(all="ignore"):
                    result = self._run(columns, n, as_float)
                break
            except Exception as error:
                if not as_float:
                    raise ValueError(
                        f"{self.text!r} cannot be evaluated: {self._reason(error, columns)}"
                    ) from error
        self.fitted = True
        return self._read(result, n)

    def _reason(self, error: Exception, columns: dict[str, Column]) -> str:
        text = [name for name in self.columns.values() if columns[name].levels is not None]
        if text and isinstance(error, TypeError):
            return f"{text[0]!r} holds text or categories. If it is meant as numbers, convert it. ({error})"
        if "extend beyond upper and/or lower bounds" in str(error):
            return (
                "some values lie beyond the range of the spline. Keep within it, or fit with ns(), which "
                'goes on as a line, or with extrapolation="extend".'
            )
        return str(error)

    def _call(self, n: int, place: int | None, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__is_stateful_transform__", False):
            state = {} if place is None else self.state.setdefault(place, {})
            return function(*args, **kwargs, _state=state)
        if isinstance(function, np.ufunc):
            function = functools.partial(_apply_ufunc, function)
        result = function(*args, **kwargs)
        # A summary such as x.mean() keeps the value that it had in the fit.
        if not self.fitted and place is not None and _is_summary(result, n):
            self.state[place] = result
        return result

    def _scope(self, n: int) -> dict[str, Any]:
        """What the names in the code stand for, other than columns, when it is run on `n` rows."""
        kept = self.state if self.fitted else {}
        summaries = {place: value for place, value in kept.items() if not isinstance(value, dict)}
        scope: dict[str, Any] = {"_call": functools.partial(self._call, n), "_summaries": summaries}
        scope["_count"] = count
        for alias, (name, _) in compiled(self.code).names.items():
            if isinstance(value := self.captured.get(alias, _ABSENT), Lost):
                raise ValueError(
                    f"{name!r} could not be pickled with the fit, or cannot be imported now, so new rows "
                    "cannot be coded. Define it at the top level of a module."
                )
            if value is not _ABSENT:
                scope[alias] = value
            elif alias not in self.columns:
                scope[alias] = _transforms().get(name) or getattr(builtins, name)
        return scope

    def _run(self, columns: dict[str, Column], n: int, as_float: bool) -> Any:
        code, scope = compiled(self.code), self._scope(n)
        for alias, key in self.columns.items():
            name, column = code.names[alias][0], columns[key]
            if as_float and column.kind == "number":
                column = replace(column, values=column.numbers(name))
            scope[alias] = column if alias == code.marked else column.series(name)
        return eval(code.code, scope)

    def _read(self, result: Any, n: int) -> Value:
        about = getattr(result, "__formulaic_metadata__", None)
        result = result if about is None else result.__wrapped__
        if (
            library(result) == "pandas"
            and hasattr(result, "iloc")
            and not result.index.is_monotonic_increasing
        ):
            raise ValueError(f"{self.text!r} reorders the rows. It must give each row's value in its place.")
        out: Value
        if isinstance(result, Marked):
            out, size = result, len(result.column.values)
        elif is_frame(result) or np.ndim(result) == 2:
            if is_frame(result):
                labels, values = list(result), np.array([np.asarray(result[k], float) for k in result]).T
            else:
                values = np.asarray(result, float)
                labels = getattr(about, "column_names", None) or list(range(values.shape[1]))
            out = Columns(values, tuple(map(str, labels)), getattr(about, "spans_intercept", False))
            size = len(values)
        else:
            out = read_column(np.full(n, result) if is_scalar(result) else result, self.text)
            size = len(out.values)
        if size != n:
            raise ValueError(
                f"{self.text!r} gives {size:,} values for {n:,} rows. It must give one for each row."
            )
        return out


def _is_summary(result: Any, n: int) -> bool:
    """Whether a result is one value, or a vector such as some quantiles that is not one of the `n` rows."""
    if isinstance(result, int | float | str | np.generic | datetime.date | datetime.timedelta):
        return True
    is_array = library(result) in ("numpy", "pandas") and hasattr(type(result), "shape")
    return is_array and result.ndim == 1 and len(result) != n


def _apply_ufunc(function: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc, which would take a further argument for the array to write into. A `log` has a base."""
    if function is np.log and (len(args), list(kwargs)) in ((2, []), (1, ["base"])):
        x, base = *args, *kwargs.values()
        if is_scalar(base) and base in (2, 10):  # as in R, their powers have exactly whole logarithms
            return np.log2(x) if base == 2 else np.log10(x)
        return np.log(x) / np.log(base)
    if len(args) > function.nin or kwargs.keys() & {"out", "where", "base"}:
        if function.nin == 1:
            raise ValueError(f"{function.__name__} takes one argument. For a base, write log(x, base).")
        raise ValueError(f"{function.__name__} takes {function.nin} arguments. Nest calls to combine more.")
    return function(*args, **kwargs)
