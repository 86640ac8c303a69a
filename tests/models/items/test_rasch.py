"""The three estimators, persons and fit statistics, against R."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import VALUES, close, load, numbers, read, same_test
from scipy import special

import jaxcat as jc
from jaxcat.models.rasch import conditional_loglik, joint_loglik, marginal_loglik
from jaxcat.runtime.precision import float64

R, REFERENCE = load("rasch.json"), VALUES["rasch"]
SETS = {name: read(f"rasch_{name}").filter(like="item") for name in ("complete", "missing")}
COMPLETE, MISSING, GROUP = SETS["complete"], SETS["missing"], read("rasch_complete")["group"]


@pytest.fixture(scope="module")
def fit():
    return jc.rasch(COMPLETE)


@pytest.mark.parametrize("name", SETS)
def test_conditional(name):
    fit, expected = jc.rasch(SETS[name]), REFERENCE[name]
    close(fit.params, expected["cml"]["difficulty"], 1e-9)
    close(fit.bse, expected["cml"]["se"], 1e-9)
    close([fit.llf, fit.aic], [expected["cml"]["loglik"], 14 - 2 * expected["cml"]["loglik"]], 1e-10)
    same_test(fit.andersen_test(GROUP), expected["andersen_by_group"])
    persons = fit.score_table() if name == "complete" else fit.abilities()
    close(persons["ability"], expected["person_ml"]["ability"], 1e-8)
    close(persons["se"], expected["person_ml"]["se"], 1e-8)


@pytest.mark.parametrize("name", SETS)
def test_marginal(name):
    fit, expected = jc.rasch(SETS[name], "mml"), REFERENCE[name]["mml"]
    assert fit.names == list(expected["coef"])
    close(fit.params, expected["coef"], 1e-8)
    close(fit.bse, expected["se_observed"], 1e-8)
    close([fit.llf, fit.aic], [expected["loglik"], expected["aic"]], 1e-10)


def test_marginal_probit_matches_glmer():
    fit = jc.rasch(MISSING, "mml", link="probit")
    close(fit.params, R["mml_probit"]["coef"], atol=1e-5)
    close(fit.bse[:8], R["mml_probit"]["se"], 1e-3)
    close(fit.llf, R["mml_probit"]["loglik"], 1e-9)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_joint_matches_a_glm_with_person_effects(link):
    fit, expected = jc.rasch(MISSING, "jml", link=link), R["jml"][link]
    close(fit.params, expected["difficulty"], atol=1e-6)
    close(fit.llf, expected["loglik"], 1e-10)
    if link == "logit":
        close(fit.bse, expected["se"], 1e-6)


def test_hypotheses_profiles_and_robust_errors(fit):
    close(fit.lr_test("item_3 = item_4").statistic, R["equal_3_4"]["lr"])
    close(fit.score_test("item_3 = item_4").statistic, R["equal_3_4"]["score"], 1e-6)
    close(fit.conf_int(method="profile", params="item_1").iloc[0], R["profile_1"])
    close(fit.robust().bse, R["robust_se"])
    close(fit.cov_params("expected"), fit.cov_params().to_numpy())


def test_the_sum_to_zero_is_no_hypothesis(fit):
    # Under equal difficulties every pattern with a given raw score is as likely as any other.
    null = -np.log(special.comb(8, COMPLETE.sum(axis=1))).sum()
    test = fit.lr_test((np.eye(8), 0.0))
    close([test.statistic, test.df], [2 * (REFERENCE["complete"]["cml"]["loglik"] - null), 7])
    for values in (0.0, 1.0):
        with pytest.raises(ValueError, match="sum to zero"):
            fit.wald_test((np.ones(8), values))


def test_a_fixed_sigma_is_a_nested_model():
    free, fixed = jc.rasch(MISSING, "mml"), jc.rasch(MISSING, "mml", sigma=1.0)
    assert fixed.names == free.items
    close(free.lr_test("sigma = 1").statistic, 2 * (REFERENCE["missing"]["mml"]["loglik"] - fixed.llf), 1e-6)
    assert free.lr_test(fixed).df == 1


@pytest.mark.parametrize("kind", ["nonparametric", "parametric"])
@pytest.mark.parametrize("method", ["cml", "mml"])
def test_bootstrap_errors_are_near_the_asymptotic_ones(method, kind):
    expected = REFERENCE["complete"][method]["se" if method == "cml" else "se_observed"]
    close(jc.bootstrap(jc.rasch(COMPLETE, method), 100, kind, seed=0).bse, expected, 0.25)


def test_conditional_draws_keep_scores_and_gaps():
    with float64():
        drawn = jc.rasch(MISSING)._draw(np.random.default_rng(0)).rows[0]
    assert ((drawn == 1).sum(axis=1) == MISSING.sum(axis=1)).all()
    assert ((drawn < 0) == MISSING.isna()).all(axis=None)
    assert ((drawn == 1) != (MISSING == 1)).any(axis=None)


def test_specific_objectivity(fit):
    same_test(fit.andersen_test(), REFERENCE["complete"]["andersen_by_score"])
    table = fit.item_wald_tests(GROUP)
    close(table["z"], R["wald_z"], atol=1e-5)
    close(table["pvalue"], 2 * special.ndtr(-np.abs(R["wald_z"])), 1e-4)
    assert fit.andersen_test(np.arange(300) % 3).df == 14


def test_warm_and_eap(fit):
    close(fit.score_table("warm")["ability"], R["warm"], atol=1e-6)
    close(fit.score_table("eap")["ability"], R["eap"]["mean"], atol=1e-6)
    close(fit.score_table("eap")["se"], R["eap"]["sd"], atol=1e-6)
    new = fit.abilities("warm", COMPLETE.iloc[[5, 2], ::-1])
    assert list(new.index) == [5, 2]
    close(new["ability"], np.take(R["warm"], COMPLETE.iloc[[5, 2]].sum(axis=1)), atol=1e-6)


def test_item_and_person_fit_match_erm(fit):
    for name, expected in R["item_fit"].items():
        close(fit.item_fit()[name], expected, atol=1e-3)
    for name, expected in R["person_fit"].items():
        close(fit.person_fit()[name].dropna()[:10], expected, atol=1e-3)
    close(fit.reliability(), R["reliability"], 1e-3)


def test_curves_information_and_residuals(fit):
    expected = REFERENCE["complete"]
    difficulty, ability = numbers(expected["cml"]["difficulty"]), numbers(expected["person_ml"]["ability"])
    close(fit.test_information(ability[1:-1]), numbers(expected["person_ml"]["se"])[1:-1] ** -2)
    chances = special.expit(ability[COMPLETE.sum(axis=1), None] - difficulty)
    close(fit.predict(), chances)
    close(fit.residuals(), COMPLETE.to_numpy() - chances)
    close((fit.residuals("pearson") ** 2).sum() / fit.item_fit()["responses"], R["item_fit"]["outfit"], 1e-3)
    items, persons = fit.multiplicative()
    odds = np.outer(persons["ability"][:5], items["easiness"])
    close(odds / (1 + odds), chances[:5])


@pytest.mark.parametrize("method", ["cml", "mml", "jml"])
def test_weights_equal_expanded_rows(method):
    counts = np.arange(300) % 3
    weighted = jc.rasch(MISSING.assign(n=counts), method, weights="n")
    expanded = jc.rasch(MISSING.loc[MISSING.index.repeat(counts)], method)
    for result in (
        lambda fit: np.r_[fit.params, fit.bse, fit.bic, fit.df_resid, fit.reliability("eap")],
        lambda fit: np.r_[fit.item_fit().to_numpy().ravel(), fit.andersen_test().statistic],
    ):
        close(result(weighted), result(expanded))
    assert weighted.robust(GROUP.index // 10).bse.notna().all()


def test_a_fit_survives_pickle():
    fit = pickle.loads(pickle.dumps(jc.rasch(COMPLETE, "mml")))
    close(fit.params, REFERENCE["complete"]["mml"]["coef"])
    assert fit.lr_test("sigma = 1").pvalue < 1 and "mean ability is zero" in str(fit.summary())


def test_public_logliks_work_with_mle():
    expected, data = REFERENCE["missing"], MISSING.to_numpy()
    with jax.enable_x64(True):
        conditional = jc.mle(conditional_loglik, jnp.zeros(7), data)
        *difficulty, sigma = numbers(expected["mml"]["coef"])
        marginal = jax.jit(marginal_loglik)({"difficulty": np.array(difficulty), "sigma": sigma}, data).sum()
        joint = jax.jit(joint_loglik)({"difficulty": jnp.array(R["jml"]["logit"]["difficulty"])}, data).sum()
    close(conditional.estimate, numbers(expected["cml"]["difficulty"])[:7])
    close(np.sqrt(np.diag(conditional.cov)), numbers(expected["cml"]["se"])[:7])
    close(marginal, expected["mml"]["loglik"], 1e-10)
    close(joint, R["jml"]["logit"]["loglik"], 1e-10)
    close(
        jax.jit(conditional_loglik)(numbers(expected["cml"]["difficulty"]), data).sum(),
        expected["cml"]["loglik"],
        1e-5,
    )
