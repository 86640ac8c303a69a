"""What smooth terms add to the fit of any regression."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxcat.engine.smoothing import Smoothing
from jaxcat.errors import listed
from jaxcat.fitting.eliminated import extended
from jaxcat.fitting.fit import Fit
from jaxcat.frames.formula import split_at
from jaxcat.frames.smooths import spline_columns
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nulls import IrregularError
from jaxcat.inference.results import TestResult, critical_value, result_table
from jaxcat.inference.smooths import Shrunken
from jaxcat.solve.estimation import Problem
from jaxcat.solve.smoothness import Scaled

if TYPE_CHECKING:
    import pandas as pd


class SmoothFit(Fit):
    """A fit with smooth terms. Its other results take their smoothness as known."""

    @cached_property
    def _curve_results(self) -> dict[str, tuple[float, TestResult]]:
        """The edf and the test of each curve."""
        shrunken = Shrunken(self)
        return {name: (shrunken.edf(at), shrunken.test(at)) for name, at in self._parameters.curves.items()}

    @property
    def smooths(self) -> "pd.DataFrame":
        """A row for each curve, with its `edf`, its `sd` around a line, and the test that it is zero.

        The test has the columns `df`, `statistic` and `pvalue`. With an estimated dispersion it is an F test.
        """
        import pandas as pd

        penalty: Any = self._problem.objective.penalty
        rows = []
        for name, (edf, test) in self._curve_results.items():
            precision = penalty.precision[list(self._parameters.curves[name])].max()
            sd = 0.0 if name in penalty.straight else np.sqrt(self._scale / precision)
            rows.append(
                {"edf": edf, "sd": sd, "df": test.df, "statistic": test.statistic, "pvalue": test.pvalue}
            )
        return result_table(rows, pd.Index(list(self._curve_results), name="smooth"))

    def _spline_of(self, curve: str) -> tuple[str, dict[str, Any]]:
        """The variable of a curve as it is written, and what its term learnt from the rows."""
        assert self._prepared is not None
        (text,) = self._parameters[self._parameters.curves[curve][0]].factors
        state = next(p.smooths[text] for p in self._prepared._formulas if text in p.smooths)
        return split_at(text[text.index("(") + 1 : -1], ",")[0], state

    def smooth_curve(
        self, smooth: str | None = None, at: Any = None, *, alpha: float = 0.05
    ) -> "pd.DataFrame":
        """The values of one curve on the scale of its predictor, with a pointwise band.

        The curve has a mean of zero over the rows, unless it multiplies a numeric `by`.

        Parameters
        ----------
        smooth : str, optional
            The curve, as `smooths` names it. It is needed if there are several.
        at : array, optional
            The values of its variable. By default there are 200, from the first knot to the last.
        alpha : float, default 0.05
            The band has the level `1 - alpha`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`, indexed by the variable.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("y ~ s(x)", {"x": range(8), "y": [1, 4, 9, 14, 12, 8, 3, 1]}, "poisson")
        >>> fit.smooth_curve(at=range(8))["estimate"].idxmax().item()
        3.0
        """
        import pandas as pd

        curves = self._parameters.curves
        if smooth not in curves and (smooth is not None or len(curves) > 1):
            raise ValueError(f"Name one of the smooths: {listed(map(repr, curves), 20)}.")
        smooth = smooth or next(iter(curves))
        variable, state = self._spline_of(smooth)
        low, high = state["knots"][[0, -1]]
        x = np.linspace(low, high, 200) if at is None else np.array(at, float).ravel()
        contrasts = np.zeros((len(x), len(self._parameters)))
        contrasts[:, list(curves[smooth])] = spline_columns(state, x)
        values, regular = self._optimum.evaluate(contrasts)
        errors = np.where(regular, np.linalg.norm(contrasts @ self._root(), axis=1), np.nan)
        reach = critical_value(alpha, self._wald_df) * errors
        columns = {"estimate": values, "se": errors, "lower": values - reach, "upper": values + reach}
        return result_table(columns, pd.Index(x, name=variable))

    @cached_property
    def df_model(self) -> float:  # type: ignore[override]
        """How many more effective parameters the fit has than the null model."""
        return super().df_model - (self._optimum.rank - self.edf)

    def _nest(self, small: Fitted) -> NoReturn:
        raise IrregularError(
            "each fit chooses its own smoothness, so fits with smooth terms are not nested",
            "Use drop1 or smooths of the larger fit, or compare them by AIC.",
        )

    def _overall(self) -> list[str]:
        return [
            f"{name} has {edf:.2f} edf. {test}." if np.isfinite(test.pvalue) else f"{name} has no test."
            for name, (edf, test) in self._curve_results.items()
        ]

    def _model_notes(self) -> list[str]:
        own = "The smoothness is chosen by REML. The table leaves out the coefficients of the smooths."
        return [*super()._model_notes(), own]


def with_smooths(kind: Any, problem: Problem) -> Any:
    """The class for a fit of the `kind` to this `problem`."""
    return extended(SmoothFit, kind) if isinstance(problem.objective.penalty, Smoothing) else kind


def at_best_dispersion(fit: Any, unpenalised: int) -> Scaled:
    """The penalised log-likelihood of a regression's `fit` at the dispersion that REML gives it.

    A quasi family has its extended quasi-likelihood.
    """
    from scipy.optimize import minimize_scalar

    kernel, df = fit._optimum.value, fit.nobs - unpenalised
    near = np.divide(2 * (fit._saturated_kernel - kernel), df)
    if fit._law.quasi or fit._law.constant is None or not 0 < near < np.inf:
        return Scaled(-df / 2 * np.log(near), near, df)

    def loss(shift: float) -> float:
        dispersion = near * np.exp(shift)
        return -fit._full_loglik(kernel, dispersion) - unpenalised / 2 * np.log(dispersion)

    best = minimize_scalar(loss, (-0.1, 0.0))
    return Scaled(-best.fun, near * np.exp(best.x), df)
