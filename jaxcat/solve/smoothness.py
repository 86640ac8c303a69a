"""The smoothness of a model's smooth terms, chosen as the variances of random effects are.

The penalised coefficients of each curve are independent normal effects with one standard deviation. These
deviations maximise Laplace's approximation to the likelihood with all coefficients integrated out, which is
REML. Shapes and the variances of other random effects stay at their maximum under the penalty.

Each evaluation is an ordinary penalised fit, so the likelihood may be of any kind. A standard deviation is
`unit * sinh(t)`. So zero is an ordinary maximum in `t`, while large values move on a log scale.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.information import DenseInformation
from jaxcat.engine.likelihood import natural
from jaxcat.engine.parameters import Role
from jaxcat.engine.point import Point, Sweep, examine
from jaxcat.engine.smoothing import Smoothing
from jaxcat.errors import ConvergenceError, listed
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import REPLAY
from jaxcat.solve.estimation import Optimum, Problem
from jaxcat.solve.newton import Control, Status, newton

Estimator = Callable[[Problem], Optimum]

_ZERO, _NEGLIGIBLE, _LARGEST = 1e-7, 1e-3, 30.0  # values of t, whose square is about the edf of a slight bend
_PULL = 1e-7  # towards a straight line, which settles a curve that the data say nothing about
_STEP = 1e-3  # in standard errors, for how the information follows the estimates
_SHORT = 0.5  # a step in t over which the information changes little
_DONE, _ENOUGH = 1e-9, 1e-5  # Newton decrements
_ORIGIN = 1.0  # is added to t, since Newton judges a step by the distance from zero too


class Scaled(NamedTuple):
    """A penalised log-likelihood at its best `dispersion`, which has `df` degrees of freedom."""

    value: float
    dispersion: float = 1.0
    df: float = np.inf


Scaler = Callable[[Optimum, int], Scaled]
"""Given a maximum, and how many of its coefficients are integrated out with no penalty."""


def _unscaled(optimum: Optimum, unpenalised: int) -> Scaled:
    return Scaled(optimum.value)


def _own(optimum: Optimum) -> np.ndarray:
    """The parameter that each working coordinate stands for."""
    basis = optimum.objective.basis
    return np.arange(len(optimum.w)) if basis is None else np.asarray(basis.own)


class _Criterion:
    """The criterion as a function of `t`. `members` is curves by parameters, and marks the penalised ones."""

    def __init__(self, problem: Problem, estimate: Estimator, scale: Scaler) -> None:
        table = problem.parameters
        self.problem, self.estimate, self.scale = problem, estimate, scale
        self.other: Any = problem.objective.penalty
        self.names = list(table.curves)
        self.members = np.array(
            [[row.penalised and row.curve == name for row in table.rows] for name in self.names], float
        )
        self.coefficients = table.positions(Role.SLOPE, Role.INTERCEPT, Role.THRESHOLD)
        self.first = self.latest = estimate(self.penalised(np.ones(len(self.names))))
        # A curve's unit is the error of its smoothest bend, and it starts with half of its bends free.
        informed = np.zeros(len(table))
        informed[_own(self.latest)] = np.abs(self._information(self.latest, self.latest.z).diagonal())
        bends = [np.maximum(informed[own > 0], 1e-100) for own in self.members]
        self.units = np.array([each.max() ** -0.5 for each in bends])
        self.start = np.arcsinh([np.sqrt(each.max() / np.median(each)) for each in bends]).clip(max=8.0)

    def penalised(self, precisions: Array, straight: tuple[str, ...] = ()) -> Problem:
        penalty = Smoothing(precisions @ self.members, self.other, straight)
        return replace(self.problem, objective=replace(self.problem.objective, penalty=penalty))

    def precisions(self, t: Array) -> np.ndarray:
        return (self.units * np.sinh(t)) ** -2.0

    def _information(self, optimum: Optimum, z: Array) -> Array:
        """That of all but the smoothing penalty, in working coordinates."""
        objective = replace(optimum.objective, penalty=self.other)
        return objective.sweep_working(objective.working(z)).information

    def _maximum(self, precisions: Array) -> Optimum:
        """The penalised fit, from the latest. So near a start is better than any from a subsample."""
        start, at = np.array(self.latest.theta), list(self.latest.bounds)
        start[at] = self.problem.start[at]
        rows = max(self.problem.objective.likelihood.n_rows, self.problem.least_sample)
        self.latest = self.estimate(replace(self.penalised(precisions), start=start, least_sample=rows))
        return self.latest

    def _in_log_precisions(self, precisions: Array) -> Sweep:
        """The criterion's sweep. Its information leaves out most of how the rows' weights move."""
        optimum = self._maximum(precisions)
        own, space = _own(optimum), optimum.objective.subspace
        free = np.arange(len(own)) if space is None else space.free
        integrated = free[np.isin(own[free], self.coefficients)]
        block, members = np.ix_(integrated, integrated), self.members[:, own[integrated]]
        unpenalised = optimum.rank - np.isin(own, self.coefficients, invert=True).sum() - members.sum()
        value, dispersion, df = self.scale(optimum, int(unpenalised))

        information = self._information(optimum, optimum.z)[block]
        posterior = DenseInformation.of(information + np.diag(precisions @ members))
        covariance = posterior.covariance()
        shares = covariance @ information
        edf = members @ shares.diagonal()
        value += (members.sum(axis=1) @ np.log(precisions) - posterior.logdet()) / 2

        # Each curve's penalty pulls on the estimates, which move by `-root @ pull` with its log precision.
        theta, free_root = optimum.theta, optimum.point.information.root()
        root = natural(optimum.objective.basis, optimum.objective.tangents(optimum.z, free_root))
        forces = precisions[:, None] * self.members * theta
        roughness, pulls = forces @ theta / dispersion, forces @ root
        drifts, bends = np.zeros((2, len(pulls)))
        for j, pull in enumerate(pulls):
            if (length := np.linalg.norm(pull)) > 0:
                step = _STEP * np.sqrt(dispersion) / length
                moved = self._information(optimum, optimum.z - step * free_root @ pull)[block]
                drifts[j] = (covariance * (moved - information)).sum() / step
                # The move grows with the precision where that is small, and fades where it is large.
                bends[j] = 1 - 2 * precisions[j] * self.members[j] @ (root @ pull / length) ** 2

        curvature = np.diag(edf + roughness + bends * drifts) - members @ (shares * shares.T) @ members.T
        curvature -= 2 * pulls @ pulls.T / dispersion + np.outer(roughness, roughness) / df
        return Sweep(value, (edf - roughness - drifts) / 2, curvature / 2)

    def sweep(self, x: Array) -> Sweep:
        t, size = x - _ORIGIN, len(x)
        t = np.copysign(np.maximum(np.abs(t), _ZERO), t)
        try:
            found = self._in_log_precisions(self.precisions(t)) if (np.abs(t) < _LARGEST).all() else None
        except ConvergenceError:
            found = None
        if found is None:
            return Sweep(np.float64(np.nan), np.full(size, np.nan), np.full((size, size), np.nan))
        first, second = -2 / np.tanh(t), 2 / np.sinh(t) ** 2
        return Sweep(
            np.float64(found.value - _PULL * t @ t / 2),
            found.score * first - _PULL * t,
            found.information * np.outer(first, first) + np.diag(_PULL - found.score * second),
        )


class _Secant:
    """A sweep whose information is corrected by the changes of its score, with Powell's symmetric update."""

    def __init__(self, sweep: Callable[[Array], Sweep], size: int) -> None:
        self.sweep, self.correction = sweep, np.zeros((size, size))
        self.before: tuple[Array, Sweep] | None = None

    def __call__(self, x: Array) -> Sweep:
        if not np.isfinite((found := self.sweep(x)).value):
            return found
        (origin, earlier), self.before = self.before or (x, found), (x, found)
        step = x - origin
        if np.abs(step).max() > _SHORT:
            self.correction = 0 * self.correction
        elif np.abs(step).max() > _NEGLIGIBLE:
            information = (earlier.information + found.information) / 2 + self.correction
            missing, along = earlier.score - found.score - information @ step, step / (step @ step)
            half = np.outer(missing - (missing @ step) / 2 * along, along)
            self.correction = self.correction + half + half.T
        return found._replace(information=found.information + self.correction)


def _maximum(criterion: _Criterion) -> Point:
    """With few rows the criterion may rise without end towards rough curves, so a second start is smooth."""
    for start in (criterion.start, np.full_like(criterion.start, 0.5)):
        x, sweep = start + _ORIGIN, _Secant(criterion.sweep, len(start))
        criterion.latest = criterion.first
        point = newton(sweep, examine(x, sweep(x)), Control(60, _DONE, False), np.ones(len(x), bool)).point
        if point.decrement < _ENOUGH:
            return point
    raise ConvergenceError(
        f"No best smoothness was found for {listed(criterion.names)}. A curve may fit the rows exactly or "
        "separate them, or take a mean to the edge of its range. Lower k=, or write ns(x, df=4) for a "
        "spline of fixed degrees of freedom.",
        Status.STALLED,
        criterion.latest.theta,
    )


def smoothed(problem: Problem, estimate: Estimator, scale: Scaler | None = None) -> Problem:
    """`problem` under the best penalty for its smooth terms, if it has any.

    `estimate` is its usual route to a maximum. A model whose likelihood is at unit dispersion has a `scale`.
    """
    if not problem.parameters.curves or ((replay := REPLAY.get()) is not None and replay.solve is not None):
        return problem
    if problem.objective.selects or problem.objective.has_jeffreys:
        raise ValueError(
            f"{'A lasso' if problem.objective.selects else 'firth=True'} does not go with smooth terms. Use "
            "penalty=jc.ridge(...), or write ns(x, df=4) for a spline of fixed degrees of freedom."
        )
    plain = replace(problem, information="observed", optimizer="newton")
    with np.errstate(all="ignore"):
        criterion = _Criterion(plain, estimate, scale or _unscaled)
        point = _maximum(criterion)
    t = np.abs(point.x + point.step * (point.decrement < _DONE) - _ORIGIN)
    straight = tuple(name for name, size in zip(criterion.names, t, strict=True) if size < _NEGLIGIBLE)
    chosen = criterion.penalised(criterion.precisions(np.where(t < _NEGLIGIBLE, _ZERO, t)), straight)
    return replace(problem, objective=chosen.objective)
