"""The log of one share of a softmax, with its value and derivatives exact where that share is near one.

The logits are those of all outcomes but one, whose own logit is zero. The mask `own` marks the outcome in
question, and is all false for that last one.
"""

import functools

import jax
import jax.numpy as jnp

from jaxcat.runtime.backend import Array, Scalar

_SHORT = 24  # beyond this many logits, unrolled code takes long to compile


def _masses(logits: Array, own: Array) -> tuple[Scalar, Array, Scalar]:
    """The log-mass of the marked outcome, the masses of the others, and their sum; the largest mass is one.

    The outcome without a logit takes the place that the marked one leaves.
    """
    if len(logits) > _SHORT:
        top = jnp.maximum(logits.max(), 0.0)
        masses = jnp.exp(jnp.where(own, 0.0, logits) - top)
        return jnp.where(own, logits, 0.0).sum() - top, masses, masses.sum()
    # XLA fuses these unrolled reductions over a short axis, and runs them several times faster.
    most: Array = functools.reduce(lambda a, b: jnp.maximum(a, b), logits, jnp.zeros((), logits.dtype))
    others = jnp.exp(jnp.where(own, 0.0, logits) - most)
    return sum(jnp.where(own, logits, 0.0)) - most, others, sum(others)


@jax.custom_jvp
def _slopes(logits: Array, own: Array) -> Array:
    mine, others, rest = _masses(logits, own)
    return jnp.where(own, rest, -others) * (1 / (jnp.exp(mine) + rest))


@_slopes.defjvp
def _slopes_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    slopes, own, step = _slopes(*primals), primals[1], tangents[0]
    marked = own.astype(slopes.dtype)
    shares = marked - slopes
    # The last term puts back what `1 - share` loses to rounding.
    return slopes, shares * (shares @ step - step) - jnp.where(own, slopes - (marked - shares), 0.0) * step


def share_curvature(slopes: Array) -> tuple[Array, Array, Array]:
    """From the gradient of `log_share`, `d`, `u` and `v` with minus its Hessian `diag(d) + (uv' + vu') / 2`.

    This form keeps its digits where the share is near one. Only the marked outcome has a positive slope.
    """
    return -slopes, slopes, 2.0 * (slopes > 0) - slopes


@jax.custom_jvp
def log_share(logits: Array, own: Array) -> Array:
    """The log of one share of a softmax: `log(exp(logits[own]) / (1 + sum(exp(logits))))`.

    Parameters
    ----------
    logits : array
        A vector, with an entry for each outcome but a reference.
    own : array
        A mask of the same length that marks the outcome. It is all false for the reference.

    Returns
    -------
    array
        One number.

    Examples
    --------
    >>> round(float(log_share(jnp.zeros(3), jnp.arange(3) == 1)), 4)  # log(1/4)
    -1.3863
    """
    mine, _, rest = _masses(logits, own)
    return mine - jnp.log1p(jnp.expm1(mine) + rest)


@log_share.defjvp
def _log_share_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return log_share(*primals), (_slopes(*primals) * tangents[0]).sum()
