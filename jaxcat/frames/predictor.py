"""The right side of a formula: learnt from the rows of a fit, then applied to any rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcat.errors import AliasedWarning, listed, warn
from jaxcat.frames.coding import learn
from jaxcat.frames.columns import Column, in_times_of
from jaxcat.frames.design import Design
from jaxcat.frames.expressions import Expression
from jaxcat.frames.formula import parse
from jaxcat.frames.layout import formula_columns
from jaxcat.frames.response import checked_levels
from jaxcat.frames.smooths import described
from jaxcat.frames.source import Source
from jaxcat.frames.values import Columns, Marked, Value, undefined
from jaxcat.runtime.calls import REPLAY


def defined(expression: Expression, columns: dict[str, Column], n: int) -> Value:
    """The value of an expression in rows that have no missing values. It must be finite."""
    for name in expression.columns.values():
        columns[name].check_finite(name)
    value = expression.evaluate(columns, n)
    if expression.name is None and (bad := undefined(value)) is not None:
        row = np.flatnonzero(bad)[:1]
        case = ", ".join(
            f"{name} = {columns[name].take(row).array()[0]}" for name in expression.columns.values()
        )
        raise ValueError(
            f"{expression.text!r} is infinite or not a number in {bad.sum():,} of the rows"
            + (f", as where {case}" if case else "")
            + ". Change the transform, or leave those rows out."
        )
    return value


def one_column(expression: Expression, columns: dict[str, Column], n: int) -> Column:
    value = defined(expression, columns, n)
    if isinstance(value, Columns):
        raise ValueError(f"{expression.text!r} gives several columns, where one is needed.")
    if isinstance(value, Marked):
        column = value.column.coded()
        if value.levels is None:
            return column
        levels = checked_levels(value.levels, column.observed(), expression.text)
        return Column(column.codes_in(levels), None, levels, True, True)
    return value


class Predictor:
    """The terms of a formula. In it, `.` stands for the columns `others`."""

    def __init__(self, formula: str, source: Source, store: dict[str, Column], others: Iterable[str]) -> None:
        replay = REPLAY.get()
        parsed = parse(formula, others if replay is None else replay.others)
        self.terms = parsed.terms
        source.read_large([name for name in parsed.factors if name in source.keys], store)
        self.factors = {
            text: Expression(text, source, store, text in parsed.names) for text in parsed.factors
        }
        self.offsets = [Expression(text, source, store) for text in parsed.offsets]
        self.expressions = [*self.factors.values(), *self.offsets]
        self.columns = tuple(dict.fromkeys(name for e in self.expressions for name in e.columns.values()))
        for expression in self.factors.values():
            expression.require_column(source)
        smooths = set(self.smooths)
        for term in self.terms:
            if len(term) > 1 and not smooths.isdisjoint(term):
                raise ValueError(
                    f"A smooth cannot be part of the interaction {':'.join(term)!r}. Write g + s(x, by=g) "
                    "for a curve in each group, or s(x, by=z) for a slope of z that varies with x."
                )
        for name in parsed.names if replay is None else ():  # a stored fit lacks the columns removed
            if name not in self.factors and source.find(name) is None:  # removed with "-"
                raise source.absent(name)

    @property
    def smooths(self) -> dict[str, dict[str, Any]]:
        """What each smooth term has learnt."""
        return {text: state for text, e in self.factors.items() if (state := e.smooth) is not None}

    def fit(self, columns: dict[str, Column], n: int, weights: np.ndarray | None) -> Design:
        codings, values = {}, {}
        self.variables: dict[str, tuple[Any, ...] | None] = {}
        for text, expression in self.factors.items():
            value = defined(expression, columns, n)
            value = defined(expression, columns, n) if expression.weigh(columns, weights) else value
            codings[text], values[text] = learn(text, value)
            if codings[text].levels is not None and (name := expression.factor_column) is not None:
                self.variables[name] = codings[text].levels
            for name in expression.columns.values():
                if name not in self.variables:
                    categorical = columns[name].kind in ("label", "boolean")
                    self.variables[name] = columns[name].coded().observed() if categorical else None
        self.codings, self.layout = codings, formula_columns(self.terms, codings)
        for term in self.terms:
            if term and (label := ":".join(term)) not in self.layout.terms:
                single = listed(repr(text) for text in term if len(codings[text].levels or ()) == 1)
                message = f"The term {label!r} is left out, since {single} has one level in the rows used."
                warn(message, AliasedWarning)
        smooths = {
            name: column
            for text, state in self.smooths.items()
            for name, column in zip(codings[text].full, described(text, state), strict=True)
        }
        design = self.design(values, n)
        return replace(design, smooths=smooths) if smooths else design

    def apply(self, columns: dict[str, Column], n: int) -> Design:
        values = {text: self.codings[text].apply(defined(e, columns, n)) for text, e in self.factors.items()}
        return self.design(values, n)

    def design(self, values: dict[str, np.ndarray], n: int) -> Design:
        """The design of `n` rows, given the codes or numbers of each factor."""
        return self.layout.design(values, n, self.variables)

    def usable(self, columns: dict[str, Column], n: int) -> np.ndarray:
        """Which rows have only finite values and known levels."""
        good = np.ones(n, bool)
        for text, expression in self.factors.items():
            coding, value = self.codings[text], expression.evaluate(columns, n)
            if (bad := undefined(value)) is not None:
                good &= ~bad
            if coding.levels is not None:
                good &= coding.apply(value, strict=False) >= 0
        return good


def like(column: Column, fitted: Column, label: str) -> Column:
    """A new column with the declared levels or the time unit of the fit's, so that both are treated alike."""
    if fitted.kind == "time":
        return in_times_of(fitted, column, label)
    if fitted.levels is None or column.levels is None or not len(column.values):
        return column
    if fitted.declared and (codes := column.codes_in(fitted.levels)).min() >= 0:
        return replace(fitted, values=codes, missing=None)
    return replace(column, declared=False, ordered=False)
