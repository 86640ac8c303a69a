"""The intraclass correlation of a mixed model, on the scale of its first predictor."""

from typing import TYPE_CHECKING

import numpy as np

from jaxcat.engine.mixed.covariances import joint_factor
from jaxcat.engine.mixed.integrand import square
from jaxcat.engine.parameters import Role
from jaxcat.engine.rows import Derivatives
from jaxcat.fitting.mixed.latent import variance_of

if TYPE_CHECKING:
    from jaxcat.fitting.mixed.fit import MixedFit


def _row_variance(fit: "MixedFit", loading: np.ndarray) -> float:
    """The variance of one observation about its group, on the scale of the predictor with this `loading`."""
    model, theta = fit._layout.part.setup.model, fit._optimum.theta
    if model.link is not None and (model._is_categorical or model._range.trials):
        if model.link.bounded:
            raise ValueError(f"The {model.link.name} link has no latent scale for an intraclass correlation.")
        return variance_of(
            model.link, model.link.layout.unravel(theta[fit._parameters.positions(Role.LINK_SHAPE)])
        )
    likelihood = fit._marginal
    rows = likelihood.rows.shifted(likelihood.effects.shift(fit._effects))
    size, slots = rows.model.slots + rows.n_shapes, rows.model.slots
    curvatures = square(rows.map_rows(Derivatives(rows.model, 2), theta)[1 + size :], size)[:slots, :slots]
    return 1 / float(np.average(np.einsum("s,stn,t->n", loading, curvatures, loading), weights=rows.weights))


def intraclass_correlations(fit: "MixedFit") -> np.ndarray:
    layout, likelihood, theta = fit._layout, fit._marginal, fit._optimum.theta
    effects, first = likelihood.effects, layout.structure.components[0]
    if (
        first.category is not None
        or (effects.loadings != effects.loadings[0]).any()
        or not effects.loadings[0, 0]
    ):
        raise ValueError(
            "An intraclass correlation needs all random effects in the one main predictor. See the standard "
            "deviations in params."
        )
    factor = joint_factor(likelihood.blocks, theta)
    weights = np.ones(likelihood.rows.n_rows) if likelihood.rows.weights is None else likelihood.rows.weights
    parts = (factor @ factor.T * ((effects.values * weights) @ effects.values.T)).sum(axis=1) / weights.sum()
    if layout.latent is not None:
        parts = parts * variance_of(
            layout.latent, layout.latent.layout.unravel(theta[list(layout.latent_positions)])
        )
    shares, rest = np.bincount(effects.factors, parts), _row_variance(fit, effects.loadings[0])
    if not np.isfinite(shares.sum() + rest):
        raise ValueError(
            "The link or the latent law has no finite variance, so there is no intraclass correlation."
        )
    return shares / (shares.sum() + rest)
