"""The negative binomial family: Poisson counts whose means vary by a gamma law."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import positive
from jaxcat.models.glm import laws
from jaxcat.models.glm.exponential import count_constant
from jaxcat.models.glm.family import Family
from jaxcat.runtime.backend import Array
from jaxcat.special.elementary import log_ratio
from jaxcat.special.gamma import gamma_ratio_rest


def negative_binomial(y: Array, mu: Array, theta: Array) -> Array:
    """Mean `mu` and variance `mu + mu^2 / theta`. It keeps its digits up to the Poisson limit."""
    mu, some = jnp.where(mu >= 0, mu, jnp.nan), jnp.where(y > 0, y, 1.0)
    held = jnp.where((y > 0) | (mu > 1e-100), mu, 1.0)
    counts = y * log_ratio(held * (theta + some), some * (theta + held), theta * (held - some))
    return counts + theta * log_ratio(theta + y, theta + mu, y - mu) + gamma_ratio_rest(y, theta)


def _linear(y: Array, mu: Array, alpha: Array) -> Array:
    """Mean `mu` and variance `mu (1 + alpha)`."""
    return negative_binomial(y, mu, jnp.maximum(mu, 1e-100) / alpha)


def _linear_variance(mu: Array, alpha: Array) -> Array:
    return mu * (1 + alpha)


def _linear_law(mu: Array, alpha: Array) -> laws.Scaled:
    return laws.negative_binomial(mu, np.maximum(mu, 1e-100) / alpha)


_COUNTS: dict[str, Any] = {"link": "log", "support": "counts", "constant": count_constant, "pure": True}

NEGATIVE_BINOMIAL = Family(
    negative_binomial,
    shape={"theta": positive(1.0)},
    name="negative_binomial",
    saturated=gamma_ratio_rest,
    nested={"Poisson": {"theta": np.inf}},
    exponential=True,
    hidden=("theta",),
    **_COUNTS,
    **laws.hooks(laws.negative_binomial),
)
NEGATIVE_BINOMIAL_LINEAR = Family(
    _linear,
    shape={"alpha": positive(1.0)},
    name="negative_binomial_linear",
    variance=_linear_variance,
    nested={"Poisson": {"alpha": 0.0}},
    exponential=False,
    **_COUNTS,
    **laws.hooks(_linear_law),
)
