"""A table of the log tails of a density, built in NumPy on the host and by the same code in a JAX trace.

The line is cut into panels that widen geometrically from 0. A panel is halved until polynomials follow both
the log-density and the log tail on it. That finds a peak, a kink or the end of a support wherever it is.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcat.runtime.backend import Array, Scalar, backend_of
from jaxcat.runtime.shared import in_numpy
from jaxcat.special import panels
from jaxcat.special.panels import NODES, POINTS, Density, log_zero

Evaluate = Callable[[Array], Array]
"""From an array of points to a stack of the fields of `Density` there."""

REACH = 2.0**63
SIDE = 20
PANELS = SIDE * SIDE
_POSITIVE = np.r_[0.25, 0.5, 0.75, np.arange(1, 4, 0.5), 4:8, 8, 10, 12, 2.0 ** np.arange(4, 64)]
_KNOTS = np.r_[-_POSITIVE[::-1], 0.0, _POSITIVE]
_PER_ROUND = 24
_RESERVE = 48  # panels that a rough log-density must leave for the log tail


class Table(NamedTuple):
    """The polynomials of `panels.Tails.jets`, for a fixed number of panels. The spare ones are empty.

    `knots` are the panels' lower ends. `frames` has each one's centre, inverse half-width and sign, and
    `powers` its coefficients: powers by jets. A last row of both is for the log of the whole integral.
    `error` is a bound on that of any probability. The coefficients are NaN unless `is_accurate`.
    """

    knots: Array
    frames: Array
    powers: Array
    error: Array


def is_accurate(error: Array) -> Array:
    return error < np.finfo(error.dtype).eps ** 0.38


def table_like(count: int, dtype: Any) -> Table:
    """The shapes of the table of a density with `count` shapes."""
    jets = (count + 2) * (count + 3) // 2
    shapes = (PANELS,), (PANELS + 1, 3), (PANELS + 1, NODES, jets), ()
    return Table._make(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)


class _Survey(NamedTuple):
    """The density on the panels between `lower` and `upper`, and at the three points for each power tail."""

    lower: Array
    upper: Array
    density: Density
    far: Density

    @property
    def radius(self) -> Array:
        return backend_of(self.lower).xp.where(self.upper > self.lower, (self.upper - self.lower) / 2, 1.0)

    def excess(self, values: Array, allowed: float) -> Array:
        """The misfit of `values` where it is more than `allowed` and than their rounding, or else zero."""
        xp, eps, log = backend_of(values).xp, np.finfo(values.dtype).eps, self.density.log
        range_ = values[1:-1].max(axis=0) - values[1:-1].min(axis=0)
        size = abs(values[NODES // 2]) + abs(xp.where(log > log_zero(log.dtype), log, 0.0)[NODES // 2])
        rounding = 30 * eps * (3 + size + range_ * (1 + xp.abs(self.lower) / self.radius))
        misfit = panels.misfit(values)
        return xp.where(misfit <= allowed + 2e-12 * range_ + rounding, 0.0, xp.fmin(misfit, 1.0))

    def roughness(self) -> tuple[Array, Array]:
        """What the log-density lacks for integration on each panel, and which panels are steep."""
        xp = backend_of(self.lower).xp
        excess, (mild, steep) = self.excess(self.density.log, 1e-11), panels.kinds(self.density)
        return xp.where(mild | steep, excess, 1.0), steep & (excess < 1e-6)

    def heights(self) -> Array:
        """The log-density's maximum on each panel, relative to the largest."""
        return self.density.log.max(axis=0) - self.density.log.max()

    def matters(self) -> Array:
        """A density that has fallen by so much may count as zero."""
        return self.heights() > max(-1e12, log_zero(self.lower.dtype) / 1e3)

    def urgency(self, excess: Array) -> Array:
        """Which panels to halve first. It is zero for those that need not or cannot be halved."""
        xp, eps, width = backend_of(excess).xp, np.finfo(excess.dtype).eps, self.upper - self.lower
        masses = xp.exp(self.heights()) * width
        share = masses / masses.sum()
        wide = (width > 512 * eps * abs(self.lower)) & ((width > 512 * eps) | (share > 1e-9))
        # The root makes a light panel count for more than its mass, since tails need relative accuracy.
        return xp.where(wide & self.matters(), excess * (xp.sqrt(share) + 1e-6), 0.0)


def _panels(knots: Array) -> tuple[Array, Array]:
    """The lower and upper ends of the panels. The host has no need of the spare ones."""
    xp = backend_of(knots).xp
    lower = knots[knots < REACH] if xp is np else knots
    return lower, xp.concatenate([lower[1:], np.full(1, REACH, knots.dtype)])


def _points(knots: Array) -> Array:
    """Where the density is needed: a column for each power tail, and then one for each panel."""
    xp, info, (lower, upper) = backend_of(knots).xp, np.finfo(knots.dtype), _panels(knots)
    points = (lower + upper) / 2 + (upper - lower) / 2 * POINTS[:, None].astype(knots.dtype)
    # The ends lie just inside, so that a jump at a knot belongs to neither panel.
    inset = [2 * info.eps * abs(end) + info.tiny**0.5 for end in (lower, upper)]
    points = xp.minimum(xp.maximum(points, lower + inset[0]), upper - inset[1])
    far = np.outer(0.5 ** np.arange(len(POINTS)), [-REACH, REACH]).astype(knots.dtype)
    return xp.concatenate([far, points], axis=1)


def _surveyed(count: int, knots: Array, found: Array) -> _Survey:
    """From what was `found` at the `_points`. NaN, as from overflow or outside a support, is no mass."""
    xp, floor, (lower, upper) = backend_of(knots).xp, log_zero(knots.dtype), _panels(knots)
    found = found[..., : 2 + len(lower)]
    alive = (found[0] > floor) & xp.concatenate([np.ones(2, bool), upper > lower])
    found = xp.where(alive, found, floor * np.eye(len(found), 1, dtype=knots.dtype)[..., None])
    parts = (Density(x[0], x[1], x[2 : 2 + count], x[2 + count :]) for x in (found[..., 2:], found[..., :2]))
    return _Survey(lower, upper, *parts)


def _padded(rows: Array, size: int) -> Array:
    return rows if len(rows) == size else np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def _tabulated(survey: _Survey, knots: Array, rough: Array, steep: Array) -> tuple[Table, Array]:
    """The table on these panels, and what the log tail lacks on each."""
    xp, dtype, floor = backend_of(knots).xp, knots.dtype, log_zero(knots.dtype)
    tails = panels.tails(survey.density, survey.radius, steep, panels.power_tails(survey.far, REACH))
    excess = xp.maximum(rough, survey.excess(tails.log, 0.0))
    error = (excess * tails.shares).sum() + xp.where(abs(tails.total[0]) < 1e6, 0.0, np.nan).astype(dtype)

    # The last panel at the end of a support is so narrow that it can count as outside.
    empty = (tails.log.min(axis=0) < floor / 2) | ((excess > 0) & ~survey.matters())
    nothing = floor * np.eye(len(tails.jets), 1, dtype=dtype)[..., None]
    powers = panels.powers(xp.where(empty, nothing, tails.jets)).transpose(2, 1, 0)
    total = tails.total * np.eye(NODES, 1, dtype=dtype)[None]
    powers = xp.where(is_accurate(error), xp.concatenate([_padded(powers, PANELS), total]), np.nan)
    frames = xp.stack([(survey.lower + survey.upper) / 2, 1 / survey.radius, tails.sign], axis=1)
    frames = xp.concatenate([_padded(frames, PANELS), np.zeros((1, 3), dtype)])
    # Either tail of a heavy panel may be small somewhere on it, and only one of them is tabulated.
    return Table(knots, frames, powers, error), xp.where(tails.shares > 0.3, xp.maximum(excess, 1e-6), excess)


def table_on(knots: Array, evaluate: Evaluate, count: int) -> Table:
    """The table on given panels. In a trace it can be differentiated, in forward mode."""
    survey = _surveyed(count, knots, evaluate(_points(knots)))
    return _tabulated(survey, knots, *survey.roughness())[0]


def _halved(survey: _Survey, knots: Array, urgency: Array, room: Array) -> Array:
    """The knots with the middles of the most urgent panels, as far as there is `room` for them."""
    xp = backend_of(knots).xp
    worst = xp.argsort(-urgency)[:_PER_ROUND]
    wanted = (urgency[worst] > 0) & (np.arange(_PER_ROUND, dtype=np.int32) < room)
    middles = xp.where(wanted, ((survey.lower + survey.upper) / 2)[worst], REACH)
    return xp.sort(xp.concatenate([knots, middles]))[:PANELS]


class _Round(NamedTuple):
    """The state of the search for panels. The table counts once that is `done`."""

    done: Scalar
    knots: Array
    table: Table


def _blank(count: int, dtype: Any) -> Table:
    return Table._make(np.zeros(x.shape, dtype) for x in table_like(count, dtype))


def _refined(count: int, knots: Array, *fields: Array) -> _Round:
    """One round of halving, given the `fields` of the density at the points of these `knots`."""
    ops, xp = backend_of(knots), backend_of(knots).xp
    survey, room = _surveyed(count, knots, xp.stack(fields)), (knots == REACH).sum(dtype=np.int32)
    rough, steep = survey.roughness()
    # The log tail is singular at the end of a support, even if the log-density is not.
    dead = survey.density.log.max(axis=0) <= log_zero(knots.dtype)
    edge = (xp.roll(dead, 1) | xp.roll(dead, -1)) & (xp.abs(survey.lower + survey.upper) < REACH)
    urgency = survey.urgency(xp.where(edge, 1.0, rough))

    def integrate(_: Any) -> tuple[Table, Array]:
        table, excess = _tabulated(survey, knots, rough, steep)
        return table, xp.where(xp.isnan(table.error), 0.0, survey.urgency(excess))

    # Integration is the costly part, so it waits until the log-density is resolved.
    ready = ~(urgency > 0).any() | (room <= _RESERVE)
    table, urgency = ops.rarely(ready, integrate, (_blank(count, knots.dtype), urgency))
    done = ready & (~(urgency > 0).any() | (room == 0))
    return _Round(done, _halved(survey, knots, urgency, room), table)


def tabulate(evaluate: Evaluate, count: int, like: Array) -> Table:
    """The table of a density with `count` shapes, on the backend and in the precision of `like`."""
    ops, dtype = backend_of(like), like.dtype
    knots = np.pad(_KNOTS, (0, PANELS - len(_KNOTS)), "edge").astype(dtype)
    first = _Round(np.False_, knots, _blank(count, dtype))

    def refine(state: _Round) -> _Round:
        fields = evaluate(_points(state.knots))
        return in_numpy(functools.partial(_refined, count), first, state.knots, *fields)

    return ops.while_loop(lambda state: ~state.done, refine, first).table
