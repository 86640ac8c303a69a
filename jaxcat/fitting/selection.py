"""The terms that a formula may gain or lose: the table of `add1`, and `jc.stepwise`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxcat.errors import SILENCED, ConvergenceError, warn
from jaxcat.fitting.updating import Updating, main_key
from jaxcat.frames import editing
from jaxcat.frames.editing import Term
from jaxcat.inference import anova as tables
from jaxcat.inference.nulls import IrregularError
from jaxcat.inference.stepwise import Move, check_direction, cost_of_parameter, descend, with_progress
from jaxcat.runtime.backend import Array
from jaxcat.runtime.precision import float64

Scope = str | Sequence[str]


@contextmanager
def _quietly() -> Iterator[None]:
    """A model that is only tried gives no warnings."""
    silenced = SILENCED.set(True)
    try:
        yield
    finally:
        SILENCED.reset(silenced)


class _Neighbours:
    """The models that differ from `fit` only in the terms of its main formula, and use no further rows."""

    def __init__(self, fit: Any, rows: Array | None = None) -> None:
        fit._check_data()
        if fit.formula is None or fit._rows_given is None:
            raise ValueError("Terms can be added and dropped only in a fit that has a formula.")
        self.fit, self.recipe = fit, fit._recipe(fit._rows_given.kept if rows is None else rows)
        formula = self.recipe.arguments["formula"]
        self.formula = formula[main_key(formula)] if isinstance(formula, Mapping) else formula
        self.terms, self.has_intercept = editing.terms_of(self.formula)

    def read(self, scope: Scope) -> list[Term]:
        """The terms of a formula, or of a list of them. A dot stands for the fit's own."""
        text = scope if isinstance(scope, str) else " + ".join(scope) or "1"
        return editing.terms_of(editing.updated(self.formula, text))[0]

    def fitted(self, terms: Sequence[Term]) -> Any:
        formula = editing.joined(
            sorted(terms, key=lambda t: (editing.stands_alone(t), len(t.key))), self.has_intercept
        )
        return self.fit._updated(self.recipe, {"formula": f". ~ {formula}"}, named=False)


def _addable(terms: Sequence[Term], scope: Sequence[Term]) -> list[Term]:
    """The terms of `scope` that the model lacks, but no interaction before the terms that it contains."""
    lacking = [term for term in scope if term.key not in {own.key for own in terms}]
    return [term for term in lacking if not any(other.key < term.key for other in lacking)]


def _added_row(fit: Any, larger: Any, method: str, test: str | None) -> tables.Row:
    """The figures of `larger`, and its test against `fit` on the rows that both can use."""
    row = tables.figures(larger)
    if larger.nobs != fit.nobs:
        near = _Neighbours(fit, larger._rows_given.numbers)
        row = {"note": f"tested in the {larger.nobs:g} observations that are complete"}
        fit = near.fitted(near.terms)
    try:
        found = getattr(larger, f"{method}_test")(fit)
    except IrregularError as error:
        return row | {"note": error.cause}
    return row | tables.columns_of(tables.as_asked(found, larger, test))


def with_each(fit: Updating, scope: Scope, test: str | None) -> Any:
    """The fit against itself with one more term at a time."""
    near, method = _Neighbours(fit), tables.choose(fit, test)[0]
    if not (terms := _addable(near.terms, near.read(scope))):
        raise ValueError(f'The fit has every term of {scope!r} already. Name others, as in add1("z + x:z").')
    rows = [tables.figures(fit)]
    for term in terms:
        with _quietly():
            try:
                larger = near.fitted([*near.terms, term])
            except ConvergenceError:
                rows.append({"note": "the larger model could not be fitted"})
                continue
            if larger.nobs == fit.nobs and larger._optimum.rank == fit._optimum.rank:
                rows.append(tables.figures(larger) | {"df": 0})
            else:
                rows.append(_added_row(fit, larger, method, test))
    return tables.table_of(rows, ["(none)", *(term.text for term in terms)], "added")


class _Search:
    """The moves between the terms to `keep` and the `scope`. A model is the set of its terms' keys."""

    def __init__(
        self,
        fit: Any,
        scope: Scope | None,
        keep: Scope | None,
        criterion: str,
        direction: str,
        progress: bool | None,
    ) -> None:
        self.near = near = _Neighbours(fit)
        self.criterion, self.direction, self.progress = criterion, direction, progress
        wider, kept = near.read(scope or ()), near.read(keep or ())
        self.terms = {term.key: term for term in [*wider, *near.terms]} | {
            term.key: term for term in near.terms
        }
        self.start = frozenset(term.key for term in near.terms)
        if absent := [term.text for term in kept if term.key not in self.start]:
            raise ValueError(
                f"keep names {absent[0]!r}, which is no term of the fit. Add it with update first."
            )
        self.kept = {term.key for term in kept} | {
            term.key for term in near.terms if editing.stands_alone(term)
        }
        self.order = list(dict.fromkeys(term.key for term in [*near.terms, *wider]))
        self.figures = {self.start: self._figures(fit)}

    def terms_of(self, model: frozenset[Any]) -> list[Term]:
        return [self.terms[key] for key in self.order if key in model]

    @staticmethod
    def _figures(fit: Any) -> dict[str, Any]:
        return {"n_params": fit.n_params, "loglik": fit.llf, "aic": fit.aic, "bic": fit.bic}

    def _value(self, model: frozenset[Any], label: str) -> float:
        """The criterion of a model, or infinity if it cannot be fitted."""
        if model not in self.figures:
            try:
                with _quietly():
                    fit = self.near.fitted(self.terms_of(model))
            except ConvergenceError as error:
                warn(f"The search passed over the step {label!r}, whose model could not be fitted. {error}")
                self.figures[model] = {self.criterion: np.inf}
                return np.inf
            if fit.nobs != self.near.fit.nobs:
                raise ValueError(
                    f"The step {label!r} leaves {fit.nobs:g} of the {self.near.fit.nobs:g} observations, so "
                    "the criteria cannot be compared. Fit to the rows that are complete in all of the scope."
                )
            if fit._footing()[1] != self.near.fit._footing()[1]:
                raise ValueError(
                    f"The step {label!r} changes the fixed terms, and restricted likelihoods of different "
                    "ones cannot be compared. Search with reml=False, and update the result with reml=True."
                )
            self.figures[model] = self._figures(fit)
        return self.figures[model][self.criterion]

    def moves(self, model: frozenset[Any]) -> Iterator[Move[Any]]:
        terms, steps = self.terms_of(model), []
        if self.direction != "backward":
            steps += [("+", term) for term in _addable(terms, [self.terms[key] for key in self.order])]
        if self.direction != "forward":
            highest = [term for term in terms if not any(term.key < other for other in model)]
            steps += [("-", term) for term in highest if term.key not in self.kept]
        for sign, term in with_progress(steps, self.progress):
            other, label = model ^ {term.key}, f"{sign} {term.text}"
            if other or self.near.has_intercept:
                yield Move(label, other, self._value(other, label) - self.figures[model][self.criterion])


@float64()
def stepwise(
    fit: Any,
    scope: Scope | None = None,
    *,
    criterion: str = "aic",
    direction: str = "both",
    keep: Scope | None = None,
    progress: bool | None = None,
) -> Any:
    """Add or drop the one term that most improves AIC or BIC, until none does.

    An interaction enters only after the terms that it contains, and leaves before them. Every model has the
    rows and the options of `fit`, and its offsets and random effects. The tests and intervals of the result
    do not allow for the search.

    Parameters
    ----------
    fit : Fit
        Where the search starts. It may be any model with a formula, whose main formula is searched.
    scope : str or list of str, optional
        The terms that may be added, such as "x + z" or ".^2", in which the dot stands for the fit's terms.
        By default only the fit's own terms may come back.
    criterion : {"aic", "bic"}, default "aic"
        What is to be made small.
    direction : {"both", "forward", "backward"}, default "both"
        Whether terms are added, dropped, or both.
    keep : str or list of str, optional
        Terms of the fit that are never dropped.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on a terminal after two seconds.

    Returns
    -------
    Fit
        The last model. Its attribute `steps` is a frame with a row for each model on the way.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ 1", jc.datasets.cell_differentiation(), "poisson")
    >>> stepwise(fit, "tnf * ifn").steps["step"].tolist()
    ['start', '+ tnf', '+ ifn', '+ tnf:ifn']
    """
    import pandas as pd

    if not isinstance(fit, Updating):
        raise TypeError(f"stepwise starts from a fit, such as that of jc.glm, not a {type(fit).__name__}.")
    check_direction(direction)
    cost_of_parameter(criterion, fit.nobs)
    if np.isnan(getattr(fit, criterion)):
        raise ValueError(
            f"This fit has no likelihood, and so no {criterion.upper()}. Choose terms with drop1 and add1."
        )
    if direction == "forward" and scope is None:
        raise ValueError('A forward search needs the terms that it may add, as in scope="x + z".')
    search = _Search(fit, scope, keep, criterion, direction, progress)
    path = descend(search.start, search.moves)
    found = search.near.fitted(search.terms_of(path[-1].model))
    formulas = [editing.joined(search.terms_of(move.model), search.near.has_intercept) for move in path]
    rows = [{"step": move.label} | search.figures[move.model] for move in path]
    found.steps = pd.DataFrame(rows, pd.Index(formulas, name="model"))
    return found
