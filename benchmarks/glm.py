"""Large GLMs, beside every peer that fits the same model. `python benchmarks/glm.py logit` runs one."""

import sys
import tracemalloc
import warnings

import glmax
import glum
import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from harness import compare, record
from problems import OPTIONS, design, regression, response
from rustystats._rustystats import fit_glm_py
from sklearn import linear_model

import jaxcat as jc

SIZES = {(1_000_000, 10): 4, (1_000_000, 20): 3, (1_000_000, 50): 4, (100_000, 300): 3}


def ours(model, x, y, **options):
    def call():
        fit = jc.glm(y, x, **OPTIONS[model] | options)
        return fit.params if fit.bse.notna().all() else None

    return call


def statsmodels_family(model):
    links, families = sm.families.links, sm.families
    others = {"probit": families.Binomial(links.Probit()), "poisson": families.Poisson()}
    return (others | {"logit": families.Binomial(), "gamma": families.Gamma(links.Log())})[model]


def statsmodels_call(model, x, y):
    def call():
        fit = sm.GLM(y, x, statsmodels_family(model)).fit()
        return fit.params if np.isfinite(fit.bse).all() else None

    return call


def glmax_call(model, x, y):
    """From NumPy, like the others. Its scoring steps need a tighter tolerance for probit and Gamma."""
    family = {
        "logit": glmax.Binomial(),
        "probit": glmax.Binomial(glmax.ProbitLink()),
        "poisson": glmax.Poisson(),
        "gamma": glmax.Gamma(glmax.LogLink()),
    }[model]
    fitter = glmax.IRLSFitter(tol=1e-3 if model in ("logit", "poisson") else 1e-6)
    return lambda: np.asarray(glmax.fit(family, x, y, fitter=fitter).result.params.beta)


def peers(model, x, y):
    """Only statsmodels is asked for standard errors. Tolerances are set to agree with jaxcat to 1e-6."""
    family, link = OPTIONS[model].values()
    found = {"glmax": glmax_call(model, x, y)}
    if x.size <= 10**7:  # beyond that it takes many times as long as the others
        found["statsmodels"] = statsmodels_call(model, x, y)
    if model != "probit":  # these have no probit link
        found["rustystats"] = lambda: fit_glm_py(y, x, family, link).params
        kind = {
            "logit": lambda **o: linear_model.LogisticRegression(C=np.inf, **o),
            "poisson": lambda **o: linear_model.PoissonRegressor(alpha=0, **o),
            "gamma": lambda **o: linear_model.GammaRegressor(alpha=0, **o),
        }[model]
        for solver, tol in {"newton-cholesky": 1e-7, "lbfgs": 1e-8}.items():
            estimator = kind(solver=solver, tol=tol, fit_intercept=False, max_iter=1000)
            found[f"scikit-learn {solver}"] = lambda estimator=estimator: estimator.fit(x, y).coef_
        regressor = glum.GeneralizedLinearRegressor(
            family=family, link=link, fit_intercept=False, gradient_tol=1e-7
        )
        found["glum"] = lambda: regressor.fit(x, y).coef_
    return found


def peak_share(call, x):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"Peak NumPy memory {peak / x.nbytes:.0%} of X."


def own_links():
    """Links as a user writes them, beside the built-in ones."""
    links = {
        ("logit", "cdf"): jc.Link(cdf=lambda eta: 1 / (1 + jnp.exp(-eta))),
        ("logit", "logcdf"): jc.Link(logcdf=lambda eta: -jnp.logaddexp(0.0, -eta)),
        ("probit", "cdf"): jc.Link(cdf=lambda eta: jax.lax.erfc(-eta / 2**0.5) / 2),
        ("cloglog", "logsf"): jc.Link(logsf=lambda eta: -jnp.exp(eta)),
    }
    x, y = regression("logit", 1_000_000, 10)
    for (name, kind), link in links.items():
        built_in = {"built-in link": ours("logit", x, y, link=name)}
        yield compare(
            f"A user's {name} as `{kind}=`, 1,000,000 x 10", ours("logit", x, y, link=link), built_in, 1 / 1.5
        )


def awkward_data():
    """Data that an even sample of rows represents badly."""
    x, beta = design(120_000, 150)
    cases = {"1% events": (x, x @ beta - beta[0] - 5)}
    dummies = (np.random.default_rng(2).random(x.shape) < np.geomspace(1, 0.001, 150)).astype(float)
    cases["dummies down to 0.1%"] = dummies, dummies @ beta
    for name, (x, eta) in cases.items():
        y = response("logit", eta)
        yield compare(f"Logit with {name}, 120,000 x 150", ours("logit", x, y), peers("logit", x, y))


def rows(models=OPTIONS):
    for model in models:
        for (n, p), target in SIZES.items():
            if (p == 20) and model == "logit":
                continue
            x, y = regression(model, n, p)
            work = f"{model.title()}, {n:,} x {p}"
            row = compare(work, ours(model, x, y), peers(model, x, y), target, budget=3.0)
            row.note = f"{peak_share(ours(model, x, y), x) if model == 'logit' else ''} {row.note}".strip()
            yield row
    if "logit" in models:
        yield from awkward_data()
        yield from own_links()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record("glm", rows(sys.argv[1:] or OPTIONS))
