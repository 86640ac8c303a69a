"""Degrees of freedom where some cells are fitted as zero. They are counted in the other cells alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxcat.inference import submodels
from jaxcat.inference.results import chi_square_test
from jaxcat.tables import effects


def rank_in(fit: Any, cells: np.ndarray, columns: Iterable[int] | None = None) -> int:
    """How many free parameters the rows `cells` of a fit can tell apart, of all or of those in `columns`."""
    gram = effects.gram(fit._tangent(fit._prepared.cells).take(cells))
    at = np.arange(len(gram)) if columns is None else np.fromiter(columns, int)
    if fit._constraints is None:
        return effects.gram_rank(gram[np.ix_(at, at)])
    matrix = fit._constraints.matrix
    held = (matrix.T @ matrix)[np.ix_(at, at)]
    return effects.gram_rank(gram[np.ix_(at, at)] + held) - effects.gram_rank(held)


class Submodel:
    """The model that has only some `terms` of a fit, and the cells that it fits as positive."""

    def __init__(self, fit: Any, terms: Iterable[str]) -> None:
        self.fit = fit
        self.columns = sorted({*fit._null_positions, *(j for term in terms for j in fit.terms[term])})
        matrix = submodels.keeping(fit, self.columns)
        self.cells = fit._live_cells(submodels.refit(fit, matrix, np.zeros(len(matrix))))

    def rank_in(self, cells: np.ndarray) -> int:
        return rank_in(self.fit, cells, self.columns)

    @property
    def df_resid(self) -> int:
        return len(self.cells) - self.rank_in(self.cells)


def adjust_test(frame: Any, label: str, smaller: Submodel, larger: Submodel) -> None:
    """Correct the row of an analysis of deviance that tests one submodel within another."""
    if not np.isnan(frame.loc[label, "pvalue"]):
        df = larger.rank_in(smaller.cells) - smaller.rank_in(smaller.cells)
        test = chi_square_test("", frame.loc[label, "statistic"], df)
        frame.loc[label, ["df", "pvalue"]] = test.df, test.pvalue
