"""The random effects of a mixed model's groups."""

from typing import Any

import numpy as np

from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes

_MOST_LABELS = 50


def caterpillar(fit: Any, factor: str | None = None, *, alpha: float = 0.05, ax: Axes = None) -> Axes:
    """Each group's effects with their intervals, in the order of the first effect.

    Parameters
    ----------
    fit : Fit
        A fit with random effects.
    factor : str, optional
        The grouping factor. It is needed if there are several.
    alpha : float, default 0.05
        The intervals have the level `1 - alpha`.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        Or an array of them, with a panel for each effect. Up to 50 groups are labelled.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.ordinal("rating ~ temperature + contact + (1 | judge)", jc.datasets.wine())
    >>> ax = jc.plot.caterpillar(fit)
    """
    canvas.require(fit, "random_effects", "a fit with random effects")
    table = fit.random_effects(factor, True, alpha=alpha)
    table, count = table.sort_values(table.columns[0], kind="stable"), table.shape[1] // 4
    at, is_labelled = np.arange(len(table)), len(table) <= _MOST_LABELS
    size = (2.0 + 3.0 * min(count, 3), (1.5 + 0.17 * len(table) if is_labelled else 4.5) * -(-count // 3))
    ax, panels = canvas.panels(ax, count, size)
    labels = [":".join(map(str, label)) if isinstance(label, tuple) else label for label in table.index]
    for j, panel in enumerate(panels):
        effect, _, lower, upper = table.to_numpy()[:, j::count].T
        panel.axvline(0.0, **canvas.GUIDE)
        panel.hlines(
            at, lower, upper, linewidth=1.0 if is_labelled else 0.4, alpha=1.0 if is_labelled else 0.5
        )
        panel.plot(effect, at, "o", color="black", markersize=3.5 if is_labelled else 1.0)
        canvas.ticks(panel.yaxis, *((at, labels) if is_labelled and j == 0 else ([], [])), fontsize="small")
        canvas.label(panel, table.columns[j], ":".join(table.index.names) if j == 0 else "")
    return ax
