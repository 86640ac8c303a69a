"""Row functions at rows whose predictors are infinite, or are not determined by the data at all."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.runtime.backend import Array
from jaxcat.solve.cones import exact_product, witnesses
from jaxcat.solve.estimation import Optimum


def dense_designs(rows: RegressionLikelihood) -> Array:
    """Slots by rows by parameters."""
    ones = np.ones(rows.n_rows)
    return np.stack([rows.spread(np.outer(unit, ones)) for unit in np.eye(rows.model.slots)])


def far_out(evaluate: Callable[[Array], Array], eta: Array, way: Array, joint: bool) -> Array:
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
    every = exact_product(np.stack([*designs, *differences]), limit.null)
    moves = np.where(limit.idle, 0.0, every)

    def towards(direction: Array, eta: Array = eta) -> Array:
        speed = exact_product(moves, direction[:, None])[..., 0]
        slowest = np.where(speed != 0, np.abs(speed), np.inf).min(axis=0)
        return far_out(evaluate, eta, speed[:slots] / slowest if joint else np.sign(speed), joint)

    out = towards(limit.inner)
    for direction in witnesses(limit.margins, limit.inner, moves.reshape(-1, moves.shape[-1])):
        out = np.where(np.isclose(towards(direction), out, 1e-5, 1e-7), out, np.nan)
    # A predictor that only idle directions move is finite but unknown, so the result must not depend on it.
    for slot, unknown in enumerate(np.asarray(every[:slots].any(axis=2) & ~moves[:slots].any(axis=2))):
        for value in (-3.0, 3.0) if unknown.any() else ():
            other = eta.copy()
            other[slot, unknown] = value
            out = np.where(np.isclose(towards(limit.inner, other), out, 1e-5, 1e-7), out, np.nan)
    return out, np.asarray(every.any(axis=(0, 2)))


def estimable(optimum: Optimum, designs: Array) -> Array:
    """Which rows of `dense_designs` do not depend on which aliased column was dropped."""
    return np.all([optimum.estimable(design) for design in designs], axis=0)
