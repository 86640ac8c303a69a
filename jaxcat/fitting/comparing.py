"""The methods of a `Fit` that test hypotheses and compare models."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.fitting import selection
from jaxcat.fitting.updating import Updating
from jaxcat.inference import anova as tables
from jaxcat.inference import delta, link_tests, power, submodels, testing
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import independent_rows
from jaxcat.inference.nesting import nest
from jaxcat.inference.nulls import Null, null_model
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.runtime.backend import Array
from jaxcat.runtime.precision import float64

if TYPE_CHECKING:
    import pandas as pd

_TYPES = {1: tables.in_sequence, 2: tables.after_others, 3: tables.after_all}


class Comparing(Updating):
    """Tests, analysis of deviance, the null model and power."""

    def _nest(self, small: Fitted) -> Null:
        """A smaller fit as a hypothesis, where neither fit has constraints."""
        return nest(self, small)

    def _null_of(self, matrix: Array, values: Array) -> Null:
        return Null(self, matrix, values)

    def _footing(self) -> tuple[Fitted, Hashable]:
        """A fit that has this one's rows, and what else another must share for their AIC to compare."""
        return self._bare(), None

    def _nested(self, small: Any) -> Null:
        """A smaller fit as a hypothesis. Where either fit has constraints, it must keep those of this one."""
        whole, constraints = self._unconstrained or self, getattr(small, "_constraints", None)
        if constraints is None and self._constraints is None:
            return self._nest(small)
        if constraints is None:
            null = whole._nest(small)
            constraints = null.matrix, null.values
        elif small._unconstrained._optimum is not whole._optimum:
            between = whole._nest(small._unconstrained)
            rows = np.vstack([between.matrix, small._constraints_in(whole)])
            constraints = rows, np.append(between.values, constraints.values)
        null = self._null_of(*submodels.beyond_constraints(self, *constraints))
        if null.df != self._optimum.rank - small._optimum.rank or not np.isclose(
            null.maximum, small._optimum.value, 1e-9, 1e-6
        ):
            raise ValueError(
                "The other fit is no special case of this one under its constraints. Compare them by AIC."
            )
        return null

    def _null(self, hypothesis: Any) -> Null:
        """Text, a matrix or a smaller fit, in the one form that all tests take."""
        if isinstance(hypothesis, Fitted):
            return self._nested(hypothesis)
        null = self._null_of(*submodels.beyond_constraints(self, *self._restriction(hypothesis)))
        if not null.df:
            raise ValueError(
                "The constraints of this fit make the hypothesis true. Test the fit before constrained()."
            )
        return null

    def lr_test(self, hypothesis: Any) -> TestResult:
        """Test a hypothesis by the likelihood ratio.

        If the hypothesis lies on a boundary, as "theta = inf" does in the negative binomial, the p-value
        is from a mixture of chi-squares. One under which a parameter has no effect is refused;
        `jc.bootstrap_test` takes it.

        Parameters
        ----------
        hypothesis : str, tuple or Fit
            Equations such as "x1 = x2, x3 = 0.5", a pair `(C, xi)` for `C b = xi`, or a smaller fit that is
            nested in this one, on the same rows.

        Returns
        -------
        TestResult
            Its `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.lr_test("tnf = ifn").df
        1
        """
        self._need_likelihood("The likelihood-ratio test")
        return testing.lr_test(self._null(hypothesis))

    def wald_test(self, hypothesis: Any, information: str | None = None) -> TestResult:
        """Test a hypothesis by Wald's statistic, with the fit's own covariance.

        Parameters
        ----------
        hypothesis : str, tuple, Fit or callable
            As for `lr_test`, or a function as for `delta`, which is tested against zero.
        information : {"observed", "expected"}, optional
            By default the fit's own kind.

        Returns
        -------
        TestResult
            Its `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.wald_test("tnf = 0, ifn = 0").df
        2
        """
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
        """Test a hypothesis by Rao's score statistic.

        Parameters
        ----------
        hypothesis : str, tuple or Fit
            As for `lr_test`.
        information : {"observed", "expected"}, optional
            By default the fit's own kind.

        Returns
        -------
        TestResult
            Its `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.score_test("ifn = 0").df
        1
        """
        self._need_likelihood("The score test")
        return testing.score_test(self._null(hypothesis), information)

    def link_test(self, against: Any = None) -> TestResult:
        """Test an estimated link against a standard link that it contains, by the likelihood ratio.

        Parameters
        ----------
        against : str or dict, optional
            The name of a link that the fit's link contains, or values of its shapes. It may be left out if
            the link contains only one.

        Returns
        -------
        TestResult
            Its `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> workers, link = jc.datasets.breathing(), jc.links.aranda_ordaz()
        >>> fit = jc.ordinal("result ~ age * smoking", workers, link=link, weights="count")
        >>> fit.link_test("logit").df
        1
        """
        return link_tests.link_test(self, against)

    def anova(self, test: str | None = None, *, type: int = 1) -> "pd.DataFrame":
        """Test each term of the model, in an analysis of deviance.

        Parameters
        ----------
        test : {"lr", "wald", "score", "chisq", "F"}, optional
            The default is "lr", or "wald" for a robust fit. With an estimated dispersion the tests are F
            tests, unless `test` is "chisq". Terms in sequence have only the likelihood ratio.
        type : {1, 2, 3}, default 1
            With 1 the terms are added in sequence. With 2 each comes after all terms that do not contain it.
            With 3 each comes after all others, and is averaged over the levels of the factors that it
            interacts with, however they were coded.

        Returns
        -------
        pandas.DataFrame
            A row for each term, with the test in the columns `df`, `statistic`, `pvalue` and `law`. A test
            that does not hold has a `note`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.anova(type=2).index.tolist()
        ['tnf', 'ifn']
        """
        if (table := _TYPES.get(type)) is None:
            raise ValueError(f"type must be 1, 2 or 3, not {type!r}.")
        return table(self, test)

    def drop1(self, terms: str | Sequence[str] | None = None, test: str | None = None) -> "pd.DataFrame":
        """Test the fit against itself without one term at a time, on the same rows.

        Parameters
        ----------
        terms : str or list of str, optional
            By default, each term that no interaction contains.
        test : {"lr", "wald", "score", "chisq", "F"}, optional
            The default is "lr", or "wald" for a robust fit. With an estimated dispersion the tests are F
            tests, unless `test` is "chisq".

        Returns
        -------
        pandas.DataFrame
            A row for the fit and one for each term, with the test in the columns `df`, `statistic`, `pvalue`
            and `law`. A test that does not hold has a `note`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.drop1().index.tolist()
        ['(none)', 'tnf', 'ifn']
        """
        return tables.without_each(self, terms, test)

    def add1(self, terms: str | Sequence[str], test: str | None = None) -> "pd.DataFrame":
        """Test the fit against itself with one more term at a time.

        A term with missing values is tested in the rows that have it.

        Parameters
        ----------
        terms : str or list of str
            The terms to try, such as "z + log(w)" or ".^2", in which the dot stands for the fit's own. An
            interaction is left out while a term that it contains is still among those to try.
        test : {"lr", "wald", "score", "chisq", "F"}, optional
            The default is "lr", or "wald" for a robust fit. With an estimated dispersion the tests are F
            tests, unless `test` is "chisq".

        Returns
        -------
        pandas.DataFrame
            A row for the fit and one for each term, with the test in the columns `df`, `statistic`, `pvalue`
            and `law`. A test that does not hold has a `note`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> round(float(fit.add1(".^2").statistic["tnf:ifn"]), 3)
        17.775
        """
        return selection.with_each(self, terms, test)

    @cached_property
    def df_model(self) -> int:
        """How many more parameters the fit has than the null model.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.df_model
        2
        """
        submodels.slope_terms(self)
        if self._selects:
            return int(np.count_nonzero(self._optimum.theta[self._parameters.positions(Role.SLOPE)]))
        return len(submodels.keeping(self))

    @cached_property
    def _null_loglik(self) -> float:
        return submodels.null_optimum(self).loglik

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model, which keeps the offset, intercepts and thresholds.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> bool(fit.llnull < fit.llf)
        True
        """
        return self._full_loglik(self._null_loglik)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the null model. As in R, a family's shape stays at its estimate.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> bool(fit.null_deviance > fit.deviance)
        True
        """
        deviance, shapes = self.deviance, self._parameters.positions(Role.SHAPE)
        null = submodels.null_optimum(self, every_shape=True).loglik if shapes else self._null_loglik
        return deviance + 2 * (self._optimum.loglik - null)

    def null_test(self) -> TestResult:
        """Test all slopes at once: by the likelihood ratio, or by Wald's statistic if the fit is robust.

        Returns
        -------
        TestResult
            Its `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.null_test().df
        2
        """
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
        """A counterpart of R squared, from `llf`, `llnull` and `nobs`.

        Parameters
        ----------
        kind : {"mcfadden", "cox_snell", "nagelkerke"}, default "mcfadden"
            Whose measure to give.

        Returns
        -------
        float
            The measure.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> bool(fit.pseudo_rsquared() == 1 - fit.llf / fit.llnull)
        True
        """
        return submodels.pseudo_rsquared(kind, self.llf, self.llnull, self.nobs)

    def _study(self, hypothesis: Any, params: Any) -> power.Study:
        null = self._null(hypothesis)
        null.require_regular("the non-central chi-square")
        return power.study(self, null.matrix, null.values, params)

    def power(self, hypothesis: Any, n: Any = None, alpha: float = 0.05, params: Any = None) -> Any:
        """The chance that Wald's test rejects a hypothesis, in new data whose covariates are like the fit's.

        Parameters
        ----------
        hypothesis : str, tuple or Fit
            As for `lr_test`.
        n : int or array, optional
            The number of observations, or of trials in a binomial model. By default it is that of the fit.
        alpha : float, default 0.05
            The level of the test.
        params : dict, optional
            True values by name. The others are the fit's estimates.

        Returns
        -------
        float or array
            The power for each `n`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> round(fit.power("ifn = 0", params={"ifn": 0.0}), 6)
        0.05
        """
        study = self._study(hypothesis, params)
        found = study.power(study.size if n is None else n, alpha)
        return found if np.ndim(found) else float(found)

    def sample_size(
        self, hypothesis: Any, power: float = 0.8, alpha: float = 0.05, params: Any = None
    ) -> int:
        """The least number of observations at which Wald's test of a hypothesis has some power.

        Parameters
        ----------
        hypothesis : str, tuple or Fit
            As for `lr_test`.
        power : float, default 0.8
            The chance of rejecting that is wanted.
        alpha : float, default 0.05
            The level of the test.
        params : dict, optional
            True values by name. The others are the fit's estimates.

        Returns
        -------
        int
            The least `n` at which the method `power` gives that much.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.power("ifn = 0", fit.sample_size("ifn = 0", 0.9)) >= 0.9
        True
        """
        return self._study(hypothesis, params).sample_size(power, alpha)


def _described(fit: Comparing, fits: Sequence[Comparing]) -> str:
    """The formulas of a fit, with those of its named options that set it apart from some other of `fits`."""
    formula, further = fit.formula, fit._further_formulas(fit._arguments)
    if isinstance(formula, Mapping):
        parts = [f"{key}: {text}" for key, text in formula.items() if isinstance(text, str)]
    else:
        parts = [formula or fit._title]
    for name, value in fit._arguments.items():
        is_plain = isinstance(value, str | bool) and name not in ("formula", "predictors")
        others = (other._arguments.get(name) for other in fits)
        if name in further or (
            is_plain and not all(isinstance(x, str | bool) and x == value for x in others)
        ):
            parts.append(f"{name}={value}")
    return ", ".join(parts + [fit._constraint_text] * bool(formula and fit._constraint_text))


@float64()
def anova(*fits: Comparing, test: str | None = None) -> "pd.DataFrame":
    """Test nested fits, each against the next smaller.

    Parameters
    ----------
    *fits : Fit
        Fits of the same rows, in any order. One fit alone has its terms tested in sequence.
    test : {"lr", "wald", "score", "chisq", "F"}, optional
        The default is "lr", or "wald" for a robust fit. With an estimated dispersion the tests are F tests,
        unless `test` is "chisq". The dispersion is that of the largest fit.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, from the smallest up, labelled by its position among the arguments. It has the
        fit's `formula`, and the test in the columns `df`, `statistic`, `pvalue` and `law`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> round(float(anova(fit, fit.update(". ~ tnf * ifn")).statistic[1]), 3)
    17.775
    """
    if not fits or not all(isinstance(fit, Comparing) for fit in fits):
        raise TypeError('anova takes fits, as in anova(smaller, larger, test="lr").')
    if len(fits) == 1:
        return fits[0].anova(test)
    table = tables.between(fits, lambda large, method, small: getattr(large, f"{method}_test")(small), test)
    table.insert(0, "formula", [_described(fits[position], fits) for position in table.index])
    return table
