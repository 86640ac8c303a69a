"""The check that two fits have the same rows, weights and responses."""

from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference.fitted import Fitted
from jaxcat.runtime.backend import Array


def _differences(a: Array, b: Array) -> bool:
    return np.shape(a) != np.shape(b) or not np.allclose(a, b, rtol=1e-12, atol=0.0, equal_nan=True)


def observed(fit: Fitted) -> Any:
    """The likelihood of the rows that have weight."""
    likelihood, used = fit._optimum.model.likelihood, fit._weights > 0
    return likelihood if used.all() else likelihood.take(np.flatnonzero(used))


def check_same_data(large: Fitted, small: Fitted) -> None:
    """Refuse fits that differ in their rows, weights or response."""
    likelihoods = [observed(fit) for fit in (large, small)]
    rows = [fit._rows_given for fit in (large, small)]
    counts = [part.n_rows if r is None else r.n_used for part, r in zip(likelihoods, rows, strict=True)]
    advice = (
        "Fit both to the same rows, such as those that are complete in every variable of the larger model."
    )
    if counts[0] != counts[1] or likelihoods[0].n_rows != likelihoods[1].n_rows:
        dropped = any(r is not None and r.n_missing for r in rows)
        why = ", since rows with missing values were dropped" if dropped else ""
        raise ValueError(f"The fits use different rows: {counts[0]:,} and {counts[1]:,}{why}. {advice}")
    if (
        rows[0]
        and rows[1]
        and rows[0].total == rows[1].total
        and _differences(rows[0].numbers, rows[1].numbers)
    ):
        raise ValueError(f"The fits use different rows, although both use {counts[0]:,}. {advice}")
    if _differences(*(fit._weights[fit._weights > 0] for fit in (large, small))):
        raise ValueError("The fits have different weights. Fit both with the same.")
    ours, theirs = large._vectors(), small._vectors()
    if changed := [
        name
        for name in ours
        if name in theirs and len(ours[name]) == len(theirs[name]) and _differences(ours[name], theirs[name])
    ]:
        raise ValueError(f"The fits have different data, in {listed(changed)}. Fit both to the same.")
    data: list[Any] = [{} if likelihood.regression is None else likelihood.data for likelihood in likelihoods]
    for key, what in {"y": "responses", "trials": "trials", "precision": "variance weights"}.items():
        a, b = (part.get(key, 1.0) for part in data)
        comparable = all(data) and all(isinstance(x, np.ndarray | float) for x in (a, b))
        if (
            comparable
            and (np.ndim(a) == np.ndim(b) or key != "y")
            and _differences(*np.broadcast_arrays(a, b))
        ):
            raise ValueError(
                f"The fits have different {what}. Fit both to the same, in the same order of rows."
            )
