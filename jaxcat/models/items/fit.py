"""The fit of a Rasch model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcat.engine.conditioning import split_dependent
from jaxcat.errors import FitWarning, InfiniteEstimateWarning, listed
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.to_jax.model import JaxModel
from jaxcat.frames.items import Responses, read_responses
from jaxcat.frames.rows import Rows
from jaxcat.frames.source import is_frame
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.profiles import Profile
from jaxcat.inference.results import TestResult
from jaxcat.models.items import groups as rasch_groups
from jaxcat.models.items import solve as rasch_solve
from jaxcat.models.items.item_fit import mean_squares
from jaxcat.models.items.likelihood import MISSING, PersonLikelihood, RaschModel
from jaxcat.models.items.linkage import Linkage
from jaxcat.models.items.persons import Calibration
from jaxcat.models.items.quadrature import COARSE, on_panels
from jaxcat.models.items.solve import Solved
from jaxcat.models.items.to_jax import of_rasch
from jaxcat.runtime.backend import Array

if TYPE_CHECKING:
    import pandas as pd


def _table(values: Any, index: Any = None, columns: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, index, columns, copy=True)


@dataclass(eq=False, repr=False)
class RaschFit(Fit):
    """`params` holds every item's difficulty, and then `sigma` and any shapes. A row is a person."""

    _responses: Responses = field(kw_only=True)
    _linkage: Linkage = field(kw_only=True)

    @property
    def _model(self) -> RaschModel:
        return self._optimum.likelihood.model

    @property
    def _rows_given(self) -> Rows:
        return self._responses.rows

    @property
    def method(self) -> str:
        """One of "cml", "mml" and "jml"."""
        return self._model.method

    @property
    def items(self) -> list[str]:
        return list(self._responses.items)

    @property
    def difficulties(self) -> "pd.Series":
        """The items' part of `params`."""
        return self.params.iloc[: len(self.items)]

    @property
    def booklets(self) -> list[list[str]]:
        """The sets of finite items that the responses tie together. Usually there is one."""
        return [[self._responses.items[j] for j in booklet] for booklet in self._linkage.booklets]

    @property
    def n_params(self) -> float:
        """The free parameters, infinite ones included. Joint ML has one more for each person."""
        infinite = int(np.isinf(self._linkage.limit).sum())
        return self._optimum.rank + infinite + (self.nobs if self.method == "jml" else 0)

    @property
    def df_resid(self) -> float:
        """Persons less parameters; for joint ML, responses less parameters."""
        responses = self._responses.frequencies @ (self._responses.codes != MISSING).sum(axis=1)
        return (float(responses) if self.method == "jml" else self.nobs) - self.n_params

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood: the saturated model gives each person's responses for certain."""
        return -2 * self.llf

    @cached_property
    def _calibration(self) -> Calibration:
        return rasch_solve.calibration(self._model, self._optimum.theta, self._linkage.limit)

    def _persons(self, responses: Any) -> Responses:
        if responses is None:
            return self._responses
        return read_responses(
            responses if is_frame(responses) or np.ndim(responses) != 1 else [responses], self.items
        )

    @cached_property
    def _populations(self) -> list[tuple[np.ndarray, RaschModel, Array, float]]:
        """For each scale: its items, and the marginal model of the abilities with its parameters and mean."""
        if self.method == "mml":
            return [(np.flatnonzero(self._linkage.finite), self._model, self._optimum.theta, 0.0)]
        codes, weights, found = self._responses.codes, self._responses.frequencies, []
        for items in self._linkage.booklets:
            rows = (codes[:, items] != MISSING).any(axis=1) & (weights > 0)
            found.append(
                (items, *rasch_solve.normal_population(self._calibration, codes[rows], weights[rows]))
            )
        return found

    def _posterior(self, codes: Array) -> Array:
        moments, codes = np.full((2, len(codes)), np.nan), self._calibration.usable(codes)
        for items, model, theta, mean in self._populations:
            rows = (codes[:, items] != MISSING).any(axis=1) | (len(self._populations) == 1)
            if rows.any():
                rule = on_panels(rasch_solve.resolved(model, theta, codes[rows], COARSE))
                nodes, log_prior = rasch_solve.prior(model, theta, rule)
                moments[:, rows] = self._calibration.posterior(codes[rows], nodes + mean, log_prior)
        return moments

    def abilities(self, method: str = "ml", responses: Any = None) -> "pd.DataFrame":
        """Each person's `ability` and its `se`, with the difficulties taken as known.

        "ml" is infinite for a zero or perfect `score`. "warm" is the weighted-likelihood estimate, which is
        finite and nearly unbiased. "eap" is the posterior mean and standard deviation, under the fitted
        distribution of a marginal model, or else the best-fitting normal. `responses` are new persons.
        """
        if method not in ("ml", "warm", "eap"):
            raise ValueError(f'method must be "ml", "warm" or "eap", not {method!r}.')
        persons = self._persons(responses)
        codes = persons.codes
        ability, se = (
            self._posterior(codes)
            if method == "eap"
            else self._calibration.abilities(codes, method == "warm")
        )
        counts = {"score": (codes == 1).sum(axis=1), "answered": (codes != MISSING).sum(axis=1)}
        return _table(counts | {"ability": ability, "se": se}, persons.index)

    def score_table(self, method: str = "ml") -> "pd.DataFrame":
        """The ability for each raw score on all items with a finite difficulty."""
        self._need_logit("A table of raw scores")
        if self.method != "mml" and len(self._linkage.booklets) > 1:
            raise ValueError(
                "The booklets are on separate scales, so no raw score spans them. Use abilities()."
            )
        finite = self._linkage.finite
        patterns = np.where(finite, np.cumsum(finite) <= np.arange(int(finite.sum()) + 1)[:, None], np.nan)
        return self.abilities(method, patterns).set_index("score")[["ability", "se"]]

    def extreme_persons(self) -> "pd.Series":
        """The persons with a "zero" or "perfect" score, or "empty" of responses, on the finite items."""
        codes = self._calibration.usable(self._responses.codes)
        kind = (codes == 1).any(axis=1) + 2 * (codes == 0).any(axis=1)
        labels = np.array(["empty", "perfect", "zero", ""], object)[kind]
        return _table({"extreme": labels}, self._responses.index)["extreme"][kind < 3]

    def reliability(self, method: str = "ml") -> float:
        """The share of the variance of the finite ability estimates that is not measurement error."""
        table = self.abilities(method)
        kept = np.isfinite(table["ability"].to_numpy()) & (table["answered"].to_numpy() > 0)
        (ability, se), weights = (
            table[["ability", "se"]].to_numpy()[kept].T,
            self._responses.frequencies[kept],
        )
        variance = weights @ (ability - np.average(ability, weights=weights)) ** 2 / (weights.sum() - 1)
        error = np.average(se**2, weights=weights)
        return float(variance / (variance + error) if method == "eap" else 1 - error / variance)

    def multiplicative(self, method: str = "ml") -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """The items' `easiness` and the persons' `ability` on the scale where their product is the odds.

        They are `exp(-difficulty)` and `exp(ability)`, with standard errors by the delta method.
        """
        self._need_logit("The multiplicative form")
        easiness, persons = np.exp(-self.difficulties), self.abilities(method)
        persons["ability"] = np.exp(persons["ability"])
        persons["se"] = (persons["se"] * persons["ability"]).where(np.isfinite(persons["se"]))
        return _table({"easiness": easiness, "se": easiness * self.bse.iloc[: len(easiness)]}), persons

    def _on_grid(self, abilities: Any, part: Any) -> "pd.DataFrame":
        if abilities is None:
            finite = self._calibration.difficulty[self._linkage.finite]
            abilities = np.linspace(finite.min() - 4, finite.max() + 4, 161)
        abilities = np.asarray(abilities, float).ravel()
        return _table(part(self._calibration.curves(abilities)), abilities, self.items).rename_axis("ability")

    def item_curves(self, abilities: Any = None) -> "pd.DataFrame":
        """The probability of solving each item (columns) at each of the `abilities`, by default a grid."""
        return self._on_grid(abilities, lambda curves: np.exp(curves.log_solved))

    def item_information(self, abilities: Any = None) -> "pd.DataFrame":
        """Each item's Fisher information about the ability, laid out like `item_curves`."""
        return self._on_grid(abilities, lambda curves: curves.information)

    def test_information(self, abilities: Any = None) -> "pd.Series":
        """The items' information added up. Its inverse is the variance of an ability estimate."""
        return self.item_information(abilities).sum(axis=1).rename("information")

    def predict(self, new: Any = None, method: str = "ml") -> "pd.DataFrame":
        """Persons by items: the probability of solving, at each person's ability from `abilities`."""
        ability = self.abilities(method, new)["ability"]
        distinct, kinds = np.unique(ability, return_inverse=True)
        return _table(self.item_curves(distinct).to_numpy()[kinds], ability.index, self.items)

    def _to_jax(self) -> JaxModel:
        return of_rasch(self)

    def residuals(self, kind: str = "response", method: str = "ml") -> "pd.DataFrame":
        """Persons by items: "response", "pearson" or "deviance" residuals, NaN where there is no response."""
        if kind not in ("response", "pearson", "deviance"):
            raise ValueError(f'kind must be "response", "pearson" or "deviance", not {kind!r}.')
        codes = self._responses.codes
        gap = np.where(codes == MISSING, np.nan, codes) - self.predict(None, method)
        size = np.abs(gap)
        scaled = {"response": size**2, "pearson": size / (1 - size), "deviance": -2 * np.log1p(-size)}[kind]
        return np.sign(gap) * np.sqrt(scaled)

    def _mean_squares(self, method: str, by_item: bool) -> dict[str, Array]:
        persons, ability = self._responses, self.abilities(method)["ability"].to_numpy()
        return mean_squares(self._calibration, persons.codes, ability, persons.frequencies, by_item)

    def item_fit(self, method: str = "ml") -> "pd.DataFrame":
        """Each item's `infit` and `outfit` mean squares, which are near 1 if it fits, and their t values."""
        return _table(self._mean_squares(method, True), self.items)

    def person_fit(self, method: str = "ml") -> "pd.DataFrame":
        """The statistics of `item_fit` for each person."""
        return _table(self._mean_squares(method, False), self._responses.index)

    def _need_logit(self, what: str) -> None:
        if not self._model.logistic:
            raise ValueError(
                f"{what} needs the logit link, the only one under which the raw score is sufficient."
            )

    def andersen_test(self, groups: Any = "median") -> TestResult:
        """Andersen's conditional likelihood-ratio test that the difficulties are the same in all groups.

        `groups` has a label for each person, or is "median" or "mean": a raw score up to that, or above it.
        """
        self._need_logit("Andersen's test")
        self._need_likelihood("Andersen's test")
        return rasch_groups.andersen(self._responses, rasch_groups.split(self._responses, groups))

    def item_wald_tests(self, groups: Any = "median") -> "pd.DataFrame":
        """For each item, the Wald test that its conditional difficulty is the same in all `groups`."""
        self._need_logit("The item-wise Wald test")
        self._need_likelihood("The comparison of items between groups")
        columns = rasch_groups.item_wald(self._responses, rasch_groups.split(self._responses, groups))
        return _table(columns, self.items)

    def _draw(self, rng: np.random.Generator) -> PersonLikelihood:
        """The likelihood of responses drawn from the fit; for conditional ML, given the raw scores."""
        likelihood, theta = self._optimum.likelihood, self._optimum.theta
        if (self._weights % 1).any():
            raise ValueError("Simulation needs whole-number weights, since each person is drawn separately.")
        codes = np.repeat(likelihood.rows[0], self._weights.astype(int), axis=0)
        items = rasch_solve.calibration(self._model, theta)
        if self._model.rule is None:
            abilities = items.abilities(codes)[0]
        else:
            nodes, log_prior = rasch_solve.prior(self._model, theta, self._model.rule)
            abilities = rng.choice(nodes, len(codes), p=np.exp(log_prior))
        return PersonLikelihood.of(self._model, items.simulate(codes, abilities, rng, self.method == "cml"))

    def _restriction(self, hypothesis: Any) -> tuple[Array, Array]:
        """The hypothesis without what the sums to zero imply already."""
        matrix, values = super()._restriction(hypothesis)
        on_items, linkage = matrix[:, : len(self.items)], self._linkage
        if (lost := on_items.any(axis=0) & ~linkage.finite).any():
            raise ValueError(f"The hypothesis names {self._named(lost)}, which has no finite difficulty.")
        if np.isnan(self._optimum.evaluate(matrix)[0]).any():
            raise ValueError(
                "The hypothesis compares booklets that no responses link, so it cannot be tested."
            )
        fixed = rasch_solve.held_rows(self._model, linkage)
        rows, targets = (
            np.vstack([fixed, matrix]),
            np.append(np.zeros(len(fixed)), np.clip(values, -1e100, 1e100)),
        )
        implied, regression = split_dependent(rows @ rows.T, 1e-11)
        if not np.allclose(targets[implied], targets @ regression) or implied.sum() == len(matrix):
            raise ValueError("The difficulties sum to zero by convention, so their sum cannot be tested.")
        return matrix[~implied[len(fixed) :]], values[~implied[len(fixed) :]]

    def _profile_of(self, contrast: Array, label: str) -> Profile:
        """The profile of an infinite difficulty needs the responses that the limit has set aside."""
        items, linked = np.flatnonzero(contrast), self.method == "mml" or len(self._linkage.booklets) == 1
        if not linked or len(items) != 1 or items[0] not in np.flatnonzero(np.isinf(self._linkage.limit)):
            return super()._profile_of(contrast, label)
        solved = Solved(self._problem, self._optimum, self._linkage)
        problem, optimum = rasch_solve.with_item_finite(solved, self._responses.in_use()[0], items[0])
        return Profile(Fitted(problem, optimum, self._title), contrast, label)

    def _named(self, mask: Array) -> str:
        return listed(self._responses.items[j] for j in np.flatnonzero(mask))

    def _lost_items(self) -> list[str]:
        codes, limit = self._responses.codes[self._responses.frequencies > 0], self._linkage.limit
        solved, failed = (codes == 1).any(axis=0), (codes == 0).any(axis=0)
        causes = {
            "solved by everybody (-inf)": solved & ~failed,
            "solved by nobody (+inf)": failed & ~solved,
            "failed only by persons who solved none of the others (-inf)": solved & failed & (limit < 0),
            "solved only by persons who failed none of the others (+inf)": solved & failed & (limit > 0),
            "answered only by persons with zero or perfect scores (NaN)": solved & failed & np.isnan(limit),
            "answered by nobody (NaN)": ~solved & ~failed,
        }
        return [f"{self._named(mask)}: {cause}" for cause, mask in causes.items() if mask.any()]

    def _irregularities(self) -> list[tuple[str, type[Warning]]]:
        shapes = {j: bound for j, bound in self._optimum.bounds.items() if j >= len(self.items)}
        found = Fitted(self._problem, replace(self._optimum, bounds=shapes), self._title)._irregularities()
        if not self._linkage.finite.all():
            causes = "; ".join(self._lost_items())
            message = f"No finite difficulty exists for {causes}. The other items are estimated without them."
            found.append((message, InfiniteEstimateWarning))
        if len(booklets := self.booklets) > 1:
            which = listed((f"({listed(items, 5)})" for items in booklets), 6)
            remedy = (
                "They are compared only by assuming that their persons have one ability distribution."
                if self.method == "mml"
                else "The difficulties sum to zero within each, and cannot be compared between them. Add "
                'common items, or use method="mml" if the persons were assigned at random.'
            )
            found.append((f"These booklets share no items that link them: {which}. {remedy}", FitWarning))
        return found

    def _facts(self) -> list[tuple[str, Any]]:
        return [("Persons", self.nobs), ("Items", len(self.items)), *super()._facts()[1:]]

    def _notes(self) -> list[str]:
        notes = ["The mean ability is zero." if self.method == "mml" else "The difficulties sum to zero."]
        if self.method == "jml":
            notes.append("Joint ML spreads the difficulties too widely, by about k / (k - 1) for k items.")
        extreme = self.extreme_persons()
        for kind, words in {
            "zero": "a zero score",
            "perfect": "a perfect score",
            "empty": "no responses",
        }.items():
            if len(labels := extreme.index[extreme == kind]):
                notes.append(f"Rows with {words}: {listed(labels, 5)}.")
        return notes + super()._notes()
