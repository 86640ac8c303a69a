"""A Rasch fit as pure JAX functions of the responses."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.constraints import Constrained
from jaxcat.fitting.to_jax.model import JaxModel, estimates_of, refuse, verified
from jaxcat.models import rasch
from jaxcat.models.items.likelihood import RaschModel
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.precision import callers_precision, float64


@dataclass(frozen=True, eq=False)
class _Functions:
    """Conditional and joint difficulties sum to zero, so that the last is no parameter."""

    model: RaschModel

    def shaped(self, theta: Any, leaf: Any = lambda j, value: value) -> PyTree:
        """The flat `theta` as a dict by name, in which `leaf` has made each of the further parameters."""
        items = len(theta) - len(self.model.extras)
        difficulty = theta[: items - (self.model.method != "mml")]
        extras = {name: leaf(j, theta[j]) for j, name in enumerate(self.model.extras, items)}
        return difficulty if self.model.method == "cml" else {"difficulty": difficulty, **extras}

    def _flat(self, params: PyTree, data: Array) -> Array:
        named = params if isinstance(params, dict) else {"difficulty": params}
        return jnp.hstack(
            [rasch.all_items(named["difficulty"], data), *(named[k] for k in self.model.extras)]
        )

    @callers_precision()
    def loglik(self, params: PyTree, data: Array) -> Array:
        return self.model(self._flat(params, data), (data,))

    @callers_precision()
    def predict(self, params: PyTree, data: Array) -> Array:
        """Persons by items: the probability of solving, at each person's maximum-likelihood ability."""
        link, named = self.model.link, self.model.params(self._flat(params, data))
        named = {"difficulty": named["difficulty"], "link": named["link"]}

        def person(responses: Array) -> Array:
            solved, failed = (responses == 1).any(), (responses == 0).any()
            eta = rasch.profiled_ability(link, named, responses) - named["difficulty"]
            chances = jax.vmap(lambda x: link.mean(x, **named["link"]))(eta)
            return jnp.where(solved & failed, chances, jnp.where(solved | failed, solved, jnp.nan))

        return jax.vmap(person)(data)


def of_rasch(fit: Any) -> JaxModel:
    if not fit._linkage.finite.all() or (fit.method != "mml" and len(fit.booklets) > 1):
        refuse(fit, "its difficulties are not all finite and on one scale")
    functions, found, table = _Functions(fit._model), estimates_of(fit), fit._parameters
    codes, weights = fit._responses.in_use()

    @float64()
    def encode(new: Any) -> Array:
        """Persons by items: 1, 0, or -1 for a missing response."""
        return fit._persons(new).codes

    def constrained(j: int, value: float) -> Any:
        bounds = table[j].lower, table[j].upper
        return Constrained(value, *bounds) if np.isfinite(bounds).any() else value

    model = JaxModel(
        functions.loglik,
        functions.shaped(found.params),
        functions.shaped(found.init.copy(), constrained),
        codes,
        np.ones(len(codes)) if weights is None else weights,
        functions.predict,
        encode,
        np.hstack(jax.tree.leaves(functions.shaped(np.array(fit.names)))).tolist(),
    )
    return verified(model, fit, functions.shaped(found.point), found.value)
