"""Choosing each stage's placement. Readers choose first, so that a producer can write the layout that they want."""

from math import prod
from typing import NamedTuple, cast

from viewstack.graph.dtypes import DEEP_SUM, SHORT_SUM
from viewstack.graph.elementwise.expressions import FIRST
from viewstack.graph.layout import Vector
from viewstack.lowering.hints import Hints
from viewstack.lowering.schedule.blocking import Blocked, blockings
from viewstack.lowering.schedule.machine import CACHE_LINE
from viewstack.lowering.schedule.partitioning import partitionings
from viewstack.lowering.schedule.relayout import COPYING, Relayout
from viewstack.lowering.schedule.schedule import Blocking, Placement
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.schedule.vectorizing import Nest, Vectorized, scan_vectorizations, vectorizations
from viewstack.lowering.stages.stage import (
    Form,
    Pipeline,
    Stage,
    in_bytes,
)

# Rows of `a` that are so far apart fall on few sets of the cache.
_FAR_BYTES = 1024
# A sum over more such rows, or a copy that turns them, waits so many cycles for each of their cells.
_MOST_ROWS, _WAITING = 128, 2
# A product with fewer rows or columns than this has little for register tiles to reuse.
_FEWEST_REUSED = 4
# A shorter sum waits for its stores more than for its loads.
_FEWEST_STEPS = 64


class Placed(NamedTuple):
    """`cycles` are for each step. A product also takes `packing` cycles for each cell of `b` in each tile."""

    stage: Stage
    placement: Placement
    cycles: float
    packing: float = 0


def place_stages(pipeline: Pipeline, hints: Hints, scheduler: Scheduler) -> tuple[Pipeline, list[Placed]]:
    relayout, found = Relayout(pipeline, hints, scheduler.machine), list[Placed]()
    placer = _Placer(relayout, hints, scheduler)
    while relayout.pending:
        found.append(placer.place(relayout.pending.pop()))
        relayout.free.difference_update(found[-1].stage.sources)
    found.reverse()
    stages = tuple(placed.stage for placed in found)
    return pipeline._replace(values=tuple(relayout.values), stages=stages, stored=frozenset(relayout.stored)), found


def _outruns_fetching(nest: Nest, operand: int) -> bool:
    """The processor fetches ahead along a few rows, but not along one for each step of a deep sum."""
    steps = zip(nest.extents[nest.kept :], nest.strides[operand][nest.kept :], strict=True)
    return prod(extent for extent, stride in steps if abs(stride) >= _FAR_BYTES) > _MOST_ROWS


class _Placer:
    def __init__(self, relayout: Relayout, hints: Hints, scheduler: Scheduler) -> None:
        self._relayout, self._hints, self._scheduler, self._machine = relayout, hints, scheduler, scheduler.machine

    def place(self, stage: Stage) -> Placed:
        if not stage.is_strided:
            cuts = list(partitionings(stage.mapped(self._hints), *self._offsets(stage), self._machine))
            cycles, partitioning = self._scheduler.best(cuts)
            return Placed(stage, self._scheduler.adjusted(stage, partitioning), cycles)
        nest = self._nest(stage)
        if stage.formula.scans:
            cycles, kernel, _ = self._scheduler.best(scan_vectorizations(nest, self._machine))
            return Placed(stage, kernel, cycles)
        loose = nest._replace(relaying=self._relayout.costs(stage, nest))
        blocked = self._blockings(stage, nest)
        options: list[Vectorized | Blocked] = [option for option in blocked if self._is_a_layer(nest, option.blocking)]
        options = options or [*self._vectorizations(stage, loose, bool(blocked)), *blocked]
        chosen = self._scheduler.best(options)
        if isinstance(chosen, Blocked):
            stage = self._for_the_micro_kernel(stage, nest, chosen.blocking)
            return Placed(stage, chosen.blocking, chosen.cycles, chosen.packing)
        if chosen.relaid:
            reads, copies = list(stage.reads), dict[int | None, int]()
            for number in chosen.relaid:
                reads[number] = self._relayout.relaid(stage, number, cast(int, chosen.kernel.lanes), copies)
            stage = stage._replace(reads=tuple(reads))
            chosen = self._scheduler.best(self._vectorizations(stage, self._nest(stage), bool(blocked)))
        return Placed(stage, self._scheduler.adjusted(stage, chosen.kernel), chosen.cycles)

    def _is_a_layer(self, nest: Nest, blocking: Blocking) -> bool:
        """Whether it packs large weights for a result that lies along their panels.

        Such a product runs so whatever its rows, and then every size shares one copy of the weights.
        """
        column, size = blocking.columns[-1], nest.formula.dtype.itemsize
        weights = prod(nest.extents[loop] for loop in (column, *blocking.depth)) * size
        fills_panels = nest.extents[column] >= blocking.nc and nest.strides[-1][column] == nest.sizes[-1]
        return blocking.pack is None and fills_panels and weights >= self._machine.tile_bytes

    def _offsets(self, stage: Stage) -> tuple[list[Form], Vector]:
        """Those of its arrays in bytes at the typical sizes, and the bytes in their cells."""
        values = [None if array.value is None else self._relayout.values[array.value] for array in stage.references]
        offsets = [in_bytes(*pair).mapped(self._hints) for pair in zip(stage.references, values, strict=True)]
        return offsets, tuple(0 if value is None else value.dtype.itemsize for value in values)

    def _nest(self, stage: Stage) -> Nest:
        offsets, sizes = self._offsets(stage)
        loops = range(len(stage.extents))
        strides = tuple(tuple(steps.get(loop, 0) for loop in loops) for steps in (dict(form.terms) for form in offsets))
        depth = prod(map(self._hints.largest, stage.extents[stage.kept :]))
        if stage.formula.combine and (depth <= DEEP_SUM or stage.formula.body != FIRST):
            depth = min(depth, SHORT_SUM)
        extents = tuple(max(self._hints(extent), 1) for extent in stage.extents)
        return Nest(stage.formula, extents, stage.kept, cast(tuple[Vector, ...], strides), sizes, (), depth)

    def _vectorizations(self, stage: Stage, nest: Nest, has_blocks: bool) -> list[Vectorized]:
        """Without the micro-kernel's blocks, an operand that each row reads again must stay in the cache."""
        options = vectorizations(nest, self._machine)
        if not stage.formula.multiplies:
            return options
        cells = [
            prod(extent for extent, stride in zip(nest.extents, row, strict=True) if stride) for row in nest.strides
        ]
        reuses = prod(nest.extents) >= _FEWEST_REUSED * max(cells[:2])
        if reuses and has_blocks:
            # A matrix product adds in one order, so that no layout and no schedule changes a bit of it.
            is_shallow = prod(map(self._hints.largest, stage.extents[stage.kept :])) <= self._machine.depth
            options = [option for option in options if is_shallow and (option.kernel.lanes or 0) < stage.kept]
        shared = zip(nest.extents[: nest.kept], *nest.strides[:2], strict=False)
        batch = prod(extent for extent, in_a, in_b in shared if in_a and in_b)
        spills = min(cells[:2]) // batch * stage.formula.dtype.itemsize > self._machine.level_1
        constants = (
            count for count, read in zip(cells, stage.reads[:2], strict=False) if read.value in self._relayout.constants
        )
        spills = spills or max(constants, default=0) * stage.formula.dtype.itemsize > self._machine.tile_bytes
        spills = spills or (has_blocks and (_outruns_fetching(nest, 0) or _outruns_fetching(nest, 1)))
        if not reuses or not (spills or has_blocks):
            return [option._replace(cycles=option.cycles * 1.05) for option in options]
        return [
            option._replace(cycles=option.cycles * (2.5 if spills else self._straddling(stage, nest, option)))
            for option in options
        ]

    def _straddling(self, stage: Stage, nest: Nest, option: Vectorized) -> float:
        """A vector as long as a cache line mostly lies on two, unless it is in a panel.

        That shows in a deep sum, and more in one whose image is first turned to lie along the lanes.
        """
        if self._machine.vector_bytes < CACHE_LINE or prod(nest.extents[nest.kept :]) < _FEWEST_STEPS:
            return 1.05
        return 2 if any(stage.reads[k].value not in self._relayout.constants for k in option.relaid) else 1.4

    def _blockings(self, stage: Stage, nest: Nest) -> list[Blocked]:
        if not stage.formula.multiplies or not all(nest.sizes[:2]):
            return []
        depth = range(stage.kept, len(stage.extents))
        is_fixed = all(isinstance(stage.extents[loop], int) for loop in depth)
        constant = [
            is_fixed and read.numbers >= {*depth} and self._relayout.can_prepack(stage, read)
            for read in stage.reads[:2]
        ]
        options = list(blockings(nest, constant, self._machine))
        return [
            option._replace(cycles=option.cycles + self._cost_of_a(stage, nest, option.blocking)) for option in options
        ]

    def _converts_a(self, stage: Stage, blocking: Blocking) -> bool:
        return self._relayout.values[cast(int, stage.reads[blocking.a].value)].dtype != stage.formula.dtype

    def _turns_a(self, stage: Stage, nest: Nest, blocking: Blocking) -> bool:
        """Whether it is copied first, since several panels would each read rows that lie far apart."""
        read, strides = stage.reads[blocking.a], nest.strides[blocking.a]
        nearest = min((abs(strides[loop]) for loop in blocking.depth if nest.extents[loop] > 1), default=0)
        columns = prod(nest.extents[loop] for loop in blocking.columns)
        return nearest >= _FAR_BYTES and columns > blocking.widths[0] and read.value not in self._relayout.free

    def _cost_of_a(self, stage: Stage, nest: Nest, blocking: Blocking) -> float:
        read = stage.reads[blocking.a]
        each = COPYING if self._converts_a(stage, blocking) else 0
        if self._turns_a(stage, nest, blocking) or (
            _outruns_fetching(nest, blocking.a) and read.value not in self._relayout.free
        ):
            each = _WAITING
        return min(self._relayout.cells(stage, read)) * each / prod(nest.extents)

    def _for_the_micro_kernel(self, stage: Stage, nest: Nest, blocking: Blocking) -> Stage:
        reads, a = list(stage.reads), blocking.a
        if self._converts_a(stage, blocking) or self._turns_a(stage, nest, blocking):
            moving = [loop for loop in reads[a].numbers if nest.strides[a][loop]]
            nearest = min(moving, key=lambda loop: (nest.extents[loop] == 1, abs(nest.strides[a][loop])), default=-1)
            reads[a] = self._relayout.relaid(stage, a, nearest, {})
        if blocking.pack is None:
            reads[1 - a] = self._relayout.prepacked(stage, reads[1 - a], blocking)
        return stage._replace(reads=tuple(reads))
