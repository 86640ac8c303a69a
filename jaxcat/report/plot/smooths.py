"""The curves of a fit's smooth terms."""

from collections.abc import Sequence
from typing import Any

from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes


def smooths(
    fit: Any, which: str | Sequence[str] | None = None, *, alpha: float = 0.05, ax: Axes = None
) -> Axes:
    """Each smooth on the scale of its predictor, with a pointwise band and its edf.

    Parameters
    ----------
    fit : Fit
        A fit with smooth terms.
    which : str or list of str, optional
        The curves, as `fit.smooths` names them. By default all are drawn.
    alpha : float, default 0.05
        The bands have the level `1 - alpha`.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        Or an array of them, with a panel for each curve.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("y ~ s(x)", {"x": range(8), "y": [1, 4, 9, 14, 12, 8, 3, 1]}, "poisson")
    >>> ax = jc.plot.smooths(fit)
    """
    canvas.require(fit, "smooth_curve", "a fit that has smooth terms and its rows")
    edf = fit.smooths["edf"]
    names = [which] if isinstance(which, str) else list(which or edf.index)
    curves = [fit.smooth_curve(name, alpha=alpha) for name in names]
    ax, panels = canvas.panels(ax, len(names))
    for panel, name, curve in zip(panels, names, curves, strict=True):
        panel.axhline(0.0, **canvas.GUIDE)
        (line,) = panel.plot(curve.index, curve["estimate"])
        panel.fill_between(
            curve.index, curve["lower"], curve["upper"], color=line.get_color(), alpha=0.2, lw=0
        )
        canvas.label(panel, curve.index.name, f"{name}, {edf[name]:.2f} edf")
    return ax
