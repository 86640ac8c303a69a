"""The fit of a log-linear model with terms for a square or ordered table."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.tables import measures
from jaxcat.tables.association import Association, variables_of
from jaxcat.tables.scores import described


@dataclass(eq=False, repr=False)
class AssociationFit(TableFit):
    """A log-linear fit with a term `diagonal`, `agreement`, `symmetric` or `score`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> table = jc.Table([[20, 6, 1], [2, 15, 5], [1, 3, 12]], ["first", "second"])
    >>> fit = jc.loglinear(table, "first + second + diagonal(first, second)")
    >>> fit.meaning, fit.df_resid
    ('quasi-independence of first and second', 1)
    """

    _association: Association = field(kw_only=True)

    @property
    def _statement(self) -> str:
        return self._association.meaning

    @property
    def _term_variables(self) -> list[tuple[str, ...]]:
        model = self._association
        estimated = [] if model.multiplicative is None else [model.multiplicative.variables]
        return [*super()._term_variables, *map(variables_of, model.terms), *estimated]

    def _model_state(self) -> dict[str, Any]:
        return {"margins": str(self._association), "scores": self._association.scores}

    def _log_means(self, cells: np.ndarray) -> np.ndarray:
        """The logs of the means of the flat `cells`, at finite parameters that give the fit."""
        return self._tangent(cells).dense() @ self._optimum.theta

    def _log_odds_ratios(self, pair: tuple[int, ...]) -> tuple[list[int], np.ndarray, np.ndarray]:
        table, names = self.table, {self.table.names[j] for j in pair}
        linked = set(itertools.chain(*(term for term in self._term_variables if names <= set(term))))
        # Which ratios a structural zero leaves undetermined can depend on any variable.
        linked = linked if table.structural_zeros is None else set(table.names)
        strata = [j for j, name in enumerate(table.names) if name in linked - names]
        others = [j for j in range(table.ndim) if j not in (*strata, *pair)]
        cells = np.arange(table.counts.size).reshape(table.shape).transpose(*others, *strata, *pair)
        cells = cells[(0,) * len(others)]

        slopes = self._tangent(cells.ravel()).dense().T.reshape(-1, *cells.shape)
        matrix = measures.local(slopes, -1).reshape(len(slopes), -1).T
        matrix[np.abs(matrix) < 1e-12] = 0.0
        limits, errors = self._contrast_estimates(matrix)
        values = measures.local(self._log_means(cells.ravel()).reshape(cells.shape), -1).ravel()
        values = np.where(np.isfinite(limits), values, limits)
        impossible = measures.local(1.0 - table.possible.flat[cells], 1).ravel() > 0
        errors = np.where(matrix.any(axis=1), errors, 0.0)
        return strata, np.where(impossible, np.nan, values), np.where(impossible, np.nan, errors)

    def _coding_notes(self) -> list[str]:
        scores = [described(self.table, name, each) for name, each in self._association.scores.items()]
        notes = ["The effects of margins sum to zero. Any other column that `params` lacks has the effect 0."]
        return notes + [f"Scores, which are centred: {'; '.join(scores)}."] * bool(scores)
