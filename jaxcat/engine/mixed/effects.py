"""Which random effects enter which rows, and how the rows fall into independent units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxcat.runtime.backend import Array


@dataclass(frozen=True, eq=False)
class Effects:
    """Component `c` adds `loadings[c] * values[c, i]` times its effect to the predictors of row `i`.

    It belongs to the grouping factor `factors[c]`. `codes` is factors by rows, and numbers the levels.
    """

    values: np.ndarray
    loadings: np.ndarray
    factors: np.ndarray
    codes: np.ndarray

    def take(self, rows: Any) -> Self:
        return replace(self, values=self.values[:, rows], codes=self.codes[:, rows])

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of levels of each factor, counting those that no row has."""
        return self.codes.max(axis=1) + 1

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of effects of each factor."""
        return self.counts * np.bincount(self.factors)

    @property
    def largest(self) -> int:
        """The factor with the most effects."""
        return int(self.sizes.argmax())

    @property
    def design(self) -> np.ndarray:
        """Components by slots by rows."""
        return self.loadings[:, :, None] * self.values[:, None, :]

    def shift(self, effects: list[Array]) -> np.ndarray:
        """What `effects`, with an array over the levels for each component, add to the rows' predictors."""
        by_row = [own[self.codes[factor]] for own, factor in zip(effects, self.factors, strict=True)]
        return (self.values * by_row).T @ self.loadings

    def units(self) -> np.ndarray:
        """The unit of each row. With one factor it is the row's level, and with nested ones the outermost."""
        if len(self.codes) == 1:
            return self.codes[0]
        from scipy.sparse import coo_array, csgraph

        levels = self.codes + (np.cumsum(self.counts) - self.counts)[:, None]
        first, others, size = np.tile(levels[0], len(levels) - 1), levels[1:].ravel(), self.counts.sum()
        links = coo_array((np.ones(len(first)), (first, others)), (size, size))
        return np.unique(csgraph.connected_components(links, False)[1][levels[0]], return_inverse=True)[1]
