"""A strided box as a call of a kernel, whose extents and strides are arguments, so that many boxes share it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from viewstack.expr.core import Dim, Expr
from viewstack.expr.polynomial import constant_of, exact_quotient
from viewstack.graph.dtypes import DType, can_read_as, converted, native
from viewstack.graph.elementwise.expressions import TOTAL, lowered
from viewstack.graph.elementwise.terms import Term
from viewstack.graph.nodes import SCANS
from viewstack.loops.arithmetic import holds, magnitude, remainder, variable
from viewstack.loops.block import Block
from viewstack.loops.tree import Access, Call, Cells, Function, LoopKind, Prefetch, Register, Store
from viewstack.lowering.passes.loop_passes import finished
from viewstack.lowering.schedule.machine import CACHE_LINE
from viewstack.lowering.schedule.schedule import Vectorization
from viewstack.lowering.stages.stage import FEW_STEPS, Formula
from viewstack.lowering.strides import SHORT_STRIDE

# A distance between two reads of up to this many bytes is compiled in.
_NEAR = 512
# A transposing copy that reads so many rows at once has more streams than the processor follows by itself.
_MANY_STREAMS = 8
# A product asks for the lines of its target so many bytes before it writes them.
_AHEAD = 1024


class Strided(NamedTuple):
    """The address of a box's first cell, and the bytes along each loop. With no dtype, it is a number and its steps."""

    dtype: DType | None
    address: Dim
    strides: tuple[Dim, ...]

    def moved(self, loop: int, steps: Dim) -> "Strided":
        return self._replace(address=self.address + self.strides[loop] * steps)


class Box(NamedTuple):
    """A formula on the `arrays`, of which the last is its target. With no others, it writes the `fill`."""

    formula: Formula
    extents: tuple[Dim, ...]
    kept: int
    arrays: tuple[Strided, ...]
    fill: bytes = b""


def emit_box(block: Block, box: Box, schedule: Vectorization) -> None:
    box = joined(block, _as_bits(box), [pair for pair in schedule.joins if {*pair} <= {*schedule.order}])
    order = [loop for loop in schedule.order if box.extents[loop] != 1]
    if not order:
        _emit_nest(block, box, schedule._replace(order=()))
        return
    lanes = schedule.lanes if schedule.lanes in order and schedule.widths != (1,) else None
    if lanes is not None and lanes < box.kept and box.arrays[-1].strides[lanes] == 0:
        lanes = None
    jammed = schedule.jammed if schedule.jammed in order and schedule.copies > 1 else None
    unrolled = [loop for loop in schedule.unrolled if loop in order and _is_short(box.extents[loop])]
    special = {lanes, jammed, *unrolled}
    arguments = _Arguments()
    general = box._replace(
        extents=tuple(arguments.extent(box.extents[loop], loop in special) for loop in order),
        kept=sum(loop < box.kept for loop in order),
        arrays=tuple(arguments.array(array, order, special, jammed is not None) for array in box.arrays),
    )
    position = {loop: k for k, loop in enumerate(order)}
    bare = Vectorization(
        tuple(range(len(order))),
        None if lanes is None else position[lanes],
        (1,) if lanes is None else schedule.widths,
        None if jammed is None else position[jammed],
        1 if jammed is None else schedule.copies,
        tuple(position[loop] for loop in unrolled),
        total=schedule.total,
    )
    block.add(Call(_kernel(general, bare, tuple(arguments.names)), tuple(arguments.values)))


def _is_short(extent: Dim) -> bool:
    return isinstance(extent, int) and extent <= FEW_STEPS


def _as_bits(box: Box) -> Box:
    """A fill, or a copy that converts nothing, is the same for all dtypes of one size."""
    stored = cast(DType, box.arrays[-1].dtype)
    if box.formula.combine or not box.formula.moves:
        return box
    if len(box.arrays) > 1 and not (box.arrays[0].dtype is not None and box.arrays[0].dtype == stored):
        return box._replace(fill=b"")
    if len(box.arrays) > 1 and native(stored) != box.formula.dtype:
        return box._replace(fill=b"")
    bits = np.dtype(f"{'u' if stored.itemsize in (1, 2, 4, 8) else 'V'}{stored.itemsize}")
    fill = converted(box.fill, box.formula.dtype, stored) if len(box.arrays) == 1 and any(box.fill) else b""
    arrays = tuple(array._replace(dtype=bits) for array in box.arrays)
    return Box(Formula(bits, (bits,) * (len(arrays) - 1)), box.extents, box.kept, arrays, fill)


def joined(block: Block, box: Box, joins: Sequence[tuple[int, int]]) -> Box:
    """The inner loop of a join takes over the outer one's steps, where the strides turn out to allow that."""
    extents = list(box.extents)
    for outer, inner in joins:
        if extents[outer] == 1:
            continue
        gaps = {array.strides[outer] - array.strides[inner] * extents[inner] for array in box.arrays}
        if any(isinstance(gap, int) and gap for gap in gaps):
            continue
        taken = block.let("joined", holds(-sum(map(magnitude, gaps))) * (extents[outer] - 1))
        extents[inner] = block.let("extent", extents[inner] * (taken + 1))
        extents[outer] = block.let("extent", extents[outer] - taken)
    return box._replace(extents=tuple(extents))


class _Arguments:
    """The dims of a box that a kernel is given, each in place of a parameter."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.values: list[Dim] = []
        self._strides: dict[tuple[int, Dim], Dim] = {}
        self._addresses: dict[tuple[Dim, tuple[Dim, ...]], tuple[int, Dim]] = {}

    def _new(self, name: str, value: Dim) -> Dim:
        self.names.append(f"{name}{sum(taken.startswith(name) for taken in self.names)}")
        self.values.append(value)
        return variable(self.names[-1]).expr

    def extent(self, value: Dim, is_special: bool) -> Dim:
        return value if is_special and _is_short(value) else self._new("extent", value)

    def array(self, array: Strided, order: Sequence[int], special: set[int | None], shares: bool) -> Strided:
        """A kernel that `shares` loads between its steps must see which strides are multiples of others."""
        strides: list[Dim] = []
        for loop in order:
            stride = array.strides[loop]
            if isinstance(stride, int) and abs(stride) <= SHORT_STRIDE and (loop in special or array.dtype is None):
                strides.append(stride)
            else:
                strides.append(self._stride(-1 if shares and loop in special else loop, stride))
        return Strided(array.dtype, self._address(array, tuple(strides)), tuple(strides))

    def _stride(self, family: int, stride: Dim) -> Dim:
        for (other, known), parameter in self._strides.items():
            ratio = 1 if known == stride else exact_quotient(stride, known) if family < 0 else None
            if other == family and isinstance(ratio, int) and abs(ratio) <= FEW_STEPS:
                return ratio * parameter
        self._strides[family, stride] = self._new("stride", stride)
        return self._strides[family, stride]

    def _address(self, array: Strided, strides: tuple[Dim, ...]) -> Dim:
        if not isinstance(array.address, Expr) and array.dtype is None and abs(array.address) <= FEW_STEPS:
            return array.address
        constant = constant_of(array.address)
        key = array.address - constant, strides
        if key not in self._addresses or abs(constant - self._addresses[key][0]) > _NEAR:
            self._addresses[key] = constant, self._new("array", array.address)
        first, parameter = self._addresses[key]
        return parameter + (constant - first)


@lru_cache(maxsize=1024)
def _kernel(box: Box, schedule: Vectorization, parameters: tuple[str, ...]) -> Function:
    block = Block()
    _emit_nest(block, box, schedule)
    formula = box.formula
    name = formula.reduction or ("fill" if len(box.arrays) == 1 else "copy" if formula.moves else "map")
    return finished(Function(name, "kernel", tuple(map(variable, parameters)), block.body, is_hot=True))


def _emit_nest(block: Block, box: Box, schedule: Vectorization) -> None:
    formula, arrays, steps = box.formula, list(box.arrays), dict[int, Dim]()

    def enter(loops: ExitStack, loop: int, moving: list[Strided]) -> None:
        kind: LoopKind = "unrolled" if loop in schedule.unrolled else "serial"
        widths: tuple[int, ...] = (1,)
        if loop == schedule.lanes:
            kind, widths = "vector", schedule.widths
        elif loop == schedule.jammed:
            kind, widths = "jammed", (schedule.copies, 1)
        step = loops.enter_context(block.loop("i" if loop < box.kept else "k", 0, box.extents[loop], kind, 1, widths))
        steps[loop] = step
        moving[:] = [array.moved(loop, step) for array in moving]

    with ExitStack() as results:
        for loop in (loop for loop in schedule.order if loop < box.kept):
            enter(results, loop, arrays)
        *reads, target = (Access(array.dtype, array.address) for array in arrays)
        if formula.moves and schedule.copies >= _MANY_STREAMS and reads and reads[0].dtype:
            # It asks for what lies ahead in each row that it reads, and for the next square's rows of the target.
            block.add(Prefetch(reads[0].address + 3 * CACHE_LINE))
            if schedule.lanes is not None and schedule.jammed is not None:
                row = schedule.widths[0] + remainder(steps[schedule.jammed], schedule.copies)
                block.add(Prefetch(target.address + row * box.arrays[-1].strides[schedule.lanes] + CACHE_LINE // 2))
        if not formula.reduction:
            block.add(Store(target, (_body(box, reads, formula.dtype),), formula.combine))
            return
        reduction_op = SCANS.get(formula.reduction, formula.reduction)
        total, count = Register("total", schedule.total or formula.dtype), len(formula.operands)
        if _stores_in_bursts(box, schedule):
            for offset in range(0, schedule.widths[0] * formula.dtype.itemsize, CACHE_LINE):
                block.add(Prefetch(target.address + offset + _AHEAD))
        with block.totals(total, reduction_op):
            with ExitStack() as reduction:
                for loop in (loop for loop in schedule.order if loop >= box.kept):
                    enter(reduction, loop, arrays)
                operands = [Access(array.dtype, array.address) for array in arrays[:count]]
                block.add(Store(total, (_body(box, operands, total.dtype),), reduction_op))
                if formula.scans:
                    running = Cells(((Term("total"), total.dtype),), (total,))
                    block.add(Store(Access(arrays[-1].dtype, arrays[-1].address), (running,)))
                    return
            terms = [(Term("total"), total.dtype)]
            if formula.epilogue != TOTAL:
                terms = lowered(formula.epilogue, formula.extras, formula.dtype, formula.final_type, "llvm")
            block.add(Store(target, (Cells(tuple(terms), (*reads[count:], total)),), formula.combine))


def _stores_in_bursts(box: Box, schedule: Vectorization) -> bool:
    """Whether many vectors of sums are finished at once. Nothing is computed while their stores wait for memory."""
    if not box.formula.multiplies or schedule.lanes is None or schedule.copies == 1:
        return False
    return box.arrays[-1].strides[schedule.lanes] == box.formula.dtype.itemsize


def _body(box: Box, reads: Sequence[Access], result: DType) -> Cells:
    formula = box.formula
    if formula.moves and not reads:
        return Cells(((Term("bits", (), int.from_bytes(box.fill, "little")), formula.dtype),), ())
    if formula.moves:
        stored = native(reads[0].dtype or formula.dtype)
        if not can_read_as(stored, formula.dtype):
            return Cells(tuple(lowered(formula.body, (stored,), formula.dtype, formula.dtype, "llvm")), tuple(reads))
        return Cells(((Term("read"), formula.dtype),), tuple(reads))
    return Cells(tuple(lowered(formula.body, formula.operands, formula.dtype, result, "llvm")), tuple(reads))
