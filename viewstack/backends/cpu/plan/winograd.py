"""The plan for a 3x3 convolution by Winograd's algorithm.

The image is seen as overlapping windows, each of which gives a square of 2x2 or 4x4 results. A task transforms some
windows, contracts them with the transformed weights in a batch of one product per cell of a window, and transforms
the products back.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, cast

import numpy as np

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.multiplying import Loops, Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.packing import TargetWriter, move, packers_of
from viewstack.backends.cpu.plan.pieces import Plan, bounded
from viewstack.backends.cpu.plan.winograd_weights import Compiler, Weights
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise import PLUS_BIAS, PRODUCT, TOTAL
from viewstack.graph.layout import Layout, Vector, offset_table, reach, row_major_strides
from viewstack.graph.nodes import Node
from viewstack.lowering.nest import Nest
from viewstack.lowering.panel import spread_out
from viewstack.lowering.tiling import Box, Tiling, ceil_div, round_up
from viewstack.lowering.toom_cook import TAPS, transforms
from viewstack.views.stack import Axis, Level
from viewstack.views.view import View, stack_of

# With fewer channels or filters in a group, the transforms cost more than they save.
_FEWEST_CHANNELS = 16
# "auto" needs this many pixels to pay for transforming the weights, or if they are kept, for reading more of them.
_FEWEST_PIXELS = {False: 400, True: 16}
# The bytes of a cell's channels or filters that are transformed at once.
_CHUNK_BYTES = 256

# The loops. A window is at ROW and COLUMN, has its cells at I and J, and its results at P and Q.
_BATCH, _GROUP, _ROW, _COLUMN, _CHANNEL, _FILTER, _I, _J, _P, _Q = _LOOPS = range(10)


class _NotFiniteError(Exception):
    """Winograd's algorithm would have spread an infinity or a NaN."""


def plan_winograd(
    node: Node,
    layouts: Sequence[Layout],
    constant: Sequence[bool],
    threads: int,
    compile: Compiler,
    direct: Callable[[], Plan],
) -> Plan | None:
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
    axes = dict(zip(patches.labels, windows.axes, strict=True))
    lines = [_swept(axes[place], axes[tap]) for place, tap in zip(places[1:], taps, strict=True)]
    if lines[0] is None or lines[1] is None or node.accumulates:
        return None
    pixels = prod(node.sizes[label] for label in places)
    if node.algorithm == "auto" and pixels < _FEWEST_PIXELS[constant[1]]:
        return None
    top = Level((axes[places[0]], axes[group], axes[channel], lines[0], lines[1]), windows.offset)
    result = View(node.target.view).permute(list(map(node.target.labels.index, kept)))
    batch, _, _, *sizes = cast(Vector, result.shape)
    side = _choose_side(batch, sizes, prod(weights.shape[1:3]) * node.dtype.itemsize)
    widths = [(0, 0)] * 3 + [(0, -size % side) for size in sizes]
    read, written = (
        stack_of(view.pad(widths).window(span, axis=(3, 4), step=side))
        for view, span in ((View(patches.view._replace(levels=(*below, top))), side + TAPS - 1), (result, side))
    )
    # The weights keep their place among the reads, but only their transform is used.
    by_windows = node._replace(
        target=node.target._replace(view=written, labels=(_BATCH, _GROUP, _FILTER, _ROW, _COLUMN, _P, _Q)),
        operands=(
            patches._replace(view=read, labels=(_BATCH, _GROUP, _CHANNEL, _ROW, _COLUMN, _I, _J)),
            weights._replace(labels=(_GROUP, _FILTER, _CHANNEL, len(_LOOPS), len(_LOOPS) + 1)),
        ),
        extras=tuple(bias._replace(labels=(_GROUP, _FILTER)) for bias in node.extras),
    )
    nr = sizes_of(target := targets.host()).widths[0] * target.vector_bytes // node.dtype.itemsize
    transformed = Weights(weights, layouts[1].dtype, node.dtype, side, nr, threads, compile)
    planner = partial(Winograd, by_windows, weights=transformed, threads=threads)
    plan = bounded(planner, Nest(by_windows, layouts, as_labelled=True), layouts, (_BATCH, _ROW, _COLUMN))
    return _OrDirect(plan, direct)


def _swept(places: Axis, taps: Axis) -> Axis | None:
    """The axis of the padded image that these two sweep, if each moves one cell at a time."""
    if places.padded or places.size == 1:
        return None if places.padded else taps
    return None if taps.padded or places.stride != taps.stride else Axis(places.size + TAPS - 1, taps.stride)


class _OrDirect:
    def __init__(self, plan: Plan, direct: Callable[[], Plan]) -> None:
        self._plan, self._direct = plan, direct

    def run(self, values: list[Any]) -> None:
        try:
            self._plan.run(values)
        except _NotFiniteError:
            with compiling():
                plan = self._direct()
            plan.run(values)


class Winograd:
    """A task takes a tile of windows through a run of the panels of filters."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], weights: Weights, threads: int) -> None:
        self._dtype, self._extents, self._weights, self._target = node.dtype, nest.extents, weights, targets.host()
        self._image, _, *self._bias = packers_of(node, nest, layouts)
        self._writer, self._checked = TargetWriter(node, nest, layouts), node.algorithm == "auto"
        self._prepacked = Argument(len(layouts), weights.layout)
        self._zero = Place(Literal(bytes(self._target.vector_bytes)))
        self._cells, self._transformed, self._products, self._spare = (Place(Scratch()) for _ in range(4))
        panels, self._nr = weights.layout.shape[3], weights.layout.shape[5]
        most = min(sizes_of(self._target).windows, prod(nest.extents[loop] for loop in (_BATCH, _ROW, _COLUMN)))
        self._tiles = Tiling.runs(nest.extents, (_GROUP, _BATCH, _ROW, _COLUMN), most)
        # Threads share out the filters only where they cannot share out the windows, which they then transform twice.
        shared = self._tiles.count % threads == 0 or self._tiles.count > 4 * threads
        self._run = ceil_div(panels, 1 if shared else threads)
        self._runs = ceil_div(panels, self._run)
        # Each task leaves the sum of its results here.
        self._sums = Layout.row_major(node.dtype, (self._tiles.count * self._runs, self._lanes))
        self._sums_room = Argument(len(layouts) + 1, self._sums)
        self._task_list = TaskList(self._task, self._tiles.count * self._runs, threads)
        self.tables = self._task_list.tables

    def run(self, values: list[Any]) -> None:
        sums = np.zeros(self._sums.shape, self._dtype)
        self._task_list.run([*values, self._weights.of(values[1]), sums])
        if self._checked and not np.isfinite(sums).all():
            raise _NotFiniteError

    def _task(self, number: int) -> Iterator[KernelCall]:
        tile, first = self._tiles[number // self._runs], number % self._runs * self._run * self._nr
        channels, size, span = self._extents[_CHANNEL], self._dtype.itemsize, self._extents[_I]
        filters, chunk = min(self._run * self._nr, self._extents[_FILTER] - first), _CHUNK_BYTES // size
        # The strides from one window to the next, and from one cell of them all to the next.
        a_window, c_window = (spread_out(round_up(n, self._nr) * size) for n in (channels, filters))
        a_cell, c_cell = (spread_out(tile.size * stride) for stride in (a_window, c_window))
        for start in range(0, channels, chunk):
            part = tile & self._box({_CHANNEL: (start, min(chunk, channels - start)), _I: (0, span), _J: (0, span)})
            strides, squares = self._image_strides(part, _CHANNEL, _I, _J), self._squares(tile, a_window, a_cell)
            yield from self._image.pack(part, self._cells, strides)
            kernel = self._transform(False, part, _CHANNEL, (*strides[:_CHANNEL], strides[_I], strides[_J]), squares)
            yield KernelCall(kernel, (self._cells, self._transformed.moved(start * size)))
        yield from self._multiply(tile, first, filters, (a_cell, a_window), (c_cell, c_window))
        for start in range(0, filters, chunk):
            side, own = self._extents[_P], (first + start, min(chunk, filters - start))
            part = tile & self._box({_FILTER: own, _P: (0, side), _Q: (0, side)})
            strides, squares = self._image_strides(part, _FILTER, _P, _Q), self._squares(tile, c_window, c_cell)
            yield from self._pack_bias(tile.origin[_GROUP], own, chunk)
            kernel = self._transform(True, part, _FILTER, squares, (*strides[:_CHANNEL], strides[_P], strides[_Q]))
            sums = Place(self._sums_room, number * self._sums.strides[0])
            yield KernelCall(kernel, (self._products.moved(start * size), self._cells, self._spare, sums))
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
                extents = self._extents[_I] ** 2, panels, tile.size, self._extents[_CHANNEL]
                vectors = ceil_div(width, self._lanes)
                kernel = bind_micro_kernel(variant, Loops((0, 1), (2,), (3,)), extents, strides, vectors, True, panel)
                b = Place(self._prepacked, tile.origin[_GROUP] * group + (first // self._nr + start) * panel)
                yield KernelCall(kernel, (self._transformed, b, self._zero, self._products.moved(start * row)))

    def _pack_bias(self, group: int, filters: tuple[int, int], chunk: int) -> Iterator[KernelCall]:
        size = self._dtype.itemsize
        if not self._bias or filters[1] % self._lanes:
            yield move(Mover(self._dtype, self._dtype), (chunk,), self._zero, (0,), self._spare, (size,))
        for bias in self._bias:
            strides = tuple(size * (loop == _FILTER) for loop in range(len(self._extents)))
            yield from bias.pack(self._box({_GROUP: (group, 1), _FILTER: filters}), self._spare, strides)

    def _box(self, spans: dict[int, tuple[int, int]]) -> Box:
        return Box(*zip(*(spans.get(loop, (0, 1)) for loop in range(len(self._extents))), strict=True))

    def _image_strides(self, part: Box, lanes: int, down: int, across: int) -> Vector:
        """Of some windows as the pixels of an image, with the loop `lanes` innermost."""
        side, extents, size = self._extents[_P], part.extents, self._dtype.itemsize
        pixel = round_up(extents[lanes], self._lanes) * size
        row = spread_out(pixel * (side * (extents[_COLUMN] - 1) + extents[across]))
        image = row * (side * (extents[_ROW] - 1) + extents[down])
        strides = {_BATCH: image, _ROW: side * row, _COLUMN: side * pixel, lanes: size, down: row, across: pixel}
        return tuple(strides.get(loop, 0) for loop in range(len(extents)))

    def _squares(self, tile: Box, window: int, cell: int) -> Vector:
        """The strides of transformed windows: of a tile's four loops, and then down and across a window."""
        return *row_major_strides(tile.extents[:_CHANNEL], window), cell * self._extents[_I], cell

    def _transform(self, last: bool, part: Box, lanes: int, reads: Vector, writes: Vector) -> BoundKernel:
        windows, vectors = part.extents[:_CHANNEL], ceil_div(part.extents[lanes], self._lanes)
        return _bind_transform(self._target, self._dtype, self._extents[_P], last, windows, vectors, reads, writes)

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


def _choose_side(batch: int, sizes: Sequence[int], weight_bytes: int) -> int:
    """Larger squares need fewer products, and more transformed weights, which few windows cannot pay for."""

    def cost(side: int) -> int:
        cells = (side + TAPS - 1) ** 2
        to_fetch = 16 if cells * weight_bytes > 2**24 else 8
        return cells * max(batch * prod(ceil_div(size, side) for size in sizes), to_fetch)

    return min((2, 4), key=cost)
