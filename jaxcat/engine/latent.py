"""Rows with one latent variable each, which is summed or maximised out.

Differentiating such a likelihood twice costs one pass for each parameter. But given the latent variables
its `own` leading parameters act on separate terms, so one pass differentiates in all of them at once. What
the latent variables add to the Hessian is a Gram matrix of first derivatives. All derivatives are autodiff's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxcat.engine.plain import Leaves, Snapshot
from jaxcat.runtime.backend import Array

Total = Callable[[Array], Array]
_NEGLIGIBLE, _BLOCK = 1e-14, 512


@dataclass(frozen=True, eq=False)
class _Latent(Snapshot):
    own: int = jax.tree.static()

    def _complete(self, theta: Array, rows: Leaves, weights: Array) -> tuple[Array, Total, Array]:
        """The value; a total with the same score; and what the Hessian of that total lacks."""
        raise NotImplementedError

    def _seeds(self, theta: Array) -> Array:
        """One direction for all the own parameters together, and one for each that is shared."""
        eye = jnp.eye(len(theta), dtype=theta.dtype)
        return jnp.vstack([eye[: self.own].sum(axis=0), eye[self.own :]])

    def sweep(
        self, theta: Array, directions: Array, rows: Leaves, weights: Any, order: int, expected: bool
    ) -> list[Array]:
        if order < 2:
            return super().sweep(theta, directions, rows, weights, order, expected)
        value, total, gram = self._complete(theta, rows, weights)
        score, columns = jax.vmap(lambda v: jax.jvp(jax.grad(total), (theta,), (v,)), 0, (None, 0))(
            self._seeds(theta)
        )
        hessian = jnp.diag(columns[0]).at[self.own :].set(columns[1:]).at[:, self.own :].set(columns[1:].T)
        return [value, score @ directions, -directions.T @ (hessian + gram) @ directions]


def _spread(slopes: Array, chances: Array, weights: Array) -> Array:
    """The weighted sum of each row's covariance of `slopes`. It visits only components that have a chance."""
    means, likely = (chances[:, None] @ slopes)[:, 0], (chances > _NEGLIGIBLE) & (weights[:, None] != 0)
    rows, components = jnp.nonzero(likely, size=likely.size + _BLOCK)

    def add(block: Array, total: Array) -> Array:
        at = block * _BLOCK + jnp.arange(_BLOCK)
        i, q = rows[at], components[at]
        gaps = (slopes[i, q] - means[i]).T
        return total + (gaps * jnp.where(at < likely.sum(), weights[i] * chances[i, q], 0.0)) @ gaps.T

    empty = jnp.zeros((slopes.shape[2],) * 2, slopes.dtype)
    return jax.lax.fori_loop(0, -(-likely.sum() // _BLOCK), add, empty)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Summed(_Latent):
    """A mixture: `loglik` is the logsumexp of `loglik.joint(theta, rows)`, which is rows by components.

    `loglik.terms(theta, rows)` has, on a third axis, the term of that which holds each own parameter.
    The Hessian follows from Louis's identity.
    """

    def _complete(self, theta: Array, rows: Leaves, weights: Array) -> tuple[Array, Total, Array]:
        model: Any = self.loglik
        seeds, joint = self._seeds(theta), model.joint(theta, rows)
        chances = jax.nn.softmax(joint, axis=1)
        masses = weights[:, None] * chances
        own = jax.jvp(lambda t: model.terms(t, rows), (theta,), (seeds[0],))[1]
        shared = jax.vmap(lambda v: jax.jvp(lambda t: model.joint(t, rows), (theta,), (v,))[1], 0, 2)
        slopes = jnp.concatenate([own, shared(seeds[1:])], axis=2)
        gram = _spread(slopes, chances, weights)
        return (
            weights @ jax.nn.logsumexp(joint, axis=1),
            lambda t: (masses * model.joint(t, rows)).sum(),
            gram,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Maximised(_Latent):
    """A profile: `loglik` is `loglik.given(theta, row, latent)` at `latent = loglik.best(theta, row)`.

    The Hessian is a Schur complement, so no matrix has a side for the rows.
    """

    def _complete(self, theta: Array, rows: Leaves, weights: Array) -> tuple[Array, Total, Array]:
        model: Any = self.loglik
        best = jax.vmap(model.best, (None, 0))(theta, rows)

        def total(theta: Array) -> Array:
            return weights @ jax.vmap(model.given, (None, 0, 0))(theta, rows, best)

        cross, curvature = jax.vmap(jax.grad(jax.grad(model.given, 2), (0, 2)), (None, 0, 0))(
            theta, rows, best
        )
        return (
            total(theta),
            total,
            cross.T @ (cross * (weights / jnp.where(curvature < 0, -curvature, jnp.inf))[:, None]),
        )
