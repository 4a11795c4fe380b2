"""A quick look at a concrete run of levels, to see in what shape it might be one level.

If it is one, its first real cell is the corner of the box, and the lines from there give every pad and stride. So a
few lines make the only candidate, and a few more cells usually refute it. Nothing is merged on this evidence alone.
"""

from collections.abc import Sequence
from itertools import islice
from math import prod
from typing import NamedTuple, cast

from viewstack.views.analysis.traversal import Walker
from viewstack.views.stack import Axis, Level

Shape = tuple[int, ...]

_MOST_PIECES = 48
# Where to probe, as fractions of the size. They are irregular, so that they fall in step with no shape.
_PROBES = (0.9999, 0.6180, 0.2361, 0.8541, 0.4721, 0.0902, 0.7082, 0.3262)


class _TooLongError(Exception):
    """A line is cut into too many pieces to follow."""


class _Line(NamedTuple):
    """`skipped` cells of padding, then `length` real ones at one stride. `resumes` is the next real one, if any."""

    skipped: int
    length: int
    stride: int
    resumes: int | None


def promising_shape(levels: Sequence[Level], *, keep_shape: bool) -> Shape | None:
    """None if one level cannot stand for these. Otherwise the shape to try: the top's, or any of the same size."""
    shape, walker = cast(Shape, levels[-1].shape), Walker(levels)
    size = prod(shape)
    try:
        first = _follow(walker, 0, 1, size)
        if not first.length:
            return shape
        axes = _axes_of_shape(walker, first.skipped, shape) if keep_shape else _axes_of_any_shape(walker, first, size)
    except _TooLongError:
        return shape
    if axes is None:
        return None
    candidate = Level(tuple(axes), cast(int, walker.locate(first.skipped)))
    guess = Walker([candidate])
    agrees = all(guess.locate(cell) == walker.locate(cell) for cell in (int(size * part) for part in _PROBES))
    return cast(Shape, candidate.shape) if agrees else None


def _axes_of_shape(walker: Walker, corner: int, shape: Shape) -> list[Axis] | None:
    axes, inner = [], 1
    for size in reversed(shape):
        left = corner // inner % size
        line = _follow(walker, corner, inner, size - left) if size - left > 1 else _Line(0, 1, 0, None)
        if line.resumes is not None:
            return None
        axes.append(Axis(size, line.stride, left, size - left - line.length))
        inner *= size
    return axes[::-1]


def _axes_of_any_shape(walker: Walker, line: _Line, size: int) -> list[Axis] | None:
    """Each axis is as long as the distance from one run to the next."""
    axes, inner, corner = [], 1, line.skipped
    while True:
        count = size // inner
        extent = count if line.resumes is None else line.resumes - line.skipped
        left = line.skipped % extent
        if count % extent or left + line.length > extent:
            return None
        axes.append(Axis(extent, line.stride, left, extent - left - line.length))
        inner *= extent
        if inner == size:
            return axes[::-1]
        line = _follow(walker, corner % inner, inner, size // inner)


def _follow(walker: Walker, start: int, step: int, count: int) -> _Line:
    seen = skipped = length = stride = 0
    first = None
    for offset, cells, own_stride in islice(walker.pieces(start, count, step), _MOST_PIECES):
        if offset is not None:
            if first is None:
                skipped, first = seen, offset
            elif length == 1 and seen == skipped + 1:
                stride = offset - first
            if seen != skipped + length or offset != first + length * stride:
                return _Line(skipped, length, stride, seen)
            if cells > 1 and length and own_stride != stride:
                return _Line(skipped, length + 1, stride, seen + 1)
            length, stride = length + cells, own_stride if cells > 1 else stride
        seen += cells
    if seen < count:
        raise _TooLongError
    return _Line(skipped, length, stride, None)
