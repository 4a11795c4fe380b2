"""The generated kernels. Sizes and strides are run-time arguments, so a new shape compiles nothing."""

from functools import lru_cache

from viewstack.kernels.cpu.builder import Builder, Kernel, Value
from viewstack.kernels.cpu.target import Target

_MULTIPLY = (
    *("batches", "panels", "rows", "depth"),
    *("a", "a_batches", "a_rows", "a_depths"),
    *("b", "b_batch", "b_panel"),
    *("start", "start_batch", "start_panel", "start_row"),
    *("c", "c_batch", "c_panel"),
)
_TRANSPOSE = ("count", "table", "rows", "columns", "source", "source_row", "target", "target_row")

# Each row of a register tile also holds a general register, for its address.
_MOST_ROWS = 8


@lru_cache(maxsize=64)
def multiply_kernel(target: Target, itemsize: int, vectors: int) -> Kernel:
    """`c[n, p, m, :] = start[n, p, m, :] + Σk a[a_batches[n] + a_rows[m] + a_depths[k]] * b[n, p, k, :]`.

    The last axis is `vectors` vectors wide, and the rows of `b` and of `c` are adjacent. `start` may be `c`.
    """
    width = target.vector_bytes
    tallest = min((target.registers - vectors - 2) // vectors, _MOST_ROWS)
    k = Builder(_MULTIPLY, itemsize, width // itemsize)

    def register_tile(a: Value, b: Value, start: Value, c: Value, top: Value, height: int) -> None:
        rows = [k.add(top, i) for i in range(height)]
        a_rows = [k.at(a, (k.lookup(k.pointer("a_rows"), row), 1)) for row in rows]
        sums = [[k.variable(k.zeros) for _ in range(vectors)] for _ in rows]
        with k.loop(k.integer("depth")) as step:
            column = k.lookup(k.pointer("a_depths"), step)
            weights = [k.load(k.at(b, (step, vectors * width), (j, width))) for j in range(vectors)]
            for a_row, row_sums in zip(a_rows, sums, strict=True):
                cell = k.broadcast(k.at(a_row, (column, 1)))
                for weight, total in zip(weights, row_sums, strict=True):
                    total.set(k.multiply_add(cell, weight, total.get()))
        for row, row_sums in zip(rows, sums, strict=True):
            for j, total in enumerate(row_sums):
                before = k.load(k.at(start, (row, k.integer("start_row")), (j, width)))
                k.store(k.add_vectors(before, total.get()), k.at(c, (row, vectors * width), (j, width)))

    with k.loop(k.integer("batches")) as n, k.loop(k.integer("panels")) as p:
        a = k.at(k.pointer("a"), (k.lookup(k.pointer("a_batches"), n), 1))
        b, start, c = (
            k.at(k.pointer(name), (n, k.integer(f"{name}_batch")), (p, k.integer(f"{name}_panel")))
            for name in ("b", "start", "c")
        )
        done = k.variable(0)
        for height in dict.fromkeys((tallest, tallest // 2, 1)):
            with k.loop(k.subtract(k.integer("rows"), height - 1), height, done) as top:
                register_tile(a, b, start, c, top, height)
    return k.compile(target)


@lru_cache(maxsize=16)
def transpose_kernel(target: Target, itemsize: int) -> Kernel:
    """`target[j, i] = source[i, j]`, for `count` matrices at the pairs of offsets in `table`.

    Each side must be at least one vector long: a last, partial square is moved back to overlap its neighbour.
    """
    lanes = target.vector_bytes // itemsize
    k = Builder(_TRANSPOSE, itemsize, lanes)
    rows, columns = k.integer("rows"), k.integer("columns")
    with k.loop(k.integer("count")) as n:
        entry = k.at(k.pointer("table"), (n, 16))
        source = k.at(k.pointer("source"), (k.lookup(entry, 0), 1))
        result = k.at(k.pointer("target"), (k.lookup(entry, 1), 1))
        with k.loop(columns, lanes) as left, k.loop(rows, lanes) as top:
            i, j = k.minimum(top, k.subtract(rows, lanes)), k.minimum(left, k.subtract(columns, lanes))
            square = [
                k.load(k.at(source, (k.add(i, row), k.integer("source_row")), (j, itemsize))) for row in range(lanes)
            ]
            for row, vector in enumerate(_transposed(k, square)):
                k.store(vector, k.at(result, (k.add(j, row), k.integer("target_row")), (i, itemsize)))
    return k.compile(target)


def _transposed(k: Builder, square: list[Value]) -> list[Value]:
    """Swap each bit of the row number with the same bit of the lane number."""
    lanes = len(square)
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        square = [k.shuffle(square[row & ~bit], square[row | bit], high if row & bit else low) for row in range(lanes)]
    return square
