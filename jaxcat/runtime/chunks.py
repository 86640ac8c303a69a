"""Run a function over chunks of rows: on threads on the host, in a `scan` under a trace."""

import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from threadpoolctl import ThreadpoolController

from jaxcat.runtime.backend import RUNS, Array, PyTree
from jaxcat.runtime.placement import host_device

S = TypeVar("S")
T = TypeVar("T")
CHUNK = 8192
_THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
_lock, _thread = threading.Lock(), threading.local()
_blas_users: list[Any] = []


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "jaxcat")


_blas = functools.cache(lambda: ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, since the chunks are the unit of parallel work.

    The setting is process-wide, so of several concurrent fits the first sets it and the last restores it.
    """
    with _lock:
        _blas_users.append([] if _blas_users else [(blas, blas.num_threads) for blas in _blas()])
        for blas, _ in _blas_users[-1]:
            blas.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            for blas, threads in _blas_users.pop():
                blas.set_num_threads(threads)


@contextmanager
def float64() -> Iterator[None]:
    """The setting of all eager work: double precision, NaN as an ordinary value, and the CPU by default."""
    if getattr(_thread, "eager", False) and jax.enable_x64.value:  # entering again would slow small fits
        yield
        return
    with jax.enable_x64(True), np.errstate(all="ignore"), jax.default_device(host_device()):
        _thread.eager = True
        try:
            yield
        finally:
            _thread.eager = False


def jit_in_thread(function: Callable[..., list[Array]], options: dict[str, Any] | None = None) -> Any:
    """`jax.jit` for a function of a chunk, which then runs in the calling thread and in no other.

    The chunks keep all cores busy, so a thread of XLA's would often wait a whole time slice for one.
    JAX hands no program over that has a callback, even one that XLA removes because its result is empty.
    """

    def in_thread(*args: Any) -> list[Array]:
        first, *rest = function(*args)
        nothing = np.zeros(0, first.dtype)
        joined = jnp.concatenate([first.ravel(), jax.pure_callback(lambda: nothing, nothing)])
        return [joined.reshape(first.shape), *rest]

    serial = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return jax.jit(in_thread, compiler_options=serial | (options or {}))


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An empty array that JAX can read in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.__array_interface__["data"][0] % 64)


def chunks_of(n: int, size: int = CHUNK) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, max(n, 1), size)]


def even_chunks(n: int, most: int, threads: int = _THREADS, rounds: int = 1) -> list[slice]:
    """Chunks of about one size, up to `most`, of which each thread gets equally many in each of `rounds`."""
    hands, grain = min(threads, _THREADS) * rounds, math.gcd(most, RUNS) if most > RUNS else 1
    count = hands * math.ceil(n / hands / most)
    ends = sorted({min(grain * -(-n * i // (count * grain)), n) for i in range(count + 1)})
    return list(map(slice, ends, ends[1:]))


def map_chunks(function: Callable[[S], T], chunks: Sequence[S]) -> Iterator[T]:
    """`function` of each chunk, in order, so that sums do not depend on thread timing."""

    def run(chunk: S) -> T:
        with float64():
            return function(chunk)

    alone = len(chunks) < 2 or threading.current_thread().name.startswith("jaxcat")
    own = len(chunks) if alone else int(len(chunks) <= _THREADS + 1)  # waking up costs a short job dearly
    with serial_blas():
        others = () if alone else _pool().map(run, chunks[own:])
        yield from map(run, chunks[:own])
        yield from others


def gather(x: Array, rows: Any) -> Array:
    """`x[rows]`, on threads if that copies much of a matrix."""
    scattered = type(x) is type(rows) is np.ndarray and rows.dtype.kind == "i" and x.ndim == 2
    if not (scattered and x.flags.c_contiguous and len(rows) * x.shape[1] >= 1 << 18):
        return x[rows]
    out = np.empty((len(rows), x.shape[1]), x.dtype)
    list(map_chunks(lambda part: x.take(rows[part], 0, out[part], "wrap"), even_chunks(len(rows), len(rows))))
    return out


def _added(parts: Iterator[list[Array]]) -> list[Array]:
    total = next(parts)
    for part in parts:
        total = list(map(operator.add, total, part))
    return total


def sum_chunks(function: Callable[[S], list[Array]], chunks: Sequence[S]) -> list[Array]:
    """The totals of `function` over `chunks`. A thread takes several, since each hand-over costs a wait."""
    if len(chunks) == 1 and _blas_users and jax.enable_x64.value:  # inside a solve, all is set up already
        return function(chunks[0])
    return _added(map_chunks(lambda some: _added(map(function, chunks[some])), even_chunks(len(chunks), 32)))


def scan_chunks(
    function: Callable[[Callable[[Array], Array]], PyTree], n: int, size: int, always: bool = False
) -> PyTree:
    """The traced sum of `function(cut)` over chunks, where `cut` takes a chunk's rows from an array.

    Chunks keep a single CPU's caches warm. Accelerators and sharded arrays are best taken whole,
    unless `function` `always` needs chunks.
    """
    if n <= size or not (always or (jax.default_backend() == "cpu" and jax.device_count() == 1)):
        return function(lambda x: x)

    def add(total: PyTree, start: Array) -> tuple[PyTree, None]:
        return jax.tree.map(
            jnp.add, total, function(lambda x: lax.dynamic_slice_in_dim(x, start, size))
        ), None

    first = n % size or size
    return lax.scan(add, function(lambda x: x[:first]), jnp.arange(first, n, size))[0]


def spread_rows(n: int, m: int) -> Array:
    """`m` of `n` row numbers, evenly spread but jittered, so that no period in the data is matched."""
    jitter = np.random.default_rng(0).integers(0, n // m, m)
    return np.arange(m) * n // m + jitter
