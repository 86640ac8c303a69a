"""A recorded call with the data that it read, in a form that can be made again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxcat.errors import SILENCED
from jaxcat.fitting.regression.model import Regression
from jaxcat.frames.arrays import Matrix
from jaxcat.frames.captured import Lost, original
from jaxcat.frames.columns import Column
from jaxcat.frames.formula import split_formula
from jaxcat.frames.prepare import Prepared
from jaxcat.frames.source import StoredFrame, is_scalar
from jaxcat.frames.stored import helper_values, stored_frame, stored_matrix
from jaxcat.frames.trees import DataTree
from jaxcat.frames.weights import Frequencies
from jaxcat.runtime.calls import REPLAY, Call, Replay
from jaxcat.runtime.closures import detached
from jaxcat.runtime.precision import float64
from jaxcat.storing.terms import StoringError, from_bytes, imported, to_bytes

State = dict[str, Any]
"""A stored call has its `entry` and `arguments`, and what `replay` needs for its formulas."""

WEIGHTS = ("weights", "sampling_weights")
ROW_COLUMNS = (*WEIGHTS, "trials", "var_weights", "offset", "groups")


def call_of(result: Any) -> Call:
    if result._made_by is None:
        raise StoringError(
            f"This {type(result).__name__} does not come straight from a call such as jc.glm, so it cannot "
            "be stored. Store the fit that it was made from."
        )
    return result._made_by


def stored_variables(variables: Mapping[str, Any]) -> dict[str, bytes | None]:
    """The caller's variables, each on its own, since a fit can do without one that cannot be stored."""
    stored = dict.fromkeys(variables)
    for name, value in variables.items():
        with suppress(StoringError):
            stored[name] = to_bytes(original(value))
    return stored


def surroundings(prepared: Prepared, expressions: Iterable[Any] | None = None) -> State:
    """What the formulas took from outside the call, or only what some of their `expressions` took."""
    expressions = prepared.inputs.expressions if expressions is None else expressions
    variables = {name: value for e in expressions for name, value in e.variables.items()}
    return {"variables": stored_variables(variables), "others": prepared.inputs.others}


def _variable(stored: bytes | None) -> Any:
    with suppress(StoringError):
        return Lost() if stored is None else from_bytes(stored)
    return Lost()


@contextmanager
def replaying(call: State, **stand_ins: Callable[..., Any]) -> Iterator[None]:
    """Inside, formulas have the surroundings of the stored `call`, and a fit gives no warning again."""
    variables = {name: _variable(stored) for name, stored in call.get("variables", {}).items()}
    replay = REPLAY.set(Replay(variables, call.get("others", ()), call.get("values", {}), **stand_ins))
    silenced = SILENCED.set(True)
    try:
        yield
    finally:
        SILENCED.reset(silenced)
        REPLAY.reset(replay)


def replay(call: State, changes: Mapping[str, Any] = {}, **stand_ins: Callable[..., Any]) -> Any:
    """Make a stored call again, with `changes` to its arguments."""
    with replaying(call, **stand_ins):
        return imported("jaxcat", call["entry"])(**{**call["arguments"], **changes})


def is_formula(first: Any) -> bool:
    """Whether the first argument of a regression is a formula or a dict of them, and not the response."""
    return isinstance(first, str) or (isinstance(first, Mapping) and str in map(type, first.values()))


def regression_call(call: Call, prepared: Prepared, columns: Sequence[str]) -> State:
    """The call of a regression or a batch, with the fit's own copies in the place of the caller's data."""
    prepared.check_unchanged()
    inputs, arguments = prepared.inputs, dict(call.arguments)
    matrices = {p.given_id: p for p in prepared._predictors.values() if isinstance(p, Matrix)}

    def own(value: Any) -> Any:
        if id(value) in matrices:
            return stored_matrix(matrices[id(value)])
        return {key: own(each) for key, each in value.items()} if type(value) is dict else value

    for name, value in call.arguments.items():
        given = value.values if isinstance(value, Frequencies) else value
        if name not in ROW_COLUMNS:
            arguments[name] = own(call.given.get(name) if id(call.given.get(name)) in matrices else value)
        elif not is_scalar(given):
            column = inputs.specs["weights" if name in WEIGHTS else name]
            arguments[name] = column if given is value else Frequencies(column)
    if "formula" in arguments and not is_formula(arguments["formula"]):
        arguments["formula"] = StoredFrame(inputs.response, prepared.rows.index)
    if prepared._source.data is not None:
        is_of_labels = "absorb" in arguments and not is_formula(arguments["formula"])  # beside (y, X)
        arguments["absorb" if is_of_labels else "data"] = stored_frame(prepared, columns)
    elif columns:
        raise StoringError("This fit has no data frame, so there are no further columns= to store.")
    return {"entry": call.entry, "arguments": arguments, "values": helper_values(inputs)} | surroundings(
        prepared
    )


def member_call(batch: State, name: str, response: Column | None, index: Any = None) -> State:
    """The call that fits one `response` of a stored `batch`, as `fits[name]` does."""
    arguments = {key: x for key, x in batch["arguments"].items() if key not in ("responses", "progress")}
    predictors, frame, entry = arguments.pop("predictors"), arguments.get("data", StoredFrame({})), "glm"
    if isinstance(arguments.get("family"), Regression):
        arguments["self"], entry = arguments.pop("family"), "Regression.fit"
    if not is_formula(predictors):
        arguments |= {"formula": StoredFrame({name: response}, index), "data": predictors}
        return batch | {"entry": entry, "arguments": arguments}
    if response is not None:
        name += "_" * (name in frame.columns)
        arguments["data"] = StoredFrame({**frame.columns, name: response}, index, frame.named)
    formulas = predictors if isinstance(predictors, Mapping) else {None: predictors}
    formulas = {
        k: f"`{name}` ~ {split_formula(x)[1]}" if isinstance(x, str) else x for k, x in formulas.items()
    }
    arguments["formula"] = formulas if isinstance(predictors, Mapping) else formulas[None]
    return batch | {"entry": entry, "arguments": arguments}


def items_call(call: Call, responses: Any, sampled: bool = False) -> State:
    """The call of an item model, with the fit's own copy of the `responses` and of their covariates."""
    columns = {
        item: Column(np.maximum(codes, 0), codes < 0, levels, declared=True, ordered=True)
        for item, codes, levels in zip(responses.items, responses.codes.T, responses.levels, strict=True)
    }
    arguments, prepared = (
        call.arguments | {"responses": StoredFrame(columns, responses.index)},
        responses.covariates,
    )
    if responses.weights is not None:
        arguments |= (
            {"sampling_weights": responses.weights}
            if sampled
            else {"weights": Frequencies(responses.weights)}
        )
    if prepared is None:
        return {"entry": call.entry, "arguments": arguments}
    arguments["data"] = stored_frame(prepared, ())
    return {
        "entry": call.entry,
        "arguments": arguments,
        "values": helper_values(prepared.inputs),
    } | surroundings(prepared)


class _Watched(dict[Any, Any]):
    """A dict that notes which of its keys are `asked` for. To go through its entries asks for all."""

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        super().__init__(entries)
        self.asked: set[Any] = set()

    def __getattribute__(self, name: str) -> Any:
        if name in ("keys", "values", "items", "copy"):
            self.asked.update(dict.keys(self))
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __contains__(self, key: Any) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def __getitem__(self, key: Any) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def used_entries(arguments: Mapping[str, Any], params: Any, data: Any) -> Any:
    """`data` without the entries that none of the user's functions asks for, if it is a dict."""
    if type(data) is not dict:
        return data
    watched = _Watched(data)
    leading = {"loglik": [params], "conditions": [params], "mean": [params], "saturated": []}
    try:
        with float64():
            for name, args in (leading | {"simulate": [jax.random.key(0), params]}).items():
                if name in arguments:
                    jax.eval_shape(partial(detached(arguments[name]), *args, watched))
    except (TypeError, ValueError, AttributeError):  # it takes `data` as a whole, as a pytree or under `vmap`
        return data
    names = [getattr(arguments.get(name), "values", arguments.get(name)) for name in (*WEIGHTS, "response")]
    vectors = [key for key, x in data.items() if np.ndim(x) == 1 and np.asarray(x).dtype.kind in "fiub"]
    kept = watched.asked | {
        "y",
        *vectors[: len(vectors) == 1],
        *(x for x in names if isinstance(x, str | int)),
    }
    return {key: x for key, x in data.items() if key in kept or np.ma.is_masked(x)}


def loglik_call(call: Call, fit: Any, columns: Sequence[str]) -> State:
    """The call of `jc.fit` or its like, with the entries of the data that its functions use."""
    fit._check_data()
    with float64():
        tree = DataTree(call.arguments["data"], True, True) if "data" in call.arguments else fit._tree
    leaves = jax.tree.leaves(tree.join(tree.rows))
    masked = [
        np.ma.array(leaf, mask=tree.filled[key]) if key in tree.filled else leaf
        for key, leaf in zip(tree.keys, leaves, strict=True)
    ]
    data, arguments = jax.tree.unflatten(tree.tree, masked), dict(call.arguments)
    plain = jax.tree.unflatten(tree.tree, leaves)
    if (used := used_entries(arguments, fit.estimate, plain)) is not plain:
        if unknown := [name for name in columns if name not in data]:
            raise StoringError(f"The data have no entry {unknown[0]!r}. Correct columns=.")
        data = {k: x for k, x in data.items() if k in used or k in columns or np.ma.is_masked(x)}
    for name in arguments.keys() & WEIGHTS:
        weights = arguments[name] if isinstance(arguments[name], str) else tree.weights(arguments[name])
        arguments[name] = (
            replace(x, values=weights) if isinstance(x := arguments[name], Frequencies) else weights
        )
    return {"entry": call.entry, "arguments": arguments | {"data": data}, "index": tree.index}
