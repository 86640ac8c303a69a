"""Where the search for the covariances of random effects starts."""

import numpy as np

from jaxcat.engine.mixed.covariances import Covariance, reported_of
from jaxcat.engine.mixed.effects import Effects
from jaxcat.engine.mixed.integrand import square
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import Derivatives
from jaxcat.runtime.backend import Array

_LEAST = 0.3  # times the sampling covariance of a group's effects


def _inverse(matrix: Array) -> np.ndarray:
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale = np.where(scale > 0, scale, 1.0)
    curvature, axes = np.linalg.eigh(matrix / scale / scale[:, None])
    return (axes / np.abs(curvature).clip(1e-14)) @ axes.T / scale / scale[:, None]


def covariances(
    rows: RegressionLikelihood,
    effects: Effects,
    blocks: list[tuple[np.ndarray, np.ndarray]],
    theta: np.ndarray,
) -> tuple[Covariance, ...]:
    """The `blocks` of components and positions as covariances, whose starts are written into `theta`.

    Each starts as a multiple of the sampling covariance of one group's effects, which suits any units. The
    multiple is one step of Fisher scoring from no variance.
    """
    slots, size = rows.model.slots, rows.model.slots + rows.n_shapes
    out = np.nan_to_num(rows.map_rows(Derivatives(rows.model, 2), theta), posinf=0.0, neginf=0.0)
    out = out if rows.weights is None else out * rows.weights
    found, curvatures = [], square(out[1 + size :], size)[:slots, :slots]
    for components, positions in blocks:
        codes = effects.codes[effects.factors[components[0]]]
        loadings, values = effects.loadings[components], effects.values[components]
        scores = np.array([np.bincount(codes, row) for row in values * (loadings @ out[1 : 1 + slots])])
        products = np.einsum("cs,stn,dt->cdn", loadings, curvatures, loadings) * values * values[:, None]
        informations = np.array([[np.bincount(codes, entry) for entry in row] for row in products])
        noise = _inverse(informations.mean(axis=2))
        relative = np.einsum("cd,deg->ceg", noise, informations)
        excess = np.einsum("cg,cd,dg->", scores, noise, scores) - np.einsum("ccg->", relative)
        multiple = np.nan_to_num(excess / np.einsum("cdg,dcg->", relative, relative))
        theta[positions] = reported_of(max(multiple, _LEAST) * noise)
        found.append(Covariance(components, positions, scores.shape[1], noise))
    return tuple(found)
