"""`jc.loglinear`: a hierarchical model of a table, as a Poisson regression on its cells."""

from typing import Any

from jaxcat.frames.formula import split_formula
from jaxcat.frames.source import Source, is_frame
from jaxcat.frames.weights import Weighting
from jaxcat.models.loglinear.cells import POISSON, POISSON_LAW, CellData, poisson_problem
from jaxcat.models.loglinear.fit import LoglinearFit
from jaxcat.runtime.precision import float64
from jaxcat.solve.estimation import estimate
from jaxcat.tables import effects, reading
from jaxcat.tables.hierarchy import Hierarchy, margin_names, marked_names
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
        margins = margin_names(model, others) + margin_names([] if fixed is None else [fixed], others)
        axes = list(dict.fromkeys(name for margin in margins for name in margin)) or None
    cells = reading.from_frame(source.data, axes, counts, structural_zeros, verbatim=marked_names(model))
    return Table.of_cells(cells), cells


def _names(model: Any, frame: Any) -> list[str] | None:
    if model is None:
        return None
    return list({name for margin in margin_names(model, Source(frame).keys) for name in margin})


def fit_table(table: Table, model: Hierarchy, sampling: Sampling, origin: Cells | None) -> LoglinearFit:
    effects.check_model(model, table.shape)
    sampling.check(model)
    prepared = CellData(table, model, origin)
    design = prepared.designs["mean"]
    problem = poisson_problem(table, model, design, prepared.cells)
    summed = None if origin is None or prepared.by_row else origin.of_row
    fit = LoglinearFit(
        problem,
        estimate(problem),
        f"Log-linear model {model}",
        prepared,
        _model=POISSON,
        _law=POISSON_LAW,
        table=table,
        _hierarchy=model,
        _scheme=sampling,
        _rows_summed=0 if summed is None else len(summed),
    )
    fit._announce()
    return fit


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
) -> LoglinearFit:
    """Fit a hierarchical log-linear model to `(formula, frame)` or to `(table, margins)`.

    Every term brings its lower-order relatives, and every variable is a factor whose effects sum to zero.
    A frame is summed over the variables that the model does not name, and its absent cells are sampling
    zeros. `sampling` is "poisson", "multinomial" or, with the variables whose joint totals were `fixed` by
    design, "product-multinomial". `structural_zeros` is as for `Table`.

    >>> import jaxcat as jc
    >>> fit = loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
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
    return fit_table(table, Hierarchy.of(model, table.names), Sampling.of(table, sampling, fixed), origin)
