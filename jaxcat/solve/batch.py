"""Newton steps for many likelihoods of one shape at once, such as resamples or responses on one design.

Only the plain case is handled here. A member that does not reach a regular maximum in a few steps is left
for the full solver, which knows about limits, edges and aliasing.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxcat.engine.dense import moves
from jaxcat.engine.likelihood import Basis, along
from jaxcat.engine.objective import Objective
from jaxcat.engine.point import UNASKED, Point, Sweep, examine
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import Derivatives
from jaxcat.runtime.backend import HOST, Array, Backend, PyTree
from jaxcat.runtime.chunks import chunks_of, map_chunks
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.row_functions import static
from jaxcat.solve.newton import RUNNING, Control, Status, StepControl

S = TypeVar("S")
Sweeps = Callable[[Array, Array, bool], Sweep]
"""`(which members, their working coordinates, expected)` to their sweeps, stacked."""

_MOST_ROWS = 1 << 14  # beyond this a fit's own sweeps dwarf its overhead, so a batch gains nothing
_MOST_PRODUCTS = 1 << 23
_WORTH_COMPILING = 300  # this many members, solved one by one, take about as long as a compilation
_STEPS = 24


class Maxima(NamedTuple):
    """For each member: whether it is `done`, and then its working coordinates, value and their covariance."""

    done: Array
    w: Array
    value: Array
    cov: Array


def _shapes_as_slots(function: Derivatives, eta: Array, shape: Array, data: PyTree) -> list[Array]:
    return function(eta[: function.model.slots], eta[function.model.slots :], data)


def _same(a: PyTree, b: PyTree) -> bool:
    if a is b:
        return True
    (ours, tree), (theirs, other) = (tuple[Any, ...](jax.tree.flatten(x)) for x in (a, b))
    return tree == other and all(x is y or np.array_equal(x, y) for x, y in zip(ours, theirs, strict=True))


class _SharedDesign:
    """With the products of the design's columns at hand, all members' informations are one matrix product."""

    def __init__(self, likelihood: RegressionLikelihood, basis: Basis | None, size: int, large: bool) -> None:
        self.likelihood, self.design = likelihood, moves(likelihood, basis, np.eye(size))
        self.chunk = likelihood.chunk_size if large else SMALL_CHUNK
        self.picked = any(term.pick is not None for term in likelihood.terms)
        used = np.asarray(self.design.any(axis=2))
        self.pairs = []
        for s, t in zip(*np.triu_indices(len(used)), strict=True):
            a, b = np.nonzero(np.triu(np.outer(used[s], used[t]) | np.outer(used[t], used[s])))
            self.pairs.append((s, t, a, b))
        self.fits = sum(len(a) for _, _, a, _ in self.pairs) * likelihood.n_rows <= _MOST_PRODUCTS

    @functools.cached_property
    def products(self) -> list[Array]:
        d = self.design
        return [(d[s, a] * d[t, b] + (d[t, a] * d[s, b] if s != t else 0)).T for s, t, a, b in self.pairs]

    def serves(self, member: Any) -> bool:
        own = self.likelihood
        return (
            jax.tree.leaves(member.data)[0].shape[0] == own.n_rows
            and _same(member.terms, own.terms)
            and _same(member.offset, own.offset)
            and (not self.picked or _same(member.data["y"], own.data["y"]))
        )

    def sweeps(self, members: Sequence[Any]) -> Sweeps:
        own, (k, size, n) = self.likelihood, self.design.shape
        data = jax.tree.map(lambda *leaves: np.stack(leaves), *(member.data for member in members))
        weights = None
        if any(member.weights is not None for member in members):
            weights = np.stack([np.ones(n) if m.weights is None else m.weights for m in members])

        def sweeps(which: Array, w: Array, expected: bool) -> Sweep:
            def flat(x: Array) -> Array:
                return (x if len(which) == len(x) else x[which]).reshape(-1, *x.shape[2:])

            eta = w @ self.design
            if own.offset is not None:
                eta[: own.model.slots] += own.offset.T[:, None]
            function: Any = Derivatives(own.model, 2, expected and not own.model.canonical)
            function = static(_shapes_as_slots, function) if own.shapes else function
            rows, frequencies = jax.tree.map(flat, (data, weights))
            chunk = self.chunk if 4 * len(w) * n > self.chunk else SMALL_CHUNK  # for the last stragglers
            out = run_rows(function, eta.reshape(k, -1), np.zeros(0), rows, frequencies, chunk)
            out = out.reshape(-1, len(w), n)
            information = np.zeros((len(w), size, size))
            for (_, _, a, b), products, weight in zip(self.pairs, self.products, out[1 + k :], strict=True):
                information[:, b, a] = information[:, a, b] = information[:, a, b] + weight @ products
            score = (out[1 : 1 + k] @ self.design.swapaxes(1, 2)).sum(axis=0)
            return Sweep(out[0].sum(axis=1), score, information)

        return sweeps


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _mapped(tree: Any, axes: Any, expected: bool, objective: Objective, leaves: Any, w: Array) -> Sweep:
    def one(leaves: Any, w: Array) -> Sweep:
        return replace(objective, likelihood=jax.tree.unflatten(tree, leaves)).sweep_working(w, 2, expected)

    return jax.vmap(one, (axes, 0))(leaves, w)


def _mapped_sweeps(objective: Objective, members: Sequence[Any], size: int) -> Sweeps | None:
    """Any objective under `vmap`, always on `size` members so that it is compiled once."""
    flat, trees = zip(*map(jax.tree.flatten, members), strict=True)
    columns = list(zip(*flat, strict=False))
    if len(set(trees)) > 1 or any(len(set(map(np.shape, column))) > 1 for column in columns):
        return None
    axes = tuple(None if all(leaf is column[0] for leaf in column) else 0 for column in columns)
    stacks = [
        column[0] if axis is None else np.stack(column) for column, axis in zip(columns, axes, strict=True)
    ]
    bare = replace(objective, likelihood=None, subspace=None)  # type: ignore[arg-type]

    def sweeps(which: Array, w: Array, expected: bool) -> Sweep:
        fill = np.arange(size) % len(which)
        leaves = tuple(x if axis is None else x[which[fill]] for x, axis in zip(stacks, axes, strict=True))
        out = _mapped(trees[0], axes, expected, bare, leaves, w[fill])
        return Sweep(*(np.asarray(x)[: len(which)] for x in out[:3]))

    return sweeps


class _Stacked(Backend):
    """The host, for arrays that have a member on their first axis."""

    def select(self, first: Any, a: S, b: S) -> S:
        def pick(x: Any, y: Any) -> Any:
            return np.where(first.reshape(-1, *[1] * (max(np.ndim(x), np.ndim(y)) - 1)), x, y)

        return jax.tree.map(pick, a, b) if isinstance(a, tuple) else pick(a, b)

    def either(self, first: Any, a: Callable[[], S], b: Callable[[], S]) -> S:
        return self.select(first, a(), b())


def _examined(x: Array, sweep: Sweep) -> Point:
    """`examine` for a stack. An ill-conditioned member needs a basis of its own, so its decrement is NaN."""
    matrix = sweep.information
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        factor = np.stack([HOST.cholesky(one) for one in matrix])
    pivots = factor.diagonal(0, 1, 2) ** 2
    sound = (pivots > 1e-9 * matrix.diagonal(0, 1, 2)).all(axis=1) & np.isfinite(sweep.value)
    step = np.full_like(x, np.nan)
    step[sound] = np.linalg.solve(matrix[sound], sweep.score[sound, :, None])[:, :, 0]
    for j in np.flatnonzero(np.isnan(pivots).any(axis=1) & np.isfinite(sweep.value)):
        step[j] = examine(x[j], Sweep(sweep.value[j], sweep.score[j], matrix[j])).step
    return Point(x, sweep, step, np.vecdot(step, sweep.score), UNASKED, np.log(pivots).sum(axis=1))


def _climb(objective: Objective, sweeps: Sweeps, starts: Array, information: str | None) -> Maxima:
    """Newton from the rows of `starts`, in working coordinates. Members leave the stack as they end."""
    (count, size), space, constraints = starts.shape, objective.subspace, objective.constraints
    first = starts if space is None else starts[:, space.free]
    # Newton squares the error in the step that follows the test, but the information is taken before it.
    control = Control(_STEPS, 1e-9 if information is None else 1e-12, wary=True)
    rules = StepControl(_Stacked(), starts.dtype, control)

    def working(which: Array, x: Array) -> Array:
        return x if space is None else starts[which] + (x - first[which]) @ space.directions.T

    def evaluate(which: Array, x: Array, expected: bool = False) -> Sweep:
        sweep = sweeps(which, w := working(which, x), expected)
        if constraints.bounds:
            inside = np.isfinite(constraints.free(w)).all(axis=1)
            sweep = sweep._replace(value=np.where(inside, sweep.value, np.nan))
        return sweep if space is None else along(space.directions, sweep)

    done, live = np.zeros(count, bool), np.arange(count)
    x, value, matrices = first.copy(), np.full(count, np.nan), np.empty((count, *first.shape[1:] * 2))
    state = rules.begin(_examined(first, evaluate(live, first)))
    while True:
        ended, point = state.status == Status.CONVERGED.value, state.point
        if len(at := live[ended]):
            done[at], x[at], matrices[at] = (
                True,
                (point.x + point.step)[ended],
                point.sweep.information[ended],
            )
            value[at] = (point.sweep.value + point.decrement / 2)[ended]
        if not (going := state.status == RUNNING).all():
            live, state = jax.tree.map(itemgetter(going), (live, state))
        if not len(live):
            break
        state = rules.advance(state, _examined(state.trial, evaluate(live, state.trial)))
    cov = np.full((count, *[0 if information is None else size] * 2), np.nan)
    if information is not None and len(at := np.flatnonzero(done)):
        inverse = np.linalg.inv(
            evaluate(at, x[at], True).information if information == "expected" else matrices[at]
        )
        cov[at] = inverse if space is None else space.directions @ inverse @ space.directions.T
    return Maxima(done, working(np.arange(count), x), value, cov)


class Batcher:
    """Solves `objective` for `count` other likelihoods, a group at a time.

    `information` names the kind to take covariances from, if they are wanted.
    """

    def __init__(self, objective: Objective, count: int, information: str | None = None) -> None:
        self.objective, self.count, self.information = objective, count, information
        self._shared: _SharedDesign | None = None

    def _shared_design(self, members: Sequence[Any]) -> _SharedDesign | None:
        first, size = members[0], self.objective.constraints.size
        if first.regression is None or self.objective.penalty is not None:
            return None
        if first.on_device or first.n_rows * size * (first.model.slots + first.n_shapes) > _MOST_PRODUCTS:
            return None
        if self._shared is None:
            self._shared = _SharedDesign(first, self.objective.basis, size, self.count * first.n_rows > 1e6)
        return self._shared if self._shared.fits and all(map(self._shared.serves, members)) else None

    def solve(self, members: Sequence[Any], starts: Array) -> Maxima | None:
        """The maxima from the rows of `starts`, or None if these members are better solved one by one."""
        objective, first, information = self.objective, members[0], self.information
        if first.n_rows > _MOST_ROWS or len(members) < 2 or not objective.bounds.size:
            return None
        if objective.selects:
            return None
        if first.merges_rows:  # its own sweep visits only the distinct kinds of row
            return None
        if first.regression is not None and first.regression.has_sparse_matrix:  # a batch is dense
            return None
        if first.canonical:
            information = information and "observed"
        shared = self._shared_design(members)
        if shared is not None and (information != "expected" or first.model.outcomes is not None):
            size = int(np.clip(4 * first.chunk_size // first.n_rows, 1, (1 << 20) // first.size**2 + 1))
        elif self.count >= _WORTH_COMPILING and not objective.has_jeffreys:
            shared, size = None, int(np.clip((1 << 20) // (max(first.n_rows, 256) * first.size), 1, 64))
        else:
            return None

        def solve(part: slice) -> Maxima | None:
            sweeps = (
                shared.sweeps(members[part]) if shared else _mapped_sweeps(objective, members[part], size)
            )
            return sweeps and _climb(objective, sweeps, starts[part], information)

        parts = list(map_chunks(solve, chunks_of(len(members), size)))
        return None if None in parts else Maxima(*map(np.concatenate, zip(*parts, strict=True)))
