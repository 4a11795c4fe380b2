"""NumPy's reductions. An `out` only keeps its place among the parameters, since `calls` writes it."""

import inspect
from functools import partial, wraps
from math import inf
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, product
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.movement import expand_dims
from viewstack.frontends.numpy.operands import as_traced, broadcast, cell_type, compute, converted, recording_of
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.sizes import size_of
from viewstack.frontends.numpy.table import OUTSIDE, implements
from viewstack.graph.dtypes import (
    BOOL,
    REDUCTION_UFUNCS,
    DType,
    arithmetic_dtype,
    comparison_dtype,
    kind_of,
    named,
    neutral,
)
from viewstack.graph.elementwise.expressions import FIRST
from viewstack.graph.elementwise.terms import where
from viewstack.graph.nodes import Node, Operand
from viewstack.views.arguments import distinct_axes
from viewstack.views.construct import whole

_I4, _I8, _F8 = map(named, ("int32", "int64", "float64"))
# What stands for an argument that was left out, when one of NumPy's functions calls another with a traced `where`.
_LEFT_OUT = inspect.signature(np.mean).parameters["keepdims"].default


class Axes:
    """Those that a reduction of an array takes away."""

    def __init__(self, array: Traced, axis: Any, keepdims: Any) -> None:
        everything = axis is None or (not array.ndim and axis in (0, -1))
        self.reduced = tuple(range(array.ndim) if everything else sorted(distinct_axes(axis, array.ndim)))
        self.kept = tuple(k for k in range(array.ndim) if k not in self.reduced)
        self.count: Dim = product(array.dims[k] for k in self.reduced)
        self._keepdims = keepdims is not _LEFT_OUT and bool(keepdims)

    def spread(self, result: Any) -> Traced:
        """With an axis of size 1 for each."""
        return expand_dims(result, self.reduced).copied()

    def finish(self, result: Any, dtype: DType) -> Traced:
        return converted(self.spread(result) if self._keepdims else result, dtype).as_scalar()


def total_of(op: str, array: Traced, axes: Axes, mask: Any = True) -> Traced:
    """In the array's own dtype, or in the wider one in which that is computed."""
    recording, dtype = array.recording, cell_type(array.recording, array.dtype)
    op = {"sum": "max", "prod": "min"}.get(op, op) if dtype == BOOL else op
    working = (arithmetic_dtype if op in ("sum", "prod") else comparison_dtype)(dtype)
    shape, start = tuple(array.dims[k] for k in axes.kept), np.array(neutral(op, working), working)
    if axes.count == 0:
        return broadcast(as_traced(recording, start), shape)
    if op in ("max", "min"):
        recording.require(axes.count - 1)
    if mask is not True:
        chosen = broadcast(as_traced(recording, mask), array.dims)
        array = compute(recording, where, [chosen, array, start], [BOOL, working, working])
    node = Node(Operand(None, whole(shape), axes.kept), working, (array.cells.operand(),), FIRST, op)  # type: ignore[arg-type]
    return Traced(recording, recording.write(working, node))


def _sum(array: Traced, axes: Axes, dtype: DType, mask: Any = True) -> Traced:
    """Small integers are added as int32, which fills more lanes, if their sum is sure to fit."""
    small = array.dtype.kind in "biu" and isinstance(axes.count, int) and axes.count << 8 * array.itemsize < 2**31
    return total_of("sum", converted(array, _I4 if small and dtype.itemsize == 8 else dtype), axes, mask)


def _reduction(
    op: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Traced:
    array = as_traced(recording_of(a, where, initial, out), a)
    axes, kind = Axes(array, axis, keepdims), REDUCTION_UFUNCS[op].reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    if op in ("max", "min") and initial is None and (where is not True or axes.count == 0):
        raise ShapeError("a maximum or a minimum of what may be no cells needs an `initial`")
    total: Any = _sum(array, axes, kind, where) if op == "sum" else total_of(op, converted(array, kind), axes, where)
    if initial is not None:
        total = REDUCTION_UFUNCS[op](
            converted(total, kind), converted(initial, kind) if type(initial) is Traced else np.array(initial, kind)
        )
    return axes.finish(total, kind)


def extreme(
    op: str, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Traced:
    return _reduction(op, a, axis, None, out, keepdims, initial, where)


def _logical(op: str, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Traced:
    return _reduction(op, a, axis, BOOL, out, keepdims, None, where)


implements(np.sum)(partial(_reduction, "sum"))
implements(np.prod)(partial(_reduction, "prod"))
implements(np.max, np.amax)(partial(extreme, "max"))
implements(np.min, np.amin)(partial(extreme, "min"))
implements(np.any)(partial(_logical, "sum"))
implements(np.all)(partial(_logical, "prod"))
implements(np.count_nonzero)(
    lambda a, axis=None, *, keepdims=False: np.sum(converted(a, BOOL), axis, keepdims=keepdims)
)
implements(np.trace)(
    lambda a, offset=0, axis1=0, axis2=1, dtype=None: np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)
)


@implements("ufunc.reduce")
def reduce_ufunc(recording: Recording, ufunc: np.ufunc, array: Any, axis: Any = 0, **options: Any) -> Traced:
    if ufunc in (np.logical_or, np.logical_and):
        return _reduction("sum" if ufunc is np.logical_or else "prod", array, axis, **options | {"dtype": BOOL})
    if (op := next((op for op, own in REDUCTION_UFUNCS.items() if own is ufunc), None)) is None:
        raise recording.refuse("", OUTSIDE)
    return _reduction(op, array, axis, **options)


@implements(np.ptp)
def ptp(a: Traced, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return extreme("max", a, axis, out, keepdims) - extreme("min", a, axis, keepdims=keepdims)


def _count(array: Traced, axes: Axes, mask: Any) -> Any:
    """The cells in each reduction. A mask is not broadcast along the axes that are kept."""
    if mask is True:
        return size_of(array.recording, axes.count)
    own = as_traced(array.recording, mask)
    own = expand_dims(own, tuple(range(array.ndim - own.ndim)))
    own = broadcast(own, [(array if k in axes.reduced else own).dims[k] for k in range(array.ndim)])
    return _sum(own, axes, _I8)


def _divided(total: Traced, count: Any) -> Any:
    return total / (converted(count, total.dtype) if type(count) is Traced else count)


def mean_dtype(array: Traced, dtype: Any) -> DType:
    kind: DType = np.dtype(dtype) if dtype is not None else array.dtype if kind_of(array.dtype) == "f" else _F8
    if kind_of(cell_type(array.recording, kind)) != "f":
        raise array.recording.refuse(f"dtype={kind}", "take the mean as a float, and convert that")
    return kind.newbyteorder("=")


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Traced:
    array = as_traced(recording_of(a, where, out), a)
    axes, kind = Axes(array, axis, keepdims), mean_dtype(array, dtype)
    total = converted(_sum(array, axes, kind, where), arithmetic_dtype(kind))
    return axes.finish(_divided(total, _count(array, axes, where)), kind)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Traced:
    """In two passes, as in NumPy. The mean of the squares less the squared mean can even be negative."""
    array = as_traced(recording_of(a, where, mean, out), a)
    axes, kind = Axes(array, axis, keepdims), mean_dtype(array, dtype)
    count, ddof = _count(array, axes, where), ddof if correction is None or correction is _LEFT_OUT else correction
    if mean is None or mean is _LEFT_OUT:
        total = total_of("sum", converted(array, kind), axes, where)
        mean = axes.spread(converted(_divided(converted(converted(total, kind), total.dtype), count), kind))
    squares = np.square(array - mean)
    kind = squares.dtype if dtype is None and kind_of(array.dtype) == "f" else kind
    total = total_of("sum", converted(squares, kind), axes, where)
    freedom = max(count - ddof, 0) if type(count) is int else np.maximum(count - ddof, 0) if ddof else count
    return axes.finish(_divided(converted(converted(total, kind), total.dtype), freedom), kind)


implements(np.std)(wraps(var)(lambda *args, **kwargs: np.sqrt(var(*args, **kwargs))))


@implements(np.linalg.norm)
def norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else converted(x, _F8)
    of_vectors = len(Axes(x, axis, keepdims).reduced) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    if not of_vectors or ord not in (1, inf):
        raise x.recording.refuse(f"ord={ord!r}", OUTSIDE)
    return _reduction("sum" if ord == 1 else "max", abs(x), axis, keepdims=keepdims, initial=None if ord == 1 else 0)
