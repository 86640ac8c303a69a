"""The summary of a fit, as text and as HTML."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


def number(value: Any, digits: int = 4) -> str:
    """A figure with `digits` decimals, or in scientific notation where that would hide it."""
    if isinstance(value, str | int | np.integer):
        return str(value)
    if np.isnan(value):
        return "NaN"
    fixed = value == 0 or not np.isfinite(value) or 10.0 ** (1 - digits) <= abs(value) < 1e9
    return f"{value:.{digits}f}" if fixed else f"{value:.{digits - 1}e}"


def _cell(column: str, value: float) -> str:
    if column.startswith("P>") and np.isfinite(value):
        return f"{value:.4f}" if value >= 1e-4 else "<0.0001"
    return f"{value:.2f}" if column in ("z", "t") and abs(value) < 1e9 else number(value)


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, facts about the fit, a table with one row a parameter, and notes."""

    title: str
    facts: Sequence[tuple[str, Any]]
    table: Any
    notes: Sequence[str] = ()

    def _rows(self) -> list[list[str]]:
        columns = list(self.table.columns)
        body = zip(self.table.index, self.table.to_numpy(), strict=True)
        return [["", *columns], *([str(name), *map(_cell, columns, row)] for name, row in body)]

    def _fact_rows(self) -> list[list[str]]:
        cells = [[label, number(value)] for label, value in self.facts] + [["", ""]]
        half = len(cells) // 2
        return [left + right for left, right in zip(cells[:half], cells[half:], strict=False)]

    def __str__(self) -> str:
        def aligned(rows: list[list[str]], sides: str) -> list[str]:
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            return [
                "   ".join(f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=False)).rstrip()
                for row in rows
            ]

        facts, table = (
            aligned(self._fact_rows(), "<><>"),
            aligned(self._rows(), "<" + ">" * self.table.shape[1]),
        )
        width = max(60, *map(len, facts + table))
        notes = [
            line
            for note in self.notes
            for line in textwrap.wrap(note, max(width, 100), break_on_hyphens=False)
        ]
        return "\n".join([self.title, "=" * width, *facts, "-" * width, *table, "=" * width, *notes])

    __repr__ = as_text = __str__

    def _repr_html_(self) -> str:
        def row(cells: list[str], tags: Sequence[str]) -> str:
            return (
                "<tr>"
                + "".join(f"<{t}>{html.escape(c)}</{t}>" for c, t in zip(cells, tags, strict=False))
                + "</tr>"
            )

        head, *body = self._rows()
        facts = "".join(row(cells, ["th", "td"] * 2) for cells in self._fact_rows())
        table = row(head, ["th"] * len(head)) + "".join(
            row(cells, ["th"] + ["td"] * len(head)) for cells in body
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        # The classes keep a notebook's MathJax from reading dollar signs in names as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(self.title)}</strong></p>'
            f"<table>{facts}</table><table>{table}</table>{notes}</div>"
        )

    as_html = _repr_html_
