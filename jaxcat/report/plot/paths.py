"""Plots against the strength of a penalty."""

from typing import Any

import numpy as np

from jaxcat.report.plot.canvas import GUIDE, Axes, label, legend, panels, require, ticks
from jaxcat.runtime.backend import Array


def _strength_axes(ax: Axes, strengths: Array, counts: Array, y: str) -> None:
    """The strengths fall from left to right, and the number of estimates that are not zero is on top."""
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    label(ax, "Strength", y)
    at = np.unique(np.linspace(0, len(strengths) - 1, 8).round().astype(int))
    top = ax.secondary_xaxis("top")
    ticks(top.xaxis, strengths[at], counts[at])
    top.minorticks_off()
    top.set_xlabel("Estimates that are not zero")


def penalty_path(path: Any, labels: int = 8, ax: Axes = None) -> Axes:
    """The penalised estimates against the strength, on the scale on which they are penalised.

    Parameters
    ----------
    path : PenaltyPath
        The result of `jc.penalty_path`. A strength of zero has no place on the logarithmic axis.
    labels : int, default 8
        How many of the estimates, the first to leave zero, get a colour and a name.
    ax : matplotlib axes, default None
        Where to draw. By default there is a new figure.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> penalty_path(jc.penalty_path(fit, 3)).get_xlabel()
    'Strength'
    """
    require(path, "n_nonzero", "the result of jc.penalty_path")
    _, (ax,) = panels(ax, size=(7.0, 4.0))
    shown = path.strengths > 0
    values = (path.params * path._scales).loc[shown, path._penalised]
    values = values.loc[:, (values != 0).any()]
    strengths, sizes = values.index.to_numpy(), values.abs().to_numpy()
    order = np.lexsort((-sizes[-1], (sizes > 0).argmax(axis=0)))
    first, rest = values.iloc[:, order[:labels]], values.iloc[:, order[labels:]]
    ax.axhline(0.0, **GUIDE)
    ax.plot(strengths, rest.to_numpy(), color="0.75", linewidth=0.6)
    if lines := ax.plot(strengths, first.to_numpy()):
        legend(ax, lines, first.columns, loc="center left", bbox_to_anchor=(1.0, 0.5))
    y = "Estimate" if (path._scales == 1).all() else "Estimate times the sd of its column"
    _strength_axes(ax, strengths, path.n_nonzero.to_numpy()[shown], y)
    return ax


def cross_validation(result: Any, ax: Axes = None) -> Axes:
    """The loss out of sample against the strength, with one standard error on each side.

    Lines mark the best strength and that of the one-standard-error rule.

    Parameters
    ----------
    result : CrossValidation
        The result of `jc.cross_validate` for a lasso or a ridge.
    ax : matplotlib axes, default None
        Where to draw. By default there is a new figure.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> cross_validation(jc.cross_validate(fit, 2, penalty=jc.lasso(1.0), strengths=3)).get_ylabel()
    'Mean log loss'
    """
    require(result, "strength_1se", "the result of jc.cross_validate")
    if result.path is None:
        raise ValueError("No strength was varied, so there is no curve. Pass penalty= to jc.cross_validate.")
    _, (ax,) = panels(ax, size=(7.0, 4.0))
    table = result.to_frame().query("strength > 0")
    ax.fill_between(table.strength, table.loss - table.se, table.loss + table.se, alpha=0.2, linewidth=0)
    ax.plot(table.strength, table.loss)
    chosen = ((result.strength, "--"), (result.strength_1se, ":"))
    lines = [ax.axvline(strength, color="0.3", linestyle=style) for strength, style in chosen]
    legend(ax, lines, ["Least loss", "Within one se"], loc="center left", bbox_to_anchor=(1.0, 0.5))
    _strength_axes(ax, table.strength.to_numpy(), table.n_nonzero.to_numpy(), f"Mean {result.measure} loss")
    return ax
