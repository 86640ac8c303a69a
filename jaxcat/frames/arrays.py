"""A matrix that is used as given. A large dense one is not copied, and a sparse one stays sparse."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcat.engine import sparse
from jaxcat.engine.design import Block
from jaxcat.errors import listed
from jaxcat.frames.columns import Column, as_array, infinite_error, library, native, read_column
from jaxcat.frames.design import Design
from jaxcat.frames.rows import index_of
from jaxcat.frames.source import Source, is_frame
from jaxcat.runtime.backend import HOST
from jaxcat.runtime.chunks import CHUNK, chunks_of, even_chunks, map_chunks
from jaxcat.runtime.placement import resident
from jaxcat.runtime.precision import float64
from jaxcat.runtime.threads import serial_blas

SMALL = 1 << 17
"""A matrix of up to this many values is copied."""


@functools.cache
def _probe() -> np.ndarray:
    return np.random.default_rng(0).uniform(1, 2, 4 * CHUNK)


@functools.lru_cache(maxsize=64)
def _default_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(width))


@functools.lru_cache(maxsize=64)
def _terms(names: tuple[str, ...]) -> tuple[dict[str, tuple[int, ...]], dict[str, frozenset[str]]]:
    factors = {name: frozenset(() if name == "Intercept" else [name]) for name in names}
    return {name: (j,) for j, name in enumerate(names)}, factors


def _stack(columns: dict[str, Column]) -> np.ndarray:
    """Columns of any numeric type as a matrix, with NaN for missing values."""
    out = np.empty((0, 0))
    for j, (name, column) in enumerate(columns.items()):
        if j == 0:
            out = np.empty((len(column.values), len(columns)), order="F")
        out[:, j] = column.with_nan(name)
    return out


def _columns_for(like: "Matrix", source: Source) -> tuple[str, ...]:
    """The columns of a new frame that stand for those of the fit, in their order.

    A matrix without names has only its positions to match: `x0`, `x1`, ... or `0`, `1`, ...
    """
    if like.named:
        return like.names
    numbers = tuple(map(str, range(len(like.names))))
    for names in (like.names, numbers):
        if source.keys.keys() >= set(names):
            return names
    return tuple(source.keys)


def _from_frame(source: Source, like: "Matrix | None") -> tuple[np.ndarray, tuple[str, ...]]:
    frame = source.data
    names = tuple(source.keys) if like is None else _columns_for(like, source)
    plain = library(frame) == "pandas" and not source.repeated and names == tuple(source.keys)
    if plain and all(dtype == np.float64 for dtype in frame.dtypes):
        return frame.to_numpy(), names
    return _stack({name: source.read(name) for name in names}), names


def _from_array(x: Any, label: str) -> Any:
    if type(x) is np.ndarray and x.ndim == 2 and x.dtype.kind == "f":
        return x
    if sparse.is_sparse(x) and x.ndim < 3:
        if x.dtype.kind not in "fiub":
            raise ValueError(f"{label!r} must hold real numbers, but its type is {x.dtype}.")
        return sparse.by_rows(x.reshape(-1, 1) if x.ndim == 1 else x)
    if isinstance(x, jax.core.Tracer):
        raise TypeError(f"{label!r} is being traced by JAX. Inside jit, vmap or grad, use jaxcat.mle.")
    if isinstance(x, jax.Array) and [device.platform for device in x.devices()] != ["cpu"]:
        with float64():
            x = resident(x)
            x = x[:, None] if x.ndim == 1 else x
    elif library(x) in ("pandas", "polars", "pyarrow"):
        return _stack({label: read_column(x, label)})
    else:
        x = as_array(x)
        x = x[:, None] if x.ndim == 1 else x
        if x.ndim == 2 and x.size and (type(x) is not np.ndarray or x.dtype.kind not in "fiub"):
            x = _stack({f"x{j}": read_column(column, f"x{j}") for j, column in enumerate(x.T)})
    if x.ndim != 2:
        raise ValueError(f"{label!r} must be a matrix of rows by columns, but has the shape {x.shape}.")
    return x


def _is_labelled_row(given: Any, like: "Matrix") -> bool:
    """Whether `given` is a pandas Series with the names of columns as its index, as `frame.iloc[0]` is."""
    index = index_of(given)
    if index is None or given.ndim != 1:
        return False
    if len(like.names) == 1:
        return index.tolist() == list(like.names)
    return index.dtype.kind != "i" or (like.named and set(map(str, index)) == set(like.names))


class Matrix:
    """The caller's `X`, its column names, and the rows in which it has missing values.

    By `given_id` a stored fit tells which argument of its call this was.
    """

    values: Any
    constants: list[int]

    def __init__(self, given: Any, label: str, source: Source, like: "Matrix | None" = None) -> None:
        self.given_id, given = id(given), native(given)
        if like is not None and _is_labelled_row(given, like):
            given = given.to_frame().T
        self.label, self.named = label, is_frame(given)
        if self.named:
            x, names = _from_frame(given := Source(given), like)
        else:
            x = _from_array(given, label)
            if like is not None and np.ndim(given) == 1 and x.shape[0] == len(like.names):
                x, given = _from_array(x.T, label), None  # one new row
            if like is None and x.shape[0] != source.n == x.shape[1]:
                raise ValueError(
                    f"{label!r} has {x.shape[0]:,} rows and {x.shape[1]:,} columns, but the response has "
                    f"{source.n:,} rows. Is it transposed? It must be rows by columns."
                )
            names = _default_names(x.shape[1])
        if like is not None and len(names) != len(like.names):
            raise ValueError(
                f"The new {label!r} has {len(names)} columns, but the fit had {len(like.names)}."
            )
        source.admit(given, x.shape[0], label)
        self.names: tuple[str, ...] = names if like is None else like.names
        self.missing: np.ndarray | None = None
        self.infinite: np.ndarray | None = None
        self.fingerprint: np.ndarray | None = None
        if sparse.is_sparse(x):
            self.values, finite, self.constants = x, bool(np.isfinite(x.data).all()), _constants(x)
        elif not isinstance(x, np.ndarray):
            self.values = x
            with float64():
                finite, self.constants = bool(jax.numpy.isfinite(x).all()), _constants(x)
        elif x.size <= SMALL:
            self.values = np.array(x, float)
            finite, self.constants = bool(np.isfinite(self.values).all()), _constants(self.values)
        else:
            self.values = x if len(x) > 4 * CHUNK else x.astype(float, copy=False)  # sweeps convert by chunk
            fingerprint, finite, self.constants = scan(self.values)
            self.fingerprint = fingerprint if self.values is x else None
        if not finite:
            self.missing, self.infinite = self._rows_where("isnan"), self._rows_where("isinf")

    def _rows_where(self, test: str) -> np.ndarray | None:
        x = self.values
        if sparse.is_sparse(x):
            rows = sparse.entry_rows(x)[getattr(np, test)(x.data)]
            return np.isin(np.arange(x.shape[0]), rows) if len(rows) else None
        function = getattr(x.__array_namespace__(), test)
        chunks = chunks_of(len(x), CHUNK if isinstance(x, np.ndarray) else len(x))
        found = np.concatenate(list(map_chunks(lambda rows: function(x[rows]).any(axis=1), chunks)))
        return found if found.any() else None

    def design(self, kept: np.ndarray | None) -> Design:
        x, constants = self.values, self.constants
        if kept is not None:
            with float64():
                x = x[kept]
                constants = _constants(x)
        if self.infinite is not None and (self.infinite if kept is None else self.infinite[kept]).any():
            counts = np.bincount(x.indices[np.isinf(x.data)]) if sparse.is_sparse(x) else np.isinf(x).sum(0)
            raise infinite_error(self.names[np.argmax(counts > 0)], counts[counts > 0][0])
        constant = None
        if constants:
            constant = np.zeros(len(self.names))
            constant[constants[0]] = 1 / x[0, constants[0]].item()
        terms, factors = _terms(self.names)
        blocks = ((Block(x), np.arange(len(self.names))),) if self.names else ()
        return Design(self.names, terms, factors, blocks, x.shape[0], constant, dict.fromkeys(self.names))

    def check_unchanged(self) -> None:
        if self.fingerprint is not None and scan(self.values)[0].tobytes() != self.fingerprint.tobytes():
            raise RuntimeError(
                f"The matrix given for {self.label!r} has changed since the fit, which refers to it and "
                "holds no copy. Fit again, or pass a copy if you mean to change it."
            )


@dataclass(frozen=True, eq=False)
class ResponseMatrix:
    """Several responses as rows by columns of float64, with NaN where one is missing.

    `names` are the labels of the columns, or else their positions. `index` is a pandas index or None.
    """

    values: np.ndarray
    names: list[Any]
    index: Any


def read_response_matrix(responses: Any, data: Any = None) -> ResponseMatrix:
    """Read a matrix, a frame, a dict of columns, or a list of the names of columns of `data`.

    >>> read_response_matrix(["b"], {"a": [1, 2], "b": [None, 3]}).values.tolist()
    [[nan], [3.0]]
    """
    by_name = isinstance(responses, list | tuple) and all(isinstance(name, str) for name in responses)
    if by_name or is_frame(responses):
        source = Source(data if by_name else responses)
        keys = list(responses if by_name else source.keys)
        if repeated := {key for key in keys if keys.count(key) > 1} if by_name else ():
            raise ValueError(f"The responses repeat {listed(map(repr, sorted(repeated)))}. Name each once.")
        values = _stack({key: source.read(key) for key in keys})
        found = ResponseMatrix(values, [source.keys[key] for key in keys], source.index)
    elif np.ndim(responses) == 2:
        values = np.array(Block(_from_array(responses, "responses")).dense(np.shape(responses)[0]))
        found = ResponseMatrix(values, list(range(values.shape[1])), None)
    else:
        found = ResponseMatrix(np.empty(0), [], None)
    if not found.values.size:
        raise ValueError(
            f"The responses have shape {np.shape(responses)}. Give a matrix with a row for each observation "
            "and a column for each response, or the distinct names of columns of `data`."
        )
    if (infinite := np.isinf(found.values).sum(axis=0)).any():
        raise infinite_error(found.names[np.argmax(infinite > 0)], infinite[infinite > 0][0])
    return found


def _constants(x: Any) -> list[int]:
    """The columns that hold one value other than zero."""
    if sparse.is_sparse(x):
        return sparse.constant_columns(x)
    if not len(x):
        return []
    ends = enumerate(zip(x[0].tolist(), x[-1].tolist(), strict=True))
    return [j for j, (first, last) in ends if first == last != 0 and not (x[:, j] != first).any()]


def scan(x: np.ndarray) -> tuple[np.ndarray, bool, list[int]]:
    """In one read: random sums of each chunk's columns, whether all is finite, and the constant columns."""
    probe = _probe()

    def read(rows: slice) -> tuple[Any, bool, float]:
        chunk = x[rows]
        sums = HOST.times_rows(probe[None, : len(chunk)], chunk)[0]
        if not (finite := bool(np.isfinite(sums).all())):
            sums = probe[: len(chunk)] @ np.nan_to_num(chunk, nan=np.pi, posinf=np.e, neginf=-np.e)
        return sums, finite, probe[: len(chunk)].sum()

    chunks = even_chunks(len(x), len(probe), 1 + (x.size >> 19))
    with serial_blas():  # the sums must not depend on the number of threads
        sums, finite, totals = map(np.array, zip(*map_chunks(read, chunks), strict=True))
    # A column that is constant on a spread of rows is so throughout if its random means say the same.
    maybe, means = _constants(x[:: max(len(x) // 256, 1)]), sums / totals[:, None]
    return sums, bool(finite.all()), [j for j in maybe if np.allclose(means[:, j], float(x[0, j]), 1e-12, 0)]
