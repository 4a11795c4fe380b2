"""The innermost loops of a matrix product. Both kernels add in one order, so they give the same bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise

from viewstack.expr.core import Dim
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise.expressions import PRODUCT, lowered
from viewstack.graph.elementwise.terms import Term
from viewstack.graph.layout import Vector
from viewstack.loops.arithmetic import holds, most, quotient, remainder, round_up, variable
from viewstack.loops.block import Block
from viewstack.loops.tree import Access, Cells, Function, Prefetch, Register, Store
from viewstack.lowering.passes.loop_passes import finished
from viewstack.lowering.schedule.blocking import HEIGHT, PANELS
from viewstack.lowering.schedule.machine import CACHE_LINE, Machine

_PARAMETERS = "rows row_offsets depth depth_offsets columns a b b_pitch sums pitch adds ahead pace end_offsets"
_ROW_PARAMETERS = "rows row_offsets depth depth_offsets panels a b apart sums pitch adds"


@lru_cache(maxsize=64)
def micro_kernel(dtype: DType, widths: Vector, is_packed: bool, machine: Machine, ends: int, run: int = 1) -> Function:
    """`sums[i, j] = Σk a[row_offsets[i] + depth_offsets[k]] * b[k, j]`, which it `adds` to the sums unless that is 0.

    A tile of six rows by the first width stays in registers, and the last columns take the narrowest that holds them.
    Meanwhile it asks for the tile's lines in so many arrays, whose rows are at the `end_offsets`. The depth is in
    runs of `run` steps, whose cells of `a` lie side by side.
    """
    parameters = tuple(map(variable, [*_PARAMETERS.split(), *(f"array{k}" for k in range(ends))]))
    rows, row_offsets, depth, depth_offsets, columns, a, b, b_pitch, *rest = (name.expr for name in parameters)
    sums, pitch, adds, ahead, pace, end_offsets, *arrays = rest
    block, total, size = Block(), Register("total", dtype), dtype.itemsize
    b_step = widths[0] * size if is_packed else b_pitch

    def tiles(j: Dim, width: int, start: Dim, stop: Dim, heights: Vector) -> None:
        # With only 12 sums, the steps of the loop itself would show. Four steps of five rows make LLVM spill.
        turns = (1,) if machine.registers > 16 else (2 if heights == (5,) else 4, 1)
        with block.loop("i", start, stop, "jammed", widths=heights) as i:
            row = block.load("row", row_offsets + 8 * i)
            end = block.load("end", end_offsets + 8 * i) if arrays else 0
            for array in arrays:
                for line in range(0, (width & -width) * size, CACHE_LINE):
                    block.add(Prefetch(array + end + size * j + line))
            with block.totals(total, "sum"):
                with block.loop("k", 0, depth, "unrolled" if len(turns) > 1 else "serial", run, turns) as k:
                    if is_packed:
                        block.add(Prefetch(ahead + pace * (i * depth + HEIGHT * k), shared=True))
                    cell = a + row + block.load("tap", depth_offsets + 8 * k)
                    # An address of two registers costs Intel's cores a second step. LLVM cannot take this one apart.
                    cell = block.let("cells", most(cell, 0)) if run > 1 else cell
                    for step in range(run):
                        _multiply(block, total, cell + size * step, b + (k + step) * b_step + size * j)
                _store(block, total, sums + i * pitch + size * j, adds)

    first: Dim = 0
    for width, narrower in pairwise((*widths, 0)):
        last = block.let("last", first + round_up(most(columns - first - narrower, 0), width))
        stretches = _stretches(block, rows, is_tall=width * size == CACHE_LINE == machine.vector_bytes)
        with _vectors(block, first, last, width) as j:
            for stretch in stretches:
                tiles(j, width, *stretch)
        first = last
    return finished(Function("micro_kernel", "kernel", parameters, block.body, is_hot=True))


def _stretches(block: Block, rows: Dim, is_tall: bool) -> list[tuple[Dim, Dim, Vector]]:
    """The first row of each, its end, and the heights of its tiles. A tile of under eight sums waits for them."""
    if is_tall:
        return [(0, rows, (8, 6, 4, 3, 2, 1))]
    # What tiles of six leave over goes to one of five, and to fours.
    even = block.let("even", rows - 5 * remainder(rows, 2) * holds(rows - 5))
    fours = remainder(2 * quotient(even, 2), 3)
    sixes = block.let("sixes", HEIGHT * quotient(most(even - 4 * fours, 0), HEIGHT))
    return [(0, sixes, (HEIGHT,)), (sixes, even, (4, 3, 2, 1)), (even, rows, (5,))]


@lru_cache(maxsize=64)
def row_kernel(dtype: DType, width: int) -> Function:
    """The same a row at a time, for `panels` of `b` that have this width and lie so many bytes `apart`."""
    parameters = tuple(map(variable, _ROW_PARAMETERS.split()))
    rows, row_offsets, depth, depth_offsets, panels, a, b, apart, sums, pitch, adds = (
        parameter.expr for parameter in parameters
    )
    block, total, size = Block(), Register("total", dtype), dtype.itemsize
    with block.loop("i", 0, rows) as i:
        row = block.load("row", row_offsets + 8 * i)
        with (
            _vectors(block, 0, width, width) as j,
            block.loop("panel", 0, panels, "jammed", widths=PANELS) as panel,
            block.totals(total, "sum"),
        ):
            with block.loop("k", 0, depth) as k:
                cell = a + row + block.load("tap", depth_offsets + 8 * k)
                _multiply(block, total, cell, b + panel * apart + size * (k * width + j))
            _store(block, total, sums + i * pitch + size * (panel * width + j), adds)
    return finished(Function("row_kernel", "kernel", parameters, block.body, is_hot=True))


@contextmanager
def _vectors(block: Block, start: Dim, stop: Dim, width: int) -> Iterator[Dim]:
    """So many cells at once, in vectors of a power of two. LLVM would take one of 48 lanes apart, cell by cell."""
    lanes = width & -width
    if lanes == width:
        with block.loop("j", start, stop, "vector", widths=(width,)) as j:
            yield j
        return
    with (
        block.loop("j", start, stop, step=width) as j,
        block.loop("lane", 0, lanes, "vector", widths=(lanes,)) as lane,
        block.loop("vector", 0, width // lanes, "jammed", widths=(width // lanes,)) as vector,
    ):
        yield j + lanes * vector + lane


def _multiply(block: Block, total: Register, a: Dim, b: Dim) -> None:
    dtype = total.dtype
    terms = tuple(lowered(PRODUCT, (dtype, dtype), dtype, dtype, "llvm"))
    block.add(Store(total, (Cells(terms, (Access(dtype, a), Access(dtype, b))),), "sum"))


def _store(block: Block, total: Register, address: Dim, adds: Dim) -> None:
    target, found = Access(total.dtype, address), (Cells(((Term("total"), total.dtype),), (total,)),)
    with block.when(adds - 1):
        block.add(Store(target, found, "sum"))
    with block.otherwise():
        block.add(Store(target, found))
