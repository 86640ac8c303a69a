"""`absorb=`: the way from a call to a fit whose factors have effects but no parameters."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.engine.absorbed import Absorbed
from jaxcat.engine.design import Loading, own_slots, shared_slots
from jaxcat.engine.factors import Factors
from jaxcat.fitting.absorbed_fit import AbsorbedFit, Absorption, factors_of, slopes_only
from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.categories.ordinal_fit import OrdinalFit
from jaxcat.fitting.categories.pipeline import CategorySetup, category_columns, category_predictors
from jaxcat.fitting.eliminated import extended
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.fit import RegressionFit
from jaxcat.fitting.regression.pipeline import Options, Setup, read_rows
from jaxcat.frames.absorbed import ABSORBED, absorbed_terms
from jaxcat.frames.outcomes import prepare_categories
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.weights import Weighting
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum, Problem
from jaxcat.solve.large_factor import constant_directions
from jaxcat.solve.profile import Profile

_MOST_NUMBERS = 500_000_000


def _check_size(factors: Factors, size: int, n: int) -> None:
    numbers = factors.size * (size + 1) + n * factors.depth**2 * len(factors)
    if numbers > _MOST_NUMBERS:
        raise ValueError(
            f"The information of {factors.size:,} absorbed effects and {size:,} parameters would take "
            f"{8e-9 * numbers:,.1f} GB, and the limit is {8e-9 * _MOST_NUMBERS:.0f} GB. Use fewer "
            "columns or levels."
        )


def _profiled(
    problem: Problem, absorption: Absorption, loading: Loading, level: Array, anchored: bool
) -> Problem:
    """`problem`, with the absorbed effects entering by `loading` and starting at `level`."""
    rows: Any = problem.objective.likelihood
    factors = factors_of(absorption.prepared.designs, len(loading))
    factors = factors if absorption.origin is None else factors.take(absorption.origin)
    _check_size(factors, rows.size, rows.n_rows)
    constants = constant_directions(rows, problem.parameters, loading) if anchored else None
    profile = Profile(
        Absorbed(rows.chunk(np.arange(rows.n_rows)) if rows.on_device else rows, factors, loading),
        level,
        constants,
    )
    return replace(problem, objective=replace(problem.objective, likelihood=profile), barrier=None)


def _visible(absorption: Absorption) -> Prepared:
    """The prepared rows as the model's own set-up is to see them."""
    prepared = copy.copy(absorption.prepared)
    prepared.designs = slopes_only(prepared.designs, absorption.key)
    return prepared


def _adopted(fit: Any, absorption: Absorption) -> Any:
    fit._prepared, fit._absorption = absorption.prepared, absorption
    return fit


class _AbsorbedSetup(Setup):
    def __init__(
        self, model: Declarations, absorption: Absorption, weighting: Weighting, options: Options
    ) -> None:
        self.absorption = absorption
        super().__init__(model, _visible(absorption), weighting, options)

    def _starting_designs(self) -> dict[Any, Any]:
        """The effects bring the first predictor to its level, so its coefficients start at zero."""
        return super()._starting_designs() | {self.signature.predictors[0][0]: None}

    def problem(self) -> Problem:
        return _profiled(super().problem(), self.absorption, own_slots([0]), self._near[:1], False)

    def fit_of(self, problem: Problem, optimum: Optimum, kind: Any = RegressionFit) -> Any:
        return _adopted(super().fit_of(problem, optimum, extended(AbsorbedFit, kind)), self.absorption)


class _AbsorbedCategories(CategorySetup):
    absorption: Absorption

    def problem(self) -> Problem:
        problem, law = super().problem(), self.layout.law
        if law.ordered:
            loading = shared_slots(range(law.slots - law.scaled), -1.0)
            level: Array = np.array([np.mean(self.prepared.columns.get("offset", 0.0))])
        else:
            shapes = problem.start[list(problem.objective.likelihood.shapes)]  # type: ignore[attr-defined]
            loading, level = (
                own_slots(range(law.slots)),
                self.layout._null_cuts(self.outcomes.totals(), shapes),
            )
        return _profiled(problem, self.absorption, loading, level, law.ordered)

    def fit_of(
        self, problem: Problem, optimum: Optimum, kind: Any = None, origin: Array | None = None
    ) -> Any:
        kind = extended(AbsorbedFit, OrdinalFit if self.layout.law.ordered else CategoricalFit)
        return _adopted(super().fit_of(problem, optimum, kind, origin), self.absorption)


def fit_absorbed(
    model: Declarations,
    sides: tuple[Any, Mapping[Any, Any], Any],
    absorb: Any,
    allow_bias: bool,
    weighting: Weighting,
    columns: Mapping[str, Any],
    options: Options,
    levels: Any,
    reference: Any,
) -> Any:
    """Fit `model` to the `sides` of `split_predictors`, with the factors `absorb` in its first predictor."""
    if options.firth or options.optimizer != "newton":
        raise ValueError(
            f"{'firth=True' if options.firth else 'optimizer='} does not go with absorb=, whose effects "
            "have a solver of their own. Leave it out, or put the factors in the formula."
        )
    response, predictors, frame = sides
    terms, frame = absorbed_terms(absorb, frame)
    if not model._is_categorical:
        first = next(iter(predictors))
        prepared = read_rows(response, {**predictors, ABSORBED: terms}, frame, weighting, columns)
        absorption = Absorption(prepared, first[0] if isinstance(first, tuple) else first, allow_bias)
        return _AbsorbedSetup(model, absorption, weighting, options).fit()
    columns, ordered = category_columns(model, columns, reference), model.support == "ordered"
    predictors, nominal = category_predictors(model, predictors)
    prepared, outcomes = prepare_categories(
        response, {**predictors, ABSORBED: terms}, frame, weighting, columns, levels, ordered
    )
    absorption = Absorption(prepared, "mean", allow_bias, outcomes.origin)
    setup = _AbsorbedCategories(model, _visible(absorption), outcomes, weighting, options, nominal, reference)
    vars(setup)["absorption"] = absorption
    return setup.fit()
