"""Tests of a link's shapes against the simpler links that it contains."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.errors import listed
from jaxcat.inference import submodels, testing
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nulls import Null
from jaxcat.inference.results import TestResult
from jaxcat.links.link import Link
from jaxcat.runtime.precision import float64


def null_shapes(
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


@float64()
def link_test(fit: Fitted, against: str | Link | Mapping[str, float] | None = None) -> TestResult:
    """The likelihood-ratio test of a fit's link against a simpler one that it contains.

    Parameters
    ----------
    fit : Fit
        A fit whose link has an estimated shape.
    against : str, Link or dict, optional
        The simpler link, by default the first in `link.nested`, or values of the shapes. For a value at the
        end of a shape's range, the p-value is from a mixture of chi-squares.

    Returns
    -------
    TestResult

    Examples
    --------
    >>> import jaxcat as jc
    >>> doses = {"dose": [1, 2, 3, 4, 5], "dead": [2, 5, 10, 15, 18], "n": [20] * 5}
    >>> fit = jc.glm("dead ~ dose", doses, link="aranda_ordaz", trials="n")
    >>> jc.link_test(fit, "logit").df
    1
    """
    fit._need_likelihood("The link test")
    link = fit._problem.link
    if link is None or not link.shape:
        raise ValueError(
            'link_test needs a fit whose link has an estimated shape, such as link="aranda_ordaz". '
            "To compare links that are not nested, use jc.compare_links."
        )
    label, shapes = null_shapes(link, against)
    where = fit._parameters.shapes(Role.LINK_SHAPE)
    matrix = submodels.units(fit, [where[name] for name in shapes]).T
    test = testing.lr_test(Null(fit, matrix, np.array(list(shapes.values()), float)))
    mixture = " (chi-square mixture)" if test.on_boundary else ""
    return replace(test, name=f"Likelihood-ratio test of {link.name} against {label}{mixture}")


def untestable(fit: Fitted) -> list[int]:
    """The positions of the shapes with no Wald test of zero, which is singular or outside their range."""
    table, singular = fit._parameters, {} if fit._problem.link is None else fit._problem.link.singular
    outside = [
        j
        for j in table.positions(Role.LINK_SHAPE, Role.SHAPE, Role.VARIANCE)
        if not table[j].lower < 0 < table[j].upper
    ]
    return outside + [j for name, j in table.shapes(Role.LINK_SHAPE).items() if singular.get(name) == 0]
