"""The terms that a log-linear model of a square or ordered table has beside its margins."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.formula import parse, split_at, split_formula
from jaxcat.tables.cells import Counts
from jaxcat.tables.hierarchy import Hierarchy, axes_of, margin_names, plain_variable, quoted
from jaxcat.tables.scores import given_scores, scores_of

ARGUMENTS = {"score": 1, "diagonal": 2, "agreement": 2, "symmetric": 2, "multiplicative": 2}
"""The functions that a formula may hold, with the number of variables that each takes."""
_CALL = re.compile(rf"({'|'.join(ARGUMENTS)})\((.*)\)", re.DOTALL)

_MEANINGS = {
    ("diagonal",): "quasi-independence",
    ("agreement",): "independence with an excess of agreement",
    ("symmetric",): "quasi-symmetry",
    ("multiplicative",): "row-column association",
    ("score:score",): "linear-by-linear association",
    ("diagonal", "score:score"): "linear-by-linear association off the diagonal",
    ("diagonal", "multiplicative"): "row-column association off the diagonal",
}
"""The models of a two-way table that have a name, by the kinds of their terms beside both main effects."""


class Factor(NamedTuple):
    """One of the `ARGUMENTS` with its variables, or a plain variable, whose `kind` is None."""

    kind: str | None
    variables: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(self.variables)})" if self.kind else self.variables[0]

    @property
    def code(self) -> str:
        """The factor as a formula must have it."""
        return str(Factor(self.kind, tuple(map(quoted, self.variables))))


Product = tuple[Factor, ...]


def label(product: Product) -> str:
    return ":".join(map(str, product))


def variables_of(product: Product) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for factor in product for name in factor.variables))


def _factor(text: str, columns: Sequence[str]) -> Factor:
    if text in columns or (call := _CALL.fullmatch(text)) is None:
        return Factor(None, (plain_variable(text, columns),))
    kind, variables = call[1], tuple(name.strip("`") for name in split_at(call[2], ","))
    if len(set(variables)) != len(variables) or len(variables) != ARGUMENTS[kind]:
        usage = "one variable; its numbers go in scores=" if kind == "score" else "two different variables"
        raise ValueError(f"In {text}, {kind}() takes {usage}.")
    return Factor(kind, variables)


def read_model(model: Any, columns: Iterable[str]) -> tuple[list[tuple[str, ...]], list[Product]]:
    """The margins of a formula or a list, and the terms that are no margins."""
    columns = list(columns)
    if not isinstance(model, str) or (parsed := parse(split_formula(model)[1], columns)).offsets:
        return margin_names(model, columns), []
    products = [tuple(_factor(text, columns) for text in term) for term in parsed.terms]
    margins = [tuple(f.variables[0] for f in product if f.kind is None) for product in products]
    return margins, [product for product in products if any(factor.kind for factor in product)]


def named_variables(model: Any, columns: Iterable[str]) -> list[str]:
    """The variables of a formula or of a list of margins, in the order in which they first occur."""
    margins, products = read_model(model, columns)
    return list(dict.fromkeys(itertools.chain(*margins, *map(variables_of, products))))


def _relatives(product: Product) -> list[Product]:
    """The product less any of its scores. With those, no fit depends on where the scores have their zero."""
    choices = [[(factor,), ()] if factor.kind == "score" else [(factor,)] for factor in product]
    found = (tuple(itertools.chain(*choice)) for choice in itertools.product(*choices))
    return [each for each in found if any(factor.kind for factor in each)]


@dataclass(frozen=True, eq=False)
class Association:
    """A `hierarchy` with the further `products` that a formula names, and the `scores` that they use.

    `multiplicative` is the one term, if any, whose scores are estimated.
    """

    hierarchy: Hierarchy
    products: tuple[Product, ...]
    scores: dict[str, np.ndarray]
    multiplicative: Factor | None

    @classmethod
    def of(
        cls, model: Any, table: Counts, scores: Any = None, earlier: Mapping[str, Any] = {}
    ) -> "Association":
        """From a formula or margins. The `earlier` scores of another fit serve where `scores` has none."""
        margins, products = read_model(model, table.names)
        for product in products:
            axes_of(table.names, variables_of(product))  # refuses an unknown variable
        estimated = [product for product in products if any(f.kind == "multiplicative" for f in product)]
        if sum(map(len, estimated)) > 1:
            raise ValueError(
                f"A model can have one term multiplicative(a, b), which stands alone, but this one has "
                f"{listed(map(label, estimated))}. Fit the strata one by one, or use score()."
            )
        multiplicative = estimated[0][0] if estimated else None
        margins += [(name,) for product in estimated for name in variables_of(product)]
        given = given_scores(table, scores)
        scored = dict.fromkeys(f.variables[0] for product in products for f in product if f.kind == "score")
        if unused := given.keys() - scored.keys():
            raise ValueError(f"scores= names {min(unused)!r}, but the model has no score({min(unused)}).")
        return cls(
            Hierarchy.of(margins, table.names),
            tuple(product for product in products if product not in estimated),
            {name: scores_of(table, name, given.get(name, earlier.get(name))) for name in scored},
            multiplicative,
        )

    @property
    def is_hierarchical(self) -> bool:
        return not self._named

    @property
    def _named(self) -> list[Product]:
        return [*self.products, *([(self.multiplicative,)] if self.multiplicative else [])]

    @property
    def terms(self) -> list[Product]:
        """The `products` with their lower-order relatives, by order."""
        found = {frozenset(each): each for product in self.products for each in _relatives(product)}
        return sorted(found.values(), key=len)

    def is_relative(self, term: Product) -> bool:
        """Whether a term lies within another of the model."""
        return any(set(term) < set(product) for product in self.products)

    def __str__(self) -> str:
        further = [":".join(factor.code for factor in product) for product in self._named]
        has_margins = any(self.hierarchy.margins) or not further
        return " + ".join([str(self.hierarchy)] * has_margins + further)

    @property
    def meaning(self) -> str:
        """The model's name if it has one, and otherwise its parts."""
        names, margins = self.hierarchy.names, self.hierarchy.margins
        kinds = tuple(sorted(":".join(str(factor.kind) for factor in product) for product in self._named))
        of_both = len(names) == 2 and all(len(variables_of(product)) == 2 for product in self._named)
        if of_both and margins == ((0,), (1,)) and kinds in _MEANINGS:
            return f"{_MEANINGS[kinds]} of {names[0]} and {names[1]}"
        if of_both and margins == ((),) and kinds == ("symmetric",):
            return f"symmetry of {names[0]} and {names[1]}"
        terms = listed(map(label, self._named), 20)
        return f"the margins of {self.hierarchy}, and beyond those only {terms}" if any(margins) else terms
