"""The multinomial and adjacent-categories models, whose log-odds are linear in their predictors."""

import numpy as np

from jaxcat.fitting.regression.model import Regression
from jaxcat.links import Link, logit
from jaxcat.runtime.backend import Array
from jaxcat.special.softmax import log_share


def _multinomial_row(log_odds: Array, y: Array) -> Array:
    """`log(p_r / p_reference)` is `log_odds[r - 1]`."""
    return log_share(log_odds, y == np.arange(1, len(log_odds) + 1, dtype=y.dtype))


def _adjacent_log_odds(count: int) -> Array:
    return -np.tri(count)


def _adjacent_row(cuts: Array, y: Array) -> Array:
    """`log(p_r / p_{r+1})` is `cuts[r]`."""
    return _multinomial_row(_adjacent_log_odds(len(cuts)).astype(cuts.dtype) @ cuts, y)


MULTINOMIAL = Regression(
    _multinomial_row,
    support="categories",
    log_odds=np.eye,
    link=logit,
    pure=True,
    name="multinomial model",
    title="Multinomial logit model",
    meaning="The coefficients are for the log-odds of each level against {reference}.",
)
_ADJACENT = Regression(
    _adjacent_row,
    support="ordered",
    log_odds=_adjacent_log_odds,
    link=logit,
    pure=True,
    name="adjacent model",
    title="Adjacent logit model",
    meaning="log(p[r] / p[r + 1]) = {cut}.",
)


def adjacent(link: Link) -> Regression:
    if link != logit:
        raise ValueError(
            'The adjacent model has the logit link only. Use model="cumulative" or "sequential".'
        )
    return _ADJACENT
