"""Small results, exchanged among the processes of `jax.distributed`. All of them must make the same calls."""

import io
from collections.abc import Callable

import jax
import numpy as np

from jaxcat.runtime.backend import PyTree

_SHORTEST = 1 << 14  # bytes; a few lengths of message mean few compilations


def _packed(leaves: list[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    for leaf in leaves:
        np.save(buffer, leaf, allow_pickle=False)
    return buffer.getvalue()


def _unpacked(message: np.ndarray, count: int) -> list[np.ndarray]:
    buffer = io.BytesIO(message.tobytes())
    return [np.load(buffer, allow_pickle=False)[()] for _ in range(count)]


def from_every_process(compute: Callable[[], PyTree], alone: bool) -> list[PyTree]:
    """The result of `compute()` in each process, in their order, or in this one if it works `alone`.

    The results are pytrees of one structure, whose arrays may differ in shape. If `compute` raises in one
    process, then all raise, since the others would wait for that one for ever.
    """
    if alone:
        return [compute()]
    from jax.experimental.multihost_utils import process_allgather

    failure = None
    try:
        leaves, tree = jax.tree.flatten(compute())
    except Exception as error:
        failure, leaves = error, [np.array(str(error))]
    own = np.frombuffer(_packed(leaves), np.uint8)
    lengths, failed = process_allgather(np.array([len(own), failure is not None], np.int64)).T
    length = max(_SHORTEST, 1 << int(lengths.max()).bit_length())
    messages = process_allgather(np.pad(own, (0, length - len(own))))
    if failure is not None:
        raise failure
    if failed.any():
        process = int(failed.argmax())
        raise ValueError(f"In process {process}: {_unpacked(messages[process], 1)[0]}")
    return [jax.tree.unflatten(tree, _unpacked(message, len(leaves))) for message in messages]
