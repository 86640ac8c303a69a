"""The rows of one chunk of a sweep, which need not be adjacent."""

import functools
from dataclasses import dataclass
from typing import Any

from jaxcat.runtime.backend import Array


@dataclass(frozen=True, eq=False)
class Comb:
    """The rows of `span`; or, if that is cut into several equal `runs`, the same `teeth` of each."""

    span: slice
    runs: int = 1
    teeth: Any = None

    @functools.cached_property
    def size(self) -> int:
        taken = self.span if self.runs == 1 else self.teeth
        return int(self.runs * (taken.stop - taken.start))

    def view(self, x: Array) -> Array:
        """These rows of `x` with no copy. Several runs take an axis, over which BLAS can loop."""
        if self.runs == 1:
            return x[self.span]
        span = x[self.span]
        return span.reshape(self.runs, len(span) // self.runs, *x.shape[1:])[:, self.teeth]

    def __call__(self, x: Array) -> Array:
        """These rows of `x`."""
        return x[self.span] if self.runs == 1 else self.view(x).reshape(self.size, *x.shape[1:])
