"""Loops that sweep one run of cells between them, such as an output row and a kernel row."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector


class Member(NamedTuple):
    """A loop of a line, and how many cells of the line one step of it moves."""

    loop: int
    scale: int
    extent: int


class Line(NamedTuple):
    """Members by growing scale. Together they reach each of `length` cells at least once."""

    members: tuple[Member, ...]
    length: int

    @property
    def before(self) -> int:
        """The cell at which every loop is 0."""
        return sum(-scale * (extent - 1) for _, scale, extent in self.members if scale < 0)

    def step(self, strides: Sequence[int]) -> int:
        """The stride from cell to cell, given one for each loop."""
        return strides[self.members[0].loop] * self.members[0].scale

    def indices(self, cells: Array) -> dict[int, Array]:
        """Values of the loops that reach each of the cells."""
        found = {}
        for loop, scale, extent in reversed(self.members):
            steps = (cells // abs(scale)).clip(max=extent - 1)
            cells = cells - steps * abs(scale)
            found[loop] = steps if scale > 0 else extent - 1 - steps
        return found

    def reversed(self) -> "Line":
        return Line(tuple(member._replace(scale=-member.scale) for member in self.members), self.length)


def find_lines(slopes: Sequence[Vector], extents: Vector, abutting: int) -> list[Line]:
    """A line for every loop that moves. Parallel loops share one if they overlap and leave no gap.

    So does a loop whose step is a whole line of at most `abutting` cells.
    """
    parallel: dict[Vector, list[tuple[int, int, int]]] = {}
    for loop, (slope, extent) in enumerate(zip(slopes, extents, strict=True)):
        if extent > 1 and (size := gcd(*slope)):
            sign = 1 if next(filter(None, slope)) > 0 else -1
            parallel.setdefault(tuple([entry // size * sign for entry in slope]), []).append((size, sign, loop))
    lines: list[Line] = []
    for loops in parallel.values():
        pitch = 0
        for size, sign, loop in sorted(loops):
            members, length = lines[-1] if pitch else ((), 0)
            if pitch and size % pitch == 0 and size // pitch < length + (length <= abutting):
                member = Member(loop, sign * size // pitch, extents[loop])
                lines[-1] = Line((*members, member), length + size // pitch * (member.extent - 1))
            else:
                pitch = size
                lines.append(Line((Member(loop, sign, extents[loop]),), extents[loop]))
    return lines
