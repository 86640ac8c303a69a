"""The kinds of trouble in test_hard_cases.py, in the other models."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from zoo import CATEGORICAL, MODELS, ORDINAL, quietly, sample

import jaxcat as jc

CUTOFF = stats.chi2.ppf(0.95, 1)


@pytest.mark.parametrize("model", CATEGORICAL)
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_complete_separation_of_categories(model, shift):
    data = {"y": np.repeat([0, 1, 2], 4), "x": shift + 60.0 * np.arange(1, 13)}
    with pytest.warns(jc.InfiniteEstimateWarning, match="firth"):
        fit = MODELS[model]("y ~ x", data)
    slopes = [name for name in fit.names if name.endswith("x")]
    assert (fit.params[slopes] == np.inf).all() and np.isinf(fit.params).all() and fit.bse.isna().all()
    assert_allclose(fit.predict(), np.eye(3)[data["y"]], atol=1e-12)
    assert_allclose([fit.llf, fit.null_test().statistic], [0, 24 * np.log(3)], atol=1e-8)


def test_a_category_that_one_group_never_chooses():
    counts = np.array([[5, 3, 2], [4, 6, 0]])
    data = {"y": np.tile([0, 1, 2], 2), "g": np.repeat(["a", "b"], 3), "w": counts.ravel()}
    with pytest.warns(jc.InfiniteEstimateWarning, match=r"2:g\[T.b\] \(-inf\)"):
        fit = jc.multinomial("y ~ g", data, weights="w")
    assert_allclose(fit.params["1:g[T.b]"], np.log(6 / 4 * 5 / 3))
    assert_allclose(fit.bse["1:g[T.b]"], np.sqrt((1 / counts[:, :2]).sum()))
    assert_allclose(fit.null_test().statistic, stats.chi2_contingency(counts, lambda_=0).statistic)


@pytest.mark.parametrize("model", ["poisson", "negative_binomial", "probit", *ORDINAL])
@pytest.mark.parametrize("level", "ac")
def test_a_group_at_the_bottom_leaves_the_fit_of_the_rest(model, level):
    data = sample(model)
    data.loc[data.g == level, "y"] = 0
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = MODELS[model]("y ~ x + g", data)
    rest = MODELS[model]("y ~ x + g", data[data.g != level])
    assert fit.params["g[T.c]"] == (np.inf if level == "a" else -np.inf)
    for result in (
        lambda f: [f.llf, f.params["x"], f.bse["x"], f.lr_test("x = 0").statistic],
        lambda f: f.conf_int(method="profile", params="x"),
    ):
        assert_allclose(result(fit), result(rest), 1e-6)


@pytest.mark.parametrize(("link", "far"), [("logit", 12), ("logit", 40), ("probit", 10)])
@pytest.mark.parametrize("level", "AZ")
def test_a_group_that_lies_far_out_in_both_tails_has_a_finite_estimate(link, far, level):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y, g = 2 * x + rng.logistic(size=60) > 0, [*"MN" * 30, level, level]
    data = pd.DataFrame({"x": [*x, 3 + far, 3 - far], "y": [*y, True, False], "g": g})
    fit, rest = jc.glm("y ~ x + g", data, link=link), jc.glm("y ~ x + g", data[:60], link=link)
    assert_allclose([fit.params["x"], fit.bse["x"]], [rest.params["x"], rest.bse["x"]], 1e-6)
    own = fit.params["Intercept"] + fit.params.get("g[T.Z]", 0)
    assert_allclose(own, -3 * fit.params["x"], 1e-6)  # by symmetry, the group's predictor is zero at x = 3


@pytest.mark.parametrize("level", "ab")
def test_a_plateau_that_is_no_separation_is_refused(level):
    data = {"y": [2.0, 3, 4, 1, -2, -1], "g": ["ab".replace(level, "")] * 3 + [level] * 3}
    with pytest.raises(jc.ConvergenceError, match=r"g\[T.b\]"):
        jc.glm("y ~ g", data, "gaussian", "log")


def test_a_drifting_link_gives_no_arbitrary_finite_values():
    link = jc.Link(logcdf=lambda eta, k: -k * jnp.logaddexp(0.0, -eta), shape={"k": jc.positive(1.0)})
    formula = "infection != 'none' ~ not_planned + risk_factor + antibiotics"
    with pytest.warns(jc.BoundaryWarning, match="link:k = 0"):
        fit = jc.glm(formula, jc.datasets.caesarean(), link=link, weights="count")
    assert np.isinf(fit.params.drop("link:k")).all()


@pytest.mark.parametrize("weight", [1, 1e6])
def test_identity_poisson_with_a_group_of_zeros(weight):
    data = {"y": [0, 0, 0, 2, 5, 2], "g": list("aaabbb")}
    with pytest.warns(jc.BoundaryWarning):
        fit = jc.glm("y ~ g", data, "poisson", "identity", weights=np.full(6, weight))
    assert_allclose(fit.params, [0, 3], atol=1e-8)
    assert fit.bse.isna().all() and fit.pvalues.isna().all()
    assert_allclose(fit.lr_test("`g[T.b]` = 0").statistic, weight * 18 * np.log(2))
    ends = fit.conf_int(method="profile", params="Intercept").to_numpy()[0]
    assert_allclose(ends, [0, CUTOFF / 6 / weight], 1e-4, 1e-11)  # the barrier ends this near the edge


def test_log_binomial_with_a_group_of_successes():
    with pytest.warns(jc.BoundaryWarning):
        fit = jc.glm("y ~ g", {"y": [4, 8], "n": [10, 8], "g": ["a", "b"]}, link="log", trials="n")
    assert_allclose(fit.params, np.log([0.4, 2.5]), 1e-8)

    def statistic(log_ratio):
        def loss(p):
            return -stats.binom.logpmf([4, 8], [10, 8], [p * np.exp(-log_ratio), p]).sum()

        inside = optimize.minimize_scalar(loss, bounds=(0.1, 1), options={"xatol": 1e-10}).fun
        return 2 * (stats.binom.logpmf(4, 10, 0.4) + min(inside, loss(1.0)))

    assert_allclose(fit.null_test().statistic, statistic(0.0), 1e-7)
    ends = fit.conf_int(method="profile", params="g[T.b]").to_numpy()[0]
    assert_allclose(list(map(statistic, ends)), CUTOFF, 1e-5)


@pytest.mark.parametrize("model", CATEGORICAL)
def test_very_large_counts_of_categories(model):
    data = sample(model)
    fit, large = (MODELS[model]("y ~ x + g", data, weights=data.w * times) for times in (1, 1e14))
    assert_allclose(large.params, fit.params, 1e-9)
    assert_allclose(large.bse * 1e7, fit.bse, 1e-8)
    assert_allclose(large.null_test().statistic / 1e14, fit.null_test().statistic, 1e-9)


@pytest.mark.parametrize("model", ["logit", "poisson", *CATEGORICAL])
def test_very_large_counts_do_not_hide_a_separated_group(model):
    data = sample(model).assign(y=lambda d: d.y * (d.g != "b"), w=lambda d: np.where(d.g == "b", 1, 1e12))
    fit = quietly(MODELS[model], "y ~ x + g", data, weights="w")
    assert_array_equal(fit.params == -np.inf, fit.params.index.str.endswith("g[T.b]"))


def test_signs_in_a_sparse_table_agree_with_a_linear_program_for_each():
    counts = np.random.default_rng(1).poisson(0.5, (3, 3, 4))
    fit = quietly(jc.loglinear, counts, "(a + b + c)**2")
    x, seen = fit._prepared.designs["mean"].dense(), counts.ravel()[fit._prepared.cells] > 0

    def runs(way):
        program = optimize.linprog(-way, x[~seen], 0 * x[~seen, 0], x[seen], 0 * x[seen, 0], bounds=(-1, 1))
        return program.fun < -1e-9

    up, down = np.array([[runs(sign * unit) for unit in np.eye(x.shape[1])] for sign in (1, -1)])
    assert (up & down).any() and (up ^ down).any()
    expected = np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 0.0)
    assert_array_equal(np.where(np.isfinite(fit.params), 0, fit.params), expected)
