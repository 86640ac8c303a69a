"""What every log-linear fit has, whether or not its model is hierarchical."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcat.engine.design import Block
from jaxcat.errors import listed
from jaxcat.fitting.fit import Fit
from jaxcat.fitting.regression.fit import RegressionFit
from jaxcat.frames.design import Design
from jaxcat.inference.results import TestResult, chi_square_test
from jaxcat.models.loglinear.cells import CellData, mean_table
from jaxcat.models.loglinear.df import Submodel, adjust_test, rank_in
from jaxcat.runtime.backend import Array
from jaxcat.solve.estimation import Optimum
from jaxcat.tables import effects, measures
from jaxcat.tables.cells import estimates_frame, neighbour_pairs, summed
from jaxcat.tables.hierarchy import Axes, Hierarchy, axes_of
from jaxcat.tables.reading import Cells
from jaxcat.tables.sampling import Sampling, saturated_loglik
from jaxcat.tables.table import Table


@dataclass(eq=False, repr=False)
class TableFit(RegressionFit):
    """A Poisson regression on the cells of a table, which is what `jc.loglinear` returns.

    Its tests count their degrees of freedom in the cells that the smaller model does not fit as zero.

    Attributes
    ----------
    table : Table
        The counts that were fitted.
    steps : DataFrame or None
        The path of the stepwise search that chose the model, if one did.
    """

    _prepared: CellData = None  # type: ignore[assignment]
    table: Table = field(kw_only=True)
    _hierarchy: Hierarchy = field(kw_only=True)
    _scheme: Sampling = field(kw_only=True)
    steps: Any = field(default=None, kw_only=True)

    @property
    def _statement(self) -> str:
        """What the model says, in words."""
        raise NotImplementedError

    @property
    def _term_variables(self) -> list[tuple[str, ...]]:
        """The variables of each term."""
        return [self._hierarchy.named(term) for term in self._hierarchy.terms]

    @property
    def _term_margins(self) -> list[tuple[str, ...]]:
        """The margins that the formula names."""
        return [self._hierarchy.named(margin) for margin in self._hierarchy.margins]

    def _model_state(self) -> dict[str, Any]:
        """The model in plain terms, for storing."""
        return {"margins": self._term_margins}

    def _tangent(self, cells: np.ndarray) -> Design:
        """The slopes of the flat `cells`' log means in the parameters. For a linear model, its design."""
        return self._prepared.design_of(cells)

    def _log_odds_ratios(self, pair: Axes) -> tuple[list[int], Any, Any]:
        """The axes that the local log odds ratios of a `pair` depend on, their estimates and their errors.

        The error is 0 where the model itself sets the ratio to one.
        """
        raise NotImplementedError

    def _coding_notes(self) -> list[str]:
        """What the summary says about the meaning of the parameters."""
        raise NotImplementedError

    @property
    def meaning(self) -> str:
        """What the model states, in words."""
        quasi = "" if self.table.structural_zeros is None else " (outside the structural zeros)"
        return self._statement + quasi

    @property
    def formula(self) -> str:
        """The model as a formula without a response, which `jc.loglinear` and `update` take."""
        model = self._model_state()["margins"]
        return f"~ {model if isinstance(model, str) else self._hierarchy}"

    @property
    def sampling(self) -> str:
        """The sampling scheme: "poisson", "multinomial" or "product-multinomial"."""
        return self._scheme.name

    def _means_at(self, optimum: Optimum) -> np.ndarray:
        """The fitted counts in the table's shape, at the fit's own optimum or at that of a submodel."""
        return mean_table(optimum, self._prepared.cells, self.table.shape)

    @cached_property
    def _means(self) -> np.ndarray:
        return self._means_at(self._optimum)

    def _live_cells(self, optimum: Optimum) -> np.ndarray:
        """The rows of the likelihood whose fitted count is positive."""
        return np.flatnonzero(self._means_at(optimum).ravel()[self._prepared.cells])

    @property
    def fitted_table(self) -> Table:
        """The fitted counts of all cells, as a table."""
        return Table._of_cells(Cells(self._means, self.table.levels, self.table.structural_zeros))

    @property
    def fittedvalues(self) -> Any:
        """The fitted counts, one for each row of the frame or else for each cell. Structural zeros have 0."""
        return self._prepared.given.align(self._means.ravel()[self._prepared.shown_cells], name="fitted")

    def predict(self, new: Any = None, *args: Any, **options: Any) -> Any:
        """The fitted counts, or those of the cells that new rows name.

        Parameters
        ----------
        new : frame, optional
            Rows with a level of each variable. By default the result is `fittedvalues`.
        *args, **options
            The further arguments of a regression's `predict`, such as `interval=True`.

        Returns
        -------
        Series or DataFrame

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> cell = {"penalty": ["yes"], "victim": ["white"], "defendant": ["white"]}
        >>> round(fit.predict(cell).item(), 2)  # 30 * 151 / 214
        21.17
        """
        if new is None and not args and not options:
            return self.fittedvalues
        return super().predict(new, *args, **options)

    def residuals(self, kind: str = "response", standardized: bool = False, **options: Any) -> Any:
        """The residual of each row of the frame, or else of each cell.

        Parameters
        ----------
        kind : str, default "response"
            "response", "pearson", "deviance", "working", "quantile", or "adjusted" for the standardized
            Pearson residuals.
        standardized : bool, default False
            Whether to divide each by its standard error.
        **options
            `seed`, for quantile residuals.

        Returns
        -------
        Series

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> bool(fit.residuals("adjusted").abs().max() < 2)
        True
        """
        if kind == "adjusted":
            return super().residuals("pearson", True).rename(kind)
        return super().residuals(kind, standardized, **options)

    @cached_property
    def nobs(self) -> float:
        """The total count, which BIC uses."""
        return int(total) if (total := self.table.total).is_integer() else total

    @property
    def n_params(self) -> float:
        """The free parameters, as AIC and BIC count them. Totals that the design fixed are not among them."""
        return self._optimum.rank - self._scheme.n_fixed

    @property
    def nominal_df(self) -> int:
        """The possible cells less the parameters, with no adjustment for cells that are fitted as zero."""
        return len(self._prepared.cells) - self._optimum.rank

    @cached_property
    def df_resid(self) -> int:
        """The cells with a positive fitted count, less the parameters that those cells determine."""
        if self._optimum.limit is None:
            return self.nominal_df
        live = self._live_cells(self._optimum)
        return len(live) - rank_in(self, live)

    @cached_property
    def deviance(self) -> float:
        """The likelihood-ratio statistic against the saturated model, which is also `g2`."""
        return measures.g2(self.table.counts, self._means) if self.df_resid else 0.0

    @cached_property
    def pearson_chi2(self) -> float:
        """Pearson's statistic over all cells, which is also `x2`."""
        squares = measures.pearson_residuals(self.table.counts, self._means) ** 2
        return float(squares.sum()) if self.df_resid else 0.0

    @property
    def g2(self) -> float:
        """The likelihood-ratio statistic G2 against the saturated model."""
        return self.deviance

    @property
    def x2(self) -> float:
        """Pearson's statistic X2 against the saturated model."""
        return self.pearson_chi2

    def _full_loglik(self, kernel: float, dispersion: float | None = None) -> float:
        return kernel + saturated_loglik(self.table.counts) + self._scheme.constant

    def g2_test(self) -> TestResult:
        """The likelihood-ratio test against the saturated model.

        Returns
        -------
        TestResult

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> round(fit.g2_test().pvalue, 2)
        0.39
        """
        return measures.fit_test("G2 test of fit", self.g2, self.df_resid)

    def pearson_test(self) -> TestResult:
        """Pearson's test against the saturated model.

        Returns
        -------
        TestResult

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> fit.pearson_test().df
        2
        """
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
            self._tangent(self._prepared.cells), self._means.ravel()[self._prepared.cells], block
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
        """Draw tables from the fitted model, under its sampling scheme.

        Parameters
        ----------
        n : int, default 1
            How many tables to draw.
        seed : int, optional
            Repeats the draws.

        Returns
        -------
        DataFrame
            A column of counts for each table.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> fit.simulate(3, seed=1).shape
        (8, 3)
        """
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
        if not isinstance(smaller, TableFit):
            return test
        self._scheme.check(Hierarchy.of(smaller._term_margins, self.table.names))
        if smaller._optimum.limit is None:
            return test
        live = smaller._live_cells(smaller._optimum)
        ours, theirs = (rank_in(fit, live) for fit in (self, smaller))
        return chi_square_test(test.name, test.statistic, ours - theirs)

    def anova(self, test: str | None = None, *, type: int = 1) -> Any:
        if type in (2, 3) and self._optimum.limit is not None:
            raise ValueError(
                "With cells fitted as zero, only drop1 and anova(type=1) adjust their df. Use those."
            )
        frame = super().anova(test, type=type)
        if self._optimum.limit is not None:
            terms = list(frame.index[1:])
            models = [Submodel(self, terms[:k]) for k in range(len(frame))]
            frame["df_resid"] = [model.df_resid for model in models]
            for term, pair in zip(terms, itertools.pairwise(models), strict=True):
                adjust_test(frame, term, *pair)
        return frame

    def drop1(self, terms: Any = None, test: str | None = None) -> Any:
        frame = super().drop1(terms, test)
        if self._optimum.limit is not None:
            whole = Submodel(self, self.terms)
            for term in frame.index[1:]:
                smaller = Submodel(self, self.terms.keys() - {term})
                frame.loc[term, "df_resid"] = smaller.df_resid
                adjust_test(frame, term, smaller, whole)
        return frame

    def lr_test(self, hypothesis: Any, *args: Any, **options: Any) -> TestResult:
        return self._adjusted(super().lr_test(hypothesis, *args, **options), hypothesis)

    def score_test(self, hypothesis: Any, *args: Any, **options: Any) -> TestResult:
        return self._adjusted(super().score_test(hypothesis, *args, **options), hypothesis)

    def _contrast_estimates(self, matrix: np.ndarray, root: Array | None = None) -> tuple[Array, Array]:
        """The estimates and standard errors of `matrix @ params`, or NaN where the data give none."""
        values, regular = self._optimum.evaluate(matrix)
        errors = np.linalg.norm(matrix @ (self._root() if root is None else root), axis=1)
        known = self._optimum.estimable(matrix)
        return np.where(known, values, np.nan), np.where(known & regular & (errors > 0), errors, np.nan)

    def odds_ratios(self, row: str | None = None, column: str | None = None, *, alpha: float = 0.05) -> Any:  # type: ignore[override]
        """The local odds ratios that the model implies for two variables, with all others held fixed.

        Parameters
        ----------
        row, column : str, optional
            The two variables. Without them, a larger table gives a dict with every pair that shares a term.
        alpha : float, default 0.05
            Intervals have the level `1 - alpha`.

        Returns
        -------
        DataFrame or dict
            The columns `estimate`, `se` (of the log), `lower` and `upper`, by pairs of neighbouring levels
            and by the levels of the variables that the ratios depend on.

        Examples
        --------
        >>> import jaxcat as jc
        >>> fit = jc.loglinear("count ~ penalty*victim + victim*defendant", jc.datasets.death_penalty())
        >>> round(fit.odds_ratios("victim", "penalty")["estimate"].item(), 2)
        2.88
        """
        names, levels = self.table.names, self.table.levels
        if row is None and column is None and len(names) != 2:
            pairs = (pair for term in self._term_variables for pair in itertools.combinations(term, 2))
            distinct = {frozenset(pair): pair for pair in pairs}.values()
            return {pair: self.odds_ratios(*pair, alpha=alpha) for pair in distinct}
        pair = axes_of(names, names if row is None and column is None else [row, column])
        strata, logs, errors = self._log_odds_ratios(pair)
        found = measures.ratio("Odds ratio", logs, errors, alpha)
        lower, upper = (np.where(errors == 0, found.estimate, end) for end in found.conf_int())
        labels = {names[j]: levels[names[j]] for j in strata}
        labels |= neighbour_pairs({names[j]: levels[names[j]] for j in pair})
        return estimates_frame(replace(found, lower=lower, upper=upper), labels)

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
            f"Sampling: {self.sampling}{fixed}.",
            *self._coding_notes(),
        ]
        if self.table.structural_zeros is not None:
            notes.append(f"Structural zeros left out: {self.table.structural_zeros.sum():,}.")
        if self._prepared.rows_summed:
            notes.append(f"The frame's {self._prepared.rows_summed:,} rows were added up by cell.")
        if (self.table.counts % 1).any():
            notes.append("Some counts are fractions, which the tests treat as if they had been observed.")
        if (few := int(((self._means > 0) & (self._means < 5)).sum())) > 0.2 * len(
            self._prepared.cells
        ) and self.df_resid:
            notes.append(f"{few:,} fitted counts are below 5, so the p-values of G2 and X2 are rough.")
        return notes + Fit._notes(self)
