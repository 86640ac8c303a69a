"""Writes the site's reference: a page for each public name and result, which Sphinx fills from docstrings."""

import inspect
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from public import NAMES, RESULTS, ROOTS, is_function, is_own, members

READERS = {
    "For the analyst": (),
    "For the link researcher": (
        *("links", "special", "models.compare_links", "inference.link_tests", "models.glm.famil"),
        *("fitting.regression.model", "fitting.plain", "fitting.study", "models.estimators"),
    ),
    "For the JAX programmer": (
        *("engine", "solve", "fitting.traced", "fitting.to_jax", "fitting.unconstrain", "fitting.minibatch"),
        *("fitting.stream", "fitting.sharded", "models.logliks", "models.stream"),
    ),
}
"""Each reader, with how the names of the modules that serve them begin. The first has all others."""
CLASSES = {name: kind for name, kind in (NAMES | RESULTS).items() if is_own(kind)}


def reader_of(value: Any) -> str:
    module = (value.__name__ if inspect.ismodule(value) else value.__module__).removeprefix("jaxcat.")
    return next((reader for reader, own in READERS.items() if module.startswith(own)), next(iter(READERS)))


def title(name: str) -> str:
    """A name as users write it. A result has only that of its class."""
    if name in RESULTS:
        return RESULTS[name].__name__
    return name if name.startswith(ROOTS[1:]) else name.replace("jaxcat", "jc", 1)


def page_of(name: str) -> str:
    """The name of a page's file. Not every file system tells `fit` from `Fit`, so a class's is marked."""
    return f"{name}-class" if name in CLASSES else name


def heading(text: str, mark: str) -> str:
    return f"{text}\n{mark * len(text)}\n\n"


def class_text(name: str, kind: type) -> str:
    """The members that a class adds or describes anew. For the others it points to its documented bases."""
    bases = {path: base for path, base in CLASSES.items() if base is not kind and issubclass(kind, base)}
    own = [
        member
        for member, value in members(kind).items()
        if not any(member in members(base) for base in bases.values())
        or (
            value.__doc__
            and all(getattr(members(b).get(member), "__doc__", "") != value.__doc__ for b in bases.values())
        )
    ]
    text = f".. autoclass:: {name}{'()' if name in RESULTS else ''}\n"
    text += f"   :members: {', '.join(sorted(own))}\n" if own else ""
    links = ", ".join(f":doc:`{page_of(path)}`" for path in bases)
    return (f"It also has the members of {links}.\n\n" if bases else "") + text


def page_text(name: str, value: Any) -> str:
    if is_own(value):
        return class_text(name, value)
    if not inspect.ismodule(value):
        return f".. autofunction:: {name}\n"
    inside = {path: each for path, each in NAMES.items() if path.rpartition(".")[0] == name}
    paged = [path for path, each in inside.items() if has_page(each)]
    others = ", ".join(f"``{title(path)}``" for path in inside if path not in paged)
    return (
        f"{inspect.getdoc(value)}\n\n" + (f"Its objects are {others}.\n\n" if others else "") + listing(paged)
    )


def has_page(value: Any) -> bool:
    return inspect.ismodule(value) or is_own(value) or is_function(value)


def listing(names: list[str]) -> str:
    """A table of pages with the first paragraph of each docstring, and their entries in the navigation."""
    rows = []
    for name in names:
        summary = (inspect.getdoc((NAMES | RESULTS)[name]) or "").split("\n\n")[0].replace("\n", " ")
        rows.append(f"   * - :doc:`{page_of(name)}`\n     - {summary}\n")
    entries = "".join(f"   {page_of(name)}\n" for name in names)
    return f".. list-table::\n   :widths: 1 2\n\n{''.join(rows)}\n.. toctree::\n   :hidden:\n\n{entries}\n"


def section_of(name: str, value: Any) -> str:
    if name in CLASSES:
        return "Results" if name in RESULTS else "Classes"
    return "Modules" if inspect.ismodule(value) else "Functions"


def write(folder: Path) -> list[str]:
    """Write all pages into `folder`, and return the names of the readers' own."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    sections: dict[str, dict[str, list[str]]] = {reader: defaultdict(list) for reader in READERS}
    for name, value in (NAMES | RESULTS).items():
        if name == ROOTS[0] or not has_page(value):
            continue
        (folder / f"{page_of(name)}.rst").write_text(
            heading(title(name), "=") + page_text(name, value), "utf-8"
        )
        if name in RESULTS or name in ROOTS or name.rpartition(".")[0] == ROOTS[0]:
            sections[reader_of(value)][section_of(name, value)].append(name)
    pages = {reader: reader.lower().replace(" ", "-") for reader in READERS}
    for reader, kinds in sections.items():
        order = [kind for kind in ("Functions", "Classes", "Modules", "Results") if kind in kinds]
        text = "".join(heading(kind, "-") + listing(kinds[kind]) for kind in order)
        (folder / f"{pages[reader]}.rst").write_text(heading(reader, "=") + text, "utf-8")
    return list(pages.values())
