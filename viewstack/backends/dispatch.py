"""Running a graph on users' arrays: choosing the executor, and giving it outputs that are safe to write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.backends.arrays import array_of, as_array, new_array
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.dask.executor import Lazily
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import Tensor, as_input, is_dask
from viewstack.backends.overlap import check_distinct_elements, may_overlap
from viewstack.backends.triton.executor import GpuExecutor
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete

_HERE = InProcess()


def check_placement(executor: object, threads: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise ShapeError(
            f"executor must be a ProcessExecutor, a DaskExecutor, a GpuExecutor or None, not {executor!r:.80}"
        )
    if threads is not None and not (type(threads) is int and 1 <= threads <= limits.THREADS):
        if (count := as_int(threads, "threads")) < 1:
            raise ShapeError(f"threads must be at least 1, not {count}")
        limits.check(count, limits.THREADS, "the number of threads")


def run_graph(
    graph: Graph,
    inputs: Sequence[Any],
    outs: Sequence[Any],
    executor: Executor | None = None,
    threads: int | None = None,
    like: Sequence[Any] = (),
) -> list[Any]:
    """The results, each in its entry of `outs` unless that is None. Dask arrays and tensors give their own kind.

    `like` are the arrays that decided the results' dtypes, and are none if the user did.
    """
    check_placement(executor, threads)
    threads = threads and int(threads)
    arrays: list[Any] = list(map(array_of, inputs))
    for out in outs:
        if not (out is None or isinstance(out, np.ndarray)) and isinstance(held := as_input(out), Tensor):
            arrays.append(held)
    foreign = [array for array in arrays if type(array) is not np.ndarray]
    executor = executor or (_default_for(foreign) if foreign else _HERE)
    graph = executor._with_own_dtypes(graph, like)
    if foreign:
        inputs = [value if executor._holds(array_of(value)) else _on_host(value) for value in inputs]
        if any(map(executor._holds, foreign)) and (own := executor._own_outputs(graph, arrays, outs, like)):
            results = executor._run(graph, inputs, own, threads)
            return [result if out is None else out for result, out in zip(results, outs, strict=True)]
    shapes, targets, written = concrete(graph).shapes, [], []
    for value, out in zip(graph.outputs, outs, strict=True):
        shape, dtype = shapes[value], graph.dtypes[value]
        targets.append(target := new_array(shape, dtype) if out is None else _checked(out, shape, dtype))
        overlaps = out is not None and any(type(a) is np.ndarray and may_overlap(target, a) for a in arrays)
        written.append(new_array(shape, dtype) if overlaps else target)
    executor._run(graph, inputs, written, threads)
    for k, out in enumerate(outs):
        if written[k] is not targets[k]:
            targets[k][...] = written[k]
        if isinstance(out, np.ndarray):
            targets[k] = out
    return targets


def _default_for(foreign: Sequence[Any]) -> Executor:
    if any(isinstance(array, Tensor) and array.tensor.is_cuda for array in foreign):
        return GpuExecutor()
    return Lazily() if any(map(is_dask, foreign)) else _HERE


def _on_host(value: Any) -> Any:
    if isinstance(array := array_of(value), Tensor):
        raise ShapeError(f"a {array.kind} tensor on {array.tensor.device} needs a GpuExecutor")
    return value if isinstance(array, np.ndarray) else as_array(array)


def _checked(out: object, shape: tuple[int, ...], dtype: DType) -> Array:
    if type(out) is not np.ndarray and is_dask(out):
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
