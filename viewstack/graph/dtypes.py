"""The dtypes that nodes compute in."""

from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from viewstack.errors import ShapeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# A sum is added up in float64 if it has more terms than this one after another, or in all.
SHORT_SUM, DEEP_SUM = 256, 2**17

BOOL: DType = np.dtype(bool)
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
# The dtypes that an expression may hold.
CELL_TYPES = ("bool", *_INTEGERS, "bfloat16", "float16", "float32", "float64")
REDUCTION_UFUNCS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


@cache
def named(name: str) -> DType:
    if name not in CELL_TYPES:
        raise ShapeError(f"an expression holds booleans, integers and floats of up to 64 bits, not {name!r:.40}")
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative or dtype.kind not in "iufc" else dtype.newbyteorder("=")


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind, which for the bfloat16 of ml_dtypes would be that of raw bytes."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def arithmetic_dtype(result: DType) -> DType:
    """The dtype in which to compute a sum that has this result. Integers wrap, so a wider one gives the same bits."""
    if kind_of(result) not in "fiu" or result.itemsize > 8:
        raise ShapeError(f"the result of arithmetic is an integer, bfloat16, float16, float32 or float64, not {result}")
    return np.dtype(f"{kind_of(result)}{max(result.itemsize, 4)}")


def long_sum_dtype(working: DType) -> DType:
    return np.dtype(np.float64) if working.kind == "f" else working


def comparison_dtype(result: DType) -> DType:
    """The dtype in which to compute a maximum or a minimum that has this result."""
    return result.newbyteorder("=") if result.kind in "biu" else arithmetic_dtype(result)


def check_real(*inputs: DType) -> None:
    for dtype in inputs:
        if kind_of(dtype) not in "biuf":
            raise ShapeError(f"arithmetic takes real numbers, not {dtype}")


def check_conversion(source: DType, result: DType) -> None:
    numbers = kind_of(source) in "biuf" and kind_of(result) in "biufc"
    if result != source and not numbers and {source.kind, result.kind} != {"c"}:
        raise ShapeError(f"cannot convert {source} to {result}: dtype converts numbers, and keeps imaginary parts")


def can_read_as(source: DType, wanted: DType) -> bool:
    """Whether a load can make this conversion. The others depend on the value, and need a cast in the body."""
    kinds = kind_of(source) + kind_of(wanted)
    known = source.name in CELL_TYPES and wanted.name in CELL_TYPES
    return source == wanted or (known and kinds[1] != "b" and kinds not in ("fi", "fu"))


def holds_exactly(source: DType, wider: DType) -> bool:
    """NumPy calls the cast of int64 to float64 safe."""
    return bool(np.can_cast(source, wider)) and (source.kind == wider.kind or source.itemsize < wider.itemsize)


def converted(element: bytes, given: DType, wanted: DType) -> bytes:
    """One element as another dtype. No bytes stand for zero in both."""
    with np.errstate(all="ignore"):
        return element if given == wanted else np.frombuffer(element, given).astype(wanted).tobytes()


def neutral(reduction: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if dtype.kind == "f":
        return -np.inf if reduction == "max" else np.inf
    least, most = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if reduction == "max" else most
