"""Arrays, crosstabs and frames as the cells of a table."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcat.errors import listed
from jaxcat.frames.columns import Column, library, whole
from jaxcat.frames.levels import check_spelling
from jaxcat.frames.response import checked_levels
from jaxcat.frames.rows import Rows, index_of
from jaxcat.frames.selection import complete_rows
from jaxcat.frames.source import Source
from jaxcat.frames.weights import Weighting

MAX_CELLS = 100_000_000
MAX_AXES = 30
_COUNT_NAMES = {"count", "counts", "freq", "frequency", "n", "weight", "weights", "len"}

Levels = dict[str, tuple[Any, ...]]


class Cells(NamedTuple):
    """A table's parts. From a frame, `of_row` is the flat cell of each of the `rows` in use.

    `unranked` names the variables whose levels are text in alphabetical order, and not declared a ranking.
    """

    counts: np.ndarray
    levels: Levels
    structural: np.ndarray | None = None
    rows: Rows | None = None
    of_row: np.ndarray | None = None
    unranked: frozenset[str] = frozenset()


def check_size(sizes: Mapping[str, int], limit: int = MAX_CELLS, bytes_each: int = 8, use: str = "") -> None:
    if (cells := math.prod(sizes.values())) > limit:
        largest = listed(f"{name!r} has {sizes[name]:,}" for name in sorted(sizes, key=lambda k: -sizes[k]))
        raise ValueError(
            f"The table would have {cells:,} cells and take {cells * bytes_each / 1e9:,.1f} GB{use}. The "
            f"limit is {limit:,} cells. Leave out variables or merge their levels: {largest}."
        )
    if not 0 < len(sizes) <= MAX_AXES:
        raise ValueError(f"A table needs from 1 to {MAX_AXES} variables, but this one has {len(sizes)}.")


def _named(axes: Any) -> dict[str, Any]:
    """Each axis's name, with its levels or None."""
    names = [axes] if isinstance(axes, str) else [str(name) for name in axes]
    if len(set(names)) < len(names):
        raise ValueError(f"The axes {listed(map(repr, names))} repeat a name. Give each its own.")
    return dict(zip(names, axes.values(), strict=True)) if isinstance(axes, Mapping) else dict.fromkeys(names)


def _checked_counts(values: np.ndarray, structural: np.ndarray | None, label: str) -> np.ndarray:
    """A copy with zero in the structural zeros, which alone may be NaN."""
    if structural is not None:
        if filled := int((np.nan_to_num(values[structural]) != 0).sum()):
            raise ValueError(
                f"{label} is not zero in {filled:,} of the structural zeros. Set those counts to 0 to leave "
                "the cells out, or correct `structural_zeros`. To fit the diagonal of a square table "
                'exactly, add the term "diagonal(a, b)" to its log-linear model.'
            )
        values = np.where(structural, 0.0, values)
    if unknown := int(np.isnan(values).sum()):
        raise ValueError(
            f"{label} is missing in {unknown:,} cells. Set it to 0 if nothing was observed there, or mark "
            "the cells in `structural_zeros` to leave them out."
        )
    for cause, bad in (("infinite", np.isinf(values)), ("negative", values < 0)):
        if bad.any():
            raise ValueError(f"{label} is {cause} in {bad.sum():,} cells. Correct those counts.")
    return np.array(values, order="C")


def _flags(values: Any, label: str) -> np.ndarray:
    masked, values = np.ma.is_masked(values), np.asarray(values)
    if masked or values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all():
        raise ValueError(f"{label} must be True or False for every cell, with no missing values.")
    return values.astype(bool)


def _labelled_flags(given: Any, levels: Levels) -> np.ndarray:
    """A mask from a pandas crosstab or Series of booleans, whose labels are levels."""
    labels = _cell_labels(given)
    names = [name for name, _ in labels]
    names = names if set(names) == set(levels) else list(levels)
    if len(labels) != len(levels):
        raise ValueError(f"The labels of `structural_zeros` need one level for each of {listed(levels)}.")
    at = {
        name: [position(levels, name, level) for level in found]
        for name, (_, found) in zip(names, labels, strict=True)
    }
    mask = np.zeros(tuple(map(len, levels.values())), bool)
    mask[tuple(at[name] for name in levels)] = _flags(given, "`structural_zeros`").ravel()
    return mask


def _cell_labels(data: Any) -> list[tuple[Any, list[Any]]]:
    """The name of each variable in the labels of a crosstab or Series, and its level in each flat cell."""
    return [
        (name, index.get_level_values(j)[at.ravel()].tolist())
        for index, at in zip(data.axes, np.indices(data.shape), strict=True)
        for j, name in enumerate(index.names)
    ]


def _has_labels(given: Any) -> bool:
    """Whether `given` is a pandas object with labels other than the default, unnamed 0, 1, 2, ..."""
    return index_of(given) is not None and any(
        any(index.names) or index.tolist() != list(range(len(index))) for index in given.axes
    )


def structural_mask(given: Any, levels: Levels) -> np.ndarray | None:
    """A mask from a boolean array of the table's shape, a labelled one, or a list of tuples of levels."""
    if given is None:
        return None
    shape = tuple(map(len, levels.values()))
    if isinstance(given, str):
        raise TypeError("`structural_zeros` can name a column only for a frame. Pass a boolean array.")
    listing = isinstance(given, list | set) and all(
        isinstance(cell, tuple) and not all(isinstance(v, bool) for v in cell) for cell in given
    )
    if listing:
        mask = np.zeros(shape, bool)
        for cell in given:
            if len(cell) != len(shape):
                raise ValueError(
                    f"The structural zero {cell!r} needs one level for each of {listed(levels)}."
                )
            mask[tuple(position(levels, name, level) for name, level in zip(levels, cell, strict=True))] = (
                True
            )
    elif _has_labels(given):
        mask = _labelled_flags(given, levels)
    elif (mask := _flags(given, "`structural_zeros`")).shape != shape:
        raise ValueError(f"`structural_zeros` has the shape {mask.shape}, but the table has {shape}.")
    return mask if mask.any() else None


def position(levels: Levels, name: str, level: Any) -> int:
    if level not in levels[name]:
        raise ValueError(
            f"{name!r} has no level {level!r}. Its levels are {listed(map(repr, levels[name]))}."
        )
    return levels[name].index(level)


def from_array(counts: Any, axes: Any, structural_zeros: Any) -> Cells:
    if not hasattr(counts, "shape"):
        counts = _as_floats(counts)
    shape = tuple(counts.shape)
    named = _named([chr(97 + j) for j in range(len(shape))] if axes is None else axes)
    if len(named) != len(shape) or 0 in shape:
        raise ValueError(
            f"The counts have the shape {shape}, but need one non-empty axis for each of "
            f"{listed(map(repr, named))}."
        )
    check_size(dict(zip(named, shape, strict=True)))
    levels: Levels = {}
    for (name, given), size in zip(named.items(), shape, strict=True):
        levels[name] = tuple(range(size)) if given is None else checked_levels(given, (), name)
        if len(levels[name]) != size:
            raise ValueError(f"{name!r} has {len(levels[name])} levels, but its axis has {size} entries.")
    structural = structural_mask(structural_zeros, levels)
    return Cells(_checked_counts(_as_floats(counts), structural, "The count"), levels, structural)


def _as_floats(counts: Any) -> np.ndarray:
    try:
        return np.ma.filled(np.ma.asarray(counts, float), np.nan)
    except (TypeError, ValueError):
        raise TypeError(
            "The counts must be a rectangular array of numbers. For rows of cases, pass a data frame."
        ) from None


def is_labelled(data: Any, axes: Any) -> bool:
    """Whether `data` is a pandas Series or crosstab, which holds counts and has the levels as its labels."""
    if library(data) != "pandas":
        return False
    if data.ndim == 1:
        return True
    numeric = all(dtype.kind in "iuf" for dtype in data.dtypes)
    if not numeric or (axes is not None and set(_named(axes)) & set(map(str, data.columns))):
        return False
    like_cases = data.index.dtype.kind in "iu" and data.columns.dtype.kind not in "iu"
    if axes is None and not like_cases and not any(data.columns.names):
        raise ValueError(
            "This frame of numbers could be a crosstab or a list of cases. For a crosstab, name its axes "
            'with .rename_axis(index="a", columns="b"). For cases, use jc.Table.from_cases.'
        )
    return any(data.columns.names)


def from_labelled(data: Any, axes: Any, structural_zeros: Any) -> Cells:
    if data.ndim == 1 and data.dtype.kind not in "iuf":
        raise TypeError("A Series must hold counts, with the levels as its index. Pass .value_counts().")
    columns = _cell_labels(data)
    found = [chr(97 + j) if name is None else name for j, (name, _) in enumerate(columns)]
    named = _named(found if axes is None else axes)
    if len(named) != len(columns):
        raise ValueError(f"The labels give {len(columns)} axes, but {len(named)} are named.")
    if set(named) == set(found):
        columns = [columns[found.index(name)] for name in named]
    frame = {name: values for name, (_, values) in zip(named, columns, strict=True)}
    if data.ndim == 2 and "All" in data.index[-1:] and "All" in data.columns[-1:]:
        raise ValueError("The crosstab holds its totals as the level 'All'. Make it with margins=False.")
    order = {k: [v for v in dict.fromkeys(frame[k]) if v == v] if g is None else g for k, g in named.items()}
    for name in (name for name, given in named.items() if given is None):
        _check_spelling(name, order[name])
    values = data.to_numpy(float, na_value=np.nan).ravel()
    if _has_labels(structural_zeros):
        structural_zeros = _aligned(structural_zeros, data).to_numpy().ravel()
    elif getattr(structural_zeros, "shape", None) == data.shape:
        structural_zeros = np.ravel(structural_zeros)
    indexes = [index.get_level_values(j) for index in data.axes for j in range(index.nlevels)]
    ranked = {index.name for index in indexes if getattr(index.dtype, "ordered", False)}
    unranked = _alphabetical({k: order[k] for k, given in named.items() if given is None and k not in ranked})
    cells = from_frame(frame, order, values, structural_zeros)
    return cells._replace(rows=None, of_row=None, unranked=unranked)


def _alphabetical(levels: Mapping[str, Any]) -> frozenset[str]:
    """The variables whose levels are text in alphabetical order."""
    text = {name: list(each) for name, each in levels.items() if all(isinstance(v, str) for v in each)}
    return frozenset(name for name, each in text.items() if each == sorted(each))


def _aligned(flags: Any, data: Any) -> Any:
    """Labelled structural zeros in the layout of the labelled counts `data`."""
    if flags.ndim == data.ndim == 2 and flags.index.names == data.columns.names != data.index.names:
        flags = flags.T
    pairs = zip(flags.axes, data.axes, strict=False)
    if flags.ndim != data.ndim or any(a.nlevels != b.nlevels or not a.isin(b).all() for a, b in pairs):
        raise ValueError(
            "`structural_zeros` has labels that the counts lack. Label both alike, or pass .to_numpy() to "
            "pair their cells by position."
        )
    return flags.reindex(**dict(zip(("index", "columns"), data.axes, strict=False)), fill_value=False)


def _check_spelling(name: str, levels: Any) -> None:
    check_spelling(name, levels, f"list the levels, as in jc.Table(data, {{{name!r}: [...], ...}})")


def _coded(column: Column, name: str, given: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    column.check_finite(name)
    column = column.coded()
    levels = column.observed() if given is None else whole(checked_levels(given, column.observed(), name))
    return levels, column.codes_in(levels)


def check_cases(source: Source, axes: Collection[str] = ()) -> None:
    """Refuse to count rows as cases if some other column than `axes` looks like their counts."""
    for name in source.keys:
        if name.lower() in _COUNT_NAMES and name not in axes and source.read(name).kind == "number":
            raise ValueError(
                f"The column {name!r} looks like counts. Pass counts={name!r}, or if each row is one case, "
                "make the table with jc.Table.from_cases(frame, variables)."
            )


def other_columns(source: Source, *taken: Any) -> list[str]:
    return [name for name in source.keys if name not in [t for t in taken if isinstance(t, str)]]


def from_frame(
    data: Any,
    axes: Any,
    counts: Any,
    structural_zeros: Any,
    cases: bool = False,
    verbatim: Collection[str] = (),
) -> Cells:
    """Add up the rows by cell. Rows with a missing level are left out, and absent cells are zero.

    `cases` says that the caller has declared each row to be one case, and `verbatim` names the variables
    whose levels are meant as they are spelt.
    """
    source, weighting = Source(data), Weighting.of(counts)
    counts = weighting.given
    named = _named(other_columns(source, counts, structural_zeros) if axes is None else axes)
    if counts is None and (axes is None or not cases):
        check_cases(source, () if axes is None else named)
    if isinstance(counts, str) and counts in named:
        raise ValueError(f"{counts!r} holds the counts, so it cannot be a variable of the table too.")
    store = {name: source.read(name) for name in named}
    if (total := source.count()) == 0:
        raise ValueError("The data has no rows. Check the filter or the file that it came from.")
    used = complete_rows(store, total, store.values())
    if used.n == 0:
        gaps = listed(repr(name) for name, column in store.items() if column.missing is not None)
        raise ValueError(f"No rows are left, since each has a missing value in one of {gaps}.")
    coded = {name: _coded(used.columns[name], name, given) for name, given in named.items()}
    levels = {name: found for name, (found, _) in coded.items()}
    for name in (name for name, given in named.items() if given is None and name not in verbatim):
        _check_spelling(name, levels[name])
    check_size({name: len(found) for name, found in levels.items()})
    shape = tuple(map(len, levels.values()))
    of_row = np.ravel_multi_index([codes for _, codes in coded.values()], shape)

    def numbers(spec: Any, label: str) -> np.ndarray:
        values = source.numbers(spec, label)
        return values if used.kept is None else values[used.kept]

    by_row = isinstance(structural_zeros, str) or len(getattr(structural_zeros, "shape", ())) == 1
    by_row |= isinstance(structural_zeros, list) and any(isinstance(v, bool) for v in structural_zeros[:1])
    if by_row:
        label = repr(structural_zeros) if isinstance(structural_zeros, str) else "`structural_zeros`"
        flags, marked = _flags(numbers(structural_zeros, "structural_zeros"), label), np.zeros(shape, bool)
        marked.flat[of_row[flags]] = True
        # Where rows are summed, a cell is impossible only if all of its rows are.
        marked.flat[of_row[~flags]] = False
        structural = marked if marked.any() else None
    else:
        structural = structural_mask(structural_zeros, levels)
        flags = np.zeros(used.n, bool) if structural is None else structural.ravel()[of_row]
    values = np.ones(used.n) if counts is None else numbers(counts, "counts")
    values = _checked_counts(values, flags, repr(counts) if isinstance(counts, str) else "The count")
    if weighting.is_ambiguous and (values % 1).any() and np.bincount(of_row[values % 1 > 0]).max() > 1:
        raise ValueError(
            "The counts are fractions, and several rows add up to one cell, as survey weights would. Tests "
            "would take them for observations. Use a regression with sampling_weights=, or if fractional "
            "counts are meant, write counts=jc.frequencies(...)."
        )
    table = np.bincount(of_row, values, math.prod(shape)).reshape(shape)
    rows = Rows(total, used.kept, total - used.n, 0, source.index)
    unranked = _alphabetical({k: levels[k] for k in named if named[k] is None and not store[k].ordered})
    return Cells(table, levels, structural, rows, of_row, unranked)
