"""The loss of a fit's model on some of its rows, at other parameters than the fit's."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.fitting.categories.fit import CategoricalFit
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.predicting import Predicting
from jaxcat.fitting.regression.fit import RegressionFit
from jaxcat.runtime.backend import Array

_NAMES = ("log", "deviance", "squared", "error")


def _squared(y: Array, predicted: Array) -> Array:
    """For categories, Brier's score."""
    if predicted.ndim == 1:
        return (y - predicted) ** 2
    return ((predicted - (y[:, None] == np.arange(predicted.shape[1]))) ** 2).sum(axis=1)


def _error(y: Array, predicted: Array) -> Array:
    """The share of wrong classes. A binomial `y` is the share of successes."""
    return (
        np.where(predicted > 0.5, 1 - y, y) if predicted.ndim == 1 else 1.0 * (predicted.argmax(axis=1) != y)
    )


class Loss:
    """A `loss` as `jc.cross_validate` takes it. One trial of a binomial row counts as an observation."""

    def __init__(self, fit: Fit, loss: Any) -> None:
        self.fit, self.likelihood = fit, fit._problem.objective.likelihood
        law = fit._law if isinstance(fit, RegressionFit) else None
        has_no_density = law is not None and (law.dispersion or law.quasi)
        loss = ("deviance" if has_no_density else "log") if loss is None else loss
        if not callable(loss) and loss not in _NAMES:
            raise ValueError(
                f"loss must be a function or one of {', '.join(map(repr, _NAMES))}, not {loss!r}."
            )
        self.name: str = getattr(loss, "__name__", "custom").strip("<>") if callable(loss) else loss
        self._function = loss if callable(loss) else {"squared": _squared, "error": _error}.get(loss)
        if loss == "log" and has_no_density:
            raise ValueError('The log loss of this family depends on its dispersion. Use loss="deviance".')
        if loss == "deviance" and not isinstance(fit, CategoricalFit):
            if law is None or fit._parameters.positions(Role.SHAPE):
                raise ValueError(
                    "The deviance needs a saturated model that is the same in every fold. A plain loglik, a "
                    'mixed model and a family with an estimated shape have none. Use loss="log".'
                )
        elif self._function is not None and not (isinstance(fit, Predicting) and self.likelihood.regression):
            raise ValueError(
                f'The {self.name} loss needs a regression without random effects. Use loss="log".'
            )
        elif loss == "error" and law is not None and not (law.support.trials or law.values == (0, 1)):
            raise ValueError(
                'loss="error" counts wrong classes, so it is for binomial and categorical models.'
            )

    @cached_property
    def _best(self) -> Array:
        """For each row, the engine's log-likelihood at which its loss is zero."""
        if self.name == "log":
            return -self.fit._row_constants()
        is_regression = isinstance(self.fit, RegressionFit)
        return self.fit._diagnostics.saturated if is_regression else np.zeros(self.likelihood.n_rows)  # type: ignore[attr-defined]

    def _of_predictions(
        self, rows: Array, part: Any, function: Callable[..., Any]
    ) -> Callable[[Array], Array]:
        fit: Any = self.fit
        surface = fit._surface()
        curves = surface.rows(fit._prepared.designs, fit._prepared.columns)
        curves = curves.take(rows if fit._origin is None else fit._origin[rows])
        trials = part.data.get("trials")
        y = part.data["y"] if trials is None else part.data["y"] / trials

        def losses(theta: Array) -> Array:
            predicted = curves.map_rows(surface.function, theta)
            found = np.asarray(
                function(y.copy(), predicted[0] if surface.labels is None else predicted.T), float
            )
            if found.shape != (len(rows),):
                raise ValueError(
                    f"loss(y, predicted) must give one value a row, not the shape {found.shape}."
                )
            return found if trials is None else found * trials

        return losses

    def means(self, rows: Array, weights: Array, thetas: Sequence[Array]) -> tuple[Array, float]:
        """The mean loss of `rows` with `weights` at each of `thetas`, and how many observations they are."""
        part: Any = self.likelihood.take(rows)
        size = weights @ self.fit._row_sizes[rows]
        if self._function is not None:
            losses = map(self._of_predictions(rows, part, self._function), thetas)
        else:
            factor, best = 1.0 if self.name == "log" else 2.0, self._best[rows]
            losses = (factor * (best - part.row_values(theta)) for theta in thetas)  # type: ignore[assignment]
        return np.array([weights @ each for each in losses]) / size, float(size)
