"""`jc.fit_many`: one design, many responses."""

from collections.abc import Mapping
from typing import Any

from jaxcat.fitting.many import ManyFits, fit_each
from jaxcat.fitting.regression.model import Regression
from jaxcat.fitting.regression.pipeline import Options
from jaxcat.frames.formula import split_formula
from jaxcat.frames.weights import Weighting
from jaxcat.models.glm.entry import PARTS, model_and_parts
from jaxcat.models.glm.family import Family
from jaxcat.runtime.calls import recorded
from jaxcat.runtime.precision import float64


@float64()
@recorded("fit_many", dropped=("responses",))
def fit_many(
    responses: Any,
    predictors: Any,
    data: Any = None,
    family: str | Family | Regression = "binomial",
    link: Any = None,
    *,
    trials: Any = None,
    weights: Any = None,
    var_weights: Any = None,
    offset: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> ManyFits:
    """Fit `jc.glm` to each column of `responses`, on the design `predictors`: "x + g" with `data`, or `X`.

    `responses` is a matrix or a frame, or a list of columns of `data`. A NaN leaves that row out for that
    response alone. `options` are `glm`'s `penalty`, `firth`, `information` and `max_iter`, and its further
    predictors, such as `zero`. The `family` may be a whole `jc.Regression`, with a dict of `predictors`.

    >>> import numpy as np
    >>> fits = fit_many(np.array([[2, 1], [3, 1], [7, 4]]), np.ones((3, 1)), family="poisson")
    >>> np.exp(fits.params).round(6).to_numpy().ravel()  # the means
    array([4., 2.])
    """
    if "sampling_weights" in options:
        raise ValueError("fit_many gives no design-based errors. Fit each response with sampling_weights=.")
    if not isinstance(family, Regression):
        model, parts = model_and_parts(
            family, link, **{name: options.pop(name) for name in PARTS & options.keys()}
        )
    elif link is None:
        model, parts = family, {}
    else:
        raise ValueError("A jc.Regression has its link in its row function. Leave out link=.")
    predictors = dict(predictors) if isinstance(predictors, Mapping) else {model.main: predictors, **parts}
    for text in predictors.values():
        if isinstance(text, str) and (left := split_formula(text)[0]) is not None:
            raise ValueError(f'The responses are given apart, so write the formula without "{left}".')
    columns = {"offset": offset, "trials": trials, "var_weights": var_weights}
    return fit_each(
        model, responses, predictors, data, Weighting.of(weights), columns, Options(**options), progress
    )
