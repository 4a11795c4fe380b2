"""The kinds of stage that a GPU tells apart, and how a stage's loops move through memory."""

from collections.abc import Container, Iterable, Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from viewstack.graph.dtypes import DEEP_SUM, DType, kind_of
from viewstack.graph.layout import Vector
from viewstack.lowering.stages.bounds import span_of
from viewstack.lowering.stages.runs import rough_strides
from viewstack.lowering.stages.stage import FEW_STEPS, Form, Reference, Stage, Value, in_bytes, work_of

# A thread loads up to so many bytes at once, from an address that is a multiple of them.
VECTOR_BYTES = 16
# A window is unrolled if it has no more taps, and all of them no more instructions.
_MOST_TAPS, _MOST_UNROLLED = 128, 1000
# A matrix product has at least so many rows and columns.
_SHORTEST_SIDE = 4
# A block for each of so many products with so few results would leave most of its threads idle.
_MANY_PRODUCTS, _SMALL_PRODUCT = 1024, 128


class Sides(NamedTuple):
    """The loops of a product's result that move both operands or neither, only the first, and only the second."""

    batch: Vector
    rows: Vector
    columns: Vector


def size_of(stage: Stage, loops: Iterable[int]) -> int:
    return prod(cast(int, stage.extents[loop]) for loop in loops)


def cells_of(value: Value) -> int:
    return prod(cast(Vector, value.shape))


def kept_loops(stage: Stage) -> Vector:
    """Those of the result that take several steps."""
    return tuple(loop for loop in range(stage.kept) if stage.extents[loop] != 1)


def depth_loops(stage: Stage) -> Vector:
    reduced = () if stage.formula.is_indexed else range(stage.kept, len(stage.extents))
    return tuple(loop for loop in reduced if stage.extents[loop] != 1)


def whole_spans(stage: Stage) -> list[tuple[int, int]]:
    return [(0, extent - 1) for extent in cast(Vector, stage.extents)]


def is_half(dtype: DType) -> bool:
    return kind_of(dtype) == "f" and dtype.itemsize == 2


def overlaps(stage: Stage, form: Form) -> bool:
    """Whether several steps reach one cell along a coordinate, as windows do."""
    low, high = cast(tuple[int, int], span_of(form, whole_spans(stage)))
    return size_of(stage, (loop for loop, _ in form.terms)) > high - low + 1


def sides_of(stage: Stage) -> Sides | None:
    """None unless it is a matrix product, for `tl.dot`."""
    formula = stage.formula
    if not formula.multiplies or formula.dtype != np.float32 or size_of(stage, depth_loops(stage)) <= FEW_STEPS:
        return None
    first, second = (read.numbers for read in stage.reads[:2])
    rows, columns = (tuple(k for k in kept_loops(stage) if k in own) for own in (first - second, second - first))
    batch = tuple(loop for loop in kept_loops(stage) if loop not in rows + columns)
    is_many_small = size_of(stage, rows + columns) < _SMALL_PRODUCT and size_of(stage, batch) >= _MANY_PRODUCTS
    if is_many_small or min(size_of(stage, rows), size_of(stage, columns)) < _SHORTEST_SIDE:
        return None
    return Sides(batch, rows, columns)


def is_long(stage: Stage) -> bool:
    """Whether a block's threads share its reduction. Each thread takes a short one, or a window, step by step."""
    depth = size_of(stage, depth_loops(stage))
    if depth <= FEW_STEPS:
        return False
    forms = (form for read in stage.reads for form in read.coordinates)
    is_large = depth > _MOST_TAPS or depth * work_of(stage.formula).body > _MOST_UNROLLED
    return is_large or sides_of(stage) is not None or not any(overlaps(stage, form) for form in forms)


def work_for_a_result(stage: Stage) -> int:
    """The instructions in its code."""
    body, epilogue, _ = work_of(stage.formula)
    taps = 1 if is_long(stage) else size_of(stage, depth_loops(stage))
    return taps * (body + bool(stage.formula.reduction)) + epilogue + len(stage.bends) + len(stage.conditions)


def sums_in_float64(stage: Stage) -> bool:
    """Whether it is a sum of so many terms that floats are added in float64, even by a product."""
    return stage.formula.reduction == "sum" and size_of(stage, depth_loops(stage)) > DEEP_SUM


def loops_of_axes(stage: Stage, reference: Reference, value: Value) -> list[int | None] | None:
    """The loop that counts along each axis of a value. None unless each cell is met once, and nothing is added up."""
    found = list[int | None]()
    if reference.flat or reference.conditions or stage.formula.combine:
        return None
    for form, size in zip(reference.coordinates, value.shape, strict=True):
        match form:
            case (((loop, 1),), 0) if loop < stage.kept and stage.extents[loop] == size and loop not in found:
                found.append(loop)
            case ((), 0) if size == 1:
                found.append(None)
            case _:
                return None
    return found if set(kept_loops(stage)) <= set(found) else None


def strides_of(stage: Stage, reference: Reference, values: Sequence[Value]) -> Vector:
    """About how many cells each loop moves."""
    if reference.value is None:
        return (0,) * len(stage.extents)
    value = values[reference.value]
    return tuple(abs(step) // value.dtype.itemsize for step in rough_strides(stage, in_bytes(reference, value)))


def main_strides(stage: Stage, values: Sequence[Value]) -> Vector:
    """Those of the operand that moves along the most steps, and of several the largest."""

    def weight(read: Reference) -> tuple[int, int]:
        moving = (loop for loop, step in enumerate(strides_of(stage, read, values)) if step)
        return size_of(stage, moving), 0 if read.value is None else cells_of(values[read.value])

    operands = stage.reads[: len(stage.formula.operands)]
    distinct = {(read.value, tuple(form.terms for form in read.coordinates)): read for read in operands}
    return strides_of(stage, max(distinct.values(), key=weight, default=stage.write), values)


def in_memory_order(loops: Iterable[int], strides: Sequence[int]) -> Vector:
    """From the outermost in. A loop that does not move is outermost."""
    return tuple(sorted(loops, key=lambda loop: (strides[loop] != 0, -strides[loop])))


def seen_through(stages: Iterable[Stage], values: Sequence[Value], inlined: Container[int]) -> list[Value]:
    """Each value that is not stored gets the strides of the memory that it is computed from."""
    found = list(values)
    for stage in stages:
        value = found[stage.result]
        if (
            stage.result in inlined
            and not sides_of(stage)
            and (axes := loops_of_axes(stage, stage.write, value)) is not None
        ):
            strides = main_strides(stage, found)
            steps = tuple(0 if loop is None else strides[loop] * value.dtype.itemsize for loop in axes)
            found[stage.result] = value._replace(strides=steps)
    return found
