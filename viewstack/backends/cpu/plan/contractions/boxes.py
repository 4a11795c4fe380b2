"""Reducing over a box of windows one axis at a time, so that it costs the window's side and not its area."""

from collections.abc import Sequence

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.contractions.multiplying import Loops, Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.packing import TileSource
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Place, Scratch
from viewstack.backends.cpu.variants import Variant
from viewstack.graph.layout import Vector, reach
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.lines import find_lines
from viewstack.lowering.panel import find_panel
from viewstack.lowering.tiling import Box, ceil_div
from viewstack.lowering.transfer import each_cell_once

# A window's side is taken by itself from this many taps on, and up to as many as a panel has room for.
_FEWEST_TAPS, _MOST_TAPS = 4, 512


def window_taps(access_map: AccessMap, extents: Vector, summed: Sequence[int]) -> list[int]:
    """The summed loops whose cells neighbouring results share, from the outermost in the source."""
    lines = [[member.loop for member in line.members] for line in find_lines(access_map.slopes, extents, abutting=0)]
    taps = [loop for loops in lines if not set(loops) <= set(summed) for loop in loops if loop in summed]
    return sorted(taps, key=lambda loop: -access_map.distances[loop])


def taps_to_take_first(access_map: AccessMap, extents: Vector, summed: Sequence[int]) -> list[int]:
    """All of them but the last, whose windows then share the partial results."""
    return [
        loop for loop in window_taps(access_map, extents, summed)[:-1] if _FEWEST_TAPS <= extents[loop] <= _MOST_TAPS
    ]


class PartlyReduced:
    """Another source's tiles, each reduced over one loop. A tile has an extent of 1 there."""

    in_place = False

    def __init__(self, source: TileSource, loop: int, taps: int, variant: Variant, neutral: Place) -> None:
        self._source, self._loop, self._taps, self._variant, self._neutral = source, loop, taps, variant, neutral
        self.access_map, self.stored = source.access_map, variant.dtype
        self._cells, self._totals = Scratch(), Scratch()

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        """The panel is reduced as one flat row, gaps and all, and the cells that matter are then copied out."""
        wide = tuple(self._taps if loop == self._loop else extent for loop, extent in enumerate(tile.extents))
        panel = find_panel(self.access_map, wide, self.stored.itemsize)
        start, stop = reach(tile.extents, panel.strides, self.stored.itemsize)
        steps, vectors = (
            Strides((0,), (panel.strides[self._loop],), (0,), (0,)),
            ceil_div(stop - start, targets.host().vector_bytes),
        )
        kernel = bind_micro_kernel(self._variant, Loops((), (), (0,)), (self._taps,), steps, vectors, True)
        cells, copy = Place(self._cells, panel.start), each_cell_once(tile.extents, panel.strides, strides)
        totals = Place(self._totals, copy.source - start)
        return [
            *self._source.pack(Box(tile.origin, wide), cells, panel.strides),
            KernelCall(kernel, (self._neutral, cells.moved(start), self._neutral, Place(self._totals))),
            KernelCall(Mover(self.stored, self.stored).bind(copy.axes), (totals, target.moved(copy.target))),
        ]
