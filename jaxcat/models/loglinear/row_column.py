"""The fit of Goodman's row-column association model, whose scores are estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.dense import moves
from jaxcat.engine.design import Block
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.frames.design import Design
from jaxcat.inference import submodels
from jaxcat.inference.nulls import Null
from jaxcat.inference.prediction import Surface
from jaxcat.inference.same_data import check_same_data
from jaxcat.models.loglinear.association import AssociationFit
from jaxcat.models.loglinear.cells import mean_table
from jaxcat.models.loglinear.multiplicative import PREDICTORS, Multiplicative, anchored, log_mean
from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum
from jaxcat.tables import effects
from jaxcat.tables.cells import pairs_index
from jaxcat.tables.measures import Estimate


@dataclass(frozen=True, eq=False)
class _AnchoredSurface(Surface):
    """Predictions of a model whose anchors get their scores through the offsets of two predictors."""

    term: Multiplicative = field(kw_only=True)

    def rows(self, designs: Mapping[str, Design], columns: Mapping[str, Array]) -> RegressionLikelihood:
        offset = self.term.offset(designs["mean"])
        offset[:, 0] = columns.get("offset", 0.0)
        return super().rows(designs, {}).shifted(offset)


def _log_mean(eta: Array) -> Array:
    return log_mean(dict(zip(PREDICTORS, eta, strict=True)))


_slopes = jax.jit(jax.vmap(jax.grad(_log_mean), 1, 1))


@dataclass(eq=False, repr=False)
class RowColumnFit(AssociationFit):
    """A log-linear fit with the term `multiplicative(a, b)`, which is `phi * mu[i] * nu[j]`.

    In `params` the two extreme levels of each variable have the scores 0 and 1, and are left out. So `phi`,
    which has the term's name, is the log odds ratio of their four cells.

    Examples
    --------
    >>> import jaxcat as jc
    >>> table = jc.Table([[40, 20, 10], [20, 20, 20], [10, 20, 40]])
    >>> fit = jc.loglinear(table, "multiplicative(a, b)")
    >>> fit.params.iloc[-3:].round(4).to_dict()  # log 16, and equal steps
    {'multiplicative(a, b)': 2.7726, 'score(a)[1]': 0.5, 'score(b)[1]': 0.5}
    """

    _term: Multiplicative = field(kw_only=True)

    def _model_state(self) -> dict[str, Any]:
        return super()._model_state() | {"anchors": self._term.anchors}

    def _surface(self, kind: str = "response") -> Surface:
        plain = super()._surface(kind)
        parts = {part.name: getattr(plain, part.name) for part in fields(plain)}
        surface = _AnchoredSurface(**parts, term=self._term)
        return replace(surface, terms=lambda designs: self._term.terms(designs["mean"]))

    def _rows(self, cells: np.ndarray) -> RegressionLikelihood:
        return self._surface().rows({"mean": super()._tangent(cells)}, {})

    def _log_means(self, cells: np.ndarray) -> np.ndarray:
        return np.asarray(_log_mean(self._rows(cells).predictors(self._optimum.theta)))

    def _means_at(self, optimum: Optimum) -> np.ndarray:
        return mean_table(optimum, self._prepared.cells, self.table.shape, _log_mean)

    def _tangent(self, cells: np.ndarray) -> Design:
        rows, theta, first = self._rows(cells), self._optimum.theta, self._term.first
        slopes = np.asarray(_slopes(rows.predictors(theta)))
        columns = np.einsum("sn,spn->np", slopes, moves(rows, None, np.eye(len(theta))[:, first:]))
        label = str(self._term.factor)
        return effects.with_term(super()._tangent(cells), label, self.names[first:], Block(columns))

    def _equations_of(self, smaller: TableFit) -> dict[int, float]:
        """Values for some parameters that may give a linear model: its scores, and 0 for what it lacks."""
        term, given = self._term, smaller._model_state().get("scores", {})
        held = {j: 0.0 for j, name in enumerate(self.names[: term.first]) if name not in smaller.names}
        if given.keys().isdisjoint(term.factor.variables):
            return held | dict.fromkeys(range(term.first, len(self.names)), 0.0)
        for name, ends, free, at in zip(
            term.factor.variables, term.anchors, term.free, term.positions, strict=True
        ):
            if name in given and smaller.table.levels[name] == self.table.levels[name]:
                held |= dict(zip(at.tolist(), anchored(given[name], ends)[free], strict=True))
        return held

    def _null(self, hypothesis: Any) -> Null:
        """A model with fixed scores is a restriction, if that has its parameter count and its maximum."""
        if isinstance(hypothesis, TableFit) and not isinstance(hypothesis, RowColumnFit):
            check_same_data(self, hypothesis)
            held = self._equations_of(hypothesis)
            null = Null(self, submodels.units(self, held).T, np.array(list(held.values())))
            same_size = held and len(held) == self._optimum.rank - hypothesis._optimum.rank
            if (
                same_size
                and np.isfinite(null.values).all()
                and np.isclose(null.maximum, hypothesis._optimum.value, 1e-9, 1e-6)
            ):
                return null
        return super()._null(hypothesis)

    def _normalised(self, weights: str, alpha: float) -> Any:
        """The intrinsic association, and then all scores, by the delta method with the weights held fixed."""
        if weights not in ("marginal", "uniform"):
            raise ValueError(f'weights must be "marginal" or "uniform", not {weights!r}.')
        term, theta = self._term, self._optimum.theta
        shares = [self.table.marginal(name).counts / self.table.total for name in term.factor.variables]
        shares = shares if weights == "marginal" else [np.ones(len(each)) for each in shares]
        sign = -1.0 if theta[term.first] < 0 else 1.0

        @jax.jit
        def normalised(values: Array) -> Array:
            centred = [x - w @ x / w.sum() for x, w in zip(term.scores(values), shares, strict=True)]
            rows, columns = (jnp.sqrt(w @ x**2) for x, w in zip(centred, shares, strict=True))
            strength = sign * values[term.first] * rows * columns
            return jnp.hstack([strength, centred[0] / rows, sign * centred[1] / columns])

        return self.delta(normalised, alpha)

    def level_scores(self, weights: str = "marginal", alpha: float = 0.05) -> Any:
        """The estimated score of every level, with the weighted mean 0 and the weighted sum of squares 1.

        The first variable's scores rise from its earlier extreme level to its later one, and the second
        variable's have the sign that makes the `intrinsic_association` positive.

        Parameters
        ----------
        weights : {"marginal", "uniform"}, default "marginal"
            Each level's share of the total, which the errors take as known, or else 1.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`, by variable and level.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table([[40, 20, 10], [20, 20, 20], [10, 20, 40]])
        >>> scores = jc.loglinear(table, "multiplicative(a, b)").level_scores("uniform")
        >>> round(float(scores.loc[("a", 2), "estimate"]), 4)  # sqrt(1 / 2)
        0.7071
        """
        labels = [(name, level) for name in self._term.factor.variables for level in self.table.levels[name]]
        return self._normalised(weights, alpha).iloc[1:].set_axis(pairs_index(labels, ["variable", "level"]))

    def intrinsic_association(self, weights: str = "marginal", alpha: float = 0.05) -> Estimate:
        """The strength `phi` of the association, for the normalised scores of `level_scores`.

        It is no test of independence, under which the scores do not exist.

        Parameters
        ----------
        weights : {"marginal", "uniform"}, default "marginal"
            As for `level_scores`.
        alpha : float, default 0.05
            The interval has the level `1 - alpha`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table([[40, 20, 10], [20, 20, 20], [10, 20, 40]])
        >>> round(float(jc.loglinear(table, "multiplicative(a, b)").intrinsic_association("uniform")), 4)
        1.3863
        """
        figures = self._normalised(weights, alpha).iloc[0][["estimate", "se", "lower", "upper"]]
        estimate, se, lower, upper = figures.tolist()
        return Estimate(
            f"Intrinsic association, with {weights} weights", estimate, se, lower, upper, 1 - alpha
        )

    def _coding_notes(self) -> list[str]:
        ends = [
            f"{name} has the score 0 at {levels[low]} and 1 at {levels[high]}"
            for name, (low, high) in zip(self._term.factor.variables, self._term.anchors, strict=True)
            for levels in [self.table.levels[name]]
        ]
        return [*super()._coding_notes(), f"Here {', and '.join(ends)}. `level_scores` normalises them."]
