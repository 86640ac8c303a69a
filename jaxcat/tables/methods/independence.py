"""The methods of a table that test independence, and measure the departure from it."""

import functools
import math
from typing import Any

import numpy as np

from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.tables import exact, measures
from jaxcat.tables.cells import summed
from jaxcat.tables.methods.pairs import Pairs


class Independence(Pairs):
    """Expected counts, residuals and tests."""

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
        """The expected counts under the mutual independence of all variables.

        Returns
        -------
        DataFrame or Series
            A frame for two variables, and otherwise a Series by cell.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[10, 20], [10, 60]]).expected().to_numpy().round(1).tolist()
        [[6.0, 24.0], [14.0, 56.0]]
        """
        return self._labelled(self._expected(), "expected")

    def pearson_test(self) -> TestResult:
        """Pearson's X2 for the mutual independence of all variables, with no continuity correction.

        Returns
        -------
        TestResult
            A level that does not occur adds no degrees of freedom.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.aspirin())
        >>> round(table.pearson_test().statistic, 2)
        25.01
        """
        residuals = measures.pearson_residuals(self.counts, self._expected())
        return self._test("Pearson X2", float((residuals**2).sum()))

    def g2_test(self) -> TestResult:
        """The likelihood-ratio statistic G2 for the mutual independence of all variables.

        Returns
        -------
        TestResult
            A level that does not occur adds no degrees of freedom.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.aspirin())
        >>> round(table.g2_test().statistic, 2)
        25.37
        """
        return self._test("G2", measures.g2(self.counts, self._expected()))

    def residuals(self, kind: str = "pearson") -> Any:
        """Each cell's departure from mutual independence.

        Parameters
        ----------
        kind : {"pearson", "response", "adjusted"}, default "pearson"
            "response" is observed less expected. "adjusted" residuals have unit variance.

        Returns
        -------
        DataFrame or Series
            A frame for two variables, and otherwise a Series by cell.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.aspirin())
        >>> round(float(table.residuals("adjusted").loc["placebo", "yes"]), 2)
        5.0
        """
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
        return self._labelled(values, kind)

    def cramers_v(self, row: str | None = None, column: str | None = None) -> float:
        """Cramér's V, `sqrt(X2 / (n (k - 1)))`, where `k` is the smaller number of levels that occur.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.

        Returns
        -------
        float
            From 0, for independence, to 1.

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(jc.Table([[30, 10], [10, 30]]).cramers_v(), 4)
        0.5
        """
        table = self.marginal(self._levels(self._pair(row, column)))
        k = min(table._observed_sizes())
        return math.sqrt(table.pearson_test().statistic / table.total / (k - 1)) if k > 1 else math.nan

    def fisher_exact(
        self, row: str | None = None, column: str | None = None, *, alternative: str = "two-sided"
    ) -> TestResult:
        """Fisher's exact test of independence.

        Beyond 2 x 2 it lists all tables with the observed margins. If those are more than about two million,
        it draws 100,000 with a fixed seed, and the result's `name` says so.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        alternative : {"two-sided", "greater", "less"}, default "two-sided"
            The side of 1 on which the odds ratio of a 2 x 2 table may lie.

        Returns
        -------
        TestResult
            Its `statistic` is the sample odds ratio of a 2 x 2 table, and else the table's probability.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[3, 1], [1, 3]]).fisher_exact(alternative="greater")  # 17 / 70
        Fisher's exact test: p = 0.2429
        """
        return exact.fisher_exact(self._complete(self._pair(row, column)), alternative)
