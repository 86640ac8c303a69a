"""Formulas, plain logliks, new shapes and a fresh process."""

import warnings

import glum
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import Row, compare, record, run_python, seconds
from problems import design, regression, response
from statsmodels.base.model import GenericLikelihoodModel

import jaxcat as jc


def frame(n, numeric, levels=()):
    rng = np.random.default_rng(2)
    x, beta = design(n, numeric + 1)
    data, eta = pd.DataFrame({f"x{j}": x[:, j] for j in range(1, numeric + 1)}), x @ beta
    for j, size in enumerate(levels):
        codes = rng.integers(0, size, n)
        data[f"g{j}"] = pd.Categorical.from_codes(codes, [f"l{k:04}" for k in range(size)])
        eta = eta + rng.normal(0, 0.3, size)[codes]
    return "y ~ " + " + ".join(data.columns), data.assign(y=response("logit", eta))


def with_errors(fit):
    return fit.params if fit.bse.notna().all() else None


def by_statsmodels(formula, data):
    return with_errors(smf.glm(formula, data, family=sm.families.Binomial()).fit())


def by_glum(formula, data):
    model = glum.GeneralizedLinearRegressor(
        family="binomial", formula=formula, drop_first=True, gradient_tol=1e-9
    )
    return np.append(model.fit(data).intercept_, model.coef_)


def formulas():
    for n, p in [(200, 5), (10_000, 20)]:
        call = frame(n, p - 1)
        peer = {"statsmodels": lambda call=call: by_statsmodels(*call)}
        yield compare(f"Logit by formula, {n:,} x {p}", lambda call=call: with_errors(jc.glm(*call)), peer, 2)
    for label, numeric, levels, target in [
        ("5 numeric columns and factors of 10, 50 and 1,000 levels", 5, (10, 50, 1000), 3),
        ("factors of 5, 10, 20 and 50 levels", 0, (5, 10, 20, 50), 10),
        ("factors of 10, 50 and 1,000 levels", 0, (10, 50, 1000), 10),
    ]:
        call = frame(1_000_000, numeric, levels)
        peer = {"glum": lambda call=call: by_glum(*call)}
        yield compare(
            f"Formula, 1,000,000 rows, {label}", lambda call=call: with_errors(jc.glm(*call)), peer, target
        )


def new_shapes():
    """Timed once each, since a repeat would be no new shape."""
    _, data = frame(3000, 20)
    calls = [("y ~ " + " + ".join(data.columns[:k]), data.iloc[k : 1000 + 97 * k]) for k in range(1, 21)]
    times = {}
    for name, fit in {
        "jaxcat": lambda *call: with_errors(jc.glm(*call)),
        "statsmodels": by_statsmodels,
    }.items():
        fit("y ~ x20", data)
        times[name] = seconds(lambda fit=fit: [fit(*call) for call in calls], most=1)[0]
    return Row(
        "20 formulas of different widths on different rows", times.pop("jaxcat"), None, times, target=1
    )


def fresh_process():
    data = "import numpy as np, pandas as pd; r = np.random.default_rng(0); "
    data += "d = pd.DataFrame({'x': r.normal(size=200), 'g': r.choice(list('abc'), 200), "
    data += "'y': r.integers(0, 2, 200)}); "
    programs = {
        "jaxcat": "import jaxcat as jc; print(jc.glm('y ~ x + g', d).summary())",
        "statsmodels": "import statsmodels.api as sm, statsmodels.formula.api as smf; "
        "print(smf.glm('y ~ x + g', d, family=sm.families.Binomial()).fit().summary())",
    }
    times = {
        name: float(np.median([run_python(data + code)[1] for _ in range(5)]))
        for name, code in programs.items()
    }
    floor = np.median([run_python(data + "import jax, scipy.linalg, formulaic")[1] for _ in range(3)])
    note = f"A process that only imports pandas, JAX, SciPy and formulaic takes {floor:.2f} s."
    work = "Fresh process: import, one formula fit, summary"
    return Row(work, times.pop("jaxcat"), None, times, target=1 / 1.2, note=note)


def loglik(beta, data):
    eta = data[0] @ beta
    return data[1] * eta - jax.nn.softplus(eta)


@jax.jit
def hessian_newton(x, y):
    def total(beta):
        return loglik(beta, (x, y)).sum()

    def step(state):
        hessian = jax.hessian(total)(state[0])
        change = jnp.linalg.solve(hessian, jax.grad(total)(state[0]))
        return state[0] - change, jnp.abs(change).max(), hessian

    start = jnp.zeros(x.shape[1]), jnp.inf, jnp.eye(x.shape[1])
    return jax.lax.while_loop(lambda state: state[1] > 1e-6, step, start)[0]


class Generic(GenericLikelihoodModel):
    def loglikeobs(self, beta):
        eta = self.exog @ beta
        return self.endog * eta - np.logaddexp(0, eta)


def plain():
    for n, p in [(200, 5), (10_000, 20), (1_000_000, 20)]:
        x, y = regression("logit", n, p)

        def ours(x=x, y=y):
            return with_errors(jc.fit(loglik, np.zeros(x.shape[1]), (x, y)))

        def generic(x=x, y=y):
            return Generic(y, x).fit(np.zeros(x.shape[1]), method="bfgs", gtol=1e-7, disp=False).params

        def fast(x=x, y=y):
            return with_errors(jc.Regression(lambda eta, y: y * eta - jax.nn.softplus(eta)).fit(y, x))

        large, size = n == 1_000_000, f"{n:,} x {p}"
        row = compare(
            f"A plain loglik by `fit`, {size}",
            ours,
            {"statsmodels generic": generic},
            20 if large else 1,
            tolerance=1e-5,
        )
        yield row
        yield Row(f"The same by `Regression`, {size}", *seconds(fast)[:2], row.peers, target=row.target)
    peer = {"jitted Newton on jax.hessian": lambda: np.asarray(hessian_newton(x, y))}
    yield compare(f"A plain loglik by `fit`, {size}", ours, peer, 2)


def rows():
    yield from formulas()
    yield new_shapes()
    yield fresh_process()
    with jax.enable_x64(True):
        yield from plain()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record("interfaces", rows())
