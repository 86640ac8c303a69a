"""The state of each kind of result, and the result of each kind of state."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from jaxcat.fitting.bootstrap import Bootstrap
from jaxcat.fitting.components import ComponentFit, principal_components
from jaxcat.fitting.many import ManyFits
from jaxcat.fitting.sharded.fit import ShardedFit
from jaxcat.fitting.stream_fit import StreamedFit
from jaxcat.frames.columns import read_column
from jaxcat.inference.nulls import Null
from jaxcat.models.loglinear.table_fit import TableFit
from jaxcat.runtime.calls import Call
from jaxcat.runtime.precision import float64
from jaxcat.storing import rowless, whole
from jaxcat.storing.calls import State, call_of, member_call, regression_call, replay, replaying, surroundings
from jaxcat.storing.terms import StoringError

_TABLES = ("params", "bse", "pvalues", "statistics", "dispersion")


class StoredBatch(ManyFits):
    """The tables of a batch. If it was stored with its data, `fits[name]` fits that response again."""

    params = bse = pvalues = dispersion = None

    def __init__(self, state: State) -> None:
        vars(self).update({name: table.copy() for name, table in state["tables"].items()})
        self._state, self.status, self.title = state, state["status"], state["title"]
        self._names = list(state["tables"]["params"])

    def __getitem__(self, name: Any) -> Any:
        position = self.status.index.get_loc(name)
        if (call := self._state["call"]) is None:
            raise ValueError(rowless.NO_ROWS)
        label = "y" if call["index"] is None or not isinstance(name, str) else name
        fit = replay(
            member_call(call, label, read_column(call["responses"][:, position], label), call["index"])
        )
        if not self._agrees(fit, position):
            raise StoringError(f"The fit of {name!r} no longer has its stored estimates. {whole.CHANGED}")
        fit._announce()
        return fit


def batch_state(fits: ManyFits, data: bool, columns: Sequence[str]) -> State:
    call = None
    if data:
        call = regression_call(call_of(fits), fits._prepared, columns)
        call |= {"responses": fits._responses.values, "index": fits._prepared.rows.index}
    tables = {name: getattr(fits, name) for name in _TABLES}
    return {"kind": "batch", "title": fits.title, "status": fits.status, "tables": tables, "call": call}


def bootstrap_state(result: Bootstrap) -> State:
    """The replicates, and all that intervals need of the fit. That is no row, whatever the caller asks."""
    state = {name: getattr(result, name) for name in ("status", "estimate", "replicates")}
    with suppress(ValueError):
        state["acceleration"] = result.acceleration
    return state | {"kind": "bootstrap", "resampling": result.kind}


def _no_acceleration() -> NoReturn:
    raise ValueError('This bootstrap has no BCa intervals. Use method="percentile".')


def _bootstrap(state: State) -> Bootstrap:
    result = Bootstrap(
        state["status"], state["resampling"], state["estimate"], state["replicates"], _no_acceleration
    )
    if "acceleration" in state:
        result.acceleration = state["acceleration"]
    return result


def _stream_state(fit: Any, call: Call, data: bool) -> State:
    """A streamed fit keeps no rows. It keeps its call if the source is Parquet paths, unless it is robust."""
    state, paths = rowless.state_of(fit, call), fit._streamed.parts.paths
    if data and paths and fit._sandwich is None:
        source = {"entry": call.entry, "arguments": call.arguments | {"source": paths}}
        source |= {} if fit._prepared is None else surroundings(fit._prepared)
        state["source"] = whole.with_estimates(source, fit)
    return state


def _call_for(fit: Any) -> Call | None:
    """The call that gives a fit. A member of a batch gets that of a single model."""
    if isinstance(fit, TableFit):
        return None
    if (call := call_of(fit._unconstrained or fit)).entry != "fit_many":
        return call
    single = member_call(call._asdict(), fit._prepared.response.name, None)
    return Call(single["entry"], single["arguments"])


def _member_state(fit: Any, columns: Sequence[str]) -> State:
    prepared = fit._prepared
    ((name, response),) = prepared.inputs.response.items()
    call = member_call(regression_call(call_of(fit), prepared, columns), name, response, prepared.rows.index)
    return whole.fit_state(call, fit)


def _components_state(result: ComponentFit, data: bool, columns: Sequence[str]) -> State:
    arguments = call_of(result).arguments
    state = {"kind": "components", "kept": result.kept, "exclude": arguments.get("exclude")}
    if data and not isinstance(arguments["fit"], StreamedFit):
        return state | {"fit": state_of(arguments["fit"], data, columns), "components": None}
    return state | {
        "fit": rowless.state_of(result._fit, _call_for(arguments["fit"]), summary=False),
        "components": result.components,
    }


@float64()
def state_of(result: Any, data: bool = True, columns: Sequence[str] = ()) -> State:
    """The state of a result, with the rows that it uses and further `columns`, or without any `data`."""
    if data and isinstance(result, ShardedFit) and result._parts.shards.alone:
        result = result.gather()
    has_no_rows = hasattr(result, "_state") or isinstance(result, StreamedFit | Bootstrap)
    if columns and (has_no_rows or not data):
        raise StoringError("columns= names further columns to keep, but no rows are kept here. Leave it out.")
    if hasattr(result, "_state"):
        return result._state if data else result._state | {"call": None, "source": None}
    if isinstance(result, Bootstrap):
        return bootstrap_state(result)
    if isinstance(result, ManyFits):
        return batch_state(result, data, columns)
    if isinstance(result, ComponentFit):
        return _components_state(result, data, columns)
    if isinstance(result, StreamedFit):
        return _stream_state(
            result, call_of(result._unconstrained or result), data and not result._constraints
        )
    if not data:
        return rowless.state_of(result, _call_for(result))
    steps = {"steps": vars(result).get("steps")}
    if result._constraints is not None:
        free = state_of(result._without_constraints(), data, columns)
        return {"kind": "constrained", "fit": free, "equations": tuple(result._constraints)} | steps
    if result._made_by is not None and result._made_by.entry == "fit_many":
        return _member_state(result, columns)
    return whole.state_of(result, _call_for(result), columns) | steps


def result_of(state: State) -> Any:
    match state["kind"]:
        case "bootstrap":
            return _bootstrap(state)
        case "batch":
            return StoredBatch(state)
        case "rowless":
            return rowless.FitWithoutRows(state)
        case "components" if state["components"] is None:
            return principal_components(result_of(state["fit"]), state["kept"], state["exclude"])
        case "components":
            result = ComponentFit(result_of(state["fit"]), state["components"], state["kept"])
            vars(result)["_state"] = state
            return result
        case "constrained":
            with replaying({}), float64():
                fit = (free := result_of(state["fit"]))._under(Null(free, *state["equations"]))
        case _:
            fit = whole.restored(state)
    if state.get("steps") is not None:
        fit.steps = state["steps"]
    return fit
