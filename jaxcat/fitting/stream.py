"""`jc.stream`: exact fits to data that are larger than memory.

A *source* is any of these, and must give the same rows each time that it is read:

- an array, a tuple or dict of arrays, or a frame, which is cut into batches. Arrays may be memory maps;
- the path of a Parquet file or folder, a pattern, or a list of those;
- a pyarrow `ParquetFile` or `Dataset`, or a polars `LazyFrame`;
- a list or other re-iterable of batches, or a function without arguments that returns an iterator of them.

The first pass takes a sample, whose fit is the start. Each step of Newton's method is then one pass.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from jaxcat.engine.constraints import Layout, flatten
from jaxcat.engine.objective import Objective
from jaxcat.engine.plain import NEEDS_ROWS
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.streamed import StreamedLikelihood, StreamedRegression
from jaxcat.errors import ConvergenceError
from jaxcat.fitting.binding import Hooks, StructuredLoglik, bind, parameter_names
from jaxcat.fitting.minibatch import minibatch
from jaxcat.fitting.setup import frozen_penalty, split_call
from jaxcat.fitting.stream_fit import StreamedFit, StreamedGLMFit
from jaxcat.frames.batches import Batches
from jaxcat.frames.prepare import Prepared, prepare
from jaxcat.frames.readers import FrameReader, Part, Stream, tree_stream
from jaxcat.frames.source import is_scalar
from jaxcat.frames.trees import DataTree
from jaxcat.models.glm.entry import glm_problem, row_data
from jaxcat.models.glm.families import Family, as_family
from jaxcat.models.glm.fit import glm_terms
from jaxcat.models.glm.likelihood import GLM
from jaxcat.models.links import as_link
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.chunks import float64
from jaxcat.solve.estimation import Optimum, Problem, estimate
from jaxcat.solve.implicit import Solution
from jaxcat.solve.newton import Status
from jaxcat.solve.shapes import estimate_with_link

__all__ = ["fit", "glm", "minibatch"]

_ZERO_DROPS = ("trials", "var_weights")
Surveyed = tuple[Stream, Prepared, Callable[[Part], Prepared]]
"""A stream after its first pass, its sample, and the function that codes a batch as the sample was coded."""


@dataclass(frozen=True, eq=False)
class _Parts:
    """The likelihood of each batch of a stream."""

    stream: Stream
    bind: Callable[[Part], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.bind, self.stream.parts())


def _solve(small: Problem, parts: _Parts, first: Callable[[Problem], Optimum]) -> tuple[Problem, Optimum]:
    """The problem of the whole stream and its optimum, given the same problem on the sample."""
    sample, stream, starts = small.objective.likelihood, parts.stream, []
    weights = np.ones(sample.n_rows) if sample.weights is None else sample.weights
    scaled = replace(
        small.objective, likelihood=sample.reweighted(weights * stream.total_weight / weights.sum())
    )
    with contextlib.suppress(ConvergenceError):  # a sample that misleads costs passes, and nothing else
        rough = first(replace(small, objective=scaled, information="observed", max_iter=300))
        starts = [] if rough.bounds or rough.on_edge else [rough.theta]
    regression = isinstance(sample, RegressionLikelihood)
    kind = StreamedRegression if regression else StreamedLikelihood
    whole: Any = kind(parts, sample, stream.n_rows, stream.total_weight)
    problem = replace(small, objective=replace(small.objective, likelihood=whole), barrier=None)
    if isinstance(sample, RegressionLikelihood) and sample.model.canonical:  # they are equal, so spare a pass
        problem = replace(problem, information="observed")
    for start in starts:
        try:
            return problem, estimate(replace(problem, start=start))
        except ConvergenceError as error:
            if error.status != Status.BAD_START:  # a row beyond the sample may be outside the domain there
                raise
    return problem, estimate(problem)


@dataclass(frozen=True, eq=False)
class _LoglikOfPart:
    """Binds a user's loglik to batches. A plain one is traced once for each set of dtypes."""

    loglik: Any
    theta: Array
    layout: Layout
    tree: DataTree
    hooks: Hooks
    traced: dict[Any, Any] = field(default_factory=dict)

    def bound(self, rows: tuple[Array, ...]) -> Any:
        tree, dtypes = self.tree.with_rows(rows), tuple(leaf.dtype for leaf in rows)
        if isinstance(self.loglik, StructuredLoglik):
            return bind(self.loglik, self.theta, self.layout, tree, self.hooks)
        if dtypes not in self.traced:
            likelihood = bind(self.loglik, self.theta, self.layout, tree, self.hooks)
            if not likelihood.independent:
                raise ValueError(f"This loglik cannot be streamed. {NEEDS_ROWS}")
            self.traced[dtypes] = likelihood.take(np.arange(1))
        return replace(self.traced[dtypes], rows=rows, n_rows=len(rows[0]))

    def usable(self, rows: tuple[Array, ...]) -> Array:
        return np.isfinite(self.bound(rows).row_values(self.theta))

    def __call__(self, part: Part) -> Any:
        return self.bound(part.rows).reweighted(part.weights)


def fit(
    loglik: Callable[[PyTree, PyTree], Array],
    init: PyTree,
    source: Any,
    weights: Any = None,
    penalty: Callable[[PyTree], Array] | None = None,
    *,
    information: str = "observed",
    batch_size: int | None = None,
    progress: bool = True,
    max_iter: int = 60,
    **hooks: Any,
) -> StreamedFit:
    """`jc.fit` for a `source` whose batches are each the `data` of `loglik`. The result is that of all rows.

    `init` may be None for one of `jc.logliks`. `weights` is the key of an entry of each batch, or an array
    if the source is arrays. `batch_size` is the number of rows that is cut from arrays or read from a file.

    >>> import jaxcat as jc
    >>> batches = [(np.ones((2, 1)), np.array([2, 3])), (np.ones((1, 1)), np.array([7]))]
    >>> round(float(fit(jc.logliks.glm("poisson"), None, batches).estimate[0]), 4)  # log 4
    1.3863
    """
    with float64():
        stream = tree_stream(source, weights, batch_size, progress)
        reader, structured, sample = stream.reader, isinstance(loglik, StructuredLoglik), None
        if init is None:
            if not hasattr(loglik, "init"):
                raise TypeError("init is needed, unless the loglik is one of jc.logliks.")
            sample = stream.survey() if structured else None
            init = loglik.init(reader.tree.join(sample[:-1] if sample else reader.tree.rows))
        theta, layout = flatten(init.as_init() if isinstance(init, Solution) else init)
        of_part = _LoglikOfPart(loglik, theta, layout, reader.tree, Hooks(**hooks))
        reader.usable = None if structured else of_part.usable
        *rows, counts = sample or stream.survey()
        of_part.traced.clear()  # the sample is the better test of whether rows are independent
        likelihood = of_part.bound(tuple(rows)).reweighted(counts)
        if information == "expected":
            likelihood.sweep(theta, 2, True)  # raises at once if there is none
        objective = Objective(likelihood, layout.constraints, frozen_penalty(penalty, theta, layout.unravel))
        names = parameter_names(layout)
        small = Problem(objective, theta, names, information, "newton", max_iter, None, layout.unravel)
        problem, optimum = _solve(small, _Parts(stream, of_part), estimate)
    title = f"Streamed fit of {getattr(loglik, '__name__', type(loglik).__name__).strip('<>')}"
    result = StreamedFit(problem, optimum, title)
    result.announce()
    return result


def _prepared_arrays(tree: DataTree, constants: dict[str, Any], part: Part) -> Prepared:
    data = tree.join(part.rows)
    columns = {label: data.get(label, value) for label, value in constants.items()}
    return prepare(
        data["y"], {"mean": data["X"]}, weights=part.weights, columns=columns, zero_drops=_ZERO_DROPS
    )


@dataclass(frozen=True, eq=False)
class _GLMOfPart:
    """Gives the likelihood of the sample the rows of a batch instead."""

    code: Callable[[Part], Prepared]
    sample: Any
    family: Family

    def __call__(self, part: Part) -> RegressionLikelihood:
        rows = self.code(part)
        data, offset = row_data(rows.columns, self.family, rows.response)[0], rows.columns.get("offset")
        offset = None if offset is None else offset[:, None]
        return replace(
            self.sample, terms=tuple(glm_terms(rows.designs)), data=data, offset=offset, weights=rows.weights
        )


def _survey_frames(
    response: str, formula: str, batches: Batches, weights: Any, columns: dict[str, Any]
) -> Surveyed:
    import pandas as pd

    reader = FrameReader(
        batches.first(), response, formula, {"weights": weights, **columns}, ("weights", *_ZERO_DROPS)
    )
    stream, batches.columns = Stream(batches, reader), reader.columns
    frame, given = pd.DataFrame(dict(zip(reader.columns, stream.survey(), strict=True))), dict(reader.given)
    prepared = prepare(response, {"mean": formula}, frame, weights=given.pop("weights"), columns=given)
    prepared.encode(frame[:1])  # refuses a transform that mixes rows
    return stream, prepared, partial(reader.coded, prepared)


def _survey_arrays(
    y: Array, x: Array, weights: Array, columns: dict[str, Any], size: int | None, progress: bool
) -> Surveyed:
    arrays = {"X": x, "y": y, **{label: value for label, value in columns.items() if not is_scalar(value)}}
    for label, value in arrays.items():
        if getattr(getattr(value, "dtype", None), "kind", "O") not in "fiub" or len(value) != len(y):
            raise ValueError(
                f"{label} must be an array of numbers with a row for each y. For frames use a formula."
            )
    stream = tree_stream(arrays, weights, size, progress)
    constants = {label: None if label in arrays else value for label, value in columns.items()}
    code = partial(_prepared_arrays, stream.reader.tree, constants)
    stream.reader.counts = [stream.reader.tree.response(label) for label in _ZERO_DROPS if label in arrays]
    *rows, counts = stream.survey()
    return stream, code(Part(rows, len(counts), counts, 0, [])), code


def glm(
    formula: Any,
    source: Any = None,
    family: str | Family = "binomial",
    link: Any = None,
    *,
    trials: Any = None,
    weights: Any = None,
    var_weights: Any = None,
    offset: Any = None,
    penalty: Callable[[Array], Array] | None = None,
    information: str | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    max_iter: int = 60,
) -> StreamedGLMFit:
    """`jc.glm` for a formula and a `source` of frames, or for `(y, X)`, which may be memory maps.

    The first pass finds the levels of every factor, so a batch need not have them all. A transform that
    learns from the data, such as `scale(x)`, is refused. See `fit` for `batch_size`.

    >>> batches = [{"y": [2, 4], "g": ["a", "a"]}, {"y": [6], "g": ["b"]}]
    >>> round(float(glm("y ~ g", batches, "poisson").params["g[T.b]"]), 4)  # log(6 / 3)
    0.6931
    """
    family, (response, predictors, source) = as_family(family), split_call(formula, source)
    columns = {"offset": offset, "trials": trials, "var_weights": var_weights}
    with float64():
        model = GLM(family.frozen(), as_link(family.link if link is None else link).frozen())
        if isinstance(formula, str):
            batches = Batches(source, batch_size, progress)
            stream, prepared, code = _survey_frames(response, predictors, batches, weights, columns)
        else:
            stream, prepared, code = _survey_arrays(
                response, predictors, weights, columns, batch_size, progress
            )
        small, finish = glm_problem(model, prepared, penalty, information, max_iter=max_iter)
        parts = _Parts(stream, _GLMOfPart(code, small.objective.likelihood, model.family))
        problem, optimum = _solve(small, parts, lambda problem: estimate_with_link(problem, model.link))
    result = StreamedGLMFit(problem, optimum, **finish.keywords)  # type: ignore[attr-defined]
    result.announce()
    return result
