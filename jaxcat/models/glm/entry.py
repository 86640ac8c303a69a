"""`jc.glm`: a family, a link and a design, joined into a problem for the engine."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxcat.engine.design import own_slots
from jaxcat.engine.objective import Objective
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import ConvergenceError
from jaxcat.fitting.parameters import Parameters
from jaxcat.fitting.setup import frozen_penalty, split_call, user_start
from jaxcat.frames.design import Design
from jaxcat.frames.prepare import Prepared, prepare
from jaxcat.frames.response import Response
from jaxcat.links import Link, as_link
from jaxcat.models.glm import support
from jaxcat.models.glm.families import Family, as_family
from jaxcat.models.glm.fit import GLMFit
from jaxcat.models.glm.likelihood import GLM, is_exponential
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.row_functions import static
from jaxcat.solve.estimation import Optimum, Problem
from jaxcat.solve.firth import with_firth
from jaxcat.solve.shapes import estimate_with_link


def row_data(
    columns: dict[str, Array], family: Family, response: Response
) -> tuple[dict[str, Array], str | None]:
    trials, precision = columns.get("trials"), columns.get("var_weights")
    modelled = None
    if family.takes == "log_tails":
        y, trials, modelled = support.successes(response, trials, precision, family.quasi)
        precision = None
    elif trials is not None:
        raise ValueError(
            f"trials= is for the binomial families, not for {family.name}. For exposures use offset=."
        )
    else:
        y = support.numbers(response, family.support, family.name, precision is None and not family.quasi)
    return {
        k: v for k, v in {"y": y, "trials": trials, "precision": precision}.items() if v is not None
    }, modelled


def typical_mean(family: Family, data: dict[str, Array], weights: Array) -> float:
    """The mean response, moved a little inside the family's range."""
    y, trials = data["y"], data.get("trials")
    count = len(y) if weights is None else weights.sum()
    total = y.sum() if weights is None else weights @ y
    if trials is not None:
        count = trials.sum() if weights is None else weights @ trials
    if family.takes == "log_tails" and not 0 < total < count:
        return 0.5
    return total / count if total != 0 else 0.5


def _predictor_for(model: GLM, mean: float, shape: Array) -> float:
    """The predictor at which the link gives about `mean`: by its formula, or else by zooming in on a grid."""
    if model.link.forward is not None:
        return float(model.link.quantile(mean))
    grid, best = np.sinh(np.linspace(-90, 90, SMALL_CHUNK - 1)) * 1e-18, 0.0
    for _ in range(3):
        means = run_rows(static(GLM.mean, model), grid[None], shape, {}, None, SMALL_CHUNK)[0]
        miss = np.nan_to_num(np.abs(means / mean - 1), nan=np.inf)
        j = int(np.lexsort((-grid, np.abs(grid), miss))[0])
        best, grid = grid[j], np.linspace(grid[max(j - 1, 0)], grid[min(j + 1, len(grid) - 1)], len(grid))
    return best


def _starts(
    model: GLM, likelihood: RegressionLikelihood, design: Design, base: Array, mean: float
) -> Iterator[Array]:
    """Starting values, the likeliest first: coefficients that bring the predictor near a constant."""
    shape, columns = base[list(likelihood.shapes)], len(design.names)
    level = _predictor_for(model, mean, shape)
    if not np.isfinite(level):  # such as a log link for a response whose mean is negative
        level = _predictor_for(model, float(np.abs(likelihood.data["y"]).mean()), shape)
    offset = np.zeros(1) if likelihood.offset is None else np.asarray(likelihood.offset)[:, 0]
    if design.constant is not None:
        for shift in [0.0] if likelihood.offset is None else [offset.mean(), offset.max(), offset.min()]:
            yield np.concatenate([design.constant * (level - shift), base[columns:]])
    if design.constant is None and not model.link.bounded and abs(level - offset.mean()) < 3:
        yield base
    target = np.outer(level - offset, np.eye(likelihood.model.slots)[0])
    _, moment, gram, _ = likelihood.products(target, np.eye(likelihood.model.slots))
    size = np.sqrt(np.maximum(gram.diagonal()[:columns], 1e-300))
    fitted = (
        np.linalg.lstsq(gram[:columns, :columns] / size / size[:, None], moment[:columns] / size, 1e-13)[0]
        / size
    )
    for factor in (1.0, 0.5, 0.1, 1e-3, 10.0):
        yield np.concatenate([fitted * factor, base[columns:]])
    yield np.concatenate([_interior(design, offset, level), base[columns:]])


def _interior(design: Design, offset: Array, level: float) -> Array:
    """Coefficients that put every predictor on `level`'s side of zero, and below one if they can."""
    from scipy.optimize import linprog

    x, sign = design.dense(), np.sign(level)
    offset, ones = np.broadcast_to(offset, len(x)), np.ones((len(x), 1))
    cost, bounds = -np.eye(x.shape[1] + 1)[-1], [(None, None)] * x.shape[1] + [(None, abs(level))]
    sides, limits = [np.hstack([-sign * x, ones]), np.hstack([x, ones])], [sign * offset, 1 - offset]
    for count in (2, 1):
        found = linprog(cost, np.vstack(sides[:count]), np.concatenate(limits[:count]), bounds=bounds).x
        if found is not None and found[-1] > 0:
            return found[:-1]
    return np.zeros(x.shape[1])


def feasible_start(
    model: GLM, likelihood: RegressionLikelihood, design: Design, base: Array, mean: float
) -> Array:
    has_edge = model.family.support in ("successes", "counts")
    for start in _starts(model, likelihood, design, base, mean):
        if design.constant is not None and likelihood.offset is None:
            return start
        if np.isfinite((_barrier(likelihood, 0.5) if has_edge else likelihood).row_values(start).sum()):
            return start
    raise ValueError(
        f"No coefficients were found at which the {model.link.name} link gives every row a mean that the "
        f"{model.family.name} family allows. Add an intercept, choose another link, or pass start=."
    )


def _barrier(likelihood: RegressionLikelihood, share: float) -> RegressionLikelihood:
    """Move each response a little towards 1/2. Its own likelihood then bars a mean of 0 or 1."""
    y = likelihood.data["y"]
    return likelihood.with_response(y + share * (0.5 * likelihood.data.get("trials", 1.0) - y))


def _examined(model: GLM, data: dict[str, Array], mean: float, shape: Array) -> tuple[GLM, bool]:
    """Find out whether a user's family takes whole numbers only, and whether it is an exponential family."""
    head = {key: value[:SMALL_CHUNK] for key, value in data.items()}
    if model.family.takes == "log_tails":
        head = {"y": np.ones(1), "trials": np.full(1, 5.0)}
    means = mean * np.linspace(0.6, 1.0, len(head["y"]))
    out = run_rows(static(GLM.probe, model), means[None], shape, head, None, SMALL_CHUNK)
    gap = head["y"] - means * head.get("trials", 1.0)
    return replace(model, whole=not np.isfinite(out[3]).all()), is_exponential(out[:3], gap)


def glm(
    formula: Any,
    data: Any = None,
    family: str | Family = "binomial",
    link: str | Link | Callable[..., Array] | None = None,
    *,
    trials: Any = None,
    weights: Any = None,
    var_weights: Any = None,
    offset: Any = None,
    scale: Any = None,
    penalty: Callable[[Array], Array] | None = None,
    firth: bool = False,
    information: str | None = None,
    optimizer: Any = "newton",
    start: Any = None,
    max_iter: int = 300,
) -> GLMFit:
    """Fit a generalised linear model to `(formula, frame)`, or to `(y, X)` with `X` used as given.

    `link` is a name, a `Link` or an inverse link; the default is R's for the family. With `trials`, `y`
    counts successes. `weights` are frequencies and `var_weights` precisions; these, `trials` and `offset`
    are column names or arrays. `scale` is a formula or design for the log of a binomial model's latent
    scale. `penalty` is a function of the vector of `params`, such as `jc.ridge(1.0)`, and `firth` adds the
    Jeffreys penalty, which keeps estimates finite under separation. Standard errors come from the expected
    `information`, unless it is "observed" or a user's family has no expectation.

    >>> import jaxcat as jc
    >>> fit = glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> round(float(fit.params["treatment[T.placebo]"]), 4)  # log(189 * 10933 / (104 * 10845))
    0.6054
    """
    family = as_family(family)
    response, predictors, frame = split_call(formula, data)
    if scale is not None and family.takes != "log_tails":
        raise ValueError(f"scale= is for the binomial families, not for {family.name}.")
    prepared = prepare(
        response,
        {"mean": predictors} if scale is None else {"mean": predictors, "scale": scale},
        frame,
        weights=weights,
        columns={"offset": offset, "trials": trials, "var_weights": var_weights},
        zero_drops=("trials", "var_weights"),
    )
    with float64():
        model = GLM(family.frozen(), as_link(family.link if link is None else link).frozen())
        return fit_glm(model, prepared, penalty, information, optimizer, start, max_iter, firth)


def fit_glm(model: GLM, prepared: Prepared, *options: Any, **named: Any) -> GLMFit:
    """`glm` for prepared data, with the options of `glm_problem`. Call it under `float64`."""
    problem, finish = glm_problem(model, prepared, *options, **named)
    try:
        fit = finish(problem, estimate_with_link(problem))
    except ConvergenceError as error:
        offset = prepared.columns.get("offset")
        if model.link.name == "log" and offset is not None and np.ptp(offset) > 50:
            error.args = (
                f"{error} The offset reaches from {offset.min():g} to {offset.max():g}, and is added to the "
                'log of the mean. For an exposure t write offset="log(t)".',
            )
        raise
    if model.family.dispersion:  # now, so that the standard errors never need the caller's data again
        fit.pearson_chi2 = fit._optimum.pearson or fit._diagnostics.pearson_total()
    fit._announce()
    return fit


def glm_problem(
    model: GLM,
    prepared: Prepared,
    penalty: Any = None,
    information: str | None = None,
    optimizer: Any = "newton",
    start: Any = None,
    max_iter: int = 300,
    firth: bool = False,
) -> tuple[Problem, Callable[[Problem, Optimum], GLMFit]]:
    """The problem to solve, and the function that makes a fit of it and its optimum."""
    family, designs = model.family, prepared.designs
    rows, modelled = row_data(prepared.columns, family, prepared.response)
    parameters = Parameters()
    parameters.add_design(designs["mean"])
    if "scale" in designs:
        parameters.add_design(designs["scale"].without_intercept(), "scale", own_slots([1]), "scale:")
    parameters.add_link_shapes(model.link.shape)
    parameters.add_shapes(family.shape, shown=not family.built_in)
    theta, constraints = parameters.start()
    mean, exponential = typical_mean(family, rows, prepared.weights), True
    if not family.built_in:
        model, exponential = _examined(model, rows, mean, theta[list(parameters.shapes)])
    offset = prepared.columns.get("offset")
    likelihood = RegressionLikelihood(
        model.row_model(len(designs), exponential),
        tuple(parameters.terms),
        rows,
        len(theta),
        tuple(parameters.shapes),
        None if offset is None else np.outer(offset, np.eye(len(designs))[0]),
        prepared.weights,
    )
    if start is None:
        theta = feasible_start(model, likelihood, designs["mean"], theta, mean)
    table = parameters.table()
    unbounded = not (model.link.bounded or model.link.forward is None)
    unbounded |= family.support == "counts" and model.link.name == "log"
    has_edge = family.support in ("successes", "counts") and not unbounded
    penalty = frozen_penalty(penalty, theta, lambda t: t[: table.n_shown], table)
    problem = Problem(
        Objective(likelihood, constraints, penalty),
        theta if start is None else user_start(start, theta, table.names),
        table,
        information or ("expected" if exponential else "observed"),
        optimizer,
        max_iter,
        _barrier if has_edge else None,
        link=model.link,
    )
    if firth and family.dispersion:
        raise ValueError(
            f"firth=True is for families without a dispersion, such as binomial, not {family.name}. "
            "For finite estimates use penalty=jc.ridge(...)."
        )
    problem = with_firth(problem) if firth else problem
    assert prepared.response is not None
    title = f"GLM of {prepared.response.name}: {family.name} family, {model.link.name} link"
    fit = partial(GLMFit, _title=title, _prepared=prepared)
    return problem, partial(fit, _model=model, _modelled=modelled)
