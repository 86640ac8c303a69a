"""A hierarchical model as a set of margins: its terms, its meaning and its neighbours."""

import difflib
import itertools
import keyword
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxcat.errors import listed
from jaxcat.frames.formula import parse, split_formula

Axes = tuple[int, ...]
_COUNTS = (1, 1, 2, 9, 114, 6_894, 7_785_062, 2_414_627_396_434, 56_130_437_209_370_320_359_966)
"""How many hierarchical models hold all main effects, by the number of variables."""
MAX_AXES_FOR_ALL = 5


def axis_of(names: Sequence[str], name: Any) -> int:
    if str(name) in names:
        return names.index(str(name))
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"The table has no variable {name!r}.{hint} Its variables are {listed(names, 20)}.")


def axes_of(names: Sequence[str], chosen: Any) -> Axes:
    """The positions of one name, or of several."""
    chosen = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    axes = tuple(axis_of(names, name) for name in chosen)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{listed(map(repr, chosen))} repeats a variable. Name each once.")
    return axes


def quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def plain_variable(factor: str, columns: Sequence[str], coding: str = "Sum") -> str:
    """The variable of a factor, which may be wrapped in `C()` with a second argument like `coding`."""
    name = (
        factor if factor in columns else re.sub(rf"^C\(\s*`?([^,`]+?)`?\s*(,\s*{coding})?\)$", r"\1", factor)
    )
    if name not in columns and "(" in name:
        raise ValueError(
            f"A hierarchical model has plain variables as its terms, not {factor}. jc.loglinear also takes "
            "score(a), and diagonal, agreement, symmetric and multiplicative of (a, b). For covariates or "
            'offsets, use jc.glm(..., family="poisson").'
        )
    return name


def margin_names(model: Any, columns: Iterable[str], coding: str = "Sum") -> list[tuple[str, ...]]:
    """The variables of each term of a formula, in which `.` is all `columns`, or of each listed margin."""
    if not isinstance(model, str):
        if not isinstance(model, Iterable) or hasattr(model, "shape"):
            raise TypeError('A model is a formula, or a list of margins such as [("a", "b"), ("a", "c")].')
        return [tuple(map(str, m)) if isinstance(m, list | tuple | set) else (str(m),) for m in model]
    columns = list(columns)
    parsed = parse(split_formula(model)[1], columns)
    offsets = [(f"offset{text}",) for text in parsed.offsets]
    return [
        tuple(plain_variable(factor, columns, coding) for factor in term)
        for term in [*parsed.terms, *offsets]
    ]


def marked_names(model: Any) -> set[str]:
    """The variables that a formula wraps in `C()`.

    >>> marked_names("count ~ C(gene) * ill")
    {'gene'}
    """
    return set(re.findall(r"\bC\(\s*`?([^,`]+?)`?\s*[,)]", model)) if isinstance(model, str) else set()


def _subsets(axes: Axes) -> Iterator[Axes]:
    return itertools.chain(*(itertools.combinations(axes, k) for k in range(len(axes) + 1)))


def _joined(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


@dataclass(frozen=True)
class Hierarchy:
    """The model of the variables `names` that fits `margins`, none of which lies within another.

    >>> model = Hierarchy.of("a*b + a*c", ["a", "b", "c"])
    >>> str(model), model.meaning
    ('a*b + a*c', 'conditional independence of b and c, given a')
    """

    names: tuple[str, ...]
    margins: tuple[Axes, ...]

    @classmethod
    def of(cls, model: Any, names: Sequence[str]) -> "Hierarchy":
        """From a formula, a list of margins or a log-linear fit."""
        model = getattr(model, "margins", model)
        return cls.spanning(names, [axes_of(names, margin) for margin in margin_names(model, names)])

    @classmethod
    def spanning(cls, names: Sequence[str], terms: Iterable[Iterable[int]]) -> "Hierarchy":
        """The smallest model that holds `terms`."""
        kept: list[frozenset[int]] = []
        for term in sorted({frozenset(), *map(frozenset, terms)}, key=len, reverse=True):
            if not any(term <= other for other in kept):
                kept.append(term)
        return cls(tuple(names), tuple(sorted(tuple(sorted(term)) for term in kept)))

    @cached_property
    def terms(self) -> tuple[Axes, ...]:
        """Every term from the constant up, by order."""
        return tuple(
            sorted({t for margin in self.margins for t in _subsets(margin)}, key=lambda t: (len(t), t))
        )

    def __contains__(self, term: Iterable[int]) -> bool:
        return any(set(term) <= set(margin) for margin in self.margins)

    def named(self, axes: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.names[j] for j in axes)

    def label(self, term: Axes) -> str:
        return ":".join(self.named(term)) or "Intercept"

    def __str__(self) -> str:
        return " + ".join("*".join(map(quoted, self.named(margin))) for margin in self.margins) or "1"

    def size(self, shape: Sequence[int]) -> int:
        """The number of free parameters for a table of this shape."""
        return sum(math.prod(shape[j] - 1 for j in term) for term in self.terms)

    def adding(self, term: Axes) -> "Hierarchy":
        return self.spanning(self.names, [*self.margins, term])

    def dropping(self, margin: Axes) -> "Hierarchy":
        faces = itertools.combinations(margin, len(margin) - 1)
        return self.spanning(self.names, [*(m for m in self.margins if m != margin), *faces])

    def within(self, axes: Iterable[int]) -> "Hierarchy":
        """The terms that have no other variables than `axes`."""
        return self.spanning(self.names, map(set(axes).intersection, self.margins))

    def core(self, term: Axes) -> Axes:
        """The variables that matter to a test of `term`. Any other that is in one margin only sums out."""
        model, axes = self, set(range(len(self.names)))
        while loose := [j for j in axes - set(term) if sum(j in margin for margin in model.margins) < 2]:
            axes -= set(loose)
            model = model.within(axes)
        return tuple(sorted(axes))

    def addable(self) -> list[Axes]:
        """The absent terms whose lower-order relatives are all present."""
        present = set(self.terms)
        grown = {tuple(sorted({*term, j})) for term in present for j in range(len(self.names))} - present
        return sorted(t for t in grown if present.issuperset(itertools.combinations(t, len(t) - 1)))

    def neighbours(self, axes: Iterable[int]) -> set[int]:
        """The other variables that share a term with one of `axes`."""
        axes = set(axes)
        return {j for margin in self.margins if axes.intersection(margin) for j in margin} - axes

    def components(self, axes: Iterable[int]) -> list[Axes]:
        """The groups of `axes` that are linked by terms, without passing through other variables."""
        left, groups = set(axes), []
        while left:
            group = {min(left)}
            while more := self.neighbours(group) & left:
                group |= more
            groups.append(tuple(sorted(group)))
            left -= group
        return groups

    def collapsible(self, over: Axes, term: Axes | None = None) -> bool:
        """Whether summing `over` keeps the parameters of `term` or, with no term, the fit of the rest.

        Summing over a linked group of variables can make any interaction among its neighbours, and no other.
        """
        boundaries = [self.neighbours(group) for group in self.components(over)]
        if term is None:
            return all(boundary in self for boundary in boundaries)
        return not any(boundary.issuperset(term) for boundary in boundaries)

    def _group(self, axes: Axes) -> str:
        return self.names[axes[0]] if len(axes) == 1 else f"({', '.join(self.named(axes))})"

    def _statements(self, axes: Axes) -> Iterator[str]:
        """What the model says about the variables `axes`, which are those that it has terms for."""
        groups = self.components(axes)
        if len(groups) > 1:
            kind = "mutual" if len(groups) > 2 else "joint"
            kind = "mutual" if len(groups) == len(axes) else kind
            yield f"{kind} independence of {_joined([self._group(g) for g in groups])}"
        for group in groups:
            # The neighbours of what is cut off by a variable's neighbours are a minimal separating set.
            cuts = {
                tuple(sorted(self.neighbours(far)))
                for j in group
                for far in self.components(set(group) - {j} - self.neighbours([j]))
            }
            for cut in sorted(cuts, key=lambda cut: (len(cut), cut)):
                parts = [self._group(g) for g in self.components(set(group) - set(cut))]
                yield f"conditional independence of {_joined(parts)}, given {_joined(self.named(cut))}"
        absent = [term for term in self.addable() if len(term) > 2]
        for size in sorted({len(term) for term in absent}):
            terms = [term for term in absent if len(term) == size]
            every = len(terms) == math.comb(len(axes), size) > 1
            which = f"{size}-way" if every else listed(map(self.label, terms), 4).replace(", ", " or ")
            yield f"homogeneous {'association' if size == 3 else 'interaction'}: no {which} term"

    @property
    def meaning(self) -> str:
        """The independences that the model states, in words."""
        axes = tuple(sorted(set(itertools.chain(*self.margins))))
        parts = list(self._statements(axes))
        if uniform := [name for j, name in enumerate(self.names) if j not in axes]:
            parts.append(f"uniform over {_joined(uniform)}")
        return "; ".join(parts) or "saturated: no independence"


def all_hierarchies(base: Hierarchy) -> list[Hierarchy]:
    """Every hierarchical model that holds the terms of `base`."""
    if (k := len(base.names)) > MAX_AXES_FOR_ALL:
        count = f"{_COUNTS[k]:,}" if k < len(_COUNTS) else f"more than {float(_COUNTS[-1]):.0e}"
        raise ValueError(
            f"A table of {k} variables has {count} hierarchical models. All can be fitted for at most "
            f"{MAX_AXES_FOR_ALL} variables. Use jc.loglinear_stepwise, or sum over some variables."
        )
    models = [set(base.terms)]
    for term in _subsets(tuple(range(k))):
        if term not in base:
            faces = set(itertools.combinations(term, len(term) - 1))
            models += [terms | {term} for terms in models if faces <= terms]
    return [Hierarchy.spanning(base.names, terms) for terms in models]
