"""Which of a function's arguments and results are arrays."""

from typing import Any

import numpy as np

from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input, is_dask, is_labelled, labels_would_be_lost
from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.floats import Float
from viewstack.frontends.numpy.masks import Selection
from viewstack.frontends.numpy.plain_arrays import Plain
from viewstack.frontends.numpy.refusals import TraceError, users_line
from viewstack.frontends.numpy.sizes import Size
from viewstack.ops.lazy import LazyArray

_PLAIN = frozenset((int, float, bool, str, tuple, list, dict, type(None)))
# What a function that is being traced has in the place of its arrays and numbers.
STAND_INS = frozenset((Traced, Selection, Plain, Size, Float))


def check_callable(function: object) -> None:
    if not callable(function):
        raise ShapeError(f"expected a function, not {function!r:.80}")


def is_array(value: object) -> bool:
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, np.generic):
        return False
    if kind in STAND_INS or issubclass(kind, np.ndarray | LazyArray):
        return True
    return hasattr(kind, "__dlpack__") or is_dask(value) or is_labelled(value)


def as_argument(value: Any, executor: Executor | None) -> Any:
    kind = type(value)
    if kind is not np.ndarray and is_labelled(value):
        raise TraceError(f"{labels_would_be_lost(value)}\n  at {users_line()}")
    if kind is not np.ndarray and issubclass(kind, np.ndarray) and not issubclass(kind, np.memmap):
        raise TraceError(f"a {type(value).__name__} has operations of its own: pass a plain array\n  at {users_line()}")
    return as_input(value, executor)
