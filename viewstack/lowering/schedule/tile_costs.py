"""A rough model of the cycles that a tile of fused stages takes, and of the cache that it needs."""

from collections.abc import Mapping, Sequence
from math import inf, log2, prod
from typing import NamedTuple, cast

from viewstack.graph.layout import Vector
from viewstack.lowering.schedule.fusion import Fusion
from viewstack.lowering.schedule.machine import Machine
from viewstack.lowering.schedule.schedule import (
    Blocking,
    Partitioning,
    Placement,
)
from viewstack.lowering.stages.bounds import Regions
from viewstack.lowering.stages.runs import rough_strides
from viewstack.lowering.stages.stage import Reference, Stage, in_bytes

# The most scratch for a tile, and so for any value in it.
MOST_BYTES = 10 * 2**20
# Memory is slow to start on each row, and so is a kernel on each call.
_ROW_CYCLES, _CALL_CYCLES, _BYTE_CYCLES = 80, 150, 0.04
# The share of its time that a tile loses each time that it doubles past the cache. A product loses much less.
_SPILL = 0.2
# The cycles that the micro-kernel waits for a cell of `a` that is not in level 2.
_FAR_ROWS = 0.15


class TileCost(NamedTuple):
    # The cycles of all the tiles, for each value, and in all with what spills.
    work: dict[int, float]
    total: float
    # Of one tile: the bytes that it uses, those of them in scratch, and its cycles.
    size: float
    scratch: float
    cycles: float


class _Stream(NamedTuple):
    """How a stage goes through a stored value: the loops that move it from the nearest, with their strides.

    What `stays` in the cache counts toward the size of a tile.
    """

    loops: list[tuple[int, int]]
    itemsize: int
    stays: bool


class TileModel:
    def __init__(self, fusion: Fusion, machine: Machine) -> None:
        self._fusion, self._machine, self._shape = fusion, machine, fusion.shape
        self._streams = list(map(self._streams_of, fusion.stages, fusion.placements))
        blocked = zip(fusion.stages, fusion.placements, strict=True)
        self.products = {stage.result for stage, placement in blocked if isinstance(placement, Blocking)}
        self._last_read = {source: k for k, stage in enumerate(fusion.stages) for source in stage.sources}

    def _streams_of(self, stage: Stage, placement: Placement) -> list[_Stream]:
        arrays: dict[int | None, Reference] = {array.value: array for array in stage.references}
        streamed: set[int | None] = set()
        if isinstance(placement, Blocking):
            if placement.pack is None:
                arrays.pop(stage.reads[1 - placement.a].value)
            streamed = set(arrays)
        # How a quotient moves cannot be guessed.
        quotients = {number for number, bend in enumerate(stage.bends, len(stage.extents)) if bend.op == "//"}
        found = []
        for value, array in arrays.items():
            if value is not None and value not in self._fusion.tiled and quotients.isdisjoint(array.numbers):
                strides = rough_strides(stage, in_bytes(array, self._fusion.values[value]))
                loops = sorted((abs(stride), loop) for loop, stride in enumerate(strides) if stride)
                found.append(_Stream(loops, self._fusion.values[value].dtype.itemsize, value not in streamed))
        return found

    def weigh(self, lengths: Vector, allowed: Mapping[int, float] = {}) -> TileCost:
        """By a tile in the middle."""
        fusion, regions = self._fusion, self._fusion.regions(lengths)
        tiles = prod(self._shape) / prod(lengths)
        work, touched = dict.fromkeys(fusion.tiled, 0.0), 0
        for number, (stage, steps) in enumerate(zip(fusion.stages, regions.steps, strict=True)):
            cycles = 0.0
            if not steps.absent:
                extents = cast(list[int], steps.extents)
                cycles = self._computing(number, extents)
                for stream in self._streams[number]:
                    size, rows = _touched(stream, extents)
                    if stage.bends:
                        # Its strides are a guess, which must not claim more than a cache line for each step.
                        size, rows = min(size, prod(extents) * 16), min(rows, prod(extents) // 16)
                    cycles += _ROW_CYCLES * rows + _BYTE_CYCLES * size
                    if stream.stays:
                        touched = max(touched, size)
            work[stage.result] = work.get(stage.result, 0) + cycles * tiles
        scratch = self._live_bytes(regions)
        size = scratch + touched + 1
        total = sum(min(cycles, allowed.get(value, inf)) for value, cycles in work.items())
        products = sum(min(work[value], allowed.get(value, inf)) for value in self.products)
        spilled = (total - products * 0.85) * _SPILL * log2(max(size / self._machine.tile_bytes, 1))
        return TileCost(work, total + spilled, size, scratch, sum(work.values()) / tiles)

    def _computing(self, number: int, extents: Sequence[int]) -> float:
        stage, placement = self._fusion.stages[number], self._fusion.placements[number]
        each_step, packing = self._fusion.costs[number]
        steps = prod(extents[: stage.kept] if stage.formula.is_indexed else extents)
        if isinstance(placement, Blocking):
            rows, columns = (prod(extents[loop] for loop in loops) for loops in (placement.rows, placement.columns))
            lanes = self._machine.vector_bytes // stage.formula.dtype.itemsize
            waste = (1 + 1 / rows) * (columns + -columns % lanes + lanes / 4) / columns
            # Each block of columns reads all the rows again.
            again = steps / prod(extents[loop] for loop in placement.batch) / columns * stage.formula.dtype.itemsize
            reading = _FAR_ROWS / placement.nc * min(again / self._machine.level_2, 1)
            return steps * (each_step * waste + packing / rows + reading) + 4 * _CALL_CYCLES
        kernel = placement.kernel if isinstance(placement, Partitioning) else placement
        if kernel.lanes is None:
            return steps * each_step + _CALL_CYCLES
        row, inner = extents[kernel.lanes], kernel.lanes
        for outer, joined in kernel.joins:
            if joined == kernel.lanes and extents[inner] == stage.extents[inner]:
                row, inner = row * extents[outer], outer
        vector = kernel.widths[-2] if len(kernel.widths) > 1 else 1
        waste = vector if row < vector else 1 + (vector + 8) / row
        if kernel.jammed is not None and extents[kernel.jammed] < kernel.copies:
            waste *= kernel.copies
        calls = 2 + prod(extents[loop] for loop in placement.serial) if isinstance(placement, Partitioning) else 1
        return steps * each_step * waste + calls * _CALL_CYCLES

    def _bytes(self, regions: Regions) -> dict[int, int]:
        sizes = {value: prod(cast(list[int], cells.extents)) for value, cells in regions.cells.items()}
        return {value: cells * self._fusion.values[value].dtype.itemsize for value, cells in sizes.items()}

    def _live_bytes(self, regions: Regions) -> int:
        sizes, live, most = self._bytes(regions), dict[int, int](), 0
        for number, stage in enumerate(self._fusion.stages):
            live[stage.result] = sizes.get(stage.result, 0)
            most = max(most, sum(live.values()))
            for source in stage.sources:
                if self._last_read[source] == number:
                    live.pop(source, None)
        return most

    def too_large(self, lengths: Vector) -> int | None:
        """A tile at an edge may need much more than one in the middle, where a boundary wraps round."""
        if all(cast(int, self._fusion.values[value].nbytes) <= self._machine.level_2 for value in self._fusion.tiled):
            return None
        middle, *edges = (self._bytes(self._fusion.regions(lengths, place)) for place in (0.5, 0, 1))
        for value in reversed(self._fusion.tiled):
            largest = max(edge[value] for edge in edges)
            if max(largest, middle[value]) > MOST_BYTES or largest > max(4 * middle[value], self._machine.level_2):
                return value
        return None


def _touched(stream: _Stream, extents: Sequence[int]) -> tuple[int, int]:
    """The bytes that a box reads or writes, and the rows that they lie in. A window's cells count once."""
    length, rows, reach = stream.itemsize, 1, stream.itemsize
    pitch = 0
    for stride, loop in stream.loops:
        extent = extents[loop]
        if rows == 1 and stride <= length + 64:
            length += stride * (extent - 1)
        elif pitch and stride < reach:
            rows += rows * stride * (extent - 1) // reach
        elif extent > 1:
            rows, pitch = rows * extent, stride
        reach += stride * (extent - 1)
        reach = max(reach, stride * extent) if pitch else reach
    return length * rows, rows
