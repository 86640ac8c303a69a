"""Labels of groups, of which there may be millions: their codes, and the positions of other rows' labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcat.frames.columns import Column, whole
from jaxcat.frames.levels import check_spelling


def _numbered(values: Any) -> tuple[np.ndarray, Any]:
    """Codes for `values` among the distinct ones, and those in order."""
    import pandas as pd

    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * len(values):  # a table is several times quicker than hashing
            places = values.astype(np.intp, copy=False) - low
            seen = np.bincount(places) > 0
            return places if seen.all() else (np.cumsum(seen) - 1)[places], np.flatnonzero(seen) + low
    return pd.factorize(values, sort=True)


def distinct_labels(name: str, column: Column, verbatim: bool) -> tuple[np.ndarray, Any]:
    """Each row's code, and the labels as a pandas index: in their declared order, or else sorted.

    Their spelling is checked unless the caller vouches for it with `verbatim`.
    """
    import pandas as pd

    if column.levels is None:
        codes, labels = _numbered(column.values)
        return codes, pd.Index(list(whole(labels.tolist())) if labels.dtype.kind == "f" else labels)
    labels = column.observed()
    if not verbatim and not column.verbatim:
        check_spelling(name, labels, f"write C({name})")
    return column.codes_in(labels).astype(np.intp), pd.Index(list(labels), tupleize_cols=False)


def combined(codes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the combinations of `codes` that occur, and those: columns by combinations."""
    joint = codes[0]
    for each in codes[1:]:
        joint = _numbered(joint * (each.max() + 1) + each)[0]
    combinations = np.empty((len(codes), joint.max() + 1), np.intp)
    combinations[:, joint] = codes
    return joint, combinations


def label_positions(labels: Any, column: Column) -> np.ndarray:
    """Each row's position in the index `labels`, or -1 if its label is another or is missing."""
    import pandas as pd

    if column.levels is None:
        found = labels.get_indexer(column.values)
    else:
        known = labels.get_indexer(pd.Index(list(column.levels), tupleize_cols=False))
        found = np.append(known, -1).take(column.values, mode="clip")
    return found if column.missing is None else np.where(column.missing, -1, found)
