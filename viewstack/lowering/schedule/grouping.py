"""Choosing the values that are stored whole. Each other value is computed in the tiles of the stages that read it."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import cast

from viewstack.expr.core import Dim
from viewstack.graph.layout import Vector
from viewstack.lowering.hints import Hints
from viewstack.lowering.schedule.fusion import Fusion
from viewstack.lowering.schedule.placing import Placed
from viewstack.lowering.schedule.schedule import (
    Blocking,
    Group,
    Launch,
    Tiling,
    tiles_cut_loops,
    uncut_loops,
)
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.schedule.tiling import Tile, cost_of_storing, multiple_for, shared_axes
from viewstack.lowering.size_classes import MOST_PRODUCTS
from viewstack.lowering.stages.bounds import writes_a_box
from viewstack.lowering.stages.stage import FEW_STEPS, Pipeline, Stage, Value

_MOST_TILED = 48
# Less work than this is not worth another thread.
SHARED_CYCLES = 2**16
# Rows of scratch that are this long start on cache lines.
LONG_ROW_BYTES = 192


def group_stages(pipeline: Pipeline, placed: Sequence[Placed], hints: Hints, scheduler: Scheduler) -> list[Launch]:
    grouper = _Grouper(pipeline, placed, hints, scheduler)
    return list(grouper.launches())[::-1]


class _Grouper:
    def __init__(self, pipeline: Pipeline, placed: Sequence[Placed], hints: Hints, scheduler: Scheduler) -> None:
        self._pipeline, self._placed, self._scheduler = pipeline, placed, scheduler
        self._hints = hints
        self._tile = cache(scheduler.tile)
        self._values = [value.mapped(hints) for value in pipeline.values]
        self._stages = [entry.stage.mapped(hints) for entry in placed]
        self._writers: dict[int, list[int]] = {}
        self._readers: dict[int, set[int]] = {}
        for number, stage in enumerate(self._stages):
            self._writers[stage.result] = [*self._writers.pop(stage.result, ()), number]
            for source in stage.sources:
                readers = self._readers.setdefault(source, set())
                if stage.result not in pipeline.margins:
                    readers.add(number)
        self._stored = {*pipeline.stored, *(value for value in self._writers if not self._is_in_boxes(value))}
        self._stored.update(value for value in self._readers if value not in self._writers)
        self._stored.update(stage.result for stage in self._stages if self._is_scattered(stage))
        if sum(isinstance(entry.placement, Blocking) for entry in placed) > MOST_PRODUCTS:
            # The layers of a network gain little from sharing a tile, and reuse one workspace.
            self._stored.update(value for value in self._writers if self._is_a_layers_result(value))

    def launches(self) -> Iterator[Launch]:
        """The last first."""
        for value, writers in reversed(self._writers.items()):
            if value in self._stored:
                units = [writers] if self._is_in_boxes(value) else [[number] for number in reversed(writers)]
                yield from map(self._launch, units)

    def _is_in_boxes(self, value: int) -> bool:
        """Whether any box of it can be computed by itself."""
        writers = [self._placed[number] for number in self._writers[value]]
        if not all(writes_a_box(entry.stage) for entry in writers):
            return False
        forms = (form for entry in writers for form in entry.stage.write.coordinates)
        exact = all(len(form.terms) < 2 for form in forms) and not any(
            uncut_loops(entry.placement) for entry in writers
        )
        return exact or len(writers) == 1

    def _is_a_layers_result(self, value: int) -> bool:
        """A product that is read with a halo, or whose weights would push the others' out of the cache."""
        number = self._writers[value][-1]
        stage, placement = self._stages[number], self._placed[number].placement
        readers = [self._stages[reader] for reader in self._readers.get(value, ())]
        if not isinstance(placement, Blocking):
            return stage.formula.multiplies and not all(reader.is_strided for reader in readers)
        if self._is_a_batch(stage, placement):
            # In the tiles of a layer, attention would have a few queries of every head, and pack all the keys for them.
            placements = (self._placed[reader].placement for reader in self._readers.get(value, ()))
            return any(map(uncut_loops, placements))
        weights = prod(cast(int, stage.extents[loop]) for loop in (*placement.columns, *placement.depth))
        has_halo = any(not reader.is_strided or len(reader.extents) > reader.kept + 1 for reader in readers)
        return has_halo or weights * stage.formula.dtype.itemsize > self._scheduler.machine.tile_bytes // 2

    def _is_scattered(self, stage: Stage) -> bool:
        """Whether it is a product, no larger than an operand, for a scatter. Threads share the tiles of that badly."""
        readers = [self._stages[reader] for reader in self._readers.get(stage.result, ())]
        if not (
            stage.formula.multiplies and any(reader.formula.combine and reader.formula.moves for reader in readers)
        ):
            return False
        result, *operands = (cast(int, self._values[value].nbytes) for value in (stage.result, *stage.sources))
        return result <= max(operands, default=0)

    def _is_a_batch(self, stage: Stage, placement: Blocking) -> bool:
        return any(cast(int, stage.extents[loop]) > 1 for loop in placement.batch)

    def _upstream(self, numbers: Sequence[int]) -> list[int]:
        """The values before some stages that are not stored, the last first."""
        found = list[int]()
        pending = {source for number in numbers for source in self._stages[number].sources} - self._stored
        while pending:
            value = max(pending, key=lambda waiting: self._writers[waiting][-1])
            pending.remove(value)
            if len(found) == _MOST_TILED:
                self._stored.add(value)
                continue
            found.append(value)
            pending |= {source for k in self._writers[value] for source in self._stages[k].sources} - self._stored
        return found

    def _launch(self, unit: list[int]) -> Launch:
        while True:
            tiled = self._upstream(unit)
            numbers = [*(number for value in reversed(tiled) for number in self._writers[value]), *unit]
            is_margin = self._stages[unit[-1]].result in self._pipeline.margins
            shared = (value for value in tiled if not (is_margin or self._readers[value].issubset(numbers)))
            dear = next((value for value in shared if not self._is_cheap(value)), None)
            if dear is not None:
                self._stored.add(dear)
                continue
            stages = (self._stages[number] for number in numbers)
            values = tuple(dict.fromkeys(value for stage in stages for value in (*stage.sources, stage.result)))
            fusion = self._fusion(numbers, values, tiled[::-1])
            found = self._tile(fusion)
            if isinstance(found, Tile):
                return self._finished(numbers, values, fusion, found)
            self._stored.add(values[found])

    def _is_cheap(self, value: int) -> bool:
        """Whether a value that several groups read is computed by each. A sum of floats could differ in one."""
        values = [value, *self._upstream(self._writers[value])]
        numbers = [number for computed in values for number in self._writers[computed]]
        if any(self._stages[number].formula.sums_floats for number in numbers):
            return False
        cycles = sum(self._placed[k].cycles * prod(cast(Vector, self._stages[k].extents)) for k in numbers)
        return (len(self._readers[value]) - 1) * cycles < cost_of_storing(self._values[value])

    def _fusion(self, numbers: Sequence[int], values: Vector, tiled: Sequence[int]) -> Fusion:
        """It numbers the values for itself, so that the layers of a network are equal."""
        stages = tuple(self._stages[number].renumbered(_positions(values)) for number in numbers)
        placements = tuple(self._placed[number].placement for number in numbers)
        costs = tuple((self._placed[number].cycles, self._placed[number].packing) for number in numbers)
        return Fusion(
            tuple(self._values[value] for value in values), stages, placements, costs, tuple(map(values.index, tiled))
        )

    def _finished(self, numbers: Sequence[int], listed: Vector, fusion: Fusion, tile: Tile) -> Launch:
        local = _positions(listed)
        stages = tuple(self._placed[number].stage.renumbered(local) for number in numbers)
        values = tuple(self._pipeline.values[value] for value in local)
        tiled = tuple((value, _padded_axis(fusion.values[value])) for value in fusion.tiled)
        shape = stages[-1].extents if tiles_cut_loops(stages) else values[stages[-1].result].shape
        return Launch(Group(values, stages, fusion.placements, tiled, self._tiling(fusion, tile, shape)), tuple(local))

    def _tiling(self, fusion: Fusion, tile: Tile, shape: Sequence[Dim]) -> Tiling:
        steps = prod(tile.lengths)
        is_small = tile.lengths == tuple(shape) and tile.cycles < SHARED_CYCLES
        shared, borders = (
            ((), ())
            if is_small
            else (shared_axes(fusion, shape, self._scheduler.machine), self._scheduler.borders(fusion))
        )
        capacities: list[Dim | None] = []
        for axis, (size, length) in enumerate(zip(shape, tile.lengths, strict=True)):
            is_whole = size == length and (is_small or length <= FEW_STEPS) and not any(borders[axis : axis + 1])
            # Cut in two, a size just over the typical one would leave rows that are shorter than a vector.
            if length == fusion.shape[axis] and self._hints.largest(size) < 1.25 * length:
                length = self._hints.largest(size)
            capacities.append(None if is_whole or axis >= fusion.cuttable else length)
        multiples = tuple(
            1 if size is None else multiple_for(fusion, k, cast(int, size)) for k, size in enumerate(capacities)
        )
        counted = prod(tile.lengths[: fusion.cuttable])
        return Tiling(
            fusion.order,
            tuple(capacities),
            multiples,
            shared,
            int(1024 * tile.cycles / (counted or steps)) + 1,
            borders,
        )


def _positions(values: Vector) -> dict[int, int]:
    return {value: position for position, value in enumerate(values)}


def _padded_axis(value: Value) -> int | None:
    row = value.dtype.itemsize
    for axis in value.order:
        if row >= LONG_ROW_BYTES:
            return axis
        row *= cast(int, value.shape[axis])
    return None
