"""`jc.compare_links`: one model, several links, one table."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.errors import AliasedWarning, BoundaryWarning, ConvergenceError, InfiniteEstimateWarning, warn
from jaxcat.fitting.fit import Fit
from jaxcat.inference.results import result_table
from jaxcat.links import Link, as_link
from jaxcat.models.categorical.entry import ORDINAL_MODELS, ordinal
from jaxcat.models.glm.entry import glm

if TYPE_CHECKING:
    import pandas as pd

STANDARD = ("logit", "probit", "cloglog", "loglog", "cauchit")
_NOTES: dict[type, str] = {
    AliasedWarning: "aliased",
    BoundaryWarning: "boundary",
    InfiniteEstimateWarning: "infinite estimate",
}


def _labelled(links: Any) -> dict[str, Link]:
    if isinstance(links, Mapping):
        return {str(label): as_link(link) for label, link in links.items()}
    labelled: dict[str, Link] = {}
    for link in map(as_link, [links] if isinstance(links, str) or not isinstance(links, Iterable) else links):
        labelled[f"{link.name} {len(labelled) + 1}" if link.name in labelled else link.name] = link
    return labelled


def _row(fit: Fit) -> dict[str, Any]:
    irregular = dict.fromkeys(_NOTES.get(kind, "fit") for _, kind in fit._irregularities())
    shapes, values = fit._parameters.shapes(Role.LINK_SHAPE), fit._reported[0]
    return {
        "shape": ", ".join(f"{name} = {values[j]:.4g}" for name, j in shapes.items()),
        "n_params": fit.n_params,
        "llf": fit.llf,
        "deviance": getattr(fit, "deviance", np.nan),
        "aic": fit.aic,
        "bic": fit.bic,
        "note": ", ".join(irregular),
    }


def compare_links(
    formula: Any,
    data: Any,
    links: Iterable[Any] | Mapping[str, Any] = STANDARD,
    *,
    model: str | Callable[..., Fit] = "glm",
    **options: Any,
) -> "pd.DataFrame":
    """Fit one model with each of several links, and tabulate the fits.

    Parameters
    ----------
    formula, data
        As for `jc.glm`.
    links : list or dict, default the five standard links
        Links or their names. A dict gives the rows its own labels.
    model : str or callable, default "glm"
        "glm", "cumulative", "sequential", or a function like `jc.glm`.
    **options
        Further arguments of each fit.

    Returns
    -------
    DataFrame
        A row for each link, the best by AIC first. One whose fit fails keeps its row, with a warning.

    Examples
    --------
    >>> import jaxcat as jc
    >>> data = jc.datasets.aspirin()
    >>> table = jc.compare_links("infarction == 'yes' ~ treatment", data, ["logit"], weights="count")
    >>> table["n_params"].tolist()
    [2]
    """
    import pandas as pd

    if isinstance(model, str) and model not in ("glm", *ORDINAL_MODELS):
        raise ValueError(f'model must be "glm", "cumulative" or "sequential", not {model!r}.')
    fitter: Callable[..., Fit] = model if callable(model) else glm if model == "glm" else ordinal
    options |= {"model": model} if model in ORDINAL_MODELS else {}
    if not (labelled := _labelled(links)):
        raise ValueError('Give at least one link to compare, as in links=["logit", "probit"].')
    rows = {}
    for label, link in labelled.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BoundaryWarning)  # the table says so
                rows[label] = _row(fitter(formula, data, link=link, **options))
        except ConvergenceError as error:
            warn(f"The {label} link has no fit. {error}")
            rows[label] = {"shape": "", "note": "did not converge"}
    columns = ["shape", "n_params", "llf", "deviance", "aic", "delta_aic", "bic", "note"]
    table = result_table(list(rows.values()), pd.Index(list(rows), name="link"), columns)
    table["delta_aic"] = table["aic"] - table["aic"].min()
    return table.sort_values(["aic", "deviance"], kind="stable")
