"""The beta-binomial family: successes whose chance varies by a beta law with the precision `phi`."""

import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import positive
from jaxcat.models.glm import laws
from jaxcat.models.glm.exponential import binomial, binomial_constant
from jaxcat.models.glm.family import Family
from jaxcat.runtime.backend import Array, ArrayLike
from jaxcat.special.gamma import gamma_ratio_rest


def _rising_excess(k: Array, a: Array) -> Array:
    """`log(a (a + 1) ... (a + k - 1) / a^k)`, which falls smoothly to zero as `a` grows."""
    a = jnp.where(k > 0, a, 1.0)
    return (k + a) * jnp.log1p(k / a) - k + gamma_ratio_rest(k, a)


def beta_binomial(y: Array, trials: Array, log_p: Array, log_q: Array, phi: Array) -> Array:
    """The binomial log-likelihood, and what the rising factorials of the beta function add to it."""
    successes = _rising_excess(y, phi * jnp.exp(log_p))
    failures = _rising_excess(trials - y, phi * jnp.exp(log_q))
    return binomial(y, trials, log_p, log_q) + successes + failures - _rising_excess(trials, phi)


def _variance(mu: Array, trials: Array, phi: Array) -> Array:
    return trials * mu * (1 - mu) * (1 + (trials - 1) / (1 + phi))


def _simulate(rng: np.random.Generator, mu: Array, trials: Array, phi: Array) -> Array:
    chance = rng.beta(np.maximum(mu * phi, 1e-300), np.maximum((1 - mu) * phi, 1e-300))
    return laws.simulate(laws.binomial, rng, chance, trials=trials)


def _start(y: Array, weights: Array, trials: ArrayLike = 1.0) -> dict[str, float]:
    if np.max(trials) <= 1:
        raise ValueError(
            "A binary response cannot be overdispersed, so it says nothing about the beta-binomial's phi. "
            'Add up the rows of each cluster and pass trials=, or use family="binomial".'
        )
    return {"phi": 5.0}


BETA_BINOMIAL = Family(
    beta_binomial,
    "logit",
    {"phi": positive(5.0)},
    name="beta_binomial",
    takes="log_tails",
    constant=binomial_constant,
    variance=_variance,
    simulate=_simulate,
    start=_start,
    nested={"binomial": {"phi": np.inf}},
    exponential=False,
    pure=True,
)
