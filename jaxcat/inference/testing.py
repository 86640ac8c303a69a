"""The likelihood-ratio, Wald and score tests of a `Null`, for any fit."""

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nulls import IrregularError, Null
from jaxcat.inference.results import TestResult, chi_square_test, mixture_test
from jaxcat.inference.sandwich import outer_products
from jaxcat.inference.smooths import smooth_test
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import check_information


def likelihood_ratio(null: Null) -> TestResult:
    """The likelihood-ratio statistic, referred to the law that it has if all parameters are identified."""
    fit, on_boundary = null.fit, len(null.ends)
    fall = fit._optimum.value - null.maximum
    if fall < -(1e-4 if on_boundary else 5e-6) - 1e-10 * abs(fit._optimum.value):
        raise IrregularError(
            "the likelihood is higher under the hypothesis, so the fit is only a local maximum",
            "Start it elsewhere.",
        )
    plain = fit._problem.objective.penalty is None
    name = "Likelihood-ratio test" if plain else "Penalised likelihood-ratio test"
    with np.errstate(all="ignore"):
        statistic = np.divide(2 * fall, fit._scale)
    if on_boundary:
        return mixture_test(name, statistic if fall > 1e-6 else 0.0, null.df, on_boundary)
    return chi_square_test(name, statistic, null.df, fit._dispersion_df)


def lr_test(null: Null) -> TestResult:
    null.require_identified()
    return likelihood_ratio(null)


def quadratic_form(root: Array, gap: Array) -> float:
    """`gap' (root root')^-1 gap`, without forming the product."""
    size = np.linalg.norm(root, axis=1)
    if len(gap) > root.any(axis=0).sum() or not size.all():
        raise IrregularError(
            "the covariance is singular for this hypothesis, as when there are too few clusters or no "
            "residual variation",
            "Test fewer equations.",
        )
    triangle = np.asarray(np.linalg.qr((root / size[:, None]).T, mode="r"))
    return float((np.linalg.solve(triangle.T, gap / size) ** 2).sum())


def wald_statistic(fit: Fitted, matrix: Array, values: Array, root: Array) -> float:
    """Wald's chi-square statistic. `root` is that of the covariance to use."""
    estimates, regular = fit._optimum.evaluate(matrix)
    if not regular.all():
        involved = np.flatnonzero(matrix[~regular].any(axis=0) & ~fit._reported[1])
        raise IrregularError(
            f"the Wald test does not hold for {listed(fit._problem.names[int(j)] for j in involved)}, whose "
            "estimate is infinite or on a boundary",
            "Use lr_test.",
        )
    return quadratic_form(matrix @ root, estimates - values)


def wald_test(null: Null, information: str | None = None) -> TestResult:
    if (found := smooth_test(null)) is not None:
        return found
    null.require_regular("the Wald test")
    statistic = wald_statistic(null.fit, null.matrix, null.values, null.fit._root(information))
    return chi_square_test("Wald test", statistic, null.df, null.fit._wald_df)


def inverse_form(information: Array, score: Array) -> float:
    """`score' information^-1 score`, NaN if that is indefinite. Flat directions are ignored."""
    size = np.sqrt(np.abs(information.diagonal()))
    size = np.where(size > 0, size, 1.0)
    curvature, axes = np.linalg.eigh(information / size / size[:, None])
    real = np.abs(curvature) > 1e-12
    return (
        float(((score / size @ axes)[real] ** 2 / curvature[real]).sum())
        if (curvature[real] > 0).all()
        else np.nan
    )


def score_test(null: Null, information: str | None = None) -> TestResult:
    fit = null.fit
    check_information(information := information or fit.information)
    null.require_regular("the score test")
    optimum, name = null.whole_optimum(), "Score test"
    if optimum.on_edge:
        raise IrregularError(
            "under the hypothesis the maximum is on the boundary, where the score test does not hold",
            "Use lr_test.",
        )
    own = np.arange(len(optimum.w)) if optimum.model.basis is None else optimum.model.basis.own
    free = ~np.isin(own, list(optimum.bounds))
    _, score, curvature, _ = optimum.objective.sweep_working(optimum.w, 2, information == "expected")
    likelihood, basis = optimum.objective.likelihood, optimum.objective.basis
    if optimum.objective.penalty is not None and not fit._shrunken:
        curvature = likelihood.sweep(optimum.w, 2, information == "expected", basis).information
    space = fit._optimum.model.subspace  # a fit that has restrictions is tested within them
    axes = np.eye(free.sum()) if space is None else space.directions[free][:, free[space.free]]
    statistic = inverse_form(axes.T @ curvature[free][:, free] @ axes, score[free] @ axes)
    if np.isnan(statistic):
        # Far from the maximum the observed information can be indefinite. This estimate never is.
        name = "Score test (outer-product information)"
        products = outer_products(likelihood, optimum.w, basis)[1][free][:, free]
        statistic = inverse_form(axes.T @ products @ axes, score[free] @ axes)
    return chi_square_test(name, statistic / fit._scale, null.df, fit._dispersion_df)
