"""The derivatives of an ordinal model's probabilities, from the kernel that fitted it.

A probability is `exp` of the log-likelihood of its category, whose derivatives in the two cuts around that
category are compiled already. To compile those of all probabilities in all cuts takes longer than a fit.
"""

from dataclasses import dataclass

import numpy as np

from jaxcat.engine.rows import Derivatives, RowModel
from jaxcat.runtime.backend import Array
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows


@dataclass(frozen=True, eq=False)
class PickedChances:
    """The predictions `weights @ probabilities` of a `model` whose rows pick their cuts."""

    model: RowModel
    weights: Array

    def __call__(self, eta: Array, shape: Array, order: int) -> Array:
        """Their values and derivatives up to `order`, stacked, from the predictors of all cuts."""
        (outputs, categories), n, size = self.weights.shape, eta.shape[1], len(eta) + len(shape)
        parts = [np.zeros((outputs, *[size] * k, n)) for k in range(order + 1)]
        crossed = (np.diff(eta[: categories - 1], axis=0) < 0).any(axis=0)
        for category, weights in enumerate(self.weights.T):
            around = np.clip([category - 1, category], 0, categories - 2).tolist()
            used = [*around, *range(categories - 1, size)]  # the scale and the shapes come after the cuts
            data = {"y": np.full(n, category, np.intp)}
            found = run_rows(
                Derivatives(self.model, 2), eta[used[: self.model.slots]], shape, data, None, SMALL_CHUNK
            )
            chance = np.exp(found[0])
            found = found if chance.all() else np.where(chance == 0, 0.0, found)
            score, information = found[1 : 1 + len(used)], found[1 + len(used) :]
            for output in np.flatnonzero(weights):
                share = weights[output] * chance
                parts[0][output] += share
                for k, position in enumerate(used if order else ()):
                    parts[1][output, position] += share * score[k]
                for i, j, entry in (
                    zip(*np.triu_indices(len(used)), information, strict=True) if order == 2 else ()
                ):
                    second = share * (score[i] * score[j] - entry)
                    parts[2][output, used[i], used[j]] += second
                    if i != j:
                        parts[2][output, used[j], used[i]] += second
        out = np.concatenate([part.reshape(-1, n) for part in parts])
        out[:, crossed] = np.nan
        return out
