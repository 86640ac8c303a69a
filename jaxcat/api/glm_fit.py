"""The fit of a generalised linear model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxcat.api.predicting import Predicting
from jaxcat.api.setup import Parameters
from jaxcat.engine.backend import Array
from jaxcat.engine.design import Term, own_slots
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import static
from jaxcat.frames.design import Design
from jaxcat.inference.prediction import Surface
from jaxcat.models.glm import GLM


class RowDetails(NamedTuple):
    """For each row in use; a binomial row's `y` and `mean` are proportions."""

    y: Array
    mean: Array
    slope: Array
    variance: Array
    deviance: Array

    @property
    def pearson(self) -> Array:
        with np.errstate(all="ignore"):
            return np.where(self.variance > 0, (self.y - self.mean) / np.sqrt(self.variance), 0.0)


def _terms(designs: Mapping[str, Design]) -> list[Term]:
    parameters = Parameters()
    parameters.add_design(designs["mean"])
    if "scale" in designs:
        parameters.add_design(designs["scale"].without_intercept(), own_slots([1]))
    return parameters.terms


@dataclass(eq=False, repr=False)
class GLMFit(Predicting):
    """`modelled` is the level of a binomial response that counts as a success, if it has a name."""

    model: GLM = field(kw_only=True)
    modelled: str | None = field(default=None, kw_only=True)

    @cached_property
    def details(self) -> RowDetails:
        likelihood = self.likelihood
        y = likelihood.data["y"] / likelihood.data.get("trials", 1.0)
        return RowDetails(y, *likelihood.map_rows(static(GLM.details, self.model), self.optimum.theta))

    @cached_property
    def deviance(self) -> float:
        if self.model.family.built_in and not self.model.family.shape:  # their saturated value is zero
            return max(-2 * self.optimum.loglik, 0.0)
        return float(self.weights @ self.details.deviance)

    @cached_property
    def pearson_chi2(self) -> float:
        return float(self.weights @ self.details.pearson**2)

    @cached_property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom, if the family has a dispersion, and otherwise 1."""
        if not self.model.family.dispersion:
            return 1.0
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else np.nan

    @property
    def dispersion_df(self) -> float | None:
        return self.df_resid if self.model.family.dispersion else None

    @property
    def theta(self) -> float:
        """The negative binomial's `theta`, in the variance `mu + mu^2 / theta`."""
        return float(self.reported[0][self._theta_position])

    @property
    def theta_se(self) -> float:
        return float(self.standard_errors[self._theta_position])

    @property
    def _theta_position(self) -> int:
        if "theta" not in self.model.family.shape:
            raise AttributeError(f"The {self.model.family.name} family has no theta.")
        return list(self.problem.names).index("theta")

    @property
    def n_params(self) -> float:
        return self.optimum.rank + self.model.family.dispersion

    def full_loglik(self, kernel: float) -> float:
        """The log-likelihood with all constants, from the engine's. As in R, a dispersion is deviance / n."""
        family, likelihood, dispersion = self.model.family, self.problem.objective.likelihood, 1.0
        assert isinstance(likelihood, RegressionLikelihood)
        if family.quasi:
            return np.nan
        if family.constant is None or (family.takes == "log_tails" and "trials" not in likelihood.data):
            return kernel
        if family.dispersion:
            counted = 1.0 if family.name == "gaussian" else likelihood.data.get("precision", 1.0)
            dispersion = -2 * kernel / float((self.weights * counted).sum())
            if dispersion <= 0:
                return np.inf
        data = {**likelihood.data, "dispersion": np.broadcast_to(dispersion, likelihood.n_rows)}
        constants = replace(likelihood, terms=(), data=data).map_rows(
            static(GLM.constant, self.model), self.optimum.theta
        )
        return kernel / dispersion + float(self.weights @ constants[0])

    @cached_property
    def llf(self) -> float:
        return self.full_loglik(self.optimum.loglik)

    def surface(self, kind: str = "response") -> Surface:
        if kind not in ("response", "link"):
            raise ValueError(f'kind must be "response" or "link", not {kind!r}.')
        slots = self.optimum.likelihood.model.slots
        if kind == "link":
            return Surface(self, static(GLM.linear, self.model), _terms, slots)
        function, bounds = static(GLM.mean, self.model), self.model.family.bounds
        return Surface(self, function, _terms, slots, bounds=bounds, monotone=True)

    def _facts(self) -> list[tuple[str, Any]]:
        facts = super()._facts()[: 1 if self.model.family.quasi else None]
        facts += [("Residual df", self.df_resid), ("Deviance", self.deviance)]
        if self.model.family.dispersion:
            facts.append(("Dispersion", self.dispersion))
        if self.hidden:
            facts += [("Theta", self.theta), ("Std err of theta", self.theta_se)]
        return facts

    def _notes(self) -> list[str]:
        assert self.prepared is not None and self.prepared.response is not None
        modelled = f"The model is for the probability that {self.prepared.response.name} is {self.modelled}."
        return ([] if self.modelled is None else [modelled]) + super()._notes()
