"""Running a job on arrays. Plans are kept, so a repeated call only moves data."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.plan.contraction import Contraction
from viewstack.backends.cpu.plan.movement import Gather, Offsets
from viewstack.backends.cpu.plan.scatter import Scatter, sums_layout
from viewstack.backends.cpu.plan.winograd import plan_winograd
from viewstack.backends.cpu.runtime.cores import default_threads
from viewstack.errors import ShapeError
from viewstack.graph.checks import check_arrays, checked_nest, constant_result
from viewstack.graph.job import Array, Constant, Input, Job
from viewstack.graph.layout import Layout


class Plan(Protocol):
    def run(self, inputs: Sequence[Input], arrays: list[Array]) -> None:
        """`arrays` are those of the inputs, and then the result."""


class _Filled(NamedTuple):
    """The plan for a sum over nothing, and for an empty result."""

    value: float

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
    _plan(job, tuple(layouts), tuple(map(type, inputs)), threads or default_threads()).run(inputs, [*arrays, out])


@lru_cache(maxsize=256)
@compiling()
def _plan(job: Job, arrays: tuple[Layout, ...], kinds: tuple[type, ...], threads: int) -> Plan:
    *layouts, result = map(Layout._make, arrays)
    check_arrays(job, layouts, result)
    result = sums_layout(job, result) if job.op == "scatter" else result
    nest = checked_nest(job, layouts, result)
    if (constant := constant_result(job, nest)) is not None:
        return _Filled(constant)
    if job.op == "scatter":
        return Scatter(job, nest, layouts[0], result, threads)
    if job.op == "offsets":
        return Offsets(job, nest, result, threads)
    if job.op == "gather":
        return Gather(job, nest, layouts[0], result, threads)
    tuned = plan_winograd(job, layouts, result, threads) if job.op == "winograd" else None
    return tuned or Contraction(job, nest, layouts, [kind is Constant for kind in kinds], result, threads)
