"""What the computing functions need of an executor, and the one that runs jobs in this process."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from viewstack.jobs.job import Array, Input, Job
from viewstack.kernels.cpu.run import run_job


class Executor(ABC):
    @abstractmethod
    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        """Write the job's result to `out`, which overlaps no input."""


class InProcess(Executor):
    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        run_job(job, inputs, out, threads)
