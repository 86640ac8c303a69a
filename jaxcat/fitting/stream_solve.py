"""The maximum over a stream, started from that of a sample of its rows."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxcat.engine.objective import Objective
from jaxcat.engine.streamed import StreamedLikelihood, StreamedRegression
from jaxcat.errors import ConvergenceError
from jaxcat.frames.readers import Part, Stream
from jaxcat.frames.stream_clusters import labelled
from jaxcat.inference.sandwich import row_weights
from jaxcat.runtime.backend import PyTree
from jaxcat.solve.estimation import Optimum, Problem, estimate
from jaxcat.solve.newton import Status

Solver = Callable[[Problem], Optimum]


@dataclass(frozen=True, eq=False)
class StreamedParts:
    """The `Parts` of a stream. `bind` gives the likelihood of a batch."""

    stream: Stream
    bind: Callable[[Part], Any]

    def each(self, function: Callable[[Any], PyTree]) -> Iterator[PyTree]:
        return map(function, map(self.bind, self.stream.parts()))

    def labelled(self, clusters: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
        return ((self.bind(part), codes) for part, codes in labelled(self.stream, clusters))

    def from_all(self, compute: Callable[[], PyTree]) -> list[PyTree]:
        return [compute()]

    @property
    def passes(self) -> int:
        return self.stream.batches.passes

    @property
    def paths(self) -> Sequence[Any]:
        return self.stream.batches.paths

    @property
    def n_missing(self) -> int:
        return self.stream.n_missing


def solve_from_sample(problem: Problem, sample: Objective | None, first: Solver, then: Solver) -> Optimum:
    """Solve `problem` by `then`, from where `first` finds the maximum of a `sample` of its rows."""
    starts = []
    if sample is not None:
        with contextlib.suppress(ConvergenceError):  # a sample that misleads costs passes, and nothing else
            rough = first(replace(problem, objective=sample, information="observed", max_iter=300))
            starts = [] if rough.bounds or rough.on_edge else [rough.theta]
    for start in starts:
        try:
            return then(replace(problem, start=start))
        except ConvergenceError as error:
            if error.status != Status.BAD_START:  # a row beyond the sample may be outside the domain there
                raise
    return then(problem)


def solve_stream(small: Problem, parts: StreamedParts, first: Solver) -> tuple[Problem, Optimum]:
    """The problem of the whole stream and its optimum, given the same problem on the sample."""
    sample, stream = small.objective.likelihood, parts.stream
    weights = row_weights(sample)
    scaled = sample.reweighted(weights * stream.total_weight / weights.sum())
    kind = StreamedRegression if sample.has_design else StreamedLikelihood
    whole: Any = kind(parts, sample, stream.n_rows, stream.total_weight)
    problem = replace(small, objective=replace(small.objective, likelihood=whole), barrier=None)
    if sample.canonical:  # they are equal, so spare a pass
        problem = replace(problem, information="observed")
    return problem, solve_from_sample(problem, replace(small.objective, likelihood=scaled), first, estimate)
