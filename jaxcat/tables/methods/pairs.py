"""Which two variables of a table a method is about, and their counts."""

from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.tables.cells import Counts, summed
from jaxcat.tables.hierarchy import Axes, axes_of
from jaxcat.tables.reading import position


class Pairs(Counts):
    """What the methods of a table share."""

    def _complete(self, keep: Axes) -> np.ndarray:
        """The margin `keep`, for a method that needs every cell of it to be possible."""
        if self.structural_zeros is not None and (summed(~self.structural_zeros, keep) == 0).any():
            raise ValueError(
                "This method does not allow for structural zeros. Fit jc.loglinear(table, margins), whose "
                "model of main effects is quasi-independence."
            )
        self._require_counts()
        return summed(self.counts, keep)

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

    def _events(self, axes: Axes, event: Any) -> tuple[np.ndarray, str]:
        """The rows' counts of `event` and of all other columns, and the event in words."""
        name = self.names[axes[1]]
        counts, j = self._complete(axes), 0 if event is None else position(self.levels, name, event)
        both = np.column_stack([counts[:, j], np.delete(counts, j, axis=1).sum(axis=1)])
        return both, f"{name} = {self.levels[name][j]}"
