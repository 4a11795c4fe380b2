"""Copying an operand to scratch one tile at a time, and a tile of results to its target."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.following import can_follow, follow
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place
from viewstack.backends.cpu.variants import Transport, can_convert
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Layout, Vector, dot
from viewstack.graph.nodes import Node, Operand
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import Nest
from viewstack.lowering.runs import needs_runs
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
        self._generated = generated
        # The innermost layer writes every cell, and each one further out writes over that with its own padding.
        self._layers = [
            (
                access_map,
                Transport(source.dtype, dtype, "copy", True, access_map is layers[-1], True),
                Place(Literal(own.fill or bytes(dtype.itemsize))),
            )
            for own, access_map in reversed(list(zip(operand.layers, layers, strict=True)))
        ]

    def place(self, tile: Box) -> Place:
        """The tile's first cell, if the operand is `in_place`."""
        return _first_cell(self.access_map, self.source, tile)

    def strided(self, tile: Box) -> tuple[Place, Vector] | None:
        """The tile's first cell and its strides in the array, if it has them."""
        own = self.access_map.within(tile)
        return None if own.couplings else (_first_cell(own, self.source, tile), own.steps)

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        return [
            call
            for access_map, transport, fill in self._layers
            for call in _through(access_map, transport, self.source, tile, target, strides, fill, self._generated)
        ]


def strided_tile(
    source: TileSource, tile: Box, room: Place, dense: Vector, working: DType, wanted: DType
) -> tuple[list[KernelCall], Place, Vector, DType]:
    """The calls that make a tile ready to be read as `wanted`, and then its first cell, its strides and its dtype.

    It stays in its array if it has strides there, and one conversion does for two. Else it is packed into `room`.
    """
    once = source.stored == working or (working == wanted and can_convert(targets.host(), source.stored, wanted))
    if once and isinstance(source, Packer) and (found := source.strided(tile)):
        return [], *found, source.stored
    return source.pack(tile, room, dense), room, dense, working


def packers_of(node: Node, nest: Nest, layouts: Sequence[Layout], generated: bool = True) -> list[Packer]:
    """One for each of the node's reads, whose array is the argument of the same number."""
    return [
        Packer(operand, nest.reads[k], Argument(k, layouts[k]), node.dtype, generated)
        for k, operand in enumerate(node.reads)
    ]


class TargetWriter:
    """Plans a `Packer`'s copies backwards, from a strided tile to a node's target, which is the last argument."""

    def __init__(self, node: Node, nest: Nest, layouts: Sequence[Layout]) -> None:
        self.access_map, self.target = nest.target, Argument(len(layouts) - 1, layouts[-1])
        self._transport = Transport(
            node.dtype, layouts[-1].dtype, "sum" if node.accumulates else "copy", False, True, False
        )

    def place(self, tile: Box) -> Place:
        """The tile's first cell, if the target has no coupled loops."""
        return _first_cell(self.access_map, self.target, tile)

    def write(self, tile: Box, source: Place, strides: Vector, stored: DType | None = None) -> list[KernelCall]:
        """The tile has the node's dtype, unless another is given."""
        transport = self._transport if stored is None else self._transport._replace(source=stored)
        if not self.access_map.couplings:
            return [move(Mover(*transport[:3]), tile.extents, source, strides, self.place(tile), self.access_map.steps)]
        return _through(self.access_map, transport, self.target, tile, source, strides, source, True)


def _first_cell(access_map: AccessMap, array: Argument, tile: Box) -> Place:
    return Place(array, access_map.constant + dot(tile.origin, access_map.steps))


def _through(
    whole: AccessMap,
    transport: Transport,
    array: Argument,
    tile: Box,
    cells: Place,
    strides: Vector,
    fill: Place,
    generated: bool,
) -> list[KernelCall]:
    """The calls between an array and a tile whose first cell is `cells`: strided copies, or one that follows runs."""
    access_map = whole.within(tile)
    if access_map.couplings and generated and needs_runs(access_map, tile) and can_follow(whole, transport):
        return [follow(whole, transport, array, tile, cells, strides, fill)]
    # Moving along a free loop only shifts the array, so such tiles share their copies.
    coupled = tuple([index if loop in access_map.coupled else 0 for loop, index in enumerate(tile.origin)])
    first, calls = Place(array, dot(tile.origin, access_map.steps)), []
    for kernel, fills, in_array, in_tile in _copies(
        access_map, transport, Box(coupled, tile.extents), strides, generated
    ):
        places = fill if fills else first.moved(in_array), cells.moved(in_tile)
        calls.append(KernelCall(kernel, places if transport.inward else places[::-1]))
    return calls


# One cache serves every plan, since the copies of a tile that is listed cell by cell take megabytes.
@lru_cache(maxsize=64)
def _copies(access_map: AccessMap, transport: Transport, tile: Box, strides: Vector, generated: bool) -> _Copies:
    source, result, combine, inward, reads, fills = transport
    (real, padding), found = find_transfer(access_map, tile, strides), []
    for piece in real * reads:
        _, _, axes, listed = piece if inward else piece.backwards()
        found.append((Mover(source, result, combine, generated).bind(axes, listed), False, piece.source, piece.target))
    fill = Mover(result, result, generated=generated)
    return found + [(fill.bind(piece.axes, piece.listed), True, 0, piece.target) for piece in padding * fills]


def move(mover: Mover, extents: Vector, source: Place, reads: Vector, target: Place, writes: Vector) -> KernelCall:
    """The call for a box that is strided on both sides."""
    return KernelCall(mover.bind(tuple(map(Stride, extents, reads, writes))), (source, target))
