"""A user's own loglik on sharded arrays."""

from collections.abc import Callable
from typing import Any

from jaxcat.errors import ConvergenceError
from jaxcat.fitting.sharded.fit import ShardedFit
from jaxcat.fitting.sharded.parts import Held, ShardedParts, held_shards
from jaxcat.fitting.sharded.solve import give_up, solve_sharded
from jaxcat.frames.shards import Shards
from jaxcat.frames.source import is_scalar
from jaxcat.runtime.backend import PyTree
from jaxcat.solve.estimation import Problem, estimate


def fit_sharded(
    shards: Shards,
    arrays: tuple[PyTree, Any],
    read: Callable[..., Any],
    problem_of: Callable[[Any], Problem],
    title: str,
) -> Any:
    """The fit of the data and the weights in `arrays`, or None if the rows are to be gathered.

    `read` is that of `ShardedParts`. It gives None for rows that have no weight.
    """
    if not is_scalar(arrays[1]) and not shards.has_rows(arrays[1]):
        return give_up(shards, "A weights= that is no NumPy or JAX array with an entry for each row")
    pieces, held = list(shards.split(arrays)), dict[int, Held]()

    def survey() -> tuple[bool, int]:
        held.update(held_shards(shards, pieces, read))
        by_row = all(p.likelihood.independent and p.rows.total == shards.size for p in held.values())
        return by_row, sum(part.rows.n_missing for part in held.values())

    try:
        by_row, missing = zip(*shards.from_all(survey), strict=True)
    except (TypeError, ValueError) as error:  # as when it closes over an array with an entry for each row
        if isinstance(error, ConvergenceError) or not shards.alone:
            raise
        by_row = (False,)
    if not all(by_row):
        return give_up(shards, "A loglik that is not known to take each row on its own")
    parts = ShardedParts(shards, arrays, read, held, int(sum(missing)))
    if (solved := solve_sharded(problem_of(next(iter(parts))), parts, estimate)) is None:
        return None
    fit = ShardedFit(*solved, title)
    fit._settled()._announce()
    return fit
