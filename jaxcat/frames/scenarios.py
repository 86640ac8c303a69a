"""The rows of a fit as they would be if some variables had other values."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.design import Block
from jaxcat.errors import listed
from jaxcat.frames.arrays import Matrix
from jaxcat.frames.columns import Column, read_column
from jaxcat.frames.design import Design
from jaxcat.frames.expressions import Expression
from jaxcat.frames.predictor import like
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.selection import Selection


class Scenarios:
    """`levels` has each variable of the predictors, with its levels if it is a factor."""

    def __init__(self, prepared: Prepared) -> None:
        prepared.check_unchanged()
        self.prepared, self.n = prepared, prepared.rows.n_used
        self.numbers = prepared.rows.numbers
        self.levels: dict[str, tuple[Any, ...] | None] = {}
        for design in prepared.designs.values():
            self.levels |= {k: self.levels.get(k) or v for k, v in design.variables.items()}

    @cached_property
    def _expressions(self) -> list[Expression]:
        own = [spec for spec in self.prepared._specs.values() if isinstance(spec, Expression)]
        return own + [e for predictor in self.prepared._formulas for e in predictor.expressions]

    @cached_property
    def _matrices(self) -> dict[str, Design]:
        return {
            k: d for k, d in self.prepared.designs.items() if isinstance(self.prepared._predictors[k], Matrix)
        }

    def check(self, name: str) -> None:
        known = dict.fromkeys([*self.levels, *(c for e in self._expressions for c in e.columns.values())])
        if name not in known:
            raise ValueError(f"The model has no variable {name!r}. Its variables are {listed(known, 20)}.")

    def values(self, name: str, at: Any = slice(None)) -> np.ndarray:
        """A numeric variable in the rows in use."""
        for design in self._matrices.values():
            if name in design.names:
                return np.asarray(design.blocks[0][0].values[at, design.names.index(name)], float)
        kept = self.prepared.rows.kept
        return self.prepared._store[name].take(at if kept is None else kept[at]).numbers(name)

    def codes(self, name: str) -> np.ndarray:
        """A factor in the rows in use, as positions in its `levels`."""
        return self.prepared._store[name].take(self.numbers).coded().codes_in(self.levels[name] or ())

    def in_offset(self, *names: str | None) -> bool:
        """Whether the offset is computed from any of these variables."""
        offsets = [*self.prepared._offsets, self.prepared._specs.get("offset")]
        return any(name in e.columns.values() for e in offsets if isinstance(e, Expression) for name in names)

    def is_linear(self, name: str) -> bool:
        """Whether the variable is a term of its own and nothing else, so that it moves all rows alike."""
        if any(e.name is None and name in e.columns.values() for e in self._expressions):
            return False
        texts = {e.text for e in self._expressions if e.name == name}
        terms = (term for design in self.prepared.designs.values() for term in design.factors.values())
        return all(len(term) == 1 for term in terms if term & texts)

    def encode(self, at: Any, changes: Mapping[str, Any]) -> tuple[dict[str, Design], dict[str, np.ndarray]]:
        """The designs and columns of the rows `at`, where each of `changes` is one value or one a row."""
        prepared = self.prepared
        used = Selection(prepared._store, prepared.rows.total, self.numbers[at])
        for name in changes.keys() & prepared._store.keys():
            used.columns[name] = like(_repeated(changes[name], name, used.n), prepared._store[name], name)
        designs = {}
        for key, predictor in prepared._predictors.items():
            if key in self._matrices:
                designs[key] = _changed(self._matrices[key].take(at), changes)
            elif changes.keys() & set(predictor.columns):
                designs[key] = predictor.apply(used.columns, used.n)
            else:
                designs[key] = prepared.designs[key].take(at)
        return designs, prepared._numbers(used, prepared._specs)


def _repeated(value: Any, name: str, n: int) -> Column:
    column = read_column(np.asarray(value if np.ndim(value) else [value]), name)
    if column.missing is not None:
        raise ValueError(f"The value given for {name!r} is missing. Give a number or a level.")
    return column if np.ndim(value) else column.take(np.zeros(n, np.intp))


def _changed(design: Design, changes: Mapping[str, Any]) -> Design:
    """A matrix that is used as given, with some columns overwritten."""
    if not design.blocks:
        return design
    x = (np.array if changes else np.asarray)(design.blocks[0][0].values, float)
    for name in changes.keys() & set(design.names):
        x[:, design.names.index(name)] = _repeated(changes[name], name, len(x)).numbers(name)
    return replace(design, blocks=((Block(x), design.blocks[0][1]),))
