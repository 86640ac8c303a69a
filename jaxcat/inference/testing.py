"""The likelihood-ratio, Wald and score tests of `C b = xi`, for any fit.

Each takes independent rows over all parameters, as `hypotheses.restriction` gives them.
"""

import numpy as np

from jaxcat.errors import listed
from jaxcat.inference import link_tests
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nesting import Nesting
from jaxcat.inference.results import TestResult, chi_square_test, mixture_test
from jaxcat.inference.sandwich import outer_products
from jaxcat.inference.submodels import refit
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64, serial_blas
from jaxcat.solve.estimation import Optimum, check_information
from jaxcat.solve.restricted import estimate_restricted


def restricted_optimum(fit: Fitted, matrix: Array, values: Array, near: Array = None) -> Optimum:
    fit._check_data()
    return estimate_restricted(fit._problem, fit._optimum, matrix, values, near)


def from_fall(fit: Fitted, fall: float, df: int, on_boundary: int = 0) -> TestResult:
    """The test of `df` restrictions under which the maximum is lower by `fall`."""
    if fall < -1e-6 - 1e-10 * abs(fit._optimum.value):
        raise ValueError(
            "The likelihood is higher under the hypothesis, so the fit is only a local maximum. "
            "Start it elsewhere."
        )
    name = (
        "Likelihood-ratio test"
        if fit._problem.objective.penalty is None
        else "Penalised likelihood-ratio test"
    )
    with np.errstate(all="ignore"):
        statistic = np.divide(2 * fall, fit.dispersion)
    if on_boundary:
        return mixture_test(name, statistic if fall > 1e-6 else 0.0, df, on_boundary)
    return chi_square_test(name, statistic, df, fit._dispersion_df)


def lr_test(fit: Fitted, matrix: Array, values: Array) -> TestResult:
    return from_fall(fit, fit._optimum.value - refit(fit, matrix, values).value, len(matrix))


def nested_lr_test(fit: Fitted, smaller: Fitted, nesting: Nesting) -> TestResult:
    """A penalty depends on the model, so a penalised hypothesis is fitted anew under the larger one's."""
    penalised = fit._problem.objective.penalty is not None
    null = refit(fit, nesting.matrix, nesting.values, nesting.near) if penalised else smaller._optimum
    return from_fall(fit, fit._optimum.value - null.value, len(nesting.matrix), len(nesting.on_boundary))


def quadratic_form(root: Array, gap: Array) -> float:
    """`gap' (root root')^-1 gap`, without forming the product."""
    size = np.linalg.norm(root, axis=1)
    if len(gap) > root.any(axis=0).sum() or not size.all():
        raise ValueError(
            "The covariance is singular for this hypothesis, as when there are too few clusters or no "
            "residual variation. Test fewer equations."
        )
    triangle = np.asarray(np.linalg.qr((root / size[:, None]).T, mode="r"))
    return float((np.linalg.solve(triangle.T, gap / size) ** 2).sum())


def wald_test(fit: Fitted, matrix: Array, values: Array, root: Array) -> TestResult:
    """`root` is that of the covariance to use."""
    link_tests.refuse_singular(fit, matrix, values)
    estimates, regular = fit._optimum.evaluate(matrix)
    if not regular.all():
        involved = np.flatnonzero(matrix[~regular].any(axis=0) & ~fit._reported[1])
        raise ValueError(
            f"The Wald test does not hold for {listed(fit._problem.names[int(j)] for j in involved)}, whose "
            "estimate is infinite or on a boundary. Use lr_test."
        )
    return chi_square_test(
        "Wald test", quadratic_form(matrix @ root, estimates - values), len(matrix), fit._wald_df
    )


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


def score_test(fit: Fitted, matrix: Array, values: Array, information: str, near: Array = None) -> TestResult:
    check_information(information)
    link_tests.refuse_singular(fit, matrix, values)
    null, name = restricted_optimum(fit, matrix, values, near), "Score test"
    if null.on_edge:
        raise ValueError(
            "Under the hypothesis the maximum is on the boundary, where the score test does not hold. "
            "Use lr_test."
        )
    own = np.arange(len(null.w)) if null.model.basis is None else null.model.basis.own
    free = ~np.isin(own, list(null.bounds))
    with float64(), serial_blas():
        _, score, curvature, _ = null.objective.sweep_working(null.w, 2, information == "expected")
        likelihood, basis = null.objective.likelihood, null.objective.basis
        if null.objective.penalty is not None and not fit._shrunken:
            curvature = likelihood.sweep(null.w, 2, information == "expected", basis).information
        statistic = inverse_form(curvature[free][:, free], score[free])
        if np.isnan(statistic):
            # Far from the maximum the observed information can be indefinite. This estimate never is.
            name = "Score test (outer-product information)"
            statistic = inverse_form(outer_products(likelihood, null.w, basis)[1][free][:, free], score[free])
    return chi_square_test(name, statistic / fit.dispersion, len(matrix), fit._dispersion_df)
