"""Logarithms in plain arithmetic, good to rounding. Those of JAX 0.10 take four times as long on a CPU."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.engine.backend import Array


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, highest power first. Unlike `jnp.polyval` it traces no loop."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


# Chebyshev's fit (mpmath.chebyfit) to (2 atanh(s) / s - 2) / s^2, in s^2 up to 1/9.
_ATANH = (
    0.1616404561194353, 0.08800738486144674, 0.12001072809590713, 0.13314144209654935,
    0.15385570064958623, 0.18181789436132859, 0.22222222717427864, 0.2857142856710876,
    0.40000000000014585, 0.6666666666666666,
)  # fmt: skip


@jax.custom_jvp
def log1p_of_fraction(x: Array) -> Array:
    """`log(1 + x)` for `-1/2 <= x <= 1`."""
    s = x / (2 + x)
    return s * polynomial((*_ATANH, 2.0), s * s)


log1p_of_fraction.defjvp(lambda x, dx: (log1p_of_fraction(*x), dx[0] / (1 + x[0])))


def log_given(x: Array, excess: Array) -> Array:
    """`log(x)`, given an `x - 1` that may have more digits. It has no derivative of its own."""
    x = jnp.asarray(x, jnp.result_type(x, float))
    info = np.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}")
    power = (bits - np.array(0.75, x.dtype).view(bits.dtype)) >> info.nmant
    rest = lax.bitcast_convert_type(bits - (power << info.nmant), x.dtype) - 1  # from -1/4 to 1/2
    rest = rest if excess is None else jnp.where(power == 0, excess, rest)
    value = power.astype(np.int32).astype(x.dtype) * math.log(2) + log1p_of_fraction(rest)
    return jnp.where(x > 0, jnp.where(x < np.inf, value, x), jnp.where(x == 0, -np.inf, np.nan))


quick_log = jax.custom_jvp(lambda x: log_given(x, None))
quick_log.defjvp(lambda x, dx: (quick_log(*x), dx[0] / x[0]))
quick_log1p = jax.custom_jvp(lambda x: log_given(1 + x, x))
quick_log1p.defjvp(lambda x, dx: (quick_log1p(*x), dx[0] / (1 + x[0])))
