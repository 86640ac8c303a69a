"""All that the inference knows about a fit. `Fit` adds the methods that users call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.backend import HOST, Array
from jaxcat.engine.chunks import float64
from jaxcat.engine.likelihood import natural
from jaxcat.errors import AliasedWarning, BoundaryWarning, InfiniteEstimateWarning, listed, warn
from jaxcat.frames.prepare import Prepared
from jaxcat.inference.estimation import Optimum, Problem


@dataclass(eq=False, repr=False)
class Fitted:
    """A solved `Problem`, with its names and its rows.

    `terms` maps each term of the formulas to its parameters' positions. The last `hidden` parameters are
    nuisances that `params` leaves out. `guard` raises if the caller has changed the data since the fit.
    """

    problem: Problem
    optimum: Optimum
    title: str
    prepared: Prepared | None = None
    terms: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    hidden: int = 0
    guard: Callable[[], None] | None = None

    @property
    def names(self) -> list[str]:
        return list(self.problem.names[: len(self.problem.names) - self.hidden])

    def check_data(self) -> None:
        """Call this before any use of the data after the fit."""
        if self.prepared is not None:
            self.prepared.check_unchanged()
        if self.guard is not None:
            self.guard()

    @property
    def likelihood(self) -> Any:
        """The likelihood whose rows at `optimum.theta` give the fit, limits included."""
        self.check_data()
        return self.optimum.likelihood

    @cached_property
    def weights(self) -> Array:
        """The frequency of each row in use."""
        likelihood = self.problem.objective.likelihood
        return np.ones(likelihood.n_rows) if likelihood.weights is None else np.asarray(likelihood.weights)

    @property
    def information(self) -> str:
        """Which information the standard errors come from."""
        return "expected" if self.optimum.expected else "observed"

    @property
    def dispersion(self) -> float:
        """The factor on the inverse information; test statistics are divided by it."""
        return 1.0

    @property
    def dispersion_df(self) -> float | None:
        """The degrees of freedom of an estimated dispersion, which turn z into t and chi-square into F."""
        return None

    def contrasts(self, matrix: Array) -> Array:
        """Rows over the shown parameters, extended to all."""
        return np.pad(matrix, [(0, 0), (0, self.hidden)])

    def root(self, information: str | None = None) -> Array:
        """`R` with `R R'` the covariance of all parameters, from either kind of information."""
        optimum = self.optimum
        if information not in (None, self.information):
            replace(self.problem, information=information or "")  # refuses an unknown kind
            self.check_data()
            with float64():
                factor = optimum.objective.examine(optimum.z, information == "expected").factor
                tangents = optimum.objective.tangents(optimum.z, HOST.lower_inverse(factor).T)
            return natural(optimum.objective.basis, tangents) * np.sqrt(self.dispersion)
        return optimum.root * np.sqrt(self.dispersion)

    @cached_property
    def reported(self) -> tuple[Array, Array]:
        """All parameters as they are reported, and which of them have ordinary Wald inference."""
        optimum = self.optimum
        if optimum.limit is None and not optimum.bounds:
            values, regular = optimum.theta, np.full(len(optimum.theta), not optimum.on_edge)
        else:
            values, regular = optimum.evaluate(np.eye(len(optimum.theta)))
        return np.where(optimum.aliased, np.nan, values), regular & ~optimum.aliased

    @cached_property
    def standard_errors(self) -> Array:
        root = self.root()
        return np.where(self.reported[1], np.sqrt((root * root).sum(axis=1)), np.nan)

    def irregularities(self) -> list[tuple[str, type[Warning]]]:
        """What is not ordinary about the maximum, in words."""
        optimum, names, values = self.optimum, self.problem.names, self.reported[0]
        found: list[tuple[str, type[Warning]]] = []
        if optimum.aliased.any():
            which = listed(names[j] for j in np.flatnonzero(optimum.aliased))
            found.append(
                (f"Left out as combinations of earlier columns, and shown as NaN: {which}.", AliasedWarning)
            )
        if optimum.limit is not None:
            lost = [
                j for j in np.flatnonzero(~np.isfinite(values) & ~optimum.aliased) if j not in optimum.bounds
            ]
            which = listed(
                f"{names[j]} ({'sign open' if np.isnan(values[j]) else f'{values[j]:+}'})" for j in lost
            )
            found.append(
                (
                    f"No finite maximum-likelihood estimate exists for {which}. {self.limit_advice}",
                    InfiniteEstimateWarning,
                )
            )
        if optimum.bounds:
            which = listed(f"{names[j]} = {bound:g}" for j, bound in optimum.bounds.items())
            found.append(
                (
                    f"The maximum is on the boundary, at {which}, which has no standard error. The others are those of the limiting model.",
                    BoundaryWarning,
                )
            )
        if optimum.on_edge:
            found.append(
                (
                    "The maximum is on the boundary, with a fitted mean at the end of its range. Wald inference does not hold there, so it is withheld. Use profile intervals, or another link.",
                    BoundaryWarning,
                )
            )
        return found

    limit_advice = (
        "The data are separated, or a group or margin is all zero. Other results are at their limits. "
        "For finite estimates use firth=True or a penalty."
    )

    def announce(self) -> None:
        for message, category in self.irregularities():
            warn(message, category)
