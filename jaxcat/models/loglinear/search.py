"""Choosing among hierarchical models: all of them for a small table, and stepwise for a large one."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from jaxcat.frames.design import MAX_COLUMNS
from jaxcat.inference.stepwise import Move, check_direction, cost_of_parameter, descend, with_progress
from jaxcat.models.loglinear.cells import fitted_counts
from jaxcat.models.loglinear.entry import fit_table, read_table
from jaxcat.models.loglinear.fit import LoglinearFit
from jaxcat.runtime.precision import float64
from jaxcat.tables import effects, measures
from jaxcat.tables.hierarchy import Axes, Hierarchy, all_hierarchies
from jaxcat.tables.sampling import Sampling, saturated_loglik
from jaxcat.tables.table import Table


def _row(table: Table, model: Hierarchy, scheme: Sampling, best: float) -> dict[str, Any]:
    """What `jc.loglinear` reports for `model`. `best` is the saturated log-likelihood."""
    fitted, rank = fitted_counts(table, model), effects.rank(model, table.levels, table.possible)
    live = fitted > 0
    df = int(live.sum()) - (
        rank if (live == table.possible).all() else effects.rank(model, table.levels, live)
    )
    g2 = measures.g2(table.counts, fitted) if df else 0.0
    x2 = float((measures.pearson_residuals(table.counts, fitted) ** 2).sum()) if df else 0.0
    free = rank - scheme.n_fixed
    return {
        "g2": g2,
        "x2": x2,
        "df": df,
        "pvalue": measures.fit_test("", g2, df).pvalue,
        "aic": g2 - 2 * best + 2 * free,
        "bic": g2 - 2 * best + math.log(table.total) * free,
        "meaning": model.meaning,
    }


def _compared(table: Table, models: list[Hierarchy], scheme: Sampling, progress: bool | None) -> Any:
    import pandas as pd

    best = saturated_loglik(table.counts) + scheme.constant
    rows = [_row(table, model, scheme, best) for model in with_progress(models, progress)]
    return pd.DataFrame(rows, pd.Index(list(map(str, models)), name="model"))


def _smallest(table: Table, scheme: Sampling, keep: Any) -> Hierarchy:
    kept = Hierarchy.of([] if keep is None else keep, table.names).margins
    model = Hierarchy.spanning(table.names, [*kept, *((j,) for j in range(table.ndim)), scheme.fixed or ()])
    effects.check_model(model, table.shape)
    return model


@float64()
def loglinear_models(
    data: Any,
    *,
    criterion: str = "aic",
    keep: Any = None,
    counts: Any = None,
    sampling: str | None = None,
    fixed: Any = None,
    structural_zeros: Any = None,
    progress: bool | None = None,
) -> Any:
    """Fit every hierarchical model of a table of up to five variables, and rank them.

    Parameters
    ----------
    data : Table or frame
        The counts. A frame's table has all of its other columns as variables.
    criterion : {"aic", "bic"}, default "aic"
        What is to be made small.
    keep : str or list, optional
        A formula or margins that every model holds, besides the main effects and the margin `fixed`.
    counts, sampling, fixed, structural_zeros : optional
        As for `loglinear`.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on a terminal after two seconds.

    Returns
    -------
    pandas.DataFrame
        A row for each model, the best first. Its label is a formula for `loglinear`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> loglinear_models(jc.datasets.death_penalty(), counts="count").index[0]
    'defendant*victim + victim*penalty'
    """
    table, _ = read_table(data, None, counts, fixed, structural_zeros)
    scheme = Sampling.of(table, sampling, fixed)
    cost_of_parameter(criterion, table.total)
    models = all_hierarchies(_smallest(table, scheme, keep))
    return _compared(table, models, scheme, progress).sort_values(criterion, kind="stable")


class _Scores:
    """The change in a criterion from adding a term, from the smallest marginal table that shows it."""

    def __init__(self, table: Table, penalty: float) -> None:
        self.table, self.penalty = table, penalty
        self.known: dict[tuple[Axes, Hierarchy], float] = {}

    def _score(self, axes: Axes, model: Hierarchy) -> float:
        model = model.within(axes)
        if (axes, model) not in self.known:
            part = self.table if len(axes) == self.table.ndim else self.table.marginal(model.named(axes))
            small = Hierarchy.of([model.named(margin) for margin in model.margins], part.names)
            g2 = measures.g2(part.counts, fitted_counts(part, small))
            self.known[axes, model] = g2 + self.penalty * effects.rank(small, part.levels, part.possible)
        return self.known[axes, model]

    def change(self, smaller: Hierarchy, larger: Hierarchy, term: Axes) -> float:
        axes = larger.core(term) if self.table.structural_zeros is None else tuple(range(self.table.ndim))
        return self._score(axes, larger) - self._score(axes, smaller)


@float64()
def loglinear_stepwise(
    data: Any,
    start: Any = None,
    *,
    criterion: str = "aic",
    direction: str = "both",
    max_order: int | None = None,
    keep: Any = None,
    counts: Any = None,
    sampling: str | None = None,
    fixed: Any = None,
    structural_zeros: Any = None,
    progress: bool | None = None,
) -> LoglinearFit:
    """Add or drop the one term of a log-linear model that most improves AIC or BIC, until none does.

    It compares models in the smallest marginal tables that show the change, which makes it much faster on a
    large table than `stepwise`.

    Parameters
    ----------
    data : Table or frame
        The counts. A frame's table has all of its other columns as variables.
    start : str or list, optional
        The formula or margins to start from. The default is the main effects or, going backward, all terms
        of up to `max_order` variables.
    criterion : {"aic", "bic"}, default "aic"
        What is to be made small.
    direction : {"both", "forward", "backward"}, default "both"
        Whether terms are added, dropped, or both.
    max_order : int, optional
        The most variables in a term that is added.
    keep : str or list, optional
        A formula or margins that every model holds, besides the main effects and the margin `fixed`.
    counts, sampling, fixed, structural_zeros : optional
        As for `loglinear`.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on a terminal after two seconds.

    Returns
    -------
    Fit
        The last model. Its attribute `steps` is a frame with a row for each model on the way.

    Examples
    --------
    >>> import jaxcat as jc
    >>> loglinear_stepwise(jc.datasets.death_penalty(), counts="count").steps["step"].tolist()
    ['start', '+ defendant:victim', '+ victim:penalty']
    """
    check_direction(direction)
    table, origin = read_table(data, None, counts, fixed, structural_zeros)
    scheme, order = Sampling.of(table, sampling, fixed), min(max_order or table.ndim, table.ndim)
    least, scores = _smallest(table, scheme, keep), _Scores(table, cost_of_parameter(criterion, table.total))
    if start is None and direction == "backward":
        start = list(itertools.combinations(table.names, order))
    model = Hierarchy.spanning(table.names, least.margins + Hierarchy.of(start or [], table.names).margins)
    effects.check_model(model, table.shape)

    def moves(model: Hierarchy) -> Iterator[Move[Hierarchy]]:
        additions = [] if direction == "backward" else [t for t in model.addable() if len(t) <= order]
        room = MAX_COLUMNS - model.size(table.shape)
        steps = [("+", t) for t in additions if math.prod(table.shape[j] - 1 for j in t) <= room]
        steps += [("-", t) for t in model.margins if direction != "forward" and t not in least]
        for sign, term in with_progress(steps, progress):
            other = model.adding(term) if sign == "+" else model.dropping(term)
            change = scores.change(model, other, term) if sign == "+" else -scores.change(other, model, term)
            yield Move(f"{sign} {model.label(term)}", other, change)

    path = descend(model, moves)
    fit = fit_table(table, path[-1].model, scheme, origin)
    fit.steps = _compared(table, [move.model for move in path], scheme, progress).drop(columns="meaning")
    fit.steps.insert(0, "step", [move.label for move in path])
    return fit
