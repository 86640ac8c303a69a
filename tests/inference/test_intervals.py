"""Profile intervals, robust covariances, the delta method and power, against R and closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import poisson
from reference import VALUES, caesarean_groups, close, load, read
from scipy import optimize, special, stats

import jaxcat as jc
from jaxcat.inference import profiles

R, D = load("inference.json"), read("inference")
MAIN = "yes ~ not_planned + risk_factor + antibiotics"
CUT = stats.chi2.ppf(0.95, 1)


def errors(covariance):
    return np.sqrt(np.diag(covariance))


@pytest.mark.parametrize("route", ["exact sweeps", "cheap sweeps", "bracketing"])
def test_profile_intervals(route, monkeypatch):
    if route == "bracketing":
        monkeypatch.setattr(profiles, "_direct", lambda *args: None)
    else:
        monkeypatch.setattr(profiles, "_first_root", None)
        monkeypatch.setattr(profiles, "_COSTLY", 0 if route == "cheap sweeps" else np.inf)
    for link in ("logit", "probit"):
        fit = jc.glm(MAIN, caesarean_groups(), link=link, trials="n")
        close(fit.conf_int(method="profile"), VALUES["caesarean"][link]["profile_ci"])
    fit = jc.glm("count ~ tnf * ifn", jc.datasets.cell_differentiation(), "poisson")
    close(fit.conf_int(method="profile"), VALUES["cell_differentiation"]["poisson_log"]["profile_ci"])


def test_profiles_of_thresholds_shapes_and_dispersion_fits():
    close(jc.glm("size ~ x + g", D, "gaussian").conf_int(method="profile"), R["gaussian_profile"])
    tiny = jc.glm("size ~ x + g", D.assign(size=D["size"] * 1e-9), "gaussian")
    close(tiny.conf_int(method="profile") * 1e9, R["gaussian_profile"])
    fit = jc.glm("size ~ x + g", D, "gamma", "log")
    close(fit.conf_int(method="profile", params="x").iloc[0], R["gamma"]["profile_x"])
    fit = jc.glm("count ~ x + dose", D, "negative_binomial")
    close(
        fit.conf_int(method="profile", params="theta").iloc[0], R["negative_binomial"]["profile_theta"], 1e-6
    )
    close(fit.lr_test(f"theta = {R['negative_binomial']['profile_theta'][0]}").pvalue, 0.05, 1e-6)
    tonsils = jc.datasets.tonsils()
    fit = jc.ordinal("size ~ carrier", tonsils, weights="count")
    close(fit.conf_int(method="profile"), VALUES["tonsils"]["cumulative_logit"]["profile_ci"], 1e-6)


def test_profiles_under_separation_are_open_ended():
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("y ~ x + flag", read("hard_cases/quasi-separation"))
    ends = fit.conf_int(method="profile")
    close(ends.loc["flag"], [R["separated"]["flag_lower"], np.inf], 1e-6)
    close(ends.loc["x"], R["separated"]["x"], 1e-6)
    curve = fit.profile("flag")
    assert np.isfinite(curve.value).all()
    assert curve.statistic.is_monotonic_decreasing
    with pytest.warns(jc.InfiniteEstimateWarning):
        none = jc.glm([0], [[1.0]], trials=[12])
    close(none.conf_int(method="profile").iloc[0], [-np.inf, special.logit(-np.expm1(-CUT / 24))])


def test_profiles_at_boundaries():
    with pytest.warns(jc.BoundaryWarning):
        fit = jc.glm("y ~ x", read("hard_cases/log-binomial-boundary"), link="log", trials="n")
    close(fit.conf_int(method="profile", params="x").iloc[0], R["edge"], 1e-6)

    def fall(theta, y):
        best = stats.poisson.logpmf(y, y.mean()).sum()
        return 2 * (best - stats.nbinom.logpmf(y, theta, theta / (theta + y.mean())).sum())

    y = np.array([2, 3, 4, 3, 2, 5, 3, 1, 4, 3])
    with pytest.warns(jc.BoundaryWarning):
        fit = jc.glm("y ~ 1", {"y": y}, "negative_binomial")
    lower = optimize.brentq(lambda theta: fall(theta, y) - CUT, 0.1, 1e3)
    close(fit.conf_int(method="profile", params="theta").iloc[0], [lower, np.inf], 1e-6)
    y = np.array([0, 3, 6, 3, 2, 7, 3, 1, 4, 1])  # a finite estimate, but the Poisson is not rejected
    fit = jc.glm("y ~ 1", {"y": y}, "negative_binomial")
    lower = optimize.brentq(lambda theta: fall(theta, y) - fall(fit.theta, y) - CUT, 0.1, fit.theta)
    close(fit.conf_int(method="profile", params="theta").iloc[0], [lower, np.inf], 1e-6)


def test_profile_frame_and_penalised_profile():
    y = D["count"].to_numpy()
    curve = jc.glm("count ~ 1", D, "poisson").profile("Intercept", points=5)
    gap = curve.value - np.log(y.mean())
    close(curve.statistic, 2 * y.sum() * (np.expm1(gap) - gap), 1e-6, 1e-9)
    close(curve.signed_root.iloc[[0, -1]], stats.norm.ppf([0.005, 0.995]))
    # With Firth's penalty, 0 of 12 has the likelihood of 1/2 of 13.
    ends = special.expit(jc.glm([0], [[1.0]], trials=[12], firth=True).conf_int(method="profile").iloc[0])
    close(2 * (0.5 * np.log(0.5 / 13 / ends) + 12.5 * np.log(12.5 / 13 / (1 - ends))), [CUT, CUT], 1e-6)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_hc0(link):
    fit, expected = jc.glm(MAIN, caesarean_groups(), link=link, trials="n"), VALUES["caesarean"][link]
    close(errors(fit.cov_params(kind="robust")), expected["se_hc0"])
    close(fit.robust(information="observed").bse, expected.get("se_hc0_observed", expected["se_hc0"]))


def test_hc0_ignores_the_dispersion_and_theta():
    fit = jc.glm("y_gamma ~ x + group", read("continuous"), "gamma", "log")
    close(fit.robust().bse, VALUES["continuous"]["gamma_log"]["se_hc0"])
    close(
        jc.glm("count ~ x + dose", D, "negative_binomial").robust().bse, R["negative_binomial"]["hc0"], 1e-6
    )


def test_weights_and_clusters():
    gappy = pd.concat([D.head(3).assign(x=np.nan), D], ignore_index=True)
    fit, expected = jc.glm("y ~ x + g", gappy, link="probit", weights="w"), R["robust"]
    before = fit.bse
    for kind in ("HC0", "HC1"):
        close(fit.robust(kind=kind).bse, expected[kind], 1e-6)
        close(errors(fit.cov_params(kind=kind, cluster="site")), expected[f"site_{kind}"], 1e-6)
    close(fit.robust(["site", "wave"]).bse, expected["crossed"], 1e-6)
    robust = pickle.loads(pickle.dumps(fit.robust("site " + gappy.site.astype(str))))
    close(robust.drop1().statistic["g"], expected["wald_g"] / 2, 1e-6)  # F on 2 and 19 df
    origin = pd.DataFrame({"x": [0.0], "g": ["a"]})
    close(robust.predict(origin, "link", interval=True).se[0], expected["site_HC0"][0], 1e-6)
    assert "20 clusters" in " ".join(str(robust.summary()).split())
    close(fit.bse, before, 0)
    for call, cause in [
        (lambda: robust.lr_test("x"), "robust"),
        (lambda: robust.conf_int(method="profile"), "robust"),
        (lambda: fit.robust(np.zeros(len(gappy))), "one cluster"),
        (lambda: fit.robust(gappy.wave > 4).wald_test("g[T.b], g[T.c]"), "too few clusters"),
        (lambda: fit.robust(gappy.site.mask(gappy.site == 3)), "missing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("clusters", [2, 7, 9000])
def test_clusters_across_chunks(clusters):
    rng = np.random.default_rng(clusters)
    x, labels = (
        np.column_stack([np.ones(20_000), rng.normal(size=20_000)]),
        rng.integers(clusters, size=20_000),
    )
    y = x[:, 1] * rng.normal(size=20_000)
    scores = pd.DataFrame(x * (y - x @ np.linalg.lstsq(x, y)[0])[:, None]).groupby(labels).sum().to_numpy()
    half = scores @ np.linalg.inv(x.T @ x)
    close(jc.glm(y, x, "gaussian").cov_params(cluster=labels), half.T @ half * len(half) / (len(half) - 1))


def test_clusters_of_an_ordinal_model():
    close(jc.ordinal("grade ~ x + z", D).robust("site").bse, R["ordinal"]["site"], 1e-6)


def test_delta_method_contrasts_and_ratios():
    fit, expected = jc.glm("y ~ x + g", D), R["delta"]
    for function in (lambda b: -b[0] / b[1], lambda b: {"median": -b["Intercept"] / b["x"]}):
        close(fit.delta(function).iloc[0, :2], expected["median"], 1e-6)
    value, error = expected["median"]
    close(fit.wald_test(lambda b: -b[0] / b[1] - 1).statistic, ((value - 1) / error) ** 2, 1e-6)
    assert fit.wald_test(lambda b: jnp.array([b[1], 2 * b[1], b[2]])).df == 2
    for contrast in ("g[T.b] - g[T.c]", [0, 0, 1, -1]):
        close(fit.contrast(contrast).loc["g[T.b] - g[T.c]"][:2], expected["contrast"], 1e-6)
    recoded = jc.glm("y ~ x + C(g, levels=['c', 'b', 'a'])", D).conf_int(method="profile").iloc[2]
    close(fit.contrast({"gap": "g[T.b] - g[T.c] + 1"}, method="profile").loc["gap"][-2:], recoded + 1)
    close(fit.odds_ratios().iloc[:, :3], expected["odds"], 1e-6)
    with pytest.raises(ValueError, match="Use odds_ratios"):
        fit.rate_ratios()
    with pytest.raises(ValueError, match="logit link"):
        jc.glm("y ~ x", D, link="probit").odds_ratios()
    totals = D.groupby("g")[["count", "t"]].sum()
    rates = (totals["count"] / totals.t).to_numpy()
    close(
        jc.glm("count ~ g", D, "poisson", offset=np.log(D.t)).rate_ratios().rate_ratio, rates[1:] / rates[0]
    )


def test_finite_functions_of_infinite_coefficients():
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("y ~ g", {"y": [0, 3, 6], "g": list("abc")}, trials=10)
    expected = [special.logit(0.6) - special.logit(0.3), np.sqrt(1 / 6 + 1 / 4 + 1 / 3 + 1 / 7)]
    table = fit.contrast("g[T.c] - g[T.b], g[T.c]")
    close(table.iloc[:, :2], [expected, [np.inf, np.nan]])
    table = fit.delta(lambda b: [b[2] - b[1], jax.nn.sigmoid(b[0])])
    close(table.iloc[:, :2], [expected, [0, np.nan]])


def test_power():
    data = pd.DataFrame({"g": np.tile([0, 1], 20), "y": D["size"][:40]})
    fit = jc.glm("y ~ g", data, "gaussian")
    effect = {"g": 0.7 * np.sqrt(fit.dispersion)}
    close(fit.power("g", params=effect), R["power"]["t_test"])
    assert fit.sample_size("g", 0.9, params=effect) == np.ceil(2 * R["power"]["t_size"])
    fit = jc.glm("y ~ g", {"y": [20, 30], "g": [0, 1]}, trials=100)
    for params, p in [(None, 0.3), ({"g": special.logit(0.5) - special.logit(0.2)}, 0.5)]:
        z = (special.logit(p) - special.logit(0.2)) / np.sqrt(
            (1 / 0.16 + 1 / (p - p * p)) / np.array([50, 250])
        )
        close(fit.power("g", [100, 500], params=params), stats.ncx2.sf(CUT, 1, z**2))
    n = fit.sample_size("g")
    assert fit.power("g", n - 1) < 0.8 <= fit.power("g", n)
    with pytest.raises(ValueError, match="holds"):
        fit.sample_size("g", params={"g": 0})


def test_effective_degrees_of_freedom():
    x = D[["x", "z", "dose"]].to_numpy()
    fit = jc.glm(D["size"], x, "gaussian", penalty=lambda b: 15 * b @ b)
    squares = np.linalg.svd(x, compute_uv=False) ** 2
    edf = (squares / (squares + 30)).sum()
    close([fit.edf, fit.df_resid, fit.n_params], [edf, len(x) - edf, edf + 1])
    assert jc.glm("y ~ x", D, firth=True).edf == 2


def zero_inflated(y, log_mean, log_odds):
    counts = poisson.logpmf(y, jnp.exp(log_mean))
    return jnp.where(y == 0, jnp.logaddexp(log_odds, counts), counts) - jax.nn.softplus(log_odds)


def plain_zip(slope):
    def loglik(p, d):
        return zero_inflated(d["zeros"], p["a"] + p["b"] * d["x"], p["c"] + p.get("d", 0.0) * d["z"])

    return jc.fit(loglik, dict.fromkeys("abcd" if slope else "abc", 0.0), D[["zeros", "x", "z"]])


def regression_zip(slope):
    model = jc.Regression(lambda eta, y: zero_inflated(y, eta["count"], eta["zero"]))
    return model.fit({"count": "zeros ~ x", "zero": "~ z" if slope else "~ 1"}, D)


@pytest.mark.parametrize("make", [plain_zip, regression_zip])
def test_a_users_zero_inflated_poisson_gets_everything(make):
    fit, flat, expected = make(True), make(False), R["zip"]
    names = fit.params.index
    close(fit.params, expected["coef"], 1e-5)
    close(fit.bse, expected["se"], 1e-5)
    assert f"{expected['loglik']:.4f}" in str(fit.summary())
    for hypothesis in (flat, f"`{names[3]}` = 0"):
        close(fit.lr_test(hypothesis).statistic, expected["lr"], 1e-6)
        close(fit.wald_test(hypothesis).statistic, (expected["coef"][3] / expected["se"][3]) ** 2, 1e-5)
        close(fit.score_test(hypothesis).statistic, expected["score"], 1e-5)
    close(fit.conf_int(method="profile").iloc[1], expected["profile_x"], 1e-6)
    close(fit.robust().bse, expected["hc0"], 1e-5)
    close(fit.robust(D.site).bse, expected["site"], 1e-5)


def test_poisson_within_the_zero_inflated():
    small = jc.fit(
        lambda p, d: poisson.logpmf(d["zeros"], jnp.exp(p["a"] + p["b"] * d["x"])),
        {"a": 0.0, "b": 0.0},
        D[["zeros", "x"]],
    )
    close(plain_zip(False).lr_test(small).pvalue, stats.chi2.sf(R["zip"]["against_poisson"], 1) / 2, 1e-5)
    with pytest.raises(ValueError, match="d has no effect"):
        plain_zip(True).lr_test(small)
