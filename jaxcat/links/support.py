"""Log tails beyond the end of a bounded support."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

from jaxcat.runtime.backend import Array


def level_outside(log_tail: Callable[..., Array], eta: Array, shape: Mapping[str, Array]) -> Array:
    """`log_tail(eta, **shape)`, with zero derivatives where it is minus infinity, in place of NaN."""
    value = log_tail(jax.lax.stop_gradient(eta), **jax.lax.stop_gradient(shape))
    outside = value == -jnp.inf
    eta, shape = jax.tree.map(lambda x: jnp.where(outside, jax.lax.stop_gradient(x), x), (eta, shape))
    return jnp.where(outside, value, log_tail(eta, **shape))
