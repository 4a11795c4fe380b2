"""NumPy's running totals."""

from functools import partial
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.movement import ravel
from viewstack.frontends.numpy.operands import as_traced, cell_type, converted
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.table import OUTSIDE, implements
from viewstack.graph.dtypes import BOOL, REDUCTION_UFUNCS, arithmetic_dtype, comparison_dtype, named
from viewstack.graph.nodes import Node, Operand
from viewstack.views.arguments import axis_number
from viewstack.views.construct import whole

_OPS = {ufunc: op for op, ufunc in REDUCTION_UFUNCS.items()} | {np.logical_or: "max", np.logical_and: "min"}


def running(op: str, array: Traced, axis: int) -> Traced:
    """In the array's own dtype."""
    dtype = cell_type(array.recording, array.dtype)
    if 0 in array.dims:
        return array.copied()
    op = {"sum": "max", "prod": "min"}.get(op, op) if dtype == BOOL else op
    working = (
        named("uint8") if dtype == BOOL else (arithmetic_dtype if op in ("sum", "prod") else comparison_dtype)(dtype)
    )
    labels = tuple(array.ndim if k == axis else k for k in range(array.ndim))
    operand = array.cells.operand()._replace(labels=labels)
    node = Node(Operand(None, whole(array.dims), labels), working, (operand,), reduction=f"cum{op}")  # type: ignore[arg-type]
    return converted(Traced(array.recording, array.recording.write(working, node)), array.dtype)


@implements("ufunc.accumulate")
def accumulate(recording: Recording, ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Traced:
    if ufunc not in _OPS:
        raise recording.refuse("", OUTSIDE)
    cells = as_traced(recording, array)
    kind = ufunc.accumulate(np.ones(1, cells.dtype), dtype=dtype).dtype
    return running(_OPS[ufunc], converted(cells, kind), axis_number(axis, cells.ndim))


def _cumulated(ufunc: np.ufunc, a: Traced, axis: Any = None, dtype: Any = None, out: Any = None) -> Traced:
    return accumulate(a.recording, ufunc, ravel(a) if axis is None or not a.ndim else a, axis or 0, dtype)


def _cumulative(
    ufunc: np.ufunc, x: Traced, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise ShapeError("an array of several axes needs an `axis`")
    totals = _cumulated(ufunc, x, axis, dtype)
    widths = [(int(include_initial and k == axis_number(axis or 0, totals.ndim)), 0) for k in range(totals.ndim)]
    return np.pad(totals, widths, constant_values=ufunc.identity) if include_initial else totals


implements(np.cumsum)(partial(_cumulated, np.add))
implements(np.cumprod)(partial(_cumulated, np.multiply))
implements(np.cumulative_sum)(partial(_cumulative, np.add))
implements(np.cumulative_prod)(partial(_cumulative, np.multiply))
