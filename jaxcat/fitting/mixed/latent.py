"""A `jc.Link` as the law of the latent variables behind random effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from jaxcat.engine.mixed.integrand import Latent
from jaxcat.engine.quadrature import gauss_hermite
from jaxcat.engine.rows import RowModel
from jaxcat.links import LINKS, Link, as_link
from jaxcat.runtime.backend import Array
from jaxcat.runtime.row_functions import static

ONE_SIGMA = special.ndtr(np.array([-1.0, 0.0, 1.0]))


def read_latent(given: Any) -> Link | None:
    """The law that `latent=` names, or None for the normal."""
    if given is None or (isinstance(given, str) and given.lower() in ("normal", "gaussian")):
        return None
    link = as_link(given).frozen()
    if link.bounded or not np.isfinite(link.quantile([1e-6, 1 - 1e-6])).all() or link == LINKS["identity"]:
        raise ValueError(f"The {link.name} link does not rise from 0 to 1, so it is no law for latent=.")
    return None if link == LINKS["probit"] else link


def check_nodes(count: Any, law: Link | None) -> None:
    """Refuse a `quadrature=` that is no number of nodes, or too few for the `law`."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"quadrature is the number of nodes a dimension, with 1 for Laplace, not {count!r}.")
    if law is not None and count < 11:
        raise ValueError("A latent law other than the normal needs 11 nodes or more. Leave quadrature= out.")


def _log_density(link: Link, x: Array, shape: Array, data: Any) -> Array:
    return link.logpdf(x[0], **link.layout.unravel(shape))


def latent_of(link: Link, positions: tuple[int, ...]) -> Latent:
    def spread(shape: Array) -> tuple[float, float]:
        try:
            low, middle, high = link.quantile(ONE_SIGMA, **link.layout.unravel(shape))
        except ValueError:  # a shape outside its range
            return np.nan, np.nan
        return middle, (high - low) / 2

    return Latent(RowModel(static(_log_density, link)), positions, spread)


def variance_of(link: Link, shape: Mapping[str, Any]) -> float:
    """The variance of a law, from its quantiles. It is infinite if the far tails still add to it."""
    rule = gauss_hermite(101)
    t, weights = rule.nodes[:, 0], rule.normal_weights
    t, weights = t[np.abs(t) < 7.5], weights[np.abs(t) < 7.5]
    x = link.quantile(special.ndtr(t), **shape)
    parts = weights * (x - weights @ x) ** 2
    return float(parts.sum()) if parts[np.abs(t) > 6.5].sum() < 1e-3 * parts.sum() else np.inf
