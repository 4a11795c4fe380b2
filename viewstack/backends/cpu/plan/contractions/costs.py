"""Rough costs in processor cycles, by which a schedule is chosen. A wrong one costs time, never a wrong result.

The constants are fitted to the measured times of many schedules of each of about 70 layers, a third of them random.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant, holds_taps, register_tiles, tiles_down
from viewstack.graph.layout import Layout, Vector
from viewstack.lowering.panel import CACHE_LINE

CALL = 400
WAKE_THREADS = 30_000
FETCH_A_BYTE = 0.012
# The share of time that a task loses if it uses all the scratch that it may.
FULL_SCRATCH = 0.02


def copying(cells: float, array: Layout, scratch: Layout) -> float:
    """To copy between a tile of an array and the same tile in scratch."""
    (array_loop, array_run), (scratch_loop, scratch_run) = _run(array), _run(scratch)
    shorter = min(array_run, scratch_run)
    if array_loop == scratch_loop:
        each = 0.16 * scratch.dtype.itemsize + 6 / shorter
    else:
        each = 1.2 if shorter >= 16 else 1.6 if shorter >= 8 else 2.3 if shorter >= 4 else 3.6
    return cells * (each + 40 / max(array_run, 8)) + CALL


def reading(tile: Layout) -> float:
    """For the kernel to read a tile from its array."""
    cells = prod(extent for extent, stride in zip(tile.shape, tile.strides, strict=True) if stride)
    return cells * (0.03 * tile.dtype.itemsize + 60 / max(_run(tile)[1], 8))


def writing(tile: Layout) -> float:
    """For the kernel to write a tile to its array. The processor does not foresee runs that are far apart."""
    run, size = max(_run(tile)[1], 8), tile.dtype.itemsize
    gaps = (stride for extent, stride in zip(tile.shape, tile.strides, strict=True) if extent > 1)
    far = min((gap for gap in gaps if gap >= run * size), default=0) > 1024
    return prod(tile.shape) * (0.02 * size + (13 if far else 6) / run)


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
    if holds_taps(target, variant, depth):
        return vectors * (depth * variant.step * (0.8 if overlapping else 0.5) + 1.5) + 2 * depth + 25
    heights, widths = register_tiles(target, variant.tall)
    total, resident = 0.0, sizes_of(target).resident
    for width, panels in _greedy(vectors, widths):
        far = not overlapping and depth * width * target.vector_bytes > resident
        for height, count in zip(heights, tiles_down(rows, heights), strict=True):
            left = {None: 0, "cell": height / 2, "vector": height * width}[variant.left]
            loads = width * variant.step * (1.7 if overlapping else 1) + left
            each = max(
                height * width * (1 + 0.2 * (overlapping or variant.step > 1) * variant.step),
                4,
                loads + 0.5,
                2.2 * width * far,
            )
            # Lines of `a` that are only partly used push `b` out of level 1.
            each *= 1 + 0.12 * spread * (variant.left == "cell") * (depth * spread * CACHE_LINE > resident / 3)
            total += panels * count * (depth * each + 2.5 * height * width + 25)
    return total


def _greedy(total: int, sizes: Vector) -> list[tuple[int, int]]:
    parts = []
    for size in sizes:
        count, total = divmod(total, size)
        parts.append((size, count))
    return parts
