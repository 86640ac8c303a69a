"""Fits of data that are resident on a GPU, in float64, beside glmax. Run it where JAX has a GPU."""

import glmax
import jax
import jax.numpy as jnp
import numpy as np
from harness import Row, compare, record, seconds

import jaxcat as jc


def resident(n, p, batch=()):
    first, second, third = jax.random.split(jax.random.key(0), 3)
    mixing = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(p), range(p)))).T
    x = jax.jit(lambda: (jax.random.normal(first, (*batch, n, p)) @ mixing).at[..., 0].set(1.0))()
    return x, x @ jax.random.normal(second, (p,)) / p**0.5 + jax.random.logistic(third, (*batch, n))


def ours(loglik):
    def fit(x, y):
        solution = jc.mle(loglik, loglik.init((x, y)), (x, y))
        return jax.flatten_util.ravel_pytree(solution.estimate)[0], jnp.sqrt(jnp.diag(solution.cov))

    return fit


def theirs(x, y):
    fitted = glmax.fit(glmax.Binomial(), x, y, fitter=glmax.IRLSFitter(tol=1e-4))
    return fitted.result.params.beta, glmax.infer(fitted).se


def timed(function, *data):
    compiled = jax.jit(function)
    return lambda: np.asarray(jax.block_until_ready(compiled(*data))[0])


def alone(work, call):
    warm, first, estimate = seconds(call, 0.5)
    assert np.isfinite(estimate).all()
    return Row(work, warm, first)


def rows():
    logit = ours(jc.logliks.glm("binomial"))
    for n, p in [(10_000_000, 50), (1_000_000, 500)]:
        x, latent = resident(n, p)
        y, size = (latent > 0) * 1.0, f"{n:,} x {p}"
        yield alone(f"One read of X, {size}", timed(lambda x: (x.sum(),), x))
        yield compare(f"Logit by `mle`, {size}", timed(logit, x, y), {"glmax": timed(theirs, x, y)}, 2)
        yield alone(f"Logit by `glm`, {size}", lambda: jc.glm(y, x).bse.to_numpy())  # noqa: B023
    x, latent = resident(10_000_000, 20)
    y = jnp.digitize(latent, jnp.array([-1.5, -0.5, 0.5, 1.5]))
    yield alone(
        "Multinomial by `mle`, 10,000,000 x 20, 5 classes", timed(ours(jc.logliks.multinomial(5)), x, y)
    )
    yield alone(
        "Cumulative logit by `mle`, 10,000,000 x 19, 5 classes",
        timed(ours(jc.logliks.ordinal(5)), x[:, 1:], y),
    )
    x, latent = resident(1000, 10, (10_000,))
    y = (latent > 0) * 1.0
    yield compare(
        "10,000 logit fits of 1,000 x 10",
        timed(jax.vmap(logit), x, y),
        {"glmax": timed(jax.vmap(theirs), x, y)},
        2,
    )
    x, y = np.asarray(x[0, :200, :5]), np.asarray(y[0, :200])
    yield alone("Logit by `glm` from NumPy, 200 x 5", lambda: jc.glm(y, x).bse.to_numpy())


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(jax.devices()[0].device_kind, jax.__version__)
    record("gpu", rows())
