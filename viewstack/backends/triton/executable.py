"""A graph as one launch after another, on PyTorch's tensors. NumPy arrays are copied to the device and back."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

import torch

from viewstack.backends.arrays import array_of
from viewstack.backends.compiling import compiling
from viewstack.backends.executor import Signature, layouts_of
from viewstack.backends.foreign import Tensor
from viewstack.backends.triton import launch, tensors
from viewstack.backends.triton.launch import Code
from viewstack.backends.triton.printing import Dialect, source_of
from viewstack.graph.checks import check_arrays, check_indices, refuse_updates
from viewstack.graph.dtypes import native
from viewstack.graph.expansion import expanded
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Failure, Graph
from viewstack.graph.passes import concrete
from viewstack.lowering.gpu.kinds import VECTOR_BYTES
from viewstack.lowering.gpu.lower import lower_for_gpu
from viewstack.lowering.gpu.schedule import GpuScheduler
from viewstack.lowering.stages.stage import Value

_MOST_LAYOUTS = 64

_source_of = lru_cache(maxsize=512)(source_of)


class _Step(NamedTuple):
    """A launch. Its result may be `new`, or one that its constant keeps under the key `packing`."""

    run: Callable[[Sequence[Any], int], None]
    values: Vector
    new: Value | None
    packing: Hashable
    checks: tuple[int, Failure] | None
    last_uses: Vector


class _Executable:
    """It has steps for each layout of the tensors. PyTorch's allocator reuses the memory of values that are done."""

    def __init__(self, graph: Graph, signature: Signature, tf32: bool) -> None:
        refuse_updates(graph, "on a GPU")
        graph = expanded(concrete(graph))
        inputs, outputs, self._constants = layouts_of(signature)
        check_arrays(graph, inputs, outputs)
        nodes = tuple(node.computed_in(native(node.dtype)) for node in graph.nodes)
        self._graph = replace(graph, dtypes=tuple(map(native, graph.dtypes)), nodes=nodes)
        self._given = (*range(graph.inputs), *graph.outputs)
        self._dialect = Dialect(tf32, launch.interpreted())
        self._steps: dict[Hashable, list[_Step]] = {}

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
        graph, device = self._graph, tensors.device_of([*map(array_of, inputs), *outputs])
        is_current = device.type == "cpu" or device.index == torch.cuda.current_device()
        with nullcontext() if is_current else torch.cuda.device(device):
            given = [tensors.on_device(value, device) for value in inputs]
            written = [self._target(*pair, given, device) for pair in zip(graph.outputs, outputs, strict=True)]
            self._run(given + written, inputs, device)
            for value, out, tensor in zip(graph.outputs, outputs, written, strict=True):
                if type(out) is not Tensor:
                    tensors.copy_to_host(tensor, out, graph.dtypes[value])
                elif out.tensor is not tensor:
                    out.tensor.copy_(tensor)
        return [out.tensor if type(out) is Tensor else out for out in outputs]

    def anew(self, device: Any, results: Sequence[tuple[Vector, Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        """Into new tensors of these shapes and dtypes."""
        if device.type != "cpu" and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self.anew(device, results, inputs)
        given = [value.tensor if type(value) is Tensor else tensors.on_device(value, device) for value in inputs]
        written = [tensors.empty(shape, kind, device) for shape, kind in results]
        self._run(given + written, inputs, device)
        return written

    def _target(self, value: int, out: Any, inputs: Sequence[Any], device: Any) -> Any:
        graph = self._graph
        # A bfloat16 tensor stands for a float32 value, and is too narrow to add into.
        is_direct = type(out) is Tensor and not (out.kind == "bfloat16" and graph.writers[value][-1].accumulates)
        if is_direct and not any(tensors.may_overlap(out.tensor, tensor) for tensor in inputs):
            return out.tensor
        return tensors.new_tensor(graph.shapes[value], graph.dtypes[value], device)

    def _run(self, given: Sequence[Any], inputs: Sequence[Any], device: Any) -> None:
        key = device, *[(tensor.dtype, tensor.stride(), tensor.data_ptr() % VECTOR_BYTES == 0) for tensor in given]
        if (steps := self._steps.get(key)) is None:
            if len(self._steps) == _MOST_LAYOUTS:
                self._steps.clear()
            with compiling():
                steps = self._steps[key] = self._compile(given, device)
        values, stream = dict(zip(self._given, given, strict=True)), launch.current_stream(device)
        for run, numbers, new, packing, checks, last_uses in steps:
            if packing is not None and packing in (kept := inputs[numbers[0]].packed):
                values[numbers[-1]] = kept[packing]
                continue
            if new is not None:
                values[numbers[-1]] = tensors.new_tensor(cast(Vector, new.shape), new.dtype, device)
            buffers = [values[value] for value in numbers]
            if checks is None:
                run(buffers, stream)
            else:
                run([*buffers, outliers := torch.zeros(2, dtype=torch.int64, device=device)], stream)
                check_indices(*outliers.tolist(), *checks)  # type: ignore[call-arg]
            if packing is not None and _is_finished(device):
                kept[packing] = buffers[-1]
            for value in last_uses:
                del values[value]

    def _compile(self, given: Sequence[Any], device: Any) -> list[_Step]:
        held = dict(zip(self._given, given, strict=True))
        layouts = [tensors.layout_of(tensor, self._graph.dtypes[value]) for value, tensor in held.items()]
        values, launches, packed = lower_for_gpu(self._graph, layouts, self._constants, _scheduler_for(device))
        last_use = {value: position for position, each in enumerate(launches) for value in each.values}
        steps, made = list[_Step](), set(held)
        for position, (kernel, numbers, checks) in enumerate(launches):
            source, result = _source_of(kernel, self._dialect), numbers[-1]
            aligned = tuple(value not in held or held[value].data_ptr() % VECTOR_BYTES == 0 for value in numbers)
            code = Code(source.text, source.types, aligned, kernel.warps, kernel.stages)
            packing = (device, source) if result in packed else None
            new, done = None if result in made else values[result], (k for k in numbers if last_use[k] == position)
            run = launch.launcher(code, kernel.blocks, source.numbers, device)
            steps.append(_Step(run, numbers, new, packing, checks, tuple(done)))
            made.add(result)
        return steps


compile_graph = lru_cache(maxsize=256)(_Executable)


def _is_finished(device: Any) -> bool:
    """Waits for the stream, so that any other may read what it wrote. A CUDA graph that is captured has not run."""
    if device.type == "cpu":
        return True
    if torch.cuda.is_current_stream_capturing():
        return False
    torch.cuda.current_stream(device).synchronize()
    return True


@cache
def _scheduler_for(device: Any) -> GpuScheduler:
    if device.type == "cpu":
        return GpuScheduler()
    properties = torch.cuda.get_device_properties(device)
    return GpuScheduler(properties.multi_processor_count, properties.shared_memory_per_block_optin)
