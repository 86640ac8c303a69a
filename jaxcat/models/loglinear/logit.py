"""From a log-linear model to the logit model of one of its variables, and back."""

from typing import Any

import numpy as np

from jaxcat import links
from jaxcat.errors import listed, warn
from jaxcat.fitting.fit import Fit
from jaxcat.frames.formula import split_formula
from jaxcat.frames.weights import frequencies
from jaxcat.models.categorical.entry import multinomial
from jaxcat.models.glm.entry import glm
from jaxcat.tables.hierarchy import Hierarchy, axis_of, margin_names, quoted
from jaxcat.tables.reading import position
from jaxcat.tables.table import Table


def to_logit(table: Table, model: Hierarchy, response: str, event: Any) -> Fit:
    j = axis_of(table.names, response)
    name, size = table.names[j], table.shape[j]
    if (j,) not in model or size < 2:
        raise ValueError(
            f"{name!r} must be in the model and have at least two levels. Choose another response."
        )
    if (predictors := model.neighbours([j])) not in model:
        margin = Hierarchy.spanning(model.names, [predictors])
        warn(
            f"A logit model takes the margin {margin} as given, and this log-linear model does not. The "
            f"logit fit has the same terms but other estimates: those of {model.adding(tuple(predictors))}."
        )
    terms = [
        [quoted(other) for other in model.named(term) if other != name] for term in model.terms if j in term
    ]
    right = " + ".join(":".join(f"C({other}, Sum)" for other in term) or "1" for term in terms)
    total = "n" + "_" * (max(map(len, table.names)) if "n" in table.names else 0)
    if size > 2:
        if event is not None:
            raise ValueError(
                f"{name!r} has {size} levels, which are all set against the first. Leave out `event`."
            )
        if table.structural_zeros is not None and np.ptp(table.structural_zeros.astype(int), axis=j).any():
            raise ValueError(
                f"Structural zeros rule out some levels of {name!r}, which no logit model allows for."
            )
        frame = table._variables(np.arange(table.counts.size)) | {total: table.counts.ravel()}
        return multinomial(f"{quoted(name)} ~ {right}", frame, weights=frequencies(total))
    chosen = 0 if event is None else position(table.levels, name, event)
    # Where one outcome is impossible, the other says nothing about the odds.
    totals = (table.counts.sum(axis=j) * table.possible.all(axis=j)).ravel()
    cells = np.arange(table.counts.size).reshape(table.shape).take(chosen, axis=j).ravel()[totals > 0]
    frame = table._variables(cells) | {name: table.counts.ravel()[cells], total: totals[totals > 0]}
    fit = glm(f"{quoted(name)} ~ {right}", frame, "binomial", trials=total)
    fit._modelled = repr(table.levels[name][chosen])
    return fit


def _terms_of_fit(fit: Fit) -> tuple[str, list[str]]:
    """The name of the response, and the labels of the terms."""
    prepared = fit._prepared
    if prepared is None or prepared.response is None or fit._problem.link != links.logit:
        raise ValueError("Only a logit model that was fitted from a formula has a log-linear counterpart.")
    (design, *more), frame = prepared.designs.values(), prepared.frame()
    numbers = [name for name in frame if design.variables.get(name) is None and frame[name].nunique() > 2]
    if numbers or more or "offset" in prepared.columns:
        cause = f"{listed(map(repr, numbers))} as numbers" if numbers else "an offset or a second formula"
        raise ValueError(f"The fit has {cause}, which no hierarchical model has. Use factors alone.")
    labels = [
        ":".join(quoted(f) if f in frame else f for f in sorted(term)) for term in design.factors.values()
    ]
    return prepared.response.name, [label or "1" for label in labels]


def logit_to_loglinear(logit: Any, variables: Any = (), *, response: str | None = None) -> str:
    """The log-linear model that gives the same fit as a logit model.

    It has the joint margin of all predictors, and each logit term times the response.

    Parameters
    ----------
    logit : str or Fit
        The logit model, as a formula or a fit. Its predictors must be factors.
    variables : list of str, default ()
        Any further variables of the table.
    response : str, optional
        The name of the response, where the formula has only its counts.

    Returns
    -------
    str
        The right side of a formula for `jc.loglinear`.

    Examples
    --------
    >>> import jaxcat as jc
    >>> jc.logit_to_loglinear("y ~ a*b + c")
    'a*b*c + a*b*y + c*y'
    """
    if isinstance(logit, str):
        left, right = split_formula(logit)
    else:
        left, labels = _terms_of_fit(logit)
        right = " + ".join(labels)
    name = response or (left or "").strip("`")
    if not name or (response is None and "`" not in (left or "") and set(name) & set("+(=<>")):
        raise ValueError(f"The response {name!r} is not one variable. Name the variable with response=.")
    others = [str(v) for v in ([variables] if isinstance(variables, str) else variables) if str(v) != name]
    terms = margin_names(right, others, coding=".*")
    names = [*dict.fromkeys([*others, *(v for term in terms for v in term)]), name]
    return str(Hierarchy.of([tuple(names[:-1]), (name,), *((*term, name) for term in terms)], names))
