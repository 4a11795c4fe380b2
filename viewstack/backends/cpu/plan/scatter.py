"""The plan for `scatter`: a gather's copies, run backwards as additions."""

from collections.abc import Iterator, Sequence

from viewstack.backends.arrays import new_array
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.movement import copying_tiles
from viewstack.backends.cpu.plan.packing import move
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.graph.checks import scatter_dtype
from viewstack.graph.job import Array, Input, Job
from viewstack.graph.layout import Layout, Vector, dot, row_major_strides
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import Nest
from viewstack.lowering.panel import find_panel
from viewstack.lowering.tiling import Box, Tiling
from viewstack.lowering.transfer import Stride, find_transfer


def sums_layout(job: Job, result: Layout) -> Layout:
    """The array that is added into: the result itself if it has the working dtype, and else a new one."""
    dtype = scatter_dtype(job)
    return result if result.dtype == dtype else Layout(dtype, job.shape, row_major_strides(job.shape, dtype.itemsize))


class Scatter:
    """Each tile is summed into its panel, where overlapping windows meet, and the panel is added to the result."""

    def __init__(self, job: Job, nest: Nest, values: Layout, sums: Layout, threads: int) -> None:
        self._access_map, self._dtype = nest.access_maps[0], sums.dtype
        self._values, self._reads = Argument(0, values), nest.strides(job.operands[0].labels, values.strides)
        self._sums = Argument(1, sums)
        self._panel_room, self._converted = Scratch(), Scratch()
        self._zero = Place(Literal(bytes(sums.dtype.itemsize)))
        tiles = copying_tiles(nest.extents, self._access_map, self._reads, sums.dtype.itemsize, grow=False)
        lengths = dict(zip(tiles.loops, tiles.lengths, strict=True))
        apart = _apart(self._access_map, nest.extents, sums)
        rest = [loop for loop in tiles.loops if loop not in apart]
        self._tasks, self._tiles = (Tiling(nest.extents, ks, [lengths[k] for k in ks]) for ks in (apart, rest))
        self._task_list = TaskList(self._task, self._tasks.count, threads)

    def run(self, inputs: Sequence[Input], arrays: list[Array]) -> None:
        values, out = arrays
        sums = out if out.dtype == self._dtype else new_array(out.shape, self._dtype)
        sums[...] = 0
        self._task_list.run([values, sums])
        if sums is not out:
            out[...] = sums

    def _task(self, number: int) -> Iterator[KernelCall]:
        for tile in self._tiles:
            yield from self._add(self._tasks[number] & tile)

    def _add(self, tile: Box) -> Iterator[KernelCall]:
        dtype, adder = self._dtype, Mover(self._dtype, self._dtype, "add")
        values, reads = self._values.first.moved(dot(tile.origin, self._reads)), self._reads
        if self._values.dtype != dtype:
            dense = row_major_strides(tile.extents, dtype.itemsize)
            yield move(Mover(self._values.dtype, dtype), tile.extents, values, reads, Place(self._converted), dense)
            values, reads = Place(self._converted), dense
        panel = find_panel(self._access_map, tile.extents, dtype.itemsize)
        room, first = Place(self._panel_room), Place(self._panel_room, panel.start)
        yield move(Mover(dtype, dtype), (panel.size // dtype.itemsize,), self._zero, (0,), room, (dtype.itemsize,))
        yield move(adder, tile.extents, values, reads, first, panel.strides)
        for piece in find_transfer(self._access_map, tile, panel.strides).real:
            axes = tuple(Stride(extent, target, source) for extent, source, target in piece.axes)
            kernel = adder.bind(axes, None if piece.listed is None else piece.listed[:, ::-1])
            yield KernelCall(kernel, (first.moved(piece.target), Place(self._sums, piece.source)))


def _apart(access_map: AccessMap, extents: Vector, sums: Layout) -> list[int]:
    """Loops whose steps never add to the same cell, so that threads can share them out."""
    if any(coupling.divides for coupling in access_map.couplings):
        return []
    spans = [distance * (extent - 1) for distance, extent in zip(access_map.distances, extents, strict=True)]
    apart: list[int] = []
    for loop in sorted(range(len(extents)), key=lambda k: -access_map.distances[k]):
        others = sum(span for k, span in enumerate(spans) if k != loop and k not in apart)
        if access_map.distances[loop] < others + sums.dtype.itemsize:
            break
        apart.append(loop)
    return apart
