"""`jc.stream.minibatch`: stochastic gradients, for more parameters than a Hessian could be held for."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.plain import NEEDS_ROWS, row_wise
from jaxcat.errors import ConvergenceError
from jaxcat.fitting.binding import StructuredLoglik
from jaxcat.fitting.unconstrain import unconstrain
from jaxcat.frames.readers import Part, tree_stream
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.freeze import afresh, freeze
from jaxcat.runtime.precision import float64
from jaxcat.solve.first_order import take_step
from jaxcat.solve.newton import Status


class MinibatchResult(NamedTuple):
    """Where `jc.stream.minibatch` ended, which nothing has shown to be the maximum.

    Attributes
    ----------
    estimate : pytree
        Shaped like `init`. Pass it to `jc.stream.fit` to finish exactly, if the Hessian fits in memory.
    loglik : float
        The total there, without the penalty.
    history : ndarray
        The mean loss a row in each epoch.
    steps : int
        The number of steps taken.
    """

    estimate: PyTree
    loglik: float
    history: Array
    steps: int


def _minibatches(
    part: Part, size: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[Array, ...], Array]]:
    """Rows in a random order with their weights. The last set is filled up with rows of weight zero."""
    order = np.resize(rng.permutation(part.n), -(-part.n // size) * size)
    weights = (np.arange(len(order)) < part.n) * (1.0 if part.weights is None else part.weights[order])
    for start in range(0, len(order), size):
        at = order[start : start + size]
        yield tuple(leaf[at] for leaf in part.rows), weights[start : start + size]


@float64()
def minibatch(
    loglik: Callable[[PyTree, PyTree], Array],
    init: PyTree,
    source: Any,
    weights: Any = None,
    penalty: Callable[[PyTree], Array] | None = None,
    optimizer: Any = None,
    *,
    epochs: int = 10,
    batch_size: int = 256,
    seed: int = 0,
    progress: bool = True,
) -> MinibatchResult:
    """Climb a log-likelihood by steps on a few rows each. No Hessian is formed.

    Rows are shuffled within each batch of the source, so one that is sorted should be shuffled beforehand.

    Parameters
    ----------
    loglik : callable
        `loglik(params, data)` in JAX, which returns one log-likelihood for each row of `data`.
    init : pytree
        The starting values. `jc.positive` and the other constraints may wrap its leaves.
    source : source
        Its batches are each the `data` of `loglik`. `jc.stream` lists its forms.
    weights : str or array, optional
        The key of the frequencies in each batch, or an array of them if the source is arrays.
    penalty : callable, optional
        `penalty(params)` in JAX, which is subtracted.
    optimizer : optax optimiser, optional
        It sees minus the penalised log-likelihood of an average observation. The default is Adam, with a
        rate that falls from 0.03 to zero, which suits predictors of unit scale.
    epochs : int, default 10
        The number of passes.
    batch_size : int, default 256
        The rows in one step.
    seed : int, default 0
        Repeats the shuffling.
    progress : bool, default True
        Whether a slow pass shows a progress bar.

    Returns
    -------
    MinibatchResult

    Examples
    --------
    >>> import numpy as np, jaxcat as jc
    >>> jc.stream.minibatch(lambda mean, y: -((y - mean) ** 2), 0.0, np.arange(8.0), batch_size=4).steps
    20
    """
    import optax

    if min(epochs, batch_size) < 1:
        raise ValueError(f"epochs and batch_size must be 1 or more, not {epochs} and {batch_size}.")
    stream, rng = tree_stream(source, weights, None, progress), np.random.default_rng(seed)
    reader, (free, constrain) = stream.reader, unconstrain(init)

    def row_values(free: PyTree, rows: tuple[Array, ...]) -> Array:
        found = loglik(constrain(free), reader.tree.join(rows))
        if jnp.shape(found) != rows[0].shape[:1]:
            raise ValueError(f"loglik must return one value a row, not shape {jnp.shape(found)}.")
        return found

    values = jax.jit(afresh(row_values))
    if not isinstance(loglik, StructuredLoglik):
        like: Any = tuple(
            jax.ShapeDtypeStruct((batch_size + 1, *x.shape[1:]), x.dtype) for x in reader.tree.rows
        )
        if not row_wise(row_values, freeze(row_values, free, like), free, like, batch_size + 2):
            raise ValueError(f"This loglik cannot be taken in minibatches. {NEEDS_ROWS}")
        reader.usable = lambda rows, start=free: np.isfinite(values(start, rows))
    sizes = [(p.n, p.n if p.weights is None else p.weights.sum()) for p in stream.parts()]
    if not sizes:
        raise ValueError("No rows are left, since each has a missing value or a weight of zero.")
    size = min(batch_size, max(n for n, _ in sizes))
    steps, total = sum(-(-n // size) for n, _ in sizes), sum(weight for _, weight in sizes)
    if optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(0.03, epochs * steps))

    def loss(free: PyTree, rows: tuple[Array, ...], weights: Array) -> Array:
        extra = 0.0 if penalty is None else afresh(penalty)(constrain(free))
        return (extra - steps * (weights @ values(free, rows))) / total

    @jax.jit
    def step(state: PyTree, rows: tuple[Array, ...], weights: Array) -> PyTree:
        free, memory, losses = state
        free, memory, value = take_step(optimizer, lambda free: loss(free, rows, weights), free, memory)
        return free, memory, losses + value

    memory, history = optimizer.init(free), []
    for epoch in range(1, epochs + 1):
        state = free, memory, np.zeros(())
        for part in stream.parts(rng):
            for rows in _minibatches(part, size, rng):
                state = step(state, *rows)
            jax.block_until_ready(state)  # or the steps that wait would hold their rows in memory
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state[0], state[2]))):
            raise ConvergenceError(
                f"The log-likelihood became NaN or infinite in epoch {epoch}. Lower the learning rate, "
                "scale the predictors, and check that init is inside the model's domain.",
                Status.STALLED,
                jax.device_get(constrain(jax.tree.map(jnp.asarray, free))),
            )
        free, memory = state[:2]
        history.append(float(state[2]) / steps)
    every = (rows for part in stream.parts() for rows in _minibatches(part, size, rng))
    value = sum(float(weights @ np.asarray(values(free, rows))) for rows, weights in every)
    return MinibatchResult(jax.device_get(constrain(free)), value, np.array(history), epochs * steps)
