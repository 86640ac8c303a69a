"""The random terms of a formula, such as `(1 + x | g)`, in the grammar of lme4."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxcat.frames.formula import split_at
from jaxcat.frames.syntax import MARKERS, QUOTED

_NAME = re.compile(r"`([^`]*)`|([^\W\d][\w.]*)")
_MARKED = re.compile(rf"(?:{'|'.join(MARKERS)})\s*\((.*)\)", re.DOTALL)


class Label(NamedTuple):
    """A `column` of group labels. They are `verbatim` if the formula wraps it in `C()`."""

    column: str
    verbatim: bool = False


Grouping = tuple[Label, ...]
"""The columns whose combinations are the groups."""


class RandomTerm(NamedTuple):
    """The right side `effects` has an effect for each group of `grouping`.

    With `||` they are uncorrelated.
    """

    effects: str
    grouping: Grouping
    correlated: bool


def name_of(grouping: Grouping) -> str:
    return ":".join(label.column for label in grouping)


def _label(text: str, term: str) -> Label:
    marked = _MARKED.fullmatch(text)
    if (name := _NAME.fullmatch(marked[1].strip() if marked else text)) is None:
        raise ValueError(
            f"In {term}, the groups must be a column's name, or names joined by : or /, not {text!r}. Make "
            "that a column of the data."
        )
    return Label(name[1] or name[2], marked is not None)


def _terms(inside: str) -> Iterator[RandomTerm]:
    term, (effects, *between, groups) = f"({inside})", split_at(inside, "|")
    if between not in ([], [""]) or not effects or not groups:
        raise ValueError(f"The term {term} cannot be read. Write it like (1 + x | group).")
    grouping: Grouping = ()
    for nested in split_at(groups, "/"):
        grouping += tuple(_label(text, term) for text in split_at(nested, ":"))
        yield RandomTerm(effects, grouping, not between)


def _brackets(text: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each outermost pair of round brackets that is no call."""
    masked, depth, start = QUOTED.sub(lambda match: "_" * len(match[0]), text), 0, 0
    for i, character in enumerate(masked):
        start = i if depth == 0 else start
        depth += (character in "([{") - (character in ")]}")
        if character == ")" and depth == 0 and not re.search(r"[\w)\]]\s*$", masked[:start]):
            yield start, i + 1


@functools.lru_cache(maxsize=512)
def split_random(right: str) -> tuple[str, tuple[RandomTerm, ...]]:
    """A right side without its random terms, and those.

    >>> fixed, random = split_random("x + (1 | school/class) - 1")
    >>> fixed, [name_of(term.grouping) for term in random]
    ('x - 1', ['school', 'school:class'])
    """
    fixed, terms = right, list[RandomTerm]()
    for start, end in reversed(list(_brackets(right))) if "|" in right else ():
        before, inside, after = fixed[:start].rstrip(), fixed[start + 1 : end - 1], fixed[end:].lstrip()
        if len(split_at(inside, "|")) == 1:
            continue
        if before[-1:] not in ("", "+", "~") or after[:1] not in ("", "+", "-"):
            raise ValueError(
                f"The random term ({inside}) must be added on its own, as in y ~ x + ({inside}). For logic "
                f"on columns write I({inside})."
            )
        terms[:0] = _terms(inside)
        fixed = f"{before[:-1].rstrip()} {after}" if before.endswith("+") else f"{before} 1 {after}"
    return fixed.strip(), tuple(terms)
