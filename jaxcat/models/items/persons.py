"""Abilities, response curves and information, with the items' parameters taken as known."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.links import LINKS, Link
from jaxcat.models import rasch
from jaxcat.models.items.likelihood import MISSING, alike
from jaxcat.runtime.backend import Array
from jaxcat.runtime.chunks import CHUNK
from jaxcat.runtime.kernels import SMALL_CHUNK, run_rows
from jaxcat.runtime.row_functions import static
from jaxcat.special.symmetric import find_root


class Curve(NamedTuple):
    """A response at one predictor. `warm_term` is `P' P'' / (P (1 - P))`, from Warm's correction."""

    log_solved: Array
    log_failed: Array
    information: Array
    warm_term: Array


def _curve(link: Link, shape: rasch.Params, eta: Array) -> Curve:
    def logs(eta: Array) -> Array:
        return rasch.response_logs(link, shape, eta)

    (up, down), curvature = jax.jvp(jax.jacfwd(logs), (eta,), (jnp.ones_like(eta),))
    solved, failed = logs(eta)
    return Curve(solved, failed, -up * down, -down * (curvature[0] + up * up))


def _curve_row(link: Link, eta: Array, shape: Array, _: Any) -> Curve:
    return _curve(link, dict(zip(link.shape, shape, strict=True)), eta[0])


def _ability_row(link: Link, warm: bool, _: Array, shape: Array, responses: Array) -> list[Array]:
    """One person's estimate and the information there. `shape` holds the difficulties first."""
    difficulty, shapes = shape[: len(responses)], dict(zip(link.shape, shape[len(responses) :], strict=True))
    params, answered = {"difficulty": difficulty, "link": shapes}, (responses != MISSING).astype(float)

    def totals(ability: Array) -> Curve:
        curves = jax.vmap(lambda d: _curve(link, shapes, ability - d))(difficulty)
        return jax.tree.map(lambda x: answered @ x, curves)

    def corrected_score(ability: Array) -> Array:
        total = totals(ability)
        score = jax.grad(rasch.person_loglik, 3)(link, params, responses, ability)
        return score + total.warm_term / (2 * total.information)

    if warm:
        grid = rasch.search_grid(difficulty)
        weighted = rasch.loglik_at(link, params, grid, responses) + jnp.log(jax.vmap(totals)(grid)[2]) / 2
        ability = find_root(jax.value_and_grad(corrected_score), grid[jnp.argmax(weighted)])
    else:
        ability = rasch.likeliest_ability(link, params, responses)
    return [ability, totals(ability).information]


@dataclass(frozen=True, eq=False)
class Calibration:
    """Items with known difficulties, of which some may be infinite or NaN, and the link's `shape`."""

    link: Link
    difficulty: Array
    shape: Array

    def usable(self, codes: Array) -> Array:
        """The responses to the items with a finite difficulty. No other says anything about an ability."""
        return np.where(np.isfinite(self.difficulty), codes, np.int8(MISSING))

    def curves(self, abilities: Array) -> Curve:
        """Abilities by items. An infinite predictor gives the limit, and NaN gives NaN."""
        eta = np.asarray(abilities, float)[:, None] - self.difficulty
        flat = np.where(np.isfinite(eta), eta, 0.0).reshape(1, -1)
        out = run_rows(static(_curve_row, self.link), flat, self.shape, {}, None, CHUNK)
        limits = np.log([eta > 0, eta < 0, np.ones_like(eta), np.ones_like(eta)])
        return Curve(
            *np.where(np.isfinite(eta), out.reshape(limits.shape), np.where(np.isnan(eta), eta, limits))
        )

    def kinds(self, codes: Array) -> tuple[Array, Array]:
        """The usable responses of one person of each kind, and each person's kind."""
        codes = self.usable(codes)
        first, kinds = alike(codes, self.link == LINKS["logit"])
        return codes[first], kinds

    def abilities(self, codes: Array, warm: bool = False) -> tuple[Array, Array]:
        """Maximum-likelihood or Warm's estimates, and standard errors from the test information."""
        codes, kinds = self.kinds(codes)
        shape = np.concatenate([np.nan_to_num(self.difficulty, posinf=0, neginf=0), self.shape])
        row, none = static(_ability_row, self.link, warm), np.zeros((1, len(codes)))
        ability, information = np.array(run_rows(row, none, shape, codes, None, SMALL_CHUNK // 4))
        se = information**-0.5
        solved, failed = (codes == 1).any(axis=1), (codes == 0).any(axis=1)
        if not warm:
            ability[~failed], ability[~solved], se[~(solved & failed)] = np.inf, -np.inf, np.inf
        ability[~(solved | failed)] = se[~(solved | failed)] = np.nan
        return ability[kinds], se[kinds]

    def log_likelihoods(self, codes: Array, abilities: Array) -> Array:
        """Persons by `abilities`, for usable responses."""
        finite, curves = np.isfinite(self.difficulty), self.curves(abilities)
        solved, failed = (codes[:, finite] == 1).astype(float), (codes[:, finite] == 0).astype(float)
        return solved @ curves.log_solved[:, finite].T + failed @ curves.log_failed[:, finite].T

    def posterior(self, codes: Array, abilities: Array, log_prior: Array) -> tuple[Array, Array]:
        """Each person's posterior mean and standard deviation, for a prior on the nodes `abilities`."""
        from scipy.special import softmax

        codes, kinds = self.kinds(codes)
        moments = []
        for start in range(0, len(codes), CHUNK):
            chances = softmax(
                self.log_likelihoods(codes[start : start + CHUNK], abilities) + log_prior, axis=1
            )
            mean = chances @ abilities
            moments.append([mean, np.sqrt((chances * (abilities - mean[:, None]) ** 2).sum(axis=1))])
        mean, sd = np.concatenate(moments, axis=1)
        return mean[kinds], sd[kinds]

    def simulate(self, codes: Array, abilities: Array, rng: np.random.Generator, same_score: bool) -> Array:
        """New responses in place of the usable ones. With `same_score` they are drawn given the raw score."""
        usable, drawn = self.usable(codes), codes.copy()
        distinct, kinds = np.unique(abilities, return_inverse=True)
        chances, rows = np.exp(self.curves(distinct).log_solved), np.arange(len(codes))
        while len(rows):  # at a person's own estimate, their score comes up in one draw of about sqrt(k)
            answered = usable[rows] != MISSING
            solved = (rng.random(answered.shape) < chances[kinds[rows]]) & answered
            drawn[rows] = np.where(answered, solved, codes[rows])
            rows = rows[same_score & (solved.sum(axis=1) != (usable[rows] == 1).sum(axis=1))]
        return drawn
