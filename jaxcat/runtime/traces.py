"""What a trace computes, as a value to compare: its steps, its constants and its derivative rules."""

import hashlib
import os
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxcat.runtime.backend import Array

_LIBRARIES = (os.path.dirname(jax.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_CONTROL_FLOW = {"scan", "while", "cond", "remat2"}
_WITH_RULES = {"custom_jvp_call", "custom_vjp_call"}
_ORDERS = 3  # a rule may call functions with rules, without end. Firth's penalty takes three derivatives.


def is_traced(*values: Any) -> bool:
    """Whether any leaf of these pytrees is a tracer, and so has no value yet."""
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(values))


def digest(value: Array) -> Hashable:
    """A value that is equal for two arrays only if they are."""
    if isinstance(value, jax.core.Tracer):
        return object()
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return value.shape, str(value.dtype), hashlib.sha1(np.asarray(value).tobytes()).digest()


def _is_users(code: Any) -> bool:
    """Whether the function behind a jaxpr or a derivative rule may be from outside JAX and jaxcat."""
    source = str(code.debug_info.func_src_info).partition(" at ")[2]
    return not source.startswith(_LIBRARIES) or "custom_derivatives" in source  # which wraps users' rules


def _inner_traces(step: Any) -> Iterator[Any]:
    for value in step.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
                yield getattr(item, "jaxpr", item)


def _has_users_rule(step: Any) -> bool:
    rules = (value for value in step.params.values() if hasattr(value, "call_wrapped"))
    return step.primitive.name in _WITH_RULES and any(map(_is_users, (*rules, *_inner_traces(step))))


def has_users_parts(jaxpr: Any) -> bool:
    """Whether JAX may have taken a part of this trace, with a user's code in it, from a cache."""
    return any(
        step.primitive.name in _CONTROL_FLOW
        or _has_users_rule(step)
        or any(_is_users(inner) or has_users_parts(inner) for inner in _inner_traces(step))
        for step in jaxpr.eqns
    )


def _derivative(step: Any) -> Any:
    """The trace of the derivative of a step that has a custom rule, or the kind of error that it raises."""
    like = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in step.invars]
    closed_over = step.params["num_consts"]
    alone = jax.make_jaxpr(lambda *args: args)(*like).jaxpr
    alone = alone.replace(
        eqns=[step.replace(invars=alone.invars)], outvars=step.outvars, effects=step.effects
    )

    def floats(values: Any) -> dict[int, Array]:
        return {i: x for i, x in enumerate(values) if jnp.issubdtype(x.dtype, jnp.inexact)}

    def derivative(*args: Array) -> Any:
        def function(moving: dict[int, Array]) -> dict[int, Array]:
            given = (moving.get(i, x) for i, x in enumerate(args))
            return floats(core.jaxpr_as_fun(core.ClosedJaxpr(alone, []))(*given))

        point = {i: x for i, x in floats(args).items() if i >= closed_over}
        if step.primitive.name == "custom_jvp_call":
            return jax.jvp(function, (point,), (point,))
        values, pull_back = jax.vjp(function, point)
        return pull_back(values)

    try:
        return jax.make_jaxpr(derivative)(*like)
    except Exception as error:  # a fit that needs this derivative will meet the error itself
        return type(error)


def describe(item: Any, orders: int = _ORDERS) -> Hashable:
    """A value that is equal for two traces, or settings of their steps, only if they compute the same.

    That includes so many `orders` of derivatives by users' custom rules.
    """
    if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
        consts = (c if isinstance(c, jax.Array) else np.asarray(c) for c in getattr(item, "consts", ()))
        return _describe_steps(getattr(item, "jaxpr", item), orders), tuple(map(digest, consts))
    if isinstance(item, tuple | list):
        return tuple(describe(part, orders) for part in item)
    if hasattr(item, "call_wrapped"):  # a derivative rule, which is traced only on demand
        return item.debug_info.func_src_info
    if isinstance(item, np.ndarray):
        return digest(item)
    if isinstance(item, float | np.floating):  # NaN is not equal to itself
        return float(item).hex()
    return item if isinstance(item, Hashable) else repr(item)


def _describe_steps(jaxpr: Any, orders: int) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(var: Any) -> Hashable:
        if isinstance(var, core.Literal):
            return var.aval, np.asarray(var.val).tobytes()
        return numbers.setdefault(var, len(numbers))

    def settings(step: Any) -> Hashable:
        if not _has_users_rule(step):
            return tuple((key, describe(value, orders)) for key, value in step.params.items())
        rule = describe(_derivative(step), orders - 1) if orders else None
        return describe(step.params["call_jaxpr"], orders), rule

    inputs = tuple((name(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars))
    steps = tuple((s.primitive, *map(name, (*s.invars, *s.outvars)), settings(s)) for s in jaxpr.eqns)
    return inputs, steps, tuple(map(name, jaxpr.outvars))
