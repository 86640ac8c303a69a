"""The methods of a fit that can predict. A model supplies `surface`, and gets the rest."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxcat.fitting.fit import Fit
from jaxcat.inference import effects, prediction
from jaxcat.inference.prediction import Surface

if TYPE_CHECKING:
    import pandas as pd

At = Mapping[str, Any] | str | None
Names = str | Sequence[str] | None


def level(interval: bool | str | None, alpha: float) -> float | None:
    """`alpha` if the caller asks for an `interval`, and otherwise None."""
    if interval not in (True, False, None, "confidence"):
        raise ValueError(
            f'interval must be True or "confidence", not {interval!r}. Set the level with alpha=, and '
            "for the spread of new responses use simulate()."
        )
    return alpha if interval else None


class Predicting(Fit):
    """A regression with predictions and marginal effects."""

    def _surface(self, kind: str = "response") -> Surface:
        """What the model predicts on the scale `kind`."""
        raise NotImplementedError

    def predict(
        self,
        new: Any = None,
        kind: str = "response",
        interval: bool | str = False,
        *,
        alpha: float = 0.05,
        offset: Any = None,
    ) -> Any:
        """Predict for each row of new data, or of the fit's own.

        Parameters
        ----------
        new : frame, dict or array, optional
            The rows. Those with missing values give NaN.
        kind : str, default "response"
            What to predict: the mean "response", the "link" scale, or a further kind that the model has.
        interval : bool, default False
            Whether to give standard errors and confidence intervals.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        offset : str, array or float, optional
            By default it comes from the same columns as in the fit.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            One row for each row given. With `interval`, the columns are `estimate`, `se`, `lower` and
            `upper`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.predict({"tnf": [1], "ifn": [20]}, interval=True).columns.tolist()
        ['estimate', 'se', 'lower', 'upper']
        """
        return prediction.predict(self._surface(kind), new, level(interval, alpha), offset=offset)

    def marginal_effects(
        self,
        variables: str | Sequence[str] | None = None,
        at: At = None,
        *,
        by: Names = None,
        newdata: Any = None,
        kind: str = "response",
        slope: str = "dydx",
        adjust: str | None = None,
        alpha: float = 0.05,
    ) -> "pd.DataFrame":
        """Average marginal effects or elasticities, with standard errors by the delta method.

        A numeric variable gives the average derivative, through all its smooth transforms and
        interactions. A factor, a 0/1 variable or one that enters only through steps, as in `I(age >= 65)`,
        gives the average change from its first level.

        Parameters
        ----------
        variables : str or list of str, optional
            By default, all that the model has.
        at : dict or "mean", optional
            Values that all rows are given, in each combination, such as `{"age": [30, 50]}`. "mean" fixes the
            numeric variables at their means, unless they enter only through steps.
        by : str or list of str, optional
            Columns of the data. The averages are taken within each group of rows that they form.
        newdata : frame or "balanced", optional
            The rows to average over, in place of the fit's. "balanced" has each combination of the factors'
            levels once, with the other variables at their means, as in emmeans.
        kind : str, default "response"
            What is predicted, as in `predict`.
        slope : {"dydx", "eyex", "eydx", "dyex"}, default "dydx"
            "eyex" is the elasticity, the slope of the log of the prediction in the log of the variable.
            "eydx" and "dyex" take the log of only one of them.
        adjust : {"holm", "bonferroni", "fdr"}, optional
            Allow for all other rows of the table in the p-values and the intervals.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            A row for each `term` and `contrast`, with its test and its interval. Its methods `differences`
            and `wald_test` test the rows against each other.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.marginal_effects(slope="eyex").term.tolist()
        ['tnf', 'ifn']
        """
        request = effects.Request(at, by, newdata, adjust, alpha)
        return effects.marginal_effects(self._surface(kind), request, variables, slope)

    def marginal_means(
        self,
        at: At = None,
        *,
        by: Names = None,
        newdata: Any = None,
        kind: str = "response",
        average: str = "response",
        adjust: str | None = None,
        alpha: float = 0.05,
    ) -> "pd.DataFrame":
        """Average predictions, with standard errors by the delta method.

        Parameters
        ----------
        at : dict or "mean", optional
            Values that all rows are given, in each combination, such as `{"age": [30, 50]}`. "mean" fixes the
            numeric variables at their means, unless they enter only through steps.
        by : str or list of str, optional
            Columns of the data. The averages are taken within each group of rows that they form.
        newdata : frame or "balanced", optional
            The rows to average over, in place of the fit's. "balanced" has each combination of the factors'
            levels once, with the other variables at their means, as in emmeans.
        kind : str, default "response"
            What is predicted, as in `predict`.
        average : {"response", "link"}, default "response"
            With "link" the linear predictors are averaged, and the prediction is made from their average.
        adjust : {"holm", "bonferroni", "fdr"}, optional
            Any of them gives Bonferroni's intervals, which hold for all rows of the table at once.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            A row for each mean, with `estimate`, `se`, `lower` and `upper`. Its methods `differences`
            and `wald_test` test the rows against each other.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.marginal_means(by="ifn").ifn.tolist()
        [0, 4, 20, 100]
        """
        return effects.marginal_means(
            self._surface(kind), effects.Request(at, by, newdata, adjust, alpha, average)
        )

    def marginal_contrasts(
        self,
        variable: str,
        values: Sequence[Any] | None = None,
        at: At = None,
        *,
        pairs: str = "reference",
        comparison: str = "difference",
        by: Names = None,
        newdata: Any = None,
        kind: str = "response",
        average: str = "response",
        adjust: str | None = None,
        alpha: float = 0.05,
    ) -> "pd.DataFrame":
        """Compare the marginal means at several values of one variable.

        Parameters
        ----------
        variable : str
            The variable, which all rows are given each value of in turn.
        values : list, optional
            By default, its levels.
        at : dict or "mean", optional
            Values that all rows are given, in each combination, such as `{"age": [30, 50]}`. "mean" fixes the
            numeric variables at their means, unless they enter only through steps.
        pairs : {"reference", "sequential", "all"}, default "reference"
            Compare each value with the first, with the one before, or with every other.
        comparison : {"difference", "ratio", "odds_ratio"}, default "difference"
            Ratios have their tests and intervals on the log scale.
        by : str or list of str, optional
            Columns of the data. The averages are taken within each group of rows that they form.
        newdata : frame or "balanced", optional
            The rows to average over, in place of the fit's. "balanced" has each combination of the factors'
            levels once, with the other variables at their means, as in emmeans.
        kind : str, default "response"
            What is predicted, as in `predict`.
        average : {"response", "link"}, default "response"
            With "link" the linear predictors are averaged, and the prediction is made from their average.
        adjust : {"holm", "bonferroni", "tukey", "fdr"}, optional
            Allow for the other pairs in the same group, at the same values and of the same category. "tukey"
            needs all pairs. With "holm" and "fdr" the intervals are Bonferroni's.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            A row for each `contrast`, with its test and its interval. Its methods `differences` and
            `wald_test` test the rows against each other.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.marginal_contrasts("tnf", [0, 10, 100], comparison="ratio")["contrast"].tolist()
        ['10 / 0', '100 / 0']
        """
        if kind in effects.COMPARISONS:
            raise ValueError(f"kind says what is predicted, as in predict. Write comparison={kind!r}.")
        request = effects.Request(at, by, newdata, adjust, alpha, average)
        return effects.marginal_contrasts(self._surface(kind), request, variable, values, pairs, comparison)
