"""Reducing over a box of windows one axis at a time, so that it costs the window's side and not its area."""

from collections.abc import Iterator, Sequence

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.contractions.multiplying import Loops, Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.plan.packing import TileSource
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Place, Scratch
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.variants import Variant
from viewstack.graph.layout import Vector, reach
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.lines import find_lines
from viewstack.lowering.panel import find_panel
from viewstack.lowering.tiling import Box, ceil_div, round_up
from viewstack.lowering.transfer import each_cell_once

# A window's side is taken by itself from this many taps on, and up to as many as a panel has room for.
_FEWEST_TAPS, _MOST_TAPS = 4, 512
_FEWEST_IN_BLOCKS = 24


def window_taps(access_map: AccessMap, extents: Vector, summed: Sequence[int]) -> list[int]:
    """The summed loops whose cells neighbouring results share, from the outermost in the source."""
    lines = [[member.loop for member in line.members] for line in find_lines(access_map.slopes, extents, abutting=0)]
    taps = [loop for loops in lines if not set(loops) <= set(summed) for loop in loops if loop in summed]
    return sorted(taps, key=lambda loop: -access_map.distances[loop])


def taps_to_take_first(access_map: AccessMap, extents: Vector, summed: Sequence[int]) -> dict[int, int]:
    """The loops, each with the length of the blocks that its taps are taken in.

    They are all but the last, whose windows then share the partial results. A long last one that slides a cell at a
    time is taken too, and its windows share whole blocks.
    """
    taps = window_taps(access_map, extents, summed)
    found = {loop: extents[loop] for loop in taps[:-1] if _FEWEST_TAPS <= extents[loop] <= _MOST_TAPS}
    for loop in taps[-1:]:
        slides = any(access_map.slopes[k] == access_map.slopes[loop] for k in range(len(extents)) if k not in summed)
        if slides and access_map.distances[loop] <= 8 and _FEWEST_IN_BLOCKS <= (count := extents[loop]) <= _MOST_TAPS:
            found[loop] = min(range(2, count // 2), key=lambda block: block + count // block + count % block)
    return found


class PartlyReduced:
    """Another source's tiles, each reduced over one loop. A tile has an extent of 1 there."""

    in_place = False

    def __init__(self, source: TileSource, loop: int, taps: int, block: int, variant: Variant, neutral: Place) -> None:
        self._source, self._loop, self._variant, self._neutral = source, loop, variant, neutral
        self.access_map, self.stored, self._taps, self._block = source.access_map, variant.dtype, taps, block
        self._cells, self._blocks, self._totals = Scratch(), Scratch(), Scratch()

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        """The panel is reduced as one flat row, gaps and all, and the cells that matter are then copied out."""
        wide = tuple(self._taps if loop == self._loop else extent for loop, extent in enumerate(tile.extents))
        # With the innermost loop named as its lanes, the panel starts each row on a cache line.
        moving = [loop for loop, extent in enumerate(tile.extents) if extent > 1 and self.access_map.distances[loop]]
        inner = tuple(sorted(moving, key=self.access_map.distances.__getitem__)[:1])
        panel = find_panel(self.access_map, wide, self.stored.itemsize, inner)
        start, stop = reach(tile.extents, panel.strides, self.stored.itemsize)
        cells, copy = Place(self._cells, panel.start), each_cell_once(tile.extents, panel.strides, strides)
        totals = Place(self._totals, copy.source - start)
        return [
            *self._source.pack(Box(tile.origin, wide), cells, panel.strides),
            *self._reduce(cells.moved(start), stop - start, panel.strides[self._loop]),
            KernelCall(Mover(self.stored, self.stored).bind(copy.axes), (totals, target.moved(copy.target))),
        ]

    def _reduce(self, cells: Place, span: int, step: int) -> Iterator[KernelCall]:
        """A block's total at every cell, then every `block`-th of those, and then the taps that are left."""
        (count, rest), totals = divmod(self._taps, self._block), Place(self._totals)
        if count == 1:
            yield self._call(cells, self._taps, step, span, totals)
            return
        low, high = reach([count], [step * self._block], span)
        yield self._call(cells.moved(low), self._block, step, high - low, Place(self._blocks))
        yield self._call(Place(self._blocks, -low), count, step * self._block, span, totals)
        if rest:
            yield self._call(cells.moved(step * (self._taps - rest)), rest, step, span, totals, again=True)

    def _call(self, cells: Place, taps: int, step: int, span: int, totals: Place, again: bool = False) -> KernelCall:
        """Taps that are far apart are taken a strip at a time, from top to bottom, so that they stay in level 1."""
        size = targets.host().vector_bytes
        strip, pitch = sizes_of(targets.host()).row_widths[0] * size, abs(step)
        if again or pitch < 4 * strip or pitch % size or span < 2 * pitch:
            strip = pitch = round_up(span, size)
        extents, moves = (ceil_div(pitch, strip), ceil_div(span, pitch), taps), (strip, pitch)
        strides = Strides((0, 0, 0), (*moves, step), (0, 0, 0), (*moves, 0))
        kernel = bind_micro_kernel(self._variant, Loops((0, 1), (), (2,)), extents, strides, strip // size, not again)
        return KernelCall(kernel, (self._neutral, cells, totals if again else self._neutral, totals))
