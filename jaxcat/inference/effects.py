"""Averages over the rows of a fit: marginal means, their contrasts, and marginal effects.

Each is carried as an array of outputs by (1 + parameters): the estimate, then its gradient. The covariates
count as fixed, so the delta method gives the standard error. Call these functions under `float64`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from jaxcat.engine.design import ONES, cross, finish_cross
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import warn
from jaxcat.frames.scenarios import Scenarios
from jaxcat.inference.prediction import Evaluated, Surface, in_chunks, wald_interval, warn_undetermined
from jaxcat.inference.results import critical_value, two_sided
from jaxcat.inference.undetermined import dense_designs, estimable
from jaxcat.runtime.backend import HOST, Array

Changes = Mapping[str, Any]
Entry = tuple[dict[str, Any], Array]
"""The labels of a line of the table, and its estimate with the gradient."""
_STEP = 1e-5  # of a central difference of the design, relative to the variable's scale


def pulled(rows: RegressionLikelihood, slopes: Array) -> Array:
    """The gradient of a sum over rows, from `slopes`: any by slots (and shapes) by rows."""
    slots, total = rows.model.slots, np.zeros((len(slopes), rows.size))
    for term in rows.resolved_terms():
        for index, targets in zip(term.index.T, term.loading, strict=True):
            w = sum(multiplier * slopes[:, slot] for slot, multiplier in targets)
            total[:, index] += finish_cross(np, term.block, cross(HOST, term.block, w, ONES), ONES)[..., 0]
    if slopes.shape[1] > slots:
        total[:, list(rows.shapes)] += slopes[:, slots:].sum(axis=-1)
    return total


class _Averages:
    def __init__(self, surface: Surface) -> None:
        assert surface.fit._prepared is not None
        self.surface, self.optimum = surface, surface.fit._optimum
        self.data, weights = Scenarios(surface.fit._prepared), surface.fit._prepared.weights
        self.weights = np.ones(self.data.n) if weights is None else weights
        self.aliased = self.open_limit = False  # whether either has made some result NaN
        self.irregular = self.optimum.limit is not None or self.optimum.aliased.any()
        self._ranges: dict[str, tuple[float, float, float]] = {}

    def rows(self, at: Any, changes: Changes) -> RegressionLikelihood:
        return self.surface.rows(*self.data.encode(at, changes))

    def evaluate(self, rows: RegressionLikelihood, order: int) -> Evaluated:
        found = self.surface.evaluate(rows, order)
        self.aliased |= not found.known.all()
        self.open_limit |= bool(np.isnan(found.values[:, found.runs_away & found.known]).any())
        return found

    def average(self, work: Callable[[slice], Array]) -> Array:
        size, slots = len(self.optimum.theta), self.surface.slots
        # Factors are held as codes, unless limits or aliasing call for the dense design.
        width = max(size * slots if self.irregular else min(size, 64), self.surface.outputs * slots**2)
        return sum(in_chunks(work, self.data.n, width)) / self.weights.sum()

    def mean(self, changes: Changes) -> tuple[Array, Array]:
        """The marginal mean, and its share of rows at an infinite predictor."""

        def work(at: slice) -> Array:
            rows, w = self.rows(at, changes), self.weights[at]
            found = self.evaluate(rows, 1)
            away = np.full(len(found.values), w @ found.runs_away)
            return np.column_stack([found.values @ w, pulled(rows, found.slopes * w), away])

        total = self.average(work)
        return total[:, :-1], total[0, -1]

    def range(self, name: str) -> tuple[float, float, float]:
        """The least and the largest value, and the standard deviation."""
        if name not in self._ranges:
            x = np.ascontiguousarray(self.data.values(name))
            self._ranges[name] = x.min(), x.max(), x[:: max(len(x) >> 14, 1)].std() or np.ptp(x)
        return self._ranges[name]

    def levels(self, name: str) -> Sequence[Any] | None:
        """The levels of a factor or of a variable that is 0 or 1, and None for any other."""
        if (levels := self.data.levels.get(name)) is not None:
            return levels
        binary = self.range(name)[:2] == (0, 1) and not (self.data.values(name) % 1).any()
        return (0, 1) if binary else None

    def _around(
        self, name: str, at: Any, changes: Changes, size: float = _STEP
    ) -> tuple[RegressionLikelihood, RegressionLikelihood, Array]:
        """The rows with the variable a little higher and a little lower, and the distance between them."""
        low, high, spread = self.range(name)
        x = self.data.values(name, at)
        x = np.full_like(x, changes[name]) if name in changes else x
        step = size * (np.where(x > 0, np.minimum(x, spread), spread) if low > 0 else spread)
        up, down = x + step, x - step
        try:
            return self.rows(at, {**changes, name: up}), self.rows(at, {**changes, name: down}), up - down
        except ValueError:  # a transform such as a spline ends where the data end
            up, down = np.minimum(up, np.maximum(x, high)), np.maximum(down, np.minimum(x, low))
            return self.rows(at, {**changes, name: up}), self.rows(at, {**changes, name: down}), up - down

    def _check_smooth(self, name: str, at: slice, changes: Changes, moved: Array, eta: Array) -> None:
        """At a jump or a vertical tangent the steepest difference quotient grows as the step shrinks."""
        i, theta = int(np.argmax(np.abs(moved).max(axis=0))), self.optimum.theta
        up, down, gap = self._around(name, np.array([at.start + i]), changes, 16 * _STEP)
        wider = (up.predictors(theta) - down.predictors(theta))[:, 0] / gap
        if (np.abs(moved[:, i] - wider) > 0.2 * np.abs(moved[:, i]) + 1e-10 * np.abs(eta[:, i]) / gap).any():
            value = changes.get(name, self.data.values(name, at)[i])
            raise ValueError(
                f"The model has no derivative in {name!r} at {value:g}, where a transform jumps or is "
                f"vertical. Compare two values instead, as with marginal_contrasts({name!r}, [a, b])."
            )

    def _linear(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The slopes of the design and of the predictors in variables that move all rows alike."""
        low, high, _ = np.array([self.range(name) for name in names]).T
        values = np.where(np.eye(len(names), len(names) + 1, dtype=bool), high[:, None], low[:, None])
        rows = self.rows(np.zeros(len(names) + 1, int), dict(zip(names, values, strict=True)))
        design = dense_designs(rows)
        design = (design[:, :-1] - design[:, -1:]) / (high - low)[:, None]
        offset = 0.0 if rows.offset is None else (rows.offset[:-1] - rows.offset[-1]).T / (high - low)
        return design, design @ self.optimum.theta + offset

    def slopes(self, names: Sequence[str], changes: Changes) -> dict[str, Array]:
        """The average derivative in each variable: autodiff for the model, and differences for the design."""
        theta, slots = self.optimum.theta, self.surface.slots
        linear = [name for name in names if self.data.is_linear(name)]
        others = [name for name in names if name not in linear]
        design, steady = self._linear(linear) if linear else np.zeros((2, 0))

        def work(at: slice) -> Array:
            rows, w = self.rows(at, changes), self.weights[at]
            found, totals = self.evaluate(rows, 2), []
            slopes, bends = found.slopes[:, :slots] * w, found.bends[:, :slots] * w
            if linear:  # the sums over rows are taken once for all of these
                summed, by_slot = slopes.sum(axis=-1), np.stack([pulled(rows, bend) for bend in bends])
                gradients = np.einsum("ksp,sv->vkp", by_slot, steady) + summed @ design.swapaxes(0, 1)
                totals += list(np.concatenate([(summed @ steady).T[..., None], gradients], axis=-1))
            for name in others:
                up, down, gap = self._around(name, at, changes)
                moved = ((eta := up.predictors(theta)) - down.predictors(theta)) / gap
                self._check_smooth(name, at, changes, moved, eta)
                gradient = pulled(rows, np.einsum("kstn,sn->ktn", bends, moved))
                gradient += pulled(up, slopes / gap) - pulled(down, slopes / gap)
                totals.append(np.column_stack([np.einsum("ksn,sn->k", slopes, moved), gradient]))
                if self.irregular:
                    self._withhold(totals[-1], dense_designs(up) - dense_designs(down))
            return np.stack(totals)

        totals = self.average(work)
        for i in range(len(linear)) if self.irregular else ():
            self._withhold(totals[i], design[:, i : i + 1])
        return dict(zip(linear + others, totals, strict=True))

    def _withhold(self, total: Array, change: Array) -> None:
        """No estimate if the design's `change` is along an aliased direction, no SE along an infinite one."""
        if not estimable(self.optimum, change).all():
            self.aliased, total[:] = True, np.nan
        if (limit := self.optimum.limit) is not None:
            size = np.abs(change).max(axis=(0, 1)) @ np.abs(limit.null)
            total[:, 1:] *= np.nan if (np.abs(change @ limit.null) > 1e-7 * size).any() else 1.0

    def grid(self, at: Changes | str | None) -> Iterator[dict[str, Any]]:
        """Each combination of the values in `at`."""
        if isinstance(at, str) and at == "mean":
            numeric = [name for name, levels in self.data.levels.items() if levels is None]
            at = {name: np.average(self.data.values(name), weights=self.weights) for name in numeric}
        if at is not None and not isinstance(at, Mapping):
            raise TypeError(f'at must be "mean" or a dict such as {{"age": [30, 50]}}, not {at!r}.')
        for name in (at := at or {}):
            self.data.check(name)
        for values in product(*(value if np.ndim(value) else [value] for value in at.values())):
            yield dict(zip(at, values, strict=True))

    def contrasts(
        self, name: str, values: Sequence[Any], changes: Changes, pairs: str, kind: str
    ) -> Iterator[Entry]:
        means = [self.mean({**changes, name: value}) for value in values]
        for a, b in _PAIRS[pairs](range(len(values))):
            total = _SCALES[kind](means[b][0]) - _SCALES[kind](means[a][0])
            if means[a][1] != means[b][1] or means[a][1] == 1:  # it rests on an infinite estimate
                total[:, 1:] = np.nan
            label = f"{values[b]} {'-' if kind == 'difference' else '/'} {values[a]}"
            yield {"term": name, "contrast": label}, total

    def table(self, entries: Sequence[tuple[Changes, Entry]], alpha: float, logged: bool = False) -> Any:
        import pandas as pd

        fit, labels, totals = self.surface.fit, self.surface.labels, [total for _, (_, total) in entries]
        total = np.vstack(totals or [np.zeros((0, 1 + len(self.optimum.theta)))])
        estimate, se = total[:, 0], np.linalg.norm(total[:, 1:] @ fit._root(), axis=1)
        se = np.where(np.isfinite(total).all(axis=1) & (not self.optimum.on_edge), se, np.nan)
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
        warn_undetermined("Some averages are", self.aliased, self.open_limit)
        if np.isnan(estimate).any() and not (self.aliased or self.open_limit or self.optimum.limit):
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
    averages = _Averages(surface)
    entries: list[tuple[Changes, Entry]] = []
    for changes in averages.grid(at):
        total, away = averages.mean(changes)
        total[:, 1:][(away == 1) & ~(np.abs(total[:, 1:]) > 1e-12).any(axis=1)] = np.nan
        entries.append((changes, ({}, total)))
    table = averages.table(entries, alpha).drop(columns=["statistic", "pvalue"])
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
    averages = _Averages(surface)
    averages.data.check(variable)
    values = averages.levels(variable) if values is None else list(values)
    if values is None or len(values) < 2:
        raise ValueError(f"Give two or more values of {variable!r} to compare, such as values=[0, 10].")
    entries = [
        (changes, entry)
        for changes in averages.grid(at)
        for entry in averages.contrasts(variable, values, changes, pairs, kind)
    ]
    return averages.table(entries, alpha, kind != "difference")


def marginal_effects(
    surface: Surface,
    variables: str | Sequence[str] | None = None,
    at: Changes | str | None = None,
    alpha: float = 0.05,
) -> Any:
    """Average derivatives in numeric variables, and changes from the first level of discrete ones."""
    averages, entries = _Averages(surface), []
    data, named = averages.data, variables is not None
    names = (
        [variables] if isinstance(variables, str) else list(data.levels if variables is None else variables)
    )
    for name in names:
        data.check(name)
    constant = [name for name in names if data.levels.get(name) is None and not averages.range(name)[2]]
    if named and constant:
        raise ValueError(
            f"{constant[0]!r} has one value in the rows of the fit, so it has no effect to report."
        )
    levels = {name: averages.levels(name) for name in names if name not in constant}
    numeric = [name for name in levels if levels[name] is None]
    for changes in averages.grid(at):
        slopes = averages.slopes(numeric, changes) if numeric else {}
        for name, values in levels.items():
            if values is None:
                entries.append((changes, ({"term": name, "contrast": "slope"}, slopes[name])))
            else:
                found = averages.contrasts(name, values, changes, "reference", "difference")
                entries += [(changes, entry) for entry in found]
    return averages.table(entries, alpha)
