"""Decide whether a regression has a finite maximum, and find its limit if it has none.

Each row's likelihood rises in some linear forms of its predictors, its *margins*: the predictor for a
success, minus the predictor for a failure or a zero count, and both at once for a row with a finite
optimum of its own. There is no finite maximum exactly if some direction lowers no margin and raises one,
which is a linear program. In the limit the raised margins are infinite, and the others fix the rest.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcat.engine.conditioning import split_pivoted
from jaxcat.engine.likelihood import natural
from jaxcat.engine.objective import Objective
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import Derivatives
from jaxcat.runtime.backend import Array
from jaxcat.solve.cones import exact_product, inner_direction, raisable, unit_rows, witnesses

_FEW = 20_000  # up to this many margins, the program considers every one


@dataclass(frozen=True, eq=False)
class Limit:
    """The cone of directions in which the likelihood reaches its supremum.

    They are `null @ d` for `margins @ d > 0`, and `null @ inner` is one of them. `likelihood` has the
    raised margins at infinity, so its rows give the limits of fitted values and residuals. `perfect`
    marks the rows that have no finite margin left, and `constant` is their log-likelihood.
    """

    null: Array
    margins: Array
    inner: Array
    likelihood: RegressionLikelihood
    perfect: Array
    constant: float

    def signs(self, contrasts: Array) -> Array:
        """Where each row of `contrasts @ theta` goes: 0 if it stays finite, 1 or -1, or NaN if either."""
        moves = unit_rows(exact_product(contrasts, self.null))
        signs = np.sign(exact_product(moves, self.inner))
        is_open = (signs == 0) & moves.any(axis=1)
        for direction in witnesses(self.margins, self.inner, moves):
            is_open |= signs * (moves @ direction) < 0
        return np.where(is_open, np.nan, signs)


def _shifted(likelihood: RegressionLikelihood, shift: Array) -> RegressionLikelihood:
    return replace(
        likelihood, offset=shift if likelihood.offset is None else np.asarray(likelihood.offset) + shift
    )


def _probe(likelihood: RegressionLikelihood, theta: Array) -> Array:
    """Margins along the slots, found by trying whether each row's likelihood keeps rising that way."""
    slots, derivatives = likelihood.model.slots, Derivatives(likelihood.model, 2)
    eta, here = likelihood.predictors(theta), likelihood.map_rows(derivatives, theta)
    forms = np.zeros((likelihood.n_rows, 2 * slots, slots))
    for slot in range(slots):
        for side, sign in enumerate((1.0, -1.0)):
            rises = sign * here[1 + slot] >= 0
            for reach in (3.0, 30.0, 500.0):
                shift = sign * np.outer(np.abs(eta[slot]) + reach, np.eye(slots)[slot])
                there = _shifted(likelihood, shift).map_rows(derivatives, theta)
                falls = (there[0] < here[0] - 1e-10) | (sign * there[1 + slot] < 0)
                rises &= ~falls & (np.isfinite(there[0]) | (reach > 3))  # far out, a user's link may overflow
            # Where the likelihood falls on one side, the margin forbids going there.
            forms[~rises, 2 * slot + side, slot] = -sign
    return forms


def _open_margins(likelihood: RegressionLikelihood, theta: Array, forms: Array) -> Array:
    """The margins that may be raised. On large data, those that the iterations have already made flat."""
    present = forms.any(axis=2)
    opposed = np.zeros_like(present)
    for j in range(forms.shape[1]):
        opposed |= (forms == -forms[:, j : j + 1]).all(axis=2)
    if present.sum() <= _FEW:
        return present & ~opposed
    slopes = likelihood.map_rows(Derivatives(likelihood.model, 2), theta)[1 : 1 + likelihood.model.slots]
    # The slope in each margin alone: the score is a positive combination of a row's margins.
    along = np.einsum(
        "nms,sn->nm", np.linalg.pinv(forms).swapaxes(1, 2) if likelihood.model.margins else forms, slopes
    )
    return present & ~opposed & (np.abs(along) < 1e-3)


def _null_space(objective: Objective, forms: Array, scale: Array) -> tuple[Array, Array]:
    """The directions in the working coordinates that move none of `forms`, and a coordinate for each."""
    likelihood: Any = objective.likelihood
    gram = likelihood.products(
        np.zeros(1), np.einsum("nms,nmt->nst", forms, forms), objective.basis
    ).information
    space = objective.subspace
    directions, free = (
        (np.eye(len(gram)), np.arange(len(gram))) if space is None else (space.directions, space.free)
    )
    movable = (scale @ np.abs(directions) > 0) & ~objective.bounds.involved
    directions, free = directions[:, movable], free[movable]
    gram = directions.T @ gram @ directions
    real = gram.diagonal() > 1e-14 * (scale @ np.abs(directions)) ** 2
    dependent, regression = split_pivoted(gram * real * real[:, None], 1e-11)
    null = directions[:, dependent] - directions @ regression
    size = np.abs(null) * scale[:, None]
    return np.where(size > 1e-9 * size.max(axis=0, initial=0), null, 0.0) / size.max(axis=0, initial=0), free[
        dependent
    ]


def _margins_along(likelihood: RegressionLikelihood, forms: Array, chosen: Array, directions: Array) -> Array:
    """How the `chosen` margins move along each direction, with exact zeros where they do not."""
    rows = np.flatnonzero(chosen.any(axis=1))
    part, moves = replace(likelihood.take(rows), offset=None), []
    for direction in directions.T:
        moves.append(np.einsum("nms,sn->nm", forms[rows], part.predictors(direction))[chosen[rows]])
    margins = np.column_stack(moves)
    return np.where(np.abs(margins) > 1e-9 / np.sqrt(likelihood.n_rows), margins, 0.0)


def _at_infinity(
    likelihood: RegressionLikelihood, theta: Array, forms: Array, raised: Array, perfect: Array
) -> Any:
    """The likelihood with each raised margin as far out as the row function can be evaluated."""
    rows = np.flatnonzero(raised.any(axis=1))
    way = np.einsum("nsm,nm->ns", np.linalg.pinv(forms[rows]), raised[rows]).round(12)
    part, far = likelihood.take(rows), np.full(len(rows), 30.0)
    # Joint margins are differences of predictors, which would lose their digits far out.
    for reach in (1e3,) if likelihood.model.margins else (1e3, 1e18):
        out = _shifted(part, reach * way).map_rows(Derivatives(likelihood.model, 2), theta)
        far[np.isfinite(np.where(perfect[rows], out[0], out.sum(axis=0)))] = reach
    shift = np.zeros((likelihood.n_rows, likelihood.model.slots))
    shift[rows] = far[:, None] * way
    return _shifted(likelihood, shift)


def is_decisive(objective: Objective) -> bool:
    """Whether a maximum is finite if `find_limit` finds none. Mixtures and shapes drift in other ways."""
    likelihood = objective.likelihood
    if not isinstance(likelihood, RegressionLikelihood) or objective.penalty is not None or likelihood.shapes:
        return False
    return likelihood.model.slots == 1 or likelihood.model.categories is not None


def find_limit(objective: Objective, w: Array) -> tuple[Limit, Objective, Array] | None:
    """The limit, the objective of its finite part and a start for that; None if the maximum is finite."""
    likelihood, theta = objective.likelihood, natural(objective.basis, w)
    if not isinstance(likelihood, RegressionLikelihood) or objective.penalty is not None:
        return None
    weights = np.ones(likelihood.n_rows) if likelihood.weights is None else np.asarray(likelihood.weights)
    hook = likelihood.model.margins
    forms = (_probe(likelihood, theta) if hook is None else hook(likelihood.data)) * (weights != 0)[
        :, None, None
    ]
    candidates = _open_margins(likelihood, theta, forms)
    if not candidates.any():
        return None
    scale = np.sqrt(likelihood.gram(objective.basis).diagonal())
    null, _ = _null_space(objective, forms * ~candidates[..., None], scale)
    if not null.size:
        return None
    raised = np.zeros_like(candidates)
    raised[candidates] = raisable(
        _margins_along(likelihood, forms, candidates, natural(objective.basis, null))
    )
    null, dropped = _null_space(objective, forms * ~raised[..., None], scale)
    if not raised.any() or not null.size:
        return None

    margins = np.unique(
        unit_rows(_margins_along(likelihood, forms, raised, natural(objective.basis, null))), axis=0
    )
    perfect = raised.any(axis=1) & (raised == forms.any(axis=2)).all(axis=1)
    w = w - null @ np.linalg.solve(null[dropped], w[dropped])
    theta = natural(objective.basis, w)
    limiting = _at_infinity(likelihood, theta, forms, raised, perfect)
    constant = float(limiting.row_values(theta)[perfect] @ weights[perfect])
    directions = null if objective.basis is None else exact_product(objective.basis.matrix, null)
    limit = Limit(directions, margins, inner_direction(margins), limiting, perfect, constant)
    finite = replace(objective, likelihood=limiting.reweighted(weights * ~perfect))
    return limit, finite.restricted(np.eye(len(w))[dropped], np.zeros(len(dropped))), w
