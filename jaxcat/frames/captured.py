"""The caller's functions and variables in a formula: kept as they were in the fit."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

LIBRARIES = ("numpy", "scipy", "pandas", "math", "jaxcat")
"""The packages whose functions and constants are trusted not to change."""


def snapshot(value: Any) -> Any:
    """A copy of a container or a function that later changes do not reach. Other objects are not copied."""
    if isinstance(value, list | dict | set | np.ndarray):
        return copy.deepcopy(value)
    is_library = str(getattr(value, "__module__", "")).partition(".")[0] in LIBRARIES
    return _function(value, {}) if isinstance(value, FunctionType) and not is_library else value


def _function(value: FunctionType, copies: dict[int, FunctionType]) -> FunctionType:
    """A function whose globals and enclosing variables stay bound to the objects that they are now.

    The same is done for the functions of its module that it names. `copies` holds those that are done.
    """
    if id(value) in copies:
        return copies[id(value)]
    names = set(_names(value.__code__))
    if names & {"eval", "exec", "globals", "query"}:  # it may look up names that its code does not list
        return value

    def inner(used: Any) -> Any:
        is_neighbour = isinstance(used, FunctionType) and used.__globals__ is value.__globals__
        return _function(used, copies) if is_neighbour else used

    scope = {name: value.__globals__.get(name) for name in ("__name__", "__package__", "__spec__")}
    cells = tuple(CellType() for _ in value.__closure__ or ())
    function = copies[id(value)] = FunctionType(value.__code__, scope, None, value.__defaults__, cells)
    function.__kwdefaults__ = value.__kwdefaults__
    vars(function).update(vars(value), _original=value)
    scope |= {k: inner(value.__globals__[k]) for k in names & value.__globals__.keys()}
    for cell, own in zip(cells, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            cell.cell_contents = inner(own.cell_contents)
    return function


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class Lost:
    """Stands in for a caller's object that could not be stored or loaded. Only new rows need it."""

    def __call__(self) -> None:
        """It may stand where a formula has a function."""


def original(value: Any) -> Any:
    """The function of which `value` is a `snapshot`, or else `value` itself."""
    return vars(value).get("_original", value) if isinstance(value, FunctionType) else value
