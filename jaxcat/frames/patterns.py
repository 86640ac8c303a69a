"""Numbers for rows that are equal in some columns."""

from collections.abc import Iterable

import numpy as np

Key = tuple[np.ndarray, int]
"""Codes for the rows, and a number that is above all of them."""


def row_patterns(parts: Iterable[Key | np.ndarray], n: int) -> np.ndarray:
    """An integer for each of `n` rows, equal where all `parts` are, numbered by first appearance."""
    import pandas as pd

    joint, size = np.zeros(n, np.int64), 1
    for part in parts:
        if not isinstance(part, tuple):
            codes, levels = pd.factorize(part, use_na_sentinel=False)
            if len(levels) == n:
                return np.arange(n)
            part = codes, len(levels)
        if size * part[1] >= 1 << 62:
            joint, levels = pd.factorize(joint)
            if (size := len(levels)) == n:
                return joint
        joint *= part[1]
        joint += part[0]
        size *= part[1]
    return pd.factorize(joint, size_hint=min(size, n))[0]


def first_rows(pattern: np.ndarray) -> np.ndarray:
    """The first row of each pattern, for patterns that are numbered by first appearance."""
    highest = np.maximum.accumulate(pattern)
    return np.flatnonzero(np.concatenate([highest[:1] == 0, highest[1:] != highest[:-1]]))
