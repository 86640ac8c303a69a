"""Special functions whose values and first two derivatives keep their digits.

`where` does not stop a NaN derivative in the branch that it rejects, so each branch gets a safe argument.
"""

import math

import jax
import jax.numpy as jnp

from jaxcat.engine.backend import Array

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@jax.custom_jvp
def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))` for `x < 0`."""
    return jnp.where(x > -math.log(2), jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


@log1mexp.defjvp
def _log1mexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    grown = jnp.exp(x)
    # Near zero a short series stands in for expm1, which costs as much again as the rest.
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7))))))
    return log1mexp(x), dx * (grown / jnp.where(x > -0.02, series, grown - 1))


def safe_log(x: Array) -> Array:
    """`log(x)`, but 0 at 0: for a logarithm that is about to be multiplied by `x`."""
    return jnp.log(jnp.where(x > 0, x, 1.0))


def log_ratio(a: Array, b: Array, difference: Array) -> Array:
    """`log(a / b)`, given an accurate `a - b`."""
    near = jnp.abs(difference) < 0.5 * b
    return jnp.where(
        near, jnp.log1p(jnp.where(near, difference, 0.0) / b), jnp.log(jnp.where(near, b, a) / b)
    )


def stirling_error(x: Array) -> Array:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2` for `x > 0`."""
    small = x < 12
    low = jnp.where(small, x, 1.0)
    high = jnp.where(small, x + 12, x)
    series = jnp.polyval(
        jnp.array([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), high**-2, unroll=8
    )
    rising = math.prod(low + k for k in range(1, 12))
    back = (low + 11.5) * jnp.log(low + 12) - (low + 0.5) * jnp.log(low) - jnp.log(rising) - 12
    return series / high + jnp.where(small, back, 0.0)


def log_factorial_rest(y: Array) -> Array:
    """`log(y!) - y log(y) + y`, which stays small however large `y` is."""
    safe = jnp.where(y > 0, y, 1.0)
    return jnp.where(y > 0, stirling_error(safe) + 0.5 * jnp.log(safe) + HALF_LOG_2PI, 0.0)
