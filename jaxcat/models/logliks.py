"""`jc.logliks`: the built-in models as `loglik(params, data)`, for `jc.mle`, `jc.fit` and any JAX program.

Each returns one log-likelihood a row, with all constants, and NaN for a response outside the support.
`data` is a pair `(X, y)`, or a dict with "X", "y" and perhaps "offset". `X` is used as given.
`loglik.init(data)` gives starting values, and shows how `params` is shaped.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import ordered, positive
from jaxcat.engine.design import ONES, Term, own_slots, shared_slots
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import RowModel
from jaxcat.fitting.binding import StructuredLoglik
from jaxcat.fitting.regression import dense_term, split_data
from jaxcat.links import Link, as_link
from jaxcat.models import rasch as items
from jaxcat.models.categorical.likelihood import ORDINAL_MODELS, CategoryModel, Cumulative, Multinomial
from jaxcat.models.glm.families import Family, as_family
from jaxcat.models.glm.likelihood import GLM
from jaxcat.runtime.backend import Array, PyTree, backend_of
from jaxcat.runtime.closures import detached
from jaxcat.runtime.freeze import freeze
from jaxcat.runtime.row_functions import static

__all__ = ["glm", "multinomial", "ordinal", "rasch"]

Data = dict[str, Array]


def _glm_row(model: GLM, eta: Array, shape: Array, data: Data) -> Array:
    """The last shape is the dispersion, if the family has one."""
    y, support = data["y"], model.family.support
    dispersion = shape[-1] if model.family.dispersion else 1.0
    value = model.loglik(eta, shape, data) / dispersion
    if model.family.constant is not None:
        value += model.family.constant(y, data.get("trials", 1.0), dispersion)
    inside = True if support == "any" else y > 0 if support == "positive" else y >= 0
    inside &= y <= data.get("trials", 1.0) if support == "successes" else True
    return value + jnp.where(inside, 0.0, jnp.nan)


def _category_row(model: CategoryModel, eta: Array, shape: Array, data: Data) -> Array:
    return model.loglik(eta, shape, data) + jnp.where(data["y"] >= 0, 0.0, jnp.nan)


def _own_link(link: Any) -> Link:
    """The link with views of the arrays that it closes over. See `detached`."""
    link = as_link(link)
    if not link.pure:
        link = copy.copy(link)
        link.functions = detached(link.functions)
    return link


def _arrays(data: PyTree, designs: tuple[str, ...], extras: tuple[str, ...]) -> tuple[Data, Array, Data]:
    """The designs by the name of their coefficients, the response, and the further columns."""
    x, y, rest = split_data(data)
    x = dict(x) if isinstance(x, Mapping) else {"beta": x}
    if unknown := (set(x) - set(designs)) | (set(rest) - set(extras)):
        raise ValueError(
            f"This model has no use for {sorted(unknown)}. Its data are X, y and {list(extras)}, and a dict "
            f"X has the keys {list(designs)}."
        )
    if np.ndim(y) != 1:
        raise ValueError(f"y must have one value a row, but it has shape {np.shape(y)}.")
    for name, value in (*x.items(), *rest.items()):
        if np.shape(value)[:1] != y.shape and (name in x or np.ndim(value)):
            label = "X" if name == "beta" else name
            raise ValueError(f"{label} has shape {np.shape(value)}, but y has {len(y)} rows.")
    return x, y, {k: v if np.ndim(v) else _full(y, v) for k, v in rest.items()}


def _full(like: Array, value: Array) -> Array:
    return (jnp if isinstance(value, jax.Array) else np).full(like.shape, value)


def _named(index: PyTree, wanted: Iterable[str]) -> dict[str, Array]:
    index, wanted = dict(index) if isinstance(index, Mapping) else {"beta": index}, list(wanted)
    if set(index) != set(wanted):
        raise ValueError(
            f"The parameters must be a dict of {wanted}, not of {list(index)}. loglik.init(data) gives one. "
            "To hold a shape or the dispersion fixed, pass its value when you make the loglik."
        )
    return index


def _codes(y: Array, categories: int) -> Array:
    """Integer codes, with -1 for anything that is no category."""
    xp = backend_of(y).xp
    return xp.where((y >= 0) & (y < categories) & (y == xp.floor(1 * y)), y, xp.int32(-1)).astype(int)


def _nearest(function: Callable[[Array], Array], targets: Array) -> Array:
    """About where a scalar function reaches each of `targets`."""
    grid = jnp.sinh(jnp.linspace(14, -14, 2049)) / 4096
    grid = jnp.concatenate([grid, grid[:512] * 4096])
    miss = jnp.abs(jax.vmap(function)(grid) - jnp.asarray(targets)[..., None])
    return grid[jnp.argmin(jnp.nan_to_num(miss, nan=jnp.inf), axis=-1)]


@dataclass(frozen=True, eq=False)
class _BuiltIn(StructuredLoglik):
    """`shapes` has the starting value of each shape of the row function, and `held` those not estimated."""

    name: str
    shapes: Mapping[str, Any]
    held: Mapping[str, Any]
    pure: bool

    def __post_init__(self) -> None:
        if unknown := set(self.held) - set(self.shapes):
            raise TypeError(
                f"{self.name} has no shape {sorted(unknown)}. Its shapes are {list(self.shapes)}."
            )

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def free(self) -> dict[str, Any]:
        return {name: value for name, value in self.shapes.items() if name not in self.held}

    def _starts(self, names: Iterable[str]) -> dict[str, Any]:
        return {k: self.held.get(k, getattr(self.shapes[k], "value", self.shapes[k])) for k in names}

    def _bound(
        self, model: RowModel, terms: list[Term], data: Data, index: Data, size: int, offset: Array
    ) -> RegressionLikelihood:
        """Held shapes and users' functions are frozen into the rows, where `mle` can differentiate them."""
        free, slots = list(self.free), model.slots
        row = {key: jax.ShapeDtypeStruct((), value.dtype) for key, value in data.items()}

        def frozen(function: Any) -> Any:
            def call(eta: Array, shape: Array, data: Data) -> Any:
                values = {**self.held, **dict(zip(free, shape, strict=True))}
                return function(eta, jnp.array([values[name] for name in self.shapes], eta.dtype), data)

            return function and freeze(call, np.zeros(slots), np.zeros(len(free)), row)

        if self.held or not self.pure:
            bent = [list(self.shapes)[j - slots] for j in model.nonaffine]
            nonaffine = tuple(slots + free.index(name) for name in bent if name in free)
            model = replace(
                model, loglik=frozen(model.loglik), outcomes=frozen(model.outcomes), nonaffine=nonaffine
            )
        shapes = tuple(int(index[name]) for name in free)
        return RegressionLikelihood(model, tuple(terms), data, size, shapes, offset)


@dataclass(frozen=True, eq=False)
class GLMLoglik(_BuiltIn):
    """See `glm`."""

    model: GLM

    def _data(self, data: PyTree) -> tuple[Array, Data, Array]:
        binomial = self.model.family.takes == "log_tails"
        x, y, rest = _arrays(data, ("beta",), ("offset", "trials")[: 1 + binomial])
        rows = {key: value.astype(float, copy=False) for key, value in {"y": y, **rest}.items()}
        offset = rows.pop("offset", None)
        return x["beta"], rows, None if offset is None else offset.reshape(-1, 1)

    def likelihood(self, index: PyTree, size: int, data: PyTree) -> RegressionLikelihood:
        (x, rows, offset), index = self._data(data), _named(index, ["beta", *self.free])
        model = self.model.row_model(1, self.model.family.built_in)
        model = replace(
            model,
            loglik=static(_glm_row, self.model),
            canonical=model.canonical and not self.free,
            nonaffine=tuple(range(1 + len(self.model.link.shape), 1 + len(self.shapes))),
        )
        if index["beta"].ndim != 1:
            raise ValueError(f"The coefficients must be a vector, not of shape {index['beta'].shape}.")
        return self._bound(model, [dense_term(x, index["beta"], 0)], rows, index, size, offset)

    def init(self, data: PyTree) -> PyTree:
        """Starting values: the mean response on a constant column of `X`, if there is one, and else zeros."""
        x, rows, offset = self._data(data)
        link, y = self.model.link, rows["y"] / rows.get("trials", 1.0)
        mean = jnp.clip(jnp.nanmean(y), *np.add(self.model.family.bounds, [1e-6, -1e-6]))
        level = _nearest(lambda eta: link.mean(eta, **self._starts(link.shape)), mean)
        level -= 0.0 if offset is None else jnp.nanmean(offset)
        top = jnp.nanmax(x, axis=0)
        constant = (top == jnp.nanmin(x, axis=0)) & (top != 0)
        beta = jax.lax.stop_gradient(jnp.where(constant & (constant.cumsum() == 1), level / top, 0.0))
        return {"beta": beta, **self.free} if self.free else beta


@dataclass(frozen=True, eq=False)
class CategoryLoglik(_BuiltIn):
    """See `multinomial` and `ordinal`."""

    model: CategoryModel

    def _data(self, data: PyTree) -> tuple[Data, Array, Array]:
        ordinal = not isinstance(self.model, Multinomial)
        x, y, rest = _arrays(data, ("beta", "nominal", "scale") if ordinal else ("beta",), ("offset",))
        return x, _codes(y, self.model.categories), rest.get("offset")

    def _shapes(self, x: Data) -> dict[str, tuple[int, ...]]:
        cuts = self.model.categories - 1
        if isinstance(self.model, Multinomial):
            return {"beta": (*x["beta"].shape[1:], cuts)}
        shapes = {name: (*design.shape[1:], *[cuts] * (name == "nominal")) for name, design in x.items()}
        return {"thresholds": (cuts,), **shapes}

    def _ordinal_terms(self, x: Data, index: Data, slots: range) -> list[Term]:
        """A cumulative row picks the cuts below and above its category. See `Term`."""
        count, cumulative = self.model.categories, isinstance(self.model, Cumulative)
        picks = [np.clip(np.arange(count) - k, 0, count - 2) for k in (1, 0) if cumulative]
        terms = [Term(ONES, index["thresholds"][None], own_slots(slots))]
        if "nominal" in x:
            terms.append(dense_term(x["nominal"], index["nominal"], slots, -1.0))
        if picks:
            terms = [
                Term(term.block, term.index.T.reshape(-1, 1), own_slots([slot], term.loading[0][0][1]), pick)
                for term in terms
                for slot, pick in enumerate(picks)
            ]
        if "beta" in x:
            terms.append(replace(dense_term(x["beta"], index["beta"], 0), loading=shared_slots(slots, -1.0)))
        if "scale" in x:
            terms.append(dense_term(x["scale"], index["scale"], len(slots)))
        return terms

    def likelihood(self, index: PyTree, size: int, data: PyTree) -> RegressionLikelihood:
        x, y, offset = self._data(data)
        shapes, model = self._shapes(x), replace(self.model, scaled="scale" in x)
        index, slots = _named(index, [*shapes, *self.free]), range(model.slots - model.scaled)
        for name, shape in shapes.items():
            if index[name].shape != shape:
                raise ValueError(
                    f"With these data and {model.categories} categories, {name!r} must have shape {shape}, "
                    f"not {index[name].shape}. loglik.init(data) gives starting values."
                )
        if isinstance(model, Multinomial):
            terms = [dense_term(x["beta"], index["beta"], slots)]
            if offset is not None and offset.shape[1:] != (len(slots),):
                raise ValueError("A multinomial offset has a column for each category but the reference.")
        else:
            terms = self._ordinal_terms(x, index, slots)
            if offset is not None:
                offset = offset.reshape(len(y), 1) * np.where(np.arange(model.slots) < len(slots), -1, 0)
        rows = replace(model.row_model(), loglik=static(_category_row, model))
        return self._bound(rows, terms, {"y": y}, index, size, offset)

    def init(self, data: PyTree) -> PyTree:
        """Starting values: zero slopes, and thresholds that make the categories about equally likely."""
        params = {name: jnp.zeros(shape) for name, shape in self._shapes(self._data(data)[0]).items()}
        if isinstance(self.model, Multinomial):
            return params["beta"]
        if isinstance(self.model, Cumulative):
            link, shares = self.model.link, np.linspace(0, 1, self.model.categories + 1)[1:-1]
            cuts = _nearest(lambda eta: link.mean(eta, **self._starts(link.shape)), shares)
            params["thresholds"] = ordered(jax.lax.stop_gradient(cuts) + shares / 10)  # type: ignore[assignment]
        return params | self.free


@dataclass(frozen=True, eq=False)
class RaschLoglik:
    """See `rasch`."""

    method: str
    link: Link

    def __call__(self, params: PyTree, data: Array) -> Array:
        if self.method == "cml":
            return items.conditional_loglik(params, data)
        return (items.marginal_loglik if self.method == "mml" else items.joint_loglik)(
            params, data, self.link
        )

    def init(self, data: Array) -> PyTree:
        """Starting values: equal difficulties, and a standard normal ability."""
        difficulty = jnp.zeros(data.shape[1] - (self.method != "mml"))
        if self.method == "cml":
            return difficulty
        more = {"sigma": positive(1.0) if self.method == "mml" else None, "link": self.link.shape}
        return {"difficulty": difficulty, **{key: value for key, value in more.items() if value}}


def glm(family: str | Family = "binomial", link: Any = None, **held: Any) -> GLMLoglik:
    """The loglik of a GLM. Binomial data may have "trials"; a log-linear model is `glm("poisson")`.

    `params` is the vector of coefficients. If the model has shapes it is a dict of "beta" and those: the
    link's, the negative binomial's "theta", or the "dispersion". A shape that is given here as a keyword
    is held at that value, which may be traced.

    >>> loglik = glm("poisson")
    >>> round(float(loglik(jnp.zeros(1), (jnp.ones((1, 1)), jnp.array([2])))[0]), 4)  # -1 - log 2
    -1.6931
    """
    family = as_family(family)
    if family.quasi:
        raise ValueError(f"The {family.name} family has no likelihood. Use jc.glm, or {family.name[5:]!r}.")
    link = _own_link(family.link if link is None else link)
    shapes = {**link.shape, **family.shape, **({"dispersion": positive(1.0)} if family.dispersion else {})}
    model = GLM(family if family.built_in else replace(family, loglik=detached(family.loglik)), link)
    name = f"the {family.name} GLM with {link.name} link"
    return GLMLoglik(name, shapes, held, link.pure and family.built_in, model)


def _count(categories: int) -> int:
    if not isinstance(categories, int | np.integer) or categories < 2:
        raise ValueError(f"Give the number of categories first, 2 or more, not {categories!r}.")
    return int(categories)


def multinomial(categories: int, reference: int = 0) -> CategoryLoglik:
    """The loglik of a multinomial logit, for `y` coded `0, ..., categories - 1`.

    `params` is a matrix with a row for each column of `X`, and a column for each category but `reference`.

    >>> round(float(multinomial(4)(jnp.zeros((1, 3)), (jnp.ones((1, 1)), jnp.array([2])))[0]), 4)  # log 1/4
    -1.3863
    """
    if reference not in range(_count(categories)):
        raise ValueError(f"The reference must be a code from 0 to {categories - 1}, not {reference!r}.")
    model = Multinomial(int(categories), reference=reference)
    return CategoryLoglik("the multinomial logit", {}, {}, True, model)


def ordinal(categories: int, link: Any = "logit", model: str = "cumulative", **held: Any) -> CategoryLoglik:
    """The loglik of an ordinal model with the cuts `thresholds - X @ beta`, for `y` coded from 0.

    `params` is a dict of "thresholds", "beta" and the link's shapes; see `glm` for `held`. `X` has no
    constant column. It may be a dict of designs: "beta", "nominal" for slopes that differ by cut (a matrix
    with a column a cut), and "scale" for the log of the latent scale. `params` then has the same keys.

    >>> params = {"thresholds": jnp.array([0.0, 1.0]), "beta": jnp.zeros(1)}
    >>> round(float(ordinal(3)(params, (jnp.ones((1, 1)), jnp.array([0])))[0]), 4)  # log 1/2
    -0.6931
    """
    if model not in ORDINAL_MODELS:
        raise ValueError(f"model must be one of {', '.join(ORDINAL_MODELS)}, not {model!r}.")
    link = _own_link(link)
    if model == "adjacent" and link != as_link("logit"):
        raise ValueError('The adjacent-categories model has the logit link only. Use model="sequential".')
    rows = ORDINAL_MODELS[model](_count(categories), link)
    return CategoryLoglik(f"the {model} {link.name} model", link.shape, held, link.pure, rows)


def rasch(method: str = "cml", link: Any = "logit") -> RaschLoglik:
    """The conditional ("cml"), marginal ("mml") or joint ("jml") loglik of the Rasch model.

    `data` is persons by items, with 1, 0, or NaN for a missing response. For "cml", `params` is the
    difficulties of all items but the last, which makes them sum to zero. For "jml" it is a dict with those
    under "difficulty", and for "mml" a dict of every "difficulty" and the abilities' "sigma".

    >>> round(float(rasch()(jnp.zeros(2), jnp.array([[1, 0, 0]]))[0]), 4)  # one of three ways
    -1.0986
    """
    if method not in ("cml", "mml", "jml"):
        raise ValueError(f'method must be "cml", "mml" or "jml", not {method!r}.')
    link = _own_link(link)
    if method == "cml" and link != as_link("logit"):
        raise ValueError('Only under the logit link is the raw score sufficient. Use method="mml".')
    return RaschLoglik(method, link)
