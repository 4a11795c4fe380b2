"""Where an array's elements are in memory."""

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from viewstack.graph.dtypes import Array, DType
from viewstack.views.stack import Axis, Level

Vector = tuple[int, ...]


class Layout(NamedTuple):
    """All that a plan depends on in an array. Strides count bytes."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "Layout":
        return cls(array.dtype, array.shape, array.strides)

    @classmethod
    def row_major(cls, dtype: DType, shape: Vector) -> "Layout":
        return cls(dtype, shape, row_major_strides(shape, dtype.itemsize))

    def reach(self) -> tuple[int, int]:
        """The bytes that hold every element, from and to, counted from the first element."""
        return reach(self.shape, self.strides, self.dtype.itemsize) if prod(self.shape) else (0, 0)

    def level(self) -> Level:
        """The level that takes a row-major position to its byte in `reach`."""
        return Level(tuple(map(Axis, self.shape, self.strides)), -self.reach()[0])


def reach(extents: Sequence[int], strides: Sequence[int], width: int) -> tuple[int, int]:
    """The bytes, from and to, that hold a box of elements, each `width` bytes long."""
    steps = [(extent - 1) * stride for extent, stride in zip(extents, strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0) + width


def offset_table(extents: Sequence[int], strides: Sequence[Sequence[int]]) -> Array:
    """A row for each point of a box, in row-major order, with its offset under each of the `strides`."""
    table = np.zeros((1, len(strides)), np.int64)
    for axis, extent in enumerate(extents):
        if extent > 1:
            table = crossed(table, np.multiply.outer(np.arange(extent), [steps[axis] for steps in strides]))
    return table


def crossed(outer: Array, inner: Array) -> Array:
    """The sum of each row of one table with each row of another."""
    sums: Array = outer[:, None] + inner
    return sums.reshape(-1, inner.shape[1])


def row_major_strides(extents: Sequence[int], step: int) -> tuple[int, ...]:
    strides = []
    for extent in reversed(extents):
        strides.append(step)
        step *= extent
    return tuple(strides[::-1])


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(map(mul, left, right))


def unbroadcast(array: Array) -> Array:
    """With one cell along each axis that is only broadcast."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
