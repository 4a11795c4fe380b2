"""Tensors and NumPy arrays on the same memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from viewstack.backends.arrays import as_array
from viewstack.errors import ShapeError
from viewstack.graph.dtypes import CELL_TYPES, Array, DType, is_bfloat16, named


def dtype_of(kind: Any) -> DType:
    if (name := str(kind).removeprefix("torch.")) not in CELL_TYPES:
        raise ShapeError(f"it has the dtype {name}")
    return named(name)


def check_plain(tensor: Any) -> None:
    """It may be a fake tensor, which has no memory."""
    dtype_of(tensor.dtype)
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise ShapeError(
            f"it has a tensor on {tensor.device} with the layout {tensor.layout}, not a dense one on the CPU"
        )


def is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def shares_memory(values: Sequence[Any], chosen: Sequence[int]) -> bool:
    """Whether a chosen tensor may overlap another, or itself. Tensors of one storage count, wherever they lie in it."""
    spans = {k: _span_of_storage(value) for k, value in enumerate(values) if is_strided(value)}
    for position in (k for k in chosen if k in spans):
        start, stop = spans[position]
        if any(k != position and other[0] < stop and start < other[1] for k, other in spans.items()):
            return True
        if _may_overlap_itself(values[position]):
            return True
    return False


def _span_of_storage(tensor: Any) -> tuple[int, int]:
    """Two storages may be on one memory, as those of `torch.from_numpy` are."""
    try:
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    except RuntimeError:  # A wrapper has no memory of its own, so it may be anywhere.
        return 0, 2**64


def _may_overlap_itself(tensor: Any) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def to_array(tensor: Any) -> Array:
    return as_array(tensor.detach().resolve_neg())


def to_tensor(array: Array) -> Any:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
