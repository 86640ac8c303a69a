"""Whether a function treats its rows independently is read from its trace, for many ways to write one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import jaxcat as jc
from jaxcat.runtime.freeze import freeze
from jaxcat.runtime.independence import is_row_wise
from jaxcat.runtime.precision import float64

TABLE = np.linspace(0.1, 1, 7)


@jax.custom_jvp
def doubled(x):
    return 2 * x


doubled.defjvp(lambda x, dx: (doubled(*x), 2 * dx[0]))


def on_host(x):
    return jax.pure_callback(np.sort, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="sequential")


def watched(x):
    jax.debug.callback(lambda x: None, x)
    return x


def root(x):
    return lax.while_loop(lambda r: jnp.abs(r * r - x) > 1e-9, lambda r: (r + x / r) / 2, x + 1)


# Each takes three parameters `b`, a matrix `X` of three columns, a vector `y`, and codes `k` below three.
INDEPENDENT = {
    "product": lambda b, X, y, k: y * (X @ b) - jnp.exp(X @ b),
    "transposed": lambda b, X, y, k: b @ X.T + jnp.einsum("ij,ij->i", X, X),
    "parameters by code": lambda b, X, y, k: b[k] * y + jnp.take(b, k) + jnp.asarray(TABLE)[k],
    "matrix by codes": lambda b, X, y, k: (jnp.outer(b, b)[k] * X).sum(1) + jnp.outer(b, b)[k, k],
    "arange": lambda b, X, y, k: jax.nn.log_softmax(X * b)[jnp.arange(len(k)), k],
    "numpy's arange": lambda b, X, y, k: (X * b)[np.arange(len(k)), k] * np.ones(len(k)),
    "arange second": lambda b, X, y, k: X.T[k, jnp.arange(len(k))] + jnp.take(y, jnp.arange(len(k))),
    "vmap over arange": lambda b, X, y, k: jax.vmap(lambda i: X[i] @ b * y[i])(jnp.arange(len(y))),
    "take_along_axis": lambda b, X, y, k: jnp.take_along_axis(X * b, k[:, None], axis=1)[:, 0],
    "take along the rows": lambda b, X, y, k: jnp.take_along_axis(X, jnp.arange(len(k))[:, None], 0) @ b,
    "one_hot": lambda b, X, y, k: (jax.nn.one_hot(k, 3) * X + jnp.eye(3)[k]).mean(axis=1),
    "set by arange": lambda b, X, y, k: jnp.zeros_like(X).at[jnp.arange(len(k)), k].set(y) @ b,
    "set a column": lambda b, X, y, k: X.at[:, 0].set(y).at[:, 1:].add(1.0).at[:, [0, 2]].mul(2.0) @ b,
    "columns": lambda b, X, y, k: X[:, [0, 2]].sum(1) + X[:, -1] + X[:, ::-1][:, 0] + X[:, ::2].prod(1),
    "cumulative": lambda b, X, y, k: jnp.diff(jnp.pad(jnp.cumsum(X, 1), ((0, 0), (1, 1))), axis=1).max(1),
    "joined": lambda b, X, y, k: jnp.column_stack([jnp.ones(len(y)), y, jnp.split(X, 3, 1)[0]]) @ b,
    "repeated": lambda b, X, y, k: (jnp.tile(b, (len(y), 1)) * jnp.repeat(b[None], len(y), 0) * X).std(1),
    "flattened": lambda b, X, y, k: (jnp.exp(X.ravel()) * jnp.repeat(y, 3)).reshape(-1, 3) @ b,
    "sorted": lambda b, X, y, k: jnp.median(X, axis=1) + X.argmax(1) + lax.top_k(X, 2)[0].sum(1),
    "mixture": lambda b, X, y, k: special.logsumexp(stats.norm.logpdf(y[:, None], b), axis=1, b=b),
    "stacked mixture": lambda b, X, y, k: special.logsumexp(jnp.stack([y * b[0], y * b[1]]), axis=0),
    "counts": lambda b, X, y, k: (
        stats.poisson.logpmf(k, y) + stats.nbinom.logpmf(k, b[0], y) + stats.betabinom.logpmf(k, 3, y, b[1])
    ),
    "laws": lambda b, X, y, k: (
        stats.norm.logcdf(y) + stats.t.logpdf(y, b[0]) + stats.gamma.cdf(y, b[1]) + stats.beta.cdf(y, 2, 3)
    ),
    "special": lambda b, X, y, k: special.hyp1f1(b[0], 2.0, y) + special.i0e(y) + special.zeta(y + 2, 1.0),
    "multivariate": lambda b, X, y, k: stats.multivariate_normal.logpdf(X, b, jnp.diag(b)),
    "own covariance": lambda b, X, y, k: jax.vmap(
        lambda x: stats.multivariate_normal.logpdf(x, b, jnp.diag(x))
    )(X),
    "solved": lambda b, X, y, k: (
        jnp.linalg.solve(jnp.diag(b), X.T).sum(0)
        + jax.vmap(lambda x: jnp.linalg.solve(jnp.diag(x), b)[0] + jnp.linalg.slogdet(jnp.diag(x))[1])(X)
    ),
    "interpolated": lambda b, X, y, k: jnp.interp(y, jnp.arange(3.0), b) + jnp.polyval(b, y),
    "custom rule": lambda b, X, y, k: doubled(y * b[0]) + jax.nn.relu(y) + jax.checkpoint(jnp.sin)(y),
    "scan in a row": lambda b, X, y, k: jax.vmap(
        lambda x: lax.scan(lambda s, v: (s * b[0] + v, s), 0.0, x)[0]
    )(X),
    "scan over columns": lambda b, X, y, k: lax.scan(lambda s, v: (s * b[0] + v, s), y, X.T)[1].sum(0),
    "while in a row": lambda b, X, y, k: jax.vmap(root)(y) * root(b[0]),
    "cond in a row": lambda b, X, y, k: jax.vmap(lambda y, k: lax.switch(k, [jnp.sin, jnp.cos], y))(y, k),
    "cond on parameters": lambda b, X, y, k: lax.cond(b[0] > 0, jnp.sin, jnp.zeros_like, y),
    "loop over columns": lambda b, X, y, k: lax.fori_loop(0, 3, lambda j, s: s + X[:, j] * b[j], 0 * y),
    "map": lambda b, X, y, k: lax.map(lambda x: x.min() * b[0], X),
    "callback on one row": lambda b, X, y, k: jax.vmap(on_host)(X) @ watched(b),
    "convolution": lambda b, X, y, k: jax.vmap(lambda x: jnp.convolve(x, b).sum())(X),
    "shared draws": lambda b, X, y, k: (y[:, None] * jax.random.normal(jax.random.key(0), (5,))).mean(1),
    "density link": lambda b, X, y, k: jc.links.student_t().log_tails(X @ b, df=b[0])[0],
}
NOT_KNOWN = {
    "least": lambda b, X, y, k: y - y.min(),
    "centred": lambda b, X, y, k: (X - X.mean(0)) @ b,
    "any": lambda b, X, y, k: jnp.where((y > 1e9).any(), 0.0, y),
    "count": lambda b, X, y, k: y - b[0] / len(y),
    "count in a call": lambda b, X, y, k: jax.jit(lambda y: y * len(y))(y),
    "count as an integer": lambda b, X, y, k: y + k % len(y),
    "count as a power": lambda b, X, y, k: y ** len(y),
    "count by a sum": lambda b, X, y, k: y + jnp.ones(len(y)).sum(),
    "count from numpy": lambda b, X, y, k: y * np.full(len(y), 1 / len(y)),
    "count of turns": lambda b, X, y, k: lax.fori_loop(0, len(y), lambda _, s: s + 1, y),
    "branch on the count": lambda b, X, y, k: jnp.sin(y) if len(y) > 10 else jnp.cos(y),
    "position": lambda b, X, y, k: y + b[0] * jnp.arange(len(y)),
    "position from numpy": lambda b, X, y, k: y + b[0] * np.arange(len(y)),
    "table by position": lambda b, X, y, k: y + jnp.linspace(0, 1, 100)[jnp.arange(len(y))],
    "position as a column": lambda b, X, y, k: X[k, jnp.arange(len(y))],
    "first row": lambda b, X, y, k: y - y[0],
    "set the first row": lambda b, X, y, k: y.at[0].set(0.0),
    "update the first row": lambda b, X, y, k: lax.dynamic_update_slice(y, b[:1], (0,)),
    "rows by code": lambda b, X, y, k: y[k],
    "lag": lambda b, X, y, k: y - jnp.roll(y, 1),
    "lag by index": lambda b, X, y, k: y[jnp.arange(len(y)) - 1],
    "lag by padding": lambda b, X, y, k: lax.pad(y, 0.0, [(1, -1, 0)]),
    "reversed": lambda b, X, y, k: y[::-1],
    "running total": lambda b, X, y, k: jnp.cumsum(y),
    "sorted": lambda b, X, y, k: jnp.sort(y),
    "groups": lambda b, X, y, k: jax.ops.segment_sum(y, k, 3)[k],
    "scattered by code": lambda b, X, y, k: jnp.zeros_like(y).at[k].add(y),
    "pairs": lambda b, X, y, k: (y[:, None] > y).sum(1) * 1.0,
    "gram": lambda b, X, y, k: X @ (X.T @ y),
    "softmax over rows": lambda b, X, y, k: jax.nn.log_softmax(X, axis=0) @ b,
    "reshaped across rows": lambda b, X, y, k: b @ X.reshape(3, -1),
    "flattened across rows": lambda b, X, y, k: (X.ravel() * jnp.tile(y, 3)).reshape(-1, 3) @ b,
    "recursion": lambda b, X, y, k: lax.scan(lambda s, v: (s * b[0] + v, s), 0.0, y)[1],
    "late mixing": lambda b, X, y, k: lax.fori_loop(0, 3, lambda _, s: (s[1], s[2], s[0][::-1]), (y, y, y))[
        0
    ],
    "loop until all": lambda b, X, y, k: lax.while_loop(lambda s: (s < 5).any(), lambda s: s + 1, y),
    "cond on all": lambda b, X, y, k: lax.cond(y.sum() > 0, jnp.sin, jnp.cos, y),
    "one branch": lambda b, X, y, k: lax.cond(b[0] > 1e9, jnp.cumsum, jnp.cos, y),
    "smoothed": lambda b, X, y, k: jnp.convolve(y, b, "same"),
    "draws by position": lambda b, X, y, k: y + jax.random.normal(jax.random.key(0), y.shape),
    "callback": lambda b, X, y, k: on_host(y),
    "side effect": lambda b, X, y, k: watched(y),
}


def rows(n):
    rng = np.random.default_rng(n)
    return rng.uniform(0.1, 1, (n, 3)), rng.uniform(0.1, 1, n), rng.integers(0, 3, n)


@pytest.mark.parametrize("name", [*INDEPENDENT, *(f"not {name}" for name in NOT_KNOWN)])
def test_the_trace_tells(name):
    function = INDEPENDENT.get(name) or NOT_KNOWN[name.removeprefix("not ")]
    with float64():
        few, many = (freeze(function, np.ones(3), *rows(n)) for n in (3, 16))
    assert is_row_wise(many, few, 16, 3) == (name in INDEPENDENT)


def trend(b, d):
    eta = b[0] + b[1] * (d["year"] - d["year"].min())
    return d["y"] * eta - jnp.exp(eta)


def years(n):
    """Two years, in order, so that the trend is the log of a ratio of means."""
    year = np.repeat([2015.0, 2016.0], n // 2)
    y = np.random.default_rng(0).poisson(np.exp(0.2 + 0.1 * (year - 2015))).astype(float)
    early, late = np.log(y.reshape(2, -1).mean(axis=1))
    return {"year": year, "y": y}, [early, late - early]


def test_a_loglik_that_looks_at_all_rows_is_evaluated_whole():
    data, expected = years(30_000)
    assert_allclose(jc.fit(trend, np.zeros(2), data).params, expected, 1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: jc.fit(trend, np.zeros(2), data, weights=np.ones(40)),
        lambda data: jc.fit(trend, np.zeros(2), data).robust(),
        lambda data: jc.stream.fit(trend, np.zeros(2), data, batch_size=10),
        lambda data: jc.stream.minibatch(trend, np.zeros(2), data),
    ],
)
def test_what_needs_independent_rows_is_refused(call):
    with pytest.raises(ValueError, match="row i of the data alone"):
        call(years(40)[0])


@pytest.mark.parametrize(("solve", "n"), [(jc.fit, 40), (jc.mle, 50_000)])
def test_rows_are_shown_only_as_they_were_given(solve, n):
    t, seen = np.arange(n) / 2**16, []
    y = 2 * t + np.random.default_rng(0).normal(size=n)

    def loglik(b, d):
        jax.debug.callback(lambda shown: seen.append(np.array_equal(shown, t)), d["t"])
        return -((d["y"] - b * d["t"]) ** 2) / 2

    with jax.enable_x64(True):
        assert_allclose(solve(loglik, 0.0, {"t": t, "y": y}).estimate, t @ y / (t @ t))
    assert set(seen) == {True}


@pytest.mark.parametrize("n", [1, 30, 256])
def test_steps_that_change_with_the_number_of_rows_still_take_weights(n):
    def loglik(m, y):
        return -((y - m) ** 2) / 2 if len(y) < 100 else -jnp.square(m - y) / 2

    y, weights = np.arange(float(n)) + 1, np.arange(n) % 3 + 1
    assert_allclose(jc.fit(loglik, 0.0, y, weights).estimate, np.average(y, weights=weights))


def test_a_support_is_checked_on_all_rows():
    data = {"y": np.zeros(9000), "n": np.r_[np.ones(8999), 2.0]}
    with pytest.raises(ValueError, match=r"add up to 0\.75"):
        jc.fit(lambda p, d: stats.binom.logpmf(d["y"], d["n"], p), 0.5, data, support=[0, 1])


def test_only_rows_that_are_never_used_are_an_error():
    y = np.r_[1.0, 1.0, 1.0, 2.0, 3.0, 5.0]
    with pytest.raises(ValueError, match="ignores the first row"):
        jc.fit(lambda m, y: -((y - m) ** 2)[1:], 0.0, y)
    # The last row is used, though no small change of it would show.
    assert_allclose(jc.fit(lambda m, y: -((y[:-1] - m) ** 2) * (y[1:] > 0), 0.0, y).estimate, 1.6)
