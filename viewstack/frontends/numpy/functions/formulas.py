"""NumPy's elementwise functions that are not ufuncs."""

from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_operand, as_traced, recording_of
from viewstack.frontends.numpy.table import implements


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    recording = recording_of(p, x)
    if type(x) is np.poly1d:
        raise recording.refuse("a polynomial as `x`", "evaluate one, and then the other")
    points: Any = as_traced(recording, x).copied()
    total = np.zeros_like(points)
    for coefficient in as_operand(recording, p):
        total = total * points + coefficient
    return total


@implements(np.sinc)
def sinc(x: Any) -> Any:
    with np.errstate(invalid="ignore"):
        at_zero = np.sinc(np.zeros((), x.dtype))  # Some versions of NumPy give NaN for float16.
    angle = np.pi * x
    found: Any = np.where(x == 0, at_zero, np.sin(angle) / angle)
    return found.as_scalar()


@implements(np.imag)
def imag(val: Traced) -> Any:
    """Zeros that cannot be assigned to."""
    zero = np.zeros_like(np.real(val), shape=())
    return np.broadcast_to(zero, val.shape).as_scalar(val.is_scalar)  # type: ignore[attr-defined]


implements(np.fix)(lambda x, out=None: np.trunc(x))
implements(np.isreal)(lambda x: imag(x) == 0)
implements(np.iscomplex)(lambda x: imag(x) != 0)
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")
