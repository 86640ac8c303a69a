"""`jc.multinomial` and `jc.ordinal`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.categories.ordinal_fit import OrdinalFit
from jaxcat.fitting.regression.model import Regression
from jaxcat.fitting.setup import with_parts
from jaxcat.links import LINKS, Link, as_link
from jaxcat.models.categorical.cumulative import cumulative
from jaxcat.models.categorical.sequential import sequential
from jaxcat.models.categorical.softmax import MULTINOMIAL, adjacent
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.precision import float64

ORDINAL_MODELS = {"cumulative": cumulative, "sequential": sequential, "adjacent": adjacent}


def ordinal_model(model: str, link: Link) -> Regression:
    if model not in ORDINAL_MODELS:
        raise ValueError(
            f"There is no ordinal model {model!r}. Choose one of {', '.join(ORDINAL_MODELS)}."
            + (f" For a link write link={model!r}." if model in LINKS else "")
        )
    return ORDINAL_MODELS[model](link)


@recorded("multinomial")
def multinomial(
    formula: Any,
    data: Any = None,
    *,
    reference: Any = None,
    levels: Sequence[Any] | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    absorb: Any = None,
    allow_bias: bool = False,
    quadrature: int | None = None,
    latent: Any = None,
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

    `absorb` names factors, as in "firm + year", whose effects are fitted but kept out of `params`. If their
    levels have so few rows that the slopes are badly biased, the fit is refused, unless `allow_bias` is True.

    >>> import jaxcat as jc
    >>> fit = multinomial("size ~ carrier", jc.datasets.tonsils(), weights="count")
    >>> round(float(fit.params["enlarged:Intercept"]), 4)  # log(560 / 497)
    0.1193
    """
    return MULTINOMIAL.fit(
        formula,
        data,
        levels=levels,
        reference=reference,
        weights=weights,
        sampling_weights=sampling_weights,
        absorb=absorb,
        allow_bias=allow_bias,
        quadrature=quadrature,
        latent=latent,
        penalty=penalty,
        firth=firth,
        information=information,
        optimizer=optimizer,
        start=start,
        max_iter=max_iter,
    )


@float64()
@recorded("ordinal")
def ordinal(
    formula: Any,
    data: Any = None,
    model: str = "cumulative",
    link: str | Link | Callable[..., Array] = "logit",
    *,
    levels: Sequence[Any] | None = None,
    nominal: Any = None,
    scale: Any = None,
    thresholds: str = "flexible",
    weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    absorb: Any = None,
    allow_bias: bool = False,
    quadrature: int | None = None,
    latent: Any = None,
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
    `firth` the Jeffreys penalty. The `thresholds` are "flexible", "equidistant", or "symmetric" about
    their center.

    `absorb` names factors, as in "firm + year", whose effects are fitted but kept out of `params`. If their
    levels have so few rows that the slopes are badly biased, the fit is refused, unless `allow_bias` is True.

    >>> import jaxcat as jc
    >>> fit = ordinal("size ~ 1", jc.datasets.tonsils(), weights="count")
    >>> round(float(fit.params["not_enlarged|enlarged"]), 4)  # log(516 / 882)
    -0.5361
    """
    link = as_link(link)
    if link.bounded:
        raise ValueError(
            f"The {link.name} link is no distribution function. Choose logit, probit, cloglog, loglog or "
            "cauchit, or pass a jc.Link."
        )
    parts = {name: part for name, part in (("nominal", nominal), ("scale", scale)) if part is not None}
    regression = ordinal_model(model, link.frozen())
    if thresholds != regression.thresholds:
        regression = replace(regression, thresholds=thresholds)
    return regression.fit(
        *with_parts(formula, data, parts),
        levels=levels,
        offset=offset,
        weights=weights,
        sampling_weights=sampling_weights,
        absorb=absorb,
        allow_bias=allow_bias,
        quadrature=quadrature,
        latent=latent,
        penalty=penalty,
        firth=firth,
        information=information,
        optimizer=optimizer,
        start=start,
        max_iter=max_iter,
    )
