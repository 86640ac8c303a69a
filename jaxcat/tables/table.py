"""`jc.Table`: a contingency table, and what can be said about it without fitting a model."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.tables import exact, measures, stratified
from jaxcat.tables.cells import Counts, cell_index, summed
from jaxcat.tables.hierarchy import Axes, Hierarchy, axes_of
from jaxcat.tables.measures import Estimate, corrected
from jaxcat.tables.reading import Levels, position


def estimates_frame(estimates: Estimate, levels: Levels) -> Any:
    """One row for each combination of `levels`."""
    import pandas as pd

    columns = {key: np.ravel(getattr(estimates, key)) for key in ("estimate", "se", "lower", "upper")}
    return pd.DataFrame(columns, cell_index(levels) if levels else None)


def neighbour_pairs(levels: Levels) -> Levels:
    return {name: tuple(f"{a}/{b}" for a, b in itertools.pairwise(each)) for name, each in levels.items()}


class Table(Counts):
    """A contingency table with named variables and levels, in any number of dimensions.

    `data` is an array of counts, a pandas crosstab, a frame of cases, or a frame with a column `counts`.
    `axes` lists the variables, or maps each to its levels in order. `structural_zeros` marks the cells that
    cannot occur: a boolean array, a list of cells, or the name of a frame's boolean column.

    Two-way measures take a `row` and a `column` variable, and sum over any others. They set the first row
    against the second, and the event is the first column.

    >>> table = Table([[10, 20], [5, 40]], {"dose": ["high", "low"], "ill": ["yes", "no"]})
    >>> table.odds_ratio()
    Odds ratio of ill = yes, high against low: 4 (95% interval 1.205 to 13.28)
    """

    def _complete(self, keep: Axes) -> np.ndarray:
        """The margin `keep`, for a method that needs every cell of it to be possible."""
        if self.structural_zeros is not None and (summed(~self.structural_zeros, keep) == 0).any():
            raise ValueError(
                "This method does not allow for structural zeros. Fit jc.loglinear(table, margins), whose "
                "model of main effects is quasi-independence."
            )
        self.require_counts()
        return summed(self.counts, keep)

    def _one_way(self) -> list[np.ndarray]:
        """Each variable's shares, shaped to broadcast."""
        counts = self._complete(tuple(range(self.ndim)))
        if self.ndim < 2:
            raise ValueError(
                "Independence needs at least two variables. For equal shares, fit jc.loglinear(table, [])."
            )
        shares = [summed(counts, (j,)) / self.total for j in range(self.ndim)]
        return list(np.meshgrid(*shares, indexing="ij", sparse=True))

    def _expected(self) -> np.ndarray:
        return self.total * functools.reduce(np.multiply, self._one_way())

    def _observed_sizes(self) -> list[int]:
        return [int(np.count_nonzero(shares)) for shares in self._one_way()]

    def _test(self, name: str, statistic: float) -> TestResult:
        sizes = self._observed_sizes()
        df = math.prod(sizes) - sum(sizes) + len(sizes) - 1
        return chi_square_test(f"{name} test of independence", statistic, df)

    def expected(self) -> Any:
        """The expected counts under the mutual independence of all variables."""
        return self.labelled(self._expected(), "expected")

    def pearson_test(self) -> TestResult:
        """Pearson's X2 for mutual independence, with no continuity correction. Empty levels add no df."""
        return self._test(
            "Pearson X2", float((measures.pearson_residuals(self.counts, self._expected()) ** 2).sum())
        )

    def g2_test(self) -> TestResult:
        """The likelihood-ratio statistic G2 for mutual independence."""
        return self._test("G2", measures.g2(self.counts, self._expected()))

    def residuals(self, kind: str = "pearson") -> Any:
        """Departures from independence: "response", "pearson", or "adjusted" to have unit variance."""
        expected = self._expected()
        if kind not in ("response", "pearson", "adjusted"):
            raise ValueError(f'kind must be "response", "pearson" or "adjusted", not {kind!r}.')
        values = (
            self.counts - expected
            if kind == "response"
            else measures.pearson_residuals(self.counts, expected)
        )
        if kind == "adjusted":
            with np.errstate(all="ignore"):
                free = 1 - expected / self.total * (sum(1 / p for p in self._one_way()) - self.ndim + 1)
                values = values / np.sqrt(np.where(free > 1e-15, free, np.nan))
        return self.labelled(values, kind)

    def _pair(self, row: str | None, column: str | None, given: Any = (), square: bool = False) -> Axes:
        """The axes of the strata, then of the rows and the columns. `given=None` is all other variables."""
        strata = () if given is None else axes_of(self.names, given)
        rest = [name for j, name in enumerate(self.names) if j not in strata]
        if row is None and column is None and len(rest) == 2:
            row, column = rest
        if row is None or column is None:
            raise ValueError(f"Name the row and the column variable, from {listed(self.names)}.")
        pair = axes_of(self.names, [row, column])
        strata = tuple(j for j in range(self.ndim) if j not in pair) if given is None else strata
        for j in pair:
            if self.shape[j] < 2 or (square and self.shape[j] > 2):
                raise ValueError(
                    f"This needs {'' if square else 'at least '}two levels of {self.names[j]!r}, which has "
                    f"{self.shape[j]}. For larger tables, see local_odds_ratios() and jc.loglinear."
                )
        return axes_of(self.names, [self.names[j] for j in (*strata, *pair)])

    def cramers_v(self, row: str | None = None, column: str | None = None) -> float:
        """`sqrt(X2 / (n (k - 1)))`, where `k` is the smaller number of levels that occur."""
        table = self.marginal(self._levels(self._pair(row, column)))
        k = min(table._observed_sizes())
        return math.sqrt(table.pearson_test().statistic / table.total / (k - 1)) if k > 1 else math.nan

    def _events(self, axes: Axes, event: Any) -> tuple[np.ndarray, str]:
        """The rows' counts of `event` and of all other columns, and words for what is compared."""
        (_, rows), (name, columns) = self._levels(axes).items()
        counts, j = self._complete(axes), 0 if event is None else position(self.levels, name, event)
        both = np.column_stack([counts[:, j], np.delete(counts, j, axis=1).sum(axis=1)])
        return both, f"of {name} = {columns[j]}, {rows[0]} against {rows[1]}"

    def _two_groups(self, row: str | None, column: str | None, event: Any) -> tuple[np.ndarray, str]:
        axes = self._pair(row, column)
        for j in axes if event is None else axes[:1]:
            if self.shape[j] > 2:
                remedy = "Use" if j == axes[0] else "Name one of them as event=, or use"
                raise ValueError(
                    f"This compares two levels, but {self.names[j]!r} has {self.shape[j]}. {remedy} "
                    "local_odds_ratios()."
                )
        return self._events(axes, event)

    def risks(
        self, row: str | None = None, column: str | None = None, *, event: Any = None, alpha: float = 0.05
    ) -> Any:
        """The share of `event` in each row, with Wilson's interval."""
        axes = self._pair(row, column)
        events, others = self._events(axes, event)[0].T
        return estimates_frame(measures.risks(events, others, alpha), self._levels(axes[:1]))

    def odds(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        event: Any = None,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> Any:
        """The odds of `event` in each row, with the Wald interval of their logarithm."""
        axes = self._pair(row, column)
        events, others = corrected(self._events(axes, event)[0], correction).T
        return estimates_frame(measures.odds(events, others, alpha), self._levels(axes[:1]))

    def risk_difference(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        event: Any = None,
        method: str = "wald",
        alpha: float = 0.05,
    ) -> Estimate:
        """The first row's risk less the second's. The interval is "wald", or "newcombe" for small counts."""
        counts, words = self._two_groups(row, column, event)
        return measures.risk_difference(f"Risk difference {words}", counts, alpha, method)

    def relative_risk(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        event: Any = None,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> Estimate:
        """The first row's risk over the second's, with the Wald interval of its logarithm."""
        counts, words = self._two_groups(row, column, event)
        return measures.relative_risk(f"Relative risk {words}", corrected(counts, correction), alpha)

    def odds_ratio(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        event: Any = None,
        correction: float = 0,
        method: str = "wald",
        alpha: float = 0.05,
    ) -> Estimate:
        """The marginal odds ratio. `correction=0.5` is added to each of the four counts.

        `method="exact"` gives the conditional estimate and the interval of Fisher's test.
        """
        counts, words = self._two_groups(row, column, event)
        counts, name = corrected(counts, correction), f"Odds ratio {words}"
        if method == "exact":
            return exact.exact_odds_ratio(name, counts, alpha)
        if method != "wald":
            raise ValueError(f'method must be "wald" or "exact", not {method!r}.')
        found = measures.local_odds_ratios(counts, alpha)
        return Estimate(
            name, found.estimate.item(), found.se.item(), found.lower.item(), found.upper.item(), found.level
        )

    def local_odds_ratios(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = (),
        *,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> Any:
        """The odds ratio of each pair of neighbouring rows and columns, in each stratum of `given`."""
        axes = self._pair(row, column, given)
        found = measures.local_odds_ratios(corrected(self._complete(axes), correction), alpha)
        return estimates_frame(found, self._levels(axes[:-2]) | neighbour_pairs(self._levels(axes[-2:])))

    def conditional_odds_ratios(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> Any:
        """The odds ratio in each stratum of `given`, by default all others. Beyond 2 x 2, the local ones."""
        *strata, row, column = self._levels(self._strata(row, column, given)[0])
        frame = self.local_odds_ratios(row, column, strata, correction=correction, alpha=alpha)
        return (
            frame.droplevel([row, column])
            if len(self.levels[row]) == len(self.levels[column]) == 2
            else frame
        )

    def _strata(
        self, row: str | None, column: str | None, given: Any, square: bool = False
    ) -> tuple[Axes, np.ndarray]:
        """The axes, and the counts as strata by rows by columns."""
        if len(axes := self._pair(row, column, given, square)) < 3:
            raise ValueError(
                "There is no third variable to stratify by. See odds_ratio() and pearson_test()."
            )
        counts = self._complete(axes)
        return axes, counts.reshape(-1, *counts.shape[-2:])

    def mantel_haenszel(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        continuity: bool = False,
        alpha: float = 0.05,
    ) -> stratified.MantelHaenszel:
        """The Cochran-Mantel-Haenszel test of conditional independence, and a common odds ratio if 2 x 2."""
        return stratified.mantel_haenszel(self._strata(row, column, given)[1], alpha, continuity)

    def homogeneity_test(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        method: str = "breslow-day",
    ) -> TestResult:
        """Test that the 2 x 2 strata share one odds ratio, by "breslow-day", "tarone" or "woolf"."""
        return stratified.homogeneity_test(self._strata(row, column, given, True)[1], method)

    def fisher_exact(
        self, row: str | None = None, column: str | None = None, *, alternative: str = "two-sided"
    ) -> TestResult:
        """Fisher's test. Beyond 2 x 2, if there are too many tables to list, it is simulated and says so."""
        return exact.fisher_exact(self._complete(self._pair(row, column)), alternative)

    def simpson(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> stratified.Simpson:
        """Set the marginal odds ratio beside the partial ones. The verdict is on the uncorrected counts."""
        axes, counts = self._strata(row, column, given, True)
        *strata, row, column = self._levels(axes)
        marginal = self.odds_ratio(row, column, correction=correction, alpha=alpha)
        tables = np.concatenate([counts.sum(axis=0)[None], stratified.informative(counts)])
        overall, *within = np.sign(tables[:, 0, 0] * tables[:, 1, 1] - tables[:, 0, 1] * tables[:, 1, 0])
        return stratified.Simpson(
            replace(marginal, name=f"Marginal o{marginal.name[1:]}"),
            self.conditional_odds_ratios(row, column, strata, correction=correction, alpha=alpha),
            stratified.common_odds_ratio(counts, alpha),
            bool(overall) and all(sign == -overall for sign in within),
        )

    def collapsible(self, model: Any, over: Any, association: Any = None) -> bool:
        """Whether, under `model`, summing over the variables `over` leaves an `association` as it is.

        `association` names the variables of a term, usually two. Without it, the question is whether the
        model gives the same fit to the remaining variables before and after summing. These conditions are
        sufficient: particular counts may collapse without them.
        """
        gone = axes_of(self.names, over)
        term = None if association is None else axes_of(self.names, association)
        if term is not None and set(term) & set(gone):
            raise ValueError("A variable of the association cannot be summed over. Name others in `over`.")
        return Hierarchy.of(model, self.names).collapsible(gone, term)

    def collapsibility(self, model: Any) -> Any:
        """For each variable, which associations summing over it alone keeps, and which it may distort."""
        import pandas as pd

        hierarchy, rows = Hierarchy.of(model, self.names), []
        for j in range(self.ndim):
            pairs = list(itertools.combinations([k for k in range(self.ndim) if k != j], 2))
            kept = [pair for pair in pairs if hierarchy.collapsible((j,), pair)]
            lost = [pair for pair in pairs if pair not in kept]
            labels = [tuple(map(hierarchy.label, group)) for group in (kept, lost)]
            rows.append((not lost, *labels, hierarchy.collapsible((j,))))
        index = pd.Index(self.names, name="summed over")
        return pd.DataFrame(rows, index, ["collapsible", "keeps", "distorts", "same_fit"])
