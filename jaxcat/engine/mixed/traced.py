"""Adaptive quadrature over the groups of any JAX function, for use inside a trace.

It has the nodes of the host's quadrature, and its derivatives are autodiff's.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.engine.quadrature import Rule
from jaxcat.engine.structured import block_roots
from jaxcat.runtime.backend import Array

ByGroup = Callable[[Array], Array]
"""From latent variables, which are dimensions by groups, to a log-density for each group."""
_MOST_STEPS = 200


def _gradient(joint: ByGroup) -> ByGroup:
    return jax.grad(lambda u: joint(u).sum())


def _slopes(joint: ByGroup, u: Array) -> tuple[Array, Array]:
    """The gradient and each group's information. One pass serves all groups, since they are independent."""
    seeds = jnp.broadcast_to(jnp.eye(len(u), dtype=u.dtype)[:, :, None], (len(u), *u.shape))
    gradient, hessian = jax.vmap(lambda seed: jax.jvp(_gradient(joint), (u,), (seed,)), 0, (None, 0))(seeds)
    return gradient, -hessian


def _times_inverse(roots: Array, vectors: Array) -> Array:
    return (roots * (roots * vectors[:, None]).sum(axis=0)).sum(axis=1)


def _modes(joint: ByGroup, start: Array) -> tuple[Array, Array]:
    """Each group's mode, or NaN, and the root of its inverse information.

    Newton's steps shrink if they lose.
    """
    eps = jnp.finfo(start.dtype).eps

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, u, step, value, decrement, roots = state
        trial = joint(u + step)
        gradient, information = _slopes(joint, u + step)
        own = block_roots(information)
        is_concave = jnp.isfinite(own).all(axis=(0, 1))
        onward = jnp.where(
            is_concave, _times_inverse(own, gradient), gradient / (1 + jnp.abs(information).sum(axis=0))
        )
        left = jnp.where(is_concave, (onward * gradient).sum(axis=0), jnp.inf)
        better = (trial >= value - 100 * eps * jnp.abs(value)) & jnp.isfinite(onward).all(axis=0)
        moved, stayed = (u + step, onward, trial, left, own), (u, step / 4, value, decrement, roots)
        return count + 1, *(jnp.where(better, new, old) for new, old in zip(moved, stayed, strict=True))

    def is_open(state: tuple[Any, ...]) -> Array:
        return ~(state[4] / (1 + jnp.abs(state[3])) <= eps**1.1)

    unknown = jnp.full(start.shape[1], jnp.inf, start.dtype)
    state = (
        0,
        start,
        jnp.zeros_like(start),
        -unknown,
        unknown,
        jnp.zeros((len(start), *start.shape), start.dtype),
    )
    state = lax.while_loop(lambda state: (state[0] < _MOST_STEPS) & is_open(state).any(), advance, state)
    return jnp.where(state[4] < 1e-3, state[1], jnp.nan), state[5]


def integrated(
    given: Callable[[Any, Array], Array],
    arguments: Any,
    log_density: ByGroup,
    spread: Any,
    rule: Rule,
    groups: int,
    is_accurate: bool,
) -> Array:
    """The log of each group's integral of `exp(given(arguments, u) + log_density(u))` over `u`.

    The nodes are placed as if `u` were normal, with the mean and the standard deviation in `spread`. If the
    rule `is_accurate`, their places do not matter, and holding them spares most of the compilation.
    """
    mean, sd = lax.stop_gradient(spread)

    def joint(arguments: Any) -> ByGroup:
        return lambda u: given(arguments, u) - (((u - mean) / sd) ** 2).sum(axis=0) / 2

    start = jnp.full((rule.nodes.shape[1], groups), mean)
    u, roots = lax.stop_gradient(_modes(joint(lax.stop_gradient(arguments)), start))
    if not is_accurate:  # each step from the mode makes one more of its derivatives right
        u = lax.fori_loop(0, 2, lambda _, u: u + _times_inverse(roots, _gradient(joint(arguments))(u)), u)
        roots = block_roots(_slopes(joint(arguments), u)[1])
    nodes = u + (roots * np.asarray(rule.nodes, u.dtype)[:, None, :, None]).sum(axis=2)
    values = jax.vmap(lambda u: given(arguments, u) + log_density(u))(nodes)
    values = jnp.where(jnp.isnan(values), -jnp.inf, values) + np.asarray(rule.log_weights, u.dtype)[:, None]
    return jax.nn.logsumexp(values, axis=0) + jnp.log(jnp.diagonal(roots)).sum(axis=1)
