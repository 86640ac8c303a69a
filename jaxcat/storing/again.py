"""The call that makes a fit again, with the fit's own copies of its data. `Fit.update` makes it."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.fitting.stream_fit import StreamedFit
from jaxcat.fitting.updating import Recipe
from jaxcat.frames.columns import Column
from jaxcat.frames.expressions import Expression
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.source import StoredFrame
from jaxcat.models.loglinear.entry import fit_association
from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.storing.states import state_of
from jaxcat.storing.terms import imported
from jaxcat.tables.association import Association
from jaxcat.tables.reading import Cells
from jaxcat.tables.sampling import Sampling


def _masked(column: Column, left_out: np.ndarray) -> Column:
    return replace(column, missing=left_out if column.missing is None else column.missing | left_out)


def _whole_frame(prepared: Prepared, rows: np.ndarray | None) -> Any:
    """All columns of the data as they were in the fit. The response is missing outside the numbers `rows`."""
    source, store = prepared._source, prepared.inputs.store
    if rows is None and not isinstance(source.data, dict):  # a snapshot that the caller cannot change
        return source.data
    columns = {
        name: store[name]
        if name in store
        else source.read(name)
        if name in source.categoricals
        else source.raw(name)
        for name in source.keys
        if name not in source.repeated
    }
    if rows is not None:
        left_out = np.bincount(rows, minlength=prepared.rows.total) == 0
        responses = [part for part in prepared.inputs.response.values() if isinstance(part, Expression)]
        for name in {name for part in responses for name in part.columns.values()}:
            columns[name] = _masked(store[name], left_out)
    if source.stored is None and prepared.rows.index is None:
        return columns
    return StoredFrame(columns, prepared.rows.index, getattr(source.stored, "named", []))


def _variables(prepared: Prepared) -> dict[str, Any]:
    """What the formulas took from the caller: functions and constants, and arrays that act as columns."""
    inputs = prepared.inputs
    arrays = {name: column for name, column in inputs.store.items() if name not in prepared._source.keys}
    return {name: x for expression in inputs.expressions for name, x in expression.variables.items()} | arrays


def _table_recipe(fit: TableFit) -> Recipe:
    """A log-linear model keeps its table, whichever of the variables a formula names."""
    state = state_of(fit)
    cells = Cells(fit.table.counts, state["levels"], state["structural_zeros"], *state["rows"] or ())

    def loglinear(formula: str, sampling: Any = None, fixed: Any = None, scores: Any = None) -> Any:
        model = Association.of(formula, fit.table, scores, state.get("scores", {}))
        return fit_association(fit.table, model, Sampling.of(fit.table, sampling, fixed), cells)

    options = {name: state.get(name) or None for name in ("sampling", "fixed")}
    return Recipe(loglinear, {"formula": fit.formula} | options, {}, state["robust"])


def recipe(fit: Any, rows: np.ndarray | None) -> Recipe:
    """The call behind `fit`. With the numbers of some `rows`, it uses no others."""
    if isinstance(fit, TableFit):
        return _table_recipe(fit)
    if (call := fit._made_by) is None:
        raise ValueError(
            "This fit does not come straight from a call such as jc.glm. Update the one that does."
        )
    state = call._asdict() if isinstance(fit, StreamedFit) else state_of(fit)
    arguments, prepared = dict(state["arguments"]), fit._prepared
    arguments |= {name: call.arguments[name] for name in call.arguments.keys() & {"optimizer"}}
    if (
        isinstance(stored := arguments.get("data"), StoredFrame)
        and prepared
        and prepared._source.data is not None
    ):
        if call.entry == state["entry"]:
            arguments["data"] = _whole_frame(prepared, rows)
        else:  # a member of a batch has its response only in the stored frame
            unused = {name: prepared._source.raw(name) for name in prepared._source.keys}
            arguments["data"] = replace(stored, columns=unused | stored.columns)
    variables = {} if prepared is None else _variables(prepared)
    return Recipe(imported("jaxcat", state["entry"]), arguments, variables, state.get("robust"))
