"""From coded responses to the maximum of a Rasch likelihood: limits, a start, and checked quadrature."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from jaxcat.engine.constraints import Constraints, positive
from jaxcat.engine.objective import Objective
from jaxcat.engine.parameters import Parameter, ParameterTable, Role
from jaxcat.errors import ConvergenceError
from jaxcat.fitting.parameters import Parameters
from jaxcat.fitting.setup import user_start
from jaxcat.models import rasch
from jaxcat.models.items import linkage as linking
from jaxcat.models.items import quadrature as rasch_quadrature
from jaxcat.models.items.likelihood import MISSING, PersonLikelihood, RaschModel
from jaxcat.models.items.persons import Calibration
from jaxcat.models.items.quadrature import COARSE, Quadrature, on_panels
from jaxcat.runtime.backend import Array, ArrayLike
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.row_functions import static
from jaxcat.solve.estimation import Optimum, Problem, estimate

_BUILT, _ACCEPTED = 1e-9, 3e-8  # the quadrature's relative error in one person's likelihood
_UNRESOLVED = (
    "The integral over the abilities cannot be resolved. Either their spread is running to infinity, as when "
    "the responses form a perfect scale, or the ability density is improper or has a pole. Fix sigma=, or "
    "choose another density."
)


class Solved(NamedTuple):
    problem: Problem
    optimum: Optimum
    linkage: linking.Linkage


def calibration(model: RaschModel, theta: Array, limit: ArrayLike = 0.0) -> Calibration:
    params = model.params(theta)
    return Calibration(model.link, params["difficulty"] + limit, np.array(list(params["link"].values())))


def _density_row(
    ability: Callable[..., Array], names: tuple[str, ...], z: Array, shape: Array, _: Any
) -> Any:
    return ability(z[0], **dict(zip(names, shape, strict=True)))


def _log_masses(model: RaschModel, theta: Array, rule: Quadrature) -> Array:
    """The log of the ability density times the weights, not normalised."""
    row = static(_density_row, model.ability, model.ability_shapes)
    shape = np.array(list(model.params(theta)["ability"].values()))
    values = run_rows(row, rule.nodes[None], shape, {}, None, SMALL_CHUNK)[0]
    if not np.isfinite(np.fmax.reduce(values)):
        raise ValueError("ability must be a log-density that is finite near zero, on a scale of about one.")
    return np.where(np.isnan(values), -np.inf, values) + rule.log_weights


def prior(model: RaschModel, theta: Array, rule: Quadrature) -> tuple[Array, Array]:
    """`rasch.ability_grid` on the host, where a new number of nodes compiles nothing."""
    masses = _log_masses(model, theta, rule)
    return rasch.centred(np, model.params(theta)["sigma"], rule.nodes, masses - logsumexp(masses))


def resolved(model: RaschModel, theta: Array, codes: Array, edges: Array, tolerance: float = _BUILT) -> Array:
    """`edges`, refined for persons from the whole range of scores and for the density alone."""
    items, sigma = calibration(model, theta), model.params(theta)["sigma"]
    answered = (codes != MISSING).sum(axis=1)
    order = np.argsort(((codes == 1).sum(axis=1) + 0.5) / (answered + 1))
    chosen = np.append(order[np.linspace(0, len(order) - 1, 200).astype(int)], np.argsort(answered)[-20:])
    probes = np.vstack([codes[np.unique(chosen)], np.full_like(codes[:1], MISSING)])

    def terms(rule: Quadrature) -> Array:
        return items.log_likelihoods(probes, sigma * rule.nodes + shift) + _log_masses(model, theta, rule)

    for _ in range(2):  # the second pass has the density's mean right
        rule = on_panels(edges)
        shift = prior(model, theta, rule)[0][0] - sigma * rule.nodes[0]
        if (refined := rasch_quadrature.refine(edges, terms, tolerance)) is None:
            raise ConvergenceError(_UNRESOLVED, None, theta)
        edges = refined
    return edges


def _integrated(
    problem_for: Callable[[RaschModel, Array], Problem], model: RaschModel, start: Array, codes: Array
) -> tuple[Problem, Optimum]:
    """Maximise, and again with more nodes until they suffice at the maximum."""
    edges: Array = COARSE
    for _ in range(8):
        edges = resolved(model, start, codes, edges)
        problem = problem_for(replace(model, rule=on_panels(edges)), start)
        try:
            optimum = estimate(problem)
        except ConvergenceError as error:
            if len(resolved(model, error.last_iterate, codes, edges, 1e-3)) == len(edges):
                raise
            raise ConvergenceError(_UNRESOLVED, error.status, error.last_iterate) from None
        if len(resolved(model, start := optimum.theta, codes, edges, _ACCEPTED)) == len(edges):
            return problem, optimum
    raise ConvergenceError(_UNRESOLVED, None, start)


def _paired_difficulties(pairs: Array, block: Array) -> Array:
    """Least squares on the log odds of solving just one of two items, which are free of the abilities."""
    same = block == block[:, None]
    weight = (same & (pairs + pairs.T > 0)) / (1 / (pairs + 0.5) + 1 / (pairs.T + 0.5))
    laplacian = np.diag(weight.sum(axis=1) + 1e-6) - weight + same
    return np.linalg.solve(laplacian, (weight * np.log((pairs.T + 0.5) / (pairs + 0.5))).sum(axis=1))


def _rough_spread(codes: Array, weights: Array | None, difficulty: Array) -> tuple[float, float]:
    """The abilities' mean and standard deviation on the logit scale, by Cohen's normal approximation."""
    answered = codes != MISSING
    count, score = answered.sum(axis=1), (codes == 1).sum(axis=1)
    centre, square = (np.einsum("ij,j->i", answered, difficulty**n) / np.maximum(count, 1) for n in (1, 2))
    stretch = 1 + (square - centre**2) / 2.9
    ability = centre + np.sqrt(stretch) * np.log((score + 0.5) / (count - score + 0.5))
    weights, noise = count * (1.0 if weights is None else weights), stretch * 4 / (count + 2)
    mean = np.average(ability, weights=weights)
    return mean, np.sqrt(max(np.average((ability - mean) ** 2 - noise, weights=weights), 0.25))


def _logistic_match(model: RaschModel, theta: Array) -> tuple[float, float]:
    """The location and scale of the logistic curve that has the link's quartiles."""
    if model.logistic:
        return 0.0, 1.0
    grid = np.sinh(np.linspace(-8, 8, 321))
    chances = np.exp(replace(calibration(model, theta), difficulty=np.zeros(1)).curves(grid).log_solved[:, 0])
    if (
        model.link.bounded
        or (np.diff(chances) < -1e-12).any()
        or not chances[0] < 0.01 < 0.99 < chances[-1] <= 1
    ):
        raise ValueError(
            f"The {model.link.name} link does not rise from 0 to 1 over the whole line, as a response curve "
            'must. Use a distribution function, such as "logit", "probit" or "cloglog".'
        )
    low, middle, high = np.interp([0.25, 0.5, 0.75], chances, grid)
    return middle, (high - low) / (2 * np.log(3))


def solve(
    model: RaschModel,
    codes: Array,
    weights: Array | None,
    items: Sequence[str],
    ability_shape: Mapping[str, Any] | None = None,
    start: Any = None,
    **options: Any,
) -> Solved:
    """Fit the finite part of the model. `options` are those of `Problem`."""
    marginal, pairs = model.method == "mml", linking.pair_counts(codes, weights)
    linkage = linking.marginal_linkage(codes) if marginal else linking.conditional_linkage(codes, pairs)
    if not linkage.finite.any():
        raise ValueError(
            "No difficulty has a finite estimate: "
            + (
                "every item was solved by everybody or by nobody."
                if marginal
                else "no two items were each solved by somebody who failed the other, directly or through a "
                "chain. The scores are all zero or perfect, or the responses form a perfect scale."
            )
            + " More persons are needed."
        )
    codes = linking.limiting_codes(codes, linkage, marginal)
    parameters = Parameters()
    parameters.add(Parameter(item, Role.SLOPE) for item in items)
    parameters.add_shapes({"sigma": positive(1.0)} if "sigma" in model.extras else {})
    parameters.add_link_shapes(model.link.shape)
    parameters.add_shapes(ability_shape or {}, "ability:")
    (theta, constraints), table = parameters.start(), parameters.table()
    location, scale = _logistic_match(model, theta)
    difficulty = _paired_difficulties(pairs, linkage.block)
    if marginal:
        mean, sd = _rough_spread(codes, weights, difficulty)
        difficulty = (difficulty - mean - location / scale) * linkage.estimated
        if "sigma" in model.extras:
            theta[len(items)] = sd * scale
    theta[: len(items)] = difficulty * scale
    if start is not None:
        theta = user_start(start, theta, table.names)
    fixed = _identifying_rows(model, linkage)

    def problem_for(model: RaschModel, start: Array) -> Problem:
        objective = _held(
            Objective(PersonLikelihood.of(model, codes, weights), constraints), fixed, 0 * start
        )
        return Problem(objective, start, table, link=model.link, **options)

    if marginal:
        problem, optimum = _integrated(problem_for, model, theta, codes)
    else:
        optimum = estimate(problem := problem_for(model, theta))
    return Solved(problem, optimum, linkage)


def _held(objective: Objective, rows: Array, theta: Array) -> Objective:
    """The objective with the forms in `rows` held at their values for `theta`."""
    return objective.restricted(rows, rows @ theta) if len(rows) else objective


def _identifying_rows(model: RaschModel, linkage: linking.Linkage) -> Array:
    """The forms that are held at zero: each block's sum, and each item that the likelihood has lost."""
    rows = np.eye(len(linkage.block))[~linkage.estimated]
    rows = rows if model.method == "mml" else np.vstack([linkage.members(), rows])
    return np.pad(rows, [(0, 0), (0, len(model.extras))])


def held_rows(model: RaschModel, linkage: linking.Linkage) -> Array:
    """The forms that a reported fit holds fixed: each scale's sum, and each difficulty that is not finite."""
    return _identifying_rows(model, replace(linkage, estimated=linkage.finite))


def reported(solved: Solved) -> Solved:
    """The solution with each difficulty that is not finite held fixed, and shown at its limit."""
    problem, optimum, linkage = solved
    model = optimum.likelihood.model
    if (linkage.estimated != linkage.finite).any():
        objective = _held(replace(problem.objective, subspace=None), held_rows(model, linkage), optimum.theta)
        optimum = estimate(problem := replace(problem, objective=objective, start=optimum.theta))
    parts = {field.name: getattr(optimum, field.name) for field in fields(optimum)}
    parts["bounds"] = optimum.bounds | {int(j): linkage.limit[j] for j in np.flatnonzero(~linkage.finite)}
    scales = () if model.method == "mml" else linkage.booklets
    return Solved(problem, linking.LinkedOptimum(**parts, scales=scales), linkage)


def with_item_finite(solved: Solved, codes: Array, item: int) -> tuple[Problem, Optimum]:
    """The same supremum, with the infinite `item` back in the likelihood so that it can be profiled."""
    problem, optimum, linkage = solved
    model, weights, finite = optimum.likelihood.model, optimum.likelihood.weights, linkage.finite
    if model.method == "mml":
        back = finite | (np.arange(len(finite)) == item)
        wider = replace(linkage, block=np.where(back, 0, linkage.block), estimated=back)
    else:
        pairs = linking.pair_counts(codes, weights)
        pairs[item, finite] = pairs[finite, item] = 1.0
        wider = linking.conditional_linkage(codes, pairs)
    rows = _identifying_rows(model, wider)
    rows[rows[:, item] != 0, : len(finite)] = finite  # the origin stays where it was
    likelihood = PersonLikelihood.of(
        model, linking.limiting_codes(codes, wider, model.method == "mml"), weights
    )
    objective = _held(Objective(likelihood, problem.objective.constraints), rows, 0 * optimum.theta)
    return replace(problem, objective=objective), replace(optimum, model=objective)


def normal_population(items: Calibration, codes: Array, weights: Array) -> tuple[RaschModel, Array, float]:
    """The normal distribution of ability that fits best given the items: its model, parameters and mean."""
    model, codes, count = RaschModel("mml", items.link), items.usable(codes), len(items.difficulty)
    known = np.nan_to_num(items.difficulty, posinf=0, neginf=0)
    mean, sd = _rough_spread(codes, weights, known)
    start = np.concatenate([known - mean, [sd], items.shape])
    # Only sigma moves, and all the difficulties together, which is a change of the mean.
    eye = np.eye(len(start))
    fixed = np.vstack([eye[1:count] - eye[0], eye[count + 1 :]])

    def problem_for(model: RaschModel, start: Array) -> Problem:
        likelihood = PersonLikelihood.of(model, codes, weights)
        objective = Objective(likelihood, Constraints(len(start), ((count, 0.0, np.inf),)))
        table = ParameterTable.of_names(["mean"] * count + model.extras, objective.constraints)
        return Problem(_held(objective, fixed, start), start, table)

    theta = _integrated(problem_for, model, start, codes)[1].theta
    return model, theta, float(known[0] - theta[0])
