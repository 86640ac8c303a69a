"""`s()`, the smooth term of formulas: a cubic regression spline, split by what its penalty does.

The penalty is the integral of the squared second derivative. The columns are chosen so that it is the sum of
the squared coefficients of all columns but the straight ones, whose coefficients are free.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.columns import read_column
from jaxcat.frames.design import SmoothColumn
from jaxcat.frames.values import Marked

State = dict[str, Any]
"""What a smooth learns from the rows of a fit.

The columns of its spline have the `values` at the `knots`, and the first of them are the `straight` ones.
The spline may be `cyclic`. With a factor as `by`, each of its `levels` has a copy of the columns.
"""

_KNOTS, _MOST_COLUMNS = 10, 1000


def _wrapped(x: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.where((x < low) | (x > high), low + (x - low) % (high - low), x)


def _knots(x: np.ndarray, k: int | None, knots: Any, cyclic: bool) -> np.ndarray:
    """The given knots, or else `k` at even quantiles of the distinct values. Two knots are a cycle's ends."""
    least = 3 + cyclic
    if k is not None and not (isinstance(k, int | np.integer) and k >= least):
        raise ValueError(f"k= is the number of knots, a whole number from {least} up, not {k!r}.")
    if knots is not None:
        knots = np.sort(np.ravel(knots).astype(float))
        if not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
            raise ValueError("its knots must be finite and all different.")
        if len(knots) >= least and k in (None, len(knots)):
            return knots
        if not (cyclic and len(knots) == 2):
            raise ValueError(
                f'knots= takes all k knots, {least} or more, or with bs="cc" the two ends of the cycle.'
            )
        x = np.append(_wrapped(x, *knots), knots)
    distinct = np.unique(x)
    if len(distinct) < (k or least):
        remedy = "Lower k=." if len(distinct) >= least else "Use the variable as a factor or as a line."
        raise ValueError(f"{k or least} knots need as many distinct values, not {len(distinct)}. {remedy}")
    return np.quantile(distinct, np.linspace(0, 1, k or min(_KNOTS, len(distinct))))


def _spline(knots: np.ndarray, values: np.ndarray, cyclic: bool) -> Any:
    from scipy.interpolate import CubicSpline

    return CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")


def spline_columns(state: State, x: np.ndarray) -> np.ndarray:
    """The columns of one curve at `x`. Beyond the knots they go on as lines, or repeat if they are cyclic."""
    knots, values = state["knots"], np.array(state["values"])
    if state["cyclic"]:
        values[-1] = values[0]
        return _spline(knots, values, True)(x)
    spline, inside = _spline(knots, values, False), np.clip(x, knots[0], knots[-1])
    columns, beyond = spline(inside), np.flatnonzero(x != inside)
    columns[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return columns


def _unit_roughness(knots: np.ndarray, cyclic: bool) -> np.ndarray:
    """The values at the knots of splines whose second derivatives are orthonormal."""
    knots, each = (knots - knots[0]) / np.ptp(knots), np.eye(len(knots))
    each = np.vstack([each[:-1, :-1], each[:1, :-1]]) if cyclic else each
    # A second derivative is linear between knots, so Gauss's rule of two nodes integrates its square.
    gaps = np.diff(knots)
    nodes = knots[:-1] + np.outer(0.5 + np.array([-1, 1]) / np.sqrt(12), gaps)
    root = _spline(knots, each, cyclic)(nodes, 2) * np.sqrt(gaps / 2)[:, None]
    _, sizes, axes = np.linalg.svd(np.vstack(root), full_matrices=False)
    rank = len(knots) - 2
    return each @ axes[:rank].T / sizes[:rank]


def _learn(x: np.ndarray, knots: np.ndarray, cyclic: bool, centred: bool) -> State:
    """Columns that have a mean of zero over `x`, and are all but orthogonal there, from smooth to rough.

    The squares of a row's penalised columns add up to one on average. So the standard deviation of their
    coefficients is that of the curve around its line.
    """
    state: State = {"knots": knots, "cyclic": cyclic, "values": _unit_roughness(knots, cyclic)}
    columns, centre, spread = spline_columns(state, x), x.mean(), x.std()
    if not spread > 0:
        raise ValueError("its variable is constant in the rows used. Leave the term out.")
    lines = {"constant": (np.ones(len(x)), np.ones(len(knots)))}
    lines |= {} if cyclic else {"linear": ((x - centre) / spread, (knots - centre) / spread)}
    in_rows, at_knots = (np.column_stack(part) for part in zip(*lines.values(), strict=True))
    slopes = in_rows.T @ columns / len(x)
    columns, values = columns - in_rows @ slopes, state["values"] - at_knots @ slopes
    # Symmetric data would leave the axes and their signs to rounding, so the rows count slightly unequally.
    tilt = 1 + 0.1 * np.exp((x - x.max()) / np.ptp(x))
    values = values @ np.linalg.eigh(columns.T * tilt @ columns)[1][:, ::-1]
    values *= np.sign(values[np.abs(values).argmax(axis=0), np.arange(values.shape[1])])
    values /= np.sqrt((columns**2).sum() / len(x)) or 1.0
    straight = tuple(lines)[centred:]
    return state | {"values": np.hstack([at_knots[:, int(centred) :], values]), "straight": straight}


def _column_labels(state: State) -> list[str]:
    straight = state["straight"]
    return [*straight, *map(str, range(1, state["values"].shape[1] - len(straight) + 1))]


def s(
    x: Any,
    *others: Any,
    k: int | None = None,
    by: Any = None,
    bs: str = "cr",
    knots: Any = None,
    _state: State,
) -> dict[str, np.ndarray]:
    """The columns of a smooth of `x` with `k` knots, in the space of mgcv's basis "cr", or its cyclic "cc".

    A factor `by` has a curve for each level, and a numeric one multiplies a curve that is not centred.
    """
    if others:
        raise ValueError("a smooth has one variable. Add one for each, and name the options, as in k=20.")
    if bs not in ("cr", "cc"):
        raise ValueError(
            f'bs must be "cr" for a cubic regression spline or "cc" for a cyclic one, not {bs!r}.'
        )
    x = read_column(x, "x").with_nan(getattr(x, "name", None) or "x")
    column = by.column if isinstance(by, Marked) else None if by is None else read_column(by, "by")
    if column is not None and len(column) != len(x):
        raise ValueError("by= must be a column of the data.")
    is_factor = isinstance(by, Marked) or (column is not None and column.kind in ("label", "boolean"))
    if not _state:
        finite, cyclic = x[np.isfinite(x)], bs == "cc"
        placed = _knots(finite, k, knots, cyclic)
        levels = column.coded().observed() if column is not None and is_factor else None
        if (width := len(placed) * len(levels or [0])) > _MOST_COLUMNS:
            raise ValueError(
                f"it would have about {width:,} columns, and the limit is {_MOST_COLUMNS:,}. Lower k=, or "
                "pool the levels of by=."
            )
        _state.update(_learn(finite, placed, cyclic, column is None or is_factor), levels=levels)
    columns, labels, levels = spline_columns(_state, x).T, _column_labels(_state), _state["levels"]
    if column is None or levels is None:
        return dict(zip(labels, columns if column is None else columns * column.with_nan("by"), strict=True))
    codes = (column := column.coded()).codes_in(levels)
    if (codes < 0).any():
        raise ValueError(
            f"by= has the level {column.outside(codes)}, which the fit never saw. Recode it as one of "
            f"{listed(map(repr, levels))}, or refit with rows that contain it."
        )
    return {
        f"{level}:{label}": values * (codes == code)
        for code, level in enumerate(levels)
        for label, values in zip(labels, columns, strict=True)
    }


s.__is_stateful_transform__ = True  # type: ignore[attr-defined]


def described(term: str, state: State) -> list[SmoothColumn]:
    """What each column of the smooth `term` is."""
    curves = [term] if state["levels"] is None else [f"{term}[{level}]" for level in state["levels"]]
    penalised = np.arange(state["values"].shape[1]) >= len(state["straight"])
    return [SmoothColumn(curve, each) for curve in curves for each in penalised.tolist()]


def refuse_smooths(smooths: Iterable[str], where: str) -> None:
    """Refuse any `smooths` in a kind of fit that does not choose their smoothness."""
    if (first := next(iter(smooths), None)) is not None:
        raise ValueError(
            f"{where} cannot choose the smoothness of {first}. Use a spline of fixed degrees of freedom: "
            "ns(x, df=4), or columns of your own."
        )
