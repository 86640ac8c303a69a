"""The fit of a user's own loglik, which is in JAX already."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import flatten
from jaxcat.fitting.to_jax.model import JaxModel, constrained_like, estimates_of, verified, with_penalty
from jaxcat.frames.trees import DataTree
from jaxcat.inference.fitted import MissingHookError
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.precision import float64
from jaxcat.solve.implicit import Solution


def _without_mean(params: PyTree, data: PyTree) -> NoReturn:
    raise MissingHookError("predict needs the mean of the response. Pass mean= to jc.fit.")


def of_loglik(
    fit: Any, loglik: Callable[[PyTree, PyTree], Array], total: float | None = None, dispersion: float = 1.0
) -> JaxModel:
    """`loglik` is the engine's, unless it is that over a `dispersion` and has another `total`."""
    tree, hooks, unravel, found = fit._tree, fit._hooks, fit._problem.unravel, estimates_of(fit)
    fit._check_data()
    given = fit._made_by.arguments["init"]
    starts = given.as_init() if isinstance(given, Solution) else given
    kept = fit._rows.kept

    @float64()
    def encode(new: PyTree) -> PyTree:
        """`new` as arrays, with NaN for a masked value."""
        return DataTree(new, True).as_new_rows_of(tree)

    model = JaxModel(
        loglik,
        unravel(found.params),
        constrained_like(starts, unravel(found.init.copy())),
        tree.join([leaf if kept is None else leaf[kept] for leaf in tree.rows]),
        np.array(fit._weights),
        hooks.mean or _without_mean,
        encode,
        fit.names,
    )
    model = verified(model, fit, unravel(found.point), found.value if total is None else total)
    declared = vars(replace(hooks, saturated=None))

    def flat(params: PyTree) -> Array:
        return flatten(constrained_like(starts, params), jnp)[0]

    return with_penalty(model, fit, flat, dispersion, **declared)
