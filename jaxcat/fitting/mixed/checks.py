"""Refusals of mixed models that the data cannot identify, or that would not fit in memory."""

import itertools

import numpy as np

from jaxcat.engine.conditioning import split_dependent
from jaxcat.engine.mixed.effects import Effects
from jaxcat.engine.mixed.parts import dense_effects
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import listed
from jaxcat.fitting.mixed.structure import Structure
from jaxcat.runtime.backend import Array

_MOST_BYTES = 8e9


def _same_groups(codes: Array, other: Array) -> bool:
    mapped = np.empty(codes.max() + 1, other.dtype)
    mapped[codes] = other
    return bool(codes.max() == other.max() and (mapped[codes] == other).all())


def _check_columns(structure: Structure, effects: Effects) -> None:
    """Refuse effects that are combinations of others for the same groups, under whatever name."""
    twins = list(range(len(effects.codes)))
    for first, second in itertools.combinations(twins.copy(), 2):
        if _same_groups(effects.codes[first], effects.codes[second]):
            twins[second] = twins[first]
    factors = np.array(twins)[effects.factors]
    gram = (effects.values @ effects.values.T) * (effects.loadings @ effects.loadings.T)
    if (lost := split_dependent(gram * (factors == factors[:, None]), 1e-13)[0]).any():
        names = listed(structure.parameter_name(c, c) for c in np.flatnonzero(lost).tolist())
        raise ValueError(
            f"The data cannot identify {names}: it is zero in all rows, or the same as earlier effects of "
            "the same groups. Remove it from the random terms."
        )


def _check_groups(
    name: str, codes: Array, rows: RegressionLikelihood, is_binary: bool, is_linear: bool
) -> None:
    """`is_binary` stands for any response that is a choice among categories."""
    if codes.max() == 0:
        raise ValueError(
            f"All rows are in one group of {name!r}, which shows no variance. Remove its random term."
        )
    counts = np.broadcast_to(
        (1.0 if rows.weights is None else rows.weights) * rows.data.get("trials", 1.0), len(codes)
    )
    if (is_binary or is_linear) and np.bincount(codes, counts).max() <= 1:
        raise ValueError(
            f"Each group of {name!r} has one observation, so the data cannot tell its effect from that "
            "observation's own noise. Remove the random term, or group by a column whose labels repeat."
        )
    if is_binary:
        y = rows.data["y"] / rows.data.get("trials", 1.0)
        first = np.empty(codes.max() + 1)
        first[codes] = y
        if (
            (first[codes] == y).all()
            and np.isin(y, [0, y.max()]).all()
            and y.max() % 1 == 0
            and np.ptp(y) > 0
        ):
            raise ValueError(
                f"The response never varies within a group of {name!r}, so the variance of the groups has no "
                "finite estimate. Fit a model of one row a group."
            )


def check_identified(
    structure: Structure, effects: Effects, rows: RegressionLikelihood, is_binary: bool, is_linear: bool
) -> None:
    for name, codes in zip(structure.factor_names, effects.codes, strict=True):
        _check_groups(name, codes, rows, is_binary, is_linear)
    _check_columns(structure, effects)


def check_size(effects: Effects, unit: Array, rows: RegressionLikelihood) -> None:
    """A unit is worked on as a whole, with a few dense matrices of its effects and of its rows."""
    dense, longest = int(dense_effects(effects, unit).max()), int(np.bincount(unit).max())
    size, slots = len(effects.factors), rows.model.slots + rows.n_shapes
    by_effects, by_rows = (
        8.0 * 10 * dense**2,
        8.0 * longest * (3 * slots * rows.size + 6 * size * (size + slots)),
    )
    if by_effects + by_rows > _MOST_BYTES:
        cause = (
            f"beside those of the largest factor, {dense:,} effects are crossed with each other"
            if by_effects > by_rows
            else f"{longest:,} rows hang together, with {rows.size:,} parameters"
        )
        raise ValueError(
            f"This model would take {(by_effects + by_rows) / 1e9:,.0f} GB, and the limit is "
            f"{_MOST_BYTES / 1e9:g}: {cause}. Drop a crossed factor or some terms, or fit a part of the data."
        )
