"""The methods of a table that use the order of its levels."""

from typing import Any

from jaxcat.errors import listed
from jaxcat.tables import ordered
from jaxcat.tables.measures import Estimate
from jaxcat.tables.methods.pairs import Pairs
from jaxcat.tables.scores import described, require_order, scores_of


class Trends(Pairs):
    """A trend in proportions, and the concordance of two rankings."""

    def cochran_armitage_test(
        self,
        row: str | None = None,
        column: str | None = None,
        *,
        event: Any = None,
        scores: Any = None,
        alternative: str = "two-sided",
    ) -> ordered.TrendTest:
        """The Cochran-Armitage test of a linear trend in the share of an event, over ordered rows.

        Parameters
        ----------
        row, column : str, optional
            The ordered variable and the outcome, which a two-way table may omit. Any others are summed over.
            Two rows by more columns are read the other way round, unless `event` is given.
        event : optional
            The level of `column` that counts as the event, by default its first.
        scores : list, dict by level or "midrank", optional
            The scores of the ordered levels. By default numbers are their own, and others get 1, 2, ...
        alternative : {"two-sided", "greater", "less"}, default "two-sided"
            "greater" is a share that rises with the score.

        Returns
        -------
        TrendTest
            A `TestResult` on 1 df, whose `z` has the sign of the trend.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table([[2, 18], [5, 15], [11, 9]], {"dose": [0, 1, 2], "ill": ["yes", "no"]})
        >>> round(table.cochran_armitage_test().z, 3)
        3.105
        """
        axes = self._pair(row, column)
        if event is None and self.shape[axes[1]] > 2:
            if self.shape[axes[0]] > 2:
                raise ValueError(
                    f"The outcome {self.names[axes[1]]!r} has {self.shape[axes[1]]} levels. Name one of them "
                    "as event=, or use mantel_haenszel() with scores= for both variables."
                )
            axes = axes[::-1]
        name, (counts, outcome) = self.names[axes[0]], self._events(axes, event)
        numbers = scores_of(self, name, scores)
        title = f"Cochran-Armitage test of a trend in {outcome} over {described(self, name, numbers)}"
        return ordered.cochran_armitage_test(title, counts, numbers, alternative)

    def gamma(self, row: str | None = None, column: str | None = None, *, alpha: float = 0.05) -> Estimate:
        """Goodman and Kruskal's gamma: concordant less discordant pairs of cases, over their sum.

        The levels are ranked in the order that they have in the table.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        Estimate
            With the large-sample standard error, and Wald's interval cut at -1 and 1.

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.Table([[30, 10], [10, 30]]).gamma()), 4)  # (900 - 100) / (900 + 100)
        0.8
        """
        axes = self._pair(row, column)
        for j in axes:
            require_order(self, self.names[j])
        ranked = " and ".join(f"{name} ({listed(levels)})" for name, levels in self._levels(axes).items())
        return ordered.gamma(f"Gamma of {ranked}", self._complete(axes), alpha)
