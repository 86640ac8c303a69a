"""The negative binomial log-likelihood."""

import jax.numpy as jnp

from jaxcat.runtime.backend import Array
from jaxcat.special.elementary import log_ratio
from jaxcat.special.gamma import gamma_ratio_rest


def negative_binomial(y: Array, mu: Array, theta: Array) -> Array:
    """Mean `mu` and variance `mu + mu^2 / theta`. It keeps its digits up to the Poisson limit."""
    mu, some = jnp.where(mu >= 0, mu, jnp.nan), jnp.where(y > 0, y, 1.0)
    held = jnp.where((y > 0) | (mu > 1e-100), mu, 1.0)
    counts = y * log_ratio(held * (theta + some), some * (theta + held), theta * (held - some))
    return counts + theta * log_ratio(theta + y, theta + mu, y - mu) + gamma_ratio_rest(y, theta)
