"""Train a small neural network through an ordinal head that is fitted exactly at every step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcat as jc

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 2))
grade = np.digitize(3 * X[:, 0] * X[:, 1] + rng.logistic(size=1000), [-2, 0, 2])  # no line finds this
train, held_out = (X[:500], grade[:500]), (X[500:], grade[500:])
head, optimizer = jc.logliks.ordinal(4), optax.adam(0.05)
start = {"beta": jnp.zeros(6), "thresholds": jnp.array([-1.0, 0.0, 1.0])}


def features(network, data):
    return jnp.tanh(data[0] @ network["weights"] + network["bias"]), data[1]


def loss(network):
    solution = jc.mle(head, start, features(network, train), penalty=jc.ridge(0.1))
    return -solution.loglik / 500, -head(solution.estimate, features(network, held_out)).mean()


@jax.jit
def step(network, memory):
    slopes, held_out_loss = jax.grad(loss, has_aux=True)(network)
    change, memory = optimizer.update(slopes, memory)
    return optax.apply_updates(network, change), memory, held_out_loss


network = {"weights": rng.normal(size=(2, 6)), "bias": rng.normal(size=6)}
memory, losses = optimizer.init(network), []
for _ in range(60):
    network, memory, held_out_loss = step(network, memory)
    losses.append(float(held_out_loss))

print(f"The held-out loss fell from {losses[0]:.3f} to {losses[-1]:.3f}. Guessing gives {np.log(4):.3f}.")
assert losses[-1] < min(losses[0] - 0.03, np.log(4) - 0.2)
