"""The predictor at which a link has a given mean: formulas for the built-in links, and a search."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxcat.runtime.backend import Array

_POINTS, _ROUNDS = 257, 4


def _xp(x: Array) -> Any:
    return jnp if isinstance(x, jax.Array) else np


def search(curve: Callable[[Array], Array], means: Array) -> Array:
    """Where `curve` passes each of a vector of `means`, by zooming in on a grid. NaN if it never does."""
    xp = _xp(means)
    rows, shares = np.arange(len(means)), xp.linspace(0.0, 1.0, _POINTS, dtype=means.dtype)

    def zoom(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        grid = state[0]
        gap = curve(grid.ravel()).reshape(grid.shape) - means[:, None]
        crosses = xp.sign(gap[:, :-1]) * xp.sign(gap[:, 1:]) <= 0
        # The sign changes at a pole too, but the misses on both sides of it are large.
        miss = xp.where(crosses, xp.minimum(xp.abs(gap[:, :-1]), xp.abs(gap[:, 1:])), np.inf)
        cell = _POINTS - 2 - xp.argmin(miss[:, ::-1], axis=1)  # of two equal crossings, the positive one
        low, high, before, after = (x[rows, cell + side] for x in (grid, gap) for side in (0, 1))
        share = xp.clip(before / xp.where(before == after, 1.0, before - after), 0.0, 1.0)
        found = xp.where(crosses[rows, cell], low + share * (high - low), np.nan)
        finer = low[:, None] * (1 - shares[None]) + high[:, None] * shares[None]
        return finer, found

    wide = xp.asarray(np.sinh(np.linspace(-85, 85, _POINTS)) * 1e-18, means.dtype)
    state = xp.tile(wide, (len(means), 1)), means
    if xp is jnp:
        return jax.lax.fori_loop(0, _ROUNDS, zoom, state)[1]
    for i in range(_ROUNDS):
        state = zoom(i, state)
    return state[1]


def logit(p: Array) -> Array:
    return _xp(p).log(p) - _xp(p).log1p(-p)


def probit(p: Array) -> Array:
    return jax.scipy.special.ndtri(p) if isinstance(p, jax.Array) else special.ndtri(p)


def cloglog(p: Array) -> Array:
    return _xp(p).log(-_xp(p).log1p(-p))


def loglog(p: Array) -> Array:
    return -_xp(p).log(-_xp(p).log(p))


def cauchit(p: Array) -> Array:
    return _xp(p).where((p >= 0) & (p <= 1), _xp(p).tan(math.pi * (p - 0.5)), np.nan)


def log(mean: Array) -> Array:
    return _xp(mean).log(mean)


def sqrt(mean: Array) -> Array:
    return _xp(mean).sqrt(mean)


def inverse_squared(mean: Array) -> Array:
    return _xp(mean).where(mean > 0, mean**-2.0, np.nan)


# The families' formulas need SciPy, and so take NumPy arrays only.
def aranda_ordaz(p: Array, lam: float) -> Array:
    hazard = -np.log1p(-p)
    return np.log(hazard) + lam * hazard + np.log(special.exprel(-lam * hazard))


def student_t(p: Array, df: float) -> Array:
    return special.stdtrit(df, p)


def log_gamma(p: Array, q: float) -> Array:
    if abs(q) < 1e-4:  # the Cornish-Fisher expansion
        z = special.ndtri(p)
        return z - q * (z * z + 2) / 6
    gamma = (special.gammaincinv if q > 0 else special.gammainccinv)(q**-2, p)
    # A gamma quantile that underflows is in the range where the cdf is a power.
    power = (np.log(p if q > 0 else 1 - p) + special.gammaln(1 + q**-2)) * q**2
    return (np.where(gamma < 1e-100, power, np.log(gamma)) + np.log(q**2)) / q


def skew_normal(p: Array, alpha: float) -> Array:
    found = search(lambda x: special.ndtr(x) - 2 * special.owens_t(x, alpha), np.ravel(p))
    return found.reshape(np.shape(p))
