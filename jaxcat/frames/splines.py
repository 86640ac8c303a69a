"""The natural cubic spline of formulas, `ns`, which formulaic lacks."""

from typing import Any

import numpy as np


def _knots(x: np.ndarray, df: int | None, knots: Any) -> np.ndarray:
    """The inner knots between the least and the largest `x`."""
    if (df is None) == (knots is None) or (knots is None and not (df == int(df or 0) >= 1)):
        raise ValueError("give either df=, a whole number from 1 up, or knots=.")
    if knots is None:
        knots = np.quantile(x, np.linspace(0, 1, int(df or 0) + 1)[1:-1])
    knots = np.r_[x.min(), np.sort(np.ravel(knots)), x.max()]
    if not (knots[0] < knots[1:]).all() or not (knots[:-1] < knots[-1]).all():
        raise ValueError(
            f"its knots must lie strictly between the least and the largest value, {knots[0]:g} and "
            f"{knots[-1]:g}. Lower df=, or give other knots=."
        )
    return knots


def ns(x: Any, df: int | None = None, knots: Any = None, *, _state: dict[str, Any]) -> dict[int, np.ndarray]:
    """The `df` columns, without a constant, of a cubic spline that is a line beyond the range of the fit.

    The inner `knots` are by default at equally spaced quantiles. The basis is that of R's `splines::ns`.
    """
    from scipy.interpolate import BSpline

    x = np.asarray(x, float)
    if "knots" not in _state:
        _state["knots"] = _knots(x, df, knots)
    knots = _state["knots"]
    ends, each = knots[[0, -1]], np.eye(len(knots) + 2)[:, 1:]
    curvature = BSpline(np.pad(knots, 3, "edge"), each, 3)(ends, 2)
    straight = np.linalg.qr(curvature.T, "complete")[0][:, 2:]
    basis, inside = BSpline(np.pad(knots, 3, "edge"), each @ straight, 3), np.clip(x, *ends)
    values, beyond = basis(inside), np.flatnonzero(x != inside)
    values[beyond] += (x - inside)[beyond, None] * basis(inside[beyond], 1)
    return dict(enumerate(values.T, 1))


ns.__is_stateful_transform__ = True  # type: ignore[attr-defined]
