"""Reducing a view of an array over some of its axes."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from viewstack.backends.executor import Executor
from viewstack.backends.foreign import Tensor
from viewstack.graph.job import Array, DType, Job, Operand, comparison_dtype, neutral
from viewstack.ops.submit import submit
from viewstack.ops.viewed import BoundView, whole
from viewstack.views.view import View, stack_of

Reduction: TypeAlias = Literal["sum", "mean", "max", "min"]

# Lanes and threads run along the result. One with few cells is reached in two stages, through this many partial ones.
_FEW_RESULTS, _MANY_CELLS, _PARTIAL = 16, 2**15, 1024


def reduce_view(
    name: Reduction,
    array: Array,
    view: BoundView,
    fill: Array,
    axes: Sequence[int],
    keepdims: bool,
    dtype: DType,
    executor: Executor | None,
    threads: int | None,
    out: Array | None,
    like: Sequence[Any],
) -> Array:
    op = "sum" if name == "mean" else name
    labels = tuple(k for k in range(len(view.shape)) if k not in axes)
    shape, count = tuple(view.shape[k] for k in labels), prod(view.shape[k] for k in axes)
    operand = view.operand(fill=fill.astype(comparison_dtype(dtype)).tobytes())
    if 0 < prod(shape) < _FEW_RESULTS and count >= _MANY_CELLS:
        partial = np.dtype(np.float64) if op == "sum" else comparison_dtype(dtype)
        if (first := _first_stage(op, view, fill.astype(partial), labels)) is not None:
            partials: Any = submit(first, [array], executor, threads, None)
            array = cast(Array, Tensor(partials)) if isinstance(array, Tensor) else partials
            operand = whole(array).operand(first.labels)
    inputs, operands = [array], [operand]
    if name == "mean":
        inputs.append(np.array(count))
        operands.append(whole(inputs[-1]).operand())
    kept = tuple(1 if k in axes else size for k, size in enumerate(view.shape)) if keepdims else None
    return submit(Job(op, tuple(operands), labels, shape, dtype), inputs, executor, threads, out, kept, like)


def _first_stage(op: Literal["sum", "max", "min"], view: BoundView, fill: Array, kept: tuple[int, ...]) -> Job | None:
    """The job that reduces all but the last long axis, or all but runs of it. None if the fill rules that out."""
    long = [k for k, size in enumerate(view.shape) if k not in kept and size >= _FEW_RESULTS]
    if not long:
        return None
    axis, cut, labels = long[-1], View(view.concrete), list(range(len(view.shape)))
    if (size := view.shape[axis]) > 4 * _PARTIAL:
        if size % _PARTIAL:
            nothing = np.array(neutral(op, fill.dtype), fill.dtype)
            if fill != nothing and any(part.padded for level in view.concrete.levels for part in level.axes):
                return None
            fill, cut = nothing, cut.pad([(0, -size % _PARTIAL * (k == axis)) for k in labels])
        size, cut = _PARTIAL, cut.reshape((-1, _PARTIAL), axes=(axis, axis + 1))
        labels.insert(axis, -1)
    operand = Operand(stack_of(cut), tuple(labels), (), fill.tobytes())
    return Job(op, (operand,), (*kept, axis), (*(view.shape[k] for k in kept), size), fill.dtype)
