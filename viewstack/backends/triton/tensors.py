"""Users' arrays as PyTorch's tensors on the device.

A value is a tensor of its dtype or, if PyTorch has no such dtype, of integers with one more axis of words.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from viewstack.backends.arrays import array_of, as_array
from viewstack.backends.foreign import Tensor
from viewstack.backends.overlap import check_distinct_elements
from viewstack.backends.triton import launch
from viewstack.errors import LimitError, ShapeError
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array, DType, is_bfloat16, named, native
from viewstack.graph.layout import Layout, Vector, unbroadcast
from viewstack.lowering.gpu.words import word_of, words_in


def device_of(arrays: Sequence[Any]) -> Any:
    devices = [array.tensor.device for array in arrays if type(array) is Tensor]
    if not devices:
        return torch.device("cpu") if launch.interpreted() else torch.device("cuda", torch.cuda.current_device())
    if devices.count(devices[0]) < len(devices) or not (devices[0].type == "cuda" or launch.interpreted()):
        raise ShapeError(f"the tensors must be on one CUDA device, not on {', '.join(map(str, devices))}")
    return devices[0]


def output_tensor(out: Any, shape: Vector, dtype: DType, bfloat16: bool, device: Any) -> Tensor:
    """`out`, checked, or a new tensor."""
    if not dtype.isnative:
        raise ShapeError(f"a tensor cannot have swapped bytes, as {dtype} does")
    if (kind := torch.bfloat16 if bfloat16 else _torch_dtype(dtype)) is None:
        raise ShapeError(f"the GPU does not compute with {dtype}")
    if out is None:
        return Tensor(empty(shape, kind, device))
    if not isinstance(out, Tensor):
        raise ShapeError("with CUDA tensors, out must be a CUDA tensor too")
    if (out.shape, out.tensor.dtype) != (shape, kind):
        raise ShapeError(
            f"the result is {'bfloat16' if bfloat16 else dtype} {shape}, and out is {out.kind} {out.shape}"
        )
    check_distinct_elements(shape, tuple(step * kind.itemsize for step in out.tensor.stride()), kind.itemsize)
    return out


def new_tensor(shape: Vector, dtype: DType, device: Any) -> Any:
    if (kind := _torch_dtype(dtype)) is not None:
        return empty(shape, kind, device)
    return empty((*shape, words_in(dtype)), _torch_dtype(word_of(dtype)), device)


def on_device(value: Any, device: Any) -> Any:
    """A constant is copied once."""
    kept = value.packed if type(value) is Constant else {}
    if device in kept:
        return kept[device]
    if isinstance(array := array_of(value), Tensor):
        kept[device] = array.tensor
        return array.tensor
    host = np.require(unbroadcast(array), native(array.dtype), ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    if min(host.strides, default=0) < 0:
        host = host.copy()
    tensor = new_tensor(host.shape, host.dtype, device)
    tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(host.reshape(-1).view(np.uint8)))
    kept[device] = tensor.expand((*array.shape, *tensor.shape[array.ndim :]))
    return kept[device]


def copy_to_host(tensor: Any, out: Array, dtype: DType) -> None:
    found = as_array(tensor.cpu())
    out[...] = found if found.ndim == out.ndim else found.view(dtype)[..., 0]


def layout_of(tensor: Any, dtype: DType) -> Layout:
    """That of a value of this dtype."""
    dtype = named("bfloat16") if tensor.dtype == torch.bfloat16 else dtype
    rank = tensor.ndim - (_torch_dtype(dtype) is None)
    return Layout(
        dtype, tuple(tensor.shape[:rank]), tuple(step * tensor.element_size() for step in tensor.stride()[:rank])
    )


def may_overlap(a: Any, b: Any) -> bool:
    """By address, since DLPack gives each slice of one array a storage of its own."""
    first, second = a.untyped_storage(), b.untyped_storage()
    return bool(-first.nbytes() < first.data_ptr() - second.data_ptr() < second.nbytes())


def empty(shape: Vector, kind: Any, device: Any) -> Any:
    try:
        return torch.empty(shape, dtype=kind, device=device)
    except torch.OutOfMemoryError:
        raise LimitError("the result does not fit in the GPU's memory") from None


@cache
def _torch_dtype(dtype: DType) -> Any:
    """None too for most dtypes that other packages add to NumPy, which PyTorch cannot exchange with it."""
    found = getattr(torch, dtype.name, None)
    return (
        found if isinstance(found, torch.dtype) and (dtype.type.__module__ == "numpy" or is_bfloat16(dtype)) else None
    )
