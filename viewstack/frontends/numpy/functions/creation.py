"""NumPy's functions that make an array: of one value, or of what they are given."""

from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.movement import is_dense, view_if
from viewstack.frontends.numpy.lookups import assignable
from viewstack.frontends.numpy.operands import (
    as_operand,
    as_traced,
    broadcast,
    converted,
    recording_of,
    sample,
)
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import DType
from viewstack.views.arguments import items


@implements(np.full_like)
def full_like(
    a: Traced, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Traced:
    recording = recording_of(a, fill_value)
    dims = as_traced(recording, a).dims if shape is None else shape
    return full(recording, dims, fill_value, a.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Traced, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Traced:
    return full_like(a, np.zeros((), a.dtype if dtype is None else dtype), dtype, shape=shape)


implements(np.ones_like)(lambda a, dtype=None, order="K", subok=True, shape=None: full_like(a, 1, dtype, shape=shape))


@implements(np.full)
def full(recording: Recording, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Traced:
    value = as_operand(recording, fill_value)
    dtype = np.result_type(sample(value)) if dtype is None else dtype
    value = converted(value, dtype) if type(value) is Traced else np.full(np.shape(value), value, dtype)
    return broadcast(as_traced(recording, value), items(shape, "the shape")).copied()


@implements(np.zeros, np.empty)
def zeros(recording: Recording, shape: Any, dtype: Any = None, order: Any = "C") -> Traced:
    return full(recording, shape, np.zeros((), dtype), np.dtype(dtype))


implements(np.ones)(lambda recording, shape, dtype=None, order="C": full(recording, shape, 1, np.dtype(dtype)))


@implements(np.asarray, np.asanyarray)
def asarray(recording: Recording, a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Traced:
    array = as_traced(recording, a)
    if dtype is not None and array.dtype != dtype:
        if copy is False:
            raise ShapeError("a conversion needs a copy")
        # NumPy checks each number in a list, as it does one that is assigned.
        return converted(array, dtype) if array is a and not a.weak else _checked_items(recording, a, np.dtype(dtype))
    if copy or array is not a or array.is_scalar:
        return array.copied()
    if order in (None, "K", "A"):
        return array  # type: ignore[no-any-return]
    return view_if(array, array.layout, is_dense) if order == "C" else array.maybe_copied()


def _checked_items(recording: Recording, items: Any, dtype: DType) -> Traced:
    if type(items) in (list, tuple):
        return np.stack([_checked_items(recording, item, dtype) for item in items])  # type: ignore[return-value]
    item = as_operand(recording, items)
    return assignable(item, dtype) if type(item) is Traced else as_traced(recording, np.array(items, dtype))


@implements(np.array)
def array(
    recording: Recording, object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Traced:
    result = asarray(recording, object, dtype, order, copy=copy)
    return result[(*[None] * (ndmin - result.ndim), ...)] if ndmin > result.ndim else result


@implements(np.ascontiguousarray)
def ascontiguousarray(recording: Recording, a: Any, dtype: Any = None) -> Traced:
    return array(recording, a, dtype, copy=None, order="C", ndmin=1)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*(sample(own) if type(own) is Traced else own for own in arrays_and_dtypes))
