"""The solve as a pure JAX function, differentiated by the implicit function theorem."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxcat.engine.conditioning import centre, whiten
from jaxcat.engine.constraints import Constrained, with_constraints
from jaxcat.engine.likelihood import Likelihood, natural
from jaxcat.engine.objective import Objective, ParameterPenalty
from jaxcat.engine.point import Point, Sweep, examine
from jaxcat.runtime.backend import Array, PyTree, known
from jaxcat.solve.maximise import checked, maximise, run_optimizer, subsample
from jaxcat.solve.newton import Control, Result, Status, newton
from jaxcat.solve.proximal import traced_maximum

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solution:
    """The result of `mle`, a pytree.

    `estimate` and `last_iterate` are shaped like `init`. `loglik` leaves the penalty out. `cov` is the
    inverse of the (penalised) information: flat, in `ravel_pytree` order, on the natural scale. `status`
    is a `Status`. Unless `converged`, `estimate`, `loglik` and `cov` are NaN and have zero derivatives.
    A solution serves as the `init` of `mle` or `fit`, and brings the constraints of its own along.
    """

    estimate: PyTree
    loglik: Array
    cov: Array
    converged: Array
    status: Array
    last_iterate: PyTree
    iterations: Array
    constraints: tuple[Constrained | None, ...] = jax.tree.static(default=(), repr=False)

    def as_init(self) -> PyTree:
        """`last_iterate`, with each leaf constrained as it was in the solve."""
        if jnp.ndim(self.status):
            raise ValueError(
                "This Solution holds a batch of fits. Take one, with jax.tree.map(lambda x: x[i], solution)."
            )
        return with_constraints(self.constraints, self.last_iterate)


class _Found(NamedTuple):
    """`inverse` is that of the observed information, and `cov` that of the kind asked for."""

    theta: Array
    value: Array
    inverse: Array
    cov: Array
    status: Array
    sweeps: Array


def _composed(function: Callable[[Array], Array], matrix: Array, w: Array) -> Array:
    return function(matrix @ w)


def _condition(objective: Objective, probe: Objective, theta: Array) -> tuple[Objective, Array, Array]:
    """The objective in better coordinates, the start in them, and the matrix that leads back."""
    likelihood, eye = objective.likelihood.regression, jnp.eye(len(theta), dtype=theta.dtype)
    if likelihood is None:
        basis = whiten(probe.sweep_working(theta).information, objective.constraints.involved)
        return objective.rebased(basis), basis.working(theta), eye
    if any(j not in likelihood.shapes for j, _, _ in objective.constraints.bounds):
        return objective, theta, eye
    (terms, matrix), penalty = centre(likelihood.terms, likelihood.size), objective.penalty
    centred = replace(likelihood, terms=terms)
    if isinstance(penalty, ParameterPenalty):
        penalty = replace(penalty, function=Partial(_composed, penalty.function, matrix))  # type: ignore[arg-type]
    return replace(objective, likelihood=centred, penalty=penalty), (2 * eye - matrix) @ theta, matrix


def _on_either_side(
    objective: Objective, z: Array, control: Control, shapes: tuple[int, ...], which: int, inflection: float
) -> Result:
    """The better of the maxima on the two sides of a shape's `inflection`, which Newton never crosses.

    As in the eager search, the shapes are held on each side until the coefficients have settled.
    """
    control = control._replace(max_iter=min(control.max_iter, 50))
    position, is_shape = shapes[which], np.isin(np.arange(len(z)), shapes)
    distance = jnp.maximum(jnp.abs(z[position] - inflection), 1.0)

    def run(start: Array, hold: Array) -> tuple[Array, Result]:
        held = hold & is_shape

        def evaluate(x: Array) -> Sweep:
            value, score, information, _ = objective.sweep(x)
            information = jnp.where(held[:, None] | held[None], jnp.eye(len(x), dtype=x.dtype), information)
            return Sweep(value, jnp.where(held, 0.0, score), information)

        result = newton(evaluate, examine(start, evaluate(start)), control, objective.bounds.mask)
        return result.point.x, result

    def side(sign: Array) -> Result:
        start: Array = jnp.asarray(z).at[position].set(inflection + sign * distance)
        results = lax.scan(run, start, jnp.array([True, False]))[1]
        return jax.tree.map(lambda x: x[1], results)

    both = lax.map(side, jnp.array([1.0, -1.0], z.dtype))
    better = jnp.nanargmax(both.point.sweep.value)
    return jax.tree.map(lambda x: x[better], both)._replace(evaluations=both.evaluations.sum(dtype=np.int32))


def _search(
    objective: Objective,
    guide: Likelihood | None,
    theta: Array,
    optimizer: Any,
    expected: bool,
    max_iter: int,
) -> _Found:
    def sampled(objective: Objective) -> Objective | None:
        if optimizer != "newton" or jax.device_count() > 1:  # a subsample would move rows between devices
            return None
        return subsample(objective if guide is None else replace(objective, likelihood=guide))

    if objective.selects:
        theta, inverse, status, sweeps = traced_maximum(objective, theta, max_iter)
        return _Found(theta, jnp.nan * theta.sum(), inverse, jnp.nan * inverse, status, sweeps)
    objective, w, back = _condition(objective, sampled(objective) or objective, theta)
    z, control, sample = objective.free(w), Control(max_iter), sampled(objective)
    rows = objective.likelihood.regression
    if optimizer != "newton":
        z = run_optimizer(optimizer, objective, z, control)[0]
    if rows is not None and rows.shapes and rows.model.inflection is not None:
        result = _on_either_side(objective, z, control, rows.shapes, *rows.model.inflection)
    else:
        result = maximise(objective, (sample or objective).examine(z), control, sample)[0]
    result = checked(objective, result)
    point, status = result.point, result.status

    converged = status == Status.CONVERGED.value
    z = jnp.where(converged, point.x + point.step, point.x)

    def inverted(point: Point) -> Array:
        root = back @ natural(objective.basis, objective.tangents(z, point.information.root()))
        return root @ root.T

    inverse = inverted(point)
    cov = inverted(objective.examine(z, True)) if expected else inverse
    if z.dtype != jnp.float64:  # single precision cannot tell a singular information from a poor one
        status = jnp.where(status == Status.SINGULAR.value, Status.IMPRECISE.value, status)
    value = point.sweep.value + point.decrement / 2
    return _Found(back @ objective.theta(z), value, inverse, cov, status, result.evaluations)


def gated(good: Array, tree: T) -> T:
    """`tree`, through which no derivative passes unless `good`: not even a NaN, forwards or backwards."""

    def gate(x: Array) -> Array:
        return jnp.where(good, x, lax.stop_gradient(x)) if jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(lambda x: gate(x) if isinstance(x, jax.core.Tracer) else x, tree)


def unchunked(objective: Objective) -> Objective:
    """The objective as it is best differentiated."""
    if (rows := objective.likelihood.regression) is None:
        return objective
    return replace(objective, likelihood=replace(rows, whole=True))


def _solved(matvec: Callable[[Array], Array], inverse: Array, b: Array) -> Array:
    """`inverse @ b`, with the derivatives of solving `matvec(x) = b`."""
    return lax.custom_linear_solve(matvec, b, lambda _, v: inverse @ v, symmetric=True)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def solve(
    objective: Objective,
    guide: Likelihood | None,
    start: Array,
    optimizer: Any,
    expected: bool,
    max_iter: int,
) -> Solution:
    """The `Solution` in flat parameters.

    A `guide` is the likelihood as it would be if its rows were independent. It is only subsampled for a
    start, so it costs time, and never accuracy, if they are not.
    """
    with jax.default_matmul_precision("highest"):
        found = _search(*lax.stop_gradient((objective, guide, start)), optimizer, expected, max_iter)
        converged = found.status == Status.CONVERGED.value

        # All values are known by now. What follows gives them derivatives, and XLA drops it if none is taken.
        objective = unchunked(gated(converged, objective))
        theta = lax.custom_root(
            lambda theta: objective.sweep_working(theta, 1).score,
            found.theta,
            lambda _, theta: theta,
            lambda slope, b: _solved(slope, -found.inverse, b),
        )
        loglik = objective.likelihood.sweep(theta, 0).value
        loglik = known(found.value, loglik) if objective.penalty is None else loglik
        information = objective.sweep_working(theta, 2, expected).information
        cov = _solved(lambda x: information @ x, found.cov, jnp.eye(len(theta), dtype=theta.dtype))
        cov = found.cov if objective.selects else cov  # a lasso has none
        theta, loglik, cov = (jnp.where(converged, x, jnp.nan) for x in (theta, loglik, cov))
        return Solution(theta, loglik, cov, converged, found.status, found.theta, found.sweeps)
