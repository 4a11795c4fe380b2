"""The kernel for one call of the micro-kernel."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.runtime.calls import BoundKernel
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant, holds_taps, register_tiles, tiles_down, unrolling
from viewstack.graph.layout import Vector, offset_table, reach
from viewstack.lowering.panel import CACHE_LINE


class Loops(NamedTuple):
    """The loops that a call runs for its indices n, m and k."""

    outer: Vector
    rows: Vector
    depth: Vector


class Strides(NamedTuple):
    """In bytes, for each loop."""

    a: Vector
    b: Vector
    start: Vector
    c: Vector
    extras: tuple[Vector, ...] = ()


def bind_micro_kernel(
    variant: Variant, loops: Loops, extents: Vector, strides: Strides, vectors: int, splat: bool, ahead: int = 0
) -> BoundKernel:
    """The kernel on the places `a`, `b`, `start`, `c` and the extras. With `splat`, one vector starts a whole row."""
    return _bind(targets.host(), variant, loops, extents, strides, vectors, splat, ahead)


@lru_cache(maxsize=128)
def _bind(
    target: Target,
    variant: Variant,
    loops: Loops,
    extents: Vector,
    strides: Strides,
    vectors: int,
    splat: bool,
    ahead: int,
) -> BoundKernel:
    from viewstack.backends.cpu.codegen.micro_kernel import micro_kernel, taps_kernel

    def picked(values: Sequence[int], *groups: Vector) -> list[int]:
        return [values[loop] for group in groups for loop in group]

    (outer, rows, depth), (a, b, start, c, extras), size = loops, strides, target.vector_bytes
    tables = [
        offset_table(picked(extents, group), [picked(steps, group) for steps in used])
        for group, used in ((outer, (a, b, start, c, *extras)), (rows, (a, start, c, *extras)), (depth, (a, b)))
    ]
    widths = {"cell": variant.dtype.itemsize, "vector": vectors * size, None: 0}
    touched = (
        (a, loops, widths[variant.left]),
        (b, (outer, depth), vectors * size * variant.step),
        (start, (outer, rows), size if splat else vectors * size),
        (c, (outer, rows), vectors * size),
        *((steps, (outer, rows), widths[kind]) for steps, kind in zip(extras, variant.extras, strict=True)),
    )
    reaches = [reach(picked(extents, *groups), picked(steps, *groups), width) for steps, groups, width in touched]
    if holds_taps(target, variant, len(tables[2])):
        code = kernel_address(taps_kernel, variant, len(tables[2]))
        return BoundKernel(code, reaches, (len(tables[0]), vectors, 0 if splat else size), tables[0], tables[2])
    heights = register_tiles(target, variant.tall)[0]
    ends = accumulate(map(mul, heights, tiles_down(len(tables[1]), heights)))
    words = len(tables[0]), len(tables[2]), vectors, 0 if splat else size, ahead, *ends
    factor, lines = unrolling(target, variant)
    prefetches = max(len(tables[2]) // factor, 1) * lines
    kernel = BoundKernel(
        kernel_address(micro_kernel, variant), reaches, words, *tables, np.arange(prefetches) * CACHE_LINE
    )
    kernel.prefetches = prefetches
    return kernel
