"""Analysis of deviance: tables of tests between fits, and of the terms of one fit."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcat.errors import ConvergenceError, listed
from jaxcat.inference import submodels, testing
from jaxcat.inference.centring import centred_directions
from jaxcat.inference.fitted import Fitted, MissingHookError
from jaxcat.inference.hypotheses import independent_rows
from jaxcat.inference.nulls import IrregularError, Null, null_model, zero_null
from jaxcat.inference.results import TestResult, chi_square_test, result_table
from jaxcat.inference.smooths import smooth_test
from jaxcat.runtime.backend import Array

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
_COLUMNS = ("df_resid", "deviance", "loglik", "aic", "df", "statistic", "pvalue", "law", "note")
_UNFITTED = {"note": "a submodel could not be fitted"}


@dataclass(eq=False, repr=False)
class _Submodel(Fitted):
    """A submodel of the fit `whole`, whose dispersion it keeps."""

    whole: Fitted = field(kw_only=True)

    @property
    def _scale(self) -> float:
        return self.whole._scale

    @property
    def information(self) -> str:
        return self.whole.information

    @property
    def _dispersion_df(self) -> float | None:
        return self.whole._dispersion_df


def choose(fit: Fitted, test: str | None) -> tuple[str, float | None]:
    """The method that `test` names, and the degrees of freedom of the denominator if it is an F test."""
    fit._need_no_selection("A test")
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


def columns_of(test: TestResult) -> Row:
    """The entries that a test has in a row of a table."""
    return {"df": test.df, "statistic": test.statistic, "pvalue": test.pvalue, "law": test.law}


def _rescaled(test: TestResult, df_denom: float | None, factor: float = 1.0) -> TestResult:
    """A test over a dispersion, with its chi-square statistic times `factor` and referred to `df_denom`."""
    if test.df_denom is None:
        return test
    return chi_square_test(test.name, test.statistic * test.df * factor, test.df, df_denom)


def as_asked(found: TestResult, fit: Fitted, test: str | None) -> TestResult:
    """A test of `fit`, referred to the law that the name `test` asks for."""
    return found if fit._sandwich is not None else _rescaled(found, choose(fit, test)[1])


def figures(fit: Fitted, null: Null | None = None) -> Row:
    """The figures of the fit, or of its submodel under `null`; none if that cannot be fitted."""
    try:
        kernel = fit._optimum.loglik if null is None else null.optimum.loglik
    except ConvergenceError:
        return {}
    fewer: float = 0 if null is None else null.df
    if null is not None and fit._shrunken:
        optimum = submodels.with_information(null.optimum, fit._optimum.expected)
        fewer = fit.edf - Fitted(fit._problem, optimum, fit._title).edf
    loglik = fit.llf if null is None else fit._full_loglik(kernel)
    try:
        deviance = fit.deviance + 2 * (fit._optimum.loglik - kernel)
    except MissingHookError:
        deviance = np.nan
    aic = np.nan if fit._sampled else -2 * loglik + 2 * (fit.n_params - fewer)
    return {"df_resid": fit.df_resid + fewer, "deviance": deviance, "loglik": loglik, "aic": aic}


def _tested(null: Null, method: str, df_denom: float | None) -> Row:
    """The columns of a test. One that does not hold or cannot be had has a note in place of its p-value."""
    row: Row = {"df": null.df, "statistic": np.nan, "pvalue": np.nan, "law": ""}
    try:
        if (own := smooth_test(null)) is not None:
            return columns_of(own) | {"note": own.name}
        if method == "wald" and null.df:
            return columns_of(testing.wald_test(null))
        if method == "score" and null.df:
            return columns_of(_rescaled(testing.score_test(null), df_denom))
        test = _rescaled(testing.likelihood_ratio(null), df_denom)
        row["statistic"] = test.statistic
        null.require_identified()
        return columns_of(test)
    except IrregularError as error:
        return row | {"note": error.cause}
    except ConvergenceError:
        return row | _UNFITTED


def table_of(rows: Sequence[Row], labels: Iterable[Any], name: str) -> Any:
    """A table with the columns that some of the `rows` have. `name` heads their `labels`."""
    import pandas as pd

    keys = [key for key in _COLUMNS if any(key in row for row in rows)]
    columns = {key: [row.get(key, "" if key in ("law", "note") else np.nan) for row in rows] for key in keys}
    absent = [key for key in ("deviance", "loglik", "aic") if np.isnan(columns.get(key, np.nan)).all()]
    kept = {key: values for key, values in columns.items() if key not in absent}
    return result_table(kept, pd.Index(list(labels), name=name))


def between(fits: Sequence[Fitted], run: Callable[[Any, str, Any], TestResult], test: str | None) -> Any:
    """Each fit against the next smaller, by `run(larger, method, smaller)`, at the largest's dispersion."""
    order = sorted(range(len(fits)), key=lambda i: fits[i]._optimum.rank)
    top = fits[order[-1]]
    if len({fits[i]._sandwich is None for i in order[1:]}) > 1:
        raise ValueError("Only some of the larger fits are robust. Call robust() on all of them, or on none.")
    (method, df_denom), rows = choose(top, test), [figures(fits[order[0]])]
    for small, large in itertools.pairwise(fits[i] for i in order):
        found = run(large, method, small)
        if large._sandwich is None:
            found = _rescaled(found, df_denom, large.dispersion / top.dispersion)
        rows.append(figures(large) | columns_of(found))
    return table_of(rows, order, "model")


def _wald_step(fit: Fitted, before: Null, after: Null) -> Row:
    """Wald's test of what `before` adds to the hypothesis `after`: the difference of their statistics."""
    df, root = before.df - after.df, fit._root()
    try:
        before.require_regular("the Wald test")
        both, own = (
            testing.wald_statistic(fit, null.matrix, null.values, root) if null.df else 0.0
            for null in (before, after)
        )
    except IrregularError as error:
        return {"df": df, "statistic": np.nan, "pvalue": np.nan, "law": "", "note": error.cause}
    return columns_of(chi_square_test("Wald test", both - own, df, fit._wald_df))


def _step(fit: Fitted, before: Null, after: Null, method: str, df_denom: float | None) -> Row:
    """The test between two submodels of `fit`, at its dispersion. `after` is the larger."""
    df = before.df - after.df
    if method == "wald" and df:
        return _wald_step(fit, before, after)
    try:
        larger, maximum = _Submodel(fit._problem, after.optimum, fit._title, whole=fit), before.maximum
    except ConvergenceError:
        return {"df": df} | _UNFITTED
    both: Array = np.vstack([after.matrix, before.matrix])
    zeros = np.zeros(len(both))
    if df:
        both = independent_rows(*submodels.beyond_constraints(fit, both, zeros))[0]
    matrix = both[after.df : before.df]
    null = Null(larger, matrix, zeros[:df], known_maximum=maximum, known_identified=before.identified)
    return _tested(null, method, df_denom)


def in_sequence(fit: Fitted, test: str | None) -> Any:
    """The terms added one after another to the null model."""
    method, df_denom = choose(fit, "lr" if test is None else test)
    if method != "lr":
        raise ValueError("Terms in sequence have likelihood-ratio tests only. Use type=2, drop1 or jc.anova.")
    terms = submodels.slope_terms(fit)
    kept: list[int] = []
    before = null_model(fit)
    rows = [figures(fit, before)]
    for at in terms.values():
        kept += at
        matrix = submodels.keeping(fit, kept)
        after = before if len(matrix) == before.df else zero_null(fit, matrix)
        rows.append(figures(fit, after) | _step(fit, before, after, method, df_denom))
        before = after
    return table_of(rows, ["(null)", *terms], "term")


def _containing(fit: Fitted, term: str) -> list[str]:
    """The interactions that contain a term."""
    return [other for other in fit.terms if fit._parameters.contains(other, term)]


def _without(fit: Fitted, terms: Iterable[str], directions: Array | None = None) -> Null:
    """The hypothesis that `terms` have no effect. `directions` has a column for each parameter."""
    gone = {position for term in terms for position in fit._parameters.terms[term]}
    kept = [position for position in range(len(fit._optimum.theta)) if position not in gone]
    span = submodels.units(fit, kept) if directions is None else directions[:, kept]
    return zero_null(fit, submodels.zero_rows(fit, np.column_stack([span, *fit._parameters.constants])))


def after_others(fit: Fitted, test: str | None) -> Any:
    """Tests of type II: each term after all the others that do not contain it."""
    method, df_denom = choose(fit, test)
    terms, rows = submodels.slope_terms(fit), []
    for term in terms:
        containing = _containing(fit, term)
        smaller = _without(fit, [term, *containing])
        if containing:
            rows.append(_step(fit, smaller, _without(fit, containing), method, df_denom))
        else:
            rows.append(_tested(smaller, method, df_denom))
    return table_of(rows, terms, "term")


def after_all(fit: Fitted, test: str | None) -> Any:
    """Tests of type III: each term after all the others, with contrasts that sum to zero."""
    method, df_denom = choose(fit, test)
    terms = submodels.slope_terms(fit)
    directions = centred_directions(fit)
    nulls = (_without(fit, [term], directions if _containing(fit, term) else None) for term in terms)
    return table_of([_tested(null, method, df_denom) for null in nulls], terms, "term")


def without_each(fit: Fitted, terms: str | Sequence[str] | None, test: str | None) -> Any:
    """The fit against itself without one term at a time."""
    method, df_denom = choose(fit, test)
    if terms is None:
        terms = [term for term in submodels.slope_terms(fit) if not _containing(fit, term)]
    labels = [terms] if isinstance(terms, str) else list(terms)
    if unknown := [label for label in labels if label not in fit.terms]:
        raise ValueError(
            f"There is no term {listed(map(repr, unknown))}. The terms are {listed(fit.terms, 20)}."
        )
    rows = [figures(fit)]
    for label in labels:
        null = _without(fit, [label])
        row = figures(fit, null) if method == "lr" or not null.df else {}
        rows.append(row | _tested(null, method, df_denom))
    return table_of(rows, ["(none)", *labels], "dropped")
