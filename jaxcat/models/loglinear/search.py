"""Choosing among hierarchical models: all of them for a small table, and stepwise for a large one."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from jaxcat.frames.design import MAX_COLUMNS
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


def _progress(items: Iterable[Any], shown: bool | None) -> Iterator[Any]:
    """With `shown=None`, a bar appears on a terminal once the work has taken two seconds."""
    from tqdm import tqdm

    yield from tqdm(
        items,
        disable=None if shown is None else not shown,
        delay=0 if shown else 2,
        unit="model",
        leave=False,
    )


def _compared(table: Table, models: list[Hierarchy], scheme: Sampling, progress: bool | None) -> Any:
    import pandas as pd

    best = saturated_loglik(table.counts) + scheme.constant
    rows = [_row(table, model, scheme, best) for model in _progress(models, progress)]
    return pd.DataFrame(rows, pd.Index(list(map(str, models)), name="model"))


def _smallest(table: Table, scheme: Sampling, keep: Any) -> Hierarchy:
    kept = Hierarchy.of([] if keep is None else keep, table.names).margins
    model = Hierarchy.spanning(table.names, [*kept, *((j,) for j in range(table.ndim)), scheme.fixed or ()])
    effects.check_model(model, table.shape)
    return model


def _penalty(criterion: str, table: Table) -> float:
    if criterion not in ("aic", "bic"):
        raise ValueError(f'criterion must be "aic" or "bic", not {criterion!r}.')
    return 2.0 if criterion == "aic" else math.log(table.total)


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
    """Fit every hierarchical model of a table of up to five variables, and rank them by `criterion`.

    Each model holds all main effects, the margin `fixed` by design, and the margins `keep`. The result has
    a row for each, whose label is a formula for `loglinear`. See there for the other arguments.

    >>> import jaxcat as jc
    >>> loglinear_models(jc.datasets.death_penalty(), counts="count").index[0]
    'defendant*victim + victim*penalty'
    """
    table, _ = read_table(data, None, counts, fixed, structural_zeros)
    scheme = Sampling.of(table, sampling, fixed)
    _penalty(criterion, table)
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
    """Add or drop the one term that most improves `criterion`, until none does, and return that fit.

    `direction` is "both", "forward" or "backward". The search starts from the formula or margins `start`:
    by default the main effects or, going backward, all terms of up to `max_order` variables. The fit's
    `steps` lists the path. See `loglinear_models` for the other arguments.
    """
    if direction not in ("both", "forward", "backward"):
        raise ValueError(f'direction must be "both", "forward" or "backward", not {direction!r}.')
    table, origin = read_table(data, None, counts, fixed, structural_zeros)
    scheme, order = Sampling.of(table, sampling, fixed), min(max_order or table.ndim, table.ndim)
    least, scores = _smallest(table, scheme, keep), _Scores(table, _penalty(criterion, table))
    if start is None and direction == "backward":
        start = list(itertools.combinations(table.names, order))
    model = Hierarchy.spanning(table.names, least.margins + Hierarchy.of(start or [], table.names).margins)
    effects.check_model(model, table.shape)
    path, labels = [model], ["start"]
    while True:
        additions = [] if direction == "backward" else [t for t in model.addable() if len(t) <= order]
        room = MAX_COLUMNS - model.size(table.shape)
        moves = [("+", t) for t in additions if math.prod(table.shape[j] - 1 for j in t) <= room]
        moves += [("-", t) for t in model.margins if direction != "forward" and t not in least]
        options = []
        for sign, term in _progress(moves, progress):
            other = model.adding(term) if sign == "+" else model.dropping(term)
            change = scores.change(model, other, term) if sign == "+" else -scores.change(other, model, term)
            if change < -1e-6 and other not in path:
                options.append((change, f"{sign} {model.label(term)}", other))
        if not options:
            break
        _, label, model = min(options, key=lambda option: option[0])
        path, labels = [*path, model], [*labels, label]
    fit = fit_table(table, model, scheme, origin)
    fit.steps = _compared(table, path, scheme, progress).drop(columns="meaning")
    fit.steps.insert(0, "step", labels)
    return fit
