"""Users' arrays and dtypes, as the ones that a job can run on."""

import os
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from viewstack.errors import LimitError, ShapeError
from viewstack.jobs.job import Array, DType


def as_array(value: Any) -> Array:
    """A plain NumPy array, on the same memory where `value` is an array or has `__dlpack__`."""
    if type(value) is not np.ndarray:
        if callable(negated := getattr(value, "is_neg", None)) and negated():
            raise ShapeError("DLPack would drop this tensor's pending negation: use tensor.resolve_neg()")
        try:
            foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
            value = np.from_dlpack(value) if foreign else np.asarray(value)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise ShapeError(f"cannot read a {type(value).__name__} as an array: {error}") from None
    array: Array = value
    if array.dtype.hasobject:
        raise ShapeError(f"an array must have a fixed-size dtype, not {array.dtype}")
    return array


def may_overlap(a: Array, b: Array) -> bool:
    """Two maps of one file share memory too, at different addresses."""
    if np.may_share_memory(a, b):
        return True
    if (first := _in_file(a)) is None or (second := _in_file(b)) is None:
        return False
    return first[0] == second[0] and first[1] < second[2] and second[1] < first[2]


def _in_file(array: Array) -> tuple[object, int, int] | None:
    """The file of an `np.memmap` or of a view of one, and the range of its bytes that the array spans."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.filename is None:
        return None
    start, stop = (address - byte_bounds(whole)[0] + whole.offset for address in byte_bounds(array))
    return os.path.realpath(whole.filename), start, stop


def as_dtype(value: Any) -> DType:
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, ValueError):
        raise ShapeError(f"{value!r:.80} is not a dtype") from None
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise ShapeError(f"a dtype must be one element of a fixed size, not {dtype}")
    return dtype


def check_conversion(source: DType, result: DType) -> None:
    numbers = source.kind in "biuf" and result.kind in "biufc"
    if result != source and not numbers and {source.kind, result.kind} != {"c"}:
        raise ShapeError(f"cannot convert {source} to {result}: dtype converts numbers, and keeps imaginary parts")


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
        kind = np.asarray(fill).dtype.kind
        if dtype.kind not in "biufc" or kind in "biuf" or kind == dtype.kind:
            with np.errstate(all="raise", under="ignore"):
                cell = np.array(fill, dtype)
            if fill is not None and cell.ndim == 0 and (dtype.kind not in "biuSU" or cell.item() == fill):
                return cell.tobytes()
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise ShapeError(f"the fill {fill!r:.80} is not a value of {dtype}")
