"""Tensors and NumPy arrays on the same memory."""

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


def to_array(tensor: Any) -> Array:
    return as_array(tensor.detach().resolve_neg())


def to_tensor(array: Array) -> Any:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
