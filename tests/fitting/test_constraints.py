"""Joint constraints against closed forms, and `jc.unconstrain` against autodiff."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import stats

import jaxcat as jc

RNG = np.random.default_rng(0)
COUNTS = np.array([10, 20, 40, 30])
N, SHARES = COUNTS.sum(), COUNTS / COUNTS.sum()
TRUTH = np.array([[1.0, 0.5, -0.3], [0.5, 1.0, 0.2], [-0.3, 0.2, 1.0]])
DATA = {"k": np.repeat(np.arange(4), COUNTS), "x": RNG.normal(size=(N, 3)) @ np.linalg.cholesky(TRUTH).T}
SCATTER = DATA["x"].T @ DATA["x"] / N
# The covariance of a normal sample's second moments, for all nine entries.
WISHART = (np.einsum("ik,jl->ijkl", SCATTER, SCATTER) + np.einsum("il,jk->ijkl", SCATTER, SCATTER)) / N
LOWER = np.tril_indices(3)
INIT = {"cov": jc.covariance(np.eye(3)), "p": jc.simplex(np.full(4, 0.25))}
quick_jit = lambda f: jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})  # noqa: E731


def normal(matrix, x):
    return -(jnp.linalg.slogdet(matrix)[1] + ((x @ jnp.linalg.inv(matrix)) * x).sum(axis=1)) / 2


def loglik(params, data):
    return normal(params["cov"], data["x"]) + jnp.log(params["p"])[data["k"]]


def test_a_fit_has_the_moments_and_the_shares_with_their_errors(tmp_path):
    fit = jc.fit(loglik, INIT, DATA)
    assert fit.names == [*(f"cov[{i},{j}]" for i, j in zip(*LOWER, strict=True)), "p[0]", "p[1]", "p[2]"]
    assert_allclose(fit.estimate["cov"], SCATTER, 1e-9)
    assert_allclose(fit.estimate["p"], SHARES, 1e-9)
    errors = np.sqrt(SHARES * (1 - SHARES) / N)
    assert_allclose(fit.bse, [*np.sqrt(WISHART[LOWER * 2]), *errors[:3]], 1e-7)
    assert fit.n_params == 9
    assert_allclose(fit.delta(lambda params: params["p"])["se"], errors, 1e-7)

    r = SCATTER[1, 0] / np.sqrt(SCATTER[0, 0] * SCATTER[1, 1])
    assert fit.lr_test("cov[1,0] = 0").statistic == pytest.approx(-N * np.log(1 - r**2))
    assert fit.lr_test("p[0] = p[1]").statistic == pytest.approx(20 * np.log(10 / 15) + 40 * np.log(20 / 15))
    ends = fit.conf_int(method="profile", params="p[1]").to_numpy()[0]
    deviances = 2 * (stats.binom.logpmf(20, N, 0.2) - stats.binom.logpmf(20, N, ends))
    assert_allclose(deviances, stats.chi2.ppf(0.95, 1), 1e-5)

    fit.save(tmp_path / "fit", data=False)
    for stored in (pickle.loads(pickle.dumps(fit)), jc.load(tmp_path / "fit")):
        assert_allclose(stored.estimate["p"], SHARES, 1e-9)
        assert_allclose(stored.estimate["cov"], SCATTER, 1e-9)
        assert_allclose(stored.bse, fit.bse, 1e-7)


def test_a_weight_that_vanishes_is_on_the_boundary():
    with pytest.warns(jc.BoundaryWarning, match=r"p\[1\] = 0"):
        fit = jc.fit(loglik, INIT, DATA | {"k": np.where(DATA["k"] == 1, 0, DATA["k"])})
    assert_allclose(fit.estimate["p"], [0.3, 0, 0.4, 0.3], atol=1e-8)
    assert_allclose(fit.bse[["p[0]", "p[2]"]], np.sqrt(np.array([0.21, 0.24]) / N), 1e-6)


def test_a_solution_has_the_covariance_of_all_entries():
    def scaled(params, data):
        return normal(params["cor"] * jnp.outer(params["sd"], params["sd"]), data["x"]) + loglik(params, data)

    init = INIT | {"cor": jc.correlation(np.eye(3)), "sd": jc.positive(jc.ordered([1.0, 1.5, 2.0]))}
    scales = np.array([1.0, 2.0, 4.0])
    with jax.enable_x64(True):
        solution = quick_jit(lambda data: jc.mle(scaled, init, data))(DATA | {"x": DATA["x"] * scales})
    estimate, cov = jax.device_get((solution.estimate, solution.cov))
    sd = np.sqrt(SCATTER.diagonal())
    r, products = SCATTER / np.outer(sd, sd), np.outer(scales, scales).ravel()
    assert_allclose(estimate["cor"], r, 1e-8)
    assert_allclose(estimate["sd"], sd * scales, 1e-8)
    assert_allclose(cov.diagonal()[:9], (1 - r.ravel() ** 2) ** 2 / N, 1e-7, 1e-12)
    assert_allclose(cov[9:18, 9:18], WISHART.reshape(9, 9) * np.outer(products, products), 1e-7)
    assert_allclose(cov[18:22, 18:22], (np.diag(SHARES) - np.outer(SHARES, SHARES)) / N, 1e-7)
    assert_allclose(cov.diagonal()[22:], (sd * scales) ** 2 / (2 * N), 1e-7)


def test_unconstrain_leads_back_and_has_the_jacobian_of_autodiff():
    values = {
        "cor": TRUTH,
        "cov": np.stack([SCATTER, 2 * TRUTH]),
        "cuts": np.array([0.5, 1.0, 3.0]),
        "free": np.ones(2),
        "p": np.stack([SHARES, SHARES[::-1]]),
        "rho": 0.3,
    }
    constraints = {
        "cor": jc.correlation,
        "cov": jc.covariance,
        "cuts": lambda v: jc.ordered(jc.positive(v)),
        "free": lambda v: v,
        "p": jc.simplex,
        "rho": lambda v: jc.interval(v, -1, 2),
    }

    def coordinates(params):
        picked = {"cor": params["cor"][np.tril_indices(3, -1)], "cov": params["cov"][:, *LOWER]}
        return ravel_pytree(params | picked | {"p": params["p"][:, :-1]})[0]

    @quick_jit
    def program(free):
        flat, unravel = ravel_pytree(free)
        jacobian = jax.jacfwd(lambda z: coordinates(constrain(unravel(z))))(flat)
        return constrain(free), constrain.log_jacobian(free), jacobian

    with jax.enable_x64(True):
        free, constrain = jc.unconstrain({name: constraints[name](v) for name, v in values.items()})
        params, log_jacobian, jacobian = jax.device_get(program(free))
        with pytest.raises(ValueError, match="vmap for a batch"):
            constrain(jax.tree.map(lambda x: np.stack([x, x]), free))
    assert (free["cor"].shape, free["cov"].shape, free["p"].shape) == ((3,), (2, 6), (2, 3))
    for name, value in values.items():
        assert_allclose(params[name], value, 1e-12)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-10)


@pytest.mark.parametrize(
    ("constraint", "value", "message"),
    [
        (jc.simplex, [0.5, 0.6], "sum to one"),
        (jc.simplex, [0.0, 1.0], "positive entries"),
        (jc.simplex, 1.0, "sum to one"),
        (jc.covariance, [[1, 2], [2, 1]], "positive definite"),
        (jc.covariance, [[1, 0], [0.5, 1]], "symmetric"),
        (jc.covariance, np.ones((2, 3)), "symmetric"),
        (jc.correlation, 2 * np.eye(2), "diagonal of ones"),
        (jc.positive, jc.ordered([-1, 1]), "strictly between"),
        (jc.positive, jc.simplex([0.5, 0.5]), "combined only"),
        (jc.ordered, jc.interval([0.1, 0.5], 0, 1), "cumulative sums"),
    ],
)
def test_a_start_outside_the_constraint_is_refused(constraint, value, message):
    with pytest.raises(ValueError, match=message):
        constraint(value)
