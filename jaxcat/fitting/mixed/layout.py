"""Where a mixed model's parameters are."""

from dataclasses import dataclass

import numpy as np

from jaxcat.fitting.mixed.fixed_part import FixedPart
from jaxcat.fitting.mixed.structure import Structure
from jaxcat.links import Link
from jaxcat.solve.estimation import Problem


@dataclass(frozen=True, eq=False)
class MixedLayout:
    """The fixed `part` and the `structure` of the random terms, in one vector of parameters.

    `typical_problem` has the rows at effects of zero, with room for all parameters. Those of the fixed part
    are at `places`. `positions` has a matrix for each block, as `Covariance` describes it. `latent` is the
    law of the latent variables unless that is normal, and its shapes are at `latent_positions`.
    """

    part: FixedPart
    structure: Structure
    typical_problem: Problem
    places: np.ndarray
    positions: tuple[np.ndarray, ...]
    latent: Link | None
    latent_positions: tuple[int, ...]

    @property
    def pair_positions(self) -> np.ndarray:
        """Components twice: the position of each standard deviation and correlation, or -1 for none."""
        found = np.full((len(self.structure.components),) * 2, -1)
        for block, positions in zip(self.structure.blocks, self.positions, strict=True):
            found[np.ix_(block, block)] = positions
        return found
