"""Hypotheses of a mixed model: about its variances, and as smaller fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.fitting.mixed.checks import same_groups
from jaxcat.inference.boundaries import implied_value
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.hypotheses import independent_rows
from jaxcat.inference.nesting import nest
from jaxcat.inference.nulls import Equations, IrregularError, Null
from jaxcat.runtime.backend import Array

if TYPE_CHECKING:
    from jaxcat.fitting.mixed.fit import MixedFit

_NOT_NESTED = "so the fits are treated as not nested. Compare them by AIC or BIC."


@dataclass(eq=False)
class _MixedNull(Null):
    """A variance of 0 or a correlation of 1 is a model like any other, and needs no point to stand for it."""

    @cached_property
    def _finite(self) -> Equations:
        if all(self.fit._parameters[end.position].role is Role.VARIANCE for end in self.ends):
            return Equations(self.matrix, self.values)
        return super()._finite


def null_of(fit: "MixedFit", matrix: Array, values: Array, maximum: float | None = None) -> Null:
    """The hypothesis, in which an effect without variance has no correlations either."""
    pairs, eye, finite = fit._layout.pair_positions, np.eye(matrix.shape[1]), np.isfinite(values)
    absent = np.array([implied_value(matrix[finite], values[finite], eye[j]) == 0 for j in pairs.diagonal()])
    if not absent.any():
        return _MixedNull(fit, matrix, values, known_maximum=maximum)
    if absent.all() and fit._layout.latent_positions:
        raise IrregularError(
            "without variance the shapes of the latent law have no effect, so the statistic has no "
            "chi-square law",
            "Test the variance with normal effects, or use jc.bootstrap_test.",
        )
    lost = np.unique(pairs[absent][pairs[absent] >= 0])
    matrix, values = independent_rows(np.vstack([matrix, eye[lost]]), np.append(values, np.zeros(len(lost))))
    only_variances = not np.delete(matrix, pairs[pairs >= 0], axis=1).any()
    identified = only_variances or Null(fit, *_without(matrix, values, pairs[pairs >= 0])).identified
    return _MixedNull(fit, matrix, values, known_maximum=maximum, known_identified=identified)


def _without(matrix: Array, values: Array, positions: Array) -> tuple[Array, Array]:
    """The equations that leave the parameters at `positions` alone."""
    kept = ~matrix[:, positions].any(axis=1)
    return matrix[kept], values[kept]


def _twins(large: "MixedFit", small: "MixedFit") -> list[int]:
    """For each of the smaller fit's effects, the larger one's with the same column and the same groups."""
    ours, theirs, found = large._marginal.effects, small._marginal.effects, list[int]()
    for c, component in enumerate(small._layout.structure.components):
        for d, other in enumerate(large._layout.structure.components):
            if (
                (other.predictor, other.category) == (component.predictor, component.category)
                and np.allclose(ours.values[d], theirs.values[c], 1e-12, 0)
                and same_groups(ours.codes[other.factor], theirs.codes[component.factor])
            ):
                found.append(d)
                break
        else:
            raise ValueError(
                f"Only the smaller fit has {small._layout.structure.parameter_name(c, c)}, {_NOT_NESTED}"
            )
    return found


def _held_variances(large: "MixedFit", small: Any) -> dict[int, float]:
    """The values at which the random effects' parameters give the smaller fit's effects."""
    pairs = large._layout.pair_positions
    held = dict.fromkeys(pairs[pairs >= 0].tolist(), 0.0)
    if not isinstance(small, type(large)):
        return held
    twins = _twins(large, small)
    kept = pairs[np.ix_(twins, twins)][small._layout.pair_positions >= 0]
    if (kept < 0).any():
        raise ValueError(f"Some effects are correlated only in the smaller fit, {_NOT_NESTED}")
    held = {position: value for position, value in held.items() if position not in kept}
    ours, theirs = large._layout.latent, small._layout.latent
    if ours == theirs:
        return held
    if ours is None or (shapes := ours.nested.get("probit" if theirs is None else theirs.name)) is None:
        raise ValueError(
            f"The larger fit's latent law does not declare the smaller one's in nested=, {_NOT_NESTED}"
        )
    return held | {
        large._problem.names.index(f"latent:{name}"): value
        for name, value in ours.layout.entries(shapes).items()
    }


def _check_method(large: "MixedFit", small: Any, same_fixed_part: bool) -> None:
    ours, theirs = large._marginal, small._marginal if isinstance(small, type(large)) else None
    if ours.restricted != (theirs is not None and theirs.restricted) or (
        ours.restricted and not same_fixed_part
    ):
        raise ValueError(
            "A restricted likelihood compares only with that of another REML fit of the same fixed terms. "
            "Fit both with reml=False, or state the hypothesis as text."
        )
    if theirs is not None and large._fixed_rule != small._fixed_rule:
        remedy = "quadrature=1" if 1 in (large._fixed_rule, small._fixed_rule) else "the same quadrature="
        raise ValueError(
            f"The fits approximate their likelihoods differently: by {large._approximation}, and by "
            f"{small._approximation}. Fit both with {remedy}."
        )


def _maximum(fit: Any) -> float:
    """The log-likelihood at the maximum, over a dispersion too."""
    return fit.llf if fit._dispersion_df is None else fit.loglik_at(fit.dispersion_ml)


def nested(large: "MixedFit", small: Fitted) -> Null:
    """`small` as a restriction on `large`. The fixed parts are compared as fits of their own."""
    if small._optimum.rank > large._optimum.rank:
        raise ValueError("The hypothesis must be the smaller fit. Call the test on the larger fit.")
    is_penalised = [fit._problem.objective.penalty is not None for fit in (large, small)]
    if any(is_penalised):
        raise ValueError(
            "A penalised mixed model is not compared with another fit. State the hypothesis as text."
        )
    plain = small._layout.part.fit if isinstance(small, type(large)) else small
    fixed = nest(large._layout.part.fit, plain)
    _check_method(large, small, fixed.df == 0)
    held, eye = _held_variances(large, small), np.eye(len(large._parameters))
    matrix = np.vstack([fixed.matrix @ eye[large._layout.places], eye[list(held)]])
    if large._layout.part.setup.model.dispersion:
        maximum: float | None = _maximum(small)
    else:
        maximum = fixed.maximum + _maximum(small) - _maximum(plain)
    values = np.append(fixed.values, list(held.values()))
    null = null_of(large, matrix, values, None if large._marginal.restricted else maximum)
    null.known_identified |= bool(set(held) & set(large._layout.latent_positions)) and fixed.identified
    return null
