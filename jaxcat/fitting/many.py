"""`jc.fit_many`: one GLM design, many responses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.errors import AliasedWarning, listed, warn
from jaxcat.fitting.members import Members
from jaxcat.frames.columns import Column
from jaxcat.frames.prepare import Prepared, prepare, split_formula
from jaxcat.frames.response import Response
from jaxcat.inference.refits import OK, Refits, Refitter, conditioned, groups, joined
from jaxcat.inference.results import two_sided
from jaxcat.links import as_link
from jaxcat.models.glm.entry import feasible_start, fit_glm, glm_problem, row_data, typical_mean
from jaxcat.models.glm.families import Family, as_family
from jaxcat.models.glm.fit import GLMFit
from jaxcat.models.glm.likelihood import GLM
from jaxcat.report.summary import Summary
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import float64

if TYPE_CHECKING:
    import pandas as pd

_STARTS = 16  # responses with like means share their starting values


@dataclass(eq=False, repr=False)
class ManyFits(Members):
    """Frames with a row for each response and a column for each parameter. `fits[name]` is one whole fit."""

    title: str
    _names: list[str]
    _refits: Refits
    _member: Callable[[int], GLMFit] = field(kw_only=True)
    _whole: Callable[[int], GLMFit] = field(kw_only=True)
    _family: Family = field(kw_only=True)

    _consequence = (
        "Their estimates are infinite or NaN. See `status`, and take one fit by its name to learn more."
    )

    def __len__(self) -> int:
        return len(self.status)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.status.index)

    def __getitem__(self, name: Any) -> GLMFit:
        with float64():
            return self._whole(self.status.index.get_loc(name))

    def _frame(self, values: Array) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(values[:, : len(self._names)], self.status.index, self._names, copy=True)

    def _each(self, *attributes: str) -> "pd.DataFrame":
        import pandas as pd

        values = np.full((len(self), len(attributes)), np.nan)
        with float64():
            for j in np.flatnonzero(np.isfinite(self._refits.value)):
                fit = self._member(int(j))
                values[j] = [getattr(fit, attribute) for attribute in attributes]
        return pd.DataFrame(values, self.status.index, attributes)

    @cached_property
    def statistics(self) -> "pd.DataFrame":
        """Each fit's `nobs`, `df_resid`, `llf`, `deviance` and `aic`, and a negative binomial's `theta`."""
        shapes = ["theta"] * (self._family.name == "negative_binomial")
        return self._each("nobs", "df_resid", "llf", "deviance", "aic", *shapes)

    @cached_property
    def _dispersion(self) -> tuple[Array, Array]:
        if not self._family.dispersion:
            return np.ones((len(self), 1)), None
        return tuple(self._each("dispersion", "df_resid").to_numpy().T[:, :, None])

    @property
    def dispersion(self) -> "pd.Series":
        import pandas as pd

        return pd.Series(self._dispersion[0][:, 0], self.status.index, name="dispersion", copy=True)

    @property
    def params(self) -> "pd.DataFrame":
        return self._frame(self._refits.params)

    @property
    def bse(self) -> "pd.DataFrame":
        return self._frame(self._refits.se * np.sqrt(self._dispersion[0]))

    @property
    def tvalues(self) -> "pd.DataFrame":
        return self.params / self.bse

    @property
    def pvalues(self) -> "pd.DataFrame":
        return self._frame(two_sided(self.tvalues.to_numpy(), self._dispersion[1]))

    def to_frame(self) -> "pd.DataFrame":
        """A tidy frame, with a row for each response and parameter."""
        import pandas as pd

        parts = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "pvalue": self.pvalues}
        index = pd.MultiIndex.from_product([self.status.index, self._names], names=["response", "term"])
        return pd.DataFrame({name: x.to_numpy().ravel() for name, x in parts.items()}, index).reset_index()

    def summary(self) -> Summary:
        """The quartiles of each estimate, over the fits that did not fail."""
        table = self.params[self.status == OK].quantile([0.25, 0.5, 0.75]).T
        facts = [("Responses", len(self)), ("Failed", self.n_failed)]
        return Summary(self.title, facts, table.set_axis(["25%", "median", "75%"], axis=1), self._notes())


def _read(responses: Any, data: Any) -> tuple[Array, list[Any], Any]:
    """The responses as a matrix of numbers, their names, and their pandas index if they have one."""
    if isinstance(responses, list | tuple) and responses and all(isinstance(r, str) for r in responses):
        if data is None or (absent := [r for r in responses if r not in getattr(data, "columns", data)]):
            raise ValueError(f"The data have no column {responses[0] if data is None else absent[0]!r}.")
        responses = data[list(responses)] if hasattr(data, "iloc") else {r: data[r] for r in responses}
    values: Any
    if isinstance(responses, dict):
        names, values = list(responses), np.column_stack(list(responses.values()))
    else:
        names, values = list(getattr(responses, "columns", [])), responses
    try:
        values = (
            values.to_numpy(float, na_value=np.nan) if hasattr(values, "iloc") else np.asarray(values, float)
        )
    except (TypeError, ValueError):
        raise ValueError(
            "The responses must be numbers or booleans. Code a level as `frame == 'yes'`."
        ) from None
    if values.ndim != 2 or not values.size or len(set(names)) != len(names):
        raise ValueError(
            f"The responses have shape {values.shape}. Give a matrix with a row for each observation and a "
            "column for each response, or the distinct names of columns of `data`."
        )
    if np.isinf(values).any():
        raise ValueError(
            "The responses have infinite values. Correct them, or mark them as missing with NaN."
        )
    return (
        values,
        names or list(range(values.shape[1])),
        responses.index if hasattr(responses, "iloc") else None,
    )


@dataclass(frozen=True, eq=False)
class _Columns:
    """The responses one by one, as the caller would pass them to `glm`."""

    values: Array
    index: Any
    names: list[Any]

    def __getitem__(self, j: int) -> Any:
        import pandas as pd

        y = self.values[:, j]
        return y if self.index is None else pd.Series(y, self.index, name=self.names[j])


def _members(template: Any, prepared: Prepared, family: Family, values: Array, names: list[Any]) -> list[Any]:
    """The likelihood of each response. A missing value becomes a row of weight zero."""
    responses = np.array(values.T, order="C")
    missing = np.isnan(responses)
    responses[missing] = 1.0

    def checked(name: Any, y: Array, columns: dict[str, Array]) -> dict[str, Array]:
        return row_data(columns, family, Response(str(name), (str(name),), (Column(y),)))[0]

    try:
        tiled = {
            key: np.tile(column, len(names)) for key, column in prepared.columns.items() if key != "offset"
        }
        y = checked("", responses.ravel(), tiled)["y"].reshape(responses.shape)
    except ValueError:  # again one by one, to name the response
        for name, y in zip(names, responses, strict=True):
            checked(name, y, prepared.columns)
        raise
    members = [template.with_response(row) for row in y]
    for j in np.flatnonzero(missing.any(axis=1)):
        members[j] = members[j].reweighted(
            ~missing[j] * (1.0 if template.weights is None else template.weights)
        )
    return members


def _member_fit(finish: Any, refitter: Refitter, refits: Refits, members: list[Any], j: int) -> GLMFit:
    return finish(refitter.problem_for(members[j]), refitter.optimum(refits, members, j))


def _whole_fit(model: GLM, prepare_for: Any, options: dict[str, Any], responses: Any, j: int) -> GLMFit:
    return fit_glm(model, prepare_for(responses[j]), **options)


def fit_many(
    responses: Any,
    predictors: Any,
    data: Any = None,
    family: str | Family = "binomial",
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
    response alone. `options` are `glm`'s `penalty`, `firth`, `information` and `max_iter`.

    >>> fits = fit_many(np.array([[2, 1], [3, 1], [7, 4]]), np.ones((3, 1)), family="poisson")
    >>> np.exp(fits.params).round(6).to_numpy().ravel()  # the means
    array([4., 2.])
    """
    import pandas as pd

    family = as_family(family)
    values, names, index = _read(responses, data)
    if isinstance(predictors, str) and "~" in predictors:
        left, predictors = split_formula(predictors)
        if left is not None:
            raise ValueError(f'The responses are given apart, so write the formula without "{left}".')
    columns = {"offset": offset, "trials": trials, "var_weights": var_weights}
    prepare_for = partial(
        prepare,
        predictors={"mean": predictors},
        data=data,
        weights=weights,
        columns=columns,
        zero_drops=("trials", "var_weights"),
    )
    ones = np.ones(len(values))  # a response that every family allows
    prepared = prepare_for(ones if index is None else pd.Series(ones, index, name="responses"))
    with float64():
        model = GLM(family.frozen(), as_link(family.link if link is None else link).frozen())
        problem, finish = glm_problem(model, prepared, **options)
        template: Any = problem.objective.likelihood
        members = _members(template, prepared, family, prepared.rows.take(values), names)
        objective = conditioned(problem)
        shown = len(problem.names) - len(family.shape) * family.built_in
        refitter = Refitter(problem, objective, len(members), np.arange(len(problem.names)) < shown, True)

        def start(j: int) -> Array:
            mean = typical_mean(family, members[j].data, members[j].weights)
            theta = feasible_start(model, members[j], prepared.designs["mean"], problem.start, mean)
            return objective.to_working(theta)

        starts = np.empty((len(members), objective.constraints.size))
        for alike in np.array_split(np.argsort(np.nansum(values, axis=0)), min(_STARTS, len(members))):
            starts[alike] = start(alike[len(alike) // 2])
        parts, done = [], 0
        for group in groups(iter(members), len(members), progress):
            parts.append(refitter.solve(group, starts[done : (done := done + len(group))]))
    refits = joined(parts)

    result = ManyFits(
        pd.Series(refits.status, pd.Index(names, name="response"), name="status"),
        f"GLMs of {len(names):,} responses: {family.name} family, {model.link.name} link",
        list(problem.names[:shown]),
        refits,
        _member=partial(_member_fit, finish, refitter, refits, members),
        _whole=partial(_whole_fit, model, prepare_for, options, _Columns(values, index, names)),
        _family=family,
    )
    if refitter.aliased.any():
        which = listed(problem.names[int(j)] for j in np.flatnonzero(refitter.aliased))
        warn(f"Left out as combinations of earlier columns, and shown as NaN: {which}.", AliasedWarning)
    result.announce()
    return result
