"""The methods of a `Fit` that give its formula, and fit it again with changes or under constraints."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from jaxcat.errors import ConvergenceError, listed
from jaxcat.frames import editing
from jaxcat.frames.formula import split_formula
from jaxcat.inference import submodels
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import restriction, written
from jaxcat.inference.nulls import Equations, Null
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import INHERITED, Call


class Recipe(NamedTuple):
    """`function(**arguments)` gives a fit, if its formulas find these `variables` of the caller's.

    `robust` has the arguments of `Fit.robust`, with codes for the labels of the fit's rows.
    """

    function: Callable[..., Any]
    arguments: dict[str, Any]
    variables: Mapping[str, Any] = {}
    robust: dict[str, Any] | None = None


def _is_formula(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Mapping) and any(map(_is_formula, value.values())))


def _each(formula: Any, change: Callable[[str], str]) -> Any:
    """A formula, or a dict of formulas and designs, with `change` made in each formula."""
    if isinstance(formula, Mapping):
        return {key: change(part) if isinstance(part, str) else part for key, part in formula.items()}
    return change(formula)


def main_key(formulas: Mapping[Any, Any]) -> Any:
    """The key of the first formula that names the response."""
    return next(key for key, text in formulas.items() if isinstance(text, str) and split_formula(text)[0])


def _merged(old: Any, new: Any) -> Any:
    """The first argument of a regression, given the `old` one and the change to it."""
    if not _is_formula(new):
        raise TypeError(f'update takes a formula such as ". ~ . - x", and options by name, not {new!r}.')
    if not _is_formula(old):
        raise ValueError("This fit has no formula to change. Fit it again with other arrays.")
    if isinstance(old, str) and isinstance(new, str):
        return editing.updated(old, new)
    if isinstance(old, str):
        raise TypeError('This fit has one formula. Change a further one by its name, as in zero="~ . + x".')
    merged = dict(old)
    for key, text in (new if isinstance(new, Mapping) else {main_key(old): new}).items():
        before = old[key] if isinstance(old.get(key), str) else "~ 1"
        merged[key] = editing.updated(before, text) if isinstance(text, str) else text
    return {key: part for key, part in merged.items() if part is not None}


def _further_formula(name: str, old: Any, new: str) -> str:
    """The formula `new` for the argument `name`, in which a dot stands for the terms of the `old` one."""
    if not editing.has_dot(new):
        return editing.updated("~ 1", new)
    if isinstance(old, str) and not editing.has_dot(old):
        return editing.updated(old, new)
    if old is None and editing.terms_of(formula := editing.updated("~ 1", new))[0]:
        return formula
    raise ValueError(
        f"In update, the dot in {name}={new!r} stands for the terms of the fit's own {name}=, which names "
        f'none. Write the terms out, as in {name}="~ x + z".'
    )


def _called(recipe: Recipe, arguments: dict[str, Any], changes: Mapping[str, Any]) -> Any:
    """Make the call. Its formulas keep the caller's old variables, but for those that the `changes` name."""
    names = set(re.findall(r"\w+", " ".join(str(x) for x in changes.values() if _is_formula(x))))
    inherited = INHERITED.set({name: x for name, x in recipe.variables.items() if name not in names})
    try:
        if "start" in arguments and "start" not in changes:
            try:
                return recipe.function(**arguments)
            except (ValueError, ConvergenceError):  # the old starting values do not suit the new model
                del arguments["start"]
        return recipe.function(**arguments)
    finally:
        INHERITED.reset(inherited)


class Updating(Fitted):
    """The call behind a fit. One with `_constraints` is the fit `_unconstrained` under these equations."""

    _made_by: Call | None
    _stored_recipe: ClassVar[Callable[..., Recipe]]  # `jaxcat.storing` supplies it
    _robust_options: dict[str, Any] | None = None
    _constraints: Equations | None = None
    _unconstrained: Any = None

    def _copy(self) -> Self:
        """A copy that has forgotten all that was computed from the optimum and the covariance."""
        fit = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(fit, name)
        return fit

    @property
    def _arguments(self) -> Mapping[str, Any]:
        """The arguments of the call that made the fit, as they were given."""
        call = (self._unconstrained or self)._made_by
        return {} if call is None else call.arguments

    @property
    def formula(self) -> Any:
        """The formula of the fit, or a dict if it was given several. It is None for a fit of arrays.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.glm("count ~ tnf", jc.datasets.cell_differentiation(), "poisson").formula
        'count ~ tnf'
        """
        formula = self._arguments.get("formula", self._arguments.get("predictors"))
        return copy.copy(formula) if _is_formula(formula) else None

    def _further_formulas(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        """Those of the `arguments` that are the formula of a predictor, as `zero` is."""
        predictors = {} if self._prepared is None else self._prepared._predictors
        return {name: x for name, x in arguments.items() if isinstance(x, str) and name in predictors}

    def _without_constraints(self) -> Any:
        """The fit before `constrained`, with the kind of covariance that this one has."""
        whole = self._unconstrained._copy()
        whole._sandwich, whole._cluster_names = self._sandwich, getattr(self, "_cluster_names", ())
        return whole

    def _recipe(self, rows: Array | None = None) -> Recipe:
        """The call that gives this fit, less its constraints. It may be held to some `rows`."""
        if self._unconstrained is not None:
            return self._without_constraints()._recipe(rows)
        recipe = self._stored_recipe(rows)
        if self._prepared is None:
            return recipe
        arguments, others = recipe.arguments, self._prepared.inputs.others
        names = [*self._further_formulas(arguments), *["formula"] * _is_formula(arguments.get("formula"))]
        full = {
            name: _each(arguments[name], lambda text: editing.written_out(text, others)) for name in names
        }
        return recipe._replace(arguments=arguments | full)

    def _updated(self, recipe: Recipe, changes: Mapping[str, Any], named: bool = True) -> Any:
        """The fit of `recipe` with `changes`. The variables in those are the caller's new ones if `named`."""
        arguments = dict(recipe.arguments)
        known = inspect.signature(recipe.function).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
        for name, value in changes.items():
            if name not in known and not takes_any:
                options = listed((name for name in known if name != "self"), 30)
                raise TypeError(f"The call that made this fit has no option {name!r}. It has {options}.")
            if name == "formula":
                value = _merged(arguments.get("formula"), value)
            elif isinstance(value, str) and value.lstrip(". ").startswith("~"):
                value = _further_formula(name, arguments.get(name), value)
            arguments[name] = value
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if "start" not in changes and not hasattr(arguments.get("start"), "keys"):
            keeps_parameters = not any(map(_is_formula, changes.values()))
            arguments = {name: x for name, x in arguments.items() if name != "start" or keeps_parameters}
        fit = _called(recipe, arguments, changes if named else {})
        if self._constraints is not None:
            fit = fit._under(Null(fit, self._constraints_in(fit), self._constraints.values))
        return fit if self._robust_options is None else self._robust_too(fit, recipe, "data" in changes)

    def _constraints_in(self, other: Fitted) -> Array:
        """The matrix of the constraints, for the parameters of the same names in an `other` fit."""
        assert self._constraints is not None
        matrix, names = self._constraints.matrix, list(other._problem.names)
        moved = np.zeros((len(matrix), len(names)))
        for j in np.flatnonzero(matrix.any(axis=0)):
            name = self._problem.names[int(j)]
            if name not in names or other._optimum.aliased[names.index(name)]:
                raise ValueError(
                    f"The constraints name {name!r}, which the new model lacks. Update the fit as it was "
                    "before constrained()."
                )
            moved[:, names.index(name)] = matrix[:, j]
        return moved

    def _robust_too(self, fit: Any, recipe: Recipe, has_new_data: bool) -> Any:
        """The new `fit` with the covariance that `robust` gave this one."""
        options = self._robust_options
        assert options is not None
        if "cluster" in options:
            return fit.robust(**options)
        old, new = self._rows_given, fit._rows_given
        has_new_rows = old is not None and not np.isin(new.numbers, old.numbers).all()
        if has_new_data or has_new_rows or recipe.robust is None:
            raise ValueError(
                "The new fit has rows whose clusters or strata are not known, since they were not given as "
                "columns of the data. Update the fit as it was before robust(), and call robust() on that."
            )
        return fit.robust(**recipe.robust | {"cluster": dict(enumerate(recipe.robust["cluster"])) or None})

    def update(self, formula: Any = None, **options: Any) -> Any:
        """Fit the model again, with another formula or other options.

        All else stays: the data as they were, every option of the call, and what `robust` and `constrained`
        added. The new fit uses all rows that are complete in its own variables.

        Parameters
        ----------
        formula : str or dict, optional
            A dot stands for that side of the old formula, as in ". ~ . - x + z". For a model with a dict of
            formulas, text changes the one that has the response, and a dict changes those that it names.
        **options
            Any argument of the call that made the fit, such as `data`, `family` or `weights`. None restores
            the default. A further formula may have a dot too, as in `zero="~ . + z"`.

        Returns
        -------
        Fit
            The new fit.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf * ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.update(". ~ . - tnf:ifn", family="quasipoisson").formula
        'count ~ tnf + ifn'
        """
        return self._updated(self._recipe(), options if formula is None else {"formula": formula, **options})

    def _restriction(self, hypothesis: Any) -> tuple[Array, Array]:
        return restriction(self, hypothesis)

    def _under(self, null: Null) -> Self:
        """This fit under a hypothesis that adds to its constraints."""
        if not null.is_regular:
            raise ValueError(
                "The constraints put a parameter at an end of its range, or leave one without effect. Fit "
                "that simpler model itself."
            )
        fit, whole = self._copy(), self._unconstrained or self
        fit._optimum = submodels.with_information(null.whole_optimum(), self._optimum.expected)
        parts = [*filter(None, [self._constraints]), Equations(null.matrix, null.values)]
        matrix, values = np.vstack([p.matrix for p in parts]), np.hstack([p.values for p in parts])
        # No recorded call gives this fit, so nothing that makes one again can lose the constraints.
        fit._constraints, fit._unconstrained, fit._made_by = Equations(matrix, values), whole, None
        fit._title = f"{whole._title}, with {fit._constraint_text}"
        fit._announce()
        return fit

    @property
    def _constraint_text(self) -> str:
        equations = () if self._constraints is None else zip(*self._constraints, strict=True)
        return listed((f"{written(row, 0, self._problem.names)} = {value:g}" for row, value in equations), 4)

    def constrained(self, constraints: Any) -> Self:
        """Fit the model under linear constraints on its parameters.

        The result has all parameters, with the standard errors that hold under the constraints. One that
        they fix has none. Its df, AIC and tests count only the parameters that are still free.

        Parameters
        ----------
        constraints : str, list of str or tuple
            Equations such as "x1 = x2, x3 = 0.5", or a pair `(C, xi)` for `C b = xi`.

        Returns
        -------
        Fit
            A fit of the same kind, which `lr_test` and `jc.anova` take as the smaller one.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.constrained("tnf = ifn").n_params
        2
        """
        self._check_data()
        self._need_no_selection("A fit under constraints")
        if isinstance(constraints, Fitted):
            raise TypeError('constrained takes equations such as "x1 = x2", and no fit.')
        return self._under(Null(self, *submodels.beyond_constraints(self, *self._restriction(constraints))))

    def _is_fixed(self, contrasts: Array) -> Array:
        """Which rows of `contrasts @ theta` the constraints fix."""
        if self._constraints is None:
            return np.zeros(len(contrasts), bool)
        return submodels.is_fixed(self, contrasts)

    @cached_property
    def _reported(self) -> tuple[np.ndarray, np.ndarray]:
        values, regular = super()._reported
        if self._constraints is None:
            return values, regular
        return values, regular & ~self._is_fixed(np.eye(len(values)))
