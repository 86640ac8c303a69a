"""`(log F(x), log(1 - F(x)))` for the standard latent distributions, exact far into both tails and at 0."""

import math

import jax.numpy as jnp

from jaxcat.runtime.backend import Array, ArrayLike
from jaxcat.runtime.logarithms import log1p_of_fraction, polynomial, quick_log, quick_log1p
from jaxcat.special.elementary import HALF_LOG_2PI, normal_hazard

__all__ = ["aranda_ordaz", "cauchy", "gumbel_maximum", "gumbel_minimum", "logistic", "normal"]

Tails = tuple[Array, Array]


def lower_half(x: Array) -> Array:
    """`-|x|`, with one-sided derivatives at 0 that agree with `by_side`."""
    return jnp.where(x < 0, x, -x)


def by_side(x: Array, small: ArrayLike, large: ArrayLike) -> Tails:
    """The tails at `x` of a symmetric distribution, from those at `lower_half(x)`."""
    return jnp.where(x < 0, small, large), jnp.where(x < 0, large, small)


def logistic(x: Array) -> Tails:
    """The log tails of `F(x) = 1 / (1 + exp(-x))`, the inverse of the logit link.

    Parameters
    ----------
    x : array
        Values of the linear predictor.

    Returns
    -------
    lower, upper : array
        `log F(x)` and `log(1 - F(x))`.

    Examples
    --------
    >>> [round(float(tail), 4) for tail in logistic(0.0)]  # log(1/2)
    [-0.6931, -0.6931]
    """
    large = -log1p_of_fraction(jnp.exp(lower_half(x)))
    return by_side(x, lower_half(x) + large, large)


def normal(x: Array) -> Tails:
    """The log tails of the standard normal distribution, the inverse of the probit link.

    Parameters
    ----------
    x : array
        Values of the linear predictor.

    Returns
    -------
    lower, upper : array
        `log F(x)` and `log(1 - F(x))`.

    Examples
    --------
    >>> round(float(jnp.exp(normal(1.96)[1])), 4)
    0.025
    """
    a = lower_half(x)
    log_density, (hazard, _) = -a * a / 2 - HALF_LOG_2PI, normal_hazard(-a)
    return by_side(x, log_density - quick_log(hazard), log1p_of_fraction(-jnp.exp(log_density) / hazard))


def cauchy(x: Array) -> Tails:
    """The log tails of `F(x) = 1/2 + arctan(x) / pi`, the inverse of the cauchit link.

    Parameters
    ----------
    x : array
        Values of the linear predictor.

    Returns
    -------
    lower, upper : array
        `log F(x)` and `log(1 - F(x))`.

    Examples
    --------
    >>> round(float(jnp.exp(cauchy(1.0)[0])), 4)
    0.75
    """
    mass = jnp.arctan2(1.0, -lower_half(x)) / math.pi
    return by_side(x, jnp.log(mass), jnp.log1p(-mass))


def gumbel_minimum(x: Array) -> Tails:
    """The log tails of `F(x) = 1 - exp(-exp(x))`, the inverse of the cloglog link.

    Parameters
    ----------
    x : array
        Values of the linear predictor.

    Returns
    -------
    lower, upper : array
        `log F(x)` and `log(1 - F(x))`.

    Examples
    --------
    >>> float(gumbel_minimum(0.0)[1])
    -1.0
    """
    largest = 0.95 * math.log(jnp.finfo(jnp.result_type(x, float)).max)
    t = jnp.exp(jnp.where(x < largest, x, largest))
    low = x < -3
    s, u = jnp.where(low, t, 0.0), jnp.where(low | (x > 6.7), 812.0, t)
    series = x - s / 2 + s**2 / 24 - s**4 / 2880 + s**6 / 181440 - s**8 / 9676800
    return jnp.where(low, series, quick_log1p(-jnp.exp(-u))), -t


def gumbel_maximum(x: Array) -> Tails:
    """The log tails of `F(x) = exp(-exp(-x))`, the inverse of the loglog link.

    Parameters
    ----------
    x : array
        Values of the linear predictor.

    Returns
    -------
    lower, upper : array
        `log F(x)` and `log(1 - F(x))`.

    Examples
    --------
    >>> float(gumbel_maximum(0.0)[0])
    -1.0
    """
    upper, lower = gumbel_minimum(-x)
    return lower, upper


def aranda_ordaz(x: Array, lam: Array) -> Tails:
    """The log tails of `F(x) = 1 - (1 + lam exp(x))^(-1 / lam)`, which are smooth in `lam` down to 0.

    Parameters
    ----------
    x : array
        Values of the linear predictor.
    lam : array
        The shape, from 0 up.

    Returns
    -------
    lower, upper : array
        `log F(x)` and `log(1 - F(x))`.

    Examples
    --------
    >>> round(float(jnp.exp(aranda_ordaz(0.0, 0.5)[1])), 4)  # 1 / 1.5^2
    0.4444
    """
    z = x + jnp.log(lam)
    small = z < -3.5
    grown = -gumbel_minimum(jnp.where(small, x, 0.0))[1]
    t = lam * grown
    shrink = t * polynomial([(-1) ** k / (k + 1) for k in range(12, 0, -1)], t)
    safe = jnp.where(small, 1.0, lam)
    hazard = -logistic(jnp.where(small, 0.0, x) + jnp.log(safe))[1] / safe
    log_hazard = jnp.where(small, x + jnp.log1p(shrink), jnp.log(hazard))
    return gumbel_minimum(log_hazard)[0], -jnp.where(small, grown * (1 + shrink), hazard)
