"""The dtypes that nodes compute in."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from viewstack.errors import ShapeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT64: DType = np.dtype(np.float64)
# A sum of more terms than this is added up in float64.
DEEP_SUM = 2**17


def arithmetic_dtype(result: DType) -> DType:
    """The dtype in which to compute a sum that has this result."""
    if result.kind != "f" or result.itemsize > 8:
        raise ShapeError(f"the result of arithmetic is float16, float32 or float64, not {result}")
    return np.dtype(np.float32 if result.itemsize <= 4 else np.float64)


def comparison_dtype(result: DType) -> DType:
    """The dtype in which to compute a maximum or a minimum that has this result."""
    return result.newbyteorder("=") if result.kind in "biu" else arithmetic_dtype(result)


def check_real(*inputs: DType) -> None:
    for kind in inputs:
        if kind.kind not in "biuf":
            raise ShapeError(f"arithmetic takes real numbers, not {kind}")


def check_conversion(source: DType, result: DType) -> None:
    numbers = source.kind in "biuf" and result.kind in "biufc"
    if result != source and not numbers and {source.kind, result.kind} != {"c"}:
        raise ShapeError(f"cannot convert {source} to {result}: dtype converts numbers, and keeps imaginary parts")


def converted(element: bytes, given: DType, wanted: DType) -> bytes:
    """One element as another dtype. No bytes stand for zero in both."""
    return element if given == wanted else np.frombuffer(element, given).astype(wanted).tobytes()


def neutral(reduction: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if reduction == "sum":
        return 0
    if dtype.kind == "f":
        return -np.inf if reduction == "max" else np.inf
    least, most = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if reduction == "max" else most
