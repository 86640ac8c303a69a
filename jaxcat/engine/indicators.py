"""Discrete responses that are independent given one latent variable, each with parameters of its own.

Autodiff sees one response's function at one latent value, so nothing is compiled for a new number of them.
Responses are held as `codes`: units by responses, from zero, and -1 where one is missing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcat.runtime.backend import Array
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.row_functions import static
from jaxcat.special.symmetric import find_root

Function = Callable[[Array, Array], Array]
"""A hashable function that gives a vector of logs. Its first argument holds the latent value and then its own
parameters, and its second the shapes that it shares with others."""

IMPOSSIBLE = -1e6
"""Stands for the log of zero in a matrix product, where 0 * inf would be NaN."""
_SEARCHED = np.sinh(np.linspace(-7, 7, 141))


class Expansion(NamedTuple):
    """Logs with two derivatives. The axes are members, then none, one or two of slots, outputs and nodes."""

    logs: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray

    def picked(self, codes: np.ndarray) -> "Expansion":
        """For one node a unit, the output that each unit has. The result has no axis of outputs."""
        _, outputs, units = self.logs.shape
        within = codes.T.astype(np.intp) % outputs * units + np.arange(units)

        def pick(x: np.ndarray) -> np.ndarray:
            firsts = np.arange(0, x.size, outputs * units).reshape(len(x), -1, 1)
            return x.take(firsts + within[:, None]).reshape(*x.shape[:-2], units)

        return Expansion(*map(pick, self))


def _expansion_row(function: Function, slots: int, eta: Array, shape: Array, _: Any) -> list[Array]:
    basis, own = np.eye(slots, len(eta) + len(shape)), 1 + len(shape)
    tangents = np.hstack([basis[:, :1], basis[:, own:]]), basis[:, 1:own]

    def derivative(f: Any) -> Any:
        return lambda *at: jax.vmap(lambda *along: jax.jvp(f, at, along), 0, (None, 0))(*tangents)

    (logs, slopes), (_, curvatures) = derivative(derivative(function))(eta, shape)
    return [logs, slopes, curvatures]


def expand(function: Function, values: np.ndarray, shapes: int, nodes: np.ndarray, whole: bool) -> Expansion:
    """`function` of several members at `nodes`. Unless `whole`, the derivatives are in the first slot only.

    Each row of `values` has a member's slots: a shift of the nodes, the `shapes` that all members share, and
    its own parameters.
    """
    slots, own = values.shape[1] if whole else 1, values[:, 1 + shapes :].T
    eta = np.vstack([(nodes + values[:, :1]).ravel(), np.repeat(own, len(nodes), axis=1)])
    row = static(_expansion_row, function, slots)
    out: Any = run_rows(row, eta, values[0, 1 : 1 + shapes], {}, None, SMALL_CHUNK)
    out = out.reshape(1 + slots + slots**2, -1, len(values), len(nodes))
    if not (np.isfinite(out.sum()) and out[0].min() > IMPOSSIBLE):
        derivatives = np.where((out[0] > IMPOSSIBLE) & np.isfinite(out[1:]), out[1:], 0.0)
        out = np.concatenate([np.maximum(out[:1], IMPOSSIBLE), derivatives])
    out = np.moveaxis(out, 2, 0)
    return Expansion(
        out[:, 0], out[:, 1 : 1 + slots], out[:, 1 + slots :].reshape(len(out), slots, slots, *out.shape[2:])
    )


@dataclass(frozen=True, eq=False)
class Indicators:
    """For each response its function, which gives the log chances of its `possible` codes.

    `possible` is responses by codes. The `values` of the methods have a row of slots for each response, as in
    `expand`, of which the first `widths` are in use.
    """

    functions: tuple[Function, ...]
    widths: tuple[int, ...]
    possible: np.ndarray
    shapes: int

    @cached_property
    def groups(self) -> dict[tuple[Function, int], list[int]]:
        """The responses that have the same function and width."""
        found: dict[tuple[Function, int], list[int]] = {}
        for j, key in enumerate(zip(self.functions, self.widths, strict=True)):
            found.setdefault(key, []).append(j)
        return found

    def tables(self, values: np.ndarray, nodes: np.ndarray, whole: bool = True) -> Expansion:
        """The log chances by code. They are zero for an impossible code, and for a last that -1 picks."""
        (count, codes), slots = self.possible.shape, values.shape[1] if whole else 1
        tables = Expansion(*(np.zeros((count, *[slots] * axes, codes + 1, len(nodes))) for axes in range(3)))
        for (function, width), members in self.groups.items():
            found = expand(function, values[members, :width], self.shapes, nodes, whole)
            at = np.array(members)[:, None], np.nonzero(self.possible[members])[1].reshape(len(members), -1)
            for axes, (table, part) in enumerate(zip(tables, found, strict=True)):
                cells: Any = (at[0], *[slice(width)] * axes, at[1])
                table[cells] = np.moveaxis(part, -2, 1)
        return tables

    def marks(self, codes: np.ndarray) -> np.ndarray:
        """Units by possible codes: ones for those that a unit has."""
        member, code = np.nonzero(self.possible)
        return (codes[:, member] == code.astype(codes.dtype)).astype(float)

    def by_mark(self, table: np.ndarray) -> np.ndarray:
        """A table of responses by codes, with one row for each column of `marks`."""
        return table[:, :-1][self.possible]

    def chances(self, tables: Expansion) -> np.ndarray:
        return np.exp(tables.logs) * np.pad(self.possible, [(0, 0), (0, 1)])[:, :, None]

    def information(self, tables: Expansion) -> np.ndarray:
        """Responses by nodes: Fisher's information about the latent value."""
        return (self.chances(tables) * tables.slopes[:, 0] ** 2).sum(axis=1)

    def likeliest(self, values: np.ndarray, codes: np.ndarray, weighted: bool = False) -> np.ndarray:
        """Each unit's latent value by maximum likelihood, or by Warm's `weighted` likelihood.

        The search starts from the best points of a grid. If an end is best, the value is infinite.
        """
        grid, answered = self.tables(values, _SEARCHED, False), codes >= 0
        sound = ~np.isnan(grid.logs).any(axis=(0, 1))
        if not sound.any():
            return np.full(len(codes), np.nan)
        heights = self.marks(codes) @ self.by_mark(grid.logs)[:, sound]
        if weighted:
            heights += np.log(answered @ self.information(grid)[:, sound]) / 2
        ends = heights[:, [0, -1]] >= heights.max(axis=1, keepdims=True) - 1e-12
        found = np.select([ends.all(axis=1), *ends.T], [np.nan, -np.inf, np.inf], 0.0)
        finite = found == 0

        def score(latent: Any) -> tuple[Array, Array]:
            tables = self.tables(values, latent, False)
            _, slopes, curvatures = (x.sum(axis=0) for x in tables.picked(codes[finite]))
            return slopes[0], curvatures[0, 0]

        def corrected(latent: Any) -> Array:
            tables, counted = self.tables(values, latent, False), answered[finite].T
            slopes, curvatures = tables.slopes[:, 0], tables.curvatures[:, 0, 0]
            bias = (self.chances(tables) * slopes * (curvatures + slopes**2)).sum(axis=1)
            correction = (bias * counted).sum(axis=0) / (self.information(tables) * counted).sum(axis=0) / 2
            return tables.picked(codes[finite]).slopes[:, 0].sum(axis=0) + correction

        def with_secant(latent: Array) -> tuple[Array, Array]:
            return (value := corrected(latent)), (corrected(latent + 1e-6) - value) / 1e-6

        if finite.any():
            best = heights[finite].argmax(axis=1)[:, None] + [-1, 0, 1]
            x, y = _SEARCHED[sound][best], np.take_along_axis(heights[finite], best, 1)
            rises, middles = (np.diff(y) / np.diff(x)).T, (x[:, 1:] + x[:, :-1]).T / 2
            start = middles[0] + np.nan_to_num(rises[0] / (rises[0] - rises[1])) * (middles[1] - middles[0])
            found[finite] = find_root(with_secant if weighted else score, start)
        return found
