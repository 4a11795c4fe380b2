"""The executor that runs jobs as Triton kernels. PyTorch holds the device's memory."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from viewstack.backends.compiling import compiling
from viewstack.backends.executor import Executor, Request
from viewstack.backends.foreign import Tensor, as_input
from viewstack.backends.process.session import Runner
from viewstack.errors import ExecutorError
from viewstack.graph.job import Array, Input, Job, array_of


class GpuExecutor(Executor):
    """Runs jobs on a CUDA device, in the current stream. With `tf32`, float32 products may round to TF32.

    CUDA tensors give a CUDA tensor, and NumPy arrays are copied there and back.
    """

    def __init__(self, tf32: bool = False) -> None:
        self._tf32 = bool(tf32)
        _check_extra()
        from viewstack.backends.triton import launch

        if not launch.interpreted() and not import_module("torch").cuda.is_available():
            raise _no_device()

    def _holds(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def _with_own_dtype(self, job: Job, like: Sequence[Any]) -> Job:
        return replace(job, dtype=np.dtype(np.float16)) if _half(like) == "float16" and job.op != "gather" else job

    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        from viewstack.backends.triton.executable import run_on_host_arrays

        run_on_host_arrays(job, inputs, out, self._tf32)

    def _submit(self, request: Request) -> Any:
        from viewstack.backends.triton.executable import run_on_tensors

        job, inputs, _, out, shape, like = request
        kind = "bfloat16" if _half(like) == "bfloat16" else job.dtype.name
        result = run_on_tensors(job, inputs, None if out is None else as_input(out), shape, kind, self._tf32)
        return result if out is None else out


def runner() -> Runner:
    """For a server. CUDA does not survive a fork, so each worker starts it, and this only counts the devices."""
    _check_extra()
    if os.environ.get("TRITON_INTERPRET") != "1" and not import_module("torch").cuda.device_count():
        raise _no_device()
    executor = cache(compiling()(GpuExecutor))
    return lambda job, inputs, out, threads: executor()._run(job, inputs, out, threads)


def _half(arrays: Sequence[Any]) -> str | None:
    """The 16-bit float type that all of the arrays have."""
    kinds = {array.kind if isinstance(array, Tensor) else array.dtype.name for array in map(array_of, arrays)}
    return kinds.pop() if kinds in ({"float16"}, {"bfloat16"}) else None


def _check_extra() -> None:
    try:
        for name in ("torch", "triton"):
            import_module(name)
    except ImportError as error:
        raise ExecutorError(f"the GPU needs PyTorch and Triton: install viewstack's extra `gpu` ({error})") from None


def _no_device() -> ExecutorError:
    return ExecutorError("PyTorch finds no CUDA GPU. To run the kernels slowly without one, set TRITON_INTERPRET=1")
