"""Links: one function from the linear predictor to a mean or a probability."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxcat.engine.backend import Array
from jaxcat.engine.freeze import pin
from jaxcat.models import tails
from jaxcat.models.special import log1mexp

Function = Callable[..., Any]


class Link:
    """A link, or a latent distribution, given by one function `f(eta, **shape)` of a scalar.

    Give `inverse` (the mean, which need not be a probability), `cdf`, `logpdf`, or `logcdf` and/or `logsf`.
    A log tail stays exact far out, where a cdf rounds to 0 or 1. `log_tails` returns both at once.
    `shape` maps further arguments to starting values, which `jc.positive` or `jc.interval` may constrain.
    They are estimated with the coefficients.

    >>> link = Link(logsf=lambda eta: -jnp.exp(eta))  # cloglog
    >>> round(float(link.mean(0.0)), 4)  # 1 - 1/e
    0.6321
    """

    def __init__(
        self,
        inverse: Function | None = None,
        *,
        cdf: Function | None = None,
        logcdf: Function | None = None,
        logsf: Function | None = None,
        logpdf: Function | None = None,
        log_tails: Function | None = None,
        shape: Mapping[str, Any] | None = None,
        name: str = "custom",
    ) -> None:
        given = {"inverse": inverse, "cdf": cdf, "logcdf": logcdf, "logsf": logsf, "logpdf": logpdf}
        self.functions = {kind: f for kind, f in (given | {"log_tails": log_tails}).items() if f is not None}
        if (len(self.functions) != 1 and set(self.functions) != {"logcdf", "logsf"}) or not all(
            map(callable, self.functions.values())
        ):
            raise TypeError(
                "A Link takes one function, as inverse=, cdf=, logcdf=, logsf= or logpdf=, or both log tails. "
                f"It was given {', '.join(self.functions) or 'none'}."
            )
        self.shape, self.name = dict(shape or {}), name
        self.pure = False  # whether the functions are known to close over nothing that can change
        self.forward: Callable[[float], float] | None = None  # the link proper, if known; for starting values
        self.bounded = False  # whether the mean leaves its range at a finite predictor

    def _key(self) -> tuple[Any, ...]:
        return *self.functions.items(), *self.shape

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Link) and self._key() == other._key()

    def __repr__(self) -> str:
        return f"Link({self.name})"

    def frozen(self) -> Self:
        """A copy for one fit, with the values that its functions close over now."""
        if self.pure:
            return self
        link = copy.copy(self)
        link.functions = {kind: pin(f, 1, self.shape) for kind, f in self.functions.items()}
        link.pure = True
        return link

    def _call(self, kind: str, eta: Array, shape: Mapping[str, Array]) -> Any:
        return self.functions[kind](jnp.asarray(eta, float), **shape)

    def log_tails(self, eta: Array, lower: Array = True, upper: Array = True, **shape: Array) -> tails.Tails:
        """`log F(eta)` and `log(1 - F(eta))`, or NaN where `F` is no probability.

        A tail that the masks `lower` and `upper` do not ask for is some finite number.
        """
        kinds = self.functions
        if "log_tails" in kinds:
            return self._call("log_tails", eta, shape)
        if "logpdf" in kinds:
            raise NotImplementedError
        if "logcdf" in kinds and "logsf" in kinds:
            low, high = jnp.where(lower, eta, 0.0), jnp.where(upper, eta, 0.0)
            return self._call("logcdf", low, shape), self._call("logsf", high, shape)
        if "logcdf" in kinds:
            return _with_complement(self._call("logcdf", eta, shape), lower, upper)
        if "logsf" in kinds:
            high, low = _with_complement(self._call("logsf", eta, shape), upper, lower)
            return low, high
        p = self.mean(eta, **shape)
        outside = jnp.where((p >= 0) & (p <= 1), 0.0, jnp.nan)
        return jnp.log(jnp.where(lower, p, 1.0)) + outside, jnp.log1p(-jnp.where(upper, p, 0.0)) + outside

    def log_mean(self, eta: Array, **shape: Array) -> Array:
        if "logcdf" in self.functions:
            return self._call("logcdf", eta, shape)
        if {"inverse", "cdf"} & set(self.functions):
            return jnp.log(self.mean(eta, **shape))
        return self.log_tails(eta, True, False, **shape)[0]

    def mean(self, eta: Array, **shape: Array) -> Array:
        """The inverse link, which for categories is the cdf."""
        for kind in {"inverse", "cdf"} & set(self.functions):
            return self._call(kind, eta, shape)
        if set(self.functions) == {"logsf"}:
            return -jnp.expm1(self._call("logsf", eta, shape))
        return jnp.exp(self.log_mean(eta, **shape))


def _with_complement(log_p: Array, own: Array, other: Array) -> tails.Tails:
    outside = jnp.where(log_p <= 0, 0.0, jnp.nan)
    return jnp.where(own, log_p, 0.0) + outside, log1mexp(jnp.where(other, log_p, -1.0)) + outside


def _identity(eta: Array) -> Array:
    return eta


def _square(eta: Array) -> Array:
    return jnp.where(eta >= 0, eta**2, jnp.nan)


def _reciprocal(eta: Array) -> Array:
    return eta**-1


def _reciprocal_root(eta: Array) -> Array:
    return eta**-0.5


def _cloglog(p: float) -> float:
    return np.log(-np.log1p(-p))


def _loglog(p: float) -> float:
    return -np.log(-np.log(p))


def _cauchit(p: float) -> float:
    return np.tan(math.pi * (p - 0.5))


def _inverse_squared(mu: float) -> float:
    return np.float64(mu) ** -2


def _built_in(name: str, forward: Function, bounded: bool = False, **function: Function) -> Link:
    link = Link(name=name, shape=None, **function)
    link.pure, link.forward, link.bounded = True, forward, bounded
    return link


LINKS = {
    link.name: link
    for link in (
        _built_in("logit", special.logit, log_tails=tails.logistic),
        _built_in("probit", special.ndtri, log_tails=tails.normal),
        _built_in("cloglog", _cloglog, log_tails=tails.gumbel_minimum),
        _built_in("loglog", _loglog, log_tails=tails.gumbel_maximum),
        _built_in("cauchit", _cauchit, log_tails=tails.cauchy),
        _built_in("log", np.log, True, logcdf=_identity),
        _built_in("identity", _identity, True, inverse=_identity),
        _built_in("sqrt", np.sqrt, True, inverse=_square),
        _built_in("inverse", np.reciprocal, True, inverse=_reciprocal),
        _built_in("inverse_squared", _inverse_squared, True, inverse=_reciprocal_root),
    )
}


def as_link(link: str | Link | Function) -> Link:
    """A link from its name, or from a bare function, which is taken as the inverse link."""
    if isinstance(link, Link):
        return link
    if callable(link):
        return Link(link)
    if link not in LINKS:
        raise ValueError(f"There is no link {link!r}. Choose one of {', '.join(LINKS)}, or pass a jc.Link.")
    return LINKS[link]
