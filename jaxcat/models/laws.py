"""The built-in families as SciPy distributions, for simulation and quantile residuals. Fits never use them.

`dispersion` is the family's, divided by the variance weight. A count is `y / dispersion`, so that a rate with
its exposure as variance weight has the law of its count.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcat.engine.backend import Array

Law = Callable[..., tuple[Any, Array]]
"""From `scipy.stats` and the parameters to a frozen distribution, and the response that a unit of it is."""


def binomial(stats: Any, mu: Array, trials: Array = 1, dispersion: Array = 1.0) -> tuple[Any, Array]:
    return stats.binom(_whole(trials, "trials").astype(np.int64), np.clip(mu, 0, 1)), 1.0


def poisson(stats: Any, mu: Array, dispersion: Array = 1.0) -> tuple[Any, Array]:
    return stats.poisson(mu / dispersion), dispersion


def negative_binomial(stats: Any, mu: Array, theta: float, dispersion: Array = 1.0) -> tuple[Any, Array]:
    if theta > 1e8 * np.max(mu):  # the chance below would round to one
        return poisson(stats, mu, dispersion)
    return stats.nbinom(theta / dispersion, theta / (theta + mu)), dispersion


def gaussian(stats: Any, mu: Array, dispersion: Array = 1.0) -> tuple[Any, Array]:
    return stats.norm(mu, np.sqrt(dispersion)), 1.0


def gamma(stats: Any, mu: Array, dispersion: Array = 1.0) -> tuple[Any, Array]:
    return stats.gamma(1 / dispersion, scale=mu * dispersion), 1.0


def inverse_gaussian(stats: Any, mu: Array, dispersion: Array = 1.0) -> tuple[Any, Array]:
    return stats.invgauss(mu * dispersion, scale=1 / dispersion), 1.0


def _whole(values: Array, what: str) -> Array:
    if not np.allclose(rounded := np.rint(values), values, 1e-9, 1e-6):
        raise ValueError(
            f"With these variance weights the {what} are not whole numbers, so the response has no "
            "distribution. Use weights that are exposures or numbers of trials."
        )
    return rounded


def _frozen(law: Law, mu: Array, given: dict[str, Array]) -> tuple[Any, Array]:
    from scipy import stats

    return law(stats, mu, **given)


def simulate(law: Law, rng: np.random.Generator, mu: Array, **given: Array) -> Array:
    distribution, unit = _frozen(law, mu, given)
    return distribution.rvs(np.shape(mu), random_state=rng) * unit


def tail(law: Law, side: str, y: Array, mu: Array, **given: Array) -> Array:
    """The "cdf" or the "sf" at `y`."""
    distribution, unit = _frozen(law, mu, given)
    discrete = hasattr(distribution.dist, "pmf")
    return getattr(distribution, side)(_whole(y / unit, "counts") if discrete else y / unit)
