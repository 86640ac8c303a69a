"""Averages of a fit's predictions over its rows, with their gradients in the parameters.

Each is carried as an array of outputs by (1 + parameters): the estimate, then its gradient. The covariates
count as fixed, so the delta method gives the standard error. Use this module under `float64`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.design import ONES, cross, finish_cross
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.frames.scenarios import Scenario, Scenarios
from jaxcat.frames.variables import Variable
from jaxcat.inference.prediction import Evaluated, Surface, in_chunks
from jaxcat.runtime.backend import HOST, Array, Scalar, add_up

Changes = Mapping[str, Any]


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


class Mean(NamedTuple):
    """A marginal mean with its gradient, and the share of its rows that have an infinite predictor."""

    total: Array
    infinite_share: Scalar


class Averages:
    """Averages over the units of a fit, so that a row counts as often as its weight and its trials say."""

    def __init__(self, surface: Surface) -> None:
        assert surface.fit._prepared is not None
        self.surface, self.optimum = surface, surface.fit._optimum
        self.data, self.weights = Scenarios(surface.fit._prepared), surface.fit._unit_counts
        self.aliased = self.open_limit = False  # whether either has made some result NaN
        self.irregular = self.optimum.limit is not None or self.optimum.aliased.any()
        self._variables: dict[str, Variable] = {}

    def variable(self, name: str) -> Variable:
        if name not in self._variables:
            self._variables[name] = Variable(self.data, name)
        return self._variables[name]

    def rows(self, at: Any, changes: Changes) -> RegressionLikelihood:
        scenario = Scenario(self.data, at, changes)
        return self.surface.rows(scenario.designs, scenario.columns)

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

    def mean(self, changes: Changes) -> Mean:
        """The average prediction, with `changes` made in all rows."""

        def work(at: slice) -> Array:
            rows, w = self.rows(at, changes), self.weights[at]
            found = self.evaluate(rows, 1)
            infinite = np.full(len(found.values), w @ found.runs_away)
            return np.column_stack([found.values @ w, pulled(rows, found.slopes * w), infinite])

        total = self.average(work)
        return Mean(total[:, :-1], total[0, -1])
