"""Snapshots of users' functions.

A function is traced afresh for every fit, so it never sees a stale global. Compiled code is cached on
what the trace *contains*, so an unchanged function, or an equal lambda, is not compiled again.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.closures import detached


def _digest(value: Array) -> Hashable:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return value.shape, str(value.dtype), hashlib.sha1(np.asarray(value).tobytes()).digest()


def _describe(item: Any) -> Hashable:
    """A value that is equal for two traces only if they compute the same thing."""
    if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
        consts = getattr(item, "consts", ())
        captured = tuple(
            object() if isinstance(c, jax.core.Tracer) else _digest(np.asarray(c)) for c in consts
        )
        return _describe_steps(getattr(item, "jaxpr", item)), captured
    if isinstance(item, tuple | list):
        return tuple(map(_describe, item))
    if hasattr(item, "call_wrapped"):  # a derivative rule, which is traced only on demand
        return item.debug_info.func_src_info
    if isinstance(item, np.ndarray):
        return _digest(item)
    return item if isinstance(item, Hashable) else repr(item)


def _describe_steps(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(var: Any) -> Hashable:
        if isinstance(var, core.Literal):
            return var.aval, np.asarray(var.val).tobytes()
        return numbers.setdefault(var, len(numbers))

    inputs = tuple((name(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars))
    steps = tuple(
        (e.primitive, *map(name, (*e.invars, *e.outvars)), *((k, _describe(v)) for k, v in e.params.items()))
        for e in jaxpr.eqns
    )
    return inputs, steps, tuple(map(name, jaxpr.outvars))


class _Program:
    """A trace that compares by content."""

    def __init__(self, jaxpr: Any, outputs: Any) -> None:
        self.jaxpr, self.outputs = jaxpr, outputs
        self.key = _describe_steps(jaxpr), outputs
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Program) and self.key == other.key)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Frozen:
    """A function at fixed argument shapes. What it closed over are the leaves of this pytree."""

    program: _Program = field(metadata={"static": True})
    consts: tuple[Array, ...]

    def __call__(self, *args: PyTree) -> PyTree:
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self.program.jaxpr, list(self.consts)))
        return jax.tree.unflatten(self.program.outputs, run(*jax.tree.leaves(args)))

    @property
    def output(self) -> PyTree:
        """The shapes and dtypes of the result."""
        return jax.tree.unflatten(self.program.outputs, [var.aval for var in self.program.jaxpr.outvars])

    @property
    def literals(self) -> list[Hashable]:
        """The floating-point numbers written into the trace, such as a row count used as a divisor."""
        used = (var for eqn in self.program.jaxpr.eqns for var in eqn.invars if isinstance(var, core.Literal))
        return [np.asarray(var.val).tobytes() for var in used if np.asarray(var.val).dtype.kind == "f"]

    def _key(self) -> Hashable:
        return self.program, tuple(map(_digest, self.consts))

    def __hash__(self) -> int:
        return hash(self.program)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Frozen) and self._key() == other._key())


def freeze(function: Callable[..., PyTree], *args: PyTree) -> Frozen:
    """Trace `function` for arguments shaped like `args`, with the values that it closes over now."""
    fresh = detached(function)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)), args
    )
    closed, out = jax.make_jaxpr(lambda *a: fresh(*a), return_shape=True)(*shapes)
    consts = tuple(c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts)
    return Frozen(_Program(closed.jaxpr, jax.tree.structure(out)), consts)


@dataclass(frozen=True)
class Pinned:
    """A frozen function of scalars, called like the original: `f(*args, **shape)`."""

    frozen: Frozen

    def __call__(self, *args: Array, **shape: Array) -> Array:
        return self.frozen(*jax.tree.map(lambda x: jax.numpy.asarray(x, float), (args, shape)))


def pin(function: Callable[..., Array], count: int, names: Iterable[str]) -> Pinned:
    """Freeze a function of `count` scalars and of the scalar keywords `names`."""
    fresh, scalar = detached(function), np.zeros(())
    return Pinned(
        freeze(lambda args, shape: fresh(*args, **shape), (scalar,) * count, dict.fromkeys(names, scalar))
    )
