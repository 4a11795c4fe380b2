"""Where an array's elements are in memory."""

from collections.abc import Sequence
from math import gcd, prod
from operator import mul
from typing import NamedTuple

from viewstack.jobs.job import Array, DType
from viewstack.views.stack import Axis, Level


class Layout(NamedTuple):
    """All that a plan depends on in an array. Strides count bytes."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "Layout":
        return cls(array.dtype, array.shape, array.strides)

    @property
    def unit(self) -> int:
        """The greatest number of bytes that divides the element size and every step."""
        return gcd(self.dtype.itemsize, *(s for n, s in zip(self.shape, self.strides, strict=True) if n > 1)) or 1

    def reach(self) -> tuple[int, int]:
        """The bytes that hold every element, from and to, counted from the first element."""
        if not prod(self.shape):
            return 0, 0
        steps = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0) + self.dtype.itemsize

    def level(self) -> Level:
        """The level that takes a row-major position to its place in `reach`, in `unit`s."""
        unit = self.unit
        axes = (Axis(size, stride // unit) for size, stride in zip(self.shape, self.strides, strict=True))
        return Level(tuple(axes), -self.reach()[0] // unit)


def row_major_strides(extents: Sequence[int], step: int) -> tuple[int, ...]:
    strides = []
    for extent in reversed(extents):
        strides.append(step)
        step *= extent
    return tuple(strides[::-1])


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(map(mul, left, right))
