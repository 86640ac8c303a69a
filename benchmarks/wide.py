"""Absorbed effects beside fixest and pyfixest, one large factor in a formula, and many classes."""

import tracemalloc

import numpy as np
import pandas as pd
import pyfixest
from harness import Row, compare, record, seconds, timed_in_r

import jaxcat as jc

SLOPES = " + ".join(f"x{j}" for j in range(5))


def counts(n, **levels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{j}": rng.normal(size=n) for j in range(5)})
    eta = frame.to_numpy() @ np.linspace(-0.3, 0.3, 5)
    for name, count in levels.items():
        frame[name] = rng.integers(0, count, n)
        eta += rng.normal(0, 0.4, count)[frame[name]]
    return frame.assign(y=rng.poisson(np.exp(eta)))


def memory(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"Its arrays peak at {peak / 1e6:,.0f} MB."


def absorbed(n, first, second):
    frame, formula = counts(n, f=first, g=second), f"y ~ {SLOPES} | f + g"

    def ours():
        fit = jc.glm(f"y ~ {SLOPES}", frame, "poisson", absorb="f + g")
        return [fit.params, fit.bse]

    def in_python():
        fit = pyfixest.fepois(formula, frame, vcov="iid")
        return [fit.coef(), fit.se()]

    pyfixest.fepois(formula, counts(2000, f=20, g=10))  # its first call compiles
    in_r = f"m <- fixest::fepois({formula}, d, vcov = 'iid', nthreads = 0, notes = FALSE); c(coef(m), m$se)"
    # fixest cannot fit the first rows alone, with which R is warmed up, since each is in a level of its own.
    peers = {
        "pyfixest": in_python,
        "R fixest": timed_in_r(frame, f"if (nrow(d) > 1000) {{ {in_r} }} else loadNamespace('fixest')"),
    }
    work = f"Poisson, {n:,} x 5, absorbing {first:,} and {second:,} levels, with errors"
    return compare(work, ours, peers, 2, f"The target over pyfixest is 3x. {memory(ours)}", 1e-4)


def alone(work, call):
    warm, first, _ = seconds(call)
    return Row(work, warm, first, note=memory(call))


def rows():
    yield absorbed(1_000_000, 20_000, 1000)
    frame = counts(100_000, f=4000)
    yield alone(
        "Poisson, 100,000 x 5 and a factor of 4,000 levels in the formula",
        lambda: jc.glm(f"y ~ {SLOPES} + C(f)", frame, "poisson").bse,
    )
    classes = counts(4000, f=200)
    yield alone("Multinomial, 4,000 x 2, 200 classes", lambda: jc.multinomial("f ~ x0", classes).bse)


if __name__ == "__main__":
    record("wide", rows())
