"""Run by test_sharded.py: fits on rows that are sharded over devices, or over two processes."""

import json
import math
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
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


def report(program, axis_type, y):
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (axis_type,))
    own = slice(*(N // jax.process_count() * (jax.process_index() + i) for i in range(2)))
    rows = NamedSharding(mesh, PartitionSpec("rows"))
    arrays = [jax.make_array_from_process_local_data(rows, a[own]) for a in (X, y, WEIGHTS)]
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
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    if len(sys.argv) > 1:
        address, process = sys.argv[1], int(sys.argv[2])
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        print(json.dumps({"built_in": report(built_in, AxisType.Auto, Y)}))
    else:
        jax.config.update("jax_num_cpu_devices", 4)
        found = {"plain": report(plain, AxisType.Explicit, Y)}
        print(json.dumps(found | {"ordinal": report(ordinal, AxisType.Explicit, GRADE)}))
