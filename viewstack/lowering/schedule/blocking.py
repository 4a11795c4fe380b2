"""Choosing how a matrix product runs on the micro-kernel. Costs are rough cycles for each multiplication."""

from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import NamedTuple

from viewstack.graph.layout import Vector, row_major_strides
from viewstack.lowering.schedule.machine import CACHE_LINE, Machine
from viewstack.lowering.schedule.schedule import Blocking
from viewstack.lowering.schedule.vectorizing import Nest, Vectorized, joins_of, vectorizations
from viewstack.lowering.stages.stage import Formula

# The rows of a register tile.
HEIGHT = 6
# The panels that a single row takes at once. Memory serves several streams faster than one.
PANELS = (4, 2, 1)
# The rows that a tile is taken to have, when the cost of packing is spread over them.
_TYPICAL_ROWS = 192
# With a shorter depth, the sums of a block stay in level 1, and the target is written while the next are computed.
_SHALLOW = 128
# The cycles to write a byte of a large result.
_WRITING = 0.05
# If `b` is up to so many times as large as level 2, so many cycles fetch a byte of it.
_FETCHING = (0.25, 0.02), (8, 0.06), (inf, 0.15)


class Blocked(NamedTuple):
    """`packing` is the cycles for each cell of `b`, in each tile."""

    cycles: float
    blocking: Blocking
    packing: float


def blockings(nest: Nest, constant: Sequence[bool], machine: Machine) -> Iterator[Blocked]:
    """`constant` says of each operand whether it can be packed beforehand."""
    extents, loops = nest.extents, range(nest.kept)
    depth = tuple(range(nest.kept, len(extents)))
    by_target = sorted(loops, key=lambda loop: (extents[loop] > 1, -abs(nest.strides[-1][loop])))
    for a, b in ((0, 1), (1, 0)):
        rows = tuple(loop for loop in by_target if not nest.strides[b][loop])
        columns = tuple(loop for loop in by_target if nest.strides[b][loop] and not nest.strides[a][loop])
        if columns and depth:
            by_source = tuple(sorted(columns, key=lambda loop: (extents[loop] > 1, -abs(nest.strides[b][loop]))))
            for order in dict.fromkeys((columns, by_source)) if rows else ():
                yield _blocked(nest, a, rows, order, depth, False, machine)
            if constant[b]:
                longest = max(reversed(columns), key=lambda loop: min(extents[loop], 64))
                yield _blocked(nest, a, rows, (longest,), depth, True, machine)


def _blocked(
    nest: Nest, a: int, rows: Vector, columns: Vector, depth: Vector, prepacked: bool, machine: Machine
) -> Blocked:
    formula, size = nest.formula, nest.formula.dtype.itemsize
    height, width, deep = (prod(nest.extents[loop] for loop in loops) for loops in (rows, columns, depth))
    lanes = machine.vector_bytes // size
    vectors = -(-width // lanes)
    nr = lanes * min(vectors, machine.panel_vectors)
    widths = tuple(range(nr, 0, -lanes))
    if prepacked:
        # As few panels as can be, and even ones: five vectors are three and two.
        nr = lanes * -(-vectors // -(-vectors // machine.panel_vectors))
        widths = tuple(dict.fromkeys((nr, vectors * lanes % nr or nr)))
    kc = machine.depth
    nc = nr if prepacked else nr * min(max(machine.tile_bytes // (min(deep, kc) * nr * size), 1), 4)
    mc = 384 if deep >= _SHALLOW else max(machine.level_1 // 2 // (nc * size) // HEIGHT, 2) * HEIGHT
    panels = PANELS[0] if prepacked and height == 1 and width > nr else 1
    block = _fitted(nest.extents, ((rows, mc), (columns, nc * panels), (depth, kc)))
    sums = _dense(block, rows, columns, size)
    tiles = max(prod(nest.extents[: nest.kept]) // prod(block[: nest.kept]), 1)
    extras = slice(len(formula.operands), -1)
    finishing = Nest(
        formula.finishing(),
        block[: nest.kept],
        nest.kept,
        tuple(row[: nest.kept] for row in (*nest.strides[extras], sums, nest.strides[-1])),
        (*nest.sizes[extras], size, nest.sizes[-1]),
        calls=tiles,
    )
    finish = _quickest(finishing, machine)
    batch = tuple(loop for loop in range(nest.kept) if loop not in rows + columns)
    weights = width * deep * size * prod(nest.extents[loop] for loop in batch if nest.strides[a][loop])
    fetching = size * next(cycles for most, cycles in _FETCHING if weights <= most * machine.level_2)
    pack, packing = None, 0.0
    if not prepacked:
        box = tuple(extent if loop in columns + depth else 1 for loop, extent in enumerate(block))
        panel = _dense(block, depth, columns, size)
        copy = Nest(Formula.copy(formula.dtype), box, len(box), (nest.strides[1 - a], panel), (nest.sizes[1 - a], size))
        packed = _quickest(copy._replace(calls=tiles), machine)
        pack, packing = packed.kernel, packed.cycles
    # A register tile waits for its sums unless it has eight, and one of few vectors loads more for each of them.
    tall = min(height, HEIGHT) * min(vectors, machine.panel_vectors * panels)
    each = max(8 / tall, 1 + 0.15 * (machine.panel_vectors / min(vectors, machine.panel_vectors) - 1)) * vectors / width
    if min(abs(nest.strides[a][loop]) for loop in depth if nest.extents[loop] > 1 or loop == depth[-1]) >= CACHE_LINE:
        each *= 1.1
    blocks = prod(block[loop] for loop in (*rows, *columns, *depth))
    # Nothing is computed while a block is written, so that waits for memory.
    waiting = _WRITING * size if prod(nest.extents[: nest.kept]) * size > machine.level_2 else 0
    # Packing and transposing wait for level 2, so vectors of over 32 bytes make them no quicker.
    moving = max(machine.vector_bytes / 32, 1)
    ending = finish.cycles * (1 if nest.strides[-1][columns[-1]] == nest.sizes[-1] else moving) + 3 / lanes + waiting
    cycles = each + ending / deep + 2.5 * moving * packing / min(height, _TYPICAL_ROWS) + 200 / blocks
    lies_along = len(columns) == 1 and nest.strides[-1][columns[0]] == nest.sizes[-1] == size
    fetches_ends = bool(waiting) and deep <= kc and lies_along and panels == 1
    joins = tuple(pair for pair in joins_of(nest) if {*pair} <= {*rows} or {*pair} <= {*columns})
    return Blocked(
        cycles,
        Blocking(a, batch, rows, columns, depth, mc, nc, kc, widths, pack, finish.kernel, joins, panels, fetches_ends),
        packing + fetching,
    )


def _quickest(nest: Nest, machine: Machine) -> Vectorized:
    return min(vectorizations(nest, machine), key=lambda found: found.cycles)


def _fitted(extents: Vector, capacities: Sequence[tuple[Vector, int]]) -> Vector:
    """A block's extent along each loop."""
    block = [1] * len(extents)
    for loops, room in capacities:
        for loop in reversed(loops):
            block[loop] = max(min(extents[loop], room), 1)
            room //= block[loop]
    return tuple(block)


def _dense(block: Vector, outer: Vector, inner: Vector, size: int) -> Vector:
    """The strides of some loops of a block, if it lies with the `inner` ones in rows of whole cache lines."""
    row = -(-prod(block[loop] for loop in inner) * size // CACHE_LINE) * CACHE_LINE
    strides = dict(zip(outer, row_major_strides([block[loop] for loop in outer], row), strict=True))
    strides |= zip(inner, row_major_strides([block[loop] for loop in inner], size), strict=True)
    return tuple(strides.get(loop, 0) for loop in range(len(block)))
