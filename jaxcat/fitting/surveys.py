"""The first pass over the stream of a regression, which takes a sample and learns how to code a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxcat.fitting.regression.pipeline import ZERO_DROPS
from jaxcat.frames.batches import Batches
from jaxcat.frames.prepare import Prepared, prepare
from jaxcat.frames.readers import FrameReader, Part, Stream, tree_stream
from jaxcat.frames.source import is_scalar
from jaxcat.frames.trees import DataTree
from jaxcat.runtime.backend import Array

Surveyed = tuple[Stream, Prepared, Callable[[Part], Prepared]]
"""A stream after its first pass, its sample, and the function that codes a batch as the sample was coded."""


def _prepared_arrays(
    tree: DataTree, labels: dict[Any, str], constants: dict[str, Any], part: Part
) -> Prepared:
    data = tree.join(part.rows)
    columns = {label: data.get(label, value) for label, value in constants.items()}
    return prepare(
        data["y"],
        {key: data[label] for key, label in labels.items()},
        weights=part.weights,
        columns=columns,
        zero_drops=ZERO_DROPS,
    )


def survey_frames(
    response: str,
    formulas: dict[Any, str],
    batches: Batches,
    weights: Any,
    columns: dict[str, Any],
    categorical: bool,
) -> Surveyed:
    """If the response is `categorical`, the sample has each of its values."""
    reader = FrameReader(
        batches.first(),
        response,
        formulas.values(),
        {"weights": weights, **columns},
        ("weights", *ZERO_DROPS),
    )
    reader.categorical = categorical
    stream, batches.columns = Stream(batches, reader), reader.columns
    frame, given = reader.frame(stream.survey()), dict(reader.given)
    prepared = prepare(response, formulas, frame, weights=given.pop("weights"), columns=given)
    prepared.encode(frame[:1])  # refuses a transform that mixes rows
    return stream, prepared, partial(reader.coded, prepared)


def survey_arrays(
    y: Array,
    designs: dict[Any, Array],
    weights: Array,
    columns: dict[str, Any],
    size: int | None,
    progress: bool,
    categorical: bool,
) -> Surveyed:
    labels = {key: "X" if len(designs) == 1 else f"X of {key}" for key in designs}
    arrays = {"y": y, **{labels[key]: x for key, x in designs.items()}}
    arrays |= {label: value for label, value in columns.items() if not is_scalar(value)}
    for label, value in arrays.items():
        if getattr(getattr(value, "dtype", None), "kind", "O") not in "fiub" or len(value) != len(y):
            raise ValueError(
                f"{label} must be an array of numbers with a row for each y. For frames use a formula."
            )
    stream = tree_stream(arrays, weights, size, progress)
    constants = {label: None if label in arrays else value for label, value in columns.items()}
    code = partial(_prepared_arrays, stream.reader.tree, labels, constants)
    stream.reader.counts = [stream.reader.tree.response(label) for label in ZERO_DROPS if label in arrays]
    stream.reader.categorical = stream.reader.tree.response("y") if categorical else None
    *rows, counts = stream.survey()
    return stream, code(Part(rows, len(counts), counts, 0, [])), code
