"""A family and a link, joined into the row functions of a GLM.

A row's data are `y` and, if the model has them, `trials` and the variance weight `precision`. The shapes
are the link's and then the family's. A second predictor is the log of the latent scale.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.outcomes import around
from jaxcat.engine.rows import RowModel
from jaxcat.links import LINKS, Link
from jaxcat.models.glm.families import Family
from jaxcat.runtime.backend import Array
from jaxcat.runtime.row_functions import static

Data = dict[str, Array]
COUNTS_AT_ONCE = 32


@dataclass(frozen=True)
class GLM:
    """`whole` says that the family's function accepts whole numbers only."""

    family: Family
    link: Link
    whole: bool = False

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.family, self.link))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return GLM, (self.family, self.link, self.whole)  # a hash does not carry over to another process

    def shapes(self, shape: Array) -> tuple[Data, Data]:
        """The link's shapes and the family's, by name."""
        count = len(self.link.shape)
        own = {name: shape[count + j] for j, name in enumerate(self.family.shape)}
        return {name: shape[j] for j, name in enumerate(self.link.shape)}, own

    def predictor(self, eta: Array) -> Array:
        return eta[0] if len(eta) == 1 else eta[0] * jnp.exp(-eta[1])

    def linear(self, eta: Array, shape: Array, data: Data) -> Array:
        """`predictor` as a row function."""
        return self.predictor(eta)

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        """The row's log-likelihood, without the family's constant."""
        (bends, own), x, y = self.shapes(shape), self.predictor(eta), data["y"]
        if self.family.takes == "log_tails":
            trials = data.get("trials", 1.0)
            mean = trials, *self.link.log_tails(x, y > 0, y < trials, **bends)
        else:
            mean = (getattr(self.link, self.family.takes)(x, **bends),)  # type: ignore[assignment]
        return self.family.loglik(y, *mean, **own) * data.get("precision", 1.0)

    def mean(self, eta: Array, shape: Array, data: Data) -> Array:
        """The mean; for a binomial row, that of one trial."""
        return self.link.mean(self.predictor(eta), **self.shapes(shape)[0])

    def outcomes(self, eta: Array, shape: Array, data: Data) -> list[tuple[Array, Data]]:
        mean = self.mean(eta, shape, data) * data.get("trials", 1.0)
        pairs = around(mean, True) if self.whole else [(1.0, mean)]
        return [(chance, {**data, "y": y}) for chance, y in pairs]

    def at_mean(self, mu: Array, shape: Array, data: Data) -> Array:
        """`loglik` as a function of the mean, whatever the link."""
        y, trials = data["y"], data.get("trials", 1.0)
        if self.family.takes == "log_tails":
            mean = [trials, jnp.log(jnp.where(y > 0, mu, 1.0)), jnp.log1p(-jnp.where(y < trials, mu, 0.0))]
        else:
            mean = [mu if self.family.takes == "mean" else jnp.log(mu)]
        return self.family.loglik(y, *mean, **self.shapes(shape)[1]) * data.get("precision", 1.0)

    def at_given_mean(self, eta: Array, shape: Array, data: Data) -> Array:
        """`loglik` at the mean `data["mean"]`, which may be zero."""
        return self.at_mean(jnp.where(data["mean"] == 0, 1e-300, data["mean"]), shape, data)

    def at_counts(self, eta: Array, shape: Array, data: Data) -> Array:
        """`loglik` at the `COUNTS_AT_ONCE` counts from `y` on."""
        counts = data["y"] + jnp.arange(COUNTS_AT_ONCE)
        values = jax.vmap(lambda y: self.loglik(eta, shape, {**data, "y": y}))(counts)
        most = data.get("trials", 1.0) if self.family.takes == "log_tails" else jnp.inf
        return jnp.where((counts <= most) & ~jnp.isnan(values), values, -jnp.inf)

    def saturated(self, eta: Array, shape: Array, data: Data) -> Array:
        """The largest `loglik` that any mean gives this row."""
        observed = data["y"] / data.get("trials", 1.0)
        mu = jnp.where(observed == 0, 1e-300, observed)
        if self.family.built_in:
            return self.at_mean(mu, shape, data)

        # A user's `mu` may be no mean, as in a truncated distribution, so search the range of the link.
        seen = jax.vmap(lambda x: self.link.mean(x, **self.shapes(shape)[0]))(
            jnp.array([-3.0, 1e-3, 3.0, 30.0])
        )
        low = jnp.where((seen < 0).any() & (self.family.bounds[0] < 0) & (not self.whole), -jnp.inf, 1e-300)
        high = jnp.where((seen > 1).any(), self.family.bounds[1], 1.0)

        def search(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            mu, value, step = state
            trial = self.at_mean(moved := jnp.clip(mu + step, low, high), shape, data)
            better = trial > value
            return jnp.where(better, moved, mu), jnp.fmax(trial, value), step * jnp.where(better, 1.5, -0.5)

        fitted = self.mean(eta, shape, data)
        start = fitted, self.loglik(eta, shape, data), mu - fitted + 1e-6 * fitted * (mu == fitted)
        found = jax.lax.fori_loop(0, 200, search, start)[1]
        return jnp.fmax(found, self.at_mean(jnp.clip(mu, low, high), shape, data))

    def mean_and_slope(self, eta: Array, shape: Array, data: Data) -> tuple[Array, Array]:
        return jax.jvp(lambda eta: self.mean(eta, shape, data), (eta,), (jnp.eye(len(eta))[0],))

    def constants(self, data: Data, dispersion: float) -> Array:
        """What `loglik` leaves out. As in R, variance weights multiply all but the Gaussian's."""
        assert self.family.constant is not None
        precision = data.get("precision", 1.0)
        if self.family.name == "gaussian":
            precision, dispersion = 1.0, dispersion / precision
        found = precision * np.asarray(self.family.constant(data["y"], data.get("trials", 1.0), dispersion))
        return np.broadcast_to(found, data["y"].shape)

    def row_model(self, slots: int = 1, exponential: bool = True) -> RowModel:
        """Only in an `exponential` family does the mean give the expected information."""
        first = slots + len(self.link.shape)
        return RowModel(
            static(GLM.loglik, self),
            static(GLM.outcomes, self) if exponential else None,
            slots,
            canonical=slots == 1
            and self.family.canonical is not None
            and self.link == LINKS[self.family.canonical],
            nonaffine=tuple(range(first, first + len(self.family.shape))),
            dispersed=self.family.dispersion and exponential,
        )

    def probe(self, eta: Array, shape: Array, data: Data) -> list[Array]:
        """The scores for the mean `eta[0]` at `y`, `y + 1` and `y + 2`, and the value at `y + 1/2`."""
        moved = [{**data, "y": data["y"] + step} for step in (0.0, 1.0, 2.0, 0.5)]
        return [
            *(jax.grad(self.at_mean)(eta[0], shape, d) for d in moved[:3]),
            self.at_mean(eta[0], shape, moved[3]),
        ]


def is_exponential(scores: Array, gap: Array) -> bool:
    """Whether the `scores` of `GLM.probe` are proportional to `y - mu`, which is `gap`."""
    slope = scores[1] - scores[0]
    size = 1e-7 * (np.abs(scores).sum(axis=0) + np.abs(slope * gap))
    return bool(
        ((np.abs(scores[0] - slope * gap) <= size) & (np.abs(scores[2] - slope * (gap + 2)) <= size)).all()
    )
