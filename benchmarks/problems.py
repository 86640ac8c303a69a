"""Simulated regressions with correlated columns, shared by the benchmarks."""

import numpy as np
from scipy import special


def design(n, p, seed=0):
    """An intercept and `p - 1` normal columns, of which neighbours correlate 0.5; and coefficients."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    mixing = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(p), range(p)))).T
    for start in range(0, n, 8192):
        x[start : start + 8192] = x[start : start + 8192] @ mixing
    x[:, 0] = 1.0
    return x, rng.standard_normal(p) / np.sqrt(p)


def response(model, eta, seed=1):
    rng = np.random.default_rng(seed)
    if model == "poisson":
        return rng.poisson(np.exp(0.5 * eta)).astype(float)
    if model == "gamma":
        return rng.gamma(3.0, np.exp(0.5 * eta) / 3)
    return (rng.random(len(eta)) < {"logit": special.expit, "probit": special.ndtr}[model](eta)).astype(float)


def regression(model, n, p):
    x, beta = design(n, p)
    return x, response(model, x @ beta)


OPTIONS = {
    "logit": {"family": "binomial", "link": "logit"},
    "probit": {"family": "binomial", "link": "probit"},
    "poisson": {"family": "poisson", "link": "log"},
    "gamma": {"family": "gamma", "link": "log"},
}
