"""Rows that are equal in every code, found without sorting."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import CHUNK, chunks_of, map_chunks


def merge_rows(columns: Sequence[Array], weights: Array | None) -> tuple[list[Array], Array] | None:
    """The distinct rows of `columns`, and the total weight of each.

    None unless the columns hold small whole numbers and merging saves a third of the rows or more. Those are
    counted straight into a table, with no number for each row.
    """
    n = len(columns[0])
    if any(column.ndim != 1 for column in columns):
        return None
    ranges = list(map_chunks(lambda column: (column.min(), column.max()), columns))
    if not all(0 <= low <= high < n for low, high in ranges):
        return None
    sizes = [int(high) + 1 for _, high in ranges]
    if math.prod(sizes) > 4 * n:
        return None
    keys = np.zeros(n, np.intp)

    def number(rows: slice) -> bool:
        """Fills in `keys`, and says whether the values were whole."""
        key = keys[rows]
        for column, size in zip(columns, sizes, strict=True):
            codes = column[rows].astype(np.intp, copy=False)
            if column.dtype.kind == "f" and (codes != column[rows]).any():
                return False
            key *= size
            key += codes
        return True

    if not all(list(map_chunks(number, chunks_of(n, 8 * CHUNK)))):
        return None
    totals = np.bincount(keys, weights)
    present = np.flatnonzero(totals != 0)
    if not 0 < 3 * len(present) <= 2 * n:
        return None
    distinct = zip(np.unravel_index(present, sizes), columns, strict=True)
    return [codes.astype(column.dtype) for codes, column in distinct], totals[present].astype(float)
