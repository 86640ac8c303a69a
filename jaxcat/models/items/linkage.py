"""Which item difficulties the responses can compare, and which run to infinity.

Draw an arrow from one item to another if somebody solved the first and failed the second. Conditional and
joint estimates are finite exactly within a *block* of items that all reach each other (Fischer's condition).
A block that reaches another, but is not reached by it, is infinitely easier. Nobody has both kinds of
response in two blocks, so the limiting likelihood keeps each person's responses in one block at most.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import CHUNK
from jaxcat.solve.estimation import Optimum


@dataclass(frozen=True, eq=False)
class Linkage:
    """For each item: its `block`, and its `limit`, which is 0 if it is finite, or else infinite or NaN.

    `estimated` marks the items that stay in the limiting likelihood. `booklets` are the positions of items
    with finite difficulties that nothing but an ability distribution could compare with the others.
    """

    block: Array
    limit: Array
    estimated: Array
    booklets: list[np.ndarray]

    @property
    def finite(self) -> Array:
        return self.limit == 0

    def members(self) -> Array:
        """Blocks by items, for the blocks in the likelihood."""
        return np.unique(self.block[self.estimated])[:, None] == self.block


@dataclass(frozen=True, eq=False)
class LinkedOptimum(Optimum):
    """An optimum whose difficulties have a separate origin in each of the `scales`, which are positions."""

    scales: Sequence[Array] = ()

    def spans_scales(self, contrasts: Array) -> Array:
        """Which contrasts depend on how the scales lie to each other."""
        shifts = [np.abs(contrasts[:, items].sum(axis=1)) > 1e-10 for items in self.scales]
        return sum(shifts, np.zeros(len(contrasts))) > 1

    def evaluate(self, contrasts: Array) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(invalid="ignore"):  # the gap between two infinite difficulties
            values, regular = super().evaluate(contrasts)
        return np.where(self.spans_scales(contrasts), np.nan, values), regular & ~self.spans_scales(contrasts)


def pair_counts(codes: Array, weights: Array | None) -> Array:
    """How many persons solved the row's item and failed the column's. Only zeros need be exact."""
    total = np.zeros((codes.shape[1],) * 2)
    for start in range(0, len(codes), CHUNK):
        part = codes[start : start + CHUNK]
        solved = (part == 1).astype(np.float32 if weights is None else float)
        if weights is not None:
            solved *= weights[start : start + CHUNK, None]
        total += solved.T @ (part == 0).astype(solved.dtype)
    return total


def _unanimous(codes: Array) -> Array:
    """Minus infinity for an item that nobody failed, infinity if nobody solved it, NaN if both, or else 0."""
    solved, failed = (codes == 1).any(axis=0), (codes == 0).any(axis=0)
    return np.select([solved & failed, solved, failed], [0.0, -np.inf, np.inf], np.nan)


def conditional_linkage(codes: Array, pairs: Array) -> Linkage:
    """The largest block is finite, and so is each further one that no finite block is compared with."""
    from scipy.sparse import csgraph, csr_array

    graph = csr_array(pairs > 0)
    block = csgraph.connected_components(graph, connection="strong")[1]
    sizes, limit, booklets = np.bincount(block), np.full(len(block), np.nan), []
    for first in np.argsort(-sizes[block], kind="stable"):
        if sizes[block[first]] > 1 and np.isnan(limit[first]):
            booklets.append(np.flatnonzero(block == block[first]))
            limit[booklets[-1]] = 0.0
            for arrows, end in ((graph, np.inf), (graph.T, -np.inf)):
                reached = csgraph.breadth_first_order(arrows, first, return_predecessors=False)
                limit[reached[np.isnan(limit[reached])]] = end
    alone = _unanimous(codes[:, np.isnan(limit)])
    limit[np.isnan(limit)] = np.where(alone == 0, np.nan, alone)
    return Linkage(block, limit, sizes[block] > 1, booklets)


def marginal_linkage(codes: Array) -> Linkage:
    """The ability distribution compares all items, so only those with one kind of response are lost."""
    from scipy.sparse import csgraph

    limit = _unanimous(codes)
    finite = np.flatnonzero(limit == 0)
    # Two items that one person answered are in one booklet, whatever the answers were.
    answered = (codes[:, finite] >= 0).astype(np.float32)
    count, labels = csgraph.connected_components(answered.T @ answered > 0, directed=False)
    block = np.where(limit == 0, 0, 1 + np.arange(len(limit)))
    return Linkage(block, limit, limit == 0, [finite[labels == b] for b in range(count)])


def free_comparisons(pairs: Array) -> int:
    """How many differences between difficulties the responses determine, finite or not."""
    from scipy.sparse import csgraph

    return len(pairs) - csgraph.connected_components(pairs > 0, directed=False)[0]


def limiting_codes(codes: Array, linkage: Linkage, marginal: bool) -> Array:
    """The responses without those that are certain in the limit."""
    members = linkage.members()
    if members.all():
        return codes
    kept = np.full_like(codes, -1)
    for items in members:
        part = codes[:, items]
        mixed = marginal | (part == 1).any(axis=1) & (part == 0).any(axis=1)
        kept[:, items] = np.where(mixed[:, None], part, np.int8(-1))
    return kept
