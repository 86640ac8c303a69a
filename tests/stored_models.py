"""Data, importable functions and fits of every kind, for the tests of storing."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxcat as jc

SECRET, N = "confidential", 120
SHIFT = {"link": 0.0, "helper": 0.0}


def frame(seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, N))
    data = pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), N), "t": rng.uniform(1, 2, N)})
    data = data.assign(
        y=(rng.logistic(size=N) < x).astype(int),
        k=rng.poisson(np.exp(1 + x / 3) * rng.gamma(3, 1 / 3, N)) * (rng.random(N) < 0.75),
        s=rng.binomial(6, 1 / (1 + np.exp(-x))),
        amount=rng.gamma(4, np.exp(x / 4)),
        grade=pd.cut(x + rng.logistic(size=N), [-99, -1, 1, 99], labels=["low", "mid", "high"]),
        w=rng.integers(0, 3, N),
        site=[f"site {SECRET} {i % 12}" for i in range(N)],
        stratum=np.arange(N) % 2,
        day=pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(rng.integers(0, 300, N), "D"),
        name=[f"{SECRET} {i}" for i in range(N)],
    )
    return data.set_axis([f"row{i}" for i in range(N)]).assign(z=lambda d: d.z.mask(d.z > 2))


D, NEW = frame(), frame(1).head(7).assign(x=np.linspace(-1, 1, 7))
X = np.column_stack([np.ones(N), D.x])
ITEMS = pd.DataFrame({f"i{j}": D.x + np.random.default_rng(j).logistic(size=N) > j / 3 for j in range(4)})


def square(v):
    return v**2 + SHIFT["helper"] * v


def since(v):
    return v - v.min()


def cdf(eta):
    return 1 / (1 + jnp.exp(-eta * (1 + SHIFT["link"])))


def geometric(y, mu):
    return y * jnp.log(mu) - (y + 1) * jnp.log1p(mu)


def normal(eta, y):
    return -(((y - eta["mean"]) * jnp.exp(-eta["log_sd"])) ** 2) / 2 - eta["log_sd"]


def normal_mean(eta):
    return eta["mean"]


def quadratic(params):
    return jnp.sum(params**2)


def growth(params, data):
    return params["level"] * jnp.exp(params["rate"] * data["x"])


def counts(params, data):
    return data["k"] * jnp.log(growth(params, data)) - growth(params, data)


def moments(params, data):
    return [data["x"] - params, (data["x"] - params) ** 3]


INIT, KNOT = {"level": jc.positive(1.0), "rate": 0.0}, 0.25
NORMAL = jc.Regression(normal, mean=normal_mean)
TWO = {"mean": "amount ~ x", "log_sd": "~ g"}

FITS = {
    "transforms": lambda d: jc.glm(
        "y ~ ns(x, df=2) + scale(t) + C(g, Sum) + I(z > KNOT) + day.dt.month", d, weights="w"
    ),
    "dot": lambda d: jc.glm("y ~ . - name", d[["name", "x", "y", "g", "w"]], weights="w"),
    "helper": lambda d: jc.glm("k ~ square(x)", d, "poisson", offset="log(t)"),
    "trials": lambda d: jc.glm("s ~ x", d, trials=6, weights=jc.frequencies(d.t)).robust("site", "HC1"),
    "cbind": lambda d: jc.glm("cbind(s, k + 1) ~ x", d, "quasibinomial"),
    "zero": lambda d: jc.glm("k ~ x", d, jc.families.negative_binomial(3.0), zero="~ 1"),
    "hurdle": lambda d: jc.glm("k ~ x", d, "poisson", hurdle="~ g"),
    "theta": lambda d: jc.glm("k ~ x", d, "negative_binomial"),
    "dispersion": lambda d: jc.glm("amount ~ x", d, jc.families.gamma, "log", dispersion="~ g"),
    "survey": lambda d: jc.glm("y ~ x", d, sampling_weights="t").robust("site", strata="stratum"),
    "firth": lambda d: jc.glm("y ~ x + g", d, firth=True),
    "ridge": lambda d: jc.glm("y ~ x + g", d, penalty=jc.ridge({"g": 2.0})),
    "penalty": lambda d: jc.glm("y ~ x", d, link=jc.links.aranda_ordaz(0.5), penalty=quadratic),
    "link": lambda d: jc.glm("y ~ x", d, link=jc.Link(cdf=cdf)),
    "family": lambda d: jc.glm("k ~ x", d, jc.Family(geometric, support="counts")),
    "separated": lambda d: jc.glm("y ~ x + g + I(2 * x)", d.assign(y=d.y * (d.g != "b"))),
    "arrays": lambda d: jc.glm(d.k, d[["x", "t"]], "poisson", weights=d.w),
    "regression": lambda d: NORMAL.fit(TWO, d),
    "multinomial": lambda d: jc.multinomial("g ~ x", d, reference="b").robust(["site", "stratum"]),
    "count matrix": lambda d: jc.multinomial("y + s + k ~ x", d, weights="w").robust("site"),
    "ordinal": lambda d: jc.ordinal("grade ~ x", d, nominal="~ stratum", offset="t"),
    "loglinear": lambda d: jc.loglinear("w ~ g + y * stratum", d, sampling="multinomial"),
    "stepwise": lambda d: jc.loglinear_stepwise(
        d[["g", "y", "grade"]].value_counts().reset_index(), counts="count"
    ),
    "rasch": lambda d: jc.rasch(ITEMS.assign(name=d.name), items=list(ITEMS), weights=d.w),
    "loglik": lambda d: jc.fit(counts, INIT, d[["x", "k", "name"]], d.w, mean=growth, response="k"),
    "built-in loglik": lambda d: jc.fit(jc.logliks.glm("poisson"), np.zeros(2), (X, d.k.to_numpy())),
    "least squares": lambda d: jc.least_squares(growth, INIT, d[["x", "amount", "name"]], response="amount"),
    "moments": lambda d: jc.method_of_moments(moments, 0.0, d[["x", "name"]]),
    "components": lambda d: jc.principal_components(jc.glm("y ~ x + t + g", d), 3),
    "member": lambda d: jc.fit_many(["k", "s"], "x + g", d, "poisson")["s"],
}
NEW_ROWS = {
    "rasch": ITEMS.head(5),
    "arrays": NEW[["x", "t"]],
    "loglik": NEW[["x"]],
    "least squares": NEW[["x"]],
    "built-in loglik": None,
    "moments": None,
}
