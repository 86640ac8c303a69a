"""The gamma function less its leading terms, which cancel in the likelihoods of large counts.

The rules for the derivatives halve the time to compile a fit.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.runtime.backend import Array
from jaxcat.runtime.logarithms import polynomial
from jaxcat.special.elementary import HALF_LOG_2PI

_SHIFT = 12
_SERIES = np.array([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])
_POWERS = np.arange(11.0, 0, -2)
_RISING = np.poly(-np.arange(1.0, _SHIFT))  # (x + 1) ... (x + 11)


def _horner(coefficients: Array, x: Array) -> Array:
    return polynomial(coefficients.tolist(), x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stirling(order: int, x: Array) -> Array:
    """`stirling_error`, or with `order` 1 its derivative."""
    if order == 0:
        return stirling_error(x)
    small, low, r = _shifted(x)
    sums = _horner(np.polyder(_RISING), low) / _horner(_RISING, low)
    back = jnp.log1p(_SHIFT / low) - (r + 1 / low) / 2 - sums
    return jnp.where(small, back, 0.0) - r * r * _horner(_SERIES * _POWERS, r * r)


def _shifted(x: Array) -> tuple[Array, Array, Array]:
    """Whether `x` is too small for the series, `x` if it is, and one over the series' argument."""
    return x < _SHIFT, jnp.where(x < _SHIFT, x, 1.0), 1 / jnp.where(x < _SHIFT, x + _SHIFT, x)


def _stirling_curvature(x: Array) -> Array:
    small, low, r = _shifted(x)
    p, dp, ddp = (_horner(np.polyder(_RISING, k), low) for k in range(3))
    back = r + r * r / 2 + (0.5 - low) / (low * low) + (dp * dp - ddp * p) / (p * p)
    return jnp.where(small, back, 0.0) + r * r * r * _horner(_SERIES * _POWERS * (_POWERS + 1), r * r)


@_stirling.defjvp
def _stirling_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return _stirling(order, x), dx * (_stirling_curvature(x) if order else _stirling(1, x))


def stirling_in_logs(x: Array, large: bool = False) -> list[Array]:
    """`stirling_error` and its first two derivatives in `log(x)`. A `large` x needs only their series."""
    if large:
        r = 1 / x
        return [r * _horner(_SERIES * (-_POWERS) ** order, r * r) for order in range(3)]
    slope = x * _stirling(1, x)
    return [_stirling(0, x), slope, slope + x * x * _stirling_curvature(x)]


def gamma_ratio_rest(y: Array, theta: Array) -> Array:
    """`lgamma(y + theta) - lgamma(theta)`, less `(y + theta) log(y + theta) - theta log(theta) - y`.

    The terms left out cancel in a negative binomial likelihood, so it stays exact as `theta` grows.

    Parameters
    ----------
    y : array
        Counts, or other numbers from 0 up.
    theta : array
        Positive numbers.

    Returns
    -------
    array

    Examples
    --------
    >>> round(float(gamma_ratio_rest(1.0, 1.0)), 4)  # 1 - 2 log(2)
    -0.3863
    """
    rest = _stirling(0, y + theta) - _stirling(0, theta) - 0.5 * jnp.log1p(y / theta)
    return jnp.where(y == 0, 0.0, rest)  # so that its derivatives cancel exactly, too


def stirling_error(x: Array) -> Array:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2` for `x > 0`: what Stirling's formula lacks.

    Parameters
    ----------
    x : array
        Positive numbers.

    Returns
    -------
    array

    Examples
    --------
    >>> round(float(stirling_error(1.0)), 4)  # 1 - log(2 pi) / 2
    0.0811
    """
    small = x < 12
    low = jnp.where(small, x, 1.0)
    high = jnp.where(small, x + 12, x)
    series = _horner(_SERIES, high**-2)
    rising = math.prod(low + k for k in range(1, 12))
    back = (low + 11.5) * jnp.log(low + 12) - (low + 0.5) * jnp.log(low) - jnp.log(rising) - 12
    return series / high + jnp.where(small, back, 0.0)


def log_factorial_rest(y: Array) -> Array:
    """`log(y!) - y log(y) + y`, which stays small however large `y` is.

    Parameters
    ----------
    y : array
        Counts, or other numbers from 0 up.

    Returns
    -------
    array

    Examples
    --------
    >>> round(float(log_factorial_rest(2.0)), 4)  # 2 - log(2)
    1.3069
    """
    safe = jnp.where(y > 0, y, 1.0)
    return jnp.where(y > 0, stirling_error(safe) + 0.5 * jnp.log(safe) + HALF_LOG_2PI, 0.0)
