"""Tests that an ordinal model's slopes are the same at every cut."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.errors import ConvergenceError, listed
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.inference.testing import inverse_form
from jaxcat.models.categorical.fit import CategoricalFit
from jaxcat.models.categorical.layout import Layout
from jaxcat.models.categorical.order import solve
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64
from jaxcat.solve.estimation import Problem


def _shared_terms(fit: CategoricalFit) -> list[str]:
    fit._check_data()
    if fit._problem.objective.penalty is not None:
        raise ValueError("This test compares maximum-likelihood fits. Fit again without the penalty.")
    if len(fit.levels) == 2:
        raise ValueError("With two levels there is one cut only, so there are no slopes to compare.")
    if not (terms := list(fit._layout.split(fit._frames.designs)[1].terms)):
        raise ValueError("No term of this model has one slope for all cuts, so there is nothing to test.")
    return terms


def _larger(fit: CategoricalFit, terms: Sequence[str]) -> tuple[Layout, Problem, Array]:
    """The model with a slope for each cut in `terms`, and the fit as a point in it."""
    layout = replace(fit._layout, freed=(*fit._layout.freed, *terms))
    problem, _ = layout.problem(fit._frames, fit._outcomes, max_iter=fit._problem.max_iter)
    values = dict(zip(fit.names, fit._optimum.theta, strict=True))
    shared = fit._layout.split(fit._frames.designs)[1].names
    values |= {f"{level}:{name}": values[name] for name in shared for level in fit.levels}
    return layout, problem, np.array([values[name] for name in problem.names])


def _is_ordinary(fit: CategoricalFit) -> bool:
    return fit._optimum.limit is None and not fit._optimum.on_edge and not fit._optimum.bounds


@float64()
def _lr_test(fit: CategoricalFit, terms: Sequence[str]) -> TestResult:
    layout, problem, theta = _larger(fit, terms)
    if _is_ordinary(fit) and fit._origin is fit._outcomes.origin:
        problem = replace(problem, start=theta)
    optimum = solve(layout, fit._frames, fit._outcomes, problem)[1]
    odd = " (the larger model is on its boundary)" if optimum.limit is not None or optimum.on_edge else ""
    gain, df = optimum.value - fit._optimum.value, optimum.rank - fit._optimum.rank
    return chi_square_test(f"Likelihood-ratio test of common slopes{odd}", 2 * gain, df)


@float64()
def _score_test(fit: CategoricalFit, terms: Sequence[str], information: str | None) -> TestResult:
    _, problem, theta = _larger(fit, terms)
    expected = replace(problem, information=information or fit.information).information == "expected"
    objective, none = problem.objective, np.zeros(len(theta), bool)
    objective = objective.rebased(
        objective.likelihood.conditioned(theta, objective.constraints.involved, none)
    )
    w, name = objective.to_working(theta), "Score test of common slopes"
    _, score, curvature, _ = objective.sweep_working(w, 2, expected)
    if np.isnan(statistic := inverse_form(curvature, score)):  # the observed information can be indefinite
        statistic = inverse_form(objective.sweep_working(w, 2, True).information, score)
        name += " (expected information)"
    return chi_square_test(name, statistic, len(w) - fit._optimum.rank)


def test(
    fit: CategoricalFit, terms: str | Sequence[str] | None, kind: str, information: str | None
) -> TestResult:
    shared = _shared_terms(fit)
    terms = shared if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if not terms or (set(terms) - set(shared)):
        raise ValueError(
            f"Cannot test {terms}. The terms with one slope for all cuts are {listed(shared, 20)}."
        )
    if kind not in ("lr", "score"):
        raise ValueError(f'test must be "lr" or "score", not {kind!r}.')
    if kind == "score" and not _is_ordinary(fit):
        raise ValueError('The score test does not hold at infinite or boundary estimates. Use test="lr".')
    return _lr_test(fit, terms) if kind == "lr" else _score_test(fit, terms, information)


def _line(fit: CategoricalFit, terms: Sequence[str], information: str | None) -> dict[str, Any]:
    missing, note = TestResult("", np.nan, np.nan, np.nan), ""
    try:
        lr = _lr_test(fit, terms)
    except ConvergenceError:
        lr, note = missing, "the larger model did not converge"
    score = _score_test(fit, terms, information) if _is_ordinary(fit) else missing
    return {
        "df": score.df if lr is missing else lr.df,
        "lr": lr.statistic,
        "lr_pvalue": lr.pvalue,
        "score": score.statistic,
        "score_pvalue": score.pvalue,
        "note": note or lr.name.partition("(")[2].rstrip(")"),
    }


def table(fit: CategoricalFit, information: str | None) -> Any:
    import pandas as pd

    shared = _shared_terms(fit)
    lines = [_line(fit, shared, information)]
    lines += lines if len(shared) == 1 else [_line(fit, [term], information) for term in shared]
    frame = pd.DataFrame(lines, pd.Index(["(all)", *shared], name="term"))
    return frame if frame["note"].any() else frame.drop(columns="note")
