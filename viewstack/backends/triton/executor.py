"""The executor that runs graphs as Triton kernels. PyTorch holds the device's memory."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, cast

import numpy as np

from viewstack.backends.arrays import array_of
from viewstack.backends.executor import Executable, Executor, Signature, signature_of
from viewstack.backends.foreign import Tensor, as_input
from viewstack.errors import ExecutorError
from viewstack.graph.constant import Constant
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete

_MOST_CALLS = 1024

known_calls: dict[Hashable, Callable[[Sequence[Any]], Sequence[Any]]] = {}


class GpuExecutor(Executor):
    """Runs work on a CUDA device, in the current stream. With `tf32`, float32 products may round to TF32.

    CUDA tensors give a CUDA tensor, and NumPy arrays are copied there and back.

    >>> vs.lazy(np.arange(4.0), executor=vs.GpuExecutor()).sum().item()
    6.0
    """

    def __init__(self, tf32: bool = False) -> None:
        self._tf32 = bool(tf32)
        _check_extra()
        from viewstack.backends.triton import launch

        if not launch.interpreted() and not import_module("torch").cuda.is_available():
            raise _no_device()

    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        return cast(Executable, _backend().compile_graph(graph, signature, self._tf32))

    def _run_on_own(self, graph: Graph, inputs: Sequence[Any], like: Sequence[Any]) -> Sequence[Any] | None:
        """A kernel may take less time than Python, so what a call has worked out is kept for the next."""
        described = [
            (value.kind, value.shape, value.tensor.device)
            if type(value) is Tensor
            else type(value) is Constant and (value.id,)
            for value in inputs
        ]
        key = graph, self._tf32, len(like), *described
        if (call := known_calls.get(key)) is None:
            if not all(type(value) in (Tensor, Constant) for value in inputs) or any(
                n.accumulates for n in graph.nodes
            ):
                return None
            graph = self._with_own_dtypes(graph, like)
            outputs = self._own_outputs(graph, list(map(array_of, inputs)), [None] * len(graph.outputs), like)
            executable: Any = self._compile(graph, signature_of(inputs, outputs), None)
            device = inputs[0].tensor.device
            if len(known_calls) >= _MOST_CALLS:
                known_calls.clear()
            call = known_calls[key] = partial(executable.anew, device, [(y.shape, y.tensor.dtype) for y in outputs])
        return call(inputs)

    def _holds(self, array: object) -> bool:
        return isinstance(array, Tensor)

    def _own_outputs(self, graph: Graph, arrays: Sequence[Any], outs: Sequence[Any], like: Sequence[Any]) -> Any:
        tensors = _backend().tensors
        shapes, where = concrete(graph).shapes, (_half(like) == "bfloat16", tensors.device_of(arrays))
        return [
            tensors.output_tensor(
                None if out is None else as_input(out, self), shapes[value], graph.dtypes[value], *where
            )
            for value, out in zip(graph.outputs, outs, strict=True)
        ]

    def _with_own_dtypes(self, graph: Graph, like: Sequence[Any]) -> Graph:
        return _with_half_results(graph) if _half(like) == "float16" else graph


@cache
def _backend() -> Any:
    """It needs the extra."""
    from viewstack.backends.triton import executable

    return executable


@cache
def default_executor() -> GpuExecutor:
    return GpuExecutor()


@lru_cache(maxsize=256)
def _with_half_results(graph: Graph) -> Graph:
    halved = [value for value in graph.outputs if graph.dtypes[value] == np.float32]
    return replace(graph, dtypes=tuple(np.dtype("f2") if k in halved else d for k, d in enumerate(graph.dtypes)))


def check_device() -> None:
    """For a server. CUDA does not survive a fork, so each worker starts it, and this only counts the devices."""
    _check_extra()
    if os.environ.get("TRITON_INTERPRET") != "1" and not import_module("torch").cuda.device_count():
        raise _no_device()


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
