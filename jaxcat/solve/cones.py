"""Cones of directions `d` with `margins @ d >= 0`: what they can raise, and which signs they leave open."""

import numpy as np

from jaxcat.runtime.backend import Array

_ZERO = 1e-8  # on margins and directions of unit length


def _best_direction(gain: Array, margins: Array) -> Array:
    """The `d` in the unit cube with `margins @ d >= 0` that maximises `gain @ d`.

    Few constraints bind, so they are added only as they are violated.
    """
    from scipy.optimize import linprog

    used = np.arange(min(len(margins), 500))
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    while True:
        result = linprog(-gain, -margins[used], np.zeros(len(used)), bounds=(-1, 1), options=options)
        direction = np.zeros(len(gain)) if result.x is None else result.x
        slack = margins @ direction
        slack[used] = 0.0
        if slack.min() > -1e-10:
            return direction
        used = np.union1d(used, np.argsort(slack)[:200])


def unit_rows(rows: Array) -> Array:
    length = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(length > 0, length, 1.0)


def exact_product(a: Array, b: Array) -> Array:
    """`a @ b`, with exact zeros where the terms cancel."""
    product = a @ b
    return np.where(np.abs(product) > 1e-9 * (np.abs(a) @ np.abs(b)), product, 0.0)


def raisable(margins: Array) -> Array:
    """The largest set of margins that one direction raises while it lowers none."""
    distinct, inverse = np.unique(unit_rows(margins).round(13), axis=0, return_inverse=True)
    raised = np.zeros(len(distinct), bool)
    while not raised.all():
        # Margins that are raised already can be raised as far as need be, so they no longer constrain.
        rest = distinct[~raised]
        found = rest @ _best_direction(rest.mean(axis=0), rest) > _ZERO
        if not found.any():
            break
        raised[np.flatnonzero(~raised)[found]] = True
    return raised[inverse.ravel()]


def inner_direction(margins: Array) -> Array:
    """A direction that raises all `margins`, and the least of them as far as can be."""
    lifted = np.column_stack([margins, -np.ones(len(margins))])
    return _best_direction(np.eye(lifted.shape[1])[-1], lifted)[:-1]


def witnesses(margins: Array, inner: Array, moves: Array) -> list[Array]:
    """Directions in the cone that, with `inner`, give each of `moves` every sign it can have.

    A move keeps its sign exactly if it is a positive combination of margins, and otherwise its residual from
    the nearest such combination is a direction that opposes it. Either answer settles many moves at once.
    """
    from scipy.optimize import nnls

    moves = unit_rows(moves[moves.any(axis=1)])
    slope = moves @ inner
    pending = np.vstack([moves[slope > -_ZERO], -moves[slope < _ZERO]])
    used, found = [0], []
    while len(pending):
        share, miss = nnls(margins[used].T, pending[0])
        if miss < _ZERO:
            cone = margins[used][share > 0]
            shares = pending @ np.linalg.pinv(cone)
            settled = np.abs(np.maximum(shares, 0.0) @ cone - pending).max(axis=1) < _ZERO
        else:
            direction = (share @ margins[used] - pending[0]) / miss
            slack = margins @ direction
            slack[used] = 0.0
            if slack.min() < -_ZERO:  # few margins bind, so they are added only as they are violated
                used += [j for j in np.argsort(slack)[:200] if slack[j] < -_ZERO]
                continue
            found.append(direction + min(miss / 10, 1e-4) * unit_rows(inner))
            settled = pending @ found[-1] < 0
        pending = pending[1:][~settled[1:]]
    return found
