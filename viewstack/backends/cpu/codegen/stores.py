"""The code of a `Store`, and of the registers that totals are kept in."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
from llvmlite import ir

from viewstack.backends.cpu.codegen.builder import Builder, Value, Variable, Word, vector_type
from viewstack.backends.cpu.codegen.cells import combined, convert, splat
from viewstack.backends.cpu.codegen.expressions import evaluate, from_memory, to_memory
from viewstack.backends.cpu.codegen.integers import Integers
from viewstack.backends.cpu.codegen.vectors import LONGEST_SHUFFLE, count_lanes, load_lanes, store_lanes
from viewstack.expr.core import Dim, Expr, Symbol
from viewstack.expr.polynomial import split_on
from viewstack.graph.dtypes import DType, neutral
from viewstack.graph.elementwise.terms import Term
from viewstack.loops.tree import Access, Cells, Register, Store

_INT64 = np.dtype("i8")


class Lanes(NamedTuple):
    """Those of the vector loop that the code is in. An earlier vector has had the first `stale` of them.

    `reads` are all that the loop makes in each turn.
    """

    counter: Symbol | None = None
    width: int = 1
    stale: Word | None = None
    reads: frozenset[Access | Register] = frozenset()


class _Total(NamedTuple):
    """It has a variable for each width of vector that adds to it."""

    reduction: str
    lanes: Lanes
    variables: dict[int, Variable]


class Stores:
    def __init__(self, k: Builder, integers: Integers) -> None:
        self._k, self._integers, self.lanes = k, integers, Lanes()
        self._totals: dict[Register, _Total] = {}
        # No kernel reads what it writes, but to combine with it. So a cell is loaded once in a block.
        self._loaded: dict[tuple[Access | Register, DType | None], Value] = {}
        self._block = None

    def start(self, register: Register, reduction: str, widths: Iterable[int]) -> None:
        nothing = neutral(reduction, register.dtype)
        variables = {width: self._k.variable(splat(vector_type(register.dtype, width), nothing)) for width in widths}
        self._totals[register] = _Total(reduction, self.lanes, variables)

    def emit(self, store: Store) -> None:
        if self._block is not self._k.code.block:
            self._block, self._loaded = self._k.code.block, {}
        if isinstance(store.target, Register):
            self._add(store.target, store.values[0])
            return
        k, stored = self._k, cast(DType, store.target.dtype)
        first, step = self._integers(store.target.address), self._step(store.target.address)
        parts = [self._stored(cells, stored) for cells in store.values]
        if store.combine:
            dtype = stored.newbyteorder("=")
            before = convert(k, load_lanes(k, first, step, stored, self.lanes.width), stored, dtype)
            after = combined(k, store.combine, dtype, before, convert(k, parts[0], stored, dtype))
            parts = [convert(k, self._where_fresh(after, before, dtype), dtype, stored)]
        store_lanes(k, parts, first, step, stored.itemsize)

    def _add(self, register: Register, cells: Cells) -> None:
        k, (reduction, lanes, variables), dtype = self._k, self._totals[register], register.dtype
        values, (last, given) = self._values(cells), cells.terms[-1]
        before = variables[self.lanes.width].get()
        if (reduction, last.op, dtype.kind) == ("sum", "multiply", "f"):
            after = k.operate("llvm.fmuladd", *(values[at] for at in last.arguments), before)
        else:
            after = combined(k, reduction, dtype, before, to_memory(k, values[-1], given, dtype))
        variables[self.lanes.width].set(after if lanes is self.lanes else self._where_fresh(after, before, dtype))

    def _where_fresh(self, after: Value, before: Value, dtype: DType) -> Value:
        """The mask compares integers as wide as the cells, so it needs no conversion."""
        k, (_, count, stale, _) = self._k, self.lanes
        if stale is None:
            return after
        kind = vector_type(np.dtype(f"u{dtype.itemsize}"), count)
        first = k.spread(k.code.trunc(stale.value, kind.element), count)
        return k.code.select(k.code.icmp_unsigned(">=", ir.Constant(kind, list(range(count))), first), after, before)

    def _stored(self, cells: Cells, stored: DType) -> Value:
        (term, dtype), lanes = cells.terms[-1], self.lanes.width
        if term.op == "bits":
            return splat(vector_type(stored, lanes), int(term.leaf))
        return to_memory(self._k, self._values(cells)[-1], dtype, stored)

    def _values(self, cells: Cells) -> list[Value]:
        types = dict(cells.terms)

        def leaf(term: Term) -> Value:
            place, dtype = cells.reads[int(term.leaf) if term.op == "read" else -1], types[term]
            if (place, dtype) not in self._loaded or isinstance(place, Register):
                self._loaded[place, dtype] = self._k.splat(self._read(place, dtype), self.lanes.width)
            return self._loaded[place, dtype]

        return evaluate(self._k, cells.terms, leaf, self.lanes.width)

    def _read(self, place: Access | Register, dtype: DType) -> Value:
        k = self._k
        if isinstance(place, Register):
            return from_memory(k, self._total(place), place.dtype, dtype)
        first, step = self._integers(place.address), self._step(place.address)
        if place.dtype is None:
            return from_memory(k, count_lanes(k, first, step, self.lanes.width), _INT64, dtype)
        cells = self._of_whole_pixels(place, step) or load_lanes(k, first, step, place.dtype, self.lanes.width)
        return from_memory(k, cells, place.dtype, dtype)

    def _of_whole_pixels(self, channel: Access, step: Word | int) -> Value | None:
        """Where the loop reads every channel of interleaved pixels, those are loaded once, and shuffled for each."""
        k, lanes, dtype = self._k, self.lanes.width, cast(DType, channel.dtype)
        count = step // dtype.itemsize if isinstance(step, int) and step % dtype.itemsize == 0 else 0
        if lanes == 1 or not 1 < count <= LONGEST_SHUFFLE:
            return None
        for position in reversed(range(count)):
            pixel = [
                channel._replace(address=channel.address + (at - position) * dtype.itemsize) for at in range(count)
            ]
            if self.lanes.reads.issuperset(pixel):
                if (pixel[0], None) not in self._loaded:
                    self._loaded[pixel[0], None] = k.load(self._integers(pixel[0].address), dtype, lanes * count)
                pixels = self._loaded[pixel[0], None]
                return k.shuffle(pixels, pixels, range(position, lanes * count, count))
        return None

    def _total(self, register: Register) -> Value:
        """The lanes of wider variables are folded in half until they are as many as the next one's."""
        k, (reduction, _, variables) = self._k, self._totals[register]
        widest, *narrower = sorted(variables, reverse=True)
        found = variables[widest].get()
        for width in narrower:
            while found.type.count > width:
                half = found.type.count // 2
                halves = (k.shuffle(found, found, range(at, at + half)) for at in (0, half))
                found = combined(k, reduction, register.dtype, *halves)
            found = combined(k, reduction, register.dtype, found, variables[width].get())
        return found

    def _step(self, address: Dim) -> Word | int:
        if self.lanes.counter is None or not isinstance(address, Expr):
            return 0
        step = split_on(address, self.lanes.counter)[0]
        return step if isinstance(step, int) else self._integers(step)
