"""The two boundaries between a caller's JAX settings and jaxcat's: one for eager work, and one for traces.

Inside both, arrays are promoted by JAX's standard rules, however strict the caller's own are.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np

from jaxcat.runtime.placement import host_device
from jaxcat.runtime.threads import refuse_if_forked, serial_blas

_thread = threading.local()


@contextmanager
def standard_promotion() -> Iterator[None]:
    """JAX's default rules for mixing ranks and dtypes."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextmanager
def float64() -> Iterator[None]:
    """The setting of all eager work: double precision, NaN as an ordinary value, serial BLAS, and the CPU.

    Write `@float64()` on a public entry point. Entering it again inside costs about a microsecond.
    """
    refuse_if_forked()
    inside = getattr(_thread, "eager", False)
    if inside and jax.enable_x64.value:
        yield
        return
    with (
        jax.enable_x64(True),
        standard_promotion(),
        jax.default_device(host_device()),
        np.errstate(all="ignore"),
        serial_blas(),
    ):
        _thread.eager = True
        try:
            yield
        finally:
            _thread.eager = inside


@contextmanager
def callers_precision() -> Iterator[None]:
    """The setting of a public function that may be traced: the caller's floats, with exact matrix products.

    An accelerator's default product keeps only three digits, and its precision is fixed when it is traced.
    """
    refuse_if_forked()
    with standard_promotion(), jax.default_matmul_precision("highest"):
        yield
