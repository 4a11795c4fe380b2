"""Running a graph on users' arrays: choosing the executor, and giving it outputs that are safe to write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.backends.arrays import array_of, as_array, new_array
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import Placeholder, Tensor, as_input, is_dask
from viewstack.backends.overlap import check_distinct_elements, file_of, may_overlap
from viewstack.backends.temporaries import spilled_like
from viewstack.backends.triton.executor import default_executor
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.nodes import Graph
from viewstack.graph.symbolic import output_types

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
    out_is_new: bool = False,
) -> Sequence[Any]:
    """The results, each in its entry of `outs` unless that is None. Dask arrays and tensors give their own kind.

    `like` are the arrays that decided the results' dtypes, and are none if the user did. No input can read an `out`
    that is new. The outputs that are `in_place` have no entry.
    """
    if executor is not None or threads is not None:
        check_placement(executor, threads)
        threads = threads and int(threads)
    if inputs and type(inputs[0]) is Tensor and all(out is None for out in outs):
        own = executor or _default_for(inputs[:1])
        if (made := own._run_on_own(graph, inputs, like)) is not None:
            return made
    foreign = [
        value for value in inputs if not (value.is_numpy if type(value) is Constant else type(value) is np.ndarray)
    ]
    for out in outs:
        if not (out is None or isinstance(out, np.ndarray)) and isinstance(held := as_input(out, executor), Tensor):
            foreign.append(held)
    if foreign or executor is not None:
        foreign = list(map(array_of, foreign))
        if placeholders := [value for value in foreign if type(value) is Placeholder]:
            return placeholders[0].record(graph, inputs, outs)
        executor = executor or _default_for(foreign)
        graph = executor._with_own_dtypes(graph, like)
        if foreign:
            inputs = [value if executor._holds(array_of(value)) else _on_host(value) for value in inputs]
        if any(map(executor._holds, foreign)) and (targets := executor._own_outputs(graph, foreign, outs, like)):
            made = executor._run(graph, inputs, targets, threads)
            return [result if out is None else out for result, out in zip(made, outs, strict=True)]
    results, written, copies = list[Array](), [], []
    for (shape, dtype), out in zip(output_types(graph), outs, strict=not graph.in_place):
        array = target = new_array(shape, dtype) if out is None else _checked(out, shape, dtype)
        if out is not None and not out_is_new:
            array = _safe_to_write(target, inputs)
            if array is not target:
                copies.append((target, array))
        if out is not None and results and any(may_overlap(target, other) for other in results):
            raise ShapeError("two of the arrays in out may share memory")
        results.append(out if isinstance(out, np.ndarray) else target)
        written.append(array)
    written += [inputs[number] for number in graph.in_place]
    (executor or _HERE)._run(graph, inputs, written, threads)
    for target, array in copies:
        target[...] = array
    return results


def _safe_to_write(out: Array, inputs: Sequence[Any]) -> Array:
    """`out`, or a temporary if an input may read it. A constant is a private copy. Dask's tasks may read anything."""
    for value in inputs:
        if type(value) is np.ndarray:
            if may_overlap(out, value):
                return spilled_like(out) if file_of(out) else new_array(out.shape, out.dtype)
        elif type(value) is not Constant and is_dask(value):
            return spilled_like(out)
    return out


def _default_for(foreign: Sequence[Any]) -> Executor:
    if any(isinstance(array, Tensor) and array.tensor.is_cuda for array in foreign):
        return default_executor()
    from viewstack.backends.dask.executor import Lazily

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
    array = np.asarray(out) if isinstance(out, np.ndarray) else as_array(out)
    if (array.shape, array.dtype) != (shape, dtype):
        raise ShapeError(f"the result is {dtype} {shape}, and out is {array.dtype} {array.shape}")
    if not array.flags.writeable:
        raise ShapeError("out is read-only")
    check_distinct_elements(shape, array.strides, array.itemsize)
    return array
