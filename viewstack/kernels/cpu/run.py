"""Running a job on arrays. Plans are kept, so a repeated call only moves data."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from viewstack.errors import ShapeError
from viewstack.jobs.arrays import check_conversion
from viewstack.jobs.job import Array, Constant, Input, Job, working_dtype
from viewstack.kernels.cpu.contraction import Contraction
from viewstack.kernels.cpu.movement import Gather, Offsets
from viewstack.kernels.cpu.scatter import Scatter, sums_layout
from viewstack.kernels.cpu.threads import usable_cores
from viewstack.kernels.cpu.winograd import plan_winograd
from viewstack.kernels.layout import Layout
from viewstack.kernels.nest import Nest

_OPERANDS = {"contract": (2, 3), "winograd": (2, 3), "sum": (1, 2)}


class Plan(Protocol):
    def run(self, inputs: Sequence[Input], arrays: list[Array]) -> None:
        """`arrays` are those of the inputs, and then the result."""


class _Filled(NamedTuple):
    """The plan for a sum over nothing, and for an empty result."""

    value: float = 0

    def run(self, inputs: Sequence[Input], arrays: list[Array]) -> None:
        if arrays[-1].nbytes:
            arrays[-1][...] = self.value


def run_job(job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
    """Write the job's result to `out`, which overlaps no input."""
    # Generated code would write through a read-only mapping, which NumPy cannot stop.
    if not out.flags.writeable:
        raise ShapeError("the array for the result is read-only")
    arrays = [value.array if isinstance(value, Constant) else value for value in inputs]
    layouts = [(array.dtype, array.shape, array.strides) for array in (*arrays, out)]
    _plan(job, tuple(layouts), tuple(map(type, inputs)), threads or usable_cores()).run(inputs, [*arrays, out])


@lru_cache(maxsize=256)
def _plan(job: Job, arrays: tuple[Layout, ...], kinds: tuple[type, ...], threads: int) -> Plan:
    *layouts, result = map(Layout._make, arrays)
    _check(job, layouts, result)
    if job.op == "scatter":
        return _plan_scatter(job, layouts[0], result, threads)
    nest = Nest(job.operands, layouts or [None])
    nest.check_result(job)
    if 0 in job.shape or not job.dtype.itemsize:
        return _Filled()
    if job.op == "offsets":
        return Offsets(job, nest, result, threads)
    if job.op == "gather":
        return Gather(job, nest, layouts[0], result, threads)
    if 0 in nest.sizes.values():
        if job.op in ("max", "min") or len(layouts) == 3:
            raise ShapeError(f"this {job.op} job must reduce at least one cell")
        return _Filled(np.nan if job.op == "sum" and len(layouts) == 2 else 0)
    tuned = plan_winograd(job, layouts, result, threads) if job.op == "winograd" else None
    return tuned or Contraction(job, nest, layouts, [kind is Constant for kind in kinds], result, threads)


def _plan_scatter(job: Job, values: Layout, result: Layout, threads: int) -> Plan:
    sums = sums_layout(job, result)
    nest, labels = Nest(job.operands, [sums]), job.operands[0].labels
    if len(set(labels)) < len(labels) or tuple(map(nest.sizes.get, labels)) != values.shape:
        raise ShapeError(f"an array of shape {values.shape} does not fit the view that scatters it")
    return _Filled() if 0 in (*job.shape, *values.shape) else Scatter(job, nest, values, sums, threads)


def _check(job: Job, layouts: Sequence[Layout], result: Layout) -> None:
    if (result.shape, result.dtype) != (job.shape, job.dtype):
        raise ShapeError(f"the result is {job.dtype} {job.shape}, and its array is {result.dtype} {result.shape}")
    counts = _OPERANDS.get(job.op, (1,))
    if len(job.operands) not in counts or len(layouts) != len(job.operands) - (job.op == "offsets"):
        raise ShapeError(f"a {job.op} job cannot have {len(job.operands)} operands and {len(layouts)} arrays")
    if job.op in ("offsets", "gather"):
        if job.operands[0].labels != job.labels:
            raise ShapeError(f"{job.op} takes one operand, with the result's labels")
        if job.op == "gather":
            check_conversion(layouts[0].dtype, job.dtype)
        elif job.dtype.kind != "i":
            raise ShapeError(f"offsets are -1 for padding, which {job.dtype} cannot hold")
        return
    working_dtype(job)
    for layout in layouts:
        if layout.dtype.kind not in "biuf":
            raise ShapeError(f"arithmetic takes real numbers, not {layout.dtype}")
    for last in job.operands[counts[0] :]:
        if not set(last.labels) <= set(job.labels):
            raise ShapeError("the labels of a bias or a divisor must be in the result")
