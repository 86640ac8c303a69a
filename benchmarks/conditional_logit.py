"""Conditional logit with standard errors, beside survival::clogit and statsmodels."""

import numpy as np
import pandas as pd
from harness import compare, record, timed_in_r

import jaxcat as jc

COLUMNS = [f"x{j}" for j in range(5)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
R_CODE = f"library(survival); m <- clogit({FORMULA} + strata(set), d); c(coef(m), sqrt(diag(vcov(m))))"


def simulated(sets, size, one_case):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(sets, size, len(COLUMNS)))
    eta = x @ np.linspace(-0.5, 0.5, len(COLUMNS))
    if one_case:
        y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)[:, None] == np.arange(size)
    else:
        y = rng.logistic(size=eta.shape) < eta + rng.normal(size=(sets, 1))
    frame = pd.DataFrame(x.reshape(sets * size, -1), columns=COLUMNS)
    return frame.assign(y=y.ravel() * 1, set=np.arange(sets * size) // size)


def ours(frame):
    fit = jc.conditional_logit(FORMULA, frame, groups="set")
    return np.r_[fit.params, fit.bse]


def statsmodels(frame):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    fit = ConditionalLogit(frame.y, frame[COLUMNS], groups=frame.set).fit(disp=False)
    return np.r_[fit.params, fit.bse]


def row(work, frame, target, with_statsmodels=False):
    peers = {"clogit": timed_in_r(frame, R_CODE)}
    if with_statsmodels:
        peers["statsmodels"] = lambda: statsmodels(frame)
    return compare(work, lambda: ours(frame), peers, target, tolerance=1e-4)


def rows():
    # statsmodels loops over the sets in Python, so it gets the small job only.
    yield row("5,000 sets of 4, one case each", simulated(5_000, 4, True), None, with_statsmodels=True)
    yield row("100,000 sets of 4, one case each", simulated(100_000, 4, True), 5)
    yield row("100,000 sets of 6, any number of cases", simulated(100_000, 6, False), 5)


if __name__ == "__main__":
    record("conditional_logit", rows())
