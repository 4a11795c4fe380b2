"""AccessMap an operand one tile at a time."""

from functools import lru_cache

from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place
from viewstack.errors import ShapeError
from viewstack.graph.job import DType
from viewstack.graph.layout import Vector, dot
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.tiling import Box
from viewstack.lowering.transfer import Stride, find_transfer

# Each copy of a tile: its kernel, whether it reads the fill, and its source and target offsets.
_Copies = list[tuple[BoundKernel, bool, int, int]]


class Packer:
    """Plans the copies that put a tile of an operand, converted and with its padding filled, at any strides."""

    def __init__(
        self, access_map: AccessMap, source: Argument, dtype: DType, fill: bytes, generated: bool = True
    ) -> None:
        if len(fill) not in (0, dtype.itemsize):
            raise ShapeError(f"a fill of {len(fill)} bytes is not one {dtype}")
        self.access_map, self.source, self.dtype = access_map, source, dtype
        self._movers = Mover(source.dtype, dtype, generated=generated), Mover(dtype, dtype, generated=generated)
        self._fill = Place(Literal(fill or bytes(dtype.itemsize)))

    @property
    def in_place(self) -> bool:
        """Whether the array itself has a stride for each loop and the working dtype."""
        return not self.access_map.couplings and self.source.dtype == self.dtype

    def place(self, tile: Box) -> Place:
        """The tile's first cell, for a packer that is `in_place`."""
        return Place(self.source, self.access_map.constant + dot(tile.origin, self.access_map.steps))

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        """The calls that copy the tile, with its first cell at `target`."""
        # Moving along a free loop only shifts the source, so such tiles share their copies.
        access_map = self.access_map.within(tile)
        coupled = tuple([index if loop in access_map.coupled else 0 for loop, index in enumerate(tile.origin)])
        source = Place(self.source, dot(tile.origin, access_map.steps))
        return [
            KernelCall(kernel, (self._fill if fills else source.moved(read), target.moved(written)))
            for kernel, fills, read, written in _copies(access_map, self._movers, Box(coupled, tile.extents), strides)
        ]


# One cache serves every plan, since the copies of a tile that is listed cell by cell take megabytes.
@lru_cache(maxsize=32)
def _copies(access_map: AccessMap, movers: tuple[Mover, Mover], tile: Box, strides: Vector) -> _Copies:
    kinds = zip(movers, (False, True), find_transfer(access_map, tile, strides), strict=True)
    return [
        (mover.bind(piece.axes, piece.listed), fills, piece.source, piece.target)
        for mover, fills, pieces in kinds
        for piece in pieces
    ]


def move(mover: Mover, extents: Vector, source: Place, reads: Vector, target: Place, writes: Vector) -> KernelCall:
    """The call for a box that is strided on both sides."""
    return KernelCall(mover.bind(tuple(map(Stride, extents, reads, writes))), (source, target))
