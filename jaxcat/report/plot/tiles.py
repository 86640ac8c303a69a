"""Mosaic plots."""

import textwrap
from typing import Any

import numpy as np

from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.runtime.backend import Array
from jaxcat.tables.measures import pearson_residuals

_SHADES = {
    "over 4": "#2166ac",
    "2 to 4": "#92c5de",
    "-2 to 2": "#e8e8e8",
    "-4 to -2": "#f4a582",
    "under -4": "#b2182b",
}


def _tiles(counts: Array) -> tuple[Array, Array]:
    """Each cell's corner and size, with `(x, y)` on a last axis. Variables cut across and down in turn."""
    corner, size = np.zeros(2), np.ones(2)
    for depth, levels in enumerate(counts.shape):
        part = counts.sum(axis=tuple(range(depth + 1, counts.ndim)))
        total, way = part.sum(axis=-1, keepdims=True), depth % 2
        share = np.where(total > 0, part / np.where(total > 0, total, 1.0), 1 / levels)
        corner, size = (np.repeat(v[..., None, :], levels, axis=-2) for v in (corner, size))
        gap = np.minimum(0.02 / 2 ** (depth // 2), 0.2 * size[..., way] / levels)
        size[..., way] = share * (size[..., way] - gap * (levels - 1))
        corner[..., way] += np.cumsum(size[..., way] + gap, axis=-1) - size[..., way] - gap
    return corner, size


def _name_levels(ax: Axes, table: Any, depth: int, corner: Array, size: Array) -> None:
    """Write a variable's levels along one side: top, left, bottom and right in turn."""
    way, far = depth % 2, depth >= 2
    # The cells that touch that side: the first or the last of each variable that cuts the other way.
    edge = tuple(slice(None) if j % 2 == way else -1 if far else 0 for j in range(table.ndim))
    start, stop = corner[edge][..., way], (corner + size)[edge][..., way]
    inner = tuple(range(depth // 2 + 1, start.ndim))
    middle = ((start.min(axis=inner) + stop.max(axis=inner)) / 2).ravel()
    side = ("top", "left", "bottom", "right")[depth]
    holder = (ax.secondary_yaxis if way else ax.secondary_xaxis)(side)
    axis, name = holder.yaxis if way else holder.xaxis, table.names[depth]
    levels = list(table.levels[name]) * (len(middle) // table.shape[depth])
    crowded = not way and (np.diff(middle) < 0.016 * max(len(str(level)) for level in levels)).any()
    canvas.ticks(axis, middle, levels, size="small", rotation=90 if crowded else 0)
    axis.set_label_text(str(name), weight="bold", **canvas.LITERAL)
    holder.tick_params(length=0)
    holder.spines[:].set_visible(False)


def mosaic(table: Any, *, ax: Axes = None) -> Axes:
    """The cells of a table as tiles, with areas for their counts and shades for their Pearson residuals.

    The variables cut across and down in turn. A circle marks an empty cell.

    Parameters
    ----------
    table : Table or log-linear fit
        Of up to four variables; choose and order them with `table.marginal(...)`. A table's residuals are
        from mutual independence, and a fit's from its model, which is named below the tiles.
    ax : Axes, optional
        Where to draw, by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
    >>> ax = jc.plot.mosaic(table)
    """
    if hasattr(type(table), "fitted_table"):
        caption = f"{textwrap.fill(table.meaning, 70)}\nG2 = {table.g2:.1f} on {table.df_resid:g} df"
        table, expected = table.table, table.fitted_table.counts
        residuals = pearson_residuals(table.counts, expected)
    else:
        canvas.require(table, "marginal", "a jc.Table or a log-linear fit")
        caption = None
        residuals = np.asarray(table.residuals("pearson"), float).reshape(table.shape)
    if table.ndim > 4:
        raise ValueError(
            f"A mosaic holds four variables, not {table.ndim}. Choose some with table.marginal(...)."
        )
    ax, (panel,) = canvas.panels(ax, size=(7.0, 5.0))
    from matplotlib.patches import Patch

    corner, size = _tiles(table.counts)
    shades = np.array(list(_SHADES.values()))[np.digitize(-np.nan_to_num(residuals), [-4, -2, 2, 4])]
    filled, empty = table.counts > 0, (table.counts == 0) & table.possible
    (x, y), (width, height) = corner[filled].T, size[filled].T
    panel.bar(x, height, width, y, align="edge", color=shades[filled], edgecolor="0.3", linewidth=0.6)
    panel.scatter(
        *(corner + size / 2)[empty].T,
        22,
        list(shades[empty]),
        edgecolors="0.3",
        zorder=3,
        clip_on=False,
        in_layout=False,
    )
    panel.set(xlim=(-0.005, 1.005), ylim=(1.005, -0.005), xticks=[], yticks=[], frame_on=False)
    for depth in range(table.ndim):
        _name_levels(panel, table, depth, corner, size)
    if caption is not None:
        # A third variable has its names along the bottom, and the caption goes below those.
        above = panel.child_axes[2].xaxis.label if table.ndim > 2 else panel.transAxes
        place = {
            "xycoords": (panel.transAxes, above),
            "textcoords": "offset points",
            "annotation_clip": False,
        }
        panel.annotate(caption, (0.5, 0), (0, -8), ha="center", va="top", **place, **canvas.LITERAL)
    handles = [Patch(facecolor=shade, edgecolor="0.3", linewidth=0.6) for shade in _SHADES.values()]
    canvas.legend(
        panel, handles, _SHADES, "Pearson\nresidual", bbox_to_anchor=(1.18 if table.ndim == 4 else 1.01, 0.5)
    )
    return ax
