"""The log-likelihoods of the Rasch model, `P(solved) = F(ability - difficulty)`, one value a person.

`data` is persons by items: 1 is solved, 0 is failed, and anything else, such as NaN, is missing. Each
function is a `loglik(params, data)` for `jc.mle` and `jc.fit`.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcat.engine.grids import Panels
from jaxcat.engine.indicators import IMPOSSIBLE
from jaxcat.engine.quadrature import Rule
from jaxcat.links import Link, as_link
from jaxcat.runtime.backend import Array
from jaxcat.runtime.precision import callers_precision
from jaxcat.special.symmetric import find_root, log_esf

Params = Mapping[str, Any]


def all_items(difficulty: Array, data: Array) -> Array:
    """With one difficulty too few, the last is minus the sum of the others."""
    difficulty = jnp.asarray(difficulty, float)
    if data.ndim != 2 or difficulty.shape not in ((data.shape[1],), (data.shape[1] - 1,)):
        raise ValueError(
            f"The difficulties have the shape {difficulty.shape} and the responses {data.shape}. Give "
            "persons by items, and a difficulty for each item or for all but the last."
        )
    return difficulty if len(difficulty) == data.shape[1] else jnp.append(difficulty, -difficulty.sum())


def informative(responses: Array) -> Array:
    """One person's responses, all missing if the score is zero or perfect, since it is then certain."""
    return jnp.where((responses == 1).any() & (responses == 0).any(), responses, np.int8(-1))


@callers_precision()
def conditional_loglik(params: Array, data: Array) -> Array:
    r"""The log-probability of each person's responses given their raw score, which is free of the ability.

    $$\ell_i = -\sum_j y_{ij} d_j - \log \gamma_{r_i}(e^{-d_1}, \dots, e^{-d_k})$$

    The sum and the elementary symmetric function run over the items that the person answered. `params`
    holds the difficulties of all items but the last, so that they sum to zero, or of all of them.

    >>> round(float(conditional_loglik(jnp.zeros(2), jnp.array([[1, 0, 0]]))[0]), 4)  # one of three ways
    -1.0986
    """
    easiness = -all_items(params, data)

    def person(responses: Array) -> Array:
        solved, failed = informative(responses) == 1, informative(responses) == 0
        value = solved.astype(easiness.dtype) @ easiness - log_esf(easiness, solved | failed, solved.sum())
        return jnp.where(solved.any(), value, 0.0)

    return jax.vmap(person)(data)


def response_logs(link: Link, shape: Params, eta: Array) -> Array:
    """The log chances of solving and of failing at one `eta`. Their derivatives are finite for any link."""
    values = jnp.stack(link.log_tails(lax.stop_gradient(eta), **lax.stop_gradient(shape)))
    # Further out, a second derivative may divide by the square of a chance that has underflowed.
    possible = values > 0.42 * math.log(jnp.finfo(eta.dtype).tiny)
    logs = jnp.stack(link.log_tails(jnp.where(possible.all(), eta, 0.0), **shape))
    return jnp.where(possible.all(), logs, jnp.where(possible, 0.0, IMPOSSIBLE))


def loglik_at(link: Link, params: Params, abilities: Array, data: Array) -> Array:
    """The log-likelihood of each person in `data` (or of one) at each of the `abilities`."""
    cell = partial(response_logs, link, params.get("link", {}))
    table = jax.vmap(jax.vmap(cell, 0, 1), 0, 1)(abilities - params["difficulty"][:, None])
    given = jnp.concatenate([data == 1, data == 0], axis=-1).astype(table.dtype)
    return given @ table.reshape(-1, len(abilities))


def standard_normal(z: Array) -> Array:
    return -z * z / 2


def for_items(count: int, sigma: float = 2.0) -> Rule:
    """A fixed rule, good to about 1e-8 for `count` logistic items and normal abilities up to `sigma`."""
    panels = 2 ** max(math.ceil(math.log2(sigma * max(math.sqrt(count), 5) / 5)), 0)
    return Panels((*np.linspace(0, 6, 3 * panels + 1), 8.0)).rule


def ability_grid(ability: Callable[..., Array], params: Params, rule: Rule) -> tuple[Array, Array]:
    """The abilities at the nodes, with mean zero, and their log-probabilities."""
    density = jax.vmap(lambda z, shape: ability(z, **shape), (0, None))
    z, shape = jnp.asarray(rule.nodes[:, 0], float), params.get("ability", {})
    values = density(z, lax.stop_gradient(shape))
    inside = values > -jnp.inf
    safe = jnp.where(inside, z, z[jnp.nanargmax(values)])
    prior = jax.nn.log_softmax(jnp.where(inside, density(safe, shape) + rule.log_weights, IMPOSSIBLE))
    return params["sigma"] * (z - jnp.exp(prior) @ z), prior


@callers_precision()
def marginal_loglik(
    params: Params,
    data: Array,
    link: Any = "logit",
    ability: Callable[..., Array] = standard_normal,
    rule: Rule | None = None,
) -> Array:
    r"""The log-probability of each person's responses, with the ability integrated out.

    $$\ell_i = \log \int \prod_j P(y_{ij} \mid \sigma (z - E z) - d_j) \, g(z) \, dz$$

    `params` has the keys "difficulty" and "sigma", and "link" and "ability" for dicts of shapes if there are
    any. `ability(z, **shapes)` is `log g` up to a constant. The default `rule` suits the number of items
    and a `sigma` of up to 2; `for_items` makes others.

    >>> params = {"difficulty": jnp.zeros(1), "sigma": 1.5}
    >>> round(float(marginal_loglik(params, jnp.array([[1]]))[0]), 4)  # a half, by symmetry
    -0.6931
    """
    abilities, prior = ability_grid(ability, params, for_items(data.shape[1]) if rule is None else rule)
    return jax.nn.logsumexp(loglik_at(as_link(link), params, abilities, data) + prior, axis=1)


def person_loglik(link: Link, params: Params, responses: Array, ability: Array) -> Array:
    """The log-likelihood of one person at one `ability`."""

    def item(difficulty: Array, y: Array) -> Array:
        eta = jnp.where((y == 1) | (y == 0), ability - difficulty, 0.0)
        solved, failed = link.log_tails(eta, y == 1, y == 0, **params.get("link", {}))
        return jnp.where(y == 1, solved, jnp.where(y == 0, failed, 0.0))

    return jax.vmap(item)(params["difficulty"], responses).sum()


def profiled_ability(loglik: Callable[[Any, Array], Array], params: Any, start: Array) -> Array:
    """The maximum of `loglik(params, ability)` near `start`, with its first derivatives in the parameters."""
    fixed, slope = lax.stop_gradient(params), jax.grad(loglik, 1)
    best = find_root(jax.value_and_grad(partial(slope, fixed)), lax.stop_gradient(start))
    curvature = jax.grad(slope, 1)(fixed, best)
    # One more Newton step follows the maximum as the parameters move, so that the log-likelihood there has
    # three exact derivatives.
    return best - slope(params, best) / jnp.where(curvature < 0, curvature, -jnp.inf)


@callers_precision()
def joint_loglik(params: Params, data: Array, link: Any = "logit") -> Array:
    r"""Each person's log-likelihood at their own best ability, so that only the items' parameters remain.

    $$\ell_i = \max_\theta \sum_j \log P(y_{ij} \mid \theta - d_j)$$

    `params` has the key "difficulty", as in `conditional_loglik`, and "link" if the link has shapes.

    >>> round(float(joint_loglik({"difficulty": jnp.zeros(1)}, jnp.array([[1, 0]]))[0]), 4)  # 2 log(1/2)
    -1.3863
    """
    link, params = as_link(link), {**params, "difficulty": all_items(params["difficulty"], data)}
    grid = jnp.linspace(params["difficulty"].min() - 3, params["difficulty"].max() + 3, 96)

    def person(responses: Array) -> Array:
        def loglik(params: Params, ability: Array) -> Array:
            return person_loglik(link, params, informative(responses), ability)

        start = grid[jnp.argmax(loglik_at(link, params, grid, responses))]  # the mode, if there are several
        return loglik(params, profiled_ability(loglik, params, start))

    return jax.vmap(person)(data)
