"""Loop partitioning: a stage with bends or conditions goes run by run, and each run is a strided box."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from viewstack.expr.core import Dim
from viewstack.graph.dtypes import DType
from viewstack.loops.arithmetic import ceiling, least, magnitude
from viewstack.loops.block import Block
from viewstack.loops.statuses import Status
from viewstack.loops.tree import Assert
from viewstack.lowering.emit.kernels import Box, Strided, emit_box
from viewstack.lowering.schedule.schedule import Partitioning, Vectorization
from viewstack.lowering.stages.bounds import Region
from viewstack.lowering.stages.runs import Cursor
from viewstack.lowering.stages.stage import Form, Formula, Stage


class Addressed(NamedTuple):
    """A reference as an address in bytes."""

    dtype: DType | None
    address: Form


def emit_partitioned(
    block: Block, stage: Stage, arrays: Sequence[Addressed], steps: Region, schedule: Partitioning
) -> None:
    cursor, formula = Cursor(stage, block.let), stage.formula
    extents = steps.extents[: stage.kept]
    slopes: list[dict[int, Dim]] = [{loop: 1} for loop in range(stage.kept)]
    for loop in range(stage.kept):
        if loop not in schedule.serial + schedule.runs:
            cursor.place(loop, steps.spans[loop][0])
    if formula.reduction == "update":
        _check_every_index(block, stage, arrays[1].address)
    with ExitStack() as loops:
        for loop in schedule.serial:
            low, high = steps.spans[loop]
            cursor.place(loop, loops.enter_context(block.loop("i", low, high + 1)))
            extents[loop] = 1
        if formula.is_indexed:
            cursor.place(stage.kept, _checked_index(block, stage, arrays[1].address.at(cursor.values)))
            arrays, formula = (arrays[0], arrays[-1]), Formula.copy(formula.dtype)
        for loop in schedule.runs:
            period = schedule.period if loop == schedule.runs[-1] else 1
            first, count = steps.spans[loop][0], extents[loop]
            if period > 1:
                residue = loops.enter_context(block.loop("residue", 0, least(period, count)))
                first, count = first + residue, block.let("count", ceiling(count - residue, period))
            done, step = loops.enter_context(block.runs("run", count))
            cursor.place(loop, block.let("at", first + done * period))
            slopes[loop], extents[loop] = cursor.run(loop, period, count - done)
            step.append(extents[loop])
        strided = tuple(
            Strided(
                dtype, address.at(cursor.values), tuple(block.let("stride", address.slope(moved)) for moved in slopes)
            )
            for dtype, address in arrays
        )
        box = Box(formula, tuple(extents), stage.kept, strided, stage.fill)
        if not stage.conditions:
            _emit_run(block, box, schedule)
            return
        real = least(*(condition.at(cursor.values) for condition in stage.conditions))
        with block.when(real):
            _emit_run(block, box, schedule)
        if not stage.write.conditions and not (isinstance(real, int) and real >= 0):
            with block.otherwise():
                padding = box._replace(formula=formula._replace(operands=()), arrays=strided[-1:])
                emit_box(block, padding, schedule.kernel)


def _checked_index(block: Block, stage: Stage, address: Dim) -> Dim:
    index, size = block.load("index", address), stage.extents[-1]
    status = Status[stage.failure.upper()]
    block.add(Assert(index, status, (index, size)))
    block.add(Assert(size - 1 - index, status, (index, size)))
    return index


def _check_every_index(block: Block, stage: Stage, address: Form) -> None:
    """So that an update which fails has written nothing."""
    with ExitStack() as loops:
        steps = {loop: loops.enter_context(block.loop("i", 0, stage.extents[loop])) for loop, _ in address.terms}
        _checked_index(block, stage, address.at(steps))


def _emit_run(block: Block, box: Box, schedule: Partitioning) -> None:
    """By vectors if the arrays step along the lanes as they mostly do."""
    lanes = schedule.kernel.lanes
    if lanes is None or lanes not in schedule.runs:
        emit_box(block, box, schedule.kernel)
        return
    scalar, arrays, error = Vectorization(schedule.kernel.order), [], list[Dim]()
    for array, step in zip(box.arrays, schedule.steps or [None] * len(box.arrays), strict=True):
        if step is not None and not isinstance(array.strides[lanes], int):
            error.append(magnitude(array.strides[lanes] - step))
            array = array._replace(strides=(*array.strides[:lanes], step, *array.strides[lanes + 1 :]))
        arrays.append(array)
    # Lanes that add to one cell would lose all but one of their sums.
    if box.formula.combine and not isinstance(arrays[-1].strides[lanes], int):
        emit_box(block, box, scalar)
        return
    with block.when(-sum(error)):
        emit_box(block, box._replace(arrays=tuple(arrays)), schedule.kernel)
    if error:
        with block.otherwise():
            emit_box(block, box, scalar)
