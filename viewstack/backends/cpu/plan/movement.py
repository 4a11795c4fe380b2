"""The plans for `gather` and `offsets`."""

from collections.abc import Sequence
from math import prod

import numpy as np

from viewstack.backends.cpu.plan.packing import Packer
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Memory
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.runtime.threads import run_tasks
from viewstack.graph.job import Array, Input, Job
from viewstack.graph.layout import Layout, Vector, dot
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
    def __init__(self, job: Job, nest: Nest, source: Layout, result: Layout, threads: int) -> None:
        generated = prod(job.shape) * job.dtype.itemsize >= _SMALLEST_GENERATED
        self._packer = Packer(nest.access_maps[0], Argument(0, source), job.dtype, job.operands[0].fill, generated)
        self._result, self._writes = Argument(1, result), nest.strides(job.labels, result.strides)
        self._tiles = copying_tiles(nest.extents, nest.access_maps[0], self._writes, job.dtype.itemsize)
        self._task_list = TaskList(self._task, self._tiles.count, threads)

    def run(self, inputs: Sequence[Input], arrays: list[Array]) -> None:
        self._task_list.run(arrays)

    def _task(self, number: int) -> list[KernelCall]:
        tile = self._tiles[number]
        return self._packer.pack(tile, self._result.first.moved(dot(tile.origin, self._writes)), self._writes)


class Offsets:
    def __init__(self, job: Job, nest: Nest, result: Layout, threads: int) -> None:
        self._access_map, self._threads = nest.access_maps[0], threads
        self._result, self._writes = Argument(0, result), nest.strides(job.labels, result.strides)
        self._tiles = Tiling.runs(nest.extents, range(len(nest.extents)), _TILE_BYTES // 8)

    def run(self, inputs: Sequence[Input], arrays: list[Array]) -> None:
        (out,) = arrays
        memory = Memory.spanning(out).bytes

        def task(number: int) -> None:
            tile = self._tiles[number]
            first = self._result.first.offset + dot(tile.origin, self._writes)
            np.ndarray(tile.extents, out.dtype, memory, first, self._writes)[...] = find_offsets(self._access_map, tile)

        run_tasks(lambda: task, self._tiles.count, min(self._threads, self._tiles.count))


def copying_tiles(extents: Vector, access_map: AccessMap, strides: Vector, itemsize: int, grow: bool = True) -> Tiling:
    """Tiles that take long runs of memory from both the source and the array with these strides.

    With `grow`, a large job has larger tiles, so that its plan stays small.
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
