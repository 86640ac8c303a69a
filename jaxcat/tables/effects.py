"""The effect coding of a hierarchical model: its design, and the contrasts that give every effect."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.engine.design import Block, cross, finish_cross
from jaxcat.errors import listed
from jaxcat.frames.coding import Coding
from jaxcat.frames.design import Design, check_width
from jaxcat.frames.layout import FormulaColumns
from jaxcat.runtime.backend import HOST
from jaxcat.tables.hierarchy import Axes, Hierarchy
from jaxcat.tables.reading import Levels, check_size

MAX_MODEL_CELLS = 10_000_000


def check_model(model: Hierarchy, shape: Sequence[int]) -> None:
    """Refuse a model that is too large, without listing its terms."""
    check_size(dict(zip(model.names, shape, strict=True)), MAX_MODEL_CELLS, 400, " to fit a model to")
    widest = max(model.margins, key=lambda margin: math.prod(shape[j] for j in margin))
    cells = math.prod(shape[j] for j in widest)
    cause = f"The margin of {listed(model.named(widest))} has {cells:,} cells. Drop terms or pool levels."
    check_width(cells, cause)
    check_width(model.size(shape), cause)


def sum_to_zero(size: int) -> np.ndarray:
    """Levels by free effects: the last level is minus the sum of the others."""
    return np.vstack([np.eye(size - 1), -np.ones((1, size - 1))])


def coding(name: str, levels: tuple[object, ...]) -> Coding:
    full, free = (tuple(f"{name}[{mark}{level}]" for level in levels) for mark in ("", "S."))
    return Coding(name, full, free[:-1], levels, matrix=sum_to_zero(len(levels)))


def layout(model: Hierarchy, levels: Levels) -> FormulaColumns:
    return FormulaColumns(
        tuple(map(model.named, model.terms)), {name: coding(name, each) for name, each in levels.items()}
    )


def design(model: Hierarchy, levels: Levels, cells: np.ndarray) -> Design:
    """The design in the flat `cells`, as blocks of codes that each cover several terms."""
    codes = np.unravel_index(cells, tuple(map(len, levels.values())))
    return layout(model, levels).design(dict(zip(levels, codes, strict=True)), len(cells), dict(levels))


def transposed_times(design: Design, weights: np.ndarray, other: Block) -> np.ndarray:
    """`design' diag(weights) other`."""
    out = np.empty((len(design.names), other.width))
    for block, at in design.blocks:
        out[at] = finish_cross(np, block, cross(HOST, block, weights[None], other), other)[0]
    return out


def with_term(
    design: Design, term: str, names: Sequence[str], block: Block, factors: Iterable[str] = ()
) -> Design:
    """`design` with one more `term`, whose columns `block` have these `names`."""
    at = len(design.names) + np.arange(len(names))
    return replace(
        design,
        names=(*design.names, *names),
        terms=design.terms | {term: tuple(at.tolist())},
        factors=design.factors | {term: frozenset(factors)},
        blocks=(*design.blocks, (block, at)),
        constant=None if design.constant is None else np.pad(design.constant, (0, len(names))),
    )


def gram(design: Design) -> np.ndarray:
    """`design' design`."""
    out, ones = np.empty((len(design.names), len(design.names))), np.ones(design.n_rows)
    for block, at in design.blocks:
        out[:, at] = transposed_times(design, ones, block)
    return out


def gram_rank(gram: np.ndarray) -> int:
    """The rank of a design, whatever the units of its columns."""
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return int(np.linalg.matrix_rank(gram / lengths / lengths[:, None], 1e-10, hermitian=True))


def rank(model: Hierarchy, levels: Levels, cells: np.ndarray) -> int:
    """How many parameters the cells in the mask `cells` can tell apart."""
    if cells.all():
        return model.size(cells.shape)
    return gram_rank(gram(design(model, levels, np.flatnonzero(cells))))


@functools.lru_cache(maxsize=8)
def positions(model: Hierarchy, shape: Axes) -> dict[Axes, np.ndarray]:
    """Where each term's free effects are among the parameters, with an axis for each of its variables."""
    found, start = {}, 0
    for term in model.terms:
        free = [shape[j] - 1 for j in term]
        found[term] = np.arange(start, start := start + math.prod(free)).reshape(free, order="F")
    return found


def contrasts(
    model: Hierarchy, shape: Sequence[int], maps: dict[int, np.ndarray], terms: Sequence[Axes]
) -> np.ndarray:
    """The sum of the effects of `terms` as rows of contrasts, after each axis `j` is multiplied by `maps[j]`.

    The rows run over the rows of `maps`, the last varying fastest.
    """
    where = positions(model, tuple(shape))
    out = np.zeros((math.prod(map(len, maps.values())), model.size(shape)))
    for term in terms:
        parts: list[Any] = [
            m @ (sum_to_zero(shape[j]) if j in term else np.ones((shape[j], 1))) for j, m in maps.items()
        ]
        at = where[term].transpose([term.index(j) for j in maps if j in term]).ravel()
        out[:, at] = functools.reduce(np.kron, [np.ones((1, 1)), *parts])
    return out


def parameters(model: Hierarchy, shape: Sequence[int], logs: Sequence[np.ndarray]) -> np.ndarray:
    """The parameters for which the log mean is the sum of `logs`, one array over each margin."""
    where, theta = positions(model, tuple(shape)), np.zeros(model.size(shape))
    for margin, values in zip(model.margins, logs, strict=True):
        values = values.reshape([shape[j] for j in margin])
        for keep in itertools.product((False, True), repeat=len(margin)):
            effect = values.mean(axis=tuple(k for k, kept in enumerate(keep) if not kept))
            for k in range(effect.ndim):
                effect = np.delete(effect - effect.mean(axis=k, keepdims=True), -1, axis=k)
            theta[where[tuple(itertools.compress(margin, keep))]] += effect
    return theta
