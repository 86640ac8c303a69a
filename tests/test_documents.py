"""Every example, and every Python block of the README and the manual, runs."""

import re
import runpy
import sys
from pathlib import Path

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """A reader's program may write files, open figures and enable float64. It has JAX's default promotion."""
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
    plt.close("all")
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_page(page, capsys):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    if page.name == "README.md":
        assert blocks(page, "text")[0] in capsys.readouterr().out


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_navigation_of_the_site_has_every_page_once(monkeypatch):
    """It is made from the README's list of pages."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    front = runpy.run_path(str(ROOT / "docs/conf.py"))["front_page"]()
    trees = re.findall(r"^```{toctree}\n.*?\n\n(.*?)^```", front, re.MULTILINE | re.DOTALL)
    assert sorted(["index", *"".join(trees).split()]) == sorted(page.stem for page in PAGES[1:])
