"""Row functions for a response with several categories, coded `0, ..., categories - 1` in `data["y"]`.

Each model has one predictor for every category but one. In an ordinal model these are the *cuts*
`theta_r - x'beta`, and with `scaled` a last predictor is the log of the latent scale that divides them.
The shapes are the link's.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.backend import Array, backend_of
from jaxcat.engine.rows import RowModel, static
from jaxcat.models.links import LINKS, Link
from jaxcat.models.special import log1mexp

Data = dict[str, Array]


def softmax_loglik(logits: Array, y: Array) -> Array:
    """`log softmax(logits)[y]`, which keeps its digits where the probability is near one.

    >>> round(float(softmax_loglik(jnp.zeros(4), 2)), 4)  # log(1/4)
    -1.3863
    """
    own = jnp.arange(len(logits)) == y
    ahead = logits - jnp.where(own, logits, 0.0).sum()
    most = jax.lax.stop_gradient(ahead.max())
    return -most - jnp.log1p(jnp.expm1(-most) + jnp.where(own, 0.0, jnp.exp(ahead - most)).sum())


def interval_loglik(
    link: Link, lower: Array, upper: Array, first: Array, last: Array, **shape: Array
) -> Array:
    """`log(F(upper) - F(lower))`, NaN if the two cross. The `first` has no lower end, the `last` no upper.

    The difference is taken in the nearer tail and on the log scale, so it keeps its digits however far out.
    """
    lower, upper = jnp.where(first, upper, lower), jnp.where(last, lower, upper)
    both = ~first & ~last
    # A plain cdf knows no more of the upper tail than of the lower, and rounds it to zero much sooner.
    high = last if {"cdf", "inverse"} & set(link.functions) else last | (both & (lower + upper > 0))
    near, far = (
        jnp.where(high, *link.log_tails(end, ~high, high, **shape)[::-1])
        for end in (jnp.where(high, lower, upper), jnp.where(high, upper, lower))
    )
    return near + jnp.where(both, log1mexp(jnp.where(both, far - near, -1.0)), 0.0)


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

    def shapes(self, shape: Array) -> Data:
        return {name: shape[j] for j, name in enumerate(self.link.shape)}

    def cuts(self, eta: Array) -> Array:
        return eta[:-1] * backend_of(eta).xp.exp(-eta[-1]) if self.scaled else eta

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        raise NotImplementedError

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        """Those of all categories, from all predictors. `data["side"]` sends some to their limits.

        Its entries are -1, 0 or 1: for each cut, or in a `Softmax` model for each category's logit.
        """
        raise NotImplementedError

    def row_model(self) -> RowModel:
        return RowModel(static(type(self).loglik, self), slots=self.slots, categories=self.categories)


@dataclass(frozen=True)
class Softmax(CategoryModel):
    """A model whose log-probabilities are linear in the predictors, up to a constant."""

    def logits(self, cuts: Array) -> Array:
        """The linear map to one logit a category, along axis 0."""
        raise NotImplementedError

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        return softmax_loglik(self.logits(self.cuts(eta)), data["y"])

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        return jax.nn.log_softmax(jnp.where(data["side"] < 0, -jnp.inf, self.logits(self.cuts(eta))))

    def margins(self, data: Data) -> Array:
        """The lead of the observed category's logit over each other one's. The scale is held both ways."""
        logits = self.logits(np.eye(self.categories - 1, self.slots))
        forms = np.array([np.delete(own - logits, k, axis=0) for k, own in enumerate(logits)])
        if self.scaled:
            held = np.outer([1.0, -1.0], np.eye(self.slots)[-1])
            forms = np.concatenate([forms, np.broadcast_to(held, (len(forms), *held.shape))], axis=1)
        return forms[data["y"]]

    def row_model(self) -> RowModel:
        return RowModel(
            static(Softmax.loglik, self),
            slots=self.slots,
            canonical=not self.scaled,
            categories=self.categories,
            margins=static(Softmax.margins, self),
        )


@dataclass(frozen=True)
class Multinomial(Softmax):
    """`log(p_r / p_reference) = eta_r` for the other categories in their order."""

    reference: int = 0
    name = "multinomial"

    def logits(self, cuts: Array) -> Array:
        xp = backend_of(cuts).xp
        return xp.concatenate([cuts[: self.reference], xp.zeros_like(cuts[:1]), cuts[self.reference :]])


@dataclass(frozen=True)
class Adjacent(Softmax):
    """`log(p_r / p_{r+1}) = cut_r`."""

    name = "adjacent"

    def logits(self, cuts: Array) -> Array:
        xp = backend_of(cuts).xp
        return xp.concatenate([xp.zeros_like(cuts[:1]), -xp.cumsum(cuts, axis=0)])


@dataclass(frozen=True)
class Sequential(CategoryModel):
    """`P(Y = r | Y >= r) = F(cut_r)`."""

    name = "sequential"

    def _steps(self, cuts: Array, shape: Array, stops: Array, passes: Array) -> Any:
        """The log-probabilities of stopping at each step and of passing it, where the masks ask for them."""
        tails = jax.vmap(lambda *args: self.link.log_tails(*args, **self.shapes(shape)))
        return tails(cuts, stops, passes)

    def loglik(self, eta: Array, shape: Array, data: Data) -> Array:
        cuts, step = self.cuts(eta), jnp.arange(self.categories - 1)
        stops, passes = step == data["y"], step < data["y"]
        stop, go = self._steps(jnp.where(stops | passes, cuts, 0.0), shape, stops, passes)
        return jnp.where(stops, stop, jnp.where(passes, go, 0.0)).sum()

    def log_probabilities(self, eta: Array, shape: Array, data: Data) -> Array:
        side, finite = data["side"], data["side"] == 0
        stop, go = self._steps(jnp.where(finite, self.cuts(eta), 0.0), shape, finite, finite)
        stop = jnp.where(finite, stop, jnp.where(side > 0, 0.0, -jnp.inf))
        go = jnp.where(finite, go, jnp.where(side < 0, 0.0, -jnp.inf))
        return jnp.pad(stop, (0, 1)) + jnp.pad(jnp.cumsum(go), (1, 0))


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
        cuts = jnp.pad(jnp.where(data["side"] == 0, self.cuts(eta), 0.0), 1)
        side = jnp.pad(data["side"], 1, constant_values=(-1, 1))
        lower, upper, first, last = cuts[:-1], cuts[1:], side[:-1] < 0, side[1:] > 0
        inside = jax.vmap(lambda *args: interval_loglik(self.link, *args, **self.shapes(shape)))
        gap = jnp.where((side[:-1] == 0) & (side[1:] == 0), upper - lower, side[1:] - side[:-1])
        values = jnp.where(first & last, 0.0, inside(lower, upper, first, last))
        return jnp.where(gap > 0, values, jnp.where(gap == 0, -jnp.inf, jnp.nan))


ORDINAL_MODELS: dict[str, type[CategoryModel]] = {m.name: m for m in (Cumulative, Sequential, Adjacent)}
