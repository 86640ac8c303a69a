"""Multinomial and ordinal fits with standard errors, beside scikit-learn and R's ordinal."""

import tempfile
from pathlib import Path

import numpy as np
from harness import compare, record, run_r, seconds
from sklearn.linear_model import LogisticRegression

import jaxcat as jc

N, P = 100_000, 20


def design(seed):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(N, P))


def estimates(fit):
    assert np.isfinite(fit.bse).all()
    return fit.params.to_numpy()


def multinomial(classes):
    rng, x = design(classes)
    x[:, 0] = 1.0
    y = (x @ rng.normal(0, 0.25, (P, classes)) + rng.gumbel(size=(N, classes))).argmax(axis=1)

    def sklearn():
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False, tol=1e-8)
        coefficients = model.fit(x, y).coef_
        return coefficients[1:] - coefficients[0]

    work = f"Multinomial, {N:,} x {P}, {classes} classes"
    return compare(work, lambda: estimates(jc.multinomial(y, x)), {"scikit-learn": sklearn}, 4)


def ordinal_data(categories):
    rng, x = design(0)
    latent = x @ rng.normal(0, 0.25, P) + rng.logistic(size=N)
    return np.digitize(latent, np.quantile(latent, np.arange(1, categories) / categories)), x


def clm(y, x):
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([y, x]).tofile(path := Path(folder) / "data")
        result = run_r(f"""
            d <- as.data.frame(matrix(readBin("{path}", "double", {N * (P + 1)}), {N}, byrow = TRUE))
            d$V1 <- factor(d$V1)
            invisible(ordinal::clm(V1 ~ ., data = d[1:1000, ]))
            time <- system.time({{fit <- ordinal::clm(V1 ~ ., data = d); vcov(fit)}})[["elapsed"]]
            result <- list(seconds = time, estimate = unname(coef(fit)))
            cat(jsonlite::toJSON(result, digits = 12, auto_unbox = TRUE))
        """)
    return result["seconds"], result["estimate"]


def rows():
    yield multinomial(5)
    yield multinomial(20)
    y, x = ordinal_data(5)
    work = f"Cumulative logit, {N:,} x {P}"
    yield compare(f"{work}, 5 categories", lambda: estimates(jc.ordinal(y, x)), {"R ordinal": clm(y, x)}, 20)
    few, (many, _) = seconds(lambda: estimates(jc.ordinal(y, x)))[0], ordinal_data(200)
    row = compare(f"{work}, 200 categories", lambda: estimates(jc.ordinal(many, x)), {})
    row.note = f"{row.jaxcat / few:.1f} times the cost of 5 categories; the target is 3 at most."
    yield row


if __name__ == "__main__":
    record("categorical", rows())
