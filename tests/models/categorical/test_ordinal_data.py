"""Hard data, and properties that all four models of categories share."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from reference import DATA as FILES
from reference import HARD_CASES, close, load
from scipy import special, stats

import jaxcat as jc

DATA = pd.DataFrame(load("categorical.json")["data"])
MODELS = {"multinomial": jc.multinomial} | {
    name: partial(jc.ordinal, model=name) for name in ("cumulative", "sequential", "adjacent")
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def same(a, b, rtol=1e-7):
    close(a.params.dropna(), b.params.dropna().to_numpy(), rtol, 1e-9)
    close(a.bse.dropna(), b.bse.dropna().to_numpy(), rtol)
    figures = ("llf", "bic", "nobs", "deviance", "pearson_chi2", "df_resid")
    close([getattr(a, k) for k in figures], [getattr(b, k) for k in figures], rtol)


def saturated(name, counts):
    frame = pd.DataFrame(counts, columns=list("abcd")).assign(g=list("uvw")[: len(counts)])
    return MODELS[name]("a + b + c + d ~ g", frame, **({} if name == "multinomial" else {"nominal": True}))


def test_empty_level():
    case = HARD_CASES["ordinal-empty-level"]
    right, frame = case["right_values"], pd.read_csv(FILES / "hard_cases" / case["csv"])
    with pytest.warns(jc.FitWarning, match="left out of the model: 3"):
        fit = jc.ordinal("y ~ x", frame, levels=case["model"]["levels"])
    assert fit.names == ["1|2", "2|4", "4|5", "x"]
    assert list(fit.predict().columns) == [1, 2, 4, 5]
    close(fit.params, [*right["thresholds"], right["coef"]["x"]])
    close(fit.bse, [*right["se_observed"]["thresholds"], right["se_observed"]["x"]])
    close(fit.llf, right["loglik"])


def test_text_needs_an_order():
    words = ["none", "some", "much", "all"]
    frame = DATA.assign(word=np.array(words)[DATA.y - 1])
    for unordered in (frame, frame.astype({"word": "category"})):
        with pytest.raises(ValueError, match="levels="):
            jc.ordinal("word ~ x", unordered)
    fit = jc.ordinal("word ~ x", frame, levels=words)
    assert fit.names[:2] == ["none|some", "some|much"]
    same(fit, jc.ordinal(DATA.y.to_numpy(), DATA[["x"]].to_numpy()))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"model": "stereotype"}, "no ordinal model"),
        ("y ~ x", {"model": "adjacent", "link": "probit"}, "logit link only"),
        ("y ~ x", {"link": "identity"}, "no distribution function"),
        ("y ~ x", {"levels": [1, 2, 3]}, "not among the levels"),
        ("y > 0 ~ x", {}, "at least two levels"),
        ("y + x ~ z", {}, "'x' has negative values"),
        ("y + w ~ z", {"levels": [1, 2, 3]}, "3 levels for the 2 columns"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jc.ordinal(formula, DATA, **options)


@every_model
def test_people_counts_and_a_matrix_agree(model):
    people = DATA.assign(x=DATA.x.round())
    cells = people.groupby(["x", "g", "y"]).size().rename("n").reset_index()
    wide = cells.pivot_table("n", ["x", "g"], "y", fill_value=0).add_prefix("y").reset_index()
    wide.loc[len(wide)] = [9.0, "unseen", 0, 0, 0, 0]
    formula = "~ center(x) + g"
    fits = [
        model("y" + formula, people),
        model("y" + formula, cells, weights="n"),
        model("y1 + y2 + y3 + y4" + formula, wide),
    ]
    for other in fits[1:]:
        same(other, fits[0])
        close(other.robust().bse, fits[0].robust().bse.to_numpy())
        close(other.robust(cluster="x").bse, fits[0].robust(cluster="x").bse.to_numpy())
        close(
            other.marginal_effects()[["estimate", "se"]],
            fits[0].marginal_effects()[["estimate", "se"]].to_numpy(),
            1e-6,
        )
        close(other.gof().to_frame(), fits[0].gof().to_frame().to_numpy(), 1e-6)
    close((fits[2].residuals("pearson") ** 2).sum().sum(), fits[0].pearson_chi2)
    close((fits[2].residuals("deviance") ** 2).sum(), fits[0].deviance)


@every_model
def test_order_units_zero_weights_and_missing_values(model):
    clean = model("y ~ x + g", DATA)
    junk = pd.DataFrame({"y": [9, 1], "x": [0.0, np.nan], "g": ["q", "a"], "keep": [0, 1]}, [-1, -2])
    messy = pd.concat([junk, DATA.assign(keep=1).sort_values("y")])
    fit = model("y ~ x + g", messy, weights="keep")
    same(fit, clean)
    assert fit.predict().index.equals(messy.index)
    assert fit.residuals().loc[[-1, -2]].isna().all(axis=None)
    stamped = model("y ~ x + g", DATA.assign(x=1.7e9 + 100 * DATA.x))
    slopes = [name for name in clean.names if name.endswith("x")]
    close(stamped.params[slopes] * 100, clean.params[slopes].to_numpy(), 1e-6)
    close(stamped.bse[slopes] * 100, clean.bse[slopes].to_numpy(), 1e-6)
    close(stamped.predict(interval=True), clean.predict(interval=True).to_numpy(), 1e-6)
    same(pickle.loads(pickle.dumps(fit)), clean)


@every_model
def test_aliased_column(model):
    with pytest.warns(jc.AliasedWarning, match="twice"):
        fit = model("y ~ x + twice + g", DATA.assign(twice=2 * DATA.x + 1))
    assert fit.params.filter(like="twice").isna().all()
    same(fit, model("y ~ x + g", DATA))


@every_model
def test_complete_separation(model):
    frame = {"y": np.repeat([1, 2, 3, 4], 4), "x": np.arange(16.0)}
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = model("y ~ x", frame)
    assert (fit.params.filter(like="x") == np.inf).all()
    assert fit.bse.isna().all()
    close([fit.llf, fit.deviance], [0, 0], atol=1e-10)
    close(fit.predict(), np.eye(4)[frame["y"] - 1], atol=1e-10)
    close(fit.null_test().statistic, 32 * np.log(4))


@every_model
def test_a_group_at_the_top_leaves_the_rest_at_their_limits(model):
    top = pd.DataFrame({"y": 4, "x": [-1.0, 0.0, 1.0], "g": "top"})
    with pytest.warns(jc.InfiniteEstimateWarning, match="top"):
        fit = model("y ~ x + g", pd.concat([DATA, top], ignore_index=True))
    rest = model("y ~ x + g", DATA)
    close(fit.params[rest.names], rest.params.to_numpy())
    close(fit.bse[rest.names], rest.bse.to_numpy())
    close(fit.predict(top), [[0, 0, 0, 1]] * 3, atol=1e-12)
    close(fit.gof().pearson.df, rest.gof().pearson.df)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "counts",
    [
        [[5, 6, 7, 3], [4, 0, 8, 2]],
        [[4, 0, 0, 8], [5, 6, 7, 3]],
        [[5, 6, 7, 3], [0, 0, 0, 8]],
        [[5, 6, 7, 3], [4, 0, 0, 8], [0, 0, 3, 2]],
    ],
)
def test_empty_cells_give_the_observed_shares(name, counts):
    with pytest.warns(jc.FitWarning):
        fit = saturated(name, counts)
    shares = counts / np.sum(counts, axis=1, keepdims=True)
    close(fit.predict(), shares, atol=1e-9)
    close(fit.llf, special.xlogy(counts, shares).sum(), 1e-9)


def test_touching_curves_withhold_wald_but_not_the_likelihood_ratio():
    counts = [[5, 6, 7, 3], [4, 0, 8, 2]]
    with pytest.warns(jc.BoundaryWarning, match="curves touch"):
        fit = saturated("cumulative", counts)
    assert fit.bse.isna().all()
    g2 = stats.chi2_contingency(counts, lambda_="log-likelihood").statistic
    close(fit.null_test().statistic, g2)
    frame = pd.DataFrame(counts, columns=list("abcd")).assign(g=["u", "v"])
    common = jc.ordinal("a + b + c + d ~ g", frame)
    close(common.proportional_odds_test().statistic, common.deviance)
    close(fit.lr_test(common).statistic, common.deviance)
    close(jc.anova(common, fit)["statistic"].iloc[-1], common.deviance)
    drawn = fit._draw(np.random.default_rng(0))
    assert drawn.data["guard"].any()
    close(drawn.weights.sum(), np.sum(counts))


def test_crossing_rows_are_nan_and_named():
    fit = jc.ordinal("expectation ~ log(age)", jc.datasets.job_expectations(), nominal=True, weights="count")
    new = pd.DataFrame({"age": [20, 90, np.nan]}, ["young", "old", "unknown"])
    for kind in ("response", "cumulative", "hazard", "class", "mean"):
        with pytest.warns(jc.FitWarning, match=r"cross in 1 of the rows.*rows old\."):
            found = pd.DataFrame(fit.predict(new, kind))
        assert found.isna().all(axis=1).tolist() == [False, True, True]


def test_crossing_within_the_data_is_reported_at_once():
    jobs = jc.datasets.job_expectations()
    jobs = jobs.iloc[[*range(len(jobs)), 2]].reset_index(drop=True)  # an immediate job
    jobs.loc[len(jobs) - 1, ["age", "count"]] = 400, 1
    with pytest.warns(jc.FitWarning, match=f"rows {len(jobs) - 1}"):
        fit = jc.ordinal("expectation ~ log(age)", jobs, nominal=True, weights="count")
    assert np.isnan(fit.gof().pvalue)


@every_model
def test_subsample_start_with_sorted_rows_and_a_rare_level(model):
    cells = pd.DataFrame({"x": np.repeat([0.0, 1, 2], 4), "y": np.tile([1, 2, 3, 4], 3)})
    cells["n"] = [9000, 1, 5000, 2000, 6000, 0, 6000, 4000, 2000, 1, 5000, 8000]
    same(model("y ~ x", cells.loc[cells.index.repeat(cells.n)]), model("y ~ x", cells, weights="n"), 1e-6)


@every_model
def test_draws_follow_the_fit(model):
    fit = model("y ~ x + g", DATA, weights="w")
    expected = DATA.w.to_numpy() @ fit.predict().to_numpy()
    simulated = fit.simulate(20, seed=0)
    assert simulated.index.equals(DATA.index.repeat(DATA.w))
    assert stats.chisquare(simulated.stack().value_counts(sort=False), 20 * expected).pvalue > 1e-3
    drawn = [fit._draw(np.random.default_rng(seed)) for seed in range(20)]
    totals = sum(np.bincount(d.data["y"], d.weights) for d in drawn)
    assert stats.chisquare(totals, 20 * expected).pvalue > 1e-3


def test_sparse_data_get_a_test_that_holds():
    rng, pvalues = np.random.default_rng(0), []
    x = rng.normal(size=(400, 2))
    for _ in range(100):
        gof = jc.ordinal(np.digitize(x @ [1, -0.5] + rng.logistic(size=400), [-1, 0, 1.5]), x).gof()
        pvalues.append(gof.pvalue)
    assert gof.sparse
    assert np.isnan([gof.deviance.pvalue, gof.pearson.pvalue]).all()
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    bent = np.digitize(2 * x[:, 0] + x[:, 0] ** 3 + 2 * np.abs(x[:, 0]) + rng.logistic(size=400), [-1, 0, 3])
    assert jc.ordinal(bent, x).gof().pvalue < 0.01


def test_full_cells_get_the_deviance_test():
    gof = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count").gof()
    assert not gof.sparse
    close(gof.pvalue, stats.chi2.sf(gof.statistic, 1))
    # With one degree of freedom left, the score test of the saturated model is Pearson's.
    close([gof.link.statistic, gof.link.df], [gof.pearson.statistic, 1], 1e-6)


def test_residuals_that_use_the_order():
    fit = jc.ordinal("y ~ x + z + g", DATA, scale="~ g")
    assert stats.kstest(fit.residuals("quantile", seed=1), "norm").pvalue > 0.05
    # In the cumulative logit model these residuals are the rows' scores for a shift of the predictor.
    close(jc.ordinal("y ~ x + g", DATA).residuals("sign") @ DATA.x, 0, atol=1e-8)
