"""A regression's design written out, for the few jobs that need each row of it."""

from typing import Protocol

import jax
import numpy as np

from jaxcat.engine.likelihood import Basis
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.runtime.backend import Array


class ImplicitDirections(Protocol):
    """Directions of the parameters that are too many to be held as a matrix."""

    def moves(self, rows: RegressionLikelihood) -> Array: ...


def moves(
    likelihood: RegressionLikelihood, basis: Basis | None, directions: Array | ImplicitDirections
) -> Array:
    """How far each column of `directions`, in working coordinates, moves each row's slots and shapes.

    The result is slots (then shapes) by directions by rows, and leaves the offset out.
    """
    if not isinstance(directions, np.ndarray | jax.Array):
        return directions.moves(likelihood)
    if basis is not None:
        used, size = likelihood.positions(basis)
        padded = np.zeros((size, directions.shape[1]))
        padded[used] = directions
        directions = padded
    out = np.zeros((likelihood.model.slots + likelihood.n_shapes, directions.shape[1], likelihood.n_rows))
    for term in likelihood.working_terms(np, basis) + likelihood.shape_terms():
        for index, targets in zip(term.index.T, term.loading, strict=True):
            columns = term.block.matvec(np, directions[index])
            for slot, multiplier in targets:
                out[slot] += columns if multiplier == 1 else multiplier * columns
    return out
