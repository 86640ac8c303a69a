"""Python expressions over columns, which remember what they learnt from the rows of the fit."""

import ast
import builtins
import copy
import functools
import importlib
import os
import pickle
import re
import sys
from dataclasses import dataclass, replace
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxcat.frames.columns import Column, library, read_column
from jaxcat.frames.formula import QUOTED
from jaxcat.frames.source import Source, is_frame, is_scalar

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RESERVED = {"C", "I", "contr", "Treatment", "Sum", "Poly", "Helmert", "Diff"}
_ABSENT: Any = object()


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


def _mark(data: Any, contrasts: Any = None, *, levels: Any = None) -> Marked:
    return Marked(data if isinstance(data, Column) else read_column(data, "C()"), contrasts, levels)


@functools.cache
def _transforms() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    more = {name: getattr(np, name) for name in ("sqrt", "log1p", "expm1", "sin", "cos")}
    # `lag` would not survive the dropping of rows, and the others need formulaic's own encoder.
    usable = {name: f for name, f in TRANSFORMS.items() if name not in ("lag", "hashed", "Q")}
    return {**usable, **more, "C": _mark, "factor": _mark}


def _callers(name: str) -> Any:
    """The value of `name` in the nearest calling frame outside jaxcat."""
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_locals.get(name, frame.f_globals.get(name, _ABSENT))


class _Compiled(NamedTuple):
    code: CodeType
    names: dict[str, tuple[str, bool]]  # each name in the code -> the caller's name, and whether it is called
    whole: str | None  # the name that is the whole expression
    marked: str | None  # the name in the code that `C()` takes directly


@functools.lru_cache(maxsize=1024)
def _compile(text: str) -> _Compiled:
    """Rename every name, so that a column cannot hide a function, and route each call through `_call`."""
    quoted: dict[str, str] = {}
    parts = QUOTED.split(text)
    for i, part in enumerate(parts):
        if i % 2 == 0:
            parts[i] = re.sub(r"\^(?=[\s(-]*\.?\d)", "**", part)
        elif part[0] == "`":
            parts[i] = f" _quoted{i} "
            quoted[f"_quoted{i}"] = part[1:-1]
    source = "".join(parts).strip()
    tree = ast.parse(f"({source.strip('{}') if source[:1] == '{' else source})", mode="eval")
    bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    bound |= {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    aliases: dict[tuple[str, bool], str] = {}

    def alias(name: str, called: bool) -> ast.Name:
        return ast.Name(aliases.setdefault((quoted.get(name, name), called), f"_{len(aliases)}"), ast.Load())

    class Rewrite(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name, called: bool = False) -> ast.Name:
            return node if node.id in bound else alias(node.id, called)

        def visit_Call(self, node: Any) -> ast.expr:
            if getattr(node.func, "id", "") == "Q" and node.args and isinstance(node.args[0], ast.Constant):
                return alias(str(node.args[0].value), False)
            named = isinstance(node.func, ast.Name)
            function = self.visit_Name(node.func, True) if named else self.visit(node.func)
            # A call in a loop has no single result to remember.
            place = ast.Constant(None if bound else (node.col_offset, node.end_col_offset))  # type: ignore[arg-type]
            args = [place, function, *map(self.visit, node.args)]
            return ast.Call(ast.Name("_call", ast.Load()), args, [self.visit(k) for k in node.keywords])

    is_marked = isinstance(tree.body, ast.Call) and getattr(tree.body.func, "id", "") in ("C", "factor")
    tree = ast.fix_missing_locations(Rewrite().visit(tree))
    names, body = {new: old for old, new in aliases.items()}, tree.body
    marked = getattr(body.args[2], "id", None) if is_marked and len(body.args) > 2 else None
    if sum(isinstance(node, ast.Name) and node.id == marked for node in ast.walk(tree)) > 1:
        marked = None
    whole = names[body.id][0] if isinstance(body, ast.Name) else None
    return _Compiled(compile(tree, "<formula>", "eval"), names, whole, marked)


def _quote_dotted(text: str, source: Source) -> str:
    """Quote columns such as `Sepal.Length`, which Python would read as attributes."""
    parts = QUOTED.split(text)
    for i in range(0, len(parts), 2):
        parts[i] = re.sub(
            r"[^\W\d]\w*(\.\w+)+", lambda m: f"`{m[0]}`" if m[0] in source.keys else m[0], parts[i]
        )
    return "".join(parts)


class Expression:
    """A column's name, or Python code over columns and the caller's own functions and variables.

    The columns that it uses are read into `store`. A caller's variable with a value for each row counts as one.
    """

    def __init__(self, text: str, source: Source, store: dict[str, Column], is_name: bool = False) -> None:
        self.text = self.code = text
        self.columns: dict[str, str] = {}  # name in the code -> column
        self.captured: dict[str, Any] = {}
        self.state: dict[Any, Any] = {}
        self.fitted = False
        self.name: str | None = text if is_name or text in source.keys else None
        """The column, if the expression is nothing more."""
        if self.name is None:
            self.code = _quote_dotted(text, source) if "." in text else text
            try:
                self.name = _compile(self.code).whole
            except SyntaxError:
                raise source.absent(text) from None
        if self.name is not None:
            self.name = self._column(self.name, source, store)
            if self.name is None:
                raise source.absent(text.strip("`"))
            self.columns = {"": self.name}
            return
        for alias, (name, called) in _compile(self.code).names.items():
            if not called and (column := self._column(name, source, store)) is not None:
                self.columns[alias] = column
            else:
                self._capture(alias, name, called, source)

    @staticmethod
    def _column(name: str, source: Source, store: dict[str, Column]) -> str | None:
        if (found := source.find(name)) is not None:
            if found not in store:
                store[found] = source.read(found)
            return found
        value = _ABSENT if name in _RESERVED else _callers(name)
        if is_scalar(value) or isinstance(value, dict | type | set) or hasattr(type(value), "collect"):
            return None
        if len(value) != (source.count() if source.data is not None else source.n or len(value)):
            return None
        if is_frame(value) or np.ndim(value) > 1:
            raise ValueError(
                f"The formula uses {name!r}, a whole table from outside the data. Put the columns that you need "
                "in the data, and name them directly."
            )
        store[name] = source.given(value, name)
        return name

    def _capture(self, alias: str, name: str, called: bool, source: Source) -> None:
        value = _ABSENT if name in _RESERVED else _callers(name)
        if name in _transforms():
            unfit = str(getattr(value, "__module__", "")).partition(".")[0] in ("math", "patsy", "formulaic")
            if value is _ABSENT or unfit or (called and not callable(value)):
                return
        if value is not _ABSENT and (callable(value) or not called):
            self.captured[alias] = (
                copy.deepcopy(value) if isinstance(value, list | dict | np.ndarray) else value
            )
        elif not hasattr(builtins, name) or not (called or name in ("int", "float", "str", "bool")):
            if called:
                raise ValueError(f"{self.text!r} calls {name!r}, which is not defined. Define or import it.")
            raise source.absent(name)

    @property
    def factor_column(self) -> str | None:
        """The column that the expression is, with or without `C()` around it."""
        return self.name or self.columns.get(_compile(self.code).marked or "")

    @property
    def may_mix_rows(self) -> bool:
        """Whether it calls anything that could make one row's result depend on the others."""
        return self.name is None and (bool(self.captured) or "." in self.code or "[" in self.code)

    def evaluate(self, columns: dict[str, Column], n: int) -> Column | Columns | Marked:
        """The value in the `n` rows of `columns`. The first evaluation fixes the state."""
        if self.name is not None:
            return columns[self.name]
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
            return f"column {text[0]!r} holds text or categories. If it is meant as numbers, convert it. ({error})"
        return str(error)

    def _run(self, columns: dict[str, Column], n: int, as_float: bool) -> Any:
        def call(place: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if getattr(function, "__is_stateful_transform__", False):
                state = self.state.setdefault(place, {})
                return function(*args, **kwargs, _state=state)
            if self.fitted and place in self.state:
                return self.state[place]
            result = function(*args, **kwargs)
            # A summary such as x.mean() keeps the value that it had in the fit.
            if not self.fitted and place is not None and _is_summary(result, n):
                self.state[place] = result
            return result

        compiled, scope = _compile(self.code), {"_call": call}
        for alias, (name, _) in compiled.names.items():
            value: Any
            if alias in self.columns:
                value = columns[self.columns[alias]]
                if as_float and value.kind == "number":
                    value = replace(value, values=value.numbers(name))
                value = value if alias == compiled.marked else value.series(name)
            elif isinstance(value := self.captured.get(alias, _ABSENT), _Lost):
                raise ValueError(f"{name!r} could not be pickled with the fit. Define it in a module.")
            elif value is _ABSENT:
                value = _transforms().get(name) or getattr(builtins, name)
            scope[alias] = value
        return eval(compiled.code, scope)

    def _read(self, result: Any, n: int) -> Column | Columns | Marked:
        about = getattr(result, "__formulaic_metadata__", None)
        result = result if about is None else result.__wrapped__
        if library(result) == "pandas" and hasattr(result, "iloc") and len(result) == n:
            if not result.index.is_monotonic_increasing:
                raise ValueError(
                    f"{self.text!r} reorders the rows. It must give each row's value in its place."
                )
        out: Column | Columns | Marked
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

    def __getstate__(self) -> dict[str, Any]:
        return {
            **self.__dict__,
            "captured": {name: _portable(value) for name, value in self.captured.items()},
        }


def _is_summary(result: Any, n: int) -> bool:
    if isinstance(result, int | float | str | np.generic) or type(result).__name__ in (
        "Timestamp",
        "Timedelta",
    ):
        return True
    return library(result) in ("numpy", "pandas") and np.ndim(result) == 1 and len(result) != n


def undefined(value: Column | Columns | Marked) -> np.ndarray | None:
    """The rows in which a value is missing or infinite, if there are any."""
    value = value.column if isinstance(value, Marked) else value
    if isinstance(value, Column) and value.finite:
        return value.missing
    bad = ~np.isfinite(value.values)
    return (bad if bad.ndim == 1 else bad.any(axis=1)) if bad.any() else None


class _Lost:
    """Stands in for a caller's object that could not be pickled. Only new rows need it."""


@dataclass
class _Import:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


def _portable(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return _Import(value.__name__)
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _Lost()
    return value
