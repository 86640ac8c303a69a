"""`jc.fit`, `jc.mle` and `jc.Regression` for users' own likelihoods."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy.stats import norm, poisson
from reference import HARD_CASES, VALUES, caesarean_groups, close, read, same_test

import jaxcat as jc

GROUPS = caesarean_groups()
X = np.column_stack([np.ones(7), GROUPS[["not_planned", "risk_factor", "antibiotics"]]])
X2, Y2, W2 = np.vstack([X, X]), np.repeat([1.0, 0.0], 7), np.concatenate([GROUPS["yes"], GROUPS["no"]])
LOGIT, PROBIT = VALUES["caesarean"]["logit"], VALUES["caesarean"]["probit"]
SAMPLE = read("continuous")["y_gaussian"].to_numpy()


def logit_row(eta, y):
    return y * eta - jax.nn.softplus(eta)


def logit(beta, data):
    return logit_row(data[0] @ beta, data[1])


def probit(beta, data):
    return norm.logcdf((2 * data[1] - 1) * (data[0] @ beta))


def normal(params, y):
    return norm.logpdf(y, params["mu"], params["sigma"])


@pytest.mark.parametrize(
    "route",
    [
        lambda: jc.glm(Y2, X2, weights=W2),
        lambda: jc.glm(Y2, X2, weights=W2, optimizer="fisher"),
        lambda: jc.glm(Y2, X2, weights=W2, optimizer=optax.lbfgs()),
        lambda: jc.Regression(logit_row).fit(Y2, X2, weights=W2),
        lambda: jc.fit(jc.Regression(logit_row), np.zeros(4), (X2, Y2), W2),
        lambda: jc.fit(logit, np.zeros(4), (X2, Y2), W2),
        lambda: jc.fit(logit, np.zeros(4), (X2, Y2), W2, optimizer=optax.adam(0.1)),
        lambda: jc.fit(logit, np.zeros(4), (X2, Y2), W2, optimizer=optax.sgd(1e4)),
    ],
)
def test_every_eager_route_gives_the_same_fit(route):
    fit = route()
    close(fit.params, LOGIT["coef"])
    close(fit.bse, LOGIT["se"])
    close(fit.llf, LOGIT["loglik_kernel"])
    assert fit.nobs == 251


@pytest.mark.parametrize(
    ("loglik", "optimizer"), [(logit, "newton"), (jc.Regression(logit_row), "newton"), (logit, optax.lbfgs())]
)
def test_mle_under_jit(loglik, optimizer):
    with jax.enable_x64(True):
        solution = jax.jit(lambda x, y, w: jc.mle(loglik, jnp.zeros(4), (x, y), w, optimizer=optimizer))(
            X2, Y2, W2
        )
    close(solution.estimate, LOGIT["coef"])
    close(np.diag(solution.cov) ** 0.5, LOGIT["se"])
    close(solution.loglik, LOGIT["loglik_kernel"])


def test_lbfgs_does_the_work_itself():
    fit = jc.fit(logit, np.zeros(4), (X2, Y2), W2, optimizer=optax.lbfgs())
    assert fit._optimum.optimizer_steps > 0
    assert fit._optimum.sweeps <= 2


@pytest.mark.parametrize("hook", [{"mean": lambda b, d: norm.cdf(d[0] @ b)}, {"support": [0, 1]}])
def test_three_tests_with_expected_information(hook):
    fit = jc.fit(probit, np.zeros(4), (X2, Y2), W2, information="expected", **hook)
    close(fit.bse, PROBIT["se_expected"])
    expected = PROBIT["tests"]["two_rows_nonzero"]
    text = "params[1] - params[2] = -0.5, params[2] + params[3] = -1"
    same_test(fit.lr_test(text), expected["lr"])
    same_test(fit.wald_test(text), expected["wald_expected"])
    same_test(fit.score_test(text), expected["score_expected"])
    same_test(fit.score_test(text, information="observed"), expected["score_observed"])


def test_simulated_expectation_is_within_monte_carlo_error():
    data = np.repeat(X2, W2, axis=0), np.repeat(Y2, W2)
    fit = jc.fit(
        probit,
        np.zeros(4),
        data,
        information="expected",
        simulate=lambda k, b, d: jax.random.bernoulli(k, norm.cdf(d[0] @ b)),
    )
    close(fit.bse, PROBIT["se_expected"], 5e-3)


@pytest.mark.parametrize("hook", [{"mean": norm.cdf}, {"support": [0, 1]}])
def test_regression_with_expected_information(hook):
    model = jc.Regression(lambda eta, y: y * norm.logcdf(eta) + (1 - y) * norm.logcdf(-eta), **hook)
    close(model.fit(Y2, X2, weights=W2, information="expected").bse, PROBIT["se_expected"])


def test_mean_of_a_count_whose_loglik_takes_whole_numbers_only():
    cells = jc.datasets.cell_differentiation()
    fit = jc.fit(
        lambda b, d: poisson.logpmf(d["count"], b[0] + b[1] * d["tnf"] + b[2] * d["ifn"]),
        np.ones(3),
        cells,
        information="expected",
        mean=lambda b, d: b[0] + b[1] * d["tnf"] + b[2] * d["ifn"],
        saturated=lambda d: poisson.logpmf(d["count"], d["count"]),
        response="count",
    )
    expected = VALUES["cell_differentiation"]["poisson_identity_additive"]
    close(fit.bse, expected["se_expected"])
    close(fit.predict(), expected["fitted"])
    close([fit.deviance, (fit.residuals("deviance") ** 2).sum()], [expected["deviance"]] * 2)


def test_expected_information_is_refused_without_a_hook():
    with pytest.raises(ValueError, match="mean=, support= or simulate="):
        jc.fit(probit, np.zeros(4), (X2, Y2), information="expected")
    with pytest.raises(ValueError, match="not linear in the response"):
        jc.fit(
            lambda m, y: -jnp.log1p((y - m) ** 2), 2.0, SAMPLE, information="expected", mean=lambda m, y: m
        )


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_constrained_pytree_in_any_unit(unit):
    y = SAMPLE * unit
    fit = jc.fit(
        normal, {"mu": 0.0, "sigma": jc.positive(1.0)}, y, information="expected", mean=lambda p, y: p["mu"]
    )
    close([fit.estimate["mu"], fit.estimate["sigma"]], [y.mean(), y.std()])
    close(fit.bse, y.std() / np.sqrt([60, 120]))
    close(fit.lr_test(f"sigma = {unit}").statistic, 60 * (SAMPLE.var() - 1 - np.log(SAMPLE.var())))


def test_interval_and_ordered():
    def loglik(params, y):
        return jnp.log(jnp.diff(params["cuts"], prepend=0.0, append=1.0))[y] + jnp.log(
            jnp.where(y > 0, params["p"], 1 - params["p"])
        )

    init = {"cuts": jc.ordered([0.3, 0.6]), "p": jc.interval(0.1, 0, 1)}
    fit = jc.fit(loglik, init, np.arange(3), weights=[10, 30, 60])
    shares = np.array([0.1, 0.4, 0.9])
    assert list(fit.params.index) == ["cuts[0]", "cuts[1]", "p"]
    close(fit.params, shares)
    close(fit.bse, np.sqrt(shares * (1 - shares) / 100))


def test_penalty_is_left_out_of_the_loglik():
    fit = jc.fit(lambda m, y: -0.5 * (y - m) ** 2, 0.0, SAMPLE, penalty=lambda m: 20 * m**2)
    close([fit.estimate, fit.bse.iloc[0]], [SAMPLE.sum() / 100, 0.1])
    close(fit.llf, -0.5 * ((SAMPLE - SAMPLE.sum() / 100) ** 2).sum())


def test_newton_leaves_a_saddle_and_stays_in_the_domain():
    close(abs(jc.fit(lambda a, y: -0.5 * (y - a**2) ** 2, 0.0, SAMPLE).estimate), SAMPLE.mean() ** 0.5)
    close(jc.fit(lambda rate, y: jnp.log(rate) - rate * y, 50.0, SAMPLE).estimate, 1 / SAMPLE.mean())


def test_closures_are_never_stale_and_leave_jax_as_it_was():
    shift = np.array([0.1, 1e-9])
    before = jax.jit(lambda b: shift @ b)
    before(jnp.ones(2))

    def loglik(m, y):
        return -0.5 * (y - m - shift.sum() - shift @ jnp.stack([0 * m + 1, 0 * m + 1])) ** 2

    for _ in range(2):
        close(jc.fit(loglik, 0.0, SAMPLE).estimate, SAMPLE.mean() - 2 * shift.sum(), 1e-13)
        shift += 1
    assert (shift @ jnp.ones(2)).dtype == jnp.float32


def test_rows_that_interact_are_evaluated_whole():
    y = np.cumsum(np.random.default_rng(0).normal(size=20_000))
    for loglik, expected in [
        (lambda a, y: -0.5 * (y[1:] - a * y[:-1]) ** 2, y[1:] @ y[:-1] / (y[:-1] @ y[:-1])),
        (lambda a, y: -0.5 * (y - a * jnp.roll(y, 1)) ** 2, y @ np.roll(y, 1) / (y @ y)),
        (lambda a, y: -0.5 * (y - a) ** 2 - 0.5 * a**2 / len(y), y.sum() / (len(y) + 1)),
        (lambda a, x: -0.5 * (y - a * x) ** 2, 1.0),
        (lambda a, y: -0.5 * ((y - a) ** 2).sum(), y.mean()),
    ]:
        close(jc.fit(loglik, 0.0, y).estimate, expected, 1e-10)
    with pytest.raises(ValueError, match="row i"):
        jc.fit(loglik, 0.0, y, weights=np.ones(len(y)))


def test_missing_rows_are_dropped_and_counted():
    fit = jc.fit(
        lambda m, d: -0.5 * (d["y"] - m) ** 2, 0.0, pd.DataFrame({"y": [1.0, None, 5.0], "note": list("abc")})
    )
    close([fit.estimate, fit.nobs], [3, 2])
    assert "missing values: 1" in str(fit.summary())


def test_errors_name_their_cause():
    with pytest.raises(ValueError, match="NaN at the starting values"):
        jc.fit(lambda m, y: y * jnp.log(m) - m, -1.0, SAMPLE)
    with pytest.raises(ValueError, match=r"shape \(60, 60\)"):
        jc.fit(lambda m, y: -((y[:, None] - m * y) ** 2), 0.0, SAMPLE)
    with pytest.raises(ValueError, match=r"shape \(59,\) for 60 rows"):
        jc.fit(lambda m, y: -((y[:-1] - m) ** 2), 0.0, SAMPLE)
    with pytest.raises(ValueError, match="differ in their rows"):
        jc.fit(logit, np.zeros(4), (X2, Y2[1:]))
    with pytest.raises(ValueError, match="negative"):
        jc.fit(logit, np.zeros(4), (X2, Y2), -W2)
    fit = jc.fit(logit, np.zeros(4), (X2, Y2), W2)
    with pytest.raises(ValueError, match="mean="):
        fit.predict()


def test_drifting_and_unidentified_parameters_are_named():
    flag = np.column_stack([X2, X2[:, 1] * X2[:, 3] * Y2])
    with pytest.raises(
        jc.ConvergenceError, match=r"no finite maximum.*Look at params\[4\] \(last [\d.]+\)\.$"
    ) as caught:
        jc.fit(logit, np.zeros(5), (flag, Y2), W2)
    assert caught.value.last_iterate[4] > 10
    with pytest.raises(jc.ConvergenceError, match=r"Look at a \(.*\), b \([^,]*\)\.$"):
        jc.fit(
            lambda p, y: norm.logpdf(y, p["a"] * p["b"], p["c"]),
            {"a": 1.0, "b": 0.5, "c": jc.positive(1.0)},
            SAMPLE,
        )
    with pytest.raises(
        jc.ConvergenceError, match=r"singular.*Look at params\[1\] \(.*\), params\[4\] \([^,]*\)\.$"
    ):
        jc.fit(logit, np.zeros(5), (np.column_stack([X2, 0.3 * X2[:, 1]]), Y2), W2)


def test_plain_loglik_on_a_timestamp():
    frame, expected = (
        read("hard_cases/timestamp-covariate"),
        HARD_CASES["timestamp-covariate"]["right_values"],
    )
    data = np.column_stack([np.ones(40), frame["t"]]), frame["y"].to_numpy()
    fit = jc.fit(logit, np.zeros(2), data)
    close(fit.params, expected["coef"])
    close(fit.bse, expected["se_observed"])
    for loglik in (logit, jc.Regression(logit_row)):
        with jax.enable_x64(True):
            solution = jc.mle(loglik, np.zeros(2), data)
        close(solution.estimate, expected["coef"])
        close(np.diag(solution.cov) ** 0.5, expected["se_observed"])


def test_location_scale_regression():
    frame = read("continuous")
    model = jc.Regression(lambda eta, y: norm.logpdf(y, eta["mean"], jnp.exp(eta["log_sd"])))
    fit = model.fit({"mean": "y_gamma ~ 0 + group", "log_sd": "~ 0 + group"}, frame)
    groups = frame.groupby("group")["y_gamma"]
    close(fit.params, [*groups.mean(), *np.log(groups.std(ddof=0))])
    close(fit.bse, [*groups.std(ddof=0) / 20**0.5, *[40**-0.5] * 3])


def test_shared_coefficients_and_shapes():
    frame = read("continuous")
    model = jc.Regression(
        lambda eta, y, sd: norm.logpdf(y, jnp.stack([eta["a"], eta["b"]]), sd).sum(), {"sd": jc.positive(1.0)}
    )
    fit = model.fit({"a": "y_gamma + y_gaussian ~ 1", "b": "~ 1", ("a", "b"): "~ x"}, frame)
    stacked = np.column_stack([np.repeat(np.eye(2), 60, axis=0), np.tile(frame["x"], 2)])
    beta, squares, *_ = np.linalg.lstsq(stacked, np.concatenate([frame["y_gamma"], frame["y_gaussian"]]))
    assert list(fit.params.index) == ["a:Intercept", "b:Intercept", "a+b:x", "sd"]
    close(fit.params, [*beta, np.sqrt(squares[0] / 120)])


def test_score_and_information():
    with jax.enable_x64(True):
        params = {"mu": 1.0, "sigma": 2.0}
        close(jc.score(normal, params, SAMPLE)["mu"], (SAMPLE - 1).sum() / 4)
        close(jc.score(normal, params, SAMPLE, per_observation=True)["sigma"], (SAMPLE - 1) ** 2 / 8 - 0.5)
        close(jc.information(normal, params, SAMPLE)[0], [15, (SAMPLE - 1).sum() / 4])
        beta = np.array(list(PROBIT["coef"].values()))
        expected = jax.jit(lambda b: jc.information(probit, b, (X2, Y2), "expected", W2, support=[0, 1]))(
            beta
        )
    close(np.diag(np.linalg.inv(np.asarray(expected))) ** 0.5, PROBIT["se_expected"])


def test_regression_predicts_with_its_mean():
    model = jc.Regression(logit_row, mean=jax.nn.sigmoid)
    fit = model.fit(Y2, X2, weights=W2)
    close(fit.predict(X), LOGIT["fitted"])
    close(fit.residuals()[0], 1 - LOGIT["fitted"][0])
    close(model.fit(Y2, X2, weights=W2, firth=True).params, LOGIT["firth"]["coef"])
    close(jc.Regression(logit_row).fit(Y2, X2, weights=W2).predict(X), LOGIT["fitted"])
    with pytest.raises(ValueError, match="mean="):
        jc.Regression(lambda eta, y: -((y - eta) ** 2)).fit(Y2, X2).predict(X)


def test_nonlinear_predictor():
    """A quadratic dose response by its peak and width is the quadratic logit model in other parameters."""
    dose, y = np.arange(7.0), np.array([2, 8, 15, 18, 16, 9, 3])

    def loglik(p, data):
        eta = p["height"] - ((data[0] - p["peak"]) / p["width"]) ** 2
        return data[1] * eta - 20 * jax.nn.softplus(eta)

    fit = jc.fit(loglik, {"height": 0.0, "peak": 1.0, "width": jc.positive(1.0)}, (dose, y))
    columns, beta = np.vander(dose, 3), np.zeros(3)
    for _ in range(20):
        p = 1 / (1 + np.exp(-columns @ beta))
        beta += np.linalg.solve(columns.T * (20 * p * (1 - p)) @ columns, columns.T @ (y - 20 * p))
    a, b, c = beta
    close(fit.params, [c - b**2 / (4 * a), -b / (2 * a), (-a) ** -0.5])
