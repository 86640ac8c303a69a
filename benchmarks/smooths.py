"""Smooth terms beside mgcv, on the same bases and with the smoothness chosen by REML."""

import numpy as np
import pandas as pd
from harness import compare, record, timed_in_r

import jaxcat as jc

ROWS, COMPARED = 100_000, 200


def binary(n):
    """A wave, a peak, a gentle bend and a variable without effect."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((n, 4)), columns=["x0", "x1", "x2", "x3"])
    eta = np.sin(2 * np.pi * frame.x0) + 2 * np.exp(-50 * (frame.x1 - 0.3) ** 2) + frame.x2**2 - 1
    return frame.assign(y=1 * (eta + rng.logistic(size=n) > 0))


def rows():
    frame = binary(ROWS)
    terms = " + ".join(f"s(x{j}, bs = 'cr')" for j in range(4))
    work = f"Logit, {ROWS:,} rows, four smooths of 10 knots"

    def ours():
        return jc.glm(f"y ~ {terms}", frame).predict(frame[:COMPARED], "link")

    def in_r(function, options):
        fit = f"mgcv::{function}(y ~ {terms}, binomial, d, {options})"
        return timed_in_r(frame, f"{fit}$linear.predictors[1:{COMPARED}]")

    yield compare(work, ours, {"R mgcv gam": in_r("gam", "method = 'REML'")}, 5, tolerance=1e-3)
    peers = {
        "R mgcv bam": in_r("bam", "method = 'fREML'"),
        "R mgcv bam, discrete": in_r("bam", "discrete = TRUE"),
    }
    note = "bam chooses the smoothness of a working linear model, and its discrete form rounds the variables."
    yield compare(f"{work}, beside bam", ours, peers, note=note, tolerance=5e-2)


if __name__ == "__main__":
    record("smooths", rows())
