"""Likelihood theory by computer: four likelihoods against their closed forms.

For each: the maximum-likelihood estimate, the Cramer-Rao bound, the method of moments, and a Monte Carlo
study, which also shows that the score has mean zero and the information as its variance. Then least squares,
and the Neyman-Pearson test of two simple hypotheses.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxcat as jc

N, STUDIES = 200, 4000
rng = np.random.default_rng(0)


def check(what, found, exact, within=1e-7):
    found, exact = np.ravel(found), np.ravel(exact)
    print(f"  {what:<34}{np.round(found, 5)}   closed form {np.round(exact, 5)}")
    assert np.all(np.abs(found - exact) <= np.ravel(within)), what


def study(loglik, truth, y, simulate, bound, bias=0.0):
    """Simulated figures must lie within four of their own standard errors."""
    result = jc.monte_carlo(loglik, truth, y, simulate, STUDIES, seed=1)
    information, noise = np.linalg.inv(bound), 4 / np.sqrt(STUDIES)
    size = np.sqrt(information.diagonal())
    check("mean of the score", result.scores.mean(), 0 * size, noise * size)
    check("variance of the score", result.scores.cov(), information, 1.5 * noise * np.outer(size, size))
    check("bias", result.bias, bias + 0 * size, noise * np.sqrt(bound.diagonal()))
    check("efficiency", result.efficiency, np.ones(len(size)), 1.5 * noise)
    check("coverage of 95% Wald intervals", result.coverage, np.full(len(size), 0.95), 0.02)


print("Binomial: 5 trials a row, p = 0.3")


def binomial(p, y):
    return jax.scipy.stats.binom.logpmf(y, 5, p)


y, truth = rng.binomial(5, 0.3, N), jc.interval(0.3, 0, 1)
bound = np.array([[0.3 * 0.7 / (5 * N)]])
check("maximum likelihood", jc.fit(binomial, truth, y).params, y.mean() / 5)
check("method of moments", jc.method_of_moments(lambda p, y: y - 5 * p, truth, y).params, y.mean() / 5)
check("Cramer-Rao bound", jc.cramer_rao(binomial, truth, y, support=np.arange(6)), bound)
study(binomial, truth, y, lambda key, p, y: jax.random.bernoulli(key, p, (5, N)).sum(axis=0), bound)

print("Poisson: rate 3")


def poisson(rate, y):
    return y * jnp.log(rate) - rate


def rate_itself(rate, y):
    return rate


y, truth, bound = rng.poisson(3, N), jc.positive(3.0), np.array([[3 / N]])
check("maximum likelihood", jc.fit(poisson, truth, y).params, y.mean())
check("method of moments", jc.method_of_moments(lambda rate, y: y - rate, truth, y).params, y.mean())
check("Cramer-Rao bound", jc.cramer_rao(poisson, truth, y, mean=rate_itself), bound)
# An estimator with bias b has the bound (1 + b')^2 / I, which 0.9 times the mean attains.
shrunk = jc.cramer_rao(poisson, truth, y, bias=lambda rate: -0.1 * rate, mean=rate_itself)
check("bound for 0.9 times the mean", shrunk, 0.9**2 * bound)
study(poisson, truth, y, lambda key, rate, y: jax.random.poisson(key, rate, y.shape), bound)

print("Normal: mean 1, variance 4")


def normal(p, y):
    return jax.scipy.stats.norm.logpdf(y, p["mean"], jnp.sqrt(p["variance"]))


def draw_normal(key, p, y):
    return p["mean"] + jnp.sqrt(p["variance"]) * jax.random.normal(key, y.shape)


y, truth = rng.normal(1, 2, N), {"mean": 1.0, "variance": jc.positive(4.0)}
bound = np.diag([4 / N, 2 * 4**2 / N])
moments = jc.method_of_moments(lambda p, y: [y - p["mean"], (y - p["mean"]) ** 2 - p["variance"]], truth, y)
check("method of moments", moments.params, [y.mean(), y.var()])
check("maximum likelihood, from there", jc.fit(normal, moments.start, y).params, [y.mean(), y.var()])
check("Cramer-Rao bound, by simulation", jc.cramer_rao(normal, truth, y, simulate=draw_normal), bound, 0.01)
# The estimate of the variance divides by n, so it is too small by variance / n.
study(normal, truth, y, draw_normal, bound, bias=np.array([0, -4 / N]))

print("Multinomial: probabilities 0.2, 0.3 and the rest")


def multinomial(p, y):
    return jnp.log(jnp.append(p, 1 - p.sum()))[y]


def draw_category(key, p, y):
    return jnp.searchsorted(p.cumsum(), jax.random.uniform(key, y.shape))


y, truth = rng.choice(3, N, p=[0.2, 0.3, 0.5]), np.array([0.2, 0.3])
bound, shares = (np.diag(truth) - np.outer(truth, truth)) / N, np.bincount(y)[:2] / N
check("maximum likelihood", jc.fit(multinomial, truth, y).params, shares)
check("method of moments", jc.method_of_moments(lambda p, y: jnp.eye(3, 2)[y] - p, truth, y).params, shares)
check("Cramer-Rao bound", jc.cramer_rao(multinomial, truth, y, support=np.arange(3)), bound)
study(multinomial, truth, y, draw_category, bound)

print("Least squares, which is maximum likelihood for normal errors")
x = rng.uniform(0, 2, N)
data = {"x": x, "y": 2 * x + rng.normal(size=N)}
slope = x @ data["y"] / (x @ x)
check("linear: y = b x", jc.least_squares("y ~ 0 + x", data).params, slope)
curved = jc.least_squares(lambda a, data: jnp.exp(a) * data["x"], 0.0, data)
check("nonlinear: y = exp(a) x", curved.params, np.log(slope))

print("Neyman-Pearson: mean 0 against mean 0.5, from 16 standard normal values, at the 5% level")


def log_ratio(y):
    return (normal({"mean": 0.5, "variance": 1.0}, y) - normal({"mean": 0.0, "variance": 1.0}, y)).sum()


null, alternative = rng.normal(0, 1, (50_000, 16)), rng.normal(0.5, 1, (50_000, 16))


def power(statistic):
    under_null, under_alternative = map(jax.jit(jax.vmap(statistic)), (null, alternative))
    return np.mean(under_alternative > np.quantile(under_null, 0.95))


best, other = power(log_ratio), power(jnp.median)
check("power of the likelihood ratio", best, stats.norm.sf(stats.norm.isf(0.05) - 0.5 * 4), 0.015)
print(f"  No test of that level has more. The median, for one, has {other:.3f}.")
assert other < best
