"""A stage is a node whose reads are all strided, or a copy that follows one view."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from viewstack.expr.core import Dim, Symbol, terms_of
from viewstack.expr.facts import Facts
from viewstack.expr.walk import calls_in
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.elementwise.expressions import cost_of
from viewstack.graph.layout import Layout, Vector, row_major_strides
from viewstack.graph.nodes import Node, Operand
from viewstack.locks import cached_property
from viewstack.views.construct import whole
from viewstack.views.index.indexing import access, coordinates_of


class Value(NamedTuple):
    """`inner` is the axis that lies innermost, if that is not the last."""

    dtype: DType
    shape: Vector
    inner: int | None = None

    def layout(self, box: Vector | None = None) -> Layout:
        """With the strides of the whole, or of a box of this shape."""
        shape = self.shape if box is None else box
        order = sorted(range(len(shape)), key=lambda axis: axis == self.inner)
        steps = dict(zip(order, row_major_strides([shape[axis] for axis in order], self.dtype.itemsize), strict=True))
        return Layout(self.dtype, self.shape, tuple(steps[axis] for axis in range(len(shape))))

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Loops(NamedTuple):
    """The first `kept` loops are those of the result. `indices` has each label in terms of them."""

    variables: tuple[Symbol, ...]
    kept: int
    indices: dict[int, Dim]

    def of(self, operand: Operand) -> list[Dim]:
        return [self.indices[label] for label in operand.labels]


class Reference(NamedTuple):
    """The cell of a value that each step of the loops reads or writes.

    One that is `flat` has a single coordinate: the offset in bytes, or with no value the offset that is read.
    """

    value: int | None
    coordinates: tuple[Dim, ...]
    flat: bool = False
    padded: bool = False

    @property
    def is_affine(self) -> bool:
        return not self.padded and not calls_in(self.coordinates)


def locate(operand: Operand, indices: Sequence[Dim], shape: Vector) -> Reference:
    """Along each axis of the operand's value, which has this shape. Padding has no coordinates that matter."""
    facts, padded = Facts(), False
    for source, view, _, _, boundary, _ in operand.layers:
        own = source.shape if isinstance(source, Operand) else shape
        around = boundary.around(own) if boundary else own
        if view != whole(around):
            read = access(view.levels, indices, facts, joined=False)
            indices, padded = coordinates_of(read, around, facts), padded or bool(read.conditions)
        if boundary is not None:
            indices = [boundary.cell(index, k, own[k], facts) for k, index in enumerate(indices)]
    return Reference(operand.value, tuple(indices), False, padded)


def matrix_of(reference: Reference, variables: Sequence[Symbol]) -> Array:
    """An affine reference has a row for each coordinate: its step along each loop, and then its first value."""
    keys = [*((variable,) for variable in variables), ()]
    rows = [[terms.get(key, 0) for key in keys] for terms in map(terms_of, reference.coordinates)]
    return np.array(rows, np.int64).reshape(len(rows), len(keys))


class Stage:
    """The node gives the dtypes that the reads are converted to, and what is computed."""

    def __init__(self, node: Node, loops: Loops, reads: Sequence[Reference], write: Reference) -> None:
        self.node, self.loops, self.kept, self.reads, self.write = node, loops, loops.kept, reads, write
        self.extents = tuple(cast(int, variable.maximum) + 1 for variable in loops.variables)
        self.follows = not all(read.is_affine for read in reads)

    @cached_property
    def matrices(self) -> list[Array]:
        """Those of the reads, unless the stage follows a view, and then that of the write."""
        return [
            matrix_of(reference, self.loops.variables)
            for reference in (*(() if self.follows else self.reads), self.write)
        ]

    def strides(self, layouts: Sequence[Layout | None]) -> Array:
        """Each of the `matrices` as one row, in bytes from the lowest of an array that has the layout."""
        rows = []
        for reference, matrix, layout in zip(
            (*self.reads, self.write)[-len(layouts) :], self.matrices, layouts, strict=True
        ):
            rows.append(matrix[0] if reference.flat or layout is None else np.array(layout.strides, np.int64) @ matrix)
            if layout is not None and not reference.flat:
                rows[-1][-1] -= layout.reach()[0]
        return np.array(rows)

    @cached_property
    def costs(self) -> tuple[int, int, int]:
        """The vector instructions of the body and of the epilogue, and the bytes in the widest cell of the body."""
        node = self.node
        if node.only_moves:
            return 2, 0, node.dtype.itemsize
        body, widest = cost_of(node.body, node.operand_types, node.dtype)
        epilogue = cost_of(node.epilogue, node.extra_types, node.dtype)[0] + len(node.extras) + 1
        return body + len(node.operands) + 1, epilogue * bool(node.reduction), max(widest, node.dtype.itemsize)
