"""Cluster labels of any type, as integer codes for the rows in use."""

import re
from typing import Any

import numpy as np

from jaxcat.frames.prepare import Prepared
from jaxcat.frames.rows import Rows
from jaxcat.frames.source import is_frame


def _labels(spec: Any, prepared: Prepared | None, rows: Rows) -> Any:
    if prepared is not None:
        try:
            return prepared.column(spec, "cluster")
        except ValueError as error:
            if isinstance(spec, str) and re.fullmatch(r"HC\d", spec.upper()):
                raise ValueError(f"{spec!r} was taken for the cluster. Write kind={spec!r}.") from error
            raise
    if isinstance(spec, str):
        raise ValueError(f"This fit has no frame in which to find {spec!r}. Pass the labels themselves.")
    return rows.take(spec)


def cluster_codes(cluster: Any, prepared: Prepared | None, rows: Rows | None, n: int) -> list[np.ndarray]:
    """Codes from zero for each way of clustering: `cluster` is None, a name, labels, or several of those.

    Without `prepared`, the labels belong to `rows`, or else to the `n` rows in use.
    """
    import pandas as pd

    if cluster is None:
        return []
    rows = prepared.rows if prepared is not None else rows or Rows(n)
    if is_frame(cluster):
        specs = [cluster[key] for key in getattr(cluster, "columns", cluster)]
    elif isinstance(cluster, list | tuple) and 0 < len(cluster) <= 4 and len(cluster) != rows.total:
        specs = list(cluster)
    else:
        specs = [cluster]
    codes = [pd.factorize(np.asarray(_labels(spec, prepared, rows)))[0] for spec in specs]
    if missing := sum(int((each < 0).sum()) for each in codes):
        raise ValueError(
            f"'cluster' is missing in {missing:,} of the rows used. Fill it in, or fit without them."
        )
    return codes
