"""Tables of text as LaTeX, Markdown and HTML, by pandas' own writers."""

import html
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcat.inference.printing import escaped, for_latex, for_markdown

Target = str | os.PathLike[str] | Any


@dataclass(frozen=True)
class Sheet:
    """A pandas frame of text `cells`, whose index is not shown, with a `title` above and `notes` below.

    The columns at `labels` are set to the left, and the others to the right. A rule goes above the last
    `footer` rows.
    """

    cells: Any
    labels: Sequence[int] = (0,)
    title: str = ""
    notes: Sequence[str] = ()
    footer: int = 0

    @property
    def _sides(self) -> list[str]:
        return ["left" if j in self.labels else "right" for j in range(self.cells.shape[1])]

    def lines(self) -> list[str]:
        """The heading and the rows as plain text, in aligned columns."""
        rows = [list(map(str, self.cells.columns)), *self.cells.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.ljust if side == "left" else str.rjust for side in self._sides]
        return [
            "   ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
            for row in rows
        ]

    def latex(self, **options: Any) -> str:
        """A `tabular` for the booktabs package. `options` are those of pandas' `to_latex`."""
        defaults = {"column_format": "".join(side[0] for side in self._sides), "escape": False}
        text = escaped(self.cells, for_latex).to_latex(**defaults | options | {"index": False})
        lines, width = text.splitlines(), self.cells.shape[1]

        def across(note: str) -> list[str]:
            parts = textwrap.wrap(note, max(60, *map(len, self.lines())), break_on_hyphens=False)
            return [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {for_latex(part)}}} \\" for part in parts]

        end = max(j for j, line in enumerate(lines) if line.startswith(r"\end{") and "{table" not in line)
        lines[end:end] = [line for note in self.notes for line in across(note)]
        if self.footer:
            last_row = end - (lines[end - 1] == r"\bottomrule")
            lines.insert(last_row - self.footer, r"\midrule")
        if self.title:
            heading = rf"\multicolumn{{{width}}}{{l}}{{{for_latex(self.title)}}} \\"
            lines.insert(lines.index(r"\toprule"), heading)
        return "\n".join(lines) + "\n"

    def markdown(self, **options: Any) -> str:
        """A pipe table. `options` are those of pandas' `to_markdown`."""
        defaults = {"disable_numparse": True, "colalign": self._sides if len(self.cells) else None}
        table = escaped(self.cells, for_markdown).to_markdown(**defaults | options | {"index": False})
        title = [f"**{for_markdown(self.title)}**"] if self.title else []
        return "\n\n".join([*title, table, *map(for_markdown, self.notes)]) + "\n"

    def html(self, **options: Any) -> str:
        """A `table` inside a `div`. `options` are those of pandas' `to_html`."""
        table = self.cells.to_html(**{"border": 0} | options | {"index": False})
        title = f"<p><strong>{html.escape(self.title)}</strong></p>" if self.title else ""
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        table = table.replace('<table class="dataframe">', "<table>", 1)
        return without_mathjax(f"{title}{table}{notes}")


def without_mathjax(markup: str) -> str:
    """HTML in which a notebook does not read the dollar signs of names as formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def delivered(text: str, target: Target) -> str | None:
    """`text` itself if there is no `target`. Otherwise it is written to that path or open file."""
    if target is None:
        return text
    if hasattr(target, "write"):
        target.write(text)
    else:
        Path(target).expanduser().write_text(text, encoding="utf-8")
    return None


class Exporting:
    """A result that can be written out as a table."""

    def _sheet(self, digits: int | None, options: dict[str, Any]) -> Sheet:
        """The table as text, with `digits` decimals or its usual number. It removes the `options` it uses."""
        raise NotImplementedError

    def to_latex(self, buf: Target = None, *, digits: int | None = None, **options: Any) -> str | None:
        r"""Write the table as LaTeX, for the booktabs package. Names and levels are escaped.

        Parameters
        ----------
        buf : str, path or open file, optional
            Where to write. By default the text is returned.
        digits : int, optional
            The least number of decimals. By default it is that of the printed table.
        **options
            Those of `pandas.DataFrame.to_latex`, such as `caption` and `label`. A caption is LaTeX.

        Returns
        -------
        str or None
            The text, unless it was written to `buf`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf", jc.datasets.cell_differentiation(), "poisson")
        >>> print(fit.drop1().to_latex().splitlines()[1])
        \toprule
        """
        return delivered(self._sheet(digits, options).latex(**options), buf)

    def to_markdown(self, buf: Target = None, *, digits: int | None = None, **options: Any) -> str | None:
        """Write the table as Markdown. Names and levels are escaped.

        Parameters
        ----------
        buf : str, path or open file, optional
            Where to write. By default the text is returned.
        digits : int, optional
            The least number of decimals. By default it is that of the printed table.
        **options
            Those of `pandas.DataFrame.to_markdown`.

        Returns
        -------
        str or None
            The text, unless it was written to `buf`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf", jc.datasets.cell_differentiation(), "poisson")
        >>> "<0.0001" in fit.drop1().to_markdown()
        True
        """
        return delivered(self._sheet(digits, options).markdown(**options), buf)

    def to_html(self, buf: Target = None, *, digits: int | None = None, **options: Any) -> str | None:
        """Write the table as HTML. Names and levels are escaped.

        Parameters
        ----------
        buf : str, path or open file, optional
            Where to write. By default the text is returned.
        digits : int, optional
            The least number of decimals. By default it is that of the printed table.
        **options
            Those of `pandas.DataFrame.to_html`.

        Returns
        -------
        str or None
            The text, unless it was written to `buf`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf", jc.datasets.cell_differentiation(), "poisson")
        >>> "&lt;0.0001" in fit.drop1().to_html()
        True
        """
        return delivered(self._sheet(digits, options).html(**options), buf)
