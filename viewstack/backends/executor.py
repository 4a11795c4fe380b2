"""What the computing functions need of an executor, and the one that runs jobs in this process."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from viewstack.backends.cpu.executable import run_job
from viewstack.graph.job import Array, Input, Job


class Request(NamedTuple):
    """A job as the user asked for it.

    `shape` is the result's, which may join axes of the job's. `like` are the arrays that decided the job's dtype, and
    are none if the user did.
    """

    job: Job
    inputs: Sequence[Any]
    threads: int | None
    out: Any
    shape: tuple[int, ...]
    like: Sequence[Any]


class Executor(ABC):
    @abstractmethod
    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        """Write the job's result to `out`, which overlaps no input."""

    def _holds(self, value: object) -> bool:
        """Whether this is an array of the executor's own kind, which it takes as it is."""
        return False

    def _submit(self, request: Request) -> Any:
        """The result of a request with such an array, or None to have it written to a NumPy array by `_run`."""
        return None

    def _with_own_dtype(self, job: Job, like: Sequence[Any]) -> Job:
        """The job with the dtype that this executor gives by default."""
        return job


class InProcess(Executor):
    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        run_job(job, inputs, out, threads)
