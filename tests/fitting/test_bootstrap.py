"""The bootstrap and many responses, against closed forms and against one fit at a time."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import close, read
from scipy import special, stats

import jaxcat as jc

RNG = np.random.default_rng(3)
N = 120
DATA = pd.DataFrame({"x": RNG.normal(size=N), "g": np.arange(N) % 3, "school": np.arange(N) // 6})
DATA["y"] = RNG.binomial(1, special.expit(0.8 * DATA.x))
DATA["count"] = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * DATA.x)))
DATA["level"] = np.digitize(DATA.x + RNG.logistic(size=N), [-1, 1])
DATA["time"] = RNG.gamma(2, 1.5, N)
DATA["stamp"] = 1.7e9 + 100 * DATA.x


def resamples(seed, units=N):
    """The frequencies that the bootstrap draws."""
    rng = np.random.default_rng(seed)
    while True:
        yield np.bincount(rng.integers(units, size=units), minlength=units)


def poisson(params, data):
    eta = params["a"] + params["b"] * data["x"]
    return data["count"] * eta - jnp.exp(eta)


MODELS = {
    "logit": lambda **w: jc.glm("y ~ x + C(g)", DATA, **w),
    "timestamp": lambda **w: jc.glm("y ~ stamp", DATA, **w),
    "firth": lambda **w: jc.glm("y ~ x", DATA, firth=True, **w),
    "ridge": lambda **w: jc.glm("y ~ x", DATA, penalty=jc.ridge(5.0), **w),
    "shape": lambda **w: jc.glm("count ~ x", DATA, "negative_binomial", offset=DATA.g / 10, **w),
    "ordinal": lambda **w: jc.ordinal("level ~ x", DATA, **w),
    "multinomial": lambda **w: jc.multinomial("level ~ x", DATA, **w),
    "plain": lambda **w: jc.fit(poisson, {"a": 0.0, "b": jc.interval(0.1, -5, 5)}, DATA[["x", "count"]], **w),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_replicate_is_the_fit_of_its_resample(name):
    result = jc.bootstrap(MODELS[name](), 300 if name in ("plain", "ridge") else 20, seed=1)
    for j, weights in zip(range(3), resamples(1), strict=False):
        close(result.replicates.iloc[j], MODELS[name](weights=weights).params, 1e-6, 1e-8)
    assert np.isfinite(result.conf_int(0.2, "bca")).all().all()


def test_clusters_are_resampled_whole():
    result = jc.bootstrap(MODELS["logit"](), 20, cluster="school", seed=2)
    close(
        result.replicates.iloc[0], MODELS["logit"](weights=next(resamples(2, 20))[DATA.school]).params, 1e-6
    )


def test_the_mean_has_its_closed_forms():
    y = DATA.time.to_numpy()
    result = jc.bootstrap(jc.glm("time ~ 1", DATA, "gaussian"), 500, seed=4)
    means = np.array([w @ y / N for w, _ in zip(resamples(4), range(500), strict=False)])
    close(result.bse, [means.std(ddof=1)])
    close(result.bias, [means.mean() - y.mean()], 1e-6)
    close(result.conf_int(0.1).iloc[0], np.quantile(means, [0.05, 0.95]))
    acceleration, bias = stats.skew(y) / np.sqrt(N) / 6, special.ndtri((means < y.mean()).mean())
    z = bias + special.ndtri([0.05, 0.95])
    close(
        result.conf_int(0.1, "bca").iloc[0],
        np.quantile(means, special.ndtr(bias + z / (1 - acceleration * z))),
    )


def test_frequency_weights_count_as_observations():
    fit = jc.glm("infarction == 'yes' ~ treatment", jc.datasets.aspirin(), weights="count")
    woolf = np.sqrt(1 / 189 + 1 / 104 + 1 / 10845 + 1 / 10933)
    close(jc.bootstrap(fit, 2000, seed=0).bse.iloc[1], woolf, 0.05)
    close(jc.bootstrap(fit, 400, "parametric", seed=0).bse.iloc[1], woolf, 0.12)


def test_a_table_resamples_what_it_counts():
    fit = jc.loglinear("count ~ treatment * infarction", jc.datasets.aspirin())
    close(
        jc.bootstrap(fit, 1000, seed=0).bse.iloc[-1],
        np.sqrt(1 / 189 + 1 / 104 + 1 / 10845 + 1 / 10933) / 4,
        0.07,
    )


def test_rasch_resamples_persons():
    responses = read("rasch_complete").filter(regex=r"\d")
    result = jc.bootstrap(jc.rasch(responses), 5, seed=1)
    close(result.replicates.iloc[0], jc.rasch(responses, weights=next(resamples(1, 300))).params, 1e-6, 1e-8)


def test_parametric_poisson_mean():
    fit = jc.glm("count ~ 1", DATA, "poisson")
    result = jc.bootstrap(
        fit, 3000, "parametric", seed=5, statistic=lambda p: {"mean": np.exp(p["Intercept"])}
    )
    total = DATA["count"].sum()
    close(result.bse["mean"], np.sqrt(total) / N, 0.04)
    exact = stats.chi2.ppf([0.025, 0.975], [2 * total + 1] * 2) / 2 / N
    close(result.conf_int(method="bca").loc["mean"], exact, 0.012)


def test_failures_are_counted_and_never_averaged():
    data = pd.DataFrame({"g": [0] * 20 + [1] * 20, "y": [0, 1] * 10 + [1] * 2 + [0] * 18})
    with pytest.warns(jc.FitWarning, match="of 100 fits failed"):
        result = jc.bootstrap(jc.glm("y ~ g", data), 100, seed=6)
    drawn = np.array([w for w, _ in zip(resamples(6, 40), range(100), strict=False)])
    cells = np.array([drawn[:, (data.g == g) & (data.y == y)].sum(axis=1) for g in (0, 1) for y in (0, 1)])
    good = (cells > 0).all(axis=0)
    assert result.failures == {"infinite estimate": (~good).sum()}
    close(result.bse["g"], ([1, -1, -1, 1] @ np.log(cells[:, good])).std(ddof=1), 1e-6)
    assert result.conf_int().loc["g", "lower"] == -np.inf
    assert "infinite estimate" in repr(result)


def test_a_resample_without_the_reference_level_is_not_identified():
    data = DATA.assign(h=np.where(np.arange(N) == 0, "a", np.where(DATA.g == 0, "b", "c")))
    with pytest.warns(jc.FitWarning, match="not identified"):
        result = jc.bootstrap(jc.glm("time ~ h", data, "gaussian"), 30, seed=7)
    absent = np.array([w[0] == 0 for w, _ in zip(resamples(7), range(30), strict=False)])
    assert (result.status != "ok").tolist() == absent.tolist()
    assert result.replicates[absent].isna().all().all()


def test_seeds_pickle_and_silence(capsys):
    fit = MODELS["logit"]()
    first, again = (jc.bootstrap(fit, 30, seed=np.random.default_rng(8)) for _ in range(2))
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(first)).to_frame(0.2, "bca"), again.to_frame(0.2, "bca")
    )
    assert not first.replicates.equals(jc.bootstrap(fit, 30, seed=9).replicates)
    assert capsys.readouterr().err == ""
    jc.bootstrap(fit, 30, progress=True, seed=9)
    assert "/30" in capsys.readouterr().err


def test_bootstrap_test_of_a_normal_model_is_the_f_test():
    fit = jc.glm("time ~ x + g", DATA[:12], "gaussian")
    result = jc.bootstrap_test(fit, jc.glm("time ~ 1", DATA[:12], "gaussian"), 600, seed=1)
    assert stats.kstest(result.replicates, stats.f(2, 9).cdf).pvalue > 0.01
    close(result.pvalue, stats.f.sf(result.statistic, 2, 9), 0, 0.06)


def test_bootstrap_test_keeps_the_limits_of_separated_draws():
    """One success in eight, against a probability of 0.4; 1.7% of the draws are all zero."""
    result = jc.bootstrap_test(
        jc.glm("y ~ 1", {"y": [1] + [0] * 7}), f"Intercept = {special.logit(0.4)}", 1000, seed=2
    )
    k = np.arange(9)
    statistic = 2 * (special.xlogy(k, k / 3.2) + special.xlogy(8 - k, (8 - k) / 4.8))
    assert result.n_failed == 0
    assert np.abs(result.replicates[:, None] - statistic).min(axis=1).max() < 1e-6
    close(result.pvalue, stats.binom.pmf(k, 8, 0.4)[statistic >= statistic[1]].sum(), 0, 0.035)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 0.5}, "whole number"),
        ({"kind": "wild"}, "kind must be"),
        ({"kind": "cluster"}, "go together"),
        ({"cluster": np.zeros(N)}, "two different"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        jc.bootstrap(MODELS["logit"](), **options)


def test_fractional_weights_are_refused():
    with pytest.raises(ValueError, match="not whole numbers"):
        jc.bootstrap(MODELS["logit"](weights=jc.frequencies(np.full(N, 0.5))))


@pytest.mark.parametrize(
    ("options", "draw"),
    [
        ({"link": "cloglog", "trials": np.full(N, 4)}, lambda rng, shape: rng.binomial(4, 0.4, shape)),
        ({"firth": True}, lambda rng, shape: rng.binomial(1, 0.02, shape)),
        ({"family": "poisson", "offset": "x"}, lambda rng, shape: rng.poisson([1, 10, 1e3, 1e5], shape)),
        ({"family": "gamma", "link": "log", "weights": DATA.g}, lambda rng, shape: rng.gamma(2, 3, shape)),
        ({"family": "negative_binomial"}, lambda rng, shape: rng.negative_binomial(2, 0.3, shape)),
    ],
)
def test_many_responses_equal_single_fits(options, draw):
    responses = pd.DataFrame(draw(np.random.default_rng(0), (N, 4)), columns=list("abcd"), dtype=float)
    responses.loc[:9, "b"] = np.nan
    before = responses.copy()
    fits = jc.fit_many(responses, "~ stamp + school", DATA, **options)
    pd.testing.assert_frame_equal(responses, before)
    for name in fits:
        alone = jc.glm(f"{name} ~ stamp + school", DATA.join(responses), **options)
        for result in ("params", "bse", "pvalues"):
            close(getattr(fits, result).loc[name], getattr(alone, result), 2e-6, 1e-12)
        close(
            fits.statistics.loc[name, ["nobs", "llf", "deviance"]],
            [alone.nobs, alone.llf, alone.deviance],
            1e-6,
        )
    close(pickle.loads(pickle.dumps(fits))["d"].params, alone.params)


def test_many_responses_report_failures():
    data = DATA.assign(split=DATA.x > 0, empty=np.nan)
    with pytest.warns(jc.FitWarning, match="2 of 3 fits failed"):
        fits = jc.fit_many(["y", "split", "empty"], "x", data)
    assert fits.status.tolist() == ["ok", "infinite estimate", "not identified"]
    assert fits.params.loc["split", "x"] == np.inf
    assert len(fits.to_frame()) == 6 and "Failed" in repr(fits)
    with pytest.raises(ValueError, match="'count' has the value"):
        jc.fit_many(["y", "count"], "x", DATA)
