"""How a table was sampled: which of its totals the design fixed, and what that does to the likelihood."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from jaxcat.tables.cells import Counts, summed
from jaxcat.tables.hierarchy import Axes, Hierarchy, axes_of


def saturated_loglik(counts: np.ndarray) -> float:
    """The Poisson log-likelihood of counts that equal their means. Large ones take Stirling's series."""
    small, large = counts[counts < 1e3], counts[counts >= 1e3]
    series = np.log(2 * np.pi * large) / 2 + (1 - (1 / large) ** 2 / 30) / large / 12
    return float((xlogy(small, small) - small - gammaln(small + 1)).sum() - series.sum())


@dataclass(frozen=True)
class Sampling:
    """`fixed` is the margin that the design fixed: None for Poisson sampling, and () for the total alone.

    A multinomial likelihood is the Poisson one given that margin. So it is the Poisson log-likelihood plus
    `constant`, and has `n_fixed` fewer free parameters.
    """

    fixed: Axes | None = None
    constant: float = 0.0
    n_fixed: int = 0

    @classmethod
    def of(cls, table: Counts, sampling: str | None, fixed: Any) -> "Sampling":
        table._require_counts()
        axes = () if fixed is None else tuple(sorted(axes_of(table.names, fixed)))
        kind = ("product-multinomial" if axes else "poisson") if sampling is None else str(sampling)
        kind = kind.lower().replace("_", "-")
        if kind not in ("poisson", "multinomial", "product-multinomial"):
            raise ValueError(
                f'sampling must be "poisson", "multinomial" or "product-multinomial", not {sampling!r}.'
            )
        if bool(axes) != (kind == "product-multinomial"):
            raise ValueError(
                'sampling="product-multinomial" and fixed= go together: `fixed` names the variables whose '
                "joint totals the design set."
            )
        if kind == "poisson":
            return cls()
        totals = summed(table.counts, axes).ravel()
        return cls(axes, -saturated_loglik(totals), int(np.count_nonzero(summed(table.possible, axes))))

    @property
    def name(self) -> str:
        return "poisson" if self.fixed is None else "product-multinomial" if self.fixed else "multinomial"

    def draw(self, rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
        """A table with these `means`, whose fixed totals are theirs."""
        if self.fixed is None:
            return rng.poisson(means).astype(float)
        moved = np.moveaxis(means, self.fixed, range(len(self.fixed)))
        groups = moved.reshape(math.prod(moved.shape[: len(self.fixed)]), -1)
        totals = groups.sum(axis=1)
        drawn = rng.multinomial(
            totals.round().astype(np.int64), groups / np.where(totals > 0, totals, 1)[:, None]
        )
        return np.moveaxis(drawn.reshape(moved.shape), range(len(self.fixed)), self.fixed).astype(float)

    def check(self, model: Hierarchy) -> None:
        if self.fixed and self.fixed not in model:
            term = Hierarchy.spanning(model.names, [self.fixed])
            raise ValueError(
                f"The design fixed the margin {term}, so the model must hold it, but {model} does not. Add "
                f"{term} to the model."
            )
