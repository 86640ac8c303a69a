"""Nodes over the whole line that many integrands share, and that are refined until they serve all of them.

On shared nodes the likelihoods of many units are one matrix product, and no shape of a posterior is assumed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from jaxcat.engine.quadrature import Rule, posterior

LogTerms = Callable[[Rule], np.ndarray]
"""From a rule to the logs of the integrands times its weights: integrands by nodes."""

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_MOST_NODES = 4000


@dataclass(frozen=True)
class Lattice:
    """The trapezoid rule out to `reach`. It needs the fewest nodes for smooth integrands with light tails."""

    step: float = 0.36
    reach: float = 7.5

    @property
    def rule(self) -> Rule:
        count = int(np.ceil(self.reach / self.step))
        return Rule(
            self.step * np.arange(-count, count + 1)[:, None], np.full(2 * count + 1, np.log(self.step))
        )

    def refined(self, log_terms: LogTerms, tolerance: float) -> "Lattice | None":
        """This lattice or a finer one, with no relative error above `tolerance`; or else None."""
        grid = self
        while 2 * grid.reach / grid.step <= _MOST_NODES:
            # With half the step, the even and the odd nodes are two rules whose errors are opposite.
            shares = posterior(log_terms(Lattice(grid.step / 2, grid.reach).rule))[1]
            error = np.abs(shares[:, ::2].sum(axis=1) - shares[:, 1::2].sum(axis=1)).max()
            if shares[:, [0, -1]].max() > tolerance:
                grid = Lattice(grid.step, 1.3 * grid.reach)
            elif error > tolerance:
                grid = Lattice(
                    grid.step * np.clip(np.log(error) / np.log(tolerance), 0.25, 0.8) ** 0.5, grid.reach
                )
            else:
                return grid
        return None


@dataclass(frozen=True)
class Panels:
    """Gauss-Legendre panels, which are halved wherever an integrand has a peak, a kink or an end.

    The `edges` lie on `0 <= u <= 8` and are mirrored about zero. Up to 4 a node is `u` itself, and beyond
    that it is `16 / (8 - u)`, which reaches infinity and makes even a Cauchy tail smooth.
    """

    edges: tuple[float, ...] = (0.0, 2.0, 4.0, 6.0, 8.0)

    @property
    def rule(self) -> Rule:
        half = np.diff(self.edges)[:, None] / 2
        u = np.array(self.edges[:-1])[:, None] + half * (1 + _POINTS)
        z = np.where(u < 4, u, 16 / (8 - u))
        log_weights = np.log(half * _WEIGHTS * np.where(u < 4, 1.0, z * z / 16))
        return Rule(np.hstack([z, -z]).reshape(-1, 1), np.hstack([log_weights, log_weights]).ravel())

    def refined(self, log_terms: LogTerms, tolerance: float) -> "Panels | None":
        """Panels of which halving none moves any integral by `tolerance` of itself; or else None."""

        def masses(edges: np.ndarray, panels: int) -> np.ndarray:
            terms = log_terms(Panels(tuple(edges)).rule)
            return logsumexp(terms.reshape(len(terms), panels, -1), axis=2)

        edges = np.array(self.edges)
        while 2 * len(_POINTS) * len(edges) <= _MOST_NODES:
            middles = (edges[1:] + edges[:-1]) / 2
            coarse, fine = masses(edges, len(middles)), masses(np.union1d(edges, middles), len(middles))
            total = logsumexp(fine, axis=1, keepdims=True)
            rough = ~(np.abs(np.exp(coarse - total) - np.exp(fine - total)) <= tolerance).all(axis=0)
            if not rough.any():
                return Panels(tuple(edges))
            if np.diff(edges)[rough].min() < 1e-13:
                break
            edges = np.union1d(edges, middles[rough])
        return None
