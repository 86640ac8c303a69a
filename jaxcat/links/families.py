"""The log tails or the quantile function of each published family, written as a user would write them."""

import math

import jax.numpy as jnp
import numpy as np

from jaxcat.links.link import Link
from jaxcat.runtime.backend import Array
from jaxcat.special import exprel, log1prel, tails
from jaxcat.special.tails import Tails


def gev(x: Array, xi: Array) -> Tails:
    """`F(x) = exp(-(1 + xi x)^(-1 / xi))`, whose support ends at `-1 / xi`."""
    inside = xi * x > -1
    lower, upper = tails.gumbel_maximum(x * log1prel(jnp.where(inside, xi * x, 0.0)))
    beyond = tails.by_side(x, -jnp.inf, 0.0)
    return jnp.where(inside, lower, beyond[0]), jnp.where(inside, upper, beyond[1])


def stukel(x: Array, alpha1: Array, alpha2: Array) -> Tails:
    """The logistic of a predictor that grows exponentially or logarithmically on each side."""
    bend = jnp.where(x < 0, -alpha2 * x, alpha1 * x)
    largest = math.log(jnp.finfo(bend.dtype).max) / 3  # so that a second derivative does not overflow
    stretch = exprel(jnp.where(bend < largest, bend, largest))
    return tails.logistic(x * jnp.where(bend > 0, stretch, log1prel(jnp.where(bend > 0, 0.0, -bend))))


def power_logit(x: Array, a: Array) -> Array:
    """The log of `F(x) = logistic(x)^a`."""
    return a * tails.logistic(x)[0]


def scobit(x: Array, a: Array) -> Array:
    """The log of `1 - F(x) = (1 - logistic(x))^a`."""
    return a * tails.logistic(x)[1]


def pregibon(log_p: Array, log_q: Array, a: Array, b: Array) -> Array:
    """The quantile `(p^(a - b) - 1) / (a - b) - (q^(a + b) - 1) / (a + b)`, where `q = 1 - p`."""
    return log_p * exprel((a - b) * log_p) - log_q * exprel((a + b) * log_q)


def guess_lapse(
    floored: tuple[bool, bool], link: Link, x: Array, guess: Array, lapse: Array, **shape: Array
) -> Tails:
    """`guess + (1 - guess - lapse) F(x)`. A tail that is not `floored` has a rate that is held at zero."""
    share = jnp.where(guess + lapse < 1, 1 - guess - lapse, jnp.nan)
    lower, upper = (
        jnp.log(rate + share * jnp.exp(tail)) if has_floor else jnp.log(share) + tail
        for has_floor, rate, tail in zip(floored, (guess, lapse), link.log_tails(x, **shape), strict=True)
    )
    return lower, upper


def monotone_spline(knots: tuple[float, ...], link: Link, x: Array, slope: Array) -> Tails:
    """The `link` at the `z` where a rising quadratic spline has the value `x`.

    The spline's slope is linear between its `knots`, and constant beyond them. At the middle knot its
    slope is one and its value is `z`, which leaves location and scale to the coefficients.
    """
    middle, widths = (len(knots) - 1) // 2, np.diff(knots)
    slopes = jnp.concatenate([slope[:middle], jnp.ones(1, slope.dtype), slope[middle:]])
    heights = jnp.pad(jnp.cumsum(widths * (slopes[:-1] + slopes[1:]) / 2), (1, 0))
    heights += knots[middle] - heights[middle]
    # Each piece starts from the last knot below `x`, and the first one runs backwards from the first knot.
    above = x >= heights
    own = jnp.append(True, above[1:]) & ~jnp.append(above[1:], False)
    curvatures = jnp.where(above, jnp.pad(jnp.diff(slopes) / widths, (0, 1)), 0.0)
    knot, height, first, second = (
        jnp.where(own, values, 0.0).sum() for values in (np.array(knots), heights, slopes, curvatures)
    )
    rise = x - height
    return link.log_tails(knot + 2 * rise / (first + jnp.sqrt(first**2 + 2 * second * rise)))
