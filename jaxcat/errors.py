"""The errors and warnings that a fit can give."""

import os
import sys
import warnings
from contextvars import ContextVar
from typing import Any

SILENCED = ContextVar("silenced", default=False)
"""Whether `warn` says nothing, as while a stored fit is made again."""


class ConvergenceError(RuntimeError):
    """No maximum was found. `status` says why, and `last_iterate` is where the search ended."""

    def __init__(self, message: str, status: Any = None, last_iterate: Any = None) -> None:
        super().__init__(message)
        self.status, self.last_iterate = status, last_iterate


class FitWarning(UserWarning):
    """The result is right, but it is not an ordinary one."""


class InfiniteEstimateWarning(FitWarning):
    """Some parameters have no finite maximum-likelihood estimate."""


class AliasedWarning(FitWarning):
    """Some columns of the design are combinations of earlier ones, and were left out."""


class BoundaryWarning(FitWarning):
    """The maximum is on the edge of the parameter space, where Wald inference does not hold."""


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """Warn at the line of the caller's own code, however deep in jaxcat we are."""
    if SILENCED.get():
        return
    frame: Any = sys._getframe()
    level, package = 1, os.path.dirname(__file__) + os.sep
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listed(items: Any, most: int = 8) -> str:
    """The first few items, for a message."""
    items = [str(item) for item in items]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
