"""The methods of a `Fit` that give its covariance: from the information, or by the sandwich."""

import copy
import functools
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxcat.frames.clusters import cluster_codes, column_names, labels_by_row
from jaxcat.inference.bootstrap import Draw, Units
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.sandwich import Sandwich, crossed
from jaxcat.runtime.backend import Array

if TYPE_CHECKING:
    import pandas as pd


def _by_unit(codes: Array, units: Array, argument: str) -> Array:
    """The code of each unit, which all its rows must share."""
    shared = np.zeros(units.max() + 1, codes.dtype)
    shared[units] = codes
    if count := len(np.unique(units[shared[units] != codes])):
        raise ValueError(
            f"{argument}= divides {count:,} of the model's groups, whose rows are not independent. Give all "
            "rows of a group the same label."
        )
    return shared


class Covariances(Fitted):
    """Model-based and robust covariances."""

    _cluster_names: tuple[str, ...] = ()  # the columns that `robust` named

    def _codes(self, labels: Any, argument: str = "cluster") -> list[Array]:
        """Codes for the rows of the likelihood, for each way of grouping that `labels` names."""
        codes: list[Any] = cluster_codes(
            labels, self._prepared, self._rows_given, len(self._weights), argument
        )
        if self._unit_of_row is not None:
            return [_by_unit(each, self._unit_of_row, argument) for each in codes]
        return codes if self._origin is None else [each[self._origin] for each in codes]

    def _codes_by_row(self, codes: Array) -> Array:
        """Labels for all rows given, from which `_codes` makes these `codes` again."""
        codes = codes if self._unit_of_row is None else codes[self._unit_of_row]
        return labels_by_row(codes, self._origin, self._rows_given)

    def _with_sandwich(self, sandwich: Sandwich) -> Self:
        fit = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(fit, name)
        if sandwich.sampled and not sandwich.clusters and self._origin is not None:
            sandwich = replace(sandwich, clusters=[self._origin])  # a row of counts was drawn as one unit
        fit._sandwich = sandwich
        fit._root()  # so that any error comes now
        return fit

    def _design_based(self) -> Self:
        """This fit, with its weights taken as sampling weights."""
        return self._with_sandwich(Sandwich(sampled=True))

    def _resampler(self, cluster: Any) -> Draw:
        """What draws resamples of the observations, or of the groups that `cluster` labels."""
        ways = self._codes(cluster)
        if self._sandwich is not None and self._sandwich.sampled:
            if self._sandwich.strata is not None:
                raise ValueError(
                    "The bootstrap does not resample within strata. Use the design-based errors."
                )
            ways = ways or list(self._sandwich.clusters) or [np.arange(len(self._weights))]
        if ways and (len(ways) != 1 or ways[0].max() < 1):
            raise ValueError("cluster must be one column or array, with at least two different labels.")
        return Units(self._problem.objective.likelihood, self._weights, ways[0] if ways else None)

    def robust(
        self, cluster: Any = None, kind: str = "HC0", information: str | None = None, *, strata: Any = None
    ) -> Self:
        """This fit with the sandwich covariance, which its errors, Wald tests and predictions then use.

        `cluster` is a column's name or an array of labels, or a list of those for crossed clusters; `G`
        clusters bring the factor `G / (G - 1)`, and tests on `G - 1` degrees of freedom. `strata` labels the
        strata of a survey, each of which costs one of those. "HC1" also allows for the number of parameters.
        The bread is the fit's kind of `information`, or the one named.
        """
        self._need_no_selection("The sandwich covariance")
        layers = functools.reduce(crossed, self._codes(strata, "strata")) if strata is not None else None
        fit = self._with_sandwich(
            Sandwich(str(kind).upper(), information, self._codes(cluster), layers, self._sampled)
        )
        fit._cluster_names = (*column_names(cluster), *column_names(strata))
        return fit

    def cov_params(
        self, information: str | None = None, *, kind: str | None = None, cluster: Any = None
    ) -> "pd.DataFrame":
        """The covariance of `params`, from the fit's own kind of information or from the one named.

        With `kind` ("robust", which is "HC0", or "HC1") or `cluster`, it is the sandwich of `robust`.
        """
        self._need_no_selection("The covariance")
        if kind is not None or cluster is not None:
            return self.robust(
                cluster, "HC0" if kind in (None, "robust") else str(kind), information
            ).cov_params()
        import pandas as pd

        root = np.where(self._reported[1][:, None], self._root(information), np.nan)[: len(self.names)]
        return pd.DataFrame(root @ root.T, pd.Index(self.names, dtype=object), self.names)
