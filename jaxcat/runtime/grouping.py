"""Matrix functions that are safe under `vmap`.

On a CPU, JAX shares a large batch of factorisations among its threads, and one of those waits for the rest.
When as many batches run side by side as there are threads, all wait for ever. A small batch is not shared.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_UNSHARED = 15_000  # cubed widths: JAX shares a batch from 200,000 operations on


def in_groups(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(matrix, ...)`, which takes a batch in small groups. It has no reverse-mode derivative."""

    @jax.custom_batching.custom_vmap
    def grouped(*args: jax.Array) -> Any:
        if not (batch := args[0].shape[:-2]):
            return function(*args)
        flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in args]
        most = _UNSHARED // max(args[0].shape[-1], 1) ** 3
        # A size that leaves no remainder, for which the function would be compiled again.
        size = max(k for k in range(1, max(most, 1) + 1) if len(flat[0]) % k == 0)
        found = jax.lax.map(lambda members: function(*members), flat, batch_size=size)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)

    @grouped.def_vmap
    def _(size: int, batched: list[bool], *args: jax.Array) -> Any:
        found = grouped(
            *(x if b else jnp.broadcast_to(x, (size, *x.shape)) for x, b in zip(args, batched, strict=True))
        )
        return found, jax.tree.map(lambda _: True, found)

    return lambda *args: (grouped if jax.default_backend() == "cpu" else function)(*map(jnp.asarray, args))
