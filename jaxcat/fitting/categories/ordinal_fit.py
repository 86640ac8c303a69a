"""The fit of an ordinal model: what the order of the categories adds."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import special

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import FitWarning, listed, warn
from jaxcat.fitting.categories import proportionality
from jaxcat.fitting.categories.chances import PickedChances
from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.categories.law import CategoryLaw
from jaxcat.fitting.categories.order import may_cross
from jaxcat.frames.rows import Rows
from jaxcat.inference.prediction import Surface
from jaxcat.inference.results import TestResult, result_table
from jaxcat.runtime.backend import Array
from jaxcat.runtime.row_functions import RowFunction

if TYPE_CHECKING:
    import pandas as pd


class OrdinalFit(CategoricalFit):
    """Its predictions are also of the kinds "cumulative", "hazard" and "mean"."""

    _ordered: ClassVar[bool] = True
    _kinds: ClassVar[tuple[str, ...]] = (*CategoricalFit._kinds, "cumulative", "hazard", "mean")
    _residuals: ClassVar[tuple[str, ...]] = (*CategoricalFit._residuals, "quantile", "sign")

    @property
    def thresholds(self) -> "pd.Series":
        """The threshold between each two neighbouring levels, as a Series.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
        >>> fit.thresholds.is_monotonic_increasing
        True
        """
        import pandas as pd

        if self._layout.structure is None:
            return self.params.iloc[: len(self.levels) - 1]
        matrix = self._layout.structure[1]
        padded = np.pad(matrix, [(0, 0), (0, len(self._parameters) - matrix.shape[1])])
        return pd.Series(self._optimum.evaluate(padded)[0], pd.Index(self._layout.cut_names, dtype=object))

    @property
    def scores(self) -> tuple[float, ...]:
        """What each level counts for in a "mean": itself if the levels are numbers, or else 1, 2, ...

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
        >>> fit.scores
        (1.0, 2.0, 3.0)
        """
        numeric = all(isinstance(level, Real) for level in self.levels)
        return tuple(map(float, self.levels if numeric else range(1, len(self.levels) + 1)))

    def _outputs(self, law: CategoryLaw, kind: str) -> tuple[RowFunction, Any, tuple[float, float]]:
        if kind in ("cumulative", "hazard"):
            return law.bound("hazards" if kind == "hazard" else kind), self.levels[:-1], (0, 1)
        if kind == "mean":
            return law.bound("mean", self.scores), None, (-np.inf, np.inf)
        return super()._outputs(law, kind)

    def _surface(self, kind: str = "response") -> Surface:
        surface, law, units = super()._surface(kind), self._layout.law, np.eye(len(self.levels))
        weights = {"response": units, "probability": units, "mean": np.array([self.scores])}.get(kind)
        if weights is None or not law.picks or law.log_odds or kind in self._layout.model.predictions:
            return surface
        chances = PickedChances(law.row_model(self._layout.model), weights)
        return replace(surface, shortcuts={self._outputs(law, kind)[0]: chances})

    def _crossings(self, curves: RegressionLikelihood, rows: Rows, lost: Array | bool = True) -> str | None:
        """Names those of the `lost` rows at which the cuts are out of order."""
        cuts = curves.predictors(self._optimum.theta)[: len(self.levels) - 1]
        numbers = rows.numbers[(np.diff(cuts, axis=0) < 0).any(axis=0) & lost]
        if not len(numbers):
            return None
        names = numbers if rows.index is None else rows.index[numbers]
        return (
            f"The curves of the categories cross in {len(numbers):,} of the rows, so the model gives no "
            f"probabilities there, and predictions are NaN: rows {listed(names)}. Give fewer terms a slope "
            'for each level, or use model="sequential", whose curves cannot cross.'
        )

    def _explain(self, curves: RegressionLikelihood, rows: Rows, lost: Array) -> None:
        if may_cross(self._layout, self._frames) and (message := self._crossings(curves, rows, lost)):
            warn(message)

    _edge_advice = (
        "The maximum is on the boundary, where two curves touch: some rows give a middle level no "
        "probability. Wald inference does not hold there, so it is withheld. Use likelihood-ratio "
        "tests and profile intervals, merge levels, or give fewer terms a slope for each level."
    )

    def _irregularities(self) -> list[tuple[str, type[Warning]]]:
        found = super()._irregularities()
        if (
            not self._optimum.on_edge
            and self._optimum.limit is None
            and may_cross(self._layout, self._frames)
        ):
            crossings = self._crossings(self._curves(), self._frames.rows)
            found += [(crossings, FitWarning)] if crossings else []
        return found

    def _class_range(self, chances: Array, alpha: float) -> dict[str, Any]:
        """The levels at the quantiles `alpha / 2` and `1 - alpha / 2` of each row's distribution."""
        below = np.cumsum(chances, axis=1)[:, :-1]
        ends = {"lower": (below <= alpha / 2).sum(axis=1), "upper": (below < 1 - alpha / 2).sum(axis=1)}
        return {name: self._classes(codes, chances) for name, codes in ends.items()}

    def residuals(self, kind: str = "response", *, seed: Any = None) -> Any:
        """The residuals of each row given.

        Parameters
        ----------
        kind : {"response", "pearson", "deviance", "sign", "quantile"}, default "response"
            The first three are those of any categorical fit. "sign" is `P(Y < y) - P(Y > y)`, averaged over a
            row of counts. "quantile" is randomised, and is standard normal if the model is true.
        seed : int, optional
            Repeats the draws of quantile residuals.

        Returns
        -------
        pandas.DataFrame or pandas.Series
            A column for each level for "response" and "pearson", and otherwise one number a row.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
        >>> fit.residuals("sign").shape
        (6,)
        """
        if kind not in ("quantile", "sign"):
            return super().residuals(kind)
        counts, chances = self._row_counts(), self._chances()
        shares = counts / counts.sum(axis=1, keepdims=True)
        below = np.pad(np.cumsum(chances, axis=1)[:, :-1], [(0, 0), (1, 0)])
        above = np.pad(np.cumsum(chances[:, ::-1], axis=1)[:, -2::-1], [(0, 0), (0, 1)])
        below, own, above = ((shares * part).sum(axis=1) for part in (below, chances, above))
        if kind == "sign":
            return self._frames.rows.align(below - above)
        if self._outcomes.origin is not None:
            raise ValueError('Quantile residuals need one response a row. For counts use kind="pearson".')
        u = np.random.default_rng(seed).random(len(own))
        below, above = below + u * own, above + (1 - u) * own
        return self._frames.rows.align(np.where(below < above, special.ndtri(below), -special.ndtri(above)))

    def _bare(self) -> "OrdinalFit":
        """The fit without the rows that keep its cuts in order, for comparing it row by row with another."""
        if self._problem.barrier is None:
            return self
        model = self._optimum.model
        model = replace(model, likelihood=model.likelihood.take(slice(len(self._outcomes.y))))
        objective = replace(self._problem.objective, likelihood=model.likelihood)
        problem = replace(self._problem, objective=objective, barrier=None)
        return replace(self, _problem=problem, _optimum=replace(self._optimum, model=model))

    def _need_no_constraints(self) -> None:
        if self._constraints is not None:
            raise ValueError("Test for common slopes in the fit as it was before constrained().")

    def proportional_odds_test(
        self,
        terms: str | Sequence[str] | None = None,
        test: str | None = None,
        information: str | None = None,
    ) -> TestResult:
        """Test that terms have one slope for all cuts, against one slope for each.

        It works with any model and link, although only the cumulative logit's common slopes mean
        proportional odds.

        Parameters
        ----------
        terms : str or list of str, optional
            By default, all terms that have one slope.
        test : {"lr", "score", "wald"}, optional
            The default is "lr", or "wald" for a robust fit.
        information : {"observed", "expected"}, optional
            The kind for the score and Wald tests. By default it is the fit's own.

        Returns
        -------
        TestResult
            Its `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
        >>> fit.proportional_odds_test().df
        1
        """
        self._need_no_constraints()
        return proportionality.test(self, terms, test, information)

    def proportional_odds_table(self, information: str | None = None) -> "pd.DataFrame":
        """The tests of `proportional_odds_test`, overall and for each term.

        Parameters
        ----------
        information : {"observed", "expected"}, optional
            The kind for the score and Wald tests. By default it is the fit's own.

        Returns
        -------
        pandas.DataFrame
            The `df`, and the likelihood-ratio and score statistics with their p-values. A robust fit has
            Wald's.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
        >>> fit.proportional_odds_table().index.tolist()
        ['(all)', 'carrier']
        """
        self._need_no_constraints()
        return result_table(proportionality.table(self, information))

    def _meaning(self) -> str:
        cut = "(threshold - x'beta) / exp(scale)" if self._layout.law.scaled else "threshold - x'beta"
        meaning = (self._layout.model.meaning or "Each cut is {cut}.").replace("{cut}", cut)
        if self._layout.structure is not None:
            meaning += f" The thresholds are {self._layout.model.thresholds}."
        return f"Levels from lowest to highest: {listed(self.levels)}. {meaning}"
