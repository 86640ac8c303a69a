"""Any optax optimiser, held to Newton's convergence test."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.objective import Objective
from jaxcat.runtime.backend import Array, PyTree, Scalar, backend_of
from jaxcat.solve.newton import default_tolerance, is_small

_STEPS, _ROUNDS = 25, 40  # the test needs the information, so it is made once in each round of steps


class _State(NamedTuple):
    z: Array
    memory: PyTree
    best: Array
    value: Scalar
    steps: Scalar
    going: Scalar


def _round(optimizer: Any, objective: Objective, z: Array, memory: PyTree) -> tuple[Array, PyTree]:
    import optax

    weights = objective.likelihood.weights
    total = objective.likelihood.n_rows if weights is None else weights.sum()

    def loss(z: Array) -> Array:
        return -objective.sweep(z, 0).value / total  # a mean, so that learning rates carry over

    def step(carry: tuple[Array, PyTree], _: None) -> tuple[tuple[Array, PyTree], None]:
        z, memory = carry
        value, grad = jax.value_and_grad(loss)(z)
        update = optax.with_extra_args_support(optimizer).update
        change, memory = update(grad, memory, z, value=value, grad=grad, value_fn=loss)
        return (z + change, memory), None

    return jax.lax.scan(step, (z, memory), length=_STEPS)[0]


def climb(optimizer: Any, objective: Objective, z: Array) -> tuple[Array, Array]:
    """The best point that `optimizer` reaches from `z` before it converges or gives up, and its steps."""
    ops = backend_of(z)
    xp = ops.xp
    resident = jax.tree.map(jnp.asarray, objective)
    one_round = jax.jit(functools.partial(_round, optimizer))

    def advance(state: _State) -> _State:
        z, memory = one_round(resident, state.z, state.memory)
        point = objective.examine(xp.asarray(z))
        better = xp.isfinite(point.decrement) & (point.sweep.value > state.value)
        best, value = ops.select(better, (point.x, point.sweep.value), (state.best, state.value))
        steps = state.steps + _STEPS
        going = xp.isfinite(point.decrement) & ~is_small(point, default_tolerance(z.dtype), ops)
        going &= (steps < _STEPS * _ROUNDS) & (point.sweep.value != state.value)
        return _State(z, memory, best, value, steps, going)

    memory = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), optimizer.init(jnp.asarray(z)))
    state = _State(jnp.asarray(z), memory, z, objective.sweep(z).value, np.int32(0), np.True_)
    state = ops.while_loop(lambda s: s.going, advance, state)
    return state.best, state.steps
