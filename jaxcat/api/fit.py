"""`Fit`: what every eager entry point returns. It names things, and hands the work to `inference`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.backend import Array, PyTree
from jaxcat.inference import testing
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import restriction
from jaxcat.inference.results import TestResult, critical_value, two_sided
from jaxcat.report.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


class MissingHookError(AttributeError, ValueError):
    """The model does not say enough about its response for this result."""


class Fit(Fitted):
    """A fitted model, with the names that statsmodels users know."""

    converged = True  # a fit that does not converge raises a ConvergenceError instead

    def __repr__(self) -> str:
        return f"<Fit: {self.title}; {len(self.names)} parameters, {self.nobs:g} observations>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _index(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(self.names, dtype=object)

    def _series(self, values: Array) -> "pd.Series":
        import pandas as pd

        return pd.Series(values[: len(self._index)].copy(), self._index, copy=False)

    def _frame(self, columns: dict[str, Array]) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            {name: np.asarray(x)[: len(self._index)] for name, x in columns.items()}, self._index
        )

    @property
    def params(self) -> "pd.Series":
        return self._series(self.reported[0])

    @property
    def estimate(self) -> PyTree:
        """The estimate, shaped like `init`; for a named model, the values of `params`."""
        values, unravel = self.reported[0].copy(), self.problem.unravel
        return values[: len(self.names)] if unravel is None else unravel(values)

    @property
    def bse(self) -> "pd.Series":
        return self._series(self.standard_errors)

    @property
    def tvalues(self) -> "pd.Series":
        """Estimates over standard errors: z statistics, or t where the dispersion is estimated."""
        with np.errstate(all="ignore"):
            return self._series(self.reported[0] / self.standard_errors)

    @property
    def pvalues(self) -> "pd.Series":
        return self._series(two_sided(self.tvalues.to_numpy(), self.dispersion_df))

    def cov_params(self, information: str | None = None) -> "pd.DataFrame":
        """The covariance of `params`, from the fit's own kind of information or from the one named."""
        root = np.where(self.reported[1][:, None], self.root(information), np.nan)
        return self._frame(dict(zip(self.names, root @ root.T, strict=False)))

    def conf_int(self, alpha: float = 0.05) -> "pd.DataFrame":
        """Wald intervals of level `1 - alpha`, in the columns `lower` and `upper`."""
        reach = critical_value(alpha, self.dispersion_df) * self.standard_errors
        return self._frame({"lower": self.reported[0] - reach, "upper": self.reported[0] + reach})

    @cached_property
    def nobs(self) -> float:
        """The number of observations, which is the sum of the frequency weights."""
        total = float(self.weights.sum())
        return int(total) if total.is_integer() else total

    @property
    def n_params(self) -> float:
        """The number of free parameters, as AIC and BIC count them."""
        return self.optimum.rank

    @property
    def df_resid(self) -> float:
        return self.nobs - self.optimum.rank + self.hidden

    @property
    def llf(self) -> float:
        """The log-likelihood at the estimate, without any penalty."""
        return self.optimum.loglik

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self.n_params

    @property
    def bic(self) -> float:
        return -2 * self.llf + float(np.log(self.nobs)) * self.n_params

    @property
    def deviance(self) -> float:
        raise MissingHookError(
            "The deviance needs a saturated model. Pass saturated= to the fit, or use a jc.Family."
        )

    def predict(self, new: Any = None) -> Any:
        raise MissingHookError("predict needs the mean of the response. Pass mean= to the fit.")

    def residuals(self, kind: str = "response") -> Any:
        raise MissingHookError("residuals need the mean of the response. Pass mean= to the fit.")

    def _restriction(self, hypothesis: Any) -> tuple[Array, Array]:
        return restriction(self, hypothesis)

    def lr_test(self, hypothesis: Any) -> TestResult:
        """The likelihood-ratio test of text such as "x1 = x2, x3 = 0.5", a pair `(C, xi)`, or a smaller fit."""
        return testing.lr_test(self, *self._restriction(hypothesis))

    def wald_test(self, hypothesis: Any, information: str | None = None) -> TestResult:
        """The Wald test. See `lr_test` for the hypothesis."""
        return testing.wald_test(self, *self._restriction(hypothesis), self.root(information))

    def score_test(self, hypothesis: Any, information: str | None = None) -> TestResult:
        """Rao's score test. See `lr_test` for the hypothesis."""
        return testing.score_test(self, *self._restriction(hypothesis), information or self.information)

    def to_frame(self, alpha: float = 0.05) -> "pd.DataFrame":
        """The coefficient table as a tidy frame, with one row a parameter."""
        columns = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "pvalue": self.pvalues}
        return self._frame(columns).join(self.conf_int(alpha)).rename_axis("term").reset_index()

    def _facts(self) -> list[tuple[str, Any]]:
        """The figures above the table. A model adds its own."""
        return [
            ("Observations", self.nobs),
            ("Log-likelihood", self.llf),
            ("AIC", self.aic),
            ("BIC", self.bic),
        ]

    def _notes(self) -> list[str]:
        """The sentences below the table. A model adds its own."""
        penalised = "" if self.problem.objective.penalty is None else "penalised "
        notes = [f"Standard errors are from the {penalised}{self.information} information."]
        if self.prepared is not None and self.prepared.rows.n_missing:
            notes.append(f"Rows dropped for missing values: {self.prepared.rows.n_missing}.")
        return notes + [message for message, _ in self.irregularities()]

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit as a table, which prints as text and shows as HTML in a notebook."""
        table, letter = self.to_frame(alpha).set_index("term"), "z" if self.dispersion_df is None else "t"
        table.columns = [
            "estimate",
            "std err",
            letter,
            f"P>|{letter}|",
            f"[{alpha / 2:g}",
            f"{1 - alpha / 2:g}]",
        ]
        return Summary(self.title, self._facts(), table, self._notes())
