"""NumPy's `correlate` and `convolve`, as sums over windows."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.arguments import traced_arrays
from viewstack.frontends.numpy.operands import converted
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import arithmetic_dtype, kind_of


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    first, second = _vectors(*traced_arrays(a, v))
    if first.size >= second.size:
        return _slid(first, second, _margins(second.size, mode), _is_finite(v))
    return _slid(second[::-1], first[::-1], _margins(first.size, mode)[::-1], _is_finite(a))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    first, second = _vectors(*map(np.atleast_1d, traced_arrays(a, v)))
    if first.size >= second.size:
        return _slid(first, second[::-1], _margins(second.size, mode), _is_finite(v))
    return _slid(second, first[::-1], _margins(first.size, mode), _is_finite(a))


def _vectors(*arrays: Any) -> list[Any]:
    for array in arrays:
        if array.ndim != 1 or array.size == 0:
            raise ShapeError(f"it takes vectors that are not empty, and not the shape {array.shape}")
    return [converted(array, np.result_type(*arrays)) for array in arrays]


def _is_finite(kernel: Any) -> bool:
    """Whether that is known now."""
    if type(kernel) is Traced:
        return kind_of(kernel.dtype) != "f"
    return bool(np.isfinite(kernel).all())


def _margins(taps: Any, mode: Any) -> tuple[Any, Any]:
    """How far the kernel reaches past each end."""
    if mode not in ("valid", "same", "full"):
        raise ShapeError(f"the mode must be 'valid', 'same' or 'full', not {mode!r}")
    return {"valid": (0, 0), "same": (taps // 2, (taps - 1) // 2), "full": (taps - 1, taps - 1)}[mode]


def _slid(signal: Any, kernel: Any, margins: tuple[Any, Any], is_finite: bool) -> Any:
    if is_finite or margins == (0, 0):
        return _window_sums(np.pad(signal, margins), kernel)
    # A zero of the padding would turn an inf of the kernel into NaN.
    (before, after), taps = margins, kernel.size
    parts = [_window_sums(signal, kernel)]
    if before:
        parts.insert(0, _overhanging(signal[: taps - 1], kernel, (before, 0)))
    if after:
        parts.append(_overhanging(signal[signal.size - taps + 1 :], kernel, (0, after)))
    return np.concatenate(parts)


def _window_sums(signal: Any, kernel: Any) -> Any:
    return sliding_window_view(signal, kernel.size) @ kernel


def _overhanging(end: Any, kernel: Any, margins: tuple[Any, Any]) -> Any:
    """The sums of only those products that lie over the end of the signal."""
    cells = converted(end, arithmetic_dtype(end.dtype)), np.ones_like(end, bool)
    windows, inside = (sliding_window_view(np.pad(each, margins), kernel.size) for each in cells)
    return converted(np.sum(windows * kernel, 1, where=inside), end.dtype)
