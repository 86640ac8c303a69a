"""Power and sample size for a linear hypothesis, from the non-central chi-square."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jaxcat.engine.likelihood import natural
from jaxcat.errors import listed
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.results import critical_value
from jaxcat.inference.submodels import unaliased
from jaxcat.inference.testing import quadratic_form, wald_statistic
from jaxcat.runtime.backend import HOST, Array, ArrayLike


@dataclass(frozen=True)
class Study:
    """A test on `df` degrees of freedom, with the non-centrality `effect` for each of `size` observations.

    With an estimated dispersion it is an F test, and the model uses up `model_df` degrees of freedom.
    In clustered data it takes a cluster of `per_df` observations to add one.
    """

    effect: float
    df: int
    size: float
    model_df: float | None = None
    per_df: float = 1.0

    def power(self, n: ArrayLike, alpha: float) -> Array:
        critical_value(alpha)  # checks alpha
        if not (np.asarray(n) > (self.model_df or 0)).all():
            raise ValueError(f"n must be above {self.model_df or 0:g}.")
        shift = np.minimum(self.effect * np.asarray(n, float), 1e8)
        if self.model_df is None:
            return 1 - special.chndtr(special.chdtri(self.df, alpha), self.df, shift)
        rest = (np.asarray(n, float) - self.model_df) / self.per_df
        below = special.ncfdtr(self.df, rest, shift, special.fdtri(self.df, rest, 1 - alpha))
        return 1 - np.nan_to_num(below)  # SciPy gives NaN where it underflows

    def sample_size(self, power: float, alpha: float) -> int:
        """The least whole number of observations that has the `power`."""
        if not alpha < power < 1:
            raise ValueError(f"power must lie between alpha and 1, such as 0.8, not {power}.")
        low = math.floor(self.model_df or 0)
        high = low + 1
        while self.power(high, alpha) < power:
            low, high = high, 2 * high
            if high > 1e18:
                raise ValueError("The hypothesis holds at these parameters. Pass others as params=.")
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.power(middle, alpha) < power else (low, middle)
        return high


def _assumed(fit: Fitted, params: Any) -> Array:
    """The estimate, with the entries that `params` gives: by name, or all of them in order."""
    theta, names = fit._optimum.theta.copy(), list(fit._problem.names)
    if not hasattr(params, "keys"):
        if np.shape(params) != (len(fit.names),):
            raise ValueError(f"params must map names to values, or hold all {len(fit.names)} in order.")
        params = dict(zip(names, params, strict=False))
    given: Mapping[str, float] = dict(params)
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"params names {listed(unknown)}, but the parameters are {listed(names, 20)}.")
    if lost := [n for n, x in zip(names, fit._reported[0], strict=True) if np.isinf(x) and n not in given]:
        raise ValueError(f"The estimate of {listed(lost)} is infinite, so params must give it a value.")
    theta[[names.index(name) for name in given]] = list(given.values())
    return unaliased(fit, np.where(fit._optimum.aliased & np.isnan(theta), 0.0, theta))


def study(fit: Fitted, matrix: Array, values: Array, params: Any = None) -> Study:
    """The test of `matrix @ theta = values` in data like the fit's, at `params` or else the estimate."""
    model = fit._optimum.model
    if params is None:
        shift = wald_statistic(fit, matrix, values, fit._root())
    else:
        fit._need_likelihood("Power at other parameters")
        if not model.likelihood.has_expectation:
            raise ValueError(
                "Power at other parameters needs the expected information. Declare mean=, support= or "
                "simulate= for the model, or leave out params= to assume the estimate."
            )
        fit._check_data()
        theta = _assumed(fit, params)
        z = model.free(model.to_working(theta))
        tangents = model.tangents(z, np.eye(len(z)))
        information = model.likelihood.sweep(model.working(z), 2, True, model.basis).information
        factor = HOST.cholesky(tangents.T @ information @ tangents)
        if not np.isfinite(factor).all():
            raise ValueError(
                "The information is not finite at params. Choose values inside the model's domain."
            )
        root = natural(model.basis, tangents @ HOST.lower_inverse(factor).T)
        shift = quadratic_form(matrix @ root, matrix @ theta - values) / fit._scale
    rows = fit._by_row._optimum.model.likelihood.regression
    trials = rows and rows.data.get("trials")
    size = (
        fit.nobs if trials is None or fit._dispersion_df is not None else float(fit._by_row._weights @ trials)
    )
    if fit._wald_df is not None and fit._wald_df != fit._dispersion_df:
        cluster = size / (fit._wald_df + 1)
        return Study(shift / size, len(matrix), size, cluster, cluster)
    if fit._dispersion_df is not None:
        return Study(shift / size, len(matrix), size, size - fit._dispersion_df)
    return Study(shift / size, len(matrix), size)
