"""Whether one fit is a special case of another, and by which restriction.

Names prove nothing. A few ways to embed the smaller model's parameters in the larger one's are proposed,
and one is accepted only if both models then give every row the same log-likelihood, at several points.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from jaxcat.engine.design import Block, Term, own_slots
from jaxcat.engine.likelihood import Basis, natural
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import Derivatives
from jaxcat.errors import listed
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.submodels import complement, unaliased
from jaxcat.runtime.backend import HOST, Array
from jaxcat.runtime.chunks import CHUNK, float64, serial_blas, spread_rows

_EQUAL, _IN_THE_LIMIT = 1e-7, 1e-4  # relative tolerances on rows' log-likelihoods
_FAR = (30.0, 16.0)  # free coordinates that stand for a limit; a user's formula may break down at the first


@dataclass(frozen=True, eq=False)
class Nesting:
    """The smaller model is `matrix @ theta = values`, with those `on_boundary` at an end of their range.

    `near` is its estimate, in the working coordinates of the larger fit.
    """

    matrix: Array
    values: Array
    on_boundary: tuple[str, ...] = ()
    near: Array = None


@dataclass(frozen=True, eq=False)
class _Embedding:
    """`origin + span @ w` of the smaller fit's working coordinates. The constants at `unknown` are open."""

    origin: Array
    span: Array
    unknown: tuple[int, ...] = ()


def _differences(a: Array, b: Array) -> bool:
    return np.shape(a) != np.shape(b) or not np.allclose(a, b, rtol=1e-12, atol=0.0, equal_nan=True)


def _observed(fit: Fitted) -> Any:
    """The likelihood of the rows that have weight."""
    likelihood, used = fit._optimum.model.likelihood, fit._weights > 0
    return likelihood if used.all() else likelihood.take(np.flatnonzero(used))


def _vectors(fit: Fitted) -> dict[str, Array]:
    """The data with one number a row, by name, of a plain loglik."""
    tree = getattr(fit, "_tree", None)
    leaves = zip(tree.positions, tree.rows, strict=True) if tree is not None else ()
    return {tree.labels[position]: leaf for position, leaf in leaves if leaf.ndim == 1}  # type: ignore[union-attr]


def check_same_data(large: Fitted, small: Fitted) -> None:
    """Refuse fits that differ in their rows, weights or response."""
    likelihoods = [_observed(fit) for fit in (large, small)]
    rows = [fit._prepared.rows if fit._prepared else getattr(fit, "_rows", None) for fit in (large, small)]
    counts = [part.n_rows if r is None else r.n_used for part, r in zip(likelihoods, rows, strict=True)]
    advice = (
        "Fit both to the same rows, such as those that are complete in every variable of the larger model."
    )
    if counts[0] != counts[1] or likelihoods[0].n_rows != likelihoods[1].n_rows:
        dropped = any(r is not None and r.n_missing for r in rows)
        why = ", since rows with missing values were dropped" if dropped else ""
        raise ValueError(f"The fits use different rows: {counts[0]:,} and {counts[1]:,}{why}. {advice}")
    if (
        rows[0]
        and rows[1]
        and rows[0].total == rows[1].total
        and _differences(rows[0].numbers, rows[1].numbers)
    ):
        raise ValueError(f"The fits use different rows, although both use {counts[0]:,}. {advice}")
    if _differences(*(fit._weights[fit._weights > 0] for fit in (large, small))):
        raise ValueError("The fits have different weights. Fit both with the same.")
    ours, theirs = _vectors(large), _vectors(small)
    if changed := [
        name
        for name in ours
        if name in theirs and len(ours[name]) == len(theirs[name]) and _differences(ours[name], theirs[name])
    ]:
        raise ValueError(f"The fits have different data, in {listed(changed)}. Fit both to the same.")
    data = [getattr(likelihood, "data", {}) for likelihood in likelihoods]
    for key, what in {"y": "responses", "trials": "trials", "precision": "variance weights"}.items():
        a, b = (part.get(key, 1.0) for part in data)
        comparable = all(data) and all(isinstance(x, np.ndarray | float) for x in (a, b))
        if (
            comparable
            and (np.ndim(a) == np.ndim(b) or key != "y")
            and _differences(*np.broadcast_arrays(a, b))
        ):
            raise ValueError(
                f"The fits have different {what}. Fit both to the same, in the same order of rows."
            )


def _coordinates(fit: Fitted) -> Basis:
    size = len(fit._optimum.theta)
    return fit._optimum.model.basis or Basis.of(np.eye(size), np.arange(size), np.zeros(size, bool))


def _by_name(large: Fitted, small: Fitted) -> Array:
    """Ones where a parameter of `large` has the name of one of `small`."""
    return np.equal.outer(*(np.array(list(fit._problem.names), object) for fit in (large, small))) * 1.0


def _by_columns(large: Fitted, small: Fitted) -> _Embedding:
    """The regression of the smaller design, and of the gap between the offsets, on the larger design."""
    big, little = _observed(large), _observed(small)
    slots, size, gap = big.model.slots, big.size + little.size, np.zeros((big.n_rows, big.model.slots))
    gap[:, : little.model.slots] += 0.0 if little.offset is None else little.offset
    gap -= 0.0 if big.offset is None else big.offset
    terms = [*big.terms, *(replace(term, index=term.index + big.size) for term in little.terms)]
    terms += [Term(Block(gap[:, [s]]), np.array([[size]]), own_slots([s])) for s in range(slots)]
    ours, theirs = _coordinates(large), _coordinates(small)
    basis = Basis.of(
        block_diag(ours.matrix, theirs.matrix, 1.0),
        np.concatenate([ours.own, theirs.own + big.size, [size]]),
        np.concatenate([ours.mixed, theirs.mixed, [False]]),
    )
    # A slot that a row ignores, such as the threshold below the lowest category, may hold anything.
    slopes = big.map_rows(Derivatives(big.model, 2), large._problem.start)[1 : 1 + slots]
    used = (slopes.T != 0) | (big.model.margins is None) if slots > 1 else np.ones((1, 1))
    joint = replace(big, terms=tuple(terms), size=size + 1)
    gram = joint.products(np.zeros(1), used[:, :, None] * np.eye(slots), basis).information
    length, k = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0)), len(ours.own)
    unit = gram / length / length[:, None]
    loads = np.linalg.lstsq(unit[:k, :k], unit[:k, k:], 1e-13)[0]
    found = ours.matrix @ (np.where(np.abs(loads) > 1e-10, loads, 0.0) * length[k:] / length[:k, None])
    shapes = np.isin(np.arange(big.size), big.shapes)
    named = _by_name(large, small) * shapes[:, None] @ theirs.matrix
    unknown = np.flatnonzero(shapes & ~named.any(axis=1))
    return _Embedding(found[:, -1], found[:, :-1] + named, tuple(unknown))


def _sample(likelihood: Any) -> Any:
    n = likelihood.n_rows
    return likelihood.take(spread_rows(n, CHUNK)) if likelihood.independent and n > 2 * CHUNK else likelihood


def _matched(gaps: Callable[[Array], Array], start: Array) -> Array:
    """The point at which `gaps` are nearest to zero."""
    from scipy.optimize import least_squares

    def finite(x: Array) -> Array:
        return np.clip(np.nan_to_num(gaps(x), nan=1e30), -1e30, 1e30)

    return least_squares(finite, start, x_scale="jac", xtol=1e-14, ftol=1e-10, gtol=None, max_nfev=40).x


def _by_scores(large: Fitted, small: Fitted) -> _Embedding:
    """For any two likelihoods: where the rows' values agree, and then how their scores are related."""
    model, w = large._optimum.model, small._optimum.w
    big, little = _sample(_observed(large)), _sample(_observed(small))
    target = little.row_values(small._optimum.theta)
    z = _matched(lambda z: big.row_values(model.theta(z)) - target, model.free(large._optimum.w))
    theta, ours = model.theta(z), _coordinates(large).matrix
    scores = np.nan_to_num(big.row_scores(theta) @ ours)
    length = np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    theirs = np.nan_to_num(little.row_scores(small._optimum.theta) @ _coordinates(small).matrix)
    loads = np.linalg.lstsq(scores / length, theirs, 1e-12)[0]
    span = ours @ (np.where(np.abs(loads) > 1e-9 * np.abs(loads).max(axis=0), loads, 0.0) / length[:, None])
    return _Embedding(theta - span @ w, span)


def _embeddings(large: Fitted, small: Fitted) -> Iterator[_Embedding]:
    """The ways in which `small` may lie in `large`, the cheapest first."""
    big, little = large._optimum.model.likelihood, small._optimum.model.likelihood
    named, regression = _by_name(large, small), isinstance(big, RegressionLikelihood)
    if (named.any(axis=0) | small._optimum.aliased).all():
        rest = np.flatnonzero(~named.any(axis=1))
        unknown = np.intersect1d(rest, getattr(big, "shapes", rest))
        yield _Embedding(np.zeros(big.size), named @ _coordinates(small).matrix, tuple(unknown))
    alike = regression and isinstance(little, RegressionLikelihood)
    if alike and big.model.slots >= little.model.slots:  # type: ignore[attr-defined]
        yield _by_columns(large, small)
    elif big.independent and little.independent and big.size <= 200:
        yield _by_scores(large, small)


def _probes(fit: Fitted) -> list[Array]:
    """Working coordinates in the model's domain, which between them move every parameter."""
    optimum, rng = fit._optimum, np.random.default_rng(0)
    model, start = optimum.model, optimum.model.to_working(fit._problem.start)
    points = [optimum.w, optimum.w + (start - optimum.w) * 0.37]
    for centre in (points[1], start):
        point = model.examine(model.free(centre))
        spread = HOST.lower_inverse(point.factor).T
        if not np.isfinite(spread).all():
            spread = np.diag(np.abs(point.sweep.information.diagonal()) ** -0.5)
        step = np.nan_to_num(spread, posinf=1.0) @ rng.uniform(0.5, 1.5, len(point.x))
        step *= np.sqrt(fit.dispersion) if fit.dispersion > 0 else 1.0
        moved = (model.working(point.x + size * step) for size in (1.0, -0.1, 0.01, -1e-4))
        inside = (w for w in moved if np.isfinite(model.sweep_working(w).value))
        if found := list(itertools.islice(inside, 1)):
            return points + found
    return points


class _Comparison:
    """The larger model's rows beside the smaller one's, at the smaller one's probes."""

    def __init__(self, large: Fitted, small: Fitted) -> None:
        self.large, self.model, self.probes = large, large._optimum.model, _probes(small)
        self.likelihood, little = _observed(large), _observed(small)
        self.targets = [little.row_values(natural(small._optimum.model.basis, w)) for w in self.probes]
        self.size = np.mean([np.abs(values[np.isfinite(values)]).mean() for values in self.targets]) + 1e-300
        self.bounds = large._problem.objective.constraints

    def gaps(self, origin: Array, span: Array) -> Iterator[Array]:
        for w, target in zip(self.probes, self.targets, strict=True):
            gap = (self.likelihood.row_values(origin + span @ w) - target) / (np.abs(target) + self.size)
            yield np.where(np.isfinite(target), gap, 0.0)

    def agrees(self, origin: Array, span: Array, tolerance: float) -> bool:
        return all((np.abs(gap) <= tolerance).all() for gap in self.gaps(origin, span))

    def _placed(self, embedding: _Embedding, z: Array) -> Array:
        """The origin, with the unknown constants at the free coordinates `z`."""
        origin, at = embedding.origin.copy(), np.array(embedding.unknown, int)
        origin[at] = self.bounds.subset(at).constrain(np.asarray(z, float))
        return origin

    def _guesses(self, embedding: _Embedding) -> Iterator[Array]:
        """Free coordinates for the unknown constants: zero or one, a limit, and then whatever fits."""
        at = np.array(embedding.unknown, int)
        bounds, count = self.bounds.subset(at), len(at)
        plain = np.where(bounds.mask, bounds.free(np.zeros(count)), 0.0)
        plain = np.where(np.isfinite(plain), plain, np.nan_to_num(bounds.free(np.ones(count)), posinf=0.0))
        yield plain
        varied = np.flatnonzero(bounds.mask) if bounds.mask.any() or count > 20 else np.arange(count)
        groups = [[j] for j in varied] + [list(pair) for pair in itertools.combinations(varied[:3], 2)]
        for far, group in itertools.product(_FAR, groups):
            for signs in itertools.product((1, -1), repeat=len(group)):
                guess = plain.copy()
                guess[group] = far * np.array(signs)
                yield guess
        if 0 < count <= 50:
            yield _matched(
                lambda z: np.concatenate(list(self.gaps(self._placed(embedding, z), embedding.span))),
                np.nan_to_num(bounds.free(self.large._optimum.theta[at])).clip(-5, 5),
            )

    def nesting(self, embedding: _Embedding) -> Nesting | None:
        span, names = embedding.span, self.large._problem.names
        for z in self._guesses(embedding):
            origin, far = self._placed(embedding, z), np.isin(np.abs(z), _FAR)
            tolerance = _IN_THE_LIMIT if far.any() else _EQUAL
            if self.agrees(origin, span, tolerance):
                break
        else:
            return None
        steps = np.eye(len(z)) * np.maximum(np.abs(z), 1.0) * np.where(z < 0, -0.1, 0.1)
        flat = np.array(
            [self.agrees(self._placed(embedding, z + step), span, tolerance) for step in steps], bool
        )
        at = np.array(embedding.unknown, int)
        if (idle := flat & (np.abs(z) < 10)).any():
            raise ValueError(
                f"Under the smaller model {listed(names[j] for j in at[idle])} has no effect, so the "
                "statistic has no chi-square law. Compare the fits by AIC or by a parametric bootstrap."
            )
        origin, matrix = unaliased(self.large, origin), complement(self.large, span)
        near = self.model.to_working(origin + span @ self.probes[0])
        return Nesting(matrix, matrix @ origin, tuple(names[j] for j in at[far | flat]), near)


def _reason(large: Fitted, small: Fitted) -> str:
    big, little = large._optimum.model.likelihood, small._optimum.model.likelihood
    if not isinstance(big, RegressionLikelihood) or not isinstance(little, RegressionLikelihood):
        return "no values of its parameters give the rows the same log-likelihoods, constants included"
    if big.model.loglik != little.model.loglik and large._title != small._title:
        return f"it is a {small._title!r}, which with these terms is no special case of a {large._title!r}"
    extra = [name for name in small.names if name not in large.names]
    which = f"; it alone has {listed(extra)}" if extra else ", or the fits differ in their data or likelihood"
    return f"its columns or its offset are not combinations of the larger one's columns{which}"


def nest(large: Fitted, small: Fitted) -> Nesting:
    """`small` as a restriction on the parameters of `large`, or a `ValueError` that says why it is none."""
    large, small = large._bare(), small._bare()
    large._check_data()
    small._check_data()
    check_same_data(large, small)
    if small._optimum.rank > large._optimum.rank:
        raise ValueError(
            f"The hypothesis must be the smaller fit, but it has {small._optimum.rank} parameters against "
            f"{large._optimum.rank}. Call the test on the larger fit."
        )
    if type(large._problem.objective.penalty) is not type(small._problem.objective.penalty):
        raise ValueError("The fits are not penalised alike. Fit both with the same penalty, or both without.")
    if (large._dispersion_df is None) != (small._dispersion_df is None):
        raise ValueError(
            "The fits are not nested, since only one of them estimates a dispersion. Use one family for both."
        )
    with float64(), serial_blas():
        comparison = _Comparison(large, small)
        for embedding in _embeddings(large, small):
            found = comparison.nesting(embedding)
            if found and len(found.matrix) == large._optimum.rank - small._optimum.rank:
                return found
    raise ValueError(
        f"The smaller fit is not nested in the larger: {_reason(large, small)}. Compare them by AIC or BIC."
    )
