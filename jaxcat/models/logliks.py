"""`jc.logliks`: the built-in models as `loglik(params, data)`, for `jc.mle`, `jc.fit` and any JAX program.

Each returns one log-likelihood a row, with all constants, and NaN for a response outside the support.
`data` is a pair `(X, y)`, or a dict with "X", "y" and perhaps "offset". `X` is used as given.
`loglik.init(data)` gives starting values, and shows how `params` is shaped.
"""

import copy
import functools
from collections.abc import Iterable, Mapping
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
from jaxcat.fitting.regression.model import Regression
from jaxcat.fitting.regression.traced import by_name, dense_term, named_designs, split_data
from jaxcat.links import Link, as_link
from jaxcat.models import rasch as items
from jaxcat.models.categorical.likelihood import ORDINAL_MODELS, CategoryModel, Cumulative, Multinomial
from jaxcat.models.glm.families import as_family
from jaxcat.models.glm.family import Family
from jaxcat.models.glm.likelihood import glm_model
from jaxcat.runtime.backend import Array, PyTree, backend_of
from jaxcat.runtime.closures import detached
from jaxcat.runtime.freeze import freeze
from jaxcat.runtime.precision import callers_precision
from jaxcat.runtime.row_functions import static

__all__ = ["glm", "multinomial", "ordinal", "rasch"]

Data = dict[str, Array]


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
    x, y, rest = split_data(data, extras)
    x = named_designs(x)
    if unknown := sorted(set(x) - set(designs)):
        raise ValueError(f"This model has no use for {unknown}. A dict X has the keys {list(designs)}.")
    if np.ndim(y) != 1:
        raise ValueError(f"y must have one value a row, but it has shape {np.shape(y)}.")
    return x, y, rest


def _codes(y: Array, categories: int) -> Array:
    """Integer codes, with -1 for anything that is no category."""
    xp = backend_of(y).xp
    return xp.where((y >= 0) & (y < categories) & (y == xp.floor(1 * y)), y, xp.int32(-1)).astype(int)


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
        index, slots = by_name(index, [*shapes, *self.free]), range(model.slots - model.scaled)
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

    @callers_precision()
    def init(self, data: PyTree) -> PyTree:
        """Starting values: zero slopes, and thresholds that make the categories about equally likely."""
        params = {name: jnp.zeros(shape) for name, shape in self._shapes(self._data(data)[0]).items()}
        if isinstance(self.model, Multinomial):
            return params["beta"]
        if isinstance(self.model, Cumulative):
            link, shares = self.model.link, np.linspace(0, 1, self.model.categories + 1)[1:-1]
            cuts = jnp.asarray(link.quantile(shares, **self._starts(link.shape)), float)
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


def glm(family: str | Family = "binomial", link: Any = None, **held: Any) -> Regression:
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
        raise ValueError(f"The {family.name} family has no likelihood. Use jc.glm, or a family that has one.")
    family = family.with_dispersion_as_shape() if family.dispersion else family
    link = as_link(family.link if link is None else link)
    if unknown := sorted(set(held) - {*link.shape, *family.shape}):
        raise TypeError(f"This GLM has no shape {unknown}. Its shapes are {[*link.shape, *family.shape]}.")
    if of_family := {name: value for name, value in held.items() if name in family.shape}:
        family = family.fixed(**of_family)
    link = _holding(link, {name: value for name, value in held.items() if name in link.shape})
    # What the family does not declare cannot be verified on traced data.
    return glm_model(replace(family, exponential=bool(family.exponential)), link)


def _holding(link: Link, held: Mapping[str, Any]) -> Link:
    """`link.fixed(**held)` for values that may be traced."""
    if not any(isinstance(value, jax.Array) for value in held.values()):
        return link.fixed(**held) if held else link
    link = copy.copy(link)
    link.functions = {kind: functools.partial(f, **held) for kind, f in link.functions.items()}
    link.shape, link.pure = {k: v for k, v in link.shape.items() if k not in held}, False
    link.forward = link.forward and functools.partial(link.forward, **held)
    return link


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
