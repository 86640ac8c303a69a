"""Choose a ridge penalty by gradient descent on the held-out loss, through the fit."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcat as jc

rng = np.random.default_rng(0)
X = rng.normal(size=(1200, 40))
y = X @ rng.normal(0, 0.3, 40) > rng.logistic(size=1200)
train, held_out = (X[:200], y[:200]), (X[200:], y[200:])
loglik = jc.logliks.glm("binomial")


@jax.jit
@jax.value_and_grad
def held_out_loss(log_strength):
    solution = jc.mle(loglik, jnp.zeros(40), train, penalty=jc.ridge(jnp.exp(log_strength)))
    return -loglik(solution.estimate, held_out).mean()


log_strength, losses = np.float32(-1.0), []
for _ in range(40):
    loss, slope = held_out_loss(log_strength)
    log_strength = np.float32(log_strength - 15 * slope)
    losses.append(float(loss))

print(
    f"Strength {np.exp(log_strength):.1f}: the held-out loss fell from {losses[0]:.3f} to {losses[-1]:.3f}."
)
assert abs(slope) < 1e-4 and losses[-1] < losses[0] - 0.02
assert 5 < np.exp(log_strength) < 25  # the coefficients were drawn with precision 1 / 0.3^2, which is 11
