"""The generator of a stage's loops over strided arrays, with its body and its epilogue compiled in.

The last vector of a row overlaps the one before it, so nothing outside the row is touched.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from llvmlite import ir

from viewstack.backends.cpu.codegen.builder import Builder, Value, Word, vector_type
from viewstack.backends.cpu.codegen.cells import combined, convert, splat
from viewstack.backends.cpu.codegen.expressions import evaluate, from_memory, to_memory
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import LoopVariant
from viewstack.graph.dtypes import DType, native, neutral
from viewstack.graph.elementwise.expressions import TOTAL, lowered
from viewstack.graph.elementwise.terms import Term

_I8 = np.dtype("i8")
# For each family of arrays, the bytes that the loops have moved it by.
_Moved = Sequence[Word]


def loop_kernel(_: Target, variant: LoopVariant) -> str:
    """Its words are the extent of each loop, and then the offset of each array.

    Its places are the scratch, and a table: the number of each array's base, and then the strides of each family.
    """
    return _Generator(variant).text


class _Generator:
    def __init__(self, variant: LoopVariant) -> None:
        self._k, self._variant, self._node = Builder(), variant, variant.node
        k, arrays, loops = self._k, variant.arrays, variant.kept + variant.reduced
        scratch, table = k.pointers[:2]
        self._extents, offsets = k.row(k.words, loops), k.row(k.words + 8 * loops, len(arrays))
        self._starts = [
            offset if own.stored is None else (scratch if own.in_scratch else k.row(k.bases, 1, base)[0]) + offset
            for own, offset, base in zip(arrays, offsets, k.row(table, len(arrays)), strict=True)
        ]
        families = range(1 + max(own.family for own in arrays))
        self._strides = [k.row(table + 8 * len(arrays), loops, family) for family in families]
        self._lane_loop = (loops if variant.across else variant.kept) - 1
        self._types = [native(dtype) for dtype in (*self._node.operand_types, *self._node.extra_types)]
        with self._loops(range(variant.kept), [k.word(0)] * len(families)) as (moved, fresh):
            lanes = 1 if variant.across else variant.lanes
            self._store(self._result(moved, lanes), moved, fresh)
        self.text = k.finish()

    @contextmanager
    def _loops(self, loops: range, moved: _Moved) -> Iterator[tuple[_Moved, Callable[[], Value] | None]]:
        """If one runs along the lanes, it also gives what finds the lanes that no earlier vector had."""
        k, lanes, fresh = self._k, self._variant.lanes, None
        with ExitStack() as nested:
            for loop in loops:
                wide = loop == self._lane_loop and lanes > 1
                index = first = nested.enter_context(k.loop(self._extents[loop], lanes if wide else 1))
                if wide:
                    index = k.minimum(first, self._extents[loop] - lanes)
                    fresh = self._from_lane(first - index)
                moved = [at + index * strides[loop] for at, strides in zip(moved, self._strides, strict=True)]
            yield moved, fresh

    def _from_lane(self, first: Word) -> Callable[[], Value]:
        """The mask compares integers as wide as the totals, so it needs no conversion."""
        k, lanes = self._k, self._variant.lanes
        kind = vector_type(np.dtype(f"u{self._variant.total.itemsize}"), lanes)
        return lambda: k.code.icmp_unsigned(
            ">=", ir.Constant(kind, list(range(lanes))), self._spread(k.code.trunc(first.value, kind.element), lanes)
        )

    def _spread(self, scalar: Value, lanes: int) -> Value:
        one = self._k.code.insert_element(splat(ir.VectorType(scalar.type, 1), 0), scalar, ir.IntType(32)(0))
        return self._k.splat(one, lanes)

    def _result(self, moved: _Moved, lanes: int) -> Value:
        """As the target stores it."""
        k, node, total, count = self._k, self._node, self._variant.total, len(self._node.operands)
        stored = self._variant.arrays[-1].stored
        assert stored is not None
        if not node.reduction:
            value = self._body(lambda number: self._read(number, moved, lanes), native(node.dtype), lanes)[-1]
            return to_memory(k, value, native(node.dtype), stored)
        totals = self._reduce(moved)
        if node.epilogue == TOTAL:
            return convert(k, totals, total, stored)
        totals = from_memory(k, totals, total, node.dtype)
        terms = lowered(node.epilogue, tuple(self._types[count:]), node.dtype, node.final_type, "llvm")
        value = evaluate(
            k, terms, lambda t: totals if t.op == "total" else self._read(count + int(t.leaf), moved, lanes), lanes
        )
        return to_memory(k, value[-1], node.final_type, stored)

    def _terms(self, dtype: DType) -> list[tuple[Term, DType]]:
        node = self._node
        return lowered(node.body, tuple(self._types[: len(node.operands)]), native(node.dtype), dtype, "llvm")

    def _body(self, read: Callable[[int], Value], dtype: DType, lanes: int) -> list[Value]:
        return evaluate(self._k, self._terms(dtype), lambda term: read(int(term.leaf)), lanes)

    def _reduce(self, moved: _Moved) -> Value:
        k, variant, op = self._k, self._variant, str(self._node.reduction)
        dtype, lanes, operands = variant.total, variant.lanes, range(len(self._node.operands))
        totals = k.variable(nothing := self._neutral(dtype, lanes))
        still = {number: self._read(number, moved, lanes) for number in operands if variant.arrays[number].still}
        with self._loops(range(variant.kept, variant.kept + variant.reduced), moved) as (inner, fresh):
            values = self._body(
                lambda number: still[number] if number in still else self._read(number, inner, lanes), dtype, lanes
            )
            last = self._terms(dtype)[-1][0]
            if (op, last.op, dtype.kind, fresh) == ("sum", "multiply", "f", None):
                totals.set(k.operate("llvm.fmuladd", *(values[at] for at in last.arguments), totals.get()))
            else:
                value = to_memory(k, values[-1], dtype, dtype)
                value = value if fresh is None else k.code.select(fresh(), value, nothing)
                totals.set(combined(k, op, dtype, totals.get(), value))
        found = totals.get()
        while variant.across and (half := found.type.count // 2):
            found = combined(k, op, dtype, *(k.shuffle(found, found, range(at, at + half)) for at in (0, half)))
        return found

    def _neutral(self, dtype: DType, lanes: int) -> Value:
        return splat(vector_type(dtype, lanes), neutral(str(self._node.reduction), dtype))

    def _read(self, number: int, moved: _Moved, lanes: int) -> Value:
        k, (stored, step, family, _, _) = self._k, self._variant.arrays[number]
        first, pitch = self._starts[number] + moved[family], self._strides[family][self._lane_loop]
        if stored is None:
            steps = k.code.mul(
                ir.Constant(vector_type(_I8, lanes), list(range(lanes))), self._spread(pitch.value, lanes)
            )
            return k.code.add(self._spread(first.value, lanes), steps)
        cells = self._load(first, stored, 1 if step == 0 else lanes, step, pitch)
        return k.splat(from_memory(k, cells, stored, self._types[number]), lanes)

    def _load(self, first: Word, dtype: DType, lanes: int, step: int | None, pitch: Word) -> Value:
        k, size = self._k, dtype.itemsize
        if lanes == 1 or step == 1:
            return k.load(first, dtype, lanes)
        if step == -1:
            cells = k.load(first - (lanes - 1) * size, dtype, lanes)
            return k.shuffle(cells, cells, range(lanes)[::-1])
        if step is None:
            cells = splat(vector_type(dtype, lanes), 0)
            for lane in range(lanes):
                cell = k.code.extract_element(k.load(first + pitch * lane, dtype, 1), ir.IntType(32)(0))
                cells = k.code.insert_element(cells, cell, ir.IntType(32)(lane))
            return cells
        # Two loads cover the cells, one from the first and one up to the last.
        width = lanes * (1 if step == 2 else 2)
        second = (lanes - 1) * step + 1 - width
        halves = k.load(first, dtype, width), k.load(first + second * size, dtype, width)
        return k.shuffle(*halves, [at if at < width else at - second + width for at in range(0, lanes * step, step)])

    def _store(self, cells: Value, moved: _Moved, fresh: Callable[[], Value] | None) -> None:
        k, lanes, (stored, step, family, _, _) = self._k, cells.type.count, self._variant.arrays[-1]
        first, pitch = self._starts[-1] + moved[family], self._strides[family][self._lane_loop]
        assert stored is not None
        if self._variant.continues:
            cells = cells if fresh is None else k.code.select(fresh(), cells, self._neutral(stored, lanes))
            cells = combined(k, str(self._node.reduction), stored, self._load(first, stored, lanes, step, pitch), cells)
        if lanes == 1 or step == 1:
            k.store(cells, first)
        elif step == -1:
            k.store(k.shuffle(cells, cells, range(lanes)[::-1]), first - (lanes - 1) * stored.itemsize)
        else:
            for lane in range(lanes):
                k.store(k.shuffle(cells, cells, [lane]), first + pitch * lane)
