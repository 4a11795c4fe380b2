"""The plans for nodes that neither reduce nor accumulate."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from viewstack.backends.cpu.plan.elementwise import body_of
from viewstack.backends.cpu.plan.packing import TargetWriter, packers_of
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Memory, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.runtime.threads import run_tasks
from viewstack.graph.layout import Layout, Vector, dot
from viewstack.graph.nodes import Node
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import Tiling
from viewstack.lowering.transfer import find_offsets

_TILE_BYTES = 2**19
# Coupled loops are evaluated at every cell that they reach in a tile.
_COUPLED_CELLS = 2**17
# Under this many bytes, NumPy is done before a kernel is loaded.
_SMALLEST_GENERATED = 2**14


class Gather:
    """A plain copy goes straight to a strided target. Anything else goes through a tile of scratch."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], threads: int) -> None:
        generated = prod(nest.extents) * node.dtype.itemsize >= _SMALLEST_GENERATED
        self._body = body_of(node, packers_of(node, nest, layouts, generated), nest)
        self._writer, self._itemsize = TargetWriter(node, nest, layouts), node.dtype.itemsize
        direct = node.only_moves and node.dtype == layouts[-1].dtype and not nest.target.couplings
        self._room = None if direct else Place(Scratch())
        cell_bytes = self._itemsize * (1 if direct else 1 + len(node.operands))
        self._tiles = copying_tiles(nest.extents, self._body.access_map, nest.target.distances, cell_bytes, direct)
        self._task_list = TaskList(self._task, self._tiles.count, threads)

    def run(self, values: list[Any]) -> None:
        self._task_list.run(values)

    def _task(self, number: int) -> list[KernelCall]:
        tile = self._tiles[number]
        if self._room is None:
            return self._body.pack(tile, self._writer.place(tile), self._writer.access_map.steps)
        dense = self._tiles.dense_strides(tile, self._itemsize)
        return self._body.pack(tile, self._room, dense) + self._writer.write(tile, self._room, dense)


class Offsets:
    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout], threads: int) -> None:
        (self._access_map,), self._target, self._threads = nest.reads[0], nest.target, threads
        self._tiles = Tiling.runs(nest.extents, range(len(nest.extents)), _TILE_BYTES // 8)

    def run(self, values: list[Any]) -> None:
        (out,) = values
        memory = Memory.spanning(out).bytes

        def task(number: int) -> None:
            tile = self._tiles[number]
            first, steps = self._target.constant + dot(tile.origin, self._target.steps), self._target.steps
            np.ndarray(tile.extents, out.dtype, memory, first, steps)[...] = find_offsets(self._access_map, tile)

        run_tasks(lambda: task, self._tiles.count, min(self._threads, self._tiles.count))


def copying_tiles(extents: Vector, access_map: AccessMap, strides: Vector, itemsize: int, grow: bool = True) -> Tiling:
    """Tiles that take long runs of memory from both the source and the array with these strides.

    With `grow`, a large node has larger tiles, so that its plan stays small.
    """
    loops = range(len(extents))
    moving = [loop for loop in loops if access_map.distances[loop]]
    orders = [sorted(loops, key=lambda k: abs(strides[k])), sorted(moving, key=access_map.distances.__getitem__)]
    lengths = [1] * len(extents)

    def run(order: list[int]) -> tuple[int, int | None]:
        """The cells that the tile has in a row, and the loop that would add more."""
        cut = next((at for at, loop in enumerate(order) if lengths[loop] < extents[loop]), len(order))
        return prod(lengths[loop] for loop in order[: cut + 1]), next(iter(order[cut:]), None)

    cells = max(_TILE_BYTES // itemsize, prod(extents) // 512 * grow)
    while 2 * prod(lengths) <= cells and (growing := [(n, k) for n, k in map(run, orders) if k is not None]):
        loop = min(growing)[1]
        if loop in access_map.coupled and 2 * prod(lengths[k] for k in access_map.coupled) > _COUPLED_CELLS:
            break
        lengths[loop] = min(2 * lengths[loop], extents[loop])
    order = orders[0][::-1]
    return Tiling(extents, order, [lengths[loop] for loop in order])
