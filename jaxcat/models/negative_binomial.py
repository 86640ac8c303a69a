"""The negative binomial log-likelihood, and its two special functions.

Those have rules for their derivatives, which halves the time to compile a fit.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.backend import Array
from jaxcat.engine.logarithms import log_given, polynomial
from jaxcat.models import special

_SHIFT = 12
_SERIES = np.array([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])
_POWERS = np.arange(11.0, 0, -2)
_RISING = np.poly(-np.arange(1.0, _SHIFT))  # (x + 1) ... (x + 11)


def _horner(coefficients: Array, x: Array) -> Array:
    return polynomial(coefficients.tolist(), x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stirling(order: int, x: Array) -> Array:
    """`special.stirling_error`, or with `order` 1 its derivative."""
    if order == 0:
        return special.stirling_error(x)
    small, low, r = _shifted(x)
    sums = _horner(np.polyder(_RISING), low) / _horner(_RISING, low)
    back = jnp.log1p(_SHIFT / low) - (r + 1 / low) / 2 - sums
    return jnp.where(small, back, 0.0) - r * r * _horner(_SERIES * _POWERS, r * r)


def _shifted(x: Array) -> tuple[Array, Array, Array]:
    """Whether `x` is too small for the series, `x` if it is, and one over the series' argument."""
    return x < _SHIFT, jnp.where(x < _SHIFT, x, 1.0), 1 / jnp.where(x < _SHIFT, x + _SHIFT, x)


def _stirling_bend(x: Array) -> Array:
    small, low, r = _shifted(x)
    p, dp, ddp = (_horner(np.polyder(_RISING, k), low) for k in range(3))
    back = r + r * r / 2 + (0.5 - low) / (low * low) + (dp * dp - ddp * p) / (p * p)
    return jnp.where(small, back, 0.0) + r * r * r * _horner(_SERIES * _POWERS * (_POWERS + 1), r * r)


@_stirling.defjvp
def _stirling_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return _stirling(order, x), dx * (_stirling_bend(x) if order else _stirling(1, x))


def gamma_ratio_rest(y: Array, theta: Array) -> Array:
    """`lgamma(y + theta) - lgamma(theta)`, less `(y + theta) log(y + theta) - theta log(theta) - y`."""
    return _stirling(0, y + theta) - _stirling(0, theta) - 0.5 * jnp.log1p(y / theta)


@jax.custom_jvp
def log_ratio(a: Array, b: Array, difference: Array) -> Array:
    """`log(a / b)`, given an accurate `a - b`."""
    return log_given(a / b, difference / b)


@log_ratio.defjvp
def _log_ratio_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (a, b, difference), (da, db, dd) = primals, tangents
    near = jnp.abs(difference) < 0.5 * b
    slope = (jnp.where(near, dd, da) - jnp.where(near, difference, a) / b * db) / a
    return log_ratio(a, b, difference), slope


def negative_binomial(y: Array, mu: Array, theta: Array) -> Array:
    """Mean `mu` and variance `mu + mu^2 / theta`. It keeps its digits up to the Poisson limit."""
    mu, some = jnp.where(mu >= 0, mu, jnp.nan), jnp.where(y > 0, y, 1.0)
    held = jnp.where((y > 0) | (mu > 1e-100), mu, 1.0)
    counts = y * log_ratio(held * (theta + some), some * (theta + held), theta * (held - some))
    return counts + theta * log_ratio(theta + y, theta + mu, y - mu) + gamma_ratio_rest(y, theta)
