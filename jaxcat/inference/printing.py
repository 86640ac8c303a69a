"""Figures as text, and text that LaTeX and Markdown show as it was written."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

_MOST_DECIMALS = 8
_LARGEST_FIXED = 1e9

_IN_UNITS = ("estimate", "se", "std err", "lower", "upper")
"""The columns that are in the units of the estimates, so that the standard errors decide their digits."""
_IN_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}  # after a line break, LaTeX takes these for options
    | {
        character: f"\\text{name}{{}}"
        for character, name in {
            "\\": "backslash",
            "~": "asciitilde",
            "^": "asciicircum",
            "<": "less",
            ">": "greater",
            "|": "bar",
            "`": "asciigrave",
        }.items()
    }
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*|$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")


def number(value: Any, digits: int = 4) -> str:
    """A single figure with `digits` decimals, or in scientific notation where that would hide it."""
    if isinstance(value, str | int | np.integer):
        return str(value)
    if np.isnan(value):
        return "NaN"
    fixed = value == 0 or not np.isfinite(value) or 10.0 ** (1 - digits) <= abs(value) < _LARGEST_FIXED
    return f"{value:.{digits}f}" if fixed else f"{value:.{digits - 1}e}"


def _sizes(values: Any) -> np.ndarray:
    sizes = np.abs(np.asarray(values, float)).ravel()
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def common_format(values: Any, digits: int = 4, errors: Any = None) -> str:
    """One format for all `values`, with `digits` decimals or more.

    It shows two significant digits of the smallest of their standard `errors`, or else of the smallest value.

    >>> common_format([12.5, 0.25]), common_format([12.5, 0.000025]), common_format([12.5, 1e-11])
    ('.4f', '.6f', '.3e')
    """
    sizes = _sizes(values)
    smallest = _sizes(() if errors is None else errors)
    if not len(smallest):  # what is only the rounding error of the others may show as zero
        smallest = sizes[sizes > 1e-14 * sizes.max(initial=0.0)]
    decimals = max(digits, 1 - int(np.floor(np.log10(smallest.min(initial=10.0)))))
    if decimals > max(_MOST_DECIMALS, digits) or sizes.max(initial=0.0) >= _LARGEST_FIXED:
        return f".{max(digits - 1, 1)}e"
    return f".{decimals}f"


def figures(values: Any, form: str, missing: str = "NaN") -> list[str]:
    """Each of `values` in the format `form`. One that rounds to zero has no sign."""
    return [missing if np.isnan(value) else f"{value:z{form}}" for value in np.asarray(values, float)]


def pvalues(values: Any, digits: int = 4, missing: str = "NaN") -> list[str]:
    """P-values with `digits` decimals. A smaller one is shown as a bound, and never as zero.

    >>> pvalues([0.03, 1e-9, 0.0])
    ['0.0300', '<0.0001', '<0.0001']
    """
    digits = max(digits, 2)
    least, values = 10.0**-digits, np.asarray(values, float)
    texts = figures(values, f".{digits}f", missing)
    return [f"<{least:.{digits}f}" if p < least else text for p, text in zip(values, texts, strict=True)]


def column_texts(
    name: Any, values: Any, digits: int = 4, errors: Any = None, missing: str = "NaN"
) -> list[str]:
    """The figures of the column `name`, in a table whose estimates have these standard `errors`."""
    name, values = str(name), np.asarray(values, float)
    if name.endswith("pvalue") or name.startswith("P>"):
        return pvalues(values, digits, missing)
    sizes = _sizes(values)
    is_moderate = sizes.max(initial=0.0) < _LARGEST_FIXED
    if name == "statistic" and is_moderate:
        return figures(values, f".{digits}f", missing)
    if name in _IN_UNITS or name.startswith("[") or name.endswith("]"):
        return figures(values, common_format(values, digits, errors), missing)
    is_whole = is_moderate and not (sizes % 1).any()
    return figures(values, ".0f" if is_whole else common_format(values, digits), missing)


def as_text(frame: Any, digits: int = 4, missing: str = "NaN") -> Any:
    """A pandas frame with text in the place of its floats, in one format for each column."""
    import pandas as pd

    errors = next((column for name, column in frame.items() if name in ("se", "std err")), None)
    errors = errors if errors is not None and errors.dtype.kind == "f" else None

    def texts(name: Any, column: Any) -> list[str]:
        if column.dtype.kind != "f":
            return [missing if x is None or x is pd.NA or x != x else str(x) for x in column]
        if f"P>|{name}|" in list(frame):  # the z or t of a summary, and not a variable of that name
            return column_texts("statistic", column, 2, missing=missing)
        return column_texts(name, column, digits, errors, missing)

    columns = [texts(name, column) for name, column in frame.items()]
    return pd.DataFrame(dict(enumerate(columns)), frame.index, dtype=object).set_axis(frame.columns, axis=1)


def for_latex(text: str) -> str:
    r"""Text that LaTeX prints as it is.

    >>> print(for_latex("cost_$ & 5%"))
    cost\_\$ \& 5\%
    """
    return text.translate(_IN_LATEX)


def for_markdown(text: str) -> str:
    r"""Text that a cell of a Markdown table shows as it is.

    >>> print(for_markdown("low|high <b>"))
    low\|high &lt;b>
    """
    text = re.sub(r"&(?=#?\w+;)", "&amp;", " ".join(text.splitlines()))
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", re.sub(r"<(?![\s\d=])", "&lt;", text))


def escaped(frame: Any, escape: Callable[[str], str]) -> Any:
    """A frame of text with `escape` applied to its cells and to the names of its columns."""
    return frame.map(escape).set_axis([escape(str(name)) for name in frame.columns], axis=1)
