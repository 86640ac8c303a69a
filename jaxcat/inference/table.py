"""The frame in which tests and estimates are returned. Import it late, since it needs pandas at once."""

from typing import Any

import pandas as pd

from jaxcat.inference.export import Exporting, Sheet, without_mathjax
from jaxcat.inference.printing import as_text

_FEW_COLUMNS = 16  # so many are all printed, since pandas would leave out those in the middle
_OWN_FORMATS = {"float_format", "formatters", "floatfmt"}
"""The arguments of pandas' writers with which callers choose the formats themselves."""


class ResultTable(Exporting, pd.DataFrame):
    """A pandas frame that prints and exports with one format for each column, and no p-value of zero.

    The numbers themselves keep all their digits. `pandas.DataFrame(table)` is the plain frame.
    """

    @property
    def _constructor(self) -> type["ResultTable"]:
        return type(self)

    def round(self, *args: Any, **named: Any) -> pd.DataFrame:
        """A plain frame of the rounded numbers, which prints them as they are.

        Parameters
        ----------
        *args, **named
            Those of `pandas.DataFrame.round`.

        Returns
        -------
        pandas.DataFrame
            The rounded table.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.drop1().round(2).shape
        (3, 8)
        """
        return pd.DataFrame(self).round(*args, **named)

    def __repr__(self) -> str:
        if self.shape[1] > _FEW_COLUMNS:
            return repr(as_text(self))
        with pd.option_context("display.max_columns", None, "display.expand_frame_repr", False):
            return repr(as_text(self))

    def _repr_html_(self) -> str | None:
        markup = as_text(self)._repr_html_()
        return markup and without_mathjax(markup)

    def to_string(self, *args: Any, **options: Any) -> str | None:
        """The whole table as it prints.

        Parameters
        ----------
        *args, **options
            Those of `pandas.DataFrame.to_string`.

        Returns
        -------
        str or None
            The text, unless it was written to a file.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> "<0.0001" in fit.drop1().to_string()
        True
        """
        shown = pd.DataFrame(self) if _OWN_FORMATS & options.keys() else as_text(self)
        return shown.to_string(*args, **options)

    def _sheet(self, digits: int | None, options: dict[str, Any]) -> Sheet:
        table, missing = pd.DataFrame(self), options.pop("na_rep", "")
        chosen = list(options.pop("columns", table.columns))
        cells = as_text(table, 4 if digits is None else digits, missing)[chosen]
        form = options.pop("float_format", None) or options.pop("floatfmt", None)
        floats = [name for name in chosen if table[name].dtype.kind == "f"] if form else []
        for name, write in (dict.fromkeys(floats, form) | dict(options.pop("formatters", {}))).items():
            cells[name] = [missing if pd.isna(x) else _written(x, write) for x in table[name]]
        labels = [j for j, dtype in enumerate(table[chosen].dtypes) if dtype.kind not in "fiu"]
        is_labelled = any(table.index.names) or table.index.dtype.kind != "i"
        if not options.pop("index", is_labelled):
            return Sheet(cells, labels)
        index = table.index.to_frame(index=False).map(str)
        index.columns = [name or "" for name in table.index.names]
        width = index.shape[1]
        joined = pd.concat([index, cells.reset_index(drop=True)], axis=1)
        return Sheet(joined, [*range(width), *(width + j for j in labels)])


def _written(value: Any, form: Any) -> str:
    """A value in the caller's format: a function, or text such as "%.2f", "{:.2f}" or ".2f"."""
    if callable(form):
        return str(form(value))
    return form.format(value) if "{" in form else form % value if form[0] == "%" else format(value, form)
