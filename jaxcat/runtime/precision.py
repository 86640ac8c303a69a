"""The two boundaries between a caller's JAX settings and jaxcat's: one for eager work, and one for traces.

Inside both, arrays are promoted by JAX's standard rules, however strict the caller's own are.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, ParamSpec, TypeVar

import jax
import numpy as np

from jaxcat.runtime.placement import host_device, without_mesh
from jaxcat.runtime.threads import refuse_if_forked, serial_blas

P = ParamSpec("P")
R = TypeVar("R")
_thread = threading.local()
_DISPLAY = ("__repr__", "_repr_html_", "__getitem__")  # public, though they start with an underscore


class _Setting:
    """A context manager that is also a decorator.

    contextlib's would put a foreign frame on the stack, and formulas and warnings take the first frame
    outside jaxcat for the caller's.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[None]]) -> None:
        self.make = make

    def __enter__(self) -> None:
        self.entered = self.make()
        self.entered.__enter__()

    def __exit__(self, *error: Any) -> None:
        self.entered.__exit__(*error)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def within(*args: P.args, **named: P.kwargs) -> R:
            with self.make():
                return function(*args, **named)

        return within


def _setting(generator: Callable[[], Iterator[None]]) -> Callable[[], _Setting]:
    return functools.wraps(generator)(functools.partial(_Setting, contextmanager(generator)))


@_setting
def standard_promotion() -> Iterator[None]:
    """JAX's default rules for mixing ranks and dtypes."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextmanager
def _eager(was_inside: bool) -> Iterator[None]:
    with (
        jax.enable_x64(True),
        standard_promotion(),
        without_mesh(),
        jax.default_device(host_device()),
        np.errstate(all="ignore"),
        serial_blas(),
    ):
        _thread.eager = True
        try:
            yield
        finally:
            _thread.eager = was_inside


def _eager_unless_inside() -> AbstractContextManager[None]:
    refuse_if_forked()
    inside = getattr(_thread, "eager", False)
    return nullcontext() if inside and jax.enable_x64.value else _eager(inside)


def float64() -> _Setting:
    """The setting of all eager work: double precision, NaN as an ordinary value, serial BLAS, and the CPU.

    Write `@float64()` on a public function, and derive a result from `EagerResult`.
    Entering it again inside costs next to nothing.
    """
    return _Setting(_eager_unless_inside)


class EagerResult:
    """A result whose public methods and properties, and all its cached ones, run under `float64`.

    So the code beneath them never enters it. The properties named in `_stored` only read what is stored.
    """

    _stored: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if name in cls._stored:
                continue
            if isinstance(member, functools.cached_property):
                member.func = float64()(member.func)
            elif name.startswith("_") and name not in _DISPLAY:
                continue
            elif isinstance(member, property) and member.fget is not None:
                setattr(cls, name, property(float64()(member.fget)))
            elif inspect.isfunction(member):
                setattr(cls, name, float64()(member))


@_setting
def callers_precision() -> Iterator[None]:
    """The setting of a public function that may be traced: the caller's floats, with exact matrix products.

    An accelerator's default product keeps only three digits, and its precision is fixed when it is traced.
    """
    refuse_if_forked()
    with standard_promotion(), jax.default_matmul_precision("highest"):
        yield
