"""What the data say about each group's effects, at given parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxcat.engine.mixed.covariances import joint_factor
from jaxcat.engine.mixed.integrand import Modes
from jaxcat.engine.mixed.likelihood import MarginalLikelihood, Peak
from jaxcat.engine.structured import BlockInformation, EliminatedInformation
from jaxcat.runtime.backend import Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """The effects' modes and curvature or, if their law is not normal, their means and covariance."""

    likelihood: MarginalLikelihood
    theta: Array

    def _of_part(self, peak: Peak) -> Modes:
        if self.likelihood.latent is None:
            return peak.modes
        means, covariances = self.likelihood.integral(peak).moments
        precisions = np.linalg.inv(covariances.transpose(2, 0, 1)).transpose(1, 2, 0)
        return Modes(means.ravel(), EliminatedInformation.of_blocks(BlockInformation.of(precisions)))

    @cached_property
    def _parts(self) -> list[Modes] | None:
        return self.likelihood.at_peaks(self._of_part, self.theta, 0, None, False)

    @cached_property
    def _factor(self) -> np.ndarray:
        return joint_factor(self.likelihood.blocks, self.theta)

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Where each component starts, in one vector of the latent variables of all levels."""
        effects = self.likelihood.effects
        return np.cumsum([0, *effects.counts[effects.factors]])

    @cached_property
    def _places(self) -> list[np.ndarray]:
        """Those of each part's latent variables in that vector."""
        return [
            np.concatenate([self._firsts[c] + part.levels[part.factors[c]] for c in part.places])
            for part in self.likelihood.parts
        ]

    @cached_property
    def effects(self) -> list[Array] | None:
        """For each component an array over its levels, or None outside the model's domain."""
        if self._parts is None:
            return None
        joined = np.zeros(self._firsts[-1])
        for places, modes in zip(self._places, self._parts, strict=True):
            joined[places] = modes.u
        return correlated(self._factor, np.split(joined, self._firsts[1:-1]))

    def variances(self, multipliers: Array, levels: Array) -> np.ndarray:
        """Those of sums of effects.

        Both arguments are components by sums: each effect's multiplier and level.
        """
        from scipy.sparse import csr_array

        (size, count), found = multipliers.shape, np.zeros(multipliers.shape[1])
        columns, starts = (self._firsts[:-1, None] + levels).T.ravel(), np.arange(count + 1) * size
        sums = csr_array(
            ((multipliers.T @ self._factor).ravel(), columns, starts), (count, self._firsts[-1])
        ).tocsc()
        for places, modes in zip(self._places, self._parts or (), strict=True):
            own = sums[:, places].tocsr()
            touched = np.flatnonzero(np.diff(own.indptr))
            found[touched] += modes.information.variances(own[touched])
        return found


def correlated(factor: Array, latent: list[np.ndarray]) -> list[Array]:
    """Each component's effects, from the Cholesky `factor` and each component's `latent` variables."""
    return [
        sum((row[j] * latent[j] for j in np.flatnonzero(row)), 0 * own)
        for row, own in zip(factor, latent, strict=True)
    ]
