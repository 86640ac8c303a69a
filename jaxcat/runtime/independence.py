"""Whether a function treats rows independently, read from its traces for two numbers of rows.

The traces are walked side by side. An axis whose length differs between them holds the rows, and a number
that differs depends on how many rows there are. Each value is then `Shared`, `Rows` or `Mixed`. Whatever has
no rule here gives `Mixed`, so the answer errs only towards "not known".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxcat.runtime import primitives
from jaxcat.runtime.backend import Array
from jaxcat.runtime.freeze import Frozen
from jaxcat.runtime.traces import describe, digest

_ENDS = frozenset({"first", "last"})


@dataclass(frozen=True)
class Shared:
    """A value that depends neither on the rows nor on their number."""


@dataclass(frozen=True)
class Rows:
    """An array in which each entry is one and the same function of its own row.

    Along the axis of the rows, each has a `run` of entries. That is above one after `ravel`. A `false` array
    is known to be all false.
    """

    run: int = 1
    false: bool = False


@dataclass(frozen=True)
class RowNumbers:
    """`arange(n)`, broadcast or not. If it is only one `column` on the last axis, the others are `Rows`."""

    column: int | None = None


@dataclass(frozen=True)
class Mixed:
    """Any other value, with the `ends` of the data that it may depend on."""

    ends: frozenset[str] = _ENDS


Kind = Shared | Rows | RowNumbers | Mixed


class _NotKnownError(Exception):
    """The traces take different steps, or show rows to a side effect."""


class _Value(NamedTuple):
    """A variable: its kind, its shape in the first trace, and the axis of its rows if it has just one."""

    kind: Kind
    shape: tuple[int, ...]
    axis: int | None

    @property
    def length(self) -> int:
        """The length of the axis of the rows, or zero."""
        return 0 if self.axis is None else self.shape[self.axis]


def _mixed(kinds: Sequence[Kind]) -> Mixed:
    seen = (kind.ends if isinstance(kind, Mixed) else _ENDS for kind in kinds if kind != Shared())
    return Mixed(frozenset().union(*seen))


def _either(*kinds: Kind) -> Kind:
    return kinds[0] if len(set(kinds)) == 1 else _mixed(kinds)


def _open(trace: Any) -> Any:
    return getattr(trace, "jaxpr", trace)


class _Walk:
    """Follows the rows through two traces, for `n` and for `m` of them."""

    def __init__(self, n: int, m: int) -> None:
        self.n, self.m = n, m

    def axis(self, one: Sequence[int], other: Sequence[int]) -> int | None:
        """The one axis on which two shapes differ, if it is in proportion to the rows."""
        axes = [j for j, (a, b) in enumerate(zip(one, other, strict=False)) if a != b]
        if len(axes) != 1 or len(one) != len(other):
            return None
        each, rest = divmod(one[axes[0]], self.n)
        return axes[0] if not rest and other[axes[0]] == each * self.m else None

    def value(self, kind: Kind, one: Any, other: Any) -> _Value:
        """A variable of that `kind`, or `Mixed` if its shapes contradict it."""
        shape, theirs = (getattr(var.aval, "shape", ()) for var in (one, other))
        axis = None if shape == theirs else self.axis(shape, theirs)
        fits = shape == theirs if isinstance(kind, Shared) else axis is not None
        return _Value(kind if fits else _mixed([kind]), shape, axis)

    def constant(self, one: Array, other: Array) -> Kind:
        """The kind of something that was computed outside the trace, such as `np.arange(len(y))`."""
        if one is other:
            return Shared()
        if isinstance(one, jax.core.Tracer) or isinstance(other, jax.core.Tracer):
            return Mixed()
        one, other = (x if isinstance(x, jax.Array) else np.asarray(x) for x in (one, other))
        if one.shape == other.shape:
            return Shared() if digest(one) == digest(other) else Mixed(frozenset())
        axis = self.axis(one.shape, other.shape)
        if axis is None or jax.dtypes.issubdtype(one.dtype, jax.dtypes.prng_key):
            return Mixed(frozenset())
        one, other = (np.moveaxis(np.asarray(x), axis, -1) for x in (one, other))
        if all((x == one[..., :1]).all() for x in (one, other)):
            return Rows(false=one.dtype == bool and not one.any())
        numbered = all((x == np.arange(x.shape[-1])).all() for x in (one, other))
        return RowNumbers() if numbered and one.shape[-1] == self.n else Mixed(frozenset())

    def trace(self, one: Any, other: Any, kinds: Sequence[Kind]) -> list[Kind]:
        """The kinds of the outputs of a pair of jaxprs, given those of the inputs."""
        a, b = _open(one), _open(other)
        if any(len(getattr(a, part)) != len(getattr(b, part)) for part in ("constvars", "invars", "eqns")):
            raise _NotKnownError
        values: dict[tuple[Any, Any], _Value] = {}

        def write(ours: Sequence[Any], theirs: Sequence[Any], kinds: Sequence[Kind]) -> None:
            for kind, *pair in zip(kinds, ours, theirs, strict=True):
                values[pair[0], pair[1]] = self.value(kind, *pair)

        def read(x: Any, y: Any) -> _Value:
            if isinstance(x, core.Literal) and isinstance(y, core.Literal):
                return self.value(self.constant(x.val, y.val), x, y)
            if isinstance(x, core.Literal) or isinstance(y, core.Literal) or (x, y) not in values:
                raise _NotKnownError
            return values[x, y]

        consts = map(self.constant, getattr(one, "consts", ()), getattr(other, "consts", ()))
        write(a.constvars, b.constvars, list(consts))
        write(a.invars, b.invars, kinds)
        for step, twin in zip(a.eqns, b.eqns, strict=True):
            counts = [(len(s.invars), len(s.outvars)) for s in (step, twin)]
            if step.primitive is not twin.primitive or counts[0] != counts[1]:
                raise _NotKnownError
            inputs = list(map(read, step.invars, twin.invars))
            write(step.outvars, twin.outvars, self.step(step, twin, inputs))
        return [value.kind for value in map(read, a.outvars, b.outvars)]

    def step(self, step: Any, twin: Any, inputs: list[_Value]) -> list[Kind]:
        """The kinds of the outputs of a `step`, whose `twin` is in the other trace."""
        name, kinds = step.primitive.name, [value.kind for value in inputs]

        def follow(key: str, kinds: Sequence[Kind]) -> list[Kind]:
            return self.trace(step.params[key], twin.params[key], kinds)

        if name in primitives.CALLS:
            return follow(primitives.CALLS[name], kinds)
        if name == "optimization_barrier":
            return kinds
        if name == "scan":
            return self.scan(step, twin, inputs)
        if name == "while":
            return self.loop(step, kinds, follow)
        if name == "cond":
            pairs = zip(step.params["branches"], twin.params["branches"], strict=False)
            found = list(map(_either, *(self.trace(*pair, kinds[1:]) for pair in pairs)))
            return found if kinds[0] == Shared() else [_mixed(kinds)] * len(found)
        if name == "custom_linear_solve":
            lengths = step.params["const_lengths"]
            given = kinds[sum(lengths[:2]) : sum(lengths[:3])] + kinds[sum(lengths) :]
            return self.trace(step.params["jaxprs"].solve, twin.params["jaxprs"].solve, given)
        if step.effects and set(kinds) - {Shared()}:
            raise _NotKnownError
        return [self.primitive(step, twin, inputs)] * len(step.outvars)

    def loop(self, step: Any, kinds: list[Kind], follow: Callable[..., list[Kind]]) -> list[Kind]:
        """A `while`. Under `vmap` it has a condition for each row, and finished rows stay as they are."""
        first, second = step.params["cond_nconsts"], step.params["cond_nconsts"] + step.params["body_nconsts"]
        state, before = kinds[second:], None
        while state != before:
            found = follow("body_jaxpr", kinds[first:second] + state)
            before, state = state, list(map(_either, state, found))
            if follow("cond_jaxpr", kinds[:first] + state)[0] not in (Shared(), Rows()):
                state = [Mixed()] * len(state)
        return state

    def scan(self, step: Any, twin: Any, inputs: list[_Value]) -> list[Kind]:
        """A `scan` over another axis, or one over the rows that ignores its state, as in `lax.map`."""
        body, kinds = _open(step.params["jaxpr"]), [value.kind for value in inputs]
        carried = sum(a.aval.ndim == b.aval.ndim for a, b in zip(step.outvars, body.outvars, strict=True))
        start = sum(a.aval.ndim == b.aval.ndim for a, b in zip(step.invars, body.invars, strict=True))
        consts, state, before = kinds[: start - carried], kinds[start - carried : start], None

        def follow(kinds: list[Kind]) -> list[Kind]:
            return self.trace(step.params["jaxpr"], twin.params["jaxpr"], kinds)

        if step.params["length"] != twin.params["length"]:
            if step.effects:
                raise _NotKnownError
            # Within one turn, a row's own entries are as harmless as the parameters.
            own: list[Kind] = [Shared() if kind == Rows() else Mixed() for kind in kinds[start:]]
            found = follow([*consts, *[Mixed()] * carried, *own])
            return [Rows() if j >= carried and kind == Shared() else Mixed() for j, kind in enumerate(found)]
        if step.params["reverse"] != twin.params["reverse"]:
            raise _NotKnownError
        while state != before:
            found = follow(consts + state + kinds[start:])
            before, state = state, list(map(_either, state, found))
        return state + found[carried:]

    def primitive(self, step: Any, twin: Any, inputs: list[_Value]) -> Kind:
        """The kind of the outputs of a step that holds no further steps to follow."""
        name, kinds = step.primitive.name, [value.kind for value in inputs]
        if describe([*primitives.settings(step).values()]) != describe([*primitives.settings(twin).values()]):
            return _mixed(kinds)
        if not step.outvars:
            return Shared()
        out = self.value(Rows(), step.outvars[0], twin.outvars[0])
        if set(kinds) <= {Shared()}:
            return _from_shared(step, twin, inputs, out)
        if name == "select_n" and kinds[0] == Rows(false=True):  # as in the handling of negative indices
            return kinds[1]
        if name == "slice" and isinstance(kinds[0], Rows) and inputs[0].length == self.n != out.length:
            return _cut(step, inputs[0])
        if name in ("dynamic_slice", "dynamic_update_slice") and inputs[0].axis is not None:
            # A slice that holds all rows starts at zero, whatever it is told.
            at = len(inputs) - len(inputs[0].shape) + inputs[0].axis
            inputs = inputs[:at] + inputs[at + 1 :]
        if out.axis is None or any(isinstance(value.kind, Mixed) for value in inputs):
            return _mixed(kinds)
        if any(isinstance(kind, RowNumbers) for kind in kinds):
            single = all(value.length in (0, self.n) for value in (*inputs, out))
            return (single and _from_row_numbers(step, inputs, out)) or Mixed()
        return self.from_rows(step, inputs, out) or Mixed()

    def from_rows(self, step: Any, inputs: list[_Value], out: _Value) -> Kind | None:
        """The kind of the result of `Rows` and `Shared` values, if the step keeps the rows apart."""
        rows: list[Any] = [value for value in inputs if isinstance(value.kind, Rows)]
        name, first = step.primitive.name, rows[0]
        assert out.axis is not None
        if name == "reshape" and step.params["dimensions"] is None:
            stride = first.kind.run * math.prod(first.shape[first.axis + 1 :])
            run, rest = divmod(stride, math.prod(out.shape[out.axis + 1 :]) or 1)
            fits = run and not rest and out.length % (run * self.n) == 0
            return replace(first.kind, run=run) if fits else None
        layouts = {(x.kind.run, x.length) for x in rows}
        if layouts != {(first.kind.run, out.length)}:
            return None
        if not primitives.keeps_apart(step, [x.axis for x in inputs]):
            return None
        return first.kind if name in primitives.COPIES else Rows(first.kind.run)


def _from_shared(step: Any, twin: Any, inputs: list[_Value], out: _Value) -> Kind:
    """Only repeating a shared value, or counting, makes something with rows."""
    name = step.primitive.name
    if out.axis is None:
        same = all(step.params[key] == twin.params[key] for key in primitives.SIZES.get(name, ()))
        return Shared() if same else Mixed(frozenset())
    if name == "iota":
        return RowNumbers() if step.params["dimension"] == out.axis else Rows()
    repeats = name == "broadcast_in_dim" or (name == "tile" and inputs[0].shape[out.axis] == 1)
    return Rows() if repeats else Mixed(frozenset())


def _cut(step: Any, rows: _Value) -> Mixed:
    """A slice along an axis that has one entry a row."""
    start, limit = (step.params[key][rows.axis] for key in ("start_indices", "limit_indices"))
    kept = {"first": start == 0, "last": limit == rows.length}
    return Mixed(frozenset(end for end in kept if kept[end]))


def _from_row_numbers(step: Any, inputs: list[_Value], out: _Value) -> Kind | None:
    """Row numbers may be copied about, and may pick each row's own entries, as in `p[arange(n), y]`."""
    name, kinds = step.primitive.name, [value.kind for value in inputs]
    if kinds[0] == RowNumbers():
        if name in primitives.COPIES or (name == "reshape" and _only_adds_axes(inputs[0], out)):
            return RowNumbers()
        if name == "convert_element_type" and step.params["new_dtype"] in (np.int32, np.int64, np.uint32):
            return RowNumbers()
        if name == "lt" and kinds[1] == Shared() and np.all(getattr(step.invars[1], "val", 1) == 0):
            return Rows(false=True)
    numbered = [j for j, kind in enumerate(kinds) if kind != Rows()]
    if name == "concatenate" and step.params["dimension"] == len(out.shape) - 1 != out.axis:
        j = numbered[0]
        if len(numbered) == 1 and kinds[j] == RowNumbers() and inputs[j].shape[-1] == 1:
            return RowNumbers(sum(value.shape[-1] for value in inputs[:j]))
    if (name == "gather" or name in primitives.SCATTERS) and numbered == [1]:
        indices: Any = inputs[1]
        column = 0 if indices.kind == RowNumbers() and indices.shape[-1] == 1 else indices.kind.column
        if column is not None and primitives.picks_own_rows(step, [x.axis for x in inputs], column):
            return Rows()
    return None


def _only_adds_axes(before: _Value, after: _Value) -> bool:
    return [size for size in before.shape if size != 1] == [size for size in after.shape if size != 1]


def _outputs(one: Frozen, other: Frozen, n: int, m: int) -> list[Kind]:
    a, b = one.trace, other.trace
    pairs = zip(a.jaxpr.invars, b.jaxpr.invars, strict=True)
    kinds: list[Kind] = [Shared() if x.aval.shape == y.aval.shape else Rows() for x, y in pairs]
    try:
        return _Walk(n, m).trace(a, b, kinds)
    except _NotKnownError:
        return [Mixed()]


def is_row_wise(one: Frozen, other: Frozen, n: int, m: int) -> bool:
    """Whether a function, frozen for `n` and for `m` rows, is known to do the same to each row on its own.

    Only then may it be given other rows than the caller's: fewer, reordered, repeated or padded.
    """
    return all(kind == Rows() for kind in _outputs(one, other, n, m))


def ignored_ends(one: Frozen, other: Frozen, n: int, m: int) -> frozenset[str]:
    """Which of the "first" and the "last" row such a function is known never to use."""
    return _ENDS - _mixed(_outputs(one, other, n, m)).ends
