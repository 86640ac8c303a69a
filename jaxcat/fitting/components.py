"""Principal-component estimation for collinear regressions, after Marx and Smith (1990)."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import solve_triangular

from jaxcat.errors import listed
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.ridge import named, no_slopes
from jaxcat.inference.submodels import restricted_optimum, with_information
from jaxcat.report.summary import Summary
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import Storable, recorded
from jaxcat.runtime.precision import float64

if TYPE_CHECKING:
    import pandas as pd

_RESULTS = (
    *("params", "estimate", "bse", "tvalues", "pvalues", "conf_int", "cov_params", "to_frame", "delta"),
    *(
        "nobs",
        "df_resid",
        "llf",
        "aic",
        "bic",
        "deviance",
        "dispersion",
        "predict",
        "fittedvalues",
        "residuals",
    ),
)


class ComponentFit(Storable):
    """A fit on some principal components, in terms of the original coefficients.

    It has a `Fit`'s estimates, errors, intervals, likelihood, predictions and residuals. It has no tests
    between models: the coefficients are tied together, so they cannot be dropped one by one.

    Attributes
    ----------
    components : DataFrame
        The table of `jc.information_components`.
    kept : list of int
        The numbers of the components in the fit.
    """

    def __init__(self, fit: Fit, components: "pd.DataFrame", kept: list[int]) -> None:
        self._fit, self.components, self.kept = fit, components, kept

    def __getattr__(self, name: str) -> Any:
        if name not in _RESULTS:
            raise AttributeError(f"A fit on components has no {name!r}. It has {', '.join(_RESULTS)}.")
        return getattr(self._fit, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_RESULTS]

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit as a table, with intervals of level `1 - alpha`."""
        fit, share = self._fit, self.components.eigenvalue[self.kept].sum() / len(self.components)
        facts = [
            ("Observations", fit.nobs),
            ("Share of information", share),
            ("Log-likelihood", fit.llf),
            ("AIC", fit.aic),
        ]
        table = fit.to_frame(alpha).set_index("term")[["estimate", "se", "lower", "upper"]]
        title = f"{fit._title}, on {len(self.kept)} of {len(self.components)} components"
        return Summary(title, facts, table, ["Standard errors leave out the bias of dropping components."])

    def __repr__(self) -> str:
        return str(self.summary())


def _slopes(fit: Fit, exclude: Any) -> Array:
    """The positions of the parameters to rotate."""
    fit._need_no_selection("A decomposition of the information")
    exempt = no_slopes(fit._parameters) if exclude is None else named(exclude, fit.names)
    slopes = np.flatnonzero(~exempt & ~fit._optimum.aliased[: len(exempt)])
    if len(
        irregular := np.flatnonzero(~fit._reported[1][: len(exempt)] & ~fit._optimum.aliased[: len(exempt)])
    ):
        raise ValueError(
            "The components are those of the information at the maximum, which is infinite or on a boundary "
            f"for {listed(fit.names[j] for j in irregular)}. Fit with firth=True, or use jc.ridge instead."
        )
    if not len(slopes):
        raise ValueError("The model has no slopes to take components of.")
    return slopes


def _decomposed(fit: Fit, exclude: Any) -> tuple[Array, Array, Array, Array]:
    """The slopes' positions and scales, and the eigenvalues and eigenvectors (rows) of their information."""
    slopes = _slopes(fit, exclude)
    # From the root, since a product would square the condition number that is the trouble here.
    triangle = np.linalg.qr(fit._optimum.root[slopes].T, mode="r")
    half = solve_triangular(triangle, np.eye(len(slopes))).T
    scale = np.linalg.norm(half, axis=0)
    _, singular, axes = np.linalg.svd(half / scale)
    largest = axes[np.arange(len(axes)), np.abs(axes).round(10).argmax(axis=1)]
    return slopes, scale, singular**2, axes * np.sign(largest)[:, None]


@float64()
def information_components(fit: Fit, exclude: Any = None) -> "pd.DataFrame":
    """The principal components of the slopes' information, which show a collinearity.

    The information is adjusted for the intercept and scaled to a unit diagonal. In a GLM that is the
    correlation matrix of the columns under the working weights.

    Parameters
    ----------
    fit : Fit
        A fit with finite estimates.
    exclude : str or list of str, optional
        The parameters that take no part, by default intercepts, thresholds and shapes.

    Returns
    -------
    DataFrame
        A row for each component, the strongest first: its `eigenvalue`, the cumulative `share`, the
        `condition_index`, its own Wald statistic `z`, and its loadings.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> round(jc.information_components(fit)["eigenvalue"].sum().item(), 6)  # the number of slopes
    2.0
    """
    import pandas as pd

    slopes, scale, values, axes = _decomposed(fit, exclude)
    index = pd.RangeIndex(1, len(values) + 1, name="component")
    columns = {
        "eigenvalue": values,
        "share": values.cumsum() / values.sum(),
        "condition_index": np.sqrt(values[0] / values),
        "z": axes
        * scale
        @ fit._optimum.theta[slopes]
        / np.linalg.norm(axes * scale @ fit._root()[slopes], axis=1),
    }
    loadings = pd.DataFrame(axes, index, [fit.names[j] for j in slopes])
    return pd.concat([pd.DataFrame(columns, index), loadings], axis=1)


@float64()
@recorded("principal_components")
def principal_components(fit: Fit, keep: Any, exclude: Any = None) -> ComponentFit:
    """Refit with the weak `information_components` held at zero.

    The standard errors take the components as given, and leave out the bias of dropping some.

    Parameters
    ----------
    fit : Fit
        A fit with finite estimates.
    keep : int, float or list of int
        The number of leading components, a share of the information between 0 and 1, or their numbers.
    exclude : str or list of str, optional
        The parameters that take no part, by default intercepts, thresholds and shapes.

    Returns
    -------
    ComponentFit
        Its `params` are the original coefficients.

    Examples
    --------
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> jc.principal_components(fit, 1).kept
    [1]
    """
    slopes, scale, values, axes = _decomposed(fit, exclude)
    count = len(values)
    if isinstance(keep, float) and 0 < keep < 1:
        keep = int(np.searchsorted(values.cumsum() / values.sum(), keep)) + 1
    kept = np.arange(1, keep + 1) if isinstance(keep, int | np.integer) else np.atleast_1d(keep)
    if not kept.size or kept.dtype.kind not in "iu" or kept.min() < 1 or kept.max() > count:
        raise ValueError(
            f"keep must be a number of components from 1 to {count}, a list of such numbers, or a share "
            f"between 0 and 1, but it is {keep!r}."
        )
    dropped, optimum = np.setdiff1d(np.arange(count), kept - 1), fit._optimum
    if len(dropped):
        matrix = np.zeros((len(dropped), len(optimum.theta)))
        matrix[:, slopes] = axes[dropped] * scale
        optimum = restricted_optimum(fit, matrix, np.zeros(len(dropped)))
        optimum = with_information(optimum, fit._optimum.expected)
    components = information_components(fit, exclude)
    return ComponentFit(replace(fit, _optimum=optimum), components, np.unique(kept).tolist())
