"""The keywords that every computing function takes, and running a job under them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack import limits
from viewstack.backends.arrays import as_array, as_dtype, new_array
from viewstack.backends.dask.executor import Lazily
from viewstack.backends.executor import Executor, InProcess, Request
from viewstack.backends.foreign import Tensor, as_input, is_dask
from viewstack.backends.overlap import check_distinct_elements, may_overlap
from viewstack.backends.triton.executor import GpuExecutor
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.job import Array, DType, Input, Job, arithmetic_dtype, array_of, comparison_dtype

Bindings: TypeAlias = Mapping[Any, int]

_HERE = InProcess()


class Options(TypedDict, total=False):
    """The keywords that every computing function takes."""

    executor: Executor | None
    threads: int | None
    out: Array | None
    dtype: DTypeLike | None
    bindings: Bindings | None


def check_placement(executor: object, threads: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise ShapeError(
            f"executor must be a ProcessExecutor, a DaskExecutor, a GpuExecutor or None, not {executor!r:.80}"
        )
    if threads is not None and not (type(threads) is int and 1 <= threads <= limits.THREADS):
        if (count := as_int(threads, "threads")) < 1:
            raise ShapeError(f"threads must be at least 1, not {count}")
        limits.check(count, limits.THREADS, "the number of threads")


def unless_given(dtype: DTypeLike | None, *arrays: Any) -> Sequence[Any]:
    """The `like` of a request: the arrays decide the result's dtype only where the user does not."""
    return arrays if dtype is None else ()


def arithmetic_result(dtype: DTypeLike | None, *inputs: DType) -> DType:
    """The dtype of a sum of products."""
    _check_real(*inputs)
    result = np.result_type(*inputs, np.float32) if dtype is None else as_dtype(dtype)
    arithmetic_dtype(result)
    return result


def comparison_result(dtype: DTypeLike | None, source: DType) -> DType:
    """The dtype of a maximum or a minimum."""
    _check_real(source)
    result = source if dtype is None else as_dtype(dtype)
    if comparison_dtype(result).kind != "f" and not np.can_cast(source, result):
        raise ShapeError(f"{source} cannot be compared as {result}, which would change its values")
    return result


def _check_real(*inputs: DType) -> None:
    for kind in inputs:
        if kind.kind not in "biuf":
            raise ShapeError(f"arithmetic takes real numbers, not {kind}")


def submit(
    job: Job,
    inputs: Sequence[Any],
    executor: Executor | None,
    threads: int | None,
    out: Any,
    shape: tuple[int, ...] | None = None,
    like: Sequence[Any] = (),
) -> Array:
    """Run the job. `shape` and `like` are as in a `Request`. Dask arrays and tensors give their own kind."""
    check_placement(executor, threads)
    threads, shape = threads and int(threads), job.shape if shape is None else shape
    arrays: list[Any] = [array_of(value) for value in inputs]
    if not (out is None or isinstance(out, np.ndarray)) and isinstance(held := as_input(out), Tensor):
        arrays.append(held)
    foreign = [array for array in arrays if type(array) is not np.ndarray]
    executor = executor or _default_for(foreign)
    job = executor._with_own_dtype(job, like)
    if foreign:
        inputs = [value if executor._holds(array_of(value)) else _on_host(value) for value in inputs]
        request = Request(job, inputs, threads, out, shape, like)
        if any(map(executor._holds, foreign)) and (own := executor._submit(request)) is not None:
            return cast(Array, own)
    run = executor._run
    if out is None:
        result = new_array(shape, job.dtype)
        run(job, inputs, result.reshape(job.shape), threads)
        return result
    target = result_array(out, shape, job.dtype)
    overlaps = any(type(array) is np.ndarray and may_overlap(target, array) for array in arrays)
    result = new_array(shape, job.dtype) if overlaps else target
    run(job, inputs, result.reshape(job.shape, copy=False), threads)
    if overlaps:
        target[...] = result
    return out if isinstance(out, np.ndarray) else target


def _default_for(foreign: Sequence[Any]) -> Executor:
    if not foreign:
        return _HERE
    if any(isinstance(array, Tensor) and array.tensor.is_cuda for array in foreign):
        return GpuExecutor()
    return Lazily() if any(map(is_dask, foreign)) else _HERE


def _on_host(value: Any) -> Input:
    if isinstance(array := array_of(value), Tensor):
        raise ShapeError(f"a {array.kind} tensor on {array.tensor.device} needs a GpuExecutor")
    kept: Input = value if isinstance(array, np.ndarray) else as_array(array)
    return kept


def result_array(out: object, shape: tuple[int, ...], dtype: DType) -> Array:
    """`out`, checked, or a new array."""
    if out is None:
        return new_array(shape, dtype)
    if is_dask(out):
        raise ShapeError("out cannot be a Dask array: leave it out, and call store or to_zarr on the result")
    if not hasattr(out, "__dlpack__"):
        raise ShapeError(f"out must be an array, not {type(out).__name__}")
    array = as_array(out)
    if (array.shape, array.dtype) != (shape, dtype):
        raise ShapeError(f"the result is {dtype} {shape}, and out is {array.dtype} {array.shape}")
    if not array.flags.writeable:
        raise ShapeError("out is read-only")
    check_distinct_elements(shape, array.strides, array.itemsize)
    return array
