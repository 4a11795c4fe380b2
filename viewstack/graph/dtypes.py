"""The dtypes that nodes compute in."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from viewstack.errors import ShapeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# A sum is added up in float64 if it has more terms than this one after another, or in all.
SHORT_SUM, DEEP_SUM = 256, 2**17


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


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


def converted(element: bytes, given: DType, wanted: DType) -> bytes:
    """One element as another dtype. No bytes stand for zero in both."""
    with np.errstate(all="ignore"):
        return element if given == wanted else np.frombuffer(element, given).astype(wanted).tobytes()


def neutral(reduction: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if reduction == "sum":
        return 0
    if dtype.kind == "f":
        return -np.inf if reduction == "max" else np.inf
    least, most = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if reduction == "max" else most
