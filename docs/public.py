"""What is public in jaxcat, found from `__all__` and from what those names return.

The site's reference has a page for each of these, and the tests require their docstrings.
"""

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import jaxcat
from jaxcat.inference.marginal_table import MarginalTable

_FILES = [f"jaxcat.{module.name}" for module in pkgutil.iter_modules(jaxcat.__path__) if not module.ispkg]
ROOTS = ("jaxcat", *(name for name in _FILES if hasattr(importlib.import_module(name), "__all__")))
"""The modules that users import: the package, and each file at its top that has exports."""
_INNER_ROOMS = ("runtime", "engine", "frames", "storing")


def exported(module: ModuleType, prefix: str) -> Iterator[tuple[str, Any]]:
    """A module, and then each name that it exports with its object."""
    yield prefix, module
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from exported(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value


def is_own(kind: Any) -> bool:
    return inspect.isclass(kind) and kind.__module__.startswith("jaxcat.")


def is_function(value: Any) -> bool:
    """Whether `value` is a function, perhaps inside a transformation of JAX."""
    return inspect.isfunction(inspect.unwrap(value))


def members(kind: type) -> dict[str, Any]:
    """The public methods and properties that a class has from jaxcat."""
    found = {}
    for owner in filter(is_own, reversed(kind.__mro__)):
        found |= vars(owner)
    return {
        name: member
        for name, member in found.items()
        if name[0] != "_" and (isinstance(member, property | cached_property) or inspect.isroutine(member))
        if inspect.isfunction(function_of(member))
    }


def function_of(member: Any) -> Any:
    """The function behind a method or a property."""
    inner = (getattr(member, name) for name in ("fget", "func", "__func__") if hasattr(member, name))
    return inspect.unwrap(next(inner, member))


def _returned(function: Any) -> Iterator[type]:
    """The classes of jaxcat that a function's return annotation names."""
    annotation = function.__annotations__.get("return")
    names = re.findall(r"\w+", annotation if isinstance(annotation, str) else repr(annotation))
    yield from filter(is_own, [annotation, *map(vars(sys.modules[function.__module__]).get, names)])


def _fits(kind: type) -> Iterator[type]:
    """Every kind of fit that has a public member which its bases lack."""
    for child in filter(is_own, kind.__subclasses__()):
        if members(child).keys() - {name for base in child.__bases__ for name in members(base)}:
            yield child
        yield from _fits(child)


def _is_result(kind: type) -> bool:
    """What a call returns only to be passed on, as a penalty or a constraint, is no result."""
    is_function_like = any("__call__" in vars(owner) for owner in kind.__mro__)
    is_private = kind.__name__.startswith("_")
    return not (is_function_like or is_private) and kind.__module__.split(".")[1] not in _INNER_ROOMS


def results(names: dict[str, Any]) -> dict[str, type]:
    """The classes that users get from calls, and have no need to name."""
    found: dict[str, type] = {}
    named, pending = {id(value) for value in names.values()}, [*names.values(), *_fits(jaxcat.Fit)]
    pending.append(MarginalTable)  # no annotation can name it, since jaxcat imports pandas only when needed
    while pending:
        if is_own(value := pending.pop()) and id(value) not in named:
            if (path := f"{value.__module__}.{value.__name__}") in found or not _is_result(value):
                continue
            found[path] = value
        for function in map(function_of, members(value).values() if is_own(value) else [value]):
            if inspect.isfunction(function):
                pending += [kind for kind in _returned(function) if id(kind) not in named]
    return dict(sorted(found.items(), key=lambda item: item[1].__name__))


NAMES = {name: value for root in ROOTS for name, value in exported(importlib.import_module(root), root)}
RESULTS = results(NAMES)
