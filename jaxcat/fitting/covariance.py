"""The methods of a `Fit` that give its covariance: from the information, or by the sandwich."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxcat.frames.clusters import cluster_codes
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.sandwich import Sandwich

if TYPE_CHECKING:
    import pandas as pd


class Covariances(Fitted):
    """Model-based and robust covariances."""

    def robust(self, cluster: Any = None, kind: str = "HC0", information: str | None = None) -> Self:
        """This fit with the sandwich covariance, which its errors, Wald tests and predictions then use.

        `cluster` is a column's name or an array of labels, or a list of those for crossed clusters; `G`
        clusters bring the factor `G / (G - 1)`. "HC1" also allows for the number of parameters. The bread
        is the fit's kind of `information`, or the one named.
        """
        codes = cluster_codes(cluster, self._prepared, getattr(self, "_rows", None), len(self._weights))
        origin = getattr(self, "_origin", None)  # a row of counts is several rows of the likelihood
        codes = [each if origin is None else each[origin] for each in codes]
        fit = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(fit, name)
        fit._sandwich = Sandwich(str(kind).upper(), information, codes)
        fit._root()  # so that any error comes now
        return fit

    def cov_params(
        self, information: str | None = None, *, kind: str | None = None, cluster: Any = None
    ) -> "pd.DataFrame":
        """The covariance of `params`, from the fit's own kind of information or from the one named.

        With `kind` ("robust", which is "HC0", or "HC1") or `cluster`, it is the sandwich of `robust`.
        """
        if kind is not None or cluster is not None:
            return self.robust(
                cluster, "HC0" if kind in (None, "robust") else str(kind), information
            ).cov_params()
        import pandas as pd

        root = np.where(self._reported[1][:, None], self._root(information), np.nan)[: len(self.names)]
        return pd.DataFrame(root @ root.T, pd.Index(self.names, dtype=object), self.names)
