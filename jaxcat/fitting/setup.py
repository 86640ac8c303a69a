"""What the named models share: reading their arguments, laying out parameters, and penalties."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcat.engine.constraints import Constrained, Constraints, flatten
from jaxcat.engine.design import Loading, Term, own_slots
from jaxcat.engine.objective import ParameterPenalty
from jaxcat.fitting.ridge import Ridge
from jaxcat.frames.design import Design
from jaxcat.frames.prepare import split_formula
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.closures import detached
from jaxcat.runtime.freeze import freeze


def split_call(first: Any, second: Any) -> tuple[Any, Any, Any]:
    """The response, the predictors and the frame, from `(formula, frame)` or from `(y, X)`."""
    if second is None:
        raise TypeError("Give a formula and a data frame, or a response y and a design X.")
    if not isinstance(first, str):
        return first, second, None
    response, predictors = split_formula(first)
    if response is None:
        raise ValueError(f'The formula {first!r} has no response. Write it like "y ~ x".')
    return response, predictors, second


@dataclass
class Parameters:
    """The flat parameters of a regression, built up piece by piece."""

    names: list[str] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    labels: dict[str, tuple[int, ...]] = field(default_factory=dict)
    shapes: dict[int, Any] = field(default_factory=dict)
    spared: list[int] = field(default_factory=list)  # constant columns and shapes, which a ridge leaves alone

    def add(self, names: Sequence[str]) -> Array:
        """The positions of new parameters."""
        self.names += names
        return np.arange(len(self.names) - len(names), len(self.names))

    def add_design(self, design: Design, loading: Loading = own_slots([0]), prefix: str = "") -> Array:  # noqa: B008
        """One coefficient for each column of `design`."""
        index = self.add([prefix + name for name in design.names])
        self.terms += design.engine_terms(index[:, None], loading)
        if design.constant is not None and np.count_nonzero(design.constant) == 1:
            self.spared += index[design.constant != 0].tolist()
        first = int(index[0]) if len(index) else 0
        self.labels |= {
            prefix + label: tuple(first + j for j in columns) for label, columns in design.terms.items()
        }
        return index

    def add_shapes(self, shapes: Mapping[str, Any], prefix: str = "") -> None:
        for name, value in shapes.items():
            if np.ndim(value.value if isinstance(value, Constrained) else value):
                raise ValueError(f"The shape {name!r} must be one number. Give each entry a name of its own.")
            self.shapes[int(self.add([prefix + name])[0])] = value
            self.spared.append(len(self.names) - 1)

    def start(self) -> tuple[Array, Constraints]:
        """Zero coefficients and the shapes' starting values, and the shapes' constraints."""
        start = np.zeros(len(self.names))
        if not self.shapes:
            return start, Constraints(len(start))
        positions = list(self.shapes)
        start[positions], layout = flatten(list(self.shapes.values()))
        return start, Constraints(
            len(start), tuple((positions[j], lo, hi) for j, lo, hi in layout.constraints.bounds)
        )


def frozen_penalty(
    penalty: Callable[[PyTree], Array] | None,
    theta: Array,
    unravel: Callable[[Array], PyTree],
    names: Sequence[str] | None = None,
    spared: Sequence[int] = (),
) -> ParameterPenalty | None:
    """The user's `penalty(params)`, as a function of the flat parameters. Call it under `float64` if eager.

    A named model gives the `names` of `params`, so that a ridge can tell the slopes from the rest, and in
    `spared` the positions of intercepts and shapes whose names do not show it.
    """
    if penalty is None:
        return None
    if not callable(penalty):
        raise TypeError(f"penalty must be a function of the parameters, such as jc.ridge({penalty!r}).")
    if isinstance(penalty, Ridge) and names is not None:
        return ParameterPenalty(freeze(lambda theta: penalty.on(theta, names, spared), theta))
    fresh = detached(penalty)
    frozen = freeze(lambda theta: fresh(unravel(theta)) + 0 * theta.sum(), theta)
    if frozen.output.shape != ():
        raise ValueError(
            f"penalty must return one number, but it returned shape {frozen.output.shape}. Sum it."
        )
    return ParameterPenalty(frozen)


def user_start(start: Any, default: Array, names: Sequence[str]) -> Array:
    """`default`, overwritten by the user's values: by name from a mapping or Series, or else by position."""
    if hasattr(start, "keys"):
        if unknown := [name for name in start.keys() if name not in names]:  # noqa: SIM118
            raise ValueError(f"start names {unknown}, which are not among the parameters {list(names)}.")
        return np.array([start.get(name, value) for name, value in zip(names, default, strict=True)], float)
    start = np.asarray(start, float)
    if start.ndim != 1 or len(start) > len(default):
        raise ValueError(f"start has shape {start.shape}, but there are {len(default)} parameters.")
    return np.concatenate([start, default[len(start) :]])
