"""A rough model of the cycles and the cache that tiles take. An array has an entry for each of several tiles."""

from collections.abc import Sequence

import numpy as np

from viewstack.graph.dtypes import Array
from viewstack.lowering.pipeline.regions import Boxes, Regions
from viewstack.lowering.pipeline.stages import Stage, Value
from viewstack.lowering.pipeline.staging import Pipeline

# Memory is slow to start on each row, and so is a kernel on each call. A plan of its own costs a value much more.
_ROW_CYCLES, _PLAN_CYCLES = 100, 50_000
# A value of this size is stored only if that saves much work.
_LARGE_BYTES = 2**22


def of_storing(value: Value) -> float:
    return _PLAN_CYCLES + value.nbytes * (3 if value.nbytes > _LARGE_BYTES else 0.3)


def cycles(pipeline: Pipeline, stage: Stage, extents: Array, deep: bool) -> Array:
    """A short row wastes lanes. The rows of a window are in the cache, and those of a `deep` reduction are not."""
    (body, epilogue, widest), lanes = stage.costs, pipeline.lanes[stage]
    cells, results = (extents[:, :stop].prod(axis=1, dtype=np.float64) for stop in (None, stage.kept))
    row, whole = np.ones(len(extents)), np.ones(len(extents), bool)
    for loop in lanes.loops:
        row *= np.where(whole, np.maximum(extents[:, loop], 1), 1)
        whole &= extents[:, loop] == stage.extents[loop]
    rows = (results if lanes.loops < (stage.kept,) and not deep else cells) / row
    vectors = (cells * body * (1 + 16 / row) + results * (epilogue + 2)) * widest / pipeline.vector_bytes
    return np.asarray(vectors + _ROW_CYCLES * (rows + (cells > 0)))


def bytes_in_use(pipeline: Pipeline, uses: Sequence[Sequence[int]], regions: Regions) -> Array:
    """The most scratch that is live at once, and the largest box of a stored value. `uses` are as for an arena."""
    sizes = {value: cells.cells * pipeline.values[value].dtype.itemsize for value, cells in regions.cells.items()}
    last = {value: position for position, own in enumerate(uses) for value in own}
    live = most = stored = np.zeros(1)
    for position, (value, *sources) in enumerate(uses):
        most = np.maximum(most, live := live + sizes.get(value, 0))
        live = live - sum(sizes.get(source, 0) for source in sources if last[source] == position)
    for stage, steps in regions.steps.items():
        for reference, matrix in zip((stage.write, *stage.reads[::-1]), stage.matrices[::-1], strict=False):
            if reference.value is not None and reference.value not in sizes:
                stored = np.maximum(stored, _touched(matrix, steps) * pipeline.values[reference.value].dtype.itemsize)
    return np.asarray(most + stored)


def _touched(matrix: Array, steps: Boxes) -> Array:
    """The cells in a reference's box, or if it skips some, the steps that move it."""
    spans = (steps.extents - 1) @ np.abs(matrix[:, :-1].T) + 1
    moved = steps.extents[:, matrix[:, :-1].any(axis=0)]
    return np.asarray(np.minimum(spans.prod(axis=1, dtype=np.float64), moved.prod(axis=1, dtype=np.float64)))
