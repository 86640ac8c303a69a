"""From a regression of categories and its data to a fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.categories.law import CategoryLaw
from jaxcat.fitting.categories.layout import CategoryLayout
from jaxcat.fitting.categories.order import solve
from jaxcat.fitting.categories.ordinal_fit import OrdinalFit
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.pipeline import Options, split_predictors
from jaxcat.fitting.setup import user_start
from jaxcat.frames.outcomes import prepare_categories
from jaxcat.frames.weights import Weighting
from jaxcat.solve.firth import with_firth


def _predictors(model: Declarations, given: dict[Any, Any]) -> tuple[dict[str, Any], bool]:
    """The formulas or designs by the names that the layout knows, and whether every term is nominal."""
    predictors = {"mean" if key == model.main else key: value for key, value in given.items()}
    known = ("mean", "nominal", "scale") if model.support == "ordered" else ("mean",)
    if "mean" not in predictors or set(predictors) - set(known):
        raise ValueError(f"The predictors of this model are {listed(known)}, not {listed(predictors)}.")
    nominal = predictors.pop("nominal") if isinstance(predictors.get("nominal"), bool) else False
    return predictors, nominal


def _check_total(fit: CategoricalFit) -> None:
    """Refuse a row function whose probabilities do not add up to one."""
    totals = fit._chances().sum(axis=1)
    if (off := np.abs(totals - 1) > 1e-6).any():
        raise ValueError(
            f"The probabilities of the categories add up to {totals[off][0]:.6g}, not to 1. The row function "
            "must return the whole log-probability of its category."
        )


def fit_categories(
    model: Declarations,
    formula: Any,
    data: Any,
    weighting: Weighting,
    columns: Mapping[str, Any],
    options: Options,
    levels: Any,
    reference: Any,
) -> CategoricalFit:
    """`Regression.fit` for the supports "categories" and "ordered"."""
    ordered = model.support == "ordered"
    unused = {**columns, "reference": reference}
    del unused["offset" if ordered else "reference"]
    if given := [name for name, value in unused.items() if value is not None]:
        raise ValueError(
            f"A model of {'ordered' if ordered else 'unordered'} categories takes no {given[0]}=."
        )
    response, predictors, frame = split_predictors(model, formula, data)
    predictors, nominal = _predictors(model, predictors)
    offset = {"offset": columns["offset"]} if ordered else {}
    prepared, outcomes = prepare_categories(response, predictors, frame, weighting, offset, levels, ordered)
    if reference is not None and reference not in outcomes.levels:
        raise ValueError(
            f"The reference {reference!r} does not occur in {prepared.response.name!r}. Choose one of "
            f"{listed(map(repr, outcomes.levels))}."
        )

    model = model if model.link is None else replace(model, link=model.link.frozen())
    position = 0 if reference is None else outcomes.levels.index(reference)
    law = CategoryLaw.of(model, len(outcomes.levels), "scale" in predictors, position)
    freed = tuple(prepared.designs["mean"].without_intercept().terms) if nominal else ()
    layout = CategoryLayout(model, law, outcomes.levels, freed)
    problem, _ = layout.problem(
        prepared,
        outcomes,
        options.penalty,
        information=options.information or model.information,
        optimizer=options.optimizer,
        max_iter=options.max_iter,
    )
    if options.start is not None:
        problem = replace(problem, start=user_start(options.start, problem.start, problem.names))
    problem, optimum, origin = solve(
        layout, prepared, outcomes, with_firth(problem) if options.firth else problem
    )

    title = f"{model.title} of {prepared.response.name}"
    kind = OrdinalFit if ordered else CategoricalFit
    fit = kind(problem, optimum, title, prepared, _layout=layout, _outcomes=outcomes, _origin=origin)
    if not model.pure:
        _check_total(fit)
    fit = fit._design_based() if weighting.sampling else fit
    fit._announce()
    return fit
