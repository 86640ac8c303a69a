"""`jc.ridge`: the quadratic penalty, which knows what to leave alone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.parameters import Parameter, ParameterTable, Role
from jaxcat.errors import listed
from jaxcat.runtime.backend import Array, ArrayLike, PyTree
from jaxcat.runtime.precision import standard_promotion

_NO_SLOPE = re.compile(r"(^|[:.])(intercepts?|thresholds?|cutpoints?)(\[[\d, ]+\])?$", re.IGNORECASE)
"""The keys of a pytree of parameters by which its author declares them to be no slopes."""


def no_slopes(table: ParameterTable) -> Array:
    """The mask of the intercepts, thresholds and shapes among the parameters that are shown."""
    return np.array(
        [
            _NO_SLOPE.search(row.name) is not None if row.role is Role.UNKNOWN else row.role is not Role.SLOPE
            for row in table.rows[: table.n_shown]
        ],
        bool,
    )


def named(wanted: Iterable[str], names: Sequence[str]) -> Array:
    """The mask of the `names` that are wanted. A name without its brackets stands for all of its entries."""
    mask = np.zeros(len(names), bool)
    bare = [re.sub(r"\[[^\]]*\]", "", name) for name in names]
    for name in [wanted] if isinstance(wanted, str) else wanted:
        found = [name in pair for pair in zip(names, bare, strict=True)]
        if not any(found):
            raise ValueError(f"There is no parameter {name!r}. The parameters are {listed(names, 20)}.")
        mask |= found
    return mask


@dataclass(frozen=True, eq=False)
class Ridge:
    """See `ridge`."""

    strength: Any
    exclude: tuple[str, ...] | None = None

    def strengths(self, names: Sequence[str], exempt: Array) -> ArrayLike:
        """The strength on each of `names`. The mask `exempt` marks those that are no slopes."""
        if isinstance(self.strength, Mapping):
            strength = sum(named(name, names) * value for name, value in self.strength.items())
        elif np.shape(self.strength) in ((), (len(names),)):
            strength = self.strength
        else:
            raise ValueError(
                f"The ridge strength has shape {np.shape(self.strength)}. Give one number, one for each of "
                f"the {len(names)} parameters, or a dict by name."
            )
        if self.exclude is not None:
            return strength * ~named(self.exclude, names)
        return strength if np.ndim(strength) else strength * ~exempt

    def on(self, theta: Array, names: Sequence[str], exempt: Array) -> Array:
        return jnp.sum(self.strengths(names, exempt) * theta[: len(names)] ** 2) / 2

    @standard_promotion()
    def __call__(self, params: PyTree) -> Array:
        leaves = jax.tree.leaves_with_path(params)
        names = [
            jax.tree_util.keystr(path, simple=True, separator=".") + (str(list(at)) if at else "")
            for path, leaf in leaves
            for at in np.ndindex(np.shape(leaf))
        ]
        exempt = no_slopes(ParameterTable(tuple(map(Parameter, names))))
        return self.on(jnp.concatenate([jnp.ravel(leaf) for _, leaf in leaves]), names, exempt)


def ridge(strength: Any, exclude: str | Iterable[str] | None = None) -> Ridge:
    """The penalty `strength / 2 * sum(params ** 2)`, for `penalty=`. Columns are not standardised.

    One number leaves intercepts, thresholds and shapes alone; `exclude` names the parameters to leave alone
    instead, so `exclude=()` penalises all. A dict gives strengths by name, and a vector by position. A
    factor's or an array's name stands for all of its entries. Under `jc.mle` the strength may be traced.

    >>> float(ridge(2.0)({"intercept": 5.0, "beta": jnp.array([1.0, 2.0])}))  # 2 / 2 * (1 + 4)
    5.0
    """

    def checked(value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            return value
        value = np.array(value, float)
        if not (np.isfinite(value) & (value >= 0)).all():
            raise ValueError(f"The ridge strength must be finite and not negative, but it is {value}.")
        return value

    strength = (
        {k: checked(v) for k, v in strength.items()} if hasattr(strength, "keys") else checked(strength)
    )
    return Ridge(
        strength, None if exclude is None else (exclude,) if isinstance(exclude, str) else (*exclude,)
    )
