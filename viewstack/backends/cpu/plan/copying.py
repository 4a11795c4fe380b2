"""The kernel for a strided copy: generated code, or NumPy for a conversion that the generator lacks."""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import gcd, inf, prod
from typing import NamedTuple

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.runtime.calls import BoundKernel, Reach
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Combine, CopyStrategy, can_convert, copy_strategies
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.layout import crossed, offset_table, reach
from viewstack.lowering.panel import CACHE_LINE
from viewstack.lowering.transfer import Stride

# More than this would push each other out of a level-2 cache.
_MOST_LINES = 8192
_STRIP_BYTES, _SHORTEST_STRIP = 8192, 32
_NO_AXIS = Stride(1, 0, 0)
_ONCE = np.zeros((1, 2), np.int64)


class Mover(NamedTuple):
    """`target = source`, or the two combined. Without `generated`, NumPy copies."""

    source: DType
    target: DType
    combine: Combine = "copy"
    generated: bool = True

    def bind(self, axes: tuple[Stride, ...], listed: Array | None = None) -> BoundKernel:
        """The kernel on a source and a target place. They do not overlap."""
        return _cached_bind(targets.host(), self, axes) if listed is None else _bind(self, axes, listed)


@lru_cache(maxsize=1024)
def _cached_bind(_: Target, mover: Mover, axes: tuple[Stride, ...]) -> BoundKernel:
    return _bind(mover, axes, _ONCE)


def _bind(mover: Mover, axes: Sequence[Stride], listed: Array) -> BoundKernel:
    source, target, combine, generated = mover
    axes, listed = _forwards(axes, listed, mover)
    axes = _coalesced(axes)
    reaches = [_reach(axes, listed, side, dtype) for side, dtype in enumerate((source, target))]
    if not generated or not (source == target or can_convert(targets.host(), source, target)):
        return BoundKernel(partial(_numpy_copy, mover, axes, listed), reaches)
    if source == target and combine == "copy":
        # Any dtype is some unsigned integers in a row.
        unit = gcd(source.itemsize, 8)
        axes = _coalesced([*axes, Stride(source.itemsize // unit, unit, unit)])
        source = target = np.dtype(f"u{unit}")
    from viewstack.backends.cpu.codegen.copy_kernel import copy_kernel

    options = copy_strategies(targets.host(), source, target, combine)
    number, inner = next(
        (n, found) for n, strategy in enumerate(options) if (found := _fit(strategy, axes, source, target))
    )
    outer = [axis for k, axis in enumerate(axes) if k not in inner]
    *outer, plane, row, cell = [_NO_AXIS] * 2 + _long_last(outer) + [axes[k] for k in inner]
    table = crossed(listed, offset_table([a.extent for a in outer], [[a[side] for a in outer] for side in (1, 2)]))
    code = kernel_address(copy_kernel, source, target, combine)
    around = [plane, *outer, *(Stride(2, *step) for step in np.diff(listed[:2], axis=0))]
    whole = options[number].kind in ("transpose", "split", "join", "stack")
    row_strip = row.extent if whole else _strip(row, around)
    cell_strip = _strip(cell, [row, *around]) if options[number].kind in ("strided", "collect") else cell.extent
    kernel = _Copy(code, reaches, (number, len(table), *plane, *row, *cell, row_strip, cell_strip), table)
    kernel.axes = axes if len(listed) == 1 else []
    return kernel


class _Copy(BoundKernel):
    axes: Sequence[Stride]

    def lines(self, side: int) -> Array:
        extents: list[int] = []
        strides: list[int] = []
        start, span = self.reaches[side][0], 1
        for stride, extent in sorted((abs(axis[1 + side]), axis.extent) for axis in self.axes):
            if stride <= span + CACHE_LINE and not extents:
                span += stride * (extent - 1)
            else:
                extents.insert(0, extent)
                strides.insert(0, stride)
        extents.append(span // CACHE_LINE + 2)
        if prod(extents) > _MOST_LINES:
            return super().lines(side)
        return start + offset_table(extents, [[*strides, CACHE_LINE]]).reshape(-1)


def _fit(strategy: CopyStrategy, axes: Sequence[Stride], source: DType, target: DType) -> list[int]:
    """The axes that this strategy would move innermost, if it can be used."""
    kind, lanes, group = strategy

    def having(read: int | None, written: int | None, least: int = lanes, most: float = inf) -> list[int]:
        """The axes with these strides, in cells."""
        return [
            k
            for k, axis in enumerate(axes)
            if least <= axis.extent <= most
            and (read is None or axis.source == read * source.itemsize)
            and (written is None or axis.target == written * target.itemsize)
        ][:1]

    if lanes == 1:
        # A short innermost loop spends its time in the loops around it.
        best = min(range(len(axes)), key=lambda k: (-min(axes[k].extent, 8), abs(axes[k].source) + abs(axes[k].target)))
        return [best] if kind == "strided" or not axes[best].target else []
    if kind in ("transpose", "split", "join", "stack"):
        rows, cells = {
            "transpose": (having(1, None), having(None, 1)),
            "split": (having(1, None, group, group), having(group, 1)),
            "join": (having(None, 1, group, group), having(1, group)),
            "stack": (having(None, 0, 2), having(1, 1)),
        }[kind]
        # A vector that overlaps the one just stored must wait for it.
        overlap = kind == "transpose" and rows and abs(axes[rows[0]].target) < lanes * target.itemsize
        return rows + cells if rows and cells and rows != cells and not overlap else []
    strides = {"run": (1, 1), "splat": (0, 1), "reverse": (-1, 1), "skip": (group, 1), "collect": (None, 1)}
    return having(*strides.get("run" if kind == "long" else kind, (group or None, 0)))


def _strip(axis: Stride, around: Sequence[Stride]) -> int:
    """If a loop around this axis comes back to its cache lines, it takes only as many as stay in level 1."""
    if any(other.extent > 1 and abs(other[side]) < abs(axis[side]) for other in around for side in (1, 2)):
        return max(_STRIP_BYTES // max(abs(axis.source), abs(axis.target)) // 8 * 8, _SHORTEST_STRIP)
    return axis.extent


def _forwards(axes: Sequence[Stride], listed: Array, mover: Mover) -> tuple[list[Stride], Array]:
    """The same copy, going up through the target. An axis that is adjacent only in the source goes up through that."""
    turned = []
    for extent, read, written in axes:
        by_source = not written or (abs(read) == mover.source.itemsize and abs(written) != mover.target.itemsize)
        if (read if by_source else written) < 0:
            listed, read, written = listed + np.multiply([read, written], extent - 1), -read, -written
        turned.append(Stride(extent, read, written))
    return turned, listed


def _long_last(axes: list[Stride]) -> list[Stride]:
    """The axes in their order, except that a very short last one changes place with a long one."""
    if len(axes) > 1 and axes[-1].extent < 4 and axes[-2].extent >= 8:
        return [*axes[:-2], axes[-1], axes[-2]]
    return axes


def _coalesced(axes: Sequence[Stride]) -> list[Stride]:
    """The fewest axes that make the same copy, and at least one, by falling target stride."""
    merged: list[Stride] = []
    for extent, source, target in sorted(
        (a for a in axes if a.extent > 1), key=lambda a: (-abs(a.target), -abs(a.source))
    ):
        if merged and merged[-1][1:] == (extent * source, extent * target):
            extent *= merged.pop().extent
        merged.append(Stride(extent, source, target))
    return merged or [_NO_AXIS]


def _reach(axes: Sequence[Stride], listed: Array, side: int, dtype: DType) -> Reach:
    start, stop = reach([axis.extent for axis in axes], [axis[1 + side] for axis in axes], dtype.itemsize)
    return start + int(listed[:, side].min()), stop + int(listed[:, side].max())


def _numpy_copy(mover: Mover, axes: Sequence[Stride], listed: Array, *places: tuple[Array, int]) -> None:
    sides = []
    for side, (memory, offset) in enumerate(places):
        # The first axis starts the box at every byte, so that a listed offset is an index into it.
        starts = listed[:, side]
        low, high = int(starts.min()), int(starts.max())
        shape, strides = (high - low + 1, *(a.extent for a in axes)), (1, *(a[1 + side] for a in axes))
        boxes = np.ndarray(shape, (mover.source, mover.target)[side], memory, offset + low, strides)
        sides.append((boxes, starts - low if len(listed) > 1 else slice(None)))
    (source, reads), (target, writes) = sides
    with np.errstate(over="ignore"):  # Generated code gives no warning either.
        target[writes] = source[reads]
