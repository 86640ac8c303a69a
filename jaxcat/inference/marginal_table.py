"""A table of marginal means, effects or contrasts, whose rows can be tested against each other."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxcat.errors import listed
from jaxcat.inference.multiplicity import adjusted, check_adjustment
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.inference.table import ResultTable
from jaxcat.runtime.backend import Array

PAIRS: dict[str, Callable[[Any], Any]] = {
    "reference": lambda order: ((order[0], other) for other in order[1:]),
    "sequential": pairwise,
    "all": lambda order: combinations(order, 2),
}
_ROUNDING = 1e-6  # a combination with a smaller share of its parts' errors is zero whatever the data


def _members(keys: Sequence[Hashable]) -> list[list[int]]:
    """The positions of each distinct key."""
    found: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        found.setdefault(key, []).append(position)
    return list(found.values())


@dataclass(frozen=True, eq=False)
class Joint:
    """Estimates `values` with the covariance `root @ root.T`, and a dict of `labels` for each.

    They are the logarithms of what is shown if `logged`. Their tests are t on `df` degrees of freedom, or z.
    """

    labels: Sequence[Mapping[str, Any]]
    values: Array
    root: Array
    df: float | None
    logged: bool = False

    @property
    def shown(self) -> Array:
        return np.exp(self.values) if self.logged else self.values

    def take(self, rows: Array) -> "Joint":
        labels = [self.labels[row] for row in rows.tolist()]
        return replace(self, labels=labels, values=self.values[rows], root=self.root[rows])

    def combined(self, labels: Sequence[Mapping[str, Any]], weights: Array) -> "Joint":
        """The combinations that the rows of `weights` give. Only the estimates in each can make it NaN."""
        values, root = np.zeros(len(weights)), np.zeros((len(weights), self.root.shape[1]))
        errors = np.linalg.norm(self.root, axis=1)
        for j, row in enumerate(weights):
            used = np.flatnonzero(row)
            values[j], root[j] = row[used] @ self.values[used], row[used] @ self.root[used]
            rounding = _ROUNDING * np.abs(row[used]) @ errors[used]
            if np.linalg.norm(root[j]) < rounding:
                values[j], root[j] = values[j] * (abs(values[j]) > rounding), 0.0
        return replace(self, labels=labels, values=values, root=root)

    def table(
        self, alpha: float, adjust: str | None = None, families: Sequence[Hashable] | None = None
    ) -> "MarginalTable":
        """The tests and intervals, adjusted among the rows that have the same entry of `families`."""
        errors = np.linalg.norm(self.root, axis=1)
        pvalues, reach = np.zeros((2, len(errors)))
        with np.errstate(all="ignore"):
            z = np.where(errors > 0, self.values / errors, np.nan)
            for rows in _members([0] * len(z) if families is None else families):
                pvalues[rows], reach[rows] = adjusted(z[rows], self.df, alpha, adjust)
            back: Any = np.exp if self.logged else np.asarray
            figures = {
                "estimate": self.shown,
                "se": errors * self.shown if self.logged else errors,
                "statistic": z,
                "pvalue": pvalues,
                "lower": back(self.values - reach * errors),
                "upper": back(self.values + reach * errors),
            }
        names = self.labels[0] if self.labels else ()
        table = MarginalTable({name: [labels[name] for labels in self.labels] for name in names} | figures)
        table._joint = self
        return table


class MarginalTable(ResultTable):
    """A pandas frame of estimates that knows their covariance, also after rows are selected or sorted.

    `marginal_means`, `marginal_effects` and `marginal_contrasts` return one.
    """

    _metadata: ClassVar[list[str]] = ["_joint"]
    _joint: Joint | None = None

    def _rows(self) -> Joint:
        """The estimates that are now in the table, which are found by its index."""
        joint, rows = self._joint, self.index.to_numpy()
        if joint is not None and rows.dtype.kind == "i" and np.isin(rows, range(len(joint.values))).all():
            found = joint.take(rows)
            if "estimate" in self and np.array_equal(found.shown, self["estimate"], equal_nan=True):
                return found
        raise ValueError(
            "The index or the estimates of this table have been changed, so their covariance is lost. Select "
            "rows of the table as it was returned, and keep its index."
        )

    def _compared(self, pairs: str, over: str | Sequence[str] | None) -> tuple[Joint, list[int]]:
        """The differences between rows that differ only in the columns `over`, and the family of each."""
        joint = self._rows()
        if pairs not in PAIRS:
            raise ValueError(f"The pairs must be one of {listed(map(repr, PAIRS))}, not {pairs!r}.")
        names = list(joint.labels[0]) if joint.labels else []
        if over is None:
            varying = [name for name in names if len({labels[name] for labels in joint.labels}) > 1]
            over = [name for name in varying if name != "category"] or varying
        over = [over] if isinstance(over, str) else list(over)
        if unknown := [name for name in over if name not in names]:
            raise ValueError(f"The rows have no label {unknown[0]!r}. They are labelled by {listed(names)}.")
        others = [name for name in names if name not in over]
        heading = "comparison" + "_" * ("comparison" in others)

        def written(row: int) -> str:
            text = ", ".join(str(joint.labels[row][name]) for name in over)
            return f"({text})" if " " in text else text

        labels, weights, families, units = [], [], [], np.eye(len(joint.values))
        for family, rows in enumerate(_members([tuple(x[name] for name in others) for x in joint.labels])):
            for a, b in PAIRS[pairs](rows):
                text = f"{written(b)} {'/' if joint.logged else '-'} {written(a)}"
                labels.append({name: joint.labels[a][name] for name in others} | {heading: text})
                weights.append(units[b] - units[a])
                families.append(family)
        if not labels:
            raise ValueError("There are no two rows to compare. Ask for more, as with by= or at=.")
        return joint.combined(labels, np.array(weights)), families

    def differences(
        self,
        contrasts: str | Mapping[str, Sequence[float]] = "all",
        over: str | Sequence[str] | None = None,
        *,
        adjust: str | None = None,
        alpha: float = 0.05,
    ) -> "MarginalTable":
        """Compare the rows of this table with each other. Ratios are compared by their ratio.

        Parameters
        ----------
        contrasts : {"all", "reference", "sequential"} or dict, default "all"
            Which pairs to compare: all, each with the first, or each with the one before. A dict has a label
            and a weight for each row, as in `{"trend": [-1, 0, 1]}`.
        over : str or list of str, optional
            Pair only rows that differ in these columns and agree in the other labels. By default rows are
            paired within each `category`.
        adjust : {"holm", "bonferroni", "tukey", "fdr"}, optional
            Allow for the other comparisons that have the same other labels.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            A table like this one, with a row for each `comparison`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.marginal_effects("tnf", {"ifn": [0, 100]}).differences().comparison.tolist()
        ['100 - 0']
        """
        check_adjustment(adjust, isinstance(contrasts, str) and contrasts == "all")
        if isinstance(contrasts, str):
            joint, families = self._compared(contrasts, over)
            return joint.table(alpha, adjust, families)
        rows = (
            [np.asarray(row, float) for row in contrasts.values()] if isinstance(contrasts, Mapping) else []
        )
        if not rows or any(row.shape != (len(self),) for row in rows):
            raise ValueError(
                f"Give a dict with a weight for each of the {len(self)} rows in each of its entries."
            )
        labels = [{"comparison": label} for label in contrasts]
        return self._rows().combined(labels, np.array(rows)).table(alpha, adjust)

    def wald_test(self, over: str | Sequence[str] | None = None) -> TestResult:
        """Test at once that the rows which `differences` would pair are all equal.

        Parameters
        ----------
        over : str or list of str, optional
            As for `differences`.

        Returns
        -------
        TestResult
            Wald's test, on as many degrees of freedom as there are independent differences.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.marginal_effects().wald_test().df
        1
        """
        joint = self._compared("reference", over)[0]
        errors = np.linalg.norm(joint.root, axis=1)
        if not np.isfinite(errors + joint.values).all():
            raise ValueError("Some rows have no standard error, so there is no Wald test. Select the others.")
        if not (varies := errors > 0).any():
            raise ValueError(
                "The model fixes the differences between these rows, so there is nothing to test."
            )
        axes, sizes, _ = np.linalg.svd(joint.root[varies] / errors[varies, None], full_matrices=False)
        real = sizes > _ROUNDING * sizes.max()
        parts = (joint.values[varies] / errors[varies] @ axes)[real] / sizes[real]
        return chi_square_test("Wald test of equality", float(parts @ parts), int(real.sum()), joint.df)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates in this table, by the delta method.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each row of the table.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.marginal_effects().cov_params().shape
        (2, 2)
        """
        joint = self._rows()
        root = joint.root * joint.shown[:, None] if joint.logged else joint.root
        return pd.DataFrame(root @ root.T, self.index, self.index)
