"""`jc.glm`: it makes a regression of a family and a link, and fits that."""

import functools
from collections.abc import Callable
from typing import Any

from jaxcat.fitting.mixed.fit import MixedFit
from jaxcat.fitting.regression.fit import RegressionFit
from jaxcat.fitting.regression.model import Regression
from jaxcat.fitting.setup import with_parts
from jaxcat.links import Link, as_link
from jaxcat.models.glm import zeros
from jaxcat.models.glm.families import as_family
from jaxcat.models.glm.family import Family
from jaxcat.models.glm.likelihood import glm_model
from jaxcat.models.glm.tweedie import explaining_spikes
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.precision import float64

PARTS = {"scale", "dispersion", "zero", "hurdle", "truncated"}
"""The arguments that change the model itself."""


def _model(family: str | Family, link: Any, parts: frozenset[str], truncated: bool) -> Regression:
    family = as_family(family)
    if sum([truncated, "zero" in parts, "hurdle" in parts]) > 1:
        raise ValueError("zero=, hurdle= and truncated= are three accounts of the zeros. Give one of them.")
    link = as_link(family.link if link is None else link).frozen()
    model = glm_model(family.frozen(), link, "scale" in parts, "dispersion" in parts)
    if "zero" in parts:
        return zeros.zero_inflated(model)
    if "hurdle" in parts:
        return zeros.hurdle(model)
    return zeros.truncated(model) if truncated else model


_model_by_names = functools.lru_cache(maxsize=256)(_model)


def model_and_parts(
    family: str | Family, link: Any, truncated: bool = False, **parts: Any
) -> tuple[Regression, dict[str, Any]]:
    """The regression, and those of the formulas or designs of its further predictors that were given."""
    given = {name: part for name, part in parts.items() if part is not None and part is not False}
    by_names = isinstance(family, str) and isinstance(link, str | None)
    model = (_model_by_names if by_names else _model)(family, link, frozenset(given), bool(truncated))
    return model, {name: "~ 1" if part is True else part for name, part in given.items()}


@float64()
@recorded("glm")
def glm(
    formula: Any,
    data: Any = None,
    family: str | Family = "binomial",
    link: str | Link | Callable[..., Array] | None = None,
    *,
    trials: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    var_weights: Any = None,
    offset: Any = None,
    scale: Any = None,
    dispersion: Any = None,
    zero: Any = None,
    hurdle: Any = None,
    truncated: bool = False,
    absorb: Any = None,
    allow_bias: bool = False,
    quadrature: int | None = None,
    latent: Any = None,
    reml: bool = False,
    penalty: Callable[[Array], Array] | None = None,
    firth: bool = False,
    information: str | None = None,
    optimizer: Any = "newton",
    start: Any = None,
    max_iter: int = 300,
) -> RegressionFit:
    """Fit a generalised linear model to `(formula, frame)`, or to `(y, X)` with `X` used as given.

    `link` is a name, a `Link` or an inverse link; the default is R's for the family. With `trials`, `y`
    counts successes. `weights` are frequencies, `sampling_weights` a survey's, and `var_weights` precisions;
    these, `trials` and `offset` are column names or arrays.

    Four arguments take a formula or a design for a further predictor. `scale` is the log of a binomial
    model's latent scale, and `dispersion` the log of the family's dispersion or first shape. `zero` is the
    logit of an extra zero, and `hurdle` the logit of a count above zero. `truncated` counts have no zeros.

    `penalty` is a function of the vector of `params`, such as `jc.ridge(1.0)`, and `firth` adds the Jeffreys
    penalty, which keeps estimates finite under separation. An exponential family takes its standard errors
    from the expected `information`, and any other model from the observed.

    `absorb` names factors, as in "firm + year", whose effects are fitted but kept out of `params`. If their
    levels have so few rows that the slopes are badly biased, the fit is refused, unless `allow_bias` is True.

    >>> import jaxcat as jc
    >>> fit = glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> round(float(fit.params["treatment[T.placebo]"]), 4)  # log(189 * 10933 / (104 * 10845))
    0.6054
    """
    model, parts = model_and_parts(
        family, link, truncated, scale=scale, zero=zero, hurdle=hurdle, dispersion=dispersion
    )
    with explaining_spikes(as_family(family)):
        fit = model.fit(
            *with_parts(formula, data, parts),
            trials=trials,
            weights=weights,
            sampling_weights=sampling_weights,
            var_weights=var_weights,
            offset=offset,
            absorb=absorb,
            allow_bias=allow_bias,
            quadrature=quadrature,
            latent=latent,
            reml=reml,
            penalty=penalty,
            firth=firth,
            information=information,
            optimizer=optimizer,
            start=start,
            max_iter=max_iter,
        )
    if model.support != as_family(family).support == "any":  # taken for counts, which it did not declare
        rows = fit._conditional if isinstance(fit, MixedFit) else fit
        rows._diagnostics.distribution.need_discrete("A model of the zeros needs", 'support="counts"')
    return fit
