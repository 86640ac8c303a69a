"""`jc.Regression`: a model as the log-likelihood of one row, given its linear predictors."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.fitting.absorbing import fit_absorbed
from jaxcat.fitting.binding import StructuredLoglik
from jaxcat.fitting.categories import traced as traced_categories
from jaxcat.fitting.categories.pipeline import ONLY_FOR_CATEGORIES, set_up_categories
from jaxcat.fitting.mixed.entry import fit_with_effects, has_random_terms
from jaxcat.fitting.mixed.pipeline import MixedOptions
from jaxcat.fitting.regression import traced
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.pipeline import Options, Setup, read_rows, split_predictors
from jaxcat.fitting.sharded.regression import fit_sharded
from jaxcat.frames.shards import Shards
from jaxcat.frames.weights import Weighting
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.precision import callers_precision, float64


class Regression(Declarations, StructuredLoglik):
    """A model given by `row(eta, y, **shape)`, the log-likelihood of one row.

    `eta` is that row's linear predictor, or a dict of several by name. `shape` maps further arguments to
    starting values; they are estimated with the coefficients. A model with trials gets `trials=` too.
    Everything else is optional. A discrete response needs no hook, since its probabilities are summed.

    Hooks in JAX, for one row:

    - `mean(eta, **shape)`, of one trial, and `variance(eta, **shape)`.
    - `predictions`: further functions like `mean`, by the `kind` under which `predict` gives them.
    - `saturated(y, **shape)`: the largest value of `row`. It may be 0, or a tuple of the predictors over
      which to search for it. By default the search is over the first.
    - `constant(y, trials, dispersion)`: the part of the log-likelihood that `row` leaves out.
    - `outcomes(eta, **shape)`: a row of probabilities and a row of responses, over which the observed
      information averages to the expected. It is for models whose `mean` and `support` do not give that.

    Hooks in NumPy, for arrays of rows:

    - `cdf(eta, y, **shape)`, its complement `sf`, and `simulate(rng, eta, **shape)`. They get `dispersion=`
      too if the model has a dispersion or variance weights.
    - `start(y, weights)`: a level for the first predictor, or a dict of levels and shapes by name.

    Declarations:

    - `support`: a list of the possible responses, or "counts", "positive counts", "successes", "positive",
      "nonnegative", "proportions" or "any". Other responses are refused.
    - `link`: the `jc.Link` from the first predictor to the mean. It gives starting values, intervals and the
      link's tests. If it has shapes, they are estimated, and every hook gets them as the dict `link_shape`.
    - `bounds`: the range of each kind of prediction, within which its intervals stay.
    - `ratios`: by predictor, "odds" or "rate" if that is what `exp` of its slopes is a ratio of.
    - `nested`: simpler models by name, with the shapes that give them, as `{"Poisson": {"theta": np.inf}}`.
    - `dispersion`: `row` is at unit dispersion, which Pearson's statistic estimates. A `quasi` model has no
      likelihood beyond that.
    - `var_weights`: they "multiply" `row`, or reach the hooks as the "keyword" `precision`, or are to
      "refuse".
    - `information`: the kind for standard errors. "expected" holds where the model has an expectation.
    - `exponential`: whether the predictors' scores, or those of the predictors named, are proportional to
      `y - mean`. Left out, it is verified. `canonical` says that observed and expected information are equal.
    - `pure`: the hooks close over nothing that can change, so they are not traced again for each fit.
    - `name` and `title` head the summary. The coefficients of the `main` predictor have no prefix, the
      predictors `without_intercept` get none, and `hidden` shapes are left out of `params`.

    With `support="categories"`, `eta` is a vector with a predictor for each level but the reference, and `y`
    is 0 for the reference and counts the others from 1. With "ordered", `eta` holds the cuts `threshold -
    x'beta`, and `y` counts from the lowest level. Such a model has the results of `jc.multinomial` or
    `jc.ordinal`, and of the hooks above it takes `predictions` and `start(totals)`. It may declare more:

    - `picks`: `eta` is only the two cuts around the row's own category, and `row` gets `categories=`. The
      first category has no lower cut, and the last no upper; there the other one is repeated.
    - `thresholds`: "flexible", "equidistant" or "symmetric", as for `jc.ordinal`.
    - `separable`: `row` is a sum with one term for each cut.
    - `log_odds(count)`: the matrix that takes the predictors to the log-odds against the first category, if
      the model is such a softmax. `log_probabilities(eta, **shape)` gives all at once, if that is quicker.
    - `meaning`: a sentence for the summary. `categories` and `reference` are for use as a `loglik`.

    Use `fit`, or use the object itself as a `loglik` for `jc.fit` and `jc.mle`. Then `data` is `(X, y)` or a
    dict with "X", "y" and perhaps "offset" and "trials". With one `X`, `params` is its coefficients, or a
    dict of "beta" and the shapes. With a dict of designs, `params` has coefficients under the same keys, and
    the shapes. A matrix of coefficients makes its predictor a vector.

    >>> import jax.numpy as jnp
    >>> poisson = Regression(lambda eta, y: y * eta - jnp.exp(eta))
    >>> round(float(poisson.fit("y ~ 1", {"y": [2, 3, 7]}).params["Intercept"]), 4)  # log 4
    1.3863
    """

    def __repr__(self) -> str:
        return f"Regression({self._label})"

    @property
    def __name__(self) -> str:
        return f"the {self._label}"

    def likelihood(self, index: PyTree, size: int, data: PyTree) -> RegressionLikelihood:
        return (traced_categories if self._is_categorical else traced).traced_likelihood(
            self, index, size, data
        )

    @callers_precision()
    def init(self, data: PyTree) -> PyTree:
        """Starting values for `jc.mle` on `data`, which also show how `params` is shaped."""
        return (traced_categories if self._is_categorical else traced).initial_values(self, data)

    @float64()
    @recorded("Regression.fit")
    def fit(
        self,
        formula: Any,
        data: Any = None,
        *,
        levels: Sequence[Any] | None = None,
        reference: Any = None,
        trials: Any = None,
        weights: Any = None,
        sampling_weights: Any = None,
        var_weights: Any = None,
        offset: Any = None,
        absorb: Any = None,
        allow_bias: bool = False,
        quadrature: int | None = None,
        latent: Any = None,
        reml: bool = False,
        penalty: Callable[[Array], Array] | None = None,
        firth: bool = False,
        information: str | None = None,
        optimizer: Any = "newton",
        start: Any = None,
        max_iter: int = 300,
    ) -> Any:
        """Fit to `(formula, frame)` or `(y, X)`. Several predictors take a dict of formulas or of designs.

        One formula names the response. A key that is a tuple of names adds the same coefficients to all
        those predictors. `offset` and `absorb` go to the first. A categorical response arrives as codes.
        The other arguments are those of `jc.glm`, and for categories of `jc.multinomial` and `jc.ordinal`,
        whose further formulas have the keys "nominal" and "scale" beside "mean".
        """
        weighting = Weighting.of(weights, sampling_weights)
        columns = {"offset": offset, "trials": trials, "var_weights": var_weights}
        options = Options(penalty, firth, information, optimizer, start, max_iter)
        sides, asked = split_predictors(self, formula, data), MixedOptions(quadrature, latent, reml)
        if not self._is_categorical and (levels is not None or reference is not None):
            raise ValueError(ONLY_FOR_CATEGORIES)
        if absorb is not None and has_random_terms(sides[1]):
            raise ValueError(
                "absorb= does not go with random effects or smooth terms. Put the absorbed factors in the "
                "formula, or make them random."
            )
        if has_random_terms(sides[1]):
            return fit_with_effects(self, sides, weighting, columns, options, asked, levels, reference)
        asked.refuse_any()
        if absorb is not None:
            return fit_absorbed(
                self, sides, absorb, allow_bias, weighting, columns, options, levels, reference
            )
        shards = Shards.of([sides[0], *sides[1].values(), sides[2], weighting.given, *columns.values()])
        if shards and (
            fit := fit_sharded(self, shards, sides, weighting, columns, options, levels, reference)
        ):
            return fit
        if self._is_categorical:
            return set_up_categories(self, *sides, weighting, columns, options, levels, reference).fit()
        prepared = read_rows(*sides, weighting, columns)
        return Setup(self, prepared, weighting, options).fit()
