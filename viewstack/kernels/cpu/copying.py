"""Copying one region to another: by generated code if that is a transposition, else by NumPy."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from viewstack.jobs.job import Array
from viewstack.kernels.cpu import target as targets
from viewstack.kernels.cpu.memory import Region
from viewstack.kernels.layout import Layout

# Under this many cells, NumPy is done before a kernel is called, let alone compiled.
_SMALLEST_TRANSPOSE = 1024


def copy(target: Region, source: Region) -> None:
    """`target[...] = source`, converting the dtype. The two have one shape, and do not overlap."""
    _copier(target.layout, source.layout)(target, source)


def offset_table(extents: Sequence[int], strides: Sequence[int]) -> Array:
    """The offset of each point of a box, in row-major order."""
    table = np.zeros(1, np.int64)
    for extent, stride in zip(extents, strides, strict=True):
        table = np.add.outer(table, np.arange(extent) * stride).reshape(-1)
    return table


def _numpy_copy(target: Region, source: Region) -> None:
    np.copyto(target.array(), source.array(), casting="unsafe")


@lru_cache(maxsize=1024)
def _copier(target: Layout, source: Layout) -> Callable[[Region, Region], None]:
    itemsize = target.dtype.itemsize
    if target.dtype != source.dtype or itemsize not in (4, 8) or prod(target.shape) < _SMALLEST_TRANSPOSE:
        return _numpy_copy
    axes = _coalesced(target, source)
    rows = next((axis for axis in axes if axis[1] == itemsize), None)
    columns = next((axis for axis in axes if axis[2] == itemsize), None)
    if rows is None or columns is None or rows is columns:
        return _numpy_copy
    if min(rows[0], columns[0]) * itemsize < targets.host().vector_bytes:
        return _numpy_copy
    from viewstack.kernels.cpu.generators import transpose_kernel

    kernel = transpose_kernel(targets.host(), itemsize)
    outer = [axis for axis in axes if axis is not rows and axis is not columns]
    table = np.stack([offset_table([a[0] for a in outer], [a[side] for a in outer]) for side in (2, 1)], axis=1)
    table_address = table.ctypes.data

    def transpose(to: Region, read: Region) -> None:
        kernel(len(table), table_address, rows[0], columns[0], read.address(), rows[2], to.address(), columns[1])

    return transpose


def _coalesced(target: Layout, source: Layout) -> list[tuple[int, int, int]]:
    """The fewest `(extent, target stride, source stride)` that make the same copy."""
    merged: list[tuple[int, int, int]] = []
    axes = zip(target.shape, target.strides, source.strides, strict=True)
    for extent, to, read in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: -abs(axis[1])):
        if merged and merged[-1][1:] == (extent * to, extent * read):
            extent *= merged.pop()[0]
        merged.append((extent, to, read))
    return merged
