"""The ways to map a contraction onto the kernel, and the layouts in scratch that follow from one."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Literal, NamedTuple, cast

from viewstack.backends.cpu.plan.contractions.multiplying import Loops
from viewstack.graph.layout import Vector
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.lines import find_lines
from viewstack.lowering.nest import sort_loops
from viewstack.lowering.panel import Panel, find_panel, stack_up
from viewstack.lowering.tiling import ceil_div

# Lanes further apart than this are brought together when they are packed, not when they are loaded.
_LONGEST_STEP = 4
# A batch loop of this extent may be worth transposing into lanes.
_MANY_LANES = 16


class LoopMapping(NamedTuple):
    """Which operand is `a` and which `b`, and the loops of the result by who reads along them.

    Both read along `batch`, only `a` along `rows`, and only `b` along `columns`. The lanes of a vector run along the
    last columns or, where `a` is read as vectors too, along the last batch loop.
    """

    a: int | None
    b: int
    left: Literal["cell", "vector"] | None
    batch: Vector
    rows: Vector
    columns: Vector


class Lanes(NamedTuple):
    """How the vectors of one tile are laid out. Their `loops` are one run of `b`, with unused lanes in any gaps."""

    loops: Vector
    share: bool
    step: int
    vectors: int
    sums: Panel

    def fill(self, extents: Vector, strides: Vector, itemsize: int, vector_bytes: int) -> bool:
        """Whether a tile at these strides has its cells where the lanes are, and no lane is unused."""
        whole = prod(extents[loop] for loop in self.loops) * itemsize == self.vectors * vector_bytes
        return whole and all(strides[loop] == self.sums.strides[loop] for loop in self.loops)

    def kernel_loops(self, mapping: LoopMapping, depth: Vector) -> Loops:
        return Loops(
            tuple(loop for loop in mapping.batch + mapping.columns if loop not in self.loops), mapping.rows, depth
        )


def possible_mappings(
    access_maps: Sequence[AccessMap], kept: Sequence[int], extents: Vector, result: Vector
) -> Iterator[LoopMapping]:
    """For one operand or two, with the loops that the result keeps and its strides."""
    by_result = sorted(kept, key=lambda loop: -abs(result[loop]))
    for a, b in [(0, 1), (1, 0)] if len(access_maps) == 2 else [(None, 0)]:
        in_a = [loop for loop in by_result if a is not None and access_maps[a].uses(loop)]
        batch, rows, columns = sort_loops(by_result, in_a.__contains__, access_maps[b].uses)
        by_source = tuple(sorted(columns, key=lambda loop: -access_maps[b].distances[loop]))
        for order in dict.fromkeys([columns, by_source]):
            yield LoopMapping(a, b, None if a is None else "cell", batch, rows, order)
        if batch and batch[-1] in in_a and (batch[-1] in by_result[-2:] or extents[batch[-1]] >= _MANY_LANES):
            yield LoopMapping(a, b, "vector", batch, rows, columns)


def depth_order(access_maps: Sequence[AccessMap], summed: Sequence[int], extents: Vector) -> Vector:
    """The summed loops, with a window's taps last, so that a cut of the depth keeps windows whole."""
    lines = [line for access_map in access_maps for line in find_lines(access_map.slopes, extents, abutting=0)]
    taps = {member.loop for line in lines if len(line.members) > 1 for member in line.members}
    return tuple(sorted(summed, key=taps.__contains__))


def lay_out_lanes(
    mapping: LoopMapping, b: AccessMap, shapes: Sequence[Vector], itemsize: int, vector_bytes: int
) -> Lanes:
    """The layout with the fewest vectors that suits tiles of these shapes, which differ only in their depth."""
    extents = shapes[0]
    along = tuple(
        loop for loop in (mapping.batch[-1:] if mapping.left == "vector" else mapping.columns) if extents[loop] > 1
    )

    def attempt(loops: Vector, share: bool) -> Lanes | None:
        found = {tuple(find_panel(b, shape, itemsize, loops, share).strides[k] for k in loops) for shape in shapes}
        steps = found.pop()
        step = steps[-1] // itemsize if loops else 1
        if found or not 1 <= step <= _LONGEST_STEP:
            return None
        strides, span = [0] * len(extents), itemsize
        for loop, stride in zip(loops[::-1], steps[::-1], strict=True):
            if stride % (step * itemsize) or stride // step < span:
                return None
            strides[loop] = stride // step
            span += strides[loop] * (extents[loop] - 1)
        vectors = ceil_div(span, vector_bytes)
        outside = [loop for loop in mapping.batch + mapping.columns + mapping.rows if loop not in loops]
        sums = stack_up(Panel(tuple(strides), 0, vectors * vector_bytes), extents, outside)
        return Lanes(loops, share, step, vectors, sums)

    counts = dict.fromkeys([len(along), *range(min(len(along), 3), 0, -1)]) if mapping.left != "vector" else ()
    options = [lanes for count in counts if (lanes := attempt(along[len(along) - count :], True))]
    best = min(options, key=lambda lanes: lanes.vectors / prod(extents[loop] for loop in lanes.loops), default=None)
    if best is not None and best.step > 1 and mapping.rows:
        # Many rows read each vector, so lanes that share no cells are brought together once, when they are packed.
        shared, apart = (find_panel(b, extents, itemsize, best.loops, share).size for share in (True, False))
        best = None if apart <= shared else best
    return best or cast(Lanes, attempt(along, False))
