"""The methods of a fit that can predict. A model supplies `surface`, and gets the rest."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxcat.fitting.fit import Fit
from jaxcat.inference import effects, prediction
from jaxcat.inference.prediction import Surface

if TYPE_CHECKING:
    import pandas as pd

At = Mapping[str, Any] | str | None


class Predicting(Fit):
    """A regression with predictions and marginal effects."""

    def _surface(self, kind: str = "response") -> Surface:
        """What the model predicts on the scale `kind`."""
        raise NotImplementedError

    def predict(
        self,
        new: Any = None,
        kind: str = "response",
        interval: bool | str = False,
        *,
        alpha: float = 0.05,
        offset: Any = None,
    ) -> Any:
        """Predictions on the "response" or "link" scale: one for each row of `new`, or of the fit's data.

        With `interval=True` the result has the columns `estimate`, `se`, `lower` and `upper`, for confidence
        intervals of level `1 - alpha`. An offset comes from the same column of `new` as in the fit, unless
        `offset` gives another column, an array or a number. Rows with missing values give NaN.
        """
        if interval not in (True, False, None, "confidence"):
            raise ValueError(
                f'interval must be True or "confidence", not {interval!r}. Set the level with alpha=, and '
                "for the spread of new responses use simulate()."
            )
        return prediction.predict(self._surface(kind), new, alpha if interval else None, offset=offset)

    def marginal_effects(
        self,
        variables: str | Sequence[str] | None = None,
        at: At = None,
        *,
        kind: str = "response",
        alpha: float = 0.05,
    ) -> "pd.DataFrame":
        """Average marginal effects, with standard errors by the delta method.

        A numeric variable gives the average derivative, through all its smooth transforms and interactions. A
        factor, a 0/1 variable or one that enters only through steps, as in `I(age >= 65)`, gives the average
        change from its first level. `at` fixes variables in all rows, at each combination of values such as
        `{"age": [30, 50]}`; "mean" fixes the numeric ones at their means, unless they have only steps.
        """
        return effects.marginal_effects(self._surface(kind), variables, at, alpha)

    def marginal_means(self, at: At = None, *, kind: str = "response", alpha: float = 0.05) -> "pd.DataFrame":
        """The average prediction, with all rows given each combination of the values in `at`."""
        return effects.marginal_means(self._surface(kind), at, alpha)

    def marginal_contrasts(
        self,
        variable: str,
        values: Sequence[Any] | None = None,
        at: At = None,
        *,
        pairs: str = "reference",
        kind: str = "difference",
        alpha: float = 0.05,
    ) -> "pd.DataFrame":
        """Compare the marginal means at `values` of a variable, which by default are its levels.

        `pairs` is "reference" (each with the first), "sequential" or "all". `kind` is "difference", "ratio"
        or "odds_ratio"; ratios have their tests and intervals on the log scale.
        """
        return effects.marginal_contrasts(self._surface(), variable, values, at, pairs, kind, alpha)
