"""The Rasch log-likelihoods as the engine sees them: flat parameters, and one row a person."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.latent import Maximised, Summed
from jaxcat.engine.likelihood import NO_EXPECTATION, Basis, natural
from jaxcat.engine.plain import PlainLikelihood, Snapshot
from jaxcat.engine.point import Sweep
from jaxcat.frames.patterns import Key, first_rows, row_patterns
from jaxcat.links import LINKS, Link
from jaxcat.models import rasch
from jaxcat.models.items.quadrature import Quadrature
from jaxcat.runtime.backend import HOST, Array, backend_of

MISSING = -1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RaschModel:
    """One of the three likelihoods. The parameters are the difficulties, and then `extras`.

    `sigma` is the scale of the abilities where that is not estimated.
    """

    method: str = field(metadata={"static": True})
    link: Link = field(metadata={"static": True})
    ability: Callable[..., Array] = field(default=rasch.standard_normal, metadata={"static": True})
    ability_shapes: tuple[str, ...] = jax.tree.static(default=())
    sigma: float | None = None
    rule: Quadrature | None = None

    @property
    def logistic(self) -> bool:
        return self.link == LINKS["logit"]

    @property
    def extras(self) -> list[str]:
        scale = ["sigma"] if self.method == "mml" and self.sigma is None else []
        return scale + [f"link:{s}" for s in self.link.shape] + [f"ability:{s}" for s in self.ability_shapes]

    def params(self, theta: Array) -> dict[str, Any]:
        items = len(theta) - len(self.extras)
        named = dict(zip(self.extras, theta[items:], strict=True))
        return {
            "difficulty": theta[:items],
            "sigma": named.get("sigma", self.sigma),
            "link": {s: named[f"link:{s}"] for s in self.link.shape},
            "ability": {s: named[f"ability:{s}"] for s in self.ability_shapes},
        }

    def __call__(self, theta: Array, rows: tuple[Array, ...]) -> Array:
        if self.method == "cml":
            return rasch.conditional_loglik(theta, *rows)
        if self.method == "jml":
            return rasch.joint_loglik(self.params(theta), rows[0], self.link)
        return rasch.marginal_loglik(self.params(theta), rows[0], self.link, self.ability, self.rule)

    def joint(self, theta: Array, rows: tuple[Array, ...]) -> Array:
        """Marginal ML: the log-probability of each person's responses together with each node."""
        assert self.rule is not None
        abilities, prior = rasch.ability_grid(self.ability, self.params(theta), self.rule)
        return rasch.loglik_at(self.link, self.params(theta), abilities, *rows) + prior

    def terms(self, theta: Array, rows: tuple[Array, ...]) -> Array:
        """Marginal ML: each item's part in `joint`."""
        assert self.rule is not None
        abilities, _ = rasch.ability_grid(self.ability, self.params(theta), self.rule)
        (solved, failed), y = rasch.response_table(self.link, self.params(theta), abilities), rows[0][:, None]
        return jnp.where(y == 1, solved.T, jnp.where(y == 0, failed.T, 0.0))

    def best(self, theta: Array, row: tuple[Array, ...]) -> Array:
        """Joint ML: one person's ability."""
        return rasch.likeliest_ability(self.link, self.params(theta), *row)

    def given(self, theta: Array, row: tuple[Array, ...], ability: Array) -> Array:
        """Joint ML: one person's log-likelihood at an `ability`."""
        return rasch.person_loglik(self.link, self.params(theta), rasch.informative(*row), ability)


def alike(codes: Array, by_score: bool) -> tuple[Array, Array]:
    """The first person of each kind, and each person's kind.

    Persons are alike if they gave the same responses, or `by_score` if they solved as many of the same items.
    """
    solved, missing = codes == 1, codes == MISSING
    parts: list[Any] = [(solved.sum(axis=1), codes.shape[1] + 1)] if by_score else _packed(solved)
    kinds = row_patterns(parts + (_packed(missing) if missing.any() else []), len(codes))
    return first_rows(kinds), kinds


def _packed(flags: Array) -> list[Key]:
    """A matrix of booleans as columns of codes, eight to a column."""
    return [(column, 256) for column in np.packbits(flags, axis=1).T]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PersonLikelihood(PlainLikelihood):
    """A `RaschModel` with its responses. A sweep evaluates one person of each kind.

    Under the logit link the raw score is sufficient: persons who solved as many of the same items have
    log-likelihoods that differ only by `-y @ difficulty`. So a complete test has `k + 1` kinds.
    """

    merges_rows = True  # so a batch of traced sweeps, which cannot merge, would be slower than single fits

    @classmethod
    def of(cls, model: RaschModel, codes: Array, weights: Array | None = None) -> Self:
        persons, items = codes.shape
        # A chunk's second derivatives take persons * items * (items, nodes or one) numbers.
        function: Any = model
        snapshot = {
            "cml": Snapshot(function, None, 64 if items <= 128 else 32 if items <= 256 else 16),
            "mml": Summed(function, None, 64, items),
            "jml": Maximised(function, None, 128, items),
        }[model.method]
        return cls(snapshot, (codes,), items + len(model.extras), persons, True, weights)

    @property
    def model(self) -> Any:
        return self.snapshot.loglik

    @property
    def has_expectation(self) -> bool:
        """Given the abilities or the raw scores, a logistic model's information is free of the responses."""
        return self.model.logistic and self.model.method != "mml"

    @cached_property
    def _merged(self) -> tuple[PlainLikelihood, Array]:
        """One person of each kind, and the slope of what that leaves out of the log-likelihood."""
        codes, weights = self.rows[0], np.ones(self.n_rows) if self.weights is None else self.weights
        first, kinds = alike(codes, self.model.logistic)
        counts, slope = np.bincount(kinds, weights), np.zeros(self.size)
        slope[: codes.shape[1]] = np.einsum("i,ij->j", counts, codes[first] == 1)
        slope[: codes.shape[1]] -= np.einsum("i,ij->j", weights, codes == 1)
        return PlainLikelihood(self.snapshot, (codes[first],), self.size, len(first), True, counts), slope

    def sweep(self, w: Array, order: int = 2, expected: bool = False, basis: Basis | None = None) -> Sweep:
        if expected and order == 2 and not self.has_expectation:
            raise ValueError(NO_EXPECTATION)
        if backend_of(w) is not HOST:
            return super().sweep(w, order, False, basis)
        merged, slope = self._merged
        value, score, information, _ = merged.sweep(w, order, False, basis)
        return Sweep(
            None if value is None else value + slope @ natural(basis, w),
            None if score is None else score + (slope if basis is None else slope @ basis.matrix),
            information,
        )
