"""From an ordinal formula fit to its posterior in NumPyro, by way of `fit.to_jax()`."""

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import norm
from numpyro.infer import MCMC, NUTS

import jaxcat as jc

fit = jc.ordinal("size ~ carrier", jc.datasets.tonsils(), weights="count")
m = fit.to_jax()
free, constrain = jc.unconstrain(m.init)  # which keeps the thresholds in order


def potential(free):
    params = constrain(free)
    prior = norm.logpdf(ravel_pytree(params)[0], 0, 5).sum()
    return -(m.weights @ m.loglik(params, m.data) + prior + constrain.log_jacobian(free))


sampler = MCMC(NUTS(potential_fn=potential), num_warmup=200, num_samples=1000, progress_bar=False)
sampler.run(jax.random.key(0), init_params=free)
draws = jax.vmap(constrain)(sampler.get_samples())

flat = np.column_stack(jax.tree.leaves(draws))
table = fit.to_frame().set_index("term").loc[m.names, ["estimate", "se"]]
print(table.assign(posterior_mean=flat.mean(axis=0), posterior_sd=flat.std(axis=0)).round(3))

chances = jax.vmap(m.predict, (0, None))(draws, m.encode({"carrier": [1, 0]}))
more_often = np.mean(chances[:, 0, -1] > chances[:, 1, -1])
print(f"Posterior probability that carriers more often have the largest tonsils: {more_often:.3f}")

# With 1,398 children and a wide prior, the posterior is close to the sampling distribution of the estimate.
assert (abs(flat.mean(axis=0) - table.estimate) < 0.3 * table.se).all()
assert np.allclose(flat.std(axis=0), table.se, rtol=0.15)
