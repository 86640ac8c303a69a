"""Curves: links with their densities, and fitted means or probabilities over the observed ones."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.frames.scenarios import Scenarios
from jaxcat.inference.fitted import Fitted
from jaxcat.links import LINKS, Link, as_link
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.runtime.backend import Array, ArrayLike
from jaxcat.runtime.precision import float64

_SPAN = np.sinh(np.linspace(-18, 18, 401)) / 4


def _with_shapes(item: Any) -> tuple[Link, dict[str, float]]:
    """A link at its starting shapes, or a fit's link at its estimates."""
    if not isinstance(item, Fitted) or (link := item._problem.link) is None:
        return (link := as_link(item)), link.start
    return link, {
        name: float(item._optimum.theta[j]) for name, j in item._parameters.shapes(Role.LINK_SHAPE).items()
    }


def _quartiles(link: Link, shape: Mapping[str, float]) -> Array:
    grid = _SPAN
    for _ in range(2):
        p = np.fmax.accumulate(np.nan_to_num(link.curves(grid, **shape)[0], nan=-1.0))
        if not p[0] <= 0.25 < 0.75 <= p[-1]:
            raise ValueError(f"The {link.name} link has no quartiles, so it cannot be standardized.")
        found, first, last = np.interp([0.25, 0.5, 0.75], p, grid), (p <= 0.25).sum() - 1, (p < 0.75).sum()
        grid = np.linspace(grid[first], grid[last], len(grid))
    return found


def links(
    items: Any = ("logit", "probit", "cloglog", "loglog", "cauchit"),
    *,
    kind: str = "both",
    standardized: bool = False,
    limits: tuple[float, float] = (-5.0, 5.0),
    ax: Axes = None,
) -> Axes:
    """Inverse links ("cdf") and their latent densities ("density"), by default side by side.

    `items` are links, their names, or fits, which show their estimated shapes; a mapping gives them labels.
    `standardized` gives each the standard normal's median and interquartile range, leaving only its shape.
    """
    canvas.choice("kind", kind, ("both", "cdf", "density"))
    items = [items] if isinstance(items, str) or not isinstance(items, Iterable) else items
    given = items.items() if isinstance(items, Mapping) else [(None, item) for item in items]
    x, drawn = np.linspace(*limits, len(_SPAN)), []
    for name, item in given:
        link, shape = _with_shapes(item)
        low, centre, high = _quartiles(link, shape) if standardized else (0.0, 0.0, 0.0)
        scale = (high - low) / 1.3489795 if standardized else 1.0
        cdf, density = link.curves(centre + scale * x, **shape)
        values = ", ".join(f"{key}={value:.3g}" for key, value in shape.items())
        own = f"{link.name}({values})" if shape else link.name
        drawn.append((own if name is None else name, {"cdf": cdf, "density": density * scale}))
    parts = ["cdf", "density"] if kind == "both" else [kind]
    ax, axes = canvas.panels(ax, len(parts))
    for part, panel in zip(parts, axes, strict=True):
        lines = [panel.plot(x, curves[part])[0] for _, curves in drawn]
        across = "standardized predictor" if standardized else "linear predictor"
        canvas.label(panel, across, "probability" if part == "cdf" else "latent density")
        if panel is axes[0]:
            canvas.legend(panel, lines, [name for name, _ in drawn], loc="upper left")
    return ax


class _Axis:
    """A variable of a fit along the horizontal axis: its `grid`, and each row's `position` and bin."""

    def __init__(self, fit: Any, name: str | None, weights: Array, bins: int) -> None:
        self.rows = rows = Scenarios(fit._prepared)
        if name is None:
            varying = [k for k, v in rows.levels.items() if v is None and np.ptp(rows.values(k)) > 0]
            if (name := next(iter(varying or rows.levels), None)) is None:
                raise ValueError("The model has no variable to plot against.")
        rows.check(name)
        self.name, self.levels = name, rows.levels.get(name)
        self.grid: Any
        if self.levels is None:
            self.position = rows.values(name)
            self.codes = canvas.bin_codes(self.position, weights, bins)
            self.grid = self.at = np.linspace(self.position.min(), self.position.max(), 61)
        else:
            self.position = self.codes = rows.codes(name)
            self.grid, self.at = list(self.levels), np.arange(len(self.levels))

    def draw(self, ax: Axes, table: Any, observed: tuple[Array, Array, Array], share: float) -> Any:
        """One fitted series with its intervals, over `(weight, position, value)`. `share` dodges levels."""
        estimate, lower, upper = (table[column].to_numpy(float) for column in ("estimate", "lower", "upper"))
        shift = 0.0 if self.levels is None else 0.5 * (share - 0.5)
        (line,) = ax.plot(self.at + shift, estimate, "-" if self.levels is None else "D", markersize=4)
        colour = line.get_color()
        if self.levels is None:
            ax.fill_between(self.at, lower, upper, color=colour, alpha=0.18, linewidth=0)
        else:
            ax.vlines(self.at + shift, lower, upper, colour)
            canvas.ticks(ax.xaxis, self.at, self.levels)
        weight, position, value = observed
        ax.scatter(position + shift, value, 8 + 60 * weight, "none", edgecolors=[colour], zorder=3)
        return line


def _exposure(fit: Any, axis: _Axis, by: str | None) -> ArrayLike:
    """Each row's exposure over the mean one, where the curve averages over an offset of a log link."""
    offset = fit._prepared.columns.get("offset")
    if offset is None or fit._problem.link != LINKS["log"] or axis.rows.in_offset(axis.name, by):
        return 1.0
    exposure = np.exp(offset - offset.max())
    return exposure / np.average(exposure, weights=fit._unit_counts)


@float64()
def curve(
    fit: Any,
    x: str | None = None,
    by: str | None = None,
    *,
    bins: int = 15,
    alpha: float = 0.05,
    ax: Axes = None,
) -> Axes:
    """A GLM's fitted mean against the variable `x`, with a confidence band, over the observed means.

    The curve is that of `marginal_means`: it averages over the other variables. Observations are pooled in
    up to `bins` groups, whose circles grow with their size. `by` gives a curve for each level of a variable.
    With an offset and the log link, a circle is its group's rate times the mean exposure.
    """
    canvas.require(fit, "leverage", "a regression (for several categories use jc.plot.categories)")
    weights, data = fit._unit_counts, fit._likelihood.data
    axis, y = _Axis(fit, x, weights, bins), data["y"] / data.get("trials", 1.0)
    levels, groups = [None], np.zeros(len(y), int)
    if by is not None:
        axis.rows.check(by)
        if (known := axis.rows.levels.get(by)) is None:
            distinct, groups = np.unique(axis.rows.values(by), return_inverse=True)
            levels = distinct.tolist()
        else:
            levels, groups = list(known), axis.rows.codes(by)
        if len(levels) > 10 or by == axis.name:
            raise ValueError(f"by needs a second variable with at most 10 values, which {by!r} is not.")
    exposure = _exposure(fit, axis, by)
    weights, y = weights * exposure, y / exposure
    ax, (panel,) = canvas.panels(ax)
    lines, largest = [], np.bincount(axis.codes * len(levels) + groups, weights).max()
    for k, level in enumerate(levels):
        table = fit.marginal_means(
            {axis.name: axis.grid} | ({} if by is None else {by: [level]}), alpha=alpha
        )
        size, position, mean = canvas.means(axis.codes, weights * (groups == k), axis.position, y)
        lines.append(axis.draw(panel, table, (size / largest, position, mean), (k + 0.5) / len(levels)))
    measure = "probability" if fit._law.support.trials else "mean"
    outcome = fit._prepared.response.name + ("" if fit._modelled is None else f" = {fit._modelled}")
    canvas.label(panel, axis.name, f"{measure} of {outcome}")
    if by is not None:
        canvas.legend(panel, lines, [f"{v:g}" if isinstance(v, float) else v for v in levels], by)
    return ax


@float64()
def categories(
    fit: Any,
    x: str | None = None,
    *,
    stacked: bool = False,
    bins: int = 10,
    alpha: float = 0.05,
    ax: Axes = None,
) -> Axes:
    """The probability of each category against `x`, drawn as in `curve`, or else `stacked` up to one."""
    canvas.require(fit, "levels", "an ordinal or multinomial fit")
    counts = fit._outcomes.table(np.arange(fit._prepared.rows.n_used))
    weights = counts.sum(axis=1)
    axis = _Axis(fit, x, weights, bins)
    means = fit.marginal_means({axis.name: axis.grid}, alpha=alpha)
    tables = [means[means["category"] == level] for level in fit.levels]
    ax, (panel,) = canvas.panels(ax)
    handles, below = [], np.zeros(len(axis.at))
    for k, table in enumerate(tables):
        if not stacked:
            share = counts[:, k] / np.where(weights > 0, weights, 1.0)
            size, position, mean = canvas.means(axis.codes, weights, axis.position, share)
            handles.append(
                axis.draw(panel, table, (size / size.max(), position, mean), (k + 0.5) / len(tables))
            )
            continue
        height = table["estimate"].to_numpy(float)
        if axis.levels is None:
            handles.append(panel.fill_between(axis.at, below, below + height, linewidth=0))
        else:
            handles.append(panel.bar(axis.at, height, bottom=below))
            canvas.ticks(panel.xaxis, axis.at, axis.levels)
        below = below + height
    if stacked:
        panel.margins(0)
    canvas.label(panel, axis.name, "probability")
    order = slice(None, None, -1 if stacked else 1)
    canvas.legend(
        panel,
        handles[order],
        fit.levels[order],
        fit._prepared.response.name,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )
    return ax
