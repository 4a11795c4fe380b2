"""Stages that may share their tiles, at the sizes that a schedule is chosen for."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from viewstack.graph.layout import Vector
from viewstack.lowering.schedule.schedule import (
    Placement,
    Vectorization,
    cuttable_axes,
    tiles_cut_loops,
    uncut_loops,
)
from viewstack.lowering.stages.bounds import Regions, Span, infer_bounds
from viewstack.lowering.stages.stage import Stage, Value


class Fusion(NamedTuple):
    """Stages with numbers for dims. Each has a placement, its cycles for each step, and those for each cell of `b`."""

    values: tuple[Value, ...]
    stages: tuple[Stage, ...]
    placements: tuple[Placement, ...]
    costs: tuple[tuple[float, float], ...]
    tiled: Vector

    @property
    def shape(self) -> Vector:
        """What the tiles cut."""
        last = self.stages[-1]
        if not tiles_cut_loops(self.stages):
            return cast(Vector, self.values[last.result].shape)
        return cast(Vector, last.extents)

    @property
    def cuttable(self) -> int:
        return cuttable_axes(self.stages, len(self.shape))

    @property
    def order(self) -> Vector:
        """The axes from the outermost in. The reduction of a kernel goes in the order of memory."""
        last, placement, axes = self.stages[-1], self.placements[-1], range(len(self.shape))
        if not (last.formula.combine and isinstance(placement, Vectorization)):
            return tuple(axes)
        inside = {outer: (placement.order.index(inner), -k - 1) for k, (outer, inner) in enumerate(placement.joins)}
        return tuple(sorted(axes, key=lambda axis: inside.get(axis, (placement.order.index(axis), 0))))

    def regions(self, lengths: Vector, place: float = 0.5) -> Regions:
        """Those of one tile. Its `place` is 0 for the first, and 1 for the last."""
        lows = (
            int(place * ((size - 1) // length) + 0.5) * length for size, length in zip(self.shape, lengths, strict=True)
        )
        lows = (min(low, size - length) for low, size, length in zip(lows, self.shape, lengths, strict=True))
        return self.regions_of([(low, low + length - 1) for low, length in zip(lows, lengths, strict=True)])

    def regions_of(self, tile: Sequence[Span]) -> Regions:
        tiled = {value: self.values[value] for value in self.tiled}
        return infer_bounds(self.stages, tiled, tile, list(map(uncut_loops, self.placements)))
