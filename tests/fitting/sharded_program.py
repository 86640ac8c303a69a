"""Run by test_sharded.py: fits on rows that are sharded over devices, or over two processes."""

import json
import math
import pickle
import re
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxcat as jc

N = 48_000  # enough for chunks and a subsample on one device
RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(N), RNG.normal(size=(N, 2))])
LATENT, WEIGHTS = X @ [0.2, 0.8, -0.5] + RNG.logistic(size=N), RNG.uniform(0.5, 2, N)
Y, GRADE = 1.0 * (LATENT > 0), np.digitize(LATENT, [-1, 1])
COLLECTIVE = re.compile(r"= (.*) (all-[\w-]+|collective-[\w-]+|reduce-scatter)\(")


def logit(beta, data):
    return jax.nn.log_sigmoid((2 * data[1] - 1) * (data[0] @ beta))


def built_in(x, y, weights):
    def fitted(strength):
        solution = jc.mle(jc.logliks.glm(), jnp.zeros(3), (x, y), weights, jc.ridge(strength))
        return solution.estimate[1], solution

    slope, solution = jax.grad(fitted, has_aux=True)(0.0)
    return solution, slope


def plain(x, y, weights):
    return jc.mle(logit, jnp.zeros(3), (x, y), weights), 0.0


def ordinal(x, grade, weights):
    loglik, data = jc.logliks.ordinal(3), (x[:, 1:], grade)
    return jc.mle(loglik, loglik.init(data), data, weights), 0.0


def mesh_of(axis_type):
    return jax.make_mesh((jax.device_count(),), ("rows",), (axis_type,))


def sharded(array, axis_type=AxisType.Explicit):
    own = slice(*(len(array) // jax.process_count() * (jax.process_index() + i) for i in range(2)))
    rows = NamedSharding(mesh_of(axis_type), PartitionSpec("rows"))
    return jax.make_array_from_process_local_data(rows, array[own])


def eager_fits(place, names=("glm", "ordinal", "multinomial", "plain")):
    """The first shard lacks a level and has a column that looks constant, and the last is padding."""
    row = np.arange(N)
    x = np.column_stack([np.where(row == 7, np.nan, X.T).T, row < 0.6 * N])
    grade, counts = np.minimum(GRADE, 1 + (row >= N // 2)), np.rint(WEIGHTS) * (row < 0.75 * N)
    fits = {
        "glm": lambda: jc.glm(place(Y), place(x), weights=place(counts)),
        "ordinal": lambda: jc.ordinal(place(grade), place(x[:, 1:3])),
        "multinomial": lambda: jc.multinomial(grade, place(x[:, :3]), reference=1),
        "plain": lambda: jc.fit(logit, np.zeros(4), (place(x), place(Y)), place(counts)),
    }
    return {name: fits[name]() for name in names}


def results(fit, place):
    hypothesis, clusters = np.eye(len(fit.params))[2:3], [place(np.arange(N) % 20), np.arange(N) // 3500]
    figures = [fit.llf, fit.nobs, fit.lr_test(hypothesis).statistic, fit.score_test(hypothesis).statistic]
    clustered = fit.robust(clusters, "HC1")
    return np.hstack([fit.params, fit.bse, figures, fit.robust().bse, clustered.conf_int().lower]).tolist()


def on_devices():
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        fits = eager_fits(sharded, ["glm", "multinomial"])
        found = {name: results(fit, sharded) for name, fit in fits.items()}
        fit = pickle.loads(pickle.dumps(fits["glm"].robust()))
        found["effects"] = [each.marginal_effects().se.tolist() for each in (fits["glm"].robust(), fit)]
        with pytest.warns(jc.FitWarning, match="gathered"):
            found["survey"] = jc.glm(sharded(Y), sharded(X), sampling_weights=sharded(WEIGHTS)).bse.tolist()
    return found


def across_processes():
    sent, allgather = [], multihost_utils.process_allgather
    multihost_utils.process_allgather = lambda x: sent.append(x.nbytes) or allgather(x)
    fits = eager_fits(sharded, ["glm", "ordinal", "plain"])
    found = {name: results(fit, sharded) for name, fit in fits.items()}
    fit, alone = fits["glm"].robust(), {}
    alone["residuals"] = dict(fit.residuals("pearson").iloc[:3].items())
    if jax.process_index() == 0:  # which would wait for ever if it needed the other
        stored = pickle.loads(pickle.dumps(fit))
        alone["summary"], alone["se"] = (
            str(fit.summary()),
            stored.predict(np.ones((1, 4)), interval=True).se[0],
        )
    with pytest.raises(ValueError, match="has the value 2"):
        jc.glm(sharded(np.where(np.arange(N) == N - 9, 2.0, Y)), sharded(X))
    with pytest.raises(ValueError, match="firth=True needs all rows in one process"):
        jc.glm(sharded(Y), sharded(X), firth=True)
    with pytest.raises(ValueError, match="needs the rows in one place"):
        fit.marginal_effects()
    return found | {"largest message": max(sent), "alone": alone}


def report(program, axis_type, y):
    arrays = [sharded(array, axis_type) for array in (X, y, WEIGHTS)]
    compiled = jax.jit(program).lower(*arrays).compile({"xla_backend_optimization_level": 0})
    solution, slope = jax.device_get(compiled(*arrays))
    crossing = COLLECTIVE.findall(compiled.as_text())
    shapes = [shape for types, _ in crossing for shape in re.findall(r"\[([\d,]*)\]", types)]
    return {
        "estimate": np.hstack(jax.tree.leaves(solution.estimate)).tolist(),
        "cov": solution.cov.tolist(),
        "loglik": float(solution.loglik),
        "slope": float(slope),
        "collectives": sorted({kind for _, kind in crossing}),
        "largest": max(math.prod(int(k) for k in shape.split(",") if k) for shape in shapes),
    }


if __name__ == "__main__":
    warnings.simplefilter("error", jc.FitWarning)  # as that of a fit that gathers its rows
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    if len(sys.argv) > 1:
        address, process = sys.argv[1], int(sys.argv[2])
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        print(json.dumps({"built_in": report(built_in, AxisType.Auto, Y), "eager": across_processes()}))
    else:
        jax.config.update("jax_num_cpu_devices", 4)
        found = {"plain": report(plain, AxisType.Explicit, Y), "eager": on_devices()}
        print(json.dumps(found | {"ordinal": report(ordinal, AxisType.Explicit, GRADE)}))
