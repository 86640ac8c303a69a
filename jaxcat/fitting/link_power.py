"""`jc.link_power`: the size and the power of a link's test, by simulation."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.errors import ConvergenceError
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.members import Members
from jaxcat.inference.bootstrap import drawn
from jaxcat.inference.link_tests import SimplerLink, shape_null, with_link
from jaxcat.inference.refits import OK, UNCONVERGED, Refitter, check_count, groups
from jaxcat.inference.results import critical_value, mixture_test
from jaxcat.inference.submodels import inner_point
from jaxcat.report.summary import Summary
from jaxcat.runtime.backend import Array
from jaxcat.runtime.precision import float64
from jaxcat.solve.shapes import estimate_with_link

if TYPE_CHECKING:
    import pandas as pd

_LEVEL = 1e-6  # a difference of log-likelihoods that counts as none


@dataclass(eq=False, repr=False)
class LinkPower(Members):
    """How often a link's test rejects. `summary()` has the Monte Carlo errors too.

    Attributes
    ----------
    name : str
        Which test it is.
    alpha : float
        The level of the test.
    statistics, pvalues : DataFrame
        A column for the draws under the "null", and one for those under the "alternative".
    """

    name: str
    alpha: float
    statistics: "pd.DataFrame"
    pvalues: "pd.DataFrame"

    _consequence = "They are left out of the rates."

    def _rate(self, rejected: "pd.DataFrame", truth: str) -> tuple[float, float]:
        counted = rejected[truth][self.statistics[truth].notna()]
        return float(counted.mean()), float(counted.sem())

    @property
    def size(self) -> float:
        """The share of rejections where the simpler link is true."""
        return self._rate(self.pvalues < self.alpha, "null")[0]

    @property
    def power(self) -> float:
        """The share of rejections under the alternative."""
        return self._rate(self.pvalues < self.alpha, "alternative")[0]

    @property
    def critical_value(self) -> float:
        """The value that a share `alpha` of the statistics exceed where the simpler link is true."""
        return float(self.statistics["null"].quantile(1 - self.alpha))

    @property
    def adjusted_power(self) -> float:
        """The power at `critical_value`, which is comparable between tests of different sizes."""
        return self._rate(self.statistics > self.critical_value, "alternative")[0]

    def summary(self) -> Summary:
        """The rates of rejection, with their Monte Carlo standard errors."""
        import pandas as pd

        rejected = self.pvalues < self.alpha
        rates = {"size": self._rate(rejected, "null"), "power": self._rate(rejected, "alternative")}
        table = pd.DataFrame.from_dict(rates, "index", columns=["rate", "std err"])
        facts = [
            ("Draws of each", len(self.statistics)),
            ("Level", self.alpha),
            ("Simulated critical value", self.critical_value),
            ("Power at that value", self.adjusted_power),
        ]
        return Summary(self.name, facts, table, self._notes())


def _as_rows_of(fit: Any, source: Any, members: list[Any]) -> list[Any]:
    """Likelihoods that were drawn from `source`, under the link of `fit`. Their coefficients are the same."""
    own = fit._problem.objective.likelihood
    if source._problem is fit._problem:
        return members
    if own.regression is None:
        raise ValueError(
            "For this model, give the links of the simulation as values of the fit's own shapes."
        )
    return [replace(member, model=own.model, size=own.size, shapes=own.shapes) for member in members]


def _refitter(fit: Any, count: int) -> Refitter:
    return Refitter(fit._problem, fit._optimum.model, count, np.zeros(len(fit._problem.names), bool))


def _start(fit: Any, source: Any) -> Array:
    """The maxima lie around the truth, unless that has another link, or is too near a bound to start from."""
    model, truth = fit._optimum.model, source._optimum
    if source._problem is fit._problem and not truth.bounds:
        z = model.free(truth.w)
        if (np.abs(z[model.bounds.mask]) < 8).all() and np.isfinite(model.examine(z).decrement):
            return truth.w
    return model.to_working(inner_point(fit, fit._optimum))


def _gains(fit: Any, smaller: Any, source: Any, n: int, seed: Any, progress: bool | None) -> Array:
    """For `n` draws from `source`, the maximum under the link of `fit` less that under `smaller`."""
    large, small, gains = _refitter(fit, n), _refitter(smaller, n), []
    start = _start(fit, source)
    for group in groups(drawn(source._draw, n, seed), n, progress):
        members = _as_rows_of(fit, source, group)
        least = small.solve(_as_rows_of(smaller, source, group), smaller._optimum.w).value
        most = (
            np.full(len(group), np.nan) if fit._problem.link.singular else large.solve(members, start).value
        )
        # What Newton alone has missed takes the search of an ordinary fit.
        for j in np.flatnonzero(~(most > least - _LEVEL) & np.isfinite(least)):
            with suppress(ConvergenceError):
                most[j] = estimate_with_link(large.problem_for(members[int(j)])).value
        gains.append(most - least)
    gain = np.concatenate(gains)
    return np.where(gain < -100 * _LEVEL, np.nan, np.where(gain < _LEVEL, 0.0, gain))


@float64()
def link_power(
    fit: Fit,
    against: Any = None,
    alternative: Any = None,
    n: int = 1000,
    *,
    alpha: float = 0.05,
    seed: Any = None,
    progress: bool | None = None,
) -> LinkPower:
    """The size and the power of `jc.link_test` in data like the fit's, by simulation.

    Responses are drawn on the fit's own rows, from the simpler link's fit and from the alternative's.
    Both links are refitted to all draws in batches.

    Parameters
    ----------
    fit : Fit
        A fit whose link has estimated shapes.
    against : str, Link or mapping, optional
        The simpler link, as for `jc.link_test`.
    alternative : str, Link or mapping, optional
        The true link for the power: values of the shapes, or any other link. Its coefficients are fitted
        to the data. By default it is the fit itself.
    n : int, default 1000
        The number of draws under each link.
    alpha : float, default 0.05
        The level of the test.
    seed : int or numpy.random.Generator, optional
    progress : bool, optional
        Whether to show a bar. By default it shows once a run has taken five seconds.

    Returns
    -------
    LinkPower
        It has `size`, `power`, `critical_value`, `adjusted_power`, `statistics`, `pvalues` and `summary()`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> doses = {"x": [-2, -1, 0, 1, 2], "dead": [9, 30, 83, 159, 197], "n": [200] * 5}
    >>> fit = jc.glm("dead ~ x", doses, link="power_logit", trials="n")
    >>> study = link_power(fit, alternative={"a": 0.3}, n=100, seed=1)
    >>> study.size < 0.15 and study.power > 0.3
    True
    """
    import pandas as pd

    critical_value(alpha)  # checks alpha
    n, simpler = check_count(n, "draws"), SimplerLink.of(fit, against)
    if fit._dispersion_df is not None:
        raise ValueError("link_power is for models without an estimated dispersion. Use jc.bootstrap_test.")
    smaller = simpler.fitted or replace(fit, _optimum=simpler.null.whole_optimum())
    if isinstance(alternative, Mapping):
        truth = replace(fit, _optimum=shape_null(fit, alternative).whole_optimum())
    else:
        truth = fit if alternative is None else with_link(fit, alternative)
    if any(source._optimum.limit is not None for source in (smaller, truth)):
        raise ValueError(
            "The data are separated, so the fit has no finite coefficients to draw responses from."
        )
    rng, test = np.random.default_rng(seed), simpler.test
    statistics = pd.DataFrame(
        {
            name: 2 * _gains(fit, smaller, source, n, rng, progress)
            for name, source in (("null", smaller), ("alternative", truth))
        }
    )
    pvalues = statistics.map(lambda x: mixture_test("", x, test.df, test.on_boundary).pvalue, "ignore")
    status = pd.Series(np.where(statistics.isna().to_numpy().ravel("F"), UNCONVERGED, OK), name="status")
    result = LinkPower(status, test.name, alpha, statistics, pvalues)
    result._announce()
    return result
