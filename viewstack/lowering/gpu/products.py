"""The tile of a matrix product, and of attention."""

from collections.abc import Sequence

from viewstack.graph.layout import Vector
from viewstack.lowering.gpu.grouping import Group
from viewstack.lowering.gpu.kinds import (
    Sides,
    depth_loops,
    in_memory_order,
    is_half,
    sides_of,
    size_of,
    strides_of,
    sums_in_float64,
)
from viewstack.lowering.gpu.tiling import LEAST_DOT, Axis, Tiling, power_above, power_below

# Rows and columns, with a rough relative speed. The two largest gain only in a deep product.
_ON_TENSOR_CORES = {(128, 128): 1.0, (128, 64): 0.8, (64, 128): 0.75, (64, 64): 0.6}
_WHEN_DEEP, _DEEP = {(256, 128): 1.08, (128, 256): 1.03}, 1024
# Before Hopper, which has so much shared memory, operands pass through registers and the largest tiles would spill.
_HOPPER_BYTES = 227 * 1024
_IN_FLOAT32 = {(128, 64): 1.0, (64, 64): 0.85}
# A part of a split product takes at least so many turns.
_FEWEST_TURNS = 8


def product_tiling(group: Group, sides: Sides, order: Vector, processors: int, shared_bytes: int) -> Tiling:
    """`order` has the loops of the result as they lie in memory. The innermost is on the last axis."""
    root, values = group.stages[-1], group.values_as_read
    dtypes = [values[read.value].dtype for read in root.reads[:2] if read.value is not None]
    has_halves = len(dtypes) == 2 and dtypes[0] == dtypes[1] and is_half(dtypes[0])
    batch, *counts = (size_of(root, side) for side in sides)
    depth, limits = size_of(root, depth_loops(root)), [max(power_above(count), LEAST_DOT) for count in counts]

    def blocks(widths: Sequence[int]) -> int:
        return batch * -(-counts[0] // widths[0]) * -(-counts[1] // widths[1])

    if group.rows is None:
        speeds = _ON_TENSOR_CORES if has_halves else _IN_FLOAT32
        if sums_in_float64(root):
            speeds = {(64, 64): 1.0}
        elif has_halves and depth >= _DEEP and min(limits) >= 128 and shared_bytes >= _HOPPER_BYTES:
            speeds = speeds | _WHEN_DEEP

        def time(shape: tuple[int, int]) -> float:
            """The busiest multiprocessor's. With one block, it has nothing to do while that waits."""
            return max(-(-blocks(shape) // processors), 1.5) * shape[0] * shape[1] / speeds[shape]

        widths = [min(pair) for pair in zip(min(speeds, key=time), limits, strict=True)]
        step = (64 if depth > 32 else 32) if has_halves else LEAST_DOT
        warps, stages = 8 if widths[0] * widths[1] > (8192 if has_halves else 4096) else 4, 3
        parts = power_below(min(processors / blocks(widths), depth / step / _FEWEST_TURNS))
        loaded, held = sum(widths), 0
    else:
        # A block takes one side whole. For the scores, it also holds its queries and loads keys.
        whole = int(sides.rows[0] in group.rows)
        heads = (power_above(size_of(stage, depth_loops(stage))) for stage in group.stages[:-1] if sides_of(stage))
        head = max(heads, default=0)
        is_small = max(head, limits[whole]) <= (128 if has_halves else 64)
        tall = min(limits[1 - whole], 64 if is_small else 32 if has_halves else 16)
        widths = [limits[k] if k == whole else tall for k in (0, 1)]
        step = (64 if has_halves else 32) // (1 if is_small else 2)
        warps, stages, parts = 4 if has_halves and is_small else 8, 2, 1
        loaded, held = sum(widths) + head, tall * head
    while stages > 1 and (stages * step * loaded + held) * (2 if has_halves else 4) > shared_bytes:
        stages -= 1
    axes = [
        Axis(in_memory_order(side, strides_of(root, read, values)), width)
        for side, width, read in zip(sides[1:], widths, root.reads, strict=False)
    ]
    return Tiling(tuple(axes[::-1] if order[-1] in sides.rows else axes), step, warps, stages, parts=parts)
