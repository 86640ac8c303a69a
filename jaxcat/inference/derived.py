"""Row functions that follow from a log-likelihood alone, for the hooks that a model leaves out.

A discrete response has its moments, tails and draws from the sum of its probabilities. The saturated model
is found by a search in each row.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.outcomes import around
from jaxcat.inference.law import Data, LogDensity
from jaxcat.runtime.backend import Array, ArrayLike, PyTree, Scalar
from jaxcat.runtime.row_functions import RowFunction

MAX_COUNT = 100_000
"""Probabilities are summed up to this count."""
TOLERANCE = 1e-7
"""How near to one the probabilities must add up."""
_AT_ONCE = 32


def _tolerance(total: Array) -> float:
    """`TOLERANCE`, or what float32 can reach."""
    return max(TOLERANCE, 1e3 * float(jnp.finfo(total.dtype).eps))


@dataclass(frozen=True)
class DiscreteLaw:
    """A response that takes the `values` listed, or else the counts from `first` on.

    Bind its methods with `static` to get row functions.
    """

    log_density: LogDensity
    first: int = 0
    values: tuple[float, ...] | None = None

    def _logs(self, outcomes: Array, eta: Array, shape: Array, data: Data) -> Array:
        return jax.vmap(lambda y: self.log_density(eta, shape, {**data, "y": y}))(
            jnp.asarray(outcomes, float)
        )

    def masses(self, outcomes: Array, eta: Array, shape: Array, data: Data) -> Array:
        """The terms of a sum over `outcomes`. One that has no log-probability counts for nothing."""
        logs = self._logs(outcomes, eta, shape, data)
        return jnp.where(logs > -jnp.inf, jnp.exp(logs), 0.0)

    def probabilities(self, outcomes: Array, eta: Array, shape: Array, data: Data) -> Array:
        """The probability of each of `outcomes`, or NaN where its formula has broken down."""
        logs = self._logs(outcomes, eta, shape, data)
        possible = self.log_density.support.contains(jnp.asarray(outcomes, float), data.get("trials", 1.0))
        found = jnp.where(possible, jnp.exp(jnp.where(possible, logs, 0.0)), 0.0)
        return jnp.where(found.sum() <= 1 + _tolerance(found), found, jnp.nan)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the mean of one trial."""
        return (min(self.values), max(self.values)) if self.values else (0, self.log_density.support.upper)

    def _sum(
        self, terms: Callable[..., list[Array]], eta: Array, shape: Array, data: Data, enough: ArrayLike = 2.0
    ) -> Array:
        """The total probability, and then the sums of `terms(outcomes, masses, cumulative masses)`.

        Counts are summed until what is left is negligible and `y` is passed, or the total is `enough`.
        """

        def block(outcomes: Array, before: ArrayLike) -> tuple[Array, Array]:
            masses = self.masses(outcomes, eta, shape, data)
            parts = [masses, *terms(outcomes, masses, before + jnp.cumsum(masses))]
            return jnp.stack([part.sum(dtype=masses.dtype) for part in parts]), masses[-1]

        if self.values is not None:
            return block(jnp.array(self.values, float), 0.0)[0]

        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            start, sums, last = state
            open_end = (sums[0] < 1 - _tolerance(sums)) | (last > 1e-18) | (start <= data["y"] + _AT_ONCE)
            most = data.get("trials", 1.0) if self.log_density.support.trials else MAX_COUNT
            return open_end & (sums[0] < jnp.minimum(enough, 1 + _tolerance(sums))) & (start <= most)

        def advance(state: PyTree) -> PyTree:
            start, sums, _ = state
            more, last = block(start + np.arange(float(_AT_ONCE)), sums[0])
            return start + _AT_ONCE, sums + more, last

        zero = jnp.zeros(())
        nothing = jnp.zeros(1 + len(terms(zero, zero, zero)))
        return jax.lax.while_loop(unfinished, advance, (zero + self.first, nothing, zero))[1]

    def mean(self, eta: Array, shape: Array, data: Data) -> Array:
        """The mean of one trial. It is NaN where the probabilities do not add up to one."""
        total, mean = self._sum(lambda k, mass, _: [k * mass], eta, shape, data)
        return jnp.where(jnp.abs(total - 1) < _tolerance(total), mean / data.get("trials", 1.0), jnp.nan)

    def about_response(self, eta: Array, shape: Array, data: Data) -> Array:
        """The total, the first two moments about `y`, and the chances below, at and above `y`."""
        y = data["y"]

        def terms(k: Array, mass: Array, _: Array) -> list[Array]:
            tails = [jnp.where(side, mass, 0.0) for side in (k < y, k == y, k > y)]
            return [(k - y) * mass, (k - y) ** 2 * mass, *tails]

        return self._sum(terms, eta, shape, data)

    def quantile(self, eta: Array, shape: Array, data: Data) -> Array:
        """The first outcome at which the cdf reaches `data["level"]`."""
        level, row = data["level"] * (1 - TOLERANCE), {k: v for k, v in data.items() if k != "level"}
        passed = self._sum(lambda k, mass, below: [below < level], eta, shape, row, level)[1]
        return self.first + passed if self.values is None else jnp.array(self.values)[passed.astype(int)]


def _climb(function: Callable[[Array], Array], start: Array) -> Array:
    """Where a function of one number is highest, or near its supremum, by steps that grow and shrink."""

    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, value, length = state
        trial = function(x + length)
        better = (trial > value) & (trial < jnp.inf)
        longer = better | (trial == value)  # a step can be too short to show
        moved = jnp.where(better, x + length, x), jnp.where(better, trial, value)
        return *moved, length * jnp.where(better, 2.0, jnp.where(longer, -2.0, -0.3))

    return jax.lax.fori_loop(0, 200, step, (start, function(start), 0.1 * jnp.abs(start) + 1e-6))[0]


def greatest_gain(
    loglik: RowFunction, freed: tuple[int, ...], whole: bool, eta: Array, shape: Array, data: Data
) -> Array:
    """How much a row's log-likelihood can rise if the slots `freed` may take any value, one after the other.

    A fractional `y` stands for `whole` responses with that mean, as in a pooled exponential family.
    """

    def value(eta: Array) -> Scalar:
        pairs = around(data["y"], True) if whole else [(1.0, data["y"])]
        return sum(share * loglik(eta, shape, {**data, "y": y}) for share, y in pairs)

    best = jnp.asarray(eta)
    for slot in freed:
        best = best.at[slot].set(_climb(lambda x, at=best.at[slot]: value(at.set(x)), best[slot]))  # type: ignore[misc]
    return value(best) - value(eta)
