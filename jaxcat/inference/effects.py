"""The tables of marginal means, their contrasts, and marginal effects. Make them under `float64`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.errors import listed, warn
from jaxcat.frames import populations
from jaxcat.frames.variables import Level, NoEffectError
from jaxcat.inference.averages import Averages, Changes
from jaxcat.inference.multiplicity import check_adjustment
from jaxcat.inference.prediction import Surface, predict_rows, wald_interval, warn_undetermined
from jaxcat.inference.results import two_sided
from jaxcat.inference.slopes import average_slopes
from jaxcat.runtime.backend import Array

if TYPE_CHECKING:
    from jaxcat.inference.marginal_table import Joint

Entry = tuple[dict[str, Any], Array]
"""The labels of a line of the table, and its estimate with the gradient."""
_HEADINGS = ("term", "contrast", "category", "estimate", "se", "statistic", "pvalue", "lower", "upper")
_SLOPES = ("dydx", "eyex", "eydx", "dyex")


def _check(option: str, given: Any, known: Any) -> None:
    if not isinstance(given, str) or given not in known:
        raise ValueError(f"{option} must be one of {listed(map(repr, known))}, not {given!r}.")


@dataclass(frozen=True)
class Request:
    """What all three tables take: over which rows to average, with which values, and how to infer."""

    at: Changes | str | None = None
    by: str | Sequence[str] | None = None
    newdata: Any = None
    adjust: str | None = None
    alpha: float = 0.05
    average: str = "response"

    @property
    def groups(self) -> list[str]:
        by = [] if self.by is None else [self.by] if isinstance(self.by, str) else list(self.by)
        if not all(isinstance(name, str) for name in by):
            raise TypeError('by takes names of columns, such as "sex" or ["sex", "site"].')
        return by

    def averages(self, surface: Surface, changed: Sequence[str] = ()) -> Averages:
        """The averages over the rows that are asked for, which need not have the variables `changed`."""
        if self.at is not None and not isinstance(self.at, Mapping) and not _is(self.at, "mean"):
            raise TypeError(f'at must be "mean" or a dict such as {{"age": [30, 50]}}, not {self.at!r}.')
        _check("average", self.average, ("response", "link"))
        fixed = list(self.at) if isinstance(self.at, Mapping) else []
        if both := [name for name in self.groups if name in fixed]:
            raise ValueError(
                f"{both[0]!r} is in both at and by. at sets it in all rows, and by groups the rows."
            )
        averages = Averages(surface, self.average == "link")
        if self.newdata is None:
            return averages
        if _is(self.newdata, "balanced"):
            return averages.over(populations.balanced(averages.data, self.groups))
        if isinstance(self.newdata, str):
            raise ValueError(f'newdata must be a frame or "balanced", not {self.newdata!r}.')
        needed = ("offset", *surface.data)
        return averages.over(
            populations.given(averages.data, self.newdata, [*fixed, *changed], self.groups, needed)
        )

    def cases(self, averages: Averages) -> Iterator[tuple[dict[str, Any], Averages, Changes]]:
        """For each group and combination of the values in `at`: its labels, its rows and those values."""
        for group, rows in populations.grouped(averages.data, self.groups):
            within = averages.within(rows)
            at: Any = self.at or {}
            if _is(at, "mean"):
                numeric = [name for name in averages.data.levels if averages.variable(name).is_continuous]
                at = {name: within.mean_of(name) for name in numeric if name not in group}
            for name in at:
                averages.data.check(name)
            for values in product(*(value if np.ndim(value) else [value] for value in at.values())):
                changes = dict(zip(at, values, strict=True))
                labels = {f"at_{k}" if k in _HEADINGS else k: v for k, v in {**group, **changes}.items()}
                yield labels, within, changes


def _is(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _log(total: Array) -> Array:
    return np.column_stack([np.log(total[:, 0]), total[:, 1:] / total[:, :1]])


def _log_odds(total: Array) -> Array:
    return _log(total) - _log(np.eye(total.shape[1])[0] - total)


COMPARISONS: dict[str, Callable[[Array], Array]] = {
    "difference": np.array,
    "ratio": _log,
    "odds_ratio": _log_odds,
}


def _contrasts(
    averages: Averages, name: str, levels: Sequence[Level], changes: Changes, pairs: str, comparison: str
) -> Iterator[Entry]:
    from jaxcat.inference.marginal_table import PAIRS

    means, scale = (
        [averages.mean({**changes, name: level.value}) for level in levels],
        COMPARISONS[comparison],
    )
    for a, b in PAIRS[pairs](range(len(levels))):
        total = scale(means[b].total) - scale(means[a].total)
        if means[a].infinite_share != means[b].infinite_share or means[a].infinite_share == 1:
            total[:, 1:] = np.nan  # it rests on an infinite estimate
        label = f"{levels[b].label} {'-' if comparison == 'difference' else '/'} {levels[a].label}"
        yield {"term": name, "contrast": label}, total


def _joint(averages: Averages, entries: Sequence[Entry], logged: bool = False) -> "Joint":
    """The estimates of the `entries`, one for each output, with their covariance."""
    from jaxcat.inference.marginal_table import Joint

    fit, outputs, optimum = averages.surface.fit, averages.surface.labels, averages.optimum
    total = np.vstack([total for _, total in entries] or [np.zeros((0, 1 + len(optimum.theta)))])
    regular: Any = np.isfinite(total).all(axis=1) & (not optimum.on_edge)
    # The last column marks the estimates that have no standard error, even if no parameter is finite.
    root = np.column_stack([total[:, 1:] @ fit._root(), np.where(regular, 0.0, np.nan)])
    categories = [{}] if outputs is None else [{"category": output} for output in outputs]
    warn_undetermined("Some averages are", "aliased" in averages.causes, "open limit" in averages.causes)
    if np.isnan(total[:, 0]).any() and not (averages.causes or optimum.limit):
        warn(
            "Some averages are NaN, as the model has no prediction at some rows, or a negative one where a "
            "ratio or an elasticity needs its logarithm. Keep nearer the data."
        )
    labels = [labels | category for labels, _ in entries for category in categories]
    return Joint(labels, total[:, 0], root, fit._wald_df, logged)


def marginal_means(surface: Surface, request: Request) -> Any:
    """The average prediction in each group, with all rows given each combination of the values in `at`."""
    check_adjustment(request.adjust, False)
    averages, entries = request.averages(surface), list[Entry]()
    cases = list(request.cases(averages))
    for labels, within, changes in cases:
        total, infinite_share = within.mean(changes)
        total[:, 1:][(infinite_share == 1) & ~(np.abs(total[:, 1:]) > 1e-12).any(axis=1)] = np.nan
        entries.append((labels, total))
    table = (
        _joint(averages, entries).table(request.alpha, request.adjust).drop(columns=["statistic", "pvalue"])
    )
    estimate, reach = table["estimate"].to_numpy(), (table["upper"] - table["estimate"]).to_numpy()
    ends: Any = wald_interval(estimate, reach, surface.bounds)
    if request.average == "link" and np.isfinite(reach).all():  # those of a prediction, at the adjusted level
        alpha = float(two_sided(np.nanmax(reach / table["se"].to_numpy()), surface.fit._wald_df))
        ends = np.hstack([predict_rows(surface, rows.mean_row(at), alpha)[2:, :, 0] for _, rows, at in cases])
    table["lower"], table["upper"] = ends
    return table


def marginal_contrasts(
    surface: Surface,
    request: Request,
    variable: str,
    values: Sequence[Any] | None,
    pairs: str,
    comparison: str,
) -> Any:
    """Differences or ratios of the marginal means at `values` of one variable."""
    from jaxcat.inference.marginal_table import PAIRS

    _check("pairs", pairs, PAIRS)
    _check("comparison", comparison, COMPARISONS)
    check_adjustment(request.adjust, pairs == "all")
    if comparison == "odds_ratio" and surface.bounds != (0, 1):
        raise ValueError('Odds ratios are for probabilities. Use comparison="ratio".')
    if isinstance(request.at, Mapping) and variable in request.at:
        raise ValueError(f"at cannot hold {variable!r}, which is compared. Give its values as values=[...].")
    averages = request.averages(surface, [variable])
    averages.data.check(variable)
    levels = averages.variable(variable).levels if values is None else [Level(v, str(v)) for v in values]
    if levels is None or len(levels) < 2:
        raise ValueError(f"Give two or more values of {variable!r} to compare, such as values=[0, 10].")
    entries, families = list[Entry](), list[tuple[int, int]]()
    for case, (labels, within, changes) in enumerate(request.cases(averages)):
        for own, total in _contrasts(within, variable, levels, changes, pairs, comparison):
            entries.append((own | labels, total))
            families += [(case, output) for output in range(surface.outputs)]
    return _joint(averages, entries, comparison != "difference").table(
        request.alpha, request.adjust, families
    )


def marginal_effects(
    surface: Surface, request: Request, variables: str | Sequence[str] | None, slope: str
) -> Any:
    """Average derivatives in smooth variables, and changes from the first level or step of discrete ones.

    A variable that has neither is left out with a warning, unless it was asked for or is the only one.
    """
    _check("slope", slope, _SLOPES)
    check_adjustment(request.adjust, False)
    averages = request.averages(surface)
    averages.of_logs = slope.startswith("ey")
    data, named = averages.data, variables is not None
    names = (
        [variables] if isinstance(variables, str) else list(data.levels if variables is None else variables)
    )
    for name in names:
        if averages.variable(name).is_constant and named:
            raise ValueError(f"{name!r} has one value in the rows of the fit, so it has no effect to report.")
    names = [name for name in names if not averages.variable(name).is_constant]
    while True:
        try:
            entries = list(_effects(averages, request, names, slope))
            return _joint(averages, entries).table(request.alpha, request.adjust)
        except NoEffectError as error:
            if named or len(names) == 1:
                raise
            names.remove(error.variable)
            warn(f"The effect of {error.variable!r} is left out. {error}")


def _effects(averages: Averages, request: Request, names: list[str], slope: str) -> Iterator[Entry]:
    levels = {name: averages.variable(name).levels for name in names}
    smooth = [name for name in names if levels[name] is None]
    for labels, within, changes in request.cases(averages):
        slopes = average_slopes(within, smooth, changes, slope.endswith("ex")) if smooth else {}
        for name, steps in levels.items():
            if steps is None:
                yield {"term": name, "contrast": "slope" if slope == "dydx" else slope} | labels, slopes[name]
                continue
            for own, total in _contrasts(within, name, steps, changes, "reference", "difference"):
                if slope.startswith("ey"):
                    own["contrast"] += ", in logs"
                yield own | labels, total
