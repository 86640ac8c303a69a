"""The likelihood-ratio, Wald and score tests of `C b = xi`, for any fit.

Each takes independent rows over all parameters, as `hypotheses.restriction` gives them.
"""

import numpy as np

from jaxcat.engine.backend import Array
from jaxcat.engine.chunks import CHUNK, float64
from jaxcat.errors import listed
from jaxcat.inference.estimation import Optimum, estimate_restricted
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.results import TestResult, chi_square_test


def restricted_optimum(fit: Fitted, matrix: Array, values: Array, near: Array = None) -> Optimum:
    fit.check_data()
    return estimate_restricted(fit.problem, fit.optimum, matrix, values, near)


def lr_test(fit: Fitted, matrix: Array, values: Array) -> TestResult:
    fall = fit.optimum.value - restricted_optimum(fit, matrix, values).value
    if fall < -1e-6 - 1e-10 * abs(fit.optimum.value):
        raise ValueError(
            "The likelihood is higher under the hypothesis, so the fit is only a local maximum. Start it elsewhere."
        )
    name = (
        "Likelihood-ratio test"
        if fit.problem.objective.penalty is None
        else "Penalised likelihood-ratio test"
    )
    return chi_square_test(name, 2 * fall / fit.dispersion, len(matrix), fit.dispersion_df)


def quadratic_form(root: Array, gap: Array) -> float:
    """`gap' (root root')^-1 gap`, without forming the product."""
    size = np.linalg.norm(root, axis=1)
    return float((np.linalg.solve(np.linalg.qr((root / size[:, None]).T, mode="r").T, gap / size) ** 2).sum())


def wald_test(fit: Fitted, matrix: Array, values: Array, root: Array) -> TestResult:
    """`root` is that of the covariance to use."""
    estimates, regular = fit.optimum.evaluate(matrix)
    if not regular.all():
        involved = np.flatnonzero(matrix[~regular].any(axis=0) & ~fit.reported[1])
        raise ValueError(
            f"The Wald test does not hold for {listed(fit.problem.names[j] for j in involved)}, whose estimate "
            "is infinite or on a boundary. Use lr_test."
        )
    return chi_square_test(
        "Wald test", quadratic_form(matrix @ root, estimates - values), len(matrix), fit.dispersion_df
    )


def _inverse_form(information: Array, score: Array) -> float:
    """`score' information^-1 score`, NaN if that is indefinite. Directions without information are ignored."""
    size = np.sqrt(np.abs(information.diagonal()))
    size = np.where(size > 0, size, 1.0)
    curvature, axes = np.linalg.eigh(information / size / size[:, None])
    real = np.abs(curvature) > 1e-12
    return (
        float(((score / size @ axes)[real] ** 2 / curvature[real]).sum())
        if (curvature[real] > 0).all()
        else np.nan
    )


def _outer_products(null: Optimum) -> Array:
    likelihood, basis, total = null.objective.likelihood, null.objective.basis, 0.0
    for start in range(0, likelihood.n_rows, CHUNK):
        part = likelihood.take(slice(start, start + CHUNK))
        scores = part.row_scores(null.theta) if basis is None else part.row_scores(null.theta) @ basis.matrix
        total += scores.T @ (scores if part.weights is None else scores * part.weights[:, None])
    return total


def score_test(fit: Fitted, matrix: Array, values: Array, information: str) -> TestResult:
    null, name = restricted_optimum(fit, matrix, values), "Score test"
    if null.on_edge:
        raise ValueError(
            "Under the hypothesis the maximum is on the boundary, where the score test does not hold. Use lr_test."
        )
    own = np.arange(len(null.w)) if null.model.basis is None else null.model.basis.own
    free = ~np.isin(own, list(null.bounds))
    with float64():
        _, score, curvature = null.objective.sweep_working(null.w, 2, information == "expected")
        statistic = _inverse_form(curvature[free][:, free], score[free])
        if np.isnan(statistic):
            # Far from the maximum the observed information can be indefinite. This estimate never is.
            name = "Score test (outer-product information)"
            statistic = _inverse_form(_outer_products(null)[free][:, free], score[free])
    return chi_square_test(name, statistic / fit.dispersion, len(matrix), fit.dispersion_df)
