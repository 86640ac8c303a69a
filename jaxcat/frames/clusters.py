"""Cluster labels of any type, as integer codes for the rows in use."""

import re
from typing import Any

import numpy as np

from jaxcat.frames.levels import check_spelling
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.rows import Rows
from jaxcat.frames.selection import is_marked
from jaxcat.frames.source import Source, is_frame


def _labels(spec: Any, prepared: Prepared | None, rows: Rows, label: str) -> np.ndarray:
    if prepared is not None:
        try:
            return prepared.column(spec, label)
        except ValueError as error:
            if isinstance(spec, str) and re.fullmatch(r"HC\d", spec.upper()):
                raise ValueError(f"{spec!r} was taken for the cluster. Write kind={spec!r}.") from error
            raise
    if isinstance(spec, str):
        raise ValueError(f"This fit has no frame in which to find {spec!r}. Pass the labels themselves.")
    column = Source.of_rows(rows.total, rows.index).given(spec, label)
    if column.missing is not None and (count := rows.take(column.missing).sum()):
        raise ValueError(
            f"{label!r} is missing in {count:,} of the rows used. Fill it in, or fit without those rows."
        )
    return column.take(rows.kept).array()


def _codes(spec: Any, prepared: Prepared | None, rows: Rows, label: str) -> np.ndarray:
    import pandas as pd

    codes, levels = pd.factorize(_labels(spec, prepared, rows, label))
    if levels.dtype == object and not is_marked(spec):
        if isinstance(spec, str):
            check_spelling(spec, levels, f'write "C({spec})"')
        else:
            check_spelling(label, levels, "pass their codes, as from pandas.factorize")
    return codes


def labels_by_row(codes: Any, origin: Any, rows: Rows | None) -> np.ndarray:
    """The `codes` of a likelihood's rows, which come from the `origin` among `rows`, for all rows given."""
    if rows is None:
        return codes
    labels = np.zeros(rows.total, np.intp)
    labels[rows.numbers if origin is None else rows.numbers[origin]] = codes
    return labels


def column_names(cluster: Any) -> list[str]:
    """The columns that `cluster` names, if it is a name or a few of them."""
    several = isinstance(cluster, list | tuple) and len(cluster) <= 4
    return [name for name in (cluster if several else [cluster]) if isinstance(name, str)]


def ways_of(cluster: Any, n_rows: int) -> list[Any]:
    """The name or the labels of each way of clustering."""
    if cluster is None:
        return []
    if is_frame(cluster):
        frame = Source(cluster)
        return [frame.raw(name) for name in frame.keys]
    are_several = isinstance(cluster, list | tuple) and 0 < len(cluster) <= 4 and len(cluster) != n_rows
    return list(cluster) if are_several else [cluster]


def cluster_codes(
    cluster: Any, prepared: Prepared | None, rows: Rows | None, n: int, label: str = "cluster"
) -> list[np.ndarray]:
    """Codes from zero for each way of clustering: `cluster` is None, a name, labels, or several of those.

    Without `prepared`, the labels belong to `rows`, or else to the `n` rows in use.
    """
    rows = prepared.rows if prepared is not None else rows or Rows(n)
    return [_codes(spec, prepared, rows, label) for spec in ways_of(cluster, rows.total)]
