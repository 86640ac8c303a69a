"""Work that all rows share, such as a table that depends on the shapes alone.

It stays one step of a trace. A kernel on the host takes such steps out, runs them in NumPy, and gets their
results as arguments, so they are never compiled. In any other program XLA compiles them like the rest.
"""

import itertools
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.precision import callers_precision
from jaxcat.runtime.threads import caches_on_disk
from jaxcat.runtime.traces import describe

Function = Callable[..., list[Array]]

_shared = core.Primitive("shared")
_shared.multiple_results = True


def shared(function: Callable[..., PyTree], like: PyTree, *args: PyTree) -> PyTree:
    """`function(*args)`, which has no derivatives, and whose result has the shapes and dtypes of `like`.

    The function must be hashable, and must take NumPy arrays as well as traced ones.
    """
    leaves, tree = jax.tree.flatten(jax.lax.stop_gradient(args))
    outputs, structure = jax.tree.flatten(like)
    specs = tuple((x.shape, np.dtype(x.dtype)) for x in outputs)
    found = _shared.bind(*leaves, function=function, tree=tree, specs=specs, x64=jax.enable_x64.value)
    return jax.tree.unflatten(structure, found)


def _run(*leaves: Array, function: Callable[..., PyTree], tree: Any, specs: Any, x64: bool) -> list[Array]:
    # JAX lowers a step after the settings under which it was traced have ended.
    with jax.enable_x64(x64), callers_precision():
        return jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves)))


def _on_host(*leaves: Array, **settings: Any) -> list[Array]:
    return _run(*map(np.asarray, leaves), **settings)


def _mapped(leaves: Sequence[Array], axes: Sequence[int | None], **settings: Any) -> tuple[Any, list[int]]:
    """One member at a time, since each may need its own number of steps, and much memory."""
    moving = {i: jax.numpy.moveaxis(leaves[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    found = jax.lax.map(
        lambda member: _shared.bind(*(member.get(i, x) for i, x in enumerate(leaves)), **settings), moving
    )
    return found, [0] * len(found)


_shared.def_impl(lambda *leaves, **settings: list(map(jax.device_put, _on_host(*leaves, **settings))))
_shared.def_abstract_eval(lambda *_, specs, **settings: [jax.core.ShapedArray(*spec) for spec in specs])
mlir.register_lowering(_shared, mlir.lower_fun(_run))
batching.primitive_batchers[_shared] = _mapped


def in_numpy(function: Callable[..., PyTree], like: PyTree, *args: Array) -> PyTree:
    """`function(*args)`, for code that serves both backends and takes long to compile.

    A program for one CPU calls back into NumPy for it. Any other compiles it, and so does one that JAX is to
    store on disk. Each argument must be small (under 100 kB), since JAX hands the copying of a larger one to
    the threads that may all be waiting for this call.
    """
    alone = jax.default_backend() == "cpu" and jax.device_count() == 1
    if isinstance(args[0], np.ndarray) or not alone or caches_on_disk():
        return function(*args)

    def call(*args: Array) -> PyTree:
        with np.errstate(all="ignore"):
            return jax.tree.map(as_bytes, function(*map(from_bytes, args, dtypes)))

    # The thread that runs the call may not have float64 turned on, and JAX would then round the arrays.
    def as_bytes(x: Any) -> Array:
        return np.ascontiguousarray(np.asarray(x)[..., None]).view(np.uint8)

    def from_bytes(x: Array, dtype: Any) -> Array:
        return np.asarray(x).view(dtype)[..., 0]

    def decoded(x: Array, like: Array) -> Array:
        return x[..., 0] != 0 if like.dtype == bool else jax.lax.bitcast_convert_type(x, like.dtype)

    dtypes, encoded = [x.dtype for x in args], (jax.lax.bitcast_convert_type(x, np.uint8) for x in args)
    found = jax.pure_callback(call, jax.tree.map(as_bytes, like), *encoded, vmap_method="sequential")
    return jax.tree.map(decoded, found, like)


def _liftable(jaxpr: Any) -> dict[Hashable, list[Any]]:
    """The shared steps that do not depend on the first argument, in groups that compute the same."""
    names: dict[Any, Hashable] = {var: var for var in (*jaxpr.constvars, *jaxpr.invars[1:])}
    numbers: dict[Hashable, int] = {}
    groups: dict[Hashable, list[Any]] = {}
    for step in jaxpr.eqns:
        inputs = tuple(
            (var.aval, np.asarray(var.val).tobytes()) if isinstance(var, core.Literal) else names.get(var)
            for var in step.invars
        )
        if None not in inputs and not step.effects:
            key = step.primitive, inputs, describe(list(step.params.values()))
            number = numbers.setdefault(key, len(numbers))
            names |= {var: (number, j) for j, var in enumerate(step.outvars)}
            if step.primitive is _shared:
                groups.setdefault(number, []).append(step)
    return groups


def _needed(steps: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Those of the `steps` that the `results` depend on."""
    wanted, kept = {var for var in results if isinstance(var, core.Var)}, []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outvars):
            kept.append(step)
            wanted.update(var for var in step.invars if isinstance(var, core.Var))
    return kept[::-1]


def _renamed(variables: Sequence[Any], new: dict[Any, Any]) -> list[Any]:
    return [new.get(var, var) if isinstance(var, core.Var) else var for var in variables]


def _part(trace: Any, inputs: Sequence[Any], steps: Sequence[Any], outputs: Sequence[Any]) -> Function:
    """Some of the steps of a trace, as a function from `inputs` to `outputs`."""
    unnamed = trace.jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    jaxpr = trace.jaxpr.replace(invars=inputs, eqns=steps, outvars=outputs, debug_info=unnamed)
    return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, trace.consts))


def _split(trace: Any, groups: Collection[list[Any]], compiled: Callable[[Function], Function]) -> Function:
    """The function of `trace`, compiled but for one step of each of the `groups`, which the host runs."""
    jaxpr, firsts = trace.jaxpr, [steps[0] for steps in groups]
    same: dict[Any, Any] = {}
    for steps in groups:
        for step in steps:
            same |= zip(step.outvars, steps[0].outvars, strict=True)
    kept = [
        step.replace(invars=_renamed(step.invars, same))
        for step in jaxpr.eqns
        if same.keys().isdisjoint(step.outvars)
    ]
    results = [var for step in firsts for var in step.outvars]
    operands = [var for step in firsts for var in step.invars]
    before = jax.jit(_part(trace, jaxpr.invars[1:], _needed(jaxpr.eqns, operands), operands))
    rest = compiled(_part(trace, [*jaxpr.invars, *results], kept, _renamed(jaxpr.outvars, same)))

    def run(rows: Array, *others: Array) -> list[Array]:
        values = iter(before(*others))
        found = (_on_host(*itertools.islice(values, len(step.invars)), **step.params) for step in firsts)
        return rest(rows, *others, *itertools.chain.from_iterable(found))

    return run


def sharing_on_host(
    function: Function, compiled: Callable[[Function], Function], block: int | None
) -> Function:
    """`compiled(function)` for a `function(rows, *others)` of arrays, but with its shared steps run in NumPy.

    The compiled code calls the function on all columns of `rows` at once, or else on a `block` at a time.
    """
    traced_once, ready, lock = jax.jit(function, inline=True), dict[Hashable, Function](), threading.Lock()

    def chosen(rows: Array, *others: Array) -> Function:
        if not others:
            return compiled(function)
        part = jax.ShapeDtypeStruct((len(rows), block or rows.shape[1]), rows.dtype)
        trace = traced_once.trace(part, *others).jaxpr
        if any(step.primitive is _shared for step in trace.eqns) and (groups := _liftable(trace.jaxpr)):
            return _split(trace, groups.values(), compiled)
        return compiled(traced_once)

    def run(*args: Array) -> list[Array]:
        if (key := tuple(x.shape for x in args)) not in ready:
            with lock:  # or else each thread of a sweep would trace and compile the same function
                if key not in ready:
                    found = (kernel := chosen(*args))(*args)
                    ready[key] = kernel
                    return found
        return ready[key](*args)

    return run
