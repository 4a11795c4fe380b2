"""Choosing the layouts of intermediates. A value is row-major, so any other layout is a permuted view of one.

Convolutions give their channels last, and what follows is computed in the order in which its operand lies in memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from viewstack.expr.core import product
from viewstack.expr.walk import typical
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.reductions import Axes, total_of
from viewstack.frontends.numpy.operands import as_operand, as_traced, compute
from viewstack.frontends.numpy.recording import Recording
from viewstack.graph.dtypes import BOOL, Array, DType, kind_of, named
from viewstack.graph.elementwise.terms import Cell
from viewstack.views.analysis.layout import order_of_strides


def permuted(array: Traced, order: Sequence[int]) -> Traced:
    return array.copied(array.layout.permute(tuple(order)))


def restored(array: Traced, order: Sequence[int]) -> Traced:
    """The inverse of `permuted`."""
    return permuted(array, np.argsort(order).tolist())


def reshaped(array: Traced, shape: Sequence[Any]) -> Traced:
    return array.copied(array.layout.reshape(tuple(shape)))


def memory_order(*arrays: Traced) -> list[int]:
    """That of the first array with the most cells in memory. All have one rank."""
    tops = (array.cells.view.levels[-1].axes for array in arrays)
    axes = max(tops, key=lambda own: typical(product(axis.size for axis in own if axis.stride != 0)))
    return order_of_strides([axis.size for axis in axes], [axis.stride for axis in axes])


def as_constant(recording: Recording, array: Array) -> Traced:
    order = order_of_strides(array.shape, array.strides)
    return restored(as_traced(recording, array.transpose(order)), order)


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on this one is done in."""
    return (
        named("uint8")
        if dtype == BOOL
        else named("float32")
        if kind_of(dtype) == "f" and dtype.itemsize == 2
        else dtype
    )


def wrapped(operand: Any, dtype: DType) -> Any:
    """PyTorch takes a Python integer modulo the range of an integer dtype, where NumPy would refuse it."""
    return np.array(operand).astype(dtype).item() if type(operand) is int and dtype.kind in "iu" else operand


def elementwise(
    recording: Recording, function: Callable[..., Cell], operands: Sequence[Any], dtypes: DType | Sequence[DType]
) -> Traced:
    """As `compute`, in the layout of the largest operand."""
    each = [dtypes] * len(operands) if isinstance(dtypes, np.dtype) else dtypes
    operands = [as_operand(recording, wrapped(value, dtype)) for value, dtype in zip(operands, each, strict=True)]
    rank = max((own.ndim for own in operands if type(own) is Traced), default=0)
    arrays = {
        k: own.copied(own.layout[(None,) * (rank - own.ndim)]) for k, own in enumerate(operands) if type(own) is Traced
    }
    order = memory_order(*arrays.values()) if arrays else []
    operands = [permuted(arrays[k], order) if k in arrays else own for k, own in enumerate(operands)]
    return restored(compute(recording, function, operands, each), order)


def reduced(op: str, array: Traced, axes: Sequence[int]) -> Traced:
    """With a size of 1 along `axes`, in the dtype that it is computed in."""
    order = memory_order(array)
    chosen = Axes(own := permuted(array, order), tuple(map(order.index, axes)), True)
    return restored(chosen.spread(total_of(op, own, chosen)), order)
