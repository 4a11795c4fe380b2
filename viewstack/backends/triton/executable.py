"""A graph as one kernel after another, on PyTorch's tensors. NumPy arrays are copied to the device and back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from math import gcd, prod
from typing import Any

import numpy as np
import torch

from viewstack import limits
from viewstack.backends.arrays import array_of, as_array
from viewstack.backends.executor import Signature, layouts_of
from viewstack.backends.foreign import Tensor
from viewstack.backends.overlap import check_distinct_elements
from viewstack.backends.triton import launch
from viewstack.backends.triton.plan import LaunchOptions, TensorLayout, plan_launch
from viewstack.errors import LimitError, ShapeError
from viewstack.graph.arena import plan_arena
from viewstack.graph.checks import check_arrays, check_indices
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import DType, is_bfloat16, native
from viewstack.graph.elementwise.expressions import PRODUCT
from viewstack.graph.expansion import expanded
from viewstack.graph.layout import Vector, unbroadcast
from viewstack.graph.nodes import Graph, Node
from viewstack.graph.passes import concrete
from viewstack.graph.two_stages import with_enough_results

_MOST_WORDS = 64

_plan = lru_cache(maxsize=256)(plan_launch)


class _Executable:
    """A value is a tensor of its dtype or, if PyTorch has no such dtype, of integers with one more axis of words."""

    def __init__(self, graph: Graph, signature: Signature, tf32: bool) -> None:
        graph = with_enough_results(expanded(concrete(graph)))
        inputs, outputs, _ = layouts_of(signature)
        check_arrays(graph, inputs, outputs)
        nodes = tuple(node.computed_in(native(node.dtype)) for node in graph.nodes)
        self._graph, self._tf32 = replace(graph, dtypes=tuple(map(native, graph.dtypes)), nodes=nodes), tf32
        self._arena = plan_arena(self._graph)

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
        graph, device = self._graph, device_of([*map(array_of, inputs), *outputs])
        with _on(device):
            values = {k: _on_device(value, device) for k, value in enumerate(inputs)}
            for value, out in zip(graph.outputs, outputs, strict=True):
                # A bfloat16 tensor stands for a float32 value, and is too narrow to add into.
                direct = isinstance(out, Tensor) and not (
                    out.kind == "bfloat16" and graph.writers[value][-1].accumulates
                )
                if direct and not any(_may_overlap(out.tensor, values[k]) for k in range(graph.inputs)):
                    values[value] = out.tensor
                else:
                    kind, shape = _held_as(graph.dtypes[value], graph.shapes[value])
                    values[value] = torch.empty(shape, dtype=kind, device=device)
            arena = torch.empty(self._arena.size, dtype=torch.uint8, device=device) if self._arena.offsets else None
            for value, offset in self._arena.offsets.items():
                kind, shape = _held_as(graph.dtypes[value], graph.shapes[value])
                values[value] = arena[offset:][: prod(shape) * kind.itemsize].view(kind).view(shape)  # type: ignore[index]
            for node in graph.nodes:
                if node is graph.writers[node.result][0] and graph.needs_zeros(node.result):
                    values[node.result].zero_()
                if 0 not in node.target.shape and values[node.result].numel():
                    self._launch(node, inputs, values)
            for value, out in zip(graph.outputs, outputs, strict=True):
                if isinstance(out, Tensor):
                    out.tensor.copy_(values[value])  # PyTorch skips a copy of a tensor to itself.
                elif out.nbytes:
                    found = as_array(values[value].cpu())
                    out[...] = found if found.ndim == out.ndim else found.view(graph.dtypes[value])[..., 0]
        return [out.tensor if isinstance(out, Tensor) else out for out in outputs]

    def _launch(self, node: Node, inputs: Sequence[Any], values: dict[int, Any]) -> None:
        numbers = [operand.value for operand in (*node.reads, node.target) if operand.value is not None]
        dtypes, tensors = [self._graph.dtypes[k] for k in numbers], [values[k] for k in numbers]
        if node.reduction == "lookup":
            return _look_up(node, *tensors)
        if (
            node.body == PRODUCT
            and node.is_plain
            and numbers[1] < len(inputs)
            and isinstance(weights := inputs[numbers[1]], Constant)
        ):
            tensors[1] = _in_the_targets_order(node, weights, tensors[1])
        # A bfloat16 tensor that stands for a float32 value goes through float32, which is the type of its fill.
        raw = (
            node.only_moves
            and dtypes == [node.dtype] * 2
            and {t.dtype for t in tensors} == {_held_as(node.dtype, ())[0]}
        )
        if is_bfloat16(node.dtype) and node.is_plain and not raw:
            node = node.computed_in(np.dtype(np.float32))
        if (opaque := next((dtype for dtype in dtypes if not _torch_dtype(dtype)), None)) is not None and not raw:
            raise ShapeError(f"the GPU does not compute with {opaque}")
        if raw and opaque is None:
            tensors = [tensor.unsqueeze(-1).view(_words(node.dtype)[0]) for tensor in tensors]
        tensors = [tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor for tensor in tensors]
        layouts = tuple(_layout(tensor, raw) for tensor in tensors)
        launch.launch(
            _plan(node, layouts, LaunchOptions(raw, self._tf32, launch.interpreted())), tensors, node.accumulates
        )


compile_graph = lru_cache(maxsize=256)(_Executable)


def _look_up(node: Node, *tensors: Any) -> None:
    """By PyTorch's own kernel. The check waits for the device."""
    table, index = (
        t.reshape(-1)[: prod(own.shape)].view(own.shape) for t, own in zip(tensors, node.operands, strict=False)
    )
    axis = node.operands[0].labels.index(node.reduced[0])
    check_indices(int(index.min()), int(index.max()), table.shape[axis], node.failure)
    # It has no kernel for the wider unsigned integers, so their bits are moved.
    bits = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}.get(
        table.dtype, table.dtype
    )
    found = table.view(bits).index_select(axis, index.reshape(-1))
    tensors[-1].copy_(found.view(table.dtype).view(node.target.shape))


def device_of(arrays: Sequence[Any]) -> Any:
    devices = [array.tensor.device for array in arrays if isinstance(array, Tensor)]
    if not devices:
        return torch.device("cpu" if launch.interpreted() else "cuda")
    if len(set(devices)) > 1 or not (devices[0].type == "cuda" or launch.interpreted()):
        raise ShapeError(f"the tensors must be on one CUDA device, not on {', '.join(map(str, devices))}")
    return devices[0]


def output_tensor(out: Any, shape: Vector, dtype: DType, bfloat16: bool, device: Any) -> Tensor:
    """`out`, checked, or a new tensor."""
    if not dtype.isnative:
        raise ShapeError(f"a tensor cannot have swapped bytes, as {dtype} does")
    if (kind := torch.bfloat16 if bfloat16 else _torch_dtype(dtype)) is None:
        raise ShapeError(f"the GPU does not compute with {dtype}")
    if out is None:
        with _on(device):
            return Tensor(torch.empty(shape, dtype=kind, device=device))
    if not isinstance(out, Tensor):
        raise ShapeError("with CUDA tensors, out must be a CUDA tensor too")
    if (out.shape, out.tensor.dtype) != (shape, kind):
        raise ShapeError(
            f"the result is {'bfloat16' if bfloat16 else dtype} {shape}, and out is {out.kind} {out.shape}"
        )
    check_distinct_elements(shape, tuple(step * kind.itemsize for step in out.tensor.stride()), kind.itemsize)
    return out


def _may_overlap(a: Any, b: Any) -> bool:
    """By address, since DLPack gives each slice of one array a storage of its own."""
    first, second = a.untyped_storage(), b.untyped_storage()
    return bool(-first.nbytes() < first.data_ptr() - second.data_ptr() < second.nbytes())


def _layout(tensor: Any, raw: bool) -> TensorLayout:
    kind, shape, strides = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tuple(tensor.stride())
    if tensor.is_complex():
        raise ShapeError("on the GPU, complex numbers can be gathered but not converted")
    return TensorLayout(kind, shape[:-1], strides[:-1], shape[-1]) if raw else TensorLayout(kind, shape, strides)


def _in_the_targets_order(node: Node, weights: Constant, tensor: Any) -> Any:
    """A channels-last layer keeps its weights channels-last too, so that both operands load as vectors."""
    if tensor.ndim <= 2 or set(node.target.labels[-1:]).isdisjoint(node.operands[1].labels):
        return tensor
    if (key := ("channels last", tensor.device)) not in weights.packed:
        weights.packed[key] = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return weights.packed[key]


def _on_device(value: Any, device: Any) -> Any:
    """A constant is copied once."""
    if isinstance(array := array_of(value), Tensor):
        return array.tensor
    kept = value.packed if isinstance(value, Constant) else {}
    if device not in kept:
        host = np.require(unbroadcast(array), native(array.dtype), ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
        if min(host.strides, default=0) < 0:
            host = host.copy()
        if _torch_dtype(host.dtype) is None:
            host = host[..., None].view(f"i{_words(host.dtype)[0].itemsize}")
        tensor = (
            torch.from_numpy(host.view("i2")).view(torch.bfloat16)
            if is_bfloat16(host.dtype)
            else torch.from_numpy(host)
        )
        kept[device] = tensor.to(device).expand((*array.shape, *host.shape[array.ndim :]))
    return kept[device]


def _torch_dtype(dtype: DType) -> Any:
    """None too for most dtypes that other packages add to NumPy, which PyTorch cannot exchange with it."""
    found = getattr(torch, dtype.name, None)
    return (
        found if isinstance(found, torch.dtype) and (dtype.type.__module__ == "numpy" or is_bfloat16(dtype)) else None
    )


def _words(dtype: DType) -> tuple[Any, int]:
    """Any element is some integers in a row."""
    size = gcd(dtype.itemsize, 8)
    limits.check(dtype.itemsize // size, _MOST_WORDS, "on the GPU, the number of words in an element")
    return getattr(torch, f"int{8 * size}"), dtype.itemsize // size


def _held_as(dtype: DType, shape: Vector) -> tuple[Any, Vector]:
    if (kind := _torch_dtype(dtype)) is not None:
        return kind, shape
    word, count = _words(dtype)
    return word, (*shape, count)


@contextmanager
def _on(device: Any) -> Iterator[None]:
    """Triton launches in the current stream of the current device. Its interpreter warns of NaN in unused lanes."""
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), np.errstate(all="ignore"):
            yield
    except torch.OutOfMemoryError:
        raise LimitError("the result does not fit in the GPU's memory") from None
