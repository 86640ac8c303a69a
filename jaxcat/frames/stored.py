"""A fit's data in plain terms: the columns that it read, or else only what it learnt from them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.engine.sparse import is_sparse
from jaxcat.errors import listed, warn
from jaxcat.frames.arrays import Matrix
from jaxcat.frames.columns import Column
from jaxcat.frames.expressions import Expression
from jaxcat.frames.layout import formula_columns
from jaxcat.frames.predictor import Predictor
from jaxcat.frames.prepare import Encoded, Inputs, Prepared
from jaxcat.frames.response import Response
from jaxcat.frames.rows import Rows
from jaxcat.frames.selection import read_specs
from jaxcat.frames.source import Source, StoredFrame


def stored_frame(prepared: Prepared, named: Iterable[str]) -> StoredFrame:
    """The columns that the call read, and the further ones `named` now or when it was last stored."""
    source, store = prepared._source, prepared.inputs.store
    named = list(dict.fromkeys([*getattr(source.stored, "named", ()), *named]))
    more = {name: source.read(name) for name in named if name not in store}
    return StoredFrame({**store, **more}, prepared.rows.index, named)


def stored_matrix(matrix: Matrix) -> Any:
    """An argument that gives this matrix again."""
    values = matrix.values if is_sparse(matrix.values) else np.asarray(matrix.values)
    return StoredFrame(dict(zip(matrix.names, values.T, strict=True))) if matrix.named else values


def helper_values(inputs: Inputs) -> dict[tuple[str, int], Any]:
    """What each helper learnt and gave in the fit, so that the fit can be made again without calling it."""
    firsts = [(e, e.first_rows) for e in inputs.expressions if e.first_rows is not None]
    return {(e.text, first.n): (e.state, first.value) for e, first in firsts}


def coding_expressions(prepared: Prepared) -> list[Expression]:
    """The expressions that new rows need: not those of the response or the weights."""
    specs = [spec for spec in prepared._specs.values() if isinstance(spec, Expression)]
    return [*(e for p in prepared._formulas for e in p.expressions), *specs]


def learnt(prepared: Prepared) -> dict[str, Any]:
    """All that it takes to code new rows, with none of the fit's own. See `Rowless`."""
    expressions = coding_expressions(prepared)
    factors = {e.factor_column for e in expressions}
    if mixing := [e.text for e in expressions if e.fitted_rows and not e.fitted_rows.splits(e._alone, 256)]:
        warn(f"The stored fit will not predict. {_needs_rows(mixing)}")
    return {
        "columns": {
            name: _emptied(prepared._store[name], name in factors)
            for e in expressions
            for name in e.columns.values()
        },
        "states": {e.text: e.state for e in expressions},
        "codings": {text: coding for p in prepared._formulas for text, coding in p.codings.items()},
        "helpers": [e.text for e in expressions if e.fitted_rows],
        "mixing": mixing,
        "matrices": [
            {"names": p.names, "named": p.named, "constant": prepared.designs[key].constant}
            for key, p in prepared._predictors.items()
            if isinstance(p, Matrix)
        ],
        "largest": {k: 0.0 if k == "offset" else float(x.max()) for k, x in prepared.columns.items()},
    }


def _emptied(column: Column, is_factor: bool) -> Column:
    """The type of a column. It keeps declared levels only if it is a factor itself, or they are a ranking."""
    if column.levels is not None and not (column.declared and (is_factor or column.ordered)):
        column = replace(column, levels=(), declared=False)
    return replace(column, values=column.values[:0].copy(), missing=None)


def _needs_rows(texts: Iterable[str]) -> str:
    return (
        f"The value of {listed(map(repr, texts))} in a row depends on the other rows, so new rows can be "
        "coded only beside those of the fit. Store the fit with its data, or make that a column."
    )


def made_up_row(prepared: Prepared) -> Any:
    """A new row for `predict`, with the mean of each number and the first level of each factor.

    Text that only enters an expression may identify a row, and is made up.
    """
    factors = {e.factor_column for e in coding_expressions(prepared)}
    used, row = prepared._used(), dict[Any, Any]()
    levels = {name: each for p in prepared._formulas for name, each in p.variables.items()}
    for name in dict.fromkeys(name for e in coding_expressions(prepared) for name in e.columns.values()):
        column = used.columns[name]
        if name in factors and (own := levels.get(name)):
            row[name] = [own[0]]
        else:
            row[name] = ["a" if column.levels is not None else column.series().mean()]
    matrices = {key: p for key, p in prepared._predictors.items() if isinstance(p, Matrix)}
    return row | {key: np.full((1, len(p.names)), 0.5) for key, p in matrices.items()}


class Rowless(Prepared):
    """Codes new rows as a fit did, given what it had `learnt`.

    Its own rows are blanks, with a made-up `response`. They serve only to set the model up.
    """

    def __init__(
        self,
        learnt: Mapping[str, Any],
        response: Response,
        predictors: Mapping[str, Any],
        columns: Mapping[str, Any],
    ) -> None:
        n, source, matrices = len(response.columns[0]), Source(learnt["columns"]), iter(learnt["matrices"])
        self.response, self.rows, self.weights, self.specs = response, Rows(n), None, dict(columns)
        self._source, self._store, self._mixing = source, {}, learnt["mixing"]
        self._specs = read_specs(
            {k: v for k, v in columns.items() if isinstance(v, str)}, source, self._store
        )
        self.columns = {label: np.full(n, value) for label, value in learnt["largest"].items()}
        self._predictors = {
            key: Predictor(x, source, self._store, ()) if isinstance(x, str) else _blank(n, **next(matrices))
            for key, x in predictors.items()
        }
        self._formulas = [p for p in self._predictors.values() if isinstance(p, Predictor)]
        self._offsets = self._formula_offsets()
        for e in coding_expressions(self):
            e.state, e.fitted = learnt["states"].get(e.text, {}), True
            e.must_split = e.text in learnt["helpers"]
        self.designs = {
            key: p.design(None) if isinstance(p, Matrix) else _blank_design(p, learnt["codings"], n)
            for key, p in self._predictors.items()
        }

    def encode(self, new: Any = None, columns: Mapping[str, Any] = {}) -> Encoded:
        if self._mixing:
            raise ValueError(_needs_rows(self._mixing))
        return super().encode(new, columns)


def _blank(n: int, names: tuple[str, ...], named: bool, constant: np.ndarray | None) -> Matrix:
    values = np.zeros((n, len(names)))
    if constant is not None:
        values[:, constant != 0] = 1 / constant[constant != 0]
    return Matrix(dict(zip(names, values.T, strict=True)) if named else values, "X", Source())


def _blank_design(predictor: Predictor, codings: Mapping[str, Any], n: int) -> Any:
    own = predictor.codings = {text: codings[text] for text in predictor.factors}
    predictor.layout, predictor.variables = formula_columns(predictor.terms, own), {}
    blanks = {k: np.zeros(n, np.intp) if c.levels else np.zeros((n, len(c.full))) for k, c in own.items()}
    return predictor.design(blanks, n)
