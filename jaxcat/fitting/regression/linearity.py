"""Verify which of a model's scores are proportional to the response less its mean.

For those the mean gives the expected information, and the score gives Pearson residuals.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.outcomes import nonaffine
from jaxcat.inference.law import Data
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import CHUNK
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.row_functions import RowFunction, over_rows, static

_WITHOUT_DATA = np.array([0.0, 0.2, 1.0, 2.0, 3.0])  # the responses that are tried where the data are traced


class Linearity(NamedTuple):
    """The slots and shapes whose scores are not so, and whether the model takes `whole` responses only."""

    nonaffine: tuple[int, ...]
    whole: bool


def _value_mean_scores(
    loglik: RowFunction, mean: RowFunction, eta: Array, shape: Array, data: Data
) -> list[Array]:
    value, scores = jax.value_and_grad(loglik, (0, 1))(eta, shape, data)
    expected = mean(eta, shape, data)
    return [value, expected * data.get("trials", 1.0) if expected.ndim == 0 else jnp.nan * value, *scores]


def examine(loglik: RowFunction, mean: RowFunction, slots: int, data: Data, near: Any) -> Linearity:
    """Compare the scores at each distinct response of `data` and two more, at predictors around `near`."""
    eager, function = isinstance(data["y"], np.ndarray), static(_value_mean_scores, loglik, mean)
    integers = jnp.issubdtype(data["y"].dtype, jnp.integer)
    y = np.unique(data["y"][np.isfinite(data["y"])]).astype(float) if eager else _WITHOUT_DATA
    y = np.tile(np.floor(y) if integers else y, 2 * -(-16 // max(len(y), 1)))
    # Half of the points are scaled towards zero and half are shifted, so that some stay inside any domain.
    noise = 0.3 * np.random.default_rng(0).random((slots, len(y)))
    eta = np.where(
        np.arange(len(y)) < len(y) // 2, near[:slots, None] * (1 - noise), near[:slots, None] + noise
    )
    step = np.where(y % 1 == 0, np.maximum(np.rint(0.1 * np.abs(y)), 1.0), -0.1 * y)
    columns = {"trials": np.ceil(y + 2 * np.abs(step)) + 1} if "trials" in data else {}

    def evaluate(y: Array) -> Array:
        arguments = eta, near[slots:], {"y": y, **columns}, None
        if eager:
            return run_rows(function, *arguments, SMALL_CHUNK if len(y) < 8 * CHUNK else CHUNK)
        with jax.ensure_compile_time_eval():
            return np.asarray(over_rows(function, *jax.tree.map(jnp.asarray, arguments)))

    def derivatives(y: Array) -> tuple[Array, Array]:
        out = evaluate(y)
        return out[0], out[2:].T

    with np.errstate(all="ignore"):
        here = evaluate(y)
        counted = np.isfinite(here[0]) & (y % 1 == 0)
        whole = bool(integers or (counted.any() and not np.isfinite(evaluate(y + 0.5)[0][counted]).any()))
        step = step if whole else 0.3 * step
        there = evaluate(y + step)
        # An affine score that does not vanish at the `mean` shows that to be no mean, as under truncation.
        rise = (there[2:] - here[2:]) / step * (here[1] - y)
        size = np.abs(here[2:]) + np.abs(there[2:]) + np.abs(rise)
        off = np.abs(here[2:] + rise) > 10 * np.sqrt(np.finfo(here.dtype).eps) * size + 1e-12
        usable = np.isfinite(here[:2] + there[:2]).all(axis=0)
        failed = nonaffine(derivatives, y, step) | (off & usable).any(axis=1) | ~usable.any()
    return Linearity(tuple(np.flatnonzero(failed).tolist()), whole)
