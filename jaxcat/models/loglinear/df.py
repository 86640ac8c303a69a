"""The df between two nested log-linear models, counted in the cells that the smaller fits as positive."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcat.inference.results import chi_square_test
from jaxcat.models.loglinear.cells import fitted_counts
from jaxcat.tables import effects
from jaxcat.tables.cells import Counts
from jaxcat.tables.hierarchy import Hierarchy


def df_between(table: Counts, smaller: Hierarchy, larger: Hierarchy) -> int:
    live = fitted_counts(table, smaller) > 0
    return effects.rank(larger, table.levels, live) - effects.rank(smaller, table.levels, live)


def adjust_row(frame: Any, label: str, table: Counts, own: Hierarchy, pair: Sequence[Hierarchy]) -> None:
    """Correct the row of an analysis of deviance that shows the model `own` and tests the nested `pair`."""
    live = fitted_counts(table, own) > 0
    frame.loc[label, "df_resid"] = np.count_nonzero(live) - effects.rank(own, table.levels, live)
    if pair:
        test = chi_square_test("", frame.loc[label, "statistic"], df_between(table, *pair))
        frame.loc[label, ["df", "pvalue"]] = test.df, test.pvalue
