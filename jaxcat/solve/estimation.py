"""The eager solve: to an ordinary maximum, or else to the limit or the edge where the supremum lies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.conditioning import is_regular, split_dependent, well_conditioned
from jaxcat.engine.likelihood import Basis, Likelihood, along, has_design, natural
from jaxcat.engine.objective import Objective
from jaxcat.engine.parameters import ParameterTable
from jaxcat.engine.point import Point
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.links.link import Link
from jaxcat.runtime.backend import HOST, Array, PyTree
from jaxcat.runtime.chunks import float64, serial_blas
from jaxcat.solve.existence import Limit, find_limit, is_decisive
from jaxcat.solve.failures import failure
from jaxcat.solve.first_order import climb
from jaxcat.solve.maximise import first_point, maximise, run_newton, subsample
from jaxcat.solve.newton import Control, Result, Status

_CAUSE = 1e-7  # a decrement this small, with the information still changing, is cause to look for a limit


@dataclass(frozen=True, eq=False)
class Problem:
    """What to maximise and how. `objective` has no basis yet, and `start` is in the parameters.

    `barrier(likelihood, share)` is for a model whose maximum may lie on the edge of its domain. It returns
    the likelihood with a barrier of weight `share` against that edge. `unravel` shapes parameters for the
    user; None leaves them flat. `link` is the one whose shapes are among the `parameters`.
    """

    objective: Objective
    start: Array
    parameters: ParameterTable
    information: str = "observed"
    optimizer: Any = "newton"
    max_iter: int = 300
    barrier: Callable[[Any, float], Likelihood] | None = None
    unravel: Callable[[Array], PyTree] | None = None
    link: Link | None = None

    def __post_init__(self) -> None:
        check_information(self.information)
        check_optimizer(self.optimizer)

    @property
    def names(self) -> Sequence[str]:
        return self.parameters.names


def check_information(kind: str) -> None:
    if kind not in ("observed", "expected"):
        raise ValueError(f'information must be "observed" or "expected", not {kind!r}.')


def check_optimizer(optimizer: Any) -> None:
    if optimizer not in ("newton", "fisher") and not (
        hasattr(optimizer, "init") and hasattr(optimizer, "update")
    ):
        raise ValueError(
            'optimizer must be "newton", "fisher" or an optax optimiser such as optax.lbfgs(), '
            f"not {optimizer!r}."
        )


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where the supremum of `model` lies.

    `objective` is `model` itself, or its finite part where there is a `limit`, with the parameters in
    `bounds` held at theirs. `point` is its last sweep, and `z` is one step on from that. With `on_edge`,
    some row's mean is on the edge of its domain.
    """

    model: Objective
    objective: Objective
    point: Point
    z: Array
    expected: bool = False
    limit: Limit | None = None
    bounds: dict[int, float] = field(default_factory=dict)
    on_edge: bool = False
    sweeps: int = 0
    optimizer_steps: int = 0

    @cached_property
    def w(self) -> Array:
        with float64():
            return self.objective.working(self.z)

    @cached_property
    def theta(self) -> Array:
        """Finite parameters at which `likelihood` gives the fit. Aliased ones are zero."""
        return natural(self.objective.basis, self.w)

    @property
    def likelihood(self) -> Any:
        """The likelihood to take row-wise results from."""
        return self.model.likelihood if self.limit is None else self.limit.likelihood

    @property
    def value(self) -> float:
        """The supremum of the penalised log-likelihood."""
        gain = 0.0 if self.on_edge else self.point.decrement / 2
        return float(self.point.sweep.value + gain + (self.limit.constant if self.limit else 0.0))

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood there, without the penalty and without the constants that the rows omit."""
        if self.model.penalty is None:
            return self.value
        with float64():
            return float(self.likelihood.sweep(self.w, 0, False, self.model.basis).value)

    @property
    def pearson(self) -> float | None:
        """Pearson's statistic, if the last sweep has it and the step from there hardly changes it."""
        found = None if self.limit is not None or self.on_edge else self.point.sweep.pearson
        return float(found) if found is not None and self.point.decrement <= 1e-11 * found else None

    @property
    def rank(self) -> int:
        """The number of free parameters, infinite ones included."""
        return self.model.bounds.size

    @cached_property
    def aliased(self) -> Array:
        basis, size = self.model.basis, self.model.likelihood.size
        return np.zeros(size, bool) if basis is None else ~np.isin(np.arange(size), basis.own)

    def root_from(self, expected: bool) -> Array:
        """`R` with `R R'` the inverse of either information, in working coordinates.

        A penalty that only removes bias, and does not shrink, has no part in it.
        """
        objective, factor = self.objective, self.point.factor
        unbiasing = not getattr(objective.penalty, "shrinks", True)
        if expected == self.expected and not unbiasing and not objective.bounds.bounds and len(factor) < 32:
            # This is too little for BLAS to wake its threads, so the settings can be spared.
            return objective.tangents(self.z, HOST.lower_inverse(factor).T)
        with float64(), serial_blas():
            if unbiasing:
                bare = objective.likelihood.sweep(self.w, 2, expected, objective.basis)
                factor = HOST.cholesky(
                    along(objective.tangents(self.z, np.eye(len(self.z))), bare).information
                )
            elif expected != self.expected:
                factor = objective.examine(self.z, expected).factor
            return objective.tangents(self.z, HOST.lower_inverse(factor).T)

    @cached_property
    def working_root(self) -> Array:
        return self.root_from(self.expected)

    @cached_property
    def root(self) -> Array:
        """The same for the parameters. A variance `c' R R' c` from it keeps its digits for any design."""
        return natural(self.objective.basis, self.working_root)

    def evaluate(self, contrasts: Array) -> tuple[Array, Array]:
        """`contrasts @ theta` with its limits, and which of them have ordinary Wald inference.

        A contrast that the data do not determine is NaN.
        """
        values, regular = contrasts @ self.theta, np.full(len(contrasts), not self.on_edge)
        for position, bound in self.bounds.items():
            involved = contrasts[:, position] != 0
            values[involved] += contrasts[involved, position] * (bound - self.theta[position])
            regular &= ~involved
        if self.limit is not None:
            signs = self.limit.signs(contrasts)
            values[signs != 0] = signs[signs != 0] * np.inf
        return values, regular & np.isfinite(values)

    def estimable(self, contrasts: Array) -> Array:
        """Which rows of `contrasts @ theta` do not depend on which aliased column was dropped."""
        null = None if self.model.basis is None else self.model.basis.null
        if null is None:
            return np.ones(len(contrasts), bool)
        size = np.abs(contrasts) @ np.abs(null)
        length = self._column_lengths
        rounding = np.outer(
            np.abs(contrasts / length).max(axis=1), np.abs(null * length[:, None]).max(axis=0)
        )
        return (np.abs(contrasts @ null) <= 1e-7 * size + 1e-12 * rounding).all(axis=1)

    @cached_property
    def _column_lengths(self) -> Array:
        likelihood: Any = self.model.likelihood
        length = np.sqrt(likelihood.gram().diagonal()) if has_design(likelihood) else np.ones(likelihood.size)
        return np.where(length > 0, length, 1.0)


def with_basis(objective: Objective, sample: Objective | None, theta: Array) -> Objective:
    """The objective in coordinates that keep their digits, without its aliased columns."""
    keep = np.zeros(len(theta), bool)
    if objective.penalty is not None and objective.penalty.exact:  # a penalty identifies what it bends
        keep = objective.penalty.sweep(objective.likelihood, theta, None).information.diagonal() > 0
    for source in filter(None, (sample, objective)):
        basis = source.likelihood.conditioned(theta, objective.constraints.involved, keep)
        if basis is None or basis.null is None:  # only all rows can show that a column is aliased
            break
    return objective.rebased(basis)


def _first_attempt(
    problem: Problem, objective: Objective, w: Array, expected: bool
) -> tuple[Objective, Result, bool, int]:
    """The conditioned objective, the result, whether that holds expected information, and optax's steps."""
    own = problem.optimizer == "newton"
    sample = subsample(objective) if own else None
    point = first_point(objective, sample, objective.free(w))
    fresh = objective.basis is None and objective.subspace is None and np.isfinite(point.decrement)
    if fresh and not well_conditioned(point.sweep.information, point.factor):
        objective = with_basis(objective, sample, w)
        if objective.basis is not None:
            sample = sample and sample.rebased(objective.basis)
            point = (sample or objective).examine(objective.free(objective.to_working(w)))
    control, steps = Control(min(problem.max_iter, 30 if problem.barrier else 100), None, _CAUSE), 0
    if not own and np.isfinite(point.decrement):
        if problem.optimizer == "fisher":
            scoring = run_newton(objective, objective.examine(point.x, True), control, True)
            z, steps = scoring.point.x, scoring.evaluations
        else:
            z, steps = climb(problem.optimizer, objective, point.x)
        point = objective.examine(z)
    return objective, *maximise(objective, point, control, sample, expected), int(steps)


def _runaways(problem: Problem, objective: Objective, result: Result) -> dict[int, float]:
    """The bounded working coordinates that have run to a limit at which the model is still one."""
    z, bounds = result.point.x, objective.bounds
    if result.status not in (Status.DRIFTING, Status.SINGULAR, Status.STALLED) or not bounds.bounds:
        return {}
    free = np.arange(len(z)) if objective.subspace is None else objective.subspace.free
    origin, found = objective.free(objective.to_working(problem.start)), {}
    for j in np.flatnonzero(
        bounds.mask & (np.abs(z - origin) > 5) & ~np.isin(np.arange(len(z)), bounds.chained)
    ):
        limit = bounds.limit(int(j), z[j] > origin[j])
        further = objective.sweep(z + np.sign(z - origin) * np.eye(len(z))[j]).value
        is_shape = has_design(objective.likelihood) or getattr(
            objective.likelihood, "limits_are_models", False
        )
        if (np.isfinite(limit) or is_shape) and abs(further - result.point.sweep.value) < 1e-6:
            found[int(free[j])] = limit
    return found


def _is_blocked(objective: Objective, point: Point) -> bool:
    """Whether Newton's direction leads out of the domain."""
    return not np.isfinite(objective.examine(point.x + 10 * point.step).decrement)


def _follow_barrier(problem: Problem, objective: Objective, z: Array) -> tuple[Point, bool]:
    """The end of the interior-point path from `z`, and whether that is a maximum on the edge."""
    assert problem.barrier is not None
    ahead = early = z
    for share in 10.0 ** -np.arange(1, 12):
        eased = replace(objective, likelihood=problem.barrier(objective.likelihood, share))
        start = eased.examine(ahead)
        start = start if np.isfinite(start.decrement) else eased.examine(z)
        result = run_newton(eased, start, Control(100, share * 1e-3))
        # Near its end the path is straight in `share`, so the next point can be foreseen.
        z, ahead = result.point.x, result.point.x + (share < 0.05) * (result.point.x - z) / 10
        early = z if share > 5e-5 else early
    # A barrier holds back a drift too, but only at an edge does the path lead out of the domain.
    blocked = not np.isfinite(eased.sweep(2 * z - early).value)
    return objective.examine(z), blocked and bool(result.point.decrement < 1e-8)


def _falls_ahead(objective: Objective, point: Point) -> bool:
    """Whether a drift is only a long way into a tail, at the other end of which the likelihood falls."""
    value = point.sweep.value
    return not objective.sweep(point.x + 1e3 * point.step).value > value - 1e-4 * min(abs(value), 1.0)


def _with_flat_directions(model: Objective, objective: Objective, w: Array) -> Objective | None:
    """`model` with a coordinate for each direction that only rows far out in a tail inform, or None.

    Their information is lost in the rounding of the other rows', unless it is summed on its own.
    """
    if model.subspace is not None:
        return None
    information = objective.sweep_working(w).information
    size, movable = len(information), np.flatnonzero(~model.constraints.involved)
    weak, regression = split_dependent(information[np.ix_(movable, movable)], 1e-9)
    whole = regression.round()  # a contrast of levels must leave the other rows exactly alone
    regression = np.where(np.abs(regression - whole) < 1e-7, whole, regression)
    if not regression.any() or not np.isfinite(regression).all():
        return None
    old = model.basis or Basis.of(np.eye(size), np.arange(size), np.zeros(size, bool))
    matrix, mixed = old.matrix.copy(), old.mixed.copy()
    matrix[:, movable[weak]] -= matrix[:, movable] @ regression
    mixed[movable[weak]] = True
    return replace(model, basis=replace(Basis.of(matrix, old.own, mixed), null=old.null))


def _checked(objective: Objective, result: Result) -> Result:
    whitened = None if has_design(objective.likelihood) or objective.subspace else objective.basis
    if result.status == Status.CONVERGED and not is_regular(
        result.point.sweep.information, result.point.factor, whitened
    ):
        return result._replace(status=Status.SINGULAR)
    return result


def solve_from(problem: Problem, objective: Objective, w: Array, expected: bool, rebases: int = 2) -> Optimum:
    """Maximise `objective` from the working coordinates `w`. Call it under `float64`."""
    canonical = (
        isinstance(objective.likelihood, RegressionLikelihood) and objective.likelihood.model.canonical
    )
    model, result, has_expected, steps = _first_attempt(problem, objective, w, expected and not canonical)
    objective, limit, on_edge, sweeps = model, None, False, 0
    bounds: dict[int, float] = {}
    patient, eased, entry = False, False, None
    while True:
        result = _checked(objective, result)
        sweeps += int(result.evaluations)
        if result.status == Status.CONVERGED:
            break
        has_expected, z = False, result.point.x
        w, control = objective.working(z), Control(problem.max_iter, None, _CAUSE)
        if result.status == Status.BAD_START:
            raise failure(objective, result, problem.names, problem.unravel)
        if limit is None and (found := find_limit(objective, w)) is not None:
            limit, objective, w = found
        elif runaways := _runaways(problem, objective, result):
            bounds |= {int(j if model.basis is None else model.basis.own[j]): v for j, v in runaways.items()}
            objective = objective.restricted(np.eye(len(w))[list(runaways)], w[list(runaways)])
        elif problem.barrier is not None and not eased and _is_blocked(objective, result.point):
            # Newton may have jammed against the edge, so the path starts back inside.
            inside = objective.free(model.to_working(problem.start))
            entry = (z + inside) / 2 if np.isfinite(objective.sweep((z + inside) / 2).value) else z
            (point, reached), eased = _follow_barrier(problem, objective, entry), True
            result = run_newton(objective, point, Control(10, None, _CAUSE))
            if on_edge := reached and result.status != Status.CONVERGED:
                result = result._replace(point=point)
                break
            continue
        elif patient:
            decisive, drifting = is_decisive(objective), result.status == Status.DRIFTING
            finite = decisive and (not drifting or _falls_ahead(objective, result.point))
            if not (finite and drifting and sweeps < problem.max_iter):
                if decisive and rebases and (flat := _with_flat_directions(model, objective, w)):
                    return solve_from(problem, flat, flat.to_working(problem.start), expected, rebases - 1)
                raise failure(objective, result, problem.names, problem.unravel, finite)
            control = Control(problem.max_iter, finite=True)
        else:
            patient = True
            steps_flat = 3 * (result.status in (Status.DRIFTING, Status.SINGULAR))
            control = Control(problem.max_iter, finite=is_decisive(objective), flat=steps_flat)
        result = run_newton(objective, objective.examine(objective.free(w)), control)

    point = result.point
    z = point.x if on_edge else point.x + point.step
    # A limit's offsets belong to the observed categories, so it has no expectation over the others.
    expected = expected and not (limit and limit.likelihood.model.categories and not canonical)
    if expected and not has_expected and not canonical and not on_edge:
        point = objective.examine(z, True)
    return Optimum(model, objective, point, z, expected, limit, bounds, on_edge, sweeps, steps)


def estimate(problem: Problem) -> Optimum:
    """Maximise, or raise a `ConvergenceError` that names the parameters at fault."""
    with float64(), serial_blas():
        return solve_from(problem, problem.objective, problem.start, problem.information == "expected")
