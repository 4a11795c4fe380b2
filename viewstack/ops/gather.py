"""Materializing a view: its offsets, or its elements."""

from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import as_dtype, check_conversion, fill_bytes
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input
from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.graph.job import Array, DType, Job
from viewstack.ops.submit import Bindings, submit, unless_given
from viewstack.ops.viewed import BoundView, bind_view
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.view import View, stack_of


def offsets(
    view: View,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """The source offset of each element of the view, and -1 for padding, as `int64` by default."""
    bound = bind_user_view(view, bindings, None)
    kind = as_dtype(np.int64 if dtype is None else dtype)
    cells = cast(int, product(bound.concrete.source))
    if kind.kind != "i" or cells - 1 > np.iinfo(kind).max:
        raise ShapeError(f"offsets from -1 to {cells - 1} need a signed integer dtype that holds them, not {kind}")
    operand = bound.operand()
    return submit(Job("offsets", (operand,), operand.labels, bound.shape, kind), [], executor, threads, out)


def gather(
    x: Any,
    view: View,
    fill: Any = 0,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """The view of `x` as a new array, with `fill` for padding. `x` may have any fixed-size dtype."""
    array = as_input(x)
    job = gather_job(bind_user_view(view, bindings, array.shape), fill, gathered_dtype(array.dtype, dtype))
    return submit(job, [array], executor, threads, out, like=unless_given(dtype, array))


def bind_user_view(view: View, bindings: Bindings | None, array_shape: tuple[int, ...] | None) -> BoundView:
    stack, values = stack_of(view), read_bindings(bindings)
    check_known(values, stack)
    return bind_view(stack, tuple(sorted(values.items())), array_shape)


def gathered_dtype(source: DType, wanted: DTypeLike | None) -> DType:
    result = source if wanted is None else as_dtype(wanted)
    check_conversion(source, result)
    return result


def gather_job(bound: BoundView, fill: Any, dtype: DType) -> Job:
    operand = bound.operand(fill=fill_bytes(fill, dtype))
    return Job("gather", (operand,), operand.labels, bound.shape, dtype)
