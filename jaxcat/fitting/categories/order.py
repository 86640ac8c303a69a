"""Keep a cumulative model's cuts in order where the likelihood alone would drive them apart without end.

A row sees only the two cuts around its own category. If a group with its own slopes has nobody in some middle
category, nothing stops the cuts around that one from crossing, and the "probabilities" of the others from
adding up to more than one. A *guard* is a row in such a category with next to no weight: it adds nothing to
the likelihood, but makes it NaN where the cuts cross. Given weight, the guards are a barrier against that.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.fitting.categories.layout import CategoryLayout
from jaxcat.frames.design import patterns
from jaxcat.frames.outcomes import Outcomes
from jaxcat.frames.patterns import first_rows
from jaxcat.frames.prepare import Prepared
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum, Problem
from jaxcat.solve.large_factor import estimate_regression

_NO_WEIGHT = 1e-200


def may_cross(layout: CategoryLayout, prepared: Prepared) -> bool:
    return layout.law.picks and layout.law.categories > 2 and bool(layout.split(prepared.designs)[0])


def _barrier(likelihood: RegressionLikelihood, share: float) -> RegressionLikelihood:
    weights, guard = np.asarray(likelihood.weights), likelihood.data["guard"]
    each = weights[~guard].mean() / np.sqrt(max(guard.sum(), 1))
    return likelihood.reweighted(np.where(guard & (weights > 0), share * each, weights))


def guarded(
    layout: CategoryLayout, prepared: Prepared, outcomes: Outcomes, likelihood: Any
) -> tuple[RegressionLikelihood, Array]:
    """The likelihood with a guard for each empty middle category, and the `origin` of its rows."""
    n, group = likelihood.n_rows, patterns(layout.split(prepared.designs)[0])
    origin = np.arange(n) if outcomes.origin is None else outcomes.origin
    lacking, category = np.nonzero(outcomes.table(group)[:, 1:-1] == 0)
    rows = np.concatenate([np.arange(n), first_rows(group[origin])[lacking]])
    weights = np.ones(n) if outcomes.weights is None else outcomes.weights
    likelihood = replace(
        likelihood.take(rows),
        model=replace(likelihood.model, margins=layout.law.bound("guarded_margins")),
        data={"y": np.concatenate([outcomes.y, category + 1]), "guard": np.arange(len(rows)) >= n},
        weights=np.concatenate([weights, np.full(len(lacking), _NO_WEIGHT)]),
    )
    return likelihood, origin[rows]


def solve(
    layout: CategoryLayout, prepared: Prepared, outcomes: Outcomes, problem: Problem
) -> tuple[Problem, Optimum, Array | None]:
    """The problem that was solved, its optimum, and the `origin` of its rows among those in use."""

    @functools.cache
    def with_guards() -> tuple[Problem | None, Array | None]:
        if outcomes.table(patterns(layout.split(prepared.designs)[0]))[:, 1:-1].all():
            return None, outcomes.origin
        likelihood, origin = guarded(layout, prepared, outcomes, problem.objective.likelihood)
        return replace(
            problem, objective=replace(problem.objective, likelihood=likelihood), barrier=_barrier
        ), origin

    is_plain = problem.objective.likelihood.regression is not None  # absorbed effects take no further rows
    hook = (lambda: with_guards()[0]) if is_plain and may_cross(layout, prepared) else None
    optimum = estimate_regression(replace(problem, guarded=hook))
    if optimum.model.likelihood.n_rows == problem.objective.likelihood.n_rows:
        return problem, optimum, outcomes.origin
    solved, origin = with_guards()
    assert solved is not None
    return solved, optimum, origin
