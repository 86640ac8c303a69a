"""The methods of a `Fit` that test hypotheses and compare models."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.inference import anova as tables
from jaxcat.inference import delta, link_tests, power, submodels, testing
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import independent_rows, restriction
from jaxcat.inference.nesting import nest
from jaxcat.inference.nulls import Null, null_model
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.runtime.backend import Array
from jaxcat.runtime.precision import float64

if TYPE_CHECKING:
    import pandas as pd


class Comparing(Fitted):
    """Tests, analysis of deviance, the null model and power."""

    def _restriction(self, hypothesis: Any) -> tuple[Array, Array]:
        return restriction(self, hypothesis)

    def _null(self, hypothesis: Any) -> Null:
        """Text, a matrix or a smaller fit, in the one form that all tests take."""
        if isinstance(hypothesis, Fitted):
            return nest(self, hypothesis)
        return Null(self, *self._restriction(hypothesis))

    def lr_test(self, hypothesis: Any) -> TestResult:
        """The likelihood-ratio test of text such as "x1 = x2, x3 = 0.5", a pair `(C, xi)`, or a smaller fit.

        A smaller fit must be nested in this one, on the same rows. If the hypothesis lies on a boundary, as
        "theta = inf" does in the negative binomial, the p-value is from a mixture of chi-squares. One under
        which a parameter has no effect is refused; `jaxcat.bootstrap_test` takes it.
        """
        self._need_likelihood("The likelihood-ratio test")
        return testing.lr_test(self._null(hypothesis))

    def wald_test(self, hypothesis: Any, information: str | None = None) -> TestResult:
        """The Wald test of a hypothesis as for `lr_test`, or that a function as for `delta` is zero."""
        if not callable(hypothesis):
            return testing.wald_test(self._null(hypothesis), information)
        _, values, slopes, regular = delta.linearised(self, hypothesis)
        if not regular.all():
            raise ValueError(
                "The function has no finite value and slope at the estimate, so it has no Wald test."
            )
        linear = independent_rows(slopes, slopes @ self._optimum.theta - values)
        return testing.wald_test(Null(self, *linear), information)

    def score_test(self, hypothesis: Any, information: str | None = None) -> TestResult:
        """Rao's score test. See `lr_test` for the hypothesis."""
        self._need_likelihood("The score test")
        return testing.score_test(self._null(hypothesis), information)

    def link_test(self, against: Any = None) -> TestResult:
        """The likelihood-ratio test of an estimated link against the standard links that it contains."""
        return link_tests.link_test(self, against)

    def anova(self, test: str | None = None) -> "pd.DataFrame":
        """The analysis of deviance, with the terms added in sequence. See `jaxcat.anova` for `test`."""
        return tables.in_sequence(self, test)

    def drop1(self, terms: str | Sequence[str] | None = None, test: str | None = None) -> "pd.DataFrame":
        """The test of dropping each of `terms`; by default, of each that no interaction contains."""
        return tables.without_each(self, terms, test)

    @cached_property
    def df_model(self) -> int:
        """How many more parameters the fit has than the null model."""
        submodels.slope_terms(self)
        if self._selects:
            return int(np.count_nonzero(self._optimum.theta[self._parameters.positions(Role.SLOPE)]))
        return len(submodels.keeping(self))

    @cached_property
    def _null_loglik(self) -> float:
        return submodels.null_optimum(self).loglik

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model, which keeps the offset, intercepts and thresholds."""
        return self._full_loglik(self._null_loglik)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the null model. As in R, a family's shape stays at its estimate."""
        deviance, shapes = self.deviance, self._parameters.positions(Role.SHAPE)
        null = submodels.null_optimum(self, every_shape=True).loglik if shapes else self._null_loglik
        return deviance + 2 * (self._optimum.loglik - null)

    def null_test(self) -> TestResult:
        """The test of all slopes at once: by the likelihood ratio, or by Wald's if the fit is robust."""
        self._need_no_selection("A test")
        if not self.df_model:
            return chi_square_test("Likelihood-ratio test", 0.0, 0)
        null = null_model(self)
        if self._sandwich is not None:
            return testing.wald_test(null)
        if self._problem.objective.penalty is None and not self._parameters.positions(Role.LINK_SHAPE):
            null.known_maximum = self._null_loglik
        return testing.lr_test(null)

    def pseudo_rsquared(self, kind: str = "mcfadden") -> float:
        """The R squared of "mcfadden", "cox_snell" or "nagelkerke", from `llf`, `llnull` and `nobs`."""
        return submodels.pseudo_rsquared(kind, self.llf, self.llnull, self.nobs)

    def _study(self, hypothesis: Any, params: Any) -> power.Study:
        null = self._null(hypothesis)
        null.require_regular("the non-central chi-square")
        return power.study(self, null.matrix, null.values, params)

    def power(self, hypothesis: Any, n: Any = None, alpha: float = 0.05, params: Any = None) -> Any:
        """The chance of rejecting `hypothesis` with `n` observations whose covariates are like the fit's.

        The truth is the estimate, but for the values that `params` gives by name. `n` may be an array,
        counts the trials of a binomial model, and is by default the size of the fit.
        """
        study = self._study(hypothesis, params)
        found = study.power(study.size if n is None else n, alpha)
        return found if np.ndim(found) else float(found)

    def sample_size(
        self, hypothesis: Any, power: float = 0.8, alpha: float = 0.05, params: Any = None
    ) -> int:
        """The least `n` at which the method `power` reaches `power`."""
        return self._study(hypothesis, params).sample_size(power, alpha)


@float64()
def anova(*fits: Comparing, test: str | None = None) -> "pd.DataFrame":
    """Test nested fits, each against the next smaller. The index is their position among the arguments.

    `test` is "lr", "wald" or "score". Where the dispersion is estimated, it is that of the largest fit and
    the tests are F tests, unless `test` is "chisq". One fit alone has its terms tested in sequence.

    >>> import jaxcat as jc
    >>> cells = jc.datasets.cell_differentiation()
    >>> fits = [jc.glm(f"count ~ tnf {sign} ifn", cells, "poisson") for sign in "+*"]
    >>> round(float(anova(*fits).statistic[1]), 3)
    17.775
    """
    if not fits or not all(isinstance(fit, Comparing) for fit in fits):
        raise TypeError('anova takes fits, as in anova(smaller, larger, test="lr").')
    if len(fits) == 1:
        return fits[0].anova(test)
    return tables.between(fits, lambda large, method, small: getattr(large, f"{method}_test")(small), test)
