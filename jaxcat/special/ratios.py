"""Ratios that are 0/0 at zero. They let a family pass smoothly through the link that it has as a limit."""

import math

import jax.numpy as jnp

from jaxcat.runtime.backend import Array
from jaxcat.runtime.logarithms import polynomial

_SMALL = 0.02


def exprel(x: Array) -> Array:
    """`(exp(x) - 1) / x`, with its limit and sound derivatives at 0.

    So `x * exprel(a * x)` is `(exp(a x) - 1) / a` for every `a`.

    Parameters
    ----------
    x : array

    Returns
    -------
    array

    Examples
    --------
    >>> float(exprel(0.0))
    1.0
    """
    small = jnp.abs(x) < _SMALL
    near, far = jnp.where(small, x, 0.0), jnp.where(small, 1.0, x)
    series = polynomial([1 / math.factorial(k) for k in range(8, 0, -1)], near)
    return jnp.where(small, series, jnp.expm1(far) / far)


def log1prel(x: Array) -> Array:
    """`log(1 + x) / x`, with its limit and sound derivatives at 0.

    So `x * log1prel(a * x)` is `log(1 + a x) / a` for every `a`.

    Parameters
    ----------
    x : array
        Above -1.

    Returns
    -------
    array

    Examples
    --------
    >>> round(float(log1prel(1.0)), 4)  # log 2
    0.6931
    """
    small = jnp.abs(x) < _SMALL
    near, far = jnp.where(small, x, 0.0), jnp.where(small, 1.0, x)
    series = polynomial([(-1) ** k / (k + 1) for k in range(9, -1, -1)], near)
    return jnp.where(small, series, jnp.log1p(far) / far)
