"""Give a user's function fresh views of the NumPy arrays that it closes over.

JAX remembers the dtype of a captured array by object identity. Tracing the caller's own array in float64
would break their later float32 code, and their earlier float32 code would round the array for us.
"""

import copy
import functools
import sys
import types
from typing import Any

import jax
import numpy as np

_LIBRARIES = {"jax", "jaxlib", "jaxcat", "numpy", "scipy", "pandas", "polars", *sys.stdlib_module_names}
_LARGEST_CONTAINER = 1000


def _is_users(value: Any) -> bool:
    module = getattr(value, "__module__", None) or "__main__"
    return module == "__main__" or module.partition(".")[0] not in _LIBRARIES


def _global_names(code: types.CodeType) -> set[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*map(_global_names, inner))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def detached(root: Any) -> Any:
    """`root`, or a copy of it that reaches views wherever `root` reaches NumPy arrays."""
    seen: dict[int, tuple[Any, Any]] = {}

    def visit(value: Any) -> Any:
        if id(value) not in seen:
            seen[id(value)] = value, value  # ends a cycle, and keeps the id taken
            seen[id(value)] = value, rebuild(value)
        return seen[id(value)][1]

    def changes(items: dict[Any, Any]) -> dict[Any, Any]:
        return {key: new for key, old in items.items() if (new := visit(old)) is not old}

    def rebuild_function(f: types.FunctionType) -> Any:
        used = _global_names(f.__code__) & f.__globals__.keys() if _is_users(f) else ()
        names = changes({name: f.__globals__[name] for name in used})
        cells = changes({i: _contents(cell) for i, cell in enumerate(f.__closure__ or ())})
        defaults, keywords = visit(f.__defaults__), visit(f.__kwdefaults__)
        if not names and not cells and defaults is f.__defaults__ and keywords is f.__kwdefaults__:
            return f
        closure = tuple(
            types.CellType(cells[i]) if i in cells else c for i, c in enumerate(f.__closure__ or ())
        )
        scope = f.__globals__ | names if names else f.__globals__
        new = types.FunctionType(f.__code__, scope, f.__name__, defaults, closure)
        new.__kwdefaults__ = keywords
        return new

    def rebuild(value: Any) -> Any:
        if type(value) is np.ndarray:
            return value.view()
        if type(value) is dict and len(value) <= _LARGEST_CONTAINER:
            return value | new if (new := changes(value)) else value
        if isinstance(value, list | tuple) and len(value) <= _LARGEST_CONTAINER:
            new = changes(dict(enumerate(value)))
            make = getattr(value, "_make", type(value))
            return make(new.get(i, item) for i, item in enumerate(value)) if new else value
        if isinstance(value, types.MethodType):
            new = changes({0: value.__func__, 1: value.__self__})
            return types.MethodType(visit(value.__func__), visit(value.__self__)) if new else value
        if type(value) is functools.partial:
            new = changes({0: value.func, 1: value.args, 2: value.keywords})
            return (
                type(value)(visit(value.func), *visit(value.args), **visit(value.keywords)) if new else value
            )
        if isinstance(value, types.FunctionType):
            # A local function of jaxcat's may wrap one of the user's.
            wrapper = value.__closure__ and (value.__module__ or "").startswith("jaxcat.")
            return rebuild_function(value) if wrapper or _is_users(value) else value
        if isinstance(value, jax.stages.Wrapped) and _is_users(value) and not isinstance(value, type):
            # A jitted function keeps the values that it first saw, so trace the function inside it.
            return visit(getattr(value, "__wrapped__", value))
        if isinstance(value, types.SimpleNamespace) or (
            _is_users(type(value)) and hasattr(value, "__dict__")
        ):
            if isinstance(value, type) or not (new := changes(vars(value))):
                return value
            value = copy.copy(value)
            vars(value).update(new)
        return value

    return visit(root)
