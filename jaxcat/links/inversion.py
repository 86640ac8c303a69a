"""A distribution from its quantile function, which each row inverts on the log-odds."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcat.runtime.backend import Array, Scalar
from jaxcat.special import tails

_MOST_STEPS = 100


class _Search(NamedTuple):
    """The `point` lies between `low` and `high`. `moves` are the lengths of the last two steps."""

    point: Array
    low: Array
    high: Array
    moves: tuple[Array, Array]
    count: Scalar


def _root(function: Callable[[Array], Array], target: Array, ends: Array) -> Array:
    """Newton's method for a rising function, with bisection wherever that leaves the bracket or is slow.

    Both axes are taken through `arcsinh`, which makes light and heavy tails about straight.
    """
    tolerance = jnp.finfo(target.dtype).eps

    def step(state: _Search) -> _Search:
        point, low, high, (before, last), count = state
        value, slope = jax.jvp(
            lambda u: jnp.arcsinh(function(jnp.sinh(u))), (point,), (jnp.ones_like(point),)
        )
        gap = value - jnp.arcsinh(target)
        beyond = jnp.where(jnp.isnan(gap), point, gap) > 0  # a formula may overflow far out
        low, high = jnp.where(beyond, low, point), jnp.where(beyond, point, high)
        newton = point - gap / slope
        sound = (low <= newton) & (newton <= high) & (2 * abs(newton - point) <= before) & jnp.isfinite(slope)
        new = jnp.where(sound, newton, (low + high) / 2)
        # A short step of Newton's leaves only the square of its length.
        move = jnp.where(sound & (abs(new - point) < tolerance**0.6), 0.0, abs(new - point))
        return _Search(new, low, high, (last, move), count + 1)

    low, high = jnp.arcsinh(ends)
    first = _Search(jnp.zeros_like(target), low, high, (high - low, high - low), 0)
    found = lax.while_loop(
        lambda state: (state.moves[1] > tolerance) & (state.count < _MOST_STEPS), step, first
    )
    return jnp.sinh(found.point)


def log_odds(quantile: Callable[..., Array], of_tails: bool, eta: Array, shape: Mapping[str, Array]) -> Array:
    """The log-odds of the probability whose `quantile` is `eta`. They are infinite outside the support.

    The function takes that probability or, if it is `of_tails`, the logarithms of both tails.
    """

    def function(z: Array) -> Array:
        return quantile(*tails.logistic(z), **shape) if of_tails else quantile(jax.nn.sigmoid(z), **shape)

    # A plain probability must stay below one, and large enough to be squared for a second derivative.
    info = jnp.finfo(eta.dtype)
    ends = jnp.array(
        [-1e6, 1e6] if of_tails else [0.45 * math.log(info.tiny), -math.log(info.eps)], eta.dtype
    )
    least, most, middle = lax.stop_gradient(jax.vmap(function)(jnp.append(ends, 0.0)))
    outside = ~(eta > jnp.fmax(least, -jnp.inf)) | ~(eta < jnp.fmin(most, jnp.inf))
    target = jnp.where(outside, middle, eta)
    found = lax.custom_root(
        lambda z: function(z) - target,
        jnp.zeros_like(eta),
        lambda gap, _: _root(lambda z: gap(z) + lax.stop_gradient(target), lax.stop_gradient(target), ends),
        lambda linear, change: change / linear(jnp.ones_like(change)),
    )
    return jnp.where(outside, lax.stop_gradient(eta - middle) * jnp.inf, found)


def log_tails(log_odds: Array) -> tails.Tails:
    """Both log tails from the `log_odds`, without derivatives where those are infinite."""
    finite = ~jnp.isinf(log_odds)
    lower, upper = tails.logistic(jnp.where(finite, log_odds, 0.0))
    ends = tails.by_side(log_odds, -jnp.inf, 0.0)
    return jnp.where(finite, lower, ends[0]), jnp.where(finite, upper, ends[1])
