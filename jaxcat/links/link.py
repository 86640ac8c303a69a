"""`Link`: one function from the linear predictor to a mean, and its latent distribution."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.shapes import Held, described
from jaxcat.links import quantiles
from jaxcat.links.check import LinkCheck, check_link, is_symmetric
from jaxcat.links.definition import Definition
from jaxcat.runtime.backend import Array
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.freeze import Pinned, pin
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.precision import float64, standard_promotion
from jaxcat.runtime.row_functions import static
from jaxcat.runtime.traces import is_traced

Shapes = Mapping[str, Any]
Pointwise = Callable[["Link", Array, Shapes], Array]


@contextmanager
def _on_host() -> Iterator[None]:
    """Eager work in float64, also while the caller is tracing something else."""
    with float64(), jax.core.eval_context():
        yield


class Link(Definition):
    """A link, or a latent distribution, given by one JAX function `f(eta, **shape)` of a scalar.

    Parameters
    ----------
    inverse : function, optional
        The mean, which need not be a probability.
    cdf : function, optional
        `F(eta)`. It rounds to 1 in the upper tail.
    logcdf, logsf : function, optional
        `log F(eta)` and `log(1 - F(eta))`; either or both. A log tail stays exact far out.
    logpdf : function, optional
        The log-density, up to a constant. It is integrated and normalised for you.
    log_tails : function, optional
        Both log tails, as a pair.
    quantile : function, optional
        `g(p, **shape)`, the predictor at which the probability is `p`. It is inverted for you.
    tail_quantile : function, optional
        The same as `g(log(p), log(1 - p), **shape)`, which stays exact in the upper tail too.
    shape : mapping, optional
        The further arguments, with their starting values: numbers or arrays, under any constraint such as
        `jc.positive`. They are estimated with the coefficients, as `link:a` or `link:s[0]`.
    nested : mapping, optional
        The shapes at which the link is a simpler one, as in `{"logit": {"lam": 1}}`, for `jc.link_test`.
    name : str, default "custom"

    Notes
    -----
    `cdf`, `sf`, `logcdf`, `logsf`, `pdf`, `logpdf`, `quantile` and `sample` take arrays, and shapes that
    default to their starts. They return NumPy arrays in float64. If anything is traced they are JAX
    functions instead, with derivatives in the shapes. `mean` and `log_tails` are for a model's row function.

    Examples
    --------
    >>> link = Link(logsf=lambda eta: -jnp.exp(eta))  # cloglog
    >>> round(float(link.cdf(0.0)), 4)  # 1 - 1/e
    0.6321
    """

    @recorded("Link.fixed")
    def fixed(self, **shape: Any) -> Self:
        """This link with some shapes held.

        Parameters
        ----------
        **shape : float or array
            The value of each. Under `jc.mle` it may be traced.

        Returns
        -------
        Link

        Examples
        --------
        >>> Link(logsf=lambda eta, s: -jnp.exp(s * eta), shape={"s": 1.0}, name="scaled").fixed(s=2)
        Link(scaled(s=2))
        """
        self.require_shapes(shape)
        if entries := shape.keys() - self.shape.keys():
            raise ValueError(f"An array is held as a whole, but {min(entries)} is only one entry of it.")
        link, held, layout = copy.copy(self), self.layout.whole(shape), self.layout
        link.functions = {kind: Held(f, held) for kind, f in self.functions.items()}
        link.forward = self.forward and Held(self.forward, held)
        link.shape = {name: value for name, value in self.shape.items() if name not in shape}
        link.singular = {name: value for name, value in self.singular.items() if name not in shape}
        link.nested = {}
        if is_traced(held):
            link.pure = False
            return link
        link.name = f"{self.name}({described(held)})"
        for name, values in self.nested.items():
            rest = {key: value for key, value in values.items() if key not in held}
            if rest and layout.entries(held).items() <= layout.entries(values).items():
                link.nested[name] = rest
        return link

    def frozen(self) -> Self:
        """A copy for one fit, with the values that its functions close over now."""
        if self.pure:
            return self
        link = self._pinned()
        if link._is_traced:
            return link
        with jax.core.eval_context():
            if link.is_density and (problem := link.integration_problem(link.start)):
                raise ValueError(problem)
            if link.is_inverted and not (np.diff(link.quantile([0.1, 0.4, 0.9])) > 0).all():
                raise ValueError(
                    f"The quantile function of the {link.name} link must rise with the probability, but at "
                    f"the starting shapes it gives {link.quantile([0.1, 0.4, 0.9])} for 0.1, 0.4 and 0.9."
                )
            if not link.shape and link.functions.keys() in _ONE_TAIL:
                link.symmetric = is_symmetric(copy.copy(link))
        return link

    def _pinned(self) -> Self:
        if self.pure:
            return self
        link = copy.copy(self)
        try:
            link.functions = {
                kind: _pin(f, 2 if kind == "tail_quantile" else 1, self.start)
                for kind, f in self.functions.items()
            }
        except (jax.errors.JAXTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                "A link must be written with jax.numpy, not numpy or math, and with jnp.where in place of "
                'if. It maps the predictor to the mean. For a standard link give its name, as link="log".'
            ) from error
        link.pure = True
        return link

    @property
    def _is_traced(self) -> bool:
        """Whether a pure link has a traced start, or closes over a traced value."""
        functions = list(self.functions.values())
        while any(isinstance(f, Held) for f in functions):
            functions = [f.function if isinstance(f, Held) else f for f in functions]
        return is_traced([f.frozen for f in functions if isinstance(f, Pinned)], self.shape)

    @float64()
    def check(self, **shape: Any) -> LinkCheck:
        """Say in words where this is no smooth distribution function, or not the links that `nested` names.

        Parameters
        ----------
        **shape : float or array
            The shapes to look at. By default they are the starts.

        Returns
        -------
        LinkCheck
            It has `ok`, `problems` and `notes`.

        Examples
        --------
        >>> Link(cdf=jax.nn.sigmoid).check().ok
        True
        """
        return check_link(self._pinned(), self.shapes_at(shape))

    def on_host(self, function: Pointwise, x: Array, shape: Shapes) -> Array:
        """`function(link, x, shape)` of a pure link, for each entry of a NumPy array, under `float64`."""
        row, values = static(_row, function, self), self.layout.ravel(shape)
        return run_rows(row, x.reshape(1, -1), values, {}, None, SMALL_CHUNK)[0].reshape(x.shape).copy()

    def mean_on_host(self, eta: Array, shape: Shapes) -> Array:
        """`mean` of a pure link at `shape`, for a NumPy array `eta`. A density's needs no compilation."""
        if self.is_density:
            return np.exp(self._tabulated(shape).host_tails(eta)[0])
        return self.on_host(_mean, eta, shape)

    def _eagerly(self, x: Any, shape: Shapes, work: Callable[["Link", Array], Array]) -> Array | None:
        """`work(frozen link, x)` on the host, or None if something is traced."""
        if is_traced(x, shape):
            return None
        with _on_host():
            link = self.frozen()
            return None if link._is_traced else np.asarray(work(link, np.array(x, float)))[()]

    @standard_promotion()
    def _each(self, function: Pointwise, x: Any, given: Shapes) -> Array:
        if self.bounded:
            raise ValueError(
                f"The {self.name} link is no distribution. Its mean() and quantile() are all it has."
            )
        shape = self.shapes_at(given)
        found = self._eagerly(x, shape, lambda link, x: link.on_host(function, x, shape))
        return _vectorised(function, self, shape)(x) if found is None else found

    def logcdf(self, eta: Any, /, **shape: Any) -> Array:
        """The log of the distribution function, which keeps its digits far out.

        Parameters
        ----------
        eta : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.links.logit.logcdf(-800.0)), 4)
        -800.0
        """
        return self._each(_logcdf, eta, shape)

    def logsf(self, eta: Any, /, **shape: Any) -> Array:
        """The log of the upper tail, which keeps its digits far out.

        Parameters
        ----------
        eta : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.links.logit.logsf(800.0)), 4)
        -800.0
        """
        return self._each(_logsf, eta, shape)

    def logpdf(self, eta: Any, /, **shape: Any) -> Array:
        """The log of the normalised density, which is minus infinity outside the support.

        Parameters
        ----------
        eta : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.links.logit.logpdf(0.0)), 4)  # log(1/4)
        -1.3863
        """
        return self._each(_logpdf, eta, shape)

    def cdf(self, eta: Any, /, **shape: Any) -> Array:
        """The distribution function `F(eta)`.

        Parameters
        ----------
        eta : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.links.logit.cdf(0.0)), 4)
        0.5
        """
        return _exp(self.logcdf(eta, **shape))

    def sf(self, eta: Any, /, **shape: Any) -> Array:
        """The upper tail `1 - F(eta)`.

        Parameters
        ----------
        eta : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.links.logit.sf(np.log(3))), 4)
        0.25
        """
        return _exp(self.logsf(eta, **shape))

    def pdf(self, eta: Any, /, **shape: Any) -> Array:
        """The density of the latent variable.

        Parameters
        ----------
        eta : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> import jaxcat as jc
        >>> round(float(jc.links.logit.pdf(0.0)), 4)
        0.25
        """
        return _exp(self.logpdf(eta, **shape))

    @standard_promotion()
    def quantile(self, mean: Any, /, **shape: Any) -> Array:
        """The predictor at which the link has each `mean`: the link proper, and the quantile function.

        Parameters
        ----------
        mean : array
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array
            NaN for a mean that the link never reaches.

        Examples
        --------
        >>> Link(logsf=lambda eta: -jnp.exp(eta)).quantile([0.5, 2.0]).round(4)  # log(log 2)
        array([-0.3665,     nan])
        """
        shape, rising = self.shapes_at(shape), "inverse" not in self.functions

        def on_host(link: Link, mean: Array) -> Array:
            if link.forward is not None:
                return link.forward(mean, **shape)
            if link.is_inverted:
                return link.on_host(_given_quantile, mean, shape)
            found = quantiles.search(lambda eta: link.mean_on_host(eta, shape), mean.ravel(), rising)
            return found.reshape(mean.shape)

        if (found := self._eagerly(mean, shape, on_host)) is not None:
            return found
        mean = jnp.asarray(mean, float)
        if self.is_inverted:
            return _vectorised(_given_quantile, self, shape)(mean)
        if self.forward is not None and not shape and not isinstance(self.forward, Held):
            return self.forward(mean)
        log_tails = self.tails_at(**shape)
        curve = (
            (lambda eta: jnp.exp(log_tails(eta)[0])) if self.is_density else _vectorised(_mean, self, shape)
        )
        return quantiles.traced_search(curve, mean.ravel(), rising).reshape(mean.shape)

    def sample(self, size: int | tuple[int, ...] = (), /, seed: Any = None, **shape: Any) -> Array:
        """Draws from the latent distribution. They are its quantiles at uniform draws.

        Parameters
        ----------
        size : int or tuple of int, default ()
        seed : int, numpy.random.Generator or JAX key, optional
            Under `jax.jit` give a key, or the draws are constants.
        **shape : float or array
            By default they are the starts.

        Returns
        -------
        array

        Examples
        --------
        >>> Link(logsf=lambda eta: -jnp.exp(eta)).sample(5, seed=1).shape
        (5,)
        """
        size = size if isinstance(size, tuple) else (size,)
        shares: Array
        if isinstance(seed, jax.Array):
            shares = jax.random.uniform(seed, size, minval=jnp.finfo(float).eps / 4)
        else:
            shares = np.random.default_rng(seed).uniform(np.finfo(float).eps / 4, 1.0, size)
        draws = self.quantile(shares, **shape)
        if self.bounded or (not is_traced(draws) and np.isnan(draws).any()):
            raise ValueError(
                f"The {self.name} link does not rise from 0 to 1, so there is no distribution to draw from."
            )
        return draws

    @float64()
    def curves(self, eta: Any, **shape: Any) -> tuple[Array, Array]:
        """The mean and its slope as NumPy arrays, for any link. Shapes default to their starts.

        Parameters
        ----------
        eta : array
            Values of the linear predictor.
        **shape
            The shapes, by name.

        Returns
        -------
        mean, slope : ndarray
        """
        link, x, shape = self.frozen(), np.array(eta, float), self.shapes_at(shape)
        return link.mean_on_host(x, shape), link.on_host(_slope, x, shape)


_ONE_TAIL = [{kind} for kind in ("inverse", "cdf", "logcdf", "logsf", "quantile")]


def _pin(function: Callable[..., Array], count: int, shape: Shapes) -> Callable[..., Array]:
    """Known values that are held stay outside the trace, so that a density's table can tell them apart."""
    if isinstance(function, Held) and not is_traced(function.held):
        return Held(_pin(function.function, count, {**shape, **function.held}), function.held)
    return pin(function, count, shape)


def _row(function: Pointwise, link: Link, eta: Array, shape: Array, data: Any) -> Array:
    return function(link, eta[0], link.layout.unravel(shape))


def _vectorised(function: Pointwise, link: Link, shape: Shapes) -> Callable[[Any], Array]:
    return lambda x: jnp.vectorize(lambda x: function(link, x, shape))(jnp.asarray(x, float))


def _mean(link: Link, eta: Array, shape: Shapes) -> Array:
    return link.mean(eta, **shape)


def _slope(link: Link, eta: Array, shape: Shapes) -> Array:
    return jax.jvp(functools.partial(link.mean, **shape), (eta,), (jnp.ones_like(eta),))[1]


def _logcdf(link: Link, eta: Array, shape: Shapes) -> Array:
    return link.log_tails(eta, True, False, **shape)[0]


def _logsf(link: Link, eta: Array, shape: Shapes) -> Array:
    return link.log_tails(eta, False, True, **shape)[1]


def _logpdf(link: Link, eta: Array, shape: Shapes) -> Array:
    """The density is the nearer tail times the slope of its logarithm, which keeps its digits far out."""
    if link.is_density:
        return link._tabulated(shape).log_density(eta)
    lower, upper = jax.lax.stop_gradient(link.log_tails(eta, **shape))
    below = lower <= upper

    def nearer(eta: Array) -> Array:
        return jnp.where(below, *link.log_tails(eta, below, ~below, **shape))

    tail, slope = jax.jvp(nearer, (eta,), (jnp.ones_like(eta),))
    empty = (tail == -jnp.inf) | (slope == 0)
    return jnp.where(empty, -jnp.inf, tail + jnp.log(jnp.where(empty, 1.0, jnp.where(below, slope, -slope))))


def _given_quantile(link: Link, p: Array, shape: Shapes) -> Array:
    ((kind, function),) = link.functions.items()
    found = function(p, **shape) if kind == "quantile" else function(jnp.log(p), jnp.log1p(-p), **shape)
    return jnp.where((p >= 0) & (p <= 1), found, jnp.nan)


def _exp(log: Array) -> Array:
    return jnp.exp(log) if is_traced(log) else np.exp(log)
