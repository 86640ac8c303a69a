"""Every public name and member has a docstring that names its parameters. Those are the reference."""

import dataclasses
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

public = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "docs/public.py")))
CLASSES = {name: kind for name, kind in (public.NAMES | public.RESULTS).items() if public.is_own(kind)}
CALLABLE = [name for name, value in public.NAMES.items() if public.is_function(value) or name in CLASSES]


def unnamed(names, text):
    return [name for name in names if not re.search(rf"\b{name}\b", text)]


def parameters(function):
    if not public.is_function(function):
        return []
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def faults_of_name(name):
    value = public.NAMES[name]
    text = inspect.cleandoc(value.__doc__ or "")
    constructor = value if name not in CLASSES else None if hasattr(value, "__members__") else value.__init__
    wanted = [each for each in parameters(constructor) if each[0] != "_"]
    has_section = not wanted or re.search(r"^(Parameters|Attributes)\n---", text, re.MULTILINE)
    return unnamed(wanted, text) + ["a section"] * (not has_section) + ["an example"] * (">>>" not in text)


def faults_of_members(kind):
    """An override without a docstring has that of the member which it overrides."""
    faults = {}
    for name, member in public.members(kind).items():
        text = next(filter(None, (vars(k)[name].__doc__ for k in kind.__mro__ if name in vars(k))), None)
        wanted = [
            each
            for each in parameters(public.function_of(member))
            if each not in ("args", "named", "options")
        ]
        faults[name] = unnamed(wanted, text) if text else ["a docstring"]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    attributes = [name for name in getattr(kind, "_fields", fields) if name[0] != "_"]
    faults["attributes"] = unnamed(attributes, " ".join(owner.__doc__ or "" for owner in kind.__mro__))
    return {name: lacking for name, lacking in faults.items() if lacking}


@pytest.mark.parametrize("name", CALLABLE)
def test_a_public_name_has_its_parameters_and_an_example(name):
    assert faults_of_name(name) == []


@pytest.mark.parametrize("name", CLASSES)
def test_each_member_of_a_class_has_its_parameters(name):
    assert faults_of_members(CLASSES[name]) == {}
