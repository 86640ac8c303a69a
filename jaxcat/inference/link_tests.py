"""Tests of a link's shapes against the simpler links that it contains."""

from collections.abc import Mapping

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.errors import listed
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.results import TestResult, chi_square_test, mixture_test
from jaxcat.links.link import Link
from jaxcat.runtime.backend import Array
from jaxcat.solve.restricted import estimate_restricted

_NEAR = 1e-10  # this near to a bound, the likelihood is that of the limit


def _null_shapes(
    link: Link, against: str | Link | Mapping[str, float] | None
) -> tuple[str, Mapping[str, float]]:
    """The simpler link's name, and the shapes that give it."""
    if isinstance(against, Mapping) and against:
        shapes = {name.removeprefix("link:"): float(value) for name, value in against.items()}
        link.require_shapes(shapes)
        return ", ".join(f"{name} = {value:g}" for name, value in shapes.items()), shapes
    name = next(iter(link.nested), None) if against is None else getattr(against, "name", against)
    if not isinstance(name, str) or name not in link.nested:
        choices = f"one of {listed(link.nested)}, or " if link.nested else ""
        raise ValueError(
            f"Say which simpler link the {link.name} link contains: pass {choices}its shapes, "
            f"as in against={link.start}."
        )
    return name, link.nested[name]


def link_test(fit: Fitted, against: str | Link | Mapping[str, float] | None = None) -> TestResult:
    """The likelihood-ratio test of the fit's link against a simpler one that it contains.

    `against` is that link's name (by default the first in `link.nested`), or values of the shapes. For a
    value at the end of a shape's range, the p-value is from the mixture of chi-squares.
    """
    link = fit._problem.link
    if link is None or not link.shape:
        raise ValueError(
            'link_test needs a fit whose link has an estimated shape, such as link="aranda_ordaz". '
            "To compare links that are not nested, use jc.compare_links."
        )
    label, shapes = _null_shapes(link, against)
    where, optimum = fit._parameters.shapes(Role.LINK_SHAPE), fit._optimum
    edges = [name for name, value in shapes.items() if value in link.range_of(name)]
    values = np.array(list(shapes.values()), float)
    for i, (name, value) in enumerate(shapes.items()):
        if name in edges:
            inward = 1 if value == link.range_of(name)[0] else -1
            values[i] = value + inward * _NEAR if np.isfinite(value) else -inward / _NEAR
    statistic = 0.0
    if any(optimum.bounds.get(where[name]) != value for name, value in shapes.items()):
        fit._check_data()
        matrix = np.eye(len(optimum.theta))[[where[name] for name in shapes]]
        null = estimate_restricted(
            fit._problem, optimum, matrix, values, optimum.model.to_working(fit._problem.start)
        )
        statistic = 2 * (optimum.value - null.value) / fit.dispersion
    if statistic < -1e-5 - 1e-10 * abs(optimum.value):
        raise ValueError(
            f"The likelihood is higher for {label}, so the fit is only a local maximum. "
            "Start the link's shapes nearer to there."
        )
    title = f"Likelihood-ratio test of {link.name} against {label}"
    if edges:
        return mixture_test(title, statistic, len(shapes), len(edges))
    return chi_square_test(title, statistic, len(shapes), fit._dispersion_df)


def untestable(fit: Fitted) -> list[int]:
    """The positions of the shapes with no Wald test of zero, which is singular or outside their range."""
    if (link := fit._problem.link) is None:
        return []
    return [
        j
        for name, j in fit._parameters.shapes(Role.LINK_SHAPE).items()
        if link.singular.get(name) == 0 or not link.range_of(name)[0] < 0 < link.range_of(name)[1]
    ]


def refuse_singular(fit: Fitted, matrix: Array, values: Array) -> None:
    """Raise if the hypothesis puts a shape where the Wald and score tests do not hold."""
    if (link := fit._problem.link) is None:
        return
    for name, value in link.singular.items():
        own = np.eye(matrix.shape[1])[fit._parameters.shapes(Role.LINK_SHAPE)[name]]
        recipe = np.linalg.lstsq(matrix.T, own)[0]
        if np.allclose(recipe @ matrix, own, atol=1e-9) and abs(recipe @ values - value) < 1e-9:
            raise ValueError(
                f"The {link.name} link's information is singular at {name} = {value:g}, so the Wald and "
                "score tests do not hold there. Use link_test."
            )
