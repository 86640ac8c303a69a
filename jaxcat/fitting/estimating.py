"""The methods of a `Fit` that give estimates and their intervals."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.errors import listed
from jaxcat.fitting.updating import Updating
from jaxcat.inference import delta, submodels
from jaxcat.inference.hypotheses import as_matrix, written
from jaxcat.inference.profiles import Profile
from jaxcat.inference.results import result_table, wald_columns
from jaxcat.runtime.backend import Array, ArrayLike, PyTree

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str] | None


def _frame(columns: Mapping[str, Array], labels: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return result_table(columns, None if labels is None else pd.Index(labels, dtype=object))


class Estimating(Updating):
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
            for i in map(int, np.flatnonzero(~self._is_fixed(found.slopes))):
                curve = self._profile_of(found.slopes[i], found.labels[i])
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
        """Confidence intervals for the parameters.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"wald", "profile"}, default "wald"
            A profile interval holds the values that `lr_test` does not reject. It is open-ended where the
            likelihood is, and exists for infinite and boundary estimates too.
        params : str or list of str, optional
            Names of parameters or of terms. By default, all parameters.

        Returns
        -------
        pandas.DataFrame
            The columns `lower` and `upper`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.conf_int(method="profile", params="tnf").shape
        (1, 2)
        """
        self._need_no_selection("A confidence interval")
        return self._parameter_table(self._named_positions(params), alpha, method, None)[["lower", "upper"]]

    def profile(
        self, params: Names = None, values: Any = None, alpha: float = 0.01, points: int = 21
    ) -> "pd.DataFrame":
        """The profile likelihood of each parameter.

        Parameters
        ----------
        params : str or list of str, optional
            Names of parameters or of terms. By default, all parameters.
        values : array, optional
            Where to evaluate it. By default, across its interval.
        alpha : float, default 0.01
            That interval has the level `1 - alpha`.
        points : int, default 21
            How many values to take in it.

        Returns
        -------
        pandas.DataFrame
            A row has the `term`, its `value`, the likelihood-ratio `statistic` there, and its `signed_root`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> bool(fit.profile("tnf", [fit.params["tnf"]]).statistic[0] < 1e-6)
        True
        """
        self._need_likelihood("A profile")
        rows = []
        for j in self._named_positions(params):
            unit = submodels.units(self, [j]).T
            if (params is None and self._optimum.aliased[j]) or self._is_fixed(unit)[0]:
                continue
            curve = self._profile_of(unit[0], self._problem.names[j])
            for at in curve.grid(alpha, points) if values is None else np.ravel(values).astype(float):
                statistic = curve.statistic(at)
                rows.append((curve.name, at, statistic, np.sign(at - curve.estimate) * np.sqrt(statistic)))
        return _frame(
            dict(zip(("term", "value", "statistic", "signed_root"), zip(*rows, strict=True), strict=False))
        )

    def _delta_errors(self, found: delta.Estimates) -> Array:
        return np.where(
            self._is_fixed(found.slopes), np.nan, np.linalg.norm(found.slopes @ self._root(), axis=1)
        )

    def delta(
        self, function: Callable[[PyTree], Any], alpha: float = 0.05, null: Any = None
    ) -> "pd.DataFrame":
        """Estimate any function of the parameters, with standard errors by the delta method.

        Parameters
        ----------
        function : callable
            A JAX function of `estimate` that returns a number, an array or a dict. For a named model it may
            index its argument by name.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        null : float, array or dict, optional
            The value to test against: one for all, one for each entry, or a dict by label. Without it there
            are no tests.

        Returns
        -------
        pandas.DataFrame
            A row for each entry, with `estimate`, `se`, `lower` and `upper`, and any `statistic` and
            `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.delta(lambda b: {"ratio": b["tnf"] / b["ifn"]}, null=1).index.tolist()
        ['ratio']
        """
        found = delta.linearised(self, function)
        null = None if null is None else delta.null_values(null, found.labels)
        return self._inference_table(found, self._delta_errors(found), alpha, null=null)

    def contrast(self, contrasts: Any, alpha: float = 0.05, method: str = "wald") -> "pd.DataFrame":
        """Estimate linear combinations of the parameters, and test each against zero.

        One that the data determine has a finite estimate, even if its parameters are infinite.

        Parameters
        ----------
        contrasts : str, array, frame or dict
            Text such as "a - b, a + 2 * c", a matrix with a row for each, or a dict of those by label.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"wald", "profile"}, default "wald"
            Where the intervals and the tests come from.

        Returns
        -------
        pandas.DataFrame
            A row for each, with the columns `estimate`, `se`, `statistic`, `pvalue`, `lower` and `upper`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.contrast("tnf - ifn").index.tolist()
        ['tnf - ifn']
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
            instead = (
                f"{self._ratio_kind}_ratios" if self._ratio_kind else "ratios, marginal_effects or delta"
            )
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
        return self._exponentiated(at, alpha, method, f"{kind}_ratio")

    def _exponentiated(self, at: list[int], alpha: float, method: str, heading: str) -> "pd.DataFrame":
        table = self._parameter_table(at, alpha, method)
        ratios = {name: np.exp(table[name].to_numpy()) for name in ("estimate", "lower", "upper")}
        columns = {heading: ratios.pop("estimate"), **ratios, "pvalue": table["pvalue"].to_numpy()}
        return _frame(columns, table.index)

    def ratios(
        self, alpha: float = 0.05, method: str = "wald", params: Names = None, *, predictor: Any = None
    ) -> "pd.DataFrame":
        """`exp` of the slopes of any predictor of any model, with intervals.

        Each is the factor by which one unit multiplies `exp` of its predictor: the odds under a logit
        link, the mean under a log link, the hazard under a complementary log-log link, or a scale or
        dispersion. For ratios of the predictions themselves, under any link, use `marginal_contrasts`.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"wald", "profile"}, default "wald"
            Where the intervals and the tests come from.
        params : str or list of str, optional
            Names of parameters or of terms. By default, all slopes.
        predictor : str, optional
            Keep only those of one predictor, such as "mean", "zero", "scale" or "dispersion".

        Returns
        -------
        pandas.DataFrame
            The columns `ratio`, `lower`, `upper` and `pvalue`. The column `of` says "odds" or "rate" where
            the model declares that.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.ratios()["of"].tolist()
        ['rate', 'rate']
        """
        known = self._parameters
        at = known.positions(Role.SLOPE, Role.UNKNOWN) if params is None else self._named_positions(params)
        if predictor is not None:
            if predictor not in (names := dict.fromkeys(row.predictor for row in known.rows if row.term)):
                raise ValueError(
                    f"The model has no predictor {predictor!r}. It has {listed(map(repr, names))}."
                )
            at = [j for j in at if known[j].predictor == predictor]
        kinds = [self._ratio_kinds.get(known[j].predictor, "") if known[j].term else "" for j in at]
        return self._exponentiated(at, alpha, method, "ratio").assign(of=kinds)

    def odds_ratios(self, alpha: float = 0.05, method: str = "wald", params: Names = None) -> "pd.DataFrame":
        """`exp` of the slopes of a logit model, with intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"wald", "profile"}, default "wald"
            Where the intervals and the tests come from.
        params : str or list of str, optional
            Names of parameters or of terms. By default, all slopes that are log odds ratios.

        Returns
        -------
        pandas.DataFrame
            The columns `odds_ratio`, `lower`, `upper` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
        >>> round(float(fit.odds_ratios().odds_ratio.iloc[0]), 3)  # 189 * 10933 / (104 * 10845)
        1.832
        """
        return self._ratios("odds", alpha, method, params)

    def rate_ratios(self, alpha: float = 0.05, method: str = "wald", params: Names = None) -> "pd.DataFrame":
        """`exp` of the slopes under the log link: ratios of rates or means, or of risks in a binomial model.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"wald", "profile"}, default "wald"
            Where the intervals and the tests come from.
        params : str or list of str, optional
            Names of parameters or of terms. By default, all slopes that are log rate ratios.

        Returns
        -------
        pandas.DataFrame
            The columns `rate_ratio`, `lower`, `upper` and `pvalue`.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
        >>> fit.rate_ratios().index.tolist()
        ['tnf', 'ifn']
        """
        return self._ratios("rate", alpha, method, params)
