"""A GLM's response as numbers, checked against the support of its family."""

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.response import Response
from jaxcat.runtime.backend import Array


def _refuse(response: Response, y: Array, bad: Array, rule: str) -> None:
    if bad.any():
        raise ValueError(f"The response {response.name!r} has the value {y[np.argmax(bad)]:g}, but {rule}")


def _fractional(y: Array) -> Array:
    inexact = y != y.astype(np.int32)  # quicker than rounding, and enough to clear most counts
    return np.abs(y - np.rint(y)) > 1e-7 if inexact.any() else inexact


def successes(
    response: Response, trials: Array, precision: Array, quasi: bool
) -> tuple[Array, Array, str | None]:
    """Successes and trials (None for one a row), and the level that counts as a success if it has a name.

    Variance weights are numbers of trials for a response that is a proportion.
    """
    modelled = None
    if response.is_matrix:
        counts = response.numeric()
        if counts.shape[1] != 2 or trials is not None:
            raise ValueError(
                "A binomial response of several columns must be successes and failures, without trials=."
            )
        y, trials = counts[:, 0], counts.sum(axis=1)
    elif response.is_numeric and not response.declared:
        y = response.numeric()
    else:
        codes, levels, _ = response.categories()
        if len(levels) != 2:
            raise ValueError(
                f"The response {response.name!r} has the levels {listed(levels)}, but a binomial response "
                "has two. Recode it, or use jc.multinomial or jc.ordinal."
            )
        y, modelled = codes.astype(float), str(levels[1])
    if trials is None and precision is None:
        if np.count_nonzero(y) == np.count_nonzero(y == 1):
            return y, None, modelled
        rule = (
            "without trials= a binomial response is 0 or 1. For counts of successes pass trials=, and for "
            'other counts or amounts a family, such as family="poisson" or "gaussian".'
        )
        _refuse(response, y, (y < 0) | (y > 1) if quasi else (y != 0) & (y != 1), rule)
    trials = np.ones(len(y)) if trials is None else trials
    _refuse(response, y, (y < 0) | (y > trials), "successes lie between 0 and the number of trials.")
    if precision is not None:
        y, trials = y * precision, trials * precision
    elif not quasi:
        rule = 'counts are whole numbers. Multiply a proportion by its trials, or use "quasibinomial".'
        _refuse(response, y, _fractional(y) | _fractional(trials), rule)
    return y, trials, modelled


def numbers(response: Response, support: str, family: str, whole: bool) -> Array:
    """The response of a family with the `support` "counts", "positive" or "any"."""
    y = response.numeric()
    if y.ndim != 1:
        raise ValueError(
            f"The {family} family takes one response column, but {response.name!r} has {y.shape[1]}."
        )
    if support == "positive":
        _refuse(response, y, y <= 0, f"the {family} family needs values above zero. Choose another family.")
    if support == "counts":
        _refuse(response, y, y < 0, f"the {family} family is for counts, which are not negative.")
        if whole:
            rule = 'counts are whole numbers. For rates pass the counts with offset=, or use "quasipoisson".'
            _refuse(response, y, _fractional(y), rule)
    return y
