"""The maximum of a regression whose likelihood is a `Profile` over absorbed effects."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.engine.conditioning import split_pivoted
from jaxcat.engine.likelihood import natural
from jaxcat.errors import ConvergenceError
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum, Problem, solve_from
from jaxcat.solve.existence import Limit
from jaxcat.solve.newton import Status
from jaxcat.solve.profile import Profile
from jaxcat.solve.search import with_basis
from jaxcat.solve.shapes import estimate_with_link


def _cleaned(directions: Array, lengths: Array) -> np.ndarray:
    """Columns of `directions` without the entries that are rounding, given the design's column `lengths`."""
    size = np.abs(directions) * lengths[:, None]
    return np.where(size > 1e-6 * size.max(axis=0), directions, 0.0)


def _separated(problem: Problem, finite: Profile, theta: Array) -> Optimum:
    """The limit in which slopes run away too. `finite` is the profile with the separated rows at theirs.

    The slopes that the other rows leave open go the way of the direction that was found.
    """
    whole = finite.reweighted(finite.weights)
    model = with_basis(replace(problem.objective, likelihood=whole), None, problem.start)
    if finite.known_at(theta) is None:
        raise _not_found(problem)
    w, lengths = model.to_working(theta), np.sqrt(whole.unweighted.lengths)
    dependent, regression = split_pivoted(finite.gram(model.basis), 1e-11)
    null = np.eye(len(w))[:, dependent] - regression
    real = ~np.isin(np.arange(len(w)) if model.basis is None else model.basis.own, whole.model.rows.shapes)
    null, dropped = null[:, real[dependent]], np.flatnonzero(dependent & real)
    if not len(dropped):
        return estimate_with_link(replace(problem, start=theta))
    objective = replace(model, likelihood=finite).restricted(np.eye(len(w))[dropped], np.zeros(len(dropped)))
    optimum = solve_from(problem, objective, w - null @ w[dropped], problem.information == "expected")

    way = null @ model.to_working(finite.separation.direction)[dropped]
    directions = _cleaned(natural(model.basis, np.column_stack([way, null])), lengths)
    first, perfect = np.eye(directions.shape[1])[0], np.isin(np.arange(whole.n_rows), finite.separation.rows)
    limit = Limit(directions, first[None], first, finite.given(optimum.theta), perfect, 0.0, first == 0)
    return replace(optimum, model=model, limit=limit)


def _not_found(problem: Problem) -> ConvergenceError:
    return ConvergenceError(
        "The fit did not converge, since no maximum over the absorbed effects was found. The log-likelihood "
        "may be undefined at the start, or have its maximum on the edge of the link's domain. Use a link "
        "without an edge, such as log or logit, or put the factors in the formula.",
        Status.STALLED,
        problem.start,
    )


def estimate_absorbed(problem: Problem) -> Optimum:
    """Maximise. The slopes first move together with the effects, which saves the inner searches."""
    profile: Any = problem.objective.likelihood
    free = profile.model.in_index & (problem.objective.penalty is None)
    if profile.constants is not None:
        free &= ~profile.constants.any(axis=1)
    if (theta := profile.explore(problem.start, free)) is None:
        raise _not_found(problem)
    if profile.separation.direction.any():
        return _separated(problem, profile, theta)
    return estimate_with_link(replace(problem, start=theta))
