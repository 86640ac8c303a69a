"""The information of the effects of crossed factors, which may have millions of levels.

The factor with the most levels is eliminated as a diagonal block. What is left of the others is solved by
conjugate gradients, and is never formed unless it is small. It is singular, since a constant can be moved
from one factor to another, but every right side that arises lies in its range.
"""

from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxcat.engine.factors import Factors
from jaxcat.engine.structured import BlockInformation, EliminatedInformation
from jaxcat.errors import ConvergenceError
from jaxcat.runtime.backend import HOST, Array, add_up
from jaxcat.runtime.chunks import even_chunks, map_chunks

MOST_DENSE = 3000
"""The most effects, besides those of the largest factor, for which a dense factorisation is made."""
_DEPENDENT = 1e-12  # the share of an effect's information that rounding alone can leave
_SCALE_AFTER, _FACTORISE_AFTER, _MOST_STEPS = 12, 80, 50_000
_ROWS_FOR_A_THREAD = 1 << 17


class IndefiniteError(ArithmeticError):
    """The log-likelihood is not concave in the effects."""


class Solved(NamedTuple):
    """`D^-1 b`, and `b' D^-1 b` with an error that is of the second order in that of the first."""

    solution: np.ndarray
    explained: Array


def _table(factors: Factors, curvature: Array, pairs: list[tuple[int, int]]) -> tuple[Any, ...]:
    """Entries, rows and columns of the information between `pairs` of factors. Each row of data has its own.

    The positions count from the first factor's effects, or else from the second's.
    """
    pieces = []
    for pair in pairs:
        for depths in np.ndindex(factors.depth, factors.depth):
            places = []
            for number, k in zip(pair, depths, strict=True):
                start = factors.spans[number].start - (factors.spans[1].start if number else 0)
                start += k * factors.levels[number]
                places.append(factors.codes[number] + start if start else factors.codes[number])
            pieces.append((curvature[depths], *places))
    return pieces[0] if len(pieces) == 1 else tuple(map(np.concatenate, zip(*pieces, strict=True)))


class CrossedInformation:
    """The information `D` of the effects of `factors`, from each row's `curvature` (depth by depth by rows).

    `blocks` has each factor's own part of it, as depth by depth by levels. An effect whose block is zero
    is left out, as is one that the earlier effects of its level determine.
    """

    def __init__(self, factors: Factors, curvature: Array, blocks: list[np.ndarray]) -> None:
        self.factors, self.curvature, self.blocks = factors, curvature, blocks
        self.own = [BlockInformation.of(block, _DEPENDENT) for block in blocks]
        if not all(np.isfinite(own.roots).all() for own in self.own):
            raise IndefiniteError
        self.first, self.split = self.own[0], self.own[0].size
        self.diagonal = np.concatenate([block.diagonal().T.ravel() for block in blocks])
        self._scale = _reciprocal(self.diagonal[self.split :])
        self._steps = 0

    @cached_property
    def _border(self) -> list[Any]:
        """The information between the first factor and the others, as a sum with a part for each thread."""
        from scipy.sparse import coo_array

        factors, n = self.factors, self.curvature.shape[-1]
        pairs, shape = [(0, number) for number in range(1, len(factors))], (self.split, len(self._scale))

        def part(rows: slice) -> Any:
            entries, *places = _table(factors.take(rows), self.curvature[..., rows], pairs)
            return coo_array((entries, tuple(places)), shape)

        return list(map_chunks(part, even_chunks(n, n, 1 + n // _ROWS_FOR_A_THREAD)))

    @cached_property
    def _transposed(self) -> list[Any]:
        return [part.T for part in self._border]

    @cached_property
    def _corner(self) -> Any:
        """The information among the factors other than the first."""
        from scipy.sparse import block_array, block_diag, coo_array, diags_array

        own = [block_array([list(map(diags_array, row)) for row in block]) for block in self.blocks[1:]]
        corner = block_diag(own, "csr")
        if pairs := list(combinations(range(1, len(self.factors)), 2)):
            entries, *places = _table(self.factors, self.curvature, pairs)
            between = coo_array((entries, tuple(places)), corner.shape).tocsr()
            corner = corner + between + between.T
        return corner

    @cached_property
    def _merged_border(self) -> Any:
        return add_up(part.tocsr() for part in self._border)

    @cached_property
    def _eliminated(self) -> EliminatedInformation:
        return EliminatedInformation.of(self.first, self._merged_border, self._corner.toarray())

    @cached_property
    def _rest_root(self) -> np.ndarray:
        """A root of a generalised inverse of what is left when the first factor is eliminated."""
        scale = np.sqrt(_reciprocal(self.diagonal[self.split :]))
        unit = self._eliminated.schur * scale * scale[:, None]
        factor, order, rank, _ = lapack.dpstrf(unit, tol=_DEPENDENT, lower=True)
        rank = rank if unit.diagonal().max() > _DEPENDENT else 0  # LAPACK always takes the first pivot
        root = np.zeros((len(unit), rank))
        root[order[:rank] - 1] = HOST.lower_inverse(np.tril(factor[:rank, :rank])).T
        return root * scale[:, None]

    def _rescale(self) -> None:
        """Merge rows with the same levels, and weigh each level by what the first factor leaves of it."""
        border = self._merged_border
        self._border, self._transposed = [border], [border.T]
        own = self.diagonal[self.split :]
        left = own - border.multiply(self.first.sparse_inverse() @ border).sum(axis=0)
        self._scale = _reciprocal(np.maximum(left, 1e-3 * own) * (own > 0))

    @property
    def _is_factorised(self) -> bool:
        return self._steps >= _FACTORISE_AFTER and len(self._scale) <= MOST_DENSE

    def _preconditioned(self, residual: Array) -> Array:
        if self._is_factorised:
            return self._rest_root @ (self._rest_root.T @ residual)
        return self._scale[:, None] * residual

    def _schur_times(self, x: Array) -> tuple[Array, Array]:
        """The first factor's regression on the move `x` of the others, and the Schur complement times `x`."""
        regression = self.first.solve(_times(self._border, x))
        return regression, self._corner @ x - _times(self._transposed, regression)

    def solve(
        self,
        b: Array,
        tolerance: Any = 1e-20,
        totals: Any = 0.0,
        floor: Any = 0.0,
        guess: Array | None = None,
    ) -> Solved:
        """Solve for the columns of `b`, from a `guess`.

        A column is done when the square of its error, in the norm of `D`, is about its `floor` plus
        `tolerance` times the gap between its `totals` and what it has `explained`.
        """
        leading, others = b[: self.split], b[self.split :]
        if not len(others):
            solution = self.first.solve(b)
            return Solved(solution, b.T @ solution)
        x = np.zeros(others.shape) if guess is None else guess[self.split :] * (self._scale > 0)[:, None]
        y = self.first.solve(leading if guess is None else leading - _times(self._border, x))
        residual = others - _times(self._transposed, y) - self._corner @ x
        explained = _dots(leading, y) + _dots(others + residual, x)
        direction: Array = np.zeros(x.shape)
        previous = np.ones(x.shape[1])
        for _ in range(_MOST_STEPS):
            towards = self._preconditioned(residual)
            error = _dots(residual, towards)
            enough = tolerance * np.abs(totals - explained) + floor + 1e-27 * explained
            if not len(going := np.flatnonzero(error > enough)):
                gram = leading.T @ y + others.T @ x + x.T @ residual
                return Solved(np.concatenate([y, x]), (gram + gram.T) / 2)
            direction = towards + direction * np.where(error > enough, error / previous, 0.0)
            move, previous = direction.take(going, axis=1), np.where(error > enough, error, np.inf)
            regression, pull = self._schur_times(move)
            if not ((curvature := _dots(move, pull)) > 0).all():
                raise IndefiniteError
            length = error[going] / curvature
            x[:, going] += length * move
            y[:, going] -= length * regression
            residual[:, going] -= length * pull
            explained[going] += length * error[going]
            self._steps += 1
            if self._steps == _SCALE_AFTER:
                self._rescale()
            if self._steps in (_SCALE_AFTER, _FACTORISE_AFTER):  # a new preconditioner starts afresh
                direction[:] = 0.0
        raise ConvergenceError(
            f"The absorbed effects were not found in {_MOST_STEPS:,} steps, since very few rows link the "
            "levels of the factors. Absorb fewer factors, or pool their levels."
        )

    def variances(self, factors: Factors) -> np.ndarray:
        """`d' D^-1 d` for the dummies `d` of other rows of the `factors`: depth by depth by rows."""
        from scipy.sparse import csr_array

        found, depth, n = self.first.inverses[..., factors.codes[0]], factors.depth, len(factors.codes[0])
        if len(factors) == 1:
            return found
        if len(self._scale) > MOST_DENSE:
            raise ValueError(
                f"The variance of a row's absorbed effects needs a dense matrix for the {len(self._scale):,} "
                f"effects besides those of the largest factor, and the limit is {MOST_DENSE:,}. Do without "
                "intervals and leverages, or use marginal_means."
            )
        spread = []
        for positions in zip(*(term.index[term.block.codes].T for term in factors.terms(0, ())), strict=True):
            columns = np.column_stack(positions[1:]).ravel() - self.split
            starts = np.arange(n + 1) * (len(factors) - 1)
            dummies = csr_array((np.ones(len(columns)), columns, starts), (n, len(self._scale)))
            spread.append((dummies - self._eliminated.regression[positions[0]]) @ self._rest_root)
        return found + np.einsum("inr,jnr->ijn", *[np.reshape(spread, (depth, n, -1))] * 2)


def _reciprocal(values: Array) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 1e-300)


def _dots(a: Array, b: Array) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _times(parts: list[Any], x: Array) -> Array:
    return add_up(map_chunks(lambda part: part @ x, parts))


def idle_effects(information: CrossedInformation, count: int, held: Array | None = None) -> np.ndarray:
    """`count` random directions of the effects that the `information` knows nothing about, as columns.

    They leave those in the mask `held` alone.
    """
    factors = information.factors
    start = np.random.default_rng(count).standard_normal((factors.size, count))
    if held is not None:
        start[held] = 0.0
    pulls = (np.einsum("ijn,jn->in", information.curvature, factors.in_rows(column)) for column in start.T)
    return (
        start - information.solve(np.column_stack([factors.totals(pull) for pull in pulls]), 1e-24).solution
    )


def rank_of(factors: Factors, used: Array) -> int:
    """The rank of the dummies of `factors`, with one effect a level, in the rows that are `used`.

    For two factors each connected component takes one away. More factors may have further dependencies, as
    age, period and cohort do. They are counted by the rank of random directions that move no row.
    """
    weights, components = used[None] * 1.0, list(factors.components(used))
    counts = factors.totals(weights)
    rank = int(np.count_nonzero(counts)) - sum(len(each.references) for each in components)
    if len(factors) < 3:
        return rank
    information = CrossedInformation(factors, weights[None], [own[None] for own in factors.split(counts)])
    idle, found = np.zeros((factors.size, 0)), 0
    while found == idle.shape[1]:
        more = idle_effects(information, found + 2) * (counts > 0)[:, None]
        for each in reversed(components):  # this leaves only what the components do not explain
            each.normalise(factors.split(more))
        idle = np.hstack([idle, more])
        found = int((np.linalg.svd(idle, compute_uv=False) > 1e-5).sum())
    return rank - found
