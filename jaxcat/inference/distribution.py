"""The fitted distribution of a GLM's response: draws, quantile residuals and moments.

They come from the family's hooks. A user's distribution of counts needs none: its probabilities are summed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.inference.fitted import Fitted
from jaxcat.models.glm.likelihood import COUNTS_AT_ONCE, GLM
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64
from jaxcat.runtime.row_functions import static

MAX_COUNT = 100_000
"""The probabilities of a user's family are summed up to this count."""
MAX_DRAWS = 200_000_000
_ALL = slice(None)


@dataclass(eq=False)
class Distribution:
    fit: Fitted
    model: GLM
    mean: Array

    @property
    def _rows(self) -> RegressionLikelihood:
        return self.fit._optimum.likelihood

    def _shapes(self, at: Any = _ALL) -> dict[str, Array]:
        """The family's shapes, and the trials if it takes them."""
        family, data = self.model.family, self._rows.data
        given = self.model.shapes(self.fit._optimum.theta[list(self._rows.shapes)])[1]
        if family.takes == "log_tails":
            given["trials"] = data["trials"][at] if "trials" in data else 1.0
        return given

    def _call(self, hook: Callable[..., Array], *first: Any, at: Any = _ALL) -> Array:
        """A family's `hook(*first, mu, **shape)`, with the dispersion if it has one."""
        family, data, given = self.model.family, self._rows.data, self._shapes(at)
        if "precision" in data and not (family.dispersion or family.built_in):
            raise ValueError(
                f"With var_weights the {family.name} family is no distribution. Give it dispersion=True, and "
                "hooks that take the dispersion."
            )
        if family.dispersion or "precision" in data:
            given["dispersion"] = self.fit.dispersion / (
                data["precision"][at] if "precision" in data else 1.0
            )
        with float64():
            return np.asarray(hook(*first, self.mean[at], **given), float)

    def _masses(self, first: int, at: Any = _ALL) -> Iterator[tuple[Array, Array, Array]]:
        """Blocks of counts from `first` on, the rows that still have mass, and its table: counts by rows."""
        rows = self.fit._likelihood.take(at)
        live, total = np.arange(rows.n_rows), np.zeros(rows.n_rows)
        for start in range(first, MAX_COUNT, COUNTS_AT_ONCE):
            part = rows.take(live).with_response(np.full(len(live), float(start)))
            table = part.map_rows(static(GLM.at_counts, self.model), self.fit._optimum.theta)
            counts = np.arange(start, start + COUNTS_AT_ONCE, dtype=float)[:, None]
            with float64():
                if self.model.family.constant is not None:
                    table += self.model.constants({**part.data, "y": counts + 0 * live}, 1.0)
                table = np.nan_to_num(np.exp(table), posinf=2.0)
            yield counts, live, table
            total[live] += table.sum(axis=0)
            rest = (table[-1] > 1e-18 * total[live]) | (rows.data["y"][live] >= start + COUNTS_AT_ONCE)
            if not len(live := live[(rest | (total[live] == 0)) & (total[live] < 2)]):
                return

    @cached_property
    def _first_count(self) -> int | None:
        """The count from which the family's probabilities add up to one, if there is one."""
        y, family = self._rows.data["y"], self.model.family
        if (
            family.dispersion
            or "precision" in self._rows.data
            or (y % 1).any()
            or not 0 <= y.min() <= y.max() < MAX_COUNT
        ):
            return None
        some = np.array([self.mean.argmin(), self.mean.argmax()])
        for first in range(int(min(y.min(), 1)) + 1):
            total = np.zeros(2)
            for _, live, table in self._masses(first, some):
                total[live] += table.sum(axis=0)
            if np.abs(total - 1).max() < 1e-7:
                return first
        return None

    def _sums(self, count: int, terms: Callable[[Array, Array], list[Array]]) -> Array:
        """The expectation, in each row, of the `count` functions `terms(counts, rows)`."""
        total = np.zeros((count, len(self.mean)))
        for counts, live, table in self._masses(self._first_count or 0):
            total[:, live] += [(table * term).sum(axis=0) for term in terms(counts, live)]
        return total

    @cached_property
    def moments(self) -> tuple[Array, Array] | None:
        """The mean and the variance at unit dispersion, for a family that is no exponential one."""
        family, data = self.model.family, self._rows.data
        center = self.mean * data.get("trials", 1.0)
        if family.variance is not None:
            with float64():
                variance = np.asarray(family.variance(self.mean, **self._shapes()), float)
            return center, variance / data.get("precision", 1.0)
        if self._first_count is None:
            return None
        shift, square = self._sums(2, lambda k, rows: [k - center[rows], (k - center[rows]) ** 2])
        return center + shift, square - shift**2

    def _require(self, purpose: str, hook: str) -> None:
        family = self.model.family
        if family.quasi:
            raise ValueError(
                f"{purpose} a distribution, but the {family.name} family has only a mean and a variance. Use "
                "a family with a likelihood, such as negative_binomial for overdispersed counts."
            )
        if family.dispersion and not self.fit.dispersion > 0:
            raise ValueError(
                f"{purpose} the dispersion, which a perfect fit leaves unknown. Use fewer terms."
            )
        if getattr(family, hook) is None and self._first_count is None:
            raise ValueError(
                f"{purpose} the distribution of the {family.name} family, which is not one of counts with "
                f"probabilities that add up to one. Give the Family {hook}=."
            )

    def _tails(self) -> list[Array]:
        """The chances of less than `y`, at most `y`, at least `y` and more than `y`."""
        family, data = self.model.family, self._rows.data
        y = data["y"]
        if family.cdf is None:
            return list(self._sums(4, lambda k, i: [k < y[i], k <= y[i], k >= y[i], k > y[i]]))
        discrete = family.support in ("counts", "successes") or self.model.whole
        discrete = discrete or not (family.built_in or self._first_count is None)
        ends = [y - 1 / data.get("precision", 1.0), y] if discrete else [y]
        low = [self._call(family.cdf, end) for end in ends]
        high = [1 - p for p in low]
        if family.sf is not None and len(far := np.flatnonzero(low[-1] > 1 - 1e-4)):
            for p, end in zip(high, ends, strict=True):
                p[far] = self._call(family.sf, end[far], at=far)
        return [low[0], low[-1], high[0], high[-1]]

    def quantile_residuals(self, rng: np.random.Generator) -> Array:
        """Dunn and Smyth's residuals, each taken from its nearer tail."""
        self._require("Quantile residuals need", "cdf")
        (less, at_most, at_least, more), u = self._tails(), rng.random(len(self.mean))
        lower, upper = less + u * (at_most - less), at_least + u * (more - at_least)
        return np.where(lower < upper, 1, -1) * special.ndtri(np.minimum(lower, upper))

    def sample(self, rng: np.random.Generator, at: Any = _ALL) -> Array:
        """One new response for each of the rows `at`."""
        self._require("Simulation needs", "simulate")
        if self.model.family.simulate is not None:
            return self._call(self.model.family.simulate, rng, at=at)
        left, drawn = (
            rng.random(len(self.mean[at])),
            np.full(len(self.mean[at]), float(self._first_count or 0)),
        )
        for _, live, table in self._masses(self._first_count or 0, at):
            drawn[live] += (table.cumsum(axis=0) < left[live]).sum(axis=0)
            left[live] -= table.sum(axis=0)
        return drawn

    def expanded(self, draws: int = 1) -> Any:
        """The row of each observation that the frequency weights stand for."""
        weights = self.fit._weights
        if (weights % 1).any():
            raise ValueError(
                "Simulation needs weights that are whole numbers, as frequencies are. Round them."
            )
        if (size := weights.sum() * draws) > MAX_DRAWS:
            raise ValueError(
                f"That would draw {size:,.0f} responses and take {8e-9 * size:,.1f} GB; the limit is "
                f"{MAX_DRAWS:,}. Draw fewer, or give the data as totals, with trials= or an offset."
            )
        return _ALL if (weights == 1).all() else np.repeat(np.arange(len(weights)), weights.astype(np.intp))

    def draw(self, rng: np.random.Generator) -> RegressionLikelihood:
        """The problem's likelihood, with new responses."""
        self.fit._check_data()
        rows: Any = self.fit._problem.objective.likelihood
        family, weights, n = self.model.family, self.fit._weights, rows.n_rows
        binary = family.built_in and family.name == "binomial" and "trials" not in rows.data
        if binary and weights.sum() > 2 * n and not (weights % 1).any():  # two rows hold any number of draws
            ones = rng.binomial(weights.astype(np.int64), np.clip(self.mean, 0, 1))
            drawn = rows.take(np.tile(np.arange(n), 2)).with_response(np.repeat([1.0, 0.0], n))
            return drawn.reweighted(np.concatenate([ones, weights - ones]))
        at = self.expanded()
        rows = rows if at is _ALL else rows.take(at).reweighted(None)
        return rows.with_response(self.sample(rng, at))
