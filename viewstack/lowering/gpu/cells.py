"""The cells of a group's stages as registers. A stored one is read, and any other is computed on the spot."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from itertools import product
from math import isfinite
from typing import NamedTuple, cast

import numpy as np

from viewstack.expr.core import Dim, Symbol, call, lone_atom
from viewstack.graph.dtypes import BOOL, SHORT_SUM, DType, long_sum_dtype, named
from viewstack.graph.elementwise.expressions import FIRST, TOTAL, lowered
from viewstack.graph.elementwise.operations import COMBINING_IN_TRITON
from viewstack.graph.elementwise.terms import Expression, Term, constant_of
from viewstack.loops.arithmetic import OPERATIONS, variable
from viewstack.loops.tree import Cells, Define, Dot, Element, Index, Read, Register, Store, Totals, Write
from viewstack.lowering.gpu.grouping import Group
from viewstack.lowering.gpu.kinds import (
    depth_loops,
    in_memory_order,
    is_half,
    is_long,
    loops_of_axes,
    main_strides,
    sides_of,
    size_of,
    strides_of,
    sums_in_float64,
    whole_spans,
)
from viewstack.lowering.gpu.scopes import Scopes
from viewstack.lowering.gpu.tiling import Tiling, threads_for
from viewstack.lowering.gpu.words import word_of
from viewstack.lowering.stages.bounds import span_of, with_bends
from viewstack.lowering.stages.stage import Form, Formula, Reference, Stage, in_bytes

OUTLIERS = variable("outliers")
_INT64 = named("int64")
# These have quicker code for a constant.
_TAKE_CONSTANTS = frozenset(("power", "floor_divide", "remainder", "fmod", "left_shift", "right_shift"))
_SMALL_CONSTANT = 4


class _Place(NamedTuple):
    """The steps of a stage, with its bends so far. Only the threads at which the `guards` hold need its result."""

    stage: Stage
    steps: dict[int, Dim]
    guards: tuple[Dim, ...] = ()

    def at(self, loops: Sequence[int], steps: Sequence[Dim]) -> "_Place":
        return self._replace(steps=self.steps | dict(zip(loops, steps, strict=True)))


class Evaluator:
    """`buffers` has the name of each stored value. Of a cell that no register holds, it moves one `word`."""

    def __init__(self, scopes: Scopes, group: Group, tiling: Tiling, buffers: Mapping[int, Symbol], word: int) -> None:
        self._scopes, self._tiling, self._buffers, self._word = scopes, tiling, buffers, word
        self._values, self._as_read, self._root = group.values, group.values_as_read, group.stages[-1]
        self._inlined = {stage.result: stage for stage in group.stages[:-1]}
        self._spans = cache(lambda stage: with_bends(stage, whole_spans(stage)))
        # These registers are 0 wherever their guards fail.
        self._loaded = set[Register]()

    def write(self, steps: Mapping[int, Dim], part: Dim) -> Write:
        """It computes one cell of the result, or of one part of its reduction."""
        root = self._root
        place, value = _Place(root, dict.fromkeys(range(len(root.extents)), 0) | dict(steps)), self._values[root.result]
        register = self._converted(self._compute(place, part), word_of(value.dtype))
        target = self._element(root.write, place)
        offset = target.offset + (part * size_of(root, range(root.kept)) if root.parts > 1 else 0)
        return Write(target._replace(offset=offset), register, root.formula.combine is not None)

    def _at(self, form: Form, place: _Place) -> Dim:
        stage = place.stage
        for number, _ in form.terms:
            if number not in place.steps:
                op, left, right = stage.bends[number - len(stage.extents)]
                first, second = self._at(left, place), self._at(right, place)
                spans = cast(list[tuple[int, int]], self._spans(stage))
                if op in ("//", "%"):
                    whole = self._scopes.quotient(first, cast(int, second), span_of(left, spans))  # type: ignore[arg-type]
                    place.steps[number] = whole if op == "//" else first - whole * second
                elif isinstance(first, int) and isinstance(second, int):
                    place.steps[number] = OPERATIONS[op](first, second)
                else:
                    place.steps[number] = self._scopes.let("b", call(op, first, second), spans[number])
        return form.at(place.steps)

    def _conditions(self, reference: Reference, place: _Place) -> tuple[Dim, ...]:
        found = (self._at(form, place) for form in reference.conditions)
        return tuple(condition for condition in found if not isinstance(condition, int) or condition < 0)

    def _element(self, reference: Reference, place: _Place) -> Element:
        guards = tuple(dict.fromkeys(place.guards + self._conditions(reference, place)))
        if reference.value is None:
            return Element(None, self._at(reference.coordinates[0], place), guards)
        value = self._values[reference.value]
        size = word_of(value.dtype).itemsize
        offset = in_bytes(reference, value).mapped(lambda step: cast(int, step) // size)
        return Element(self._buffers[reference.value], self._at(offset, place) + self._word, guards)

    def _cell(self, reference: Reference, place: _Place) -> Register:
        """In the dtype of its value."""
        scopes, number = self._scopes, reference.value
        dtype = _INT64 if number is None else word_of(self._values[number].dtype)
        if number not in self._inlined:
            element = self._element(reference, place)

            def read() -> Register:
                scopes.add(Read(register := scopes.register(dtype), element))
                self._loaded.add(register)
                return register

            return scopes.once(element, (element.offset, *element.conditions), read)
        stage = self._inlined[number]
        cell = [self._at(form, place) for form in reference.coordinates]
        axes = zip(loops_of_axes(stage, stage.write, self._values[number]) or (), cell, strict=True)
        steps = dict.fromkeys(range(len(stage.extents)), cast(Dim, 0)) | {k: at for k, at in axes if k is not None}
        inner = _Place(stage, steps, tuple(dict.fromkeys(place.guards + self._conditions(reference, place))))
        key = number, self._word, *cell, inner.guards
        return scopes.once(key, (*cell, *inner.guards), lambda: self._converted(self._compute(inner), dtype))

    def _compute(self, place: _Place, part: Dim = 0) -> Register:
        stage = place.stage
        formula, count = stage.formula, len(stage.formula.operands)
        if formula.is_indexed:
            return self._look_up(place)
        if formula.moves:
            return self._copy(place)
        if not formula.reduction:
            return self._body(place, formula.dtype)
        total = self._reduce(place, part) if is_long(stage) else self._unrolled(place)
        if formula.epilogue == TOTAL:
            return total if stage.parts > 1 else self._converted(total, formula.dtype)
        extras = self._reads(stage.reads[count:], formula.extras, place)
        total = self._converted(total, formula.dtype)
        return self._apply(formula.epilogue, extras, formula.dtype, formula.final_type, total)

    def _copy(self, place: _Place) -> Register:
        """Padding is the fill itself, and never a loaded value times zero."""
        stage, scopes = place.stage, self._scopes
        dtype = word_of(stage.formula.dtype)
        fill = int.from_bytes(stage.fill[self._word * dtype.itemsize :][: dtype.itemsize], "little")
        if not stage.reads:
            return self._define(Cells(((Term("bits", (), fill), dtype),), ()))
        source = self._cell(stage.reads[0], place)
        cell, conditions = self._converted(source, dtype), self._conditions(stage.reads[0], place)
        if conditions and (fill or source not in self._loaded):
            scopes.add(
                Define(new := scopes.register(dtype), Cells(((Term("read"), dtype),), (cell,)), conditions, fill)
            )
            return new
        return cell

    def _look_up(self, place: _Place) -> Register:
        stage, scopes = place.stage, self._scopes
        size, index = cast(int, stage.extents[-1]), self._converted(self._cell(stage.reads[1], place), _INT64)
        entry = scopes.variable("entry", 0, max(size - 1, 0))
        scopes.add(Index(entry, index, size, OUTLIERS))
        inside = place.at([stage.kept], [entry.expr])._replace(guards=() if size else (-1,))
        return self._converted(self._cell(stage.reads[0], inside), word_of(stage.formula.dtype))

    def _reads(self, reads: Sequence[Reference], dtypes: Sequence[DType], place: _Place) -> list[Register]:
        return [self._converted(self._cell(read, place), dtype) for read, dtype in zip(reads, dtypes, strict=False)]

    def _body(self, place: _Place, result: DType) -> Register:
        formula = place.stage.formula
        operands = self._reads(place.stage.reads, formula.operands, place)
        if _has_wide_terms(formula):
            return operands[0]
        return self._converted(self._apply(formula.body, operands, formula.dtype, formula.dtype), result)

    def _unrolled(self, place: _Place) -> Register:
        stage, loops = place.stage, depth_loops(place.stage)
        formula, dtype = stage.formula, _total_type(stage.formula)
        places = [place.at(loops, taps) for taps in product(*(range(size_of(stage, [loop])) for loop in loops))]
        total = self._body(places[0], dtype)
        if formula.reduction == "sum" and dtype.kind == "f":
            # As from any other sum, that of -0.0 is 0.0.
            total = self._operate("add", total, self._define(Cells(((Term("bits"), dtype),), ())))
        if not (formula.multiplies and dtype.kind == "f"):
            name = COMBINING_IN_TRITON[str(formula.reduction)]
            return reduce(lambda total, tap: self._operate(name, total, self._body(tap, dtype)), places[1:], total)
        for tap in places[1:]:
            total = self._operate("fma", *self._reads(stage.reads, formula.operands, tap), total)
        return total

    def _reduce(self, place: _Place, part: Dim) -> Register:
        stage, scopes, sides = place.stage, self._scopes, sides_of(place.stage)
        formula, size = stage.formula, size_of(stage, depth_loops(stage))
        width = threads_for(stage, self._tiling, stage is self._root, sides_of(self._root) is not None)
        turns = -(-size // (width * stage.parts))
        is_precise = sums_in_float64(stage) or (formula.reduction == "sum" and not sides and turns > SHORT_SUM)
        total = scopes.register(long_sum_dtype(formula.dtype) if is_precise else _total_type(formula))
        strides = strides_of(stage, stage.reads[0], self._as_read) if sides else main_strides(stage, self._as_read)
        loops = in_memory_order(depth_loops(stage), strides)
        own: tuple[Dim, Dim] | None = None
        if stage is self._root or (sides_of(self._root) and not sides):
            # Only a row that stays in registers gains from having no loop.
            own = 0, turns
        if stage.parts > 1:
            first = scopes.let("turn", part * turns)
            own = first, first + turns
        with (
            scopes.nested(lambda body: Totals((total,), str(formula.reduction), body)),
            scopes.along("k", size, width, own) as counter,
        ):
            inner = place.at(loops, scopes.digits(counter, [size_of(stage, [loop]) for loop in loops]))
            if sides:
                first_factor, second_factor = factors = [self._cell(read, inner) for read in stage.reads[:2]]
                # Products of 16-bit floats are exact in float32, so only the speed differs.
                if first_factor.dtype != second_factor.dtype or not is_half(first_factor.dtype):
                    factors = [self._converted(factor, formula.dtype) for factor in factors]
                (rows,), (columns,) = (scopes.threads_under(place.steps[loop] for loop in side) for side in sides[1:])
                scopes.add(Dot(total, (factors[0], factors[1]), (rows, columns, cast(Symbol, lone_atom(counter)))))
            else:
                step = Cells(((Term("read"), total.dtype),), (self._body(inner, total.dtype),))
                scopes.add(Store(total, (step,), formula.reduction))
        return total

    def _apply(
        self, expression: Expression, reads: list[Register], dtype: DType, result: DType, total: Register | None = None
    ) -> Register:
        """A constant is an argument, since it may come from a size, as a mean's divisor does."""
        if expression == FIRST:
            return self._converted(reads[0], result)
        terms, kept = list(expression), {k for t in expression if t.op in _TAKE_CONSTANTS for k in t.arguments}
        for position, term in enumerate(expression):
            own = named(term.dtype) if term.dtype else dtype
            if term.op == "constant" and position not in kept and not _is_common(float(term.leaf)):
                bits = int.from_bytes(constant_of(term, own).tobytes(), "little")
                terms[position] = Term("read", (), len(reads))
                reads = [*reads, self._once(Cells(((Term("argument", (), bits), own),), ()))]
        code = lowered(tuple(terms), tuple(read.dtype for read in reads), dtype, result, "triton")
        return self._define(Cells(tuple(code), (*reads, *filter(None, [total]))))

    def _operate(self, op: str, *registers: Register) -> Register:
        dtype, count = registers[0].dtype, len(registers)
        expression = (*(Term("read", (), k) for k in range(count)), Term(op, tuple(range(count))))
        return self._define(Cells(tuple(lowered(expression, (dtype,) * count, dtype, dtype, "triton")), registers))

    def _converted(self, register: Register, dtype: DType) -> Register:
        if register.dtype == dtype:
            return register
        return self._define(Cells(tuple(lowered(FIRST, (register.dtype,), dtype, dtype, "triton")), (register,)))

    def _once(self, cells: Cells) -> Register:
        return self._scopes.once(cells, (), lambda: self._define(cells))

    def _define(self, cells: Cells) -> Register:
        self._scopes.add(Define(register := self._scopes.register(cells.terms[-1][1]), cells))
        return register


def _is_common(number: float) -> bool:
    return not isfinite(number) or (abs(number) <= _SMALL_CONSTANT and (2 * number).is_integer())


def _total_type(formula: Formula) -> DType:
    if _has_wide_terms(formula):
        return formula.operands[0]
    return named("uint8") if formula.dtype == BOOL else formula.dtype


def _has_wide_terms(formula: Formula) -> bool:
    """Whether it adds float64, such as the parts of a long sum, and rounds only their total."""
    is_a_plain_sum = (formula.reduction, formula.body) == ("sum", FIRST)
    return is_a_plain_sum and formula.operands[0] == np.float64 and formula.dtype == np.float32
