"""The frequencies of counts, observed and expected."""

from typing import Any

import numpy as np

from jaxcat.report.plot import canvas
from jaxcat.report.plot.canvas import Axes
from jaxcat.runtime.precision import float64

_MOST_BARS = 500


@float64()
def rootogram(fit: Any, largest: int | None = None, *, ax: Axes = None) -> Axes:
    """A hanging rootogram: how often each count occurs, hung from how often the fit expects it.

    Both are on the scale of square roots. A bar that reaches below zero is a count that the model gives too
    seldom.

    Parameters
    ----------
    fit : Fit
        A regression of counts.
    largest : int, optional
        The last count to show, by default that below which 99.5% of the responses lie.
    ax : Axes, optional
        Where to draw, by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> ax = jc.plot.rootogram(fit, 60)
    """
    canvas.require(fit := canvas.of_rows(fit), "leverage", "a regression of counts")
    distribution, weights = fit._diagnostics.distribution, fit._weights
    law, y = distribution.need_discrete("A rootogram needs", "support="), distribution.data["y"]
    if largest is None:
        largest = int(np.quantile(y, 0.995, weights=weights, method="inverted_cdf")) + 1
    if not law.first <= largest <= _MOST_BARS:
        raise ValueError(
            f"A rootogram shows the counts from {law.first} up to at most {_MOST_BARS}, not up to "
            f"{largest:,}. "
            'Pass largest=, or use jc.plot.diagnostics with kind="quantile".'
        )
    counts = law.values or tuple(np.arange(law.first, largest + 1.0).tolist())
    expected = np.sqrt(distribution.expected_frequencies(counts))
    observed = np.sqrt([weights[y == count].sum() for count in counts])

    ax, (panel,) = canvas.panels(ax)
    bars = panel.bar(counts, observed, bottom=expected - observed, color="0.8")
    (line,) = panel.plot(counts, expected, "o-", markersize=3)
    panel.axhline(0, **canvas.GUIDE | {"zorder": 2})
    panel.xaxis.get_major_locator().set_params(integer=True)
    panel.use_sticky_edges = False
    canvas.label(panel, fit._prepared.response.name, "root of frequency")
    canvas.legend(panel, [bars, line], ["observed", "expected"])
    return ax
