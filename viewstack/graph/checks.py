"""What every back end checks of a job before it plans one, and the jobs that need no kernel."""

from collections.abc import Sequence
from math import nan

import numpy as np

from viewstack.backends.arrays import check_conversion
from viewstack.errors import ShapeError
from viewstack.graph.job import DType, Job, working_dtype
from viewstack.graph.layout import Layout
from viewstack.lowering.nest import Nest
from viewstack.views.analysis.inversion import most_readers
from viewstack.views.binding import bind_all

_OPERANDS = {"contract": (2, 3), "winograd": (2, 3), "sum": (1, 2)}
_SHORT_SCATTER = 256
# A sum of more terms than this is added up in float64.
DEEP_SUM = 2**17


def checked_nest(job: Job, layouts: Sequence[Layout], result: Layout) -> Nest:
    """The job's nest. That of a `scatter` reads `result`, which its view addresses."""
    if job.op == "scatter":
        nest, labels, shape = Nest(job.operands, [result]), job.operands[0].labels, layouts[0].shape
        if len(set(labels)) < len(labels) or tuple(map(nest.sizes.get, labels)) != shape:
            raise ShapeError(f"an array of shape {shape} does not fit the view that scatters it")
    else:
        nest = Nest(job.operands, layouts or [None])
        nest.check_result(job)
    return nest


def scatter_dtype(job: Job) -> DType:
    """The dtype that a `scatter` adds in. Its additions to one cell come one after another, so rounding piles up."""
    (operand,) = job.operands
    many = most_readers(bind_all(operand.view, dict(operand.bindings))) > _SHORT_SCATTER
    return np.dtype(np.float64) if many else working_dtype(job)


def constant_result(job: Job, nest: Nest) -> float | None:
    """The value of every element of an empty result or of a sum over nothing, and None for any other job."""
    if 0 in job.shape or not job.dtype.itemsize:
        return 0
    if 0 not in nest.sizes.values():
        return None
    if job.op in ("max", "min") or len(job.operands) == 3:
        raise ShapeError(f"this {job.op} job must reduce at least one cell")
    return nan if job.op == "sum" and len(job.operands) == 2 else 0


def check_arrays(job: Job, layouts: Sequence[Layout], result: Layout) -> None:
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
