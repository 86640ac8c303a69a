"""The stepwise search, for any kind of model: the best move each time, until none improves the criterion."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

Model = TypeVar("Model")


class Move(NamedTuple, Generic[Model]):
    """A step such as "+ x", the `model` that it leads to, and the `change` in the criterion."""

    label: str
    model: Model
    change: float


def cost_of_parameter(criterion: str, n: float) -> float:
    """What each parameter adds to the `criterion` of `n` observations."""
    if criterion not in ("aic", "bic"):
        raise ValueError(f'criterion must be "aic" or "bic", not {criterion!r}.')
    return 2.0 if criterion == "aic" else math.log(n)


def check_direction(direction: str) -> None:
    if direction not in ("both", "forward", "backward"):
        raise ValueError(f'direction must be "both", "forward" or "backward", not {direction!r}.')


def with_progress(items: Iterable[Any], shown: bool | None) -> Iterator[Any]:
    """With `shown=None`, a bar appears on a terminal once the work has taken two seconds."""
    from tqdm import tqdm

    disable = None if shown is None else not shown
    yield from tqdm(items, disable=disable, delay=0 if shown else 2, unit="model", leave=False)


def descend(start: Model, moves: Callable[[Model], Iterable[Move[Model]]]) -> list[Move[Model]]:
    """The path from `start`, which is its first entry. `moves` gives the neighbours of a model."""
    path = [Move("start", start, 0.0)]
    while True:
        visited = [move.model for move in path]
        better = [move for move in moves(visited[-1]) if move.change < -1e-6 and move.model not in visited]
        if not better:
            return path
        path.append(min(better, key=lambda move: move.change))
