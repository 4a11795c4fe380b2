"""Copying an operand to scratch one tile at a time, and a tile of results to its target."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Layout, Vector, dot
from viewstack.graph.nodes import Node, Operand
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import Box
from viewstack.lowering.transfer import Stride, find_transfer

# Each copy of a tile: its kernel, whether it reads the fill, and its offsets in the array and in the tile.
_Copies = list[tuple[BoundKernel, bool, int, int]]


class TileSource(Protocol):
    """What gives tiles: an operand, or a body that is computed from several."""

    access_map: AccessMap
    # The dtype in memory, and whether that memory has the working dtype and a stride for each loop.
    stored: DType
    in_place: bool

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        """The calls that write the tile at these strides, with its first cell at `target`."""


class Packer:
    """Plans the copies of an operand's tiles, converted and with the padding filled. `layers` are as in a `Nest`."""

    def __init__(
        self, operand: Operand, layers: Sequence[AccessMap], source: Argument, dtype: DType, generated: bool = True
    ) -> None:
        self.access_map, self.source, self.stored, self.dtype = layers[-1], source, source.dtype, dtype
        self.in_place = not self.access_map.couplings and source.dtype == dtype
        copy, fill = Mover(source.dtype, dtype, generated=generated), Mover(dtype, dtype, generated=generated)
        # The innermost layer writes every cell, and each one further out writes over that with its own padding.
        self._layers = [
            (access_map, copy if access_map is layers[-1] else None, fill, Literal(own.fill or bytes(dtype.itemsize)))
            for own, access_map in reversed(list(zip(operand.layers, layers, strict=True)))
        ]

    def place(self, tile: Box) -> Place:
        """The tile's first cell, if the operand is `in_place`."""
        return _first_cell(self.access_map, self.source, tile)

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        calls = []
        for access_map, copy, fill, padding in self._layers:
            shift, copies = _tile_copies(access_map, copy, fill, tile, strides)
            for kernel, fills, read, written in copies:
                source = Place(padding) if fills else Place(self.source, shift + read)
                calls.append(KernelCall(kernel, (source, target.moved(written))))
        return calls


def packers_of(node: Node, nest: Nest, layouts: Sequence[Layout], generated: bool = True) -> list[Packer]:
    """One for each of the node's reads, whose array is the argument of the same number."""
    return [
        Packer(operand, nest.reads[k], Argument(k, layouts[k]), node.dtype, generated)
        for k, operand in enumerate(node.reads)
    ]


class TargetWriter:
    """Plans a `Packer`'s copies backwards, from a tile in scratch to a node's target, which is the last argument."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout]) -> None:
        self.access_map, self.target = nest.target, Argument(len(layouts) - 1, layouts[-1])
        self._mover = Mover(node.dtype, layouts[-1].dtype, "sum" if node.accumulates else "copy")

    def place(self, tile: Box) -> Place:
        """The tile's first cell, if the target has no coupled loops."""
        return _first_cell(self.access_map, self.target, tile)

    def write(self, tile: Box, source: Place, strides: Vector) -> list[KernelCall]:
        if self._mover.combine == "copy" and not self.access_map.couplings:
            return [move(self._mover, tile.extents, source, strides, self.place(tile), self.access_map.steps)]
        shift, copies = _tile_copies(self.access_map, self._mover, None, tile, strides)
        return [
            KernelCall(kernel, (source.moved(read), Place(self.target, shift + written)))
            for kernel, _, written, read in copies
        ]


def _first_cell(access_map: AccessMap, array: Argument, tile: Box) -> Place:
    return Place(array, access_map.constant + dot(tile.origin, access_map.steps))


def _tile_copies(
    access_map: AccessMap, copy: Mover | None, fill: Mover | None, tile: Box, strides: Vector
) -> tuple[int, _Copies]:
    """Moving along a free loop only shifts the array, so such tiles share their copies. The shift comes first."""
    access_map = access_map.within(tile)
    coupled = tuple([index if loop in access_map.coupled else 0 for loop, index in enumerate(tile.origin)])
    return dot(tile.origin, access_map.steps), _copies(access_map, copy, fill, Box(coupled, tile.extents), strides)


# One cache serves every plan, since the copies of a tile that is listed cell by cell take megabytes.
@lru_cache(maxsize=32)
def _copies(access_map: AccessMap, copy: Mover | None, fill: Mover | None, tile: Box, strides: Vector) -> _Copies:
    """With no `fill`, the copies go from the tile to the array."""
    found: _Copies = []
    for mover, fills, pieces in zip((copy, fill), (False, True), find_transfer(access_map, tile, strides), strict=True):
        if mover is not None:
            for piece in pieces:
                _, _, axes, listed = piece if fill else piece.backwards()
                found.append((mover.bind(axes, listed), fills, piece.source, piece.target))
    return found


def move(mover: Mover, extents: Vector, source: Place, reads: Vector, target: Place, writes: Vector) -> KernelCall:
    """The call for a box that is strided on both sides."""
    return KernelCall(mover.bind(tuple(map(Stride, extents, reads, writes))), (source, target))
