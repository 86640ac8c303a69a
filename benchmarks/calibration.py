"""The size of the three tests and the coverage of intervals, by simulation from each model.

Usage: python benchmarks/calibration.py [replications [model ...]]. Every rate should be 0.05 or 0.95.
The responses are drawn with NumPy alone, and no replication is left out.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from random_problems import CATEGORICAL, respond

import jaxcat as jc

ROWS, ALPHA, SLOPE = 400, 0.05, 0.6


def regression(model, link, rng):
    """A fit, the name of a parameter, and its true value."""
    x = rng.normal(size=(ROWS, 2))
    y = respond(rng, model, link, x @ [0.4, SLOPE], level=1.0)
    if model in CATEGORICAL[1:]:
        fit = jc.ordinal(y, x, model, link)
    else:
        x = np.column_stack([np.ones(ROWS), x])
        fit = jc.multinomial(y, x) if model == "multinomial" else jc.glm(y, x, model, link)
    return fit, fit.names[-1], SLOPE / 2 if link == "log" else SLOPE


def loglinear(rng):
    a, b, c = np.meshgrid([1, -1], [1, -1], [1, -1], indexing="ij")
    counts = rng.poisson(50 * np.exp(0.2 * a + 0.3 * a * b + 0.25 * b * c))
    fit = jc.loglinear(counts, "a*b + b*c")
    return fit, fit.names[fit.terms["b:c"][0]], 0.25


def rasch(method, rng):
    difficulties = np.linspace(-1, 1, 6)
    fit = jc.rasch(
        1 * (rng.normal(size=(ROWS, 1)) + rng.logistic(size=(ROWS, 6)) > difficulties), method=method
    )
    return fit, fit.names[0], difficulties[0]


def mixed(model, rng):
    """Eighty groups of five, with normal intercepts."""
    x, g = rng.normal(size=ROWS), np.arange(ROWS) // 5
    link = "log" if model == "poisson" else "logit"
    d = {"y": respond(rng, model, link, SLOPE * x + rng.normal(size=ROWS)[g], level=1.0), "x": x, "g": g}
    formula = "y ~ x + (1 | g)"
    fit = jc.ordinal(formula, d) if model == "cumulative" else jc.glm(formula, d, model)
    return fit, "x", SLOPE / 2 if link == "log" else SLOPE


def matched(rng):
    x, g = rng.normal(size=ROWS), np.arange(ROWS) // 5
    d = {"y": respond(rng, "binomial", "logit", SLOPE * x + rng.normal(size=ROWS)[g]), "x": x, "g": g}
    return jc.conditional_logit("y ~ x", d, groups="g"), "x", SLOPE


STUDIES = {
    **{link: partial(regression, "binomial", link) for link in ("logit", "probit", "cloglog")},
    **{model: partial(regression, model, "log") for model in ("poisson", "negative_binomial", "gamma")},
    **{model: partial(regression, model, "logit") for model in CATEGORICAL},
    "loglinear": loglinear,
    **{f"rasch_{method}": partial(rasch, method) for method in ("cml", "mml")},
    **{f"mixed_{model}": partial(mixed, model) for model in ("binomial", "poisson", "cumulative")},
    "conditional_logit": matched,
}


def replication(study, rng):
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        fit, name, truth = study(rng)
    found = {
        t: getattr(fit, f"{t}_test")(f"`{name}` = {truth}").pvalue < ALPHA for t in ("wald", "lr", "score")
    }
    for method in ("wald", "profile"):
        lower, upper = fit.conf_int(ALPHA, method, name).to_numpy()[0]
        found[f"{method} interval"] = lower < truth < upper
    return found


def main(count=1000, *models):
    count = int(count)
    print(
        f"{count} replications; the Monte Carlo error of a rate is {np.sqrt(ALPHA * (1 - ALPHA) / count):.4f}"
    )
    for seed, (model, study) in enumerate(STUDIES.items()):
        if model in models or not models:
            rng = np.random.default_rng(seed)
            rates = pd.DataFrame([replication(study, rng) for _ in range(count)]).mean()
            print(f"{model:18}", *(f"{name} {rate:.3f} " for name, rate in rates.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
