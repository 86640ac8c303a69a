"""`jc.conditional_logit`: a logit model with an intercept for each set, which is conditioned out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.objective import Objective
from jaxcat.engine.strata import StratifiedLikelihood
from jaxcat.errors import AliasedWarning, listed
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.parameters import Parameters
from jaxcat.fitting.regression.pipeline import read_rows
from jaxcat.fitting.setup import frozen_penalty, split_call, user_start
from jaxcat.fitting.smooths import with_smooths
from jaxcat.fitting.to_jax.model import JaxModel, estimates_of, refuse, verified, with_penalty
from jaxcat.frames.design import Design
from jaxcat.frames.patterns import first_rows, row_patterns
from jaxcat.frames.response import Response
from jaxcat.frames.rows import Rows
from jaxcat.frames.weights import Weighting
from jaxcat.inference import delta
from jaxcat.inference.prediction import new_columns, wald_interval, warn_undetermined
from jaxcat.inference.results import critical_value
from jaxcat.links import LINKS
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.precision import callers_precision, float64
from jaxcat.solve.estimation import Problem
from jaxcat.solve.separated_sets import estimate_in_sets
from jaxcat.solve.smoothness import smoothed
from jaxcat.special.symmetric import log_esf

if TYPE_CHECKING:
    import pandas as pd

_MOST_PLACES = 10**7  # in the table of sets of `to_jax`, unless the rows fill a tenth of them


def _numbered(labels: Array) -> np.ndarray:
    return row_patterns([np.asarray(labels)], len(labels))


def _matrix(design: Design) -> Array:
    return np.ascontiguousarray(design.without_intercept().dense())


def _ranks(sets: Array, values: Array) -> tuple[Array, Array]:
    """Each row's rank in its set, from zero for the greatest of `values`; and the row that has that."""
    order, sizes = np.lexsort((-values, sets)), np.bincount(sets)
    starts = np.cumsum(sizes) - sizes
    return np.argsort(order) - starts[sets], order[starts][sets]


def _predictors_by_set(params: Array, data: PyTree) -> tuple[Array, Array]:
    """Sets by places: the linear predictors, and which places have a row."""
    sets = jnp.asarray(data["sets"])
    eta = jnp.asarray(data["X"], float) @ jnp.asarray(params, float)
    eta += jnp.asarray(data.get("offset", 0.0), float)
    return jnp.where(sets >= 0, eta[sets], 0.0), sets >= 0


@callers_precision()
def _set_logliks(params: Array, data: PyTree) -> Array:
    """The conditional log-likelihood of each set."""
    eta, filled = _predictors_by_set(params, data)
    cases = (jnp.asarray(data["y"])[data["sets"]] == 1) & filled
    return jnp.where(cases, eta, 0.0).sum(axis=1) - jax.vmap(log_esf)(eta, filled, cases.sum(axis=1))


@callers_precision()
def _choice_probabilities(params: Array, data: PyTree) -> Array:
    """Each row's chance of being the one case of its set, and NaN for a row that is in no set."""
    (eta, filled), n = _predictors_by_set(params, data), len(data["X"])
    rows = jnp.where(filled, data["sets"], n)
    return jnp.full(n, jnp.nan, eta.dtype).at[rows].set(jax.nn.softmax(eta, where=filled), mode="drop")


@dataclass(eq=False, repr=False)
class ConditionalLogitFit(Fit):
    """A conditional logit model. The unit of `nobs`, of robust errors and of the bootstrap is a set."""

    _cases: Array = field(kw_only=True)
    _modelled: str | None = field(kw_only=True)
    _prepared: Any

    _limit_advice = (
        "Within the sets, the cases are separated from the controls. Other results are at their limits. "
        "For finite estimates use a penalty."
    )

    @property
    def _sets(self) -> np.ndarray:
        return self._unit_of_row

    def _vectors(self) -> dict[str, Array]:
        return {"the cases": self._cases, "the groups": self._sets}

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood: the saturated model picks each set's cases for certain."""
        return -2 * self.llf

    @property
    def uninformative_sets(self) -> list[Any]:
        """The labels of the sets that add nothing, since all their rows are cases or none is."""
        rows = first_rows(self._sets)[np.bincount(self._sets, self._cases) % np.bincount(self._sets) == 0]
        return self._prepared.labels("groups").take(rows).array().tolist()

    @cached_property
    def _chances(self) -> Array:
        return self._likelihood.chances(self._optimum.theta, self._cases)[0]

    @property
    def fittedvalues(self) -> "pd.Series":
        """Each row's chance of being a case, given the number of cases that its set has."""
        return self._prepared.rows.align(self._chances, name="fitted")

    def residuals(self, kind: str = "response") -> "pd.Series":
        """The response less `fittedvalues`.

        Parameters
        ----------
        kind : {"response", "pearson"}, default "response"
            "pearson" divides by the standard deviation of the response.

        Returns
        -------
        pandas.Series
            One residual for each row given, NaN in those that the fit left out.

        Examples
        --------
        >>> pairs = {"y": [1, 0, 0, 1], "x": [1, 0, 1, 0], "pair": [1, 1, 2, 2]}
        >>> conditional_logit("y ~ x", pairs, "pair").residuals().tolist()
        [0.5, -0.5, -0.5, 0.5]
        """
        if kind not in ("response", "pearson"):
            raise ValueError(f'kind must be "response" or "pearson", not {kind!r}.')
        gap, variance = self._cases - self._chances, self._chances * (1 - self._chances)
        gap = gap if kind == "response" else np.where(np.abs(gap) > 1e-14, gap / np.sqrt(variance), 0.0)
        return self._prepared.rows.align(gap, name=kind)

    def _new_rows(self, new: Any, groups: Any, offset: Any) -> tuple[Array, np.ndarray, Any, Rows]:
        """The design, the set and any offset of each complete row of `new`, and which rows those are."""
        given = new_columns(self._prepared, new, {"groups": groups, "offset": offset}, ["groups"])
        designs, columns, rows = self._prepared.encode(new, given)
        return _matrix(designs["mean"]), _numbered(columns["groups"]), columns.get("offset"), rows

    def _limiting_rows(self, x: Array, sets: Array, cases: int) -> tuple[Array, Array]:
        """With infinite or aliased estimates: the rows that have no chance, and those with no limit."""
        limit = self._optimum.limit
        if limit is not None and cases > 1:
            raise ValueError("With infinite estimates only cases=1 can be predicted. Fit with a penalty.")
        lead = np.zeros(len(x)) if limit is None else x @ (limit.null @ limit.inner)
        gaps = delta.linear(self, (), x - x[_ranks(sets, lead)[1]]).values
        unknown = np.bincount(sets, ~(gaps < np.inf)) > 0
        if unknown.any():
            what = f"Predictions for {unknown.sum():,} of the sets are"
            warn_undetermined(what, limit is None, limit is not None)
        return gaps == -np.inf, unknown[sets]

    def predict(
        self,
        new: Any = None,
        interval: bool = False,
        *,
        cases: int = 1,
        groups: Any = None,
        offset: Any = None,
        alpha: float = 0.05,
    ) -> Any:
        """The choice probabilities: each row's chance of being the case of its set.

        Parameters
        ----------
        new : frame or array, optional
            Rows in sets, which need not be those of the fit. By default the fit's own rows.
        interval : bool, default False
            Whether to add standard errors and confidence intervals.
        cases : int, default 1
            How many rows of each set are chosen. A set that has no more rows has all chosen.
        groups, offset : str or array, optional
            By default the columns of `new` that the fit took them from.
        alpha : float, default 0.05
            The intervals have the level `1 - alpha`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            One probability a row, or the columns `estimate`, `se`, `lower` and `upper`. A row with a missing
            value is NaN, and is no part of its set.

        Examples
        --------
        >>> pairs = {"y": [1, 0, 0, 1], "x": [1, 0, 1, 0], "pair": [1, 1, 2, 2], "n": [3, 3, 1, 1]}
        >>> fit = conditional_logit("y ~ x", pairs, "pair", weights="n")
        >>> fit.predict({"x": [1, 0, 0], "pair": [9, 9, 9]}).round(3).tolist()
        [0.6, 0.2, 0.2]
        """
        if interval not in (True, False):
            raise ValueError(f"interval must be True or False, not {interval!r}. Set the level with alpha=.")
        if not isinstance(cases, int | np.integer) or cases < 1:
            raise ValueError(f"cases is the number of rows chosen in each set, from 1 up, not {cases!r}.")
        x, sets, offset, rows = self._new_rows(new, groups, offset)
        ruled_out: Array = np.zeros(len(x), bool)
        unknown = ruled_out
        if len(x) and (self._optimum.limit is not None or self._optimum.aliased.any()):
            ruled_out, unknown = self._limiting_rows(x, sets, cases)
            offset = (0.0 if offset is None else offset) - 1e6 * ruled_out
        chosen = _ranks(sets, 1.0 - ruled_out)[0] < cases
        likelihood = StratifiedLikelihood.of(x, chosen, sets, offset)
        found = likelihood.chances(self._optimum.theta, chosen, self._root() if interval else None)
        values, errors = np.where(unknown, np.nan, found)
        if not interval:
            return rows.align(values)
        ends = wald_interval(values, critical_value(alpha, self._wald_df) * errors, (0, 1))
        return rows.align(np.column_stack([values, errors, *ends]), ["estimate", "se", "lower", "upper"])

    def _members(self, sets: np.ndarray, numbers: Array) -> np.ndarray:
        """Sets by places: the `numbers` of each set's rows, and then -1."""
        sizes = np.bincount(sets)
        shape = len(sizes), int(sizes.max(initial=1))
        if shape[0] * shape[1] > max(_MOST_PLACES, 10 * len(sets)):
            refuse(self, f"all {shape[0]:,} sets would be padded to the {shape[1]:,} rows of the largest")
        members = np.full(shape, -1)
        members[sets, _ranks(sets, np.zeros(len(sets)))[0]] = numbers
        return members

    def _to_jax(self) -> JaxModel:
        kept = np.flatnonzero(~self._optimum.aliased)

        @float64()
        def encode(new: Any, groups: Any = None, offset: Any = None) -> PyTree:
            x, sets, offset, rows = self._new_rows(new, groups, offset)
            if len(x) and self._optimum.aliased.any():
                x = np.where(self._limiting_rows(x, sets, 1)[1][:, None], np.nan, x)
            data = {"X": rows.align(x[:, kept]).to_numpy(), "sets": self._members(sets, rows.numbers)}
            return data if offset is None else data | {"offset": rows.align(offset).to_numpy()}

        found, offset = estimates_of(self), self._prepared.columns.get("offset")
        data = {
            "X": _matrix(self._prepared.designs["mean"])[:, kept],
            "y": self._cases.astype(float),
            "sets": self._members(self._sets, np.arange(len(self._sets))),
        }
        model = JaxModel(
            _set_logliks,
            found.params[kept],
            found.init[kept],
            data if offset is None else data | {"offset": offset},
            self._weights,
            _choice_probabilities,
            encode,
            [self._problem.names[int(j)] for j in kept],
        )
        model = verified(model, self, found.point[kept], found.value)
        return with_penalty(model, self, lambda params: jnp.zeros(len(found.point)).at[kept].set(params))

    def _draw(self, rng: np.random.Generator) -> StratifiedLikelihood:
        """The likelihood of cases that are drawn from the fit, as many in each set as it had."""
        if self._optimum.limit is not None or (self._frequencies % 1).any() or self._sampled:
            raise ValueError("Drawing cases needs finite estimates and whole-number frequency weights.")
        sets = np.repeat(np.arange(len(self._weights)), self._frequencies.astype(int))
        return self._likelihood.take(sets).reweighted(None).drawn(self._optimum.theta, rng)

    def _irregularities(self) -> list[tuple[str, type[Warning]]]:
        found, aliased = super()._irregularities(), self._optimum.aliased
        if aliased.any() and (constant := self._problem.objective.likelihood.gram().diagonal() == 0).any():  # type: ignore[attr-defined]
            message = (
                f"Constant within each set that has both cases and controls, and so shown as NaN: "
                f"{listed(np.array(self.names)[constant])}. Such a variable can enter through an interaction."
            )
            if (aliased & ~constant).any():
                others = listed(np.array(self.names)[aliased & ~constant])
                message += f" Left out as combinations of earlier columns within the sets: {others}."
            found = [(message if kind is AliasedWarning else text, kind) for text, kind in found]
        return found

    def _facts(self) -> list[tuple[str, Any]]:
        counts = [("Sets", self.nobs), ("Rows", len(self._sets)), ("Cases", int(self._cases.sum()))]
        return counts + super()._facts()[1:]

    def _row_notes(self) -> list[str]:
        if not (idle := self.uninformative_sets):
            return []
        return [f"Sets without information, as all their rows are cases or none is: {listed(idle, 5)}."]

    def _notes(self) -> list[str]:
        level = [] if self._modelled is None else [f"A case is a row with the response {self._modelled!r}."]
        return level + self._row_notes() + super()._notes()


def _cases(response: Response) -> tuple[Array, str | None]:
    """Which rows are cases, and the level that says so if it has a name."""
    if response.is_numeric and not response.declared and not response.is_matrix:
        y = response.numeric()
        if not (wrong := (y != 0) & (y != 1)).any():
            return y == 1, None
        raise ValueError(
            f"The response {response.name!r} has the value {y[wrong][0]:g}, but it must be 1 for a case or "
            "the chosen row and 0 for the others. Recode it."
        )
    codes, levels, _ = response.categories()
    if len(levels) != 2:
        raise ValueError(
            f"The response {response.name!r} has the levels {listed(levels)}, but it must tell cases from "
            "controls. For choices give each alternative a row, and mark the chosen one."
        )
    return codes == 1, str(levels[1])


def _set_weights(weights: Array | None, sets: np.ndarray, weighting: Weighting) -> Array | None:
    if weights is None:
        return None
    own = weights[first_rows(sets)]
    if count := len(np.unique(sets[own[sets] != weights])):
        raise ValueError(
            f"The weights vary within {count:,} of the sets, but they count whole sets. Give all rows of a "
            "set the same weight. For a row that stands for several, repeat it."
        )
    return weighting.checked(own)


@float64()
@recorded("conditional_logit")
def conditional_logit(
    formula: Any,
    data: Any = None,
    groups: Any = None,
    *,
    weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    penalty: Callable[[Array], Array] | None = None,
    start: Any = None,
    max_iter: int = 300,
) -> ConditionalLogitFit:
    """Fit a logit model within sets, by the exact likelihood given the number of cases in each.

    It serves matched case-control studies, panels with fixed effects, and discrete choice.

    Parameters
    ----------
    formula, data
        A formula and a frame, or a response `y` and a design `X`. The response is 1 for a case or the chosen
        row and 0 otherwise, or has two levels. There is no intercept.
    groups : str or array
        The set of each row. Rows may be in any order, and one with a missing label is left out.
    weights, sampling_weights : str or array, optional
        Frequencies, or a survey's weights, of whole sets. They must be the same in all rows of a set.
    offset : str or array, optional
        Added to the linear predictor.
    penalty : callable, optional
        A function of the vector of `params`, such as `jc.ridge(1.0)`.
    start : array or dict, optional
        Starting values, in order or by name.
    max_iter : int, default 300
        The most steps.

    Returns
    -------
    Fit
        With `fittedvalues`, `uninformative_sets`, and choice probabilities from `predict`.

    Examples
    --------
    >>> pairs = {"y": [1, 0, 0, 1], "x": [1, 0, 1, 0], "pair": [1, 1, 2, 2], "n": [30, 30, 10, 10]}
    >>> round(float(conditional_logit("y ~ x", pairs, "pair", weights="n").params["x"]), 4)  # log(30 / 10)
    1.0986
    """
    if groups is None:
        raise TypeError('conditional_logit needs the set of each row, as in groups="pair".')
    response, predictor, frame = split_call(formula, data)
    weighting = Weighting.of(weights, sampling_weights)
    prepared = read_rows(
        response, {"mean": predictor}, frame, weighting, {"offset": offset, "groups": groups}
    )
    design = prepared.designs["mean"].without_intercept()
    if not design.names:
        raise ValueError(
            "The model has no coefficient, since each set has its own intercept. Add a variable."
        )
    (cases, modelled), sets = _cases(prepared.response), _numbered(prepared.columns["groups"])
    likelihood = StratifiedLikelihood.of(
        _matrix(design),
        cases,
        sets,
        prepared.columns.get("offset"),
        _set_weights(prepared.weights, sets, weighting),
    )
    if not likelihood.classes:
        raise ValueError("No set has both a case and a control, so there is nothing to fit. Check groups=.")
    parameters = Parameters()
    parameters.add_coefficients(replace(design, constant=None), "mean")
    (theta, constraints), table = parameters.start(), parameters.table()
    theta = theta if start is None else user_start(start, theta, table)
    objective = Objective(likelihood, constraints, frozen_penalty(penalty, theta, lambda b: b, table))
    problem = Problem(objective, theta, table, max_iter=max_iter, link=LINKS["logit"])
    problem = smoothed(problem, estimate_in_sets)
    title = f"Conditional logit model of {prepared.response.name}"
    fit = with_smooths(ConditionalLogitFit, problem)(
        problem,
        estimate_in_sets(problem),
        title,
        prepared,
        _unit_of_row=sets,
        _cases=cases,
        _modelled=modelled,
    )
    fit = fit._design_based() if weighting.sampling else fit
    fit._announce()
    return fit
