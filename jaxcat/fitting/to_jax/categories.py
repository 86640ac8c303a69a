"""A multinomial or ordinal fit as functions of dense designs."""

import functools
from typing import Any

import numpy as np

from jaxcat.engine.constraints import ordered
from jaxcat.fitting.categories.layout import CategoryLayout
from jaxcat.fitting.categories.traced import category_codes, whole_rows
from jaxcat.fitting.to_jax.model import JaxModel
from jaxcat.fitting.to_jax.regression import (
    Coefficients,
    Designs,
    Layout,
    Shared,
    of_layout,
    rows_of,
    shapes_of,
)


def _multinomial(designs: Designs, cuts: int) -> dict[str, Coefficients]:
    index = np.arange(cuts * len(designs["mean"].names)).reshape(cuts, -1).T
    return {"beta": Coefficients("mean", index, lambda designs: [designs["mean"]])}


def _ordinal(layout: CategoryLayout, designs: Designs, cuts: int) -> dict[str, Coefficients]:
    """The coefficients that follow the thresholds, in the order of the layout."""
    parts = {
        "nominal": lambda designs: layout.split(designs)[0],
        "beta": lambda designs: [layout.split(designs)[1]],
        "scale": lambda designs: [designs["scale"].without_intercept()] if "scale" in designs else [],
    }
    found, first = {}, layout.n_thresholds
    for name, part in parts.items():
        if own := part(designs):
            shape = (sum(len(design.names) for design in own), *[cuts] * (name == "nominal"))
            index = first + np.arange(np.prod(shape)).reshape(shape)
            found[name], first = (
                Coefficients("mean" if name == "beta" else name, index, part),
                first + index.size,
            )
    return found


def of_categories(fit: Any) -> JaxModel:
    """A matrix of counts becomes a row for each cell that is not zero, with its count as the weight."""
    rows_of(fit)
    layout, outcomes, designs = fit._layout, fit._outcomes, fit._prepared.designs
    law, cuts, thresholds = layout.law, len(layout.levels) - 1, {}
    coefficients = _ordinal(layout, designs, cuts) if law.ordered else _multinomial(designs, cuts)
    if law.ordered:  # with slopes of their own, the cuts need not be in order where the covariates are zero
        start = np.arange(float(layout.n_thresholds))
        in_order = law.picks and "nominal" not in coefficients and layout.structure is None
        thresholds = {"thresholds": Shared(np.arange(len(start)), ordered(start) if in_order else start)}
    own = Layout(
        coefficients,
        thresholds,
        shapes_of(fit, layout.model, [*coefficients, *thresholds]),
        lambda designs: layout.parameters(designs).terms,
        whole_rows(layout.model, law),
        layout.offset_loading(law.slots),
        functools.partial(category_codes, categories=cuts + 1),
    )
    return of_layout(fit, own, {"y": outcomes.y}, outcomes.weights, outcomes.origin)
