"""The likelihood of a *working set*: the parameters that a lasso may move, with all others at zero."""

from functools import partial
from typing import Any

import numpy as np

from jaxcat.engine.columns import with_parameters
from jaxcat.engine.constraints import Constraints
from jaxcat.engine.curvature import Curvature, DenseCurvature, ProductCurvature
from jaxcat.engine.likelihood import Basis, Likelihood
from jaxcat.engine.point import Sweep
from jaxcat.engine.products import RowProducts
from jaxcat.runtime.backend import Array
from jaxcat.solve.active_set import Expansion

_ALWAYS_DENSE, _NEVER_DENSE = 300, 4000  # parameters


class PlainWorkingSet:
    """That of a likelihood whose columns cannot be seen. It has the parameters at `positions`.

    Each number of directions costs a compilation, so the mask `wanted` is filled up to a power of four.
    """

    def __init__(self, likelihood: Likelihood, constraints: Constraints, wanted: Array) -> None:
        size = 4 ** int(np.ceil(np.log(max(wanted.sum(), 256)) / np.log(4) - 1e-9))
        self.likelihood, self.positions = likelihood, np.sort(np.argsort(~wanted, kind="stable")[:size])
        self.constraints, self._basis = constraints.subset(self.positions), None
        if size < len(wanted):
            matrix = (np.arange(len(wanted))[:, None] == self.positions) * 1.0
            self._basis = Basis.of(matrix, self.positions, np.zeros(size, bool))

    def expand(self, z: Array, afresh: bool) -> Expansion:
        sweep = self.likelihood.sweep(self.constraints.constrain(z), 2, False, self._basis)
        sweep = self.constraints.pull(z, sweep)
        return Expansion(z, np.float64(sweep.value), sweep.score, DenseCurvature(sweep.information))

    def whole_score(self, at: Expansion) -> Array:
        """The score of the parameters outside the set, in a vector over all."""
        theta = np.zeros(self.likelihood.size)
        theta[self.positions] = self.constraints.constrain(at.z)
        return np.array(self.likelihood.sweep(theta, 1).score)

    def spare_sweep(self) -> None:
        """Every sweep has its own information, so there is nothing to count."""


class RegressionWorkingSet:
    """That of a regression, with the methods of `PlainWorkingSet`. It holds a copy of its columns.

    A dense information serves later points too, until the extra sweeps that this has caused would have paid
    for a new one. Where even its factorisation is dear, the information is never formed.
    """

    def __init__(self, whole: RowProducts, constraints: Constraints, wanted: Array) -> None:
        self._whole, self._own, self.positions = whole, whole, np.arange(len(wanted))
        if not wanted.all():
            likelihood, self.positions = with_parameters(whole.likelihood, wanted)
            self._own = RowProducts(likelihood)
        self.constraints = constraints.subset(self.positions)
        likelihood, size = self._own.likelihood, len(self.positions)
        entries = likelihood.n_rows * likelihood.row_items
        self._is_dense = size <= _ALWAYS_DENSE or (size <= _NEVER_DENSE and size**3 <= 500 * entries)
        is_cheap = self._is_dense and (entries * size <= 2e7 or size <= 16)
        self._price = 0 if is_cheap else 1 + likelihood.row_items // 40  # in sweeps
        self._spent, self._curvature = 0, None

    def spare_sweep(self) -> None:
        """Do not count the next sweep against the information, since even a new one would need it."""
        self._spent -= self._price > 0

    def _product(self, z: Array, rows: Array, v: Array) -> Array:
        image = self._own.times(rows, self.constraints.push(z, v[:, None])[:, 0])
        return self.constraints.pull(z, Sweep(score=image)).score

    def _diagonal(self, z: Array, rows: Array) -> Array:
        slopes = self.constraints.pull(z, Sweep(score=np.ones(len(z)))).score
        return self._own.diagonal(rows) * slopes**2

    def expand(self, z: Array, afresh: bool) -> Expansion:
        old: Any = self._curvature
        self._spent += 1
        afresh = bool(afresh) or old is None or self._spent > self._price
        sweep, rows = self._own.sweep(self.constraints.constrain(z), afresh and self._is_dense)
        sweep = self.constraints.pull(z, sweep)
        curvature: Curvature
        if self._is_dense:
            curvature = DenseCurvature(sweep.information) if afresh else old
        else:
            diagonal = self._diagonal(z, rows) if afresh else old.diagonal
            curvature = ProductCurvature(partial(self._product, z, rows), diagonal)
        if afresh and np.isfinite(sweep.value + curvature.diagonal.sum()):
            self._spent, self._curvature = 0, curvature  # type: ignore[assignment]
        return Expansion(z, sweep.value, sweep.score, curvature, rows)

    def whole_score(self, at: Expansion) -> Array:
        return self._whole.score(at.rows)


WorkingSet = PlainWorkingSet | RegressionWorkingSet
