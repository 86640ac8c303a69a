"""A formula's one large factor, eliminated as absorbed effects are, with the results of the dense solve.

Where the maximum is irregular in any other way than by infinite levels, the dense solve takes over.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.absorbed import Absorbed
from jaxcat.engine.design import Term
from jaxcat.engine.factors import Factors
from jaxcat.engine.information import check_width
from jaxcat.engine.objective import Objective
from jaxcat.engine.parameters import ParameterTable, Role
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import ConvergenceError
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import REPLAY
from jaxcat.solve.absorbed import estimate_absorbed
from jaxcat.solve.estimation import Optimum, Problem, estimate
from jaxcat.solve.profile import Profile
from jaxcat.solve.shapes import estimate_with_link

LARGE_FACTOR = 600
"""From this many coefficients on, a factor is eliminated."""
NEEDS_DENSE = (
    "This needs the information of all levels of the large factor as one matrix. Take the factor out of the "
    "formula, and name it in absorb=."
)


def _large_term(problem: Problem) -> Term | None:
    """The term with the most coefficients among those that have one for each level, if it is large."""
    rows = problem.objective.likelihood.regression
    if rows is None or rows.size < LARGE_FACTOR or rows.on_device:
        return None
    plain = [
        term
        for term in rows.terms
        if term.block.codes is not None and term.block.values is term.block.table is term.pick is None
    ]
    term = max(plain, key=lambda term: term.index.size, default=None)
    if term is None or term.index.size < LARGE_FACTOR:
        return None
    shared = any(np.isin(other.index, term.index).any() for other in rows.terms if other is not term)
    return None if shared else term


def constant_directions(rows: RegressionLikelihood, table: ParameterTable, loading: Any) -> np.ndarray | None:
    """The moves of the intercepts or thresholds that add one to each column of `loading`, or None."""
    found, intercepts = np.zeros((rows.size, len(loading))), table.positions(Role.INTERCEPT)
    for term in rows.terms:
        if term.loading == loading and term.pick is None:
            for positions in term.index[np.isin(term.index[:, 0], intercepts)]:
                found[positions, np.arange(len(loading))] = 1.0
                return found
    thresholds = table.positions(Role.THRESHOLD)
    if not thresholds or len(loading) > 1 or any(multiplier != -1 for _, multiplier in loading[0]):
        return None
    found[thresholds] = -1.0
    return found


@dataclass(frozen=True, eq=False)
class Split:
    """A `whole` problem, as the `term` of a large factor and a problem for the `rest` of the parameters.

    Those are at the positions `kept`. The first of the absorbed levels is the reference, if there is one.
    """

    whole: Problem
    term: Term
    kept: np.ndarray
    rest: Problem

    @classmethod
    def of(cls, problem: Problem, term: Term) -> "Split | None":
        rows: Any = problem.objective.likelihood
        kept = np.setdiff1d(np.arange(rows.size), term.index)
        moved = np.zeros(rows.size, int)
        moved[kept] = np.arange(len(kept))
        others = tuple(replace(other, index=moved[other.index]) for other in rows.terms if other is not term)
        shapes = tuple(moved[list(rows.shapes)].tolist())
        rest = replace(rows, terms=others, size=len(kept), shapes=shapes)
        table = ParameterTable(tuple(problem.parameters[j] for j in kept.tolist()))
        codes, levels, constants = np.asarray(term.block.codes), term.block.levels, None
        start, level = problem.start[kept], problem.start[term.index].mean(axis=0)
        if codes.max() == levels:
            if (constants := constant_directions(rest, table, term.loading)) is None:
                return None
            codes, levels = (codes + 1) % (levels + 1), levels + 1
            level = np.maximum(constants, 0.0).T @ start
        if not np.bincount(codes, minlength=levels).all():  # an empty cell of an interaction is aliased
            return None
        model = Absorbed(rest, Factors((codes,), (levels,), len(term.loading)), term.loading)
        if rest.offset is not None:
            level = level + np.linalg.pinv(model.matrix) @ rest.offset.mean(axis=0)
        objective = Objective(Profile(model, level, constants), problem.objective.constraints.subset(kept))
        changes: Any = {"barrier": None, "guarded": None, "unravel": None}
        return cls(
            problem,
            term,
            kept,
            replace(problem, objective=objective, start=start, parameters=table, **changes),
        )

    @property
    def profile(self) -> Profile:
        return self.rest.objective.likelihood  # type: ignore[return-value]

    @cached_property
    def embedding(self) -> Any:
        """The sparse matrix that takes the rest's parameters, and then the effects, to those of the whole."""
        from scipy.sparse import coo_array

        constants, factors, size = self.profile.constants, self.profile.model.factors, len(self.kept)
        effects = factors.terms(size, ())[0].index
        pieces: list[Any] = [(1.0, self.kept, np.arange(size))]
        pieces.append((1.0, self.term.index, effects[constants is not None :]))
        if constants is not None:
            at, column = np.nonzero(constants)
            pieces.append((constants[at, column], self.kept[at], effects[0, column]))
            pieces.append((-1.0, self.term.index, effects[0]))
        flat = [[np.ravel(each) for each in np.broadcast_arrays(*piece)] for piece in pieces]
        entries, *places = map(np.concatenate, zip(*flat, strict=True))
        return coo_array((entries, tuple(places)), (len(self.whole.start), size + factors.size)).tocsr()


class _LevelsLimit:
    """The `Limit` of infinite levels. Its cone comes from the dense solve, and only if it is needed."""

    simpler, constant = False, 0.0

    def __init__(self, problem: Problem, likelihood: RegressionLikelihood, perfect: Array) -> None:
        self._problem, self.likelihood, self.perfect = problem, likelihood, perfect

    @cached_property
    def _dense(self) -> Any:
        check_width(len(self._problem.start), NEEDS_DENSE)
        return estimate(self._problem).limit

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dense, name)


@dataclass(frozen=True, eq=False, kw_only=True)
class EliminatedOptimum(Optimum):
    """The maximum of the whole problem of a `split`, from that of its `rest`."""

    split: Split
    rest: Optimum

    def root_from(self, expected: bool) -> Array:
        from scipy.sparse import block_array, diags_array

        check_width(len(self.theta), NEEDS_DENSE)
        found = self.split.profile.elimination(self.rest.theta, expected)
        root = self.rest.root_from(expected)
        root = root if self.rest.objective.basis is None else self.rest.objective.basis.matrix @ root
        own = block_array([list(map(diags_array, row)) for row in found.information.first.roots])
        out = np.empty((len(self.theta), root.shape[1] + own.shape[1]))
        out[:, : root.shape[1]] = self.split.embedding @ np.vstack([root, -found.regression @ root])
        out[:, root.shape[1] :] = (self.split.embedding[:, len(root) :] @ own).toarray()
        return out


def _eliminated(split: Split) -> EliminatedOptimum | None:
    try:
        rest = estimate_absorbed(split.rest)
    except ConvergenceError:
        return None
    profile, problem = split.profile, split.whole
    separation, found = profile.separation, profile.elimination(rest.theta)
    # Each effect must be infinite or else have information. In a limit they may also depend on each other.
    informed = found.information.first.roots.any(axis=1).ravel() | (
        False if profile.held is None else profile.held
    )
    at_limit = profile.model.factors.take(separation.rows).totals(
        np.ones((len(split.term.loading), len(separation.rows)))
    )
    if rest.limit is not None or rest.aliased.any() or not (informed | (at_limit > 0)).all():
        return None
    if profile.held is not None and not profile.held.any():
        return None
    theta = split.embedding @ np.concatenate([rest.theta, profile.effects(rest.theta)])
    objective, limit = problem.objective, None
    if len(separation.rows):
        rows = replace(problem.objective.likelihood, offset=separation.model.rows.offset)  # type: ignore[type-var]
        perfect = np.zeros(profile.n_rows, bool)
        perfect[separation.rows] = ~found.derivatives[1:, separation.rows].any(axis=0)
        objective, limit = replace(objective, likelihood=rows), _LevelsLimit(problem, rows, perfect)  # type: ignore[arg-type]
    bounds = {int(split.kept[position]): bound for position, bound in rest.bounds.items()}
    return EliminatedOptimum(
        problem.objective,
        objective,
        rest.point,
        objective.free(theta),
        rest.expected,
        limit,  # type: ignore[arg-type]
        bounds,
        sweeps=rest.sweeps,
        split=split,
        rest=rest,
    )


def estimate_regression(problem: Problem) -> Optimum:
    """`estimate_with_link`, with absorbed effects or a large factor eliminated."""
    if isinstance(problem.objective.likelihood, Profile):
        return estimate_absorbed(problem)
    is_given = (replay := REPLAY.get()) is not None and replay.solve is not None
    if is_given or problem.objective.selects or (term := _large_term(problem)) is None:
        return estimate_with_link(problem)
    is_plain = problem.objective.penalty is None and problem.optimizer == "newton"
    split = Split.of(problem, term) if is_plain else None
    if split is not None and (found := _eliminated(split)) is not None:
        return found
    cause = "has aliased columns or infinite slopes" if split else "has a penalty or no intercept"
    check_width(term.block.width, f"The model {cause}, or did not converge. {NEEDS_DENSE}")
    return estimate_with_link(problem)
