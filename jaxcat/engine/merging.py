"""Rows that are equal in every code, found without sorting."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcat.engine.backend import Array


def merge_rows(columns: Sequence[Array], weights: Array) -> tuple[Array, Array] | None:
    """One row number and the total weight for each distinct row of `columns`.

    None unless the columns hold small whole numbers and merging saves a third of the rows or more.
    """
    n = len(columns[0])
    if any(column.ndim != 1 or not 0 <= column.min() <= column.max() < n for column in columns):
        return None
    sizes = [int(column.max()) + 1 for column in columns]
    if math.prod(sizes) > 4 * n:
        return None
    key = np.zeros(n, np.intp)
    for column, size in zip(columns, sizes, strict=True):
        codes = column.astype(np.intp, copy=False)
        if column.dtype.kind == "f" and (codes != column).any():
            return None
        key *= size
        key += codes
    totals = np.bincount(key, weights)
    present = np.flatnonzero(totals)
    if not 0 < 3 * len(present) <= 2 * n:
        return None
    example = np.empty(len(totals), np.intp)
    example[key] = np.arange(n)
    return example[present], totals[present].astype(float)
