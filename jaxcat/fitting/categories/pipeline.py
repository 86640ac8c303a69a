"""From a regression of categories and its data to a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import listed
from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.categories.law import CategoryLaw
from jaxcat.fitting.categories.layout import CategoryLayout
from jaxcat.fitting.categories.order import may_cross, solve
from jaxcat.fitting.categories.ordinal_fit import OrdinalFit
from jaxcat.fitting.eliminated import fit_class
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.pipeline import Options
from jaxcat.fitting.setup import user_start
from jaxcat.fitting.smooths import with_smooths
from jaxcat.frames.columns import Column
from jaxcat.frames.outcomes import Outcomes, prepare_categories
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.weights import Weighting
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum, Problem
from jaxcat.solve.firth import with_firth
from jaxcat.solve.smoothness import smoothed

ONLY_FOR_CATEGORIES = 'levels= and reference= are for support="categories" or "ordered".'


def category_predictors(model: Declarations, given: Mapping[Any, Any]) -> tuple[dict[str, Any], bool]:
    """The formulas or designs by the names that the layout knows, and whether every term is nominal."""
    predictors = {"mean" if key == model.main else key: value for key, value in given.items()}
    known = ("mean", "nominal", "scale") if model.support == "ordered" else ("mean",)
    if "mean" not in predictors or set(predictors) - set(known):
        raise ValueError(f"The predictors of this model are {listed(known)}, not {listed(predictors)}.")
    nominal = predictors.pop("nominal") if isinstance(predictors.get("nominal"), bool) else False
    return predictors, nominal


def check_total(fit: CategoricalFit) -> None:
    """Refuse a row function whose probabilities do not add up to one."""
    totals = fit._chances().sum(axis=1)
    if (off := np.abs(totals - 1) > 1e-6).any():
        raise ValueError(
            f"The probabilities of the categories add up to {totals[off][0]:.6g}, not to 1. The row function "
            "must return the whole log-probability of its category."
        )


def category_columns(model: Declarations, columns: Mapping[str, Any], reference: Any) -> dict[str, Any]:
    """Those of the `columns` that the model takes. Any other that is given is refused."""
    ordered, unused = model.support == "ordered", {**columns, "reference": reference}
    del unused["offset" if ordered else "reference"]
    if given := [name for name, value in unused.items() if value is not None]:
        raise ValueError(
            f"A model of {'ordered' if ordered else 'unordered'} categories takes no {given[0]}=."
        )
    return {"offset": columns["offset"]} if ordered else {}


@dataclass(frozen=True, eq=False)
class CategorySetup:
    """What `Setup` is for other regressions. With `nominal`, every term has a slope for each cut."""

    model: Declarations
    prepared: Prepared
    outcomes: Outcomes
    weighting: Weighting
    options: Options
    nominal: bool = False
    reference: Any = None

    @cached_property
    def layout(self) -> CategoryLayout:
        model, designs, levels = self.model, self.prepared.designs, self.outcomes.levels
        if self.reference is not None and self.reference not in levels:
            raise ValueError(
                f"The reference {self.reference!r} does not occur in {self.prepared.response.name!r}. Choose "
                f"one of {listed(map(repr, levels))}."
            )
        model = model if model.link is None else replace(model, link=model.link.frozen())
        position = model.reference if self.reference is None else levels.index(self.reference)
        law = CategoryLaw.of(model, len(levels), "scale" in designs, position)
        freed = tuple(designs["mean"].without_intercept().terms) if self.nominal else ()
        return CategoryLayout(model, law, levels, freed)

    @property
    def description(self) -> str:
        return f"{len(self.outcomes.levels)} levels"

    @property
    def title(self) -> str:
        return f"{self.model.title} of {self.prepared.response.name}"

    def problem(self) -> Problem:
        options = self.options
        problem, _ = self.layout.problem(
            self.prepared,
            self.outcomes,
            options.penalty,
            information=options.information or self.model.information,
            optimizer=options.optimizer,
            max_iter=options.max_iter,
        )
        if options.start is not None:
            problem = replace(problem, start=user_start(options.start, problem.start, problem.parameters))
        return with_firth(problem) if options.firth else problem

    def start_for(self, likelihood: RegressionLikelihood) -> Array:
        """The starting values of the same rows with another response."""
        weights = None if likelihood.weights is None else np.asarray(likelihood.weights)
        outcomes = replace(self.outcomes, y=likelihood.data["y"], weights=weights)
        return self.layout.problem(self.prepared, outcomes)[0].start

    def require_plain_rows(self, where: str) -> None:
        """Refuse what needs all responses of a covariate pattern at once."""
        if self.outcomes.origin is not None:
            raise ValueError(f"{where} takes no matrix of counts. Give a row for each level, with weights=.")
        if may_cross(self.layout, self.prepared):
            raise ValueError(
                f"{where} cannot keep cumulative curves with slopes of their own from crossing. Leave out "
                "the nominal terms, or fit one response in memory."
            )

    def likelihood_of(self, rows: Prepared) -> RegressionLikelihood:
        """The likelihood of a stream's batch. That has codes in place of text or declared levels."""
        own, column = self.prepared.response, rows.response.columns[0]
        is_coded = own.declared or not own.is_numeric
        column = Column(column.values, None, own.categories()[1]) if is_coded else column.coded()
        weights = self.weighting.checked(rows.weights)
        outcomes = replace(self.outcomes, y=column.codes_in(self.outcomes.levels), weights=weights)
        return self.layout.likelihood(rows, outcomes)[0]

    def fit_of(
        self, problem: Problem, optimum: Optimum, kind: Any = None, origin: Array | None = None
    ) -> Any:
        """The fit of a solved problem."""
        kind = kind or (OrdinalFit if self.layout.law.ordered else CategoricalFit)
        return with_smooths(fit_class(kind, optimum), problem)(
            problem,
            optimum,
            self.title,
            self.prepared,
            _layout=self.layout,
            _outcomes=self.outcomes,
            _origin=origin,
        )

    def solved(self) -> CategoricalFit:
        solving = partial(solve, self.layout, self.prepared, self.outcomes)
        problem, optimum, origin = solving(smoothed(self.problem(), lambda problem: solving(problem)[1]))
        fit = self.fit_of(problem, optimum, origin=origin)
        if not self.model.pure:
            check_total(fit)
        return fit._design_based() if self.weighting.sampling else fit

    def fit(self) -> CategoricalFit:
        """Solve, and say what is not ordinary about the maximum."""
        fit = self.solved()
        fit._announce()
        return fit


def set_up_categories(
    model: Declarations,
    response: Any,
    predictors: Mapping[Any, Any],
    frame: Any,
    weighting: Weighting,
    columns: Mapping[str, Any],
    options: Options,
    levels: Any = None,
    reference: Any = None,
) -> CategorySetup:
    """Read the data of a model whose support is "categories" or "ordered"."""
    columns, ordered = category_columns(model, columns, reference), model.support == "ordered"
    predictors, nominal = category_predictors(model, predictors)
    prepared, outcomes = prepare_categories(response, predictors, frame, weighting, columns, levels, ordered)
    return CategorySetup(model, prepared, outcomes, weighting, options, nominal, reference)
