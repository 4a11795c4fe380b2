"""The table of what is traced, and the one way in which every operation of the user's reaches it."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from viewstack.errors import ShapeError, ViewError
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.refusals import TraceError

_Function = TypeVar("_Function", bound=Callable[..., Any])

# By NumPy's function, or by the name of a method that has none.
IMPLEMENTATIONS: dict[object, Callable[..., Any]] = {}
OUTSIDE = "do that outside the compiled function"
# These are told the recording, since they may have no traced argument.
CONSTRUCTORS = frozenset[object](
    (np.zeros, np.ones, np.empty, np.full, np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
)


def implements(*functions: object) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


signature_of = cache(inspect.signature)


def dispatch(recording: Recording, key: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """An error names the operation that the user called, and not one that serves it."""
    if not recording.is_open:
        raise TraceError(f"cannot use {name} on an array that was kept from a function that has been traced")
    if key not in IMPLEMENTATIONS:
        raise recording.refuse(name, OUTSIDE)
    if key in CONSTRUCTORS:
        args = recording, *args
    if recording.operation:
        return IMPLEMENTATIONS[key](*args, **kwargs)
    recording.operation = name
    try:
        return IMPLEMENTATIONS["call"](recording, key, args, kwargs)
    except TraceError:
        raise
    except (ViewError, TypeError, ValueError, IndexError, ArithmeticError) as error:
        kind = type(error) if isinstance(error, ViewError) else ShapeError
        raise recording.remember(kind(f"{name}: {error}")) from error
    finally:
        recording.operation = ""


def dispatch_function(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
    return dispatch(recording, function, name, *args, **kwargs)


def dispatch_ufunc(recording: Recording, ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """One that is not elementwise, such as `matmul`, has an implementation of its own."""
    name = _name_of(ufunc, method)
    if ufunc.signature is not None:
        return dispatch(recording, (ufunc, method), name, *inputs, **kwargs)
    return dispatch(recording, f"ufunc.{method}", name, recording, ufunc, *inputs, **kwargs)


@cache
def _name_of(ufunc: np.ufunc, method: str) -> str:
    name = f"np.{ufunc.__name__}" if hasattr(np, ufunc.__name__) else ufunc.__name__
    return name if method == "__call__" else f"{name}.{method}"
