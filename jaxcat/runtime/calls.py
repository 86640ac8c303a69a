"""The record of the public call that made a fit, from which `jaxcat.storing` can make it again."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_SETTINGS = frozenset({"start", "levels", "init", "support", "ability_shape", "exclude"})
"""The arguments that may be small containers, which the caller is free to change afterwards."""


class Call(NamedTuple):
    """The `entry` is a public name, such as "glm" or "Link.fixed". All `arguments` are by keyword.

    An argument that is a dict is a copy, and `given` has the caller's own.
    """

    entry: str
    arguments: dict[str, Any]
    given: Mapping[str, Any] = {}


def _copied(value: Any) -> Any:
    if isinstance(value, MappingView):
        return list(value)  # type: ignore[call-overload]
    return value if isinstance(value, Iterator) else copy.deepcopy(value)


def recorded(
    entry: str, copied: Collection[str] = (), dropped: Collection[str] = ()
) -> Callable[[Function], Function]:
    """A decorator that leaves each call on its result, as `_made_by`.

    Arrays of rows are referred to, since a fit holds its own copies of them. The arguments of which it holds
    none must be `copied`, and those that storing can do without may be `dropped`.
    """
    deep = _SETTINGS | set(copied)

    def decorate(function: Any) -> Any:
        names = tuple(inspect.signature(function).parameters)

        @functools.wraps(function)
        def recording(*args: Any, **named: Any) -> Any:
            result, arguments, given = function(*args, **named), {}, {}
            for name, value in (*zip(names, args, strict=False), *named.items()):
                if value is None or name in dropped:
                    continue
                if type(value) is dict:
                    given[name], value = value, dict(value)
                arguments[name] = _copied(value) if name in deep else value
            vars(result)["_made_by"] = Call(entry, arguments, given)
            return result

        return recording

    return decorate


@dataclass(frozen=True)
class Replay:
    """What a stored call needs besides its arguments.

    Formulas find the caller's `variables` here, and `.` stands for the columns `others`. `values` has what a
    helper learnt and gave, by its text and the number of rows. For a fit that was stored without its rows,
    `prepare` takes the place of reading the data, and `solve` that of maximising.
    """

    variables: Mapping[str, Any] = field(default_factory=dict)
    others: Collection[str] = ()
    values: Mapping[tuple[str, int], Any] = field(default_factory=dict)
    prepare: Callable[..., Any] | None = None
    solve: Callable[..., Any] | None = None


REPLAY: ContextVar[Replay | None] = ContextVar("replay", default=None)
INHERITED: ContextVar[Mapping[str, Any] | None] = ContextVar("inherited", default=None)
"""While a fit is updated, the caller's variables as its formulas had them. They hide the present ones."""


class Storable:
    """A result that `pickle` and `save` can store. `jaxcat.storing` supplies the two functions that do it."""

    _made_by: Call | None = None
    _reduce: ClassVar[Callable[..., Any]]
    _save: ClassVar[Callable[..., None]]

    def save(self, path: str | os.PathLike[str], data: bool = True, columns: Iterable[str] = ()) -> None:
        """Write this result to a file that `jc.load` opens. The file is replaced whole or not at all.

        Parameters
        ----------
        path : str or path
            The file.
        data : bool, default True
            Whether to keep the columns that the model uses. Without them the file holds no rows, and gives
            only estimates, Wald inference and predictions for new rows.
        columns : list of str, default ()
            Further columns to keep, such as clusters.
        """
        self._save(path, data, [columns] if isinstance(columns, str) else list(columns))

    def __reduce__(self) -> Any:
        return self._reduce()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """What is private never changes, so the copy shares it."""
        twin = self.__copy__()
        vars(twin).update(copy.deepcopy({k: v for k, v in vars(self).items() if k[0] != "_"}, memo))
        return twin
