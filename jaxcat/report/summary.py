"""The summary of a fit, to print and to export."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxcat.inference.export import Exporting, Sheet
from jaxcat.inference.printing import as_text, number, pvalues
from jaxcat.inference.results import result_table


def ruled(title: str, blocks: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """Blocks of lines between rules, under a `title` and above some `notes`."""
    width = max(60, *(len(line) for block in blocks for line in block))
    body = f"\n{'-' * width}\n".join("\n".join(block) for block in blocks if block)
    wrapped = [
        line for note in notes for line in textwrap.wrap(note, max(width, 100), break_on_hyphens=False)
    ]
    return "\n".join([*filter(None, [title]), "=" * width, body, "=" * width, *wrapped])


@dataclass(frozen=True, repr=False)
class Summary(Exporting):
    """A `title`, `facts` about the fit, a `table` with one row a parameter, and `notes`.

    It prints as text, shows as HTML in a notebook, and has `to_latex`, `to_markdown` and `to_html`.
    """

    title: str
    facts: Sequence[tuple[str, Any]]
    table: Any
    notes: Sequence[str] = ()

    def _fact_cells(self, digits: int) -> list[list[str]]:
        return [
            [
                label,
                pvalues([value], digits)[0] if label.startswith("p of ") else number(value, max(digits, 1)),
            ]
            for label, value in self.facts
        ]

    def _cells(self, digits: int) -> Any:
        cells = as_text(self.table, digits)
        cells.insert(0, "", list(map(str, self.table.index)))
        return cells

    def _sheet(self, digits: int | None, options: dict[str, Any]) -> Sheet:
        """The facts are further rows below the parameters, as in a paper."""
        import pandas as pd

        digits = 4 if digits is None else digits
        cells = self._cells(digits)
        facts = [fact + [""] * (cells.shape[1] - 2) for fact in self._fact_cells(digits)]
        rows = pd.DataFrame([*cells.to_numpy().tolist(), *facts], columns=cells.columns, dtype=object)
        return Sheet(rows, title=self.title, notes=self.notes, footer=len(facts))

    def __str__(self) -> str:
        """The summary as plain text."""
        import pandas as pd

        cells = [*self._fact_cells(4), ["", ""]]
        half = len(cells) // 2
        pairs = [left + right for left, right in zip(cells[:half], cells[half:], strict=False)]
        facts = Sheet(pd.DataFrame(pairs, columns=[""] * 4, dtype=object), (0, 2)).lines()[1:]
        return ruled(self.title, [facts, Sheet(self._cells(4)).lines()], self.notes)

    __repr__ = as_text = __str__

    def _repr_html_(self) -> str:
        """The summary as HTML."""
        return self._sheet(None, {}).html()

    as_html = _repr_html_

    def to_frame(self) -> Any:
        """The table of the parameters, with all digits.

        Returns
        -------
        pandas.DataFrame
            One row a parameter, with the columns that the summary prints.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.summary().to_frame().index.tolist()
        ['Intercept', 'tnf']
        """
        return result_table(self.table, copy=True)
