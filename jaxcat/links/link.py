"""`Link`: one function from the linear predictor to a mean or a probability."""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import Constrained
from jaxcat.links import quantiles
from jaxcat.links.check import LinkCheck, check_link, is_symmetric
from jaxcat.links.quadrature import Tabulated
from jaxcat.links.support import level_outside
from jaxcat.links.tabulation import is_accurate
from jaxcat.runtime.backend import Array, Scalar, known
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.freeze import pin
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.logarithms import quick_log, quick_log1p
from jaxcat.runtime.precision import float64, standard_promotion
from jaxcat.runtime.row_functions import static
from jaxcat.special import tails
from jaxcat.special.elementary import log1mexp, underflow_guard

Function = Callable[..., Any]


class Link:
    """A link, or a latent distribution, given by one function `f(eta, **shape)` of a scalar.

    Give `inverse` (the mean, which need not be a probability), `cdf`, `logpdf`, or `logcdf` and/or `logsf`.
    A log tail stays exact far out, where a cdf rounds to 0 or 1. `log_tails` returns both at once. A density
    is integrated and normalised for you. `shape` maps further arguments to starting values, which
    `jc.positive` or `jc.interval` may constrain. They are estimated with the coefficients. `nested` names
    the shapes at which the link is a simpler one, as in `{"logit": {"lam": 1}}`, for `jc.link_test`.

    >>> link = Link(logsf=lambda eta: -jnp.exp(eta))  # cloglog
    >>> round(float(link.mean(0.0)), 4)  # 1 - 1/e
    0.6321
    """

    def __init__(
        self,
        inverse: Function | None = None,
        *,
        cdf: Function | None = None,
        logcdf: Function | None = None,
        logsf: Function | None = None,
        logpdf: Function | None = None,
        log_tails: Function | None = None,
        shape: Mapping[str, Any] | None = None,
        nested: Mapping[str, Mapping[str, float]] | None = None,
        name: str = "custom",
    ) -> None:
        given = {"inverse": inverse, "cdf": cdf, "logcdf": logcdf, "logsf": logsf, "logpdf": logpdf}
        self.functions = {kind: f for kind, f in (given | {"log_tails": log_tails}).items() if f is not None}
        if (len(self.functions) != 1 and set(self.functions) != {"logcdf", "logsf"}) or not all(
            map(callable, self.functions.values())
        ):
            raise TypeError(
                "A Link takes one of inverse=, cdf=, logcdf=, logsf= and logpdf=, or both log tails. "
                f"It was given {', '.join(self.functions) or 'none'}."
            )
        self.shape, self.nested, self.name = dict(shape or {}), dict(nested or {}), name
        for values in self.nested.values():
            self.require_shapes(values)
        self.pure = False  # whether the functions are known to close over nothing that can change
        self.forward: Function | None = None  # the formula for `quantile`, if there is one
        self.support_may_end = True  # whether a tail may be exactly zero at a finite predictor
        self.bounded = False  # whether the mean leaves its range at a finite predictor
        self.symmetric = False  # whether either tail is known to give the other
        self.singular: dict[str, float] = {}  # shapes at which the information is singular for any data

    def _key(self) -> tuple[Any, ...]:
        return *self.functions.items(), *self.shape, self.symmetric

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Link) and self._key() == other._key()

    def __repr__(self) -> str:
        return f"Link({self.name})"

    @property
    def start(self) -> dict[str, float]:
        """The starting value of each shape."""
        return {name: float(getattr(value, "value", value)) for name, value in self.shape.items()}

    @property
    def is_plain(self) -> bool:
        """Whether the link is given as a mean or a cdf, which rounds to 1 in the upper tail."""
        return bool({"inverse", "cdf"} & set(self.functions))

    @property
    def is_density(self) -> bool:
        """Whether the link is given by its density, so that its tails are read from a table."""
        return "logpdf" in self.functions

    def range_of(self, name: str) -> tuple[float, float]:
        """The bounds of a shape."""
        value = self.shape[name]
        return (value.lower, value.upper) if isinstance(value, Constrained) else (-np.inf, np.inf)

    def require_shapes(self, values: Mapping[str, float]) -> None:
        """Refuse a name that is no shape, and a value outside the shape's bounds."""
        for name, value in values.items():
            if name not in self.shape:
                raise ValueError(
                    f"The {self.name} link has no shape {name!r}. Its shapes are {list(self.shape)}."
                )
            lower, upper = self.range_of(name)
            if not lower <= value <= upper:
                raise ValueError(
                    f"The shape {name} must lie between {lower:g} and {upper:g}, but it is {value}."
                )

    @recorded("Link.fixed")
    def fixed(self, **shape: float) -> Self:
        """This link with some shapes held at the values given."""
        self.require_shapes(shape)
        link, held = copy.copy(self), tuple(sorted((name, float(value)) for name, value in shape.items()))
        link.functions = {kind: _Held(f, held) for kind, f in self.functions.items()}
        link.forward = self.forward and _Held(self.forward, held)
        link.shape = {name: value for name, value in self.shape.items() if name not in shape}
        link.name = f"{self.name}({', '.join(f'{name}={value:g}' for name, value in held)})"
        link.nested, link.singular = {}, {}
        return link

    def frozen(self) -> Self:
        """A copy for one fit, with the values that its functions close over now."""
        if self.pure:
            return self
        try:
            link = self._pinned()
        except (jax.errors.JAXTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                "A link must be written with jax.numpy, not numpy or math, and with jnp.where in place of "
                'if. It maps the predictor to the mean. For a standard link give its name, as link="log".'
            ) from error
        if link.is_density:
            if problem := link.integration_problem(link.start):
                raise ValueError(problem)
        elif not link.shape and len(link.functions) == 1 and "log_tails" not in link.functions:
            link.symmetric = is_symmetric(copy.copy(link))
        return link

    def _pinned(self) -> Self:
        link = copy.copy(self)
        link.functions = {kind: pin(f, 1, self.shape) for kind, f in self.functions.items()}
        link.pure = True
        return link

    @float64()
    def check(self, **shape: float) -> LinkCheck:
        """Say in words where this is no smooth distribution function, at the starting shapes or those given.

        >>> Link(cdf=jax.nn.sigmoid).check().ok
        True
        """
        self.require_shapes(shape)
        return check_link(self if self.pure else self._pinned(), self.start | shape)

    def integration_problem(self, shape: Mapping[str, float]) -> str | None:
        """Why a pure link's density gives no distribution at these shapes, if it does not."""
        error = self._tabulated(shape).table.error
        if np.isnan(error):
            return (
                f"The {self.name} link's density has no finite, positive integral. "
                "logpdf= takes the logarithm of a density, which must fall to -inf in both tails."
            )
        if not is_accurate(error):
            return (
                f"The {self.name} link's density has too many kinks, jumps or poles to be integrated "
                "accurately. Give its logcdf= or logsf= instead."
            )
        return None

    def _tabulated(self, shape: Mapping[str, Any]) -> Tabulated:
        """A density's distribution. Held shapes are passed like the others, so they share a compilation."""
        logpdf = self.functions["logpdf"]
        while isinstance(logpdf, _Held):
            shape = {**dict(logpdf.held), **shape}
            logpdf = logpdf.function
        return Tabulated.of(logpdf, shape, self.pure)

    def _call(self, kind: str, eta: Array, shape: Mapping[str, Array]) -> Any:
        return self.functions[kind](jnp.asarray(eta, float), **shape)

    @standard_promotion()
    def log_tails(
        self, eta: Array, lower: Scalar = True, upper: Scalar = True, **shape: Array
    ) -> tails.Tails:
        """`log F(eta)` and `log(1 - F(eta))`, or NaN where `F` is no probability.

        A tail that the masks `lower` and `upper` do not ask for is some finite number.
        """
        kinds, eta = self.functions, jnp.asarray(eta, float)
        if "log_tails" in kinds:
            return self._call("log_tails", eta, shape)
        if self.is_density:
            return self.tails_at(**shape)(eta, lower, upper)
        if self.symmetric:
            return self._reflected(eta, jnp.where(eta < 0, lower, upper))
        if "logcdf" in kinds and "logsf" in kinds:
            low = level_outside(kinds["logcdf"], jnp.where(lower, eta, 0.0), shape)
            high = level_outside(kinds["logsf"], jnp.where(upper, eta, 0.0), shape)
            return jnp.where(lower, low, 0.0), jnp.where(upper, high, 0.0)
        if "logcdf" in kinds:
            return _with_complement(self._without_flat_slopes(eta, shape, lower, upper), lower, upper)
        if "logsf" in kinds:
            high, low = _with_complement(self._without_flat_slopes(eta, shape, upper, lower), upper, lower)
            return low, high
        return _logs(self._without_flat_slopes(eta, shape, lower, upper), lower, upper)

    def tails_at(self, **shape: Array) -> Callable[..., tails.Tails]:
        """`log_tails` at these shapes, for several calls. A density is then integrated only once."""
        if self.is_density:
            return self._tabulated(shape).log_tails
        return functools.partial(self.log_tails, **shape)

    def _without_flat_slopes(
        self, eta: Array, shape: Mapping[str, Array], own: Scalar, other: Scalar
    ) -> Array:
        """The one function, without derivatives where the tail that is wanted is 1 to rounding.

        They are zero there, but a formula that overflows on the way makes them NaN. XLA evaluates it once.
        """
        (kind,) = self.functions
        if self.bounded:
            return self._call(kind, eta, shape)
        value = self._call(kind, *jax.lax.stop_gradient((eta, shape)))
        empty, full = (value == 0, value == 1) if self.is_plain else (value < -150, value == 0)
        flat = (empty & ~jnp.asarray(own) | full & ~jnp.asarray(other)) & (jnp.abs(eta) > 1)
        flat |= (
            empty & own if self.is_plain else value == -jnp.inf
        ) | full & other  # beyond a bounded support
        inputs = jax.tree.map(lambda v: jnp.where(flat, jax.lax.stop_gradient(v), v), (eta, shape))
        return jnp.where(flat, value, self._call(kind, *inputs))

    def _reflected(self, eta: Array, wanted: Array) -> tails.Tails:
        """Both tails from the smaller one, which keeps its digits."""
        # Just off 0, where the derivatives of abs and minimum are arbitrary.
        x = tails.lower_half(eta) - 1e-30
        small = self._without_flat_slopes(-x if "logsf" in self.functions else x, {}, wanted, True)
        if self.is_plain:
            return tails.by_side(eta, *_logs(small, wanted, True))
        return tails.by_side(eta, jnp.where(wanted, small, 0.0), quick_log1p(-jnp.exp(small)))

    def log_mean(self, eta: Array, **shape: Array) -> Array:
        """The log of `mean`, which keeps its digits where that underflows."""
        if "logcdf" in self.functions and not self.symmetric:  # else the tails have done the work
            return self._call("logcdf", eta, shape)
        if self.is_plain:
            return jnp.log(self.mean(eta, **shape))
        return self.log_tails(eta, True, False, **shape)[0]

    def mean(self, eta: Array, **shape: Array) -> Array:
        """The inverse link, which for categories is the cdf."""
        for kind in {"inverse", "cdf"} & set(self.functions):
            return self._call(kind, eta, shape)
        if set(self.functions) == {"logsf"}:
            return -jnp.expm1(self._call("logsf", eta, shape))
        return jnp.exp(self.log_mean(eta, **shape))

    @standard_promotion()
    def quantile(self, mean: Any, **shape: Scalar) -> Array:
        """The predictor at which the link has each `mean`, or NaN for a mean that it never reaches.

        This is the link proper, and the quantile function of a latent distribution. Shapes default to their
        starts. The result is a NumPy array, unless an argument is traced.

        >>> Link(logsf=lambda eta: -jnp.exp(eta)).quantile([0.5, 2.0]).round(4)  # log(log 2)
        array([-0.3665,     nan])
        """
        shape = self.start | shape
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((mean, shape))):
            mean = jnp.asarray(mean, float)
            if self.forward is not None and not shape and not isinstance(self.forward, _Held):
                return self.forward(mean)
            curve = jax.vmap(lambda eta: self.mean(eta, **shape))
            return quantiles.search(curve, mean.ravel()).reshape(mean.shape)
        self.require_shapes(shape)
        with float64():
            mean, shape = np.array(mean, float), {name: float(value) for name, value in shape.items()}
            if self.forward is not None:
                return np.asarray(self.forward(mean, **shape))
            if self.is_density:
                law = self._tabulated(shape)
                found = quantiles.search(lambda eta: np.exp(law.host_tails(eta)[0]), mean.ravel())
                return found.reshape(mean.shape)
            row, values = static(_mean_of_row, self.frozen()), np.array([shape[name] for name in self.shape])
            found = quantiles.search(
                lambda eta: run_rows(row, eta[None], values, {}, None, SMALL_CHUNK)[0], mean.ravel()
            )
            return found.reshape(mean.shape)

    @float64()
    def curves(self, eta: Any, **shape: float) -> tuple[Array, Array]:
        """The mean and its slope (cdf and density) as NumPy arrays. Shapes default to their starts."""
        self.require_shapes(shape)
        x = np.array(eta, float)
        mean, slope = _curves(self.frozen(), x.ravel(), self.start | shape)
        return np.array(mean).reshape(x.shape), np.array(slope).reshape(x.shape)


@dataclass(frozen=True)
class _Held:
    """A function with some keywords held. Unlike a `partial`, it compares by value."""

    function: Function
    held: tuple[tuple[str, float], ...]

    def __call__(self, eta: Array, **shape: Array) -> Any:
        return self.function(eta, **dict(self.held), **shape)


def _mean_of_row(link: Link, eta: Array, shape: Array, data: Any) -> Array:
    return link.mean(eta[0], **dict(zip(link.shape, shape, strict=True)))


@functools.partial(jax.jit, static_argnums=0)
def _curves(link: Link, eta: Array, shape: Mapping[str, Array]) -> tuple[Array, Array]:
    return jax.jvp(jax.vmap(lambda x: link.mean(x, **shape)), (eta,), (jnp.ones_like(eta),))


def _logs(p: Array, own: Scalar, other: Scalar) -> tails.Tails:
    outside = jnp.where((p >= 0) & (p <= 1), 0.0, jnp.nan)
    held = jnp.where(own, p, 1.0)
    log_p = known(quick_log(held), jnp.log(held * underflow_guard(held)))
    return log_p + outside, quick_log1p(-jnp.where(other, p, 0.0)) + outside


def _with_complement(log_p: Array, own: Array, other: Array) -> tails.Tails:
    outside = jnp.where(log_p <= 0, 0.0, jnp.nan)
    return jnp.where(own, log_p, 0.0) + outside, log1mexp(jnp.where(other, log_p, -1.0)) + outside
