"""What an estimator can achieve and what it does: the Cramer-Rao bound, and Monte Carlo studies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.conditioning import is_regular
from jaxcat.engine.constraints import PytreeLayout, flatten
from jaxcat.engine.objective import Objective
from jaxcat.errors import listed
from jaxcat.fitting.binding import Hooks, bind, parameter_names, parameter_table
from jaxcat.fitting.members import Members
from jaxcat.fitting.setup import frozen_penalty
from jaxcat.fitting.traced import Loglik, traced_objective
from jaxcat.frames.trees import DataTree
from jaxcat.inference.refits import OK, Refits, Refitter, check_count, progress_bar
from jaxcat.inference.results import critical_value
from jaxcat.report.summary import Summary
from jaxcat.runtime.backend import HOST, Array, PyTree
from jaxcat.runtime.freeze import afresh, freeze
from jaxcat.runtime.precision import float64
from jaxcat.solve.estimation import Problem, check_information
from jaxcat.solve.firth import beyond_the_mean

if TYPE_CHECKING:
    import pandas as pd


def _flat(tree: PyTree) -> Array:
    return flatten(tree, jnp)[0]


def _inverse(information: Array) -> Array:
    """The inverse, or NaN where the information is singular or indefinite."""
    factor = HOST.cholesky(information)
    if not (np.isfinite(factor).all() and is_regular(information, factor)):
        return information * np.nan
    return HOST.cho_solve(factor, np.eye(len(factor)))


@float64()
def cramer_rao(
    loglik: Loglik,
    params: PyTree,
    data: PyTree = None,
    function: Callable[[PyTree], PyTree] | None = None,
    *,
    bias: Callable[[PyTree], PyTree] | None = None,
    weights: Any = None,
    information: str = "expected",
    **hooks: Any,
) -> "pd.DataFrame":
    """The Cramer-Rao bound `J I^-1 J'` on the covariance of an estimator.

    `I` is the information, and `J` the derivative of the estimator's expectation, which is its target plus
    its bias.

    Parameters
    ----------
    loglik : callable
        `loglik(params, data)`, as for `jc.fit`.
    params : pytree
        The true parameters.
    data : pytree, optional
        Rows like those that the estimator gets.
    function : callable, optional
        The target as a JAX function of `params`, by default the parameters themselves.
    bias : callable, optional
        The estimator's bias as a JAX function of `params`.
    weights : str or array, optional
        The frequency of each row.
    information : {"expected", "observed"}, default "expected"
        The kind of information.
    **hooks
        `jc.fit`'s `mean`, `support` or `simulate`, one of which the expected information needs. The last
        gives an estimate, from 256 draws a row.

    Returns
    -------
    DataFrame
        The least covariance.

    Examples
    --------
    >>> import jax.numpy as jnp, numpy as np, jaxcat as jc
    >>> bernoulli = lambda p, y: y * jnp.log(p) + (1 - y) * jnp.log1p(-p)
    >>> bound = jc.cramer_rao(bernoulli, 0.2, np.zeros(10), support=[0, 1])
    >>> round(float(bound.iloc[0, 0]), 6)  # p (1 - p) / n
    0.016
    """
    import pandas as pd

    check_information(information)
    theta, layout = flatten(params)
    names = parameter_names(layout)
    tree = DataTree(data, True)
    likelihood: Any = bind(loglik, theta, layout, tree, Hooks(**hooks))
    if weights is not None:
        likelihood = likelihood.reweighted(np.asarray(tree.weights(weights), float))
    if information == "expected" and (unknown := beyond_the_mean(likelihood, theta, names)):
        raise ValueError(
            f"The mean of the response does not give the expected information of {listed(unknown)}, "
            "whose score is not linear in the response. Declare support= or simulate= instead."
        )
    inverse = _inverse(likelihood.sweep(theta, 2, information == "expected").information)
    if np.isnan(inverse).any():
        raise ValueError(
            f"The information about {listed(names)} is singular or undefined here, so there is no bound. "
            "Check that the data identify each parameter, and that the values are inside the model."
        )
    target = function or (lambda params: params)
    if function is not None:
        found = flatten(freeze(lambda theta: target(layout.unravel(theta)), theta)(theta))[1]
        names = [name.replace("params", "function", 1) for name in parameter_names(found)]

    def expectation(theta: Array) -> Array:
        at = layout.unravel(theta)
        return _flat(target(at)) + (0.0 if bias is None else _flat(bias(at)))

    plain = function is None and bias is None
    slope = np.eye(len(theta)) if plain else np.asarray(jax.jacfwd(freeze(expectation, theta))(theta))
    return pd.DataFrame(slope @ inverse @ slope.T, names, names)


@dataclass(eq=False, repr=False)
class MonteCarlo(Members):
    """An estimator's results in simulated data sets. Its figures leave out those that failed.

    Attributes
    ----------
    truth : Series
        The true parameters.
    estimates, covered, scores : DataFrame
        For each data set: the estimates, whether each interval held the truth, and the score at the truth.
    information : DataFrame
        The mean observed information at the truth.
    """

    truth: "pd.Series"
    estimates: "pd.DataFrame"
    covered: "pd.DataFrame"
    scores: "pd.DataFrame"
    information: "pd.DataFrame"

    _consequence = (
        "They are left out, so bias, variance and coverage are those given that an estimate exists."
    )

    @property
    def _errors(self) -> "pd.DataFrame":
        return self.estimates[self.status == OK] - self.truth

    @property
    def bias(self) -> "pd.Series":
        """The mean of the estimates, less the truth."""
        return self._errors.mean()

    @property
    def variance(self) -> "pd.Series":
        """The variance of the estimates."""
        return self._errors.var()

    @property
    def mse(self) -> "pd.Series":
        """The mean squared error of the estimates."""
        return (self._errors**2).mean()

    @property
    def bound(self) -> "pd.Series":
        """The Cramer-Rao bound on the variance of an unbiased estimator."""
        return 0 * self.truth + _inverse(self.information.to_numpy()).diagonal()

    @property
    def efficiency(self) -> "pd.Series":
        """`bound / variance`, which a biased estimator can take above one."""
        return self.bound / self.variance

    @property
    def coverage(self) -> "pd.Series":
        """The share of the intervals that held the truth."""
        return self.covered[self.status == OK].mean()

    def to_frame(self) -> "pd.DataFrame":
        """Every figure, with the Monte Carlo standard errors of the bias and the coverage."""
        count, coverage = len(self._errors), self.coverage
        table = self.truth.to_frame("truth").assign(
            bias=self.bias,
            bias_se=np.sqrt(self.variance / count),
            variance=self.variance,
            mse=self.mse,
            bound=self.bound,
            efficiency=self.efficiency,
            coverage=coverage,
            coverage_se=np.sqrt(coverage * (1 - coverage) / count),
        )
        return table.rename_axis("term").reset_index()

    def summary(self) -> Summary:
        facts = [("Data sets", len(self.status)), ("Failed", self.n_failed)]
        table = self.to_frame().set_index("term").dropna(axis=1, how="all")
        return Summary("Monte Carlo study", facts, table, self._notes())


@dataclass(frozen=True, eq=False)
class _Simulation:
    """Data sets at the true `theta`. `position` is the response's in `tree`, or None if all is drawn."""

    loglik: Loglik
    theta: Array
    layout: PytreeLayout
    tree: DataTree
    position: int | None

    def data(self, drawn: PyTree, rows: tuple[Array, ...]) -> PyTree:
        if self.position is None:
            return drawn
        if jnp.shape(drawn) != (shape := rows[self.position].shape):
            raise ValueError(f"simulate returned shape {jnp.shape(drawn)}, but the response has {shape}.")
        y = drawn.astype(jnp.promote_types(drawn.dtype, rows[self.position].dtype))
        return self.tree.join((*rows[: self.position], y, *rows[self.position + 1 :]))

    def like_params(self, value: PyTree, source: str) -> Array:
        if (flat := _flat(value)).shape != self.theta.shape:
            raise ValueError(
                f"{source} gave {flat.size} numbers, but there are {self.theta.size} parameters."
            )
        return flat

    def bound(self, drawn: PyTree) -> Any:
        tree = DataTree(self.data(drawn, self.tree.rows), True)
        return bind(self.loglik, self.theta, self.layout, tree, Hooks())

    def binder(self, first: PyTree) -> Callable[[PyTree], Any]:
        """A quicker `bound` for draws like `first`, which swaps arrays and traces nothing."""
        template, leaves = self.bound(first), jax.tree.leaves(first)
        if template.regression is not None:
            y = template.data["y"]
            same = self.position is not None and np.array_equal(y, first)
            return (lambda drawn: template.with_response(drawn.astype(y.dtype))) if same else self.bound
        places = range(len(leaves)) if self.position is None else [self.position]
        if self.position is None and len(leaves) != len(template.rows):
            return self.bound

        def swapped(drawn: PyTree) -> Any:
            new = dict(zip(places, jax.tree.leaves(drawn), strict=True))
            rows = (new[j].astype(old.dtype) if j in new else old for j, old in enumerate(template.rows))
            return replace(template, rows=tuple(rows))

        return swapped


class _MaximumLikelihood:
    """The default estimator. A maximum on a boundary is an estimate, whose Wald interval covers nothing."""

    def __init__(self, simulation: _Simulation, first: PyTree, penalty: Any, n: int) -> None:
        theta, layout, self.bind = simulation.theta, simulation.layout, simulation.binder(first)
        objective = Objective(
            self.bind(first), layout.constraints, frozen_penalty(penalty, theta, layout.unravel)
        )
        problem = Problem(objective, theta, parameter_table(layout))
        self.refitter = Refitter(problem, objective, n, np.ones(len(theta), bool), True)

    def __call__(self, draws: list[PyTree]) -> Refits:
        return self.refitter.solve([self.bind(drawn) for drawn in draws], self.refitter.problem.start)


@float64()
def monte_carlo(
    loglik: Loglik,
    params: PyTree,
    data: PyTree,
    simulate: Callable[[Array, PyTree, PyTree], Array],
    n: int = 1000,
    *,
    estimator: Callable[[PyTree], PyTree] | None = None,
    interval: Callable[[PyTree], tuple[PyTree, PyTree]] | None = None,
    penalty: Callable[[PyTree], Array] | None = None,
    alpha: float = 0.05,
    response: str | int | None = None,
    seed: Any = None,
    progress: bool | None = None,
) -> MonteCarlo:
    """Estimate known parameters in simulated data sets, a batch at a time.

    Parameters
    ----------
    loglik : callable
        `loglik(params, data)`, as for `jc.fit`.
    params : pytree
        The true parameters, with any constraints.
    data : pytree or None
        The rows whose response is drawn anew, or None if `simulate` draws all the data.
    simulate : callable
        `simulate(key, params, data)` in JAX.
    n : int, default 1000
        The number of data sets.
    estimator : callable, optional
        `estimator(data)` in JAX, which returns a pytree like `params`. The default is maximum likelihood,
        started at the truth.
    interval : callable, optional
        `interval(data)` in JAX, which returns a pair of such pytrees. The default estimator has Wald's.
    penalty : callable, optional
        A function of the parameters that the default estimator subtracts.
    alpha : float, default 0.05
        Wald's intervals have the level `1 - alpha`.
    response : str or int, optional
        The key of the response in `data`, if that is neither "y" nor its only vector.
    seed : int, optional
        Repeats the draws.
    progress : bool, optional
        Whether to show a progress bar. By default one appears once a run has taken five seconds.

    Returns
    -------
    MonteCarlo

    Examples
    --------
    >>> import jax, numpy as np, jaxcat as jc
    >>> normal = lambda mean, y: -((y - mean) ** 2) / 2
    >>> draw = lambda key, mean, y: mean + jax.random.normal(key, y.shape)
    >>> study = jc.monte_carlo(normal, 1.0, np.zeros(25), draw, 100, estimator=lambda y: y.mean(), seed=1)
    >>> round(study.bound.item(), 6)  # 1 / 25
    0.04
    """
    import pandas as pd

    n, reach = check_count(n, "data sets"), critical_value(alpha)
    if estimator is not None and penalty is not None:
        raise ValueError("penalty= is for the default estimator. Apply it inside your own estimator instead.")
    (theta, layout), tree = flatten(params), DataTree(data, True)
    simulation = _Simulation(loglik, theta, layout, tree, None if data is None else tree.response(response))

    def one(key: Array, rows: tuple[Array, ...]) -> tuple[PyTree, dict[str, Array]]:
        drawn = afresh(simulate)(key, layout.unravel(jnp.asarray(theta)), tree.join(rows))
        sample = simulation.data(drawn, rows)
        sweep = traced_objective(loglik, params, sample)[0].sweep_working(jnp.asarray(theta))
        out = {"score": sweep.score, "information": sweep.information}
        if estimator is not None:
            out["estimate"] = simulation.like_params(afresh(estimator)(sample), "estimator")
        if interval is not None:
            lower, upper = (simulation.like_params(side, "interval") for side in afresh(interval)(sample))
            out["covered"] = (lower <= theta) & (theta <= upper)
        return drawn if estimator is None else None, out

    batch = jax.jit(lambda key, rows, at: jax.vmap(lambda j: one(jax.random.fold_in(key, j), rows))(at))
    key, rows = jax.random.key(np.random.default_rng(seed).integers(2**63)), jax.device_put(tree.rows)
    example = (
        jax.eval_shape(afresh(simulate), key, layout.unravel(theta), None) if data is None else tree.rows
    )
    cells = sum(leaf.size for leaf in jax.tree.leaves(example)) + theta.size**2
    size, parts, total, solve = int(np.clip((1 << 20) // cells, 1, min(n, 512))), [], 0.0, None
    with progress_bar(n, progress) as bar:
        for first in range(0, n, size):
            drawn, out = jax.device_get(batch(key, rows, np.arange(first, first + size)))
            out = {name: values[: n - first] for name, values in out.items()}
            if estimator is None:
                leaves, shape = jax.tree.flatten(drawn)
                draws = [jax.tree.unflatten(shape, each) for each in zip(*leaves, strict=True)][: n - first]
                solve = solve or _MaximumLikelihood(simulation, draws[0], penalty, n)
                estimates, se, _, _, status, _ = solve(draws)
                unknown = np.nan if solve.refitter.model.selects else 0.0  # a lasso has no intervals
                covered = (np.abs(estimates - theta) <= reach * se) + unknown
            else:
                estimates, covered = out["estimate"], np.full_like(out["estimate"], np.nan)
                status = np.where(np.isfinite(estimates).all(axis=1), OK, "estimate not finite")
            parts.append((estimates, status, 1.0 * out.get("covered", covered), out["score"]))
            total += out["information"].sum(axis=0)
            bar.update(len(status))
    estimates, status, covered, scores = map(np.concatenate, zip(*parts, strict=True))
    names = parameter_names(layout)
    result = MonteCarlo(
        pd.Series(status, name="status", dtype=object),
        pd.Series(theta, names),
        pd.DataFrame(estimates, columns=names),
        pd.DataFrame(covered, columns=names),
        pd.DataFrame(scores, columns=names),
        pd.DataFrame(total / n, names, names),
    )
    result._announce()
    return result
