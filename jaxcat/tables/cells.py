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
from jaxcat.tables.measures import Estimate
from jaxcat.tables.reading import Cells, Levels, position


def cell_index(levels: Mapping[str, Sequence[Any]]) -> Any:
    """A pandas index of all combinations of `levels`, the last varying fastest."""
    import pandas as pd

    each = [pd.Index(values, name=name, tupleize_cols=False) for name, values in levels.items()]
    if len(each) == 1:
        return each[0]
    codes = np.indices([len(index) for index in each], np.int32).reshape(len(each), -1)
    return pd.MultiIndex(each, codes, names=list(levels), verify_integrity=False)


def pairs_index(pairs: Sequence[tuple[Any, Any]], names: Sequence[str]) -> Any:
    """A pandas index of two levels. Their order of appearance keeps it sorted, which look-ups want."""
    import pandas as pd

    codes, labels = zip(
        *(pd.factorize(pd.Series(part, dtype=object)) for part in zip(*pairs, strict=True)), strict=True
    )
    return pd.MultiIndex(labels, codes, names=names)


def estimates_frame(estimates: Estimate, levels: Levels) -> Any:
    """One row for each combination of `levels`."""
    import pandas as pd

    columns = {key: np.ravel(getattr(estimates, key)) for key in ("estimate", "se", "lower", "upper")}
    return pd.DataFrame(columns, cell_index(levels) if levels else None)


def neighbour_pairs(levels: Levels) -> Levels:
    """The labels of each variable's pairs of neighbouring levels."""
    return {name: tuple(f"{a}/{b}" for a, b in itertools.pairwise(each)) for name, each in levels.items()}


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
    _unranked: frozenset[str] = frozenset()

    def __init__(
        self, data: Any, axes: Any = None, *, counts: Any = None, structural_zeros: Any = None
    ) -> None:
        if isinstance(data := native(data), Counts):
            zeros = data.structural_zeros if structural_zeros is None else structural_zeros
            cells = reading.from_array(data.counts, data.levels if axes is None else axes, zeros)
            cells = cells._replace(unranked=data._unranked) if axes is None else cells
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
        self._unranked, self.counts.flags.writeable = cells.unranked, False

    @classmethod
    def _of_cells(cls, cells: Cells) -> Self:
        """A table of parts that have been checked already."""
        table = cls.__new__(cls)
        table._hold(cells)
        return table

    @classmethod
    def from_cases(cls, frame: Any, axes: Any = None, *, structural_zeros: Any = None) -> Self:
        """Count the rows of a frame. Rows with a missing level are left out.

        Parameters
        ----------
        frame : frame
            One row a case, from pandas, polars, pyarrow or narwhals, or as a dict of columns.
        axes : list or dict, optional
            The columns to count by, by default all, or a dict of each to its levels in order.
        structural_zeros : optional
            The cells that cannot occur, as for `Table`.

        Returns
        -------
        Table

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table.from_cases({"sex": ["f", "m", "f"], "ill": [0, 1, 1]}).counts.tolist()
        [[1.0, 1.0], [0.0, 1.0]]
        """
        return cls._of_cells(reading.from_frame(frame, axes, None, structural_zeros, cases=True))

    @classmethod
    def from_counts(
        cls, frame: Any, counts: Any = "count", axes: Any = None, *, structural_zeros: Any = None
    ) -> Self:
        """Add up a frame's column of counts by cell. A cell with no row is zero.

        Parameters
        ----------
        frame : frame
            From pandas, polars, pyarrow or narwhals, or a dict of columns.
        counts : str, default "count"
            The column of counts.
        axes : list or dict, optional
            The columns to add up by, by default all others, or a dict of each to its levels in order.
        structural_zeros : optional
            The cells that cannot occur, as for `Table`.

        Returns
        -------
        Table

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table.from_counts(jc.datasets.death_penalty()).names
        ('defendant', 'victim', 'penalty')
        """
        return cls._of_cells(reading.from_frame(frame, axes, counts, structural_zeros))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables, in the order of the axes."""
        return tuple(self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each variable."""
        return self.counts.shape

    @property
    def ndim(self) -> int:
        """The number of variables."""
        return self.counts.ndim

    @property
    def total(self) -> float:
        """The sum of all counts."""
        return float(self.counts.sum())

    @property
    def possible(self) -> np.ndarray:
        """A boolean array that is True in the cells that are not structural zeros."""
        return np.ones(self.shape, bool) if self.structural_zeros is None else ~self.structural_zeros

    def _require_counts(self) -> None:
        """Refuse a table whose counts are all zero."""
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
        return self._of_cells(
            Cells(np.array(counts, order="C"), self._levels(axes), zeros, unranked=self._unranked)
        )

    def marginal(self, *names: Any) -> Self:
        """The table of some variables, summed over the others.

        Parameters
        ----------
        *names : str
            The variables to keep, in the order that they are to have.

        Returns
        -------
        Table

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.marginal("defendant", "penalty").counts.tolist()
        [[19.0, 141.0], [17.0, 149.0]]
        """
        keep, zeros = self._axes(names), self.structural_zeros
        return self._part(
            summed(self.counts, keep), keep, None if zeros is None else summed(~zeros, keep) == 0
        )

    def sum_over(self, *names: Any) -> Self:
        """The table that is left when some variables are summed over.

        Parameters
        ----------
        *names : str
            The variables to sum over.

        Returns
        -------
        Table

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.sum_over("victim").names
        ('defendant', 'penalty')
        """
        gone = self._axes(names)
        return self.marginal([name for j, name in enumerate(self.names) if j not in gone])

    def partial(self, levels: Mapping[str, Any] = {}, /, **more: Any) -> Self:
        """The slice in which some variables have given levels.

        Parameters
        ----------
        levels : dict, optional
            The level of each variable to hold.
        **more
            The same, by keyword.

        Returns
        -------
        Table
            The table of the other variables.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.partial(victim="white").total
        214.0
        """
        held, zeros = {**levels, **more}, self.structural_zeros
        at = {
            j: position(self.levels, self.names[j], v)
            for j, v in zip(axes_of(self.names, held), held.values(), strict=True)
        }
        cut = tuple(at.get(j, slice(None)) for j in range(self.ndim))
        rest = [j for j in range(self.ndim) if j not in at]
        return self._part(self.counts[cut], rest, None if zeros is None else zeros[cut])

    def partials(self, *names: Any) -> dict[Any, Self]:
        """The slice at each level of one variable, or at each combination of several.

        Parameters
        ----------
        *names : str
            The variables to slice by.

        Returns
        -------
        dict
            The tables of the other variables, by level or by tuple of levels.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> {level: part.total for level, part in table.partials("victim").items()}
        {'white': 214.0, 'black': 112.0}
        """
        held = self._levels(self._axes(names))
        return {
            cell if len(cell) > 1 else cell[0]: self.partial(dict(zip(held, cell, strict=True)))
            for cell in itertools.product(*held.values())
        }

    def _labelled(self, values: np.ndarray, name: str | None = None) -> Any:
        """Values of the table's shape with its labels: a DataFrame for two variables, else a Series."""
        import pandas as pd

        if self.ndim == 2:
            rows, columns = (cell_index(self._levels([j])) for j in (0, 1))
            return pd.DataFrame(values, rows, columns, copy=True)
        return pd.Series(values.ravel(), cell_index(self.levels), name=name, copy=True)

    def proportions(self, *given: Any) -> Any:
        """Each cell's share of the total, or of the total at its levels of some variables.

        Parameters
        ----------
        *given : str
            The variables to condition on.

        Returns
        -------
        DataFrame or Series
            A frame for two variables, and otherwise a Series by cell.

        Examples
        --------
        >>> import jaxcat as jc
        >>> jc.Table([[1, 3], [2, 2]], ["sex", "ill"]).proportions("sex").to_numpy().tolist()
        [[0.25, 0.75], [0.5, 0.5]]
        """
        keep = self._axes(given)
        totals = self.counts.sum(axis=tuple(j for j in range(self.ndim) if j not in keep), keepdims=True)
        return self._labelled(self.counts / np.where(totals > 0, totals, np.nan), "proportion")

    def _variables(self, cells: np.ndarray) -> dict[str, Any]:
        """Each variable in the flat `cells`, as data for a model, which takes the levels as they are."""
        codes = np.unravel_index(cells, self.shape)
        return {
            name: Column(at, levels=levels, declared=True, verbatim=True)
            for (name, levels), at in zip(self.levels.items(), codes, strict=True)
        }

    def to_frame(self, counts: str = "count") -> Any:
        """The table with one row a cell.

        Parameters
        ----------
        counts : str, default "count"
            The name for the column of counts.

        Returns
        -------
        DataFrame
            The variables as Categoricals, the counts, and `structural_zero` if there are any.

        Examples
        --------
        >>> import jaxcat as jc
        >>> list(jc.Table([[1, 3], [2, 2]], ["sex", "ill"]).to_frame())
        ['sex', 'ill', 'count']
        """
        import pandas as pd

        if counts in self.levels:
            raise ValueError(f"The table has a variable named {counts!r}. Give the counts another name.")
        variables = self._variables(np.arange(self.counts.size))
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
