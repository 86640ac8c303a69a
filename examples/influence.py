"""Each observation's influence on the estimate, as the Jacobian of the fit with respect to the weights."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcat as jc

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(300), rng.normal(size=300)])
y = rng.poisson(np.exp(X @ [0.5, 0.4]))
X[17, 1], y[17] = -1.5, 12  # a recording error


def estimate(weights):
    return jc.mle(jc.logliks.glm("poisson"), jnp.zeros(2), (X, y), weights).estimate


influence = np.asarray(jax.jit(jax.jacobian(estimate))(np.ones(300)))  # parameters by rows
worst = np.abs(influence[1]).argmax()

fit = jc.glm(y, X, "poisson")
change = fit.params - jc.glm(np.delete(y, worst), np.delete(X, worst, axis=0), "poisson").params
print(f"Row {worst} moves the slope by {influence[1, worst]:.4f}; a refit without it, {change.iloc[1]:.4f}.")
assert worst == 17 and np.allclose(influence[:, worst], change, rtol=0.05)
# The influences' sum of squares is the sandwich covariance.
assert np.allclose(influence @ influence.T, fit.robust(kind="HC0").cov_params(), rtol=1e-3)
