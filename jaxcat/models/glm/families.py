"""The families of a GLM, each as one row log-likelihood.

The built-in ones are written relative to the saturated model and at unit dispersion. What that leaves out
is their `constant`. The split keeps the digits of deviances and tests when counts are very large.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxcat.engine.constraints import positive
from jaxcat.links import Link
from jaxcat.models.glm import laws
from jaxcat.models.glm.negative_binomial import negative_binomial
from jaxcat.runtime.backend import Array, known
from jaxcat.runtime.freeze import pin
from jaxcat.runtime.logarithms import quick_log
from jaxcat.special.elementary import HALF_LOG_2PI, safe_log
from jaxcat.special.gamma import log_factorial_rest


@dataclass(frozen=True)
class Family:
    """A response distribution, given by the log-likelihood `loglik(y, mu, **shape)` of one row.

    `mu` is the mean. With `takes="log_mean"` the function gets its logarithm instead, and with
    `takes="log_tails"` it is `loglik(y, trials, log_p, log_q)`. `shape` maps further arguments to starting
    values; they are estimated with the coefficients. `constant(y, trials, dispersion)` is the part of the
    log-likelihood that `loglik` leaves out. With `dispersion`, `loglik` is at unit dispersion and the
    dispersion is estimated by Pearson's statistic; a `quasi` family has no likelihood beyond that.

    The other functions take NumPy arrays, and a distribution of counts needs none of them.
    `simulate(rng, mu, **shape)` draws responses. `cdf(y, mu, **shape)` is for quantile residuals, and `sf`
    for their upper tail. These get `trials=` and `dispersion=` too if the family has them.
    `variance(mu, **shape)` is for Pearson residuals outside the exponential families.

    >>> geometric = Family(lambda y, mu: y * jnp.log(mu) - (y + 1) * jnp.log1p(mu), link="log")
    """

    loglik: Callable[..., Array]
    link: str | Link | Callable[..., Array] = field(default="log", compare=False)
    shape: Mapping[str, Any] = field(default_factory=dict, compare=False)
    name: str = "custom"
    takes: str = "mean"
    constant: Callable[..., Array] | None = None
    dispersion: bool = False
    quasi: bool = False
    simulate: Callable[..., Array] | None = field(default=None, compare=False)
    cdf: Callable[..., Array] | None = field(default=None, compare=False)
    sf: Callable[..., Array] | None = field(default=None, compare=False)
    variance: Callable[..., Array] | None = field(default=None, compare=False)
    support: str = "any"
    canonical: str | None = None

    def __post_init__(self) -> None:
        if self.takes not in ("mean", "log_mean", "log_tails"):
            raise ValueError(f'takes must be "mean", "log_mean" or "log_tails", not {self.takes!r}.')

    @property
    def built_in(self) -> bool:
        return FAMILIES.get(self.name) == self

    @property
    def is_relative(self) -> bool:
        """Whether `loglik` is known to be zero in the saturated model."""
        return self.built_in and not self.shape

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the mean, as far as it is known."""
        if self.takes == "log_tails":
            return 0.0, 1.0
        return (-np.inf if self.support == "any" and self.takes == "mean" else 0.0), np.inf

    def frozen(self) -> Self:
        """A copy for one fit, with the values that its function closes over now."""
        count = 4 if self.takes == "log_tails" else 2
        return self if self.built_in else replace(self, loglik=pin(self.loglik, count, self.shape))


def _count_kernel(y: Array, log_mu: Array) -> Array:
    """`y log(mu / y) - (mu - y)` for `y > 0`, without cancellation."""
    gap = log_mu - safe_log(y)
    return y * (gap - jnp.expm1(gap))


def binomial(y: Array, trials: Array, log_p: Array, log_q: Array) -> Array:
    """`y log(p) + (n - y) log(1 - p)`, less its largest value."""
    rest = trials - y
    if isinstance(trials, float):  # one trial a row
        return y * log_p + rest * log_q
    log_n = jnp.log(trials)
    plain = y * (log_p - safe_log(y / trials)) + rest * (log_q - safe_log(rest / trials))
    stable = _count_kernel(y, log_p + log_n) + _count_kernel(rest, log_q + log_n)
    return known(jnp.where((y > 0) & (rest > 0), stable, plain), plain)


def poisson(y: Array, log_mu: Array) -> Array:
    """`y log(mu) - mu`, less its largest value."""
    log_y = safe_log(y)
    plain = y * (jnp.where((y > 0) | jnp.isfinite(log_mu), log_mu, 0.0) - log_y) - (jnp.exp(log_mu) - y)
    gap = log_mu - log_y  # near zero the terms of `plain` cancel, so there it is a series in this
    series = jnp.polyval(jnp.array([-1 / math.factorial(k) for k in range(9, 1, -1)]), gap, unroll=8)
    return known(jnp.where((y > 0) & (jnp.abs(gap) < 0.05), y * gap**2 * series, plain), plain)


def gaussian(y: Array, mu: Array) -> Array:
    return -0.5 * (y - mu) ** 2


def gamma(y: Array, log_mu: Array) -> Array:
    ratio = y * jnp.exp(-log_mu)
    return known(quick_log(ratio) - (ratio - 1), jnp.log(y) - log_mu - ratio + 1)


def inverse_gaussian(y: Array, mu: Array) -> Array:
    return -0.5 * (y / jnp.where(mu > 0, mu, jnp.nan) - 1) ** 2 / y


def _log(x: Array) -> Array:
    return jnp.log(x) if isinstance(x, jax.Array) else np.log(x)


def _factorial_rest(y: Array) -> Array:
    """`log_factorial_rest`, with NumPy for NumPy arguments, so that a log-likelihood needs no compilation."""
    if isinstance(y, jax.Array):
        return log_factorial_rest(y)
    small, large = np.minimum(y, 100.0), np.maximum(y, 100.0)
    series = 0.5 * np.log(large) + HALF_LOG_2PI + np.polyval([1 / 1260, -1 / 360, 1 / 12], large**-2) / large
    return np.where(y < 100, special.gammaln(small + 1) - special.xlogy(small, small) + small, series)


def _binomial_constant(y: Array, trials: Array, dispersion: Array) -> Array:
    if isinstance(trials, float):
        return 0.0 * y
    return _factorial_rest(trials) - _factorial_rest(y) - _factorial_rest(trials - y)


def _count_constant(y: Array, trials: Array, dispersion: Array) -> Array:
    return -_factorial_rest(y)


def _gaussian_constant(y: Array, trials: Array, dispersion: Array) -> Array:
    return -0.5 * _log(dispersion) - HALF_LOG_2PI


def _gamma_constant(y: Array, trials: Array, dispersion: Array) -> Array:
    return -_factorial_rest(1 / dispersion) - _log(dispersion * y)


def _inverse_gaussian_constant(y: Array, trials: Array, dispersion: Array) -> Array:
    return -0.5 * _log(dispersion) - 1.5 * _log(y) - HALF_LOG_2PI


def _family(
    loglik: Callable[..., Array], link: str, takes: str, constant: Any, support: str, **more: Any
) -> Family:
    law = getattr(laws, loglik.__name__)
    more |= {side: partial(laws.tail, law, side) for side in ("cdf", "sf")}
    more |= {"simulate": partial(laws.simulate, law), "support": support}
    return Family(loglik, link, name=loglik.__name__, takes=takes, constant=constant, **more)


_BINOMIAL = _family(binomial, "logit", "log_tails", _binomial_constant, "successes", canonical="logit")
_POISSON = _family(poisson, "log", "log_mean", _count_constant, "counts", canonical="log")
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        _BINOMIAL,
        _POISSON,
        _family(
            gaussian, "identity", "mean", _gaussian_constant, "any", dispersion=True, canonical="identity"
        ),
        _family(
            gamma, "inverse", "log_mean", _gamma_constant, "positive", dispersion=True, canonical="inverse"
        ),
        _family(
            inverse_gaussian,
            "inverse_squared",
            "mean",
            _inverse_gaussian_constant,
            "positive",
            dispersion=True,
            canonical="inverse_squared",
        ),
        _family(
            negative_binomial,
            "log",
            "mean",
            _count_constant,
            "counts",
            shape={"theta": positive(np.ones(()))},
        ),
        replace(_BINOMIAL, name="quasibinomial", dispersion=True, quasi=True),
        replace(_POISSON, name="quasipoisson", dispersion=True, quasi=True),
    )
}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    name = family.lower().replace(".", "_") if isinstance(family, str) else None
    if name not in FAMILIES:
        raise ValueError(
            f"There is no family {family!r}. Choose one of {', '.join(FAMILIES)}, or pass a jc.Family."
        )
    return FAMILIES[name]
