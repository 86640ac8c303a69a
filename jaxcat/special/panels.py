"""The log tails of a density, and their first two derivatives, as polynomials on the panels of a line.

The code serves NumPy and JAX alike. Arrays have panels on their last axis, and before that the `POINTS` of
a panel: its lower end, 16 Gauss-Legendre nodes, and its upper end.

Every integral is that of the density `f = exp(l)` times some `g`. Where `l` varies little, the polynomial
through `f g` is integrated. Where it is steep, the integral is `f I` for a smooth `I` that solves
`I' + l' I = g` (Levin's method). So a tail keeps its digits however far it falls within one panel.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from jaxcat.runtime.backend import Array, Scalar, backend_of

NODES = 16
_ROOTS, _WEIGHTS = legendre.leggauss(NODES)
POINTS = np.r_[-1.0, _ROOTS, 1.0]
_INNER = slice(1, -1)

# Each matrix takes the values at the nodes to something linear in the polynomial through them.
_TO_SERIES = np.linalg.inv(legendre.legvander(_ROOTS, NODES - 1))
_EXTEND = legendre.legvander(POINTS, NODES - 1) @ _TO_SERIES
_INTEGRATE = legendre.legvander(POINTS, NODES) @ legendre.legint(_TO_SERIES, lbnd=-1)
_DIFFERENTIATE = legendre.legvander(_ROOTS, NODES - 2) @ legendre.legder(_TO_SERIES)
_SERIES_TO_POWERS = np.column_stack(
    [np.pad(legendre.leg2poly([0] * k + [1]), (0, NODES - 1 - k)) for k in range(NODES)]
)
_MILD = 4.0  # a log-density that varies by no more than this has an exponential that a polynomial follows


def log_zero(dtype: np.dtype) -> float:
    """The stand-in for `log(0)`, which can still be squared."""
    return -(float(np.finfo(dtype).max) ** (1 / 3))


def _times(matrix: Array, values: Array) -> Array:
    """A constant matrix times the values of each panel. It is copied, since JAX remembers its precision."""
    return backend_of(values).xp.matmul(matrix.astype(values.dtype), values)


def misfit(values: Array) -> Array:
    """How far the polynomial through the nodes misses the `values` at the ends of each panel."""
    ends = _EXTEND[[0, -1]]
    residuals = _times(np.c_[[-1.0, 0.0], ends, [0.0, -1.0]], values - values[NODES // 2])
    return backend_of(values).xp.abs(residuals).max(axis=0)


def powers(values: Array) -> Array:
    """The coefficients of the polynomials through the nodes, for a variable from -1 to 1, lowest first."""
    # In two steps and about the middle value, since one matrix would magnify rounding a million times.
    middle = values[..., NODES // 2 : NODES // 2 + 1, :]
    series = _times(_TO_SERIES, values - middle)
    return _times(_SERIES_TO_POWERS, series) + middle * np.eye(NODES, 1, dtype=values.dtype)


class Density(NamedTuple):
    """The `log` of a density at the `POINTS`, with its `slope` and its derivatives in the shapes.

    `first` has a row for each shape, and `second` one for each entry of the Hessian's upper triangle.
    """

    log: Array
    slope: Array
    first: Array
    second: Array

    def weights(self) -> Array:
        """The density, and then each of its derivatives in the shapes, all divided by the density."""
        xp = backend_of(self.log).xp
        return xp.concatenate([xp.ones_like(self.log)[None], self.first, self.second + _pairs(self.first)])


def _pairs(first: Array) -> Array:
    xp = backend_of(first).xp
    return xp.concatenate([first[:0], *(first[j] * first[j:] for j in range(len(first)))])


def _of_logarithm(integrals: Array, count: int) -> tuple[Array, Array]:
    """The first and second derivatives of a log integral in `count` shapes, from the integrals of weights."""
    first = integrals[1 : 1 + count] / integrals[0]
    return first, integrals[1 + count :] / integrals[0] - _pairs(first)


def kinds(density: Density) -> tuple[Array, Array]:
    """Which panels are mild, and which are evenly steep. One that is neither must be halved."""
    log, slope = density.log[_INNER], density.slope[_INNER]
    fall, least, most = log.max(axis=0) - log.min(axis=0), slope.min(axis=0), slope.max(axis=0)
    even = ((least > 0) & (most < 10 * least)) | ((most < 0) & (least > 10 * most))
    return fall <= _MILD, even & (fall > 1)


def _eliminated(system: Array) -> Array:
    """Gauss-Jordan elimination in each panel. The matrices are definite, so they need no pivoting."""
    ops, rows = backend_of(system), np.arange(NODES, dtype=np.int32)[:, None]

    def step(state: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        k, system = state
        factors = ops.xp.where(rows == k, 0.0, system[:, k] / system[k, k])
        return k + 1, system - factors[:, None] * system[k]

    system = ops.while_loop(lambda state: state[0] < NODES, step, (np.int32(0), system))[1]
    return system[:, NODES:] / system[np.arange(NODES), np.arange(NODES)][:, None]


def _levin(slope: Array, weights: Array) -> Array:
    """The smooth solution of `I' + slope I = g` at the nodes, for each `g` of `weights`.

    The equation is solved from a start of zero at the end where the density is lower. That adds a multiple
    of `1 / f`, which no polynomial follows, and which shows as a miss of the start. It is then taken out.
    """
    xp, dtype, rising = backend_of(slope).xp, slope.dtype, slope[0] > 0
    start = xp.where(rising, _EXTEND[0, :, None].astype(dtype), _EXTEND[-1, :, None].astype(dtype))
    pull = xp.where(rising, start, -start) / _WEIGHTS[:, None].astype(dtype)
    matrix = _DIFFERENTIATE[..., None].astype(dtype) + np.eye(NODES, dtype=dtype)[..., None] * slope
    system = xp.concatenate([matrix + pull[:, None] * start, pull[:, None], weights.swapaxes(0, 1)], axis=1)
    solved = _eliminated(system).swapaxes(0, 1)
    at_start = (solved * start).sum(axis=1, keepdims=True)
    miss = 1 - at_start[0]
    return solved[1:] + solved[0] * at_start[1:] * (miss / (miss * miss + (100 * np.finfo(dtype).eps) ** 2))


def _antiderivatives(density: Density, weights: Array, radius: Array, steep: Array) -> tuple[Array, Array]:
    """`scale` and `B`, such that `exp(scale) B` is an antiderivative of the density times each weight."""
    xp, log = backend_of(radius).xp, density.log
    top = log[_INNER].max(axis=0)
    levin = _levin(xp.where(steep, density.slope[_INNER] * radius, _MILD), weights)
    direct = _times(_INTEGRATE, xp.exp(log[_INNER] - top) * weights)
    return xp.where(steep, log, top), radius * xp.where(steep, _times(_EXTEND, levin), direct)


def power_tails(density: Density, reach: float) -> tuple[Array, Array]:
    """The log masses beyond `-reach` and `reach`, and the mean weights there, if the tails are powers.

    `density` is taken at all, a half and a quarter of the reach. The weights are then quadratic in `log x`.
    """
    xp, log, step = backend_of(density.log).xp, density.log, math.log(2)
    alive, weights = log[0] > log_zero(log.dtype), density.weights()
    power = xp.where(alive, (log[1] - log[0]) / step - 1, 1.0)
    mass = log[0] + math.log(reach) - xp.log(xp.where(power > 1e-4, power, np.nan))
    outer, middle, inner = weights[:, 0], weights[:, 1], weights[:, 2]
    slope, curvature = (3 * outer - 4 * middle + inner) / (2 * step), (outer - 2 * middle + inner) / step**2
    means = outer + (slope + curvature / power) / power
    return mass, xp.where(xp.isfinite(means) | (mass > -800), means, 0.0)


class Tails(NamedTuple):
    """The nearer tail of the normalised density on each panel: the lower one where `sign` is 1.

    `log` is its logarithm at all `POINTS`. `jets` has that at the nodes, then its gradient in the point and
    the shapes, and then the upper triangle of its Hessian. `total` has the same for the log of the whole
    integral, and `shares` the probability of each panel.
    """

    sign: Array
    log: Array
    jets: Array
    total: Array
    shares: Array


def tails(density: Density, radius: Array, steep: Array, beyond: tuple[Array, Array]) -> Tails:
    """Integrate `density` over panels of half-width `radius`. `beyond` is from `power_tails`."""
    xp, count, floor = backend_of(radius).xp, len(density.first), log_zero(radius.dtype)
    weights = density.weights()[:, _INNER]
    # A derivative may overflow where the density is far too small to count.
    weights = xp.where(xp.isfinite(weights) | (density.log[_INNER] > density.log.max() - 800), weights, 0.0)
    scale, parts = _antiderivatives(density, weights, radius, steep)

    top = xp.maximum(scale[0], scale[-1])
    whole = xp.exp(scale[-1] - top) * parts[:, -1] - xp.exp(scale[0] - top) * parts[:, 0]
    size = xp.where(whole[0] > 0, whole[0], 1.0)
    masses = xp.concatenate([beyond[0][:1], top + xp.log(size), beyond[0][1:]])
    means = xp.concatenate([beyond[1][:, :1], whole / size, beyond[1][:, 1:]], axis=1)

    # Each sum is relative to its own largest term. The last is over all panels.
    i, j = xp.arange(1, len(masses))[:, None], xp.arange(len(masses))
    relative = xp.exp(masses - masses.max())
    lower = 2 * xp.where(j < i, relative, 0.0).sum(axis=1) + relative[1:] < relative.sum()
    terms = xp.where(xp.where(lower[:, None], j < i, j > i) | (i == len(masses) - 1), masses, -np.inf)
    level = terms.max(axis=1)
    sums = means @ xp.exp(terms - level[:, None]).T
    log_sums, lower = level + xp.log(sums[0]), lower[:-1]

    sign = xp.where(lower, 1.0, -1.0).astype(radius.dtype)
    outer_scale, outer = xp.where(lower, scale[0], scale[-1]), xp.where(lower, parts[:, 0], parts[:, -1])
    unit = xp.maximum(scale, xp.maximum(outer_scale, level[:-1]))
    within = xp.exp(scale - unit) * parts - xp.exp(outer_scale - unit) * outer[:, None]
    integrals = sums[:, None, :-1] * xp.exp(level[:-1] - unit) + sign * within
    log = xp.where(integrals[0] > 0, unit + xp.log(xp.where(integrals[0] > 0, integrals[0], 1.0)), floor)
    log = xp.maximum(xp.maximum(log, log_sums[:-1]) - log_sums[-1], floor)

    hazard = sign * xp.exp(density.log - unit) / integrals[0]
    first, second = _of_logarithm(integrals, count)
    total_first, total_second = _of_logarithm(sums[:, -1:, None], count)
    jets = [
        log[None],
        hazard[None],
        first - total_first,
        (hazard * (density.slope - hazard))[None],
        hazard * (density.first - first),
        second - total_second,
    ]
    zeros = xp.zeros(1 + count, radius.dtype)
    total = xp.concatenate([log_sums[-1:], zeros[:1], total_first.ravel(), zeros, total_second.ravel()])
    return Tails(sign, log, xp.concatenate(jets)[:, _INNER], total, xp.exp(masses[1:-1] - log_sums[-1]))
