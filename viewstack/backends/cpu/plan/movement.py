"""The plans for nodes that do not reduce."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.elementwise import body_of
from viewstack.backends.cpu.plan.packing import TargetWriter, packers_of, strided_tile
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Memory, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.runtime.threads import run_tasks
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.graph.layout import Layout, Vector, dot
from viewstack.graph.nodes import Node
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.lines import find_lines
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import Tiling
from viewstack.lowering.transfer import find_offsets

# Coupled loops are evaluated at every cell that they reach in a tile.
_COUPLED_CELLS = 2**17
# Under this many bytes, NumPy is done before a kernel is loaded.
_SMALLEST_GENERATED = 2**14
_OFFSETS_AT_ONCE = 2**16


class Movement:
    """A plain copy goes straight to a strided target, or from a strided source. Others go through scratch."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], threads: int) -> None:
        generated = prod(nest.extents) * node.dtype.itemsize >= _SMALLEST_GENERATED or not node.only_moves
        self._body = body = body_of(node, packers_of(node, nest, layouts, generated), nest)
        self._writer, self._dtype, self._room = TargetWriter(node, nest, layouts), node.dtype, Place(Scratch())
        self._direct = node.only_moves and node.dtype == layouts[-1].dtype and not nest.target.couplings
        # Cells that an in-place source shares between windows would be added only once through coupled loops.
        shared = any(len(line.members) > 1 for line in find_lines(body.access_map.slopes, nest.extents, abutting=0))
        still = not all(map(body.access_map.uses, range(len(nest.extents))))
        self._always_packs = node.accumulates and bool(nest.target.couplings) and (shared or still)
        in_scratch = not self._direct and (self._always_packs or not body.in_place)
        cell_bytes = node.dtype.itemsize * (1 + len(node.operands) * in_scratch)
        self._tiles = copying_tiles(nest.extents, body.access_map, nest.target, cell_bytes, not in_scratch)
        # Tiles that may add to one cell belong to one task.
        apart = _apart(nest.target, nest.extents, layouts[-1]) if node.accumulates else self._tiles.loops
        self._tasks, self._within = self._tiles.apart(set(self._tiles.loops) - set(apart))
        self._task_list = TaskList(self._task, self._tasks.count, threads)
        self.tables = self._task_list.tables

    def run(self, values: list[Any]) -> None:
        self._task_list.run(values)

    def _task(self, number: int) -> Iterator[KernelCall]:
        body, writer = self._body, self._writer
        for tile in (self._tasks[number] & part for part in self._within):
            dense = self._tiles.dense_strides(tile, self._dtype.itemsize)
            if self._direct:
                yield from body.pack(tile, writer.place(tile), writer.access_map.steps)
            elif self._always_packs:
                yield from body.pack(tile, self._room, dense) + writer.write(tile, self._room, dense)
            else:
                calls, place, reads, stored = strided_tile(
                    body, tile, self._room, dense, self._dtype, writer.target.dtype
                )
                yield from calls + writer.write(tile, place, reads, stored)


class Offsets:
    def __init__(self, nest: Nest, threads: int) -> None:
        (self._access_map,), self._target, self._threads = nest.reads[0], nest.target, threads
        self._tiles = Tiling.runs(nest.extents, range(len(nest.extents)), _OFFSETS_AT_ONCE)

    def run(self, values: list[Any]) -> None:
        (out,) = values
        memory = Memory.spanning(out).bytes

        def task(number: int) -> None:
            tile = self._tiles[number]
            first, steps = self._target.constant + dot(tile.origin, self._target.steps), self._target.steps
            np.ndarray(tile.extents, out.dtype, memory, first, steps)[...] = find_offsets(self._access_map, tile)

        run_tasks(lambda: task, self._tiles.count, min(self._threads, self._tiles.count))


def copying_tiles(extents: Vector, read: AccessMap, written: AccessMap, itemsize: int, grow: bool) -> Tiling:
    """Tiles that take long runs of memory on both sides. With `grow`, a large node has larger ones, and not more."""
    loops, coupled = range(len(extents)), read.coupled | written.coupled
    orders = [
        sorted((k for k in loops if side.distances[k]), key=side.distances.__getitem__) for side in (written, read)
    ]
    orders[0] = list(dict.fromkeys([*orders[0], *orders[1], *loops]))
    lengths = [1] * len(extents)

    def run(order: list[int]) -> tuple[int, int | None]:
        """The cells that the tile has in a row, and the loop that would add more."""
        cut = next((at for at, loop in enumerate(order) if lengths[loop] < extents[loop]), len(order))
        return prod(lengths[loop] for loop in order[: cut + 1]), next(iter(order[cut:]), None)

    cells = max(sizes_of(targets.host()).copied // itemsize, prod(extents) // 512 * grow)
    while 2 * prod(lengths) <= cells and (growing := [(n, k) for n, k in map(run, orders) if k is not None]):
        loop = min(growing)[1]
        if loop in coupled and 2 * prod(lengths[k] for k in coupled) > _COUPLED_CELLS:
            break
        lengths[loop] = min(2 * lengths[loop], extents[loop])
    order = orders[0][::-1]
    return Tiling(extents, order, [lengths[loop] for loop in order])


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
