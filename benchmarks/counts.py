"""Two-part counts and further families beside their peers, and users' copies beside the built-in models."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import Row, compare, record, seconds, timed_in_r
from scipy import special

import jaxcat as jc

ROWS, COLUMNS = 200_000, 10
rng = np.random.default_rng(0)
X = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, COLUMNS - 1))]
SIGNAL = X @ np.r_[0.0, rng.normal(size=COLUMNS - 1) / 5]
MU = np.exp(1 + SIGNAL)
COUNTS = rng.negative_binomial(2, 2 / (2 + MU)) * 1.0
INFLATED = COUNTS * (rng.logistic(size=ROWS) > X[:, 1] / 2 - 1)


def zero_inflated():
    def ours():
        fit = jc.glm(INFLATED, X, "negative_binomial", zero=X)
        return fit.params.to_numpy() + 0 * fit.bse.to_numpy()

    def statsmodels():
        found = sm.ZeroInflatedNegativeBinomialP(INFLATED, X, exog_infl=X).fit(maxiter=500, gtol=1e-7, disp=0)
        return np.r_[found.params[COLUMNS:-1], found.params[:COLUMNS]]

    frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=INFLATED)
    pscl = timed_in_r(frame, 'coef(pscl::zeroinfl(y ~ . | ., d, dist = "negbin"))')
    work = f"Zero-inflated negative binomial, {ROWS:,} x {COLUMNS} in both parts"
    return compare(work, ours, {"statsmodels": statsmodels, "pscl": pscl}, 30, tolerance=1e-4)


def alone(work, y, *args, **options):
    return Row(f"{work}, {ROWS:,} x {COLUMNS}", *seconds(lambda: jc.glm(y, X, *args, **options).bse)[:2])


def poisson(eta, y):
    return y * eta - jnp.exp(eta)


def negative_binomial(eta, y, theta):
    mu, some = jnp.exp(eta), jnp.maximum(y, 1.0)
    counts = y * jc.special.log_ratio(mu * (theta + some), some * (theta + mu), theta * (mu - some))
    rest = theta * jc.special.log_ratio(theta + y, theta + mu, y - mu)
    return counts + rest + jc.special.gamma_ratio_rest(y, theta)


def cumulative(cuts, y, categories):
    first, last = y == 0, y == categories - 1
    upper = jnp.where(last, 0.0, jc.special.tails.logistic(cuts[1])[0])
    lower = jnp.where(first, 0.0, jc.special.tails.logistic(cuts[0])[1])
    between = jc.special.log1mexp(jnp.where(first | last, -1.0, cuts[0] - cuts[1]))
    return upper + lower + jnp.where(first | last, 0.0, between)


def exp(eta, **shape):
    return jax.lax.exp(eta)


def copies(n):
    counts = {"mean": exp, "support": "counts", "link": jc.links.log, "information": "expected"}
    counts |= {"exponential": True, "pure": True}
    x, y, grade = X[:n], COUNTS[:n], np.digitize(SIGNAL + rng.logistic(size=ROWS), [-1.5, -0.5, 0.5, 1.5])[:n]
    theta = {"theta": jc.positive(1.0)}
    pairs = {
        "Poisson": (jc.Regression(poisson, canonical=True, **counts), y, x, jc.glm, "poisson"),
        "negative binomial": (
            jc.Regression(negative_binomial, theta, hidden=("theta",), **counts),
            *(y, x, jc.glm, "negative_binomial"),
        ),
        "cumulative logit": (
            jc.Regression(cumulative, support="ordered", picks=True, link=jc.links.logit, pure=True),
            *(grade, x[:, 1:].copy(), jc.ordinal, "cumulative"),
        ),
    }
    for name, (model, y, x, built_in, kind) in pairs.items():
        peer = seconds(lambda: built_in(y, x, kind).bse)  # noqa: B023
        work = f"A user's {name}, {n:,} x {COLUMNS}"
        yield compare(work, lambda: model.fit(y, x).bse, {"built-in": (peer[0], peer[2])})  # noqa: B023


def rows():
    yield zero_inflated()
    yield alone("Hurdle negative binomial", INFLATED, "negative_binomial", hurdle=X)
    chance = special.expit(SIGNAL)
    yield alone("Beta", rng.beta(10 * chance, 10 * (1 - chance)).clip(1e-9, 1 - 1e-9), "beta")
    yield alone(
        "Beta-binomial", rng.binomial(20, rng.beta(5 * chance, 5 * (1 - chance))), "beta_binomial", trials=20
    )
    amounts = rng.gamma(rng.poisson(MU**0.5), MU**0.5)
    yield alone("Tweedie with a fixed power", amounts, jc.families.tweedie(1.5))
    yield alone("Tweedie with its power", amounts, "tweedie")
    yield from copies(500)
    yield from copies(ROWS)


if __name__ == "__main__":
    record("counts", rows())
