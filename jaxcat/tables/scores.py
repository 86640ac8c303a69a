"""The numbers that stand for the levels of an ordered variable."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.tables.cells import Counts, summed
from jaxcat.tables.hierarchy import axes_of, axis_of


def require_order(table: Counts, name: str) -> None:
    """Refuse to rank levels that are only in alphabetical order. Two levels have no wrong order."""
    if name in table._unranked and len(levels := table.levels[name]) > 2:
        raise ValueError(
            f"This needs the order of {name!r}, whose levels are only in alphabetical order: "
            f"{listed(levels)}. Make the column an ordered Categorical, or list the levels from lowest to "
            f"highest, as in jc.Table(data, {{{name!r}: [...], ...}})."
        )


def _by_level(levels: tuple[Any, ...], name: str, given: Any) -> list[Any]:
    if absent := [level for level in levels if level not in given]:
        raise ValueError(f"The scores of {name!r} lack {listed(map(repr, absent))}. Give one for each level.")
    return [given[level] for level in levels]


def scores_of(table: Counts, name: str, given: Any = None) -> np.ndarray:
    """A score for each level, from a list, a dict by level or "midrank".

    By default numbers are their own scores, and other levels get 1, 2, ...
    """
    levels = table.levels[name]
    if hasattr(given, "keys"):
        given = _by_level(levels, name, given)
    else:
        require_order(table, name)
    if given is None:
        given = levels if all(isinstance(level, Real) for level in levels) else range(1, len(levels) + 1)
    elif isinstance(given, str) and given == "midrank":
        totals = summed(table.counts, (axis_of(table.names, name),))
        given = np.cumsum(totals) - (totals - 1) / 2
    try:
        scores = np.array(given, float)
    except (TypeError, ValueError):
        scores = np.zeros(0)
    if scores.shape != (len(levels),) or not np.isfinite(scores).all() or not np.ptp(scores):
        raise ValueError(
            f'The scores of {name!r} must be "midrank", or {len(levels)} finite numbers that are not all '
            f"equal, one for each of {listed(levels)}."
        )
    return scores


def given_scores(table: Counts, scores: Any) -> dict[str, Any]:
    """The argument `scores` by variable. A name alone, or in a list, asks for that variable's default."""
    if scores is None:
        return {}
    names = [table.names[j] for j in axes_of(table.names, scores)]
    return (
        dict(zip(names, scores.values(), strict=True))
        if isinstance(scores, Mapping)
        else dict.fromkeys(names)
    )


def described(table: Counts, name: str, scores: np.ndarray) -> str:
    """The scores in words, so that a result shows the order that it rests on."""
    pairs = list(zip(table.levels[name], scores, strict=True))
    own = all(level == score for level, score in pairs)
    return f"{name} ({listed(f'{score:g}' if own else f'{level} = {score:g}' for level, score in pairs)})"
