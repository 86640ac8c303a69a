"""A fit's coefficients as they would be if the contrasts of every factor summed to zero.

Tests of type III are about those, and so they do not depend on how the factors were coded.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from jaxcat.frames.coding import Coding
from jaxcat.frames.layout import formula_columns
from jaxcat.frames.predictor import Predictor
from jaxcat.inference.fitted import Fitted
from jaxcat.runtime.backend import Array

Recoding = dict[str, dict[str, float]]
"""Each centred column of a design, as a combination of the design's own columns."""


def _centred(coding: Coding) -> Coding:
    if coding.levels is None or not coding.reduced:
        return coding
    table = coding.table(True)
    return replace(coding, matrix=table - table.mean(axis=0))


def _spanning_rows(predictor: Predictor) -> dict[str, np.ndarray]:
    """Values of the factors at which the design has its full rank: every cell of every term, many times."""
    rng, codings = np.random.default_rng(0), predictor.codings
    parts: dict[str, list[Array]] = defaultdict(list)
    for term in predictor.terms:
        factors = [name for name in term if codings[name].levels is not None]
        shape = [len(codings[name].full) for name in factors]
        count = math.prod(len(codings[name].full) for name in term) * 2 + 2
        cells = dict(
            zip(
                factors,
                np.unravel_index(np.arange(count) % math.prod(shape), shape) if shape else (),
                strict=True,
            )
        )
        for name, coding in codings.items():
            size = len(coding.full)
            if coding.levels is not None:
                parts[name].append(cells[name] if name in cells else rng.integers(size, size=count))
            elif coding.reduced is not None:  # the columns of a basis that holds the constant sum to one
                parts[name].append(rng.dirichlet(np.ones(size), count))
            else:
                parts[name].append(rng.normal(size=(count, size)))
    return {name: np.concatenate(values) for name, values in parts.items()}


def _recoding(predictor: Predictor) -> Recoding:
    crossed = {name for term in predictor.terms if len(term) > 1 for name in term}
    if not any(predictor.codings[name].levels is not None for name in crossed):
        return {}
    values = _spanning_rows(predictor)
    n = len(next(iter(values.values())))
    codings = {name: _centred(coding) for name, coding in predictor.codings.items()}
    own, centred = (
        predictor.design(values, n),
        formula_columns(predictor.terms, codings).design(values, n, {}),
    )
    weights = np.linalg.lstsq(own.dense(), centred.dense())[0]
    return {
        name: {own.names[int(j)]: column[j] for j in np.flatnonzero(np.abs(column) > 1e-9)}
        for name, column in zip(own.names, weights.T, strict=True)
    }


def centred_directions(fit: Fitted) -> Array:
    """A column for each parameter: the direction in which it would move the fit, were the factors centred."""
    table, directions = fit._parameters, np.eye(len(fit._parameters))
    predictors = {} if fit._prepared is None else fit._prepared._predictors
    recodings = {key: _recoding(p) for key, p in predictors.items() if isinstance(p, Predictor)}
    # A column has several coefficients where each category has its own.
    sets: dict[tuple[object, str | None], list[int]] = defaultdict(list)
    for position, row in enumerate(table.rows):
        if row.term is not None:
            sets[row.predictor, row.column].append(position)
    named = {predictor for predictor, _ in sets}
    for (predictor, column), positions in sets.items():
        own = [r for key, r in recodings.items() if (key == predictor or key not in named) and column in r]
        for other, weight in own[-1][str(column)].items() if own else ():
            targets = sets.get((predictor, other), [])
            if len(targets) == 1 < len(positions):
                raise ValueError(
                    f"{column!r} has a slope for each cut and {other!r} has not, so tests of type III would "
                    "depend on the coding. Use type=2."
                )
            if targets:
                directions[targets, positions] = weight
    return directions
