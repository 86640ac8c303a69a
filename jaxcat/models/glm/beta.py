"""The beta family, for proportions that are no counts: mean `mu`, and variance `mu (1 - mu) / (1 + phi)`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma

from jaxcat.engine.constraints import positive
from jaxcat.models.glm import laws
from jaxcat.models.glm.family import Family
from jaxcat.runtime.backend import Array
from jaxcat.special.elementary import HALF_LOG_2PI, log_ratio
from jaxcat.special.gamma import stirling_error


def beta(y: Array, mu: Array, phi: Array) -> Array:
    """The beta log-density with the parameters `mu phi` and `(1 - mu) phi`.

    Its gamma functions are in Stirling's form, whose large terms cancel exactly when `phi` is large.
    """
    mu = jnp.where((mu > 0) & (mu < 1), mu, jnp.nan)
    divergence = mu * log_ratio(mu, y, mu - y) + (1 - mu) * log_ratio(1 - mu, 1 - y, y - mu)
    errors = stirling_error(phi) - stirling_error(mu * phi) - stirling_error((1 - mu) * phi)
    return (
        0.5 * jnp.log(phi * mu * (1 - mu)) - jnp.log(y * (1 - y)) - HALF_LOG_2PI - phi * divergence + errors
    )


def _variance(mu: Array, phi: Array) -> Array:
    return mu * (1 - mu) / (1 + phi)


def _outcomes(mu: Array, phi: Array) -> Array:
    """Three responses that give `log(y)` and `log(1 - y)`, on which alone the score depends, their means."""
    a, b = mu * phi, (1 - mu) * phi
    reach = 2 * jnp.sqrt(1 / a + 1 / a**2 + 1 / b + 1 / b**2)  # about two standard deviations of the logit
    logits = digamma(a) - digamma(b) + reach * jnp.array([-1.0, 0.0, 1.0])
    logits = logits.clip(-700, 30)  # beyond this a response would round to an end
    # Chances that add up to one and give the logit and log(1 - y) their means: three linear equations.
    gaps = jnp.stack([logits - digamma(a) + digamma(b), jax.nn.softplus(logits) - digamma(phi) + digamma(b)])
    chances = jnp.cross(gaps[0], gaps[1])
    return jnp.stack([chances / chances.sum(), jax.nn.sigmoid(logits)])


def _law(mu: Array, phi: Array) -> laws.Scaled:
    return "beta", (mu * phi, (1 - mu) * phi), 1.0


def _start(y: Array, weights: Array) -> dict[str, float]:
    """The precision that gives the responses their variance."""
    mean = np.average(y, weights=weights)
    variance = np.average((y - mean) ** 2, weights=weights)
    return {"phi": float(np.clip(mean * (1 - mean) / variance - 1, 0.1, 1e12))}


BETA = Family(
    beta,
    "logit",
    {"phi": positive(1.0)},
    name="beta",
    support="proportions",
    variance=_variance,
    outcomes=_outcomes,
    start=_start,
    exponential=False,
    pure=True,
    **laws.hooks(_law),
)
