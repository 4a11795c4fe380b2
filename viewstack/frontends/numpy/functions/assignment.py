"""Assignment to all of an array, which may be a view of another."""

from functools import lru_cache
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
from viewstack.frontends.numpy.paths import followed
from viewstack.frontends.numpy.refusals import TraceError, UnknownLayoutError
from viewstack.frontends.numpy.table import implements
from viewstack.views.construct import whole
from viewstack.views.stack import Stack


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
    if type(value) is Traced and value.memory is array.memory and value.ndim == array.ndim == 1:
        _check_order(array, value)
    is_ready = type(value) is Traced and value.dtype == array.dtype and value.recording is array.recording
    part = value if is_ready and not value.weak else assignable_value(array, value)
    while part.ndim > array.ndim and part.dims[0] == 1:
        part = part[0, ...]
    array.assign(broadcast(part, array.dims).cells)


def _check_order(target: Traced, source: Traced) -> None:
    """NumPy copies between two vectors of one array with no buffer, so it may read a cell that it has written."""
    memory = target.memory
    is_known = memory.is_row_major or len(memory.shape) < 2
    if _reads_too_late(*(followed(whole(memory.shape), array.path) for array in (target, source)), is_known):
        kind = TraceError if is_known else UnknownLayoutError
        raise target.recording.refuse("a value that overlaps its target", "assign a .copy() of it", kind)


@lru_cache(maxsize=256)
def _reads_too_late(target: Stack, source: Stack, is_row_major: bool) -> bool:
    views: Any = target, source
    if target.shape != source.shape or any(len(view.levels) > 1 or view.symbols for view in views):
        return False
    strides = [view.levels[0].axes[0].stride for view in views]
    if abs(strides[0]) == abs(strides[1]) or 0 in strides or (strides[0] * strides[1] < 0 and is_row_major):
        return False
    steps = np.arange(views[0].shape[0])[:: -1 if strides[0] < 0 else 1]
    written, read = (view.levels[0].offset + stride * steps for view, stride in zip(views, strides, strict=True))
    _, writes, reads = np.intersect1d(written, read, return_indices=True)
    if not is_row_major:
        return bool((writes != reads).any())
    # It goes backwards if the source starts first.
    return bool((writes > reads if read[0] < written[0] else writes < reads).any())


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = as_target(recording_of(dst, src, where), dst)
    np.copyto(np.ones((), dst.dtype), sample(as_operand(dst.recording, src)), casting)
    # Unlike an assignment, this casts a scalar whatever its value.
    value = full_like(dst, src) if where is not True or isinstance(src, np.generic) else src
    assign_all(dst, value if where is True else np.where(where, value, dst))


implements("fill")(assign_all)
