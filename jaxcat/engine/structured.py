"""An information with a large block-diagonal part, as the effects of a factor's levels have.

The blocks are eliminated, so the cost is linear in their number. Only the Schur complement on the other
parameters is held as a dense matrix. All of this runs on the host.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxcat.engine.information import DenseInformation
from jaxcat.runtime.backend import Array, backend_of

_ENTRIES_AT_ONCE = 1 << 20


def block_roots(blocks: Array, dependent: float | None = None) -> Array:
    """For matrices `H` along the last axis, the upper triangular `R` with `R R' = H^-1`. It is traceable.

    Its columns are the unit vectors, made orthonormal in the inner product of `H`. One that has no more than
    the share `dependent` of its squared length left becomes zero, which gives a generalised inverse.
    """
    xp, columns = backend_of(blocks).xp, list[Array]()
    for j, unit in enumerate(np.eye(len(blocks), dtype=blocks.dtype)):
        column, pivot = unit[:, None], blocks[j, j]
        for earlier in columns:
            overlap = (earlier * blocks[:, j]).sum(axis=0)
            column, pivot = column - overlap * earlier, pivot - overlap**2
        if dependent is not None:
            pivot = xp.where(abs(pivot) <= dependent * blocks[j, j] + 1e-300, np.inf, pivot)
        columns.append(column / xp.sqrt(xp.where(pivot > 0, pivot, np.nan)))
    return xp.stack(columns, axis=1)


@dataclass(frozen=True, eq=False)
class BlockInformation:
    """A block-diagonal `Information`. `roots` is size by size by blocks, and holds each block's `root`.

    A root is upper triangular, and NaN where its block is not positive definite. The blocks are on the last
    axis, since they are small and many: each step of their factorisation is one operation on them all.
    """

    roots: np.ndarray

    @classmethod
    def of(cls, blocks: Array, dependent: float | None = None) -> Self:
        with np.errstate(all="ignore"):
            return cls(np.asarray(block_roots(blocks, dependent)))

    @property
    def size(self) -> int:
        return self.roots.shape[1] * self.roots.shape[2]

    @cached_property
    def inverses(self) -> np.ndarray:
        """The inverse of each block: size by size by blocks."""
        return np.einsum("ikg,jkg->ijg", self.roots, self.roots)

    @property
    def logdets(self) -> np.ndarray:
        """That of each block."""
        return -2 * np.log(self.roots.diagonal()).sum(axis=1)

    def solve(self, b: Array) -> np.ndarray:
        """`H^-1 b`. The first axis of `b` runs through the first entries of all blocks, then the second."""
        by_block = b.reshape(*self.roots.shape[1:], *b.shape[1:])
        return np.einsum("ijg,jg...->ig...", self.inverses, by_block).reshape(b.shape)

    def logdet(self) -> float:
        return float(self.logdets.sum())

    def sparse_inverse(self) -> Any:
        """`H^-1` as a SciPy matrix, in the order of `solve`."""
        from scipy.sparse import csr_array

        size, count = self.roots.shape[1:]
        columns = np.tile(np.arange(self.size).reshape(size, count).T.ravel(), size)
        values = self.inverses.transpose(0, 2, 1).ravel()
        return csr_array((values, columns, np.arange(self.size + 1) * size), (self.size, self.size))


@dataclass(frozen=True, eq=False)
class EliminatedInformation:
    """The `Information` of `[[D, B], [B', C]]`, where `D` is block diagonal.

    `regression` is `D^-1 B`, dense or in SciPy's CSR form like `B`. `schur` is `C - B' D^-1 B`: the
    information of the other parameters, when those of the blocks are profiled out.
    """

    blocks: BlockInformation
    regression: Any
    schur: np.ndarray

    @classmethod
    def of(cls, blocks: BlockInformation, border: Any, corner: np.ndarray) -> Self:
        if isinstance(border, np.ndarray):
            regression = blocks.solve(border)
            return cls(blocks, regression, corner - border.T @ regression)
        regression = blocks.sparse_inverse() @ border
        return cls(blocks, regression, corner - (border.T @ regression).toarray())

    @classmethod
    def of_blocks(cls, blocks: BlockInformation) -> Self:
        """The information that has nothing beside its blocks."""
        return cls(blocks, np.zeros((blocks.size, 0)), np.zeros((0, 0)))

    @cached_property
    def rest(self) -> DenseInformation:
        return DenseInformation.of(self.schur)

    def solve(self, b: Array) -> np.ndarray:
        leading, others = b[: self.blocks.size], b[self.blocks.size :]
        if not len(others):
            return self.blocks.solve(leading)
        others = self.rest.solve(others - self.regression.T @ leading)
        return np.concatenate([self.blocks.solve(leading) - self.regression @ others, others])

    def logdet(self) -> float:
        return self.blocks.logdet() + float(self.rest.logdet())

    def covariance(self, subset: Any = slice(None)) -> np.ndarray:
        positions = np.arange(self.blocks.size + len(self.schur))
        units = (positions[:, None] == positions[subset]).astype(float)
        return self.solve(units)[subset]

    @cached_property
    def _rest_covariance(self) -> np.ndarray:
        return np.asarray(self.rest.covariance())

    def variances(self, combinations: Any) -> np.ndarray:
        """The diagonal of `A H^-1 A'`, for `combinations` `A` in SciPy's CSR form."""
        leading, others = combinations[:, : self.blocks.size], combinations[:, self.blocks.size :]
        found = leading.multiply(leading @ self.blocks.sparse_inverse()).sum(axis=1)
        stride = max(_ENTRIES_AT_ONCE // max(len(self.schur), 1), 1)
        for start in range(0, len(found) if len(self.schur) else 0, stride):
            at = slice(start, start + stride)
            rest = others[at] - leading[at] @ self.regression
            found[at] += (rest * (rest @ self._rest_covariance)).sum(axis=1)
        return found

    def selected_inverse(self, rows: Array, columns: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The entries of `H^-1` in the places of `D`, of `B` and of `C`, without forming all of it.

        `rows` and `columns` list the places of a sparse `B` in the order of its rows. With an entry they
        must list those of its block's other rows in the same column.
        """
        from scipy.sparse import csr_array

        size, count = self.blocks.roots.shape[1:]
        corner, border = self._rest_covariance, np.empty(len(rows))
        stride = max(_ENTRIES_AT_ONCE // len(corner), 1)
        for start in range(0, self.blocks.size, stride):
            at = slice(*np.searchsorted(rows, [start, start + stride]))
            border[at] = -(self.regression[start : start + stride] @ corner)[rows[at] - start, columns[at]]
        sparse = csr_array((border, (rows, columns)), self.regression.shape)
        blocks = self.blocks.inverses.copy()
        for i, j in np.ndindex(size, size):
            left, right = sparse[i * count : (i + 1) * count], self.regression[j * count : (j + 1) * count]
            blocks[i, j] -= left.multiply(right).sum(axis=1)
        return blocks, border, corner
