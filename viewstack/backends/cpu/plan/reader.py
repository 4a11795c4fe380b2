"""Reading an operand one tile at a time."""

from functools import lru_cache

from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.runtime.calls import Call, Step
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place
from viewstack.errors import ShapeError
from viewstack.graph.job import DType
from viewstack.graph.layout import Vector, dot
from viewstack.lowering.access_map import Reading
from viewstack.lowering.tiling import Box
from viewstack.lowering.transfer import Stride, find_transfer

# Each copy of a tile: its step, whether it reads the fill, and its source and target offsets.
_Copies = list[tuple[Step, bool, int, int]]


class Reader:
    """Plans the copies that put a tile of an operand, converted and with its padding filled, at any strides."""

    def __init__(self, reading: Reading, source: Argument, dtype: DType, fill: bytes, generated: bool = True) -> None:
        if len(fill) not in (0, dtype.itemsize):
            raise ShapeError(f"a fill of {len(fill)} bytes is not one {dtype}")
        self.reading, self.source, self.dtype = reading, source, dtype
        self._movers = Mover(source.dtype, dtype, generated=generated), Mover(dtype, dtype, generated=generated)
        self._fill = Place(Literal(fill or bytes(dtype.itemsize)))

    @property
    def in_place(self) -> bool:
        """Whether the array itself has a stride for each loop and the working dtype."""
        return not self.reading.knots and self.source.dtype == self.dtype

    def place(self, tile: Box) -> Place:
        """The tile's first cell, for a reader that is `in_place`."""
        return Place(self.source, self.reading.constant + dot(tile.origin, self.reading.steps))

    def stage(self, tile: Box, target: Place, strides: Vector) -> list[Call]:
        """The calls that copy the tile, with its first cell at `target`."""
        # Moving along a free loop only shifts the source, so such tiles share their copies.
        reading = self.reading.within(tile)
        tied = tuple([index if loop in reading.tied else 0 for loop, index in enumerate(tile.origin)])
        source = Place(self.source, dot(tile.origin, reading.steps))
        return [
            Call(step, (self._fill if fills else source.moved(read), target.moved(written)))
            for step, fills, read, written in _copies(reading, self._movers, Box(tied, tile.extents), strides)
        ]


# One cache serves every plan, since the copies of a tile that is listed cell by cell take megabytes.
@lru_cache(maxsize=32)
def _copies(reading: Reading, movers: tuple[Mover, Mover], tile: Box, strides: Vector) -> _Copies:
    kinds = zip(movers, (False, True), find_transfer(reading, tile, strides), strict=True)
    return [
        (mover.step(piece.axes, piece.listed), fills, piece.source, piece.target)
        for mover, fills, pieces in kinds
        for piece in pieces
    ]


def move(mover: Mover, extents: Vector, source: Place, reads: Vector, target: Place, writes: Vector) -> Call:
    """The call for a box that is strided on both sides."""
    return Call(mover.step(tuple(map(Stride, extents, reads, writes))), (source, target))
