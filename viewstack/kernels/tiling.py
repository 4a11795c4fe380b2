"""Cutting a nest of loops into boxes."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from viewstack.kernels.layout import dot, row_major_strides


class Box(NamedTuple):
    """A tile of a nest. It is the run of `size` row-major positions from `start`."""

    origin: tuple[int, ...]
    extents: tuple[int, ...]
    start: int
    size: int


class Tiling:
    """Boxes of at most `limit` cells, in row-major order: inner loops whole, one loop cut, outer loops fixed.

    The cuts are of nearly equal length, unless `even` is false: then all but the last are as long as they can be.
    """

    def __init__(self, extents: Sequence[int], limit: int, *, even: bool = True) -> None:
        self.extents = tuple(extents)
        self.size = prod(extents)
        lengths = []
        for extent in reversed(extents):
            length = max(min(extent, limit), 1)
            lengths.append(ceil_div(extent, ceil_div(extent, length)) if even else length)
            limit //= extent
        self._lengths = tuple(lengths[::-1])
        self._counts = tuple(map(ceil_div, self.extents, self._lengths))
        self._places = row_major_strides(self.extents, 1)
        self.count = prod(self._counts)
        self.largest = self._box(0)

    def __getitem__(self, number: int) -> Box:
        return self._box(number) if number else self.largest

    def __iter__(self) -> Iterator[Box]:
        return map(self.__getitem__, range(self.count))

    def _box(self, number: int) -> Box:
        origin, extents = [], []
        for extent, length, count in zip(self.extents[::-1], self._lengths[::-1], self._counts[::-1], strict=True):
            number, place = divmod(number, count)
            origin.append(place * length)
            extents.append(min(length, extent - place * length))
        return Box(tuple(origin[::-1]), tuple(extents[::-1]), dot(origin[::-1], self._places), prod(extents))


def ceil_div(numerator: int, divisor: int) -> int:
    return -(-numerator // divisor)
