"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import jaxcat

ROOMS = [
    *("errors", "runtime", "special", "engine", "links", "solve", "frames"),
    *("inference", "tables", "report", "datasets", "fitting", "models", "storing"),
]
NUMERICAL = ROOMS[: ROOMS.index("frames")]
PACKAGE = Path(jaxcat.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path.name} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_is_a_room():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ROOMS[1:])


@pytest.mark.parametrize("room", ROOMS[1:])
def test_a_room_imports_only_those_below_it(room):
    allowed, faults = ROOMS[: ROOMS.index(room) + 1], []
    for path in (PACKAGE / room).rglob("*.py"):
        for name in imported(path):
            top, second, *_ = [*name.split("."), ""]
            upward = top == "jaxcat" and second not in allowed
            frames = room in NUMERICAL and top in ("pandas", "formulaic", "narwhals")
            if upward or frames or "._src" in name:
                faults.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert faults == []
