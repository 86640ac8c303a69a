"""The methods of a table that give risks and odds, and compare those of its rows."""

from typing import Any

import numpy as np

from jaxcat.tables import exact, measures
from jaxcat.tables.cells import estimates_frame, neighbour_pairs
from jaxcat.tables.measures import Estimate, corrected
from jaxcat.tables.methods.pairs import Pairs


class Risks(Pairs):
    """The first row is set against the second, and the event is the first column unless it is named."""

    def _two_groups(self, row: str | None, column: str | None, event: Any) -> tuple[np.ndarray, str]:
        """The 2 x 2 counts, and words for what is compared."""
        axes = self._pair(row, column)
        for j in axes if event is None else axes[:1]:
            if self.shape[j] > 2:
                remedy = "Use" if j == axes[0] else "Name one of them as event=, or use"
                raise ValueError(
                    f"This compares two levels, but {self.names[j]!r} has {self.shape[j]}. {remedy} "
                    "local_odds_ratios()."
                )
        (counts, outcome), (first, second) = self._events(axes, event), self.levels[self.names[axes[0]]]
        return counts, f"of {outcome}, {first} against {second}"

    def risks(
        self, row: str | None = None, column: str | None = None, *, event: Any = None, alpha: float = 0.05
    ) -> Any:
        """The share of an event in each row, with Wilson's interval.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        event : optional
            The level of `column` that counts as the event, by default its first.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`, by the level of `row`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.aspirin())
        >>> table.risks()["estimate"].round(4).to_dict()
        {'aspirin': 0.0094, 'placebo': 0.0171}
        """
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
        """The odds of an event in each row, with the Wald interval of their logarithm.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        event : optional
            The level of `column` that counts as the event, by default its first.
        correction : float, default 0
            A number to add to each count first, usually 0.5.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`, by the level of `row`. `se` is that of the log.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[10, 20], [5, 40]]).odds()["estimate"].round(3).tolist()
        [0.5, 0.125]
        """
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
        """The first row's risk less the second's.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        event : optional
            The level of `column` that counts as the event, by default its first.
        method : {"wald", "newcombe"}, default "wald"
            The interval. Newcombe's also holds for small counts.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.aspirin())
        >>> round(float(table.risk_difference()), 4)
        -0.0077
        """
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
        """The first row's risk over the second's, with the Wald interval of its logarithm.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        event : optional
            The level of `column` that counts as the event, by default its first.
        correction : float, default 0
            A number to add to each count first, usually 0.5.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.aspirin())
        >>> table.relative_risk()
        Relative risk of infarction = yes, aspirin against placebo: 0.5501 (95% interval 0.4337 to 0.6978)
        """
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
        """The first row's odds over the second's.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        event : optional
            The level of `column` that counts as the event, by default its first.
        correction : float, default 0
            A number to add to each count first, usually 0.5.
        method : {"wald", "exact"}, default "wald"
            "exact" gives the conditional maximum-likelihood estimate, and the interval of Fisher's test.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[10, 20], [5, 40]], {"dose": ["high", "low"], "ill": ["yes", "no"]}).odds_ratio()
        Odds ratio of ill = yes, high against low: 4 (95% interval 1.205 to 13.28)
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
        """The odds ratio of each pair of neighbouring rows and columns, with its Wald interval.

        Parameters
        ----------
        row, column : str, optional
            The two variables, which a two-way table may omit. Any others are summed over.
        given : str or list of str, default ()
            Variables to stratify by, which are then not summed over.
        correction : float, default 0
            A number to add to each count first, usually 0.5.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`, by stratum and pairs of levels.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[4, 2, 1], [1, 2, 4]]).local_odds_ratios()["estimate"].round(3).tolist()
        [4.0, 4.0]
        """
        axes = self._pair(row, column, given)
        found = measures.local_odds_ratios(corrected(self._complete(axes), correction), alpha)
        return estimates_frame(found, self._levels(axes[:-2]) | neighbour_pairs(self._levels(axes[-2:])))
