"""Predictions and marginal effects, against R and closed forms."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import VALUES, caesarean_groups, close, load, read
from scipy import special, stats

import jaxcat as jc

R = load("glm_tools.json")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])
FORMULA = "yes ~ x * g + I(x**2) + log(z) + b + t"
FIGURES = ["estimate", "se"]


def test_odds_table():
    table = VALUES["caesarean"]["odds_table_2_7"]
    fit = jc.glm("yes ~ not_planned + risk_factor + antibiotics", caesarean_groups(), trials="n")
    close(np.exp(fit.predict(table, kind="link")), table["odds"])


def test_intervals_map_those_of_the_link():
    expected = R["full"]["gamma"]
    found = jc.glm("pos ~ x + g", DATA, "gamma", var_weights="w").predict(NEW, interval=True, alpha=0.1)
    eta, reach = np.array(expected["link"]), stats.t.ppf(0.95, 76) * np.array(expected["link_se"])
    close(found[["lower", "upper"]].T, [1 / (eta + reach), 1 / (eta - reach)], 1e-6)


def test_an_interval_across_a_pole_is_open():
    fit = jc.glm("pos ~ x", DATA, "gamma")
    found = fit.predict({"x": [-0.99 * fit.params.iloc[0] / fit.params.iloc[1]]}, interval=True).iloc[0]
    assert 0 < found.lower < found.estimate < found.upper == np.inf


def test_a_prediction_outside_the_range_is_flagged():
    with pytest.warns(jc.FitWarning, match="1 of the rows are outside"):
        found = jc.glm("count ~ x", DATA, "poisson", "identity").predict({"x": [-50, 0]}, interval=True)
    assert ((found.lower < found.estimate) & (found.estimate < found.upper)).all()


def test_one_row_for_each_row_given():
    fit, new = jc.glm("count ~ x + g", DATA, "poisson", offset="log(t)"), NEW.set_axis([7, 7, "a"])
    new.iloc[1, 0] = np.nan
    found, expected = fit.predict(new), np.array(R["full"]["poisson"]["mean"]) * [1, np.nan, 1]
    assert found.index.equals(new.index)
    close(found, expected, 1e-6)
    close(fit.predict(pl.DataFrame(new.to_dict("list"))), expected, 1e-6)
    assert fit.predict(new.iloc[:0], interval=True).shape == (0, 4)
    assert fit.predict(new.iloc[1:2]).isna().all()


def test_offsets():
    expected = np.array(R["full"]["poisson"]["mean"])
    fit = jc.glm("count ~ x + g", DATA, "poisson", offset=np.log(DATA.t))
    close(fit.predict(NEW, offset="log(t)"), expected, 1e-6)
    close(fit.predict(NEW, offset=0), expected / NEW.t, 1e-6)
    close(fit.predict(offset=0) * DATA.t, DATA["count"] - np.array(R["full"]["poisson"]["response"]), 1e-6)
    with pytest.raises(ValueError, match="Pass offset="):
        fit.predict(NEW)


def test_limits_under_separation():
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 4, 5]}, link="cauchit")
    close(fit.predict(), [0, 0, 1, 1], atol=1e-15)
    with pytest.warns(jc.InfiniteEstimateWarning, match="1 of the rows"):
        found = fit.predict({"x": [-9, 2, 3, 4.1]}, "link", interval=True)
    close(found.estimate, [-np.inf, -np.inf, np.nan, np.inf])
    assert found.se.isna().all() and fit.marginal_effects().se.isna().all()


def test_aliasing_leaves_some_new_rows_unknown():
    data = read("hard_cases/aliased-columns") * [1, 1e9, 1e9, 1e9]
    data["other"] = 1.7e9 + np.arange(20)
    with pytest.warns(jc.AliasedWarning):
        fit = jc.glm("y ~ other + a + b + total", data, "poisson")
    new = data.head(2).assign(a=[0, 1e9], b=[0, 1e9], total=[0, 3e9])
    with pytest.warns(jc.AliasedWarning, match="1 of the rows"):
        found = fit.predict(new, interval=True)
    plain = jc.glm("y ~ other + a + b", data, "poisson")
    close(found, plain.predict(new, interval=True).to_numpy() * [[1], [np.nan]], 1e-6)
    close(fit.predict(), plain.predict(), 1e-6)
    with pytest.warns(jc.AliasedWarning):
        effects = fit.marginal_effects()
    close(effects.estimate, [plain.marginal_effects("other").estimate[0], np.nan, np.nan, np.nan], 1e-6)


def test_link_shapes_and_scales_enter_the_standard_error():
    link = jc.Link(
        logsf=lambda eta, lam: -jnp.log1p(lam * jnp.exp(eta)) / lam, shape={"lam": jc.positive(1.0)}
    )
    rng = np.random.default_rng(0)
    data = {"x": np.linspace(-3, 3, 40), "s": np.arange(40) % 2}
    data["y"] = rng.binomial(500, special.expit(data["x"] / (1 + data["s"])))
    fit = jc.glm("y ~ x", data, link=link, scale="~ s", trials=500)

    def mean(p, x=data["x"]):
        return 1 - (1 + p[3] * np.exp((p[0] + p[1] * x) * np.exp(-p[2] * data["s"]))) ** (-1 / p[3])

    def slope(p):
        return np.atleast_1d((mean(p, data["x"] + 1e-4) - mean(p, data["x"] - 1e-4)).mean() / 2e-4)

    for function, found in [(mean, fit.predict(interval=True)), (slope, fit.marginal_effects("x"))]:
        p = fit.params.to_numpy()
        gradient = np.column_stack([function(p + 1e-20j * unit).imag * 1e20 for unit in np.eye(4)])
        close(
            found[FIGURES].T, [function(p), np.sqrt(np.diag(gradient @ fit.cov_params() @ gradient.T))], 1e-6
        )


def test_marginal_effects_against_r():
    fit, expected = jc.glm(FORMULA, DATA, link="probit"), R["effects_at"]
    found = fit.marginal_effects()
    assert list(found.term + " " + found.contrast) == [
        "x slope",
        "g b - a",
        "g c - a",
        "z slope",
        "b 1 - 0",
        "t slope",
    ]
    close(found[FIGURES], R["effects"], 1e-6)
    close(fit.marginal_effects("x", {"x": 0.5, "g": ["a", "c"]})[FIGURES].iloc[1], expected["x_at_c"], 1e-6)
    close(fit.marginal_means({"g": "b"})[FIGURES].iloc[0], expected["mean_at_b"], 1e-6)
    for name, row in [
        ("log_ratio", fit.marginal_contrasts("z", [1, 2], comparison="ratio").iloc[0]),
        ("log_odds_ratio", fit.marginal_contrasts("g", pairs="all", comparison="odds_ratio").iloc[2]),
    ]:
        close([np.log(row.estimate), row.se / row.estimate], expected[name], 1e-6)


def test_effects_ignore_units_weights_and_missing_rows():
    long = jc.glm(FORMULA, DATA.loc[DATA.index.repeat(DATA.w)], link="probit").marginal_effects()
    data = pd.concat([DATA.head(2).assign(t=np.nan), DATA.assign(z=DATA.z * 1e-9, t=DATA.t * 1e4 + 1.7e9)])
    found = jc.glm(FORMULA, data, link="probit", weights="w").marginal_effects()
    close(found[FIGURES] * np.c_[[1, 1, 1, 1e-9, 1, 1e4]], long[FIGURES].to_numpy(), 1e-6)


def test_splines_offsets_and_jumps():
    spline = jc.glm("yes ~ bs(x, df=3)", DATA).marginal_effects()
    close(spline[FIGURES], jc.glm("yes ~ poly(x, 3)", DATA).marginal_effects()[FIGURES].to_numpy(), 1e-5)
    rate = jc.glm("count ~ x", DATA, "poisson", offset="log(t)")
    close(rate.marginal_effects("t").estimate, [(rate.predict() / DATA.t).mean()])
    for formula in ("yes ~ I(m + (m == 5))", "yes ~ sqrt(m - 3)"):
        with pytest.raises(ValueError, match="no derivative in 'm'"):
            jc.glm(formula, DATA).marginal_effects()
    with pytest.raises(ValueError, match="no variable 'nope'"):
        rate.marginal_effects(at={"nope": 1})


def test_an_infinite_effect_has_a_limit_and_no_standard_error():
    data = read("hard_cases/quasi-separation")
    with pytest.warns(jc.InfiniteEstimateWarning):
        found = jc.glm("y ~ x + flag", data).marginal_effects()
    rest = jc.glm("y ~ x", data[data.flag == 0])
    close(found[FIGURES].iloc[0], rest.marginal_effects()[FIGURES].iloc[0] * (data.flag == 0).mean(), 1e-6)
    close(found[FIGURES].iloc[1], [1 - rest.predict(data).mean(), np.nan], 1e-6)


def test_large_arrays_take_little_memory():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 40))
    x[:, 0] = 1
    y = rng.poisson(np.exp(0.3 * x[:, 1]))
    fit = jc.glm(y, x, "poisson")
    tracemalloc.start()
    effects, at_means, predicted = (
        fit.marginal_effects(),
        fit.marginal_effects("x1", "mean"),
        fit.predict(x, interval=True),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes
    close(effects.estimate, fit.params[1:] * y.mean())
    close(at_means.estimate, [fit.params.iloc[1] * np.exp(x.mean(axis=0) @ fit.params)])
    close(predicted.se / predicted.estimate, np.sqrt(((x @ fit.cov_params().to_numpy()) * x).sum(axis=1)))
