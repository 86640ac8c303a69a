"""The built-in links: `jc.links`."""

import math
from typing import Any

import jax.numpy as jnp

from jaxcat.engine.constraints import positive
from jaxcat.links import densities, quantiles
from jaxcat.links.link import Function, Link
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import recorded
from jaxcat.special import tails


def _identity(eta: Array) -> Array:
    return eta


def _square(eta: Array) -> Array:
    return jnp.where(eta >= 0, eta**2, jnp.nan)


def _reciprocal(eta: Array) -> Array:
    return eta**-1


def _reciprocal_root(eta: Array) -> Array:
    return eta**-0.5


def _built_in(name: str, forward: Function, bounded: bool = False, **definition: Any) -> Link:
    link = Link(name=name, **definition)
    link.pure, link.forward, link.bounded = True, forward, bounded
    link.support_may_end = bounded
    return link


logit = _built_in("logit", quantiles.logit, log_tails=tails.logistic)
probit = _built_in("probit", quantiles.probit, log_tails=tails.normal)
cloglog = _built_in("cloglog", quantiles.cloglog, log_tails=tails.gumbel_minimum)
loglog = _built_in("loglog", quantiles.loglog, log_tails=tails.gumbel_maximum)
cauchit = _built_in("cauchit", quantiles.cauchit, log_tails=tails.cauchy)
log = _built_in("log", quantiles.log, True, logcdf=_identity)
identity = _built_in("identity", _identity, True, inverse=_identity)
sqrt = _built_in("sqrt", quantiles.sqrt, True, inverse=_square)
inverse = _built_in("inverse", _reciprocal, True, inverse=_reciprocal)
inverse_squared = _built_in("inverse_squared", quantiles.inverse_squared, True, inverse=_reciprocal_root)
LINKS = {
    link.name: link
    for link in (logit, probit, cloglog, loglog, cauchit, log, identity, sqrt, inverse, inverse_squared)
}


def _member(family: Link, value: float | None) -> Link:
    """The family with its one shape estimated, or else its member at `value`."""
    if value is None:
        return family
    (name,) = family.shape
    for standard, shape in family.nested.items():
        if shape[name] == value:
            return LINKS[standard]
    lower, upper = family.range_of(name)
    if not lower < value < upper:
        raise ValueError(f"{name} must lie strictly between {lower:g} and {upper:g}, but it is {value}.")
    return family.fixed(**{name: value})


@recorded("links.aranda_ordaz")
def aranda_ordaz(lam: float | None = None, *, start: float = 1.0) -> Link:
    """`F(x) = 1 - (1 + lam exp(x))^(-1 / lam)`: logit at `lam = 1`, and cloglog at 0.

    Without `lam`, it is estimated from `start`.

    >>> round(float(aranda_ordaz(0.5).mean(0.0)), 4)  # 1 - 1 / 1.5^2
    0.5556
    """
    nested = {"logit": {"lam": 1.0}, "cloglog": {"lam": 0.0}}
    shape = {"lam": positive(start)}
    return _member(
        _built_in(
            "aranda_ordaz", quantiles.aranda_ordaz, log_tails=tails.aranda_ordaz, shape=shape, nested=nested
        ),
        lam,
    )


@recorded("links.student_t")
def student_t(df: float | None = None, *, start: float = 5.0) -> Link:
    """Student's t ("robit"): probit at `df = inf`, and cauchit at 1. Without `df`, it is estimated."""
    nested = {"probit": {"df": math.inf}, "cauchit": {"df": 1.0}}
    shape = {"df": positive(start)}
    return _member(
        _built_in("student_t", quantiles.student_t, logpdf=densities.student_t, shape=shape, nested=nested),
        df,
    )


@recorded("links.log_gamma")
def log_gamma(q: float | None = None, *, start: float = 0.0) -> Link:
    """The law of `log(q^2 G) / q`, where `G` is gamma with shape `1 / q^2`. Without `q`, it is estimated.

    It is probit at `q = 0`, cloglog at 1, and loglog at -1.
    """
    nested = {"probit": {"q": 0.0}, "cloglog": {"q": 1.0}, "loglog": {"q": -1.0}}
    return _member(
        _built_in(
            "log_gamma", quantiles.log_gamma, logpdf=densities.log_gamma, shape={"q": start}, nested=nested
        ),
        q,
    )


@recorded("links.skew_normal")
def skew_normal(alpha: float | None = None, *, start: float = 2.0) -> Link:
    """The density `2 phi(x) Phi(alpha x)`: probit at `alpha = 0`. Without `alpha`, it is estimated.

    At 0 a change of `alpha` only shifts the curve, so the information is singular. The fit searches on both
    sides of it, whatever the `start`.
    """
    shape, nested = {"alpha": start}, {"probit": {"alpha": 0.0}}
    family = _built_in(
        "skew_normal", quantiles.skew_normal, logpdf=densities.skew_normal, shape=shape, nested=nested
    )
    family.singular = {"alpha": 0.0}
    return _member(family, alpha)


FAMILIES: dict[str, Function] = {f.__name__: f for f in (aranda_ordaz, student_t, log_gamma, skew_normal)}


def as_link(link: str | Link | Function) -> Link:
    """A link from its name, or from a bare function, which is taken as the inverse link."""
    if isinstance(link, Link):
        return link
    if callable(link):
        return link() if link in FAMILIES.values() else Link(link)
    name = link.lower().replace("-", "_").replace(" ", "_") if isinstance(link, str) else ""
    name = "student_t" if name == "t" else name
    if name in FAMILIES:
        return FAMILIES[name]()
    if name not in LINKS:
        raise ValueError(
            f"There is no link {link!r}. Choose one of {', '.join([*LINKS, *FAMILIES])}, or pass a jc.Link."
        )
    return LINKS[name]
