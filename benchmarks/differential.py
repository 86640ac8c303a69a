"""jaxcat beside R on seeded random problems, with NumPy and a linear program to judge every disagreement.

Usage: python benchmarks/differential.py [count [first seed]]. The exit status is 1 if any is unexplained.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from random_problems import CATEGORICAL, CONTINUOUS, LEVELS, Problem

import jaxcat as jc


def fits_of_r(problems):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "problems.json"), Path(folder, "fits.json")
        columns = [p.data.astype(object).where(p.data.notna(), None).to_dict("list") for p in problems]
        given.write_text(json.dumps([vars(p) | {"data": c} for p, c in zip(problems, columns, strict=True)]))
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), given, found], check=True)
        return json.loads(found.read_text())


def fit_of_jaxcat(problem):
    formula, data, model, link = f"y ~ {problem.terms}", problem.data, problem.model, problem.link
    if model == "loglinear":
        return jc.loglinear(formula, data)
    if model == "multinomial":
        return jc.multinomial(formula, data, weights="w")
    if model in CATEGORICAL:
        information = "expected" if model == "sequential" else "observed"  # as VGAM and ordinal have it
        return jc.ordinal(formula, data, model, link, weights="w", offset="off", information=information)
    trials = "n" if model == "binomial" else None
    return jc.glm(formula, data, model, link, trials=trials, weights="w", offset="off")


def positions(problem, fit):
    """Where the parameters of `problem.design` are in the fit."""
    if problem.model == "loglinear":
        terms = [t.split("*") for t in problem.terms.split(" + ")]
        order = [(), *dict.fromkeys((v,) for t in terms for v in t), *(t for t in terms if len(t) == 2)]
        found = {frozenset(label.split(":")) - {"Intercept", "1"}: at for label, at in fit.terms.items()}
        return np.concatenate([found.get(frozenset(term), [0]) for term in order])
    if problem.model == "multinomial":
        by_level = np.argsort([name.split(":")[0] for name in fit.names], kind="stable")
        return by_level[np.tile(problem.kept, LEVELS - 1)]
    return np.flatnonzero(np.r_[[True] * (LEVELS - 2) * (problem.model in CATEGORICAL), problem.kept])


def attained(problem, fit, at, theta):
    """The log-likelihood that NumPy finds at jaxcat's estimate, or on its way to jaxcat's limit."""
    beta, limit = fit._optimum.theta[at], fit._optimum.limit
    if limit is None:
        return problem.loglik(beta, theta)
    way = (limit.null @ limit.inner)[at]
    way = way / np.abs(problem.design @ way).max()
    # Far along the way, a column of timestamps rounds the predictors of the rows that should stay put.
    rounding = np.finfo(float).eps * (np.abs(problem.design) @ np.abs(way)).max()
    reaches = [reach for reach in 2.0 ** np.arange(31) if reach * rounding < 1e-5]
    return max(problem.loglik(beta + reach * way, theta) for reach in reaches)


def verdict(problem, fit, r):
    """What explains the two results. It begins with "FAULT" if jaxcat is wrong or nothing explains them."""
    at, theta = positions(problem, fit), getattr(fit, "theta", np.inf)
    beta, se, continuous = fit.params.to_numpy()[at], fit.bse.to_numpy()[at], problem.model in CONTINUOUS
    if not fit.params.drop(fit.params.index[at]).isna().all() or fit._optimum.aliased[at].any():
        return "FAULT: other columns are aliased"
    if not np.array_equal(np.where(np.isfinite(beta), 0, beta), problem.limits, equal_nan=True):
        return f"FAULT: the limits are {problem.limits}, not {beta}"
    separated, claimed = problem.limits.any(), -fit.deviance / 2 if continuous else fit.llf
    slack = 1e-7 * abs(claimed) + (0 if continuous else 1e-7)
    ours = attained(problem, fit, at, theta)
    if not abs(ours - claimed) <= slack * (1e3 if separated else 1):
        return f"FAULT: the log-likelihood is {ours}, not {claimed}"

    r_beta, r_se = (np.array(r.get(key, [np.nan]), float) for key in ("coef", "se"))
    answered = r_beta.shape == beta.shape and np.isfinite(r_beta).all()
    theirs = (
        problem.loglik(r_beta, (r["theta"] or [np.inf])[0] if "theta" in r else np.inf)
        if answered
        else -np.inf
    )
    if theirs > claimed + slack:
        return f"FAULT: R reaches {theirs}, and jaxcat {claimed}"
    regular, level = np.isfinite(se), theirs > claimed - slack * (100 if separated else 1)
    same = level and (np.abs(beta - r_beta) <= 1e-4 * se)[regular].all()
    if same and regular.all() and not fit._optimum.bounds:
        if not np.allclose(se, r_se, 1e-4, 0):
            if problem.model == "cumulative" and np.allclose(se, problem.observed_errors(beta), 1e-4, 0):
                return "R's errors fail"
            return f"FAULT: R has the standard errors {r_se}, and jaxcat {se}"
        return "same" if abs(fit.llf - r["llf"][0]) < 1e-6 * (1 + abs(fit.llf)) else "FAULT: another llf"

    # R's answer does not confirm jaxcat's, so look for a better point than jaxcat's independently.
    starts = [beta] if not separated else [r_beta] if np.isfinite(theirs) else []
    if (best := max((problem.best_near(b, theta) for b in starts), default=-np.inf)) > claimed + slack:
        return f"FAULT: a search reaches {best}, and jaxcat {claimed}"
    if separated:
        return "no finite maximum"
    if fit._optimum.bounds:
        return "theta is infinite"
    if fit._optimum.on_edge:
        mu = np.exp(eta := problem.design[:, 0] @ beta + problem.rows["off"])
        gap = np.abs(mu - 1) if problem.link == "log" else np.abs(eta * (eta - (problem.model == "binomial")))
        return "boundary" if gap.min() < 1e-6 else "FAULT: no mean is on the boundary"
    if not answered:
        return "R fails"
    return "R stops short" if theirs < ours + slack / 1e5 else f"FAULT: R has {r_beta}, and jaxcat {beta}"


def judged(problem, r):
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = fit_of_jaxcat(problem)
        except (ValueError, jc.ConvergenceError) as error:
            return f"FAULT: {error!r}"
        return verdict(problem, fit, r)


def main(count=840, first=420):
    problems = [Problem.draw(seed) for seed in range(first, first + count)]
    verdicts = pd.Series([judged(*pair) for pair in zip(problems, fits_of_r(problems), strict=True)])
    faults = verdicts.str.startswith("FAULT")
    for j in np.flatnonzero(faults):
        print(problems[j].seed, problems[j].model, problems[j].link, problems[j].terms, verdicts[j])
    models = pd.Series([p.model for p in problems], name="model")
    print(pd.crosstab(models, verdicts.mask(faults, "FAULT").rename(None), margins=True).to_string())
    return int(faults.any())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
