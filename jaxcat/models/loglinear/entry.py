"""`jc.loglinear`: a model of a table, as a Poisson regression on its cells."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcat.frames.formula import split_formula
from jaxcat.frames.source import Source, is_frame
from jaxcat.frames.weights import Weighting
from jaxcat.models.loglinear.association import AssociationFit
from jaxcat.models.loglinear.cells import POISSON, POISSON_LAW, CellData, poisson_problem
from jaxcat.models.loglinear.fit import LoglinearFit
from jaxcat.models.loglinear.multiplicative import ROW_COLUMN, ROW_COLUMN_LAW, Anchors, Multiplicative, Search
from jaxcat.models.loglinear.row_column import RowColumnFit
from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.runtime.precision import float64
from jaxcat.solve.estimation import Optimum, Problem, estimate
from jaxcat.tables import effects, reading
from jaxcat.tables.association import Association, named_variables
from jaxcat.tables.association_columns import AssociationColumns
from jaxcat.tables.hierarchy import Hierarchy, marked_names
from jaxcat.tables.reading import Cells
from jaxcat.tables.sampling import Sampling
from jaxcat.tables.table import Table


def read_table(
    data: Any, model: Any, counts: Any, fixed: Any, structural_zeros: Any
) -> tuple[Table, Cells | None]:
    """The table, and the rows that it came from if `data` is a frame.

    A frame's table has the variables of `model`, or with no model, all its other columns.
    """
    response = split_formula(model)[0] if isinstance(model, str) else None
    if isinstance(data, Table) and structural_zeros is None and counts is None:
        return data, None
    if not is_frame(data) or (
        counts is None and response is None and reading.is_labelled(data, _names(model, data))
    ):
        return Table(data, counts=counts, structural_zeros=structural_zeros), None
    if response is not None and counts is not None:
        raise ValueError("The formula names the counts already. Leave out `counts`.")
    source, axes = Source(data), None
    counts = counts if response is None else response.strip("`")
    if model is not None:
        others = reading.other_columns(source, Weighting.of(counts).given, structural_zeros)
        names = named_variables(model, others) + named_variables([] if fixed is None else [fixed], others)
        axes = list(dict.fromkeys(names)) or None
    cells = reading.from_frame(source.data, axes, counts, structural_zeros, verbatim=marked_names(model))
    return Table._of_cells(cells), cells


def _names(model: Any, frame: Any) -> list[str] | None:
    return None if model is None else named_variables(model, Source(frame).keys)


Known = tuple[Anchors, Callable[[Problem], Optimum]]
"""The anchors of a stored fit that has no counts, and what gives its optimum in place of a search."""


def _solved(model: Association, prepared: CellData, known: Known | None) -> tuple[Any, Problem, Optimum]:
    """The multiplicative term if there is one, the problem, and its maximum."""
    table, design = prepared.table, prepared.designs["mean"]
    if model.multiplicative is None:
        problem = poisson_problem(table, model.hierarchy, design, prepared.cells)
        return None, problem, (estimate if known is None else known[1])(problem)
    if known is None:
        return Search(model, prepared).best()
    term = Multiplicative(model.multiplicative, table.levels, len(design.names), known[0])
    problem = term.problem(prepared, np.zeros(term.first + len(term.parameters())))
    return term, problem, known[1](problem)


def fit_association(
    table: Table, model: Association, sampling: Sampling, origin: Cells | None, known: Known | None = None
) -> Any:
    """The fit of a model with or without association terms."""
    effects.check_model(model.hierarchy, table.shape)
    sampling.check(model.hierarchy)
    prepared = CellData(table, AssociationColumns(model, table), origin)
    term, problem, optimum = _solved(model, prepared, known)
    kind: type[TableFit] = LoglinearFit
    parts: dict[str, Any] = {"_model": POISSON, "_law": POISSON_LAW, "_hierarchy": model.hierarchy}
    if not model.is_hierarchical:
        kind, parts = AssociationFit, parts | {"_association": model}
    if term is not None:
        kind, parts = RowColumnFit, parts | {"_term": term, "_model": ROW_COLUMN, "_law": ROW_COLUMN_LAW}
    fit = kind(
        problem, optimum, f"Log-linear model {model}", prepared, table=table, _scheme=sampling, **parts
    )
    if known is None:
        fit._announce()
    return fit


def fit_table(table: Table, model: Hierarchy, sampling: Sampling, origin: Cells | None) -> LoglinearFit:
    """The fit of a hierarchical model."""
    return fit_association(table, Association(model, (), {}, None), sampling, origin)


@float64()
def loglinear(
    formula: Any,
    data: Any = None,
    *,
    margins: Any = None,
    counts: Any = None,
    sampling: str | None = None,
    fixed: Any = None,
    structural_zeros: Any = None,
    scores: Any = None,
) -> Any:
    """Fit a log-linear model to `(formula, frame)` or to `(table, model)`.

    Every variable is a factor whose effects sum to zero, and every term brings its lower-order relatives.
    For square and ordered tables, a formula may also hold these, alone or in products:

    - `diagonal(a, b)`: a parameter for each cell whose two levels are the same.
    - `agreement(a, b)`: one parameter for all those cells.
    - `symmetric(a, b)`: a parameter for each pair of opposite cells.
    - `score(a)`: the variable's `scores` as numbers, as in `score(a):score(b)`.
    - `multiplicative(a, b)`: the product of two sets of scores that are estimated. It stands alone.

    Parameters
    ----------
    formula : str, Table, crosstab or array
        A formula such as "count ~ a*b + c", in which no left side means one case a row. Or the table.
    data : frame, Table, str or list
        The data of the formula; or for a table, a formula's right side or a list of margins. A frame is
        summed over the variables that the model does not name, and its absent cells are sampling zeros.
    margins : list of tuples, optional
        The margins to fit, such as `[("a", "b"), ("c",)]`, in place of a second argument.
    counts : str, optional
        The frame's column of counts, if the formula does not name it.
    sampling : {"poisson", "multinomial", "product-multinomial"}, optional
        The likelihood. The default is "poisson", or with `fixed`, "product-multinomial".
    fixed : str or list of str, optional
        The variables whose joint totals the design set.
    structural_zeros : optional
        The cells that cannot occur, as for `Table`.
    scores : dict, optional
        For a variable in `score()`: a list, a dict by level, or "midrank". By default numbers are their own
        scores, and other levels get 1, 2, ...

    Returns
    -------
    LoglinearFit, AssociationFit or RowColumnFit
        The first for a hierarchical model, and the last for one with `multiplicative`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
    >>> round(fit.g2, 2), fit.df_resid, fit.meaning
    (1.88, 2, 'conditional independence of penalty and defendant, given victim')
    """
    if (data is None) == (margins is None):
        raise TypeError(
            'Give a formula and a frame, or a table and margins such as [("a", "b"), ("a", "c")].'
        )
    if margins is not None:
        data, model = formula, margins
    elif isinstance(formula, str) or isinstance(data, Table) or is_frame(data):
        model = formula
    else:
        data, model = formula, data
    model = getattr(model, "margins", model)
    table, origin = read_table(data, model, counts, fixed, structural_zeros)
    scheme = Sampling.of(table, sampling, fixed)
    return fit_association(table, Association.of(model, table, scores), scheme, origin)
