"""The `data` of a user's own loglik: any pytree, whose longest arrays hold the rows."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxcat.frames.arrays import SMALL, scan
from jaxcat.frames.columns import library, read_column
from jaxcat.frames.source import Source, is_frame
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.placement import is_worth_moving, resident


def _numbers(column: Any, label: str) -> Array:
    if column.kind not in ("number", "boolean"):
        return column.array()
    if column.missing is None:
        return column.values
    return np.where(column.missing, np.nan, column.numbers(label))


def _is_list_of_numbers(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(x, int | float) or _is_list_of_numbers(x) for x in value)
    )


def _plain(leaf: Any) -> Any:
    """A frame as a dict of arrays, and a Series or a list of numbers as an array."""
    if _is_list_of_numbers(leaf):
        return np.array(leaf)
    if library(leaf) not in ("pandas", "polars", "pyarrow"):
        return leaf
    if is_frame(leaf):
        source = Source(leaf)
        return {name: _numbers(source.read(name), name) for name in source.keys}
    return _numbers(read_column(leaf, "data"), "data")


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
    """

    def __init__(self, data: PyTree, eager: bool) -> None:
        paths, self.tree = jax.tree.flatten_with_path(jax.tree.map(_plain, data, is_leaf=_is_list_of_numbers))
        self.leaves = [leaf for _, leaf in paths]
        arrays = [
            i
            for i, x in enumerate(self.leaves)
            if isinstance(x, np.ndarray | jax.Array) and x.dtype.kind in "fiub"
        ]
        for i in arrays if eager else ():
            self.leaves[i] = _widened(self.leaves[i])
        self.lengths = {i: len(self.leaves[i]) for i in arrays if self.leaves[i].ndim}
        self.n_rows = max(self.lengths.values(), default=None)
        self.positions = [i for i, length in self.lengths.items() if length == self.n_rows]
        self.keys = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        self.labels = ["data" + jax.tree_util.keystr(path) for path, _ in paths]
        self.rows = tuple(self.leaves[i] for i in self.positions)
        self._large = [x for x in self.rows if eager and isinstance(x, np.ndarray) and x.size > SMALL]
        self._fingerprint = self._scan()
        if self.n_rows == 0:
            raise ValueError("The data has no rows. Check the filter or the file that it came from.")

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
