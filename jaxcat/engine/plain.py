"""Any `loglik(params, data)`, differentiated as a whole."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine import conditioning
from jaxcat.engine.likelihood import NO_EXPECTATION, Basis, Opaque, natural
from jaxcat.engine.modes import Modes, differences, modes_of
from jaxcat.engine.outcomes import NOT_AFFINE, nonaffine
from jaxcat.engine.point import Sweep
from jaxcat.runtime.backend import HOST, Array, backend_of
from jaxcat.runtime.chunks import CHUNK, aligned, chunks_of, gather, map_chunks, scan_chunks, sum_chunks
from jaxcat.runtime.freeze import Frozen, freeze
from jaxcat.runtime.independence import is_row_wise
from jaxcat.runtime.numbers import numbers_as_leaves
from jaxcat.runtime.threads import jit_in_thread

Leaves = tuple[Array, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Snapshot:
    """The user's functions of `(theta, rows)`, frozen for `size` rows.

    `outcomes` returns the chances of several outcomes and, for each data leaf, its value under them or
    None if it stays. The outcomes are stacked on a new first axis.
    """

    loglik: Frozen
    outcomes: Frozen | None
    size: int = jax.tree.static()

    @property
    def modes(self) -> Modes:
        return modes_of(self.loglik)

    @functools.cached_property
    def general(self) -> Self:
        """The snapshot as compiled code takes it, which then serves for other numbers too."""
        return numbers_as_leaves(self)

    def _value_and_score(self, theta: Array, rows: Leaves, weights: Array | None) -> tuple[Array, Array]:
        if self.modes.reverse:
            return jax.value_and_grad(self.total)(theta, rows, weights)
        return self.total(theta, rows, weights), jax.jacfwd(self.total)(theta, rows, weights)

    def _information(self, theta: Array, directions: Array, rows: Leaves, weights: Array | None) -> Array:
        def slope(theta: Array) -> Array:
            return self._value_and_score(theta, rows, weights)[1]

        if self.modes.second == "forward":
            curvature = jax.vmap(lambda d: jax.jvp(slope, (theta,), (d,))[1], 1, 1)(directions)
        elif self.modes.second == "reverse":
            curvature = jax.jacrev(slope)(theta) @ directions
        else:
            count = self.size if weights is None else weights.sum()
            curvature = (
                differences(slope, theta, lambda x: jnp.sqrt(count / jnp.abs(x.diagonal()))) @ directions
            )
        information = -directions.T @ curvature
        return (information + information.T) / 2

    def total(self, theta: Array, rows: Leaves, weights: Array | None) -> Array:
        values = self.loglik(theta, rows)
        if weights is None:
            return values.sum()
        return (jnp.where((weights != 0) | jnp.isfinite(values), values, 0.0) * weights).sum()

    def sweep(
        self, theta: Array, directions: Array, rows: Leaves, weights: Array | None, order: int, expected: bool
    ) -> list[Array]:
        if order == 0:
            return [self.total(theta, rows, weights)]
        value, score = self._value_and_score(theta, rows, weights)
        if order == 1:
            return [score @ directions]
        if not expected or self.outcomes is None:
            return [value, score @ directions, self._information(theta, directions, rows, weights)]
        chances, changed = self.outcomes(theta, rows)

        def one(case: tuple[Array, Leaves]) -> Array:
            other = tuple(old if new is None else new for old, new in zip(rows, case[1], strict=True))
            return self._information(
                theta, directions, other, case[0] if weights is None else case[0] * weights
            )

        return [value, score @ directions, jax.lax.map(one, (chances, changed)).sum(axis=0)]

    def row_values(self, theta: Array, rows: Leaves) -> Array:
        return self.loglik(theta, rows)

    def row_scores(self, theta: Array, rows: Leaves) -> Array:
        if self.modes.forward:
            return jax.jacfwd(self.loglik)(theta, rows)
        # Reverse mode would take a pass over all rows for each row.
        return differences(lambda x: self.loglik(x, rows), theta, lambda x: (x**2).mean(axis=1) ** -0.5).T

    def total_chances(self, theta: Array, rows: Leaves) -> Array:
        assert self.outcomes is not None
        return self.outcomes(theta, rows)[0].sum(axis=0)

    def nonaffine(self, theta: Array, rows: Leaves, response: Any) -> Array:
        """Which parameters' scores are not affine in the leaf `response`."""

        def derivatives(y: Array) -> tuple[Array, Array]:
            other = (*rows[:response], y, *rows[response + 1 :])
            return self.row_values(theta, other), self.row_scores(theta, other)

        y = jnp.asarray(rows[response])
        step = jnp.where((y == jnp.round(1 * y)).all(), 1.0, -0.1 * y)
        return nonaffine(derivatives, y, step) & ~((y == 0) | (y == 1)).all()


@functools.lru_cache(maxsize=64)
def _compiled(method: str, structure: Any, in_thread: bool, *options: Any) -> Any:
    """One of `Snapshot`'s methods. The small cache keeps a long run of new shapes from filling memory."""

    def plain(snapshot: Snapshot, *args: Any) -> Any:
        return getattr(snapshot, method)(*args, *options)

    return jit_in_thread(plain) if in_thread else jax.jit(plain)


def _run(
    method: str, snapshot: Snapshot, args: tuple[Any, ...], *options: Any, in_thread: bool = False
) -> Any:
    snapshot = snapshot.general
    found = _compiled(method, jax.tree.structure(snapshot), in_thread, *options)(snapshot, *args)
    return jax.tree.map(np.asarray, found)


def _readable(x: Any, rows: slice, size: int) -> Array:
    """Some rows, filled to `size` with the first, as JAX can read them. It would copy in another thread."""
    view = x[rows]
    if view.shape == (size, *x.shape[1:]) and view.flags.c_contiguous and not view.ctypes.data % 64:
        return view
    copy = aligned((size, *x.shape[1:]), x.dtype)
    copy[: len(view)] = view
    copy[len(view) :] = copy[0]
    return copy


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PlainLikelihood(Opaque):
    """A user's function with the data leaves that have rows. See `Likelihood`.

    If its rows are `independent`, any number of rows is evaluated in chunks of the snapshot's size.
    Otherwise the snapshot is of all rows. Where the expectation replaces the leaf `averaged` by its mean,
    the information among the parameters whose scores are not affine in it stays observed.
    """

    snapshot: Snapshot
    rows: Leaves
    size: int = jax.tree.static()
    n_rows: int = jax.tree.static()
    independent: bool = jax.tree.static()
    weights: Array | None = None
    averaged: int | None = jax.tree.static(default=None)
    of_values: bool = jax.tree.static(default=False)  # see `by_values`

    @property
    def has_expectation(self) -> bool:
        return self.snapshot.outcomes is not None

    def take(self, rows: Any) -> Self:
        if not self.independent:
            raise ValueError(NEEDS_ROWS)
        leaves, weights = jax.tree.map(lambda x: gather(x, rows), (self.rows, self.weights))
        return replace(self, rows=leaves, weights=weights, n_rows=len(leaves[0]))

    def reweighted(self, weights: Array | None) -> Self:
        if weights is not None and not self.independent:
            raise ValueError(NEEDS_ROWS)
        return replace(self, weights=weights)

    def _padded(self, cut: Callable[[Array], Array], xp: Any) -> tuple[Leaves, Array]:
        """A chunk, filled to the snapshot's size with its first row at weight zero."""
        rows, weights = jax.tree.map(cut, (self.rows, self.weights))
        if not self.independent:
            return rows, weights
        used, size = len(rows[0]), self.snapshot.size
        weights = xp.ones(used) if weights is None else weights
        if used == size:
            return rows, weights
        fill = np.where(np.arange(size) < used, np.arange(size), 0)
        return tuple(leaf[fill] for leaf in rows), weights[fill] * (np.arange(size) < used)

    def first_chunk(self) -> Leaves:
        """Rows that the snapshot can be called on."""
        return self._padded(self._cutter(slice(self.snapshot.size)), np)[0]

    def _cutter(self, rows: slice) -> Callable[[Array], Array]:
        return (lambda x: x[rows]) if self.n_rows > self.snapshot.size else (lambda x: x)

    @property
    def on_host(self) -> bool:
        """Whether an eager sweep takes the rows chunk by chunk from NumPy."""
        return self.independent and all(isinstance(leaf, np.ndarray) for leaf in self.rows)

    def chunks(self) -> list[slice]:
        return chunks_of(self.n_rows, self.snapshot.size)

    def _chunk(self, rows: slice) -> tuple[Leaves, Array]:
        """`_padded` for an eager sweep."""
        if not self.on_host:
            return self._padded(self._cutter(rows), np)
        weights = aligned((size := self.snapshot.size,))
        used = rows.stop - rows.start
        weights[:used], weights[used:] = 1.0 if self.weights is None else self.weights[rows], 0.0
        return tuple(_readable(leaf, rows, size) for leaf in self.rows), weights

    def _totals(self, theta: Array, directions: Array, *options: Any) -> list[Array]:
        def sums(rows: slice) -> list[Array]:
            args = theta, directions, *self._chunk(rows)
            return _run("sweep", self.snapshot, args, *options, in_thread=self.on_host)

        return sum_chunks(sums, self.chunks())

    def sweep(self, w: Array, order: int = 2, expected: bool = False, basis: Basis | None = None) -> Sweep:
        expected = expected and order == 2
        if expected and not self.has_expectation:
            raise ValueError(NO_EXPECTATION)
        xp, theta = backend_of(w).xp, natural(basis, w)
        directions = xp.eye(self.size, dtype=w.dtype) if basis is None else basis.matrix

        def traced(cut: Callable[[Array], Array]) -> list[Array]:
            return self.snapshot.sweep(theta, directions, *self._padded(cut, jnp), order, expected)

        if backend_of(w) is HOST:
            sums = self._totals(theta, directions, order, expected)
        else:
            sums = scan_chunks(traced, self.n_rows, self.snapshot.size, always=True)
        if expected and self.averaged is not None:
            own = self.nonaffine(theta)
            gap = (
                self.sweep(theta).information - replace(self, averaged=None).sweep(theta, 2, True).information
            )
            sums[2] = sums[2] + directions.T @ (gap * (own & own[:, None])) @ directions
        return Sweep(score=sums[0]) if order == 1 else Sweep(*sums)

    def nonaffine(self, theta: Array) -> Array:
        if backend_of(theta) is not HOST:
            return self.snapshot.nonaffine(theta, self.first_chunk(), self.averaged)

        def in_chunk(rows: slice) -> Array:
            return _run("nonaffine", self.snapshot, (theta, self._chunk(rows)[0]), self.averaged)

        mask = np.any(list(map_chunks(in_chunk, self.chunks())), axis=0)
        if mask.all():
            raise ValueError(NOT_AFFINE)
        return mask

    def _by_row(self, method: str, theta: Array) -> Array:
        def one(rows: slice) -> Array:
            return _run(method, self.snapshot, (theta, self._chunk(rows)[0]))[: rows.stop - rows.start]

        return np.concatenate(list(map_chunks(one, self.chunks())))

    def row_values(self, theta: Array) -> Array:
        return self._by_row("row_values", theta)

    def total_chances(self, theta: Array) -> Array:
        """For each row, the sum of the chances of the outcomes that the expectation is taken over."""
        return self._by_row("total_chances", theta)

    def row_scores(self, theta: Array) -> Array:
        if not self.independent:
            raise ValueError(NEEDS_ROWS)
        return self._by_row("row_scores", theta)

    def by_values(self, theta: Array) -> Self:
        """The likelihood whose rows are the loglik's values, each of which is taken from all of the data."""
        whole, data, numbers = self.snapshot.loglik, self.rows, (np.arange(self.n_rows),)
        picked = freeze(lambda theta, numbers: whole(theta, data)[numbers[0]], theta, numbers)
        return replace(
            self, snapshot=Snapshot(picked, None, self.n_rows), rows=numbers, independent=True, of_values=True
        )

    def conditioned(self, theta: Array, fixed: Array, keep: Array) -> Basis | None:
        return conditioning.whiten(self.sweep(theta).information, fixed)


NEEDS_ROWS = (
    "This needs a loglik whose output i is known to depend on row i of the data alone, but this one returns "
    "a total, lets rows interact (as min(), mean() or len() of a column do), closes over arrays with one "
    "entry a row, or hands rows to a callback. Compute such summaries beforehand, pass every array with rows "
    "in `data`, and return one log-likelihood for each independent unit, as jax.vmap over rows does."
)


def frozen_for(size: int, function: Any, theta: Array, rows: Leaves) -> Frozen | None:
    """`function(theta, rows)` frozen for `size` rows, or None if it does not take that many."""
    like = tuple(jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype) for x in rows)
    try:
        return freeze(function, theta, like)
    except Exception:  # the function works on the caller's rows, so only their number is at fault
        return None


def row_wise(function: Any, whole: Frozen, theta: Array, rows: Leaves, size: int) -> Frozen | None:
    """`function` frozen for `size` rows, if that is known to do to each row what `whole` does to `rows`."""
    n = rows[0].shape[0]
    part = whole if n == size else frozen_for(size, function, theta, rows)
    # The axis of the rows shows only between two lengths, and broadcasting hides a length of one.
    m, other = (size + 1, frozen_for(size + 1, function, theta, rows)) if n in (1, size) else (n, whole)
    return part if part and other and size > 1 and is_row_wise(part, other, size, m) else None


def _chunk_size(n: int, parameters: int) -> int:
    """Few distinct sizes mean few compilations."""
    large = CHUNK if n < 32 * CHUNK or parameters > 32 else 2 * CHUNK
    return next((size for size in (256, 1024, 4096) if n < size), large)


def bind(loglik: Any, outcomes: Any, theta: Array, rows: Leaves, drawn: bool = False) -> PlainLikelihood:
    """Freeze `loglik(theta, rows)`, and read from its trace whether its rows can be taken in chunks.

    Unless that is known, and under a trace, the function is taken whole and its rows count as dependent.
    `outcomes` must treat rows independently too, unless they are `drawn` at random, which no trace shows.
    """
    whole = freeze(loglik, theta, rows)
    n, expectation = whole.output.shape[0], outcomes and freeze(outcomes, theta, rows)
    if backend_of(theta) is HOST and rows and len(rows[0]) == n:
        # An accelerator is fastest on all rows at once. Some functions take other steps for other sizes.
        on_device = any(isinstance(leaf, jax.Array) for leaf in rows)
        for size in (n,) if on_device else (_chunk_size(n, len(theta)), n):
            part, others = row_wise(loglik, whole, theta, rows, size), None
            if part and outcomes and drawn:
                others = frozen_for(size, outcomes, theta, rows)
            elif part and outcomes:
                others = row_wise(outcomes, expectation, theta, rows, size)
            if part and (others or not outcomes):
                return PlainLikelihood(Snapshot(part, others, size), rows, len(theta), n, True)
    return PlainLikelihood(Snapshot(whole, expectation, n), rows, len(theta), n, False)


def check_exact_derivatives(likelihood: Any, what: str) -> None:
    """Refuse `what` needs further derivatives, if the likelihood is of a loglik that has too few."""
    if isinstance(likelihood, PlainLikelihood) and not likelihood.snapshot.modes.forward:
        raise ValueError(
            f"{what} needs derivatives of the loglik in forward mode, which a jax.custom_vjp rules out. Use "
            "jax.custom_jvp instead, or in diffrax adjoint=diffrax.DirectAdjoint()."
        )
