"""Ridge, principal components, least squares, moments, the Cramer-Rao bound and Monte Carlo studies."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import close, load
from scipy import stats

import jaxcat as jc

R = load("estimators.json")
COLLINEAR, PUROMYCIN = pd.DataFrame(R["collinear"]), pd.DataFrame(R["puromycin"])
X = np.column_stack([np.ones(60), COLLINEAR[["a", "b", "c"]]])


@pytest.mark.parametrize(
    ("penalty", "diagonal"),
    [
        (jc.ridge(3.0), [0, 3, 3, 3]),
        (jc.ridge(3.0, exclude=()), [3, 3, 3, 3]),
        (jc.ridge(3.0, exclude=["Intercept", "c"]), [0, 3, 3, 0]),
        (jc.ridge({"a": 1, "b": 7}), [0, 1, 7, 0]),
        (jc.ridge([1, 2, 3, 4]), [1, 2, 3, 4]),
    ],
)
def test_ridge_has_its_closed_form(penalty, diagonal):
    fit = jc.glm("y ~ a + b + c", COLLINEAR, "gaussian", penalty=penalty)
    inverse = np.linalg.inv(X.T @ X + np.diag(diagonal))
    close(fit.params, inverse @ X.T @ COLLINEAR.y)
    close(fit.edf, np.trace(inverse @ X.T @ X))


def test_ridge_matches_scikit_learn_and_finds_a_column_of_ones():
    expected = load("ridge.json")
    close(jc.glm(COLLINEAR.y > 2, X, penalty=jc.ridge(2.0)).params, expected["logit"], 1e-6)
    close(jc.glm(COLLINEAR.y, X, "poisson", penalty=jc.ridge(2.0)).params, expected["poisson"], 1e-6)


def test_a_strong_ridge_leaves_the_model_without_slopes():
    data = COLLINEAR.assign(level=np.digitize(COLLINEAR.y, [2, 4]))
    counts, strong = np.bincount(data.level), jc.ridge(1e12)
    cuts = jc.ordinal("level ~ a", data, penalty=strong).params[["0|1", "1|2"]]
    close(cuts, stats.logistic.ppf(counts.cumsum()[:2] / 60), 1e-6)
    chances = jc.multinomial(data.level, X, penalty=strong).predict().iloc[0]
    close(chances, counts / 60, 1e-6)
    row = jc.Regression(lambda eta, y: y * eta - jnp.exp(eta)).fit("y ~ a", data, penalty=strong)
    close(row.params["Intercept"], np.log(data.y.mean()), 1e-6)
    squares = lambda p, d: -((d["y"] - p["intercept"] - p["beta"] * d["a"]) ** 2)  # noqa: E731
    plain = jc.fit(squares, {"intercept": 0.0, "beta": 0.0}, data, penalty=strong)
    close(plain.params["intercept"], data.y.mean(), 1e-6)


def test_a_ridge_strength_can_be_traced():
    def shrunk(strength):
        return jc.mle(
            lambda m, y: -((y - m) ** 2) / 2, 0.0, jnp.array([1.0, 5.0]), penalty=jc.ridge(strength)
        ).estimate

    close(jax.jit(jax.value_and_grad(shrunk))(1.0), [6 / 3, -6 / 9], 1e-5)


def test_bad_ridges():
    with pytest.raises(ValueError, match="not negative"):
        jc.ridge(-1)
    with pytest.raises(ValueError, match="no parameter 'd'"):
        jc.glm("y ~ a", COLLINEAR, "poisson", penalty=jc.ridge({"d": 1}))


@pytest.mark.parametrize("keep", [2, 0.9, [1, 2]])
def test_principal_components(keep):
    full, expected = jc.glm("y ~ a + b + c", COLLINEAR, "poisson"), R["components"]
    close(jc.information_components(full).eigenvalue, expected["eigenvalues"], 1e-6)
    fit = jc.principal_components(full, keep)
    close(fit.params, expected["coef"], 1e-6)
    close(fit.bse, expected["se"], 1e-6)
    close([fit.deviance, fit.df_resid, fit.aic], [expected[k] for k in ("deviance", "df", "aic")])
    close(fit.predict(COLLINEAR), expected["fitted"], 1e-6)
    assert "2 of 3 components" in str(fit.summary())


def test_all_components_give_the_ordinary_fit():
    full = jc.glm(COLLINEAR.y, X, "poisson")
    close(jc.principal_components(full, 3).params, full.params)
    close(jc.principal_components(full, 2).params, R["components"]["coef"], 1e-6)
    with pytest.raises(ValueError, match="from 1 to 3"):
        jc.principal_components(full, 4)


def michaelis_menten(p, data):
    return p["top"] * data["x"] / (p["half"] + data["x"])


def test_least_squares():
    nonlinear = jc.least_squares(michaelis_menten, {"half": jc.positive(1.0), "top": 10.0}, PUROMYCIN)
    for fit, expected in [(nonlinear, R["nls"]), (jc.least_squares("y ~ x", PUROMYCIN), R["lm"])]:
        close(fit.params, expected["coef"], 1e-6)
        close(fit.bse, expected["se"], 1e-6)
        close(fit.pvalues, expected["p"], 1e-5)
        close([fit.llf, fit.aic, fit.deviance], [expected[k] for k in ("loglik", "aic", "rss")])
    close((nonlinear.residuals() ** 2).sum(), R["nls"]["rss"])
    close(jc.bootstrap(nonlinear, 200, "parametric", seed=0).bse, R["nls"]["se"], 0.2)
    assert "Sum of squares" in str(nonlinear.summary())


def test_moments_of_a_gamma_sample_start_its_fit():
    y = np.random.default_rng(1).gamma(3, 200, 300)

    def conditions(p, y):
        return [y - p["k"] / p["rate"], y**2 - p["k"] * (p["k"] + 1) / p["rate"] ** 2]

    found = jc.method_of_moments(conditions, {"k": jc.positive(1.0), "rate": jc.positive(1.0)}, y)
    mean, variance = y.mean(), y.var()
    close(found.params, [mean**2 / variance, mean / variance])
    influence = 2 * mean / variance * (y - mean) - mean**2 / variance**2 * ((y - mean) ** 2 - variance)
    close(found.bse["k"], influence.std() / np.sqrt(300), 1e-6)
    assert found.nobs == 300 and "Conditions" in str(found.summary())
    fit = jc.fit(lambda p, y: jax.scipy.stats.gamma.logpdf(y, p["k"], scale=1 / p["rate"]), found.start, y)
    close(fit.params["k"], stats.gamma.fit(y, floc=0)[0], 1e-6)


def test_more_conditions_than_parameters_give_generalised_least_squares():
    pair, weights = COLLINEAR[["a", "c"]].to_numpy(), np.arange(60) % 3
    found = jc.method_of_moments(lambda m, x: x - m, 0.0, pair, weights)
    expanded = np.repeat(pair, weights, axis=0)
    precision = np.linalg.inv(np.cov(expanded.T, ddof=0)) * len(expanded)
    mean = (precision @ expanded.mean(axis=0)).sum() / precision.sum()
    gap = expanded.mean(axis=0) - mean
    close([found.estimate, found.bse.iloc[0]], [mean, precision.sum() ** -0.5])
    close(found.overidentification_test().statistic, gap @ precision @ gap)


def test_moments_that_no_parameter_matches():
    with pytest.raises(jc.ConvergenceError, match="match the sample moments"):
        jc.method_of_moments(lambda m, y: y - m**2 - 10, 1.0, np.array([1.0, 2.0, 4.0]))


def poisson(rate, y):
    return y * jnp.log(rate) - rate


def normal(p, y):
    return -jnp.log(p["var"]) / 2 - (y - p["mean"]) ** 2 / (2 * p["var"])


def test_cramer_rao_squares_the_slope():
    def bound(**options):
        return jc.cramer_rao(poisson, 3.0, np.zeros(20), mean=lambda rate, y: rate, **options).iloc[0, 0]

    close(bound(), 3 / 20)
    close(bound(function=lambda rate: jnp.exp(-rate)), np.exp(-6) * 3 / 20)
    close(bound(bias=lambda rate: -0.25 * rate), 0.75**2 * 3 / 20)


def test_cramer_rao_refuses_an_information_that_the_mean_does_not_give():
    with pytest.raises(ValueError, match="simulate="):
        jc.cramer_rao(normal, {"mean": 1.0, "var": 2.0}, np.linspace(-1, 3, 9), mean=lambda p, y: p["mean"])


def draw_normal(key, p, y):
    return p["mean"] + jnp.sqrt(p["var"]) * jax.random.normal(key, (10,))


def test_monte_carlo_of_the_normal_likelihood():
    truth = {"mean": 1.0, "var": jc.positive(2.0)}
    study = jc.monte_carlo(normal, truth, np.zeros(10), draw_normal, 8000, seed=0)
    close(study.bias, [0, -2 / 10], 0, 0.03)
    close(study.variance, [2 / 10, 2 * 9 * 4 / 100], 0.06)
    close(study.bound, [2 / 10, 2 * 4 / 10], 0.03)
    close(study.coverage["mean"], 1 - 2 * stats.t.sf(1.959964 * np.sqrt(0.9), 9), 0, 0.01)
    close(study.scores.cov(), np.diag([10 / 2, 10 / 8]), 0.06, 0.08)


def test_monte_carlo_of_a_users_estimator_counts_its_failures():
    def estimator(y):
        return {"mean": jnp.where(y[0] > 1, y.mean(), jnp.nan), "var": y.var(ddof=1)}

    def interval(y):
        return {"mean": y.min(), "var": 0.0}, {"mean": y.max(), "var": jnp.inf}

    with pytest.warns(jc.FitWarning, match="estimate not finite"):
        study = jc.monte_carlo(
            normal,
            {"mean": 1.0, "var": 2.0},
            None,
            draw_normal,
            5000,
            estimator=estimator,
            interval=interval,
            seed=1,
        )
    close(study.n_failed, 2500, 0.05)
    close(study.bias["mean"], np.sqrt(2) * np.sqrt(2 / np.pi) / 10, 0, 0.03)
    close(study.coverage, [1 - 0.5**9, 1], 0, 0.003)


def test_monte_carlo_keeps_an_estimate_on_the_boundary():
    """A third of the samples have no success. Without them the estimate would look biased."""

    def bernoulli(p, y):
        return y * jnp.log(p) + (1 - y) * jnp.log1p(-p)

    def draw(key, p, y):
        return jax.random.bernoulli(key, p, y.shape)

    study = jc.monte_carlo(bernoulli, jc.interval(0.1, 0, 1), np.zeros(10), draw, 100, seed=0)
    assert study.n_failed == 0
    close(study.estimates.params, 0.1 + study.scores.params * 0.09 / 10, 0, 1e-8)
    assert not study.covered[study.estimates == 0].any().any()


@pytest.mark.parametrize("random_design", [False, True])
def test_monte_carlo_of_a_regression(random_design):
    """With known variance the estimate is the truth plus the inverse information times the score."""
    x, model = X[:, [0, 3]], jc.Regression(lambda eta, y: -((y - eta) ** 2) / 2)

    def draw(key, beta, data):
        y = x @ beta + jax.random.normal(key, (60,))
        return {"X": jnp.asarray(x), "y": y} if random_design else y

    data = None if random_design else {"X": x, "y": np.zeros(60)}
    study = jc.monte_carlo(model, np.array([1.0, 2.0]), data, draw, 8, seed=0)
    close(study.estimates, np.array([1, 2]) + np.linalg.solve(x.T @ x, study.scores.T).T)
