"""A matrix product as BLIS's loops around one micro-kernel. Tables of offsets let it walk windows in place."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import cast

from viewstack.expr.core import Dim, product
from viewstack.graph.dtypes import named
from viewstack.graph.layout import Vector
from viewstack.loops.arithmetic import ceiling, holds, least, most, quotient, round_up
from viewstack.loops.block import Block
from viewstack.loops.statuses import SLOTS
from viewstack.loops.tree import Call
from viewstack.lowering.emit.kernels import Box, Strided, emit_box, joined
from viewstack.lowering.emit.micro_kernels import micro_kernel, row_kernel
from viewstack.lowering.schedule.blocking import HEIGHT
from viewstack.lowering.schedule.machine import CACHE_LINE, Machine
from viewstack.lowering.schedule.schedule import Blocking, Vectorization
from viewstack.lowering.stages.stage import FEW_STEPS, Formula

_ENDS, _ROWS, _DEPTH, _PANEL, _SUMS = range(SLOTS - 5, SLOTS)
_OFFSET = named("int64")


def emit_product(block: Block, box: Box, schedule: Blocking, machine: Machine) -> None:
    _Product(block, joined(block, box, schedule.joins), schedule, machine).emit()


class _Product:
    def __init__(self, block: Block, box: Box, schedule: Blocking, machine: Machine) -> None:
        self._block, self._box, self._schedule, self._machine = block, box, schedule, machine
        self._arrays, self._extents = list(box.arrays), list(box.extents)
        self._a, self._b, self._size = schedule.a, 1 - schedule.a, box.formula.dtype.itemsize
        self._rows = tuple(loop for loop in schedule.rows if box.arrays[self._b].strides[loop] == 0)
        self._columns = tuple(loop for loop in schedule.columns if box.arrays[self._a].strides[loop] == 0)

    def emit(self) -> None:
        block, schedule, size = self._block, self._schedule, self._size
        rows, columns, depth = self._rows, self._columns, schedule.depth
        batch = [loop for loop in range(self._box.kept) if loop not in rows + columns]
        lengths = dict.fromkeys(batch, cast(Dim, 1)) | self._fitted(rows, schedule.mc, HEIGHT)
        lengths |= self._fitted(depth, schedule.kc, 1)
        if schedule.pack is None:
            lengths |= self._without_gaps(lengths)
            lengths |= dict.fromkeys(columns, schedule.nc * schedule.panels)
        else:
            lengths |= self._fitted(columns, schedule.nc, schedule.widths[0])
        mc, nc, kc = (block.let("cells", product(lengths[k] for k in loops)) for loops in (rows, columns, depth))
        # One more line keeps the rows of a wide panel on different sets of the cache.
        pitch = block.let(
            "pitch", round_up(nc, schedule.widths[-1]) * size + CACHE_LINE if schedule.pack else nc * size
        )
        row_offsets, depth_offsets = block.allocate("rows", 8 * mc, _ROWS), block.allocate("depth", 8 * kc, _DEPTH)
        sums = block.allocate("sums", mc * pitch, _SUMS)
        panel = block.allocate("panel", kc * pitch, _PANEL) if schedule.pack else 0
        is_deep = sum(self._extents[loop] - lengths[loop] for loop in depth)
        self._tabulate(self._arrays[self._a], rows, lengths, row_offsets)
        self._tabulate(self._arrays[self._a], depth, lengths, depth_offsets)
        end_offsets: Dim = 0
        if self._ends():
            end_offsets = block.allocate("ends", 8 * mc, _ENDS)
            self._tabulate(self._arrays[-1], rows, lengths, end_offsets)
        with self._blocks(batch, lengths), self._blocks(columns, lengths), self._blocks(rows, lengths) as top:
            with self._blocks(depth, lengths) as level:
                if schedule.pack is not None:
                    with block.when(most(is_deep - 1, -top)):
                        self._pack(self._dense(panel, depth, pitch), schedule.pack)
                self._multiply((row_offsets, depth_offsets, end_offsets), panel, sums, pitch, level)
            self._finish(self._dense(sums, rows, pitch))

    def _ends(self) -> list[Dim]:
        """The block's address in the target, and in an extra that is as large, if the kernel is to fetch them."""
        if not (self._schedule.fetches_ends and self._columns):
            return []
        *extras, target = self._arrays[2:]
        moving = (*self._rows[-1:], *self._columns)
        large = [extra for extra in extras if extra.dtype and all(extra.strides[loop] != 0 for loop in moving)]
        return [array.address for array in (target, *large[:1])]

    def _fitted(self, loops: Vector, room: Dim, multiple: int) -> dict[int, Dim]:
        """Even lengths of blocks that have about so many cells. The innermost loop is cut last."""
        lengths: dict[int, Dim] = {}
        for loop in reversed(loops):
            extent = self._extents[loop]
            even = round_up(ceiling(extent, ceiling(extent, room)), 1 if lengths else multiple)
            lengths[loop] = 1 if extent == 1 else self._block.let("length", least(even, extent))
            room = most(quotient(room, lengths[loop]), 1)
        return lengths

    def _without_gaps(self, lengths: dict[int, Dim]) -> dict[int, Dim]:
        """The micro-kernel reads a panel straight through, so outside a loop that is cut, a block takes one step."""
        found: dict[int, Dim] = {}
        span: Dim = self._schedule.nc * self._size
        for loop in reversed(self._schedule.depth):
            follows = holds(span - self._arrays[self._b].strides[loop])
            found[loop] = self._block.let("length", 1 + follows * (lengths[loop] - 1))
            span = self._block.let("span", span * found[loop])
        return found

    @contextmanager
    def _blocks(self, loops: Sequence[int], lengths: dict[int, Dim]) -> Iterator[Dim]:
        """Inside, the arrays and the extents are those of one block. It gives what is 0 only in the first."""
        outer, starts = (list(self._arrays), list(self._extents)), list[Dim]()
        with ExitStack() as nested:
            for loop in loops:
                start = nested.enter_context(self._block.loop("block", 0, self._extents[loop], step=lengths[loop]))
                rest = self._extents[loop] - start
                self._extents[loop] = 1 if lengths[loop] == 1 else self._block.let("extent", least(lengths[loop], rest))
                self._arrays = [array.moved(loop, start) for array in self._arrays]
                starts.append(start)
            yield sum(starts)
        self._arrays, self._extents = outer

    def _count(self, loops: Vector) -> Dim:
        return self._block.let("count", product(self._extents[loop] for loop in loops))

    def _row_major(self, loops: Vector, step: Dim) -> dict[int, Dim]:
        return {loop: step * self._count(loops[k + 1 :]) for k, loop in enumerate(loops)}

    def _dense(self, address: Dim, outer: Vector, pitch: Dim) -> Strided:
        strides = self._row_major(outer, pitch) | self._row_major(self._columns, self._size)
        return Strided(self._box.formula.dtype, address, tuple(strides.get(k, 0) for k in range(len(self._extents))))

    def _only(self, loops: Sequence[int]) -> tuple[Dim, ...]:
        return tuple(extent if loop in loops else 1 for loop, extent in enumerate(self._extents))

    def _tabulate(self, array: Strided, loops: Vector, lengths: dict[int, Dim], table: Dim) -> None:
        """The offset in an array of each step of some loops, from the start of a block.

        Outside a loop that is cut, a block takes one step. So a short block needs the first entries of a whole one's.
        """
        every = range(len(self._extents))
        strides = {loop: 8 * product(lengths[inner] for inner in loops[k + 1 :]) for k, loop in enumerate(loops)}
        entries = Strided(_OFFSET, table, tuple(strides.get(loop, 0) for loop in every))
        extents = tuple(lengths[loop] if loop in loops else 1 for loop in every)
        offsets = Strided(None, 0, array.strides)
        box = Box(Formula.copy(_OFFSET), extents, len(extents), (offsets, entries))
        lanes = loops[-1] if loops else None
        emit_box(self._block, box, Vectorization(loops, lanes, (self._machine.vector_bytes // 8, 1)))

    def _pack(self, panel: Strided, kernel: Vectorization) -> None:
        extents, formula = self._only(self._columns + self._schedule.depth), Formula.copy(self._box.formula.dtype)
        emit_box(self._block, Box(formula, extents, len(extents), (self._arrays[self._b], panel)), kernel)

    def _multiply(self, tables: tuple[Dim, Dim, Dim], panel: Dim, sums: Dim, pitch: Dim, level: Dim) -> None:
        row_offsets, depth_offsets, end_offsets = tables
        schedule, is_packed = self._schedule, self._schedule.pack is None
        a, b = self._arrays[self._a].address, self._arrays[self._b].address if is_packed else panel
        rows, depth = self._count(self._rows), self._count(schedule.depth)
        if schedule.panels > 1:
            panels = ceiling(self._count(self._columns), schedule.nc)
            apart = schedule.nc * self._arrays[self._b].strides[schedule.columns[0]]
            given = rows, row_offsets, depth, depth_offsets, panels, a, b, apart, sums, pitch, level
            self._block.add(Call(row_kernel(self._box.formula.dtype, schedule.nc), given))
            return
        b_pitch = schedule.nc * self._size if is_packed else pitch
        # The rows between them fetch the next block of the weights, a line at most in each step.
        pace = most(least(quotient(b_pitch, rows), CACHE_LINE // HEIGHT), 1) if is_packed else 0
        arguments = rows, row_offsets, depth, depth_offsets, self._count(self._columns), a, b, b_pitch, sums
        kernel = micro_kernel(
            self._box.formula.dtype, schedule.widths, is_packed, self._machine, len(self._ends()), self._run()
        )
        self._block.add(Call(kernel, (*arguments, pitch, level, b + depth * b_pitch, pace, end_offsets, *self._ends())))

    def _run(self) -> int:
        """The steps of the sum that the kernel takes from one address. A panel of one vector waits for addresses."""
        last = self._schedule.depth[-1]
        steps, is_narrow = self._extents[last], self._schedule.widths[0] * self._size == CACHE_LINE
        follows = self._arrays[self._a].strides[last] == self._size and self._machine.vector_bytes == CACHE_LINE
        return steps if is_narrow and follows and isinstance(steps, int) and 4 <= steps <= FEW_STEPS else 1

    def _finish(self, sums: Strided) -> None:
        *extras, target = self._arrays[2:]
        kept = self._box.kept
        box = Box(self._box.formula.finishing(), tuple(self._extents[:kept]), kept, (*extras, sums, target))
        if box.formula.moves:
            box = box._replace(arrays=(sums, target))
        emit_box(self._block, box, self._schedule.finish)
