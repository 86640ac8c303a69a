"""`jc.mle`, `jc.score` and `jc.information`: pure JAX functions, in the caller's precision."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxcat.api.binding import Hooks, bind
from jaxcat.api.setup import frozen_penalty
from jaxcat.engine.backend import Array, PyTree
from jaxcat.engine.constraints import Layout, flatten
from jaxcat.engine.implicit import Solution, solve
from jaxcat.engine.objective import Objective
from jaxcat.frames.trees import DataTree
from jaxcat.inference.estimation import check_information, check_optimizer

Loglik = Callable[[PyTree, PyTree], Array]


def traced_objective(
    loglik: Loglik, params: PyTree, data: PyTree, weights: Array = None, penalty: Any = None, **hooks: Any
) -> tuple[Objective, Array, Layout]:
    """The objective with JAX arrays as its leaves, the flat parameters, and their layout."""
    theta, layout = flatten(params, jnp)
    likelihood: Any = bind(loglik, theta, layout, DataTree(data, False), Hooks(**hooks))
    if weights is not None:
        weights = jnp.asarray(weights, theta.dtype)
        if weights.shape != (likelihood.n_rows,):
            raise ValueError(
                f"weights has shape {weights.shape}, but the loglik returns {likelihood.n_rows} values."
            )
        likelihood = replace(likelihood, weights=weights * jnp.where(weights < 0, jnp.nan, 1.0))
    return (
        Objective(likelihood, layout.constraints, frozen_penalty(penalty, theta, layout.unravel)),
        theta,
        layout,
    )


def mle(
    loglik: Loglik,
    init: PyTree,
    data: PyTree = None,
    weights: Array = None,
    penalty: Callable[[PyTree], Array] | None = None,
    optimizer: Any = "newton",
    *,
    information: str = "observed",
    max_iter: int = 300,
    **hooks: Any,
) -> Solution:
    """The solve of `fit` as a pure JAX function, for `jit`, `vmap`, `grad` and sharded arrays.

    Derivatives come from the implicit function theorem with the observed Hessian. Values never raise: see
    `Solution`. `hooks` are `fit`'s `mean`, `support`, `simulate` and `response`.

    >>> solution = mle(lambda rate, y: y * jnp.log(rate) - rate, 1.0, jnp.array([2.0, 3.0, 7.0]))
    >>> round(float(solution.estimate), 4)
    4.0
    """
    check_optimizer(optimizer)
    check_information(information)
    objective, theta, layout = traced_objective(loglik, init, data, weights, penalty, **hooks)
    flat = solve(objective, theta, optimizer, information == "expected", max_iter)
    return replace(
        flat, estimate=layout.unravel(flat.estimate), last_iterate=layout.unravel(flat.last_iterate)
    )


def score(
    loglik: Loglik,
    params: PyTree,
    data: PyTree = None,
    weights: Array = None,
    *,
    per_observation: bool = False,
) -> PyTree:
    """The gradient of the total log-likelihood, shaped like `params`.

    With `per_observation` each leaf has one more axis in front, for the rows, and is unweighted.
    """
    if per_observation:
        theta, layout = flatten(params, jnp)
        tree = DataTree(data, False)
        return jax.vmap(layout.unravel)(
            jax.jacfwd(lambda t: loglik(layout.unravel(t), tree.join(tree.rows)))(theta)
        )
    objective, theta, layout = traced_objective(loglik, params, data, weights)
    return layout.unravel(objective.sweep_working(theta, 1).score)


def information(
    loglik: Loglik,
    params: PyTree,
    data: PyTree = None,
    kind: str = "observed",
    weights: Array = None,
    **hooks: Any,
) -> Array:
    """The "observed" or "expected" information matrix, flat in `ravel_pytree` order. See `mle` for `hooks`."""
    check_information(kind)
    objective, theta, _ = traced_objective(loglik, params, data, weights, **hooks)
    return objective.sweep_working(theta, 2, kind == "expected").information
