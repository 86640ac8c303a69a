"""Where eager work runs: on the CPU, unless there is an accelerator and enough work to pay for it."""

import functools
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType

from jaxcat.runtime.backend import Array

WORTH_MOVING = 1 << 26
"""From this many values on, the transfer and the compilation are repaid within a few fits."""


@functools.cache
def host_device() -> Any:
    """The CPU if JAX prefers another device, and otherwise None."""
    if jax.default_backend() == "cpu" or "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
        return None
    return jax.local_devices(backend="cpu")[0]


def without_mesh() -> AbstractContextManager[None]:
    """Set the caller's `jax.set_mesh` aside, which would run each small kernel on all devices of the mesh."""
    if not jax.sharding.get_abstract_mesh().empty:
        with suppress(ValueError):  # inside a trace the mesh cannot change
            return jax.set_mesh(None)
    return nullcontext()


def is_worth_moving(values: int) -> bool:
    return values >= WORTH_MOVING and host_device() is not None


def resident(x: Array) -> Array:
    """`x` on the accelerator and committed to it, so that its users run there.

    A JAX array is copied only if it is split over a mesh with explicit axes.
    """
    if not isinstance(x, jax.Array):
        return jax.device_put(x.view(), jax.local_devices()[0])
    if AxisType.Explicit in jax.typeof(x).sharding.mesh.axis_types:  # whose slices would each need a layout
        return x.addressable_data(0) if x.is_fully_replicated else resident(np.asarray(x))
    return jax.device_put(x, x.sharding)
