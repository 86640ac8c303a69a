"""A fit and the process around it: BLAS, thread limits, forks, and the caller's JAX settings."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import jaxcat as jc
from jaxcat.runtime.chunks import map_chunks
from jaxcat.runtime.precision import float64


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_is_restored_by_another_thread_than_the_one_that_limited_it():
    before, first, second = blas_threads(), float64(), float64()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert blas_threads() <= {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(1):  # the user is still in charge
            assert blas_threads() <= {1}


def test_the_users_thread_limit_is_kept_and_changes_no_digit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 3))
    y = rng.poisson(np.exp(X[:, 0] / 4))
    free = jc.glm(y, X, "poisson")
    with threadpool_limits(1):
        with float64():
            assert set(map_chunks(lambda _: threading.get_ident(), range(20))) == {threading.get_ident()}
        assert jc.glm(y, X, "poisson").params.equals(free.params)
        assert blas_threads() <= {1}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_answers_or_says_why_not():
    program = """
import multiprocessing, jax, numpy as np, jaxcat as jc
def loglik(m, y): return -(y - m) ** 2
def eager(y): return float(jc.fit(loglik, 0.0, y).estimate)
def traced(y): return float(jc.mle(loglik, 0.0, y).estimate)
def forked(job):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(job, (np.array([1.0, 3.0]),)).get(100)
        except RuntimeError as error:
            return "spawn" in str(error)
print(forked(eager))
jax.devices()
print(forked(eager), forked(traced))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["2.0", "True", "True"], done.stderr


def test_the_boundary_does_not_hide_the_caller():
    def twice(x):
        return 2 * x

    with pytest.warns(jc.AliasedWarning) as caught:
        fit = jc.glm("y ~ 0 + twice(x) + x", {"x": [1.0, 2.0, 3.0], "y": [4.0, 9.0, 11.0]}, "gaussian")
    assert_allclose(fit.params.iloc[0], 55 / 28)
    assert caught[0].filename == __file__


def squares(b, data):
    return -((data[1] - data[0] @ b) ** 2) / 2


@pytest.mark.parametrize(
    "function",
    [
        lambda *args: jc.mle(*args).estimate,
        jc.score,
        lambda *args: jc.score(*args, per_observation=True),
        jc.information,
        jc.score_statistic,
    ],
)
def test_a_users_products_keep_full_precision(function):
    def total(X, y):
        return function(squares, jnp.zeros(3), (X, y)).sum()

    text = jax.jit(jax.value_and_grad(total)).lower(jnp.ones((50, 3)), jnp.ones(50)).as_text()
    assert "precision = [HIGHEST" in text
    assert "precision = [DEFAULT" not in text


# The tests run under strict promotion. Derivative rules are traced after jaxcat's own call has returned.
def test_strict_promotion_around_a_derivative_of_a_fit():
    def log_mean(y):
        return jc.mle(jc.logliks.glm("poisson"), jnp.zeros(1), (np.ones((4, 1)), y)).estimate[0]

    assert_allclose(jax.jit(jax.grad(log_mean))(jnp.array([1.0, 2.0, 3.0, 4.0])), np.full(4, 0.1), 1e-5)


RNG = np.random.default_rng(0)
X, CODES = RNG.normal(size=(12, 2)).astype("float32"), np.arange(12) % 3
LOGLIKS = {
    "negative binomial": (jc.logliks.glm("negative_binomial"), (X, CODES)),
    "link family": (jc.logliks.glm("binomial", "aranda_ordaz"), (X, CODES > 0)),
    "multinomial": (jc.logliks.multinomial(3), (X, CODES)),
    "ordinal": (jc.logliks.ordinal(3, "probit"), (X, CODES)),
    "conditional Rasch": (jc.logliks.rasch("cml"), np.eye(3, dtype="float32")[CODES]),
    "joint Rasch": (jc.logliks.rasch("jml"), np.eye(3, dtype="float32")[CODES]),
    "marginal Rasch": (jc.logliks.rasch("mml"), np.eye(3, dtype="float32")[CODES]),
}


@pytest.mark.parametrize("name", LOGLIKS)
def test_strict_promotion_around_the_derivatives_of_a_loglik(name):
    loglik, data = LOGLIKS[name]
    params = jax.tree.map(
        lambda x: jnp.asarray(getattr(x, "value", x)),
        loglik.init(data),
        is_leaf=lambda x: hasattr(x, "value"),
    )
    hessian = jax.eval_shape(jax.hessian(lambda params: loglik(params, data).sum()), params)
    assert {leaf.dtype for leaf in jax.tree.leaves(hessian)} == {np.dtype("float32")}
