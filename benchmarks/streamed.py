"""An exact logit fit of 50,000,000 x 20 from generated batches, and the peak memory of the whole process.

An argument replaces the number of rows, and the result is then printed and not recorded.
"""

import resource
import sys
import time

import numpy as np
from harness import Row, record

import jaxcat as jc

COLUMNS, BATCH = 20, 100_000
BETA = np.linspace(-0.8, 0.8, COLUMNS)


def rows(n=50_000_000):
    generating = 0.0

    def batches():
        nonlocal generating
        rng = np.random.Generator(np.random.SFC64(0))
        for start in range(0, n, BATCH):
            began = time.perf_counter()
            x = rng.random((min(BATCH, n - start), COLUMNS))
            x[:, 0] = 1
            y = rng.random(len(x)) * (1 + np.exp(-x @ BETA)) < 1
            generating += time.perf_counter() - began
            yield x, y

    began = time.perf_counter()
    fit = jc.stream.fit(jc.logliks.glm("binomial"), np.zeros(COLUMNS), batches)
    worst, elapsed = np.abs((fit.params - BETA) / fit.bse).max(), time.perf_counter() - began
    peak = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
    assert fit.nobs == n and worst < 4.5
    note = (
        f"Peak memory {peak:.2f} GB, where the target is 1 GB and the design is {8e-9 * n * COLUMNS:.2g} GB. "
        f"{fit.passes} passes, of which {generating:.1f} s went into generating the batches."
    )
    yield Row(f"Streamed logit fit, {n:,} x {COLUMNS}", elapsed, note=note)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*rows(int(sys.argv[1])))
    else:
        record("streamed", rows())
