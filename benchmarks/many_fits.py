"""Many fits at once beside loops over statsmodels and glmax under `vmap`, and Firth beside brglm2."""

import tempfile
from pathlib import Path

import jax
import numpy as np
import statsmodels.api as sm
import traced
from harness import compare, record, run_r

import jaxcat as jc


def logit_data(n, p, responses):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    signal = x @ rng.normal(size=(p, responses)) / np.sqrt(p)
    return x, 1.0 * (signal + rng.logistic(size=signal.shape) > 0)


def statsmodels_logit(y, x):
    fit = sm.Logit(y, x).fit(disp=False)
    return fit.params, fit.bse


def many_responses():
    x, y = logit_data(1000, 10, 2000)
    columns = np.ascontiguousarray(y.T)

    def ours():
        fits = jc.fit_many(y, x, progress=False)
        return np.stack([fits.params, fits.bse], axis=1)

    mapped = jax.jit(jax.vmap(traced.theirs, (None, 0)))
    peers = {
        "statsmodels": lambda: np.array([statsmodels_logit(column, x) for column in columns]),
        "glmax": lambda: np.asarray(mapped(x, columns)),
    }
    row = compare("2,000 logit fits of 1,000 x 10, one design", ours, peers, 2, tolerance=1e-5)
    lead = row.peers["statsmodels"] / row.jaxcat
    row.note = f"{lead:.0f}x statsmodels, where the target is 5x. {row.note}".strip()
    return row


def many_designs():
    rng, (x, _) = np.random.default_rng(1), logit_data(2000 * 1000, 10, 1)
    x = x.reshape(2000, 1000, 10)
    y = 1.0 * ((x @ rng.normal(0, 10**-0.5, (2000, 10, 1)))[..., 0] > rng.logistic(size=(2000, 1000)))
    arrays = jax.device_put((x, y))
    ours, theirs = (traced.timed(jax.vmap(f), *arrays) for f in (traced.ours, traced.theirs))
    peers = {"statsmodels": lambda: np.array(list(map(statsmodels_logit, y, x))), "glmax": theirs}
    return compare(
        "2,000 logit fits of 1,000 x 10, own designs, `vmap` of `mle`", ours, peers, 2, tolerance=1e-5
    )


def bootstrap():
    x, y = logit_data(1000, 10, 1)
    y = y[:, 0]

    def loop():
        rng, start = np.random.default_rng(1), sm.Logit(y, x).fit(disp=False).params
        draws = (rng.integers(len(y), size=len(y)) for _ in range(2000))
        return np.array([sm.Logit(y[rows], x[rows]).fit(start, disp=False).params for rows in draws])

    def ours():
        return jc.bootstrap(jc.glm(y, x), 2000, seed=1, progress=False).replicates.to_numpy()

    return compare("Bootstrap of a logit, 2,000 resamples of 1,000 x 10", ours, {"statsmodels": loop}, 5)


def firth(n, p, repeats):
    x, y = logit_data(n, p, 1)
    with tempfile.TemporaryDirectory() as folder:
        np.hstack([y, x]).tofile(path := Path(folder) / "data.bin")
        theirs = run_r(f"""
            d <- matrix(readBin("{path.as_posix()}", "double", {n * (p + 1)}), {n}, byrow = TRUE)
            x <- d[, -1]; y <- d[, 1]
            control <- list(type = "MPL_Jeffreys")
            fit <- function() brglm2::brglmFit(x, y, family = binomial(), control = control)
            invisible(brglm2::brglmFit(x[1:100, 1:2], y[1:100], family = binomial()))
            time <- system.time(for (i in 1:{repeats}) m <- fit())[["elapsed"]] / {repeats}
            out <- list(seconds = time, estimate = m$coefficients)
            cat(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE))
        """)
    peers = {"brglm2": (theirs["seconds"], theirs["estimate"])}
    return compare(
        f"Firth logit, {n:,} x {p}", lambda: jc.glm(y[:, 0], x, firth=True).params.to_numpy(), peers, 1
    )


def rows():
    yield many_responses()
    yield many_designs()
    yield bootstrap()
    yield firth(200, 5, 50)
    yield firth(2000, 100, 2)
    yield firth(100_000, 20, 1)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # for glmax
    record("many_fits", rows())
