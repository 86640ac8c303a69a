"""The fit of a hierarchical log-linear model."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.fitting.fit import Fit
from jaxcat.inference.results import wald_columns
from jaxcat.models.loglinear import logit as loglinear_logit
from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.tables import effects
from jaxcat.tables.cells import pairs_index
from jaxcat.tables.hierarchy import Axes


class LoglinearFit(TableFit):
    """The fit of a hierarchical log-linear model."""

    @property
    def margins(self) -> list[tuple[str, ...]]:
        """The margins that the model fits exactly."""
        return self._term_margins

    @property
    def _statement(self) -> str:
        return self._hierarchy.meaning

    def _coding_notes(self) -> list[str]:
        return ["Effects sum to zero; `effects` has all levels."]

    def _log_odds_ratios(self, pair: Axes) -> tuple[list[int], Any, Any]:
        model, shape = self._hierarchy, self.table.shape
        terms = [term for term in model.terms if set(pair) <= set(term)]
        strata = sorted(set(itertools.chain(*terms)) - set(pair))
        maps = {j: np.eye(shape[j]) for j in strata} | {j: np.diff(np.eye(shape[j]), axis=0) for j in pair}
        logs, errors = self._contrast_estimates(effects.contrasts(model, shape, maps, terms))
        return strata, logs, errors if terms else np.zeros(len(logs))

    @cached_property
    def _effects(self) -> Any:
        import pandas as pd

        labels, parts, root = [], [], self._root()
        for term in self._hierarchy.terms:
            levels = itertools.product(*(self.table.levels[name] for name in self._hierarchy.named(term)))
            labels += [(self._hierarchy.label(term), ":".join(map(str, cell))) for cell in levels]
            maps = {j: np.eye(self.table.shape[j]) for j in term}
            matrix = effects.contrasts(self._hierarchy, self.table.shape, maps, [term])
            parts.append(self._contrast_estimates(matrix, root))
        values, errors = np.hstack(parts)
        return pd.DataFrame(wald_columns(values, errors, 0.05), pairs_index(labels, ["term", "level"]))

    @property
    def effects(self) -> Any:
        """Every effect, by term and level, with its standard error, Wald test and 95% interval."""
        return self._effects.copy()

    def collapsible(self, over: Any, association: Any = None) -> bool:
        """Whether, under this model, summing over some variables leaves an association as it is.

        Parameters
        ----------
        over : str or list of str
            The variables to sum over.
        association : tuple of str, optional
            The variables of a term. Without it, the question is whether the rest keep their fit.

        Returns
        -------
        bool

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> fit.collapsible("defendant", ("victim", "penalty"))
        True
        """
        return self.table.collapsible(self, over, association)

    def collapsibility(self) -> Any:
        """For each variable, which associations summing over it keeps, and which it may distort.

        Returns
        -------
        DataFrame
            That of `Table.collapsibility`, under this model.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> fit.collapsibility()["collapsible"].to_dict()
        {'penalty': True, 'victim': False, 'defendant': True}
        """
        return self.table.collapsibility(self)

    def to_logit(self, response: str, event: Any = None) -> Fit:
        """The logit model of one variable that this model implies, fitted with effect-coded predictors.

        Parameters
        ----------
        response : str
            The variable to predict.
        event : optional
            The level that a binary `response` has as its event, by default the first.

        Returns
        -------
        Fit
            A binomial fit, whose coefficients are twice the effects that involve `event`; or with more
            than two levels a multinomial fit.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> fit.to_logit("penalty").names
        ['Intercept', 'C(victim, Sum)[S.white]']
        """
        return loglinear_logit.to_logit(self.table, self._hierarchy, response, event)
