"""The plan for a group: each task runs all of its stages on one tile, with what lies between them in scratch."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.arrays import array_of, new_array
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.plan.pipelines.stage_calls import Home, stage_calls
from viewstack.backends.cpu.runtime.memory import Memory, address_of, take_scratch
from viewstack.backends.cpu.runtime.table import ABSOLUTE, FIRST_ARGUMENT, ROW_BYTES, SCRATCH
from viewstack.backends.cpu.runtime.walker import walk
from viewstack.graph.dtypes import REDUCTION_UFUNCS, Array, neutral
from viewstack.lowering.pipeline.groups import Group, plan_scratch
from viewstack.lowering.pipeline.regions import Boxes, find_regions
from viewstack.lowering.pipeline.staging import Pipeline
from viewstack.lowering.tiling import ceil_div

# A table has about this many calls, and enough tiles to be worth making. Only the first tables are kept, up to some
# number of calls, so a plan does not grow with its arrays.
_CALLS_AT_ONCE, _FEWEST_TILES, _KEPT_CALLS = 2**12, 256, 2**14
# A deep reduction is shared out in parts, each with totals of its own. That does not depend on the threads.
_FEWEST_TASKS = 32


class _Table(NamedTuple):
    tasks: int
    starts: Memory
    rows: Memory
    owners: list[Any]


class Tiles:
    """`arguments` are the stored values that it reads, and then the one that it writes."""

    def __init__(self, pipeline: Pipeline, group: Group, threads: int) -> None:
        self._pipeline, self._group, self._threads = pipeline, group, threads
        stages = [stage for value in (group.root, *group.tiled) for stage in pipeline.stages[value]]
        sources = (read.value for stage in stages for read in stage.reads if read.value not in group.tiled)
        self.arguments = [*dict.fromkeys(value for value in sources if value is not None), group.root]
        self._lowest = [pipeline.layout(value).reach()[0] for value in self.arguments]
        self._boxes, _, (self._starts, self._scratch_bytes) = plan_scratch(pipeline, group)
        self._op, alone = stages[0].node.reduction, len(pipeline.stages[group.root]) == 1
        self._depth = prod(group.counts[stages[0].kept :]) if alone else 1
        self._results = prod(group.counts) // self._depth
        self._each = ceil_div(self._depth, ceil_div(_FEWEST_TASKS, self._results))
        self._parts = ceil_div(self._depth, self._each)
        self._at_once = max(_CALLS_AT_ONCE // len(stages), _FEWEST_TILES)
        self._kept, self._all_kept = list[_Table](), False
        for batch in self._batches():
            if sum(len(table.rows.bytes) for table in self._kept) >= _KEPT_CALLS:
                return
            self._kept.append(self._table(*batch))
        self._all_kept = True

    def run(self, values: list[Any]) -> None:
        out = values[-1]
        if self._depth > 1:
            values[-1] = new_array((self._parts, *out.shape), out.dtype)
            values[-1][...] = neutral(str(self._op), out.dtype)
        bases = [address_of(array_of(value)) + lowest for value, lowest in zip(values, self._lowest, strict=True)]
        for table in self._kept if self._all_kept else self._tables():
            threads = min(self._threads, table.tasks)
            scratch = take_scratch(self._scratch_bytes * threads)
            shared = table.starts.address, table.rows.address, self._scratch_bytes, scratch.address, 0, *bases
            walk(threads, 0, table.tasks, *shared)
        if self._depth > 1:
            with np.errstate(all="ignore"):
                REDUCTION_UFUNCS[str(self._op)].reduce(values[-1], axis=0, out=out, dtype=out.dtype)

    def _tables(self) -> Iterator[_Table]:
        for number, batch in enumerate(self._batches()):
            if number < len(self._kept):
                yield self._kept[number]
            else:
                with compiling():
                    table = self._table(*batch)
                yield table

    def _batches(self) -> Iterator[tuple[range, range]]:
        """Some tasks, and some of the steps that each takes through its part of the depth."""
        tasks, steps = self._results * self._parts, range(self._each)
        wide = min(tasks, self._at_once)
        deep = max(self._at_once // wide, 1)
        return (
            (range(tasks)[first : first + wide], steps[step : step + deep])
            for first in range(0, tasks, wide)
            for step in steps[::deep]
        )

    def _table(self, tasks: range, steps: range) -> _Table:
        pipeline, group = self._pipeline, self._group
        task, step = (grid.ravel() for grid in np.meshgrid(np.array(tasks), np.array(steps), indexing="ij"))
        result, part = np.divmod(task, self._parts)
        inside = part * self._each + step < self._depth
        tiles = group.tiles((result * self._depth + part * self._each + step) * inside)._replace(real=inside)
        regions = find_regions(pipeline, group.root, group.tiled, tiles)
        rows = np.zeros((len(task), len(regions.steps), ROW_BYTES // 8), np.int64)
        rows[..., 3::2], owners = ABSOLUTE, []

        def home(value: int, real: Array) -> Home:
            if value in group.tiled:
                layout = pipeline.values[value].layout(box := self._boxes[value])
                shifts = -regions.cells[value].low[real] @ np.array(layout.strides, np.int64)
                return Home(layout, SCRATCH, self._starts[value], prod(box) * layout.dtype.itemsize, shifts)
            layout, parts = pipeline.layout(value), self._parts if value == group.root else 1
            size, base = layout.reach()[1] - layout.reach()[0], FIRST_ARGUMENT + self.arguments.index(value)
            return Home(layout, base, 0, size * parts, part[real] * size * (parts > 1))

        for k, (stage, (low, high, real)) in enumerate(reversed(regions.steps.items())):
            if real.any():
                homes = [None if own.value is None else home(own.value, real) for own in (*stage.reads, stage.write)]
                continues = self._depth > 1 and stage.write.value == group.root
                calls = stage_calls(stage, Boxes(low[real], high[real], real[real]), homes, continues)
                rows[real, k, :2], rows[real, k, 3 : 1 + calls.rows.shape[1]] = calls.rows[:, :2], calls.rows[:, 2:]
                owners += calls.owners
        called = rows[..., 0] != 0
        starts = np.cumsum([0, *called.reshape(len(tasks), -1).sum(axis=1)], dtype=np.int64)
        return _Table(len(tasks), Memory(starts), Memory(rows[called]), owners)
