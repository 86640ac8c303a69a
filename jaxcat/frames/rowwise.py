"""Reads from the syntax of an expression whether each row's value depends on that row alone.

Only operators and the functions listed here are known to work row by row. Any other code may do so too, but
has to be verified on the rows: see `fitted_rows`.
"""

import ast
import functools
from collections.abc import Container, Mapping
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from jaxcat.frames.captured import LIBRARIES
from jaxcat.frames.smooths import s
from jaxcat.frames.source import is_scalar
from jaxcat.frames.syntax import Call

_OF_COLUMNS = (abs, np.clip, np.round)
"""Functions of which every argument may be a column."""
_OF_ONE_COLUMN = (np.digitize, np.isin, np.interp)
"""Functions of a column, whose other arguments are settings such as a list of edges."""
_METHODS_OF_COLUMNS = ("abs", "between", "clip", "round", "where", "mask", "eq", "ne", "lt", "le", "gt", "ge")
_METHODS_WITH_SETTINGS = ("astype", "isin", "map", "to_numpy")
_TEXT_METHODS = ("contains", "startswith", "endswith", "len", "lower", "upper", "strip", "slice")


def is_rowwise(
    tree: ast.expr, columns: Container[str], scope: Mapping[str, Any], transforms: list[Any]
) -> bool:
    """Whether compiled code is known to give a row the same value in any company, and at any later time.

    The names `columns` stand for columns, and `scope` holds all others. `transforms` are built-in functions.
    """
    return _Reading(columns, scope, transforms).operand(tree)


@functools.lru_cache(maxsize=1024)
def _code(node: ast.expr) -> CodeType:
    return compile(ast.Expression(node), "<formula>", "eval")


def _among(value: Any, known: Any) -> bool:
    return any(value is other for other in known)


def _is_elementwise_ufunc(value: Any) -> bool:
    """The ufuncs of `np.frompyfunc`, which run the caller's Python, have only a loop over objects."""
    return isinstance(value, np.ufunc) and value.signature is None and "O" not in value.types[0]


class _Reading:
    def __init__(self, columns: Container[str], scope: Mapping[str, Any], transforms: list[Any]) -> None:
        self.columns, self.scope, self.transforms = columns, dict(scope), transforms

    def value(self, node: ast.expr) -> Any:
        return self.scope[node.id] if isinstance(node, ast.Name) else eval(_code(node), self.scope)

    def fixed(self, node: ast.AST) -> bool:
        """Whether the value depends neither on the rows nor on anything that the caller can change."""
        if (call := getattr(node, "call", None)) is not None:
            parts = (call.function, *call.args, *call.keywords.values())
            return call.place in self.scope["_summaries"] or all(map(self.fixed, parts))
        if isinstance(node, ast.Name):
            return node.id in self.scope and node.id not in self.columns and self._inert(self.scope[node.id])
        return not isinstance(node, ast.Lambda) and all(map(self.fixed, ast.iter_child_nodes(node)))

    def _inert(self, value: Any) -> bool:
        if isinstance(value, ModuleType):
            return value.__name__.partition(".")[0] in LIBRARIES
        # The expression has its own copy of a list, a dict or an array.
        return (
            isinstance(value, int | float | str | np.generic | tuple | list | dict | set | np.ndarray | None)
            or _is_elementwise_ufunc(value)
            or _among(value, (*self.transforms, *_OF_COLUMNS, int, float, str, bool))
        )

    def operand(self, node: ast.expr) -> bool:
        """Whether the value is one fixed number or text, or is computed row by row."""
        if isinstance(node, ast.Starred):
            return False
        if self.fixed(node):
            return isinstance(node, ast.Constant) or is_scalar(self.value(node))
        if (call := getattr(node, "call", None)) is not None:
            return self._function(call) if self.fixed(call.function) else self._method(call)
        match node:
            case ast.Name():
                return node.id in self.columns
            case ast.BinOp(left, operator, right):
                return not isinstance(operator, ast.MatMult) and self.operand(left) and self.operand(right)
            case ast.Compare(left, [operator], [right]):
                return not isinstance(operator, ast.In | ast.NotIn) and all(map(self.operand, (left, right)))
            case (
                ast.UnaryOp(_, inner)
                | ast.Call(ast.Name("_count"), [inner])
                | ast.Attribute(inner, "values")
                | ast.Attribute(ast.Attribute(inner, "dt"))
            ):
                return self.operand(inner)
        return False

    def _function(self, call: Call) -> bool:
        function, arguments = self.value(call.function), [*call.args, *call.keywords.values()]
        chooses = function is np.where and len(arguments) == 3
        if chooses or _is_elementwise_ufunc(function) or _among(function, _OF_COLUMNS):
            return all(map(self.operand, arguments))
        if function is s and "by" in call.keywords and self.operand(by := call.keywords["by"]):
            arguments.remove(by)
        if not call.args or not self.operand(arguments[0]) or not all(map(self.fixed, arguments[1:])):
            return False
        if _among(function, (*self.transforms, *_OF_ONE_COLUMN)):
            return True
        import pandas as pd

        # Given a number of bins instead of their edges, `cut` takes the range of the rows.
        if any(isinstance(argument, ast.Starred) for argument in arguments):
            return False
        return function is pd.cut and not is_scalar(self.value(call.keywords.get("bins", arguments[1])))

    def _method(self, call: Call) -> bool:
        arguments = [*call.args, *call.keywords.values()]
        match call.function:
            case ast.Attribute(ast.Attribute(column, "str"), name) if name in _TEXT_METHODS:
                return self.operand(column) and all(map(self.fixed, arguments))
            case ast.Attribute(column, name) if name in _METHODS_WITH_SETTINGS:
                return self.operand(column) and all(map(self.fixed, arguments))
            case ast.Attribute(column, name) if name in _METHODS_OF_COLUMNS:
                return all(map(self.operand, (column, *arguments)))
        return False
