"""Logarithms in plain arithmetic, good to rounding. Those of JAX 0.10 take four times as long on a CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxcat.runtime.backend import Array, Scalar, once


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Highest power first. Estrin's scheme, whose products need not wait for each other as Horner's do."""
    terms: list[Scalar] = list(coefficients)
    while len(terms) > 1:
        odd = len(terms) % 2
        terms[odd:] = [high * x + low for high, low in zip(terms[odd::2], terms[odd + 1 :: 2], strict=True)]
        x = x * x
    return terms[0]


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


def log_given(x: Array, excess: Array | None) -> Array:
    """`log(x)`, given an `x - 1` that may have more digits. It has no derivative of its own."""
    x = jnp.asarray(x, jnp.result_type(x, float))
    info = np.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}")
    power = (bits - np.array(0.75, x.dtype).view(bits.dtype)) >> info.nmant
    rest = lax.bitcast_convert_type(bits - (power << info.nmant), x.dtype) - 1  # from -1/4 to 1/2
    rest = rest if excess is None else jnp.where(power == 0, excess, rest)
    value = power.astype(np.int32).astype(x.dtype) * math.log(2) + log1p_of_fraction(rest)
    return jnp.where(x > 0, jnp.where(x < np.inf, value, x), jnp.where(x == 0, -np.inf, np.nan))


@jax.custom_jvp
def quick_log(x: Array) -> Array:
    """`log(x)`, good to rounding, in arithmetic that a CPU runs several times faster than JAX's own.

    Parameters
    ----------
    x : array
        Positive numbers.

    Returns
    -------
    array

    Examples
    --------
    >>> round(float(quick_log(2.0)), 4)
    0.6931
    """
    return log_given(x, None)


@jax.custom_jvp
def quick_log1p(x: Array) -> Array:
    """`log(1 + x)`, in the same arithmetic as `quick_log`.

    Parameters
    ----------
    x : array
        Numbers above -1.

    Returns
    -------
    array

    Examples
    --------
    >>> f"{quick_log1p(1e-20):.1e}"
    '1.0e-20'
    """
    return log_given(1 + x, x)


quick_log.defjvp(lambda x, dx: (quick_log(*x), dx[0] / x[0]))
quick_log1p.defjvp(lambda x, dx: (quick_log1p(*x), dx[0] / (1 + x[0])))


_QUICK = {
    lax.log_p: jax.jit(lambda x: once(quick_log(x))),
    lax.log1p_p: jax.jit(lambda x: once(quick_log1p(x))),
}


def _swapped(item: Any) -> Any:
    """A trace, or a setting of one of its steps, with our logarithms in the place of JAX's."""
    if type(item) is tuple:
        return tuple(map(_swapped, item))
    if isinstance(item, core.Jaxpr):
        return item.replace(eqns=[_swapped_step(step) for step in item.eqns])
    return item.map_jaxpr(_swapped) if isinstance(item, core.ClosedJaxpr) else item


def _swapped_step(step: Any) -> Any:
    if step.primitive in _QUICK and (like := step.invars[0].aval).dtype == np.float64:
        (call,) = jax.make_jaxpr(_QUICK[step.primitive])(jax.ShapeDtypeStruct(like.shape, like.dtype)).eqns
        return call.replace(invars=step.invars, outvars=step.outvars)
    return step.replace(params={name: _swapped(value) for name, value in step.params.items()})


def with_quick_logs(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    """`function` with these logarithms throughout, so that a user's code gains as the built-in models do."""
    return lambda *args: core.jaxpr_as_fun(_swapped(jax.make_jaxpr(function)(*args)))(*jax.tree.leaves(args))
