"""Loops whose state is a few arrays, since XLA compiles a kernel for each array that a step yields."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.runtime.backend import Array

S = TypeVar("S")


def stacked(arrays: list[Array], dtype: Any) -> Array:
    """`jnp.stack(arrays)`, in one kernel with what computes them. XLA fuses no long concatenation."""
    rows, shape = np.arange(len(arrays)), (len(arrays), *jnp.shape(arrays[0]))
    result, *others = (lax.broadcast(lax.convert_element_type(x, dtype), shape[:1]) for x in arrays)
    for row, other in enumerate(others, 1):
        result = lax.select(lax.broadcast_in_dim(rows == row, shape, (0,)), other, result)
    return result


def packed_loop(go: Callable[[S], Any], body: Callable[[S], S], state: S, dtype: Any) -> S:
    """`lax.while_loop`, with the leaves of each shape held in one array, whose `dtype` must suit them all."""
    like, tree = jax.tree.flatten(state)
    groups: dict[tuple[int, ...], list[int]] = {}
    for number, leaf in enumerate(like):
        groups.setdefault(leaf.shape, []).append(number)

    def pack(state: S) -> list[Array]:
        leaves = jax.tree.leaves(state)
        return [stacked([leaves[number] for number in group], dtype) for group in groups.values()]

    def unpack(arrays: list[Array]) -> S:
        leaves = list(like)
        for group, array in zip(groups.values(), arrays, strict=True):
            for row, number in enumerate(group):
                leaves[number] = lax.index_in_dim(array, row, keepdims=False).astype(like[number].dtype)
        return jax.tree.unflatten(tree, leaves)

    return unpack(lax.while_loop(lambda x: go(unpack(x)), lambda x: pack(body(unpack(x))), pack(state)))
