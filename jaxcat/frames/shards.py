"""Arrays whose rows are sharded over devices, taken apart into the pieces that this process holds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.processes import from_every_process


def _is_split(leaf: Any) -> bool:
    is_concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    return is_concrete and isinstance(leaf.sharding, NamedSharding) and not leaf.is_fully_replicated


def _is_long_list(value: Any) -> bool:
    """Whether it holds data and not arrays, so that there is no need to look at each entry."""
    return isinstance(value, list) and len(value) > 100


def _split_arrays(value: Any) -> Iterator[jax.Array]:
    if isinstance(value, dict):  # whose keys need not be sortable, as a pytree's are
        for entry in value.values():
            yield from _split_arrays(entry)
    elif isinstance(value, list | tuple) and not _is_long_list(value):
        for entry in value:
            yield from _split_arrays(entry)
    elif _is_split(value):
        yield value


def _where_it_is(x: jax.Array) -> Array:
    """An array of one device. The host reads that of a CPU in place."""
    return np.asarray(x) if next(iter(x.devices())).platform == "cpu" else x


class Shards:
    """How the rows of a call's arrays lie on the devices. The first array that is split sets that.

    `ranges` has the rows of each of this process's devices. Rows that several devices hold count once.
    """

    def __init__(self, split: Sequence[Any]) -> None:
        lead = max(split, key=lambda x: (len(x), any(x.sharding.spec[:1])))
        self.n_rows = len(lead)
        self.alone = all(x.is_fully_addressable for x in split)
        """Whether this process holds all rows."""
        self._sharding = NamedSharding(lead.sharding.mesh, PartitionSpec(*lead.sharding.spec[:1]))
        holders: dict[tuple[int, int], Any] = {}
        for device, (rows,) in self._sharding.devices_indices_map((self.n_rows,)).items():
            holders.setdefault(rows.indices(self.n_rows)[:2], device)
        if not self.alone and len({d.process_index for d in holders.values()}) < jax.process_count():
            raise ValueError(
                "Some process has no rows of its own. Shard the first axis of the arrays over the devices "
                "of all processes."
            )
        own = (
            (at, device)
            for at, device in sorted(holders.items())
            if device in lead.sharding.addressable_devices
        )
        self.ranges = {device: slice(*at) for at, device in own}
        self.size = self.n_rows // len(holders)
        """The number of rows in a shard."""

    @classmethod
    def of(cls, arguments: Sequence[Any]) -> "Shards | None":
        """None unless some array among the `arguments`, or in their dicts, lists or tuples, is split."""
        split = list(_split_arrays(arguments))
        return cls(split) if split else None

    def has_rows(self, value: Any) -> bool:
        """Whether it is an array with an entry for each row."""
        return isinstance(value, np.ndarray | jax.Array) and value.shape[:1] == (self.n_rows,)

    def pieces(self, x: Any) -> list[Any]:
        """The part of `x` for each of the `ranges`. Anything that has no rows goes to all of them whole."""
        is_spread = isinstance(x, jax.Array) and len(x.devices()) > 1
        if not self.has_rows(x):
            return [np.asarray(x) if is_spread else x] * len(self.ranges)
        if not is_spread:
            return [(np.asarray(x) if isinstance(x, jax.Array) else x)[rows] for rows in self.ranges.values()]
        if not x.sharding.is_equivalent_to(self._sharding, x.ndim):
            x = jax.device_put(x, self._sharding)
        held = {shard.device: shard.data for shard in x.addressable_shards}
        return [_where_it_is(held[device]) for device in self.ranges]

    def split(self, tree: PyTree) -> Iterator[PyTree]:
        """`tree` with the rows of each of the `ranges`."""
        leaves, structure = jax.tree.flatten(tree, _is_long_list)
        return (jax.tree.unflatten(structure, each) for each in zip(*map(self.pieces, leaves), strict=True))

    def joined(self, tree: PyTree) -> PyTree:
        """`tree` with all rows of this process, on the host."""

        def join(x: Any) -> Any:
            pieces = self.pieces(x)
            if not self.has_rows(x):
                return pieces[0]
            return (np.ma.concatenate if np.ma.isMaskedArray(x) else np.concatenate)(pieces)

        return jax.tree.map(join, tree, is_leaf=_is_long_list)

    @property
    def numbers(self) -> np.ndarray:
        """The positions of this process's rows among all."""
        return np.concatenate([np.arange(rows.start, rows.stop) for rows in self.ranges.values()])

    def from_all(self, compute: Callable[[], PyTree]) -> list[PyTree]:
        """The result of `compute()` in each process that holds rows."""
        return from_every_process(compute, self.alone)
