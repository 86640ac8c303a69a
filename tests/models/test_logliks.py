"""The built-in logliks against SciPy's densities and the models' definitions."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxcat as jc

RNG = np.random.default_rng(1)
X, BETA = np.column_stack([np.ones(12), RNG.normal(size=12)]), np.array([0.4, 0.3])
COUNT, CODE, OFFSET = RNG.poisson(2, 12), np.arange(12) % 4, RNG.normal(size=12) / 5
MU, ROWS = np.exp(X @ BETA + OFFSET), np.arange(12)


def values(loglik, params, data):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(loglik)(params, data))


@pytest.mark.parametrize(
    ("family", "shapes", "y", "law"),
    [
        ("poisson", {}, COUNT, stats.poisson(MU).logpmf),
        ("negative_binomial", {"theta": 1.7}, COUNT, stats.nbinom(1.7, 1.7 / (1.7 + MU)).logpmf),
        ("gaussian", {"dispersion": 0.6}, COUNT, stats.norm(MU, 0.6**0.5).logpdf),
        ("gamma", {"dispersion": 0.6}, COUNT + 0.5, stats.gamma(1 / 0.6, scale=0.6 * MU).logpdf),
        (
            "inverse_gaussian",
            {"dispersion": 0.6},
            COUNT + 0.5,
            stats.invgauss(0.6 * MU, scale=1 / 0.6).logpdf,
        ),
    ],
)
def test_glm_values_keep_all_constants(family, shapes, y, law):
    data = {"X": X, "y": y, "offset": OFFSET}
    np.testing.assert_allclose(values(jc.logliks.glm(family, "log"), {"beta": BETA, **shapes}, data), law(y))
    if family == "gaussian":
        np.testing.assert_allclose(values(jc.logliks.glm(family, "log", **shapes), BETA, data), law(y))


def test_binomial_trials_and_responses_outside_the_support():
    found = values(jc.logliks.glm(), BETA, {"X": X, "y": COUNT, "trials": 3})
    wanted = np.where(COUNT > 3, np.nan, stats.binom.logpmf(COUNT, 3, special.expit(X @ BETA)))
    assert np.isnan(wanted).any()
    np.testing.assert_allclose(found, wanted)


def test_multinomial_values_and_bad_codes():
    beta, y = RNG.normal(size=(2, 3)), np.array([*CODE[:9], 4, 0.5, np.nan])
    logs = special.log_softmax(np.insert(X @ beta, 1, 0, axis=1), axis=1)[ROWS, CODE]
    found = values(jc.logliks.multinomial(4, reference=1), beta, (X, y))
    np.testing.assert_allclose(found, np.where(ROWS < 9, logs, np.nan))


@pytest.mark.parametrize("model", ["cumulative", "sequential", "adjacent"])
def test_ordinal_values_with_every_kind_of_slope(model):
    x = {name: RNG.normal(size=(12, 2)) for name in ("beta", "nominal", "scale")}
    params = {"thresholds": np.array([-1, 0.2, 1.5]), "beta": BETA, "scale": -BETA}
    params["nominal"] = RNG.normal(size=(2, 3)) / 20
    cuts = params["thresholds"] - (x["beta"] @ BETA + OFFSET)[:, None] - x["nominal"] @ params["nominal"]
    cuts *= np.exp(x["scale"] @ BETA)[:, None]
    low, ones = special.expit(cuts), np.ones((12, 1))
    chances = {
        "cumulative": np.diff(low, prepend=0, append=1),
        "sequential": np.hstack([low, ones]) * np.hstack([ones, np.cumprod(1 - low, axis=1)]),
        "adjacent": special.softmax(np.hstack([0 * ones, -cuts.cumsum(axis=1)]), axis=1),
    }[model]
    found = values(jc.logliks.ordinal(4, model=model), params, {"X": x, "y": CODE, "offset": OFFSET})
    np.testing.assert_allclose(found, np.log(chances[ROWS, CODE]))


def test_starts_lead_to_closed_forms():
    loglik, data = jc.logliks.glm("gamma", dispersion=1.0), (2 * X[:, :1], 1e4 * (COUNT + 0.5))
    assert jc.fit(loglik, loglik.init(data), data).estimate[0] == pytest.approx(0.5 / data[1].mean())
    loglik, data = jc.logliks.rasch(), np.array([[1, 0]] * 3 + [[0, 1], [1, 1], [1, np.nan]])
    assert jc.fit(loglik, loglik.init(data), data).estimate[0] == pytest.approx(-np.log(3) / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.logliks.glm("gaussian")(BETA, (X, COUNT)), "dispersion"),
        (lambda: jc.logliks.glm("quasipoisson"), "no likelihood"),
        (lambda: jc.logliks.glm("poisson")(BETA, {"X": X, "y": COUNT, "trials": 3}), "no use for"),
        (lambda: jc.logliks.glm()(BETA, (X, COUNT[:5])), "5 rows"),
        (lambda: jc.logliks.multinomial(4)(np.zeros((2, 4)), (X, CODE)), r"shape \(2, 3\)"),
        (lambda: jc.logliks.ordinal("probit"), "number of categories"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_design_of_no_columns():
    found = values(jc.logliks.glm(), np.zeros(0), (np.zeros((4, 0)), np.array([0.0, 1, 1, 0])))
    np.testing.assert_allclose(found, np.log([0.5] * 4))
