"""All two-way terms on a 5^7 table, with standard errors, beside R's glm and loglin; and the model search."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from harness import Row, compare, record, run_python, run_r, seconds, timed_in_r

import jaxcat as jc

MODEL = "(a + b + c + d + e + f + g)**2"

MEMORY = """
import resource, sys
import formulaic, numpy, pandas, jaxcat
def peak():
    if sys.platform == "linux":  # there, getrusage starts from the peak of the parent process
        return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak()
jaxcat.loglinear("count ~ {model}", pandas.read_csv("{path}")).bse
print((peak() - before) / 1e6)
"""

R_CODE = """
d <- read.csv("{path}", colClasses = c(rep("factor", 7), "numeric"))
options(contrasts = c("contr.sum", "contr.poly"))
glm <- system.time({{m <- glm(count ~ .^2, poisson, d); s <- coef(summary(m))}})[[3]]
t <- xtabs(count ~ ., d); margins <- combn(7, 2, simplify = FALSE)
loglin <- median(replicate(3, system.time(l <<- loglin(t, margins, print = FALSE))[[3]]))
found <- list(glm = glm, estimate = c(deviance(m), s[, 1:2]), loglin = loglin, g2 = l$lrt)
cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = 13))
"""


def simulated(levels, ways, mean):
    rng, logs = np.random.default_rng(0), np.zeros((levels,) * ways)
    for pair in itertools.combinations(range(ways), 2):
        logs += rng.normal(0, 0.15, [levels if j in pair else 1 for j in range(ways)])
    return jc.Table(rng.poisson(mean * np.exp(logs)))


def small(table):
    frame = table.to_frame()
    coded = frame.assign(**{name: frame[name].factorize()[0] for name in table.names})
    fit = "d[1:4] <- lapply(d[1:4], factor); m <- glm(count ~ {}, poisson, d); "
    calls = {
        "two-way terms of": (lambda: jc.loglinear("count ~ (a + b + c + d)**2", frame), fit.format(".^2")),
        "stepwise search in": (
            lambda: jc.loglinear_stepwise(table),
            fit.format(".") + "m <- step(m, ~ .^4, trace = 0); ",
        ),
    }
    for work, (call, code) in calls.items():

        def ours(call=call):
            fit = call()
            return fit.g2 if fit.bse.notna().all() else None

        peers = {"R glm": timed_in_r(coded, code + "vcov(m); deviance(m)")}
        yield compare(f"Log-linear, {work} a 4^4 table", ours, peers)


def rows():
    frame = simulated(5, 7, 5).to_frame()
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "cells.csv").as_posix(), index=False)
        megabytes = float(run_python(MEMORY.format(model=MODEL, path=path))[0])
        r = run_r(R_CODE.format(path=path))

    def ours():
        fit = jc.loglinear(f"count ~ {MODEL}", frame)
        return np.r_[fit.g2, fit.params, fit.bse]

    note = (
        f"Peak memory {megabytes:.0f} MB beyond the imports. R's loglin, with no standard errors: "
        f"{r['loglin']:.2f} s, G2 within {abs(r['g2'] / r['estimate'][0] - 1):.0e}."
    )
    yield compare(
        "Log-linear, two-way terms of a 5^7 table", ours, {"R glm": (r["glm"], r["estimate"])}, 50, note
    )
    table = simulated(4, 4, 20)
    yield Row("Log-linear, all 114 models of a 4^4 table", *seconds(lambda: jc.loglinear_models(table))[:2])
    yield from small(table)
    large = simulated(10, 6, 5)
    margins = list(itertools.combinations(large.names, 2))
    yield Row(
        "Log-linear, two-way terms of a 10^6 table", *seconds(lambda: jc.loglinear(large, margins).bse)[:2]
    )


if __name__ == "__main__":
    record("loglinear", rows())
