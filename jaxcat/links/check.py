"""What a link does on a grid of predictors: whether it is a smooth distribution function, and symmetric."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.runtime.backend import Array

if TYPE_CHECKING:
    from jaxcat.links.link import Link

_HALF = np.r_[np.arange(1, 1000) / 100, np.geomspace(10, 1e3, 200), np.geomspace(2e3, 1e17, 30)]
GRID = np.r_[-_HALF[::-1], 0.0, _HALF]
_STEP = 1e-6


@dataclass(frozen=True)
class LinkCheck:
    """`problems` make a link unfit for probabilities. `notes` are limits that most fits never meet."""

    name: str
    problems: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = (
            "rises from 0 to 1, with sound derivatives." if self.ok else "is no smooth distribution function:"
        )
        lines = [f"- {line}" for line in self.problems] + [f"Note: {line}" for line in self.notes]
        return "\n".join([f"The {self.name} link {verdict}", *lines])


def _on_grid(link: "Link") -> tuple[Array, Array]:
    """`F` and `1 - F`, each as the link's own function gives it."""
    if link.is_plain:
        return (p := jax.vmap(link.mean)(jnp.array(GRID))), 1 - p
    lower, upper = jax.vmap(link.log_tails)(jnp.array(GRID))
    return jnp.exp(lower), jnp.exp(upper)


@functools.lru_cache(maxsize=256)
def is_symmetric(link: "Link") -> bool:
    """Whether `F(-x) = 1 - F(x)` as far as the function's digits tell, for a pure link without shapes.

    Reading one tail from the other then changes only digits that rounding has taken.
    """
    lower, upper = map(np.asarray, jax.jit(lambda: _on_grid(link)).lower().compile()())
    eps, mirrored = np.finfo(lower.dtype).eps, upper[::-1]
    with np.errstate(all="ignore"):
        gap, least = np.abs(lower - mirrored), np.minimum(lower, mirrored)
        # Tails that are both too small to come from `1 - F` have their own digits, and those must agree.
        resolved = (least > np.finfo(lower.dtype).tiny ** 0.5) & (np.maximum(lower, mirrored) < eps / 4)
        return bool(((gap <= np.where(resolved, eps**0.25 * least, 4 * eps)) & (lower >= 0)).all())


@functools.partial(jax.jit, static_argnums=0)
def _derivatives(link: "Link", x: Array, shape: dict[str, Array]) -> tuple[Array, ...]:
    """`F`, its gradient in the predictor and the shapes, and its Hessian's diagonal, as a fit takes them."""

    def mean(point: Array) -> Array:
        return link.mean(point[0], **dict(zip(shape, point[1:], strict=True)))

    def at(x: Array) -> tuple[Array, ...]:
        def slopes(point: Array) -> tuple[Array, tuple[Array, Array]]:
            value, slope = jax.value_and_grad(mean)(point)
            return slope, (value, slope)

        curvature, (value, slope) = jax.jacfwd(slopes, has_aux=True)(jnp.stack([x, *shape.values()]))
        return value, slope, curvature.diagonal()

    return jax.vmap(at)(x)


def _where(mask: Array) -> str:
    """The stretches of the grid that `mask` marks, in words."""
    edges = np.flatnonzero(np.diff(np.r_[0, mask, 0])).reshape(-1, 2)
    parts = []
    for first, end in edges[:3]:
        a, b = f"{GRID[first]:.3g}", f"{GRID[end - 1]:.3g}"
        if first == 0 or end == len(GRID):
            parts.append(
                "everywhere" if mask.all() else f"below eta = {b}" if first == 0 else f"above eta = {a}"
            )
        else:
            parts.append(f"at eta = {a}" if a == b else f"between eta = {a} and {b}")
    return ", ".join(parts) + (" and elsewhere" if len(edges) > 3 else "")


def _value_problems(p: Array) -> Iterator[str]:
    defined = np.flatnonzero(~np.isnan(p))
    # Overflow far out, once the function has reached its limit, is no fault of its definition.
    settled = np.zeros(len(p), bool)
    if len(defined):
        settled[: defined[0]], settled[defined[-1] :] = p[defined[0]] < 1e-12, p[defined[-1]] > 1 - 1e-12
    if (np.isnan(p) & ~settled).any():
        yield f"It is NaN {_where(np.isnan(p) & ~settled)}."
    for outside, words in ((p < -1e-15, "below 0"), (p > 1 + 1e-15, "above 1")):
        if outside.any():
            yield f"It is {words} {_where(outside)}."
    falls = np.diff(p) < -1e-13
    if falls.any():
        yield f"It is not monotone: it falls {_where(np.r_[falls, False] | np.r_[False, falls])}."
    for end, limit, side in ((0, 0, "falls"), (-1, 1, "rises")) if len(defined) else ():
        if abs((reached := p[defined[end]]) - limit) > 1e-3:
            yield f"It does not run from 0 to 1: as eta {side} it ends at {reached:.4g}, not at {limit}."


def _derivative_problems(
    link: "Link", shape: dict[str, float], p: Array, slope: Array, curvature: Array
) -> Iterator[str]:
    body = (p > 1e-9) & (p < 1 - 1e-9) & (np.abs(GRID) <= 1e3)
    for j, name in enumerate(["eta", *shape]):
        step = _STEP * (np.maximum(np.abs(GRID), 1.0) if j == 0 else abs(shape[name]) or 1.0)
        below, above = (
            jax.device_get(
                _derivatives(link, GRID + h, shape)
                if j == 0
                else _derivatives(link, GRID, shape | {name: shape[name] + h})
            )
            for h in (-step, step)
        )
        broken = body & ~np.isfinite(slope[:, j] + curvature[:, j])
        if broken.any():
            yield (
                f"A derivative in {name} is NaN or infinite {_where(broken)}. "
                "If it uses jnp.where, give the unused branch a safe argument too."
            )
        actual = (above[0] - below[0]) / (2 * step)
        wrong = body & ~broken & (np.abs(slope[:, j] - actual) > 1e-3 * np.abs(actual) + 1e-14 / step)
        leap = np.abs(above[1][:, j] - below[1][:, j])
        wrong |= body & (leap > 0.01 * np.abs(slope[:, j]) + 10 * step * np.abs(curvature[:, j]) + 1e-9)
        if wrong.any():
            yield (
                f"Its derivative in {name} does not match its values {_where(wrong)}. "
                "Look for a kink or a jump there, as from abs, clip, minimum or where."
            )
    leap = np.r_[np.abs(np.diff(p) - np.diff(GRID) * (slope[1:, 0] + slope[:-1, 0]) / 2) > 5e-3, False]
    if (leap := leap & (np.abs(GRID) < 10)).any():
        yield f"It jumps {_where(leap)}."
    if (flat := body & (slope[:, 0] == 0) & (np.roll(slope[:, 0], 1) == 0)).any():
        yield f"It is flat {_where(flat)}, so rows there say nothing about the coefficients."


def check_link(link: "Link", shape: dict[str, float]) -> LinkCheck:
    """`Link.check` for a pure link. Call it under `float64`."""
    shape = {name: float(value) for name, value in sorted(shape.items())}
    if "logpdf" in link.functions and (problem := link.integration_problem(shape)):
        return LinkCheck(link.name, (problem,))
    try:
        p, slope, curvature = jax.device_get(_derivatives(link, GRID, shape))
    except (ValueError, NotImplementedError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        return LinkCheck(
            link.name, (f"JAX cannot differentiate it twice ({reason}). Give its logpdf= instead.",)
        )
    with np.errstate(all="ignore"):
        problems = (*_value_problems(p), *_derivative_problems(link, shape, p, slope, curvature))
    notes = []
    if link.is_plain and not problems:
        lost = (p == 0) if not shape and is_symmetric(link) else (p == 0) | (p == 1)
        if (lost := lost | np.isnan(p))[np.abs(GRID) < 700].any():
            notes.append(f"It rounds to 0 or 1 {_where(lost)}. logcdf=, logsf= or logpdf= reach further.")
    return LinkCheck(link.name, problems, tuple(notes))
