"""Any optax optimiser, held to Newton's convergence test."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import PytreeLayout
from jaxcat.engine.objective import Objective
from jaxcat.runtime.backend import Array, PyTree, Scalar, backend_of
from jaxcat.solve.newton import default_tolerance, is_small

_STEPS, _ROUNDS = 25, 40  # the test needs the information, so it is made once in each round of steps


@dataclass(frozen=True)
class _OnPytree:
    """An optimiser of the flat free coordinates, whose `inner` one sees them in the user's `tree`.

    A leaf that is held fixed has None among the `shapes`, and is None for the optimiser.
    """

    inner: Any
    tree: Any
    shapes: tuple[tuple[int, ...] | None, ...]

    def _spread(self, z: Array) -> PyTree:
        sizes = [0 if shape is None else math.prod(shape) for shape in self.shapes]
        pieces = jnp.split(
            jnp.pad(z, (0, sum(sizes) - len(z))), np.cumsum(sizes)[:-1]
        )  # aliased ones are gone
        pairs = zip(pieces, self.shapes, strict=True)
        return jax.tree.unflatten(
            self.tree, [None if shape is None else x.reshape(shape) for x, shape in pairs]
        )

    def init(self, z: Array) -> PyTree:
        return self.inner.init(self._spread(z))

    def update(self, loss: Any, z: Array, memory: PyTree) -> tuple[Array, PyTree]:
        def joined(tree: PyTree) -> Array:
            return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])[: len(z)]

        params, memory, _ = take_step(self.inner, lambda tree: loss(joined(tree)), self._spread(z), memory)
        return joined(params), memory


def on_pytree(optimizer: Any, layout: PytreeLayout) -> Any:
    """The `optimizer` that a user has given for parameters of that `layout`, as `climb` takes it."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        return optimizer
    shapes = tuple(
        None if kind is None else kind.by_member(np.empty(piece.size), shape).shape if kind.joint else shape
        for kind, shape, piece in zip(layout.kinds, layout.shapes, layout.pieces, strict=True)
    )
    return _OnPytree(optimizer, layout.tree, shapes)


def take_step(optimizer: Any, loss: Any, params: PyTree, memory: PyTree) -> tuple[PyTree, PyTree, Array]:
    """The next parameters and memory, and the loss before the step. A line search gets what it needs."""
    import optax

    value, grad = jax.value_and_grad(loss)(params)
    update = optax.with_extra_args_support(optimizer).update
    change, memory = update(grad, memory, params, value=value, grad=grad, value_fn=loss)
    return optax.apply_updates(params, change), memory, value


class _State(NamedTuple):
    z: Array
    memory: PyTree
    best: Array
    value: Scalar
    steps: Scalar
    going: Scalar


def _round(
    optimizer: Any, objective: Objective, z: Array, memory: PyTree, value_at: Any = None
) -> tuple[Array, PyTree]:
    weights = objective.likelihood.weights
    total = objective.likelihood.n_rows if weights is None else weights.sum()

    def loss(z: Array) -> Array:
        value = objective.sweep(z, 0).value if value_at is None else value_at(z)
        return -value / total  # a mean, so that learning rates carry over

    def step(carry: tuple[Array, PyTree], _: None) -> tuple[tuple[Array, PyTree], None]:
        if isinstance(optimizer, _OnPytree):
            return optimizer.update(loss, *carry), None
        return take_step(optimizer, loss, *carry)[:2], None

    return jax.lax.scan(step, (z, memory), length=_STEPS)[0]


def _eager_round(optimizer: Any, objective: Objective, z: Array, memory: PyTree) -> tuple[Array, PyTree]:
    """`_round` for a likelihood that cannot be traced. Without `jit`, JAX hands it plain values."""

    def swept(z: Array, order: int) -> Any:
        with jax.disable_jit(False):
            return objective.sweep(np.asarray(z), order)

    value_at = jax.custom_jvp(lambda z: jnp.asarray(swept(z, 0).value))
    value_at.defjvp(lambda at, along: (value_at(*at), jnp.vdot(swept(at[0], 1).score, *along)))
    with jax.disable_jit():
        return _round(optimizer, objective, jnp.asarray(z), memory, value_at)


def climb(optimizer: Any, objective: Objective, z: Array) -> tuple[Array, Array]:
    """The best point that `optimizer` reaches from `z` before it converges or gives up, and its steps."""
    ops = backend_of(z)
    xp = ops.xp
    one_round: Any
    if objective.likelihood.merges_rows:  # which only an eager sweep can do
        resident, one_round = objective, functools.partial(_eager_round, optimizer)
    else:
        resident, one_round = (
            jax.tree.map(jnp.asarray, objective),
            jax.jit(functools.partial(_round, optimizer)),
        )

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
