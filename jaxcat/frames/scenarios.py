"""The rows of a fit as they would be if some variables had other values."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine import sparse
from jaxcat.engine.design import Block
from jaxcat.errors import listed
from jaxcat.frames.arrays import Matrix
from jaxcat.frames.columns import Column, read_column
from jaxcat.frames.design import Design
from jaxcat.frames.differences import derivative
from jaxcat.frames.expressions import Expression
from jaxcat.frames.fitted_rows import OtherRowsError
from jaxcat.frames.predictor import Predictor, defined, like
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.selection import Selection
from jaxcat.frames.values import Value, as_matrix, in_rows


class Range(NamedTuple):
    """The least and the largest value of a variable, and roughly its standard deviation."""

    low: float
    high: float
    spread: float


class Moved(NamedTuple):
    """Designs and columns that differ from a scenario's by `distance` times a part of their derivative."""

    designs: dict[str, Design]
    columns: dict[str, np.ndarray]
    distance: float


class Scenarios:
    """The variables of a fit. `levels` has those of the predictors, each with its levels if it is a factor.

    Dates are left out unless they are factors, since they have no unit in which to measure a change.
    The rows are those of the fit, unless `populations` has put others in their place. `fitted` has the fit's.
    """

    def __init__(self, prepared: Prepared) -> None:
        prepared.check_unchanged()
        self.prepared, self.n = prepared, prepared.rows.n_used
        self.numbers, self.fitted = prepared.rows.numbers, self
        self._ranges: dict[str, Range] = {}
        levels: dict[str, tuple[Any, ...] | None] = {}
        for design in prepared.designs.values():
            levels |= {k: levels.get(k) or v for k, v in design.variables.items()}
        self.levels = {name: each for name, each in levels.items() if each or not self.is_time(name)}

    @cached_property
    def formulas(self) -> dict[str, Predictor]:
        return {key: p for key, p in self.prepared._predictors.items() if not isinstance(p, Matrix)}

    @cached_property
    def matrices(self) -> dict[str, Design]:
        return {key: design for key, design in self.prepared.designs.items() if key not in self.formulas}

    @cached_property
    def offsets(self) -> list[Expression]:
        given = self.prepared._specs.get("offset")
        return self.prepared._offsets + ([given] if isinstance(given, Expression) else [])

    @cached_property
    def _expressions(self) -> list[Expression]:
        return [e for predictor in self.formulas.values() for e in predictor.factors.values()] + self.offsets

    def using(self, name: str) -> list[Expression]:
        """The factors of formulas, and the offsets, that are computed from a variable."""
        return [e for e in self._expressions if name in e.columns.values()]

    @cached_property
    def names(self) -> list[str]:
        """All variables, with those of the offset, the trials and the like."""
        specs = [spec for spec in self.prepared._specs.values() if isinstance(spec, Expression)]
        columns = (name for e in specs + self._expressions for name in e.columns.values())
        return list(dict.fromkeys([*self.levels, *columns]))

    def check(self, name: str) -> None:
        if name not in self.names:
            raise ValueError(
                f"The model has no variable {name!r}. Its variables are {listed(self.names, 20)}."
            )

    def in_matrix(self, name: str) -> bool:
        return any(name in design.names for design in self.matrices.values())

    def is_time(self, name: str) -> bool:
        return name in self.prepared._store and self.prepared._store[name].kind == "time"

    def column(self, name: str, at: Any = slice(None)) -> Column:
        """A variable of a formula in the rows in use."""
        kept = self.prepared.rows.kept
        return self.prepared._store[name].take(at if kept is None else kept[at])

    def values(self, name: str, at: Any = slice(None)) -> np.ndarray:
        """A numeric variable in the rows in use."""
        for design in self.matrices.values():
            if name in design.names:
                matrix: Any = design.blocks[0][0].values
                j = design.names.index(name)
                if sparse.is_sparse(matrix):
                    return matrix[:, j : j + 1].toarray()[at, 0]
                return np.asarray(matrix[at, j], float)
        return self.column(name, at).numbers(name)

    def codes(self, name: str) -> np.ndarray:
        """A factor in the rows in use, as positions in its `levels`."""
        return self.column(name).coded().codes_in(self.levels[name] or ())

    def range(self, name: str) -> Range:
        if name not in self._ranges:
            x = np.ascontiguousarray(self.fitted.values(name))
            self._ranges[name] = Range(x.min(), x.max(), x[:: max(len(x) >> 14, 1)].std() or np.ptp(x))
        return self._ranges[name]

    def in_offset(self, *names: str | None) -> bool:
        """Whether the offset is computed from any of these variables."""
        return any(name in offset.columns.values() for offset in self.offsets for name in names)

    def is_linear(self, name: str) -> bool:
        """Whether the variable is a term of its own and nothing else, so that it moves all rows alike."""
        if any(e.name is None for e in self.using(name)):
            return False
        texts = {e.text for e in self.using(name)}
        terms = (term for design in self.prepared.designs.values() for term in design.factors.values())
        return all(len(term) == 1 for term in terms if term & texts)


class Scenario:
    """The rows `at` of a fit, with `changes` to some variables: one value for all, or one for each row."""

    def __init__(self, data: Scenarios, at: Any, changes: Mapping[str, Any]) -> None:
        self.data, self.at, self.changes = data, at, changes
        store = data.prepared._store
        used = Selection(store, data.prepared.rows.total, data.numbers[at])
        self.n, self.inputs = used.n, used.columns
        for name in changes.keys() & store.keys():
            self.inputs[name] = like(_repeated(changes[name], name, used.n), store[name], name)
        self._coded: dict[str, dict[str, np.ndarray]] = {}

    def _is_changed(self, expression: Expression) -> bool:
        return not self.changes.keys().isdisjoint(expression.columns.values())

    def value(self, expression: Expression, strict: bool = True) -> Value:
        """The value of one of the fit's expressions. If `strict`, it must be finite."""
        is_as_fitted = self.data is self.data.fitted and not self._is_changed(expression)
        if expression.fitted_rows is not None and is_as_fitted:
            return in_rows(expression.fitted_rows.value, self.at)
        return (
            defined(expression, self.inputs, self.n) if strict else expression.evaluate(self.inputs, self.n)
        )

    def _factors(self, key: str) -> dict[str, np.ndarray]:
        """The codes or numbers of each factor of a formula."""
        if key not in self._coded:
            p = self.data.formulas[key]
            self._coded[key] = {text: p.codings[text].apply(self.value(e)) for text, e in p.factors.items()}
        return self._coded[key]

    @cached_property
    def designs(self) -> dict[str, Design]:
        designs = {}
        for key, own in self.data.prepared.designs.items():
            if (predictor := self.data.formulas.get(key)) is None:
                designs[key] = _changed(own.take(self.at), self.changes)
            elif self.changes.keys() & set(predictor.columns):
                designs[key] = predictor.design(self._factors(key), self.n)
            else:
                designs[key] = own.take(self.at)
        return designs

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The offset, the trials and the like."""
        prepared, columns = self.data.prepared, dict[str, Any]()
        for label, own in prepared.columns.items():
            parts = [prepared._specs[label]] if label in prepared._specs else []
            parts += prepared._offsets if label == "offset" else []
            changed = any(isinstance(part, Expression) and self._is_changed(part) for part in parts)
            columns[label] = sum(self._numbers(part, label) for part in parts) if changed else own[self.at]
        return columns

    def _numbers(self, part: Expression | Column, label: str) -> Any:
        column: Any = (
            self.value(part) if isinstance(part, Expression) else part.take(self.data.numbers[self.at])
        )
        return column.numbers(label)

    def slope(self, expression: Expression, name: str) -> np.ndarray:
        """The derivative of a numeric expression in a variable, as rows by columns. NaN where it has none."""
        if expression.name is not None:
            return np.ones((self.n, 1))

        def function(rows: np.ndarray, values: np.ndarray) -> Any:
            others = {k: self.inputs[k].take(rows) for k in expression.columns.values() if k != name}
            matrix: Any = as_matrix(expression.evaluate(others | {name: Column(values)}, len(rows)))
            return matrix.T

        low, high, spread = self.data.range(name)
        try:
            return derivative(function, self.inputs[name].numbers(name), (low, high), spread)
        except OtherRowsError:
            raise
        except ValueError:  # the code takes only the values in the data, as when it uses them as indices
            return np.full((self.n, 1), np.nan)

    def moved(self, name: str, slopes: Mapping[Expression, np.ndarray]) -> Iterator[Moved]:
        """The parts of the derivative in a variable, given the `slopes` of the expressions that use it.

        A design is linear in each of its factors, so that a long move of one gives its part exactly.
        """
        for key, design in self.data.matrices.items():
            if name in design.names:
                distance = self.data.range(name).spread
                x = self.changes.get(name, self.data.values(name, self.at)) + distance
                yield Moved(
                    self.designs | {key: _changed(self.designs[key], {name: x})}, self.columns, distance
                )
        for key, predictor in self.data.formulas.items():
            for text, expression in predictor.factors.items():
                if expression in slopes:
                    value, distance = _along(self._factors(key)[text], slopes[expression])
                    design = predictor.design(self._factors(key) | {text: value}, self.n)
                    yield Moved(self.designs | {key: design}, self.columns, distance)
        for offset in self.data.offsets:
            if offset in slopes:
                value, distance = _along(self.columns["offset"], slopes[offset][:, 0])
                yield Moved(self.designs, self.columns | {"offset": value}, distance)


def _along(value: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, float]:
    """`value` moved along `slope`, by about its own size so that no digits cancel, and the distance moved."""
    distance = float((np.abs(value).max() or 1.0) / (np.abs(slope).max() or 1.0))
    return value + distance * slope, distance


def _repeated(value: Any, name: str, n: int) -> Column:
    column = read_column(np.asarray(value if np.ndim(value) else [value]), name)
    if column.missing is not None:
        raise ValueError(f"The value given for {name!r} is missing. Give a number or a level.")
    return column if np.ndim(value) else column.take(np.zeros(n, np.intp))


def _changed(design: Design, changes: Mapping[str, Any]) -> Design:
    """A matrix that is used as given, with some columns overwritten."""
    if not design.blocks:
        return design
    x: Any = design.blocks[0][0].values
    columns = {
        design.names.index(name): _repeated(changes[name], name, design.n_rows).numbers(name)
        for name in changes.keys() & set(design.names)
    }
    if sparse.is_sparse(x):
        x = sparse.with_columns(x, columns)
    else:
        x = (np.array if changes else np.asarray)(x, float)
        for position, values in columns.items():
            x[:, position] = values
    return replace(design, blocks=((Block(x), design.blocks[0][1]),))
