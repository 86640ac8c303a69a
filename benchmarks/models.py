"""Each regression model through each interface, at three sizes. `python benchmarks/models.py logit` runs one.

The response's first column of coefficients is compared, since the libraries code the rest differently.
"""

import sys
import warnings
from functools import partial

import glm
import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import compare, peer_seconds, record, timed_in_r
from problems import OPTIONS, design, response
from sklearn.linear_model import LogisticRegression

import jaxcat as jc

SIZES = [(200, 5), (10_000, 10), (1_000_000, 10)]
LEVELS = 4
ORDINAL = {
    "cumulative": "library(ordinal); m <- clm(factor(y) ~ ., data = d); vcov(m); m$beta",
    "sequential": "library(VGAM); m <- vglm(ordered(y) ~ ., sratio(parallel = TRUE), d); -coef(m)[-(1:3)]",
    "adjacent": "library(VGAM); m <- vglm(ordered(y) ~ ., acat(parallel = TRUE), d); coef(m)[-(1:3)]",
}
MODELS = [*OPTIONS, "negative binomial", "multinomial", *ORDINAL]


def simulated(model, n, p):
    (x, beta), rng = design(n, p, seed=3), np.random.default_rng(4)
    if model in OPTIONS:
        return x, response(model, x @ beta)
    if model == "negative binomial":
        return x, rng.poisson(rng.gamma(2.0, np.exp(0.5 + 0.5 * x @ beta) / 2)).astype(float)
    if model == "multinomial":
        return x, (x @ rng.normal(0, 0.3, (p, LEVELS)) + rng.gumbel(size=(n, LEVELS))).argmax(axis=1)
    latent = x @ beta + rng.logistic(size=n)
    return x[:, 1:].copy(), np.digitize(latent, np.quantile(latent, np.arange(1, LEVELS) / LEVELS))


def interfaces(model, x, y, formula, frame):
    """Calls that return the coefficients of `x`, having made sure of their standard errors."""
    if model == "multinomial":
        named, loglik = jc.multinomial, jc.logliks.multinomial(LEVELS)
    elif model in ORDINAL:
        named, loglik = partial(jc.ordinal, model=model), jc.logliks.ordinal(LEVELS, "logit", model)
    else:
        options = OPTIONS.get(model, {"family": "negative_binomial"})
        named, loglik = partial(jc.glm, **options), jc.logliks.glm(**options)
    own = slice(LEVELS - 1, None) if model in ORDINAL else slice(x.shape[1])

    def first(estimate):
        beta = np.asarray(estimate["beta"] if isinstance(estimate, dict) else estimate)
        return beta.reshape(x.shape[1], -1)[:, 0]

    def checked(fit):
        assert np.isfinite(fit.bse.to_numpy()).all()
        return fit

    @jax.jit
    def solve(x, y):
        solution = jc.mle(loglik, loglik.init((x, y)), (x, y))
        return solution.estimate, solution.cov

    resident, init = jax.device_put((x, y)), loglik.init((x[:200], y[:200]))
    return {
        "Arrays": lambda: checked(named(y, x)).estimate[own],
        "Formula": lambda: checked(named(formula, frame)).estimate[own],
        "`fit`": lambda: first(checked(jc.fit(loglik, init, (x, y))).estimate),
        "`mle`, jitted": lambda: first(jax.block_until_ready(solve(*resident))[0]),
    }


def by_statsmodels(kind, width, *data, **options):
    def call():
        model = kind.from_formula(*data, **options) if isinstance(data[0], str) else kind(*data, **options)
        fit = model.fit() if kind is sm.GLM else model.fit(method="newton", disp=False)
        assert np.isfinite(np.asarray(fit.bse)).all()
        return np.asarray(fit.params).reshape(len(fit.params), -1)[:width, 0]

    return call


def peers(model, x, y, formula, frame):
    """The timed peers that take arrays, and those that take a formula. Slow ones sit out the largest size."""
    small, arrays, formulas = len(y) <= 10_000, {}, {}
    if model in ORDINAL:
        wanted = small or model == "cumulative"
        name = "R " + ORDINAL[model].partition(")")[0].removeprefix("library(")
        formulas = {name: timed_in_r(frame, ORDINAL[model])} if wanted else {}
        return formulas, formulas
    kind = {
        "logit": sm.Logit,
        "probit": sm.Probit,
        "poisson": sm.Poisson,
        "gamma": sm.GLM,
        "negative binomial": sm.NegativeBinomial,
        "multinomial": sm.MNLogit,
    }[model]
    options = {"family": glm.statsmodels_family(model)} if kind is sm.GLM else {}
    arrays[f"statsmodels {kind.__name__}"] = by_statsmodels(kind, x.shape[1], y, x, **options)
    formulas[f"statsmodels {kind.__name__}"] = by_statsmodels(kind, x.shape[1], formula, frame, **options)
    if model in OPTIONS:
        arrays |= {k: v for k, v in glm.peers(model, x, y).items() if k in ("rustystats", "glum")}
    if model == "multinomial":
        solver = LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False, tol=1e-8)
        arrays["scikit-learn"] = lambda: np.diff(solver.fit(x, y).coef_[:2], axis=0)
    arrays, formulas = ({k: peer_seconds(v, 0.3) for k, v in calls.items()} for calls in (arrays, formulas))
    if small and model in OPTIONS:
        family = '{family}("{link}")'.format(**OPTIONS[model]).replace("gamma", "Gamma")
        formulas["R glm"] = timed_in_r(frame, f"m <- glm(y ~ ., {family}, d); vcov(m); coef(m)")
    return arrays, formulas


def rows(models=MODELS):
    for model in models:
        for n, p in SIZES:
            x, y = simulated(model, n, p)
            frame = pd.DataFrame(x[:, 1 - p :], columns=[f"x{j}" for j in range(1, p)])
            formula, frame["y"] = "y ~ " + " + ".join(frame.columns), y
            from_arrays, from_formula = peers(model, x, y, formula, frame)
            for name, call in interfaces(model, x, y, formula, frame).items():
                beside = from_formula if name == "Formula" else from_arrays
                row = compare(f"{model.capitalize()}, {n:,} x {p}", call, beside, tolerance=1e-4, budget=0.3)
                row.interface = name
                yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    record("models", rows(sys.argv[1:] or MODELS))
