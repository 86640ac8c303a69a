"""Multinomial and ordinal fits with standard errors, beside scikit-learn and R's ordinal."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import compare, record, seconds, timed_in_r
from problems import design, response
from sklearn.linear_model import LogisticRegression

import jaxcat as jc

N, P = 100_000, 20


def covariates(seed):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(N, P))


def estimates(fit):
    assert np.isfinite(fit.bse).all()
    return fit.params.to_numpy()


def multinomial(classes):
    rng, x = covariates(classes)
    x[:, 0] = 1.0
    y = (x @ rng.normal(0, 0.25, (P, classes)) + rng.gumbel(size=(N, classes))).argmax(axis=1)

    def sklearn():
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False, tol=1e-8)
        coefficients = model.fit(x, y).coef_
        return coefficients[1:] - coefficients[0]

    work = f"Multinomial, {N:,} x {P}, {classes} classes"
    return compare(work, lambda: estimates(jc.multinomial(y, x)), {"scikit-learn": sklearn}, 4)


def ordinal_data(categories):
    rng, x = covariates(0)
    latent = x @ rng.normal(0, 0.25, P) + rng.logistic(size=N)
    return np.digitize(latent, np.quantile(latent, np.arange(1, categories) / categories)), x


def clm(y, x, more=""):
    frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(P)]).assign(y=y)
    return timed_in_r(frame, f"m <- ordinal::clm(factor(y) ~ ., data = d{more}); vcov(m); coef(m)")


def beyond_the_standard(y, x):
    """Scale effects, and links with an estimated shape."""
    work, scale = f"Cumulative logit with a scale effect, {N:,} x {P}", x[:, :1]
    peers = {"R ordinal": clm(y, x, ", scale = ~ x0")}
    yield compare(work, lambda: estimates(jc.ordinal(y, x, scale=scale)), peers, tolerance=1e-5)
    for n in (200, 10_000):
        x, beta = design(n, 5)
        y = response("logit", 3 * x @ beta)
        for link in ("aranda_ordaz", "log_gamma"):
            work = f"Binary, {link} link with its shape, {n:,} x 5"
            call = partial(jc.glm, y, x, link=link)
            row = compare(work, lambda call=call: call().bse, {})
            row.note = "The maximum is at the shape's limit." if call()._optimum.bounds else ""
            yield row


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
    yield from beyond_the_standard(y, x)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jc.BoundaryWarning)
    record("categorical", rows())
