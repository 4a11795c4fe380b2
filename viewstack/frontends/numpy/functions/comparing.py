"""Comparing arrays, and choosing between them."""

from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.functions.arguments import traced_arrays
from viewstack.frontends.numpy.operands import NUMBERS, as_operand, as_traced, converted, recording_of, sample
from viewstack.frontends.numpy.table import implements


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    recording = recording_of(a, b, rtol, atol)
    x, y, rtol, atol = (
        value if type(value) in NUMBERS else as_traced(recording, value) for value in (a, b, rtol, atol)
    )
    y = y * 1.0
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = traced_arrays(a1, a2)
    if x.ndim != y.ndim or x.shape != y.shape:
        return False
    return np.all((x == y) | np.isnan(x) & np.isnan(y) if equal_nan else x == y)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = list(condlist), list(choicelist)
    recording = recording_of(*conditions, *choices, default)
    masks = [as_traced(recording, condition) for condition in conditions]
    if any(mask.dtype != bool for mask in masks):
        raise ShapeError("the conditions must be boolean")
    *samples, otherwise = (sample(as_operand(recording, choice)) for choice in (*choices, default))
    dtype = np.select([np.True_] * len(masks), samples, otherwise).dtype
    found: Any = converted(as_traced(recording, default), dtype)
    for mask, choice in zip(masks[::-1], choices[::-1], strict=True):
        found = np.where(mask, converted(as_traced(recording, choice), dtype), found)
    return found


implements(np.isposinf)(lambda x, out=None: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x, out=None: np.isinf(x) & np.signbit(x))
