"""Users' arrays and dtypes, as the ones that a graph can run on."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from viewstack.errors import LimitError, ShapeError
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array, DType, kind_of

Input: TypeAlias = Array | Constant


def array_of(value: Input) -> Array:
    return value.array if isinstance(value, Constant) else value


def as_array(value: Any) -> Array:
    """A plain NumPy array, on the same memory where `value` is an array or has `__dlpack__`."""
    if type(value) is not np.ndarray:
        if callable(negated := getattr(value, "is_neg", None)) and negated():
            raise ShapeError("DLPack would drop this tensor's pending negation: use tensor.resolve_neg()")
        try:
            foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
            # Dask's own conversion would drop a mask.
            given = value.compute() if hasattr(value, "__dask_graph__") else value
            read = _from_dlpack(value) if foreign else np.asanyarray(given)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise ShapeError(f"cannot read a {type(value).__name__} as an array: {error}") from None
        if _hides_values(read) or _hides_values(value):
            raise ShapeError("the hidden values of a masked array would be used: replace them with .filled(value)")
        value = np.asarray(read)
    array: Array = value
    if array.dtype.hasobject:
        raise ShapeError(f"an array must have a fixed-size dtype, not {array.dtype}")
    return array


def _from_dlpack(value: Any) -> Array:
    """NumPy's DLPack has no bfloat16, so such a tensor crosses as its bits."""
    if str(getattr(value, "dtype", "")) == "torch.bfloat16" and not value.requires_grad:
        return np.from_dlpack(value.view(sys.modules["torch"].int16)).view(as_dtype("bfloat16"))
    return np.from_dlpack(value)


def _hides_values(value: object) -> bool:
    """There is no masked array unless `numpy.ma` is loaded."""
    if (masked := sys.modules.get("numpy.ma")) is None:
        return False
    if isinstance(value, list | tuple):
        return any(_hides_values(item) for item in value if not isinstance(item, int | float))
    # A record's mask has a field for each of its own.
    return isinstance(value, masked.MaskedArray) and bool(np.count_nonzero(masked.getmask(value)))


def strided(first: Array, shape: tuple[int, ...], strides: tuple[int, ...], writeable: bool = True) -> Array:
    """NumPy's `as_strided`, which by itself fails on a dtype that has no type string, as some of ml_dtypes do."""
    return as_strided(first.view(f"V{first.itemsize}"), shape, strides, writeable=writeable).view(first.dtype)


def as_dtype(value: Any) -> DType:
    if isinstance(value, str) and value == "bfloat16":
        value = import_module("ml_dtypes").bfloat16
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, ValueError):
        raise ShapeError(f"{value!r:.80} is not a dtype") from None
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise ShapeError(f"a dtype must be one element of a fixed size, not {dtype}")
    return dtype


def new_array(shape: tuple[int, ...], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise LimitError(f"a result of {dtype} and shape {shape} does not fit in memory") from None


def fill_bytes(fill: Any, dtype: DType) -> bytes:
    """`fill` as one element of `dtype`. An integer or text dtype must hold it exactly."""
    if type(fill) is int and fill == 0:
        return bytes(dtype.itemsize)
    try:
        kind = kind_of(np.asarray(fill).dtype)
        if not _hides_values(fill) and (kind_of(dtype) not in "biufc" or kind in "biuf" or kind == dtype.kind):
            with np.errstate(all="raise", under="ignore"):
                cell = np.array(fill, dtype)
            if fill is not None and cell.ndim == 0 and (dtype.kind not in "biuSU" or cell.item() == fill):
                return cell.tobytes()
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise ShapeError(f"the fill {fill!r:.80} is not a value of {dtype}")
