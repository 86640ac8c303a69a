"""The columns of a formula's terms: their names, their order, and the blocks that hold them."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxcat.engine.design import ONES, Block
from jaxcat.frames.coding import Coding
from jaxcat.frames.design import MAX_COLUMNS, Design, cheaper_dense, check_width
from jaxcat.frames.formula import Piece, pieces

JOINT_LEVELS = 256
"""Small factors share a block of codes while their levels have no more combinations than this."""
FEW_COLUMNS = 3
"""Factors with no more columns than this, in all, are cheaper among the dense columns."""


class _Part(NamedTuple):
    """A product of factors, and the positions of its columns in the order of a `Block`."""

    categorical: Piece
    numeric: Piece
    positions: np.ndarray


class FormulaColumns:
    """The columns of a formula's design: everything about it that does not depend on the rows."""

    def __init__(self, terms: tuple[tuple[str, ...], ...], codings: dict[str, Coding]) -> None:
        self.codings = codings
        self._columns: dict[Piece, tuple[np.ndarray, int]] = {}
        spanning = frozenset(name for name, coding in codings.items() if coding.reduced is not None)
        by_term = dict(zip(terms, pieces(terms, spanning), strict=True))
        widths = {term: sum(math.prod(self._shape(piece)) for piece in by_term[term]) for term in terms}
        widest = max(terms, key=widths.__getitem__, default=())
        # The coefficients of one plain factor are eliminated, and need no room in the information matrix.
        plain = [
            term
            for term in terms
            if len(term) == 1 and codings[term[0]].levels and codings[term[0]].matrix is None
        ]
        width, eliminated = sum(widths.values()), max(map(widths.__getitem__, plain), default=0)
        check_width(
            width if width - eliminated > MAX_COLUMNS // 10 else 0,
            f"The term {':'.join(widest)!r} has {widths.get(widest, 0):,}. Pool its levels, or absorb it.",
        )
        names: list[str] = []
        self.parts: list[_Part] = []
        self.terms: dict[str, tuple[int, ...]] = {}
        self.factors: dict[str, frozenset[str]] = {}
        self.constant: np.ndarray | None = None
        for term in terms:
            label, start = ":".join(term) or "Intercept", len(names)
            for piece in by_term[term] if widths[term] else ():
                self._add(piece, len(names), width)
                columns = itertools.product(*(codings[name].names(reduced) for name, reduced in piece[::-1]))
                names += [":".join(column[::-1]) or "Intercept" for column in columns]
            if widths[term]:
                self.terms[label], self.factors[label] = tuple(range(start, len(names))), frozenset(term)
        self.names = tuple(names)
        if self.constant is not None:
            self.constant.flags.writeable = False
        if len(set(names)) < width:
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"Two columns of the design would be named {twice!r}. Rename the data's column.")

    def _shape(self, piece: Piece) -> list[int]:
        return [len(self.codings[name].names(reduced)) for name, reduced in piece]

    def _add(self, piece: Piece, start: int, width: int) -> None:
        shape = self._shape(piece)
        positions = np.arange(start, start + math.prod(shape))
        if not len(positions):
            return
        categorical = tuple(factor for factor in piece if self.codings[factor[0]].levels is not None)
        numeric = tuple(factor for factor in piece if factor not in categorical)
        if len(piece) > 1:  # among the names, the first factor varies fastest
            axes = [piece.index(factor) for factor in categorical + numeric]
            positions = positions.reshape(shape, order="F").transpose(axes).ravel()
        self.parts.append(_Part(categorical, numeric, positions))
        whole = all(self.codings[name].reduced is not None and not reduced for name, reduced in piece)
        if whole and self.constant is None:
            self.constant = np.zeros(width)
            self.constant[positions] = 1.0

    def design(self, values: dict[str, np.ndarray], n: int, variables: dict[str, Any]) -> Design:
        """The design of `n` rows, given each factor's codes or numbers."""
        dense, groups, single = self._arrange(n)
        blocks = [self._dense(dense, values, n)] if dense else []
        blocks += [self._joint(names, parts, values) for names, parts in groups]
        blocks += [(self._block(part, values), part.positions) for part in single]
        keys = None
        if all(coding.levels is not None for coding in self.codings.values()):
            keys = tuple((values[name], len(coding.full)) for name, coding in self.codings.items())
        return Design(self.names, self.terms, self.factors, tuple(blocks), n, self.constant, variables, keys)

    def _size(self, names: Any) -> int:
        return math.prod(len(self.codings[name].full) for name in names)

    def _arrange(self, n: int) -> tuple[list[_Part], list[tuple[list[str], list[_Part]]], list[_Part]]:
        """The parts that are dense, those that share blocks of codes, and those with blocks of their own."""
        dense = [part for part in self.parts if not part.categorical]
        coded = [part for part in self.parts if part.categorical]
        if not coded or cheaper_dense(n, len(self.names), 2):
            return self.parts, [], []
        has_numbers = any(part.numeric for part in dense)
        groups: list[tuple[list[str], list[_Part]]] = []
        single: list[_Part] = []
        for part in sorted(coded, key=lambda part: -self._size(dict(part.categorical))):
            own = list(dict(part.categorical))
            if part.numeric:
                (dense if len(part.positions) <= FEW_COLUMNS else single).append(part)
                continue
            for names, parts in groups:
                if self._size({*names, *own}) <= JOINT_LEVELS:
                    names += [name for name in own if name not in names]
                    parts.append(part)
                    break
            else:
                groups.append((own, [part]))
        if has_numbers and groups and sum(len(part.positions) for part in groups[-1][1]) <= FEW_COLUMNS:
            dense += groups.pop()[1]
        if len(dense) == 1 and not has_numbers and not dense[0].numeric:  # the intercept alone
            if groups and self._size(groups[-1][0]) <= JOINT_LEVELS:
                groups[-1][1].insert(0, dense.pop())
            else:
                single.append(dense.pop())
        if cheaper_dense(n, len(self.names), bool(dense) + len(groups) + len(single)):
            return self.parts, [], []
        single += [parts[0] for _, parts in groups if len(parts) == 1]
        return dense, [group for group in groups if len(group[1]) > 1], single

    def _codes(self, names: Any, values: dict[str, np.ndarray]) -> np.ndarray:
        """The number of each row's combination of levels."""
        first, *rest = names
        return functools.reduce(lambda c, name: c * self._size([name]) + values[name], rest, values[first])

    def _block(self, part: _Part, values: dict[str, np.ndarray]) -> Block:
        numbers = [values[name][:, int(reduced) :] for name, reduced in part.numeric]
        product = functools.reduce(_row_products, numbers) if numbers else None
        if not part.categorical:
            return ONES if product is None else Block(product)
        if product is not None:
            product = np.array(product, order="C")
        codings = [(self.codings[name], reduced) for name, reduced in part.categorical]
        codes = self._codes(dict(part.categorical), values)
        if any(reduced and coding.matrix is not None for coding, reduced in codings):
            table = functools.reduce(np.kron, [coding.table(reduced) for coding, reduced in codings])
            return Block(product, codes, len(table), table)
        if part.categorical not in self._columns:
            columns, width = np.zeros(1, np.intp), 1
            for coding, reduced in codings:
                own, count = coding.columns(reduced), len(coding.names(reduced))
                columns = np.where((columns[:, None] < 0) | (own < 0), -1, columns[:, None] * count + own)
                columns, width = columns.ravel(), width * count
            self._columns[part.categorical] = np.where(columns < 0, width, columns), width
        columns, width = self._columns[part.categorical]
        return Block(product, columns.take(codes), width)

    def _dense(self, parts: list[_Part], values: dict[str, np.ndarray], n: int) -> tuple[Block, np.ndarray]:
        whole = len(parts) == len(self.parts)
        positions = np.arange(len(self.names)) if whole else np.sort(np.hstack([p.positions for p in parts]))
        out = np.empty((len(positions), n))
        for part in parts:
            at = part.positions if whole else positions.searchsorted(part.positions)
            out[at] = self._block(part, values).dense(n).T if part.categorical or part.numeric else 1.0
        return Block(out.T), positions

    def _joint(
        self, names: list[str], parts: list[_Part], values: dict[str, Any]
    ) -> tuple[Block, np.ndarray]:
        """One block for several parts: their design over all combinations of levels is its table."""
        cells = np.indices([self._size([name]) for name in names]).reshape(len(names), -1)
        grid, positions = self._dense(parts, dict(zip(names, cells, strict=True)), cells.shape[1])
        return Block(None, self._codes(names, values), cells.shape[1], grid.values), positions


def formula_columns(terms: tuple[tuple[str, ...], ...], codings: dict[str, Coding]) -> FormulaColumns:
    """The columns of `terms`. Fits with the same small factors share one object."""
    small = all(coding.matrix is None and len(coding.full) <= JOINT_LEVELS for coding in codings.values())
    return _shared(terms, tuple(codings.values())) if small else FormulaColumns(terms, codings)


@functools.lru_cache(maxsize=64)
def _shared(terms: tuple[tuple[str, ...], ...], codings: tuple[Coding, ...]) -> FormulaColumns:
    return FormulaColumns(terms, {coding.label: coding for coding in codings})


def _row_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])
