"""The random terms of a fit: their components, their groups, and the names of their parameters."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from jaxcat.engine.parameters import Parameter, Role
from jaxcat.errors import listed
from jaxcat.frames.design import Design
from jaxcat.frames.groups import Groups
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.random_terms import Grouping, RandomTerm, name_of, split_random

_MOST_COMPONENTS = 24


class Placed(NamedTuple):
    """A random `term` in the formula of a `predictor`. Its design is prepared under `key`."""

    key: str
    predictor: Hashable
    term: RandomTerm


def split_predictors(predictors: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[Placed]]:
    """The formulas or designs without their random terms, and those."""
    fixed, placed = dict(predictors), list[Placed]()
    for name, given in predictors.items():
        if isinstance(given, str):
            fixed[name], terms = split_random(given)
            placed += [Placed(f"random term {len(placed) + i}", name, term) for i, term in enumerate(terms)]
    return fixed, placed


class Component(NamedTuple):
    """The effect of one `column` of the design at `key`, for each group of the `factor`.

    It enters the `predictor`; where that has a `category` for each level but one, only that category's.
    """

    name: str
    key: str
    column: int
    factor: int
    predictor: Hashable
    category: int | None


@dataclass(frozen=True, eq=False)
class Structure:
    """The `components`, the `groupings` of their factors, and the `blocks` of those that are correlated."""

    components: tuple[Component, ...]
    groupings: tuple[Grouping, ...]
    blocks: tuple[tuple[int, ...], ...]

    @classmethod
    def of(
        cls, placed: list[Placed], designs: Mapping[str, Design], prefixes: Mapping[Any, list[str]]
    ) -> Self:
        """`prefixes` has, for each predictor, what the names of its coefficients start with.

        There are several if the predictor has coefficients for each category.
        """
        groupings = dict[frozenset[str], Grouping]()  # a:b and b:a are one factor
        components, blocks = list[Component](), list[tuple[int, ...]]()
        for key, predictor, term in placed:
            first, own = len(components), prefixes[predictor]
            columns = frozenset(label.column for label in term.grouping)
            groupings.setdefault(columns, term.grouping)
            factor = list(groupings).index(columns)
            if not designs[key].names:
                raise ValueError(
                    f"The term ({term.effects} | {name_of(term.grouping)}) has no effect. Remove it."
                )
            components += [
                Component(prefix + name, key, column, factor, predictor, category if len(own) > 1 else None)
                for category, prefix in enumerate(own)
                for column, name in enumerate(designs[key].names)
            ]
            added = range(first, len(components))
            blocks += [tuple(added)] if term.correlated else [(c,) for c in added]
        found = cls(tuple(components), tuple(groupings.values()), tuple(blocks))
        found._check()
        return found

    def _check(self) -> None:
        if len(self.components) > _MOST_COMPONENTS:
            raise ValueError(
                f"The random terms have {len(self.components):,} effects a row, and the limit is "
                f"{_MOST_COMPONENTS}. For a factor f that varies within groups, write (1 | g/f) in place of "
                "(f | g)."
            )
        names = [self.parameter_name(c, c) for c in range(len(self.components))]
        if twice := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
            raise ValueError(
                f"The random terms give {listed(twice)} twice. A term has an intercept unless it starts "
                "with 0, as in (1 | g) + (0 + x | g)."
            )

    @cached_property
    def factors(self) -> np.ndarray:
        return np.array([component.factor for component in self.components])

    @property
    def factor_names(self) -> list[str]:
        return [name_of(grouping) for grouping in self.groupings]

    def parameter_name(self, first: int, second: int) -> str:
        one, other = self.components[first], self.components[second]
        factor = self.factor_names[one.factor]
        return f"sd({factor}):{one.name}" if first == second else f"cor({factor}):{one.name},{other.name}"

    def parameters(self, first: int) -> tuple[list[Parameter], list[np.ndarray]]:
        """The parameters, and for each block the matrix of their positions if they start at `first`."""
        rows, matrices = list[Parameter](), []
        for block in self.blocks:
            pairs = [*((j, j) for j in range(len(block))), *itertools.combinations(range(len(block)), 2)]
            matrices.append(positions := np.zeros((len(block),) * 2, int))
            for i, j in pairs:
                positions[i, j] = positions[j, i] = first + len(rows)
                lower, upper = (0.0, np.inf) if i == j else (-1.0, 1.0)
                name, predictor = self.parameter_name(block[i], block[j]), self.components[block[i]].predictor
                rows.append(Parameter(name, Role.VARIANCE, predictor, lower=lower, upper=upper))
        return rows, matrices

    def values(self, designs: Mapping[str, Design]) -> np.ndarray:
        """What the effects multiply: components by rows."""
        dense = {key: designs[key].dense() for key in {component.key for component in self.components}}
        return np.array([dense[component.key][:, component.column] for component in self.components])

    def fixed_designs(self, designs: Mapping[str, Design]) -> dict[str, Design]:
        keys = {component.key for component in self.components}
        return {key: design for key, design in designs.items() if key not in keys}

    def groups(self, prepared: Prepared) -> tuple[list[Groups], np.ndarray]:
        """The groups of each factor, and the codes of the rows in use: factors by rows."""
        found = [Groups.learnt(grouping, prepared) for grouping in self.groupings]
        return [groups for groups, _ in found], np.array([codes for _, codes in found])
