"""Symmetric functions and quadrature on long tests, against mpmath and SciPy."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from reference import VALUES, close, read
from scipy import integrate, special, stats

import jaxcat as jc
from jaxcat.models.rasch import marginal_loglik
from jaxcat.special import log_esf

MISSING = read("rasch_missing").filter(like="item").to_numpy()


def symmetric_function(x, order):
    sums = [mpmath.mpf(1)] + [mpmath.mpf(0)] * max(order, 0)
    for value in map(mpmath.exp, x):
        sums = [a + value * b for a, b in zip(sums, [0, *sums], strict=False)]
    return sums[order] if order >= 0 else 0


@jax.jit
def derivatives(x, used, order):
    return log_esf(x, used, order), jax.grad(log_esf)(x, used, order), jax.hessian(log_esf)(x, used, order)


@pytest.mark.parametrize(("spread", "order"), [(0, 90), (3, 1), (3, 90), (3, 179), (40, 2), (40, 120)])
def test_symmetric_functions_of_200_items(spread, order):
    x, used = np.linspace(-spread, spread, 200), np.arange(200) % 10 != 3
    with jax.enable_x64(True):
        value, slope, bend = jax.device_get(derivatives(x, used, order))
    whole = symmetric_function(x[used], order)

    def share(*items):
        rest = symmetric_function(x[used & ~np.isin(np.arange(200), items)], order - len(items))
        return mpmath.exp(x[list(items)].sum()) * rest / whole

    first, last = share(70), share(198)
    close(value, float(mpmath.log(whole)), 1e-13)
    close(slope[[70, 198, 3]], [first, last, 0], atol=1e-12)
    close(bend[70, [70, 198, 3]], [first * (1 - first), share(70, 198) - first * last, 0], atol=1e-12)


def marginal_by_scipy(fit, responses, z):
    """The marginal log-likelihood at the fit's estimate, for abilities `sigma * (z - mean)`."""
    y, sigma, difficulty = np.asarray(responses), fit.params["sigma"], fit.difficulties.to_numpy()
    centre = z.mean() if np.isfinite(z.mean()) else 0.0

    def logs(at):
        eta = sigma * (at - centre) - difficulty
        return (y == 1) @ special.log_expit(eta) + (y == 0) @ special.log_expit(-eta) + z.logpdf(at)

    top = np.max([logs(at) for at in np.linspace(-5, 5, 201)], axis=0)
    cuts = np.unique(np.clip([-np.inf, -3, 0, 3, np.inf], *z.support()))
    parts = [
        integrate.quad_vec(lambda at: np.exp(logs(at) - top), a, b, epsrel=1e-11)[0]
        for a, b in pairwise(cuts)
    ]
    return (np.log(sum(parts)) + top).sum()


def test_quadrature_for_a_long_test_with_spread_abilities():
    rng = np.random.default_rng(0)
    y = rng.logistic(size=(150, 200)) < rng.normal(0, 2, (150, 1)) - np.linspace(-2, 2, 200)
    fit = jc.rasch(y, "mml")
    expected = marginal_by_scipy(fit, y, stats.norm())
    close(fit.llf, expected, 1e-10)
    with jax.enable_x64(True):
        params = {"difficulty": fit.difficulties.to_numpy(), "sigma": fit.params["sigma"]}
        close(jax.jit(marginal_loglik)(params, y).sum(), expected, 1e-9)


@pytest.mark.parametrize(
    ("ability", "z"),
    [
        (lambda z: -jnp.abs(z), stats.laplace()),
        (jax.scipy.stats.cauchy.logpdf, stats.cauchy()),
        (jax.scipy.stats.expon.logpdf, stats.expon()),
    ],
    ids=["kinked and not normalised", "heavy tails", "skewed with a bound"],
)
def test_any_ability_density(ability, z):
    fit = jc.rasch(MISSING, "mml", ability=ability)
    close(fit.llf, marginal_by_scipy(fit, MISSING, z), 1e-9)


def skew_normal(z, slant):
    return jax.nn.log_sigmoid(slant * z) - z * z / 2


@pytest.mark.parametrize("method", ["mml", "jml"])
def test_shapes_have_the_score_and_information_of_the_traced_loglik(method):
    link = jc.Link(
        logcdf=lambda eta, power: power * jax.nn.log_sigmoid(eta), shape={"power": jc.positive(1.0)}
    )
    rng = np.random.default_rng(1)
    y = rng.random((400, 20)) < special.expit(1.5 * rng.gumbel(size=(400, 1)) + np.linspace(-1.5, 1.5, 20))
    density = {"ability": skew_normal, "ability_shape": {"slant": 2.0}} if method == "mml" else {}
    fit = jc.rasch(y, method, link=link, **density)
    with jax.enable_x64(True):
        model = fit.to_jax()
        flat, unravel = ravel_pytree(model.params)
        slope = jax.jit(jax.grad(lambda flat: model.loglik(unravel(flat), model.data).sum()))
        steps = 1e-5 * np.eye(len(flat))
        information = np.array([slope(flat - step) - slope(flat + step) for step in steps]) / 2e-5
        close(slope(flat), np.zeros(len(flat)), atol=1e-5)
    close(fit.bse[model.names], np.sqrt(np.diag(np.linalg.inv(information))), 1e-4)


def test_an_optax_optimiser_reaches_the_same_maximum():
    close(jc.rasch(MISSING, optimizer=optax.sgd(5.0)).params, VALUES["rasch"]["missing"]["cml"]["difficulty"])
