"""Whether one fit is a special case of another, and by which restriction.

Names prove nothing. A few ways to embed the smaller model's parameters in the larger one's are proposed,
and one is accepted only if both models then give every row the same log-likelihood, at several points.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxcat.engine.constraints import Constraints
from jaxcat.engine.likelihood import natural
from jaxcat.engine.parameters import Role
from jaxcat.errors import listed
from jaxcat.inference.embeddings import Dispersion, Embedding, Rows, embeddings, nearest_zero
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nulls import Null
from jaxcat.inference.same_data import check_same_data, observed
from jaxcat.inference.submodels import complement, inner_point, unaliased
from jaxcat.runtime.backend import HOST, Array
from jaxcat.runtime.chunks import CHUNK, spread_rows
from jaxcat.solve.profile import Profile

_EQUAL, _IN_THE_LIMIT = 1e-7, 1e-4  # relative tolerances on rows' log-likelihoods
# Free coordinates that stand for a limit. A user's formula may break down at the first, and a probability
# that is mixed with a tiny one needs the last.
_FAR = (30.0, 16.0, 700.0)


def _probes(fit: Fitted) -> list[Array]:
    """Working coordinates in the model's domain, which between them move every parameter."""
    model, rng = fit._optimum.model, np.random.default_rng(0)
    estimate, start = map(model.to_working, (inner_point(fit, fit._optimum), fit._problem.start))
    points = [estimate, estimate + (start - estimate) * 0.37]
    for centre in (points[1], start):
        point = model.examine(model.free(centre))
        spread = HOST.lower_inverse(point.factor).T
        if not np.isfinite(spread).all():
            spread = np.diag(np.abs(point.sweep.information.diagonal()) ** -0.5)
        step = np.nan_to_num(spread, posinf=1.0) @ rng.uniform(0.5, 1.5, len(point.x))
        step *= np.sqrt(fit._scale) if fit._scale > 0 else 1.0
        moved = (model.working(point.x + size * step) for size in (1.0, -0.1, 0.01, -1e-4))
        inside = (w for w in moved if np.isfinite(model.sweep_working(w).value))
        if found := list(itertools.islice(inside, 1)):
            return points + found
    return points


class _Constants:
    """The constants of an embedding, as functions of their free coordinates `z`."""

    def __init__(self, large: Fitted, embedding: Embedding) -> None:
        self.embedding, self.count = embedding, embedding.constants.shape[1]
        self.positions = np.abs(embedding.constants).argmax(axis=0)
        self.bounds: Constraints = large._problem.objective.constraints.subset(self.positions)
        estimate = inner_point(large, large._optimum)[self.positions]
        self.start = np.nan_to_num(self.bounds.free(estimate)).clip(-5, 5)

    def origin(self, z: Array) -> Array:
        return self.embedding.origin + self.embedding.constants @ self.bounds.constrain(z)

    def guesses(self) -> Iterator[Array]:
        """All at zero or else at one, and then one or two of them at a limit."""
        bounds, count = self.bounds, self.count
        plain = np.where(bounds.mask, bounds.free(np.zeros(count)), 0.0)
        plain = np.where(np.isfinite(plain), plain, np.nan_to_num(bounds.free(np.ones(count)), posinf=0.0))
        yield plain
        varied = sorted(np.flatnonzero(bounds.mask | (count <= 20)), key=lambda j: not bounds.mask[j])
        limits = [sign * far for far in _FAR for sign in (1, -1)]
        for group in [*([j] for j in varied), *map(list, itertools.combinations(varied[:3], 2))]:
            for values in itertools.product(limits, repeat=len(group)):
                guess = plain.copy()
                guess[group] = values
                yield guess

    def limit(self, j: int, z: Array) -> float:
        """The end of its range towards which the parameter of constant `j` has gone."""
        if self.bounds.mask[j]:
            return self.bounds.limit(j, bool(z[j] > 0))
        return float(np.sign(z[j] * self.embedding.constants[self.positions[j], j]) * np.inf)


class _Comparison:
    """The larger model's `rows` beside the smaller one's, at the `probes` of the smaller fit."""

    def __init__(self, small: Fitted, rows: Rows, probes: list[Array]) -> None:
        self.small, self.rows, self.probes = small, rows, probes
        basis = small._optimum.model.basis
        self.targets = [rows.target(natural(basis, w), 1.5**i) for i, w in enumerate(probes)]
        self.size = np.mean([np.abs(values[np.isfinite(values)]).mean() for values in self.targets]) + 1e-300

    def gap(self, theta: Array, probe: int) -> Array:
        target = self.targets[probe]
        gap = (self.rows.large.row_values(theta) - target) / (np.abs(target) + self.size)
        return np.where(np.isfinite(target), gap, 0.0)

    def point(self, embedding: Embedding, origin: Array, probe: int) -> Array:
        """The larger model's parameters at a probe."""
        theta, loose = origin + embedding.span @ self.probes[probe], embedding.loose
        if not loose.size:
            return theta
        return theta + loose @ nearest_zero(
            lambda u: self.gap(theta + loose @ u, probe), np.zeros(len(loose.T))
        )

    def matches(self, embedding: Embedding, origin: Array, tolerance: float) -> list[Array] | None:
        """The `point` for each probe, if all rows agree at all of them."""
        points = []
        for probe in range(len(self.probes)):
            points.append(self.point(embedding, origin, probe))
            if not self.agrees(points[-1], probe, tolerance):
                return None
        return points

    def agrees(self, theta: Array, probe: int, tolerance: float) -> bool:
        return bool((np.abs(self.gap(theta, probe)) <= tolerance).all())

    def fitted(self, constants: _Constants) -> Iterator[Array]:
        """The constants that fit best, for when none of the guesses does."""
        span, loose, count = constants.embedding.span, constants.embedding.loose, constants.count

        def gaps(x: Array) -> Array:
            origin, moves = (
                constants.origin(x[:count]),
                x[count:].reshape(len(self.probes), len(loose.T)) @ loose.T,
            )
            return np.hstack([self.gap(origin + span @ w + moves[i], i) for i, w in enumerate(self.probes)])

        if 0 < count <= 50:  # each probe has its own values along the loose directions
            yield nearest_zero(gaps, np.pad(constants.start, (0, len(self.probes) * len(loose.T))))[:count]

    def shifted(self, embedding: Embedding) -> "_Comparison":
        """The comparison up to a constant in each row, for a likelihood that leaves out such as `log y!`."""
        gap = self.rows.large.row_values(self.point(embedding, embedding.origin, 0)) - self.targets[0]
        return _Comparison(self.small, replace(self.rows, shift=self.rows.shift + gap), self.probes)


def _maximum(small: Fitted, rows: Rows) -> float:
    """The smaller fit's log-likelihood, in the terms of the larger one's engine."""
    weights = small._weights[small._weights > 0]
    if rows.dispersion is not None:
        return float(weights @ rows.target(small._optimum.theta))
    return small._optimum.value + (float(weights @ rows.shift) if rows.shift.any() else 0.0)


def _verified(large: Fitted, embedding: Embedding, sample: _Comparison, every: _Comparison) -> Null | None:
    """The hypothesis, if some constants make `embedding` hold. They are sought on a `sample` of the rows."""
    small, constants = every.small, _Constants(large, embedding)
    for z in itertools.chain(constants.guesses(), sample.fitted(constants)):
        far = np.isin(np.abs(z), _FAR)
        origin, tolerance = constants.origin(z), _IN_THE_LIMIT if far.any() else _EQUAL
        points = sample.matches(embedding, origin, tolerance)
        if points and (sample is every or all(every.agrees(x, i, tolerance) for i, x in enumerate(points))):
            break
    else:
        return None
    matrix = complement(large, np.hstack([embedding.span, embedding.loose]))
    if len(matrix) != large._optimum.rank - small._optimum.rank - (every.rows.dispersion is not None):
        return None
    values = matrix @ unaliased(large, origin)
    for j in np.flatnonzero(np.abs(z) >= 10):
        further = constants.origin(z * (1 + 0.1 * (np.arange(len(z)) == j)))
        if far[j] or sample.matches(embedding, further, tolerance):
            values[matrix[:, constants.positions[j]] == 1] = constants.limit(int(j), z)
    # A penalty depends on the model, so a penalised hypothesis is fitted anew under the larger one's.
    maximum = _maximum(small, every.rows) if large._problem.objective.penalty is None else None
    return Null(large, matrix, values, large._optimum.model.to_working(points[0]), maximum)


def _dispersion(large: Fitted, small: Fitted) -> Dispersion | None:
    """The smaller fit's dispersion, if only a parameter of the larger can stand for it."""
    if (large._dispersion_df is None) == (small._dispersion_df is None):
        return None
    if small._dispersion_df is None or not np.isfinite(small.llf) or not hasattr(small, "dispersion_ml"):
        raise ValueError(
            "Only one of the fits estimates a dispersion apart from its likelihood, so their tests are on "
            "different scales. Use one family for both, or state the hypothesis as text."
        )
    return Dispersion(small)


def _search(large: Fitted, small: Fitted) -> Null | None:
    big, little = observed(large), observed(small)
    shift: Array = np.zeros(big.n_rows)
    alike = big.has_design and little.has_design and big.model.loglik == little.model.loglik
    if not alike and large._dispersion_df is None and big.independent and little.independent:
        shift = small._row_constants()[small._weights > 0] - large._row_constants()[large._weights > 0]
    sample = every = _Comparison(small, Rows(big, little, shift, _dispersion(large, small)), _probes(small))
    if big.independent and little.independent and big.n_rows > 2 * CHUNK:
        sample = _Comparison(small, every.rows.take(spread_rows(big.n_rows, CHUNK)), every.probes)
    for embedding in embeddings(large, small, every.rows, sample.rows):
        found = _verified(large, embedding, sample, every)
        if found is None and embedding.same_predictors and small._optimum.rank:
            shifted = every.shifted(embedding)
            found = _verified(large, embedding, shifted, shifted)
        if found is not None:
            return found
    return None


def _differences(large: Fitted, small: Fitted) -> str:
    """What sets the smaller fit apart, as far as that shows."""
    if not all(fit._optimum.model.likelihood.has_design for fit in (large, small)):
        return "Both log-likelihoods must keep the same constants."
    if large._title != small._title:
        return f"It is a {small._title!r}, and the larger a {large._title!r}."
    extra = [name for name in small.names if name not in large.names]
    which = f"; it alone has {listed(extra)}" if extra else ""
    return f"Its columns and its offset must be combinations of the larger one's columns{which}."


def nest(large: Fitted, small: Fitted) -> Null:
    """`small` as a restriction on the parameters of `large`, or a `ValueError` if none is found."""
    if small._parameters.positions(Role.VARIANCE):
        raise ValueError(
            "Only the smaller fit has random effects, so the fits are not nested. Compare them by AIC."
        )
    if isinstance(small._problem.objective.likelihood, Profile):
        raise ValueError(
            "The smaller fit has absorb=, so the larger needs it too, with the same factors or more."
        )
    whole, large, small = large, large._bare(), small._bare()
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
    found = _search(large, small)
    if found is None:
        raise ValueError(
            "No restriction of the larger fit was found that gives every row the smaller fit's "
            f"log-likelihood, so they are treated as not nested. {_differences(large, small)} Compare them "
            "by AIC or BIC or, if you know the restriction, state it as text."
        )
    return replace(found, fit=whole)
