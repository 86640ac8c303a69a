"""`jc.logliks`: the built-in models as `loglik(params, data)`, for `jc.mle`, `jc.fit` and any JAX program.

Each returns one log-likelihood a row, with all constants, and NaN for a response outside the support.
`data` is a pair `(X, y)`, or a dict with "X", "y" and perhaps "offset". `X` is used as given.
`loglik.init(data)` gives starting values, and shows how `params` is shaped.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import positive
from jaxcat.fitting.regression.model import Regression
from jaxcat.links import Link, as_link
from jaxcat.models import rasch as items
from jaxcat.models.categorical.entry import ordinal_model
from jaxcat.models.categorical.softmax import MULTINOMIAL
from jaxcat.models.glm.families import as_family
from jaxcat.models.glm.family import Family
from jaxcat.models.glm.likelihood import glm_model
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.closures import detached
from jaxcat.runtime.precision import callers_precision

__all__ = ["glm", "multinomial", "ordinal", "rasch"]


def _own_link(link: Any) -> Link:
    """The link with views of the arrays that it closes over. See `detached`."""
    link = as_link(link)
    if not link.pure:
        link = copy.copy(link)
        link.functions = detached(link.functions)
    return link


@dataclass(frozen=True, eq=False)
class RaschLoglik:
    """See `rasch`."""

    method: str
    link: Link

    @callers_precision()
    def __call__(self, params: PyTree, data: Array) -> Array:
        if self.method == "cml":
            return items.conditional_loglik(params, data)
        return (items.marginal_loglik if self.method == "mml" else items.joint_loglik)(
            params, data, self.link
        )

    def init(self, data: Array) -> PyTree:
        """Starting values: equal difficulties, and a standard normal ability."""
        difficulty = jnp.zeros(data.shape[1] - (self.method != "mml"))
        if self.method == "cml":
            return difficulty
        more = {"sigma": positive(1.0) if self.method == "mml" else None, "link": self.link.shape}
        return {"difficulty": difficulty, **{key: value for key, value in more.items() if value}}


@recorded("logliks.glm")
def glm(family: str | Family = "binomial", link: Any = None, **held: Any) -> Regression:
    """The loglik of a GLM. Binomial data may have "trials"; a log-linear model is `glm("poisson")`.

    `params` is the vector of coefficients. If the model has shapes it is a dict of "beta" and those: the
    link's, the negative binomial's "theta", or the "dispersion". A shape that is given here as a keyword
    is held at that value, which may be traced.

    Parameters
    ----------
    family : str or Family, default "binomial"
        One of `jc.families`, such as "poisson", "negative_binomial" or "gamma", or your own.
    link : str, Link or callable, optional
        One of `jc.links`, or an inverse link in JAX. The default is R's for the family.
    **held
        Shapes to hold, with their values, which may be traced.

    Returns
    -------
    Regression
        It is a `loglik(params, data)`, and its `init(data)` gives starting values.

    Examples
    --------
    >>> loglik = glm("poisson")
    >>> round(float(loglik(jnp.zeros(1), (jnp.ones((1, 1)), jnp.array([2])))[0]), 4)  # -1 - log 2
    -1.6931
    """
    family = as_family(family)
    if family.quasi:
        raise ValueError(f"The {family.name} family has no likelihood. Use jc.glm, or a family that has one.")
    family = family.with_dispersion_as_shape() if family.dispersion else family
    family = family if family.pure else replace(family, loglik=detached(family.loglik))
    link = _own_link(family.link if link is None else link)
    if unknown := sorted(set(held) - {*link.shape, *family.shape}):
        raise TypeError(f"This GLM has no shape {unknown}. Its shapes are {[*link.shape, *family.shape]}.")
    if of_family := {name: value for name, value in held.items() if name in family.shape}:
        family = family.fixed(**of_family)
    link = _holding(link, {name: value for name, value in held.items() if name in link.shape})
    # What the family does not declare cannot be verified on traced data.
    return glm_model(replace(family, exponential=bool(family.exponential)), link)


def _holding(link: Link, held: Mapping[str, Any]) -> Link:
    return link.fixed(**held) if held else link


def _count(categories: int) -> int:
    if not isinstance(categories, int | np.integer) or categories < 2:
        raise ValueError(f"Give the number of categories first, 2 or more, not {categories!r}.")
    return int(categories)


@recorded("logliks.multinomial")
def multinomial(categories: int, reference: int = 0) -> Regression:
    """The loglik of a multinomial logit, for `y` coded `0, ..., categories - 1`.

    `params` is a matrix with a row for each column of `X`, and a column for each category but `reference`.

    Parameters
    ----------
    categories : int
        The number of categories.
    reference : int, default 0
        The code of the category that has no coefficients.

    Returns
    -------
    Regression
        It is a `loglik(params, data)`, and its `init(data)` gives starting values.

    Examples
    --------
    >>> round(float(multinomial(4)(jnp.zeros((1, 3)), (jnp.ones((1, 1)), jnp.array([2])))[0]), 4)  # log 1/4
    -1.3863
    """
    if reference not in range(_count(categories)):
        raise ValueError(f"The reference must be a code from 0 to {categories - 1}, not {reference!r}.")
    return replace(MULTINOMIAL, categories=int(categories), reference=reference)


@recorded("logliks.ordinal")
def ordinal(categories: int, link: Any = "logit", model: str = "cumulative", **held: Any) -> Regression:
    """The loglik of an ordinal model with the cuts `thresholds - X @ beta`, for `y` coded from 0.

    `params` is a dict of "thresholds", "beta" and the link's shapes; see `glm` for `held`. `X` has no
    constant column. It may be a dict of designs: "beta", "nominal" for slopes that differ by cut (a matrix
    with a column a cut), and "scale" for the log of the latent scale. `params` then has the same keys.

    Parameters
    ----------
    categories : int
        The number of categories.
    link : str, Link or callable, default "logit"
        The latent distribution.
    model : {"cumulative", "sequential", "adjacent"}, default "cumulative"
        As for `jc.ordinal`.
    **held
        Shapes to hold, with their values, which may be traced.

    Returns
    -------
    Regression
        It is a `loglik(params, data)`, and its `init(data)` gives starting values.

    Examples
    --------
    >>> params = {"thresholds": jnp.array([0.0, 1.0]), "beta": jnp.zeros(1)}
    >>> round(float(ordinal(3)(params, (jnp.ones((1, 1)), jnp.array([0])))[0]), 4)  # log 1/2
    -0.6931
    """
    link = _own_link(link)
    if unknown := sorted(set(held) - set(link.shape)):
        raise TypeError(f"The {link.name} link has no shape {unknown}. Its shapes are {list(link.shape)}.")
    return replace(ordinal_model(model, _holding(link, held)), categories=_count(categories))


@recorded("logliks.rasch")
def rasch(method: str = "cml", link: Any = "logit") -> RaschLoglik:
    """The conditional ("cml"), marginal ("mml") or joint ("jml") loglik of the Rasch model.

    `data` is persons by items, with 1, 0, or NaN for a missing response. For "cml", `params` is the
    difficulties of all items but the last, which makes them sum to zero. For "jml" it is a dict with those
    under "difficulty", and for "mml" a dict of every "difficulty" and the abilities' "sigma".

    Parameters
    ----------
    method : {"cml", "mml", "jml"}, default "cml"
        The likelihood.
    link : str, Link or callable, default "logit"
        The curve of an item.

    Returns
    -------
    callable
        A `loglik(params, data)`, whose `init(data)` gives starting values.

    Examples
    --------
    >>> round(float(rasch()(jnp.zeros(2), jnp.array([[1, 0, 0]]))[0]), 4)  # one of three ways
    -1.0986
    """
    if method not in ("cml", "mml", "jml"):
        raise ValueError(f'method must be "cml", "mml" or "jml", not {method!r}.')
    link = _own_link(link)
    if method == "cml" and link != as_link("logit"):
        raise ValueError('Only under the logit link is the raw score sufficient. Use method="mml".')
    return RaschLoglik(method, link)
