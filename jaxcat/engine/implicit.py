"""The solve as a pure JAX function, differentiated by the implicit function theorem."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcat.engine.backend import TRACED, Array, PyTree, known
from jaxcat.engine.conditioning import is_regular, whiten
from jaxcat.engine.first_order import climb
from jaxcat.engine.likelihood import natural
from jaxcat.engine.maximise import maximise, run_newton, subsample
from jaxcat.engine.newton import Control, Status
from jaxcat.engine.objective import Objective
from jaxcat.engine.regression import RegressionLikelihood


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solution:
    """The result of `mle`, a pytree.

    `estimate` and `last_iterate` are shaped like `init`. `loglik` leaves the penalty out. `cov` is the
    inverse of the (penalised) information: flat, in `ravel_pytree` order, on the natural scale. `status`
    is a `Status`. Unless `converged`, `estimate`, `loglik` and `cov` are NaN and have zero derivatives.
    """

    estimate: PyTree
    loglik: Array
    cov: Array
    converged: Array
    status: Array
    last_iterate: PyTree
    iterations: Array


def _condition(objective: Objective, theta: Array) -> tuple[Objective, Array, Array]:
    """The objective in better coordinates, the start in them, and the matrix that leads back."""
    likelihood, eye = objective.likelihood, jnp.eye(len(theta), dtype=theta.dtype)
    if not isinstance(likelihood, RegressionLikelihood):
        basis = whiten(objective.sweep_working(theta).information, objective.constraints.involved)
        return objective.rebased(basis), basis.working(theta), eye
    if objective.penalty is not None or any(
        j not in likelihood.shapes for j, _, _ in objective.constraints.bounds
    ):
        return objective, theta, eye
    centred, matrix = likelihood.centred()
    return replace(objective, likelihood=centred), (2 * eye - matrix) @ theta, matrix


def _search(objective: Objective, theta: Array, optimizer: Any, max_iter: int) -> tuple[Array, ...]:
    """The maximum, the penalised value and the covariance there, the status and the number of sweeps."""
    objective, w, back = _condition(objective, theta)
    z, control, sample = objective.free(w), Control(max_iter), None
    if optimizer == "fisher":
        z = run_newton(objective, objective.examine(z, True), control, True).point.x
    elif optimizer != "newton":
        z = climb(optimizer, objective, z)[0]
    elif jax.device_count() == 1:  # a subsample would move rows between devices
        sample = subsample(objective)
    (point, status, count), _ = maximise(objective, (sample or objective).examine(z), control, sample)

    converged = status == Status.CONVERGED.value
    z = jnp.where(converged, point.x + point.step, point.x)
    root = back @ natural(objective.basis, objective.tangents(z, TRACED.lower_inverse(point.factor).T))
    lost = Status.SINGULAR if z.dtype == jnp.float64 else Status.IMPRECISE
    regular = is_regular(point.sweep.information, point.factor, objective.basis)
    status = jnp.where(converged & ~regular, lost.value, status)
    return back @ objective.theta(z), point.sweep.value + point.decrement / 2, root @ root.T, status, count


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def solve(objective: Objective, start: Array, optimizer: Any, expected: bool, max_iter: int) -> Solution:
    """The `Solution` in flat parameters."""
    with jax.default_matmul_precision("highest"):
        last, value, cov, status, count = _search(*lax.stop_gradient((objective, start)), optimizer, max_iter)
        converged = status == Status.CONVERGED.value

        # A failed member's NaN must reach no derivative, forwards or backwards, so both ends are gated.
        def gate(x: Array) -> Array:
            return (
                jnp.where(converged, x, lax.stop_gradient(x)) if jnp.issubdtype(x.dtype, jnp.floating) else x
            )

        objective = jax.tree.map(gate, objective)
        theta = lax.custom_root(
            lambda theta: objective.sweep_working(theta, 1).score,
            last,
            lambda _, theta: theta,
            lambda slope, b: lax.custom_linear_solve(slope, b, lambda _, v: -cov @ v, symmetric=True),
        )
        loglik = objective.likelihood.sweep(theta, 0).value
        loglik = known(value, loglik) if objective.penalty is None else loglik
        inverse = jnp.linalg.inv(objective.sweep_working(theta, 2, expected).information)
        cov = inverse if expected else known(cov, inverse)
        theta, loglik, cov = (jnp.where(converged, x, jnp.nan) for x in (theta, loglik, cov))
        return Solution(theta, loglik, cov, converged, status, last, count)
