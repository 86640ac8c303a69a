"""Other rows than a fit's own over which to average its predictions, and groups of rows."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcat.errors import listed, warn
from jaxcat.frames.columns import Column
from jaxcat.frames.design import Design
from jaxcat.frames.expressions import Expression
from jaxcat.frames.predictor import like
from jaxcat.frames.rows import Rows
from jaxcat.frames.scenarios import Scenario, Scenarios
from jaxcat.frames.source import Source, is_frame

_MOST_CELLS = 2_000_000


def _elsewhere(own: Scenarios, store: dict[str, Column], designs: dict[str, Design], n: int) -> Scenarios:
    """The fit's variables in `n` other rows, none of which has a missing value."""
    data, prepared = copy.copy(own), copy.copy(own.prepared)
    vars(data).pop("matrices", None)
    prepared._store, prepared.designs, prepared.rows = store, designs, Rows(n)
    # An offset or the like that was given as an array has its mean in all of these rows.
    prepared._specs = {
        label: Column(np.full(n, spec.numbers(label)[own.numbers].mean()))
        if isinstance(spec, Column)
        else spec
        for label, spec in prepared._specs.items()
    }
    prepared._source = Source(store or None)
    prepared.columns = prepared._numbers(prepared._used(), prepared._specs)
    data.prepared, data.n, data.numbers = prepared, n, np.arange(n)
    return data


def _held(own: Scenarios) -> list[str]:
    """The columns that code a row but are no variables of the model, as those of absorbed factors are."""
    return [
        name for predictor in own.formulas.values() for name in predictor.columns if name not in own.names
    ]


def balanced(own: Scenarios, groups: Sequence[str]) -> Scenarios:
    """A row for each combination of the levels of the factors, with the other variables at their means.

    A variable that has two values, or that `groups` names, counts as a factor.
    """
    if held := _held(own):
        raise ValueError(
            f"A balanced grid has no levels of {listed(held)}, which the fit absorbs. Average over the "
            "rows of the fit, or pass rows that have these columns as newdata=."
        )
    for name in groups:
        own.check(name)
    prepared, levels, means = own.prepared, dict[str, Any](), dict[str, Any]()
    for name in own.names:
        column = Column(own.values(name)) if own.in_matrix(name) else own.column(name)
        is_number = column.kind in ("number", "time") and not own.levels.get(name) and name not in groups
        if is_number and len(np.unique(column.values)) != 2:
            is_time = column.kind == "time"
            means[name] = (
                column.series().mean() if is_time else np.average(column.values, weights=prepared.weights)
            )
        else:
            levels[name] = own.levels.get(name) or column.coded().observed()
    shape = [len(each) for each in levels.values()]
    if (n := math.prod(shape)) > _MOST_CELLS:
        raise ValueError(
            f"The balanced grid of {listed(levels)} has {n:,} rows, and the limit is {_MOST_CELLS:,}. "
            "Average over the rows of the fit, or pass a smaller grid as newdata=."
        )
    codes = np.indices(shape).reshape(len(shape), n)
    grid = {name: _picked(levels[name], own_codes) for name, own_codes in zip(levels, codes, strict=True)}
    scenario = Scenario(own, np.zeros(n, np.intp), means | grid)
    store = {name: scenario.inputs[name] for name in own.names if name in prepared._store}
    return _elsewhere(own, store, scenario.designs, n)


def _picked(levels: Sequence[Any], codes: np.ndarray) -> Any:
    import pandas as pd

    return pd.Index(list(levels), tupleize_cols=False).take(codes).to_numpy()


def given(
    own: Scenarios, new: Any, changed: Collection[str], groups: Sequence[str], needed: Collection[str]
) -> Scenarios:
    """The complete rows of `new`, with the columns `groups` and the `needed` offset or the like.

    They need not have the variables that will be `changed` in all rows.
    """
    prepared = own.prepared
    specs = {label: prepared.specs[label] for label in needed if prepared.specs.get(label) is not None}
    if arrays := [label for label, spec in specs.items() if np.ndim(spec)]:
        raise ValueError(
            f"The fit took its {arrays[0]} as an array, so that of newdata is not known. Fit with the "
            f"name of a column as {arrays[0]}=."
        )
    source, store = Source(new if is_frame(new) else None), dict[str, Column]()
    if own.formulas and is_frame(new):
        parts = [
            spec
            for label, spec in prepared._specs.items()
            if label in needed and isinstance(spec, Expression)
        ]
        inputs = {name for part in parts for name in part.columns.values()}
        inputs |= set(held := _held(own))
        names = [name for name in [*own.names, *held] if name in prepared._store]
        wanted = [name for name in names if name not in changed and (name in inputs or own.using(name))]
        store = {
            name: source.read(name) for name in dict.fromkeys([*wanted, *(x for x in groups if x in names)])
        }
        first = np.zeros(source.count(), np.intp)  # any value will do for the others
        store = {name: store[name] if name in store else own.column(name, first) for name in names}
        new = new if own.matrices else store
    designs, _, rows = prepared.encode(new, specs)
    if not rows.n_used:
        raise ValueError("newdata has no row that is complete in the variables of the model.")
    if rows.n_missing:
        warn(f"The averages leave out the {rows.n_missing:,} rows of newdata that have missing values.")
    store = {
        name: like(column.take(rows.numbers), prepared._store[name], name) for name, column in store.items()
    }
    for name in groups:
        if name not in store and not own.in_matrix(name):
            store[name] = _complete(source.read(name), rows, name)
    return _elsewhere(own, store, designs, rows.n_used)


def _complete(column: Column, rows: Rows, name: str) -> Column:
    if column.missing is not None and (count := rows.take(column.missing).sum()):
        raise ValueError(
            f"{name!r} is missing in {count:,} of the rows, which so belong to no group. Fill it in."
        )
    return column.take(rows.numbers)


def grouped(data: Scenarios, by: Sequence[str]) -> Iterator[tuple[Mapping[str, Any], np.ndarray | None]]:
    """The values and the rows of each combination of the columns `by` that occurs. None is all rows."""
    if not by:
        yield {}, None
        return
    prepared, levels, codes = data.prepared, [], []
    for name in by:
        if data.in_matrix(name):
            column = Column(data.values(name)).coded()
        else:
            whole = prepared._store[name] if name in prepared._store else prepared._source.read(name)
            column = _complete(whole, prepared.rows, name).coded()
        levels.append(data.levels.get(name) or column.observed())
        codes.append(column.codes_in(levels[-1]))
    cells = np.ravel_multi_index(codes, [len(each) for each in levels])
    order = np.argsort(cells, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        yield {name: own[code[rows[0]]] for name, own, code in zip(by, levels, codes, strict=True)}, rows
