"""The published families against their formulas in NumPy, and links as distributions against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxcat as jc

X = np.array([-7.0, -2.5, -0.3, 0.0, 1e-3, 0.8, 2.2, 6.0])
P = np.array([1e-6, 0.01, 0.3, 0.5, 0.95])


def stukel(x, upper, lower):
    alpha, size = np.where(x > 0, upper, lower), np.abs(x)
    odds = np.where(alpha > 0, np.expm1(alpha * size), -np.log1p(np.abs(alpha) * size)) / alpha
    return special.expit(np.sign(x) * odds)


CDFS = {
    "gev": (jc.links.gev(), {"xi": 0.3}, stats.genextreme(-0.3).cdf(X)),
    "gev with an upper end": (jc.links.gev(), {"xi": -0.4}, stats.genextreme(0.4).cdf(X)),
    "gev at zero": (jc.links.gev(), {}, stats.gumbel_r.cdf(X)),
    "stukel": (jc.links.stukel(), {"alpha1": 0.3, "alpha2": -0.6}, stukel(X, 0.3, -0.6)),
    "power_logit": (jc.links.power_logit(), {"a": 2.5}, stats.genlogistic(2.5).cdf(X)),
    "scobit": (jc.links.scobit(0.4), {}, stats.genlogistic(0.4).sf(-X)),
    "pregibon": (jc.links.pregibon(), {"a": 0.2}, stats.tukeylambda(0.2).cdf(X)),
    "guess_lapse": (jc.links.guess_lapse("probit", 0.25), {"lapse": 0.1}, 0.25 + 0.65 * special.ndtr(X)),
}


@pytest.mark.parametrize("name", CDFS)
def test_distribution_functions(name):
    link, shape, expected = CDFS[name]
    assert_allclose(link.cdf(X, **shape), expected, 1e-11, 1e-14)


def test_links_that_are_stated_by_their_quantiles():
    p = np.array([1e-100, *P])
    eta = (p**-0.4 - 1) / -0.4 - ((1 - p) ** 0.2 - 1) / 0.2
    assert_allclose(jc.links.pregibon().cdf(eta, a=-0.1, b=0.3), p, 1e-11)
    assert_allclose(jc.links.pregibon().quantile(p, a=-0.1, b=0.3), eta, 1e-11)

    def slope(z):
        return np.interp(z, special.logit([0.05, 0.5, 0.95]), [3.0, 1.0, 0.2])

    kinks = special.logit([0.05, 0.95])
    eta = [integrate.quad(slope, 0, z, points=kinks[np.abs(kinks) < abs(z)])[0] for z in X]
    assert_allclose(jc.links.monotone_spline().cdf(eta, slope=[3.0, 0.2]), special.expit(X), 1e-9)


LAWS = {
    "density": (jc.links.student_t(), {"df": 3.0}, lambda df: stats.t(df)),
    "quantile": (
        jc.Link(quantile=lambda p, c: (-jnp.log1p(-p)) ** (1 / c), shape={"c": 1.0}),
        {"c": 1.5},
        lambda c: stats.weibull_min(c),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_link_is_a_distribution(name):
    link, shape, law = LAWS[name]
    ((key, value),) = shape.items()
    x = X[(X != 0) & (X < 6)]
    assert_allclose(link.pdf(x, **shape), law(value).pdf(x), 1e-10)
    assert stats.kstest(link.sample(2000, seed=1, **shape), law(value).cdf).pvalue > 0.01

    def traced(value, seed):
        draws = link.sample(3, seed, **{key: value})
        return link.logpdf(X[-3:], **{key: value}), draws

    with jax.enable_x64(True):
        both = jax.jit(lambda value, seed: jax.jvp(lambda v: traced(v, seed), (value,), (1.0,)))
        (logpdf, draws), slopes = jax.device_get(both(value, jax.random.key(0)))
    assert_allclose(logpdf, law(value).logpdf(X[-3:]), 1e-10)
    shares = law(value).cdf(draws)
    above, below = ([law(v).logpdf(X[-3:]), law(v).ppf(shares)] for v in (value + 1e-4, value - 1e-4))
    assert_allclose(slopes, np.subtract(above, below) / 2e-4, 1e-5)


def test_what_is_no_distribution_is_refused():
    with pytest.raises(ValueError, match="no distribution"):
        jc.links.log.cdf(0.0)
    with pytest.raises(ValueError, match="does not rise from 0 to 1"):
        CDFS["guess_lapse"][0].sample(100, seed=0)
    with pytest.raises(ValueError, match="must rise with the probability"):
        jc.Link(quantile=lambda p: -p).cdf(0.0)
    with pytest.raises(ValueError, match="Give the link's inverse="):
        jc.glm("y ~ 1", {"y": [1, 2, 5]}, "poisson", link=jc.Link(quantile=jnp.log))
    with pytest.raises(ValueError, match="add up to less than 1"):
        jc.links.guess_lapse(guess=0.6, lapse=0.5)
    with pytest.raises(ValueError, match="rising probabilities"):
        jc.links.monotone_spline([0.5, 0.2])
