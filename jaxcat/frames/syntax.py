"""Python code in a formula, compiled so that each name's role is known and each call can be remembered."""

import ast
import functools
import itertools
import re
from collections.abc import Callable, Container
from types import CodeType
from typing import Any, Literal, NamedTuple

QUOTED = re.compile(r"""(`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")
MARKERS = ("C", "factor")
Role = Literal["value", "function", "setting"]
"""A setting is a keyword argument, or the contrasts of `C()`."""


class Call(NamedTuple):
    """A call as it was written. Its `place` numbers it, unless it is in a loop and so may run many times."""

    place: int | None
    function: ast.expr
    args: list[ast.expr]
    keywords: dict[str | None, ast.expr]


class Compiled(NamedTuple):
    """`code` calls `_call(place, function, ...)` for each function, and `_count` on the terms of a sum.

    A call whose place is in `_summaries` takes its value from there. In `tree`, its node has a `call`.
    """

    code: CodeType
    tree: ast.expr
    names: dict[str, tuple[str, Role]]  # each name in the code -> the name that the caller wrote
    whole: str | None  # the caller's name that is the whole expression
    marked: str | None  # the name in the code that `C()` takes directly


def rewrite(text: str, plain: Callable[[str], str], name: Callable[[str], str] = "`{}`".format) -> str:
    """Apply `plain` to what is outside quotes, and `name` to the names in backticks."""
    return "".join(
        plain(part) if i % 2 == 0 else name(part[1:-1]) if part[0] == "`" else part
        for i, part in enumerate(QUOTED.split(text))
    )


def powers(code: str) -> str:
    """`^` means a power, as in R, and never Python's exclusive or."""
    return code.replace("^", "**")


def count(value: Any) -> Any:
    """Booleans as 0 and 1, since NumPy would take their sum for a logical or."""
    return value.astype(int) if getattr(getattr(value, "dtype", None), "kind", "") == "b" else value


def quote_dotted(text: str, columns: Container[str]) -> str:
    """Quote columns such as `Sepal.Length`, which Python would read as attributes."""
    dotted = re.compile(r"[^\W\d]\w*(\.\w+)+")
    return rewrite(text, functools.partial(dotted.sub, lambda m: f"`{m[0]}`" if m[0] in columns else m[0]))


class _Rename(ast.NodeTransformer):
    """Gives each name an alias for each of its roles, so that a column cannot hide a function."""

    def __init__(self, tree: ast.AST, quoted: dict[str, str]) -> None:
        nodes = list(ast.walk(tree))
        self.quoted, self.places = quoted, itertools.count()
        self.aliases: dict[tuple[str, Role], str] = {}
        self.local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        loops = [n for n in nodes if isinstance(n, ast.Lambda) or hasattr(n, "generators")]
        self.repeated = {inner for loop in loops for inner in ast.walk(loop)}
        self.role: Role = "value"

    def alias(self, name: str, role: Role) -> ast.Name:
        key = (self.quoted.get(name, name), role)
        return ast.Name(self.aliases.setdefault(key, f"_name{len(self.aliases)}"), ast.Load())

    def visit_Name(self, node: ast.Name, role: Role | None = None) -> ast.Name:
        return node if node.id in self.local else self.alias(node.id, role or self.role)

    def counted(self, node: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("_count", ast.Load()), [self.visit(node)], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not isinstance(node.op, ast.Add | ast.Sub):
            return self.generic_visit(node)
        return ast.BinOp(self.counted(node.left), node.op, self.counted(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        negative = isinstance(node.op, ast.USub)
        return ast.UnaryOp(node.op, self.counted(node.operand)) if negative else self.generic_visit(node)

    def setting(self, node: ast.AST) -> Any:
        outer, self.role = self.role, "setting"
        node, self.role = self.visit(node), outer
        return node

    def visit_Call(self, node: Any) -> ast.expr:
        name = getattr(node.func, "id", None)
        if name == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return self.alias(str(node.args[0].value), self.role)
        function = self.visit_Name(node.func, "function") if name else self.visit(node.func)
        place = ast.Constant(number := None if node in self.repeated else next(self.places))
        args = [self.setting(a) if i and name in MARKERS else self.visit(a) for i, a in enumerate(node.args)]
        keywords = [self.setting(keyword) for keyword in node.keywords]
        summaries = ast.Name("_summaries", ast.Load())
        remembered: Any = ast.IfExp(
            ast.Compare(place, [ast.In()], [summaries]),
            ast.Subscript(summaries, place, ast.Load()),
            ast.Call(ast.Name("_call", ast.Load()), [place, function, *args], keywords),
        )
        remembered.call = Call(number, function, args, {k.arg: k.value for k in keywords})
        return remembered


@functools.lru_cache(maxsize=1024)
def compiled(text: str) -> Compiled:
    quoted: dict[str, str] = {}

    def placeholder(name: str) -> str:
        quoted[key := f"_quoted{len(quoted)}"] = name
        return f" {key} "

    source = rewrite(text, powers, placeholder).strip()
    tree = ast.parse(f"({source[1:-1] if source[:1] + source[-1:] == '{}' else source})", mode="eval")
    is_marked = isinstance(tree.body, ast.Call) and getattr(tree.body.func, "id", "") in MARKERS
    rename = _Rename(tree, quoted)
    body = ast.fix_missing_locations(rename.visit(tree)).body
    names = {alias: key for key, alias in rename.aliases.items()}
    marked = getattr(body.call.args[0], "id", None) if is_marked and body.call.args else None
    whole = names[body.id][0] if isinstance(body, ast.Name) else None
    return Compiled(compile(tree, "<formula>", "eval"), body, names, whole, marked)
