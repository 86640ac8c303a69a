"""The methods of a square table, whose two variables are the same measure taken twice."""

from typing import Any

import numpy as np

from jaxcat.inference.results import TestResult
from jaxcat.tables import square
from jaxcat.tables.hierarchy import axes_of
from jaxcat.tables.measures import Estimate
from jaxcat.tables.methods.pairs import Pairs
from jaxcat.tables.scores import described, scores_of


class Matched(Pairs):
    """Symmetry, marginal homogeneity and agreement. Levels are matched by their labels."""

    def _square(self, row: str | None, column: str | None) -> tuple[np.ndarray, str]:
        """The counts with one order of levels on both axes, and the variable whose order that is.

        A level that only one variable has is empty in the other.
        """
        if row is None and column is None and self.ndim == 2:
            row, column = self.names
        axes = (
            self._pair(row, column) if row is None or column is None else axes_of(self.names, [row, column])
        )
        pair = [self.names[j] for j in axes]
        name = square.fuller_variable(self.levels, *pair)
        if len(levels := self.levels[name]) < 2:
            raise ValueError(f"This needs at least two levels, but both variables have only {levels[0]!r}.")
        counts = np.zeros((len(levels), len(levels)))
        counts[np.ix_(*([*map(levels.index, self.levels[each])] for each in pair))] = self._complete(axes)
        return counts, name

    def mcnemar_test(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        method: str = "chi2",
        continuity: bool = False,
    ) -> TestResult:
        """McNemar's test that two paired binary responses have the same proportion.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        method : {"chi2", "exact"}, default "chi2"
            "exact" refers the pairs that differ to the binomial law.
        continuity : bool, default False
            Whether to correct the chi-square for continuity, as R does by default.

        Returns
        -------
        TestResult

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[40, 12], [4, 44]], ["before", "after"]).mcnemar_test()  # (12 - 4)^2 / 16
        McNemar's test: statistic = 4 on 1 df, p = 0.0455
        """
        counts, name = self._square(row, column)
        if len(counts) > 2:
            raise ValueError(
                f"McNemar's test is for two levels, but {name!r} has {len(counts)}. Use bowker_test() for "
                "symmetry, or stuart_maxwell_test() for equal margins."
            )
        return square.mcnemar_test(counts, method, continuity)

    def bowker_test(self, row: str | None = None, column: str | None = None) -> TestResult:
        """Bowker's test that a square table is symmetric.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.

        Returns
        -------
        TestResult
            It has a degree of freedom for each pair of opposite cells that are not both empty.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table([[20, 6, 1], [2, 15, 5], [0, 3, 12]], ["first", "second"])
        >>> table.bowker_test()  # 16 / 8 + 1 / 1 + 4 / 8
        Bowker's test of symmetry: statistic = 3.5 on 3 df, p = 0.3208
        """
        return square.bowker_test(self._square(row, column)[0])

    def stuart_maxwell_test(self, row: str | None = None, column: str | None = None) -> TestResult:
        """The Stuart-Maxwell test that the two margins of a square table are equal.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.

        Returns
        -------
        TestResult
            A level that no pair enters or leaves adds no degree of freedom.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table([[20, 6, 1], [2, 15, 5], [0, 3, 12]], ["first", "second"])
        >>> table.stuart_maxwell_test()
        Stuart-Maxwell test of marginal homogeneity: statistic = 3.45 on 2 df, p = 0.1782
        """
        return square.stuart_maxwell_test(self._square(row, column)[0])

    def kappa(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        weights: Any = None,
        scores: Any = None,
        alpha: float = 0.05,
    ) -> Estimate:
        """Cohen's kappa: the agreement of two raters, beyond that which their margins give by chance.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        weights : {"linear", "quadratic"} or matrix, optional
            The credit for near misses. It falls with the distance between the scores, or with its square. A
            matrix has 1 on its diagonal, and from 0 to 1 elsewhere. By default there is none.
        scores : list or dict by level, optional
            The positions of the levels, for "linear" and "quadratic" weights. By default numbers are their
            own scores, and other levels get 1, 2, ...
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        Estimate
            With the standard error of Fleiss, Cohen and Everitt, and Wald's interval cut at -1 and 1.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[40, 10], [10, 40]]).kappa()  # (0.8 - 0.5) / (1 - 0.5)
        Cohen's kappa: 0.6 (95% interval 0.4432 to 0.7568)
        """
        counts, name = self._square(row, column)
        if isinstance(weights, str) and weights in ("linear", "quadratic"):
            numbers = scores_of(self, name, scores)
            title = f"Kappa with {weights} weights on {described(self, name, numbers)}"
            return square.kappa(title, counts, square.agreement_weights(weights, numbers), alpha)
        if scores is not None:
            raise ValueError('scores= only serves to make weights. Add weights="linear" or "quadratic".')
        if weights is None:
            return square.kappa("Cohen's kappa", counts, np.eye(len(counts)), alpha)
        return square.kappa(
            "Weighted kappa", counts, square.checked_weights(weights, self.levels[name]), alpha
        )
