"""From a regression and its data to a problem and a fit. Streams and batches share these steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.objective import Objective
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.errors import ConvergenceError
from jaxcat.fitting.eliminated import fit_class
from jaxcat.fitting.regression import layout, starts
from jaxcat.fitting.regression.declarations import Declarations
from jaxcat.fitting.regression.fit import RegressionFit
from jaxcat.fitting.regression.hooks import response_law
from jaxcat.fitting.setup import frozen_penalty, split_call, user_start
from jaxcat.fitting.smooths import at_best_dispersion, with_smooths
from jaxcat.frames import support
from jaxcat.frames.prepare import Prepared, prepare, split_formula
from jaxcat.frames.response import Response
from jaxcat.frames.source import is_frame
from jaxcat.frames.weights import Weighting
from jaxcat.inference.law import Data, ResponseLaw
from jaxcat.links import LINKS
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum, Problem
from jaxcat.solve.firth import with_firth
from jaxcat.solve.large_factor import estimate_regression
from jaxcat.solve.smoothness import Scaled, smoothed

ZERO_DROPS = ("trials", "var_weights")
"""A row with a zero in one of these columns holds no observation."""


@dataclass(frozen=True, eq=False)
class Options:
    """How to fit, as every entry point takes it."""

    penalty: Callable[[Array], Array] | None = None
    firth: bool = False
    information: str | None = None
    optimizer: Any = "newton"
    start: Any = None
    max_iter: int = 300


def split_predictors(model: Declarations, formula: Any, data: Any) -> tuple[Any, dict[Any, Any], Any]:
    """The response, the predictors by name and the frame, from a formula, a dict of them, or arrays."""
    if not (isinstance(formula, Mapping) and any(isinstance(text, str) for text in formula.values())):
        response, predictors, frame = split_call(formula, data)
        return (
            response,
            dict(predictors)
            if isinstance(predictors, Mapping) and is_frame(predictors)
            else {model.main: predictors},
            frame,
        )
    sides = {key: split_formula(x) if isinstance(x, str) else (None, x) for key, x in formula.items()}
    responses = {left for left, _ in sides.values()} - {None}
    if len(responses) != 1:
        raise ValueError(
            'Exactly one response must stand left of a "~", as in {"mean": "y ~ x", "log_sd": "~ g"}.'
        )
    return responses.pop(), {key: right for key, (_, right) in sides.items()}, data


def read_rows(
    response: Any, predictors: Mapping[Any, Any], frame: Any, weighting: Weighting, columns: Mapping[str, Any]
) -> Prepared:
    """`prepare`, with the weights checked for what they mean. `columns` are the offset and its like."""
    prepared = prepare(
        response,
        predictors,
        frame,
        weights=weighting.given,
        columns=columns,
        zero_drops=ZERO_DROPS,
        frequencies=not weighting.sampling,
    )
    prepared.weights = weighting.checked(prepared.weights)
    return prepared


def row_data(
    model: Declarations, response: Response, columns: Mapping[str, Array], weighting: Weighting
) -> tuple[Data, str | None]:
    """The response, checked against the support, with its columns; and the level that counts as a success."""
    trials, precision, allowed = columns.get("trials"), columns.get("var_weights"), model._range
    modelled = None
    data: dict[str, Any] = {"trials": trials, "precision": precision}
    if allowed.trials:
        data, modelled = support.successes(response, trials, precision, model.quasi)
    elif trials is not None and model.support is not None:
        raise ValueError(
            f"trials= is for the binomial families, not for the {model._label}. For the exposures of counts "
            "use offset=, and for those of rates var_weights=."
        )
    elif precision is not None and model.var_weights == "refuse":
        raise ValueError(
            f"The {model._label} has no dispersion for var_weights= to divide. For exposures use offset=, "
            "and for frequencies weights=."
        )
    elif isinstance(model.support, str):
        data["y"] = support.numbers(response, allowed, model._label, precision is None and not model.quasi)
    else:
        data["y"] = response.numeric() if response.is_numeric else response.categories()[0]
    if model._values is not None:
        support.among(response, data["y"], model._values)
    if allowed.discrete and weighting.is_ambiguous and precision is None and model.quasi and trials is None:
        support.refuse_weighted_fractions(response, data["y"])
    return {key: value for key, value in data.items() if value is not None}, modelled


class Setup:
    """A `model` with its `prepared` rows: its `law`, its `problem`, and the way to a fit."""

    def __init__(
        self, model: Declarations, prepared: Prepared, weighting: Weighting, options: Options
    ) -> None:
        if model.link is not None and not model.link.pure:
            model = replace(model, link=model.link.frozen())
        self.model, self.prepared, self.weighting, self.options = model, prepared, weighting, options
        self.designs: layout.Designs = prepared.designs  # type: ignore[assignment]
        self.signature = layout.signature_of(model, self.designs)
        self.parameters = layout.parameters_of(model, self.designs)
        self.table = self.parameters.table()
        data, self.modelled = row_data(model, prepared.response, prepared.columns, weighting)
        self._near = starts.levels_and_shapes(model, self.signature, data, prepared.weights)
        self.law, data = self._law(data)
        self.likelihood = self._bound(self.parameters.terms, data, prepared)

    def _law(self, data: Data) -> tuple[ResponseLaw, Data]:
        try:
            return response_law(self.model, self.signature, data, self._near), data
        except TypeError:  # the row function may index with the response
            if self.model.pure or (data["y"] % 1).any():
                raise
        data = {**data, "y": data["y"].astype(np.int64)}
        return response_law(self.model, self.signature, data, self._near), data

    def _bound(self, terms: Any, data: Data, rows: Prepared) -> RegressionLikelihood:
        offset, model = rows.columns.get("offset"), self.law.rows
        return RegressionLikelihood(
            model,
            tuple(terms),
            data,
            len(self.table),
            tuple(self.parameters.shapes),
            None if offset is None else np.outer(offset, np.eye(model.slots)[0]),
            rows.weights,
        )

    def likelihood_of(self, rows: Prepared) -> RegressionLikelihood:
        """The likelihood of other rows that were coded like these."""
        data = row_data(self.model, rows.response, rows.columns, self.weighting)[0]
        self.weighting.checked(rows.weights)
        return self._bound(layout.terms_of(self.model, rows.designs), data, rows)  # type: ignore[arg-type]

    @cached_property
    def _can_be_barred(self) -> bool:
        """Whether a response that is moved off zero keeps the mean off it, as it does for counts."""
        return self.law.support.discrete and self.law.exponential and not self.law.whole

    def _may_reach_edge(self) -> bool:
        """Whether a mean may reach the end of its range at a finite predictor."""
        link = self.model.link
        if link is None or not self._can_be_barred or (link == LINKS["log"] and not self.law.support.trials):
            return False
        return link.bounded or link.forward is None

    def _starting_designs(self) -> dict[Any, Any]:
        """For each predictor, the design that is to bring it to its starting level, or None."""
        return {
            name: layout.effective_design(self.model, self.designs, name) if name in self.designs else None
            for name, _ in self.signature.predictors
        }

    def start_for(self, likelihood: RegressionLikelihood) -> Array:
        """The starting values of these rows, or of the same with another response."""
        near = self._near
        if likelihood is not self.likelihood:
            near = starts.levels_and_shapes(self.model, self.signature, likelihood.data, likelihood.weights)
        own = self._starting_designs()
        return starts.feasible_start(self.model, likelihood, self.table, own, near, self._can_be_barred)

    def problem(self) -> Problem:
        model, options, table = self.model, self.options, self.table
        theta, constraints = self.parameters.start()
        theta = (
            self.start_for(self.likelihood)
            if options.start is None
            else user_start(options.start, theta, table)
        )
        if options.firth and model.dispersion:
            raise ValueError(
                f"firth=True is for families without a dispersion, such as binomial, not the {model._label}. "
                "For finite estimates use penalty=jc.ridge(...)."
            )
        penalty = frozen_penalty(options.penalty, theta, lambda theta: theta[: table.n_shown], table)
        problem = Problem(
            Objective(self.likelihood, constraints, penalty),
            theta,
            table,
            options.information or (model.information if self.likelihood.has_expectation else "observed"),
            options.optimizer,
            options.max_iter,
            starts.barrier if self._may_reach_edge() else None,
            link=model.link,
        )
        return with_firth(problem) if options.firth else problem

    @property
    def description(self) -> str:
        """The model in a few words, for a title."""
        model = self.model
        name = model.name or getattr(model.row, "__name__", "row function").strip("<>")
        return name if model.link is None else f"{name}, {model.link.name} link"

    @property
    def title(self) -> str:
        return f"{self.model.title} of {self.prepared.response.name}: {self.description}"

    def fit_of(self, problem: Problem, optimum: Optimum, kind: type[RegressionFit] = RegressionFit) -> Any:
        """The fit of a solved problem."""
        return with_smooths(fit_class(kind, optimum), problem)(
            problem,
            optimum,
            self.title,
            self.prepared,
            _model=self.model,
            _law=self.law,
            _modelled=self.modelled,
        )

    def smoothed(self, problem: Problem) -> Problem:
        """`problem` under the best penalty for its smooth terms, if it has any."""

        def scaled(optimum: Optimum, unpenalised: int) -> Scaled:
            return at_best_dispersion(self.fit_of(problem, optimum), unpenalised)

        return smoothed(problem, estimate_regression, scaled if self.law.dispersion else None)

    def fit(self) -> RegressionFit:
        """Solve, and say what is not ordinary about the maximum."""
        problem, offset = self.problem(), self.prepared.columns.get("offset")
        try:
            problem = self.smoothed(problem)
            fit = self.fit_of(problem, estimate_regression(problem))
        except ConvergenceError as error:
            if self.model.link == LINKS["log"] and offset is not None and np.ptp(offset) > 50:
                error.args = (
                    f"{error} The offset reaches from {offset.min():g} to {offset.max():g}, and is added to "
                    'the log of the mean. For an exposure t write offset="log(t)".',
                )
            raise
        if self.law.dispersion:  # now, so that the standard errors never need the caller's data again
            fit.pearson_chi2 = fit._optimum.pearson or fit._diagnostics.pearson_total()
        fit = fit._design_based() if self.weighting.sampling else fit
        fit._announce()
        return fit
