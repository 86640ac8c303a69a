"""The built-in families as SciPy distributions, for simulation and quantile residuals. Fits never use them.

`dispersion` is the family's, divided by the variance weight. A count is `y / dispersion`, so that a rate with
its exposure as variance weight has the law of its count.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxcat.runtime.backend import Array, ArrayLike

Scaled = tuple[str, tuple[ArrayLike, ...], ArrayLike]
"""A distribution's name in `scipy.stats`, its arguments, and the response that a unit of it stands for."""
Law = Callable[..., Scaled]


def binomial(mu: Array, trials: ArrayLike = 1, dispersion: ArrayLike = 1.0) -> Scaled:
    return "binom", (_whole(trials, "trials").astype(np.int64), np.clip(mu, 0, 1)), 1.0


def poisson(mu: Array, dispersion: ArrayLike = 1.0) -> Scaled:
    return "poisson", (mu / dispersion,), dispersion


def negative_binomial(mu: Array, theta: Array, dispersion: ArrayLike = 1.0) -> Scaled:
    if np.min(theta / np.maximum(mu, 1e-300)) > 1e8:  # the chance below would round to one
        return poisson(mu, dispersion)
    return "nbinom", (theta / dispersion, theta / (theta + mu)), dispersion


def gaussian(mu: Array, dispersion: ArrayLike = 1.0) -> Scaled:
    return "norm", (mu, np.sqrt(dispersion)), 1.0


def gamma(mu: Array, dispersion: ArrayLike = 1.0) -> Scaled:
    return "gamma", (1 / dispersion, 0.0, mu * dispersion), 1.0


def inverse_gaussian(mu: Array, dispersion: ArrayLike = 1.0) -> Scaled:
    return "invgauss", (mu * dispersion, 0.0, 1 / dispersion), 1.0


def _whole(values: ArrayLike, what: str) -> Array:
    if not np.allclose(rounded := np.rint(values), values, 1e-9, 1e-6):
        raise ValueError(
            f"With these variance weights the {what} are not whole numbers, so the response has no "
            "distribution. Use weights that are exposures or numbers of trials."
        )
    return rounded


def _scipy(name: str) -> Any:
    from scipy import stats

    return getattr(stats, name)


def simulate(law: Law, rng: np.random.Generator, mu: Array, **given: Array) -> Array:
    name, arguments, unit = law(mu, **given)
    return _scipy(name).rvs(*arguments, size=np.shape(mu), random_state=rng) * unit


def tail(law: Law, side: str, y: Array, mu: Array, **given: Array) -> Array:
    """The "cdf" or the "sf" at `y`."""
    name, arguments, unit = law(mu, **given)
    discrete = hasattr(_scipy(name), "pmf")
    return getattr(_scipy(name), side)(_whole(y / unit, "counts") if discrete else y / unit, *arguments)


def hooks(law: Law) -> dict[str, Any]:
    """The `cdf`, `sf` and `simulate` of a `Family` with this law."""
    return {
        "cdf": partial(tail, law, "cdf"),
        "sf": partial(tail, law, "sf"),
        "simulate": partial(simulate, law),
    }
