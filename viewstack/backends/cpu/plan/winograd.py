"""The plan for a 3x3 convolution by Winograd's algorithm.

The image is seen as overlapping windows, each of which gives a square of 2x2 or 4x4 results. A task transforms some
windows, contracts them with the transformed weights in a batch of one product per cell of a window, and transforms
the products back. All three stages are calls of the one micro-kernel.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, cast

import numpy as np

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.multiplying import Loops, Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.packing import Packer, move
from viewstack.backends.cpu.plan.winograd_weights import Compiler, Weights
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.variants import Variant, register_tiles
from viewstack.graph.elementwise import PLUS_BIAS, PRODUCT, TOTAL
from viewstack.graph.layout import Layout, Vector, dot, row_major_strides
from viewstack.graph.nodes import Node
from viewstack.lowering.nest import read_axes
from viewstack.lowering.panel import spread_out
from viewstack.lowering.tiling import Box, Tiling, ceil_div
from viewstack.lowering.toom_cook import TAPS, transforms
from viewstack.lowering.transfer import Stride
from viewstack.views.stack import Axis, Level, Stack
from viewstack.views.view import View, stack_of

# With fewer channels or filters in a group, the transforms cost more than they save.
_FEWEST_CHANNELS = 16
# "auto" needs this many pixels to pay for transforming the weights, or if they are kept, for reading more of them.
_FEWEST_PIXELS = {False: 400, True: 16}
_TRANSFORMED_BYTES = 600 * 1024
_MOST_WINDOWS = 32


def plan_winograd(
    node: Node,
    layouts: Sequence[Layout],
    constant: Sequence[bool],
    threads: int,
    compile: Compiler,
    direct: Callable[[], Any],
) -> "Winograd | None":
    """The plan, or None unless the node is a 3x3 convolution with stride 1, and perhaps a bias, that would gain.

    `direct` gives the plan of the direct algorithm, to which "auto" falls back if a result is not finite.
    """
    parts = node.reduction, node.body, len(node.operands), len(node.extras), node.epilogue
    if parts not in (("sum", PRODUCT, 2, 0, TOTAL), ("sum", PRODUCT, 2, 1, PLUS_BIAS)) or node.dtype.kind != "f":
        return None
    patches, weights = node.operands
    if weights.shape[3:] != (TAPS, TAPS) or min(weights.shape[1:3]) < _FEWEST_CHANNELS:
        return None
    group, filters, channel, *taps = weights.labels
    places = [label for label in patches.labels if label not in weights.labels]
    kept = [*places[:1], group, filters, *places[1:]]
    if len(places) != 3 or sorted(patches.labels) != sorted({*places, group, channel, *taps}):
        return None
    if sorted(node.target.labels) != sorted(kept) or any(bias.labels != (group, filters) for bias in node.extras):
        return None
    *below, windows = patches.view.levels
    axes, (written,) = dict(zip(patches.labels, windows.axes, strict=True)), read_axes(node.target, layouts[-1])
    lines = [_swept(axes[place], axes[tap]) for place, tap in zip(places[1:], taps, strict=True)]
    if lines[0] is None or lines[1] is None or written.couplings:
        return None
    pixels = prod(node.sizes[label] for label in places)
    if node.algorithm == "auto" and pixels < _FEWEST_PIXELS[constant[1]]:
        return None
    top = Level((axes[places[0]], axes[group], axes[channel], lines[0], lines[1]), windows.offset)
    order = list(map(node.target.labels.index, kept))
    writes = Layout(layouts[-1].dtype, *(tuple(row[k] for k in order) for row in (node.target.shape, written.steps)))
    first = Place(Argument(len(layouts) - 1, layouts[-1]), written.constant)
    plan = Winograd(node, patches.view._replace(levels=(*below, top)), layouts, first, writes, threads, compile)
    plan.direct = direct
    return plan


def _swept(places: Axis, taps: Axis) -> Axis | None:
    """The axis of the padded image that these two sweep, if each moves one cell at a time."""
    if places.padded or places.size == 1:
        return None if places.padded else taps
    return None if taps.padded or places.stride != taps.stride else Axis(places.size + TAPS - 1, taps.stride)


class Winograd:
    """`image` is the padded image and `result` its result, both as `(batch, group, channel, row, column)`."""

    direct: Callable[[], Any]

    def __init__(
        self,
        node: Node,
        image: Stack,
        layouts: Sequence[Layout],
        first: Place,
        result: Layout,
        threads: int,
        compile: Compiler,
    ) -> None:
        self._dtype = dtype = node.dtype
        batch, _, self._filters, *sizes = result.shape
        self._channels = cast(int, image.shape[2])
        self._vector_bytes = targets.host().vector_bytes
        self._nr_bytes = register_tiles(targets.host(), tall=True)[1][0] * self._vector_bytes
        self._nr = self._nr_bytes // dtype.itemsize
        self._panels = ceil_div(self._filters, self._nr)
        self._side = side = _choose_side(batch, sizes, self._channels * self._filters * dtype.itemsize)
        self._span = span = side + TAPS - 1
        widths = [(0, 0)] * 3 + [(0, -size % side) for size in sizes]
        windows = stack_of(View(image).pad(widths).window(span, axis=(3, 4), step=side))
        self._image, *self._bias = (
            Packer(operand, read_axes(operand, layouts[k]), Argument(k, layouts[k]), dtype)
            for k, operand in zip((0, 2), (node.operands[0]._replace(view=windows), *node.extras), strict=False)
        )
        self._weights = Weights(node.operands[1], layouts[1].dtype, dtype, side, self._nr, threads, compile)
        self._first, self._writes = first, result
        self._prepacked = Argument(len(layouts), self._weights.layout)
        self._matrices = [Place(Literal(matrix.astype(dtype).tobytes())) for matrix in transforms(side)]
        self._zero = Place(Literal(bytes(self._vector_bytes)))
        self._cells, self._half, self._transformed, self._products, self._spare = (Place(Scratch()) for _ in range(5))
        most = max(min(_TRANSFORMED_BYTES // (span * span * self._channels * dtype.itemsize), _MOST_WINDOWS), 16)
        self._tiles = Tiling.runs(
            cast(Vector, windows.shape), (1, 0, 3, 4), min(most, batch * prod(cast(Vector, windows.shape[3:5])))
        )
        # Threads share out the filters only where they cannot share out the windows, which they then transform twice.
        shared = self._tiles.count % threads == 0 or self._tiles.count > 4 * threads
        self._run = ceil_div(self._panels, 1 if shared else threads)
        # With "auto", each panel of each tile leaves the sum of its results here, which is finite only if they all are.
        sums = Layout.row_major(dtype, (self._tiles.count, self._panels, self._nr))
        self._sums, self._checks = Argument(len(layouts) + 1, sums), sums if node.algorithm == "auto" else None
        self._task_list = TaskList(self._task, self._tiles.count * ceil_div(self._panels, self._run), threads)

    def run(self, values: list[Any]) -> None:
        if self._checks is None:
            return self._task_list.run([*values, self._weights.of(values[1])])
        sums = np.zeros(self._checks.shape, self._dtype)
        self._task_list.run([*values, self._weights.of(values[1]), sums])
        if not np.isfinite(sums).all():
            with compiling():
                plan = self.direct()
            plan.run(values)

    def _task(self, number: int) -> Iterator[KernelCall]:
        number, part = divmod(number, ceil_div(self._panels, self._run))
        tile = self._tiles[number]
        counts = tile.extents[0], *tile.extents[3:5]
        # The strides of the transformed windows, by their row and column and then by window.
        window = spread_out(ceil_div(self._channels, self._nr) * self._nr_bytes)
        cell = spread_out(prod(counts) * window)
        for first in range(0, self._channels, self._nr):
            target = self._transformed.moved(first * self._dtype.itemsize)
            yield from self._transform_image(
                tile, first, target, (cell * self._span, cell, *row_major_strides(counts, window))
            )
        for panel in range(self._panels)[part * self._run :][: self._run]:
            filters = min(self._nr, self._filters - panel * self._nr)
            product = spread_out(prod(counts) * self._nr_bytes)
            b_cell = self._weights.layout.strides[3]
            strides = Strides(
                (cell, window, self._dtype.itemsize),
                (b_cell, 0, self._nr_bytes),
                (0, 0, 0),
                (product, self._nr_bytes, 0),
            )
            extents = self._span**2, prod(counts), self._channels
            kernel = bind_micro_kernel(
                self._variant, Loops((0,), (1,), (2,)), extents, strides, self._vectors(filters), True, b_cell
            )
            weights = Place(self._prepacked, dot((tile.origin[1], panel), self._weights.layout.strides))
            yield KernelCall(kernel, (self._transformed, weights, self._zero, self._products))
            reads = product * self._span, product, *row_major_strides(counts, self._nr_bytes)
            yield from self._transform_back(tile, panel * self._nr, filters, reads)
            if self._checks is not None:
                cells, variant = prod(counts) * self._side**2, Variant("sum", self._dtype, None, tall=False)
                steps, sums = (
                    Strides((0,), (self._nr_bytes,), (0,), (0,)),
                    Place(self._sums, dot((number, panel), self._checks.strides)),
                )
                kernel = bind_micro_kernel(variant, Loops((), (), (0,)), (cells,), steps, self._vectors(filters), True)
                yield KernelCall(kernel, (self._zero, self._cells, self._zero, sums))

    def _transform_image(self, tile: Box, first: int, target: Place, writes: Vector) -> Iterator[KernelCall]:
        """One panel of channels: packed with the channels innermost, transformed down the columns, then along rows."""
        side, span, size = self._side, self._span, self._dtype.itemsize
        images, _, _, down, across, _, _ = tile.extents
        channels = min(self._nr, self._channels - first)
        width, vectors = side * across + TAPS - 1, self._vectors(channels)
        column, row = self._nr_bytes, spread_out(width * self._nr_bytes)
        image = row * (side * down + TAPS - 1)
        box = tile & Box((0, 0, first, 0, 0, 0, 0), (1, 1, channels, 1, 1, span, span))
        yield from self._image.pack(box, self._cells, (image, 0, size, side * row, side * column, row, column))
        half = row_major_strides((images, down, span), row)
        outer = [Stride(images, image, half[0]), Stride(down, side * row, half[1]), Stride(width, column, column)]
        yield self._apply(0, outer, row, row, vectors, self._cells, self._half)
        outer = list(
            map(Stride, (images, down, span, across), (*half, side * column), (*writes[2:4], writes[0], writes[4]))
        )
        yield self._apply(0, outer, column, writes[1], vectors, self._half, target)

    def _transform_back(self, tile: Box, first: int, filters: int, reads: Vector) -> Iterator[KernelCall]:
        """One panel of products: transformed down the columns, then along the rows, and copied to the result."""
        side, span, size, vectors = self._side, self._span, self._dtype.itemsize, self._vectors(filters)
        (batch, group, _, top, left, _, _), (images, _, _, down, across, _, _) = tile
        start = None
        for bias in self._bias:
            if filters < self._nr:  # The unused lanes must be finite too.
                yield move(Mover(self._dtype, self._dtype), (self._nr,), self._zero, (0,), self._spare, (size,))
            yield from bias.pack(Box((group, first), (1, filters)), start := self._spare, (0, size))
        counts, column = (images, down, across), self._nr_bytes
        half = row_major_strides((*counts, side, span), column)
        outer = list(map(Stride, (*counts, span), (*reads[2:], reads[1]), (*half[:3], column)))
        yield self._apply(2, outer, reads[0], half[3], vectors, self._products, self._half)
        image, row, _ = row_major_strides((images, down * side, across * side), column)
        outer = list(map(Stride, (*counts, side), half[:4], (image, side * row, side * column, row)))
        yield self._apply(2, outer, column, column, vectors, self._half, self._cells, start)
        origin = batch, group, first, top * side, left * side
        wanted = images, 1, filters, down * side, across * side
        extents = tuple(min(n, whole - at) for n, whole, at in zip(wanted, self._writes.shape, origin, strict=True))
        target = self._first.moved(dot(origin, self._writes.strides))
        mover = Mover(self._dtype, self._writes.dtype)
        yield move(mover, extents, self._cells, (image, 0, size, row, column), target, self._writes.strides)

    def _apply(
        self,
        matrix: int,
        outer: Sequence[Stride],
        read: int,
        write: int,
        vectors: int,
        source: Place,
        target: Place,
        start: Place | None = None,
    ) -> KernelCall:
        """Multiply one axis, of strides `read` and `write`, by one of the transforms."""
        rows, depth = transforms(self._side)[matrix].shape
        counts, reads, writes = zip(*outer, strict=True)
        none, size = (0,) * len(outer), self._dtype.itemsize
        strides = Strides((*none, depth * size, size), (*reads, 0, read), (*none, 0, 0), (*writes, write, 0))
        loops = Loops(tuple(range(len(outer))), (len(outer),), (len(outer) + 1,))
        kernel = bind_micro_kernel(self._variant, loops, (*counts, rows, depth), strides, vectors, start is None)
        return KernelCall(kernel, (self._matrices[matrix], source, start or self._zero, target))

    @property
    def _variant(self) -> Variant:
        return Variant("sum", self._dtype, "cell")

    def _vectors(self, cells: int) -> int:
        return ceil_div(cells * self._dtype.itemsize, self._vector_bytes)


def _choose_side(batch: int, sizes: Sequence[int], weight_bytes: int) -> int:
    """Larger squares need fewer products, and more transformed weights, which few windows cannot pay for."""

    def cost(side: int) -> int:
        cells = (side + TAPS - 1) ** 2
        to_fetch = 16 if cells * weight_bytes > 2**24 else 8
        return cells * max(batch * prod(ceil_div(size, side) for size in sizes), to_fetch)

    return min((2, 4), key=cost)
