"""Row functions at rows whose predictors are infinite, or are not determined by the data at all."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from jaxcat.engine.backend import Array
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.inference.estimation import Optimum
from jaxcat.inference.existence import Limit, _product, _unit

_ZERO = 1e-8  # on vectors of unit length


def dense_designs(rows: RegressionLikelihood) -> Array:
    """Slots by rows by parameters."""
    ones = np.ones(rows.n_rows)
    return np.stack([rows.spread(np.outer(unit, ones)) for unit in np.eye(rows.model.slots)])


def _witnesses(limit: Limit, moves: Array) -> list[Array]:
    """Directions towards the limit that, with `limit.inner`, give each of `moves` every sign it can have.

    A move keeps its sign exactly if it is a positive combination of margins, and otherwise its residual from
    the nearest such combination is a direction that opposes it. Either answer settles many moves at once.
    """
    from scipy.optimize import nnls

    moves = _unit(moves[moves.any(axis=1)])
    slope = moves @ limit.inner
    pending = np.vstack([moves[slope > -_ZERO], -moves[slope < _ZERO]])
    used, found = [0], []
    while len(pending):
        share, miss = nnls(limit.margins[used].T, pending[0])
        if miss < _ZERO:
            cone = limit.margins[used][share > 0]
            shares = pending @ np.linalg.pinv(cone)
            settled = np.abs(np.maximum(shares, 0.0) @ cone - pending).max(axis=1) < _ZERO
        else:
            direction = (share @ limit.margins[used] - pending[0]) / miss
            worst = int(np.argmin(limit.margins @ direction))
            if limit.margins[worst] @ direction < -_ZERO and worst not in used:
                used.append(worst)
                continue
            found.append(direction + min(miss / 10, 1e-4) * _unit(limit.inner))
            settled = pending @ found[-1] < 0
        pending = pending[1:][~settled[1:]]
    return found


def _far_out(evaluate: Callable[[Array], Array], eta: Array, way: Array, joint: bool) -> Array:
    """`evaluate` as far along `way` as it has a value. What keeps growing there is infinite."""
    out = evaluate(eta + 30 * way)
    for reach in (1e3,) if joint else (1e3, 1e18):  # differences of predictors would lose their digits
        further = evaluate(eta + reach * way)
        grows = np.abs(further) > 10 * np.abs(out) + 100
        out = np.where(np.isnan(further) | np.isinf(out), out, np.where(grows, further * np.inf, further))
    return out


def at_limit(
    optimum: Optimum, rows: RegressionLikelihood, evaluate: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """`evaluate(eta)` in the limit, with NaN where that depends on the path; and the rows that run away."""
    limit, eta = optimum.limit, rows.predictors(optimum.theta)
    assert limit is not None
    slots, designs = rows.model.slots, dense_designs(rows)
    joint = slots > 1 and optimum.likelihood.model.margins is not None
    differences = [a - b for a, b in combinations(designs, 2)] if joint else []
    moves = _product(np.stack([*designs, *differences]), limit.null)

    def towards(direction: Array) -> Array:
        speed = _product(moves, direction[:, None])[..., 0]
        slowest = np.where(speed != 0, np.abs(speed), np.inf).min(axis=0)
        return _far_out(evaluate, eta, speed[:slots] / slowest if joint else np.sign(speed), joint)

    out = towards(limit.inner)
    for direction in _witnesses(limit, moves.reshape(-1, moves.shape[-1])):
        out = np.where(np.isclose(towards(direction), out, 1e-5, 1e-7), out, np.nan)
    return out, moves.any(axis=(0, 2))


def estimable(optimum: Optimum, designs: Array) -> Array:
    """Which rows of `dense_designs` do not depend on which aliased column was dropped."""
    return np.all([optimum.estimable(design) for design in designs], axis=0)
