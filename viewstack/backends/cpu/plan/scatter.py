"""The plan for a node that accumulates: a gather's copies, run backwards as additions."""

from collections.abc import Iterator, Sequence
from typing import Any

from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.elementwise import body_of
from viewstack.backends.cpu.plan.movement import copying_tiles
from viewstack.backends.cpu.plan.packing import Packer, TargetWriter, move, packers_of
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Node
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import Nest
from viewstack.lowering.panel import find_panel
from viewstack.lowering.tiling import Box, Tiling


class Scatter:
    """Each tile is summed into its panel, where overlapping windows meet, and the panel is added to the target."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], threads: int) -> None:
        self._dtype, self._writer = node.dtype, TargetWriter(node, nest, layouts)
        self._values = body_of(node, packers_of(node, nest, layouts), nest)
        self._panel_room, self._packed = Scratch(), Place(Scratch())
        self._zero = Place(Literal(bytes(node.dtype.itemsize)))
        reads = self._values.access_map.distances
        self._whole = tiles = copying_tiles(nest.extents, nest.target, reads, node.dtype.itemsize, grow=False)
        lengths = dict(zip(tiles.loops, tiles.lengths, strict=True))
        apart = _apart(nest.target, nest.extents, layouts[-1])
        rest = [loop for loop in tiles.loops if loop not in apart]
        self._tasks, self._tiles = (Tiling(nest.extents, ks, [lengths[k] for k in ks]) for ks in (apart, rest))
        self._task_list = TaskList(self._task, self._tasks.count, threads)

    def run(self, values: list[Any]) -> None:
        self._task_list.run(values)

    def _task(self, number: int) -> Iterator[KernelCall]:
        for tile in self._tiles:
            yield from self._add(self._tasks[number] & tile)

    def _add(self, tile: Box) -> Iterator[KernelCall]:
        dtype = self._dtype
        if isinstance(self._values, Packer) and self._values.in_place:
            values, reads = self._values.place(tile), self._values.access_map.steps
        else:
            values, reads = self._packed, self._whole.dense_strides(tile, dtype.itemsize)
            yield from self._values.pack(tile, values, reads)
        panel = find_panel(self._writer.access_map, tile.extents, dtype.itemsize)
        room, first = Place(self._panel_room), Place(self._panel_room, panel.start)
        yield move(Mover(dtype, dtype), (panel.size // dtype.itemsize,), self._zero, (0,), room, (dtype.itemsize,))
        yield move(Mover(dtype, dtype, "sum"), tile.extents, values, reads, first, panel.strides)
        yield from self._writer.write(tile, first, panel.strides)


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
