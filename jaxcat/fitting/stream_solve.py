"""The maximum over a stream, started from that of a sample of its rows."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcat.engine.streamed import StreamedLikelihood, StreamedRegression
from jaxcat.errors import ConvergenceError
from jaxcat.frames.readers import Part, Stream
from jaxcat.solve.estimation import Optimum, Problem, estimate
from jaxcat.solve.newton import Status


@dataclass(frozen=True, eq=False)
class Parts:
    """The likelihood of each batch of a stream."""

    stream: Stream
    bind: Callable[[Part], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.bind, self.stream.parts())


def solve_stream(
    small: Problem, parts: Parts, first: Callable[[Problem], Optimum]
) -> tuple[Problem, Optimum]:
    """The problem of the whole stream and its optimum, given the same problem on the sample."""
    sample, stream, starts = small.objective.likelihood, parts.stream, []
    weights = np.ones(sample.n_rows) if sample.weights is None else sample.weights
    scaled = replace(
        small.objective, likelihood=sample.reweighted(weights * stream.total_weight / weights.sum())
    )
    with contextlib.suppress(ConvergenceError):  # a sample that misleads costs passes, and nothing else
        rough = first(replace(small, objective=scaled, information="observed", max_iter=300))
        starts = [] if rough.bounds or rough.on_edge else [rough.theta]
    kind = StreamedRegression if sample.has_design else StreamedLikelihood
    whole: Any = kind(parts, sample, stream.n_rows, stream.total_weight)
    problem = replace(small, objective=replace(small.objective, likelihood=whole), barrier=None)
    if sample.canonical:  # they are equal, so spare a pass
        problem = replace(problem, information="observed")
    for start in starts:
        try:
            return problem, estimate(replace(problem, start=start))
        except ConvergenceError as error:
            if error.status != Status.BAD_START:  # a row beyond the sample may be outside the domain there
                raise
    return problem, estimate(problem)
