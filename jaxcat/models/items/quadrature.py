"""Quadrature over the whole line, on Gauss-Legendre panels that are halved wherever an integrand needs it.

Panels live on `0 <= u <= 8` and are mirrored about zero. Up to 4 a node is `u` itself, and beyond that it
is `16 / (8 - u)`, which reaches infinity and makes even a Cauchy tail smooth. All persons share the nodes,
so the likelihood on them is a matrix product, and no shape of the posterior is assumed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from jaxcat.runtime.backend import Array

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(12)
COARSE = np.array([0.0, 2.0, 4.0, 6.0, 8.0])
_MOST_PANELS = 160


class Quadrature(NamedTuple):
    """`sum(exp(log_weights) * f(nodes))` is the integral of `f` over the line."""

    nodes: Array
    log_weights: Array


def on_panels(edges: Array) -> Quadrature:
    """The rule for the panels between `edges`, panel by panel."""
    half = np.diff(edges)[:, None] / 2
    u = edges[:-1, None] + half * (1 + _POINTS)
    z = np.where(u < 4, u, 16 / (8 - u))
    log_weights = np.log(half * _WEIGHTS * np.where(u < 4, 1.0, z * z / 16))
    return Quadrature(np.hstack([z, -z]).ravel(), np.hstack([log_weights, log_weights]).ravel())


def for_items(count: int, sigma: float = 2.0) -> Quadrature:
    """A fixed rule, good to about 1e-8 for `count` logistic items and normal abilities up to `sigma`."""
    panels = 2 ** max(math.ceil(math.log2(sigma * max(math.sqrt(count), 5) / 5)), 0)
    return on_panels(np.append(np.linspace(0, 6, 3 * panels + 1), 8.0))


def refine(edges: Array, log_integrands: Callable[[Quadrature], Array], tolerance: float) -> Array | None:
    """Edges at which halving no panel moves any integral by `tolerance` of itself; None if there are none.

    `log_integrands(rule)` gives the weighted terms: integrands by nodes.
    """

    def masses(edges: Array, panels: int) -> Array:
        terms = log_integrands(on_panels(edges))
        return logsumexp(terms.reshape(len(terms), panels, -1), axis=2)

    while len(edges) <= _MOST_PANELS:
        middles = (edges[1:] + edges[:-1]) / 2
        coarse, fine = masses(edges, len(middles)), masses(np.union1d(edges, middles), len(middles))
        total = logsumexp(fine, axis=1, keepdims=True)
        rough = ~(np.abs(np.exp(coarse - total) - np.exp(fine - total)) <= tolerance).all(axis=0)
        if not rough.any():
            return edges
        if np.diff(edges)[rough].min() < 1e-13:
            break
        edges = np.union1d(edges, middles[rough])
    return None
