"""The manual as a site: `sphinx-build docs build/site`.

The README is the first page, and its list of pages is the navigation. The reference is made from docstrings.
"""

import re
import sys
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS), str(DOCS.parent)]

project = html_title = "jaxcat"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
html_show_sourcelink = False
myst_heading_anchors = 4
default_role = "py:obj"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def toctree(pages: list[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def front_page() -> str:
    """The README, with a part of the navigation for each group of pages under its heading "Manual"."""
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    groups = re.findall(r"^### (.*)\n((?:[^#].*\n|\n)*)", readme.partition("\n## Manual\n")[2], re.MULTILINE)
    trees = [
        toctree(re.findall(r"\]\(docs/([\w-]+)\.md\)", table), ":hidden:", f":caption: {caption}")
        for caption, table in groups
    ]
    relative = re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")
    return relative + "".join(trees)


def setup(app: Any) -> None:
    import reference_pages

    readers = [f"reference/{page}" for page in reference_pages.write(DOCS / "reference")]

    def complete(app: Any, page: str, source: list[str]) -> None:
        if page == "index":
            source[0] = front_page()
        elif page == "api":
            source[0] += toctree(readers, ":maxdepth: 1")

    app.connect("source-read", complete)
