"""Time and memory at ten times the size. The job is the data, or the information if that grows faster."""

import tracemalloc

import numpy as np
from harness import Row, record, seconds
from problems import design, regression

import jaxcat as jc


def logit(n):
    x, y = regression("logit", n, 10)
    return lambda: jc.glm(y, x).bse


def categories(model, count, n):
    x, beta = design(n, 6)
    latent = x @ beta + np.random.default_rng(0).logistic(size=n)
    y = np.digitize(latent, np.quantile(latent, np.arange(1, count) / count))
    return (
        (lambda: jc.multinomial(y, x).bse)
        if model == "multinomial"
        else lambda: jc.ordinal(y, x[:, 1:], model=model).bse
    )


def rasch(items):
    rng = np.random.default_rng(0)
    responses = 1.0 * (
        rng.normal(size=(5000, 1)) + rng.logistic(size=(5000, items)) > np.linspace(-2, 2, items)
    )
    return lambda: jc.rasch(responses).bse


def loglinear(last):
    table = jc.Table(np.random.default_rng(0).poisson(5, (6, 6, 6, 6, last)), list("abcde"))
    return lambda: jc.loglinear(table, list(zip("abcd", "bcde", strict=True))).bse


def measured(call):
    warm = seconds(call, 0.3)[0]
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return warm, peak


def rows():
    for work, make, size, job in [
        ("Logit, rows", logit, 1_000_000, "10"),
        ("Cumulative logit, categories", lambda k: categories("cumulative", k, 100_000), 5, "1"),
        ("Multinomial, classes", lambda k: categories("multinomial", k, 20_000), 5, "120"),
        ("Sequential logit, categories", lambda k: categories("sequential", k, 20_000), 5, "12"),
        ("Rasch CML, items", rasch, 20, "100"),
        ("Log-linear, cells in 1,296s", loglinear, 5, "10"),
    ]:
        (small, little), (large, much) = measured(make(size)), measured(make(10 * size))
        note = f"Time grows {large / small:.1f}x and memory {much / little:.1f}x, where the job grows {job}x."
        yield Row(f"{work}: {size:,} to {10 * size:,}", large, note=note)


if __name__ == "__main__":
    record("growth", rows())
