"""Use a jaxcat likelihood inside NumPyro: the posterior of a cloglog regression."""

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

import jaxcat as jc

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(400), rng.normal(size=400)])
y = rng.random(400) < -np.expm1(-np.exp(X @ [-0.5, 0.8]))
loglik = jc.logliks.glm("binomial", "cloglog")


def model(X, y):
    beta = numpyro.sample("beta", distributions.Normal(0, 5).expand([2]).to_event(1))
    numpyro.factor("rows", loglik(beta, (X, y)).sum())


sampler = MCMC(NUTS(model), num_warmup=200, num_samples=1000, progress_bar=False)
sampler.run(jax.random.key(0), X, y)
draws, fit = np.asarray(sampler.get_samples()["beta"]), jc.glm(y, X, link="cloglog")

print(f"Posterior mean {draws.mean(axis=0).round(2)}, sd {draws.std(axis=0).round(3)}")
print(f"Maximum likelihood {fit.params.to_numpy().round(2)}, se {fit.bse.to_numpy().round(3)}")
# With 400 rows and a wide prior, the posterior is close to the sampling distribution of the estimate.
assert (abs(draws.mean(axis=0) - fit.params) < 0.3 * fit.bse).all()
assert np.allclose(draws.std(axis=0), fit.bse, rtol=0.15)
