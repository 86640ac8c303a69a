"""A SciPy sparse matrix gives the results of the same matrix held densely, and is never made dense."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxcat as jc

rng = np.random.default_rng(3)
X = np.column_stack([np.ones(300), rng.normal(size=(300, 4)) * (rng.random((300, 4)) < 0.3)])
COUNTS = rng.poisson(np.exp(X @ [0.5, 0.4, -0.3, 0.0, 0.2]))
LEVELS = np.minimum(COUNTS, 2)
GROUPS = np.arange(300) % 25


def test_a_glm_has_the_results_of_the_dense_matrix():
    given = scipy.sparse.csc_matrix(X)
    fit, dense = (jc.glm(COUNTS, x, "poisson", weights=1 + GROUPS % 2) for x in (given, X))
    for result in (
        lambda f: f.to_frame().iloc[:, 1:],
        lambda f: f.robust().bse,
        lambda f: f.robust(GROUPS).bse,
        lambda f: f.predict(interval=True),
        lambda f: f.predict(scipy.sparse.coo_array(X[:3])),
        lambda f: f.predict(scipy.sparse.csr_array(X)[7]),
        lambda f: f.leverage,
        lambda f: f.drop1().statistic,
        lambda f: f.gof().deviance.statistic,
        lambda f: f.marginal_effects("x1", at={"x2": 1.0}).se,
        lambda f: jc.bootstrap(f, 3, seed=1).replicates,
        lambda f: pickle.loads(pickle.dumps(f)).predict(),
    ):
        assert_allclose(result(fit), result(dense), rtol=1e-6)
    assert fit.lr_test(jc.glm(COUNTS, given[:, :3], "poisson", weights=1 + GROUPS % 2)).df == 2
    assert (given.toarray() == X).all()


def test_models_of_categories_take_it_too():
    for fit in (
        lambda x: jc.multinomial(LEVELS, x(X)),
        lambda x: jc.ordinal(LEVELS, x(X[:, 1:3]), nominal=x(X[:, 3:])),
    ):
        sparse, dense = fit(scipy.sparse.csr_array), fit(np.asarray)
        assert_allclose(sparse.params, dense.params, rtol=1e-8)
        assert_allclose(sparse.robust(GROUPS).bse, dense.robust(GROUPS).bse, rtol=1e-6)
        assert sparse.deviance == pytest.approx(dense.deviance)


def test_missing_empty_and_separating_columns():
    x = np.column_stack([X, np.zeros(300), (COUNTS == 0) & (GROUPS < 5)])
    x[4, 2] = np.nan
    with pytest.warns(jc.FitWarning):
        fit, dense = (jc.glm(COUNTS, given, "poisson") for given in (scipy.sparse.csr_array(x), x))
    assert fit.nobs == 299 and np.isnan(fit.params["x5"]) and fit.params["x6"] == -np.inf
    assert_allclose(fit.predict(), dense.predict(), atol=1e-9)
    x[4, 2] = np.inf
    with pytest.raises(ValueError, match=r"'x2'.*infinite"):
        jc.glm(COUNTS, scipy.sparse.csr_array(x), "poisson")


def test_memory_follows_the_entries():
    n, p = 60_000, 400
    x = scipy.sparse.random_array((n, p), density=3 / p, rng=0)
    y = np.random.default_rng(0).poisson(1.0, n)
    tracemalloc.start()
    fit = jc.glm(y, x, "poisson")
    errors, means = fit.robust().bse, fit.predict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * p / 4
    assert np.abs(x.T @ (y - means)).max() < 1e-8 and np.isfinite(errors).all()


def test_what_cannot_take_it_says_so():
    with pytest.raises(ValueError, match=r"20,000 columns.*3\.2 GB"):
        jc.glm(COUNTS, scipy.sparse.eye_array(300, 20_000), "poisson")
    with pytest.raises(TypeError, match="sparse matrix"):
        jc.fit(lambda b, data: data["X"] @ b, np.zeros(5), {"X": scipy.sparse.csr_array(X), "y": COUNTS})
