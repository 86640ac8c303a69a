"""A jitted `jc.mle` with its standard errors beside glmax, and a gradient through the fit beside the fit."""

import glmax
import jax
import jax.numpy as jnp
import numpy as np
from harness import compare, record, seconds

import jaxcat as jc

LOGIT = jc.logliks.glm("binomial")


def data(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p))
    x[:, 0] = 1
    return jnp.asarray(x), jnp.asarray(x @ rng.normal(0, p**-0.5, p) > rng.logistic(size=n), float)


def plain(beta, data):
    eta = data[0] @ beta
    return data[1] * eta - jax.nn.softplus(eta)


def ours(x, y, loglik=LOGIT):
    solution = jc.mle(loglik, jnp.zeros(x.shape[1]), (x, y))
    return jnp.stack([solution.estimate, jnp.sqrt(solution.cov.diagonal())])


def theirs(x, y):
    fitted = glmax.fit(glmax.Binomial(), x, y, fitter=glmax.IRLSFitter(tol=1e-4))
    return jnp.stack([fitted.result.params.beta, glmax.infer(fitted).se])


def gradient(x, y):
    """Of the squared length of the estimate, with respect to every row's weight."""

    def length(weights):
        return jnp.sum(jc.mle(LOGIT, jnp.zeros(x.shape[1]), (x, y), weights).estimate ** 2)

    return jax.grad(length)(jnp.ones(len(y)))


def timed(function, *arrays):
    compiled = jax.jit(function)
    return lambda: np.asarray(compiled(*arrays))


def rows():
    for n, p, target in ((200, 5, None), (10_000, 10, None), (1_000_000, 50, 2)):
        x, y = data(n, p)
        peers = {"glmax": timed(theirs, x, y)}
        row = compare(f"Jitted logit fit, {n:,} x {p}", timed(ours, x, y), peers, target, tolerance=1e-4)
        through = seconds(timed(gradient, x, y))[0]
        row.note = (
            f"{row.note} With a gradient in all weights: {through / row.jaxcat:.2f} times the fit.".strip()
        )
        yield row
    known = {"glmax": (row.peers["glmax"], peers["glmax"]())}
    call = timed(lambda x, y: ours(x, y, plain), x, y)
    yield compare(f"Jitted fit of a plain logit loglik, {n:,} x {p}", call, known, tolerance=1e-4)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    record("traced", rows())
