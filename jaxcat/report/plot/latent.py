"""Links, with their latent densities."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.inference.fitted import Fitted
from jaxcat.links import Link, as_link
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.runtime.backend import Array

_SPAN = np.sinh(np.linspace(-18, 18, 401)) / 4


def _with_shapes(item: Any) -> tuple[Link, dict[str, float]]:
    """A link at its starting shapes, or a fit's link at its estimates."""
    if not isinstance(item, Fitted) or (link := item._problem.link) is None:
        return (link := as_link(item)), link.layout.entries(link.start)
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
    """Inverse links and their latent densities.

    Parameters
    ----------
    items : list or dict, default the five standard links
        Links, their names, or fits, which show their estimated shapes. A dict gives them labels.
    kind : {"both", "cdf", "density"}, default "both"
        What to draw. Both are side by side.
    standardized : bool, default False
        Whether to give each the standard normal's median and interquartile range, leaving only its shape.
    limits : tuple, default (-5, 5)
        The range of the predictor.
    ax : Axes or array of them, optional
        Where to draw, by default on a new figure. One is divided if several are needed.

    Returns
    -------
    Axes or array of them

    Examples
    --------
    >>> import jaxcat as jc
    >>> ax = jc.plot.links("logit", kind="cdf")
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
    ax, axes = canvas.panels(ax, len(parts), (9.5, 3.3) if kind == "both" else None)
    for part, panel in zip(parts, axes, strict=True):
        lines = [panel.plot(x, curves[part])[0] for _, curves in drawn]
        across = "standardized predictor" if standardized else "linear predictor"
        canvas.label(panel, across, "probability" if part == "cdf" else "latent density")
    canvas.legend(axes[-1], lines, [name for name, _ in drawn])
    return ax
