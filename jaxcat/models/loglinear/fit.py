"""The fit of a hierarchical log-linear model."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.design import Block
from jaxcat.errors import listed
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.regression.fit import RegressionFit
from jaxcat.inference.results import TestResult, chi_square_test, critical_value, two_sided
from jaxcat.models.loglinear import logit as loglinear_logit
from jaxcat.models.loglinear.cells import CellData, mean_table
from jaxcat.models.loglinear.df import adjust_row, df_between
from jaxcat.runtime.backend import Array
from jaxcat.tables import effects, measures
from jaxcat.tables.cells import summed
from jaxcat.tables.hierarchy import Axes, Hierarchy, axes_of
from jaxcat.tables.reading import Cells
from jaxcat.tables.sampling import Sampling, saturated_loglik
from jaxcat.tables.table import Table, estimates_frame, neighbour_pairs


@dataclass(eq=False, repr=False)
class LoglinearFit(RegressionFit):
    """A Poisson regression on the cells of `table`. `steps` is the path of a search that chose it."""

    _prepared: CellData = None  # type: ignore[assignment]
    table: Table = field(kw_only=True)
    _hierarchy: Hierarchy = field(kw_only=True)
    _scheme: Sampling = field(kw_only=True)
    _rows_summed: int = field(default=0, kw_only=True)
    steps: Any = field(default=None, kw_only=True)

    @property
    def margins(self) -> list[tuple[str, ...]]:
        """The margins that the model fits exactly."""
        return [self._hierarchy.named(margin) for margin in self._hierarchy.margins]

    @property
    def meaning(self) -> str:
        """The independences that the model states, in words."""
        quasi = "" if self.table.structural_zeros is None else " (outside the structural zeros)"
        return self._hierarchy.meaning + quasi

    @property
    def sampling(self) -> str:
        return self._scheme.name

    @cached_property
    def _means(self) -> np.ndarray:
        """The fitted counts in the table's shape."""
        return mean_table(self._optimum, self._prepared.cells, self.table.shape)

    @property
    def fitted_table(self) -> Table:
        """The fitted counts of all cells, as a table."""
        return Table.of_cells(Cells(self._means, self.table.levels, self.table.structural_zeros))

    @property
    def fittedvalues(self) -> Any:
        """The fitted counts, one for each row of the frame or else for each cell. Structural zeros have 0."""
        return self._prepared.given.align(self._means.ravel()[self._prepared.shown_cells], name="fitted")

    def predict(self, new: Any = None, *args: Any, **options: Any) -> Any:
        """The fitted counts, or with `new` those of the cells that its rows name."""
        if new is None and not args and not options:
            return self.fittedvalues
        return super().predict(new, *args, **options)

    def residuals(self, kind: str = "response", standardized: bool = False, **options: Any) -> Any:
        """As for a GLM. The "adjusted" residuals are the standardized Pearson ones."""
        if kind == "adjusted":
            return super().residuals("pearson", True).rename(kind)
        return super().residuals(kind, standardized, **options)

    @cached_property
    def nobs(self) -> float:
        """The total count, which BIC uses."""
        return int(total) if (total := self.table.total).is_integer() else total

    @property
    def n_params(self) -> float:
        return self._optimum.rank - self._scheme.n_fixed

    @property
    def nominal_df(self) -> int:
        """The possible cells less the parameters, with no adjustment for cells that are fitted as zero."""
        return len(self._prepared.cells) - self._optimum.rank

    @property
    def df_resid(self) -> int:
        """The cells with a positive fitted count, less the parameters that those cells determine."""
        limit = self._optimum.limit
        return (
            self.nominal_df
            if limit is None
            else self.nominal_df - int(limit.perfect.sum()) + limit.null.shape[1]
        )

    @cached_property
    def deviance(self) -> float:
        return measures.g2(self.table.counts, self._means) if self.df_resid else 0.0

    @cached_property
    def pearson_chi2(self) -> float:
        squares = measures.pearson_residuals(self.table.counts, self._means) ** 2
        return float(squares.sum()) if self.df_resid else 0.0

    @property
    def g2(self) -> float:
        return self.deviance

    @property
    def x2(self) -> float:
        return self.pearson_chi2

    def _full_loglik(self, kernel: float, dispersion: float | None = None) -> float:
        return kernel + saturated_loglik(self.table.counts) + self._scheme.constant

    def g2_test(self) -> TestResult:
        """The likelihood-ratio test against the saturated model."""
        return measures.fit_test("G2 test of fit", self.g2, self.df_resid)

    def pearson_test(self) -> TestResult:
        """Pearson's test against the saturated model."""
        return measures.fit_test("Pearson X2 test of fit", self.x2, self.df_resid)

    def _root(self, information: str | None = None) -> Array:
        """With totals fixed by design, the Poisson covariance less the part that comes from those totals."""
        root, fixed, shape = super()._root(information), self._scheme.fixed, self.table.shape
        if fixed is None or self._sandwich is not None:
            return root
        totals = summed(self.table.counts, fixed).ravel()
        groups = np.arange(len(totals)).reshape([n if j in fixed else 1 for j, n in enumerate(shape)])
        block = Block(None, np.broadcast_to(groups, shape).ravel()[self._prepared.cells], len(totals))
        slopes = effects.transposed_times(
            self._prepared.designs["mean"], self._means.ravel()[self._prepared.cells], block
        )
        along = (root.T @ slopes)[:, totals > 0] / np.sqrt(totals[totals > 0])
        left = root - root @ along @ along.T
        # A parameter that the totals determine alone keeps only rounding.
        return left * (np.linalg.norm(left, axis=1) > 1e-7 * np.linalg.norm(root, axis=1))[:, None]

    @cached_property
    def _standard_errors(self) -> Array:
        found = np.linalg.norm(self._root(), axis=1)
        return np.where(self._reported[1] & (found > 0), found, np.nan)

    def _draw(self, rng: np.random.Generator) -> Any:
        """The likelihood of a table drawn from the fit, with the totals that the design fixed."""
        counts = self._scheme.draw(rng, self._means).ravel()[self._prepared.cells]
        return self._problem.objective.likelihood.with_response(counts)  # type: ignore[attr-defined]

    def _resampler(self, cluster: Any) -> Any:
        """A table's units are the things counted, and not its cells."""
        if cluster is not None:
            raise ValueError("A table's cells have no clusters. Fit the individual rows with jc.glm instead.")
        counts, rows = np.asarray(self.table.counts, float), self._optimum.model.likelihood
        return lambda rng: rows.with_response(self._scheme.draw(rng, counts).ravel()[self._prepared.cells])  # type: ignore[attr-defined]

    def simulate(self, n: int = 1, seed: Any = None) -> Any:
        """`n` columns of counts from the fitted model, under its sampling scheme."""
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"n is the number of tables to draw, so it must be 1 or more, not {n!r}.")
        rng = np.random.default_rng(seed)
        drawn = [self._draw(rng).data["y"] for _ in range(n)]
        return self._prepared.rows.align(np.column_stack(drawn))

    @property
    def _null_positions(self) -> list[int]:
        """The parameters of the smallest model: the intercept, and the terms of a fixed margin."""
        where, fixed = effects.positions(self._hierarchy, self.table.shape), set(self._scheme.fixed or ())
        return [int(j) for term, at in where.items() if fixed.issuperset(term) for j in at.flat]

    def _restriction(self, hypothesis: Any) -> tuple[Array, Array]:
        matrix, values = super()._restriction(hypothesis)
        involved = np.abs(matrix).max(axis=0, initial=0) > 1e-9 * np.abs(matrix).max(initial=0)
        if self._scheme.fixed is not None and (
            named := [self.names[j] for j in self._null_positions if involved[j]]
        ):
            raise ValueError(
                f"Under {self.sampling} sampling, {listed(named)} only serves to give the totals that the "
                "design fixed, so it cannot be tested. Leave it out of the hypothesis."
            )
        return matrix, values

    def _adjusted(self, test: TestResult, smaller: Any) -> TestResult:
        """Count the df between two models in the cells that the smaller does not fit as zero."""
        if not isinstance(smaller, LoglinearFit):
            return test
        self._scheme.check(model := Hierarchy.of(smaller, self.table.names))
        if smaller._optimum.limit is None:
            return test
        return chi_square_test(test.name, test.statistic, df_between(self.table, model, self._hierarchy))

    def anova(self, test: str | None = None) -> Any:
        """The analysis of deviance, with the terms added in sequence and the df adjusted for zero margins."""
        frame, terms = super().anova(test), {self._hierarchy.label(t): t for t in self._hierarchy.terms}
        model = Hierarchy.spanning(self.table.names, [self._scheme.fixed or ()])
        for label in frame.index if self._optimum.limit is not None else ():
            before, model = model, model.adding(terms.get(label, ()))
            adjust_row(frame, label, self.table, model, (before, model) if label in terms else ())
        return frame

    def drop1(self, terms: Any = None, test: str | None = None) -> Any:
        """The test of dropping each of the highest terms, with the df adjusted for zero margins."""
        frame, model = super().drop1(terms, test), self._hierarchy
        for margin in model.margins if self._optimum.limit is not None else ():
            if margin and (label := model.label(margin)) in frame.index:
                adjust_row(frame, label, self.table, smaller := model.dropping(margin), (smaller, model))
        return frame

    def lr_test(self, hypothesis: Any, *args: Any, **options: Any) -> TestResult:
        return self._adjusted(super().lr_test(hypothesis, *args, **options), hypothesis)

    def score_test(self, hypothesis: Any, *args: Any, **options: Any) -> TestResult:
        return self._adjusted(super().score_test(hypothesis, *args, **options), hypothesis)

    def _sum_of_effects(
        self, maps: dict[int, np.ndarray], terms: list[Axes], root: Array
    ) -> tuple[Array, Array]:
        """The estimates and standard errors of `effects.contrasts`."""
        matrix = effects.contrasts(self._hierarchy, self.table.shape, maps, terms)
        values, regular = self._optimum.evaluate(matrix)
        known, errors = self._optimum.estimable(matrix), np.linalg.norm(matrix @ root, axis=1)
        return np.where(known, values, np.nan), np.where(known & regular & (errors > 0), errors, np.nan)

    @cached_property
    def _effects(self) -> Any:
        import pandas as pd

        labels, parts, root = [], [], self._root()
        for term in self._hierarchy.terms:
            levels = itertools.product(*(self.table.levels[name] for name in self._hierarchy.named(term)))
            labels += [(self._hierarchy.label(term), ":".join(map(str, cell))) for cell in levels]
            parts.append(self._sum_of_effects({j: np.eye(self.table.shape[j]) for j in term}, [term], root))
        values, errors = np.hstack(parts)
        z, reach = values / errors, critical_value(0.05) * errors
        columns = {"estimate": values, "se": errors, "statistic": z, "pvalue": two_sided(z)}
        columns |= {"lower": values - reach, "upper": values + reach}
        # Levels in order of appearance keep the index sorted, which pandas wants for look-ups by term.
        codes, names = zip(
            *(pd.factorize(np.array(part, object)) for part in zip(*labels, strict=True)), strict=True
        )
        return pd.DataFrame(columns, pd.MultiIndex(names, codes, names=["term", "level"]))

    @property
    def effects(self) -> Any:
        """Every effect, by term and level, with its standard error, Wald test and 95% interval."""
        return self._effects.copy()

    def odds_ratios(self, row: str | None = None, column: str | None = None, *, alpha: float = 0.05) -> Any:  # type: ignore[override]
        """The local odds ratios that the model implies for two variables, with all others held fixed.

        They are listed by the levels of the variables that they depend on. With no names, those of every
        two-way term are in a dict.
        """
        model, shape, levels = self._hierarchy, self.table.shape, self.table.levels
        if row is None and column is None and self.table.ndim != 2:
            pairs = [model.named(term) for term in model.terms if len(term) == 2]
            return {pair: self.odds_ratios(*pair, alpha=alpha) for pair in pairs}
        pair = axes_of(model.names, model.names if row is None and column is None else [row, column])
        terms = [term for term in model.terms if set(pair) <= set(term)]
        strata = sorted(set(itertools.chain(*terms)) - set(pair))
        maps = {j: np.eye(shape[j]) for j in strata} | {j: np.diff(np.eye(shape[j]), axis=0) for j in pair}
        found = measures.ratio("Odds ratio", *self._sum_of_effects(maps, terms, self._root()), alpha)
        if not terms:
            found = replace(found, se=0 * found.estimate, lower=found.estimate, upper=found.estimate)
        labels = {name: levels[name] for name in model.named(strata)}
        return estimates_frame(
            found, labels | neighbour_pairs({name: levels[name] for name in model.named(pair)})
        )

    def collapsible(self, over: Any, association: Any = None) -> bool:
        """`Table.collapsible` under this model."""
        return self.table.collapsible(self, over, association)

    def collapsibility(self) -> Any:
        """`Table.collapsibility` under this model."""
        return self.table.collapsibility(self)

    def to_logit(self, response: str, event: Any = None) -> Fit:
        """The logit model of `response` that this model implies, fitted with effect-coded predictors.

        With two levels it is a binomial model of `event`, by default the first level, and its coefficients
        are twice the effects that involve `event`. With more, it is a multinomial model.
        """
        return loglinear_logit.to_logit(self.table, self._hierarchy, response, event)

    @property
    def _limit_advice(self) -> str:  # type: ignore[override]
        table = self.table
        empty: list[set[str]] = []
        for term in self._hierarchy.terms:
            names, zero = self._hierarchy.named(term), summed(table.counts, term) == 0
            for cell in np.argwhere(zero & (summed(table.possible, term) > 0))[:20] if term else ():
                held = {f"{name} = {table.levels[name][i]}" for name, i in zip(names, cell, strict=True)}
                empty += [] if any(other <= held for other in empty) else [held]
        where = listed((f"({', '.join(sorted(held))})" for held in empty[:4]), 4) + (
            " and elsewhere" if len(empty) > 4 else ""
        )
        cause = f"A margin is zero at {where}" if empty else "The pattern of empty cells is the cause"
        zeros = int((table.possible & (self._means == 0)).sum())
        return (
            f"{cause}. The fit is the limiting one, with {zeros:,} of the cells fitted as zero, and its "
            f"df are adjusted to {self.df_resid} from {self.nominal_df}. For finite estimates merge levels, "
            "drop terms, or use jc.glm with firth=True."
        )

    def _facts(self) -> list[tuple[str, Any]]:
        return [
            *Fit._facts(self),
            ("Cells", len(self._prepared.cells)),
            ("Residual df", self.df_resid),
            ("G2", self.g2),
            ("p of G2", self.g2_test().pvalue),
            ("Pearson X2", self.x2),
            ("p of X2", self.pearson_test().pvalue),
        ]

    def _notes(self) -> list[str]:
        fixed = (
            f", with the totals of {listed(self._hierarchy.named(self._scheme.fixed))} fixed"
            if self._scheme.fixed
            else ""
        )
        notes = [
            f"Model: {self.meaning}.",
            f"Sampling: {self.sampling}{fixed}. Effects sum to zero; `effects` has all levels.",
        ]
        if self.table.structural_zeros is not None:
            notes.append(f"Structural zeros left out: {self.table.structural_zeros.sum():,}.")
        if self._rows_summed:
            notes.append(f"The frame's {self._rows_summed:,} rows were added up by cell.")
        if (self.table.counts % 1).any():
            notes.append("Some counts are fractions, which the tests treat as if they had been observed.")
        if (few := int(((self._means > 0) & (self._means < 5)).sum())) > 0.2 * len(
            self._prepared.cells
        ) and self.df_resid:
            notes.append(f"{few:,} fitted counts are below 5, so the p-values of G2 and X2 are rough.")
        return notes + Fit._notes(self)
