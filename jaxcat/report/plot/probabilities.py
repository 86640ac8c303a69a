"""How well fitted probabilities match the outcomes, and how well they tell them apart."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcat.frames.other_outcomes import binomial_counts, category_counts, read_outcomes
from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.runtime.precision import float64
from jaxcat.tables.measures import risks


class _Event(NamedTuple):
    """An event's probability in each row, and how often it did and did not occur there."""

    name: str
    chance: np.ndarray
    events: np.ndarray
    others: np.ndarray
    is_independent: bool


def _is_binary(fit: Any) -> bool:
    if not hasattr(type(fit := canvas.of_rows(fit)), "leverage"):
        return False
    law = fit._law
    return law.support.trials or law.values == (0, 1) or fit._diagnostics.variance_function == "binomial"


def _of_categories(fit: Any, new: Any) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and the counts, as rows by levels."""
    if new is None:
        return canvas.of_rows(fit)._chances(), canvas.of_rows(fit)._row_counts()
    rows, response, columns = read_outcomes(fit._prepared, new)
    return fit.predict(new).to_numpy()[rows], category_counts(response, columns, fit.levels)


def _of_binary(fit: Any, new: Any) -> tuple[np.ndarray, np.ndarray]:
    """The same for a success, and then a failure."""
    if new is None:
        fit = canvas.of_rows(fit)
        chance, data = fit._prepared.rows.take(fit.fittedvalues), fit._likelihood.data
        counts = np.column_stack([data["y"], data.get("trials", 1.0) - data["y"]]) * fit._weights[:, None]
    else:
        rows, response, columns = read_outcomes(fit._prepared, new)
        chance, counts = (
            fit.predict(new).to_numpy()[rows],
            binomial_counts(response, columns, fit._prepared.response),
        )
    return chance[:, None], counts


def _events(fits: Any, new: Any) -> Iterator[_Event]:
    """The success of each binary fit, and each level of a categorical one against all others."""
    named = canvas.named_fits(fits)
    for name, fit in named.items():
        if not _is_binary(fit):
            canvas.require(
                canvas.of_rows(fit), "levels", "a binomial, ordinal or multinomial fit with its data"
            )
        chances, counts = (_of_binary if _is_binary(fit) else _of_categories)(fit, new)
        known = np.isfinite(chances).all(axis=1) & (counts.sum(axis=1) > 0)
        if not known.any():
            raise ValueError("No row has both a prediction and a response. Check `new` for missing values.")
        chances, counts = chances[known], counts[known]
        for k, level in enumerate([None] if _is_binary(fit) else fit.levels):
            parts = [name] * (len(named) > 1) + [level] * (level is not None)
            others = np.delete(counts, k, axis=1).sum(axis=1)
            # Rounding may differ between equal rows, which must stay tied.
            chance = chances[:, k].round(13)
            yield _Event(": ".join(map(str, parts)), chance, counts[:, k], others, fit._sandwich is None)


def _unit_square(ax: Axes) -> tuple[Axes, Axes]:
    ax, (panel,) = canvas.panels(ax, size=(6.5, 4.5))
    panel.axline((0, 0), slope=1, **canvas.GUIDE)
    panel.set_box_aspect(1)
    return ax, panel


@float64()
def calibration(fits: Any, new: Any = None, *, bins: int = 10, alpha: float = 0.05, ax: Axes = None) -> Axes:
    """The observed share of an event against its predicted probability, in bins of that probability.

    The points of a well calibrated model lie on the diagonal, within their Wilson intervals. A robust or
    survey fit gets no intervals. Each level of a categorical response is an event of its own.

    Parameters
    ----------
    fits : Fit, or list or dict of them
        Binomial, ordinal or multinomial fits. A dict gives their names.
    new : frame, optional
        Other rows to judge by, with the response and any weights or trials under the names that the fit
        used. By default they are the fit's own, which flatter it.
    bins : int, default 10
        The most bins, each with about as many observations.
    alpha : float, default 0.05
        Intervals have the level `1 - alpha`.
    ax : Axes, optional
        Where to draw, by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> births = jc.datasets.caesarean()
    >>> fit = jc.glm("infection != 'none' ~ antibiotics + risk_factor", births, weights="count")
    >>> ax = jc.plot.calibration(fit)
    """
    events = list(_events(fits, new))
    (ax, panel), lines, largest = _unit_square(ax), [], 0.0
    for event in events:
        totals = event.events + event.others
        codes = canvas.bin_codes(event.chance, totals, bins)
        size, predicted, share = canvas.means(codes, totals, event.chance, event.events / totals)
        found = risks(np.asarray(size * share), np.asarray(size * (1 - share)), alpha)
        lines += panel.plot(predicted, share, "o-", markersize=4, linewidth=1, clip_on=False, in_layout=False)
        if event.is_independent:
            panel.vlines(predicted, found.lower, found.upper, lines[-1].get_color(), alpha=0.5)
        largest = max(largest, float(predicted.max()), found.upper.max())
    limits = (0, min(1.05 * largest, 1.0))
    panel.set(xlim=limits, ylim=limits)
    canvas.label(panel, "predicted probability", "observed share")
    if len(events) > 1:
        canvas.legend(panel, lines, [event.name for event in events])
    return ax


def _rates(event: _Event) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the non-events and of the events that lie at or above each cut, from the highest."""
    if not (event.events.any() and event.others.any()):
        which = f" of {event.name}" if event.name else ""
        raise ValueError(f"The ROC curve{which} needs rows with the event and rows without it.")
    codes = np.unique(-event.chance, return_inverse=True)[1]
    false, true = (np.append(0.0, np.bincount(codes, each).cumsum()) for each in (event.others, event.events))
    return false / false[-1], true / true[-1]


@float64()
def roc(fits: Any, new: Any = None, *, ax: Axes = None) -> Axes:
    """ROC curves, with the area under each in the legend.

    The area is the chance that a case with the event has a higher prediction than one without, with ties
    counted as half. Each level of a categorical response is set against all others.

    Parameters
    ----------
    fits : Fit, or list or dict of them
        Binomial, ordinal or multinomial fits. A dict gives their names.
    new : frame, optional
        Other rows to judge by, with the response and any weights or trials under the names that the fit
        used. By default they are the fit's own, which flatter it.
    ax : Axes, optional
        Where to draw, by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> births = jc.datasets.caesarean()
    >>> fit = jc.glm("infection != 'none' ~ antibiotics + risk_factor", births, weights="count")
    >>> ax = jc.plot.roc(fit)
    """
    curves = [(event.name, *_rates(event)) for event in _events(fits, new)]
    (ax, panel), lines, names = _unit_square(ax), [], []
    for name, false, true in curves:
        lines += panel.plot(false, true, clip_on=False, in_layout=False)
        area = f"AUC {np.trapezoid(true, false):.3f}"
        names.append(f"{name} ({area})" if name else area)
    panel.set(xlim=(0, 1), ylim=(0, 1))
    canvas.label(panel, "false positive rate", "true positive rate")
    canvas.legend(panel, lines, names)
    return ax
