"""A fit that is stored with its rows, and is made again from them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcat.errors import ConvergenceError
from jaxcat.frames.columns import Column
from jaxcat.frames.source import StoredFrame
from jaxcat.models.items.fit import ItemFit
from jaxcat.models.loglinear.entry import fit_association
from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.runtime.calls import Call
from jaxcat.runtime.precision import float64
from jaxcat.solve.implicit import Solution
from jaxcat.storing.calls import State, items_call, loglik_call, regression_call, replay, replaying
from jaxcat.storing.terms import StoringError
from jaxcat.tables.association import Association
from jaxcat.tables.reading import Cells
from jaxcat.tables.sampling import Sampling
from jaxcat.tables.table import Table

CHANGED = (
    "A function of yours that it uses, a variable that this uses, or a file that it reads has changed since "
    "the fit. Restore that, or fit again."
)


def table_state(fit: Any) -> State:
    """A log-linear model with its table, and with the cell of each row if results follow a frame's rows."""
    table, cells, fixed = fit.table, fit._prepared, fit._scheme.fixed
    return {
        "kind": "table",
        "counts": table.counts,
        "levels": table.levels,
        "structural_zeros": table.structural_zeros,
        "n_missing": table.n_missing,
        "rows": (cells.given, cells.shown_cells) if cells.by_row else None,
        "rows_summed": cells.rows_summed,
        "sampling": fit.sampling,
        "fixed": [table.names[j] for j in fixed] if fixed else None,
        "steps": fit.steps,
    } | fit._model_state()


@float64()
def table_fit(state: State, solve: Any = None) -> TableFit:
    """The fit of a stored table. If that has no counts, `solve` gives the optimum of a problem."""
    cells = Cells(np.array(state["counts"]), state["levels"], state["structural_zeros"], *state["rows"] or ())
    table = Table._of_cells(cells)
    table.n_missing = state["n_missing"]
    model, scheme = (
        Association.of(state["margins"], table, state.get("scores")),
        Sampling.of(table, state["sampling"], state["fixed"]),
    )
    with replaying({}):
        fit = fit_association(table, model, scheme, cells, solve and (state.get("anchors", ()), solve))
    fit._prepared.rows_summed, fit.steps = state["rows_summed"], state["steps"]
    return fit


def _robust_state(fit: Any) -> State | None:
    """The arguments of `robust`, with codes for labels."""
    if (sandwich := fit._sandwich) is None:
        return None
    *clusters, strata = (
        None if codes is None else fit._codes_by_row(codes) for codes in (*sandwich.clusters, sandwich.strata)
    )
    return {"cluster": clusters, "strata": strata, "kind": sandwich.kind, "information": sandwich.information}


def _add_cluster_columns(frame: Any, fit: Any) -> None:
    """Give a stored frame the columns that `robust` named, but with codes in place of their labels."""
    for name in fit._cluster_names if isinstance(frame, StoredFrame) else ():
        if name not in frame.columns and name in fit._prepared._source.keys:
            frame.columns[name] = Column(fit._codes_by_row(fit._codes(name)[0]))
            frame.named.append(name)


def with_estimates(call: State, fit: Any) -> State:
    """A stored call, with the results by which to know its fit, and with a way to start from them."""
    arguments, optimum, start = call["arguments"], fit._optimum, {}
    if not isinstance(arguments.get("optimizer", ""), str):  # one of optax is made of local functions
        del arguments["optimizer"]
    if isinstance(arguments.get("init"), Solution):
        arguments["init"] = arguments["init"].as_init()
    if fit._reported[1].all() and not fit._parameters.curves:  # their search is repeated exactly as it was
        if call["entry"] in ("fit", "least_squares"):
            structure = jax.tree.structure(arguments["init"])
            with suppress(ValueError):  # a list of numbers has become one array
                start = {"init": jax.tree.unflatten(structure, jax.tree.leaves(fit.estimate))}
        elif call["entry"] in ("glm", "Regression.fit", "multinomial", "ordinal"):
            start = {"start": optimum.theta}
    results = {"estimates": fit._reported[0], "regular": fit._reported[1], "llf": fit.llf}
    return call | results | {"start": start, "names": list(fit._problem.names)}


def state_of(fit: Any, call: Call | None, columns: Sequence[str]) -> State:
    """The state of a fit with the rows that it uses, and with further `columns`."""
    if columns and isinstance(fit, TableFit | ItemFit):
        raise StoringError("This model keeps no data frame, so there are no further columns= to store.")
    if isinstance(fit, TableFit):
        return table_state(fit) | {"robust": _robust_state(fit)}
    assert call is not None
    if isinstance(fit, ItemFit):
        stored = items_call(call, fit._responses, fit._sampled)
    elif fit._prepared is None:
        stored = loglik_call(call, fit, columns)
    else:
        stored = regression_call(call, fit._prepared, columns)
        _add_cluster_columns(stored["arguments"].get("data") if fit._prepared._source.keys else None, fit)
    return fit_state(stored, fit)


def fit_state(call: State, fit: Any) -> State:
    root = root if isinstance(root := fit._root(), np.ndarray) else None  # a large factor's is never formed
    return with_estimates(call, fit) | {"kind": "fit", "robust": _robust_state(fit), "root": root}


def _agrees(fit: Any, state: State) -> bool:
    """Whether a fit has the stored results, to a small part of each standard error."""
    estimates, llf = state["estimates"], state["llf"]
    if list(fit._problem.names) != state["names"]:
        return False
    if llf is not None and not np.isclose(fit.llf, llf, 1e-7, 1e-6, True):
        return False
    reach = 1e-3 * np.nan_to_num(fit._standard_errors) + 1e-6 * np.abs(fit._reported[0]) + 1e-9
    regular = state["regular"]
    return bool((np.abs(fit._reported[0][regular] - estimates[regular]) <= reach[regular]).all())


def refitted(state: State) -> Any:
    """The fit of a stored call, from the stored estimate or else from its own start. It must be the same."""
    failure = None
    starts: list[State] = [state["start"], {}] if state["start"] else [{}]
    for changes in starts:
        try:
            if _agrees(fit := replay(state, changes), state):
                return fit
        except (ConvergenceError, ValueError, TypeError, KeyError) as error:
            failure = error
    outcome = "gives other estimates or another log-likelihood." if failure is None else f"fails: {failure}"
    raise StoringError(
        f"The stored fit cannot be made again, since its call now {outcome} {CHANGED}"
    ) from failure


def with_sandwich(fit: Any, robust: State | None) -> Any:
    return (
        fit
        if robust is None
        else fit.robust(**robust | {"cluster": dict(enumerate(robust["cluster"])) or None})
    )


def _is_same_covariance(root: np.ndarray, other: np.ndarray) -> bool:
    variances = [(each * each).sum(axis=1) for each in (root, other)]
    return root.shape == other.shape and np.allclose(variances[0], variances[1], 1e-4, 0)


def restored(state: State) -> Any:
    fit: Any = table_fit(state) if state["kind"] == "table" else refitted(state)
    if state.get("index") is not None:
        fit._tree.index = state["index"]
        fit._rows = replace(fit._rows, index=state["index"] if fit._rows.total > 1 else None)
    fit, root = with_sandwich(fit, state["robust"]), state.get("root")
    if root is not None and _is_same_covariance(root, fit._root()):
        # The solver's last step started elsewhere, which would show in the seventh digit of the errors.
        vars(fit).pop("_standard_errors", None)
        fit._roots[getattr(fit._sandwich, "information", None) or fit.information] = root
    return fit
