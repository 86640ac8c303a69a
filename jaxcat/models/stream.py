"""`jc.stream`: exact fits to data that are larger than memory.

A *source* is any of these, and must give the same rows each time that it is read:

- an array, a tuple or dict of arrays, or a frame, which is cut into batches. Arrays may be memory maps;
- the path of a Parquet file or folder, a pattern, or a list of those;
- a pyarrow `ParquetFile` or `Dataset`, or a polars `LazyFrame`;
- a list or other re-iterable of batches, or a function without arguments that returns an iterator of them.

The first pass takes a sample, whose fit is the start. Each step of Newton's method is then one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.fitting.minibatch import minibatch
from jaxcat.fitting.setup import split_call
from jaxcat.fitting.stream import fit
from jaxcat.fitting.stream_fit import StreamedGLMFit
from jaxcat.fitting.stream_solve import Parts, solve_stream
from jaxcat.fitting.surveys import survey_arrays, survey_frames
from jaxcat.frames.batches import Batches
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.readers import Part
from jaxcat.links import as_link
from jaxcat.models.glm.entry import glm_problem, row_data
from jaxcat.models.glm.families import Family, as_family
from jaxcat.models.glm.fit import glm_terms
from jaxcat.models.glm.likelihood import GLM
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64
from jaxcat.solve.shapes import estimate_with_link

__all__ = ["fit", "glm", "minibatch"]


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
            stream, prepared, code = survey_frames(response, predictors, batches, weights, columns)
        else:
            stream, prepared, code = survey_arrays(
                response, predictors, weights, columns, batch_size, progress
            )
        small, finish = glm_problem(model, prepared, penalty, information, max_iter=max_iter)
        parts = Parts(stream, _GLMOfPart(code, small.objective.likelihood, model.family))
        problem, optimum = solve_stream(small, parts, estimate_with_link)
    result = StreamedGLMFit(problem, optimum, **finish.keywords)  # type: ignore[attr-defined]
    result._announce()
    return result
