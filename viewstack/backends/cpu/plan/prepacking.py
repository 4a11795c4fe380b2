"""The tiles of a constant operand, staged once and kept with it."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod

import numpy as np

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.plan.reader import Reader
from viewstack.backends.cpu.runtime.memory import Argument, Memory, Place
from viewstack.backends.cpu.runtime.task_list import Program
from viewstack.graph.job import Array, Constant, Input
from viewstack.graph.layout import Layout, Vector
from viewstack.lowering.panel import CACHE_LINE, Band
from viewstack.lowering.tiling import Box, round_up

# The kernel's last vector may reach this far past a tile.
_OVERHANG = 4 * CACHE_LINE
# The packings that one constant keeps. It needs another only for another dtype or tuned path.
_KEPT = 4


def can_pack(reader: Reader, extents: Vector) -> bool:
    """Whether an operand is plain strides, and has no more cells than its array."""
    cells = prod(extent for loop, extent in enumerate(extents) if reader.reading.uses(loop))
    return not reader.reading.knots and cells * reader.source.dtype.itemsize <= reader.source.size


class Packed:
    """The bands of some tiles, end to end, as the argument at `position`."""

    def __init__(self, reader: Reader, bands: Mapping[Box, Band], position: int) -> None:
        self._reader, self._bands = reader, bands
        starts = np.cumsum([0, *(round_up(band.size, CACHE_LINE) for band in bands.values())]).tolist()
        self._size = starts[-1] + _OVERHANG
        buffer = Argument(position, Layout(np.dtype(np.uint8), (self._size,), (1,)))
        self.places = {
            tile: Place(buffer, at + band.start) for at, (tile, band) in zip(starts, bands.items(), strict=False)
        }
        # The image decides how the loops are numbered, so the key leaves out those that the constant does not use.
        used = [loop for loop in range(len(reader.reading.steps)) if reader.reading.uses(loop)]
        vectors = [reader.reading.steps, *(v for tile, band in bands.items() for v in (*tile, band.strides))]
        self._key = repr((reader.dtype, reader.reading.constant, starts, [[v[k] for k in used] for v in vectors]))
        self._position = position

    def of(self, value: Input) -> Array:
        assert isinstance(value, Constant)
        return kept(value, self._key, partial(self._pack, value.array))

    def _pack(self, array: Array) -> Array:
        packed, tiles = Memory.zeros(self._size).bytes, list(self._bands)
        program = Program(
            lambda k: self._reader.stage(tiles[k], self.places[tiles[k]], self._bands[tiles[k]].strides), len(tiles), 1
        )
        program.run([array] * self._position + [packed])
        return packed


def kept(constant: Constant, key: str, make: Callable[[], Array]) -> Array:
    """The constant's packing under this key, which is made if it is not there."""
    found: Array | None = constant.packed.get(key)
    if found is None:
        with compiling():
            found = make()
        constant.packed = dict([*constant.packed.items(), (key, found)][-_KEPT:])
    return found
