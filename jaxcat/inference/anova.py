"""Analysis of deviance: tables of tests between fits, and of the terms of one fit."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxcat.errors import ConvergenceError, listed
from jaxcat.inference import submodels, testing
from jaxcat.inference.fitted import Fitted, MissingHookError
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum

Row = dict[str, Any]
_METHODS = {
    "lr": "lr",
    "lrt": "lr",
    "chisq": "lr",
    "f": "lr",
    "wald": "wald",
    "score": "score",
    "rao": "score",
}


def choose(fit: Fitted, test: str | None) -> tuple[str, float | None]:
    """The method that `test` names, and the degrees of freedom of the denominator if it is an F test."""
    key = ("lr" if fit._sandwich is None else "wald") if test is None else str(test).lower()
    if isinstance(test, Fitted):
        raise TypeError(
            "fit.anova() tests the terms of one fit. To compare fits use jc.anova(smaller, larger)."
        )
    if key not in _METHODS:
        raise ValueError(f'test must be "lr", "wald", "score", "chisq" or "F", not {test!r}.')
    if key == "f" and fit._dispersion_df is None:
        raise ValueError('An F test needs an estimated dispersion. Use test="lr", or a quasi family.')
    if _METHODS[key] != "wald":
        fit._need_likelihood("A likelihood-ratio or score test")
    return _METHODS[key], None if key == "chisq" else fit._dispersion_df


def _columns(test: TestResult, df_denom: float | None, factor: float = 1.0) -> Row:
    """The test's columns, with its chi-square statistic times `factor` and referred to `df_denom`."""
    if test.df_denom is not None:
        test = chi_square_test(test.name, test.statistic * test.df * factor, test.df, df_denom)
    law = "F" if test.df_denom is not None else "mixture" if "mixture" in test.name else "chi2"
    return {"df": test.df, "statistic": test.statistic, "pvalue": test.pvalue, "law": law}


def _figures(fit: Fitted, kernel: float | None = None, fewer: int = 0) -> Row:
    """The figures of the fit, or of its submodel with the log-likelihood `kernel` and `fewer` parameters."""
    loglik = fit.llf if kernel is None else fit._full_loglik(kernel)
    try:
        deviance = fit.deviance + (0.0 if kernel is None else 2 * (fit._optimum.loglik - kernel))
    except MissingHookError:
        deviance = np.nan
    aic = -2 * loglik + 2 * (fit.n_params - fewer)
    return {"df_resid": fit.df_resid + fewer, "deviance": deviance, "loglik": loglik, "aic": aic}


def _table(rows: Sequence[Row], labels: Iterable[Any], name: str) -> Any:
    import pandas as pd

    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: [row.get(key, "" if key == "law" else np.nan) for row in rows] for key in keys}
    absent = [key for key in ("deviance", "loglik", "aic") if np.isnan(columns[key]).all()]
    kept = {
        key: values if key == "law" else np.array(values)
        for key, values in columns.items()
        if key not in absent
    }
    return pd.DataFrame(kept, pd.Index(list(labels), name=name))


def between(fits: Sequence[Fitted], run: Callable[[Any, str, Any], TestResult], test: str | None) -> Any:
    """Each fit against the next smaller, by `run(larger, method, smaller)`, at the largest's dispersion."""
    order = sorted(range(len(fits)), key=lambda i: fits[i]._optimum.rank)
    top = fits[order[-1]]
    (method, df_denom), rows = choose(top, test), [_figures(fits[order[0]])]
    for small, large in itertools.pairwise(fits[i] for i in order):
        factor = 1.0 if large._sandwich is not None else large.dispersion / top.dispersion
        rows.append(_figures(large) | _columns(run(large, method, small), df_denom, factor))
    return _table(rows, order, "model")


def _submodel(fit: Fitted, matrix: Array) -> Optimum:
    try:
        return submodels.refit(fit, matrix, np.zeros(len(matrix)))
    except ConvergenceError:
        held = submodels.holding_link(fit, matrix)
        if len(held[0]) == len(matrix):
            raise
        return submodels.refit(fit, *held)  # too few terms are left to identify the link


def in_sequence(fit: Fitted, test: str | None) -> Any:
    """The terms added one after another to the null model."""
    method, df_denom = choose(fit, "lr" if test is None else test)
    if method != "lr":
        raise ValueError("Terms in sequence have likelihood-ratio tests only. Use drop1 or jc.anova.")
    terms = submodels.slope_terms(fit)
    kept: list[int] = []
    before, lacking = submodels.null_optimum(fit, penalised=True), len(submodels.keeping(fit))
    rows = [_figures(fit, before.loglik, lacking)]
    for at in terms.values():
        kept += at
        matrix = submodels.keeping(fit, kept)
        after = before if len(matrix) == lacking else _submodel(fit, matrix)
        found = testing.from_fall(fit, after.value - before.value, lacking - len(matrix))
        rows.append(_figures(fit, after.loglik, len(matrix)) | _columns(found, df_denom))
        before, lacking = after, len(matrix)
    return _table(rows, ["(null)", *terms], "term")


def droppable(fit: Fitted) -> list[str]:
    """The terms that no interaction contains."""
    terms, table = submodels.slope_terms(fit), fit._parameters
    return [term for term in terms if not any(table.contains(other, term) for other in terms)]


def without_each(fit: Fitted, terms: str | Sequence[str] | None, test: str | None) -> Any:
    """The fit against itself without one term at a time."""
    method, df_denom = choose(fit, test)
    labels = droppable(fit) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if unknown := [label for label in labels if label not in fit.terms]:
        raise ValueError(
            f"There is no term {listed(map(repr, unknown))}. The terms are {listed(fit.terms, 20)}."
        )
    rows, every = [_figures(fit)], set(range(len(fit._optimum.theta)))
    for label in labels:
        kept = submodels.units(fit, sorted(every - set(fit.terms[label])))
        matrix, figures = submodels.complement(fit, np.column_stack([kept, *fit._parameters.constants])), {}
        zeros = np.zeros(len(matrix))
        if method == "lr" or not len(matrix):
            smaller = _submodel(fit, matrix)
            figures = _figures(fit, smaller.loglik, len(matrix))
            found = testing.from_fall(fit, fit._optimum.value - smaller.value, len(matrix))
        elif method == "score":
            found = testing.score_test(fit, matrix, zeros, fit.information)
        elif fit._optimum.evaluate(matrix)[1].all():
            found = testing.wald_test(fit, matrix, zeros, fit._root())
        else:
            found = chi_square_test("Wald test", np.nan, len(matrix), fit._dispersion_df)
        rows.append(figures | _columns(found, df_denom))
    return _table(rows, ["(none)", *labels], "dropped")
