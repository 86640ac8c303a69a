"""A fit's parameters in words, from how its formulas coded them, with the reference levels among them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxcat.frames.coding import Coding
from jaxcat.frames.predictor import Predictor


class Row(NamedTuple):
    """A line of a plot, under the heading `group`. It has no `position` if it is a reference level.

    `words` has each factor of its `term`, with the level that it stands for or None.
    """

    group: str
    term: str
    words: tuple[tuple[str, Any], ...]
    position: int | None

    @property
    def subject(self) -> Any:
        """What the rows of one term share, even if two fits code its factors differently."""
        has_levels = any(level is not None for _, level in self.words)
        return tuple(name for name, _ in self.words) if has_levels else self.term

    def text(self, labels: Mapping[str, str]) -> str:
        parts = [(labels.get(name, name), level) for name, level in self.words]
        return " \N{MULTIPLICATION SIGN} ".join(
            f"{x}" if level is None else f"{x}: {level}" for x, level in parts
        )


def _variable(predictor: Predictor, factor: str) -> str:
    return predictor.factors[factor].factor_column or factor


def _words(predictor: Predictor, factor: str) -> dict[str, tuple[str, Any]]:
    """The words for each of a factor's columns. Only dummy columns stand for single levels."""
    coding: Coding = predictor.codings[factor]
    words = {name: (name, None) for name in (*coding.full, *coding.names(True))}
    if coding.levels is None:
        return words
    named = [(_variable(predictor, factor), level) for level in coding.levels]
    words |= dict(zip(coding.full, named, strict=True))
    if coding.matrix is None:
        del named[coding.reference]
        words |= dict(zip(coding.names(True), named, strict=True))
    return words


def _columns(predictor: Predictor, term: tuple[str, ...]) -> dict[str, tuple[tuple[str, Any], ...]]:
    """The words for any column that a term may have."""
    each = [_words(predictor, factor) for factor in term]
    return {
        ":".join(names): tuple(words[name] for words, name in zip(each, names, strict=True))
        for names in itertools.product(*each)
    }


def _term_rows(fit: Any, group: str, at: Sequence[int], references: bool) -> Iterator[Row]:
    """The rows of the parameters `at`, which share a term and a `group`."""
    table = fit._parameters
    first, prepared = table[at[0]], fit._prepared
    keys = [] if prepared is None else sorted(prepared._predictors, key=lambda key: key != first.predictor)
    formulas = [(prepared._predictors[key], prepared.designs[key]) for key in keys if key in prepared.designs]
    owners = (
        (predictor, term)
        for predictor, design in formulas
        if isinstance(predictor, Predictor) and first.column in design.names
        for term in predictor.terms
        if term and frozenset(term) == first.factors
    )
    predictor, term = next(owners, (None, ()))
    known = {} if predictor is None else _columns(predictor, term)
    names = {j: table[j].name.removeprefix(group) for j in at}
    rows = [
        Row(group, (first.term or first.name).removeprefix(group), known.get(name, ((name, None),)), j)
        for j, name in names.items()
    ]
    if references and predictor is not None and len(term) == 1:
        coding = predictor.codings[term[0]]
        if (
            coding.levels is not None
            and coding.matrix is None
            and set(names.values()) == set(coding.names(True))
        ):
            words = ((_variable(predictor, term[0]), coding.levels[coding.reference]),)
            rows.insert(coding.reference, rows[0]._replace(words=words, position=None))
    yield from rows


def rows_of(fit: Any, positions: Sequence[int], references: bool) -> list[Row]:
    """The rows for some parameters. A group is what their names have before that of their column."""
    terms: dict[tuple[str, str], list[int]] = {}
    for j in positions:
        row = fit._parameters[j]
        has_column = row.term is not None and row.column is not None and row.name.endswith(row.column)
        group = row.name.removesuffix(row.column) if has_column else ""
        terms.setdefault((group, row.term or row.name), []).append(j)
    return [row for (group, _), at in terms.items() for row in _term_rows(fit, group, at, references)]
