"""The rows that absorbed effects send to a limit, as a level with only zero counts does.

The margins are those of `margins.py`, but as forms in a row's index (see `Absorbed`). A direction that lowers
none and raises some shows that the data are separated. The levels are first tried one by one. Any other such
direction is found from Newton's step, which comes to point along it, and is then verified on all rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from jaxcat.engine.absorbed import Absorbed, Elimination
from jaxcat.engine.conditioning import split_dependent
from jaxcat.engine.information import DenseInformation
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.runtime.backend import Array
from jaxcat.solve.existence import distances
from jaxcat.solve.margins import rising_margins

_FLAT = 1e-3  # a row may be on its way to a limit once its score is this share of a typical one
_NO_MOVE = 1e-7


class Move(NamedTuple):
    """A move of the parameters and of the effects."""

    theta: np.ndarray
    effects: np.ndarray


def joint_step(found: Elimination, free: Array) -> tuple[Move, float]:
    """Newton's step in the effects and the parameters in the mask `free`, and its decrement.

    A parameter stays where it is if the earlier ones determine it, or if the quadratic curves up in it.
    """
    step, decrement = np.zeros(len(free)), found.decrement
    if free.any():
        _, score, information, _ = found.sweep()
        at = np.flatnonzero(free & (information.diagonal() > 0))
        at = at[~split_dependent(information[np.ix_(at, at)], 1e-11)[0]]
        step[at] = DenseInformation.of(information[np.ix_(at, at)]).solve(score[at])
        decrement += float(step @ score)
    return Move(step, found.step - found.regression @ step), decrement


def _directions(depth: int) -> np.ndarray:
    """The ways in which one level can run away: in one of its effects, or in all alike."""
    return np.eye(depth) if depth == 1 else np.vstack([np.eye(depth), np.ones(depth)])


def _margins(rows: RegressionLikelihood, theta: Array, matrix: Array) -> np.ndarray:
    """The margins of `rows` in their index, as rows by margins by effects of a level."""
    forms = np.asarray(rising_margins(rows, theta) @ matrix)
    if forms.shape[2] > 1:
        return forms
    return np.stack([(forms > 1e-12).any(axis=1), -1.0 * (forms < -1e-12).any(axis=1)], axis=1)


def _ways(forms: np.ndarray, raised: np.ndarray) -> np.ndarray:
    """For each row, the move of its index that raises those margins by one and leaves the others alone."""
    if forms.shape[2] == 1:
        return (forms * raised[..., None]).sum(axis=1)
    kinds = np.column_stack([forms.reshape(len(forms), -1), raised])
    _, first, inverse = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    return np.einsum("nkm,nm->nk", np.linalg.pinv(forms[first]), raised[first]).round(12)[inverse.ravel()]


@dataclass(frozen=True, eq=False)
class Separation:
    """The `rows` of a model that are at a limit, with their margins `forms`, of which some are `raised`.

    `model` is `whole` with those margins at infinity. `signs` says which effects run away on their own, and
    `direction` is how the parameters have to move beside the effects, if they do.
    """

    whole: Absorbed
    model: Absorbed
    rows: np.ndarray
    forms: np.ndarray
    raised: np.ndarray
    signs: np.ndarray
    direction: np.ndarray

    @classmethod
    def none(cls, model: Absorbed) -> Self:
        forms, signs = np.zeros((0, 0, model.factors.depth)), np.zeros(model.factors.size)
        return cls(
            model, model, np.zeros(0, int), forms, np.zeros((0, 0), bool), signs, np.zeros(model.rows.size)
        )

    @property
    def ways(self) -> np.ndarray:
        """Where the index of each of the `rows` goes: rows by effects of a level."""
        return _ways(self.forms, self.raised) if len(self.rows) else self.forms.sum(axis=1)

    def derivatives(self, theta: Array, effects: Array, expected: bool = False) -> np.ndarray:
        """Those of the `model`, with exact zeros where a limit leaves only a trace."""
        found = self.model.derivatives(theta, effects, expected)
        if len(self.rows):
            own, weights = found[1:, self.rows], self.whole.rows.weights
            least = 1e-11 * (1.0 if weights is None else weights[self.rows])
            found[1:, self.rows] = np.where(np.abs(own) > least, own, 0.0)
        return found

    def holding(self, derivatives: Array) -> np.ndarray:
        """Unit weights, like `Absorbed.curvatures`, for all that the data determine of each row's index."""
        used = self.whole.curvatures(derivatives).any(axis=(0, 1))
        weights = np.eye(self.whole.factors.depth)[..., None] * used
        weights[..., self.rows] = _squares(self.forms, self.raised)
        return weights

    def _margins_of(self, rows: np.ndarray, at: Move) -> tuple[np.ndarray, np.ndarray]:
        """The margins of some `rows`, in order, and which of them are raised already."""
        forms = _margins(self.whole.given(at.effects, rows), at.theta, self.whole.matrix)
        raised = np.zeros(forms.shape[:2], bool)
        if (known := np.isin(rows, self.rows)).any():
            positions = np.searchsorted(self.rows, rows[known])
            forms[known], raised[known] = self.forms[positions], self.raised[positions]
        return forms, raised

    def _raising(self, rows: np.ndarray, forms: np.ndarray, raised: np.ndarray, at: Move) -> Self:
        """This separation, with the margins `raised` in some more `rows`."""
        chosen = raised.any(axis=1)
        rows, forms, raised = rows[chosen], forms[chosen], raised[chosen]
        if len(self.rows):
            rows, first = np.unique(np.concatenate([rows, self.rows]), return_index=True)
            forms = np.concatenate([forms, self.forms])[first]
            raised = np.concatenate([raised, self.raised])[first]
        whole, way = self.whole, _ways(forms, raised) @ self.whole.matrix.T
        done = np.full(len(rows), whole.slots == 1)
        shift = np.zeros((whole.rows.n_rows, way.shape[1]))
        shift[rows] = way * distances(whole.given(at.effects, rows), at.theta, way, done, None)[:, None]
        model = replace(whole, rows=whole.rows.shifted(shift))
        return replace(self, model=model, rows=rows, forms=forms, raised=raised)

    def with_infinite_levels(self, derivatives: Array, at: Move) -> Self | None:
        """This separation with the levels in which all rows gain in the same direction, if there are any."""
        factors, slopes = self.whole.factors, self.whole.slopes(derivatives)
        directions = _directions(factors.depth)
        pulls = np.sign(slopes if factors.depth == 1 else directions @ slopes)
        counts = None if pulls.all() else np.abs(pulls)
        suspect = np.zeros(pulls.shape[1], bool)
        for number, codes in enumerate(factors.codes):
            net = np.abs(factors.by_level(pulls, number))
            moving = np.bincount(codes) if counts is None else factors.by_level(counts, number)
            if (unanimous := ((net == moving) & (net > 0)).any(axis=0)).any():
                suspect |= unanimous[codes]
        if self.whole.rows.weights is not None:
            suspect &= self.whole.rows.weights != 0
        if not len(rows := np.flatnonzero(suspect)):
            return None
        (forms, before), part, signs = self._margins_of(rows, at), factors.take(rows), self.signs.copy()
        raised, others = before.copy(), factors.totals(np.abs(slopes) * ~suspect)
        for number, (own, outside) in enumerate(zip(*map(factors.split, (signs, others)), strict=True)):
            for direction in [*directions, *-directions]:
                moves = np.where(raised, 0.0, forms @ direction)
                rising, falling = part.by_level(np.stack([moves > 0, moves < 0]).sum(axis=2), number)
                free = (rising > 0) & (falling == 0) & ~outside.any(axis=0)
                raised |= (moves > 0) & free[part.codes[number], None]
                own[:, free] += direction[:, None]
        if (raised == before).all():
            return None
        return replace(self._raising(rows, forms, raised, at), signs=np.sign(signs))

    def overshot(self, derivatives: Array, moves: Array) -> np.ndarray:
        """The rows of whose score a Newton step, which `moves` their index, would take half or more.

        The scores that are left after the step balance. So if there is no such row, none is separated.
        """
        directions = _directions(len(moves))
        slopes = directions @ self.whole.slopes(derivatives)
        taken = directions @ np.einsum("ijn,jn->in", self.whole.curvatures(derivatives), moves)
        return (2 * taken * slopes > slopes * slopes).any(axis=0)

    def with_direction(self, derivatives: Array, at: Move, step: Move) -> Self | None:
        """This separation with the rows that a direction near Newton's `step` separates, if there is one."""
        model, moves = self.whole, self.whole.index(*step)
        if not len(rows := np.flatnonzero(self.overshot(derivatives, moves))):
            return None
        forms, before = self._margins_of(rows, at)
        if not (_one_sided(forms) & ~before).any():
            return None
        size = np.abs(_directions(len(moves)) @ model.slopes(derivatives))
        flat = ((size < _FLAT * max(size.mean(), _FLAT)) & (size > 0)).any(axis=0)
        rows = np.union1d(rows, np.flatnonzero(flat))
        forms, before = self._margins_of(rows, at)
        weights = self.holding(derivatives)
        for free in [np.zeros(len(at.theta), bool), *[model.in_index] * bool(step.theta.any())]:
            tried = Move(step.theta * free, step.effects)
            if (found := _verified(model, weights, rows, forms, before, tried, free)) is not None:
                raised, direction = found
                return replace(
                    self._raising(rows, forms, raised, at), direction=1e3 * self.direction + direction
                )
        return None


def _one_sided(forms: np.ndarray) -> np.ndarray:
    """The margins that are not held still by their opposites."""
    if forms.shape[2] > 1:
        return np.asarray(forms.any(axis=2))
    return (forms[..., 0] != 0) & (forms[:, ::-1, 0] == 0)


def _squares(forms: np.ndarray, raised: np.ndarray) -> np.ndarray:
    """The weights that hold the margins which are not `raised`."""
    return np.einsum("nmi,nmj,nm->ijn", forms, forms, ~raised)


def _verified(
    model: Absorbed,
    weights: np.ndarray,
    rows: np.ndarray,
    forms: np.ndarray,
    before: np.ndarray,
    step: Move,
    free: Array,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The margins of `rows` that a direction raises while it moves nothing else, and its parameters.

    The direction is `step`, less its regression on all that has to stay. Margins that it then fails to raise
    have to stay too. Those that were raised `before` may do anything.
    """
    moves, weights = model.index(*step), weights.copy()
    least = _NO_MOVE * np.abs(moves).max()
    rising = _one_sided(forms) & ~before & (np.einsum("nmk,kn->nm", forms, moves[:, rows]) > least)
    for _ in range(20):
        if not rising.any():
            break
        weights[..., rows] = _squares(forms, rising | before)
        back = joint_step(model.eliminate(model.least_squares(weights, moves), 1e-22), free)[0]
        step = Move(step.theta - back.theta, step.effects - back.effects)
        moves = model.index(*step)
        still = rising & (np.einsum("nmk,kn->nm", forms, moves[:, rows]) > 100 * least)
        if (still == rising).all() and np.abs(np.einsum("ijn,jn->in", weights, moves)).max() < least:
            return rising | before, step.theta / np.abs(moves).max()
        rising = still
    return None
