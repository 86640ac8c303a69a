"""Rules for integrating a latent variable out, and the posterior moments over their nodes.

With the nodes held fixed, the score of a marginal likelihood is the posterior mean of the scores at the
nodes. Its information is the posterior mean of theirs, less the posterior covariance of the scores.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from jaxcat.runtime.backend import Array, backend_of


class Rule(NamedTuple):
    """The integral of `f` over all space is about `sum(exp(log_weights) * f(nodes))`.

    `nodes` is nodes by dimensions. Both arrays are shared among callers, so nobody may write to them.
    """

    nodes: np.ndarray
    log_weights: np.ndarray

    @property
    def normal_weights(self) -> np.ndarray:
        """The weights of an average over the standard normal distribution."""
        weights = np.exp(self.log_weights - (self.nodes**2).sum(axis=1) / 2)
        return weights / weights.sum()


def _product(nodes: np.ndarray, log_weights: np.ndarray, dimensions: int) -> Rule:
    picks = np.indices((len(nodes),) * dimensions).reshape(dimensions, -1).T
    return Rule(nodes[picks], log_weights[picks].sum(axis=1))


@functools.lru_cache(maxsize=64)
def gauss_hermite(count: int, dimensions: int = 1) -> Rule:
    """`count` nodes a dimension, for integrands that are near the standard normal density."""
    nodes, weights = roots_hermitenorm(count)
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    return _product(nodes, np.log(weights) + nodes**2 / 2, dimensions)


@functools.lru_cache(maxsize=64)
def sinh_trapezoid(count: int, dimensions: int = 1) -> Rule:
    """`count` nodes a dimension, for integrands of about unit width whose tails may be heavy.

    It is the trapezoid rule in `t`, at the nodes `2 sinh(t)`. More nodes are both closer and reach further.
    """
    step = 1.9 / count**0.6
    t = step * (np.arange(count) - (count - 1) / 2)
    return _product(2 * np.sinh(t), np.log(2 * step * np.cosh(t)), dimensions)


def posterior(joint: Array) -> tuple[Array, Array]:
    """Each unit's marginal log-likelihood, and the posterior probabilities of its nodes.

    `joint` is units by nodes: the log of the integrand at each node, plus the log of the node's weight.
    """
    xp = backend_of(joint).xp
    peak = joint.max(axis=1, keepdims=True)
    masses = xp.exp(joint - peak)
    total = masses.sum(axis=1, keepdims=True)
    return (peak + xp.log(total))[:, 0], masses / total


def score_moments(scores: Array, chances: Array, weights: Array) -> tuple[Array, Array]:
    """Each unit's posterior mean of its `scores`, and the weighted sum of their posterior covariances.

    `scores` is units by parameters by nodes, and `chances` holds the posterior probabilities of the nodes.
    """
    xp = backend_of(chances).xp
    means = scores @ chances[:, :, None]
    gaps = (scores - means) * xp.sqrt(chances * weights[:, None])[:, None, :]
    gaps = gaps.swapaxes(0, 1).reshape(scores.shape[1], -1)
    return means[:, :, 0], gaps @ gaps.T
