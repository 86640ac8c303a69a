"""`jc.fit`: any `loglik(params, data)`, fitted eagerly in float64."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import flatten
from jaxcat.engine.likelihood import Likelihood
from jaxcat.engine.objective import Objective
from jaxcat.engine.plain import NEEDS_ROWS, Leaves, PlainLikelihood, row_wise
from jaxcat.errors import ConvergenceError, listed
from jaxcat.fitting.binding import Hooks, bind, parameter_table
from jaxcat.fitting.fit import Fit, MissingHookError
from jaxcat.fitting.setup import frozen_penalty
from jaxcat.fitting.sharded.parts import Held
from jaxcat.fitting.sharded.plain import fit_sharded
from jaxcat.fitting.sharded.solve import give_up, unsupported
from jaxcat.fitting.to_jax.model import JaxModel
from jaxcat.fitting.to_jax.plain import of_loglik
from jaxcat.frames.prepare import prepare
from jaxcat.frames.rows import Rows
from jaxcat.frames.shards import Shards
from jaxcat.frames.trees import DataTree
from jaxcat.frames.weights import Weighting, frequencies
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.closures import detached
from jaxcat.runtime.freeze import evaluate, evaluate_often, freeze
from jaxcat.runtime.precision import float64
from jaxcat.solve.estimation import Problem, estimate
from jaxcat.solve.first_order import on_pytree
from jaxcat.solve.firth import with_firth
from jaxcat.solve.implicit import Solution
from jaxcat.solve.newton import Status


class BadStartError(ConvergenceError, ValueError):
    """The log-likelihood cannot be evaluated at the starting values."""


@dataclass(eq=False, repr=False)
class PlainFit(Fit):
    """The fit of a user's own loglik. `rows` says which of the caller's rows are in use."""

    _hooks: Hooks = field(kw_only=True)
    _tree: DataTree = field(kw_only=True)
    _rows: Rows = field(kw_only=True)

    @property
    def nobs(self) -> float:
        return super().nobs if self._rows.total > 1 else self._tree.n_rows or 1

    @property
    def _rows_given(self) -> Rows:
        return self._rows

    def _vectors(self) -> dict[str, Array]:
        leaves = zip(self._tree.positions, self._tree.rows, strict=True)
        return {self._tree.labels[position]: leaf for position, leaf in leaves if leaf.ndim == 1}

    def _data(self) -> PyTree:
        self._check_data()
        return self._tree.join(
            [leaf.view() if isinstance(leaf, np.ndarray) else leaf for leaf in self._tree.rows]
        )

    def _mean(self, data: PyTree) -> Array:
        if self._hooks.mean is None:
            raise MissingHookError(
                "predict and residuals need the mean of the response. Pass mean= to jc.fit."
            )
        return np.array(evaluate(self._hooks.mean, self.estimate, data))

    @cached_property
    def _mean_is_row_wise(self) -> bool:
        tree, mean, unravel, theta = self._tree, self._hooks.mean, self._problem.unravel, self._optimum.theta

        def function(theta: Array, rows: Leaves) -> Array:
            return mean(unravel(theta), tree.join(rows))  # type: ignore[misc]

        return (
            not tree.rows
            or row_wise(function, freeze(function, theta, tree.rows), theta, tree.rows, 2) is not None
        )

    def _mean_of_new(self, new: DataTree) -> Array:
        """A mean that may look at all rows gets the new ones after the fit's, which must not change."""
        data = new.as_new_rows_of(self._tree)
        alone = self._mean(data)
        own = dict(zip((self._tree.keys[j] for j in self._tree.positions), self._tree.rows, strict=True))
        if not own.keys() & set(new.keys) or self._mean_is_row_wise:
            return alone
        if self._rows is None:
            raise ValueError(
                "mean= looks at all rows, so it needs those of the fit. Store the fit with its data."
            )

        def mean_with(rows: Callable[[Array, Array], Array]) -> Array:
            pairs = zip(new.keys, jax.tree.leaves(data), strict=True)
            return self._mean(
                jax.tree.unflatten(new.tree, [rows(own[k], x) if k in own else x for k, x in pairs])
            )

        before = mean_with(lambda old, _: old.view())
        both = mean_with(lambda old, x: np.concatenate([old, np.reshape(x, (-1, *old.shape[1:]))]))
        if before.shape[:1] != (self._tree.n_rows,):  # it is no value for each row
            return alone
        if not np.allclose(both[: len(before)], before, 1e-10, 0, equal_nan=True):
            raise ValueError(
                "mean= looks at all rows, and with the new ones it gives the fit's rows other values. "
                "Compute such a summary beforehand, and pass it in the data."
            )
        return both[len(before) :]

    def predict(self, new: PyTree = None) -> Array:
        """The mean of the response, from the hook `mean`.

        Parameters
        ----------
        new : pytree or frame, optional
            Data like the fit's, by default its own.

        Returns
        -------
        ndarray
        """
        tree = self._tree if new is None else DataTree(new, True, drops_rows=True)
        mean = self._mean(self._data()) if new is None else self._mean_of_new(tree)
        if not tree.filled or mean.shape[:1] != (tree.n_rows,):
            return mean
        response = self._tree.positions[self._tree.response(self._hooks.response)]
        unknown = tree.filled_rows(ignored=self._tree.keys[response])
        return np.where(unknown.reshape(-1, *[1] * (mean.ndim - 1)), np.nan, mean)

    def _to_jax(self) -> JaxModel:
        loglik = self._made_by and self._made_by.arguments.get("loglik")
        return of_loglik(self, loglik) if loglik else super()._to_jax()

    def _row_deviances(self) -> Array:
        if self._hooks.saturated is None:
            raise MissingHookError(
                "The deviance needs each row's largest log-likelihood. Pass saturated= to jc.fit."
            )
        best = np.broadcast_to(detached(self._hooks.saturated)(self._data()), self._rows.total)
        return 2 * (self._rows.take(best) - self._likelihood.row_values(self._optimum.theta))

    @property
    def deviance(self) -> float:
        """Twice the distance of the log-likelihood from that which the hook `saturated` gives."""
        return float(self._weights @ self._row_deviances())

    def residuals(self, kind: str = "response") -> Any:
        """The residual of each row given.

        Parameters
        ----------
        kind : {"response", "deviance"}, default "response"
            Both need the hook `mean`, and the second `saturated` too.

        Returns
        -------
        Series
        """
        if kind not in ("response", "deviance"):
            raise MissingHookError(
                f'A plain loglik has "response" and "deviance" residuals. For {kind!r} use a jc.Family.'
            )
        mean = self.predict()
        gap = self._rows.take(self._tree.rows[self._tree.response(self._hooks.response)] - mean)
        return self._rows.align(
            gap if kind == "response" else np.sign(gap) * np.sqrt(np.maximum(self._row_deviances(), 0))
        )

    def _draw(self, rng: np.random.Generator) -> Likelihood:
        """The likelihood of responses drawn from the fit, with each row repeated as often as its weight."""
        hooks, likelihood = self._hooks, self._likelihood
        if hooks.simulate is None and hooks.support is None:
            raise MissingHookError("Drawing responses needs simulate= or support=. Pass one to jc.fit.")
        if likelihood.weights is not None and not self._sampled:
            if (self._weights != np.rint(self._weights)).any():
                raise ValueError("Drawing responses needs whole frequency weights.")
            likelihood = likelihood.take(
                np.repeat(np.arange(likelihood.n_rows), self._weights.astype(int))
            ).reweighted(None)
        position, rows = self._tree.response(hooks.response), likelihood.rows

        def with_response(y: Array) -> Any:
            y = np.broadcast_to(np.asarray(y, rows[position].dtype), rows[position].shape)
            return replace(likelihood, rows=(*rows[:position], y, *rows[position + 1 :]))

        if hooks.simulate is not None:
            data = self._tree.join([jnp.asarray(leaf) for leaf in rows])
            return with_response(
                evaluate_often(hooks.simulate, jax.random.key(rng.integers(2**32)), self.estimate, data)
            )
        logs = np.array([with_response(y).row_values(self._optimum.theta) for y in hooks.support])
        return with_response(np.asarray(hooks.support)[np.argmax(logs + rng.gumbel(size=logs.shape), axis=0)])

    def _notes(self) -> list[str]:
        return super()._notes() + [f"Rows dropped for missing values: {self._rows.n_missing}."] * bool(
            self._rows.n_missing
        )


def _weighted(likelihood: Likelihood, weights: Any, tree: DataTree) -> tuple[Likelihood, Rows]:
    """The likelihood with its frequency weights, less the rows with masked values or without a weight."""
    index = tree.index if likelihood.n_rows == tree.n_rows else None
    if weights is None and not tree.filled:
        return likelihood, Rows(likelihood.n_rows, index=index)
    if not likelihood.independent:
        cause = f"The rows in which {listed(map(repr, tree.filled))} is masked cannot be left out."
        raise ValueError(f"{cause if weights is None else 'weights= cannot be used.'} {NEEDS_ROWS}")
    gaps = np.empty((likelihood.n_rows, 0))
    if tree.filled:
        gaps = np.where(tree.filled_rows(), np.nan, 0.0)
    checked = prepare(None, {"rows": gaps}, weights=tree.weights(weights))
    rows = replace(checked.rows, index=index)
    return (likelihood if rows.kept is None else likelihood.take(rows.kept)).reweighted(checked.weights), rows


def _returns_units(likelihood: Likelihood, tree: DataTree) -> bool:
    """Whether the loglik returns a value for each cluster, or has a solver that hides its rows."""
    if not isinstance(likelihood, PlainLikelihood) or likelihood.independent:
        return False
    if likelihood.n_rows == 1 or likelihood.has_expectation or tree.filled or tree.n_rows is None:
        return False
    return likelihood.n_rows < tree.n_rows or not likelihood.snapshot.modes.forward


def _by_units(
    likelihood: PlainLikelihood, theta: Array, weights: Any, tree: DataTree
) -> tuple[Likelihood, Rows]:
    """The likelihood whose units are the loglik's values, with a weight for each. All of the data stay."""
    count = likelihood.n_rows
    rows, units = Rows(count, index=tree.index if count == tree.n_rows else None), likelihood.by_values(theta)
    if weights is None:
        return units, rows
    by_row = count == tree.n_rows or isinstance(weights := Weighting.of(weights).given, str)
    given = np.array(tree.weights(weights) if by_row else weights, float)
    if given.shape != (count,) or not (np.isfinite(given) & (given >= 0)).all() or not given.any():
        raise ValueError(
            f"The loglik returns {count:,} values, so it needs as many weights, which are finite, not "
            "negative and not all zero."
        )
    return units.reweighted(given), rows


def _rescaled(likelihood: Likelihood, weighting: Weighting) -> Likelihood:
    return likelihood.reweighted(weighting.checked(likelihood.weights)) if weighting.sampling else likelihood


def _without_missing(
    likelihood: Likelihood, rows: Rows, tree: DataTree, theta: Array
) -> tuple[Likelihood, Rows]:
    """After a bad start: drop the rows that missing data explain, or else say what is wrong."""
    values = likelihood.row_values(theta)
    bad, missing = ~np.isfinite(values), np.zeros(likelihood.n_rows, bool)
    by_row = likelihood.independent and not (isinstance(likelihood, PlainLikelihood) and likelihood.of_values)
    for position, leaf in zip(tree.positions, tree.rows, strict=True) if by_row else ():
        entries = rows.take(leaf).reshape(len(bad), -1)
        missing |= np.isnan(entries).any(axis=1) & bad
        if (np.isinf(entries).any(axis=1) & bad).any():
            raise ValueError(
                f"{tree.labels[position]} has infinite values. Correct them, or leave those rows out."
            )
    if missing.any() and not missing.all() and (missing == bad).all():
        dropped = replace(rows, kept=rows.numbers[~missing], n_missing=rows.n_missing + int(missing.sum()))
        return likelihood.take(np.flatnonzero(~missing)), dropped
    bad = bad if missing.all() else bad & ~missing
    if bad.any():
        kind = "NaN" if np.isnan(values[bad]).any() else "infinite"
        raise BadStartError(
            f"The loglik is {kind} at the starting values, in rows {listed(rows.numbers[bad], 5)}. Start "
            "inside the model's domain, use jc.positive or jc.interval, and check the data.",
            Status.BAD_START,
        )
    raise BadStartError(
        "The loglik is finite at the starting values, but its derivatives or the penalty are not. "
        "Start elsewhere, and give the unused branch of a jnp.where a safe argument.",
        Status.BAD_START,
    )


def _held(
    bound: Callable[[DataTree], Likelihood],
    theta: Array,
    hooks: Hooks,
    title: str,
    arrays: Any,
    index: Any = None,
) -> Held | None:
    """Some rows of a sharded call's data and weights, less those with missing values."""
    weights, tree = arrays[1], DataTree(arrays[0], True, drops_rows=True)
    if weights is not None and not np.any(np.asarray(tree.weights(weights))):
        return None
    likelihood, tree.index = bound(tree), index
    rows = Rows(likelihood.n_rows)
    if likelihood.independent:
        likelihood, rows = _weighted(likelihood, weights, tree)
        if not np.isfinite(likelihood.sweep(theta).value):
            likelihood, rows = _without_missing(likelihood, rows, tree, theta)
    fit_of = partial(
        PlainFit, _title=title, _guard=tree.check_unchanged, _hooks=hooks, _tree=tree, _rows=rows
    )
    return Held(likelihood, rows, fit_of)


@float64()
@recorded("fit", copied=("weights", "sampling_weights"), dropped=("data",))
def fit(
    loglik: Callable[[PyTree, PyTree], Array],
    init: PyTree,
    data: PyTree = None,
    weights: Any = None,
    penalty: Callable[[PyTree], Array] | None = None,
    optimizer: Any = "newton",
    *,
    sampling_weights: Any = None,
    information: str = "observed",
    firth: bool = False,
    mean: Callable[[PyTree, PyTree], Array] | None = None,
    support: Any = None,
    simulate: Callable[[Array, PyTree, PyTree], Array] | None = None,
    saturated: Callable[[PyTree], Array] | None = None,
    response: str | int | None = None,
    max_iter: int = 300,
) -> PlainFit:
    """Maximise any log-likelihood, in float64.

    Parameters
    ----------
    loglik : callable
        `loglik(params, data)` in JAX, which returns one log-likelihood for each row of `data`.
    init : pytree
        The starting values. `jc.positive` and the other constraints may wrap its leaves.
    data : pytree or frame, optional
        Arrays with their rows on the first axis. A frame arrives as a dict of columns. Masked values are
        missing, as NaN is, and pandas objects must share their index.
    weights : str or array, optional
        The frequency of each row, whole or not.
    penalty : callable, optional
        `penalty(params)` in JAX, which is subtracted.
    optimizer : {"newton", "fisher"} or optax optimiser, default "newton"
        How the maximum is sought.
    sampling_weights : str or array, optional
        A survey's weights. The errors are then design-based.
    information : {"observed", "expected"}, default "observed"
        Where the standard errors come from. The expected information needs `mean`, `support` or
        `simulate`.
    firth : bool, default False
        Whether to add the Jeffreys penalty, which keeps estimates finite under separation.
    mean : callable, optional
        `mean(params, data)`, the response's expectation. It also gives predictions and residuals.
    support : list, optional
        All values that the response can have.
    simulate : callable, optional
        `simulate(key, params, data)` in JAX, which draws the response.
    saturated : callable, optional
        `saturated(data)`, each row's largest log-likelihood. It gives the deviance.
    response : str or int, optional
        The key of the response in `data`, if that is neither "y" nor its only vector.
    max_iter : int, default 300
        The most steps.

    Returns
    -------
    PlainFit

    Examples
    --------
    >>> import jax.numpy as jnp, numpy as np, jaxcat as jc
    >>> result = jc.fit(lambda rate, y: y * jnp.log(rate) - rate, 1.0, np.array([2, 3, 7]))
    >>> round(float(result.estimate), 6)  # the mean
    4.0
    """
    hooks = Hooks(mean, support, simulate, saturated, response)
    weighting = Weighting.of(None if weights is None else frequencies(weights), sampling_weights)
    theta, layout = flatten(init.as_init() if isinstance(init, Solution) else init)
    if not len(theta) or not np.isfinite(theta).all():
        raise ValueError("init must hold a finite starting value for each parameter.")
    penalised = frozen_penalty(penalty, theta, layout.unravel)
    title = f"Maximum-likelihood fit of {getattr(loglik, '__name__', type(loglik).__name__).strip('<>')}"

    solver = on_pytree(optimizer, layout)

    def problem_of(likelihood: Likelihood) -> Problem:
        objective, table = Objective(likelihood, layout.constraints, penalised), parameter_table(layout)
        return Problem(objective, theta, table, information, solver, max_iter, None, layout.unravel)

    if shards := Shards.of([*jax.tree.leaves(data, lambda x: isinstance(x, list)), weighting.given]):
        read = partial(_held, partial(bind, loglik, theta, layout, hooks=hooks), theta, hooks, title)
        if cause := unsupported(optimizer, firth, weighting.sampling):
            give_up(shards, cause)
        elif sharded := fit_sharded(shards, (data, weighting.given), read, problem_of, title):
            return sharded
    tree = data if isinstance(data, DataTree) else DataTree(data, True, drops_rows=True)
    likelihood: Any = bind(loglik, theta, layout, tree, hooks)
    if _returns_units(likelihood, tree):
        likelihood, rows = _by_units(likelihood, theta, weighting.given, tree)
    else:
        likelihood, rows = _weighted(likelihood, weighting.given, tree)
    likelihood = _rescaled(likelihood, weighting)
    problem = problem_of(likelihood)
    if (information == "expected" or optimizer == "fisher") and not likelihood.has_expectation:
        likelihood.sweep(theta, 2, True)  # raises, with the reason
    problem = with_firth(problem) if firth else problem
    for _ in range(2):
        try:
            optimum = estimate(problem)
            break
        except ConvergenceError as error:
            if error.status != Status.BAD_START:
                raise
        likelihood, rows = _without_missing(likelihood, rows, tree, theta)
        likelihood = _rescaled(likelihood, weighting)
        problem = replace(problem, objective=replace(problem.objective, likelihood=likelihood))
    result = PlainFit(
        problem, optimum, title, _guard=tree.check_unchanged, _hooks=hooks, _tree=tree, _rows=rows
    )
    result = result._design_based() if weighting.sampling else result
    result._announce()
    return result
