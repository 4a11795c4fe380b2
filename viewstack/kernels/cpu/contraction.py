"""The plan for a contraction: `out[n, m, f] = bias[n, f] + Σk a[n, m, k] * b[n, k, f]`.

Each of n, m, k and f stands for a group of loops. The kernel broadcasts cells of `a` from its staged tile, loads
`b` as packed vectors, and sums into a scratch tile that is then copied to the result, whatever its layout.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from viewstack.errors import ShapeError
from viewstack.jobs.job import Array, Input, Job, arithmetic_dtype, array_of
from viewstack.kernels.cpu import target as targets
from viewstack.kernels.cpu.copying import copy, offset_table
from viewstack.kernels.cpu.memory import Memory
from viewstack.kernels.cpu.panels import Packer, Panels, PanelSource, scratch_panels
from viewstack.kernels.cpu.reader import Reader, Result
from viewstack.kernels.cpu.schedule import choose_schedule
from viewstack.kernels.cpu.threads import run_tasks
from viewstack.kernels.layout import Layout
from viewstack.kernels.nest import Nest
from viewstack.kernels.tiling import Tiling

_ZERO_ROW = Panels(Memory.zeros(4096), 0, 0, 0, 0)
_NO_LOOPS = Tiling((), 1)


class Contraction:
    def __init__(
        self, job: Job, layouts: Sequence[Layout], constant: Sequence[bool], result: Layout, threads: int
    ) -> None:
        _check(job, layouts)
        self._dtype = arithmetic_dtype(job.dtype)
        nest = Nest(job, layouts)
        self._empty = 0 in nest.sizes.values()
        if self._empty:
            if len(layouts) > 2 and 0 not in job.shape:
                raise ShapeError("a contraction with a bias must sum over at least one cell")
            return
        self._a, self._b = (0, 1) if len(layouts) > 2 or constant[1] else _choose_sides(job, nest)
        batch, rows, columns, depth = _group_labels(job, self._a, self._b)

        def reader(k: int, labels: list[int], *, staged: bool = False) -> Reader:
            fill = job.operands[k].fill
            return Reader(nest.accesses[k], nest.loops(labels), layouts[k], self._dtype, fill, staged=staged)

        self._rows = reader(self._a, batch + rows + depth, staged=True)
        extents = [[loop.extent for loop in nest.loops(group)] for group in (batch, rows, columns, depth)]
        target, itemsize = targets.host(), self._dtype.itemsize
        plan = choose_schedule(extents, self._rows.footprint, target, itemsize, constant[self._b], threads)
        self._schedule, self._width = plan, plan.vectors * target.vector_bytes

        def packer(slot: str, k: int, summed: list[int], steps: Tiling) -> Packer:
            key = (job.operands[k], *map(tuple, (batch, summed, columns)))
            read = reader(k, batch + summed + columns)
            return Packer(slot, key, read, self._dtype, self._width, (plan.batch, steps, plan.columns))

        self._columns = packer("panels", self._b, depth, plan.depth)
        self._bias = packer("bias", 2, [], _NO_LOOPS) if len(layouts) > 2 else None
        steps = dict(zip(job.labels, result.strides, strict=True))
        self._result = Result(result, nest.strides(steps, batch + rows + columns))
        self._depths = lru_cache(maxsize=64)(plan.depth.__getitem__)
        self._panels = lru_cache(maxsize=256)(plan.columns.__getitem__)
        from viewstack.kernels.cpu.generators import multiply_kernel

        self._multiply = multiply_kernel(target, itemsize, plan.vectors)

    def run(self, inputs: Sequence[Input], out: Array) -> None:
        if self._empty:
            out[...] = 0
            return
        a, result = Memory.spanning(array_of(inputs[self._a])), Memory.spanning(out)
        b = self._columns.open(inputs[self._b])
        bias = None if self._bias is None else self._bias.open(inputs[2])
        run_tasks(lambda number: self._task(number, a, b, bias, result), self._schedule.tasks, self._schedule.threads)

    def _task(self, number: int, a: Memory, b: PanelSource, bias: PanelSource | None, result: Memory) -> None:
        plan, width = self._schedule, self._width
        number, strip = divmod(number, plan.rows.count)
        number, group = divmod(number, plan.groups)
        batch, rows, first = plan.batch[number], plan.rows[strip], group * plan.group
        columns = [self._panels(k) for k in range(first, min(first + plan.group, plan.columns.count))]
        origin, extents = batch.origin + rows.origin, batch.extents + rows.extents
        counts = batch.size, len(columns)
        sums = scratch_panels("sums", *counts, rows.size, width)
        start = _ZERO_ROW if bias is None else bias(batch, _NO_LOOPS.largest, first, columns)._replace(row_stride=0)
        for depth in map(self._depths, range(plan.depth.count)):
            tile = self._rows.read(a, origin + depth.origin, extents + depth.extents)
            tables, addresses = _tables(tile.layout, len(batch.extents), len(extents))
            panels = b(batch, depth, first, columns)
            self._multiply(
                *(*counts, rows.size, depth.size),
                *(tile.address(), *addresses),
                *(panels.address(*counts, depth.size, width), *panels[2:4]),
                *(start.address(*counts, rows.size, width), *start[2:5]),
                *(sums.address(*counts, rows.size, width), *sums[2:4]),
            )
            del tables  # Held until here, since another thread may push them out of the cache.
            start = sums
        for panel, box in enumerate(columns):
            target = self._result.tile(result, origin + box.origin, extents + box.extents)
            copy(target, sums.region(panel, self._dtype, batch, rows, box))


def _check(job: Job, layouts: Sequence[Layout]) -> None:
    if len(job.operands) not in (2, 3):
        raise ShapeError("a contraction takes two operands, and perhaps a bias")
    for layout in layouts:
        if not np.can_cast(layout.dtype, np.float64, "same_kind"):
            raise ShapeError(f"a contraction takes real numbers, not {layout.dtype}")
    for bias in job.operands[2:]:
        if not set(bias.labels) <= set(job.labels) & set(job.operands[1].labels):
            raise ShapeError("the labels of a bias must be in the second operand and in the result")


def _choose_sides(job: Job, nest: Nest) -> tuple[int, int]:
    """Which operand gives rows and which columns. Columns are packed cell by cell, so they are the fewer."""
    kept = [prod(nest.sizes[k] for k in set(operand.labels) & set(job.labels)) for operand in job.operands]
    return (0, 1) if kept[0] >= kept[1] else (1, 0)


def _group_labels(job: Job, a: int, b: int) -> tuple[list[int], list[int], list[int], list[int]]:
    """The batch, row, column and depth labels."""
    left, right = job.operands[a].labels, job.operands[b].labels
    return (
        [label for label in job.labels if label in left and label in right],
        [label for label in job.labels if label not in right],
        [label for label in job.labels if label not in left],
        [label for label in dict.fromkeys(left + right) if label not in job.labels],
    )


@lru_cache(maxsize=256)
def _tables(layout: Layout, first_row: int, first_depth: int) -> tuple[list[Array], list[int]]:
    """A tile's offset tables for the batch, row and depth loops, and their addresses."""
    parts = (slice(first_row), slice(first_row, first_depth), slice(first_depth, None))
    tables = [offset_table(layout.shape[part], layout.strides[part]) for part in parts]
    return tables, [table.ctypes.data for table in tables]
