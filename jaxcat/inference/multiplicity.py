"""P-values and intervals that allow for the other members of a family of tests."""

from typing import NamedTuple

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference.results import critical_value, two_sided
from jaxcat.runtime.backend import Array

ADJUSTMENTS = ("holm", "bonferroni", "tukey", "fdr")
_FAR_TAIL = 1e-8  # beyond it the studentised range loses its digits, and Bonferroni's bound is close


class Adjusted(NamedTuple):
    """The `pvalues` of a family, and how many standard errors its intervals `reach`."""

    pvalues: Array
    reach: float


def check_adjustment(adjust: str | None, is_all_pairs: bool) -> None:
    if adjust is not None and adjust not in ADJUSTMENTS:
        raise ValueError(f"adjust must be None or one of {listed(map(repr, ADJUSTMENTS))}, not {adjust!r}.")
    if adjust == "tukey" and not is_all_pairs:
        raise ValueError(
            'Tukey\'s adjustment is for all pairs of some means, as with pairs="all". Use "holm" here.'
        )


def _stepwise(p: Array, adjust: str) -> Array:
    """Holm's p-values, or those of Benjamini and Hochberg."""
    order, count = np.argsort(p), len(p)
    if adjust == "holm":
        ranked = np.maximum.accumulate(p[order] * (count - np.arange(count)))
    else:
        ranked = np.minimum.accumulate((p[order] * count / np.arange(1, count + 1))[::-1])[::-1]
    return ranked[np.argsort(order)]


def _tukey(z: Array, p: Array, df: float | None, alpha: float) -> Adjusted:
    from scipy.stats import studentized_range

    means = round((1 + np.sqrt(1 + 8 * len(z))) / 2)
    law, bound = studentized_range(means, np.inf if df is None else df), p * len(z)
    near = bound > _FAR_TAIL
    found = bound.copy()
    found[near] = np.clip(law.sf(np.sqrt(2) * np.abs(z[near])), p[near], bound[near])
    return Adjusted(found, float(law.isf(alpha) / np.sqrt(2)))


def adjusted(z: Array, df: float | None, alpha: float, adjust: str | None) -> Adjusted:
    """The inference for one family of statistics `z`, which are normal or t on `df` degrees of freedom.

    Holm's method and the false discovery rate have no intervals of their own, and get Bonferroni's. Tests
    that are NaN count only for Tukey's method, whose family is all pairs of some means.

    >>> adjusted(np.array([1.959964, 2.575829]), None, 0.05, "holm").pvalues.round(4)
    array([0.05, 0.02])
    """
    p, known = two_sided(z, df), ~np.isnan(z)
    plain, count = critical_value(alpha, df), int(known.sum())
    if adjust is None or len(z) < 2 or not count:
        return Adjusted(p, plain)
    if adjust == "tukey":
        return _tukey(z, p, df, alpha)
    p[known] = np.minimum(p[known] * count if adjust == "bonferroni" else _stepwise(p[known], adjust), 1.0)
    return Adjusted(p, critical_value(alpha / count, df))
