"""Run a function over chunks of rows: on threads on the host, in a `scan` under a trace."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from threadpoolctl import ThreadpoolController

from jaxcat.engine.backend import Array, PyTree
from jaxcat.engine.placement import host_device

T = TypeVar("T")
CHUNK = 8192
_lock, _thread = threading.Lock(), threading.local()
_blas_users: list[Any] = []


@functools.cache
def _pool() -> ThreadPoolExecutor:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ThreadPoolExecutor(min(cores, 8), "jaxcat")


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


def map_chunks(function: Callable[[slice], T], n: int, size: int = CHUNK) -> Iterator[T]:
    """`function` of each chunk of `n` rows, in order, so that sums do not depend on thread timing."""

    def run(start: int) -> T:
        with float64():
            return function(slice(start, min(start + size, n)))

    alone = n <= size or threading.current_thread().name.startswith("jaxcat")
    with serial_blas():
        yield from (map if alone else _pool().map)(run, range(0, max(n, 1), size))


def sum_chunks(function: Callable[[slice], list[Array]], n: int, size: int = CHUNK) -> list[Array]:
    if n <= size and _blas_users and jax.enable_x64.value:  # inside a solve, all is set up already
        return function(slice(0, n))
    parts = map_chunks(function, n, size)
    total = next(parts)
    for part in parts:
        total = [a + b for a, b in zip(total, part, strict=True)]
    return total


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
