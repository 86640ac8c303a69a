"""`jc.multinomial` and `jc.ordinal`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jaxcat.errors import listed
from jaxcat.fitting.setup import split_call, user_start
from jaxcat.frames.outcomes import Outcomes, prepare_categories
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.weights import Weighting
from jaxcat.links import LINKS, Link, as_link
from jaxcat.models.categorical.fit import CategoricalFit
from jaxcat.models.categorical.layout import Layout
from jaxcat.models.categorical.likelihood import ORDINAL_MODELS, Multinomial
from jaxcat.models.categorical.order import solve
from jaxcat.models.categorical.ordinal_fit import OrdinalFit
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64
from jaxcat.solve.firth import with_firth


def _fit(
    kind: type[CategoricalFit],
    title: str,
    layout: Layout,
    prepared: Prepared,
    outcomes: Outcomes,
    weighting: Weighting,
    firth: bool,
    start: Any,
    **settings: Any,
) -> Any:
    problem, _ = layout.problem(prepared, outcomes, **settings)
    if start is not None:
        problem = replace(problem, start=user_start(start, problem.start, problem.names))
    problem, optimum, origin = solve(layout, prepared, outcomes, with_firth(problem) if firth else problem)
    fit = kind(
        problem,
        optimum,
        title,
        prepared,
        _layout=layout,
        _outcomes=outcomes,
        _origin=origin,
    )
    fit = fit._design_based() if weighting.sampling else fit
    fit._announce()
    return fit


def multinomial(
    formula: Any,
    data: Any = None,
    *,
    reference: Any = None,
    levels: Sequence[Any] | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    penalty: Callable[[Array], Array] | None = None,
    firth: bool = False,
    information: str = "observed",
    optimizer: Any = "newton",
    start: Any = None,
    max_iter: int = 300,
) -> CategoricalFit:
    """Fit `log(p_r / p_reference) = x'beta_r` to `(formula, frame)`, or to `(y, X)` with `X` used as given.

    The response is one column of categories, or several columns of counts as in `"a + b + c ~ x"`.
    `levels` gives their order, and the `reference` is the first unless it is named. `weights` are
    frequencies, and `sampling_weights` a survey's. `penalty` is a function of the vector of `params`, and
    `firth` the Jeffreys penalty.

    >>> import jaxcat as jc
    >>> fit = multinomial("size ~ carrier", jc.datasets.tonsils(), weights="count")
    >>> round(float(fit.params["enlarged:Intercept"]), 4)  # log(560 / 497)
    0.1193
    """
    response, predictors, frame = split_call(formula, data)
    weighting = Weighting.of(weights, sampling_weights)
    prepared, outcomes = prepare_categories(
        response, {"mean": predictors}, frame, weighting, {}, levels, False
    )
    if reference is not None and reference not in outcomes.levels:
        raise ValueError(
            f"The reference {reference!r} does not occur in {prepared.response.name!r}. Choose one of "
            f"{listed(map(repr, outcomes.levels))}."
        )
    position = 0 if reference is None else outcomes.levels.index(reference)
    layout = Layout(Multinomial(len(outcomes.levels), reference=position), outcomes.levels)
    title = f"Multinomial logit model of {prepared.response.name}"
    settings = {"penalty": penalty, "information": information, "optimizer": optimizer, "max_iter": max_iter}
    with float64():
        return _fit(CategoricalFit, title, layout, prepared, outcomes, weighting, firth, start, **settings)


def ordinal(
    formula: Any,
    data: Any = None,
    model: str = "cumulative",
    link: str | Link | Callable[..., Array] = "logit",
    *,
    levels: Sequence[Any] | None = None,
    nominal: Any = None,
    scale: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    penalty: Callable[[Array], Array] | None = None,
    firth: bool = False,
    information: str = "observed",
    optimizer: Any = "newton",
    start: Any = None,
    max_iter: int = 300,
) -> OrdinalFit:
    """Fit a model for ordered categories to `(formula, frame)`, or to `(y, X)` with no constant in `X`.

    With `cut_r = (theta_r - x'beta - z'beta_r - offset) / exp(s'gamma)`, the `model` is one of

    - "cumulative": `P(Y <= r) = F(cut_r)`,
    - "sequential": `P(Y = r | Y >= r) = F(cut_r)`,
    - "adjacent": `log(p_r / p_{r+1}) = cut_r`,

    where `F` is the `link`. So a positive slope favours the higher levels. `nominal` is a formula or design
    for `z`, or True to give every term a slope for each cut; `scale` is one for `s`. The response is one
    column or several columns of counts. Text needs `levels`, from lowest to highest. `weights` are
    frequencies, and `sampling_weights` a survey's. `penalty` is a function of the vector of `params`, and
    `firth` the Jeffreys penalty.

    >>> import jaxcat as jc
    >>> fit = ordinal("size ~ 1", jc.datasets.tonsils(), weights="count")
    >>> round(float(fit.params["not_enlarged|enlarged"]), 4)  # log(516 / 882)
    -0.5361
    """
    if model not in ORDINAL_MODELS:
        raise ValueError(
            f"There is no ordinal model {model!r}. Choose one of {', '.join(ORDINAL_MODELS)}."
            + (f" For a link write link={model!r}." if model in LINKS else "")
        )
    link = as_link(link)
    if model == "adjacent" and link != LINKS["logit"]:
        raise ValueError(
            'The adjacent model has the logit link only. Use model="cumulative" or "sequential".'
        )
    if link.bounded:
        raise ValueError(
            f"The {link.name} link is no distribution function. Choose logit, probit, cloglog, loglog or "
            "cauchit, or pass a jc.Link."
        )
    response, mean, frame = split_call(formula, data)
    given = {"mean": mean, "nominal": None if isinstance(nominal, bool) else nominal, "scale": scale}
    predictors = {key: value for key, value in given.items() if value is not None}
    weighting = Weighting.of(weights, sampling_weights)
    prepared, outcomes = prepare_categories(
        response, predictors, frame, weighting, {"offset": offset}, levels, True
    )
    freed = tuple(prepared.designs["mean"].without_intercept().terms) if nominal is True else ()
    title = f"{model.capitalize()} {link.name} model of {prepared.response.name}"
    settings = {"penalty": penalty, "information": information, "optimizer": optimizer, "max_iter": max_iter}
    with float64():
        rows = ORDINAL_MODELS[model](len(outcomes.levels), link.frozen(), scale is not None)
        return _fit(
            OrdinalFit,
            title,
            Layout(rows, outcomes.levels, freed),
            prepared,
            outcomes,
            weighting,
            firth,
            start,
            **settings,
        )
