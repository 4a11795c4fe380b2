"""Loading and storing the lanes of a vector, which lie a step apart. No byte outside their span is touched."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from viewstack.backends.cpu.codegen.builder import Builder, Value, Word, vector_type
from viewstack.graph.dtypes import DType

_I32, _INT64 = ir.IntType(32), np.dtype("i8")
# Lanes up to so many cells apart are loaded with what lies between them, and then picked out.
LONGEST_SHUFFLE = 4


def load_lanes(k: Builder, first: Word, step: Word | int, dtype: DType, lanes: int) -> Value:
    """With a step of 0, only one lane."""
    size = dtype.itemsize
    if lanes == 1 or (isinstance(step, int) and step in (0, size)):
        return k.load(first, dtype, lanes if step == size else 1)
    if isinstance(step, int) and step < 0:
        cells = load_lanes(k, first + step * (lanes - 1), -step, dtype, lanes)
        return k.shuffle(cells, cells, range(lanes)[::-1])
    if isinstance(step, int) and step % size == 0 and step // size <= LONGEST_SHUFFLE:
        # Two loads cover the cells, one from the first and one up to the last.
        step //= size
        width = lanes * (1 if step == 2 or lanes == 2 else 2)
        second = (lanes - 1) * step + 1 - width
        halves = k.load(first, dtype, width), k.load(first + second * size, dtype, width)
        return k.shuffle(*halves, [at if at < width else at - second + width for at in range(0, lanes * step, step)])
    cells = ir.Constant(vector_type(dtype, lanes), None)
    for lane in range(lanes):
        cells = k.code.insert_element(cells, k.code.extract_element(k.load(first, dtype, 1), _I32(0)), _I32(lane))
        first += step
    return cells


def count_lanes(k: Builder, first: Word, step: Word | int, lanes: int) -> Value:
    """Each lane's own address, as a number."""
    kind = vector_type(_INT64, lanes)
    steps = k.code.mul(ir.Constant(kind, list(range(lanes))), k.spread((k.word(0) + step).value, lanes))
    return k.code.add(k.spread(first.value, lanes), steps)


def store_lanes(k: Builder, parts: Sequence[Value], first: Word, step: Word | int, size: int) -> None:
    """Each lane has a cell of each of the parts, side by side."""
    lanes, count = parts[0].type.count, len(parts)
    if lanes == 1 or step == count * size:
        joined = _concatenated(k, parts)
        order = [part * lanes + lane for lane in range(lanes) for part in range(count)]
        k.store(joined if count == 1 else k.shuffle(joined, joined, order), first)
    elif count == 1 and step == -size:
        k.store(k.shuffle(parts[0], parts[0], range(lanes)[::-1]), first + step * (lanes - 1))
    else:
        squares = _transposed(k, list(parts))
        for lane in range(lanes):
            row, start = squares[lane % count], lane - lane % count
            k.store(k.shuffle(row, row, range(start, start + count)), first)
            first += step


def _concatenated(k: Builder, parts: Sequence[Value]) -> Value:
    """The last is repeated up to a power of two."""
    parts = [*parts, *[parts[-1]] * ((1 << (len(parts) - 1).bit_length()) - len(parts))]
    while len(parts) > 1:
        parts = [k.shuffle(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _transposed(k: Builder, rows: list[Value]) -> list[Value]:
    """Each square of lanes by itself: each bit of the row's number is swapped with the same bit of the lane's."""
    lanes = rows[0].type.count
    for bit in (1 << power for power in range(len(rows).bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        rows = [k.shuffle(rows[row & ~bit], rows[row | bit], high if row & bit else low) for row in range(len(rows))]
    return rows
