"""The errors and warnings that a fit can give."""

import os
import sys
import warnings
from contextvars import ContextVar
from typing import Any

SILENCED = ContextVar("silenced", default=False)
"""Whether `warn` says nothing, as while a stored fit is made again."""


class ConvergenceError(RuntimeError):
    """No maximum was found.

    Parameters
    ----------
    message : str
        The cause, and what to try.
    status : Status, optional
        How the search ended. It is also an attribute.
    last_iterate : pytree, optional
        Where it ended. It is also an attribute.

    Examples
    --------
    >>> import jaxcat as jc
    >>> try:
    ...     jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson", max_iter=1)
    ... except jc.ConvergenceError as error:
    ...     error.last_iterate.shape
    (3,)
    """

    def __init__(self, message: str, status: Any = None, last_iterate: Any = None) -> None:
        super().__init__(message)
        self.status, self.last_iterate = status, last_iterate


class FitWarning(UserWarning):
    """The result is right, but it is not an ordinary one. jaxcat's other warnings are its subclasses.

    Examples
    --------
    >>> import warnings, jaxcat as jc
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", jc.FitWarning)  # so that only an ordinary fit is returned
    ...     fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    """


class InfiniteEstimateWarning(FitWarning):
    """Some parameters have no finite maximum-likelihood estimate. The other results are at their limits.

    Examples
    --------
    >>> import warnings, jaxcat as jc
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     fit = jc.glm("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]})
    >>> caught[0].category.__name__, fit.params["x"].item()
    ('InfiniteEstimateWarning', inf)
    """


class AliasedWarning(FitWarning):
    """Some columns of the design are combinations of earlier ones. They were left out, and are NaN.

    Examples
    --------
    >>> import warnings, jaxcat as jc
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     fit = jc.glm("y ~ x + I(2 * x)", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
    >>> caught[0].category.__name__, fit.params.iloc[-1].item()
    ('AliasedWarning', nan)
    """


class BoundaryWarning(FitWarning):
    """The maximum is on the edge of the parameter space, where Wald inference does not hold.

    Examples
    --------
    >>> import warnings, jaxcat as jc
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     fit = jc.glm("y ~ 1", {"y": [2, 3, 2, 3]}, "negative_binomial")
    >>> caught[0].category.__name__, fit.theta
    ('BoundaryWarning', inf)
    """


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
