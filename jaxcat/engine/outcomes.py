"""Outcomes to average the observed information over, from what a user declares about the response."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxcat.runtime.backend import Array, backend_of


def around(mean: Array, whole: Any) -> list[tuple[Array, Array]]:
    """(Chance, value) pairs with this `mean`, which is all that an affine function's expectation needs.

    Where the response is `whole` they are the whole numbers on both sides, since a function such as
    `poisson.logpmf` is undefined between them.
    """
    low = jnp.where(whole, jnp.floor(mean), mean)
    return [(1 - (mean - low), low), (mean - low, jnp.where(whole, jnp.ceil(mean), mean))]


def nonaffine(derivatives: Callable[[Array], tuple[Array, Array]], y: Array, step: Array) -> Array:
    """Which scores are not linear from `y` to `y + 2 step`. `derivatives(y)` gives values and scores."""
    xp = backend_of(y).xp
    values, (a, b, c) = zip(*(derivatives((y + k * step).astype(y.dtype)) for k in range(3)), strict=True)
    size = xp.abs(a) + xp.abs(b) + xp.abs(c)
    typical = xp.where(xp.isfinite(size), size, 0.0).mean(axis=0)
    curved = xp.abs(a - 2 * b + c) > float(xp.finfo(a.dtype).eps) ** 0.5 * (size + typical)
    return (curved & xp.isfinite(sum(values))[:, None]).any(axis=0)


NOT_AFFINE = (
    "The score is not linear in the response, so mean= does not determine the expected information. "
    'Declare support= or simulate=, or use "observed".'
)
