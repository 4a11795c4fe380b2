"""Rough costs in processor cycles, by which a schedule is chosen. A wrong one costs time, never a wrong result."""

from collections.abc import Sequence
from functools import lru_cache

from viewstack.kernels.cpu.multiplying import Variant, register_tiles
from viewstack.kernels.cpu.target import Target
from viewstack.kernels.layout import Vector

CALL = 400
WAKE_THREADS = 30_000
FETCH_A_BYTE = 0.012

_LEVEL_1_BYTES = 24 * 1024
_START_A_RUN = 14


def copying(
    cells: float, extents: Vector, array: Sequence[int], itemsize: int, scratch: Sequence[int], width: int
) -> float:
    """To copy between an array and scratch, given the strides and the element size of each."""
    in_array, in_scratch = _run(extents, array, itemsize), _run(extents, scratch, width)
    together = in_array[:1] == in_scratch[:1]
    shorter = min(in_array[1], in_scratch[1])
    if together:
        each = 0.04 * width + 3 / shorter
    else:
        each = 0.45 if shorter >= 16 else 0.6 if shorter >= 8 else 0.9 if shorter >= 4 else 1.4
    return cells * (each + _START_A_RUN / max(in_array[1], 8)) + CALL


def _run(extents: Vector, strides: Sequence[int], itemsize: int) -> tuple[int | None, int]:
    """The loop that moves one cell at a time, and how many cells in a row it starts."""
    first, length = None, 1
    for stride, extent, loop in sorted((abs(s), -e, k) for k, (s, e) in enumerate(zip(strides, extents, strict=True))):
        if extent < -1 and stride == length * itemsize:
            first, length = loop if first is None else first, -length * extent
    return first, length


@lru_cache(maxsize=4096)
def multiplying(target: Target, variant: Variant, rows: int, vectors: int, depth: int, overlapping: bool) -> float:
    """One outer step of the kernel. `overlapping` says that `b` is windows, whose loads are not aligned."""
    heights, widths = register_tiles(target, variant.tall)
    total = 0.0
    for width, panels in _greedy(vectors, widths):
        far = not overlapping and depth * width * target.vector_bytes > _LEVEL_1_BYTES
        for height, count in _greedy(rows, heights):
            left = {None: 0, "cell": height / 2, "vector": height * width}[variant.left]
            loads = width * variant.step * (1.7 if overlapping else 1) + left
            each = max(height * width * (1 + 0.13 * overlapping * variant.step), 4, loads + 0.5, 2.2 * width * far)
            total += panels * count * (depth * each + 3 * height * width + 20)
    return total


def _greedy(total: int, sizes: Vector) -> list[tuple[int, int]]:
    parts = []
    for size in sizes:
        count, total = divmod(total, size)
        parts.append((size, count))
    return parts
