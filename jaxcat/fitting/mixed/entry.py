"""Reading the data of a regression whose formulas have random terms."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jaxcat.errors import ConvergenceError
from jaxcat.fitting.categories.order import may_cross
from jaxcat.fitting.categories.pipeline import CategorySetup, category_columns, category_predictors
from jaxcat.fitting.mixed.fit import MixedFit
from jaxcat.fitting.mixed.fixed_part import CategoriesPart, FixedPart
from jaxcat.fitting.mixed.pipeline import MixedOptions, check_options, fit_mixed
from jaxcat.fitting.mixed.structure import Placed, split_predictors
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.pipeline import Options, Setup, read_rows
from jaxcat.frames.outcomes import prepare_categories
from jaxcat.frames.prepare import LABELS
from jaxcat.frames.weights import Weighting
from jaxcat.runtime.calls import REPLAY


def has_random_terms(predictors: Mapping[Any, Any]) -> bool:
    return bool(split_predictors(predictors)[1])


def _to_read(predictors: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[Placed]]:
    """What `prepare` takes: the fixed parts, the random terms' own designs, and the columns of labels."""
    fixed, placed = split_predictors(predictors)
    labels = tuple(dict.fromkeys(label.column for each in placed for label in each.term.grouping))
    return fixed | {each.key: each.term.effects for each in placed} | {LABELS: labels}, placed


def _check_curves(part: CategoriesPart) -> None:
    """Refuse cuts that the likelihood drives across each other. Only a fit without effects can stop them."""
    has_rows = getattr(REPLAY.get(), "solve", None) is None
    with suppress(ConvergenceError):
        if has_rows and may_cross(part.setup.layout, part.setup.prepared) and part.fit._optimum.on_edge:
            raise ValueError(
                "Some rows with their own slopes have nobody in a middle level, so the curves around it "
                "would cross. A model with random effects cannot keep them in order. Merge levels, give "
                'fewer terms a slope for each level, or use model="sequential".'
            )


def fit_with_effects(
    model: Declarations,
    sides: tuple[Any, Mapping[Any, Any], Any],
    weighting: Weighting,
    columns: Mapping[str, Any],
    options: Options,
    asked: MixedOptions,
    levels: Any,
    reference: Any,
) -> MixedFit:
    """`sides` are the response, the predictors and the frame."""
    check_options(model, weighting, options)
    response, predictors, frame = sides
    plain = replace(options, penalty=None, start=None, information="observed")
    part: FixedPart
    if model._is_categorical:
        columns = category_columns(model, columns, reference)
        predictors, nominal = category_predictors(model, predictors)
        predictors, placed = _to_read(predictors)
        ordered = model.support == "ordered"
        prepared, outcomes = prepare_categories(
            response, predictors, frame, weighting, columns, levels, ordered
        )
        view = prepared.without([each.key for each in placed])
        part = CategoriesPart(CategorySetup(model, view, outcomes, weighting, plain, nominal, reference))
        _check_curves(part)
    else:
        predictors, placed = _to_read(predictors)
        prepared = read_rows(response, predictors, frame, weighting, columns)
        part = FixedPart(Setup(model, prepared.without([each.key for each in placed]), weighting, plain))
    return fit_mixed(part, prepared, placed, options, asked)
