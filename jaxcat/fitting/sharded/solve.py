"""The maximum over all shards, and what becomes of a call that shards cannot serve."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jaxcat.errors import ConvergenceError, warn
from jaxcat.fitting.sharded.parts import ShardedParts
from jaxcat.fitting.stream_solve import solve_from_sample
from jaxcat.frames.shards import Shards
from jaxcat.runtime.chunks import CHUNK
from jaxcat.solve.estimation import Optimum, Problem

_THINNING = 17  # a prime, so that few periods in the data match it


def give_up(shards: Shards, cause: str) -> None:
    """Let the ordinary fit gather the rows, or refuse if they lie in several processes."""
    if not shards.alone:
        raise ValueError(f"{cause} needs all rows in one process, but the arrays are sharded over several.")
    warn(f"{cause} needs all rows in one place, so the sharded arrays are gathered.")


def unsupported(optimizer: Any, firth: bool, sampling: bool) -> str | None:
    """The first option of a call that needs all rows in one place."""
    options = {
        "firth=True": firth,
        "sampling_weights=": sampling,
        "An optax optimiser": not isinstance(optimizer, str),
    }
    return next((name for name, is_given in options.items() if is_given), None)


def solve_sharded(
    problem: Problem, parts: ShardedParts, estimate: Callable[[Problem], Optimum]
) -> tuple[Problem, Optimum] | None:
    """`problem` with the likelihood of all `parts`, and its optimum. None if the rows are to be gathered."""
    whole, sample = parts.likelihood(), None
    problem = replace(problem, objective=replace(problem.objective, likelihood=whole), barrier=None)
    if whole.n_rows >= _THINNING * max(CHUNK, 30 * whole.size):
        thinned = parts.thinned(_THINNING).likelihood()
        sample = replace(
            problem.objective, likelihood=thinned, multiplier=whole.total_weight / thinned.total_weight
        )
    try:
        return problem, solve_from_sample(problem, sample, estimate, estimate)
    except ConvergenceError:
        if not parts.shards.alone:
            raise
    give_up(parts.shards, "A fit without an ordinary maximum")
    return None
