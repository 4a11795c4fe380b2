"""The band of a tile: a dense box of scratch that holds each source cell once, with the padding written in.

Loops whose steps are parallel, such as an output row and a kernel row, share one axis of the band. So a tile of
3x3 patches takes about a ninth of the room of its patch matrix, and each of its cells is still at
`row[m] + column[k]`.
"""

from collections.abc import Sequence
from itertools import combinations
from math import gcd, prod
from typing import NamedTuple

from viewstack.kernels.layout import dot, row_major_strides
from viewstack.kernels.nest import Affine

Vector = tuple[int, ...]


class _Line(NamedTuple):
    """Loops that move along one direction, each as `(loop, multiple of the direction, extent)`."""

    direction: Vector
    members: tuple[tuple[int, int, int], ...]

    @property
    def pitch(self) -> int:
        return gcd(*(multiple for _, multiple, _ in self.members))

    @property
    def length(self) -> int:
        return sum(abs(multiple) * (extent - 1) for _, multiple, extent in self.members) // self.pitch + 1

    @property
    def before_origin(self) -> int:
        return sum(max(-multiple, 0) * (extent - 1) for _, multiple, extent in self.members) // self.pitch


class Transfer(NamedTuple):
    """The real cells of a band: a box of `shape`, at `source` in the source and at `target` in the band."""

    shape: Vector
    source: int
    target: int


class Band:
    """The band for tiles of one shape. All offsets and strides count cells."""

    def __init__(self, affine: Affine, loops: int, lines: Sequence[_Line]) -> None:
        steps = [tuple(line.pitch * entry for entry in line.direction) for line in lines]
        before = [line.before_origin for line in lines]
        # For the offset and each condition: its value at the band's first cell, and its slope along each loop.
        self._corner = [
            (constant - dot(before, [step[k] for step in steps]), [step[k] for step in affine.steps])
            for k, constant in enumerate(affine.constant)
        ]
        # For each condition: the one axis of the band that it depends on, and its slope there.
        self._edges = [
            next(((axis, step[k]) for axis, step in enumerate(steps) if step[k]), (0, 0))
            for k in range(1, len(affine.constant))
        ]
        self.shape = tuple(line.length for line in lines)
        self.size = prod(self.shape)
        self.strides = row_major_strides(self.shape, 1)
        self.source_strides = tuple(step[0] for step in steps)
        self.tile_offset = dot(before, self.strides)
        tile_strides = [0] * loops
        for line, stride in zip(lines, self.strides, strict=True):
            for loop, multiple, _ in line.members:
                tile_strides[loop] = stride * multiple // line.pitch
        self.tile_strides = tuple(tile_strides)

    def transfer(self, origin: Vector) -> Transfer | None:
        """What to copy for the tile at `origin`, or None if it is all padding."""
        offset, *conditions = [constant + dot(origin, slopes) for constant, slopes in self._corner]
        starts, stops = [0] * len(self.shape), list(self.shape)
        for value, (axis, slope) in zip(conditions, self._edges, strict=True):
            if slope > 0:
                starts[axis] = max(starts[axis], -(value // slope))
            elif slope < 0:
                stops[axis] = min(stops[axis], value // -slope + 1)
            elif value < 0:
                return None
        shape = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
        if min(shape, default=1) < 1:
            return None
        return Transfer(shape, offset + dot(starts, self.source_strides), dot(starts, self.strides))


def find_band(affine: Affine, extents: Vector) -> Band | None:
    """The band for tiles of this shape, or None if their real cells do not form a box."""
    bounded: dict[Vector, _Line] = {}
    free: list[_Line] = []
    for loop, (step, extent) in enumerate(zip(affine.steps, extents, strict=True)):
        if extent == 1 or not any(step):
            continue
        multiple = gcd(*step) if step > (0,) * len(step) else -gcd(*step)
        line = _Line(tuple(entry // multiple for entry in step), ((loop, multiple, extent),))
        if any(step[1:]):
            bounded[line.direction] = _joined(bounded[line.direction], line) if line.direction in bounded else line
        else:
            free.append(line)
    if any(sum(map(bool, slopes)) > 1 for slopes in list(zip(*bounded, strict=True))[1:]):
        return None
    lines = [*bounded.values(), *_share_overlaps(free)]
    return Band(affine, len(extents), sorted(lines, key=lambda line: -line.direction[0] * line.pitch))


def _share_overlaps(lines: list[_Line]) -> list[_Line]:
    """Join lines that no condition ties together, for as long as that makes the band smaller."""
    while len(lines) > 1:
        a, b = min(combinations(lines, 2), key=lambda pair: _growth(*pair))
        if _growth(a, b) >= 1:
            break
        lines = [line for line in lines if line not in (a, b)] + [_joined(a, b)]
    return lines


def _joined(a: _Line, b: _Line) -> _Line:
    return _Line(a.direction, a.members + b.members)


def _growth(a: _Line, b: _Line) -> float:
    return _joined(a, b).length / (a.length * b.length)
