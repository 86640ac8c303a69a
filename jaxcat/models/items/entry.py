"""`jc.rasch`: the Rasch model by conditional, marginal or joint maximum likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.frames.items import read_responses
from jaxcat.links import Link, as_link
from jaxcat.models.items.fit import RaschFit
from jaxcat.models.items.likelihood import RaschModel
from jaxcat.models.items.solve import reported, solve
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.freeze import pin
from jaxcat.runtime.precision import float64

_METHODS = {"cml": "conditional", "mml": "marginal", "jml": "joint"}


def _model(method: str, link: Any, ability: Any, shape: Mapping[str, Any], sigma: float | None) -> RaschModel:
    if method not in _METHODS:
        raise ValueError(f'method must be "cml", "mml" or "jml", not {method!r}.')
    model = RaschModel(method, as_link(link).frozen(), sigma=None if sigma is None else float(sigma))
    if method == "cml" and not model.logistic:
        raise ValueError(
            "Conditional ML needs the logit link, the only one under which the raw score is sufficient. "
            'For another link use method="mml" or "jml".'
        )
    if method != "mml" and (ability is not None or shape or sigma is not None):
        raise ValueError('ability=, ability_shape= and sigma= describe the distribution of method="mml".')
    if sigma is not None and not 0 < sigma < np.inf:
        raise ValueError(f"sigma must be a positive number, or None to estimate it, not {sigma!r}.")
    if ability is None and not shape:
        return model
    if not callable(ability):
        raise TypeError(
            f"ability must be a JAX log-density such as jax.scipy.stats.t.logpdf, not {ability!r}."
        )
    return replace(model, ability=pin(ability, 1, shape), ability_shapes=tuple(shape))


@float64()
@recorded("rasch", dropped=("responses", "items", "weights"))
def rasch(
    responses: Any,
    method: str = "cml",
    *,
    link: str | Link | Callable[..., Array] = "logit",
    ability: Callable[..., Array] | None = None,
    ability_shape: Mapping[str, Any] | None = None,
    sigma: float | None = None,
    items: Any = None,
    weights: Any = None,
    information: str = "observed",
    optimizer: Any = "newton",
    start: Any = None,
    max_iter: int = 300,
) -> RaschFit:
    """Fit `P(solved) = F(ability - difficulty)` to a table of persons by items.

    Responses are 0 and 1 or booleans, with NaN or None where one is missing. `items` picks a frame's columns
    or names an array's. `weights` are frequencies, as an array or a column's name.

    `method` is "cml" (conditional on the raw scores), "mml" (marginal) or "jml" (joint); the last two take
    any `link`. Conditional and joint difficulties sum to zero. In marginal ML an ability is `sigma * z`,
    centred at zero, where `z` has the log-density `ability(z, **ability_shape)`, by default the standard
    normal. The shapes are estimated, and so is `sigma` unless it is given.

    >>> fit = rasch([[1, 0], [0, 1]], weights=[30, 10])
    >>> fit.params.round(4).tolist()  # half of log(30 / 10)
    [-0.5493, 0.5493]
    """
    model = _model(method, link, ability, ability_shape or {}, sigma)
    data = read_responses(responses, items, weights)
    if clash := set(data.items) & set(model.extras):
        raise ValueError(f"The item {clash.pop()!r} has the name of a parameter of the model. Rename it.")
    options = {"information": information, "optimizer": optimizer, "max_iter": max_iter}
    solved = solve(model, *data.in_use(), data.items, ability_shape, start, **options)
    problem, optimum, linkage = reported(solved)
    title = f"Rasch model by {_METHODS[method]} maximum likelihood, {model.link.name} link"
    fit = RaschFit(problem, optimum, title, _responses=data, _linkage=linkage)
    fit._announce()
    return fit
