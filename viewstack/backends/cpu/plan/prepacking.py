"""The tiles of a constant operand, packed once and kept with it."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from math import prod
from typing import TypeVar

import numpy as np

from viewstack.backends.arrays import Constant, Input
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.plan.packing import Packer
from viewstack.backends.cpu.runtime.memory import Argument, Memory, Place
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout, Vector
from viewstack.lowering.panel import CACHE_LINE, Panel
from viewstack.lowering.tiling import Box, round_up

# The kernel's last vector may reach this far past a tile.
_OVERHANG = 4 * CACHE_LINE
# A constant keeps this many packings, or more if between them they are no larger than as many copies. It needs another
# for another dtype or schedule, and one for each phase of a transposed convolution.
_KEPT, _SMALL_BYTES = 4, 2**18

_Packing = TypeVar("_Packing")


def can_prepack(packer: Packer, extents: Vector) -> bool:
    """Whether an operand is plain strides, and has no more cells than its array."""
    cells = prod(extent for loop, extent in enumerate(extents) if packer.access_map.uses(loop))
    return not packer.access_map.couplings and cells * packer.source.dtype.itemsize <= packer.source.size


class Prepacked:
    """The panels of some tiles, end to end, as the argument at `position`."""

    def __init__(self, packer: Packer, panels: Mapping[Box, Panel], position: int) -> None:
        self._packer, self._panels = packer, panels
        starts = np.cumsum([0, *(round_up(panel.size, CACHE_LINE) for panel in panels.values())]).tolist()
        self._size = starts[-1] + _OVERHANG
        buffer = Argument(position, Layout(np.dtype(np.uint8), (self._size,), (1,)))
        self.places = {
            tile: Place(buffer, at + panel.start) for at, (tile, panel) in zip(starts, panels.items(), strict=False)
        }
        # The image decides how the loops are numbered, so the key leaves out those that the constant does not use.
        used = [loop for loop in range(len(packer.access_map.steps)) if packer.access_map.uses(loop)]
        vectors = [packer.access_map.steps, *(v for tile, panel in panels.items() for v in (*tile, panel.strides))]
        self._key = repr((packer.dtype, packer.access_map.constant, starts, [[v[k] for k in used] for v in vectors]))
        self._position = position

    def of(self, value: Input) -> Array:
        assert isinstance(value, Constant)
        return kept(value, self._key, partial(self._prepack, value.array))

    def _prepack(self, array: Array) -> Array:
        packed, tiles = Memory.zeros(self._size).bytes, list(self._panels)
        program = TaskList(
            lambda k: self._packer.pack(tiles[k], self.places[tiles[k]], self._panels[tiles[k]].strides), len(tiles), 1
        )
        program.run([array] * self._position + [packed])
        return packed


def kept(constant: Constant, key: Hashable, make: Callable[[], _Packing]) -> _Packing:
    """The constant's packing under this key, which is made if it is not there."""
    found: _Packing | None = constant.packed.get(key)
    if found is None:
        with compiling():
            found = make()
        entries, most = [*constant.packed.items(), (key, found)], _KEPT * constant.array.nbytes + _SMALL_BYTES
        while len(entries) > _KEPT and sum(getattr(own, "nbytes", 0) for _, own in entries) > most:
            del entries[0]
        constant.packed = dict(entries)
    return found
