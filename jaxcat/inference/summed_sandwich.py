"""The sandwich of a fit whose rows come in parts, as those of a stream or of several devices do."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from jaxcat.engine.design import Block
from jaxcat.engine.likelihood import Basis, natural
from jaxcat.inference.sandwich import Sandwich, cluster_scores, crossed, outer_products, row_weights
from jaxcat.runtime.backend import HOST, Array
from jaxcat.runtime.chunks import CHUNK, chunks_of, map_chunks


def _numbered(labels: Sequence[Array]) -> tuple[Array, Array]:
    """The first row of each combination of `labels`, and each row's combination."""
    ways: list[Array] = [np.unique(each, return_inverse=True)[1] for each in labels]
    codes = functools.reduce(crossed, ways)
    return np.unique(codes, return_index=True)[1], codes


class _Totals(NamedTuple):
    """For each cluster: a number as its label in each way of clustering, its total score and its weight."""

    labels: list[Array]
    scores: Array
    weights: Array

    def merged(self, ways: Iterable[int]) -> "_Totals":
        """The totals of the clusters that some of the `ways` tell apart."""
        labels = [self.labels[way] for way in ways]
        first, codes = _numbered(labels)
        scores = HOST.segment_sum(codes, len(first), np.ones((1, len(codes))), self.scores)[0]
        return _Totals([each[first] for each in labels], scores, np.bincount(codes, self.weights))


def _added(parts: Iterable[_Totals]) -> _Totals:
    """The totals over all `parts`, which are merged as they come, so that memory follows the clusters."""

    def merged(waiting: list[_Totals]) -> _Totals:
        by_part, scores, weights = zip(*waiting, strict=True)
        labels: list[Array] = [np.concatenate(way) for way in zip(*by_part, strict=True)]
        return _Totals(labels, np.vstack(scores), np.concatenate(weights)).merged(range(len(labels)))

    waiting: list[_Totals] = []
    count = 0
    for part in parts:
        waiting.append(part)
        if (count := count + len(part.weights)) > 2 * len(waiting[0].weights) + CHUNK:
            waiting = [merged(waiting)]
            count = len(waiting[0].weights)
    return merged(waiting)


def _totals_of(part: Any, labels: Sequence[Array], w: Array, basis: Basis | None) -> Iterator[_Totals]:
    take = part.chunk if part.regression is not None else part.take

    def of_chunk(rows: slice) -> _Totals:
        chunk, own = take(rows), [each[rows] for each in labels]
        first, codes = _numbered(own)
        scores = cluster_scores(chunk, natural(basis, w), Block(None, codes, len(first)))
        scores = scores if basis is None else scores @ basis.matrix
        return _Totals([each[first] for each in own], scores, np.bincount(codes, row_weights(chunk)))

    return map_chunks(of_chunk, chunks_of(part.n_rows, 4 * CHUNK if part.has_design else CHUNK))


def _meat_and_counts(objective: Any, w: Array, ways: Sequence[Any]) -> tuple[Array, tuple[int, ...]]:
    """One pass over a `StreamedLikelihood`, whose parts know how to read the `ways` of clustering."""
    likelihood, basis, n = objective.likelihood, objective.basis, objective.likelihood.total_weight
    if not ways:
        score, products = likelihood.total(lambda part: tuple(outer_products(part, w, basis)))
        return products - np.outer(score, score) / n if objective.shrinks else products, ()

    labelled = likelihood.parts.labelled(ways)
    own = (totals for part, labels in labelled for totals in _totals_of(part, labels, w, basis))
    totals = _added(likelihood.parts.from_all(lambda: _added(own)))
    if objective.shrinks:  # as in `Sandwich`, it is the spread of the scores that counts
        mean = totals.scores.sum(axis=0) / n
        totals = totals._replace(scores=totals.scores - np.outer(totals.weights, mean))
    meat = np.zeros((len(w), len(w)))
    for size in range(len(ways)):
        for some in itertools.combinations(range(len(ways)), size + 1):
            scores = totals.merged(some).scores
            meat += (-1) ** size * len(scores) / max(len(scores) - 1, 1) * (scores.T @ scores)
    return meat, tuple(len(np.unique(each)) for each in totals.labels)


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedSandwich(Sandwich):
    """It holds the `meat` at the estimate `w`, and the `numbers` of clusters in each of the `ways`."""

    ways: Sequence[Any]
    w: Array
    meat: Array
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, objective: Any, w: Array, ways: Sequence[Any], kind: str, information: str | None) -> Self:
        Sandwich(kind)  # refuses another kind before the pass
        meat, numbers = _meat_and_counts(objective, w, ways)
        return cls(kind, information, ways=ways, w=w, meat=meat, numbers=numbers)

    @property
    def counts(self) -> tuple[int, ...]:
        return self.numbers

    def _meat(self, objective: Any, w: Array, n: float) -> Array:
        """At another estimate, such as one under constraints, it takes another pass."""
        return self.meat if np.array_equal(w, self.w) else _meat_and_counts(objective, w, self.ways)[0]
