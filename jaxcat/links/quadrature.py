"""Both log tails of a distribution from its log-density, which need not be normalised.

The line is cut into panels that widen geometrically from 0, and a panel is halved for as long as it is not
resolved. That finds a peak or a kink wherever it is. The panels' masses, summed from either end, make a
table that depends on the shapes alone, so a row adds only the stretch from its own point to the next knot.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.precision import standard_promotion
from jaxcat.special.elementary import log1mexp
from jaxcat.special.tails import Tails, by_side

Density = Callable[[Array], Array]
Shape = dict[str, Array]

# JAX remembers the precision of a captured array by its identity, so each use takes a copy.
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(20)
_NODES, _WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2
_POSITIVE = np.r_[1.0, 4.0, 16.0, 64 * 7.0 ** np.arange(21)]
_KNOTS = np.r_[-_POSITIVE[::-1], 0.0, _POSITIVE]
_PANELS = 208
_FALL = 36.0  # a log-density that has fallen by this much adds nothing more


def _floor() -> float:
    """The stand-in for `log(0)`, which can still be squared."""
    return -(float(jnp.finfo(jnp.result_type(float)).max) ** (1 / 3))


def _floored(logpdf: Callable[..., Array], shape: Shape) -> Density:
    """The log-density of an array of points. NaN, as from overflow or outside a support, is no mass."""

    def density(x: Array) -> Array:
        value = jax.vmap(lambda x: logpdf(x, **shape))(x.ravel()).reshape(x.shape)
        return jnp.where(value > _floor(), value, _floor())

    return density


def _stretch(density: Density, a: Array, b: Array) -> tuple[Array, Array]:
    """The part of `[a, b]` that holds its mass, as a start and a signed length. Far out it is one end."""
    low, high = lax.stop_gradient((a, b))
    inward = jnp.array([1.0, -1.0])
    ends = jnp.where(inward > 0, low, high) + 1e-6 * (high - low) * inward
    heights, slopes = jax.jvp(density, (ends,), (inward,))
    first = heights[0] >= heights[1]
    end, height, rate, sign = (jnp.where(first, v[0], v[1]) for v in (ends, heights, -slopes, inward))
    reach, drop = _FALL / jnp.where(rate > 0, rate, 1.0), rate * (high - low)
    steep = (drop > _FALL) & ((density(end + sign * reach) < height - 0.8 * _FALL) | (drop > 1e8))
    return jnp.where(first, a, b), sign * jnp.where(steep, lax.stop_gradient(reach), b - a)


def _log_integral(values: Array, length: Array) -> Array:
    """Gauss-Legendre, from the logarithms at the nodes of each stretch."""
    top = lax.stop_gradient(values.max(axis=1))
    total = jnp.exp(values - top[:, None]) @ jnp.array(_WEIGHTS.copy())
    return jnp.where(length != 0, top + jnp.log(total) + jnp.log(jnp.abs(length)), _floor())


def _nodes(start: Array, length: Array) -> Array:
    return start[..., None] + length[..., None] * jnp.array(_NODES.copy())


class Mesh(NamedTuple):
    """Panels from `lower` to `upper` in order, each with its stretch, log `mass` and the `error` of that."""

    lower: Array
    upper: Array
    start: Array
    length: Array
    mass: Array
    error: Array


def _mesh(density: Density) -> Mesh:
    def urgency(panels: Array) -> Array:
        # The root makes a light panel count for more than its mass, since tails need relative accuracy.
        mesh = Mesh(*panels.T)
        return jnp.where(mesh.error > 1, 2.0, mesh.error * jnp.exp((mesh.mass - mesh.mass.max()) / 2))

    def split(state: PyTree) -> PyTree:
        panels, urgent, used = state
        worst = urgent.argmax()
        # The two halves, their left halves, and their right halves.
        shares = np.array([[0, 2, 0, 2, 1, 3], [2, 4, 1, 3, 2, 4]]) / 4
        a, b = panels[worst, 0] * (1 - shares) + panels[worst, 1] * shares
        start, length = jax.vmap(functools.partial(_stretch, density))(a, b)
        mass = _log_integral(density(_nodes(start, length)), length)
        error = jnp.minimum(jnp.abs(jnp.logaddexp(mass[2:4], mass[4:]) - mass[:2]), 1.0)
        halves = jnp.stack([a[:2], b[:2], start[:2], length[:2], mass[:2], error], axis=1)
        panels = jnp.where(np.arange(_PANELS)[:, None] > worst, jnp.roll(panels, 1, axis=0), panels)
        panels = lax.dynamic_update_slice_in_dim(panels, halves, worst, 0)
        return panels, urgency(panels), used + 1

    # The first panels have not been assessed, which an error of 2 marks. The spare ones are empty.
    edges, count = np.pad(_KNOTS, (0, _PANELS + 1 - len(_KNOTS)), "edge"), len(_KNOTS) - 1
    error = 2.0 * (np.arange(_PANELS) < count)
    panels = jnp.array(
        np.c_[edges[:-1], edges[1:], np.zeros((_PANELS, 2)), np.full(_PANELS, _floor()), error]
    )
    tolerance = 50 * jnp.finfo(panels.dtype).eps
    panels, _, _ = lax.while_loop(
        lambda state: (state[1].max() > tolerance) & (state[2] < _PANELS),
        split,
        (panels, jnp.array(error), count),
    )
    return Mesh(*panels.T)


def _table(logpdf: Callable[..., Array], shape: Shape, mesh: Mesh) -> Array:
    """For each panel, the log masses below it and above it, and the log of the whole mass."""
    edges = np.repeat([[_KNOTS[0] / 2, _KNOTS[0]], [_KNOTS[-1] / 2, _KNOTS[-1]]], 10, axis=1)
    values = _floored(logpdf, shape)(jnp.concatenate([_nodes(mesh.start, mesh.length), edges]))
    # Beyond the last knots only a power law has any mass left.
    inner, outer = values[-2:, 0], values[-2:, -1]
    power = jnp.where(outer > _floor(), (inner - outer) / math.log(2) - 1, 1.0)
    beyond = outer + math.log(_KNOTS[-1]) - jnp.log(jnp.where(power > 1e-4, power, jnp.nan))
    masses = jnp.concatenate([beyond[:1], _log_integral(values[:-2], mesh.length), beyond[1:]])
    # Each sum is relative to its own largest term. As one matrix, the sums serve every derivative.
    i, j = jnp.arange(2 * _PANELS + 1)[:, None], jnp.arange(_PANELS + 2)
    level = lax.stop_gradient(masses)
    terms = jnp.where(
        jnp.where(i < _PANELS, j <= i, (j > i - _PANELS + 1) | (i == 2 * _PANELS)), level, -jnp.inf
    )
    top = terms.max(axis=1)
    sums = top + jnp.log(jnp.exp(terms - top[:, None]) @ jnp.exp(masses - level))
    return jnp.stack([sums[:_PANELS], sums[_PANELS:-1], jnp.full(_PANELS, sums[-1])], axis=1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@standard_promotion()
def _look_up(table: Callable[[Array, Mesh], Array], values: Array, mesh: Mesh, row: Array) -> Array:
    """A row of a table. Its derivatives are tables too; reverse mode would build one for each row of data."""
    return table(values, mesh)[row]


@_look_up.defjvp
@standard_promotion()
def _look_up_jvp(table: Callable[[Array, Mesh], Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _look_up(table, *primals), (_look_up(jax.jacfwd(table), *primals) * tangents[0]).sum(axis=-1)


@standard_promotion()
def survey(logpdf: Callable[..., Array], shape: Shape) -> tuple[Mesh, Array]:
    """The mesh and the table at these shapes, without derivatives in them."""
    shape = lax.stop_gradient(shape)
    mesh = lax.stop_gradient(_mesh(_floored(logpdf, shape)))
    return mesh, _table(logpdf, shape, mesh)


def _tails_at(logpdf: Callable[..., Array], shape: Shape, mesh: Mesh, table: Array, x: Array) -> Tails:
    fixed, heaviest = _floored(logpdf, lax.stop_gradient(shape)), mesh.mass.argmax()
    inside = (mesh.lower[heaviest] + mesh.upper[heaviest]) / 2
    side = x - mesh.lower[(table[:, 0] < table[:, 1]).sum()]
    below, given, x = side < 0, x, jnp.clip(x, _KNOTS[0] * 0.99, _KNOTS[-1] * 0.99)
    # The stretch towards the nearer tail is never empty, so a kink at a knot has one-sided derivatives.
    row = jnp.where(below, mesh.upper < x, mesh.upper <= x).sum(dtype="int32")
    if shape:
        values = jnp.stack(list(shape.values()))
        entry = _look_up(lambda v, m: _table(logpdf, dict(zip(shape, v, strict=True)), m), values, mesh, row)
    else:
        entry = table[row]
    alive = fixed(lax.stop_gradient(x)) > _floor()
    ends = jnp.where(below, mesh.lower[row], x), jnp.where(below, x, mesh.upper[row])
    start, length = _stretch(fixed, *(jnp.where(alive, end, inside) for end in ends))
    part = jnp.where(alive, _floored(logpdf, shape)(_nodes(start, length)), _floor())
    rest = jnp.where(below, entry[0], entry[1])
    top = lax.stop_gradient(jnp.maximum(part.max(), rest))
    mass = jnp.exp(rest - top) + jnp.abs(length) * (jnp.exp(part - top) * jnp.array(_WEIGHTS.copy())).sum()
    near = top + jnp.log(mass) - entry[2]
    # Past the last knot, a tail that still has mass is unknown.
    unknown = jnp.isnan(x) | ((given != x) & (near > -_FALL))
    near = jnp.where(jnp.isinf(given), _floor(), near + jnp.where(unknown, jnp.nan, 0.0))
    return by_side(side, jnp.where(near < _floor() / 2, -jnp.inf, near), log1mexp(near))


@standard_promotion()
def log_tails(logpdf: Callable[..., Array], x: Array, shape: Shape, known: Any = None) -> Tails:
    """`log F(x)` and `log(1 - F(x))` for the density proportional to `exp(logpdf(x, **shape))`.

    `known` is the `survey`, if the caller has it.
    """
    shape = {name: jnp.asarray(value, float) for name, value in shape.items()}
    mesh, table = survey(logpdf, shape) if known is None else jax.tree.map(jnp.array, known)
    return jnp.vectorize(functools.partial(_tails_at, logpdf, shape, mesh, table))(x)
