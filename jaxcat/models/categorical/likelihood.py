"""Row functions for a response with several categories, coded `0, ..., categories - 1` in `data["y"]`.

Each model has one predictor for every category but one. In an ordinal model these are the *cuts*
`theta_r - x'beta`, and with `scaled` a last predictor is the log of the latent scale that divides them.
The shapes are the link's.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.rows import RowModel
from jaxcat.links import LINKS, Link
from jaxcat.runtime.backend import Array, backend_of
from jaxcat.runtime.row_functions import Static, static
from jaxcat.special.elementary import log1mexp
from jaxcat.special.softmax import log_share

Data = dict[str, Array]


def _without_slope_at_zero(log_p: Array) -> Array:
    """`log_p`, but a constant where the probability is zero, so that no derivative of that is NaN."""
    return jnp.where(log_p == -jnp.inf, -jnp.inf, log_p)


def interval_loglik(
    link: Link, lower: Array, upper: Array, first: Array, last: Array, **shape: Array
) -> Array:
    """`log(F(upper) - F(lower))`, NaN if the two cross. The `first` has no lower end, the `last` no upper.

    The difference is taken in the nearer tail and on the log scale, so it keeps its digits however far out.
    """
    lower, upper = jnp.where(first, upper, lower), jnp.where(last, lower, upper)
    both = ~first & ~last
    # A plain cdf knows no more of the upper tail than of the lower, and rounds it to zero much sooner.
    high = last if link.is_plain and not link.symmetric else last | (both & (lower + upper > 0))
    near, far = (
        jnp.where(high, *link.log_tails(end, ~high, high, **shape)[::-1])
        for end in (jnp.where(high, lower, upper), jnp.where(high, upper, lower))
    )
    both &= far != -jnp.inf  # beyond a bounded support there is nothing to take away
    return _without_slope_at_zero(near + jnp.where(both, log1mexp(jnp.where(both, far - near, -1.0)), 0.0))


@dataclass(frozen=True)
class CategoryModel:
    """What the models share. `loglik` and `log_probabilities` take `(eta, shape, data)` for one row."""

    categories: int
    link: Link = LINKS["logit"]
    scaled: bool = False

    name: ClassVar[str]

    @property
    def slots(self) -> int:
        """The number of predictors that `loglik` takes."""
        return self.categories - 1 + self.scaled

    def bound(self, method: str, *args: Any) -> Static:
        """A method as a row function that is equal for equal models, so that they share its compilation."""
        return static(getattr(type(self), method), self, *args)

    def shapes(self, shape: Array) -> Data:
        return {name: shape[j] for j, name in enumerate(self.link.shape)}

    def cuts(self, eta: Array) -> Array:
        return eta[:-1] * backend_of(eta).xp.exp(-eta[-1]) if self.scaled else eta

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        raise NotImplementedError

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        """Those of all categories, from the predictors of all cuts."""
        raise NotImplementedError

    def probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        return jnp.exp(self.log_probabilities(eta, shape, data))

    def cumulative(self, eta: Array, shape: Array, data: Data) -> Array:
        """`P(Y <= r)` for all categories but the last."""
        total = jnp.cumsum(self.probabilities(eta, shape, data))
        return total[:-1] / total[-1]  # so that rounding takes none of them above one

    def hazards(self, eta: Array, shape: Array, data: Data) -> Array:
        """`P(Y = r | Y >= r)` for all categories but the last."""
        logs = self.log_probabilities(eta, shape, data)
        return jnp.exp(logs - jax.lax.cumlogsumexp(logs, reverse=True))[:-1]

    def mean(self, scores: tuple[float, ...], eta: Array, shape: Array, data: Data) -> Array:
        return self.probabilities(eta, shape, data) @ jnp.array(scores, eta.dtype)

    def linear(self, eta: Array, shape: Array, data: Data) -> Array:
        return self.cuts(eta)

    def _scale_held(self, forms: Array) -> Array:
        """`forms` (any by forms by slots), and margins that keep the scale from running away."""
        held = np.outer([1.0, -1.0], np.eye(self.slots)[-1])[: 2 * self.scaled]
        return np.concatenate([forms, np.broadcast_to(held, (len(forms), *held.shape))], axis=1)

    def row_model(self) -> RowModel:
        inflections = ((list(self.link.shape).index(name), at) for name, at in self.link.singular.items())
        return RowModel(
            self.bound("loglik"),
            slots=self.slots,
            categories=self.categories,
            inflection=next(inflections, None),
        )


@dataclass(frozen=True)
class Softmax(CategoryModel):
    """A model whose log-probabilities are linear in the predictors, up to a constant."""

    reference: int = 0

    def log_odds(self, cuts: Array) -> Array:
        """The linear map, along axis 0, to the log-odds of the other categories against the `reference`."""
        raise NotImplementedError

    def logits(self, cuts: Array) -> Array:
        return backend_of(cuts).xp.insert(self.log_odds(cuts), self.reference, 0.0, axis=0)

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        others = jnp.asarray(np.delete(np.arange(self.categories), self.reference))
        return log_share(self.log_odds(self.cuts(eta)), others == data["y"])

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        return jax.nn.log_softmax(self.logits(self.cuts(eta)))

    def margins(self, data: Data) -> Array:
        """The lead of the observed category's logit over each other one's."""
        logits = self.logits(np.eye(self.categories - 1, self.slots))
        forms = np.array([np.delete(own - logits, k, axis=0) for k, own in enumerate(logits)])
        return self._scale_held(forms)[data["y"]]

    def row_model(self) -> RowModel:
        return RowModel(
            self.bound("loglik"),
            slots=self.slots,
            canonical=not self.scaled,
            categories=self.categories,
            margins=self.bound("margins"),
        )


@dataclass(frozen=True)
class Multinomial(Softmax):
    """`log(p_r / p_reference) = eta_r` for the other categories in their order."""

    name = "multinomial"

    def log_odds(self, cuts: Array) -> Array:
        return cuts


@dataclass(frozen=True)
class Adjacent(Softmax):
    """`log(p_r / p_{r+1}) = cut_r`."""

    name = "adjacent"

    def log_odds(self, cuts: Array) -> Array:
        return -np.tri(len(cuts), dtype=cuts.dtype) @ cuts


@dataclass(frozen=True)
class Sequential(CategoryModel):
    """`P(Y = r | Y >= r) = F(cut_r)`."""

    name = "sequential"

    def _steps(self, cuts: Array, shape: Array, stops: Array, passes: Array) -> Any:
        """The log-probabilities of stopping at each step and of passing it, where the masks ask for them."""
        tails = jax.vmap(lambda *args: self.link.log_tails(*args, **self.shapes(shape)))
        return map(_without_slope_at_zero, tails(cuts, stops, passes))

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        cuts, step = self.cuts(eta), jnp.arange(self.categories - 1)
        stops, passes = step == data["y"], step < data["y"]
        stop, go = self._steps(jnp.where(stops | passes, cuts, 0.0), shape, stops, passes)
        return jnp.where(stops, stop, jnp.where(passes, go, 0.0)).sum()

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        both = np.ones(self.categories - 1, bool)
        stop, go = self._steps(self.cuts(eta), shape, both, both)
        return jnp.pad(stop, (0, 1)) + jnp.pad(jnp.cumsum(go), (1, 0))

    def row_model(self) -> RowModel:
        return replace(super().row_model(), separable=not self.scaled and not self.link.shape)

    def hazards(self, eta: Array, shape: Array, data: Data) -> Array:
        return jax.vmap(lambda cut: self.link.mean(cut, **self.shapes(shape)))(self.cuts(eta))


@dataclass(frozen=True)
class Cumulative(CategoryModel):
    """`P(Y <= r) = F(cut_r)`. `loglik` takes only the cuts below and above the row's own category."""

    name = "cumulative"

    @property
    def slots(self) -> int:
        return 2 + self.scaled

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        (lower, upper), y = self.cuts(eta), jnp.asarray(data["y"])
        return interval_loglik(
            self.link, lower, upper, y == 0, y == self.categories - 1, **self.shapes(shape)
        )

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        """They are all NaN if any two cuts cross."""
        cuts, y = jnp.pad(self.cuts(eta), 1), np.arange(self.categories)
        inside = jax.vmap(lambda *args: interval_loglik(self.link, *args, **self.shapes(shape)))
        values = inside(cuts[:-1], cuts[1:], y == 0, y == y[-1])
        gaps = jnp.diff(cuts[1:-1])
        empty = jnp.pad(gaps == 0, 1)  # replaced by a constant, whose slope is not NaN
        return jnp.where((gaps < 0).any(), jnp.nan, jnp.where(empty, -jnp.inf, values))

    def guarded_margins(self, data: Data) -> Array:
        """The margins where some rows are a `data["guard"]`, which asks only that its cuts stay in order."""
        y, guard, (lower, upper) = data["y"], data["guard"], np.eye(2, self.slots)
        rises = np.outer(y < self.categories - 1, upper) - np.outer(guard, lower)
        return self._scale_held(np.stack([rises, -np.outer((y > 0) & ~guard, lower)], axis=1))


ORDINAL_MODELS: dict[str, type[CategoryModel]] = {m.name: m for m in (Cumulative, Sequential, Adjacent)}
