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
from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.categories.law import CategoryLaw
from jaxcat.fitting.categories.order import may_cross
from jaxcat.frames.rows import Rows
from jaxcat.inference.results import TestResult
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
        return self.params.iloc[: len(self.levels) - 1]

    @property
    def scores(self) -> tuple[float, ...]:
        """What each level counts for in a "mean": itself if the levels are numbers, or else 1, 2, ..."""
        numeric = all(isinstance(level, Real) for level in self.levels)
        return tuple(map(float, self.levels if numeric else range(1, len(self.levels) + 1)))

    def _outputs(self, law: CategoryLaw, kind: str) -> tuple[RowFunction, Any, tuple[float, float]]:
        if kind in ("cumulative", "hazard"):
            return law.bound("hazards" if kind == "hazard" else kind), self.levels[:-1], (0, 1)
        if kind == "mean":
            return law.bound("mean", self.scores), None, (-np.inf, np.inf)
        return super()._outputs(law, kind)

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
        """Besides the kinds of any categorical fit, two that use the order and give one number a row.

        "sign" is `P(Y < y) - P(Y > y)`, averaged over a row of counts. "quantile" is randomised with `seed`,
        and is standard normal if the model is true.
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

    def proportional_odds_test(
        self,
        terms: str | Sequence[str] | None = None,
        test: str | None = None,
        information: str | None = None,
    ) -> TestResult:
        """Test that `terms`, by default all, have one slope for all cuts, against one slope for each.

        `test` is "lr", "score" or "wald". The default is "lr", or for a robust fit "wald". It works with any
        model and link, although only the cumulative logit's common slopes mean proportional odds.
        """
        return proportionality.test(self, terms, test, information)

    def proportional_odds_table(self, information: str | None = None) -> "pd.DataFrame":
        """Both tests of `proportional_odds_test`, overall and for each term."""
        return proportionality.table(self, information)

    def _meaning(self) -> str:
        cut = "(threshold - x'beta) / exp(scale)" if self._layout.law.scaled else "threshold - x'beta"
        meaning = (self._layout.model.meaning or "Each cut is {cut}.").replace("{cut}", cut)
        return f"Levels from lowest to highest: {listed(self.levels)}. {meaning}"
