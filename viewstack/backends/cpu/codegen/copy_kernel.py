"""The generator of strided copies, which may convert on the way, and combine with what is there."""

from collections.abc import Callable
from functools import partial, reduce

from viewstack.backends.cpu.codegen.builder import Builder, Value, Word, vector_type
from viewstack.backends.cpu.codegen.cells import combined, convert, splat
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Combine, CopyStrategy, copy_strategies
from viewstack.graph.dtypes import DType, neutral
from viewstack.lowering.panel import CACHE_LINE


def copy_kernel(target: Target, source_type: DType, target_type: DType, combine: Combine) -> str:
    """Copies a box of three axes at each `(source, target)` row of a table, in one of its `copy_strategies`.

    Its words are the strategy, the number of rows, `extent, source stride, target stride` for each axis, and the table.
    """
    k = Builder()
    strategy, count, planes, *plane, rows, row_from, row_to, cells, cell_from, cell_to, table = k.row(k.words, 12)

    def read(address: Word, lanes: int) -> Value:
        return convert(k, k.load(address, source_type, lanes), source_type, target_type)

    def write(vector: Value, address: Word) -> None:
        if combine != "copy":
            vector = combined(k, combine, target_type, k.load(address, target_type, vector.type.count), vector)
        k.store(vector, address)

    def along_row(lanes: int, move: Callable[[Word, int], None]) -> None:
        if combine == "copy":
            # The last vector is moved back to overlap its neighbour.
            with k.loop(cells - lanes, lanes) as cell:
                move(cell, lanes)
            move(cells - lanes, lanes)
        else:
            done = k.variable(0)
            for width in dict.fromkeys((lanes, max(lanes // 4, 1), 1)):
                with k.loop(cells - (width - 1), width, done) as cell:
                    move(cell, width)

    def copy_row(chosen: CopyStrategy, source: Word, result: Word) -> None:
        def put(vector: Value, cell: Word) -> None:
            write(vector, result + cell * target_type.itemsize)

        if chosen.kind == "run":
            along_row(chosen.lanes, lambda cell, n: put(read(source + cell * source_type.itemsize, n), cell))
        elif chosen.kind == "splat":
            value = read(source, 1)
            along_row(chosen.lanes, lambda cell, n: put(k.shuffle(value, value, [0] * n), cell))
        elif chosen.kind == "skip":
            along_row(chosen.lanes, lambda cell, n: put(every(source + cell * cell_from, n, chosen.group), cell))
        elif chosen.kind == "fold":
            write(folded(source, max(chosen.lanes // 4, 1)), result)
        else:
            done = k.variable(0)
            for unrolled in (4, 1):
                with k.loop(cells - (unrolled - 1), unrolled, done) as cell:
                    first, to = source + cell * cell_from, result + cell * cell_to
                    for n in range(unrolled):
                        write(read(first + cell_from * n, 1), to + cell_to * n)

    def every(address: Word, lanes: int, group: int) -> Value:
        """Two loads that overlap, so that no cell past the last is read."""
        span, half = (lanes - 1) * group + 1, lanes * group // 2
        low, high = (read(address + start * source_type.itemsize, half) for start in (0, span - half))
        return k.shuffle(low, high, [cell + (2 * half - span) * (cell >= half) for cell in range(0, span, group)])

    def folded(source: Word, lanes: int) -> Value:
        """Four totals, so that no addition waits for the one before."""
        step = partial(combined, k, combine, target_type)
        totals = [k.variable(splat(vector_type(target_type, lanes), neutral(combine, target_type))) for _ in range(4)]
        done = k.variable(0)
        for used in (totals, totals[:1]):
            with k.loop(cells - (len(used) * lanes - 1), len(used) * lanes, done) as cell:
                for n, total in enumerate(used):
                    total.set(step(total.get(), read(source + (cell + n * lanes) * cell_from, lanes)))
        vector = reduce(step, [total.get() for total in totals])
        while (half := vector.type.count // 2) > 0:
            vector = step(k.shuffle(vector, vector, range(half)), k.shuffle(vector, vector, range(half, 2 * half)))
        last = k.variable(vector)
        with k.loop(cells, counter=done) as cell:
            last.set(step(last.get(), read(source + cell * cell_from, 1)))
        return last.get()

    def regroup(chosen: CopyStrategy, source: Word, result: Word) -> None:
        """There are `group` rows, whose cells alternate in the source of a split, and in the target of a join."""
        kind, lanes, group = chosen

        def split(cell: Word, _: int) -> None:
            mixed = read(source + cell * cell_from, lanes * group)
            for row in range(group):
                write(k.shuffle(mixed, mixed, range(row, lanes * group, group)), result + cell * cell_to + row_to * row)

        def join(cell: Word, _: int) -> None:
            parts = [read(source + cell * cell_from + row_from * min(row, group - 1), lanes) for row in range(4)]
            low, high = (k.shuffle(parts[row], parts[row + 1], range(2 * lanes)) for row in (0, 2))
            order = [row * lanes + lane for lane in range(lanes) for row in range(group)]
            write(k.shuffle(low, high, order), result + cell * cell_to)

        along_row(lanes, split if kind == "split" else join)

    def transpose(lanes: int, source: Word, result: Word) -> None:
        """Rows are adjacent in the source, and cells in the target. A last, partial square is moved back."""
        with k.loop(rows, lanes) as top, k.loop(cells, lanes) as left:
            i, j = k.minimum(top, rows - lanes), k.minimum(left, cells - lanes)
            reads = [source + (j + n) * cell_from + i * source_type.itemsize for n in range(lanes)]
            writes = [result + (i + n) * row_to + j * target_type.itemsize for n in range(lanes)]
            # These are more streams than the processor follows by itself.
            below = k.minimum(rows - lanes - i, lanes) * row_to
            for address, written in zip(reads, writes, strict=True):
                k.prefetch(address + 3 * CACHE_LINE)
                k.prefetch(written + below)
            for vector, written in zip(
                _transposed(k, [read(address, lanes) for address in reads]), writes, strict=True
            ):
                write(vector, written)

    for number, chosen in enumerate(copy_strategies(target, source_type, target_type, combine)):
        with k.when(strategy.equals(number)), k.loop(count) as entry, k.loop(planes) as p:
            starts = k.row(k.words + table, 2, entry)
            source, result = (k.pointers[side] + starts[side] + p * plane[side] for side in (0, 1))
            if chosen.kind == "transpose":
                transpose(chosen.lanes, source, result)
            elif chosen.kind in ("split", "join"):
                regroup(chosen, source, result)
            else:
                with k.loop(rows) as row:
                    copy_row(chosen, source + row * row_from, result + row * row_to)
    return k.finish()


def _transposed(k: Builder, square: list[Value]) -> list[Value]:
    """Swap each bit of the row number with the same bit of the lane number."""
    lanes = len(square)
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        square = [k.shuffle(square[row & ~bit], square[row | bit], high if row & bit else low) for row in range(lanes)]
    return square
