"""Rough costs in processor cycles, by which a schedule is chosen. A wrong one costs time, never a wrong result."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant, register_tiles, tiles_down
from viewstack.graph.layout import Layout, Vector
from viewstack.lowering.panel import CACHE_LINE

CALL = 400
WAKE_THREADS = 30_000
FETCH_A_BYTE = 0.012

_START_A_RUN = 30


def copying(cells: float, array: Layout, scratch: Layout) -> float:
    """To copy between a tile of an array and the same tile in scratch."""
    (array_loop, array_run), (scratch_loop, scratch_run) = _run(array), _run(scratch)
    shorter = min(array_run, scratch_run)
    if array_loop == scratch_loop:
        each = 0.04 * scratch.dtype.itemsize + 3 / shorter
    else:
        each = 0.45 if shorter >= 16 else 0.6 if shorter >= 8 else 0.9 if shorter >= 4 else 1.4
    return cells * (each + _START_A_RUN / max(array_run, 8)) + CALL


def reading(tile: Layout) -> float:
    """For the kernel to read or write a tile in its array."""
    cells = prod(extent for extent, stride in zip(tile.shape, tile.strides, strict=True) if stride)
    return cells * (0.02 * tile.dtype.itemsize + _START_A_RUN / max(_run(tile)[1], 8))


def spread(extents: Sequence[int], strides: Sequence[int]) -> float:
    """The cache lines that a box touches, for each of its cells."""
    lines, span = 1, 0
    for stride, extent in sorted(zip(map(abs, strides), extents, strict=True)):
        if stride < CACHE_LINE or stride <= span:
            span += stride * (extent - 1)
        else:
            lines *= extent
    return round(lines * (1 + span / CACHE_LINE) / prod(extents), 2)


def _run(tile: Layout) -> tuple[int | None, int]:
    """The loop that moves one cell at a time, and how many cells in a row it starts."""
    first, length = None, 1
    for loop in sorted(range(len(tile.shape)), key=lambda k: (abs(tile.strides[k]), -tile.shape[k])):
        if tile.shape[loop] > 1 and abs(tile.strides[loop]) == length * tile.dtype.itemsize:
            first, length = loop if first is None else first, length * tile.shape[loop]
    return first, length


@lru_cache(maxsize=4096)
def multiplying(
    target: Target, variant: Variant, rows: int, vectors: int, depth: int, overlapping: bool, spread: float
) -> float:
    """One outer step of the kernel. `overlapping` says that `b` is windows, whose loads are not aligned."""
    heights, widths = register_tiles(target, variant.tall)
    total, resident = 0.0, sizes_of(target).resident
    for width, panels in _greedy(vectors, widths):
        far = not overlapping and depth * width * target.vector_bytes > resident
        for height, count in zip(heights, tiles_down(rows, heights), strict=True):
            left = {None: 0, "cell": height / 2, "vector": height * width}[variant.left]
            loads = width * variant.step * (1.7 if overlapping else 1) + left
            each = max(height * width * (1 + 0.13 * overlapping * variant.step), 4, loads + 0.5, 2.2 * width * far)
            # Lines of `a` that are only partly used push `b` out of level 1.
            each *= 1 + 0.2 * spread * (variant.left == "cell") * (depth * spread * CACHE_LINE > resident / 3)
            total += panels * count * (depth * each + 3 * height * width + 20)
    return total


def _greedy(total: int, sizes: Vector) -> list[tuple[int, int]]:
    parts = []
    for size in sizes:
        count, total = divmod(total, size)
        parts.append((size, count))
    return parts
