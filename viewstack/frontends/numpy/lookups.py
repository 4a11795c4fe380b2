"""Reading or writing a table at traced indices, which are checked at run time, and other checks by that means."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewstack.expr.core import Dim, product
from viewstack.expr.walk import typical
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced, compute, converted
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.sizes import size_of
from viewstack.frontends.numpy.steps import Step, needed_steps
from viewstack.graph.checks import OUTSIDE_AN_AXIS
from viewstack.graph.dtypes import CELL_TYPES, DType, kind_of, named
from viewstack.graph.elementwise.terms import Cell, where
from viewstack.graph.nodes import Failure, Node, Operand
from viewstack.views.construct import whole
from viewstack.views.stack import Shape
from viewstack.views.view import View, stack_of

_INT64, _UINT64 = named("int64"), named("uint64")


def take(table: Traced, index: Traced, axis: int, failure: Failure = "index") -> Traced:
    """As NumPy's `take`, but a negative index is refused."""
    index_labels = tuple(range(table.ndim, table.ndim + index.ndim))
    labels = (*range(axis), *index_labels, *range(axis + 1, table.ndim))
    target = Operand(None, whole((*table.dims[:axis], *index.dims, *table.dims[axis + 1 :])), labels)
    operands = table.cells.operand(), converted(index, "int64").cells.operand("int64")._replace(labels=index_labels)
    node = Node(target, table.dtype, operands, reduction="lookup", failure=failure)
    return Traced(table.recording, table.recording.write(table.dtype, node))


def positions(recording: Recording, shape: Shape) -> Traced:
    """The number of each cell, in row-major order."""
    if all(isinstance(size, int) for size in shape) and np.prod(shape) <= 2**16:  # type: ignore[arg-type]
        return as_traced(recording, np.arange(np.prod(shape), dtype=_INT64).reshape(shape))  # type: ignore[arg-type]
    return Traced(recording, recording.copy(Operand(None, whole(shape), read_as="int64"), _INT64))


def flat_index(indices: Sequence[Traced], sizes: Sequence[Dim], wraps: bool) -> Traced:
    """From an index for each of some axes. If it `wraps`, a negative one counts from the end."""

    def flat(*cells: Cell) -> Cell:
        total, inside = None, None
        for given, index, size in zip(indices, cells[::2], cells[1::2], strict=True):
            place = where(index < 0, index + size, index) if wraps and given.dtype.kind != "u" else index
            total = place if total is None else total * size + place
            fits = place.to(_UINT64) < size.to(_UINT64)
            inside = fits if inside is None else inside & fits
        assert total is not None
        assert inside is not None
        return where(inside, total, cells[0] if len(indices) == 1 else OUTSIDE_AN_AXIS)

    recording = indices[0].recording
    if len(indices) == 1 and not (wraps and indices[0].dtype.kind != "u"):
        return indices[0]
    operands = [each for index, size in zip(indices, sizes, strict=True) for each in (index, size_of(recording, size))]
    return compute(recording, flat, operands, [_INT64] * len(operands))


def put(table: Traced, region: View, index: Traced, values: Traced, axis: int) -> Traced:
    """The table, with values at an index of one axis. That counts along an axis of a `region`, a view of the table."""
    cells = converted(index, "int64").cells, converted(values, table.dtype).cells
    return Traced(table.recording, table.recording.update(table.cells, stack_of(region), *cells, axis))


def checked(array: Traced, fails: Traced, failure: Failure) -> Traced:
    """The same cells, whose program raises if any cell of `fails` is true."""
    only_one = as_traced(array.recording, np.ones(1, array.dtype))
    return array * take(only_one, fails.any(), 0, failure)  # type: ignore[no-any-return]


def assignable(value: Traced, dtype: DType) -> Traced:
    """As the dtype of the array that it is assigned to. NumPy raises for a scalar that a signed integer cannot hold."""
    result = converted(value, dtype)
    if dtype.kind != "i" or not value.is_scalar or value.exact is not None or np.can_cast(value.dtype, dtype):
        return result
    number: Any = np.trunc(converted(value, "float64")) if kind_of(value.dtype) == "f" else value
    bound = 2 ** (8 * dtype.itemsize - 1)
    return checked(result, ~((number >= -bound) & (number < bound)), "assignment")


def with_unread_checks(recording: Recording, results: list[Cells]) -> list[Cells]:
    """NumPy raises for an index even if nothing needs what it names. So the smallest result waits for those checks."""
    needed = needed_steps(recording.steps, [cells.value for cells in results])
    checks = {_check_of(step): None for step in recording.steps.values() if step.form.can_fail}
    unread = checks.keys() - {_check_of(step) for step in needed.values() if step.form.can_fail}
    carriers = [k for k, cells in enumerate(results) if cells.dtype.name in CELL_TYPES and 0 not in cells.view.shape]
    outside: dict[Failure, Any] = {}
    for index, size, failure in (check for check in checks if check in unread):
        if index.value not in recording.constants or not isinstance(size, int):
            cells: Any = Traced(recording, index)
            outside[failure] = outside.get(failure, False) | ((cells < 0) | (cells >= size_of(recording, size))).any()
    if not (outside and carriers):
        return results
    position = min(carriers, key=lambda k: typical(product(results[k].view.shape)))
    result: Any = Traced(recording, results[position])
    for failure, fails in outside.items():
        passed = take(as_traced(recording, np.ones(1, bool)), np.where(fails, OUTSIDE_AN_AXIS, 0), 0, failure)  # type: ignore[arg-type]
        result = converted(np.where(passed, result, result), result.dtype)
    return [*results[:position], result.cells, *results[position + 1 :]]


def _check_of(step: Step) -> tuple[Cells, Dim, Failure]:
    """The index of a lookup or an update, and the size of its table."""
    node = step.form.nodes[-1]
    table, moved = (node.operands[0], node.target) if node.reduction == "lookup" else (node.target, node.operands[0])
    (label,) = set(table.labels) - set(moved.labels)
    return Cells(step.sources[-1], node.operands[1].view, _INT64), node.sizes[label], node.failure
