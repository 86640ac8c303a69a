"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import jaxcat

LAYERS = ["errors", "engine", "models", "frames", "inference", "tables", "report", "datasets", "api"]
PACKAGE = Path(jaxcat.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path.name} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_those_below_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (PACKAGE / layer).glob("*.py"):
        for name in imported(path):
            top, second, *_ = [*name.split("."), ""]
            assert top != "jaxcat" or second in allowed, f"{layer}/{path.name} imports {name}"
            assert "._src" not in name, f"{layer}/{path.name} uses the private {name}"
            if layer in ("engine", "models"):
                assert top not in ("pandas", "formulaic", "narwhals"), f"{layer}/{path.name} imports {name}"
