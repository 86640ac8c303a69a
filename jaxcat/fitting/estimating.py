"""The methods of a `Fit` that give estimates and their intervals."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference import delta, submodels
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import as_matrix, written
from jaxcat.inference.profiles import Profile
from jaxcat.inference.results import wald_columns
from jaxcat.runtime.backend import Array, ArrayLike, PyTree

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str] | None


def _frame(columns: Mapping[str, Array], labels: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns, None if labels is None else pd.Index(labels, dtype=object))


class Estimating(Fitted):
    """Intervals, contrasts and the delta method."""

    def _named_positions(self, names: Names) -> list[int]:
        """The positions of parameters, hidden ones included, or of those of a term."""
        if names is None:
            return list(range(len(self.names)))
        position = {name: j for j, name in enumerate(self._problem.names)}
        found: list[int] = []
        for name in [names] if isinstance(names, str) else names:
            if name not in position and name not in self.terms:
                raise ValueError(f"{name!r} is no parameter. The parameters are {listed(position, 20)}.")
            found += [position[name]] if name in position else self.terms[name]
        return found

    def _profile_of(self, contrast: Array, label: str) -> Profile:
        return Profile(self, contrast, label)

    def _inference_table(
        self,
        found: delta.Estimates,
        errors: Array,
        alpha: float,
        method: str = "wald",
        shift: ArrayLike = 0.0,
        null: Any = 0.0,
    ) -> "pd.DataFrame":
        """Estimates with their intervals by `method`, and with its tests against `null` unless that is None.

        The estimates of a profile are their slopes times the parameters, plus `shift`.
        """
        if method not in ("wald", "profile"):
            raise ValueError(f'method must be "wald" or "profile", not {method!r}.')
        errors, tested = np.where(found.regular, errors, np.nan), null is not None
        columns = wald_columns(found.values, errors, alpha, self._wald_df, null if tested else 0.0)
        if method == "profile":
            self._need_likelihood("A profile interval")
            shifts = np.broadcast_to(shift, len(errors))
            for i, curve in enumerate(map(self._profile_of, found.slopes, found.labels)):
                columns["lower"][i], columns["upper"][i] = np.add(curve.interval(alpha), shifts[i])
                if tested:
                    columns["statistic"][i], columns["pvalue"][i] = curve.test(null - shifts[i])
        if not tested:
            del columns["statistic"], columns["pvalue"]
        return _frame(columns, found.labels)

    def _parameter_table(
        self, at: list[int], alpha: float, method: str, null: ArrayLike | None = 0.0
    ) -> "pd.DataFrame":
        labels, (values, regular) = [self._problem.names[j] for j in at], self._reported
        slopes = submodels.units(self, at).T if method == "profile" else None
        found = delta.Estimates(labels, values[at], slopes, regular[at])
        return self._inference_table(found, self._standard_errors[at], alpha, method, null=null)

    def conf_int(self, alpha: float = 0.05, method: str = "wald", params: Names = None) -> "pd.DataFrame":
        """Intervals of level `1 - alpha`, as columns `lower` and `upper`, for the `params` or terms named.

        A "profile" interval holds the values that `lr_test` does not reject. It is open-ended where the
        likelihood is, and exists for infinite and boundary estimates too.
        """
        self._need_no_selection("A confidence interval")
        return self._parameter_table(self._named_positions(params), alpha, method, None)[["lower", "upper"]]

    def profile(
        self, params: Names = None, values: Any = None, alpha: float = 0.01, points: int = 21
    ) -> "pd.DataFrame":
        """The profile likelihood of the `params` named, at `values` or across the `1 - alpha` interval.

        A row has the `term`, its `value`, the likelihood-ratio `statistic` there, and its `signed_root`.
        """
        self._need_likelihood("A profile")
        rows = []
        for j in self._named_positions(params):
            if params is None and self._optimum.aliased[j]:
                continue
            curve = self._profile_of(submodels.units(self, [j])[:, 0], self._problem.names[j])
            for at in curve.grid(alpha, points) if values is None else np.ravel(values).astype(float):
                statistic = curve.statistic(at)
                rows.append((curve.name, at, statistic, np.sign(at - curve.estimate) * np.sqrt(statistic)))
        return _frame(
            dict(zip(("term", "value", "statistic", "signed_root"), zip(*rows, strict=True), strict=False))
        )

    def _delta_errors(self, found: delta.Estimates) -> Array:
        return np.linalg.norm(found.slopes @ self._root(), axis=1)

    def delta(
        self, function: Callable[[PyTree], Any], alpha: float = 0.05, null: Any = None
    ) -> "pd.DataFrame":
        """Any JAX function of `estimate`, with standard errors and intervals by the delta method.

        It may return a number, an array or a dict. For a named model it may index its argument by name.
        There are tests only against a `null` value: a number, one for each entry, or a dict by label.
        """
        found = delta.linearised(self, function)
        null = None if null is None else delta.null_values(null, found.labels)
        return self._inference_table(found, self._delta_errors(found), alpha, null=null)

    def contrast(self, contrasts: Any, alpha: float = 0.05, method: str = "wald") -> "pd.DataFrame":
        """Linear combinations of parameters: text such as "a - b, a + 2 * c", a matrix, or a dict of those.

        One that the data determine has a finite estimate, even if its parameters are infinite. Each is
        tested against zero, by the test that goes with the `method` of its interval.
        """
        parts = contrasts.items() if isinstance(contrasts, Mapping) else [(None, contrasts)]
        labels: list[Any] = []
        rows, shifts = [], []
        for label, part in parts:
            matrix, values = as_matrix(part, self.names)
            texts = [written(row, -value, self.names) for row, value in zip(matrix, values, strict=True)]
            labels += (
                texts if label is None else [label] if len(texts) == 1 else [f"{label}: {t}" for t in texts]
            )
            rows.append(matrix)
            shifts.append(-values)
        found = delta.linear(self, labels, self._contrasts(np.vstack(rows)), np.hstack(shifts))
        return self._inference_table(found, self._delta_errors(found), alpha, method, np.hstack(shifts))

    def _ratios(self, kind: str, alpha: float, method: str, params: Names) -> "pd.DataFrame":
        known = self._parameters
        if any(row.predictor == "scale" for row in known.rows) and not self._ratio_kinds:
            raise ValueError(f"With scale= the {kind} ratios differ from row to row. Use marginal_effects.")
        predictors = [predictor for predictor, own in self._ratio_kinds.items() if own == kind]
        if not predictors:
            instead = f"{self._ratio_kind}_ratios" if self._ratio_kind else "marginal_effects or delta"
            raise ValueError(
                f"Slopes are log {kind} ratios only under the built-in "
                f"{'logit' if kind == 'odds' else 'log'} link, or in a jc.Regression that declares ratios=, "
                f"and this fit is: {self._title}. Use {instead}."
            )
        slopes = sorted(j for each in submodels.slope_terms(self).values() for j in each)
        at = (
            [j for j in slopes if known[j].predictor in predictors]
            if params is None
            else self._named_positions(params)
        )
        if others := [known[j].name for j in at if known[j].term and known[j].predictor not in predictors]:
            raise ValueError(f"{listed(others)} is in a predictor whose slopes are no log {kind} ratios.")
        table = self._parameter_table(at, alpha, method)
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "lower", "upper"]])
        return ratios.assign(pvalue=table["pvalue"]).rename(columns={"estimate": f"{kind}_ratio"})

    def odds_ratios(self, alpha: float = 0.05, method: str = "wald", params: Names = None) -> "pd.DataFrame":
        """`exp` of the slopes of a logit model, with the intervals and the p-values of `method`."""
        return self._ratios("odds", alpha, method, params)

    def rate_ratios(self, alpha: float = 0.05, method: str = "wald", params: Names = None) -> "pd.DataFrame":
        """The same for the log link: ratios of rates or means, or of risks in a binomial model."""
        return self._ratios("rate", alpha, method, params)
