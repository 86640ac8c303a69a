"""A regression as a `loglik(params, data)` of arrays, for `jc.mle`, `jc.fit` and any JAX program."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.design import Block, Term, own_slots
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.hooks import response_law
from jaxcat.frames.design import Design
from jaxcat.inference.law import Data
from jaxcat.runtime.backend import Array, PyTree


def split_data(data: PyTree, extras: Iterable[str]) -> tuple[PyTree, PyTree, Data]:
    """`X`, `y` and those of the `extras` that are there, from a dict or from a pair in either order."""
    if isinstance(data, Mapping) and {"X", "y"} <= set(data):
        x, y, rest = data["X"], data["y"], {k: v for k, v in data.items() if k not in ("X", "y")}
    elif isinstance(data, tuple | list) and len(data) == 2:
        y_first = not isinstance(data[0], Mapping) and np.ndim(data[0]) == 1
        x, y, rest = data[y_first], data[not y_first], {}
    else:
        raise TypeError('data must be a pair (X, y), or a dict with the keys "X" and "y".')
    if unknown := sorted(set(rest) - set(extras)):
        raise ValueError(f"This model has no use for {unknown}. Its data are X, y and {list(extras)}.")

    n = len(jax.tree.leaves(y)[0])
    rest = {
        k: v if np.ndim(v) else (jnp if isinstance(v, jax.Array) else np).full(n, v) for k, v in rest.items()
    }
    for name, value in (*(x.items() if isinstance(x, Mapping) else [("X", x)]), *rest.items()):
        if np.shape(value)[:1] != (n,):
            raise ValueError(f"{name} has shape {np.shape(value)}, but y has {n} rows.")
    return x, y, rest


def by_name(index: PyTree, wanted: Iterable[str]) -> dict[str, Array]:
    """The positions of the parameters as a dict with the keys `wanted`. A bare array is "beta"."""
    index, wanted = dict(index) if isinstance(index, Mapping) else {"beta": index}, list(wanted)
    if set(index) != set(wanted):
        raise ValueError(
            f"The parameters must be a dict of {wanted}, not of {list(index)}. loglik.init(data) gives one. "
            "To hold a shape or the dispersion fixed, pass its value when you make the loglik."
        )
    return index


def dense_term(x: Array, index: Array, slots: Any, multiplier: float = 1.0) -> Term:
    """`x` times the coefficients at `index`: a vector for one slot, or a matrix with a column for each."""
    if x.ndim != 2 or index.shape[:1] != x.shape[1:]:
        raise ValueError(f"X has shape {x.shape}, which does not fit coefficients of shape {index.shape}.")
    columns = index[:, None] if index.ndim == 1 else index
    return Term(Block(x), columns, own_slots(np.ravel(slots).tolist(), multiplier))


def array_design(name: str, x: Array | None, n: int) -> Design:
    """A matrix that may be traced, as a design with the one term `name`."""
    width = 0 if x is None else x.shape[1]
    blocks = ((Block(x), np.arange(width)),) if width else ()
    names = tuple(f"{name}[{j}]" for j in range(width))
    return Design(names, {name: tuple(range(width))}, {name: frozenset([name])}, blocks, n)


def _arrays(model: Declarations, data: PyTree) -> tuple[PyTree, Data, Array | None]:
    """The design or the dict of designs, the rows' data, and the offset."""
    takes_trials = model._range.trials or model.support is None
    x, y, rest = split_data(data, ["offset", "trials"] if takes_trials else ["offset"])
    if isinstance(model.support, str):
        if np.ndim(y) != 1:
            raise ValueError(f"y must have one value a row, but it has shape {np.shape(y)}.")
        y = y.astype(float, copy=False)
    rest = {key: value.astype(float, copy=False) for key, value in rest.items()}
    offset = rest.pop("offset", None)
    return x, {"y": y, **rest}, offset


def named_designs(x: PyTree) -> dict[str, Array]:
    """The designs by the name of their coefficients."""
    return dict(x) if isinstance(x, Mapping) else {"beta": x}


def shape_positions(model: Declarations, index: Mapping[str, Array]) -> tuple[int, ...]:
    """Where the entries of the link's shapes and then of the model's are among the parameters."""
    signature, found = model._signature(()), list[int]()
    for keyword, dims, kind in (*signature.link_shapes.shapes, *signature.shapes.shapes):
        own = np.asarray(index[keyword])
        if own.shape != dims or (positions := kind.coordinates(own)).min(initial=0) < 0:
            raise ValueError(
                f"The parameter {keyword!r} must have the shape {dims} and the constraint of its starting "
                "value. loglik.init(data) gives one."
            )
        found += positions.tolist()
    return tuple(found)


def traced_likelihood(model: Declarations, index: PyTree, size: int, data: PyTree) -> RegressionLikelihood:
    """See `StructuredLoglik.likelihood`. Its rows have all constants, and are NaN outside the support."""
    if model.dispersion:
        raise ValueError(f"The {model._label} has no likelihood without its dispersion. Make that a shape.")
    given, rows, offset = _arrays(model, data)
    designs = named_designs(given)
    shapes = {**model._link_shapes, **model._shapes}
    index = by_name(index, [*designs, *shapes])

    predictors: list[tuple[str | None, int | range]] = []
    terms, slots = [], 0
    for name, design in designs.items():
        if index[name].ndim != 1 and name == "beta" and model.link is not None:
            raise ValueError(f"The coefficients must be a vector, not of shape {index[name].shape}.")
        at = slots if index[name].ndim == 1 else range(slots, slots + index[name].shape[1])
        predictors.append((name if isinstance(given, Mapping) else model.main, at))
        terms.append(dense_term(design, index[name], at))
        slots += np.size(at)
    if offset is not None and offset.ndim == 1:
        offset = offset[:, None] * np.eye(slots, dtype=offset.dtype)[:1]

    signature = model._signature(tuple(predictors))
    verified = model.exponential is None and model.mean is not None
    near = np.r_[np.zeros(slots), signature.ravel(model._link_shapes, model._shapes)] if verified else None
    law = response_law(model, signature, rows, near)
    whole = replace(law.rows, loglik=law.log_density, canonical=law.rows.canonical and not shapes)
    return RegressionLikelihood(whole, tuple(terms), rows, size, shape_positions(model, index), offset)


def initial_values(model: Declarations, data: PyTree) -> PyTree:
    """Zero coefficients, but for the link of the mean response on a constant column of the first design."""
    given, rows, offset = _arrays(model, data)
    designs = named_designs(given)
    params = {name: jnp.zeros(x.shape[1]) for name, x in designs.items()}
    if model.link is not None:
        name, x = next(iter(designs.items()))
        low, high = model.bounds.get("response", (model._range.lower, model._range.upper))
        mean = jnp.clip(jnp.nanmean(rows["y"] / rows.get("trials", 1.0)), low + 1e-6, high - 1e-6)
        level = jnp.nan_to_num(jnp.asarray(model.link.quantile(mean), mean.dtype))
        level -= 0.0 if offset is None else jnp.nanmean(offset)
        top = jnp.nanmax(x, axis=0).astype(level.dtype)
        constant = (top == jnp.nanmin(x, axis=0).astype(level.dtype)) & (top != 0)
        params[name] = jax.lax.stop_gradient(jnp.where(constant & (constant.cumsum() == 1), level / top, 0.0))
    params |= {**model._link_shapes, **model._shapes}
    return params["beta"] if list(params) == ["beta"] else params
