"""The log-densities of the link families that have no formula for their tails, without their constants."""

import math

import jax.numpy as jnp

from jaxcat.runtime.backend import Array
from jaxcat.runtime.logarithms import polynomial
from jaxcat.special import tails


def student_t(x: Array, df: Array) -> Array:
    """The t log-density without its constant, whose derivatives would lose their digits as `df` grows."""
    return -(df + 1) / 2 * jnp.log1p(x * x / df)


def log_gamma(x: Array, q: Array) -> Array:
    """`(1 + q x - exp(q x)) / q^2`, which is the normal's `-x^2 / 2` at `q = 0`."""
    small = jnp.abs(q * x) < 0.3
    z, far = jnp.where(small, q * x, 0.0), jnp.where(small, 1.0, q * x)
    series = polynomial([1 / math.factorial(k) for k in range(13, 1, -1)], z)
    return jnp.where(small, -x * x * series, (1 + far - jnp.exp(far)) / jnp.where(small, 1.0, q) ** 2)


def skew_normal(x: Array, alpha: Array) -> Array:
    """The log of `phi(x) Phi(alpha x)`, without its constant."""
    return tails.normal(alpha * x)[0] - x * x / 2
