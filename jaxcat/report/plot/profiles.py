"""Profile likelihoods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcat.inference.results import critical_value
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes

Names = str | Sequence[str] | None


def profile(
    fit: Any, params: Names = None, *, values: Any = None, alpha: float = 0.05, ax: Axes = None
) -> Axes:
    """The likelihood-ratio statistic of parameters, one a panel, beside Wald's parabola.

    The values below the horizontal line are the profile interval.

    Parameters
    ----------
    fit : Fit
        Any fit with a likelihood.
    params : str or list of str, optional
        The parameters or terms, by default all.
    values : array, optional
        Where to evaluate the profiles, by default a little beyond each interval.
    alpha : float, default 0.05
        The line is at the level `1 - alpha`.
    ax : Axes or array of them, optional
        Where to draw, by default on a new figure. One is divided if several are needed.

    Returns
    -------
    Axes or array of them

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> ax = jc.plot.profile(fit, "tnf")
    """
    canvas.require(fit, "profile", "a fit")
    cutoff = critical_value(alpha, fit._dispersion_df) ** 2
    curves = list(fit.profile(params, values, alpha / 5, 31).groupby("term", sort=False))
    ax, axes = canvas.panels(ax, len(curves))
    handles: list[Any] = []
    for (name, table), panel in zip(curves, axes, strict=True):
        x, statistic = table.sort_values("value")[["value", "statistic"]].to_numpy(float).T
        lines = panel.plot(x, statistic)
        if np.isfinite(error := fit.bse.get(name, np.nan)):
            lines += panel.plot(x, ((x - fit.params[name]) / error) ** 2, "--", color="0.4", linewidth=1)
        lines.insert(1, panel.axhline(cutoff, **canvas.GUIDE))
        if x[0] > 0 and x[-1] > 30 * x[0] and np.median(x) < x[-1] / 4:
            panel.set_xscale("log")
        panel.set_ylim(0, 1.15 * statistic[np.isfinite(statistic)].max(initial=cutoff))
        canvas.label(panel, name, "likelihood-ratio statistic")
        handles = max(handles, lines, key=len)
    names = ["profile", f"{100 * (1 - alpha):g}% level", "Wald"]
    canvas.legend(canvas.top_right(axes), handles, names[: len(handles)])
    return ax
