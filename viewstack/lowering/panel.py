"""The panel of a tile: a layout in scratch that holds each source cell once, with the padding written in.

Loops on one line share an axis of the panel. So a tile of 3x3 patches takes about a ninth of the room of its patch
matrix, and still has one stride for each loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

from viewstack.graph.layout import Vector
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.lines import Line, find_lines
from viewstack.lowering.tiling import round_up

CACHE_LINE = 64


class Panel(NamedTuple):
    """In bytes: a stride for each loop, the place of the tile's first cell, and the size of the whole."""

    strides: Vector
    start: int
    size: int


def find_panel(
    access_map: AccessMap, extents: Vector, itemsize: int, lanes: Sequence[int] = (), share: bool = True
) -> Panel:
    """The panel for tiles of this shape. The `lanes` loops go innermost, and the rest in the order of the source.

    Without `share`, each of the `lanes` keeps an axis to itself, so that together they are dense.
    """
    slopes: Sequence[Vector] = access_map.slopes
    if not share:
        slopes = [(*slope, *(int(loop == lane) for lane in lanes)) for loop, slope in enumerate(slopes)]
    lines = find_lines(slopes, extents, abutting=2 * bool(lanes))

    def rank(line: Line) -> tuple[int, int]:
        places = [lanes.index(member.loop) for member in line.members if member.loop in lanes]
        return -max(places, default=-1), access_map.distances[line.members[0].loop]

    strides, start, size = [0] * len(extents), 0, itemsize
    for line in sorted(lines, key=rank):
        in_lanes = [member for member in line.members if member.loop in lanes]
        if (in_lanes or line.members)[0].scale < 0 and lanes:
            line = line.reversed()
        if lanes and not in_lanes and size > CACHE_LINE // 2:
            size = round_up(size, CACHE_LINE)
        if not in_lanes:
            size = spread_out(size)
        for loop, scale, _ in line.members:
            strides[loop] = scale * size
        start += line.before * size
        size *= line.length
    return Panel(tuple(strides), start, size)


def stack_up(inner: Panel, extents: Vector, loops: Sequence[int]) -> Panel:
    """The panel with an axis for each of `loops` outside it, the last one innermost."""
    strides, size = list(inner.strides), inner.size
    for loop in reversed(loops):
        strides[loop] = size = spread_out(size)
        size *= extents[loop]
    return Panel(tuple(strides), inner.start, size)


def spread_out(stride: int) -> int:
    """A stride no smaller, whose rows do not crowd into a few sets of the level-1 cache."""
    return stride + CACHE_LINE * (stride > 4 * CACHE_LINE and stride % (2 * CACHE_LINE) == 0)
