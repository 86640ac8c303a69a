"""Residual plots for a regression."""

from typing import Any

import numpy as np
from scipy import special

from jaxcat.inference.results import critical_value
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.runtime.precision import float64

_PANELS = ("fitted", "qq", "scale", "leverage")
_SEED = 904_611_873  # not a seed that made the data too, whose draws the residuals would then repeat


def diagnostics(
    fit: Any, which: str | None = None, *, kind: str = "deviance", seed: Any = _SEED, ax: Axes = None
) -> Axes:
    """The four plots of standardized residuals.

    They are against the "fitted" mean, against normal quantiles ("qq"), their "scale" against the mean, and
    against "leverage", where the three largest Cook's distances are labelled. With random effects the
    residuals are given those, and there is no leverage.

    Parameters
    ----------
    fit : Fit
        A GLM or a `jc.Regression`.
    which : {"fitted", "qq", "scale", "leverage"}, optional
        One plot alone.
    kind : str, default "deviance"
        The kind of residual. For binary data and small counts choose "quantile", whose randomised residuals
        are normal if the model is true.
    seed : int, optional
        For quantile residuals. The default is fixed, so that a plot repeats.
    ax : Axes or array of them, optional
        Where to draw, by default on a new figure. One is divided if several are needed.

    Returns
    -------
    Axes or array of them

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> jc.plot.diagnostics(fit).shape
    (2, 2)
    """
    canvas.require(by_row := canvas.of_rows(fit), "leverage", "a GLM or a jc.Regression")
    known = [part for part in _PANELS if part != "leverage" or by_row is fit]
    canvas.choice("which", which, (None, *known))
    if kind == "quantile":
        residuals = fit.residuals(kind, seed=seed)
    else:
        residuals = fit.residuals(kind, True) if by_row is fit else fit.residuals(kind) / fit.dispersion**0.5
    keep = np.isfinite(residuals.to_numpy())
    if not keep.any():
        raise ValueError("The model is saturated, so it has no residuals to plot.")
    r, mean = (np.asarray(values, float)[keep] for values in (residuals, fit.fittedvalues))
    weights = fit._prepared.rows.align(by_row._weights).to_numpy()[keep]
    order, name = np.argsort(r), f"{kind} residual"
    quantiles = np.empty(len(r))
    quantiles[order] = special.ndtri((np.cumsum(weights[order]) - weights[order] / 2) / weights.sum())
    layouts = {
        "fitted": (mean, r, "fitted mean", name),
        "qq": (quantiles, r, "normal quantile", name),
        "scale": (mean, np.sqrt(np.abs(r)), "fitted mean", f"root of |{name}|"),
        "leverage": (np.asarray(fit.leverage)[keep] if by_row is fit else r, r, "leverage", name),
    }
    parts = known if which is None else (which,)
    ax, axes = canvas.panels(ax, len(parts))
    for part, panel in zip(parts, axes, strict=True):
        x, y, across, up = layouts[part]
        panel.plot(
            x, y, "o", markersize=4 if len(r) < 1e3 else 1.5, alpha=0.6, mew=0, rasterized=len(r) > 5e3
        )
        canvas.label(panel, across, up)
        if part == "qq":
            panel.axline((0, 0), slope=1, **canvas.GUIDE)
        elif part != "scale":
            panel.axhline(0, **canvas.GUIDE)
        if part in ("fitted", "scale") and len(r) >= 20:
            codes = canvas.bin_codes(x, weights, min(len(r) // 10 + 1, 12))
            panel.plot(*canvas.means(codes, weights, x, y)[1:], linewidth=1.5)
        if part == "leverage":
            for i in np.argsort(-np.asarray(fit.cooks_distance)[keep])[:3]:
                text = str(residuals.index[keep][i])
                panel.annotate(
                    text, (x[i], y[i]), (3, 3), textcoords="offset points", size="small", **canvas.LITERAL
                )
    return ax


@float64()
def binned_residuals(
    fit: Any, bins: int | None = None, *, x: Any = None, alpha: float = 0.05, ax: Axes = None
) -> Axes:
    """Mean residuals of a binomial fit in bins, with the band in which they should stay.

    Parameters
    ----------
    fit : Fit
        A binomial GLM.
    bins : int, optional
        The most bins, by default the root of the number of observations, up to 60.
    x : str or array, optional
        What to bin by: a column's name, or a value for each row given. By default, the fitted probability.
    alpha : float, default 0.05
        If the model is true, about `1 - alpha` of the points lie in the band.
    ax : Axes, optional
        Where to draw, by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> ax = jc.plot.binned_residuals(fit)
    """
    canvas.require(fit := canvas.of_rows(fit), "leverage", "a binomial GLM")
    if not fit._law.support.trials and fit._diagnostics.variance_function != "binomial":
        raise ValueError(
            f"Binned residuals are for binomial fits, not for {fit._title}. Use jc.plot.diagnostics."
        )
    rows, weights = fit._prepared.rows, fit._unit_counts
    p, r = rows.take(fit.fittedvalues), rows.take(fit.residuals("response"))
    position = p if x is None else (fit._prepared.column(x, "x") if isinstance(x, str) else rows.take(x))
    position, name = position.astype(float), x if isinstance(x, str) else getattr(x, "name", "x")
    weights, position = weights * np.isfinite(position), np.nan_to_num(position)
    codes = canvas.bin_codes(
        position, weights, int(np.clip(weights.sum() ** 0.5, 2, 60)) if bins is None else bins
    )
    size, at, mean, variance = canvas.means(codes, weights, position, r, p * (1 - p))
    reach = critical_value(alpha) * np.sqrt(fit.dispersion * variance / size)
    ax, (panel,) = canvas.panels(ax)
    panel.fill_between(at, -reach, reach, color="0.9", linewidth=0)
    panel.axhline(0, **canvas.GUIDE | {"zorder": 1})
    for marked in (np.abs(mean) <= reach, np.abs(mean) > reach):
        panel.plot(at[marked], mean[marked], "o", markersize=5)
    canvas.label(panel, "fitted probability" if x is None else name, "mean residual")
    return ax
