"""Inputs that stay where they are: Dask arrays, and tensors that NumPy cannot see. Ops read only shape and dtype."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from viewstack.backends.arrays import as_array
from viewstack.backends.executor import Executor
from viewstack.errors import ExecutorError, ShapeError
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import DType

_DLPACK_CUDA = 2
_LABELLING = ("pandas", "xarray")


class Tensor:
    """A PyTorch tensor. For one of bfloat16, `dtype` is float32, which holds all of its values."""

    def __init__(self, tensor: Any) -> None:
        if tensor.requires_grad:
            raise ShapeError("a tensor that requires grad cannot be read: use tensor.detach()")
        if tensor.is_conj() or tensor.is_neg():
            raise ShapeError("the tensor's memory does not hold its values: use tensor.resolve_conj().resolve_neg()")
        if tensor.layout is not sys.modules["torch"].strided:
            raise ShapeError("a sparse tensor cannot be read: use tensor.to_dense()")
        self.tensor = tensor
        self.kind, self.dtype = _described(tensor.dtype)
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.ndim = len(self.shape)

    def copy(self) -> "Tensor":
        return Tensor(self.tensor.clone())


@cache
def _described(dtype: Any) -> tuple[str, DType]:
    kind = str(dtype).removeprefix("torch.")
    try:
        return kind, np.dtype("float32" if kind == "bfloat16" else kind)
    except TypeError:
        raise ShapeError(f"a tensor of {kind} is not supported") from None


@dataclass(frozen=True, eq=False)
class Placeholder:
    """An `array` of a function that is being traced, whose sizes may be symbolic.

    `record` takes a graph, its inputs and its `out`s in place of an executor, and gives the results. If the array
    is a view of a constant, `constant` has all the cells of that.
    """

    array: Any
    shape: tuple[Any, ...]
    dtype: DType
    record: Callable[..., Sequence[Any]]
    constant: Constant | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def copy(self) -> "Placeholder":
        return replace(self, array=self.array.copy())


def is_dask(value: object) -> bool:
    return _is_instance(value, "dask.array", "Array")


def is_labelled(value: object) -> bool:
    """Whether it is of xarray or pandas, and has labels beside its cells."""
    kind = type(value)
    return hasattr(kind, "__array__") and any(base.__module__.partition(".")[0] in _LABELLING for base in kind.__mro__)


def labels_would_be_lost(value: object) -> str:
    remedy = "call the function through xarray.apply_ufunc" if hasattr(value, "dims") else "pass its .to_numpy()"
    return f"the labels of a {type(value).__name__} would be lost: {remedy}"


def is_known_finite(array: Any) -> bool:
    """Of what `as_input` gives. The cells of a Dask array, and of most traced ones, are not known."""
    if isinstance(array, Tensor):
        return bool(array.tensor.isfinite().all())
    cells = array.constant.cells() if isinstance(array, Placeholder) and array.constant else array
    return array.dtype.kind in "biu" or (isinstance(cells, np.ndarray) and bool(np.isfinite(cells).all()))


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: there is no instance of a class whose module is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_input(value: Any, executor: Executor | None = None) -> Any:
    """A NumPy array, a Dask array, a `Placeholder` or a `Tensor`. That is on the CPU only for Triton's interpreter."""
    if type(value) is not np.ndarray and hasattr(type(value), "_as_placeholder"):
        return value._as_placeholder()
    if isinstance(value, np.ndarray):
        return as_array(value)
    if is_dask(value):
        if not all(isinstance(size, int | np.integer) for size in value.shape):
            raise ShapeError("the Dask array's shape is not known: call compute_chunk_sizes() on it")
        as_array(np.empty(0, value.dtype))
        return value
    if _is_instance(value, "torch", "Tensor"):
        is_held = value.is_cuda or (
            str(value.dtype) == "torch.bfloat16" and isinstance(executor, Executor) and executor._holds(Tensor(value))
        )
        return Tensor(value) if is_held else as_array(value)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA:
        # PyTorch aborts the process on such an array.
        if min(getattr(value, "__cuda_array_interface__", {}).get("strides") or (), default=0) < 0:
            raise ShapeError("a CUDA array cannot have negative strides: copy it, or flip the view instead")
        try:
            import torch
        except ImportError:
            raise ExecutorError("a CUDA array needs PyTorch and Triton: install viewstack's extra `gpu`") from None
        return Tensor(torch.from_dlpack(value))
    return value if isinstance(value, Tensor | Placeholder) else as_array(value)
