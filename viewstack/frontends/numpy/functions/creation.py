"""NumPy's functions that make an array of one value."""

from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced, implements
from viewstack.frontends.numpy.operands import (
    as_operand,
    as_traced,
    broadcast,
    converted,
    sample,
)
from viewstack.graph.dtypes import DType
from viewstack.views.arguments import items


@implements(np.full_like)
def full_like(
    a: Traced, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Traced:
    dtype, value = a.dtype if dtype is None else dtype, as_operand(a.recording, fill_value)
    value = converted(value, dtype) if type(value) is Traced else np.full(np.shape(value), value, dtype)
    return broadcast(as_traced(a.recording, value), a.dims if shape is None else items(shape, "the shape")).copied()


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Traced, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Traced:
    return full_like(a, np.zeros((), a.dtype if dtype is None else dtype), dtype, shape=shape)


implements(np.ones_like)(lambda a, dtype=None, order="K", subok=True, shape=None: full_like(a, 1, dtype, shape=shape))
implements(np.zeros, np.empty)(
    lambda like, shape, dtype=None, order="C": zeros_like(like, np.dtype(dtype), shape=shape)
)
implements(np.ones)(lambda like, shape, dtype=None, order="C": full_like(like, 1, np.dtype(dtype), shape=shape))


@implements(np.full)
def full(like: Traced, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Traced:
    own = np.result_type(sample(as_operand(like.recording, fill_value))) if dtype is None else dtype
    return full_like(like, fill_value, own, shape=shape)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*(sample(own) if type(own) is Traced else own for own in arrays_and_dtypes))
