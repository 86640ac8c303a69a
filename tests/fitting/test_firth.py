"""Firth's penalty against brglm2, the penalised likelihood written out in R, and closed forms."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import VALUES, caesarean_groups, close, load
from scipy.special import expit

import jaxcat as jc
from jaxcat.runtime.chunks import float64
from jaxcat.solve.estimation import estimate
from jaxcat.solve.firth import with_firth

R = load("firth.json")
DATA = pd.DataFrame(R["data"])
MAIN = "yes ~ not_planned + risk_factor + antibiotics"


def same(fit, expected):
    close(fit.params.dropna(), expected["coef"], 1e-6)
    close(fit.bse.dropna(), expected["se"], 1e-6)


@pytest.mark.parametrize(
    ("key", "extra"),
    [
        ("logit", ""),
        ("interaction_x1_x2", " + not_planned:risk_factor"),
        ("interaction_x1_x3", " + not_planned:antibiotics"),
        ("interaction_x2_x3", " + risk_factor:antibiotics"),
    ],
)
def test_caesarean(key, extra):
    fit = jc.glm(MAIN + extra, caesarean_groups(), trials="n", firth=True)
    same(fit, VALUES["caesarean"][key]["firth"])
    close(fit.deviance, VALUES["caesarean"][key]["firth"]["deviance"], 1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_links_with_and_without_complete_separation(link):
    same(jc.glm("y ~ x + z", DATA, link=link, firth=True), R[link])
    same(jc.glm("split ~ x + z", DATA, link=link, firth=True), R[f"split_{link}"])


def test_poisson_with_an_offset_and_a_group_of_zeros():
    same(jc.glm("count ~ x + g", DATA, "poisson", offset=np.log(DATA.t), firth=True), R["poisson"])


def test_penalised_likelihood_ratio_and_profile():
    fit = pickle.loads(pickle.dumps(jc.glm("split ~ x + z", DATA, firth=True)))
    close(fit.lr_test("x = 0").statistic, R["split_lr"], 1e-6)
    close(fit.conf_int(method="profile").loc["x"], R["split_profile"], 1e-6)
    close(fit.cov_params(information="observed").to_numpy().diagonal() ** 0.5, R["split_logit"]["se"], 1e-6)


def test_aliased_column():
    with pytest.warns(jc.AliasedWarning):
        same(jc.glm("split ~ x + z + I(x - z)", DATA, firth=True), R["split_logit"])


def test_timestamp():
    fit = jc.glm("split ~ t + z", DATA.assign(t=1.7e9 + 1000 * DATA.x), firth=True)
    close(fit.params[1:] * [1000, 1], R["split_logit"]["coef"][1:], 1e-6)
    close(fit.bse[1:] * [1000, 1], R["split_logit"]["se"][1:], 1e-6)


def test_weights_are_expanded_rows():
    expanded = jc.glm("split ~ x + z", DATA.loc[DATA.index.repeat(DATA.w)], firth=True)
    same(
        jc.glm("split ~ x + z", DATA, weights="w", firth=True), {"coef": expanded.params, "se": expanded.bse}
    )


@pytest.mark.parametrize(("n", "p", "signal"), [(5000, 8, 0.3), (300, 60, 1.0), (2000, 15, 1e3)])
def test_the_modified_score_is_zero(n, p, signal):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, p))
    y = 1.0 * (x @ rng.normal(size=p) * signal + rng.logistic(size=n) > 0)
    fit = jc.glm(y, x, firth=True)
    mu = expit(x @ fit.params.to_numpy())
    leverage = (np.linalg.qr(x * np.sqrt(mu * (1 - mu))[:, None])[0] ** 2).sum(axis=1)
    score = x.T @ (y - mu + leverage * (0.5 - mu))
    assert score @ fit.cov_params() @ score < 1e-12


def test_saturated_multinomial_adds_a_half_to_each_count():
    table = pd.DataFrame({"g": list("aaabbb"), "y": list("uvwuvw"), "n": [4, 0, 3, 2, 5, 1]})
    fit = jc.multinomial("y ~ g", table, weights="n", firth=True)
    close(
        fit.predict(pd.DataFrame({"g": ["a", "b"]})),
        [np.array([4.5, 0.5, 3.5]) / 8.5, np.array([2.5, 5.5, 1.5]) / 9.5],
    )


def test_separated_cumulative_model():
    close(jc.ordinal("level ~ x", DATA, firth=True).params[["1|2", "2|3", "x"]], R["cumulative"], 1e-5)


def test_a_users_loglik():
    """The Jeffreys prior of a probability is Beta(1/2, 1/2), whose posterior mode is (y - 1/2) / (n - 1)."""
    y = np.array([1.0, 1, 1, 0, 0, 0, 0, 0, 0, 0])
    plain = jc.fit(
        lambda p, y: y * jnp.log(p) + (1 - y) * jnp.log1p(-p), jc.interval(0.5, 0, 1), y, support=[0, 1]
    )
    with float64():
        optimum = estimate(with_firth(plain._problem))
    close(optimum.theta, [2.5 / 9])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "quasipoisson"}, "without a dispersion"),
        ({"family": "negative_binomial"}, "theta"),
        ({"family": "poisson", "penalty": jc.ridge(1)}, "not both"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        jc.glm("count ~ x", DATA, firth=True, **options)
