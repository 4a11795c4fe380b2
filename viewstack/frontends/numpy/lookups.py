"""Reading or writing a table at traced indices, which are checked at run time, and other checks by that means."""

from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced, converted
from viewstack.graph.dtypes import DType, kind_of
from viewstack.graph.nodes import Failure, Node, Operand
from viewstack.views.construct import whole
from viewstack.views.view import View, stack_of


def take(table: Traced, index: Traced, axis: int, failure: Failure = "index") -> Traced:
    """As NumPy's `take`, but a negative index is refused."""
    index_labels = tuple(range(table.ndim, table.ndim + index.ndim))
    labels = (*range(axis), *index_labels, *range(axis + 1, table.ndim))
    target = Operand(None, whole((*table.dims[:axis], *index.dims, *table.dims[axis + 1 :])), labels)
    operands = table.cells.operand(), converted(index, "int64").cells.operand("int64")._replace(labels=index_labels)
    node = Node(target, table.dtype, operands, reduction="lookup", failure=failure)
    return Traced(table.recording, table.recording.write(table.dtype, node))


def put(table: Traced, region: View, index: Traced, values: Traced, axis: int) -> Traced:
    """The table, with values at an index of one axis. That counts along an axis of a `region`, a view of the table."""
    cells = converted(index, "int64").cells, converted(values, table.dtype).cells
    return Traced(table.recording, table.recording.update(table.cells, stack_of(region), *cells, axis))


def checked(integers: Traced, fails: Traced, failure: Failure) -> Traced:
    """The same integers, whose program raises if any cell of `fails` is true."""
    only_zero = as_traced(integers.recording, np.zeros(1, integers.dtype))
    return integers + take(only_zero, fails.any(), 0, failure)  # type: ignore[no-any-return]


def assignable(value: Traced, dtype: DType) -> Traced:
    """As the dtype of the array that it is assigned to. NumPy raises for a scalar that a signed integer cannot hold."""
    result = converted(value, dtype)
    if dtype.kind != "i" or not value.is_scalar or value.exact is not None or np.can_cast(value.dtype, dtype):
        return result
    number: Any = np.trunc(converted(value, "float64")) if kind_of(value.dtype) == "f" else value
    bound = 2 ** (8 * dtype.itemsize - 1)
    return checked(result, ~((number >= -bound) & (number < bound)), "assignment")
