"""Forest plots: the estimates of one fit or of several, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference.submodels import slope_terms
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.report.plot.labels import Row, rows_of
from jaxcat.runtime.precision import float64

Names = str | Sequence[str] | None
Key = tuple[str, Any]
"""A row's group and words, by which the rows of different fits are matched."""


class _Series(NamedTuple):
    """The `rows` of one fit, and by position each parameter's estimate and interval, as logs for ratios."""

    fit: Any
    rows: list[Row]
    values: dict[int, np.ndarray]
    measure: str


def _series(fit: Any, params: Names, ratios: bool, alpha: float, method: str, references: bool) -> _Series:
    if ratios:
        table = fit._ratios("rate" if fit._ratio_kind == "rate" else "odds", alpha, method, params)
        estimate, measure = table.iloc[:, 0], table.columns[0].replace("_", " ")
    else:
        if params is None and fit.terms:
            slopes = sorted({j for at in slope_terms(fit).values() for j in at})
            params = [fit._problem.names[j] for j in slopes if j < len(fit.names)] or None
        table, measure = fit.conf_int(alpha, method, params), "estimate"
        estimate = fit._reported[0][fit._named_positions(table.index)]
    values = np.column_stack([estimate, table["lower"], table["upper"]]).astype(float)
    with np.errstate(divide="ignore"):
        found = dict(
            zip(fit._named_positions(table.index), np.log(values) if ratios else values, strict=True)
        )
    return _Series(fit, rows_of(fit, list(found), references), found, measure)


def _own_names(fits: Sequence[Any], params: Names) -> list[Names]:
    """Those of `params` that each fit has. Every name must be in some fit."""
    if params is None or len(fits) == 1:
        return [params] * len(fits)
    names = [params] if isinstance(params, str) else list(params)
    own = [[name for name in names if name in fit.names or name in fit.terms] for fit in fits]
    if unknown := [name for name in names if not any(name in each for each in own)]:
        raise ValueError(f"None of the fits has a parameter or a term {listed(map(repr, unknown))}.")
    return [*own]


def _lines(series: Sequence[_Series], labels: Mapping[str, str]) -> dict[Key, str]:
    """The text of each line from the top, by group and by term. A heading has None for its words."""
    groups: dict[str, dict[Any, dict[Key, list[tuple[Any, Row]]]]] = {}
    for each in series:
        for row in each.rows:
            term = groups.setdefault(row.group, {}).setdefault(row.subject, {})
            term.setdefault((row.group, row.words), []).append((each.fit, row))
    lines: dict[Key, str] = {}
    for group, terms in groups.items():
        if group:
            lines[group, None] = labels.get(heading := group.removesuffix(":"), heading)
        for key, members in (item for term in terms.values() for item in term.items()):
            names = [fit._problem.names[row.position] for fit, row in members if row.position is not None]
            text = members[0][1].text(labels) + ("" if names else " (reference)")
            lines[key] = next((labels[name] for name in names if name in labels), text)
    return dict(sorted(lines.items(), key=lambda line: bool(line[0][0])))  # those with no heading first


def _draw(ax: Axes, series: _Series, heights: Mapping[Key, float], edges: np.ndarray, back: Any) -> Any:
    """One fit's points, intervals and marks, within the `edges` of the axis. Returns the points."""
    rows = [row for row in series.rows if row.position is not None]
    at = np.array([heights[row.group, row.words] for row in rows])
    values = np.reshape([series.values[row.position] for row in rows], (-1, 3)).T  # type: ignore[index]
    middle, lower, upper = back(np.clip(values, *edges))
    (points,) = ax.plot(np.where(np.isfinite(values[0]), middle, np.nan), at, "o", markersize=5)
    style = {"color": points.get_color(), "clip_on": False, "in_layout": False}
    ax.hlines(at, lower, upper, points.get_color())
    for edge, end, marker in zip(back(edges), (-np.inf, np.inf), "<>", strict=True):
        beyond = at[(values == end).any(axis=0)]
        ax.plot(np.full(len(beyond), edge), beyond, marker, **style)
    zeros = [heights[row.group, row.words] for row in series.rows if row.position is None]
    ax.plot(back(np.zeros(len(zeros))), zeros, "o", markersize=5, markerfacecolor="white", **style)
    for height in at[np.isnan(values).all(axis=0)]:
        ax.text(back(0.0), height, " not estimable", va="center", color=points.get_color(), fontsize="small")
    return points


def _ratio_axis(ax: Axes, edges: np.ndarray) -> None:
    """A log axis with plain numbers, at steps that suit its range."""
    from matplotlib import ticker

    ax.set_xscale("log")
    if np.ptp(edges) < 2:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if np.ptp(edges) < 6 else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


@float64()
def forest(
    fit: Any,
    params: Names = None,
    *,
    ratios: bool = False,
    references: bool = True,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    method: str = "wald",
    ax: Axes = None,
) -> Axes:
    """The estimates of one fit, or of several side by side, with their intervals.

    Rows are labelled by variable and level, under a heading for each further predictor or category. An open
    circle marks a reference level, and an arrow an infinite estimate or an open end of an interval.

    Parameters
    ----------
    fit : Fit, or list or dict of them
        Any fits. A dict gives their names.
    params : str or list of str, optional
        The parameters or terms to show, by default the slopes.
    ratios : bool, default False
        Whether to show odds or rate ratios, on a log axis.
    references : bool, default True
        Whether each factor has a row for its reference level.
    labels : dict, optional
        Other words for variables, parameters or headings, as in `{"sbp": "Blood pressure"}`.
    alpha : float, default 0.05
        Intervals have the level `1 - alpha`.
    method : {"wald", "profile"}, default "wald"
        Where the intervals come from.
    ax : Axes, optional
        Where to draw, by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> [text.get_text() for text in jc.plot.forest(fit, ratios=True).get_yticklabels()]
    ['treatment: aspirin (reference)', 'treatment: placebo']
    """
    fits = canvas.named_fits(fit)
    for each in fits.values():
        canvas.require(each, "conf_int", "a fit")
    pairs = zip(fits.values(), _own_names(list(fits.values()), params), strict=True)
    series = [_series(each, names, ratios, alpha, method, references) for each, names in pairs]
    lines = _lines(series, labels or {})
    values = np.array([0.0, *(x for each in series for triple in each.values.values() for x in triple)])
    shown = values[np.isfinite(values)]
    edges = np.array([shown.min(), shown.max()]) + (np.ptp(shown) or 10.0) * np.array([-0.1, 0.1])
    back = np.exp if ratios else np.asarray

    height = 1.3 + len(lines) * (0.18 + 0.1 * len(series))
    ax, (panel,) = canvas.panels(ax, size=(6.5 + (len(series) > 1), min(height, 40.0)))
    handles = []
    for k, each in enumerate(series):
        shift = 0.7 * ((k + 0.5) / len(series) - 0.5)
        handles.append(_draw(panel, each, {key: i + shift for i, key in enumerate(lines)}, edges, back))
    panel.axvline(back(0.0), **canvas.GUIDE)
    if ratios:
        _ratio_axis(panel, edges)
    panel.set(xlim=back(edges), ylim=(len(lines) - 0.4, -0.6))
    canvas.ticks(panel.yaxis, range(len(lines)), lines.values())
    panel.tick_params(axis="y", length=0)
    for (_, words), text in zip(lines, panel.get_yticklabels(), strict=True):
        text.set_fontweight("bold" if words is None else "normal")
    measure = " or ".join(dict.fromkeys(each.measure for each in series))
    interval = f"{100 * (1 - alpha):g}% {'Wald' if method == 'wald' else method} interval"
    canvas.label(panel, f"{measure}, with {interval}", "")
    if len(series) > 1:
        for line in range(0, len(lines), 2):
            panel.axhspan(line - 0.5, line + 0.5, color="0.95", linewidth=0, zorder=-1)
        canvas.legend(panel, handles, fits)
    return ax
