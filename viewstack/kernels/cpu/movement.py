"""The plan for `offsets` and `gather`."""

from collections.abc import Sequence

import numpy as np

from viewstack.errors import ShapeError
from viewstack.jobs.job import Array, Input, Job, array_of
from viewstack.kernels.cpu.copying import copy
from viewstack.kernels.cpu.memory import Memory
from viewstack.kernels.cpu.reader import Reader, Result
from viewstack.kernels.cpu.threads import run_tasks
from viewstack.kernels.evaluate import Evaluator
from viewstack.kernels.layout import Layout
from viewstack.kernels.nest import Nest
from viewstack.kernels.tiling import Tiling

_TILE_BYTES = 2**19


class Movement:
    """Writes each element of one view to the result: its value, or its offset if there is no array."""

    def __init__(self, job: Job, source: Layout | None, result: Layout, threads: int) -> None:
        if len(job.operands) != 1 or job.operands[0].labels != job.labels:
            raise ShapeError(f"{job.op} takes one operand, with the result's labels")
        if source is None and job.dtype.kind not in "if":
            raise ShapeError(f"offsets are -1 for padding, which {job.dtype} cannot hold")
        nest = Nest(job, [source])
        loops = nest.loops(job.labels)
        self._threads = threads
        self._tiles = None
        if 0 in job.shape or not job.dtype.itemsize:
            return
        self._tiles = Tiling([loop.extent for loop in loops], _TILE_BYTES // job.dtype.itemsize)
        self._result = Result(result, nest.strides(dict(zip(job.labels, result.strides, strict=True)), job.labels))
        if source is None:
            self._evaluator = Evaluator(nest.accesses[0], loops)
        else:
            self._reader = Reader(nest.accesses[0], loops, source, job.dtype, job.operands[0].fill)

    def run(self, inputs: Sequence[Input], out: Array) -> None:
        if (tiles := self._tiles) is None:
            return
        source = Memory.spanning(array_of(inputs[0])) if inputs else None
        result = Memory.spanning(out)

        def task(number: int) -> None:
            origin, extents, _, _ = tiles[number]
            target = self._result.tile(result, origin, extents)
            if source is not None:
                copy(target, self._reader.read(source, origin, extents))
            else:
                pieces = [offsets for _, offsets in self._evaluator.pieces(origin, extents)]
                target.array()[...] = np.concatenate(pieces).reshape(extents)

        run_tasks(task, tiles.count, self._threads)
