"""The plan for a reduction that reads each cell once. It goes through its source in order, and in place if it can."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import Any, cast

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.elementwise import Elementwise, body_of
from viewstack.backends.cpu.plan.packing import TargetWriter, move, packers_of, strided_tile
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Memory, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.variants import Combine
from viewstack.graph.dtypes import SHORT_SUM, long_sum_dtype, neutral
from viewstack.graph.elementwise.expressions import TOTAL
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Node
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import Box, Tiling, ceil_div

# With fewer tiles of results than this, the depth is shared out too. That does not depend on the threads.
_FEWEST_TASKS, _MOST_TILES = 32, 256
_MOST_CELLS = 2**21


class Fold:
    """A task combines tiles into a row of totals. If several tasks share a row, a last one combines theirs."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], threads: int) -> None:
        self._op, summed = cast(Combine, node.reduction), nest.loops(node.reduced)
        self._body = body_of(node, packers_of(node, nest, layouts), nest)
        long = self._op == "sum" and prod(nest.extents[loop] for loop in summed) > SHORT_SUM
        self._working, node = node.dtype, node.computed_in(long_sum_dtype(node.dtype) if long else node.dtype)
        self._dtype, extras = node.dtype, packers_of(node, nest, layouts)[len(node.operands) :]
        self._epilogue = None if node.epilogue == TOTAL else Elementwise(node.epilogue, extras, nest, node.dtype)
        self._writer, self._room, self._totals = TargetWriter(node, nest, layouts), Place(Scratch()), Place(Scratch())
        self._neutral = Place(Literal(np.array(neutral(self._op, node.dtype), node.dtype).tobytes()))
        cells = max(sizes_of(targets.host()).fold_cells, prod(nest.extents) // _MOST_TILES * self._body.in_place)
        self._plan(nest, summed, cells, len(layouts), threads)
        # Pieces cut only the results, so a depth with more calls than a table holds takes larger tiles.
        while self.tables and self._depth.count > _FEWEST_TASKS and cells < _MOST_CELLS:
            cells = min(cells * max(ceil(2 * self.tables / self._kept.count), 2), _MOST_CELLS)
            self._plan(nest, summed, cells, len(layouts), threads)

    def _plan(self, nest: Nest, summed: Sequence[int], cells: int, arrays: int, threads: int) -> None:
        self._tiles = _tiles(nest.extents, self._body.access_map.distances, summed, cells)
        self._kept, self._depth = self._tiles.apart(summed)
        self._each = ceil_div(self._depth.count, ceil_div(_FEWEST_TASKS, self._kept.count))
        self._parts = ceil_div(self._depth.count, self._each)
        self._row_bytes = self._kept.largest.size * self._dtype.itemsize
        size = self._kept.count * self._parts * self._row_bytes
        self._partials = Argument(arrays, Layout(np.dtype(np.uint8), (size,), (1,)))
        self._first = TaskList(self._task, self._kept.count * self._parts, threads)
        self._last = TaskList(self._combine, self._kept.count, 1) if self._parts > 1 else None
        self.tables = self._first.tables

    def run(self, values: list[Any]) -> None:
        if self._last is not None:
            values.append(Memory.empty(self._partials.size).bytes)
        self._first.run(values)
        if self._last is not None:
            self._last.run(values)

    def _task(self, number: int) -> Iterator[KernelCall]:
        kept, first = self._kept[number // self._parts], number % self._parts * self._each
        totals = self._totals if self._parts == 1 else Place(self._partials, number * self._row_bytes)
        yield self._cleared(kept, totals)
        for level in range(first, min(first + self._each, self._depth.count)):
            tile = kept & self._depth[level]
            dense = self._tiles.dense_strides(tile, self._working.itemsize)
            calls, place, reads, stored = strided_tile(self._body, tile, self._room, dense, self._working, self._dtype)
            yield from calls
            yield move(Mover(stored, self._dtype, self._op), tile.extents, place, reads, totals, self._strides(kept))
        if self._parts == 1:
            yield from self._finish(kept)

    def _combine(self, number: int) -> Iterator[KernelCall]:
        kept, size, mover = self._kept[number], self._dtype.itemsize, Mover(self._dtype, self._dtype, self._op)
        partials = Place(self._partials, number * self._parts * self._row_bytes)
        yield self._cleared(kept, self._totals)
        yield move(mover, (self._parts, kept.size), partials, (self._row_bytes, size), self._totals, (0, size))
        yield from self._finish(kept)

    def _cleared(self, kept: Box, totals: Place) -> KernelCall:
        return move(Mover(self._dtype, self._dtype), (kept.size,), self._neutral, (0,), totals, (self._dtype.itemsize,))

    def _finish(self, kept: Box) -> Iterator[KernelCall]:
        if self._epilogue is not None:
            yield from self._epilogue.pack(kept, self._totals, self._strides(kept))
        yield from self._writer.write(kept, self._totals, self._strides(kept))

    def _strides(self, kept: Box) -> Vector:
        return self._kept.dense_strides(kept, self._dtype.itemsize)


def _tiles(extents: Vector, distances: Vector, summed: Sequence[int], cells: int) -> Tiling:
    """Long runs of the source. Loops that do not move in it come last."""
    order, lengths = sorted(range(len(extents)), key=lambda k: (not distances[k], distances[k])), []
    totals = sizes_of(targets.host()).fold_totals
    for loop in order:
        most = max(min(cells, cells if loop in summed else totals), 1)
        lengths.append(length := min(extents[loop], most))
        cells, totals = cells // length, totals if loop in summed else totals // length
    return Tiling(extents, order[::-1], lengths[::-1])
