"""Running a job on arrays. Plans are kept, so a repeated call only moves data."""

from collections.abc import Sequence
from functools import lru_cache

from viewstack.errors import ShapeError
from viewstack.jobs.job import Array, Constant, Input, Job, array_of
from viewstack.kernels.cpu.contraction import Contraction
from viewstack.kernels.cpu.movement import Movement
from viewstack.kernels.cpu.threads import usable_cores
from viewstack.kernels.layout import Layout


def run_job(job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
    """Write the job's result to `out`, which overlaps no input."""
    # Generated code would write through a read-only mapping, which NumPy cannot stop.
    if not out.flags.writeable:
        raise ShapeError("the array for the result is read-only")
    layouts = tuple([Layout.of(array_of(value)) for value in inputs])
    constant = tuple([isinstance(value, Constant) for value in inputs])
    _plan(job, layouts, constant, Layout.of(out), threads or usable_cores()).run(inputs, out)


@lru_cache(maxsize=128)
def _plan(
    job: Job, layouts: tuple[Layout, ...], constant: tuple[bool, ...], result: Layout, threads: int
) -> Contraction | Movement:
    if (result.shape, result.dtype) != (job.shape, job.dtype):
        raise ShapeError(f"the result is {job.dtype} {job.shape}, and its array is {result.dtype} {result.shape}")
    needed = 0 if job.op == "offsets" else len(job.operands)
    if len(layouts) != needed:
        raise ShapeError(f"this {job.op} job takes {needed} arrays, not {len(layouts)}")
    if job.op == "contract":
        return Contraction(job, layouts, constant, result, threads)
    return Movement(job, layouts[0] if layouts else None, result, threads)
