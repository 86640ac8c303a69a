"""The parameter table: what each of a model's flat parameters is, so that nothing has to read a name."""

import enum
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from jaxcat.engine.constraints import Constraints
from jaxcat.runtime.backend import Array


class Role(enum.Enum):
    """What a parameter does in its model."""

    SLOPE = "slope"
    INTERCEPT = "intercept"
    THRESHOLD = "threshold"
    LINK_SHAPE = "link shape"
    SHAPE = "shape"
    VARIANCE = "variance"  # a standard deviation or a correlation of random effects
    UNKNOWN = "unknown"  # any parameter of a plain loglik


class Parameter(NamedTuple):
    """One row of the table.

    A coefficient multiplies a `column` of the design of its `predictor`, and belongs to a `term`, which is
    the product of `factors`. The `column` of a shape is the keyword under which the model gets it.
    One that is not `shown` is left out of `Fit.params`; those come last. A coefficient of a smooth term
    names its `curve`, and is `penalised` unless its column is straight.
    """

    name: str
    role: Role = Role.UNKNOWN
    predictor: Hashable = None
    column: str | None = None
    term: str | None = None
    factors: frozenset[str] = frozenset()
    lower: float = -math.inf
    upper: float = math.inf
    shown: bool = True
    curve: str | None = None
    penalised: bool = False


def _by_label(labels: Iterable[str | None]) -> dict[str, tuple[int, ...]]:
    found: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        if label is not None:
            found.setdefault(label, []).append(position)
    return {label: tuple(positions) for label, positions in found.items()}


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """A `Parameter` for each position of the flat vector.

    `constants` are the directions that act as an intercept in a design which has no constant column, as when
    a factor has a coefficient for every level.
    """

    rows: tuple[Parameter, ...]
    constants: tuple[Array, ...] = ()

    @classmethod
    def of_names(cls, names: Iterable[str], constraints: Constraints) -> Self:
        """The table of parameters of which only the names and the constraints are known."""
        bounds = {j: ends for j, *ends in constraints.bounds if j not in constraints.chained}
        rows = [Parameter(name) for name in names]
        for position, (lower, upper) in bounds.items():
            rows[position] = rows[position]._replace(lower=lower, upper=upper)
        return cls(tuple(rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Parameter:
        return self.rows[position]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(row.name for row in self.rows)

    @cached_property
    def n_shown(self) -> int:
        return sum(row.shown for row in self.rows)

    @cached_property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The positions of each term's parameters."""
        return _by_label(row.term for row in self.rows)

    @cached_property
    def curves(self) -> dict[str, tuple[int, ...]]:
        """The same for each curve of the smooth terms. A term has one for each group and each category."""
        return _by_label(row.curve for row in self.rows)

    def positions(self, *roles: Role) -> list[int]:
        """Those of the parameters that have one of `roles`."""
        return [position for position, row in enumerate(self.rows) if row.role in roles]

    def shapes(self, *roles: Role) -> dict[str, int]:
        """The positions of the shapes that have one of `roles`, by keyword."""
        return {str(self.rows[position].column): position for position in self.positions(*roles)}

    def contains(self, outer: str, inner: str) -> bool:
        """Whether the term `outer` is an interaction of the term `inner`, in the same predictor."""
        larger, smaller = (self.rows[self.terms[term][0]] for term in (outer, inner))
        return larger.predictor == smaller.predictor and smaller.factors < larger.factors
