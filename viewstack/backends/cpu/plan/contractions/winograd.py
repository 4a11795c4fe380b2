"""The plan for a 3x3 convolution by Winograd's algorithm.

The image is seen as overlapping windows, each of which gives a square of 2x2 or 4x4 results. A task transforms some
windows, contracts them with the transformed weights in a batch of one product per cell of a window, and transforms
the products back.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import inf, prod
from typing import Any

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.plan.contractions.multiplying import Loops, Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.contractions.winograd_weights import Weights
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.elementwise import Elementwise
from viewstack.backends.cpu.plan.packing import TargetWriter, move, packers_of
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise.expressions import TOTAL, split_bias
from viewstack.graph.layout import Layout, Vector, offset_table, reach, row_major_strides
from viewstack.graph.nodes import Node
from viewstack.lowering.nest import Nest
from viewstack.lowering.panel import spread_out
from viewstack.lowering.tiling import Box, Tiling, ceil_div, round_up
from viewstack.lowering.toom_cook import transforms

# The bytes of a cell's channels or filters that are transformed at once.
_CHUNK_BYTES = 256

# The loops. A window is at ROW and COLUMN, and the last four go over its cells and over its results.
BATCH, GROUP, ROW, COLUMN, CHANNEL, FILTER, CELL_ROW, CELL_COLUMN, RESULT_ROW, RESULT_COLUMN = LOOPS = range(10)


class NotFiniteError(Exception):
    """A result is not finite, or so large that the direct algorithm's might not be."""


class Winograd:
    """A task takes a tile of windows through a run of the panels of filters."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], weights: Weights, threads: int) -> None:
        self._dtype, self._extents, self._weights, self._target = node.dtype, nest.extents, weights, targets.host()
        self._image, _, *extras = packers_of(node, nest, layouts)
        bias, epilogue = split_bias(node.epilogue)
        if bias is not None and node.extras[bias].labels != (GROUP, FILTER):
            bias, epilogue = None, node.epilogue
        self._bias = [] if bias is None else [extras[bias]]
        self._epilogue = None if epilogue == TOTAL else Elementwise(epilogue, extras, nest, node.dtype)
        self._writer, self._checked = TargetWriter(node, nest, layouts), node.algorithm == "auto"
        # Near the result's own limit, rounding decides what overflows. A direct sum may pass a far larger value.
        narrow = np.finfo(np.float16).max / 2 if layouts[-1].dtype.name == "float16" else inf
        self._limit = min(float(np.finfo(node.dtype).max) * 2.0**-32, float(narrow))
        self._prepacked = Argument(len(layouts), weights.layout)
        self._zero = Place(Literal(bytes(self._target.vector_bytes)))
        self._cells, self._transformed, self._products, self._spare = (Place(Scratch()) for _ in range(4))
        panels, self._nr = weights.layout.shape[3], weights.layout.shape[5]
        most = min(sizes_of(self._target).windows, prod(nest.extents[loop] for loop in (BATCH, ROW, COLUMN)))
        self._tiles = Tiling.runs(nest.extents, (GROUP, BATCH, ROW, COLUMN), most)
        # Threads share out the filters only where they cannot share out the windows, which they then transform twice.
        shared = self._tiles.count % threads == 0 or self._tiles.count > 4 * threads
        self._run = ceil_div(panels, 1 if shared else threads)
        self._runs = ceil_div(panels, self._run)
        # Each task leaves the largest magnitudes of its results here.
        self._largest = Layout.row_major(node.dtype, (self._tiles.count * self._runs, self._lanes))
        self._largest_room = Argument(len(layouts) + 1, self._largest)
        self._task_list = TaskList(self._task, self._tiles.count * self._runs, threads)
        self.tables = self._task_list.tables

    def run(self, values: list[Any]) -> None:
        largest = np.zeros(self._largest.shape, self._dtype)
        self._task_list.run([*values, self._weights.of(values[1]), largest])
        if self._checked and not largest.max() < self._limit:
            raise NotFiniteError

    def _task(self, number: int) -> Iterator[KernelCall]:
        tile, first = self._tiles[number // self._runs], number % self._runs * self._run * self._nr
        channels, size, span = self._extents[CHANNEL], self._dtype.itemsize, self._extents[CELL_ROW]
        filters, chunk = min(self._run * self._nr, self._extents[FILTER] - first), _CHUNK_BYTES // size
        # The strides from one window to the next, and from one cell of them all to the next.
        a_window, c_window = (spread_out(round_up(n, self._nr) * size) for n in (channels, filters))
        a_cell, c_cell = (spread_out(tile.size * stride) for stride in (a_window, c_window))
        for start in range(0, channels, chunk):
            part = tile & self._box(
                {CHANNEL: (start, min(chunk, channels - start)), CELL_ROW: (0, span), CELL_COLUMN: (0, span)}
            )
            strides, squares = (
                self._image_strides(part, CHANNEL, CELL_ROW, CELL_COLUMN),
                self._squares(tile, a_window, a_cell),
            )
            yield from self._image.pack(part, self._cells, strides)
            kernel = self._transform(
                False, part, CHANNEL, (*strides[:CHANNEL], strides[CELL_ROW], strides[CELL_COLUMN]), squares
            )
            yield KernelCall(kernel, (self._cells, self._transformed.moved(start * size)))
        yield from self._multiply(tile, first, filters, (a_cell, a_window), (c_cell, c_window))
        for start in range(0, filters, chunk):
            side, own = self._extents[RESULT_ROW], (first + start, min(chunk, filters - start))
            part = tile & self._box({FILTER: own, RESULT_ROW: (0, side), RESULT_COLUMN: (0, side)})
            strides, squares = (
                self._image_strides(part, FILTER, RESULT_ROW, RESULT_COLUMN),
                self._squares(tile, c_window, c_cell),
            )
            yield from self._pack_bias(tile.origin[GROUP], own, chunk)
            kernel = self._transform(
                True, part, FILTER, squares, (*strides[:CHANNEL], strides[RESULT_ROW], strides[RESULT_COLUMN])
            )
            largest = Place(self._largest_room, number * self._largest.strides[0])
            yield KernelCall(kernel, (self._products.moved(start * size), self._cells, self._spare, largest))
            yield from self._epilogue.pack(part, self._cells, strides) if self._epilogue else ()
            yield from self._writer.write(part, self._cells, strides)

    def _multiply(self, tile: Box, first: int, filters: int, a: Vector, c: Vector) -> Iterator[KernelCall]:
        """One product for each cell of a window and each panel. A last panel may have fewer vectors."""
        group, _, cell, panel, row, _ = self._weights.layout.strides
        size, (whole, rest), variant = (
            self._dtype.itemsize,
            divmod(filters, self._nr),
            Variant("sum", self._dtype, "cell"),
        )
        strides = Strides((a[0], 0, a[1], size), (cell, panel, 0, row), (0,) * 4, (c[0], row, c[1], 0))
        for start, panels, width in ((0, whole, self._nr), (whole, 1, rest)):
            if panels and width:
                extents = self._extents[CELL_ROW] ** 2, panels, tile.size, self._extents[CHANNEL]
                vectors = ceil_div(width, self._lanes)
                kernel = bind_micro_kernel(variant, Loops((0, 1), (2,), (3,)), extents, strides, vectors, True, panel)
                b = Place(self._prepacked, tile.origin[GROUP] * group + (first // self._nr + start) * panel)
                yield KernelCall(kernel, (self._transformed, b, self._zero, self._products.moved(start * row)))

    def _pack_bias(self, group: int, filters: tuple[int, int], chunk: int) -> Iterator[KernelCall]:
        size = self._dtype.itemsize
        if not self._bias or filters[1] % self._lanes:
            yield move(Mover(self._dtype, self._dtype), (chunk,), self._zero, (0,), self._spare, (size,))
        for bias in self._bias:
            strides = tuple(size * (loop == FILTER) for loop in range(len(self._extents)))
            yield from bias.pack(self._box({GROUP: (group, 1), FILTER: filters}), self._spare, strides)

    def _box(self, spans: dict[int, tuple[int, int]]) -> Box:
        return Box(*zip(*(spans.get(loop, (0, 1)) for loop in range(len(self._extents))), strict=True))

    def _image_strides(self, part: Box, lanes: int, down: int, across: int) -> Vector:
        """Of some windows as the pixels of an image, with the loop `lanes` innermost."""
        side, extents, size = self._extents[RESULT_ROW], part.extents, self._dtype.itemsize
        pixel = round_up(extents[lanes], self._lanes) * size
        row = spread_out(pixel * (side * (extents[COLUMN] - 1) + extents[across]))
        image = row * (side * (extents[ROW] - 1) + extents[down])
        strides = {BATCH: image, ROW: side * row, COLUMN: side * pixel, lanes: size, down: row, across: pixel}
        return tuple(strides.get(loop, 0) for loop in range(len(extents)))

    def _squares(self, tile: Box, window: int, cell: int) -> Vector:
        """The strides of transformed windows: of a tile's four loops, and then down and across a window."""
        return *row_major_strides(tile.extents[:CHANNEL], window), cell * self._extents[CELL_ROW], cell

    def _transform(self, last: bool, part: Box, lanes: int, reads: Vector, writes: Vector) -> BoundKernel:
        windows, vectors = part.extents[:CHANNEL], ceil_div(part.extents[lanes], self._lanes)
        return _bind_transform(
            self._target, self._dtype, self._extents[RESULT_ROW], last, windows, vectors, reads, writes
        )

    @property
    def _lanes(self) -> int:
        return self._target.vector_bytes // self._dtype.itemsize


@lru_cache(maxsize=64)
def _bind_transform(
    target: Target, dtype: DType, side: int, last: bool, windows: Vector, vectors: int, reads: Vector, writes: Vector
) -> BoundKernel:
    from viewstack.backends.cpu.codegen.transform_kernel import transform_kernel

    matrix, width = transforms(side).result if last else transforms(side).image, vectors * target.vector_bytes
    reaches = [reach((*windows, n, n), own, width) for n, own in zip(matrix.shape[::-1], (reads, writes), strict=True)]
    table, code = offset_table(windows, [reads, writes]), tuple(map(tuple, matrix.tolist()))
    words = len(table), vectors, *reads[-2:], *writes[-2:]
    more = [(0, width), (0, target.vector_bytes)] * last
    return BoundKernel(kernel_address(transform_kernel, code, dtype, last), reaches + more, words, table)
