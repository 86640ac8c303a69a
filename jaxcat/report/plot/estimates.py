"""Estimates with their intervals, and profile likelihoods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcat.inference.results import critical_value
from jaxcat.inference.submodels import slope_terms
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes

Names = str | Sequence[str] | None


def forest(
    fit: Any,
    params: Names = None,
    *,
    ratios: bool = False,
    alpha: float = 0.05,
    method: str = "wald",
    ax: Axes = None,
) -> Axes:
    """The `params` or terms named, by default the slopes, with the intervals of `conf_int`.

    `ratios` shows odds or rate ratios on a log axis. An arrow marks an infinite estimate or an open interval.
    """
    canvas.require(fit, "conf_int", "a fit")
    if ratios:
        table = (fit.rate_ratios if fit._ratio_kind == "rate" else fit.odds_ratios)(alpha, method, params)
        estimate, what = table.iloc[:, 0], table.columns[0].replace("_", " ")
    else:
        if params is None and fit.terms:
            params = [
                fit.names[j] for j in sorted({j for at in slope_terms(fit).values() for j in at})
            ] or None
        table = fit.conf_int(alpha, method, params)
        estimate, what = fit.params.reindex(table.index), "estimate"
    with np.errstate(divide="ignore"):
        values = (np.log if ratios else np.asarray)(
            np.array([estimate, table["lower"], table["upper"]], float)
        )
    shown = np.r_[values[np.isfinite(values)], 0.0]
    edges = np.array([shown.min(), shown.max()]) + (np.ptp(shown) or 10.0) * np.array([-0.1, 0.1])
    back, rows = np.exp if ratios else np.asarray, np.arange(len(table))
    middle, lower, upper = back(np.clip(values, *edges))
    ax, (panel,) = canvas.panels(ax, size=(6.0, min(1.3 + 0.32 * len(rows), 40.0)))
    colour = panel.plot(np.where(np.isfinite(values[0]), middle, np.nan), rows, "o")[0].get_color()
    panel.hlines(rows, lower, upper, colour)
    for edge, end, marker in zip(back(edges), (-np.inf, np.inf), "<>", strict=True):
        at = rows[(values == end).any(axis=0)]
        panel.plot(np.full(len(at), edge), at, marker, color=colour, clip_on=False, in_layout=False)
    for row in rows[np.isnan(values).all(axis=0)]:
        panel.text(back(0.0), row, " not estimable", va="center", color="0.4", fontsize="small")
    panel.axvline(back(0.0), **canvas.GUIDE)
    if ratios:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.get_minor_locator().set_params(subs=(2, 5))
        panel.xaxis.set_minor_formatter("{x:g}" if np.ptp(edges) < 8 else "")
    panel.set(xlim=back(edges), ylim=(len(rows) - 0.4, -0.6))
    canvas.ticks(panel.yaxis, rows, table.index)
    canvas.label(
        panel, f"{what}, with {100 * (1 - alpha):g}% {'Wald' if method == 'wald' else method} interval", ""
    )
    return ax


def profile(
    fit: Any, params: Names = None, *, values: Any = None, alpha: float = 0.05, ax: Axes = None
) -> Axes:
    """The likelihood-ratio statistic of each parameter named, one a panel, beside Wald's parabola.

    The values below the horizontal line are the profile interval of level `1 - alpha`.
    """
    canvas.require(fit, "profile", "a fit")
    cutoff = critical_value(alpha, fit._dispersion_df) ** 2
    curves = list(fit.profile(params, values, alpha / 5, 31).groupby("term", sort=False))
    ax, axes = canvas.panels(ax, len(curves))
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
        if panel is axes[0]:
            names = ["profile", f"{100 * (1 - alpha):g}% level", "Wald"]
            canvas.legend(panel, lines, names[: len(lines)], loc="upper center")
    return ax
