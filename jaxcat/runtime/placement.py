"""Where eager work runs: on the CPU, unless there is an accelerator and enough work to pay for it."""

import functools
from typing import Any

import jax

from jaxcat.runtime.backend import Array

WORTH_MOVING = 1 << 26
"""From this many values on, the transfer and the compilation are repaid within a few fits."""


@functools.cache
def host_device() -> Any:
    """The CPU if JAX prefers another device, and otherwise None."""
    if jax.default_backend() == "cpu" or "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
        return None
    return jax.local_devices(backend="cpu")[0]


def is_worth_moving(values: int) -> bool:
    return values >= WORTH_MOVING and host_device() is not None


def resident(x: Array) -> Array:
    """`x` on the accelerator and committed to it, so that its users run there. A JAX array is not copied."""
    if isinstance(x, jax.Array):
        return jax.device_put(x, x.sharding)
    return jax.device_put(x.view(), jax.local_devices()[0])
