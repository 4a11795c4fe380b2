"""Choosing the loop of a stage that runs along the vector lanes."""

from collections.abc import Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector
from viewstack.lowering.panel import CACHE_LINE
from viewstack.lowering.pipeline.stages import Stage

# A vector with these steps, in cells, is a few whole loads and a shuffle. With another, it is loaded cell by cell.
SHUFFLED_STEPS = (-1, 2, 3, 4)
_LONG_ROW = 32


class Run(NamedTuple):
    """Loops that every array steps through as one, the innermost first, and their greatest number of steps."""

    loops: Vector
    extent: int


def find_runs(stage: Stage, extents: Sequence[int], steady: Sequence[bool], strides: Array) -> list[Run]:
    """`strides` has a row for each array. Only a loop with a `steady` extent in all tiles can be inside another."""
    runs = [Run((loop,), extent) for loop, extent in enumerate(extents) if extent > 1]
    while pair := next(
        (
            (inner, outer)
            for inner, outer in permutations(runs, 2)
            if (inner.loops[0] < stage.kept) == (outer.loops[0] < stage.kept)
            and all(steady[loop] for loop in inner.loops)
            and (strides[:, outer.loops[0]] == strides[:, inner.loops[0]] * inner.extent).all()
        ),
        None,
    ):
        runs = [run for run in runs if run not in pair] + [
            Run(pair[0].loops + pair[1].loops, pair[0].extent * pair[1].extent)
        ]
    return runs


def choose_lanes(stage: Stage, runs: Sequence[Run], strides: Array, sizes: Sequence[int], vector_bytes: int) -> Run:
    """The run with the fewest cycles for each cell. `sizes` are the bytes in a cell, or 0 where any step will do."""
    body, epilogue, widest = stage.costs
    operands, depth = len(stage.node.operands), prod(run.extent for run in runs if run.loops[0] >= stage.kept)

    def cycles(run: Run) -> float:
        lanes = min(1 << run.extent.bit_length() - 1, vector_bytes // widest)
        gathers = [
            0 if not size or step in (0, size) else 2 / lanes if step / size in SHUFFLED_STEPS else 1.5
            for step, size in zip(strides[:, run.loops[0]].tolist(), sizes, strict=True)
        ]
        gathers[-1] = 2 * bool(gathers[-1])
        finish = epilogue / lanes + sum(gathers[operands:]) if run.loops[0] < stage.kept else 12 + epilogue
        return body / lanes + sum(gathers[:operands]) + finish / depth + 4 / run.extent

    return min(runs, key=cycles, default=Run((), 1))


def crosses_rows(strides: Array, extents: Sequence[int], lanes: Run, size: int) -> bool:
    """Whether each lane of an array is on a cache line of its own, while another loop runs along those lines."""
    along = any(abs(stride) == size and extent >= _LONG_ROW for stride, extent in zip(strides, extents, strict=False))
    return along and lanes.extent >= _LONG_ROW and abs(strides[lanes.loops[0]]) >= CACHE_LINE
