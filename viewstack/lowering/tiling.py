"""Cutting a nest of loops into boxes."""

from collections.abc import Container, Iterator, Mapping, Sequence
from math import prod
from operator import add, mul
from typing import NamedTuple

from viewstack.graph.layout import Vector, row_major_strides


class Box(NamedTuple):
    """A tile of a nest. `a & b` joins two boxes that cut different loops."""

    origin: Vector
    extents: Vector

    @property
    def size(self) -> int:
        return prod(self.extents)

    def __and__(self, other: "Box") -> "Box":
        return Box(tuple(map(add, self.origin, other.origin)), tuple(map(mul, self.extents, other.extents)))

    def peeled(self, inside: Mapping[int, range]) -> Iterator["Box"]:
        """Its part within these ranges of some loops, and then the borders around that."""
        if not inside:
            yield self
            return
        (loop, kept), *others = inside.items()
        start, stop = self.origin[loop], self.origin[loop] + self.extents[loop]
        low = min(max(kept.start, start), stop)
        high = max(min(kept.stop, stop), low)
        for first, last, rest in ((low, high, dict(others)), (start, low, {}), (high, stop, {})):
            if first < last:
                origin, extents = list(self.origin), list(self.extents)
                origin[loop], extents[loop] = first, last - first
                yield from Box(tuple(origin), tuple(extents)).peeled(rest)


class Tiling:
    """Boxes of at most `lengths` that cover the `loops` of a nest, in row-major order. Other loops stay at 0."""

    def __init__(self, extents: Vector, loops: Sequence[int], lengths: Sequence[int]) -> None:
        self.loops, self.lengths = tuple(loops), tuple(lengths)
        self.size = prod(extents[loop] for loop in loops)
        self._extents = extents
        self._counts = [ceil_div(extents[loop], length) for loop, length in zip(loops, lengths, strict=True)]
        self.count = prod(self._counts)
        self.largest = self[0]

    @classmethod
    def runs(cls, extents: Vector, loops: Sequence[int], limit: int, *, even: bool = True) -> "Tiling":
        """Row-major runs of at most `limit` cells: inner loops whole, one loop cut, outer loops fixed.

        The cuts are of nearly equal length, unless `even` is false: then all but the last are as long as they can be.
        """
        lengths = []
        for extent in (extents[loop] for loop in reversed(loops)):
            length = max(min(extent, limit), 1)
            lengths.append(ceil_div(extent, ceil_div(extent, length)) if even else length)
            limit //= extent
        return cls(extents, loops, lengths[::-1])

    def __getitem__(self, number: int) -> Box:
        origin, extents = [0] * len(self._extents), [1] * len(self._extents)
        for loop, length, count in zip(self.loops[::-1], self.lengths[::-1], self._counts[::-1], strict=True):
            number, place = divmod(number, count)
            origin[loop] = place * length
            extents[loop] = min(length, self._extents[loop] - place * length)
        return Box(tuple(origin), tuple(extents))

    def dense_strides(self, tile: Box, itemsize: int) -> Vector:
        """Those of a tile that lies in scratch with no gaps, in the order of `loops`. Other loops have 0."""
        strides = dict(zip(self.loops, row_major_strides([tile.extents[k] for k in self.loops], itemsize), strict=True))
        return tuple(strides.get(loop, 0) for loop in range(len(self._extents)))

    def apart(self, inner: Container[int]) -> tuple["Tiling", "Tiling"]:
        """The same cuts of the loops that are not `inner`, and of those that are."""
        cuts = list(zip(self.loops, self.lengths, strict=True))
        first, second = ([cut for cut in cuts if (cut[0] in inner) == side] for side in (False, True))
        return Tiling(self._extents, *_columns(first)), Tiling(self._extents, *_columns(second))

    def __iter__(self) -> Iterator[Box]:
        return map(self.__getitem__, range(self.count))


def _columns(cuts: list[tuple[int, int]]) -> tuple[list[int], list[int]]:
    return [loop for loop, _ in cuts], [length for _, length in cuts]


def ceil_div(numerator: int, divisor: int) -> int:
    return -(-numerator // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
