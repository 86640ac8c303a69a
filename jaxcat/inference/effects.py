"""The tables of marginal means, their contrasts, and marginal effects. Make them under `float64`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from jaxcat.errors import warn
from jaxcat.frames.variables import Level, NoEffectError
from jaxcat.inference.averages import Averages, Changes
from jaxcat.inference.prediction import Surface, wald_interval, warn_undetermined
from jaxcat.inference.results import critical_value, two_sided
from jaxcat.inference.slopes import average_slopes
from jaxcat.runtime.backend import Array

Entry = tuple[dict[str, Any], Array]
"""The labels of a line of the table, and its estimate with the gradient."""


def _grid(averages: Averages, at: Changes | str | None) -> Iterator[dict[str, Any]]:
    """Each combination of the values in `at`."""
    data = averages.data
    if isinstance(at, str) and at == "mean":
        numeric = [name for name in data.levels if averages.variable(name).is_continuous]
        at = {name: np.average(data.values(name), weights=averages.weights) for name in numeric}
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f'at must be "mean" or a dict such as {{"age": [30, 50]}}, not {at!r}.')
    for name in (at := at or {}):
        data.check(name)
    for values in product(*(value if np.ndim(value) else [value] for value in at.values())):
        yield dict(zip(at, values, strict=True))


def _contrasts(
    averages: Averages, name: str, levels: Sequence[Level], changes: Changes, pairs: str, kind: str
) -> Iterator[Entry]:
    means = [averages.mean({**changes, name: level.value}) for level in levels]
    for a, b in _PAIRS[pairs](range(len(levels))):
        total = _SCALES[kind](means[b].total) - _SCALES[kind](means[a].total)
        if means[a].infinite_share != means[b].infinite_share or means[a].infinite_share == 1:
            total[:, 1:] = np.nan  # it rests on an infinite estimate
        label = f"{levels[b].label} {'-' if kind == 'difference' else '/'} {levels[a].label}"
        yield {"term": name, "contrast": label}, total


def _table(
    averages: Averages, entries: Sequence[tuple[Changes, Entry]], alpha: float, logged: bool = False
) -> Any:
    import pandas as pd

    fit, labels, totals = averages.surface.fit, averages.surface.labels, [total for _, (_, total) in entries]
    total = np.vstack(totals or [np.zeros((0, 1 + len(averages.optimum.theta)))])
    estimate, se = total[:, 0], np.linalg.norm(total[:, 1:] @ fit._root(), axis=1)
    se = np.where(np.isfinite(total).all(axis=1) & (not averages.optimum.on_edge), se, np.nan)
    reach, back = critical_value(alpha, fit._wald_df) * se, np.exp if logged else np.asarray
    figures = {
        "estimate": back(estimate),
        "se": se * back(estimate) if logged else se,
        "statistic": estimate / se,
        "pvalue": two_sided(estimate / se, fit._wald_df),
        "lower": back(estimate - reach),
        "upper": back(estimate + reach),
    }
    taken = {"term", "contrast", "category", *figures}
    keys = [
        {**key, **{f"at_{k}" if k in taken else k: v for k, v in changes.items()}, **output}
        for changes, (key, _) in entries
        for output in ([{}] if labels is None else [{"category": label} for label in labels])
    ]
    warn_undetermined("Some averages are", averages.aliased, averages.open_limit)
    if np.isnan(estimate).any() and not (averages.aliased or averages.open_limit or averages.optimum.limit):
        warn("Some averages are NaN, as the model has no prediction at some rows. Keep nearer the data.")
    return pd.DataFrame({k: [key[k] for key in keys] for k in (keys[0] if keys else ())} | figures)


def _log(total: Array) -> Array:
    return np.column_stack([np.log(total[:, 0]), total[:, 1:] / total[:, :1]])


def _log_odds(total: Array) -> Array:
    return _log(total) - _log(np.eye(total.shape[1])[0] - total)


_SCALES: dict[str, Callable[[Array], Array]] = {
    "difference": np.array,
    "ratio": _log,
    "odds_ratio": _log_odds,
}
_PAIRS: dict[str, Callable[[Any], Any]] = {
    "reference": lambda order: ((0, j) for j in order[1:]),
    "sequential": pairwise,
    "all": lambda order: combinations(order, 2),
}


def marginal_means(surface: Surface, at: Changes | str | None = None, alpha: float = 0.05) -> Any:
    """The average prediction, with all rows given each combination of the values in `at`."""
    averages = Averages(surface)
    entries: list[tuple[Changes, Entry]] = []
    for changes in _grid(averages, at):
        total, infinite_share = averages.mean(changes)
        total[:, 1:][(infinite_share == 1) & ~(np.abs(total[:, 1:]) > 1e-12).any(axis=1)] = np.nan
        entries.append((changes, ({}, total)))
    table = _table(averages, entries, alpha).drop(columns=["statistic", "pvalue"])
    reach = critical_value(alpha, surface.fit._wald_df) * table["se"]
    table["lower"], table["upper"] = wald_interval(table["estimate"], reach, surface.bounds)
    return table


def marginal_contrasts(
    surface: Surface,
    variable: str,
    values: Sequence[Any] | None = None,
    at: Changes | str | None = None,
    pairs: str = "reference",
    kind: str = "difference",
    alpha: float = 0.05,
) -> Any:
    """Differences or ratios of the marginal means at `values` of one variable."""
    for option, given, known in (("pairs", pairs, _PAIRS), ("kind", kind, _SCALES)):
        if given not in known:
            raise ValueError(f"{option} must be one of {', '.join(map(repr, known))}, not {given!r}.")
    if kind == "odds_ratio" and surface.bounds != (0, 1):
        raise ValueError('Odds ratios are for probabilities. Use kind="ratio".')
    averages = Averages(surface)
    averages.data.check(variable)
    levels = averages.variable(variable).levels if values is None else [Level(v, str(v)) for v in values]
    if levels is None or len(levels) < 2:
        raise ValueError(f"Give two or more values of {variable!r} to compare, such as values=[0, 10].")
    entries = [
        (changes, entry)
        for changes in _grid(averages, at)
        for entry in _contrasts(averages, variable, levels, changes, pairs, kind)
    ]
    return _table(averages, entries, alpha, kind != "difference")


def marginal_effects(
    surface: Surface,
    variables: str | Sequence[str] | None = None,
    at: Changes | str | None = None,
    alpha: float = 0.05,
) -> Any:
    """Average derivatives in smooth variables, and changes from the first level or step of discrete ones.

    A variable that has neither is left out with a warning, unless it was asked for or is the only one.
    """
    averages = Averages(surface)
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
            return _table(averages, list(_effects(averages, names, at)), alpha)
        except NoEffectError as error:
            if named or len(names) == 1:
                raise
            names.remove(error.variable)
            warn(f"The effect of {error.variable!r} is left out. {error}")


def _effects(
    averages: Averages, names: list[str], at: Changes | str | None
) -> Iterator[tuple[Changes, Entry]]:
    levels = {name: averages.variable(name).levels for name in names}
    smooth = [name for name in names if levels[name] is None]
    for changes in _grid(averages, at):
        slopes = average_slopes(averages, smooth, changes) if smooth else {}
        for name, steps in levels.items():
            if steps is None:
                yield changes, ({"term": name, "contrast": "slope"}, slopes[name])
            else:
                for entry in _contrasts(averages, name, steps, changes, "reference", "difference"):
                    yield changes, entry
