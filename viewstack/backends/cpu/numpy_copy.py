"""A lone copy by NumPy: one that is done before LLVM would be loaded, or that converts what no kernel can."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from viewstack.backends.arrays import Input, array_of
from viewstack.errors import ShapeError
from viewstack.expr.core import index_variable
from viewstack.expr.grid import evaluate_on_grid, exact_dtype, grid_of
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph, Operand

_SMALL_BYTES, _CELLS_AT_ONCE = 2**14, 2**16


def is_small(graph: Graph) -> bool:
    return prod(graph.nodes[0].target.shape) * graph.nodes[0].dtype.itemsize < _SMALL_BYTES


class _Tile(NamedTuple):
    """The cells that a box reads, and for each padded layer from the innermost out, where its fill goes."""

    box: tuple[Any, ...]
    cells: tuple[Array, ...] | None
    paddings: list[tuple[Array, Array]]


class NumpyCopy:
    def __init__(self, graph: Graph, inputs: Sequence[Layout]) -> None:
        (node,) = graph.nodes
        self._operand, self._dtype, self._shape = node.operands[0], node.dtype, node.target.shape
        value = self._operand.value
        self._source = cast(Vector, self._operand.view.source) if value is None else inputs[value].shape
        self._is_flat = value is None or inputs[value].is_row_major
        self._variables = [index_variable(f"i{axis}", size) for axis, size in enumerate(self._shape)]
        by_label = dict(zip(node.target.labels, self._variables, strict=True))
        self._indices = [by_label[label].expr for label in self._operand.labels]
        self._kept = list(self._tiles()) if prod(self._shape) <= _CELLS_AT_ONCE else None

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[Array]) -> Sequence[Array]:
        (out,), value = outputs, self._operand.value
        if not out.flags.writeable:
            raise ShapeError("the array for the result is read-only")
        source = None if value is None else array_of(inputs[value])
        if out.shape != self._shape:
            out[...] = self(inputs, [np.empty(self._shape, out.dtype)])[0].reshape(out.shape)
            return outputs
        for box, cells, paddings in self._tiles() if self._kept is None else self._kept:
            if cells is not None:
                found = cells[0] if source is None else source.take(cells[0]) if self._is_flat else source[cells]
                if found.dtype != self._dtype or out.dtype != self._dtype:
                    with np.errstate(all="ignore"):
                        found = found.astype(self._dtype).astype(out.dtype, copy=False)
                out[box] = found
            for where, fill in paddings:
                np.copyto(out[box], fill, "unsafe", where)
        return outputs

    def _tiles(self) -> Iterator[_Tile]:
        if 0 in self._shape or not self._dtype.itemsize:
            return
        room, lengths = _CELLS_AT_ONCE, []
        for size in reversed(self._shape):
            lengths.append(min(size, room))
            room //= lengths[-1]
        cuts = (
            [range(size)[start : start + length] for start in range(0, size, length)]
            for size, length in zip(self._shape, reversed(lengths), strict=True)
        )
        yield from map(self._tile, product(*cuts))

    def _tile(self, box: Sequence[range]) -> _Tile:
        layers, paddings = self._operand.layers, []
        real, cells = self._evaluated(self._operand, self._source, self._is_flat, box)
        for count, layer in reversed(list(enumerate(layers, 1))):
            if layer.padded:
                inside = real
                if count < len(layers):
                    inside, _ = self._evaluated(_outermost(self._operand, count), layers[count].shape, True, box)
                fill = np.frombuffer(layer.fill or bytes(self._dtype.itemsize), self._dtype).reshape(())
                paddings.append((~inside, fill if self._operand.value is not None else np.array(-1)))
        # Padding reads the first cell, in place of whatever its index says.
        found = tuple(np.where(real, index, 0).astype(np.int64) for index in cells) if real.any() else None
        return _Tile((*(slice(span.start, span.stop) for span in box), ...), found, paddings)

    def _evaluated(self, operand: Operand, shape: Vector, flat: bool, box: Sequence[range]) -> tuple[Array, list[Any]]:
        from viewstack.lowering.stages.locating import locate

        coordinates, conditions, _ = locate(operand, self._indices, shape, flat)
        points = grid_of(self._variables, box, exact_dtype([*coordinates, *conditions]))
        return evaluate_on_grid(coordinates, conditions, points, tuple(map(len, box)))


def _outermost(operand: Operand, count: int) -> Operand:
    """So many of its layers."""
    return operand._replace(source=0 if count == 1 else _outermost(cast(Operand, operand.source), count - 1))
