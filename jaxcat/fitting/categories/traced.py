"""A regression of categories as a `loglik(params, data)` of arrays. The response is coded from zero."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxcat.engine.constraints import ordered
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import RowModel
from jaxcat.fitting.categories.law import CategoryLaw
from jaxcat.fitting.categories.layout import CategoryLayout
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.traced import array_design, by_name, named_designs, shape_positions, split_data
from jaxcat.frames.support import SUPPORTS
from jaxcat.inference.law import LogDensity
from jaxcat.runtime.backend import Array, PyTree, backend_of

_DESIGNS = {"nominal": "nominal", "beta": "mean", "scale": "scale"}
"""The keys of `X` and of `params`, in the order of the layout, and the layout's own names for them."""


def _arrays(model: Declarations, data: PyTree) -> tuple[dict[str, Array], Array, Array | None]:
    """The designs by the name of their coefficients, the response, and the offset."""
    if model.categories is None:
        raise ValueError(
            "As a loglik of arrays, a model of categories needs their number. Give it categories=."
        )
    if model.thresholds != "flexible":
        raise ValueError("As a loglik of arrays, a model has flexible thresholds. Fit it, and take to_jax().")
    x, y, rest = split_data(data, ["offset"])
    designs, known = named_designs(x), list(_DESIGNS) if model.support == "ordered" else ["beta"]
    if unknown := sorted(set(designs) - set(known)):
        raise ValueError(f"This model has no use for {unknown}. A dict X has the keys {known}.")
    if np.ndim(y) != 1:
        raise ValueError(f"y must have one value a row, but it has shape {np.shape(y)}.")
    if flat := [design.shape for design in designs.values() if design.ndim != 2]:
        raise ValueError(f"X has shape {flat[0]}, but it must be a matrix of rows by columns.")
    return {name: designs[name] for name in known if name in designs}, y, rest.get("offset")


def _shapes(model: Declarations, designs: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    """The shape of each array of coefficients."""
    cuts = (model.categories or 0) - 1
    if model.support != "ordered":
        return {"beta": (designs["beta"].shape[1], cuts)}
    slopes = {name: (x.shape[1], *[cuts] * (name == "nominal")) for name, x in designs.items()}
    return {"thresholds": (cuts,), **slopes}


def category_codes(y: Array, categories: int) -> Array:
    """Integer codes, with -1 for anything that is no category."""
    xp, y = backend_of(y).xp, y.astype(int) if y.dtype == bool else y
    return xp.where((y >= 0) & (y < categories) & (y == xp.floor(y)), y.astype(int), -1)


def whole_rows(model: Declarations, law: CategoryLaw) -> RowModel:
    """The rows' log-likelihood, which is NaN for the code -1."""
    return replace(law.row_model(model), loglik=LogDensity(law, None, SUPPORTS["counts"]))


def traced_likelihood(model: Declarations, index: PyTree, size: int, data: PyTree) -> RegressionLikelihood:
    """See `StructuredLoglik.likelihood`. It is the eager layout, moved to the positions `index`."""
    arrays, y, offset = _arrays(model, data)
    count, wanted, shapes = (
        model.categories or 0,
        _shapes(model, arrays),
        [*model._link_shapes, *model._shapes],
    )
    index = by_name(index, [*wanted, *shapes])
    for name, shape in wanted.items():
        if index[name].shape != shape:
            raise ValueError(
                f"With these data and {count} categories, {name!r} must have shape {shape}, not "
                f"{index[name].shape}. loglik.init(data) gives starting values."
            )
    law = CategoryLaw.of(model, count, "scale" in arrays, model.reference)
    layout = CategoryLayout(model, law, tuple(range(count)))
    designs = {_DESIGNS[name]: array_design(name, arrays.get(name), len(y)) for name in {"beta", *arrays}}
    positions = np.concatenate([index[name].ravel("C" if law.ordered else "F") for name in wanted])
    terms = [replace(term, index=positions[term.index]) for term in layout.parameters(designs).terms]

    if offset is not None and law.ordered:
        offset = offset.reshape(len(y), 1) * layout.offset_loading(law.slots).astype(offset.dtype)[None]
    elif offset is not None and offset.shape[1:] != (count - 1,):
        raise ValueError("A multinomial offset has a column for each category but the reference.")
    rows = whole_rows(model, law)
    at = shape_positions(model, index)
    return RegressionLikelihood(rows, tuple(terms), {"y": category_codes(y, count)}, size, at, offset)


def initial_values(model: Declarations, data: PyTree) -> PyTree:
    """Zero slopes, and picked thresholds that make the categories about equally likely."""
    params: PyTree = {
        name: jnp.zeros(shape) for name, shape in _shapes(model, _arrays(model, data)[0]).items()
    }
    if model.picks:
        shares = np.linspace(0, 1, (model.categories or 0) + 1)[1:-1]
        quantile = special.logit if model.link is None else model.link.quantile
        # A user's link may close over traced values, so its quantiles are traced too.
        cuts = (quantile if model.link is None or model.link.pure else jax.jit(quantile))(shares)
        params["thresholds"] = ordered(jax.lax.stop_gradient(jnp.asarray(cuts, float)))
    params |= {**model._link_shapes, **model._shapes}
    return params["beta"] if list(params) == ["beta"] else params
