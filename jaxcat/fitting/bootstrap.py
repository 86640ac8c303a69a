"""`jc.bootstrap` and `jc.bootstrap_test`, for any fit."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxcat.fitting.fit import Fit
from jaxcat.fitting.members import Members
from jaxcat.inference import bootstrap as core
from jaxcat.inference.delta import entry_labels
from jaxcat.inference.refits import OK, UNCONVERGED, check_count
from jaxcat.inference.results import TestResult, critical_value
from jaxcat.inference.testing import likelihood_ratio
from jaxcat.report.summary import Summary
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import Storable
from jaxcat.runtime.closures import detached
from jaxcat.runtime.precision import float64

if TYPE_CHECKING:
    import pandas as pd


def _measure(fit: Fit, function: Callable[[Any], Any] | None, by_name: bool, values: Array) -> Any:
    """`function` of the parameters `values`, as a pytree."""
    shown, unravel = values[: len(fit.names)].copy(), fit._problem.unravel
    if function is None:
        return shown
    result = function(unravel(values.copy()) if unravel else fit._series(values) if by_name else shown)
    return OrderedDict(result.items()) if hasattr(result, "keys") else result


def _flat(measure: Callable[[Array], Any], values: Array) -> Array:
    return np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(measure(values))], dtype=float)


def _statistic(fit: Fit, function: Callable[[Any], Any] | None) -> tuple[Callable[[Array], Array], list[str]]:
    """The statistic as a function from vector to vector, and its labels.

    As in `Fit.delta`, it may index a named model's parameters by position or by name.
    """
    measure = partial(_measure, fit, function, False)
    try:
        result = measure(fit._reported[0])
    except (TypeError, IndexError, AttributeError):
        result = (measure := partial(_measure, fit, function, True))(fit._reported[0])
    return partial(_flat, measure), fit.names if function is None else entry_labels(result)


@dataclass(eq=False, repr=False)
class Bootstrap(Members, Storable):
    """The values of a statistic in resamples of the data.

    `bse`, `bias` and `cov_params` use the resamples whose `status` is "ok". In an interval an infinite
    replicate keeps its rank, so that the interval may be open-ended; one that is NaN is left out.

    Attributes
    ----------
    kind : str
        "nonparametric", "cluster" or "parametric".
    estimate : Series
        The statistic in the data.
    replicates : DataFrame
        The statistic, with a row for each resample.
    """

    kind: str
    estimate: "pd.Series"
    replicates: "pd.DataFrame"
    _accelerate: Callable[[], Array]

    @property
    def _good(self) -> "pd.DataFrame":
        return self.replicates[self.status == OK].replace([np.inf, -np.inf], np.nan)

    @property
    def bse(self) -> "pd.Series":
        """The standard deviation of the replicates."""
        return self._good.std(skipna=False)

    @property
    def bias(self) -> "pd.Series":
        """The mean of the replicates, less the estimate."""
        return self._good.mean(skipna=False) - self.estimate

    def cov_params(self) -> "pd.DataFrame":
        """The covariance of the replicates, as a frame."""
        return self._good.cov(min_periods=len(self._good))

    @cached_property
    def acceleration(self) -> np.ndarray:
        """The BCa interval's constant for each statistic."""
        return np.asarray(self._accelerate())

    def conf_int(self, alpha: float = 0.05, method: str = "percentile") -> "pd.DataFrame":
        """Intervals from the quantiles of the replicates.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"percentile", "bca"}, default "percentile"
            "bca" is bias-corrected and accelerated.

        Returns
        -------
        DataFrame
            The columns `lower` and `upper`.
        """
        import pandas as pd

        critical_value(alpha)  # refuses a level outside (0, 1)
        if str(method).lower() not in ("percentile", "bca"):
            raise ValueError(f'method must be "percentile" or "bca", not {method!r}.')
        limits = []
        with np.errstate(all="ignore"):
            for j, values in enumerate(self.replicates.to_numpy().T):
                levels = np.array([alpha / 2, 1 - alpha / 2])
                if method.lower() == "bca":
                    levels = core.bca_levels(values, self.estimate.iloc[j], self.acceleration[j], levels)
                limits.append(core.quantiles(values, levels))
        return pd.DataFrame(limits, self.estimate.index, ["lower", "upper"])

    def to_frame(self, alpha: float = 0.05, method: str = "percentile") -> "pd.DataFrame":
        """The results as a tidy frame.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"percentile", "bca"}, default "percentile"
            "bca" is bias-corrected and accelerated.

        Returns
        -------
        DataFrame
            The columns `term`, `estimate`, `bias`, `se`, `lower` and `upper`.
        """
        table = self.estimate.to_frame("estimate").assign(bias=self.bias, se=self.bse)
        return table.join(self.conf_int(alpha, method)).rename_axis("term").reset_index()

    def summary(self, alpha: float = 0.05, method: str = "percentile") -> Summary:
        """The results as a table, which prints as text and shows as HTML.

        Parameters
        ----------
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.
        method : {"percentile", "bca"}, default "percentile"
            "bca" is bias-corrected and accelerated.

        Returns
        -------
        Summary
        """
        table = self.to_frame(alpha, method).set_index("term")
        facts = [("Resamples", len(self.status)), ("Failed", self.n_failed)]
        notes = [f"The intervals are {100 * (1 - alpha):g}% {method} intervals.", *self._notes()]
        return Summary(f"{self.kind.capitalize()} bootstrap", facts, table, notes)

    _consequence = (
        "They are left out of the bias and the standard errors. In the intervals an infinite estimate keeps "
        "its rank. Where separation is the cause, fit with firth=True."
    )


def _resampler(fit: Fit, kind: str, cluster: Any) -> core.Draw:
    if kind not in ("nonparametric", "cluster", "parametric"):
        raise ValueError(f'kind must be "nonparametric", "cluster" or "parametric", not {kind!r}.')
    if (kind == "cluster") != (cluster is not None):
        raise ValueError('kind="cluster" and cluster= go together: `cluster` has a label for each row.')
    if kind == "parametric":
        return fit._draw
    return fit._resampler(cluster)


def _checked(fit: Any, n: Any, seed: Any) -> tuple[int, int]:
    """The count, and a seed from which the same resamples can be drawn again."""
    if not isinstance(fit, Fit):
        raise TypeError(f"The bootstrap takes a fit, such as that of jc.glm, not a {type(fit).__name__}.")
    fit._check_data()
    reusable = isinstance(seed, int | np.integer)
    return check_count(n, "resamples"), seed if reusable else int(np.random.default_rng(seed).integers(2**63))


@float64()
def bootstrap(
    fit: Fit,
    n: int = 1000,
    kind: str | None = None,
    *,
    cluster: Any = None,
    seed: Any = None,
    statistic: Callable[[Any], Any] | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Refit a model to resamples of its data.

    Parameters
    ----------
    fit : Fit
        Any fit that has its rows.
    n : int, default 1000
        The number of resamples.
    kind : {"nonparametric", "cluster", "parametric"}, optional
        What is drawn: observations, of which a frequency weight counts as so many; whole clusters; or
        responses from the fit. The default is "nonparametric", or with `cluster`, "cluster".
    cluster : str or array, optional
        The column, or the labels, of the groups to resample.
    seed : int, optional
        Repeats the draws.
    statistic : callable, optional
        Takes the parameters, by name, by position or shaped like `init`, and returns a number, an array, a
        dict or a Series. By default it is the parameters themselves.
    progress : bool, optional
        Whether to show a progress bar. By default one appears once a run has taken five seconds.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    >>> round(float(jc.bootstrap(fit, 200, seed=1).bse["treatment[T.placebo]"]), 1)  # Woolf's is 0.123
    0.1
    """
    import pandas as pd

    n, seed = _checked(fit, n, seed)
    kind = kind or ("nonparametric" if cluster is None else "cluster")
    draw = _resampler(fit, kind, cluster)
    measure, names = _statistic(fit, detached(statistic))
    estimate = measure(fit._reported[0])
    params, status = core.replicate(fit, draw, n, seed, progress)
    values = np.full((n, len(estimate)), np.nan)
    for j in np.flatnonzero(~np.isnan(params).all(axis=1)):
        values[j] = measure(params[j])
    status[(status == OK) & ~np.isfinite(values[:, np.isfinite(estimate)]).all(axis=1)] = (
        "statistic not finite"
    )
    result = Bootstrap(
        pd.Series(status, name="status"),
        kind,
        pd.Series(estimate, names),
        pd.DataFrame(values, columns=names),
        partial(core.acceleration, fit, draw, n, seed, measure),
    )
    result._announce()
    return result


@dataclass(eq=False, repr=False)
class BootstrapTest(Members):
    """A likelihood-ratio test whose p-value comes from draws under the hypothesis.

    Attributes
    ----------
    asymptotic : TestResult
        The usual test. It has no p-value if the hypothesis leaves a parameter without effect.
    replicates : ndarray
        The statistic in each draw.
    """

    asymptotic: TestResult
    replicates: Array

    @property
    def statistic(self) -> float:
        """The likelihood-ratio statistic in the data."""
        return self.asymptotic.statistic

    @property
    def df(self) -> float:
        """The number of restrictions."""
        return self.asymptotic.df

    @property
    def pvalue(self) -> float:
        """`(1 + those at least as large) / (1 + all)`, over the replicates that did not fail."""
        good = self.replicates[self.status == OK]
        count = np.sum(good >= self.statistic * (1 - 1e-7) - 1e-7)
        return float((1 + count) / (1 + len(good))) if len(good) else np.nan

    def __repr__(self) -> str:
        text = f"Bootstrap likelihood-ratio test: statistic = {self.statistic:.6g}, p = {self.pvalue:.4g}"
        return " ".join([f"{text} from {len(self.status) - self.n_failed:,} draws.", *self._notes()])

    _repr_html_ = None  # type: ignore[assignment]
    _consequence = "They are left out of the p-value."


@float64()
def bootstrap_test(
    fit: Fit, hypothesis: Any, n: int = 1000, *, seed: Any = None, progress: bool | None = None
) -> BootstrapTest:
    """The likelihood-ratio test of a hypothesis, referred to data that are drawn under it.

    Parameters
    ----------
    fit : Fit
        A fit whose model can draw responses.
    hypothesis : str, tuple or Fit
        As for `Fit.lr_test`. It may lie on a boundary, or leave a parameter without effect.
    n : int, default 1000
        The number of draws.
    seed : int, optional
        Repeats the draws.
    progress : bool, optional
        Whether to show a progress bar. By default one appears once a run has taken five seconds.

    Returns
    -------
    BootstrapTest

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> jc.bootstrap_test(fit, "tnf = 0", 19, seed=1).pvalue  # no draw is as extreme
    0.05
    """
    import pandas as pd

    n, seed = _checked(fit, n, seed)
    fit._need_likelihood("The likelihood-ratio test")
    null = fit._null(hypothesis)
    asymptotic = (
        fit.lr_test(hypothesis) if null.identified else replace(likelihood_ratio(null), pvalue=np.nan)
    )
    optimum = null.whole_optimum()
    draw = replace(fit, _optimum=optimum)._draw
    statistics = core.null_statistics(null, optimum, draw, n, seed, progress)
    statistics /= 1 if asymptotic.df_denom is None else asymptotic.df
    status = pd.Series(np.where(np.isnan(statistics), UNCONVERGED, OK), name="status", dtype=object)
    result = BootstrapTest(status, asymptotic, statistics)
    result._announce()
    return result
