"""The fit of a regression with random effects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import special

from jaxcat.engine.mixed.covariances import joint_factor
from jaxcat.engine.mixed.likelihood import MarginalLikelihood
from jaxcat.engine.mixed.posterior import Posterior, correlated
from jaxcat.errors import listed
from jaxcat.fitting.mixed import nesting
from jaxcat.fitting.mixed.correlation import intraclass_correlations
from jaxcat.fitting.mixed.layout import MixedLayout
from jaxcat.fitting.mixed.surface import MixedSurface
from jaxcat.fitting.mixed.to_jax import of_mixed
from jaxcat.fitting.predicting import Predicting, level
from jaxcat.fitting.to_jax.model import JaxModel
from jaxcat.frames.groups import Groups
from jaxcat.inference import link_tests, prediction, testing
from jaxcat.inference.bootstrap import Draw
from jaxcat.inference.fitted import Fitted, MissingHookError
from jaxcat.inference.nulls import Null
from jaxcat.inference.results import TestResult, critical_value
from jaxcat.inference.sandwich import Sandwich
from jaxcat.runtime.backend import Array

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = 500  # for a quantile residual
_STEP = 1e-4  # in standard errors, for how the effects follow the parameters
_INSTEAD = {
    **dict.fromkeys(["gof", "pearson_chi2"], 'Use residuals("quantile"), or simulate().'),
    **dict.fromkeys(["leverage", "cooks_distance"], "For the influence of each group use dfbetas()."),
    **dict.fromkeys(
        ["proportional_odds_test", "proportional_odds_table"],
        'Test it against the fit with nominal slopes, as in fit.update(nominal="~ x").lr_test(fit).',
    ),
    "overdispersion_test": "Test it against a negative binomial or beta-binomial fit.",
}


@dataclass(eq=False, repr=False)
class MixedFit(Predicting):
    """A fit with random effects. Besides the results of any fit, it has those of its groups.

    Its likelihood's rows are independent units: the groups, or the outermost of nested groups.
    `_group_codes` is factors by the rows in use.
    """

    _layout: MixedLayout = field(kw_only=True)
    _groups: list[Groups] = field(default_factory=list, kw_only=True)
    _group_codes: Any = field(default=None, kw_only=True)

    _limit_advice = (
        "The data are separated, or a group of the fixed terms is all zero. Other results are at their "
        "limits. For finite estimates use a penalty."
    )

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name):
            if name in _INSTEAD:
                raise MissingHookError(f"A fit with random effects has no {name}. {_INSTEAD[name]}")
            return super().__getattr__(name)

    @property
    def _marginal(self) -> MarginalLikelihood:
        return self._optimum.model.likelihood  # type: ignore[return-value]

    @cached_property
    def _typical(self) -> Any:
        """The fixed part at the estimates, as a fit that can say what it predicts."""
        return self._layout.part.typical(self._layout.typical_problem, self._optimum)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self._likelihood, self._optimum.theta)

    @cached_property
    def _effects(self) -> list[Array]:
        """For each component, the effects of its groups."""
        assert self._posterior.effects is not None
        return self._posterior.effects

    @cached_property
    def _effect_moves(self) -> list[Array]:
        """How the effects move along each column of the covariance's root: groups by columns."""
        theta, likelihood = self._optimum.theta, self._likelihood
        moved = [Posterior(likelihood, theta + _STEP * column).effects for column in self._root().T]
        return [
            np.column_stack([own * np.nan if each is None else each[c] - own for each in moved]) / _STEP
            for c, own in enumerate(self._effects)
        ]

    def _given(self, effects: list[Array]) -> Any:
        """The fixed part with these `effects` of the groups, as a fit that has results by row."""
        layout, structure = self._layout, self._layout.structure
        assert self._prepared is not None
        self._check_data()
        by_row = [
            own[codes] for own, codes in zip(effects, self._group_codes[structure.factors], strict=True)
        ]
        added = structure.values(self._prepared.designs) * by_row
        fit = layout.part.given(layout.typical_problem, self._optimum, added, structure.components)
        if layout.part.setup.model.dispersion:
            fit.dispersion = self.dispersion
        return fit

    @cached_property
    def _by_row(self) -> Any:
        return self._given(self._effects)

    def _with_new_groups(self, rng: np.random.Generator) -> Any:
        """`_given` effects that are drawn from their law."""
        layout, theta = self._layout, self._optimum.theta
        sizes = [len(self._groups[factor]) for factor in layout.structure.factors]
        if layout.latent is None:
            latent = [rng.standard_normal(size) for size in sizes]
        else:
            shape = layout.latent.layout.unravel(theta[list(layout.latent_positions)])
            latent = [np.asarray(layout.latent.quantile(rng.random(size), **shape)) for size in sizes]
        return self._given(correlated(joint_factor(self._marginal.blocks, theta), latent))

    @cached_property
    def nobs(self) -> float:
        """The number of observations, which is the sum of the frequency weights."""
        return self._typical.nobs

    @property
    def n_groups(self) -> dict[str, int]:
        """The number of groups of each grouping factor."""
        return {groups.name: len(groups) for groups in self._groups}

    @property
    def quadrature(self) -> int:
        """The number of nodes a dimension. One is Laplace's approximation, or the exact Gaussian integral."""
        return self._marginal.nodes

    @property
    def levels(self) -> tuple[Any, ...]:
        """The levels of a categorical response, in their order."""
        return self._typical.levels

    @property
    def thresholds(self) -> "pd.Series":
        """Those of an ordinal model."""
        typical = self._typical.thresholds
        return self.params[typical.index] if self._typical._layout.structure is None else typical

    @property
    def theta(self) -> float:
        """The negative binomial's `theta`, in the variance `mu + mu^2 / theta`."""
        return float(self._reported[0][self._typical._theta_position])

    @property
    def theta_se(self) -> float:
        """The standard error of `theta`."""
        return float(self._standard_errors[self._typical._theta_position])

    @property
    def dispersion(self) -> float:
        """The estimate of the family's dispersion, such as the residual variance, or 1 if it has none."""
        return float(self._reported[0][-1]) if self._layout.part.setup.model.dispersion else 1.0

    _scale = 1.0

    def _by_unit(self, values: Array) -> Array:
        """The weighted sums of `values` over the observations of each unit."""
        return np.bincount(self._marginal.unit, self._typical._weights * values)

    @property
    def _row_sizes(self) -> Array:
        return self._by_unit(self._typical._row_sizes)

    def _row_constants(self, dispersion: float = 1.0) -> Array:
        """With a dispersion among the parameters, the rows leave nothing out."""
        return self._by_unit(self._typical._row_constants() * (not self._layout.part.setup.model.dispersion))

    @property
    def _unit_counts(self) -> Array:
        return self._typical._unit_counts

    @property
    def _ratio_kinds(self) -> dict[Any, str]:
        return self._typical._ratio_kinds

    @cached_property
    def llf(self) -> float:
        """The marginal log-likelihood, or with `reml=True` the restricted one."""
        return self._optimum.loglik + float(self._row_constants().sum())

    @property
    def deviance(self) -> float:
        """A mixed model has none."""
        raise MissingHookError(
            "A mixed model has no saturated model, and so no deviance. Use llf, aic or lr_test."
        )

    def _nest(self, small: Fitted) -> Null:
        return nesting.nested(self, small)

    def _null_of(self, matrix: Array, values: Array) -> Null:
        return nesting.null_of(self, matrix, values)

    def _footing(self) -> tuple[Fitted, Any]:
        """A restricted likelihood compares only with another of the same fixed terms."""
        return self._typical, frozenset(self.terms) if self._marginal.restricted else None

    def latent_test(self, against: Any = "probit") -> TestResult:
        """The likelihood-ratio test of the latent law against a simpler one that it contains.

        Parameters
        ----------
        against : str or dict, default "probit"
            A name in the law's `nested`, or values of its shapes. The probit's law is the normal.

        Returns
        -------
        TestResult
            For a shape at the end of its range, the p-value is from the mixture of chi-squares.
        """
        self._need_likelihood("The test of the latent law")
        if (law := self._layout.latent) is None or not law.shape:
            raise ValueError(
                'latent_test needs a latent law with an estimated shape, such as latent="student_t".'
            )
        label, shapes = link_tests.null_shapes(law, "probit" if against == "normal" else against)
        at = [self._problem.names.index(f"latent:{name}") for name in shapes]
        null = Null(
            self,
            np.eye(len(self._parameters))[at],
            np.array([*shapes.values()], float),
            known_identified=True,
        )
        name = (
            f"Likelihood-ratio test of {law.name} effects against {'normal' if label == 'probit' else label}"
        )
        test = testing.lr_test(null)
        return replace(test, name=name + " (chi-square mixture)" * bool(test.on_boundary))

    def _with_sandwich(self, sandwich: Sandwich) -> Self:
        self._marginal.need_units()
        if sandwich.kind == "HC1" and len(self._weights) <= self.edf - self._hidden:
            raise ValueError('"HC1" needs more groups than parameters. Use kind="HC0", or fewer terms.')
        return super()._with_sandwich(
            replace(sandwich, clusters=sandwich.clusters or [np.arange(len(self._weights))])
        )

    def _resampler(self, cluster: Any) -> Draw:
        self._marginal.need_units()
        return super()._resampler(cluster)

    def _draw(self, rng: np.random.Generator) -> MarginalLikelihood:
        at, y, weights = self._layout.part.resample(self._with_new_groups(rng), rng)
        rows = self._marginal.rows
        drawn = rows.take(at).with_response(y.astype(rows.data["y"].dtype)).reweighted(weights)
        return self._marginal.with_rows(drawn, at)

    def _to_jax(self) -> JaxModel:
        return of_mixed(self)

    def _surface(self, kind: str = "response", group: str = "average") -> MixedSurface:
        return MixedSurface.of(self, kind, group)

    def predict(
        self,
        new: Any = None,
        kind: str = "response",
        interval: bool | str = False,
        *,
        alpha: float = 0.05,
        offset: Any = None,
        group: str = "known",
    ) -> Any:
        """Predictions for each row of `new`, or of the fit's data.

        Parameters
        ----------
        new : frame, optional
            The rows. By default they are those of the fit.
        kind : str, default "response"
            Any kind that the model has without random effects.
        interval : bool, default False
            Whether to add standard errors and intervals. For a known group they count the uncertainty of its
            effects too.
        alpha : float, default 0.05
            The intervals have the level `1 - alpha`.
        offset : str, array or number, optional
            By default it comes from the same column as in the fit.
        group : {"known", "typical", "average"}, default "known"
            "known" uses the estimated effects of each row's groups. "typical" sets the effects to zero.
            "average" averages the prediction over their law, as "known" does for an unseen or missing label.

        Returns
        -------
        Series or DataFrame
            As for the model without random effects.
        """
        is_categorical = self._layout.part.setup.model._is_categorical
        if kind == "class" and is_categorical:
            chances = self.predict(new, offset=offset, group=group)
            return self._typical._predict_class(chances, alpha if interval else None)
        result = prediction.predict(self._surface(kind, group), new, level(interval, alpha), offset=offset)
        return self._typical._explained(result, new, offset) if is_categorical else result

    @property
    def fittedvalues(self) -> Any:
        """The fitted means or probabilities, given the estimated effects of each row's groups."""
        return self._by_row.fittedvalues

    def residuals(self, kind: str = "response", *, seed: Any = None) -> Any:
        """The residuals of each row.

        Parameters
        ----------
        kind : str, default "response"
            "quantile" ranks each response among 500 that are drawn with new effects, and is standard normal
            if the model is true. Other kinds are those of the model without random effects, given the
            estimated effects.
        seed : int, optional
            For those draws.

        Returns
        -------
        Series or DataFrame
            On the caller's index, with NaN in the rows that the fit left out.
        """
        if kind != "quantile":
            return self._by_row.residuals(kind)
        part, rng = self._layout.part, np.random.default_rng(seed)
        y = part.observed()
        less, equal = np.zeros((2, len(y)))
        for _ in range(_DRAWS):
            drawn = part.responses(self._with_new_groups(rng), rng)
            less, equal = less + (drawn < y), equal + (drawn == y)
        ranks = (less + rng.random(len(y)) * (equal + 1)) / (_DRAWS + 1)
        return self._prepared.rows.align(special.ndtri(ranks), name=kind)  # type: ignore[union-attr]

    def simulate(self, n: int = 1, seed: Any = None, *, group: str = "new") -> "pd.DataFrame":
        """New responses from the fitted model.

        Parameters
        ----------
        n : int, default 1
            The number of data sets.
        seed : int, optional
            For the random numbers.
        group : {"new", "known"}, default "new"
            Whether each data set has new effects from their law, or all have the estimated ones.

        Returns
        -------
        DataFrame
            A column for each data set, as for the model without random effects.
        """
        import pandas as pd

        if group not in ("new", "known"):
            raise ValueError(f'group must be "new" or "known", not {group!r}.')
        if group == "known" or not isinstance(n, int | np.integer) or n < 1:
            return self._by_row.simulate(n, seed)
        rng = np.random.default_rng(seed)
        draws = (self._with_new_groups(rng).simulate(1, rng) for _ in range(n))
        return pd.concat([each.rename(columns={0: j}, level=0) for j, each in enumerate(draws)], axis=1)

    def random_effects(
        self, factor: str | None = None, interval: bool = False, *, alpha: float = 0.05
    ) -> "pd.DataFrame":
        """The estimated effects of each group, with their standard errors.

        They are the conditional modes and standard deviations given the data, at the estimated parameters.
        If the latent law is not normal, they are the conditional means.

        Parameters
        ----------
        factor : str, optional
            The grouping factor, as `n_groups` names it. It is needed if there are several.
        interval : bool, default False
            Whether to add the columns `lower` and `upper`.
        alpha : float, default 0.05
            Those intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame
            A row for each group, and a column for each effect. Then come the errors, as `se:Intercept`.
        """
        import pandas as pd

        structure, names = self._layout.structure, list(self.n_groups)
        if factor not in names and (factor is not None or len(names) > 1):
            raise ValueError(f"Name one of the grouping factors: {listed(map(repr, names))}.")
        number, size = names.index(factor or names[0]), len(structure.components)
        groups, own = self._groups[number], np.flatnonzero(structure.factors == number).tolist()
        levels = np.arange(len(groups)) * (structure.factors == number)[:, None]
        effects = np.array([self._effects[c] for c in own])
        errors = np.sqrt(
            [self._posterior.variances(np.outer(np.eye(size)[c], np.ones(len(groups))), levels) for c in own]
        )
        parts = {"": effects, "se:": errors}
        if interval:
            reach = critical_value(alpha) * errors
            parts |= {"lower:": effects - reach, "upper:": effects + reach}
        columns = [prefix + structure.components[c].name for prefix in parts for c in own]
        return pd.DataFrame(np.vstack(list(parts.values())).T, groups.index, columns)

    def icc(self) -> "pd.Series":
        """The intraclass correlation: each factor's share of the variance on the scale of the predictor.

        The rest of the variance is that of the link's latent law for a binary or ordinal response, and
        otherwise the inverse of a row's information, which for the Gaussian family is the dispersion.
        Random slopes count with their mean variance over the rows.

        Returns
        -------
        Series
            A share for each grouping factor.
        """
        import pandas as pd

        return pd.Series(intraclass_correlations(self), list(self.n_groups), name="icc")

    @property
    def _fixed_rule(self) -> int | None:
        """The number of nodes, or None if the integral is exact to all purposes."""
        return None if self._marginal.settles or self._marginal.linear else self._marginal.nodes

    @property
    def _approximation(self) -> str:
        likelihood = self._marginal
        if likelihood.linear:
            return "the exact Gaussian integral"
        if likelihood.nodes == 1:
            return "Laplace's approximation"
        each = " a dimension" * (len(likelihood.effects.factors) > 1)
        settled = ", at which the results have settled" * likelihood.settles
        return f"adaptive quadrature with {likelihood.nodes} nodes{each}{settled}"

    def _facts(self) -> list[tuple[str, Any]]:
        first, *rest = super()._facts()
        facts = [first, *((f"Groups of {name}", count) for name, count in self.n_groups.items()), *rest]
        return facts + self._hidden_facts()

    def _model_notes(self) -> list[str]:
        law = self._layout.latent
        effects = "normal" if law is None else f"`sd` times a variable of the {law.name} law"
        method = "restricted maximum likelihood (REML)" if self._marginal.restricted else "maximum likelihood"
        how = f"The random effects are {effects}. The fit is by {method}, with {self._approximation}."
        return [*self._typical._model_notes(), how]

    @property
    def _boundary_advice(self) -> str:
        if not np.isin(list(self._optimum.bounds), self._layout.pair_positions).any():
            return ""
        return " The covariance of the random effects is singular: the data show fewer than the model has."

    def _data_warnings(self) -> list[tuple[str, type[Warning]]]:
        """With finite estimates they include curves that cross, which no effect can change."""
        is_finite = self._optimum.limit is None
        return self._typical._irregularities() if is_finite else self._typical._data_warnings()
