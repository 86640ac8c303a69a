"""The methods of a table that look at two variables within the strata of others."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.inference.results import TestResult
from jaxcat.tables import stratified
from jaxcat.tables.hierarchy import Axes
from jaxcat.tables.methods.risks import Risks
from jaxcat.tables.scores import described, given_scores, scores_of


class Strata(Risks):
    """Conditional odds ratios, and tests across strata."""

    def _strata(
        self, row: str | None, column: str | None, given: Any, square: bool = False, needed: bool = True
    ) -> tuple[Axes, np.ndarray]:
        """The axes, and the counts as strata by rows by columns. Unless strata are `needed`, one will do."""
        if len(axes := self._pair(row, column, given, square)) < 3 and needed:
            raise ValueError(
                "There is no third variable to stratify by. See odds_ratio() and pearson_test()."
            )
        counts = self._complete(axes)
        return axes, counts.reshape(-1, *counts.shape[-2:])

    def conditional_odds_ratios(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> Any:
        """The odds ratio in each stratum, with its Wald interval. Beyond 2 x 2, the local ones.

        Parameters
        ----------
        row, column : str
            The two variables whose association is meant.
        given : str or list of str, optional
            The variables that make the strata, by default all others. The rest are summed over.
        correction : float, default 0
            A number to add to each count first, usually 0.5.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`, by stratum.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> found = table.conditional_odds_ratios("defendant", "penalty", correction=0.5)
        >>> found["estimate"].round(2).to_dict()
        {'white': 0.67, 'black': 0.79}
        """
        *strata, row, column = self._levels(self._strata(row, column, given)[0])
        frame = self.local_odds_ratios(row, column, strata, correction=correction, alpha=alpha)
        return (
            frame.droplevel([row, column])
            if len(self.levels[row]) == len(self.levels[column]) == 2
            else frame
        )

    def mantel_haenszel(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        scores: Any = None,
        continuity: bool = False,
        alpha: float = 0.05,
    ) -> stratified.MantelHaenszel:
        """The Cochran-Mantel-Haenszel test of conditional independence.

        Strata in which either variable is constant are left out.

        Parameters
        ----------
        row, column : str
            The two variables whose association is meant.
        given : str or list of str, optional
            The variables that make the strata, by default all others. The rest are summed over.
        scores : str, list of str or dict, optional
            The variables that are ordered. With one, the test is of equal mean scores in the levels of the
            other; with both, of their correlation, on 1 df. A dict gives each its scores: a list, a dict by
            level, "midrank" (over all strata) or None. By default numbers are their own scores, and other
            levels get 1, 2, ... A test with scores needs no strata.
        continuity : bool, default False
            Whether to correct for continuity in 2 x 2 strata, as R does by default.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        MantelHaenszel
            The test and, for 2 x 2 strata, their common odds ratio.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.breathing())
        >>> table.mantel_haenszel("smoking", "result").df
        4
        >>> table.mantel_haenszel("smoking", "result", scores="result").df
        2
        """
        ordered = given_scores(self, scores)
        axes, counts = self._strata(row, column, given, needed=not ordered)
        pair = [self.names[j] for j in axes[-2:]]
        if others := ordered.keys() - set(pair):
            raise ValueError(f"scores= is for {pair[0]!r} and {pair[1]!r}, not for {min(others)!r}.")
        numbers = {name: scores_of(self, name, ordered[name]) for name in pair if name in ordered}
        words = " and ".join(described(self, name, each) for name, each in numbers.items())
        aim = ("", f" of equal mean {words}", f" of the correlation of {words}")[len(numbers)]
        return stratified.mantel_haenszel(
            f"Cochran-Mantel-Haenszel test{aim}", counts, [*map(numbers.get, pair)], alpha, continuity
        )

    def homogeneity_test(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        method: str = "breslow-day",
    ) -> TestResult:
        """Test that 2 x 2 strata share one odds ratio.

        Strata in which either variable is constant are left out.

        Parameters
        ----------
        row, column : str
            The two variables whose association is meant.
        given : str or list of str, optional
            The variables that make the strata, by default all others. The rest are summed over.
        method : {"breslow-day", "tarone", "woolf"}, default "breslow-day"
            Woolf's test adds 0.5 to all cells if one is zero.

        Returns
        -------
        TestResult

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.homogeneity_test("defendant", "penalty").df
        1
        """
        return stratified.homogeneity_test(self._strata(row, column, given, True)[1], method)

    def simpson(
        self,
        row: str | None = None,
        column: str | None = None,
        given: Any = None,
        *,
        correction: float = 0,
        alpha: float = 0.05,
    ) -> stratified.Simpson:
        """Set the marginal odds ratio beside the partial ones, to look for Simpson's paradox.

        Parameters
        ----------
        row, column : str
            The two variables whose association is meant.
        given : str or list of str, optional
            The variables that make the strata, by default all others. The rest are summed over.
        correction : float, default 0
            A number to add to each count first, usually 0.5. The verdict is on the uncorrected counts.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        Simpson

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.simpson("defendant", "penalty").paradox
        True
        """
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
