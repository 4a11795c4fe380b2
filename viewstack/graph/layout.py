"""Where an array's elements are in memory."""

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import NamedTuple

from viewstack.graph.dtypes import Array, DType
from viewstack.views.stack import Axis, Level

Vector = tuple[int, ...]


class Layout(NamedTuple):
    """All that compiled code depends on in an array. Strides count bytes."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "Layout":
        return cls(array.dtype, array.shape, array.strides)

    @classmethod
    def row_major(cls, dtype: DType, shape: Vector) -> "Layout":
        return cls(dtype, shape, row_major_strides(shape, dtype.itemsize))

    @property
    def is_row_major(self) -> bool:
        dense = row_major_strides(self.shape, self.dtype.itemsize)
        return 0 in self.shape or all(
            size == 1 or a == b for size, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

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
