"""The calls of one stage for many tiles: its kernel, its words, and the bytes that it may touch."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import load_once
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.following import compiled_view
from viewstack.backends.cpu.runtime.calls import BoundKernel
from viewstack.backends.cpu.runtime.memory import Literal, Memory, Place
from viewstack.backends.cpu.runtime.table import ABSOLUTE, SCRATCH
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import LoopVariant, Strided, Transport
from viewstack.errors import LimitError, ShapeError
from viewstack.expr.grid import exact_dtype
from viewstack.graph.dtypes import SHORT_SUM, Array, DType, long_sum_dtype
from viewstack.graph.elementwise.expressions import cost_of, types_of
from viewstack.graph.layout import Layout, reach
from viewstack.graph.nodes import WHOLE, Node, Operand
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import trace
from viewstack.lowering.pipeline.lanes import SHUFFLED_STEPS, Run, choose_lanes, crosses_rows, find_runs
from viewstack.lowering.pipeline.regions import Boxes
from viewstack.lowering.pipeline.stages import Stage
from viewstack.lowering.runs import Traversal, choose_traversal
from viewstack.lowering.tiling import round_up
from viewstack.lowering.transfer import Stride

# In instructions. A longer body keeps the processor busy with fewer vectors at once.
_SHORT_BODY, _LONG_BODY = 24, 100
# A copy of no more cells than this goes cell by cell, which is quickest to compile.
_FEW_CELLS = 256
# For each read and then the target: its dtype, its first byte, and the bytes to the next row and to the next column.
_InScratch: TypeAlias = tuple[tuple[DType, int, int, int], ...]


class Home(NamedTuple):
    """A value is in `size` bytes from `start` of a base. In each tile, `shifts` is added to its layout's offsets."""

    layout: Layout
    base: int
    start: int
    size: int
    shifts: Array


class Calls(NamedTuple):
    """A row for each tile: the code, the address of its words, and a base and an offset for each place."""

    rows: Array
    owners: list[Any]


def stage_calls(stage: Stage, steps: Boxes, homes: Sequence[Home | None], continues: bool) -> Calls:
    """`homes` are those of the reads and then of the target. A stage that `continues` combines with its target."""
    if stage.follows:
        return _following(stage, steps, *cast(list[Home], homes))
    strides = stage.strides([home and home.layout for home in homes])
    offsets = steps.low @ strides[:, :-1].T + strides[:, -1]
    for k, home in enumerate(homes):
        if home is not None:
            offsets[:, k] = _checked(offsets[:, k] + home.shifts, strides[k, :-1], steps.extents, home)
    sizes = [0 if home is None else home.layout.dtype.itemsize for home in homes]
    longest = steps.extents.max(axis=0).tolist()
    runs = find_runs(stage, longest, (steps.extents == longest).all(axis=0).tolist(), strides)
    along = choose_lanes(stage, runs, strides, sizes, targets.host().vector_bytes)
    copies = stage.node.only_moves and len(homes) == 2 and cast(Home, homes[1]).layout.dtype == stage.node.dtype
    if copies and any(crosses_rows(row, longest, along, size) for row, size in zip(strides, sizes, strict=True)):
        return _transposing(stage, steps, cast(list[Home], homes), strides, offsets)
    # The loops of the result go outside those of the reduction, and each kind ends with its shortest strides.
    runs.sort(key=lambda run: (run == along, -np.abs(strides[:, run.loops[0]]).sum()))
    kept = [run for run in runs if run.loops[0] < stage.kept] or [Run((), 1)]
    runs = kept + [run for run in runs if run not in kept]
    extents = np.array([steps.extents[:, run.loops].prod(axis=1) for run in runs]).T
    pitches = np.array([strides[:, run.loops[0]] if run.loops else 0 * strides[:, 0] for run in runs]).T
    arrays, table = _strided(homes, pitches.tolist(), runs.index(along), len(kept))
    variant = LoopVariant(
        _bare(stage.node), stage.node.dtype, arrays, len(kept), len(runs) - len(kept), along not in kept, 1, continues
    )
    variant = variant._replace(lanes=_lanes(stage, variant, along.extent))
    calls = _rows(np.hstack([extents, offsets]), (SCRATCH, 0), (ABSOLUTE, table.address))
    lengths, depth = extents[:, runs.index(along)], prod(run.extent for run in runs[len(kept) :])
    # Rows that are shorter than the kernel's vectors get a narrower one.
    for chosen in (mask for mask in (lengths < variant.lanes, lengths >= variant.lanes) if mask.any()):
        lanes = min(variant.lanes, 1 << int(lengths[chosen].min()).bit_length() - 1)
        total = _total_dtype(stage.node, depth // lanes if variant.across else depth)
        calls.rows[chosen, 0], owner = _compiled(targets.host(), variant._replace(lanes=lanes, total=total))
        calls.owners.extend((owner, table))
    return calls


def bind_in_scratch(node: Node, arrays: _InScratch, rows: int, columns: int) -> tuple[BoundKernel, Place]:
    """A node on tiles of one scratch buffer, which is its first place, and its second. Any reduction is down the rows.

    A target may be one of the reads: `columns` are whole vectors, so none overlaps another.
    """
    return _bind_in_scratch(targets.host(), _bare(node), arrays, rows, columns)


@lru_cache(maxsize=256)
def _bind_in_scratch(
    target: Target, node: Node, arrays: _InScratch, rows: int, columns: int
) -> tuple[BoundKernel, Place]:
    kept, order = (1, -1) if node.reduction else (2, 1)
    homes = [Home(Layout(dtype, (), ()), SCRATCH, 0, 0, np.zeros(0)) for dtype, *_ in arrays]
    strided, table = _strided(homes, [list(own[2:][::order]) for own in arrays], kept - 1, kept)
    body, widest = cost_of(node.body, node.operand_types, node.dtype)
    lanes = gcd(columns, target.vector_bytes // widest * (4 if body <= _SHORT_BODY else 2))
    variant = LoopVariant(node, _total_dtype(node, rows), strided, kept, 2 - kept, False, lanes, False)
    code, owner = _compiled(target, variant)
    end = max(start + reach((rows, columns), own, dtype.itemsize)[1] for dtype, start, *own in arrays)
    kernel = BoundKernel(
        code, [(0, end), (0, table.bytes.nbytes)], [*(rows, columns)[::order], *(own[1] for own in arrays)]
    )
    kernel.owner = owner
    return kernel, Place(Literal(table.bytes.tobytes()))


def _strided(
    homes: Sequence[Home | None], pitches: list[list[int]], lane: int, kept: int
) -> tuple[tuple[Strided, ...], Memory]:
    """The arrays of a loop kernel, and its table. `pitches` has the bytes along each of its loops for each."""
    families, arrays = {row: k for k, row in enumerate(dict.fromkeys(map(tuple, pitches)))}, []
    for home, row in zip(homes, pitches, strict=True):
        stored = home and home.layout.dtype
        step = None if stored is None else row[lane] / stored.itemsize
        known = int(step) if step is not None and step in (0, 1, *SHUFFLED_STEPS) else None
        arrays.append(
            Strided(stored, known, families[tuple(row)], not any(row[kept:]), bool(home and home.base == SCRATCH))
        )
    bases = [ABSOLUTE if home is None else home.base for home in homes]
    return tuple(arrays), Memory(np.array([*bases, *(stride for row in families for stride in row)], np.int64))


def _checked(first: Array, strides: Array, extents: Array, home: Home) -> Array:
    """The offsets of the first cells from their base. Machine code trusts them, so no call is made without this."""
    low, high = (first + (extents - 1) @ part(strides, 0) for part in (np.minimum, np.maximum))
    if low.min() < 0 or high.max() + home.layout.dtype.itemsize > home.size:
        raise ShapeError(f"a kernel would touch bytes {low.min()} to {high.max()} of {home.size}")
    return first + home.start


def _rows(words: Array, *places: tuple[int, Array | int]) -> Calls:
    memory = Memory(np.ascontiguousarray(words, np.int64))
    rows = np.zeros((len(words), 2 + 2 * len(places)), np.int64)
    rows[:, 1] = memory.address + 8 * words.shape[1] * np.arange(len(words))
    for k, (base, offset) in enumerate(places):
        rows[:, 2 + 2 * k], rows[:, 3 + 2 * k] = base, offset
    return Calls(rows, [memory])


def _bare(node: Node) -> Node:
    """Without its views, so that one kernel serves every size."""
    operands, extras = (
        tuple(Operand(0, WHOLE, read_as=own.read_as) for own in group) for group in (node.operands, node.extras)
    )
    return node._replace(target=Operand(0, WHOLE), operands=operands, extras=extras)


def _lanes(stage: Stage, variant: LoopVariant, extent: int) -> int:
    """Several vectors at once hide the wait for a total, unless the overlap at the end of a row wastes too much."""
    body, _, widest = stage.costs
    vector, moving = targets.host().vector_bytes // widest, variant.arrays[: len(stage.node.operands)]
    gathers = any(own.stored is not None and own.step is None for own in (moving if variant.across else variant.arrays))
    if gathers or (not variant.across and variant.arrays[-1].step not in (1, -1)):
        return min(vector, 16)
    lanes = vector * (4 if variant.reduced and body <= _SHORT_BODY else 2 if body <= _LONG_BODY else 1)
    while lanes > vector and round_up(extent, lanes) > 1.1 * round_up(extent, vector):
        lanes //= 2
    return lanes


def _total_dtype(node: Node, steps: int) -> DType:
    """A short sum of float32 needs no more, even if it is a part of a long one."""
    if node.reduction != "sum" or node.dtype.kind != "f":
        return node.dtype
    body = types_of(node.body, node.operand_types, node.dtype)[-1]
    return long_sum_dtype(node.dtype) if steps > SHORT_SUM else body if body == np.float32 else node.dtype


@lru_cache(maxsize=512)
def _compiled(target: Target, variant: LoopVariant) -> tuple[int, Any]:
    from viewstack.backends.cpu.codegen.loop_kernel import loop_kernel

    return load_once(loop_kernel(target, variant), target)


def _transposing(stage: Stage, steps: Boxes, homes: Sequence[Home], strides: Array, offsets: Array) -> Calls:
    """By the kernel of plain copies, which has words for each shape of tile."""
    mover = Mover(homes[0].layout.dtype, stage.node.dtype)
    calls = _rows(offsets[:, :0], *((home.base, offsets[:, k]) for k, home in enumerate(homes)))
    for extents in np.unique(steps.extents, axis=0):
        kernel = mover.bind(tuple(map(Stride, extents.tolist(), *strides[:, :-1].tolist())))
        calls.rows[(steps.extents == extents).all(axis=1), :2] = kernel.code, kernel.words.address
        calls.owners.append(kernel)
    return calls


def _following(stage: Stage, steps: Boxes, source: Home, target: Home) -> Calls:
    """The kernel checks each run against the source's bytes, since only the cells that are not padding lie there."""
    (operand,), (strides,), dtype = stage.node.operands, stage.strides([target.layout]), stage.node.dtype
    access_map = AccessMap(trace(operand, stage.loops.of(operand), source.layout)[-1], stage.loops.variables)
    if exact_dtype([access_map.access.offset, *access_map.access.conditions, *stage.reads[0].coordinates]) is object:
        raise LimitError("an index expression of this node may not fit in 64 bits")
    first = _checked(steps.low @ strides[:-1] + strides[-1] + target.shifts, strides[:-1], steps.extents, target)
    stored, spans = source.layout.dtype, list(map(range, steps.extents.max(axis=0).tolist()))
    traversal = Traversal(tuple(range(len(spans))), 0)
    if prod(map(len, spans)) > 1 and prod(stage.extents) > _FEW_CELLS:
        traversal = choose_traversal(access_map, spans, tuple(strides[:-1].tolist()), (stored.itemsize, dtype.itemsize))
    transport = Transport(stored, dtype, "copy", True, source.size > 0, True)
    code, owner = compiled_view(targets.host(), access_map.access, stage.loops.variables, traversal, transport)
    fill = next((layer.fill for layer in operand.layers if layer.padded), b"") or bytes(dtype.itemsize)
    padding, count = Memory(np.frombuffer(fill, np.uint8)), len(first)
    loops = np.stack([steps.low, steps.extents, np.broadcast_to(strides[:-1], steps.low.shape)], axis=2)
    words = np.column_stack(
        [np.full(count, max(source.size - stored.itemsize, 0)), source.shifts, loops.reshape(count, -1)]
    )
    calls = _rows(words, (source.base, source.start), (target.base, first), (ABSOLUTE, padding.address))
    calls.rows[:, 0] = code
    calls.owners.extend((owner, padding))
    return calls
