"""Paths of the logit lasso, on a dense and on a sparse design, beside glmnet and glum."""

import tempfile
from pathlib import Path

import numpy as np
from glum import GeneralizedLinearRegressor
from harness import compare, record, run_r, seconds
from scipy import sparse

import jaxcat as jc


def dense_design(rng, n=50_000, p=500):
    """Independent columns, which are the best case of the peers' coordinate descent."""
    return rng.normal(size=(n, p))


def sparse_design(rng, n=100_000, p=20_000):
    """A row has 20 entries on average."""
    return sparse.random_array(
        (n, p), density=20 / p, format="csr", rng=rng, data_sampler=rng.standard_normal
    )


def glmnet(x, y, lambdas, threshold):
    """The seconds of the path, and the slopes at each penalty."""
    columns = sparse.csc_array(x) if sparse.issparse(x) else None
    parts = [x.T.ravel()] if columns is None else [columns.data, columns.indices, columns.indptr]
    design = "matrix(v[[3]], n)" if columns is None else "sparseMatrix(v[[4]] + 1, p = v[[5]], x = v[[3]])"
    with tempfile.TemporaryDirectory() as folder:
        np.concatenate(parts := [y, lambdas, *parts], dtype=float).tofile(path := Path(folder) / "data")
        found = run_r(f"""
            suppressMessages(library(glmnet))
            file <- file("{path.as_posix()}", "rb")
            v <- lapply(c{tuple(map(len, parts))}, function(k) readBin(file, "double", k))
            close(file)
            n <- length(v[[1]]); x <- {design}
            invisible(glmnet(x[1:500, ], v[[1]][1:500], "binomial", nlambda = 2))
            time <- system.time(fit <- glmnet(x, v[[1]], "binomial", lambda = v[[2]], thresh = {threshold}))
            writeBin(as.vector(fit$beta), "{path.as_posix()}")
            cat(jsonlite::toJSON(list(seconds = time[["elapsed"]]), auto_unbox = TRUE))
        """)
        return found["seconds"], np.fromfile(path)


def glum(x, y, lambdas):
    options = {"family": "binomial", "l1_ratio": 1.0, "scale_predictors": True, "alpha_search": True}
    return GeneralizedLinearRegressor(alpha=list(lambdas), **options).fit(x, y).coef_path_


def path(kind, x, rng, signals, min_ratio, glum_penalties):
    (n, p), slopes = x.shape, np.zeros(x.shape[1])
    slopes[rng.choice(p, signals, replace=False)] = rng.normal(0, 0.3 if kind == "dense" else 1.0, signals)
    y = (x @ slopes > rng.logistic(size=n)) * 1.0
    design = np.c_[np.ones(n), x] if kind == "dense" else sparse.hstack([np.ones((n, 1)), x], format="csr")

    def ours(strengths=100):
        fit = jc.glm(y, design, penalty=jc.lasso(n))
        return jc.penalty_path(fit, strengths, min_ratio=min_ratio, progress=False).params.iloc[:, 1:]

    lambdas = np.geomspace(1, min_ratio, 100) * ours(2).index[0] / n
    peers = {"glmnet": glmnet(x, y, lambdas, 1e-10)}
    notes = [f"glmnet at its default accuracy takes {glmnet(x, y, lambdas, 1e-7)[0]:.3g} s."]
    x = x if kind == "dense" else sparse.csc_matrix(x)
    time, _, found = seconds(lambda: glum(x, y, lambdas[:glum_penalties]), compiles=False)
    if glum_penalties == 100:
        peers["glum"] = time, found
    else:  # it forms the information of all active columns
        notes.append(f"glum takes {time:.3g} s for the first {glum_penalties} penalties.")
    work = f"Logit lasso, 100 penalties, {kind} {n:,} x {p:,}"
    return compare(work, lambda: ours().to_numpy(), peers, 2, " ".join(notes), tolerance=1e-3)


def rows():
    rng = np.random.default_rng(0)
    yield path("dense", dense_design(rng), rng, 25, 1e-4, 100)
    yield path("sparse", sparse_design(rng), rng, 1000, 1e-2, 10)


if __name__ == "__main__":
    record("lasso", rows())
