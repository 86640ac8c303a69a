"""The likelihood-ratio test of a smaller fit against one with absorbed effects."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.engine.absorbed import Absorbed
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.inference.same_data import check_same_data
from jaxcat.runtime.backend import Array
from jaxcat.solve.infinite_effects import joint_step
from jaxcat.solve.profile import Profile


def _rows_of(fit: Fitted) -> Any:
    """The fit's regression without any effects, or None if it is no regression."""
    likelihood = fit._optimum.model.likelihood
    return likelihood.model.rows if isinstance(likelihood, Profile) else likelihood.regression


def _as_plain(fit: Fitted) -> Fitted:
    model = replace(fit._optimum.model, likelihood=_rows_of(fit))
    return Fitted(fit._problem, replace(fit._optimum, model=model), fit._title, fit._prepared)


def _random_predictors(fit: Fitted) -> Array:
    """Those of the fit's model at random parameters and effects, each of which moves them by about one."""
    rng, rows, likelihood = np.random.default_rng(0), _rows_of(fit), fit._optimum.model.likelihood
    if isinstance(likelihood, Profile):
        rows = likelihood.model.given(rng.standard_normal(likelihood.model.factors.size))
    squares = rows.gram().diagonal() / rows.n_rows
    return rows.predictors(rng.uniform(0.5, 1.5, rows.size) / np.sqrt(np.where(squares > 0, squares, 1.0)))


def _can_give(model: Absorbed, predictors: Array) -> bool:
    """Whether some parameters and effects of `model` give all rows these `predictors`."""
    rows, depth = model.rows, model.factors.depth
    unit = model.least_squares(
        np.broadcast_to(np.eye(depth)[..., None], (depth, depth, rows.n_rows)), whole=True
    )
    weights = model.matrices(unit)[: len(predictors), : len(predictors)]
    target = predictors if rows.offset is None else predictors - rows.offset.T
    unit[1 : 1 + len(target)] = np.einsum("stn,tn->sn", weights, target)
    theta, effects = joint_step(model.eliminate(unit, 1e-22), np.ones(rows.size, bool))[0]
    return bool(
        np.abs(model.given(effects).predictors(theta) - predictors).max() < 1e-6 * np.abs(target).max()
    )


def lr_between(large: Fitted, small: Fitted) -> TestResult:
    """The test of `small`, which must be the same model with predictors that `large` can give as well."""
    large._check_data()
    small._check_data()
    ours, theirs = _rows_of(large), _rows_of(small)
    if large._problem.objective.penalty is not None or small._problem.objective.penalty is not None:
        raise ValueError(
            "Penalised fits with absorbed effects cannot be compared. State the hypothesis as text."
        )
    if theirs is None or ours.model.loglik != theirs.model.loglik or ours.model.slots != theirs.model.slots:
        raise ValueError(
            "A fit with absorbed effects is compared only with the same family and link. Use AIC or BIC, or "
            'state the hypothesis as text, such as "theta = inf".'
        )
    check_same_data(_as_plain(large), _as_plain(small))
    if (df := large._optimum.rank - small._optimum.rank) < 0:
        raise ValueError(
            f"The hypothesis must be the smaller fit, but it has {-df:,} more parameters. Call the test "
            "on the larger fit."
        )
    if not _can_give(large._optimum.model.likelihood.model, _random_predictors(small)):  # type: ignore[attr-defined]
        raise ValueError(
            "The fits are not nested: the columns, absorbed factors and offset of the smaller must be "
            "combinations of those of the larger. Compare them by AIC or BIC."
        )
    statistic = 2 * (large._optimum.value - small._optimum.value) / large.dispersion
    return chi_square_test("Likelihood-ratio test", max(statistic, 0.0), df, large._dispersion_df)
