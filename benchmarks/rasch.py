"""Conditional ML with standard errors beside psychotools::raschmodel, and how the three methods scale."""

import tempfile
from pathlib import Path

import numpy as np
from harness import Row, compare, record, run_r, seconds

import jaxcat as jc

R_CODE = """
suppressMessages(library(psychotools))
y <- as.matrix(read.csv("{path}", header = FALSE, na.strings = "nan"))
times <- replicate({repeats}, system.time({{p <<- itempar(raschmodel(y)); se <<- sqrt(diag(vcov(p)))}})[[3]])
found <- list(seconds = median(times), estimate = unname(c(p, se)))
cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = 13))
"""


def simulated(persons, items, missing=0.0):
    rng = np.random.default_rng(0)
    solved = rng.logistic(size=(persons, items)) < rng.normal(0, 1.2, (persons, 1)) - np.linspace(
        -2, 2, items
    )
    return np.where(rng.random(solved.shape) < missing, np.nan, solved)


def estimates(responses, method="cml"):
    fit = jc.rasch(responses, method)
    return np.r_[fit.params, fit.bse]


def beside_r(work, responses, repeats, target):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "responses.csv").as_posix(), responses, "%g", ",")
        r = run_r(R_CODE.format(path=path, repeats=repeats))
    # At its default tolerance raschmodel stops at about four decimals.
    peers = {"psychotools": (r["seconds"], r["estimate"])}
    return compare(work, lambda: estimates(responses), peers, target, tolerance=1e-3)


def alone(persons, items, missing, method):
    responses, gaps = simulated(persons, items, missing), f", {missing:.0%} missing" if missing else ""
    work = f"Rasch {method.upper()}, {persons:,} x {items}{gaps}"
    return Row(work, *seconds(lambda: estimates(responses, method), 0.5)[:2])


def rows():
    yield beside_r("Rasch CML, 200 x 10", simulated(200, 10), 9, None)
    yield alone(1_000_000, 20, 0.0, "cml")
    yield beside_r("Rasch CML, 20,000 x 60", simulated(20_000, 60), 3, 5)
    yield beside_r("Rasch CML, 2,000 x 30, 10% missing", simulated(2_000, 30, 0.1), 1, 50)
    yield alone(200_000, 60, 0.0, "cml")
    yield alone(2_000, 200, 0.0, "cml")
    yield alone(2_000, 30, 0.1, "mml")
    yield alone(2_000, 30, 0.1, "jml")


if __name__ == "__main__":
    record("rasch", rows())
