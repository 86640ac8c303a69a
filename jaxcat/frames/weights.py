"""The two meanings that a weight on a whole row can have: a frequency, or a sampling weight."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Frequencies:
    """See `frequencies`."""

    values: Any


def frequencies(weights: Any) -> Frequencies:
    """Mark weights as counts of observations although they may be fractions, as expected counts are.

    Parameters
    ----------
    weights : str or array
        A column's name, an expression, or a number for each row.

    Returns
    -------
    object
        What to pass as `weights=`, or as a table's `counts=`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> jc.glm("y ~ 1", {"y": [0, 1]}, weights=jc.frequencies([1.5, 0.25])).nobs
    1.75
    """
    return weights if isinstance(weights, Frequencies) else Frequencies(weights)


@dataclass(frozen=True, eq=False)
class Weighting:
    """A call's weights, `given` as a column's name or an array, and what they mean.

    They are `sampling` weights, or else frequencies, which the caller may have `declared` to be so.
    """

    given: Any = None
    sampling: bool = False
    declared: bool = False

    @classmethod
    def of(cls, weights: Any, sampling_weights: Any = None) -> Self:
        """From the two arguments of a model."""
        if sampling_weights is None:
            return cls(weights.values, declared=True) if isinstance(weights, Frequencies) else cls(weights)
        if weights is not None:
            raise ValueError(
                "Give weights= or sampling_weights=, not both. A survey has one row for each unit that was "
                "sampled, so repeat each row by its frequency first."
            )
        return cls(sampling_weights, sampling=True)

    @property
    def is_ambiguous(self) -> bool:
        """Whether they were given as a bare `weights=`, which means other things in other packages."""
        return self.given is not None and not self.sampling and not self.declared

    def checked(self, values: Any) -> np.ndarray | None:
        """The weights of the likelihood, from their `values` in the rows in use.

        Sampling weights are scaled to a mean of one, so that a penalty weighs as much as without them.
        """
        if self.sampling:
            return values / values.mean()
        if self.is_ambiguous and (fractions := np.abs(values - np.rint(values)) > 1e-9 * values).any():
            raise ValueError(
                f"weights= counts how often each row was observed, but it has the fraction "
                f"{values[fractions][0]:g}. For survey or inverse-probability weights use sampling_weights=, "
                "and for precisions or exposures a GLM's var_weights=. If fractional counts are meant, write "
                "weights=jc.frequencies(...)."
            )
        return values
