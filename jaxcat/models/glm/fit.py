"""The fit of a generalised linear model."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.design import Term, own_slots
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import ConvergenceError
from jaxcat.fitting.parameters import Parameters
from jaxcat.fitting.predicting import Predicting
from jaxcat.frames.design import Design
from jaxcat.inference import gof
from jaxcat.inference.prediction import Surface
from jaxcat.inference.residuals import Diagnostics
from jaxcat.inference.results import TestResult
from jaxcat.models.glm.likelihood import GLM
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64
from jaxcat.runtime.row_functions import static

if TYPE_CHECKING:
    import pandas as pd


def glm_terms(designs: Mapping[str, Design]) -> list[Term]:
    parameters = Parameters()
    parameters.add_design(designs["mean"])
    if "scale" in designs:
        parameters.add_design(designs["scale"].without_intercept(), "scale", own_slots([1]))
    return parameters.terms


@dataclass(eq=False, repr=False)
class GLMFit(Predicting):
    """`modelled` is the level of a binomial response that counts as a success, if it has a name."""

    _model: GLM = field(kw_only=True)
    _modelled: str | None = field(default=None, kw_only=True)

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        return Diagnostics(self, self._model)

    def _aligned(self, values: Array, name: str) -> "pd.Series":
        assert self._prepared is not None
        return self._prepared.rows.align(values, name=name)

    @property
    def fittedvalues(self) -> "pd.Series":
        """The fitted means, or binomial probabilities, with NaN in the rows that the fit left out."""
        return self._aligned(self._diagnostics.mean, "fitted")

    def residuals(
        self, kind: str = "response", standardized: bool = False, *, seed: Any = None
    ) -> "pd.Series":
        """The "response", "pearson", "working", "deviance" or (randomised) "quantile" residuals.

        Binomial response residuals are proportions. `standardized` divides by the standard error, with
        its dispersion and leverage. With frequency weights, each is that of one observation.
        """
        return self._aligned(self._diagnostics.residuals(kind, standardized, seed), kind)

    @property
    def leverage(self) -> "pd.Series":
        """The diagonal of the hat matrix; with frequency weights, for one observation of each row."""
        return self._aligned(self._diagnostics.leverage, "leverage")

    @property
    def cooks_distance(self) -> "pd.Series":
        return self._aligned(self._diagnostics.cooks_distance, "cooks_distance")

    def gof(self) -> gof.GoodnessOfFit:
        """Deviance and Pearson tests on the distinct covariate patterns, and tests for sparse data."""
        with float64():
            return gof.goodness_of_fit(self._diagnostics)

    def overdispersion_test(self) -> TestResult:
        """Test the binomial or Poisson variance against a larger one.

        That is Pearson's X2, or Farrington's form of it if counts are small. A negative binomial fit gives
        the likelihood-ratio test against the Poisson.
        """
        with float64():
            return gof.overdispersion_test(self._diagnostics)

    def simulate(self, n: int = 1, seed: Any = None) -> "pd.DataFrame":
        """`n` columns of new responses from the fitted model, on the caller's index.

        With frequency weights each row is repeated that often, and rows that the fit left out are absent.
        """
        import pandas as pd

        assert self._prepared is not None
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"n is the number of data sets to draw, so it must be 1 or more, not {n!r}.")
        law, rows = self._diagnostics.distribution, self._prepared.rows
        at = np.arange(rows.n_used)[law.expanded(n)]
        drawn = law.sample(np.random.default_rng(seed), np.tile(at, n)).reshape(n, -1).T
        if self._model.family.takes == "log_tails" and "var_weights" in self._prepared.columns:
            drawn = drawn / self._prepared.columns["var_weights"][at, None]
        if (self._weights == 1).all():
            return rows.align(drawn)
        return pd.DataFrame(drawn, rows.numbers[at] if rows.index is None else rows.index[rows.numbers[at]])

    def _draw(self, rng: np.random.Generator) -> RegressionLikelihood:
        """The problem's likelihood, with responses drawn from the fitted model."""
        return self._diagnostics.distribution.draw(rng)

    @cached_property
    def _saturated_kernel(self) -> float:
        return 0.0 if self._model.family.is_relative else float(self._weights @ self._diagnostics.saturated)

    @cached_property
    def deviance(self) -> float:
        if self._model.family.is_relative:
            return max(0.0 - 2 * self._optimum.loglik, 0.0)
        return float(self._weights @ self._diagnostics.unit_deviance)

    @cached_property
    def pearson_chi2(self) -> float:
        self._check_data()
        return self._diagnostics.pearson_total()

    @property
    def llsat(self) -> float:
        """The log-likelihood of the saturated model, at the dispersion and the shapes of `llf`."""
        dispersion = self._loglik_dispersion(self._optimum.loglik)
        return self.llf + self.deviance / (2 * dispersion) if dispersion > 0 else self.llf

    @property
    def aic_deviance(self) -> float:
        """AIC in the form `D + 2 p phi`, which quasi-likelihood fits have too."""
        return self.deviance + 2 * (self.n_params - self._model.family.dispersion) * self.dispersion

    @cached_property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom, if the family has a dispersion, or else 1."""
        if not self._model.family.dispersion:
            return 1.0
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else np.nan

    @property
    def _dispersion_df(self) -> float | None:
        return self.df_resid if self._model.family.dispersion else None

    @property
    def theta(self) -> float:
        """The negative binomial's `theta`, in the variance `mu + mu^2 / theta`."""
        return float(self._reported[0][self._theta_position])

    @property
    def theta_se(self) -> float:
        return float(self._standard_errors[self._theta_position])

    @property
    def _theta_position(self) -> int:
        if "theta" not in self._model.family.shape:
            raise AttributeError(f"The {self._model.family.name} family has no theta.")
        return list(self._problem.names).index("theta")

    @property
    def n_params(self) -> float:
        return self.edf + self._model.family.dispersion

    def _loglik_dispersion(self, kernel: float) -> float:
        """As in R, the dispersion in a log-likelihood is the deviance over the number of observations."""
        if not self._model.family.dispersion:
            return 1.0
        data = self._optimum.likelihood.data
        counted = 1.0 if self._model.family.name == "gaussian" else data.get("precision", 1.0)
        return 2 * (self._saturated_kernel - kernel) / float((self._weights * counted).sum())

    def _full_loglik(self, kernel: float, dispersion: float | None = None) -> float:
        """The log-likelihood with all constants, from the engine's."""
        family, data = self._model.family, self._optimum.likelihood.data
        if family.quasi or (family.dispersion and family.constant is None):
            return np.nan
        if family.constant is None or (family.name == "binomial" and "trials" not in data):
            return kernel
        if (dispersion := dispersion or self._loglik_dispersion(kernel)) <= 0:
            return np.inf
        with float64():
            return kernel / dispersion + float(self._weights @ self._model.constants(data, dispersion))

    def _row_constants(self) -> Array:
        if self._model.family.constant is None:
            return super()._row_constants()
        with float64():
            return self._model.constants(self._optimum.likelihood.data, 1.0)

    @property
    def _unit_counts(self) -> Array:
        return self._weights * self._optimum.likelihood.data.get("trials", 1.0)

    def loglik_at(self, dispersion: float) -> float:
        """The log-likelihood of the fitted means, at another dispersion than that of `llf`."""
        if not (self._model.family.dispersion and dispersion > 0):
            raise ValueError("loglik_at takes a dispersion above zero, for a family that has one. Use llf.")
        return self._full_loglik(self._optimum.loglik, dispersion)

    @cached_property
    def dispersion_ml(self) -> float:
        """The maximum-likelihood estimate of the dispersion; NaN for a quasi family."""
        from scipy.optimize import minimize_scalar

        near = self._loglik_dispersion(self._optimum.loglik)
        if not (self._model.family.dispersion and np.isfinite(self.llf)):
            return np.nan if np.isnan(self.llf) else near
        best = minimize_scalar(lambda t: self.llf - self.loglik_at(near * np.exp(t)), (-0.1, 0.0))
        return float(near * np.exp(best.x))

    @cached_property
    def llf(self) -> float:
        return self._full_loglik(self._optimum.loglik)

    def _surface(self, kind: str = "response") -> Surface:
        if kind not in ("response", "link"):
            raise ValueError(f'kind must be "response" or "link", not {kind!r}.')
        slots = self._optimum.likelihood.model.slots
        if kind == "link":
            return Surface(self, static(GLM.linear, self._model), glm_terms, slots)
        function, bounds = static(GLM.mean, self._model), self._model.family.bounds
        return Surface(self, function, glm_terms, slots, bounds=bounds, monotone=True)

    def _facts(self) -> list[tuple[str, Any]]:
        facts = super()._facts()[: 1 if self._model.family.quasi else None]
        facts += [("Residual df", self.df_resid), ("Deviance", self.deviance)]
        with suppress(ConvergenceError):  # without an intercept, the null model may have no valid mean
            facts.append(("Null deviance", self.null_deviance))
        if self._model.family.dispersion:
            facts.append(("Dispersion", self.dispersion))
        if self._hidden:
            facts += [("Theta", self.theta), ("Std err of theta", self.theta_se)]
        return facts

    def _notes(self) -> list[str]:
        assert self._prepared is not None and self._prepared.response is not None
        modelled = (
            f"The model is for the probability that {self._prepared.response.name} is {self._modelled}."
        )
        return ([] if self._modelled is None else [modelled]) + super()._notes()
