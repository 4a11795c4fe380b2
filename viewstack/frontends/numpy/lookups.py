"""Reading a table at traced indices, which are checked when the program runs, and other checks by the same means."""

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced, converted
from viewstack.graph.nodes import Failure, Node, Operand
from viewstack.views.construct import whole


def take(table: Traced, index: Traced, axis: int, failure: Failure = "index") -> Traced:
    """As NumPy's `take`, but a negative index is refused."""
    index_labels = tuple(range(table.ndim, table.ndim + index.ndim))
    labels = (*range(axis), *index_labels, *range(axis + 1, table.ndim))
    target = Operand(None, whole((*table.dims[:axis], *index.dims, *table.dims[axis + 1 :])), labels)
    operands = table.cells.operand(), converted(index, "int64").cells.operand("int64")._replace(labels=index_labels)
    node = Node(target, table.dtype, operands, reduction="lookup", failure=failure)
    return Traced(table.recording, table.recording.write(table.dtype, node))


def checked(integers: Traced, fails: Traced, failure: Failure) -> Traced:
    """The same integers, whose program raises if any cell of `fails` is true."""
    only_zero = as_traced(integers.recording, np.zeros(1, integers.dtype))
    return integers + take(only_zero, fails.any(), 0, failure)  # type: ignore[no-any-return]
