"""What defines a link, and its log tails and mean at one predictor, as the likelihoods take them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.shapes import Held, ShapeLayout, as_starts
from jaxcat.links import inversion
from jaxcat.links.quadrature import Tabulated
from jaxcat.links.support import level_outside
from jaxcat.links.tabulation import is_accurate
from jaxcat.runtime.backend import Array, Scalar, known
from jaxcat.runtime.logarithms import quick_log, quick_log1p
from jaxcat.runtime.precision import standard_promotion
from jaxcat.runtime.traces import is_traced
from jaxcat.special import tails
from jaxcat.special.elementary import log1mexp, underflow_guard

Function = Callable[..., Any]


class Definition:
    """The fields of a `jc.Link`, which explains them. `functions` holds those given, by their arguments."""

    def __init__(
        self,
        inverse: Function | None = None,
        *,
        cdf: Function | None = None,
        logcdf: Function | None = None,
        logsf: Function | None = None,
        logpdf: Function | None = None,
        log_tails: Function | None = None,
        quantile: Function | None = None,
        tail_quantile: Function | None = None,
        shape: Mapping[str, Any] | None = None,
        nested: Mapping[str, Mapping[str, Any]] | None = None,
        name: str = "custom",
    ) -> None:
        given = {"inverse": inverse, "cdf": cdf, "logcdf": logcdf, "logsf": logsf, "logpdf": logpdf}
        given |= {"log_tails": log_tails, "quantile": quantile, "tail_quantile": tail_quantile}
        self.functions = {kind: f for kind, f in given.items() if f is not None}
        if (len(self.functions) != 1 and set(self.functions) != {"logcdf", "logsf"}) or not all(
            map(callable, self.functions.values())
        ):
            raise TypeError(
                f"A Link takes one function, as {', '.join(f'{kind}=' for kind in given)} or else both "
                f"logcdf= and logsf=. It was given {', '.join(self.functions) or 'none'}."
            )
        self.shape, self.nested, self.name = as_starts(shape or {}), dict(nested or {}), name
        for values in self.nested.values():
            self.require_shapes(values)
        self.pure = False  # whether the functions are known to close over nothing that can change
        self.forward: Function | None = None  # the formula for `quantile`, if there is one
        self.support_may_end = True  # whether a tail may be exactly zero at a finite predictor
        self.bounded = False  # whether the mean leaves its range at a finite predictor
        self.symmetric = False  # whether either tail is known to give the other
        self.singular: dict[str, float] = {}  # shapes at which the information is singular for any data

    def _key(self) -> tuple[Any, ...]:
        dims = ((shape.keyword, shape.dims, shape.kind.joint) for shape in self.layout.shapes)
        return *self.functions.items(), *dims, self.symmetric

    def __hash__(self) -> int:
        return hash(tuple(self.functions.items()))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Definition) and self._key() == other._key())

    def __repr__(self) -> str:
        return f"Link({self.name})"

    @property
    def layout(self) -> ShapeLayout:
        """The shapes' places in a vector, and the names of their entries."""
        return ShapeLayout.of(self.shape)

    @property
    def start(self) -> dict[str, Any]:
        """The starting value of each shape."""
        return self.layout.whole({name: getattr(x, "value", x) for name, x in self.shape.items()})

    @property
    def is_plain(self) -> bool:
        """Whether the link is written with a plain probability, which rounds to 1 in the upper tail."""
        return bool({"inverse", "cdf", "quantile"} & set(self.functions))

    @property
    def is_density(self) -> bool:
        """Whether the link is given by its density, so that its tails are read from a table."""
        return "logpdf" in self.functions

    @property
    def is_inverted(self) -> bool:
        """Whether the link is given by its quantile function, which each row inverts."""
        return bool({"quantile", "tail_quantile"} & set(self.functions))

    def range_of(self, name: str) -> tuple[float, float]:
        """The bounds of the shape with this `name`, which is one number or an entry such as `s[0]`."""
        return self.layout.ranges[name]

    def require_shapes(self, values: Mapping[str, Any]) -> None:
        """Refuse `values` whose name is no shape and no entry of one, or which lie outside their bounds."""
        layout = self.layout
        if unknown := [name for name in values if name not in (*self.shape, *layout.names)]:
            raise ValueError(
                f"The {self.name} link has no shape {unknown[0]!r}. Its shapes are {list(self.shape)}."
            )
        for name, value in layout.entries({k: x for k, x in values.items() if not is_traced(x)}).items():
            lower, upper = layout.ranges[name]
            if not lower <= value <= upper:
                raise ValueError(
                    f"The shape {name} must lie between {lower:g} and {upper:g}, but it is {value}."
                )

    def shapes_at(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """All shapes by keyword: the `values`, which may be by entry, and the starts of the others."""
        self.require_shapes(values)
        layout = self.layout
        if values.keys() <= self.shape.keys():
            return self.start | layout.whole(values)
        return layout.whole(layout.unravel(layout.ravel(layout.entries(self.start) | layout.entries(values))))

    def integration_problem(self, shape: Mapping[str, Any]) -> str | None:
        """Why a pure link's density gives no distribution at this `shape`, if it does not."""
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
        while isinstance(logpdf, Held):
            shape = {**logpdf.held, **shape}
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

        Parameters
        ----------
        eta : array
            Values of the linear predictor.
        lower : bool or array, default True
            Where the lower tail is needed.
        upper : bool or array, default True
            Where the upper tail is needed.
        **shape
            The shapes, by name.

        Returns
        -------
        lower, upper : array
        """
        kinds, eta = self.functions, jnp.asarray(eta, float)
        if self.is_density:
            return self.tails_at(**shape)(eta, lower, upper)
        if "log_tails" in kinds and not self.support_may_end:
            return self._call("log_tails", eta, shape)
        if "log_tails" in kinds or self.is_inverted:
            low, high = (
                self._inverted(eta, shape) if self.is_inverted else self._call("log_tails", eta, shape)
            )
            return jnp.where(lower, low, 0.0), jnp.where(upper, high, 0.0)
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
        """`log_tails` at these shapes, for several calls. A density is then integrated only once.

        Parameters
        ----------
        **shape
            The shapes, by name.

        Returns
        -------
        callable
        """
        if self.is_density:
            return self._tabulated(shape).log_tails
        return functools.partial(self.log_tails, **shape)

    def _inverted(self, eta: Array, shape: Mapping[str, Array]) -> tails.Tails:
        """The tails of a link that is given by its quantile function."""
        ((kind, function),) = self.functions.items()
        x = tails.lower_half(eta) if self.symmetric else eta
        invert = functools.partial(inversion.log_odds, function, kind == "tail_quantile", shape=shape)
        found = inversion.log_tails(jnp.vectorize(invert)(x))
        return tails.by_side(eta, *found) if self.symmetric else found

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
        """The log of `mean`, which keeps its digits where that underflows.

        Parameters
        ----------
        eta : array
            Values of the linear predictor.
        **shape
            The shapes, by name.

        Returns
        -------
        array
        """
        if "logcdf" in self.functions and not self.symmetric:  # else the tails have done the work
            return self._call("logcdf", eta, shape)
        if self.is_plain and not self.is_inverted:
            return jnp.log(self.mean(eta, **shape))
        return self.log_tails(eta, True, False, **shape)[0]

    def mean(self, eta: Array, **shape: Array) -> Array:
        """The inverse link, which for categories is the cdf.

        Parameters
        ----------
        eta : array
            Values of the linear predictor.
        **shape
            The shapes, by name.

        Returns
        -------
        array
        """
        for kind in {"inverse", "cdf"} & set(self.functions):
            return self._call(kind, eta, shape)
        if set(self.functions) == {"logsf"}:
            return -jnp.expm1(self._call("logsf", eta, shape))
        return jnp.exp(self.log_mean(eta, **shape))


def _logs(p: Array, own: Scalar, other: Scalar) -> tails.Tails:
    outside = jnp.where((p >= 0) & (p <= 1), 0.0, jnp.nan)
    held = jnp.where(own, p, 1.0)
    log_p = known(quick_log(held), jnp.log(held * underflow_guard(held)))
    return log_p + outside, quick_log1p(-jnp.where(other, p, 0.0)) + outside


def _with_complement(log_p: Array, own: Array, other: Array) -> tails.Tails:
    outside = jnp.where(log_p <= 0, 0.0, jnp.nan)
    return jnp.where(own, log_p, 0.0) + outside, log1mexp(jnp.where(other, log_p, -1.0)) + outside
