"""Averages of a fit's predictions over its rows, with their gradients in the parameters.

Each is carried as an array of outputs by (1 + parameters): the estimate, then its gradient. The covariates
count as fixed, so the delta method gives the standard error. Use this module under `float64`.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from jaxcat.engine.design import ONES, Block, Term, cross, finish_cross, own_slots
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.frames.scenarios import Scenario, Scenarios
from jaxcat.frames.variables import Variable
from jaxcat.inference.prediction import Evaluated, Surface, in_chunks
from jaxcat.runtime.backend import HOST, Array, Scalar, add_up
from jaxcat.runtime.kernels import SMALL_CHUNK

Changes = Mapping[str, Any]
_WORTH_A_LARGE_KERNEL = 1 << 18  # on fewer rows, compiling it takes longer than it saves


def pulled(rows: RegressionLikelihood, slopes: Array) -> Array:
    """The gradient of a sum over rows, from `slopes`: any by slots (and shapes) by rows."""
    slots, total = rows.model.slots, np.zeros((len(slopes), rows.size))
    for term in rows.resolved_terms():
        for index, targets in zip(term.index.T, term.loading, strict=True):
            w = add_up(multiplier * slopes[:, slot] for slot, multiplier in targets)
            total[:, index] += finish_cross(np, term.block, cross(HOST, term.block, w, ONES), ONES)[..., 0]
    if slopes.shape[1] > slots:
        total[:, list(rows.shapes)] += slopes[:, slots:].sum(axis=-1)
    return total


def _logarithm(found: Evaluated) -> Evaluated:
    """It is taken last, since a prediction may itself be an average, as over random effects."""
    slopes, second = found.slopes / found.values[:, None], found.second_derivatives
    if second.size:
        second = second / found.values[:, None, None] - slopes[:, None] * slopes[:, :, None]
    return found._replace(values=np.log(found.values), slopes=slopes, second_derivatives=second)


class Mean(NamedTuple):
    """A marginal mean with its gradient, and the share of its rows that have an infinite predictor."""

    total: Array
    infinite_share: Scalar


class Averages:
    """Averages over the units of a fit, so that a row counts as often as its weight and its trials say.

    With `of_predictors`, a mean is the prediction at the average of the linear predictors. `causes` gathers
    what has made some result NaN: "aliased" columns, or an "open limit".
    """

    def __init__(self, surface: Surface, of_predictors: bool = False) -> None:
        prepared = surface.fit._prepared
        assert prepared is not None
        if prepared.rows.n_used < _WORTH_A_LARGE_KERNEL:
            surface = replace(surface, kernel_rows=SMALL_CHUNK)
        self.surface, self.optimum, self.of_predictors = surface, surface.fit._optimum, of_predictors
        self.data, self.weights = Scenarios(prepared), surface.fit._unit_counts
        self.irregular = self.optimum.limit is not None or self.optimum.aliased.any()
        self.of_logs = False  # whether it is the predictions' logarithms that are averaged
        self.causes: set[str] = set()
        self._members: Array | None = None
        self._variables: dict[str, Variable] = {}

    def over(self, data: Scenarios) -> Self:
        """The averages over other rows, each of which counts once."""
        other = copy.copy(self)
        other.data, other.weights = data, np.ones(data.n)
        return other

    def within(self, members: Array | None) -> Self:
        """The averages over some of the rows, or over all if `members` is None."""
        other = copy.copy(self)
        other._members = members
        return other

    def variable(self, name: str) -> Variable:
        if name not in self._variables:
            self._variables[name] = Variable(self.data.fitted, name)
        return self._variables[name]

    def rows(self, at: Any, changes: Changes) -> RegressionLikelihood:
        scenario = Scenario(self.data, at, changes)
        return self.surface.rows(scenario.designs, scenario.columns)

    def evaluate(self, rows: RegressionLikelihood, order: int) -> Evaluated:
        found = self.surface.evaluate(rows, order)
        if not found.known.all():
            self.causes.add("aliased")
        if np.isnan(found.values[:, found.runs_away & found.known]).any():
            self.causes.add("open limit")
        return _logarithm(found) if self.of_logs else found

    def average(self, work: Callable[[Any], Array]) -> Array:
        """The total of `work`, which gives the weighted sum over some rows, over that of the weights."""
        size, slots, members = len(self.optimum.theta), self.surface.slots, self._members
        # Factors are held as codes, unless limits or aliasing call for the dense design.
        width = max(size * slots if self.irregular else min(size, 64), self.surface.outputs * slots**2)
        if members is None:
            return sum(in_chunks(work, self.data.n, width)) / self.weights.sum()
        return sum(in_chunks(lambda at: work(members[at]), len(members), width)) / self.weights[members].sum()

    def mean_of(self, name: str) -> float:
        """The average of a numeric variable."""
        at = slice(None) if self._members is None else self._members
        return float(np.average(self.data.values(name, at), weights=self.weights[at]))

    def mean_row(self, changes: Changes) -> RegressionLikelihood:
        """One row whose design and offset are the averages of those of the rows, with `changes` made."""
        slots = self.surface.slots

        def work(at: Any) -> Array:
            rows, w = self.rows(at, changes), self.weights[at]
            offset = np.zeros(slots) if rows.offset is None else w @ rows.offset
            return np.column_stack([offset, pulled(rows, np.eye(slots)[..., None] * w)])

        total, first = self.average(work), self.rows(np.zeros(1, int), changes)
        index = np.arange(first.size)[:, None]
        terms = tuple(Term(Block(total[slot, None, 1:]), index, own_slots([slot])) for slot in range(slots))
        return replace(first, terms=terms, offset=total[None, :, 0])

    def mean(self, changes: Changes) -> Mean:
        """The average prediction, with `changes` made in all rows."""

        def sums(rows: RegressionLikelihood, w: Array) -> Array:
            found = self.evaluate(rows, 1)
            infinite = np.full(len(found.values), w @ found.runs_away)
            return np.column_stack([found.values @ w, pulled(rows, found.slopes * w), infinite])

        if self.of_predictors:
            total = sums(self.mean_row(changes), np.ones(1))
        else:
            total = self.average(lambda at: sums(self.rows(at, changes), self.weights[at]))
        return Mean(total[:, :-1], total[0, -1])
