"""Special functions whose values and first two derivatives keep their digits.

`where` does not stop a NaN derivative in the branch that it rejects, so each branch gets a safe argument.
"""

import math

import jax
import jax.numpy as jnp

from jaxcat.runtime.backend import Array
from jaxcat.runtime.logarithms import log1p_of_fraction, log_given, polynomial, quick_log

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def underflow_guard(x: Array) -> Array:
    """A factor that keeps `x * x` from underflowing, for the second derivative of a logarithm."""
    tiny = float(jnp.finfo(jnp.result_type(x)).tiny)
    return jnp.where(x < tiny**0.4, tiny**-0.7, 1.0)


@jax.custom_jvp
def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))` for `x < 0`: the log of a probability's complement, from its own log.

    Parameters
    ----------
    x : array
        Negative numbers.

    Returns
    -------
    array

    Examples
    --------
    >>> round(float(log1mexp(math.log(0.75))), 4)  # log(1/4)
    -1.3863
    """
    return jnp.where(x > -math.log(2), quick_log(-jnp.expm1(x)), log1p_of_fraction(-jnp.exp(x)))


@log1mexp.defjvp
def _log1mexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    grown = jnp.exp(x)
    # Near zero a short series stands in for expm1, which costs as much again as the rest.
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7))))))
    boost = underflow_guard(-x)
    return log1mexp(x), (dx * boost) * (grown / jnp.where(x > -0.02, series * boost, grown - 1))


# Chebyshev's fit (mpmath.chebyfit) to (hazard(x) - x) (x + 5), in (x - 5) / (x + 5).
_EXCESS = (
    6.518298354985978e-08, -1.7176002905704404e-07, -3.9541289020967604e-07, 1.6599317771528405e-06,
    8.233703605434115e-08, -7.022722617313296e-06, 8.231653388404943e-06, 1.282152054321213e-05,
    -4.428663838769809e-05, 2.304412859521576e-05, 0.00010909378019183885, -0.00023692323545743986,
    -3.7995032198159737e-06, 0.0007603041828119704, -0.0010813220777337084, -0.0007880557216475147,
    0.004398055696114125, -0.004041601765265648, -0.006933591804814949, 0.02223241133187009,
    -0.014677291898301708, -0.04060626213472945, 0.11308979128397195, -0.08631347402150004,
    -0.1849722441526999, 0.7386350010143911, -1.404603790452801, 1.865039671258421,
)  # fmt: skip


@jax.custom_jvp
def normal_hazard(x: Array) -> tuple[Array, Array]:
    """The normal hazard `phi(x) / (1 - Phi(x))` for `x >= 0`, and its excess over `x`.

    It is also called the inverse Mills ratio. It is NaN for a negative `x`, where `tails.normal` serves.

    Parameters
    ----------
    x : array
        Numbers from 0 up.

    Returns
    -------
    hazard, excess : array

    Examples
    --------
    >>> [round(float(part), 4) for part in normal_hazard(0.0)]  # sqrt(2 / pi)
    [0.7979, 0.7979]
    """
    u = 1 / jnp.where(x < 0, jnp.nan, x + 5)
    excess = u * polynomial(_EXCESS, 1 - 10 * u)
    return x + excess, excess


@normal_hazard.defjvp
def _normal_hazard_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    hazard, excess = normal_hazard(*primals)
    return (hazard, excess), (tangents[0] * (hazard * excess), tangents[0] * (hazard * excess - 1))


def safe_log(x: Array) -> Array:
    """`log(x)`, but 0 at 0: for a logarithm that is about to be multiplied by `x`.

    Parameters
    ----------
    x : array
        Numbers from 0 up.

    Returns
    -------
    array

    Examples
    --------
    >>> float(safe_log(0.0))
    0.0
    """
    return quick_log(jnp.where(x > 0, x, 1.0))


@jax.custom_jvp
def log_ratio(a: Array, b: Array, difference: Array) -> Array:
    """`log(a / b)`, given an accurate `difference = a - b`, which keeps its digits where `a` is near `b`.

    Parameters
    ----------
    a, b : array
        Positive numbers.
    difference : array
        `a - b`, computed without cancellation.

    Returns
    -------
    array

    Examples
    --------
    >>> f"{log_ratio(1.0, 1.0, 1e-20):.1e}"
    '1.0e-20'
    """
    return log_given(a / b, difference / b)


@log_ratio.defjvp
def _log_ratio_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (a, b, difference), (da, db, dd) = primals, tangents
    near = jnp.abs(difference) < 0.5 * b
    slope = (jnp.where(near, dd, da) - jnp.where(near, difference, a) / b * db) / a
    return log_ratio(a, b, difference), slope
