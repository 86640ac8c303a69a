"""The paths that only large data take, against a cold Newton iteration written out in NumPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from reference import close
from scipy import special

import jaxcat as jc

N = 70_000


def cold(x, y, link="logit"):
    """The estimate and its standard errors from the expected information."""
    beta = np.zeros(x.shape[1])
    for _ in range(100):
        eta = x @ beta
        p, q = (special.expit(s * eta) if link == "logit" else special.ndtr(s * eta) for s in (1, -1))
        slope = p * q if link == "logit" else np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        information = x.T * (slope**2 / (p * q)) @ x
        beta += (step := np.linalg.solve(information, x.T @ ((y - p) * slope / (p * q))))
        if np.abs(step).max() < 1e-12:
            return beta, np.diag(np.linalg.inv(information)) ** 0.5
    raise AssertionError("the reference did not converge")


def simulated(kind, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(N), rng.normal(size=(N, 3)) @ np.triu(np.ones((3, 3)))])
    eta = x @ [-9.0 if kind == "rare outcome" else 0.3, 0.5, -0.4, 0.2]
    y = (rng.random(N) < special.expit(eta)).astype(float)
    if kind.startswith("rare level"):
        count = int(kind.split()[-1])
        rows = rng.choice(N, count, replace=False)
        x[:, 3] = np.isin(np.arange(N), rows)
        y[rows] = np.arange(count) % 3 == 0
    order = {"sorted by y": np.lexsort((x[:, 1], y)), "sorted by x": np.argsort(x[:, 1])}.get(
        kind, slice(None)
    )
    return x[order], y[order]


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(
    "kind",
    ["plain", "sorted by y", "sorted by x", "rare outcome", "rare level 3", "rare level 12", "rare level 60"],
)
def test_the_subsample_start_changes_nothing(kind, link):
    x, y = simulated(kind)
    fit, (beta, se) = jc.glm(y, x, link=link), cold(x, y, link)
    close(fit.params, beta, 1e-7, 1e-9)
    close(fit.bse, se, 1e-6)


def test_the_subsample_start_leaves_one_exact_sweep():
    x, y = simulated("plain")
    assert jc.glm(y, x).optimum.sweeps == 1


def test_plain_loglik_and_traced_regression():
    x, y = simulated("sorted by y")
    beta, se = cold(x, y)
    fit = jc.fit(lambda b, d: d[1] * (d[0] @ b) - jax.nn.softplus(d[0] @ b), np.zeros(4), (x, y))
    with jax.enable_x64(True):
        solution = jc.mle(jc.Regression(lambda eta, y: y * eta - jax.nn.softplus(eta)), np.zeros(4), (x, y))
    for estimate, errors in [(fit.params, fit.bse), (solution.estimate, np.diag(solution.cov) ** 0.5)]:
        close(estimate, beta)
        close(errors, se, 1e-6)


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, lambda x: x.astype(np.float32), lambda x: (20 * x).astype(np.int16)]
)
def test_any_layout_and_number_type(convert):
    x, y = simulated("plain")
    x = convert(x)
    fit, (beta, se) = jc.glm(y, x), cold(x.astype(float), y)
    close(fit.params, beta)
    close(fit.bse, se, 1e-6)


def test_timestamps_and_aliased_columns():
    x, y = simulated("plain")
    x[:, 1] = np.rint(1e4 * x[:, 1])
    beta, se = cold(x, y)
    with pytest.warns(jc.AliasedWarning, match="x4"):
        fit = jc.glm(y, np.column_stack([x + [0, 1.75e9, 0, 0], x[:, 2] - x[:, 3]]))  # noqa: RUF005
    close(fit.params.iloc[1:4], beta[1:])
    close(fit.bse.iloc[1:4], se[1:], 1e-6)


def test_one_separated_level_among_many_rows():
    x, y = simulated("rare level 12")
    y[x[:, 3] == 1] = 1
    with pytest.warns(jc.InfiniteEstimateWarning, match=r"x3 \(\+inf\)"):
        fit = jc.glm(y, x)
    beta, se = cold(x[x[:, 3] == 0, :3], y[x[:, 3] == 0])
    close(fit.params.iloc[:3], beta)
    close(fit.bse.iloc[:3], se, 1e-6)


@pytest.mark.parametrize("numeric", [False, True])
def test_factors_as_codes(numeric):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: pd.Categorical(rng.integers(0, size, N)) for name, size in {"a": 3, "b": 30, "c": 20}.items()}
    )
    frame["y"], frame["x"] = rng.random(N) < 0.3 + 0.1 * frame["a"].cat.codes, rng.normal(size=N)
    columns = [np.ones(N), pd.get_dummies(frame[["a", "b", "c"]], drop_first=True), *[frame["x"]] * numeric]
    beta, se = cold(np.column_stack(columns).astype(float), frame["y"].to_numpy())
    fit = jc.glm("y ~ a + b + c" + " + x" * numeric, frame)
    close(fit.params, beta, 1e-7, 1e-9)
    close(fit.bse, se, 1e-6)
    assert (fit.likelihood.merged is None) == numeric
    assert len(fit.residuals("pearson")) == N
