"""A group as a function: a loop over tiles, each of which takes its stages through the boxes that it needs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from viewstack.expr.core import Dim, Symbol
from viewstack.loops.arithmetic import ceiling, holds, least, magnitude, remainder, variable
from viewstack.loops.block import Block
from viewstack.loops.tree import Function
from viewstack.lowering.emit.kernels import Box, Strided, emit_box
from viewstack.lowering.emit.partitions import Addressed, emit_partitioned
from viewstack.lowering.emit.products import emit_product
from viewstack.lowering.emit.tiles import THREADS, tile_loops
from viewstack.lowering.passes.loop_passes import finished
from viewstack.lowering.schedule.grouping import LONG_ROW_BYTES
from viewstack.lowering.schedule.machine import CACHE_LINE, Machine
from viewstack.lowering.schedule.schedule import (
    Blocking,
    Group,
    Partitioning,
    Placement,
    is_padding,
    uncut_loops,
)
from viewstack.lowering.stages.bounds import Region, infer_bounds
from viewstack.lowering.stages.runs import straight_run
from viewstack.lowering.stages.stage import Reference, Stage, Value, in_bytes


class _Home(NamedTuple):
    """Where a value's first cell is, or would be if all of it were kept."""

    address: Dim
    strides: tuple[Dim, ...]


@lru_cache(maxsize=512)
def group_function(group: Group, parameters: tuple[Symbol, ...], machine: Machine) -> Function:
    """It takes the address of each stored value, the threads, and then the parameters of the lifted group."""
    block, tiled, last = Block(), dict(group.tiled), group.stages[-1]
    addresses = {number: variable(f"value{number}") for number in range(len(group.values)) if number not in tiled}
    homes = {number: _Home(name.expr, group.values[number].whole_strides) for number, name in addresses.items()}
    last_read = {source: k for k, stage in enumerate(group.stages) for source in stage.sources}
    slots: dict[int, int] = {}
    paddings = _paddings(group)
    for stage in reversed(paddings):
        last_read[stage.sources[0]] = max(last_read[stage.sources[0]], last_read[stage.result])
    with tile_loops(block, group) as (tile, part):
        if last.parts > 1:
            address, strides = homes[last.result]
            homes[last.result] = _Home(address + part * strides[0], strides)
        uncut = list(map(uncut_loops, group.placements))
        regions = infer_bounds(group.stages, {k: group.values[k] for k in tiled}, tile, uncut, block.let)
        for number, (stage, steps) in enumerate(zip(group.stages, regions.steps, strict=True)):
            if stage.result not in homes:
                slots[stage.result] = min(set(range(len(slots) + 1)).difference(slots.values()))
                value, cells = group.values[stage.result], regions.cells[stage.result]
                homes[stage.result] = _in_scratch(block, value, cells, tiled[stage.result], slots[stage.result])
            arrays = [_addressed(reference, group.values, homes) for reference in stage.references]
            is_needless: Dim = 0
            if stage in paddings:
                homes[stage.result], is_needless = _in_place(block, stage, arrays[0], steps, homes[stage.result])
            with block.when(-steps.absent - is_needless):
                _emit_stage(block, stage, arrays, steps, group.placements[number], machine)
            slots = {value: slot for value, slot in slots.items() if last_read[value] > number}
    is_hot = any(isinstance(placement, Partitioning) and placement.is_jagged for placement in group.placements)
    return finished(Function("group", "group", (*addresses.values(), THREADS, *parameters), block.body, is_hot))


def _paddings(group: Group) -> list[Stage]:
    """The copies that a tile does without if it meets no edge: one within borders, or a part of a long reduction."""
    if not (group.tiling.borders or group.stages[-1].formula.combine):
        return []
    writers, tiled = [stage.result for stage in group.stages], dict(group.tiled)
    return [
        stage
        for stage, placement in zip(group.stages, group.placements, strict=True)
        if stage.result in tiled and writers.count(stage.result) == 1
        if is_padding(stage, placement, group.values)
    ]


def _in_place(block: Block, stage: Stage, source: Addressed, steps: Region, scratch: _Home) -> tuple[_Home, Dim]:
    """Where a copy's readers find its cells. That is in its source if the second result is 1, and else in scratch."""
    values, slopes, room = straight_run(stage, steps.spans, block.let)
    wanted, address = list(scratch.strides), source.address.at(values)
    for axis, form in enumerate(stage.write.coordinates):
        for loop, _ in form.terms:
            wanted[axis] = block.let("stride", source.address.slope(slopes[loop]))
            address -= steps.spans[loop][0] * wanted[axis]
    # Kernels are made for the strides that are numbers.
    pairs = list(zip(scratch.strides, wanted, strict=True))
    errors = sum(magnitude(stride - other) for stride, other in pairs if isinstance(stride, int))
    stays = block.let("inside", holds(least(room, -errors)))
    strides = (old if isinstance(old, int) else block.let("stride", old + stays * (new - old)) for old, new in pairs)
    return _Home(block.let("home", scratch.address + stays * (address - scratch.address)), tuple(strides)), stays


def _in_scratch(block: Block, value: Value, cells: Region, padded: int | None, slot: int) -> _Home:
    strides, step = list(cells.extents), block.let("stride", value.dtype.itemsize)
    for axis in value.order:
        if axis == padded:
            lines = block.let("lines", ceiling(step, CACHE_LINE))
            # Rows that are a multiple of 16 lines apart would fall on few sets of the cache.
            padding = CACHE_LINE * (lines + 1 - least(remainder(lines, 16), 1)) - step
            step = block.let("stride", step + holds(step - LONG_ROW_BYTES) * padding)
        strides[axis], step = step, block.let("stride", step * block.let("extent", cells.extents[axis]))
    address = block.allocate("scratch", step, slot)
    return _Home(
        address - sum(low * stride for (low, _), stride in zip(cells.spans, strides, strict=True)), tuple(strides)
    )


def _addressed(reference: Reference, values: Sequence[Value], homes: dict[int, _Home]) -> Addressed:
    if reference.value is None:
        return Addressed(None, in_bytes(reference, None))
    value, home = values[reference.value], homes[reference.value]
    offset = in_bytes(reference, value, home.strides)
    return Addressed(value.dtype, offset._replace(constant=home.address + offset.constant))


def _emit_stage(
    block: Block, stage: Stage, arrays: Sequence[Addressed], steps: Region, placement: Placement, machine: Machine
) -> None:
    if isinstance(placement, Partitioning):
        emit_partitioned(block, stage, arrays, steps, placement)
        return
    firsts, loops = [low for low, _ in steps.spans], range(len(stage.extents))
    strided = (Strided(dtype, form.at(firsts), tuple(form.slope({k: 1}) for k in loops)) for dtype, form in arrays)
    extents = tuple(block.let("extent", extent) for extent in steps.extents)
    box = Box(stage.formula, extents, stage.kept, tuple(strided), stage.fill)
    if isinstance(placement, Blocking):
        emit_product(block, box, placement, machine)
    else:
        emit_box(block, box, placement)
