"""Assignment to all of an array, which may be a view of another."""

from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.creation import full_like
from viewstack.frontends.numpy.lookups import assignable
from viewstack.frontends.numpy.operands import (
    NUMBERS,
    as_operand,
    as_target,
    as_traced,
    broadcast,
    recording_of,
    sample,
)
from viewstack.frontends.numpy.table import implements


def assignable_value(array: Traced, value: Any) -> Traced:
    """In the array's dtype."""
    given = as_operand(array.recording, value)
    if type(given) is not Traced:
        cells = np.empty(np.shape(given), array.dtype)
        cells[...] = value if isinstance(value, (*NUMBERS, np.generic, list, tuple)) else given
        given = cells
    return assignable(as_traced(array.recording, given), array.dtype)


def assign_all(array: Traced, value: Any) -> None:
    # `a[key] += b` writes to a view, and then assigns that view to itself.
    if type(value) is Traced and value.memory is array.memory and value.path == array.path and not array.read_only:
        return
    is_ready = type(value) is Traced and value.dtype == array.dtype and value.recording is array.recording
    part = value if is_ready and not value.weak else assignable_value(array, value)
    while part.ndim > array.ndim and part.dims[0] == 1:
        part = part[0, ...]
    array.assign(broadcast(part, array.dims).cells)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = as_target(recording_of(dst, src, where), dst)
    np.copyto(np.ones((), dst.dtype), sample(as_operand(dst.recording, src)), casting)
    # Unlike an assignment, this casts a scalar whatever its value.
    value = full_like(dst, src) if where is not True or isinstance(src, np.generic) else src
    assign_all(dst, value if where is True else np.where(where, value, dst))


implements("fill")(assign_all)
