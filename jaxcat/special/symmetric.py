"""The special functions of the Rasch model: a root finder, and the log elementary symmetric function.

With `p_j = expit(x_j + t)`, the symmetric function of order `r` is the chance that independent trials with
those probabilities have `r` successes, times a known factor. For the tilt `t` that makes `r` their mean
the chance is of order `1 / sqrt(k)`, so Fourier inversion finds it to full precision, and from at most
26 frequencies. Nothing overflows and equal arguments are no special case.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.runtime.backend import Array, Scalar
from jaxcat.runtime.precision import standard_promotion

_POINTS = 51


def find_root(function: Callable[[Array], Array], start: Array) -> Array:
    """Where a scalar `function` falls through zero: Newton's method, kept inside a shrinking bracket."""
    tolerance = jnp.finfo(start.dtype).eps ** 0.6

    def advance(state: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        x, low, high, _, count = state
        value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
        low, high = jnp.where(value > 0, x, low), jnp.where(value < 0, x, high)
        reach = 1 + jnp.abs(x - start)
        step = jnp.clip(jnp.where(slope < 0, -value / slope, jnp.sign(value) * reach), -reach, reach)
        small = ~(jnp.abs(step) > tolerance * reach)
        inside = (x + step > low) & (x + step < high)
        return jnp.where(inside | small, x + step, (low + high) / 2), low, high, small, count + 1

    far = jnp.full_like(start, jnp.inf)
    return lax.while_loop(lambda s: ~s[3] & (s[4] < 100), advance, (start, -far, far, False, 0))[0]


def _tilt(x: Array, used: Array, order: Array) -> Array:
    """The shift of `x` that makes `order` the expected number of successes. No result depends on it."""
    x, count = lax.stop_gradient(x), used.sum()
    target = jnp.clip(order, 0.25, count - 0.25) * (count > 0)
    start = jnp.log((order + 0.5) / (count - order + 0.5)) - used @ x / jnp.maximum(count, 1)
    return find_root(lambda t: target - used @ jax.nn.sigmoid(x + t), start)


@standard_promotion()
def _spectrum(x: Array, used: Array, order: Array, tilt: Array) -> tuple[Array, Array]:
    """Terms, one for each frequency, whose real parts add up to the chance of `order` successes.

    The second array holds, for each term, the slope of its logarithm in each `x_j`.
    """
    # Hoeffding bounds the aliased mass by exp(-40). An odd count avoids z = -1, where a factor can vanish.
    points: Scalar = min(len(x) + 1, math.ceil(math.sqrt(20 * len(x)))) | 1
    steps, chances = np.arange(min(points, _POINTS) // 2 + 1), used * jax.nn.sigmoid(x + tilt)
    if points > _POINTS:
        # Bernstein's bound instead. The terms left out are below exp(-variance (1 - cos w)) < exp(-37).
        variance = lax.stop_gradient(chances @ (1 - chances))
        points = jnp.maximum(jnp.ceil(12.3 + jnp.sqrt(152 + 74 * variance)), _POINTS)
    angle = 2 * math.pi / points
    success = chances * jnp.exp(1j * angle * jnp.asarray(steps, x.dtype))[:, None]
    factors = jnp.where(used > 0, jax.nn.sigmoid(-x - tilt), 1.0) + success
    phase = jnp.exp(-1j * angle * (order * steps.astype(x.dtype) % points))
    mirrored = jnp.asarray(np.where(steps, 2.0, 1.0), x.dtype) / points
    slopes = success * factors.conj() / (factors.real**2 + factors.imag**2)
    return mirrored * phase * factors.prod(axis=1), slopes


@jax.custom_jvp
def _log_esf(x: Array, used: Array, order: Array, tilt: Array) -> Array:
    chance = _spectrum(x, used, order, tilt)[0].real.sum()
    return jnp.log(chance) + used @ jax.nn.softplus(x + tilt) - order * tilt


@jax.custom_jvp
@standard_promotion()
def _shares(x: Array, used: Array, order: Array, tilt: Array) -> Array:
    """The share of the symmetric function's products that hold each `exp(x_j)`."""
    terms, slopes = _spectrum(x, used, order, tilt)
    return (terms[:, None] * slopes).real.sum(axis=0) / terms.real.sum()


# The rules turn the second derivative into two matrix products, where autodiff would loop over directions.
@_log_esf.defjvp
def _log_esf_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _log_esf(*primals), _shares(*primals) @ tangents[0]


@_shares.defjvp
@standard_promotion()
def _shares_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    shares, (terms, slopes) = _shares(*primals), _spectrum(*primals)
    terms, centred = terms[:, None] / terms.real.sum(), slopes - shares
    own = (terms * slopes * (1 - slopes)).real.sum(axis=0)
    moved = jnp.concatenate([centred.real, centred.imag]) @ tangents[0]
    weighted = jnp.concatenate([(terms * centred).real, -(terms * centred).imag])
    return shares, own * tangents[0] + moved @ weighted


@standard_promotion()
def log_esf(x: Array, used: Array, order: Array) -> Array:
    """The log of the sum of all products of `order` distinct `exp(x_j)`, among those in the mask `used`.

    >>> round(float(jnp.exp(log_esf(jnp.log(jnp.array([1.0, 2.0, 3.0])), jnp.ones(3, bool), 2))), 3)
    11.0
    """
    x = jnp.asarray(x, jnp.result_type(x, float))
    used, order = jnp.asarray(used, x.dtype), jnp.asarray(order, x.dtype)
    return _log_esf(x, used, order, _tilt(x, used, order))
