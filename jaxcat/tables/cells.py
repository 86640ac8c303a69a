"""The counts of a table with their names and levels, and the tables that can be cut from them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.columns import Column, native
from jaxcat.frames.source import is_frame
from jaxcat.tables import reading
from jaxcat.tables.hierarchy import Axes, axes_of
from jaxcat.tables.reading import Cells, Levels, position


def cell_index(levels: Mapping[str, Sequence[Any]]) -> Any:
    """A pandas index of all combinations of `levels`, the last varying fastest."""
    import pandas as pd

    each = [pd.Index(values, name=name, tupleize_cols=False) for name, values in levels.items()]
    if len(each) == 1:
        return each[0]
    codes = np.indices([len(index) for index in each], np.int32).reshape(len(each), -1)
    return pd.MultiIndex(each, codes, names=list(levels), verify_integrity=False)


def summed(values: np.ndarray, keep: Axes) -> np.ndarray:
    """The sums over all other axes, with the axes `keep` in that order."""
    total = values.sum(axis=tuple(j for j in range(values.ndim) if j not in keep))
    return total.transpose(np.argsort(np.argsort(keep))) if keep else np.asarray(total)


class Counts:
    """The part of `Table` that holds and reshapes the counts. It never changes once it is made."""

    counts: np.ndarray
    levels: Levels
    structural_zeros: np.ndarray | None
    n_missing: int

    def __init__(
        self, data: Any, axes: Any = None, *, counts: Any = None, structural_zeros: Any = None
    ) -> None:
        if isinstance(data := native(data), Counts):
            zeros = data.structural_zeros if structural_zeros is None else structural_zeros
            cells = reading.from_array(data.counts, data.levels if axes is None else axes, zeros)
        elif counts is None and reading.is_labelled(data, axes):
            cells = reading.from_labelled(data, axes, structural_zeros)
        elif is_frame(data):
            cells = reading.from_frame(data, axes, counts, structural_zeros)
        elif counts is not None:
            raise TypeError("`counts` names a column of a frame. An array is itself the counts.")
        else:
            cells = reading.from_array(data, axes, structural_zeros)
        self._hold(cells)

    def _hold(self, cells: Cells) -> None:
        self.counts, self.levels, self.structural_zeros = cells[:3]
        self.n_missing = 0 if cells.rows is None else cells.rows.n_missing
        self.counts.flags.writeable = False

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        """A table of parts that have been checked already."""
        table = cls.__new__(cls)
        table._hold(cells)
        return table

    @classmethod
    def from_cases(cls, frame: Any, axes: Any = None, *, structural_zeros: Any = None) -> Self:
        """Count the rows of a frame by the columns `axes`, or by all of them."""
        return cls.of_cells(reading.from_frame(frame, axes, None, structural_zeros, cases=True))

    @classmethod
    def from_counts(
        cls, frame: Any, counts: Any = "count", axes: Any = None, *, structural_zeros: Any = None
    ) -> Self:
        """Add up the column `counts` by the columns `axes`, or by all others."""
        return cls.of_cells(reading.from_frame(frame, axes, counts, structural_zeros))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.counts.shape

    @property
    def ndim(self) -> int:
        return self.counts.ndim

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def possible(self) -> np.ndarray:
        """The cells that are not structural zeros."""
        return np.ones(self.shape, bool) if self.structural_zeros is None else ~self.structural_zeros

    def require_counts(self) -> None:
        if self.total == 0:
            raise ValueError("All counts are zero. Check the filter or the file that they came from.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.counts, dtype, copy=copy)

    def _axes(self, names: tuple[Any, ...]) -> Axes:
        """The axes of names that come one by one or as one list."""
        return axes_of(self.names, names[0] if len(names) == 1 else names)

    def _levels(self, axes: Sequence[int]) -> Levels:
        return {self.names[j]: self.levels[self.names[j]] for j in axes}

    def _part(self, counts: np.ndarray, axes: Sequence[int], zeros: np.ndarray | None) -> Self:
        if not axes:
            raise ValueError(f"A table must keep at least one of its variables: {listed(self.names)}.")
        zeros = zeros if zeros is not None and zeros.any() else None
        return self.of_cells(Cells(np.array(counts, order="C"), self._levels(axes), zeros))

    def marginal(self, *names: Any) -> Self:
        """The table of these variables, in this order, summed over the others."""
        keep, zeros = self._axes(names), self.structural_zeros
        return self._part(
            summed(self.counts, keep), keep, None if zeros is None else summed(~zeros, keep) == 0
        )

    def sum_over(self, *names: Any) -> Self:
        """The table of the other variables."""
        gone = self._axes(names)
        return self.marginal([name for j, name in enumerate(self.names) if j not in gone])

    def partial(self, levels: Mapping[str, Any] = {}, /, **more: Any) -> Self:
        """The table of the other variables where these have the levels given, as in `partial(sex="f")`."""
        held, zeros = {**levels, **more}, self.structural_zeros
        at = {
            j: position(self.levels, self.names[j], v)
            for j, v in zip(axes_of(self.names, held), held.values(), strict=True)
        }
        cut = tuple(at.get(j, slice(None)) for j in range(self.ndim))
        rest = [j for j in range(self.ndim) if j not in at]
        return self._part(self.counts[cut], rest, None if zeros is None else zeros[cut])

    def partials(self, *names: Any) -> dict[Any, Self]:
        """The partial table at each level of one variable, or at each combination of several."""
        held = self._levels(self._axes(names))
        return {
            cell if len(cell) > 1 else cell[0]: self.partial(dict(zip(held, cell, strict=True)))
            for cell in itertools.product(*held.values())
        }

    def labelled(self, values: np.ndarray, name: str | None = None) -> Any:
        """Values of the table's shape with its labels: a DataFrame for two variables, else a Series."""
        import pandas as pd

        if self.ndim == 2:
            rows, columns = (cell_index(self._levels([j])) for j in (0, 1))
            return pd.DataFrame(values, rows, columns, copy=True)
        return pd.Series(values.ravel(), cell_index(self.levels), name=name, copy=True)

    def proportions(self, *given: Any) -> Any:
        """Each cell's share of the total, or of the total at its levels of the variables `given`."""
        keep = self._axes(given)
        totals = self.counts.sum(axis=tuple(j for j in range(self.ndim) if j not in keep), keepdims=True)
        return self.labelled(self.counts / np.where(totals > 0, totals, np.nan), "proportion")

    def variables(self, cells: np.ndarray) -> dict[str, Any]:
        """Each variable in the flat `cells`, as data for a model, which takes the levels as they are."""
        codes = np.unravel_index(cells, self.shape)
        return {
            name: Column(at, levels=levels, declared=True, verbatim=True)
            for (name, levels), at in zip(self.levels.items(), codes, strict=True)
        }

    def to_frame(self, counts: str = "count") -> Any:
        """One row a cell, with the variables as Categoricals, and `structural_zero` if there are any."""
        import pandas as pd

        if counts in self.levels:
            raise ValueError(f"The table has a variable named {counts!r}. Give the counts another name.")
        variables = self.variables(np.arange(self.counts.size))
        columns = {name: column.series() for name, column in variables.items()}
        columns[counts] = self._shown().ravel()
        if self.structural_zeros is not None:
            columns["structural_zero"] = self.structural_zeros.ravel()
        return pd.DataFrame(columns)

    def _shown(self) -> np.ndarray:
        is_whole = not (self.counts % 1).any() and self.counts.max() < 2**53
        return self.counts.astype(np.int64) if is_whole else self.counts

    def _flat(self) -> Any:
        """The last variable across, and all others down."""
        import pandas as pd

        values = self._shown()
        if self.structural_zeros is not None:
            values = np.where(self.structural_zeros, "-", values.astype(object))
        down = cell_index(self._levels(range(self.ndim - 1))) if self.ndim > 1 else ["count"]
        return pd.DataFrame(values.reshape(-1, self.shape[-1]), down, cell_index(self._levels([-1])))

    def __repr__(self) -> str:
        dropped = f" ({self.n_missing:,} rows with missing values left out)" if self.n_missing else ""
        return f"{' x '.join(map(str, self.shape))} table of {self.total:,.10g}{dropped}\n{self._flat()!r}"

    def _repr_html_(self) -> str | None:
        return self._flat()._repr_html_()
