"""The generator of strided copies, which may convert on the way, and combine with what is there."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from viewstack.backends.cpu.codegen.builder import Builder, Value, Word, vector_type
from viewstack.backends.cpu.codegen.cells import combined, convert, splat
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Combine, CopyStrategy, copy_strategies
from viewstack.graph.dtypes import DType, neutral
from viewstack.lowering.panel import CACHE_LINE

# A "stack" combines this many rows in registers before it touches the target.
_STACKED = 4


class _Axis(NamedTuple):
    extent: Word
    source: Word
    target: Word


def copy_kernel(target: Target, source_type: DType, target_type: DType, combine: Combine) -> str:
    """Copies a box of three axes at each `(source, target)` row of a table, in one of its `copy_strategies`.

    Its words are the strategy, the number of rows in the table, `extent, source stride, target stride` for each axis,
    a strip's length along each of the last two, and the table. One strip of every box is copied before the next.
    """
    k = Builder()
    strategy, count, *axes, row_strip, cell_strip, table = k.row(k.words, 14)
    planes, all_rows, all_cells = (_Axis(*axes[first : first + 3]) for first in (0, 3, 6))
    with k.loop(all_rows.extent, row_strip) as top, k.loop(all_cells.extent, cell_strip) as left:
        rows = all_rows._replace(extent=k.minimum(all_rows.extent - top, row_strip))
        cells = all_cells._replace(extent=k.minimum(all_cells.extent - left, cell_strip))
        corner = [k.pointers[side] + top * rows[1 + side] + left * cells[1 + side] for side in (0, 1)]
        plane = _Plane(k, source_type, target_type, combine, rows, cells)
        for number, chosen in enumerate(copy_strategies(target, source_type, target_type, combine)):
            with k.when(strategy.equals(number)), k.loop(count) as entry, k.loop(planes.extent) as p:
                starts = k.row(k.words + table, 2, entry)
                plane.copy(chosen, *(corner[side] + starts[side] + p * planes[1 + side] for side in (0, 1)))
    return k.finish()


class _Plane(NamedTuple):
    """Emits the copy of some rows of cells."""

    k: Builder
    source_type: DType
    target_type: DType
    combine: Combine
    rows: _Axis
    cells: _Axis

    def copy(self, chosen: CopyStrategy, source: Word, result: Word) -> None:
        if chosen.kind == "transpose":
            self._transpose(chosen.lanes, source, result)
        elif chosen.kind in ("split", "join"):
            self._regroup(chosen, source, result)
        elif chosen.kind == "stack":
            self._stack(chosen.lanes, source, result)
        else:
            with self.k.loop(self.rows.extent) as row:
                self._row(chosen, source + row * self.rows.source, result + row * self.rows.target)

    def _row(self, chosen: CopyStrategy, source: Word, result: Word) -> None:
        k, (kind, lanes, group), size = self.k, chosen, self.source_type.itemsize
        if kind == "strided":
            return self._one_by_one(source, result, k.word(0))
        if kind == "long":
            return self._long_run(source, result, lanes // 16)
        if kind == "fold":
            return self._write(self._folded(source, max(lanes // 4, 1), group == 1), result)
        value = self._read(source, 1) if kind == "splat" else None

        def read(cell: Word, n: int) -> Value:
            if kind == "splat":
                return k.shuffle(value, value, [0] * n)
            if kind == "reverse":
                vector = self._read(source - (cell + (n - 1)) * size, n)
                return k.shuffle(vector, vector, range(n)[::-1])
            if kind == "skip":
                return self._every(source + cell * self.cells.source, n, group)
            return self._read(source + cell * size, n) if kind == "run" else self._collect(source, cell, n)

        self._along(lanes, lambda cell, n: self._write(read(cell, n), result + cell * self.target_type.itemsize))

    def _along(self, lanes: int, move: Callable[[Word, int], None]) -> None:
        k, cells = self.k, self.cells.extent
        if self.combine == "copy":
            # The last vector is moved back to overlap its neighbour.
            with k.loop(cells - lanes, lanes) as cell:
                move(cell, lanes)
            move(cells - lanes, lanes)
        else:
            done = k.variable(0)
            for width in dict.fromkeys((lanes, min(lanes, 4), 1)):
                with k.loop(cells - (width - 1), width, done) as cell:
                    move(cell, width)

    def _long_run(self, source: Word, result: Word, lanes: int) -> None:
        """The first vector and the last four overlap their neighbours. No store between them straddles a cache line."""
        k, cells, size = self.k, self.cells.extent, self.target_type.itemsize

        def move(cell: Word, vectors: int) -> None:
            for at in (cell + n * lanes for n in range(vectors)):
                self._write(self._read(source + at * self.source_type.itemsize, lanes), result + at * size)

        move(k.word(0), 1)
        aligned = (result // (lanes * size) * (lanes * size) + lanes * size - result) // size
        with k.loop(cells - 4 * lanes, 4 * lanes, k.variable(aligned)) as cell:
            move(cell, 4)
        move(cells - 4 * lanes, 4)

    def _one_by_one(self, source: Word, result: Word, first: Word) -> None:
        done, (cells, reads, writes) = self.k.variable(first), self.cells
        for unrolled in (4, 1):
            with self.k.loop(cells - (unrolled - 1), unrolled, done) as cell:
                start, to = source + cell * reads, result + cell * writes
                for n in range(unrolled):
                    self._write(self._read(start + reads * n, 1), to + writes * n)

    def _stack(self, lanes: int, source: Word, result: Word) -> None:
        """Every row goes to the same cells."""
        k, done = self.k, self.k.variable(0)

        def add(firsts: list[Word], cell: Word, n: int) -> None:
            vectors = [self._read(first + cell * self.source_type.itemsize, n) for first in firsts]
            self._write(reduce(self._combined, vectors), result + cell * self.target_type.itemsize)

        for count in (_STACKED, 2, 1):
            with k.loop(self.rows.extent - (count - 1), count, done) as row:
                self._along(lanes, partial(add, [source + (row + n) * self.rows.source for n in range(count)]))

    def _folded(self, source: Word, lanes: int, adjacent: bool) -> Value:
        """Four totals, so that no addition waits for the one before."""
        k, (cells, step, _), done = self.k, self.cells, self.k.variable(0)
        nothing = splat(vector_type(self.target_type, lanes), neutral(self.combine, self.target_type))
        totals = [k.variable(nothing) for _ in range(4)]
        for used in (totals, totals[:1]):
            with k.loop(cells - (len(used) * lanes - 1), len(used) * lanes, done) as cell:
                for n, total in enumerate(used):
                    at = cell + n * lanes
                    value = self._read(source + at * step, lanes) if adjacent else self._collect(source, at, lanes)
                    total.set(self._combined(total.get(), value))
        vector = reduce(self._combined, [total.get() for total in totals])
        while (half := vector.type.count // 2) > 0:
            vector = self._combined(*(k.shuffle(vector, vector, range(n, n + half)) for n in (0, half)))
        last = k.variable(vector)
        with k.loop(cells, counter=done) as cell:
            last.set(self._combined(last.get(), self._read(source + cell * step, 1)))
        return last.get()

    def _regroup(self, chosen: CopyStrategy, source: Word, result: Word) -> None:
        """There are `group` rows, whose cells alternate in the source of a split, and in the target of a join."""
        k, rows, cells, group = self.k, self.rows, self.cells, chosen.group

        def split(cell: Word, lanes: int) -> None:
            mixed = self._read(source + cell * cells.source, lanes * group)
            for row in range(group):
                own = k.shuffle(mixed, mixed, range(row, lanes * group, group))
                self._write(own, result + cell * cells.target + rows.target * row)

        def join(cell: Word, lanes: int) -> None:
            first = source + cell * cells.source
            parts = [self._read(first + rows.source * min(row, group - 1), lanes) for row in range(4)]
            low, high = (k.shuffle(parts[row], parts[row + 1], range(2 * lanes)) for row in (0, 2))
            order = [row * lanes + lane for lane in range(lanes) for row in range(group)]
            self._write(k.shuffle(low, high, order), result + cell * cells.target)

        self._along(chosen.lanes, split if chosen.kind == "split" else join)

    def _transpose(self, lanes: int, source: Word, result: Word) -> None:
        """Rows are adjacent in the source, and cells in the target.

        A copy moves a last, partial square back. That would add some cells twice, so a sum takes those one by one.
        """
        k, rows, cells = self.k, self.rows, self.cells
        ends = [axis.extent if self.combine == "copy" else axis.extent // lanes * lanes for axis in (rows, cells)]
        with k.loop(ends[0], lanes) as top, k.loop(ends[1], lanes) as left:
            i, j = k.minimum(top, rows.extent - lanes), k.minimum(left, cells.extent - lanes)
            reads = [source + (j + n) * cells.source + i * self.source_type.itemsize for n in range(lanes)]
            writes = [result + (i + n) * rows.target + j * self.target_type.itemsize for n in range(lanes)]
            # These are more streams than the processor follows by itself.
            below = k.minimum(rows.extent - lanes - i, lanes) * rows.target
            for address, written in zip(reads, writes, strict=True):
                k.prefetch(address + 3 * CACHE_LINE)
                k.prefetch(written + below)
            square = _transposed(k, [self._read(address, lanes) for address in reads])
            for vector, written in zip(square, writes, strict=True):
                self._write(vector, written)
        if self.combine != "copy":
            with k.loop(rows.extent) as row:
                first = k.choose(row < ends[0], ends[1], 0)
                self._one_by_one(source + row * rows.source, result + row * rows.target, first)

    def _every(self, address: Word, lanes: int, group: int) -> Value:
        """Two loads that overlap, so that no cell past the last is read."""
        span, half = (lanes - 1) * group + 1, lanes * group // 2
        low, high = (self._read(address + start * self.source_type.itemsize, half) for start in (0, span - half))
        return self.k.shuffle(low, high, [cell + (2 * half - span) * (cell >= half) for cell in range(0, span, group)])

    def _collect(self, source: Word, cell: Word, lanes: int) -> Value:
        k, first = self.k, source + cell * self.cells.source
        parts = [k.load(first + self.cells.source * n, self.source_type, 1) for n in range(lanes)]
        while len(parts) > 1:
            parts = [k.shuffle(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return convert(k, parts[0], self.source_type, self.target_type)

    def _read(self, address: Word, lanes: int) -> Value:
        return convert(self.k, self.k.load(address, self.source_type, lanes), self.source_type, self.target_type)

    def _write(self, vector: Value, address: Word) -> None:
        if self.combine != "copy":
            vector = self._combined(self.k.load(address, self.target_type, vector.type.count), vector)
        self.k.store(vector, address)

    def _combined(self, total: Value, value: Value) -> Value:
        return combined(self.k, self.combine, self.target_type, total, value)


def _transposed(k: Builder, square: list[Value]) -> list[Value]:
    """Swap each bit of the row number with the same bit of the lane number."""
    lanes = len(square)
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        square = [k.shuffle(square[row & ~bit], square[row | bit], high if row & bit else low) for row in range(lanes)]
    return square
