"""A null hypothesis of a fit, in the one form that every test takes, however it was stated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.objective import Objective
from jaxcat.engine.parameters import Role
from jaxcat.errors import ConvergenceError, listed
from jaxcat.inference import submodels
from jaxcat.inference.boundaries import End, find_ends, implied_value, stand_ins
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import independent_rows
from jaxcat.inference.identification import Scores, lost_parameters, may_lose_parameters
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum


class IrregularError(ValueError):
    """The test does not hold for this hypothesis. `cause` says why, without the remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause[0].upper()}{cause[1:]}. {remedy}".strip())
        self.cause = cause


class Equations(NamedTuple):
    """`matrix @ theta = values`."""

    matrix: Array
    values: Array


class Lost(NamedTuple):
    """The positions of the parameters that a hypothesis leaves unidentified.

    The `idle` have no effect of their own in the null model; `theta` has values to hold them at. The
    `singular` have none to first order in the full model.
    """

    idle: frozenset[int] = frozenset()
    singular: frozenset[int] = frozenset()
    theta: Any = None


@dataclass(eq=False)
class Null:
    """The hypothesis `matrix @ theta = values`: independent rows over all parameters of `fit`.

    A value may be a bound, or infinite. `near` is a guess of the estimate under the hypothesis, in working
    coordinates, and `known_maximum` is its log-likelihood in the engine's terms, if a fit has given it.
    `known_identified` spares the check that all parameters keep their effect.
    """

    fit: Fitted
    matrix: Array
    values: Array
    near: Array | None = None
    known_maximum: float | None = None
    known_identified: bool = False

    def __post_init__(self) -> None:
        self.fit._need_no_selection("A test")

    @property
    def df(self) -> int:
        return len(self.matrix)

    @cached_property
    def ends(self) -> list[End]:
        """Where the hypothesis lies on the boundary of the parameter space."""
        return find_ends(self.fit, self.matrix, self.values)

    @cached_property
    def _finite(self) -> Equations:
        """The hypothesis with each of its `ends` replaced by a value in the range that gives that limit."""
        if not self.ends:
            return Equations(self.matrix, self.values)
        matrix, values = independent_rows(
            np.vstack([[end.form for end in self.ends], self.matrix]),
            np.append([end.bound for end in self.ends], self.values),
        )
        self.fit._check_data()
        values[: len(self.ends)] = stand_ins(self.fit, self.ends)
        return Equations(matrix, values)

    @cached_property
    def _declared_singular(self) -> dict[int, str]:
        """The link's shapes that the hypothesis puts where the link declares its information singular."""
        link, found = self.fit._problem.link, {}
        for name, value in link.singular.items() if link is not None else ():
            j = self.fit._parameters.shapes(Role.LINK_SHAPE)[name]
            form = submodels.units(self.fit, [j])[:, 0]
            if abs(implied_value(self.matrix, self.values, form) - value) < 1e-9:
                found[j] = f"{name} = {value:g}"
        return found

    @cached_property
    def _space(self) -> Objective:
        return submodels.restricted(self.fit, *self._finite)

    def _placed(self, w: Array) -> Array:
        """The point of the hypothesis that agrees with the working coordinates `w` where it can."""
        return self._space.working(self._space.free(w))

    @cached_property
    def _inner(self) -> Array:
        return self.fit._optimum.model.to_working(submodels.inner_point(self.fit, self.fit._optimum))

    def _holding(self, lost: Lost) -> Equations:
        """The equations, with the idle parameters held, so that the null model has a single maximum."""
        (matrix, values), idle = self._finite, sorted(lost.idle)
        if not idle:
            return self._finite
        return Equations(
            np.vstack([matrix, submodels.units(self.fit, idle).T]), np.append(values, lost.theta[idle])
        )

    def _lost_at(self, w: Array, usual: Scores) -> Lost | None:
        fit, model = self.fit, self.fit._optimum.model
        # The score of a shape at an end of its range, or at a declared singular point, is known to vanish.
        exempt = [*(end.form for end in self.ends), *submodels.units(fit, self._declared_singular).T]
        full = submodels.restricted(fit, np.array(exempt), np.zeros(len(exempt))) if exempt else model
        here = Scores(model, w)
        singular = lost_parameters(full, here, usual, bool(self.ends))
        # Where all parameters are identified, so are those of the null model. Curvature alone cannot tell.
        settled = singular == set() and model.likelihood.independent
        idle = set() if settled else lost_parameters(self._space, here, usual, bool(self.ends))
        if idle is None or singular is None:
            return None
        return Lost(frozenset(idle), frozenset(singular), self._space.theta(self._space.free(w)))

    @cached_property
    def lost(self) -> Lost:
        """What is unidentified throughout the hypothesis: at a first guess, and again at its maximum."""
        fit, model = self.fit, self.fit._optimum.model
        if not self.df or self.known_identified or not may_lose_parameters(fit):
            return Lost()
        fit._check_data()
        usual = Scores(model, self._inner)
        first = self._lost_at(self._placed(self._inner), usual)
        if first is not None and not first.idle and not first.singular:
            return first
        try:
            optimum = submodels.refit(fit, *self._holding(first or Lost()), self._start)
        except ConvergenceError:
            return first or Lost()
        second = self._lost_at(self._placed(model.to_working(submodels.inner_point(fit, optimum))), usual)
        if first is None or second is None:
            return first or second or Lost()
        return Lost(first.idle & second.idle, first.singular & second.singular, first.theta)

    @property
    def _start(self) -> Array | None:
        """Wald's approximation, the usual start, means nothing on the way to a limit."""
        return self._placed(self._inner) if self.near is None and self.ends else self.near

    @cached_property
    def optimum(self) -> Optimum:
        """The fit under the hypothesis, for its figures alone."""
        fit = self.fit
        if fit._optimum.bounds and self.df and self._is_estimate():
            return fit._optimum
        return submodels.refit(fit, *self._holding(self.lost), self._start)

    def _is_estimate(self) -> bool:
        return np.array_equal(self.fit._optimum.evaluate(self.matrix)[0], self.values)

    def whole_optimum(self) -> Optimum:
        """The fit under the hypothesis, with all columns of the design, as scores and draws need it."""
        return submodels.restricted_optimum(self.fit, *self._holding(self.lost), self._start)

    @property
    def maximum(self) -> float:
        """The supremum of the penalised log-likelihood under the hypothesis."""
        return self.optimum.value if self.known_maximum is None else self.known_maximum

    @property
    def identified(self) -> bool:
        return not self.lost.idle and not self.lost.singular

    @property
    def is_regular(self) -> bool:
        """Whether the ordinary theory holds, with the hypothesis inside the parameter space."""
        return self.identified and not self.ends and not self._declared_singular

    def _names(self, positions: frozenset[int]) -> str:
        return listed(self.fit._problem.names[j] for j in sorted(positions))

    def require_identified(self) -> None:
        """Refuse a hypothesis under which no statistic has a chi-square law."""
        if any(self.fit._parameters[j].penalised for j in np.flatnonzero(self.matrix.any(axis=0)).tolist()):
            raise IrregularError(
                "the hypothesis is about a smooth, whose smoothness was chosen by these rows, so the "
                "statistic has no chi-square law",
                "Use the fit's smooths or drop1, which test whole curves.",
            )
        if self.lost.idle:
            cause = f"{self._names(self.lost.idle)} has no effect of its own"
        elif self.lost.singular:
            cause = f"the information is singular: {self._names(self.lost.singular)} has no effect of its own"
            cause += " to first order"
        else:
            return
        raise IrregularError(
            f"under the hypothesis {cause}, so the statistic has no chi-square law",
            "Use jc.bootstrap_test, or compare fits by AIC.",
        )

    def require_regular(self, test: str) -> None:
        """Refuse that too, and what else only the likelihood ratio can test."""
        if not self.df:
            raise ValueError("The two fits are the same model, so there is nothing to test.")
        self.require_identified()
        if self.ends:
            which = self._names(frozenset(end.position for end in self.ends))
            cause = f"the hypothesis has {which} at the end of its range, where {test} does not hold"
            raise IrregularError(cause, "Use lr_test.")
        if self._declared_singular:
            where = listed(self._declared_singular.values())
            cause = f"the link's information is singular at {where}, where {test} does not hold"
            raise IrregularError(cause, "Use lr_test or link_test.")


def zero_null(fit: Fitted, matrix: Array, near: Array | None = None) -> Null:
    """The hypothesis `matrix @ theta = 0`."""
    return Null(fit, matrix, np.zeros(len(matrix)), near)


def null_model(fit: Fitted) -> Null:
    """The hypothesis that all slopes are zero."""
    return zero_null(fit, submodels.keeping(fit), fit._optimum.model.to_working(fit._problem.start))
