"""A tile of an operand as a few strided copies.

Each set of coupled loops is cut into patches, and the copies are their products. A set with too many patches is
listed cell by cell, so every view has a transfer, and its free loops stay strided.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from viewstack import limits
from viewstack.expr.core import Atom, terms_of
from viewstack.expr.grid import evaluate_on_grid, exact_dtype
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector, crossed, dot, offset_table, reach
from viewstack.lowering.access_map import AccessMap, CoupledLoops
from viewstack.lowering.affine_boxes import Patch, find_patches
from viewstack.lowering.lines import Line, Member, find_lines
from viewstack.lowering.tiling import Box, Tiling

_MOST_PIECES = 128
_MOST_PATCHES = 16
# A piece costs as much to plan and to start as this many listed cells.
_CELLS_PER_PIECE = 64
# Every division keeps an int64 temporary of up to this many cells.
_EVALUATED = 2**14


class Stride(NamedTuple):
    extent: int
    source: int
    target: int


class StridedCopy(NamedTuple):
    """A strided copy. If `listed` is given, it is repeated at each of its `(source, target)` rows."""

    source: int
    target: int
    axes: tuple[Stride, ...] = ()
    listed: Array | None = None

    def backwards(self) -> "StridedCopy":
        axes = tuple(Stride(extent, target, source) for extent, source, target in self.axes)
        return StridedCopy(self.target, self.source, axes, None if self.listed is None else self.listed[:, ::-1])

    def __and__(self, other: "StridedCopy") -> "StridedCopy":
        tables = [piece.listed for piece in (self, other) if piece.listed is not None]
        listed = reduce(crossed, tables) if tables else None
        return StridedCopy(self.source + other.source, self.target + other.target, self.axes + other.axes, listed)


class Transfer(NamedTuple):
    """The cells to copy and the cells to fill. Targets count from the tile's first cell."""

    real: list[StridedCopy]
    padding: list[StridedCopy]


def find_transfer(access_map: AccessMap, tile: Box, strides: Vector) -> Transfer:
    """The transfer of a tile to a target with these strides. A cell that the target holds once is copied once."""
    slopes = [(*slope, stride) for slope, stride in zip(access_map.slopes, strides, strict=True)]
    lines = find_lines(slopes, tile.extents, abutting=limits.INTEGER)
    free = [line for line in lines if line.members[0].loop not in access_map.coupled]
    first = access_map.constant + dot(tile.origin, access_map.steps)
    parts = [Transfer([_strided(free, access_map.steps, strides) & StridedCopy(first, 0)], [])]
    wholes = [_strided(free, None, strides)]
    budget = min(tile.size // _CELLS_PER_PIECE, _MOST_PIECES)
    for coupling in sorted(
        access_map.couplings, key=lambda coupling: min((abs(strides[k]) for k in coupling.loops), default=0)
    ):
        own = tuple(line for line in lines if line.members[0].loop in coupling.loops)
        corner = tuple(index if loop in coupling.loops else 0 for loop, index in enumerate(tile.origin))
        parts.append(_coupled_transfer(access_map, coupling, own, corner, strides, min(budget, _MOST_PATCHES)))
        wholes.append(_strided(own, None, strides))
        if not parts[-1].real:
            return Transfer([], [_strided(lines, None, strides)])
        budget //= len(parts[-1].real)
    real = [reduce(StridedCopy.__and__, pieces) for pieces in product(*(part.real for part in parts))]
    padding = [
        reduce(StridedCopy.__and__, wholes[:k] + wholes[k + 1 :], piece)
        for k, part in enumerate(parts)
        for piece in part.padding
    ]
    return Transfer(real, padding)


def each_cell_once(extents: Vector, reads: Vector, writes: Vector) -> StridedCopy:
    """The copy between two strided tiles in which windows share cells."""
    return _strided(find_lines(list(zip(reads, writes, strict=True)), extents, abutting=limits.INTEGER), reads, writes)


def find_offsets(access_map: AccessMap, tile: Box) -> Array:
    """The offset of each cell of a tile, and -1 for padding."""
    # Terms may pass 64 bits where their sum does not, so they are added as unsigned numbers, which wrap.
    offsets = np.full(tile.extents, (access_map.constant + dot(tile.origin, access_map.steps)) % 2**64, np.uint64)
    real = np.ones(tile.extents, bool)
    for step, indices in zip(access_map.steps, np.indices(tile.extents, np.uint64, sparse=True), strict=True):
        offsets += indices * np.uint64(step % 2**64)
    for coupling in access_map.couplings:
        lines = [Line((Member(loop, 1, tile.extents[loop]),), tile.extents[loop]) for loop in coupling.loops]
        base, table, mask = _tabulate(access_map, coupling, lines, tile.origin)
        shape = [extent if loop in coupling.loops else 1 for loop, extent in enumerate(tile.extents)]
        offsets += table.view(np.uint64).reshape(shape)
        offsets += np.uint64(base % 2**64)
        real &= mask.reshape(shape)
    return np.where(real, offsets.view(np.int64), -1)


def _strided(lines: Sequence[Line], steps: Vector | None, strides: Vector) -> StridedCopy:
    axes = tuple(Stride(line.length, line.step(steps) if steps else 0, line.step(strides)) for line in lines)
    before = [line.before for line in lines]
    return StridedCopy(-dot(before, [axis.source for axis in axes]), -dot(before, [axis.target for axis in axes]), axes)


def _coupled_transfer(
    access_map: AccessMap, coupling: CoupledLoops, lines: Sequence[Line], origin: Vector, strides: Vector, most: int
) -> Transfer:
    if (whole := _if_all_real(access_map, coupling, lines, origin, strides)) is not None:
        return Transfer([whole], [])
    base, offsets, real = _tabulate(access_map, coupling, lines, origin)
    corner = _strided(lines, None, strides)
    steps = [axis.target for axis in corner.axes]

    def piece(patch: Patch) -> StridedCopy:
        source = 0 if patch.offset is None else base + patch.offset
        return StridedCopy(
            source, corner.target + dot(patch.start, steps), tuple(map(Stride, patch.shape, patch.steps, steps))
        )

    if most > 1 and (patches := find_patches(offsets, real, most)):
        return Transfer(*([piece(p) for p in patches if (p.offset is None) == padding] for padding in (False, True)))
    table = offset_table(real.shape, [[0] * len(steps), steps])
    table[:, 0] = np.where(real, offsets, 0).reshape(-1)
    kinds = (base, table[real.reshape(-1)]), (0, table[~real.reshape(-1)])
    return Transfer(*([StridedCopy(source, corner.target, (), rows)] if len(rows) else [] for source, rows in kinds))


def _if_all_real(
    access_map: AccessMap, coupling: CoupledLoops, lines: Sequence[Line], origin: Vector, strides: Vector
) -> StridedCopy | None:
    """The one piece of coupled loops that have no division, where the tile has no padding."""
    if coupling.divides:
        return None
    pieces = []
    for terms in map(terms_of, (coupling.offset, *coupling.conditions)):
        steps = tuple(terms.get((variable,), 0) for variable in access_map.variables)
        pieces.append(_strided(lines, steps, strides) & StridedCopy(terms.get((), 0) + dot(origin, steps), 0))
    least = (p.source + reach([a.extent for a in p.axes], [a.source for a in p.axes], 0)[0] for p in pieces[1:])
    return pieces[0] if min(least, default=0) >= 0 else None


def _tabulate(
    access_map: AccessMap, coupling: CoupledLoops, lines: Sequence[Line], origin: Vector
) -> tuple[int, Array, Array]:
    """A base, the coupled loops' offset from it at each cell of the lines, and whether the cell is real."""
    dtype = exact_dtype([coupling.offset, *coupling.conditions])
    shape = tuple(line.length for line in lines)
    offsets, real = np.empty(shape, dtype), np.empty(shape, bool)
    for box in Tiling.runs(shape, range(len(shape)), _EVALUATED):
        part = tuple(slice(first, first + count) for first, count in zip(*box, strict=True))
        indices: dict[Atom, Array] = {access_map.variables[k]: np.array([origin[k]], dtype) for k in coupling.loops}
        for line, cells in zip(lines, np.ogrid[part], strict=True):
            for loop, values in line.indices(cells).items():
                indices[access_map.variables[loop]] = values.astype(dtype) + origin[loop]
        inside, (found,) = evaluate_on_grid([coupling.offset], coupling.conditions, indices, box.extents or (1,))
        for table, values in ((offsets, found), (real, inside)):
            table[part] = values if shape else np.asarray(values).item()
    base = int(offsets[real][0]) if real.any() else 0
    # Only a tile that other coupled loops make all padding can have offsets this far apart.
    relative = np.where(real, offsets - base, 0).clip(-limits.INTEGER, limits.INTEGER)
    return base, np.asarray(relative, np.int64), real
