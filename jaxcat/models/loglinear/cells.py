"""A table's cells as the rows of a Poisson regression, and their way back to the caller's rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from jaxcat import links
from jaxcat.engine.constraints import Constraints
from jaxcat.engine.objective import Objective
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.fitting.parameters import Parameters
from jaxcat.fitting.regression.hooks import response_law
from jaxcat.frames.design import Design
from jaxcat.frames.prepare import Encoded, Prepared
from jaxcat.frames.rows import Rows
from jaxcat.inference.law import Signature
from jaxcat.models.glm import families
from jaxcat.models.glm.likelihood import glm_model
from jaxcat.solve.estimation import Optimum, Problem, estimate
from jaxcat.tables import effects
from jaxcat.tables.cells import Counts, cell_index
from jaxcat.tables.hierarchy import Hierarchy, quoted
from jaxcat.tables.reading import Cells
from jaxcat.tables.scaling import scale, starting_values

POISSON = glm_model(families.poisson, links.log)
POISSON_LAW = response_law(POISSON, Signature((("mean", 0),)), {"y": np.zeros(1)})


def poisson_problem(table: Counts, model: Hierarchy, design: Design, cells: np.ndarray) -> Problem:
    """The problem of `model`, whose `design` has a row for each flat cell, and perhaps further terms."""
    start = starting_values(table.counts, table.possible, model)
    start = np.pad(start, (0, len(design.names) - len(start)))
    parameters = Parameters()
    parameters.add_design(design)
    likelihood = RegressionLikelihood(
        POISSON_LAW.rows, tuple(parameters.terms), {"y": table.counts.ravel()[cells]}, len(start)
    )
    return Problem(
        Objective(likelihood, Constraints(len(start))),
        start,
        parameters.table(),
        "expected",
        link=POISSON.link,
    )


def mean_table(
    optimum: Optimum,
    cells: np.ndarray,
    shape: tuple[int, ...],
    log_mean: Callable[[Any], Any] = itemgetter(0),
) -> np.ndarray:
    """The fitted counts in the table's shape, with exact zeros in the limit.

    `log_mean` takes the predictors to the log of the mean.
    """
    means, found = np.zeros(shape), np.exp(log_mean(optimum.likelihood.predictors(optimum.theta)))
    means.flat[cells] = found if optimum.limit is None else found * ~optimum.limit.perfect
    return means


def fitted_counts(table: Counts, model: Hierarchy) -> np.ndarray:
    """The fit alone, with no standard errors. That is the scaled table whenever the scaling converges."""
    scaled = scale(table.counts, table.possible, model, 1e-10, 200)
    if scaled.converged:
        return scaled.fitted
    effects.check_model(model, table.shape)
    cells = np.flatnonzero(table.possible)
    optimum = estimate(poisson_problem(table, model, effects.design(model, table.levels, cells), cells))
    return mean_table(optimum, cells, table.shape)


@dataclass(frozen=True, eq=False)
class CellRows(Rows):
    """The cells of a fit. Results are shown for the rows `shown`, which are the fit's rows `sources`."""

    shown: Rows = field(kw_only=True)
    sources: np.ndarray = field(kw_only=True)

    def align(self, values: Any, columns: Any = None, name: Any = None, copy: bool = True) -> Any:
        return self.shown.align(np.asarray(values)[self.sources], columns, name, False)


class CellData(Prepared):
    """The possible cells of a table, in the columns of `layout`. `cells` has each row's flat position.

    Where the table came from a frame with at most one row a cell, row-wise results follow that frame, and
    `by_row` is true. Otherwise they have one row a cell. `shown_cells` has the cell of each of those rows.
    `rows_summed` counts the rows of a frame that had to be added up.
    """

    def __init__(self, table: Counts, layout: Any, origin: Cells | None = None) -> None:
        self.table, possible, size = table, table.possible.ravel(), table.counts.size
        # The order of the rows must not depend on that of the axes, so that any two models can be compared.
        order = np.arange(size).reshape(table.shape).transpose(np.argsort(table.names)).ravel()
        self.by_row, self.rows_summed = False, 0
        if origin is not None and origin.rows is not None and origin.of_row is not None:
            repeats = np.bincount(origin.of_row, minlength=size)
            if repeats.max() == 1:
                given, self.shown_cells, self.by_row = origin.rows, origin.of_row, True
                order = np.concatenate([origin.of_row, order[repeats[order] == 0]])
            else:
                self.rows_summed = len(origin.of_row)
        if not self.by_row:
            given, self.shown_cells = Rows(size, index=cell_index(table.levels)), np.arange(size)
        self.given, self.cells = given, order[possible[order]]

        frame = table._variables(self.cells)
        response = "count" + "_" * (max(map(len, frame)) if "count" in frame else 0)
        frame[response] = table.counts.ravel()[self.cells]
        super().__init__(response, {"mean": " + ".join(map(quoted, table.names))}, frame, None, {}, ())
        predictor = self._formulas[0]
        predictor.layout, predictor.variables = layout, dict(table.levels)
        predictor.codings = predictor.layout.codings
        self.designs = {"mean": predictor.apply(self._store, len(self.cells))}

        row_of, keep = np.zeros(size, np.intp), possible[self.shown_cells]
        row_of[self.cells] = np.arange(len(self.cells))
        shown = given if keep.all() else Rows(given.total, given.numbers[keep], index=given.index)
        sources = row_of[self.shown_cells[keep]]
        self.rows = CellRows(len(self.cells), None, table.n_missing, shown=shown, sources=sources)

    def design_of(self, cells: np.ndarray) -> Design:
        """The design of any flat `cells`."""
        if cells is self.cells:
            return self.designs["mean"]
        codes = dict(zip(self.table.names, np.unravel_index(cells, self.table.shape), strict=True))
        return self._formulas[0].design(codes, len(cells))

    def encode(self, new: Any = None, columns: Mapping[str, Any] = {}) -> Encoded:
        """As for any regression, with an offset that gives each structural zero the mean 0."""
        designs, found, rows = super().encode(new, columns)
        if new is not None and (zeros := self.table.structural_zeros) is not None:
            impossible = zeros[tuple(codes for codes, _ in designs["mean"].keys or ())]
            found = {**found, "offset": np.where(impossible, -np.inf, found.get("offset", 0.0))}
        return designs, found, rows
