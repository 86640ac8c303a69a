"""Tests of specific objectivity: the difficulties must be the same in every group of persons."""

from typing import Any

import numpy as np
from scipy import special

from jaxcat.frames.items import Responses
from jaxcat.frames.levels import check_spelling
from jaxcat.frames.source import Source
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.links import LINKS
from jaxcat.models.items.likelihood import RaschModel
from jaxcat.models.items.linkage import free_comparisons, pair_counts
from jaxcat.models.items.solve import Solved, solve
from jaxcat.runtime.backend import Array


def split(responses: Responses, groups: Any) -> dict[Any, np.ndarray]:
    """Each group's rows, from one label a person or from a split of the raw scores."""
    codes, weights = responses.codes, responses.frequencies
    present = (weights > 0) & (codes >= 0).any(axis=1)
    if isinstance(groups, str):
        if groups not in ("median", "mean"):
            raise ValueError(
                f'groups must be "median", "mean" or one label for each person, not {groups!r}. '
                "To split by a column, pass the column itself."
            )
        scores, weights = (codes == 1).sum(axis=1), weights * present
        centre = np.average(scores, weights=weights)
        if groups == "median":
            centre = np.quantile(scores, 0.5, weights=weights, method="inverted_cdf")
        masks = {"low": scores <= centre, "high": scores > centre}
    else:
        column = Source.of_rows(len(codes), responses.index).given(groups, "groups").coded()
        if column.missing is not None and column.missing[present].any():
            raise ValueError("groups has missing labels. Give them a label, or fit without those persons.")
        levels = column.take(present).observed()
        check_spelling("groups", levels, "pass their codes, as from pandas.factorize")
        position = column.codes_in(levels)
        masks = {level: position == i for i, level in enumerate(levels)}
    rows = {label: np.flatnonzero(mask & present) for label, mask in masks.items() if (mask & present).any()}
    if len(rows) < 2:
        raise ValueError(
            "All persons fall in one group, so there is nothing to compare. Split them otherwise."
        )
    return rows


def _conditional(responses: Responses, label: Any, rows: Array) -> Solved:
    weights = None if responses.weights is None else responses.weights[rows]
    try:
        return solve(RaschModel("cml", LINKS["logit"]), responses.codes[rows], weights, responses.items)
    except ValueError as error:
        raise ValueError(f"The group {label!r} cannot be fitted on its own. {error}") from None


def andersen(responses: Responses, groups: dict[Any, np.ndarray]) -> TestResult:
    """Twice the gain in the conditional log-likelihood from giving each group its own difficulties."""
    parts = [_conditional(responses, label, rows) for label, rows in groups.items()]
    whole = _conditional(responses, "of all persons", np.concatenate(list(groups.values())))
    # An item that is infinite for all persons together is so in each group, and is no part of the test.
    shared = whole.linkage.block == whole.linkage.block[:, None]
    free = [free_comparisons(pair_counts(responses.codes[rows], None) * shared) for rows in groups.values()]
    df = sum(free) - whole.optimum.rank
    gain = sum(part.optimum.loglik for part in parts) - whole.optimum.loglik
    return chi_square_test("Andersen's likelihood-ratio test", 2 * gain, df)


def item_wald(responses: Responses, groups: dict[Any, np.ndarray]) -> dict[str, Array]:
    """Each group's difficulties, centred on the items that all groups can compare, and their Wald tests."""
    parts = [_conditional(responses, label, rows) for label, rows in groups.items()]
    blocks = np.array([part.linkage.block for part in parts])
    together = (blocks[:, :, None] == blocks[:, None, :]).all(axis=0)
    centring = np.eye(len(together)) - together / together.sum(axis=1)
    centring[together.sum(axis=1) < 2] = np.nan
    estimates = np.array([centring @ part.optimum.theta for part in parts])
    variances = np.array([((centring @ part.optimum.root) ** 2).sum(axis=1) for part in parts])
    table: dict[str, Array] = {}
    for label, estimate, variance in zip(groups, estimates, variances, strict=True):
        table |= {f"difficulty[{label}]": estimate, f"se[{label}]": np.sqrt(variance)}
    if len(parts) == 2:
        table["z"] = (estimates[0] - estimates[1]) / np.sqrt(variances.sum(axis=0))
    pooled = (estimates / variances).sum(axis=0) / (1 / variances).sum(axis=0)
    statistic, df = ((estimates - pooled) ** 2 / variances).sum(axis=0), len(parts) - 1
    return table | {
        "statistic": statistic,
        "df": np.full(len(pooled), df),
        "pvalue": special.chdtrc(df, statistic),
    }
