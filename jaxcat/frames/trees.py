"""The `data` of a user's own loglik: any pytree, whose longest arrays hold the rows."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxcat.engine.sparse import is_sparse
from jaxcat.frames.arrays import SMALL, scan
from jaxcat.frames.columns import Column, library, native, read_column
from jaxcat.frames.rows import check_index, index_of
from jaxcat.frames.source import Source, is_frame
from jaxcat.frames.weights import Weighting
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.placement import is_worth_moving, resident


def _array(column: Column, label: str) -> Array:
    """Numbers with NaN where they are missing, or else an array of the column's labels or times."""
    if column.levels is not None and all(isinstance(level, int | float) for level in column.levels):
        column = read_column(column.array(), label)
    if column.kind not in ("number", "boolean"):
        return column.array()
    return column.values if column.missing is None else column.with_nan(label)


def _is_list_of_numbers(value: Any) -> bool:
    """Whether it is a list, or a list of lists, of numbers and of None for those that are missing."""
    return (
        isinstance(value, list)
        and any(x is not None for x in value)
        and all(x is None or isinstance(x, int | float) or _is_list_of_numbers(x) for x in value)
    )


def _is_tabular(value: Any) -> bool:
    return library(native(value)) in ("pandas", "polars", "pyarrow")


def _plain(leaf: Any) -> Any:
    """A frame as a dict of arrays, and a Series or a list of numbers as an array."""
    if is_sparse(leaf):
        raise TypeError(
            "The data hold a SciPy sparse matrix, which JAX cannot trace. Pass it as the X of a regression, "
            "as in jc.glm(y, X) or jc.Regression(row).fit(y, X), or pass its .toarray()."
        )
    if _is_list_of_numbers(leaf):
        array = np.array(leaf)
        return array.astype(float) if array.dtype == object else array
    if not _is_tabular(leaf):
        return leaf
    if is_frame(leaf):
        source = Source(leaf)
        return {name: _array(source.read(name), name) for name in source.keys}
    return _array(read_column(leaf, "data"), "data")


def _label(path: Any) -> str:
    return "data" + jax.tree_util.keystr(path)


def _widened(leaf: Array) -> Array:
    """In 64 bits, since JAX takes functions of narrower numbers in float32. A small array is copied."""
    dtype = {"f": np.float64, "i": np.int64, "u": np.int64}.get(leaf.dtype.kind, leaf.dtype)
    if isinstance(leaf, jax.Array) and [device.platform for device in leaf.devices()] != ["cpu"]:
        return resident(leaf).astype(dtype)
    if is_worth_moving(leaf.size):
        return resident(np.asarray(leaf, dtype))
    return np.array(leaf, dtype, copy=True if leaf.size <= SMALL else None).view()


class DataTree:
    """Splits `data` into the arrays with one entry a row, and the rest, which never changes.

    Eager data are widened to 64 bits. Large arrays are referred to, and `check_unchanged` guards them.
    All pandas objects with one entry a row must share their `index`.

    A masked value becomes NaN. But a comparison takes NaN for False, and whole numbers would become floats,
    which cannot index. So for a caller that `drops_rows`, a masked vector is filled with one of its own
    values instead, and `filled` has the rows of each, by its key, that must not be used.
    """

    def __init__(self, data: PyTree, eager: bool, drops_rows: bool = False) -> None:
        given, outer = jax.tree.flatten_with_path(data, is_leaf=_is_list_of_numbers)
        plain = jax.tree.unflatten(outer, [_plain(leaf) for _, leaf in given])
        paths, self.tree = jax.tree.flatten_with_path(plain)
        self.leaves = [leaf for _, leaf in paths]
        arrays = [
            i
            for i, x in enumerate(self.leaves)
            if isinstance(x, np.ndarray | jax.Array) and x.dtype.kind in "fiub"
        ]
        self.lengths = {i: len(self.leaves[i]) for i in arrays if self.leaves[i].ndim}
        self.n_rows = max(self.lengths.values(), default=None)
        self.positions = [i for i, length in self.lengths.items() if length == self.n_rows]
        self.keys = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        self.labels = [_label(path) for path, _ in paths]
        self.index = self._shared_index(given)
        self.filled: dict[str, np.ndarray] = {}
        for i in arrays:
            if isinstance(self.leaves[i], np.ma.MaskedArray):
                self.leaves[i] = self._unmasked(i, drops_rows)
            if eager:
                self.leaves[i] = _widened(self.leaves[i])
        self.rows = tuple(self.leaves[i] for i in self.positions)
        self._large = [x for x in self.rows if eager and isinstance(x, np.ndarray) and x.size > SMALL]
        self._fingerprint = self._scan()
        if self.n_rows == 0:
            raise ValueError("The data has no rows. Check the filter or the file that it came from.")

    def _shared_index(self, given: list[tuple[Any, Any]]) -> Any:
        source = Source()
        for path, leaf in given:
            if index_of(leaf) is not None and len(leaf) == self.n_rows:
                source.admit(leaf, len(leaf), _label(path))
        return source.index

    def _unmasked(self, position: int, drops_rows: bool) -> np.ndarray:
        leaf = self.leaves[position]
        if not np.ma.is_masked(leaf):
            return np.asarray(leaf)
        if drops_rows and leaf.shape == (self.n_rows,):
            self.filled[self.keys[position]] = np.array(leaf.mask)
            return leaf.filled(next(iter(leaf.compressed()), 0))
        return leaf.astype(float).filled(np.nan)

    def filled_rows(self, ignored: str | None = None) -> np.ndarray:
        """The rows in which a masked value was filled in, in any entry but the one `ignored`."""
        masks = [mask for key, mask in self.filled.items() if key != ignored]
        return np.any(masks, axis=0) if masks else np.zeros(self.n_rows or 0, bool)

    def weights(self, given: Any) -> Array:
        """Weights from the key of an entry or from values, with NaN where they are missing.

        JAX arrays and None come back as they are.
        """
        given = Weighting.of(given).given
        if isinstance(given, str):
            return self.rows[self.response(given)]
        check_index(index_of(given), "weights", self.index)
        if isinstance(given, np.ma.MaskedArray) or _is_tabular(given):
            return read_column(given, "weights").with_nan("weights")
        return given

    def as_new_rows_of(self, fitted: "DataTree") -> PyTree:
        """`data`, with its dates and durations in the units that the `fitted` data have."""
        units = {
            key: leaf.dtype
            for key, leaf in zip(fitted.keys, fitted.leaves, strict=True)
            if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "Mm"
        }
        pairs = zip(self.keys, self.leaves, strict=True)
        return jax.tree.unflatten(self.tree, [np.asarray(x, units[k]) if k in units else x for k, x in pairs])

    def _scan(self) -> list[bytes]:
        return [scan(x.reshape(len(x), -1))[0].tobytes() for x in self._large]

    def check_unchanged(self) -> None:
        if self._scan() != self._fingerprint:
            raise RuntimeError(
                "An array in `data` has changed since the fit, which refers to it and holds no copy. "
                "Fit again, or pass a copy if you mean to change it."
            )

    def join(self, rows: Sequence[Array]) -> PyTree:
        """`data` with other rows."""
        given = dict(zip(self.positions, rows, strict=True))
        return jax.tree.unflatten(self.tree, [given.get(i, leaf) for i, leaf in enumerate(self.leaves)])

    def with_rows(self, rows: Sequence[Array]) -> Self:
        """The same tree with any number of other rows."""
        tree = copy.copy(self)
        tree.rows, tree.n_rows = tuple(rows), len(rows[0])
        tree.lengths = self.lengths | dict.fromkeys(self.positions, len(rows[0]))
        return tree

    def describe_lengths(self) -> str:
        return ", ".join(f"{self.labels[i]} has {length:,}" for i, length in self.lengths.items())

    def response(self, key: str | int | None) -> int:
        """Which of `rows` is the response: the one named, or "y", or the only one with a single axis."""
        keys = [self.keys[i] for i in self.positions]
        vectors = [j for j, leaf in enumerate(self.rows) if leaf.ndim == 1 or len(keys) == 1]
        if str("y" if key is None else key) in keys:
            return keys.index(str("y" if key is None else key))
        if key is None and len(vectors) == 1:
            return vectors[0]
        raise ValueError(f"Say which entry of `data` is the response, with response= and one of {keys}.")
