"""Every built-in regression with seeded data of its own, and its log-likelihood as a plain JAX function."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import special, stats

import jaxcat as jc

MODELS = {
    "logit": jc.glm,
    "probit": partial(jc.glm, link="probit"),
    "poisson": partial(jc.glm, family="poisson"),
    "negative_binomial": partial(jc.glm, family="negative_binomial"),
    "gamma": partial(jc.glm, family="gamma", link="log"),
    "multinomial": jc.multinomial,
    "cumulative": jc.ordinal,
    "sequential": partial(jc.ordinal, model="sequential"),
    "adjacent": partial(jc.ordinal, model="adjacent"),
}
ORDINAL = ["cumulative", "sequential", "adjacent"]
CATEGORICAL = ["multinomial", *ORDINAL]


def sample(model, seed=0, n=120):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n), rng.integers(0, 4, n) * 1.0, np.arange(n) % 3
    signal = 0.5 * x - 0.2 * z + 0.3 * g
    if model in ("poisson", "negative_binomial", "gamma"):
        y = rng.gamma(2, np.exp(signal))
        y = y if model == "gamma" else rng.poisson(y)
    else:
        y = np.digitize(signal + rng.logistic(size=n), [-0.7, 0.7] if model in CATEGORICAL else [0])
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.array(list("abc"))[g], "w": rng.integers(0, 4, n)})


def quietly(function, *args, **named):
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        return function(*args, **named)


def plain_loglik(model, params, x, y):
    """The total for `y ~ x`, up to a constant and at unit dispersion. A last parameter may be theta."""
    if model in CATEGORICAL:
        zeros = jnp.zeros((len(x), 1))
        if model == "multinomial":
            chances = jax.nn.softmax(jnp.hstack([zeros, params[::2] + params[1::2] * x[:, None]]))
        else:
            cuts = params[:2] - params[2] * x[:, None]
            below = special.expit(cuts)
            chances = {
                "cumulative": jnp.diff(jnp.hstack([zeros, below, zeros + 1])),
                "sequential": jnp.hstack([below, zeros + 1])
                * jnp.hstack([zeros + 1, (1 - below).cumprod(1)]),
                "adjacent": jax.nn.softmax(jnp.hstack([zeros, -cuts.cumsum(1)])),
            }[model]
        return jnp.log(chances[np.arange(len(y)), y]).sum()
    eta = params[0] + params[1] * x
    if model in ("logit", "probit"):
        return jnp.log((special.expit if model == "logit" else special.ndtr)((2 * y - 1) * eta)).sum()
    if model == "negative_binomial":
        return stats.nbinom.logpmf(y, params[2], params[2] / (params[2] + jnp.exp(eta))).sum()
    return (y * eta - jnp.exp(eta) if model == "poisson" else -eta - y * jnp.exp(-eta)).sum()
