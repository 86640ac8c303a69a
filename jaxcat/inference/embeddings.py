"""Proposals for how one fit's model lies inside another's. They prove nothing until `nesting` checks them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from jaxcat.engine.design import ONES, Block, Term, own_slots
from jaxcat.engine.likelihood import Basis
from jaxcat.engine.parameters import Role
from jaxcat.engine.rows import Derivatives
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.identification import row_scores
from jaxcat.inference.submodels import inner_point, units
from jaxcat.runtime.backend import Array


@dataclass(frozen=True, eq=False)
class Embedding:
    """The larger model's parameters `origin + span @ w`, for the smaller fit's working coordinates `w`.

    Along each column of `constants` they take one fixed value, which is yet to be found and may be a limit.
    Along the columns of `loose` they follow `w` in some other way than linearly, as `log(theta)` follows
    `theta`. With `same_predictors`, both models get the very same arguments in every row.
    """

    origin: Array
    span: Array
    constants: Array
    loose: Array
    same_predictors: bool = False


@dataclass(frozen=True, eq=False)
class Dispersion:
    """The dispersion of a `fit` that estimates it apart from its likelihood, as one more parameter.

    It is for those of the fit's rows that are `at`.
    """

    fit: Any
    at: Any = field(default_factory=lambda: slice(None))

    def scaled(self, values: Array, factor: float) -> Array:
        """Rows' `values` at `factor` times the best dispersion, less their constants at unit dispersion."""
        fit, dispersion = self.fit, factor * self.fit.dispersion_ml
        rest = fit._row_constants(dispersion) - fit._row_constants()
        return values / dispersion + rest[fit._weights > 0][self.at]


@dataclass(frozen=True, eq=False)
class Rows:
    """The same rows in the larger and the smaller likelihood. `shift` takes the latter's to the former's.

    There is a `dispersion` if the smaller fit has one that the larger has among its parameters.
    """

    large: Any
    small: Any
    shift: Array
    dispersion: Dispersion | None = None

    def take(self, rows: Array) -> "Rows":
        dispersion = self.dispersion and replace(self.dispersion, at=rows)
        return Rows(self.large.take(rows), self.small.take(rows), self.shift[rows], dispersion)

    def target(self, theta: Array, factor: float = 1.0) -> Array:
        """What the larger likelihood must give each row, to be the smaller one at its parameters `theta`."""
        values = self.small.row_values(theta)
        return self.shift + (values if self.dispersion is None else self.dispersion.scaled(values, factor))


def nearest_zero(gaps: Callable[[Array], Array], start: Array, slopes: Any = None) -> Array:
    """The point at which `gaps` are nearest to zero. `slopes` gives their Jacobian."""
    from scipy.optimize import least_squares

    def finite(function: Callable[[Array], Array], missing: float) -> Callable[[Array], Array]:
        return lambda x: np.clip(np.nan_to_num(function(x), nan=missing), -1e30, 1e30)

    jacobian = "2-point" if slopes is None else finite(slopes, 0.0)
    settings = {"x_scale": "jac", "xtol": 1e-14, "ftol": 1e-10, "gtol": None, "max_nfev": 60}
    return least_squares(finite(gaps, 1e30), start, jacobian, **settings).x


def _coordinates(fit: Fitted) -> Basis:
    size = len(fit._optimum.theta)
    return fit._optimum.model.basis or Basis.of(np.eye(size), np.arange(size), np.zeros(size, bool))


def _namesakes(large: Fitted, small: Fitted) -> Array:
    """Ones where a parameter of `large` has the name of one of `small`."""
    return np.equal.outer(*(np.array(list(fit._problem.names), object) for fit in (large, small))) * 1.0


def _by_names(large: Fitted, small: Fitted) -> Iterator[Embedding]:
    """Parameters of one name are the same. Of the others, slopes are zero and the rest are constants."""
    named = _namesakes(large, small)
    if (named.any(axis=0) | small._optimum.aliased).all():
        rest = set(np.flatnonzero(~named.any(axis=1)).tolist()) - set(large._parameters.positions(Role.SLOPE))
        span = named @ _coordinates(small).matrix
        yield Embedding(np.zeros(len(span)), span, units(large, sorted(rest)), units(large, ()))


def _regressed(large: Fitted, small: Fitted, rows: Rows, slots: Sequence[int]) -> tuple[Array, Array]:
    """Regress on the larger design, with the smaller model's predictors in its `slots`.

    The responses are the smaller design's columns, the gap between the offsets, and a constant in each other
    slot. Returns their coefficients in columns, and which of them the larger design spans.
    """
    big, little, count = rows.large, rows.small, rows.large.model.slots
    gap = np.zeros((big.n_rows, count))
    gap[:, slots] += 0.0 if little.offset is None else little.offset
    gap -= 0.0 if big.offset is None else big.offset
    first, others = big.size + little.size, [slot for slot in range(count) if slot not in slots]
    terms = list(big.terms)
    for term in little.terms:
        loading = tuple(tuple((slots[s], factor) for s, factor in targets) for targets in term.loading)
        terms.append(replace(term, index=term.index + big.size, loading=loading))
    terms += [Term(Block(gap[:, [s]]), np.array([[first]]), own_slots([s])) for s in range(count)]
    terms += [Term(ONES, np.array([[first + 1 + i]]), own_slots([s])) for i, s in enumerate(others)]
    ours, theirs, added = _coordinates(large), _coordinates(small), 1 + len(others)
    basis = Basis.of(
        block_diag(ours.matrix, theirs.matrix, np.eye(added)),
        np.concatenate([ours.own, theirs.own + big.size, first + np.arange(added)]),
        np.concatenate([ours.mixed, theirs.mixed, np.zeros(added, bool)]),
    )
    used = np.ones((1, count))
    if count > 1 and big.model.margins is not None:
        # A slot that a row ignores, such as the threshold below the lowest category, may hold anything.
        used = big.map_rows(Derivatives(big.model, 2), large._problem.start)[1 : 1 + count].T != 0
    joint = replace(big, terms=tuple(terms), size=first + added)
    gram = joint.products(np.zeros(1), used[:, :, None] * np.eye(count), basis).information
    length, k = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0)), len(ours.own)
    unit = gram / length / length[:, None]
    loads = np.linalg.lstsq(unit[:k, :k], unit[:k, k:], 1e-13)[0]
    spanned = unit.diagonal()[k:] - (loads * unit[:k, k:]).sum(axis=0) < 1e-9
    loads = np.where(np.abs(loads) > 1e-10, loads, 0.0) * length[k:] / length[:k, None]
    return ours.matrix @ loads, spanned


def _by_columns(large: Fitted, small: Fitted, rows: Rows) -> Iterator[Embedding]:
    """For two regressions: each predictor of the smaller is one of the larger, whose design spans its own.

    The larger model's other predictors are constants, like its other shapes. One of those may also be a
    shape of the smaller model, on another scale or under another name.
    """
    big, little = rows.large.model, rows.small.model
    if any(term.pick is not None for term in rows.small.terms) and big.categories != little.categories:
        return
    arrangements = itertools.permutations(range(big.slots), little.slots)
    is_shape = np.isin(np.arange(rows.large.size), rows.large.shapes)
    named = _namesakes(large, small) * is_shape[:, None]
    other_shapes = units(large, np.flatnonzero(is_shape & ~named.any(axis=1)))
    renamed = sum(not named[:, j].any() for j in rows.small.shapes) + (rows.dispersion is not None)
    width, estimate = len(_coordinates(small).own), inner_point(large, large._optimum)
    for slots in itertools.islice(arrangements, 24 if big.categories is None else 1):
        found, spanned = _regressed(large, small, rows, list(slots))
        if not spanned[: width + 1].all():
            continue
        span = found[:, :width] + named @ _coordinates(small).matrix
        scalars = np.hstack([found[:, width + 1 :][:, spanned[width + 1 :]], other_shapes])
        alike = big.slots == little.slots and not scalars.size
        for chosen in itertools.combinations(range(scalars.shape[1]), renamed):
            loose, constants = scalars[:, list(chosen)], np.delete(scalars, chosen, axis=1)
            origin = found[:, width] + estimate * (loose.any(axis=1) & is_shape)
            yield Embedding(origin, span, constants, loose, alike)


def _by_scores(large: Fitted, small: Fitted, rows: Rows) -> Iterator[Embedding]:
    """For any two likelihoods: where the rows' values agree, and then how their scores are related."""
    model, theirs = large._optimum.model, inner_point(small, small._optimum)
    target, start = rows.target(theirs), model.free(model.to_working(inner_point(large, large._optimum)))

    def directions(z: Array) -> Array:
        return _coordinates(large).matrix @ model.tangents(z, np.eye(len(z)))

    def scores(z: Array) -> Array:
        return np.nan_to_num(row_scores(rows.large, model.theta(z)) @ directions(z))

    z = nearest_zero(lambda z: rows.large.row_values(model.theta(z)) - target, start, scores)
    ours, length = scores(z), np.linalg.norm(scores(z), axis=0)
    # A parameter whose score has vanished on the way is at a limit, or has no effect there.
    moves = length > 1e-4 * np.linalg.norm(scores(start), axis=0)
    wanted = np.nan_to_num(row_scores(rows.small, theirs) @ _coordinates(small).matrix)
    if rows.dispersion is not None:
        wanted = np.column_stack([wanted, rows.target(theirs, 1.0001) - rows.target(theirs, 1 / 1.0001)])
    loads = np.linalg.lstsq(ours[:, moves] / length[moves], wanted, 1e-12)[0]
    loads = np.where(np.abs(loads) > 1e-7 * np.abs(loads).max(axis=0, initial=0.0), loads, 0.0)
    span = directions(z)[:, moves] @ (loads / length[moves, None])
    free = np.arange(len(z)) if model.subspace is None else model.subspace.free
    stopped = _coordinates(large).own[free[~moves]]
    origin, constants = model.theta(z), units(large, stopped)
    origin[stopped] = 0.0
    w = small._optimum.model.to_working(theirs)
    if rows.dispersion is None:
        yield Embedding(origin - span @ w, span, constants, units(large, ()))
    yield Embedding(origin, np.zeros((len(origin), len(w))), constants, span)


def embeddings(large: Fitted, small: Fitted, rows: Rows, sample: Rows) -> Iterator[Embedding]:
    """The ways in which `small` may lie in `large`, the cheapest first. `sample` has some of the `rows`."""
    if rows.dispersion is None:
        yield from _by_names(large, small)
    regressions = rows.large.has_design and rows.small.has_design
    if regressions:
        yield from _by_columns(large, small, rows)
    if rows.large.independent and rows.small.independent and rows.large.size <= (50 if regressions else 200):
        yield from _by_scores(large, small, sample)
