"""Take the numbers out of a trace, so that traces which differ only in those share their compiled code."""

import functools
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxcat.runtime.backend import PyTree
from jaxcat.runtime.freeze import Frozen

_MOST = 64  # each becomes an argument, which has its cost in every call


def _is_number(var: Any) -> bool:
    like: Any = var.aval
    return isinstance(var, core.Literal) and like.shape == () and like.dtype in (np.float32, np.float64)


@functools.lru_cache(maxsize=256)
def _split(program: Any) -> tuple[Any, tuple[np.ndarray, ...]]:
    """The program with a further constant in the place of each number, and the values of those."""
    numbers: dict[Any, np.ndarray] = {}

    def named(var: Any) -> Any:
        if not _is_number(var):
            return var
        numbers[name := core.Var(var.aval)] = np.array(var.val, var.aval.dtype)
        return name

    jaxpr = program.jaxpr
    steps = [step.replace(invars=list(map(named, step.invars))) for step in jaxpr.eqns]
    if not 0 < len(numbers) <= _MOST:
        return program, ()
    general = jaxpr.replace(constvars=[*jaxpr.constvars, *numbers], eqns=steps)
    return type(program)(general, program.outputs), tuple(numbers.values())


def numbers_as_leaves(tree: PyTree) -> PyTree:
    """`tree`, in which the numbers of each frozen function are leaves, as the arrays it closed over are."""

    def opened(node: Any) -> Any:
        if not isinstance(node, Frozen):
            return node
        program, numbers = _split(node.program)
        return Frozen(program, (*node.consts, *numbers))

    return jax.tree.map(opened, tree, is_leaf=lambda node: isinstance(node, Frozen))
