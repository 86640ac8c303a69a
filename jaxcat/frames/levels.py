"""The levels of a factor: whether they are spelt consistently, and the order in which they come."""

import graphlib
import heapq
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from jaxcat.errors import listed

_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))  # padding, zero-width spaces, byte-order mark


def folded(text: str) -> str:
    """The text without regard to case, surrounding spaces and Unicode form.

    >>> folded(" Cafe\u0301") == folded("CAFÉ")
    True
    """
    return unicodedata.normalize("NFKC", text).translate(_INVISIBLE).strip().casefold()


def check_spelling(label: str, levels: Iterable[Any], remedy: str) -> None:
    """Refuse blank levels, and levels that look like one level typed in several ways.

    `remedy` says how to keep the levels as they are, as in "write C(g)".
    """
    spellings: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            spellings.setdefault(folded(level), []).append(str(level))
    if blanks := spellings.get(""):
        raise ValueError(
            f"{label!r} has the blank level {listed(map(repr, blanks))}. Set it to None to leave those rows "
            f"out, or give it a name. To keep it as it is, {remedy}."
        )
    if alike := [" and ".join(_told_apart(texts)) for texts in spellings.values() if len(texts) > 1]:
        raise ValueError(
            f"{label!r} has levels that differ only in case, surrounding spaces or Unicode form: "
            f"{listed(alike, 4)}. Spell each level in one way, as with .str.strip().str.lower() and "
            f'.str.normalize("NFKC"). If they do differ, {remedy}.'
        )


def _told_apart(texts: list[str]) -> list[str]:
    """Quoted texts, with escapes if two of them would look the same in print."""
    printed = {unicodedata.normalize("NFC", text) for text in texts}
    return [repr(text) if len(printed) == len(texts) else f"{text!r} ({text!a})" for text in texts]


def merged_order(orders: Collection[Sequence[Any]]) -> list[Any] | None:
    """One order of all levels that keeps each of `orders`, or None if they contradict each other.

    Levels whose order is left open are sorted.

    >>> merged_order([["low", "high"], ["low", "mid", "high"]])
    ['low', 'mid', 'high']
    """
    if len(orders) == 1:
        return list(*orders)
    graph = graphlib.TopologicalSorter[Any]({level: () for order in orders for level in order})
    for order in orders:
        for earlier, later in itertools.pairwise(order):
            graph.add(later, earlier)
    try:
        graph.prepare()
    except graphlib.CycleError:
        return None
    merged: list[Any] = []
    ready: list[tuple[str, Any]] = []
    while graph.is_active():
        for level in graph.get_ready():
            heapq.heappush(ready, ("text" if isinstance(level, str) else "other", level))
        merged.append(heapq.heappop(ready)[1])
        graph.done(merged[-1])
    return merged
