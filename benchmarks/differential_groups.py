"""Models of grouped data beside R, on seeded random problems. Both must reach the same log-likelihood.

Usage: python benchmarks/differential_groups.py [count [first seed]]. The exit status is 1 if any is a fault.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import run_r
from random_problems import respond

import jaxcat as jc

TERMS = ("(1 | g)", "(z | g)", "(z || g)", "(1 | g/h)", "(1 | g) + (1 | h)")
KINDS = [
    *((model, terms, 1) for model in ("binomial", "poisson", "gaussian") for terms in TERMS),
    *((model, "(1 | g)", 15) for model in ("binomial", "cumulative")),
    ("cumulative", "(1 | g) + (1 | h)", 1),
    ("conditional", "strata(g)", 1),
]
R_FITS = """
suppressMessages({library(lme4); library(ordinal); library(survival)})
fit <- function(p) {
  d <- transform(as.data.frame(p$data), g = factor(g), h = factor(h))
  f <- as.formula(paste(if (p$model == "cumulative") "ordered(y)" else "y", "~ x + z +", p$terms))
  m <- switch(p$model,
    gaussian = lmer(f, d, REML = FALSE, control = lmerControl("bobyqa")),
    cumulative = clmm(f, data = d, nAGQ = p$nodes), conditional = clogit(f, d),
    glmer(f, d, p$model, glmerControl("bobyqa", tolPwrss = 1e-11), nAGQ = p$nodes))
  list(llf = c(logLik(m)), x = (if (is(m, "merMod")) fixef(m) else coef(m))[["x"]])
}
quiet <- function(p) tryCatch(suppressMessages(suppressWarnings(fit(p))), error = function(e) list())
fits <- lapply(jsonlite::fromJSON("%s", simplifyDataFrame = FALSE), quiet)
cat(jsonlite::toJSON(list(fits = fits), digits = 12, auto_unbox = TRUE))
"""


def problem(seed):
    """Few and unequal groups, and variances that are often zero."""
    rng, (model, terms, nodes) = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n, groups = rng.choice([80, 160]), rng.choice([8, 25])
    g, h = rng.choice(groups, n, p=rng.dirichlet(np.full(groups, 2.0))), rng.integers(5, size=n)
    x, z = rng.normal(size=(2, n))
    a, b, c = rng.normal(size=(3, groups)) * rng.choice([0, 0.5, 1.2], (3, 1))
    y = respond(rng, model.replace("conditional", "binomial"), "logit", x / 2 + a[g] + b[g] * z / 2 + c[h])
    data = {name: values.tolist() for name, values in {"y": y, "x": x, "z": z, "g": g, "h": h}.items()}
    return {"model": model, "terms": terms, "nodes": nodes, "data": data}


def fit_of_jaxcat(model, terms, nodes, data):
    if model == "conditional":
        return jc.conditional_logit("y ~ x + z", data, groups="g")
    if model == "cumulative":
        return jc.ordinal(f"y ~ x + z + {terms}", data, quadrature=nodes)
    return jc.glm(f"y ~ x + z + {terms}", data, model, quadrature=nodes)


def verdict(given, r):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            fit = fit_of_jaxcat(**given)
        except (ValueError, jc.ConvergenceError) as error:
            return f"FAULT: {error!r}"
    if not r:
        return "R fails"
    if abs(fit.llf - r["llf"]) > 1e-4:
        return "R stops short" if fit.llf > r["llf"] else f"FAULT: R reaches {r['llf']}, and jaxcat {fit.llf}"
    if abs(fit.params["x"] - r["x"]) > 1e-2 * fit.bse["x"]:
        return f"FAULT: R has the slope {r['x']}, and jaxcat {fit.params['x']}"
    return "same, on a boundary" if any(each.category is jc.BoundaryWarning for each in caught) else "same"


def main(count=76, first=0):
    problems = [problem(seed) for seed in range(first, first + count)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "problems.json")).write_text(json.dumps(problems))
        fits = run_r(R_FITS % path.as_posix())["fits"]
    verdicts = pd.Series(list(map(verdict, problems, fits)))
    for j in np.flatnonzero(faults := verdicts.str.startswith("FAULT")):
        print(first + j, problems[j]["model"], problems[j]["terms"], verdicts[j])
    models = pd.Series([each["model"] for each in problems], name="model")
    print(pd.crosstab(models, verdicts.mask(faults, "FAULT").rename(None), margins=True).to_string())
    return int(faults.any())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
