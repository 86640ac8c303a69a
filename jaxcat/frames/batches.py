"""Sources of data that are larger than memory, read one batch of rows at a time."""

import math
import mmap
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxcat.frames.columns import library, native
from jaxcat.frames.parquet import find_parts

_ROWS, _NUMBERS = 1 << 17, 1 << 22  # the most in a batch, by default
_QUIET = 2.0  # seconds of reading before a progress bar appears


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _arrays(data: Any) -> tuple[list[Any], Any, int]:
    """The leaves of data that can be sliced, their structure, and the number of rows."""
    leaves, tree = jax.tree.flatten(data, is_leaf=lambda x: isinstance(x, list))
    return leaves, tree, max(map(_length, leaves), default=0)


def _length(leaf: Any) -> int:
    return len(leaf) if isinstance(leaf, list) else (getattr(leaf, "shape", None) or (0,))[0]


def _release(leaf: Any) -> None:
    """Give back the pages of a memory map, which would otherwise count as the process's own memory."""
    if isinstance(leaf, np.memmap) and leaf.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(leaf, np.ndarray):
            leaf = leaf.base
        if isinstance(leaf, mmap.mmap):
            leaf.madvise(mmap.MADV_DONTNEED)


class Batches:
    """The batches of a source, as often as they are asked for. See `jaxcat.stream` for the kinds of source.

    `columns`, once it is set, names all that need be read from a file. `current` has the positions, within
    the pass, of the rows that were read last.
    """

    def __init__(self, source: Any, size: int | None = None, progress: bool = True) -> None:
        if size is not None and (not isinstance(size, int | np.integer) or size < 1):
            raise ValueError(f"The size of a batch is a number of rows, 1 or more, not {size!r}.")
        if isinstance(source, Iterator) or hasattr(source, "read_next_batch"):
            raise TypeError(
                f"A {type(source).__name__} can be read only once, and a fit needs several passes. Pass a "
                "function that returns a new one, as in `lambda: batches()`."
            )
        source = native(source)
        paths = source if isinstance(source, list) else [source]
        self.paths = list(map(os.path.abspath, paths)) if all(map(_is_path, paths)) else []
        self.files = find_parts(paths) if self.paths else None
        self.source, self.size, self.progress = None if self.files else source, size, progress
        self.sliced = isinstance(source, tuple | Mapping) or hasattr(type(source), "shape")
        self.columns: list[str] | None = None
        self.n_rows = _arrays(source)[2] if self.sliced else None
        self.passes, self._spent, self.current = 0, 0.0, slice(0)

    @contextmanager
    def reading(self, columns: list[str] | None) -> Iterator[None]:
        """Inside, these `columns` are read from a file, or all of them."""
        before, self.columns = self.columns, columns
        try:
            yield
        finally:
            self.columns = before

    def _slices(self, rng: np.random.Generator | None) -> Iterator[Any]:
        leaves, tree, n = _arrays(self.source)
        leaves = [np.asarray(x) if isinstance(x, jax.Array) and len(x.devices()) > 1 else x for x in leaves]
        width = sum(math.prod(getattr(leaf, "shape", ())[1:]) for leaf in leaves)
        size = self.size or int(np.clip(_NUMBERS // max(width, 1), 64, _ROWS))
        starts = range(0, n, size)
        for start in starts if rng is None else rng.permutation(starts).tolist():
            rows = slice(start, start + size)
            yield tree.unflatten(getattr(x, "iloc", x)[rows] if _length(x) == n else x for x in leaves)
            for leaf in leaves:
                _release(leaf)

    def _scan(self, source: Any) -> Iterable[Any]:
        size, kind = self.size or _ROWS, library(source)
        if kind == "polars":
            return source.select(self.columns or "*").collect_batches(chunk_size=size)
        if kind == "pyarrow" and hasattr(source, "iter_batches"):
            return source.iter_batches(size, columns=self.columns)
        if kind == "pyarrow":
            ahead = {"batch_readahead": 1, "fragment_readahead": 1}
            return source.to_batches(columns=self.columns, batch_size=size, **ahead)
        batches = source if isinstance(source, Iterable) else source() if callable(source) else None
        if not isinstance(batches, Iterable):
            raise TypeError(
                "The source must be arrays, a Parquet path, a list of batches, or a function that returns "
                f"the batches, not {type(source).__name__}."
            )
        return batches

    def _read(self, rng: np.random.Generator | None) -> Iterator[Any]:
        if self.files is None:
            yield from self._slices(rng) if self.sliced else self._scan(self.source)
        else:
            for file in self.files:
                yield from file.batches(self.size or _ROWS, self.columns)

    def first(self) -> Any:
        """The first batch that has rows."""
        for batch in self._read(None):
            if _arrays(batch)[2]:
                return batch
        raise ValueError("The source has no rows. Check the filter or the file that it came from.")

    def read(self, rng: np.random.Generator | None = None) -> Iterator[Any]:
        """One pass. With `rng`, the batches of arrays come in a random order."""
        from tqdm.auto import tqdm

        self.passes, start, seen = self.passes + 1, time.perf_counter(), 0
        look = {"unit": " rows", "unit_scale": True, "leave": False, "delay": max(_QUIET - self._spent, 0.2)}
        with tqdm(desc=f"Pass {self.passes}", total=self.n_rows, disable=not self.progress, **look) as bar:
            for batch in self._read(rng):
                if n := _arrays(batch)[2]:
                    self.current = slice(seen, seen + n)
                    yield batch
                    seen += n
                    bar.update(n)
        self.n_rows, self._spent = seen, self._spent + time.perf_counter() - start
