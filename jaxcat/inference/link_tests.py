"""Tests of a link's shapes against the simpler links that it contains."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxcat.engine.parameters import Role
from jaxcat.errors import ConvergenceError, FitWarning, listed
from jaxcat.inference import submodels, testing
from jaxcat.inference.fitted import Fitted
from jaxcat.inference.nulls import Null
from jaxcat.inference.results import TestResult
from jaxcat.links import LINKS, Link
from jaxcat.links.check import is_singular_at
from jaxcat.runtime.precision import float64


def _entries(link: Link, given: Mapping[str, Any]) -> dict[str, float]:
    """Values of shapes or of their entries, with or without the prefix of their parameters, by entry."""
    shapes = {name.removeprefix("link:"): value for name, value in given.items()}
    link.require_shapes(shapes)
    return {name: float(value) for name, value in link.layout.entries(shapes).items()}


def null_shapes(link: Link, against: str | Link | Mapping[str, Any] | None) -> tuple[str, dict[str, float]]:
    """The simpler link's name, and the shapes that give it."""
    if isinstance(against, Mapping) and against:
        shapes = _entries(link, against)
        return ", ".join(f"{name} = {value:g}" for name, value in shapes.items()), shapes
    name = next(iter(link.nested), None) if against is None else getattr(against, "name", against)
    if not isinstance(name, str) or name not in link.nested:
        choices = f"one of {listed(link.nested)}, or " if link.nested else ""
        example = {keyword: np.asarray(start).tolist() for keyword, start in link.start.items()}
        raise ValueError(
            f"Say which simpler link the {link.name} link contains: pass {choices}its shapes, "
            f"as in against={example}."
        )
    return name, _entries(link, link.nested[name])


def shape_null(fit: Any, shapes: Mapping[str, Any]) -> Null:
    """The hypothesis that the link's shapes have these values."""
    where, entries = fit._parameters.shapes(Role.LINK_SHAPE), _entries(fit._problem.link, shapes)
    matrix = submodels.units(fit, [where[name] for name in entries]).T
    return Null(fit, matrix, np.array(list(entries.values())))


def with_link(fit: Any, link: Any) -> Any:
    """The same model and data under another link."""
    try:
        return fit.update(link=link, start=None)
    except TypeError as error:
        raise ValueError(
            f"This needs the model under the {getattr(link, 'name', link)} link, but its call cannot be "
            f"repeated with that. {error} Fit it yourself, and compare the two log-likelihoods."
        ) from error


@dataclass(frozen=True, eq=False)
class SimplerLink:
    """The `test` of a fit's link against a simpler one, which is the hypothesis `null`.

    Where the link's own formula fails at that hypothesis, the simpler link has been `fitted` in its place.
    """

    null: Null
    test: TestResult
    fitted: Any

    @classmethod
    def of(cls, fit: Fitted, against: str | Link | Mapping[str, Any] | None) -> Self:
        fit._need_likelihood("The link test")
        link = fit._problem.link
        if link is None or not link.shape:
            raise ValueError(
                'link_test needs a fit whose link has an estimated shape, such as link="aranda_ordaz". '
                "To compare links that are not nested, use jc.compare_links."
            )
        label, shapes = null_shapes(link, against)
        null, fitted = shape_null(fit, shapes), None
        try:
            test = testing.lr_test(null)
        except (ConvergenceError, ValueError):
            theta, where = submodels.inner_point(fit, fit._optimum), fit._parameters.shapes(Role.LINK_SHAPE)
            if not is_singular_at(link, {name: theta[j] for name, j in where.items()}, shapes):
                raise
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FitWarning)  # only its maximum is used
                fitted = with_link(fit, _named(link, shapes))
            null = replace(null, known_maximum=fitted._optimum.value, known_identified=True)
            test = testing.likelihood_ratio(null)
        mixture = " (chi-square mixture)" if test.on_boundary else ""
        name = f"Likelihood-ratio test of {link.name} against {label}{mixture}"
        return cls(null, replace(test, name=name), fitted)


def _named(link: Link, shapes: Mapping[str, float]) -> Link:
    """The standard link that `nested` names for `shapes`, which must be all that the link has."""
    for name, values in link.nested.items():
        if name in LINKS and _entries(link, values) == shapes and len(shapes) == len(link.layout):
            return LINKS[name]
    raise ValueError(
        f"The formula of the {link.name} link fails at {shapes}. Name the standard link that it tends to "
        f"there, as in nested={{'logit': {shapes}}}, or write it with jc.special.exprel or log1prel."
    )


@float64()
def link_test(fit: Fitted, against: str | Link | Mapping[str, Any] | None = None) -> TestResult:
    """The likelihood-ratio test of the fit's link against a simpler one that it contains.

    For a value at the end of a shape's range, the p-value is from the mixture of chi-squares. Where the
    link's formula is 0/0 or the like, the standard link that `nested` names is fitted in its place.

    Parameters
    ----------
    fit : Fit
        A fit whose link has estimated shapes.
    against : str, Link or mapping, optional
        The simpler link's name, or values of the shapes. By default it is the first in `link.nested`.

    Returns
    -------
    TestResult

    Examples
    --------
    >>> import jaxcat as jc
    >>> doses = {"x": [-2, -1, 0, 1, 2], "dead": [9, 30, 83, 159, 197], "n": [200] * 5}
    >>> link_test(jc.glm("dead ~ x", doses, link="power_logit", trials="n")).df
    1
    """
    return SimplerLink.of(fit, against).test


def untestable(fit: Fitted) -> list[int]:
    """The positions of the shapes with no Wald test of zero, which is singular or outside their range."""
    table, singular = fit._parameters, {} if fit._problem.link is None else fit._problem.link.singular
    outside = [
        j
        for j in table.positions(Role.LINK_SHAPE, Role.SHAPE, Role.VARIANCE)
        if not table[j].lower < 0 < table[j].upper
    ]
    return outside + [j for name, j in table.shapes(Role.LINK_SHAPE).items() if singular.get(name) == 0]
