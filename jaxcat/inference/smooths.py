"""The effective degrees of freedom of smooth terms, and the tests that they are zero."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nulls import Null
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.runtime.backend import Array


def weighted_tail(statistic: float, weights: Array, df_denom: float | None = None) -> float:
    """The chance that a sum of chi-squares on one df, times `weights`, exceeds `statistic`.

    With `df_denom` the sum is over an estimated dispersion. The moment generating function is inverted along
    a path through the saddle point, so that a small chance keeps its digits.

    >>> round(weighted_tail(2.0, np.ones(2)), 10)  # exp(-1)
    0.3678794412
    """
    from scipy.optimize import minimize_scalar

    if not statistic > 0:
        return 1.0
    x, weights = statistic / weights.max(), weights / weights.max()

    def exponent(s: Array) -> Array:
        below = s * x if df_denom is None else df_denom / 2 * np.log1p(2 * s * x / df_denom)
        return -np.log1p(-2 * np.multiply.outer(s, weights)).sum(axis=-1) / 2 - below - np.log(s)

    saddle = minimize_scalar(exponent, bounds=(0, 0.5), method="bounded", options={"xatol": 1e-9}).x
    # The path bends to the right, where the integrand fades, and so do its oscillations.
    step, width = 0.02, min(saddle, 0.5 - saddle)
    u = np.arange(step / 2, 60, step)
    path = saddle + width * (1j * np.sinh(u) + 0.2 * (np.cosh(u) - 1))
    slope = width * (1j * np.cosh(u) + 0.2 * np.sinh(u))
    return float(np.clip(step / np.pi * (np.exp(exponent(path)) @ slope).imag, 0.0, 1.0))


class Shrunken:
    """How far the penalty of a `fit` shrinks its parameters. The diagonal of `shares` has the edf of each."""

    def __init__(self, fit: Fitted) -> None:
        fit._check_data()
        self.fit, optimum = fit, fit._optimum
        self.information = optimum.objective.likelihood.sweep(optimum.theta, 2, optimum.expected).information
        self.covariance = optimum.root @ optimum.root.T
        self.shares = self.covariance @ self.information

    def edf(self, positions: Sequence[int]) -> float:
        return float(self.shares.diagonal()[list(positions)].sum())

    def test(self, positions: Sequence[int]) -> TestResult:
        """Test that the curves with the coefficients at `positions` are zero."""
        fit, name = self.fit, "Wald test of a smooth"
        at = np.array([j for j in positions if not fit._optimum.aliased[j]])
        if not fit._reported[1][at].all():
            return TestResult(name, np.nan, np.nan, np.nan, fit._wald_df)
        has_line = not all(fit._parameters[j].penalised for j in at.tolist())
        statistics, weights, df = self._truncated(at) if has_line else self._of_effects(at)
        pvalue = np.mean([weighted_tail(each, weights, fit._wald_df) for each in statistics])
        found = chi_square_test(name, float(np.mean(statistics)), df, fit._wald_df)
        return replace(found, pvalue=float(pvalue))

    def _truncated(self, at: np.ndarray) -> tuple[list[float], Array, float]:
        """Wald's statistic for the curve's values, on as many principal components as it has df.

        The statistic, its weights and its df are those of Wood (2013), "On p-values for smooth components of
        an extended generalized additive model". A fraction of a component has either sign, and so two values.
        """
        sizes, axes = np.linalg.eigh(self.information[np.ix_(at, at)])
        metric = np.sqrt(sizes.clip(0))[:, None] * axes.T
        axes, errors, _ = np.linalg.svd(metric @ self.fit._root()[at], full_matrices=False)
        real = errors > 1e-7 * errors[0]
        z = np.append((metric @ self.fit._optimum.theta[at] @ axes)[real] / errors[real], 0.0)
        df = 2 * self.edf(at.tolist()) - (self.shares[at] * self.shares.T[at]).sum()
        df = float(np.clip(df, 1, real.sum()))
        whole, part = int(df), df % 1
        cross = np.sqrt(part * (1 - part) / 2)
        main, mixed = z[:whole] @ z[:whole] + part * z[whole] ** 2, 2 * cross * z[whole - 1] * z[whole]
        weights = np.append(np.ones(whole - 1), np.linalg.eigvalsh([[1, cross], [cross, part]]))
        return [main + mixed, main - mixed], weights.clip(0), df

    def _of_effects(self, at: np.ndarray) -> tuple[list[float], Array, float]:
        """The same for a curve that the penalty can remove whole, whose df say nothing about its law.

        This is the test of Wood (2013), "A simple test for random effects in regression models".
        """
        fit, rows = self.fit, self.covariance[at]
        factor = np.linalg.cholesky(rows[:, at] * fit._scale)
        if fit._sandwich is None:
            rows = solve_triangular(factor, rows, lower=True)
            spread = rows @ self.information @ rows.T * fit._scale
        else:
            rows = solve_triangular(factor, fit._root()[at], lower=True)
            spread = rows @ rows.T
        z = solve_triangular(factor, fit._optimum.theta[at], lower=True)
        return [z @ z], np.linalg.eigvalsh(spread).clip(0), len(at)


def smooth_test(null: Null) -> TestResult | None:
    """The test of a hypothesis that only sets whole curves to zero, or None for any other hypothesis."""
    fit, involved = null.fit, set(np.flatnonzero(null.matrix.any(axis=0)).tolist())
    curves = [at for at in fit._parameters.curves.values() if not involved.isdisjoint(at)]
    positions = [j for at in curves for j in at if not fit._optimum.aliased[j]]
    if not curves or involved != set(positions) or null.df != len(positions) or null.values.any():
        return None
    return Shrunken(fit).test(positions)
