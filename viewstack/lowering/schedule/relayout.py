"""Laying an operand out for its reader: by choosing how its producer writes it, by a copy, or by packing it once."""

from math import inf, prod
from typing import cast

from viewstack.expr.core import Dim, product
from viewstack.graph.layout import row_major_strides
from viewstack.lowering.hints import Hints
from viewstack.lowering.schedule.constants import constant_origins
from viewstack.lowering.schedule.machine import Machine
from viewstack.lowering.schedule.schedule import Blocking
from viewstack.lowering.schedule.vectorizing import Nest, vectorizations
from viewstack.lowering.stages.stage import (
    FEW_STEPS,
    Form,
    Formula,
    Pipeline,
    Reference,
    Stage,
    Value,
    copy_stage,
    loop_form,
)

# In cycles: to copy a cell, to transpose one on its way, and to have a stage at all.
COPYING, _TRANSPOSING, _A_STAGE = 0.25, 0.25, 3000


class Relayout:
    """A pipeline's `values`, and the stages that are still `pending`, as the readers ask for other layouts."""

    def __init__(self, pipeline: Pipeline, hints: Hints, machine: Machine) -> None:
        self.values, self.pending, self.stored = list(pipeline.values), list(pipeline.stages), set(pipeline.stored)
        self.constants = set(constant_origins(pipeline))
        # A large table that is also multiplied, as a tied embedding is, would be held twice if it were packed.
        tables = {stage.sources[0] for stage in pipeline.stages if stage.formula.reduction == "lookup"}
        self._tables = {table for table in tables if hints(self.values[table].nbytes) > machine.level_2}
        # The values whose layout no reader has relied on yet.
        self.free = set(range(len(self.values))) - self.stored
        self._hints, self._machine = hints, machine

    def cells(self, stage: Stage, read: Reference) -> tuple[int, int]:
        """Those in its value, and the steps that move it."""
        shape = self.values[cast(int, read.value)].shape
        return self._hints(product(shape)), self._hints(product(stage.extents[loop] for loop in read.numbers))

    def can_prepack(self, stage: Stage, read: Reference) -> bool:
        dims = [stage.extents[loop] for loop in read.numbers]
        dims += [dim for form in read.coordinates for dim in (form.constant, *(scale for _, scale in form.terms))]
        if read.value not in self.constants or not all(isinstance(dim, int) for dim in dims):
            return False
        cells, steps = self.cells(stage, read)
        return steps <= cells and read.value not in self._tables

    def _axis_along(self, stage: Stage, read: Reference, loop: int) -> int | None:
        """The axis of its value that a loop steps through cell by cell, if the read takes about all of that value."""
        moved = [
            (k, scale) for k, form in enumerate(read.coordinates) for number, scale in form.terms if number == loop
        ]
        if read.flat or [scale for _, scale in moved] != [1]:
            return None
        axis, (cells, steps) = moved[0][0], self.cells(stage, read)
        if read.value in self.free:
            return axis
        # Where loops split the axis, as groups do the filters, a copy in their order keeps each part together.
        is_split = len(read.coordinates[axis].terms) > 1 and steps <= cells
        return axis if 2 * cells <= 3 * steps and not is_split else None

    def costs(self, stage: Stage, nest: Nest) -> tuple[tuple[float, ...], ...]:
        """For each read and each loop, that of making the read lie along the loop."""
        if prod(nest.extents) < _A_STAGE:
            return ()
        loops = range(len(stage.extents))
        return tuple(
            tuple(self._cost_of_relaying(stage, nest, k, loop) for loop in loops) for k in range(len(stage.reads))
        )

    def _cost_of_relaying(self, stage: Stage, nest: Nest, number: int, loop: int) -> float:
        """In cycles for each step of the stage."""
        read, strides, size = stage.reads[number], nest.strides[number], nest.sizes[number]
        dtype, steps = (*stage.formula.operands, *stage.formula.extras)[number], prod(nest.extents)
        is_fine = strides[loop] == 0 or (strides[loop] == size and size >= dtype.itemsize)
        if read.value is None or nest.extents[loop] < FEW_STEPS or is_fine:
            return inf
        axis, (whole, moving) = self._axis_along(stage, read, loop), self.cells(stage, read)
        # The reads of a stencil share one copy.
        cells = moving if axis is None else whole / stage.sources.count(read.value)
        if axis is not None and read.value in self.free and self.values[read.value].dtype == dtype:
            return cells * (0 if abs(strides[loop]) <= 4 * size else _TRANSPOSING) / steps
        if stage.formula.moves and not stage.formula.combine:
            return inf
        if self.can_prepack(stage, read):
            return _A_STAGE / steps / 10
        order = sorted((k for k, stride in enumerate(strides) if stride), key=lambda k: k == loop)
        shape = tuple(nest.extents[k] for k in order)
        arrays = tuple(strides[k] for k in order), row_major_strides(shape, dtype.itemsize)
        copy = Nest(Formula.copy(dtype), shape, len(shape), arrays, (size, dtype.itemsize), calls=steps // prod(shape))
        each = min(option.cycles for option in vectorizations(copy, self._machine)) + COPYING / 2
        return (cells * each + _A_STAGE) / steps

    def relaid(self, stage: Stage, number: int, loop: int, copies: dict[int | None, int]) -> Reference:
        """The same cells in the dtype that they are read as, side by side along a loop."""
        read, dtype = stage.reads[number], (*stage.formula.operands, *stage.formula.extras)[number]
        axis, source = self._axis_along(stage, read, loop), self.values[cast(int, read.value)]
        if axis is None:
            loops = sorted(read.numbers, key=lambda moving: moving == loop)
            shape = tuple(stage.extents[moving] for moving in loops)
            cells = _in_other_loops(read, {moving: loop_form(k) for k, moving in enumerate(loops)})
            return Reference(self._copy(cells, Value(dtype, shape)), tuple(map(loop_form, loops)))
        if read.value in self.free and source.dtype == dtype:
            self.values[read.value] = source._replace(inner=axis)
            return read
        return self._copied(read, Value(dtype, source.shape, inner=axis), copies)

    def _copied(self, read: Reference, value: Value, copies: dict[int | None, int]) -> Reference:
        if read.value not in copies or self.values[copies[read.value]] != value:
            copies[read.value] = self._copy(
                Reference(read.value, tuple(map(loop_form, range(len(value.shape))))), value
            )
        return read._replace(value=copies[read.value])

    def _copy(self, read: Reference, value: Value) -> int:
        self.values.append(value)
        self.pending.append(copy_stage(value.dtype, value.shape, read, len(self.values) - 1))
        return len(self.values) - 1

    def prepacked(self, stage: Stage, read: Reference, blocking: Blocking) -> Reference:
        """A value of (batch, panel, depth, column of the panel). The reference is right at a panel's first column."""
        (column,), nr = blocking.columns, blocking.nc
        batch = [loop for loop in blocking.batch if loop in read.numbers]
        loops, width = [*batch, column, *blocking.depth], cast(int, stage.extents[column])
        shape = [-(-width // nr) if loop == column else cast(int, stage.extents[loop]) for loop in loops]
        in_panels = Form(((len(batch), nr), (len(loops), 1)))
        cells = _in_other_loops(read, {loop: loop_form(k) for k, loop in enumerate(loops)} | {column: in_panels})
        if width % nr:
            cells = cells._replace(conditions=(Form(((len(batch), -nr), (len(loops), -1)), width - 1),))
        packed = self._copy(cells, Value(stage.formula.dtype, (*shape, nr)))
        self.stored.add(packed)
        strides = dict(zip(loops, row_major_strides(shape, nr), strict=True))
        strides[column] //= nr
        return Reference(packed, (Form(tuple(sorted(strides.items()))),), flat=True)


def _in_other_loops(read: Reference, loops: dict[int, Form]) -> Reference:
    def substituted(form: Form) -> Form:
        terms: list[tuple[int, Dim]] = [
            (k, scale * step) for loop, scale in form.terms for k, step in loops[loop].terms
        ]
        return Form(tuple(sorted(terms, key=lambda term: term[0])), form.constant)

    return read._replace(coordinates=tuple(map(substituted, read.coordinates)))
