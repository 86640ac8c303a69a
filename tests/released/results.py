"""The public results of one fit of each kind. Run it with a release installed to write `results.json`.

The values are that release's own output. They show that a result has changed, and not that it is right.
"""

import json
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from zoo import MODELS, quietly, sample

import jaxcat as jc

FILE = Path(__file__).with_suffix(".json")
FORMULA = "y ~ x + g"
EVERY_FIT = {
    "params": lambda fit: fit.params,
    "bse": lambda fit: fit.bse,
    "pvalues": lambda fit: fit.pvalues,
    "figures": lambda fit: [fit.llf, fit.aic, fit.bic, fit.nobs, fit.n_params, fit.df_resid, fit.dispersion],
    "robust": lambda fit: fit.robust().bse,
    "profile": lambda fit: fit.conf_int(method="profile", params=fit.names[1]),
}
REGRESSION = EVERY_FIT | {
    "null": lambda fit: [fit.llnull, fit.df_model, fit.null_test().pvalue],
    "drop1": lambda fit: fit.drop1()[["df", "statistic", "pvalue"]],
    "score_test": lambda fit: fit.score_test(np.eye(len(fit.names))[-1:]).pvalue,
    "predict": lambda fit: fit.predict(interval=True)[:3],
    "effects": lambda fit: fit.marginal_effects()[["estimate", "se"]],
    "residuals": lambda fit: fit.residuals()[:3],
}
NAMED = REGRESSION | {
    "deviances": lambda fit: [fit.deviance, fit.null_deviance, fit.llsat, fit.pearson_chi2],
    "pearson": lambda fit: fit.residuals("pearson")[:3],
    "deviance_residuals": lambda fit: fit.residuals("deviance")[:3],
    "gof": lambda fit: fit.gof().to_frame(),
}
GLM = NAMED | {
    "influence": lambda fit: [fit.leverage[:3], fit.cooks_distance[:3], fit.residuals("working")[:3]],
    "quantile": lambda fit: fit.residuals("quantile", seed=0)[:3],
    "simulate": lambda fit: fit.simulate(2, seed=0)[:6],
}


def regression(model, formula=FORMULA, **options):
    return lambda: MODELS[model](formula, sample(model), **options)


def location_scale(eta, y):
    return stats.norm.logpdf(y, eta["mean"], jnp.exp(eta["log_sd"]))


def truncated(y, mu):
    return stats.poisson.logpmf(y, mu) - jnp.log(-jnp.expm1(-mu))


def normal(params, y):
    return stats.norm.logpdf(y, params["mean"], params["sd"])


def rasch():
    rng = np.random.default_rng(0)
    return jc.rasch(1 * (rng.normal(size=(200, 1)) + rng.logistic(size=(200, 5)) > np.linspace(-1, 1, 5)))


CASES = {
    **{name: (regression(name), GLM) for name in ("probit", "poisson", "negative_binomial", "gamma")},
    **{name: (regression(name), NAMED) for name in ("multinomial", "cumulative", "sequential", "adjacent")},
    "weighted logit": (regression("logit", weights="w", offset="z / 4"), GLM),
    "scaled logit": (regression("logit", scale="~ z"), GLM),
    "firth": (regression("logit", firth=True), GLM),
    "quasipoisson": (partial(jc.glm, FORMULA, sample("poisson"), "quasipoisson"), NAMED),
    "gaussian": (partial(jc.glm, FORMULA, sample("gamma"), "gaussian", var_weights="z + 1"), GLM),
    "trials": (partial(jc.glm, FORMULA, sample("poisson"), trials="y + w + 1"), GLM),
    "nominal": (regression("cumulative", "y ~ g", nominal="~ x", scale="~ z"), NAMED),
    "own family": (partial(jc.glm, "I(y + 1) ~ x + g", sample("poisson"), jc.Family(truncated)), GLM),
    "own regression": (
        partial(
            jc.Regression(location_scale, mean=lambda eta: eta["mean"]).fit,
            {"mean": FORMULA, "log_sd": "~ z"},
            sample("gamma"),
        ),
        REGRESSION,
    ),
    "own loglik": (
        partial(jc.fit, normal, {"mean": 0.0, "sd": jc.positive(1.0)}, sample("gamma").y),
        EVERY_FIT,
    ),
    "loglinear": (
        partial(jc.loglinear, "count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty()),
        {name: GLM[name] for name in ("params", "bse", "figures", "deviances", "pearson", "influence")},
    ),
    "rasch": (rasch, EVERY_FIT | {"abilities": lambda fit: fit.score_table().select_dtypes("number")}),
}


def results(name):
    make, wanted = CASES[name]
    fit = quietly(make)
    found = {key: np.asarray(quietly(result, fit), float).ravel().tolist() for key, result in wanted.items()}
    return found | {"names": fit.names}


if __name__ == "__main__":
    FILE.write_text(json.dumps({name: results(name) for name in CASES}) + "\n")
