"""The generator of the register-tiled micro-kernel, which every contraction and reduction runs on."""

from collections.abc import Sequence
from functools import partial

from viewstack.backends.cpu.codegen.builder import Builder, Value, Word, vector_type
from viewstack.backends.cpu.codegen.cells import combined, splat
from viewstack.backends.cpu.codegen.expressions import evaluate
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant, register_tiles, unrolling
from viewstack.graph.dtypes import neutral
from viewstack.graph.elementwise.expressions import lowered
from viewstack.lowering.panel import CACHE_LINE


def micro_kernel(target: Target, variant: Variant) -> str:
    """`c[n, m, :] = start[n, m, :] + Σk a[n, m, k] * b[n, k, :]`, or another reduction over `b` alone.

    The last axis is a number of whole vectors. n, m and k each index a table of offsets. `start` may be `c`.
    The places after `c` are what the epilogue reads.
    """
    op, dtype, left, step, _, epilogue, extras = variant
    columns_of_a_row, terms = 3 + len(extras), lowered(epilogue, (dtype,) * len(extras), dtype, dtype, "llvm")
    size = target.vector_bytes
    lanes = size // dtype.itemsize
    heights, widths = register_tiles(target, variant.tall)
    k = Builder()
    outers, depth, vectors, start_step, ahead, *words = k.row(k.words, 9 + len(heights))
    ends, (outer_table, row_table, depth_table, in_a_row) = words[:-4], (k.words + table for table in words[-4:])
    nothing, reduced = splat(vector_type(dtype, lanes), neutral(op, dtype)), partial(combined, k, op, dtype)
    read_b, multiply_add = partial(_read_b, k, target, variant), partial(_multiply_add, k, variant)
    factor, lines_per_turn = unrolling(target, variant)
    turns = depth // factor
    at_once = k.choose(turns.equals(0), 1, turns) * lines_per_turn
    fetched, entry, prefetched = k.variable(0), k.variable(k.to_prefetch), k.variable(0)

    def next_to_prefetch(b: Word) -> tuple[Word, Word]:
        """An address and a table of lines from it: first the panel `ahead` of `b`, then the list, then `b` itself."""
        base, offset, lines, count = k.row(entry.get(), 4)
        address, table = k.variable(b), k.variable(in_a_row)
        with k.code.if_else(fetched.get() < ahead) as (then, otherwise):
            with then:
                address.set(b + ahead + fetched.get())
                fetched.set(fetched.get() + at_once * CACHE_LINE)
            with otherwise, k.when(count.differs(0)):
                address.set(k.row(k.bases, 1, base)[0] + offset)
                table.set(lines + k.minimum(prefetched.get(), count - at_once) * 8)
                more = prefetched.get() + at_once < count
                prefetched.set(k.choose(more, prefetched.get() + at_once, 0))
                entry.set(entry.get() + k.choose(more, 0, 32))
        return address.get(), table.get()

    def finished(total: Value, firsts: Sequence[Word], j: int) -> Value:
        read = [
            k.broadcast(first, dtype, lanes) if kind == "cell" else k.load(first + j * size, dtype, lanes)
            for first, kind in zip(firsts, extras, strict=True)
        ]
        return evaluate(k, terms, lambda term: total if term.op == "total" else read[int(term.leaf)], lanes)[-1]

    def register_tile(places: Sequence[Word], top: Word, height: int, width: int) -> None:
        a, b, start, c, *more = places
        prefetch, lines = next_to_prefetch(b)
        a_rows = [a + k.row(row_table, columns_of_a_row, top + i)[0] for i in range(height)]
        sums = [[k.variable(nothing) for _ in range(width)] for _ in a_rows]

        def add(level: Word) -> None:
            a_level, b_level = k.row(depth_table, 2, level)
            columns = [read_b(b + b_level + j * size * step) for j in range(width)]
            for a_row, totals in zip(a_rows, sums, strict=True):
                cell = k.broadcast(a_row + a_level, dtype, lanes) if left == "cell" else None
                for j, (column, total) in enumerate(zip(columns, totals, strict=True)):
                    cell = k.load(a_row + a_level + j * size, dtype, lanes) if left == "vector" else cell
                    total.set(multiply_add(cell, column, total.get()))

        with k.loop(turns) as turn:
            for line in k.row(lines, lines_per_turn, turn):
                k.prefetch(prefetch + line)
            for level in range(factor):
                add(turn * factor + level)
        if factor > 1:
            with k.loop(depth, counter=k.variable(turns * factor)) as rest:
                add(rest)
        for i, totals in enumerate(sums):
            _, start_row, c_row, *extra_rows = k.row(row_table, columns_of_a_row, top + i)
            for j, total in enumerate(totals):
                before = k.load(start + start_row + start_step * j, dtype, lanes)
                value = finished(reduced(before, total.get()), list(map(Word.__add__, more, extra_rows)), j)
                k.store(value, c + c_row + j * size)

    with k.loop(outers) as n:
        firsts = list(map(Word.__add__, k.pointers, k.row(outer_table, 4 + len(extras), n)))
        moves: list[Word | int] = [size * (left == "vector"), size * step, start_step, size]
        moves += [size * (kind == "vector") for kind in extras]
        vectors_done = k.variable(0)
        fetched.set(0)
        for width in widths:
            with k.loop(vectors - (width - 1), width, vectors_done) as j:
                at = [first + j * move for first, move in zip(firsts, moves, strict=True)]
                rows_done = k.variable(0)
                for height, end in zip(heights, ends, strict=True):
                    with k.loop(end, height, rows_done) as top:
                        register_tile(at, top, height, width)
    return k.finish()


def taps_kernel(target: Target, variant: Variant, taps: int) -> str:
    """The same sums, in the same order, for one row and a depth so short that all of `a` stays in registers."""
    op, dtype, left, step, *_ = variant
    k, size = Builder(), target.vector_bytes
    lanes = size // dtype.itemsize
    outers, vectors, start_step, outer_table, depth_table = k.row(k.words, 5)
    levels = [k.row(k.words + depth_table, 2, level) for level in range(taps)]
    with k.loop(outers) as n:
        a, b, start, c = map(Word.__add__, k.pointers, k.row(k.words + outer_table, 4, n))
        cells, done = [k.broadcast(a + at, dtype, lanes) if left else None for at, _ in levels], k.variable(0)
        for width in (2, 1):
            with k.loop(vectors - (width - 1), width, done) as first:
                for j in (first + more for more in range(width)):
                    total = splat(vector_type(dtype, lanes), neutral(op, dtype))
                    for cell, (_, at) in zip(cells, levels, strict=True):
                        column = _read_b(k, target, variant, b + j * size * step + at)
                        total = _multiply_add(k, variant, cell, column, total)
                    k.store(combined(k, op, dtype, k.load(start + j * start_step, dtype, lanes), total), c + j * size)
    return k.finish()


def _read_b(k: Builder, target: Target, variant: Variant, address: Word) -> Value:
    cells = target.vector_bytes // variant.dtype.itemsize * variant.step
    wide = k.load(address, variant.dtype, cells)
    return wide if variant.step == 1 else k.shuffle(wide, wide, range(0, cells, variant.step))


def _multiply_add(k: Builder, variant: Variant, a: Value | None, b: Value, total: Value) -> Value:
    """With no `a`, the step of the variant's reduction."""
    if a is not None and variant.dtype.kind == "f":
        return k.operate("llvm.fmuladd", a, b, total)
    return combined(k, variant.op, variant.dtype, total, b if a is None else k.code.mul(a, b))
