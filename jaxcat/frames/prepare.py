"""From a call's formulas, frame and arrays to the rows in use, as designs and float64 columns."""

import copy
import functools
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.absorbed import AbsorbedFactors, AbsorbedTerms
from jaxcat.frames.arrays import Matrix
from jaxcat.frames.columns import Column
from jaxcat.frames.design import Design
from jaxcat.frames.expressions import Expression
from jaxcat.frames.formula import split_formula
from jaxcat.frames.predictor import Predictor, like
from jaxcat.frames.response import Response
from jaxcat.frames.rows import Rows
from jaxcat.frames.selection import Selection, Spec, complete_rows, owned, read_response, read_specs
from jaxcat.frames.source import Source, is_frame, is_scalar
from jaxcat.frames.values import undefined
from jaxcat.runtime.calls import REPLAY

__all__ = ["Prepared", "prepare", "split_formula"]

Encoded = tuple[dict[str, Design], dict[str, np.ndarray], Rows]
GROUPS = "groups"
"""The one of the `columns` that may hold labels of any type. It is given as integers, one for each label."""
LABELS = "columns of labels"
"""The key among the `predictors` of no predictor, but of the names of further columns that rows must have."""


class Inputs(NamedTuple):
    """What a call read, in all rows given. The `store` has the columns, of which `.` stood for `others`."""

    response: dict[str, Spec]
    specs: dict[str, Spec]
    expressions: list[Expression]
    store: dict[str, Column]
    others: list[str]

    def after(self, first: "Inputs") -> "Inputs":
        """These inputs, if they come from a second reading of the caller's data with other weights."""
        return self._replace(
            specs=first.specs,
            expressions=first.expressions + self.expressions,
            store=first.store | self.store,
        )


def _reader_of(formula: str) -> type[Predictor]:
    return AbsorbedFactors if isinstance(formula, AbsorbedTerms) else Predictor


class Prepared:
    """A model's data in the rows that are used, and what it takes to code other rows alike. See `prepare`."""

    def __init__(
        self,
        response: Any,
        predictors: Mapping[str, Any],
        data: Any,
        weights: Any,
        columns: Mapping[str, Any],
        zero_drops: tuple[str, ...],
        frequencies: bool = True,
    ) -> None:
        self.specs = dict(columns)
        self._source = source = Source(data)
        self._store: dict[str, Column] = {}
        name, outcomes = read_response(response, source, self._store)
        predictors = dict(predictors)
        self._store |= {
            name: source.read(name) for name in predictors.pop(LABELS, ()) if name not in self._store
        }
        matrices = {
            key: Matrix(x, "X" if len(predictors) == 1 else key, source)
            for key, x in predictors.items()
            if not isinstance(x, str)
        }
        specs = read_specs({"weights": weights, **columns}, source, self._store)
        taken = set(self._store)
        self._predictors: dict[str, Any] = {
            key: matrices.get(key)
            or _reader_of(x)(x, source, self._store, (k for k in source.keys if k not in taken))
            for key, x in predictors.items()
        }
        self._formulas: list[Predictor] = [p for p in self._predictors.values() if isinstance(p, Predictor)]
        self._offsets = self._formula_offsets()
        for column in self._store.values():
            owned(column)
        self._read, self._taken = (outcomes, dict(specs)), taken
        self._stored_others = getattr(REPLAY.get(), "others", None)
        labelled: list[Any] = [*self._store.items(), *outcomes.items(), *specs.items()]
        labelled += [(matrix.label, matrix) for matrix in matrices.values()]
        used = self._select(labelled, specs, ("weights", *zero_drops))
        self.weights = used.numbers(specs.pop("weights"), "weights") if weights is not None else None
        self._specs = specs
        self.columns = self._numbers(used, specs)
        parts = tuple(used.column(spec, label) for label, spec in outcomes.items())
        self.response: Response | Any = Response(name, tuple(outcomes), parts) if parts else None
        repeats = self.weights if frequencies else None
        self.designs: dict[str, Design] = {
            key: p.design(used.kept) if isinstance(p, Matrix) else p.fit(used.columns, used.n, repeats)
            for key, p in self._predictors.items()
        }

    @functools.cached_property
    def inputs(self) -> Inputs:
        outcomes, specs = self._read
        parts = [*outcomes.values(), *specs.values(), *(e for p in self._formulas for e in p.expressions)]
        others = [name for name in self._source.keys if name in self._store and name not in self._taken]
        others = others if self._stored_others is None else list(self._stored_others)
        return Inputs(outcomes, specs, [e for e in parts if isinstance(e, Expression)], self._store, others)

    def _formula_offsets(self) -> list[Expression]:
        for i, predictor in enumerate(self._predictors.values()):
            if getattr(predictor, "offsets", None) and (i or "offset" not in self.specs):
                remedy = (
                    "Only the first formula can." if "offset" in self.specs else "This model has no offset."
                )
                raise ValueError(f"This formula cannot hold offset{predictor.offsets[0].text}. {remedy}")
        return self._formulas[0].offsets if self._formulas else []

    def _select(self, labelled: list[Any], specs: dict[str, Spec], counts: tuple[str, ...]) -> Selection:
        """Set `rows`: those with no missing value, and with no zero in any of `counts`."""
        total = self._source.count()
        if total == 0:
            raise ValueError("The data has no rows. Check the filter or the file that it came from.")
        used = complete_rows(self._store, total, (part for _, part in labelled))
        complete = used.n
        if complete == 0:
            gaps = {
                k: part.missing.sum() for k, part in labelled if getattr(part, "missing", None) is not None
            }
            worst = listed(f"{k!r} in {gaps[k]:,}" for k in sorted(gaps, key=lambda k: -gaps[k]))
            raise ValueError(
                f"No rows are left, since each of the {total:,} has a missing value: {worst}. Fill in or "
                "leave out the emptiest columns."
            )
        for label in counts:
            if (spec := specs.get(label)) is None or (values := used.numbers(spec, label)).min() > 0:
                continue
            named = f"{label} ({spec.text!r})" if isinstance(spec, Expression) else label
            if values.min() < 0:
                raise ValueError(
                    f"The {named} must not be negative, but {(values < 0).sum():,} are, down to "
                    f"{values.min():g}. Correct them, or set them to 0 to leave the rows out."
                )
            if (used := used.where(values > 0)).n == 0:
                raise ValueError(f"No rows are left, since the {named} are zero in every complete row.")
            for count in specs.values():  # the rows that stay keep the counts that they were chosen by
                if isinstance(count, Expression) and count.fitted_rows is not None:
                    count.fitted_rows = count.fitted_rows.take(np.flatnonzero(values > 0))
        self.rows = Rows(total, used.kept, total - complete, complete - used.n, self._source.index)
        return used

    def _numbers(self, used: Selection, specs: dict[str, Spec]) -> dict[str, np.ndarray]:
        columns = {
            label: used.column(spec, label).coded().values if label == GROUPS else used.numbers(spec, label)
            for label, spec in specs.items()
        }
        for offset in self._offsets:
            columns["offset"] = columns.get("offset", 0.0) + used.numbers(offset, "offset")
        return columns

    def without(self, keys: Container[str]) -> "Prepared":
        """The same rows, as a model without the predictors at `keys` sees them."""
        view = copy.copy(self)
        view.designs = {key: design for key, design in self.designs.items() if key not in keys}
        view._predictors = {key: p for key, p in self._predictors.items() if key not in keys}
        view._formulas = [p for p in view._predictors.values() if isinstance(p, Predictor)]
        return view

    def _used(self) -> Selection:
        return Selection(self._store, self.rows.total, self.rows.kept)

    def encode(self, new: Any = None, columns: Mapping[str, Any] = {}) -> Encoded:
        """The designs and `columns` of new rows, coded as in the fit, and which rows those are.

        Rows with missing values are left out. Without `new`, the rows are those of the fit and those that it
        dropped but can code, and their own columns come too unless `columns` replaces them.
        """
        if new is None:
            return self._encode_own(columns)
        matrices = {key: p for key, p in self._predictors.items() if isinstance(p, Matrix)}
        if not matrices and not is_frame(new):
            raise TypeError(
                f"The fit used a formula, so new rows must be a data frame or a dict of columns, not "
                f"{type(new).__name__}."
                + (f" For the fit's own rows write kind={new!r}." if isinstance(new, str) else "")
            )
        source = Source(new if is_frame(new) else None)
        for key, matrix in matrices.items():
            keyed = isinstance(new, Mapping) and key in new
            if not keyed and len(matrices) > 1 and not (matrix.named and is_frame(new)):
                raise ValueError(f"Pass the new rows as a dict with a matrix for each of {listed(matrices)}.")
            matrices[key] = Matrix(new[key] if keyed else new, matrix.label, source, matrix)
        names = list(dict.fromkeys(name for predictor in self._formulas for name in predictor.columns))
        store = {name: source.read(name) for name in names}
        specs = self._new_specs(columns, source, store)
        for predictor in self._formulas:
            for expression in predictor.expressions:
                expression.refuse_filling(store)
        total = source.count()
        used = complete_rows(store, total, [*store.values(), *matrices.values(), *specs.values()])
        if used.n == 0:
            designs = {key: design.take(slice(0)) for key, design in self.designs.items()}
            empty = {label: np.zeros(0) for label in [*specs, *["offset"][: len(self._offsets)]]}
            return designs, empty, Rows(total, used.kept, total, 0, source.index)
        for name in store.keys() & self._store.keys():
            used.columns[name] = like(used.columns[name], self._store[name], name)
        rows = Rows(total, used.kept, total - used.n, 0, source.index)
        return self._designs(used, matrices), self._numbers(used, specs), rows

    def _new_specs(
        self, given: Mapping[str, Any], source: Source, store: dict[str, Column]
    ) -> dict[str, Spec]:
        """The specs of other rows. One that is the fit's own keeps its state and the caller's variables."""
        specs: dict[str, Spec] = {}
        for label, spec in given.items():
            own = self._specs.get(label)
            if isinstance(own, Expression) and isinstance(spec, str) and spec == own.text:
                store.update({name: source.read(name) for name in own.columns.values() if name not in store})
                specs[label] = own
            else:
                specs |= read_specs({label: spec}, source, store)
        return specs

    def _designs(self, used: Selection, matrices: dict[str, Any]) -> dict[str, Design]:
        return {
            key: matrices[key].design(used.kept) if isinstance(p, Matrix) else p.apply(used.columns, used.n)
            for key, p in self._predictors.items()
        }

    def _encode_own(self, columns: Mapping[str, Any]) -> Encoded:
        self.check_unchanged()
        store, total = dict(self._store), self.rows.total
        others = {label: spec for label, spec in columns.items() if spec is not self.specs.get(label)}
        specs = self._specs | self._new_specs(others, self._source, store)
        if self.rows.kept is None and not others:
            return self.designs, self.columns, self.rows
        expressions = [e for p in self._formulas for e in p.expressions]
        expressions += [spec for spec in specs.values() if isinstance(spec, Expression)]
        inputs = [store[name] for e in expressions for name in e.columns.values()]
        used = complete_rows(store, total, [*inputs, *self._predictors.values(), *specs.values()])
        in_fit = np.zeros(total, bool)
        in_fit[self.rows.numbers] = True
        if not (in_fit := in_fit if used.kept is None else in_fit[used.kept]).all():
            used = used.where(in_fit | self._usable(used, [*inputs, *specs.values(), *self._offsets]))
        rows = Rows(total, used.kept, total - used.n, 0, self.rows.index)
        if np.array_equal(rows.numbers, self.rows.numbers):
            return self.designs, self._numbers(used, specs), rows
        return self._designs(used, self._predictors), self._numbers(used, specs), rows

    def _usable(self, used: Selection, specs: list[Spec]) -> np.ndarray:
        """Which rows can be coded as those of the fit were."""
        good = np.ones(used.n, bool)
        try:
            for p in self._predictors.values():
                if isinstance(p, Predictor):
                    good &= p.usable(used.columns, used.n)
                elif p.infinite is not None:
                    good &= ~(p.infinite if used.kept is None else p.infinite[used.kept])
            for spec in specs:
                value = (
                    spec.take(used.kept) if isinstance(spec, Column) else spec.evaluate(used.columns, used.n)
                )
                if (bad := undefined(value)) is not None:
                    good &= ~bad
        except ValueError:  # a transform refuses some of the rows, as a spline does beyond its range
            good[:] = False
        return good

    def column(self, spec: Any, label: str) -> np.ndarray:
        """One more column of any type, by name or as an array, in the rows in use."""
        store, source = dict(self._store), copy.copy(self._source)
        if (
            not isinstance(spec, str)
            and not is_scalar(spec)
            and len(spec) == self.rows.n_used < self.rows.total
        ):
            raise ValueError(
                f"{label!r} has {len(spec):,} rows, but needs one for each of the {self.rows.total:,} rows "
                "given, including those that the fit left out."
            )
        found = read_specs({label: spec}, source, store)[label]
        for part in (
            [found] if isinstance(found, Column) else [store[name] for name in found.columns.values()]
        ):
            if part.missing is not None and (count := self.rows.take(part.missing).sum()):
                raise ValueError(
                    f"{label!r} is missing in {count:,} of the rows used. Fill it in, or fit without those "
                    "rows."
                )
        return Selection(store, self.rows.total, self.rows.kept).column(found, label).array()

    def labels(self, label: str) -> Column:
        """One of the `columns` as it was given, in the rows in use."""
        return self._used().column(self._specs[label], label)

    def frame(self) -> Any:
        """A pandas frame of the columns that the predictors use, in the rows in use."""
        import pandas as pd

        self.check_unchanged()
        used = self._used()
        columns: dict[str, Any] = {}
        for key, p in self._predictors.items():
            if isinstance(p, Matrix):
                columns.update(zip(p.names, self.designs[key].dense().T, strict=True))
            else:
                columns.update({name: used.columns[name].series() for name in p.columns})
        frame = pd.DataFrame(columns, pd.RangeIndex(used.n))
        frame.index = self.rows.numbers if self.rows.index is None else self.rows.index[self.rows.numbers]
        return frame

    def check_unchanged(self) -> None:
        """Raise if a large matrix of the caller's, of which there is no copy, has changed."""
        for predictor in self._predictors.values():
            if isinstance(predictor, Matrix):
                predictor.check_unchanged()


def prepare(
    response: Any,
    predictors: Mapping[str, Any],
    data: Any = None,
    *,
    weights: Any = None,
    columns: Mapping[str, Any] = {},
    zero_drops: tuple[str, ...] = (),
    frequencies: bool = True,
) -> Prepared:
    """Read, check and code the data of a model.

    `response` is the left side of a formula, an array or None. Each of `predictors` is a right side, or a
    matrix that is used as given. `weights` and each of `columns` is a column's name, an expression, an array,
    a scalar or None. Rows with a missing value, a zero weight or a zero in a column of `zero_drops` are
    dropped before levels and transforms are learnt. Transforms and knots are learnt as if each row were
    repeated as often as its weight says. With `frequencies=False`, for sampling weights, each counts once.

    >>> data = {"y": [1, 0, 1], "x": [0.5, None, 2], "g": ["a", "b", "c"]}
    >>> prepared = prepare("y", {"mean": "x + g"}, data)
    >>> prepared.designs["mean"].names, prepared.rows.n_missing
    (('Intercept', 'x', 'g[T.c]'), 1)
    """
    if data is None and is_frame(response) and any(isinstance(p, str) for p in predictors.values()):
        raise TypeError('The formula comes first, and then the data, as in ("y ~ x", frame).')
    if (replay := REPLAY.get()) is not None and replay.prepare is not None:
        return replay.prepare({key: x for key, x in predictors.items() if key != LABELS}, columns)
    return Prepared(response, predictors, data, weights, columns, zero_drops, frequencies)
