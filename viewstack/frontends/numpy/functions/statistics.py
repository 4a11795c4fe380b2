"""Weighted means, covariances and correlations."""

from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.arguments import traced_arrays
from viewstack.frontends.numpy.functions.reductions import Axes, mean_dtype
from viewstack.frontends.numpy.lookups import checked
from viewstack.frontends.numpy.operands import as_operand, as_traced, broadcast, converted, recording_of
from viewstack.frontends.numpy.sizes import size_of
from viewstack.frontends.numpy.table import implements
from viewstack.views.arguments import distinct_axes


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False) -> Any:
    recording = recording_of(a, weights)
    array: Any = as_traced(recording, a)
    axis = None if axis is None else tuple(distinct_axes(axis, array.ndim))
    if weights is None:
        mean = np.mean(array, axis, keepdims=keepdims)
        if mean.size == 0:
            raise ShapeError("the result would be empty")
        total: Any = size_of(recording, Axes(array, axis, keepdims).count)
    else:
        weights = as_operand(recording, weights)
        weights = _aligned(weights if type(weights) is Traced else np.asarray(weights), array, axis)
        dtype = np.result_type(array.dtype, weights.dtype, *(["float64"] if array.dtype.kind in "biu" else []))
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        if type(total) is Traced:
            total = checked(total, total == 0, "weights")
        elif np.any(total == 0):
            raise ShapeError("the weights sum to zero")
        mean = np.sum(converted(array, dtype) * weights.astype(dtype), axis, keepdims=keepdims) / total
    if not returned:
        return mean
    return mean, broadcast(converted(as_traced(recording, total), mean.dtype), mean.dims).as_scalar()


def _aligned(weights: Any, array: Any, axis: tuple[int, ...] | None) -> Any:
    """Weights have the array's shape, or that of the axes in the order in which those are named."""
    if _has_shape(weights, array, tuple(range(array.ndim))):
        return weights
    if axis is None or not _has_shape(weights, array, axis):
        raise ShapeError(f"weights of shape {weights.shape} fit neither the shape {array.shape} nor the axes {axis}")
    in_order = np.transpose(weights, [axis.index(k) for k in sorted(axis)])
    return np.expand_dims(in_order, tuple(k for k in range(array.ndim) if k not in axis))


def _has_shape(weights: Any, array: Traced, axes: tuple[int, ...]) -> bool:
    dims, holds = as_traced(array.recording, weights).dims, array.recording.conditions.holds
    return len(dims) == len(axes) and all(holds(size - array.dims[k], "==") for size, k in zip(dims, axes, strict=True))


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    arrays = traced_arrays(m) if y is None else traced_arrays(m, y)
    if any(array.ndim > 2 for array in arrays):
        raise ShapeError("it takes vectors and matrices")
    if ddof is None:
        ddof = 0 if bias else 1
    if ddof != int(ddof):
        raise ShapeError(f"ddof must be a whole number, not {ddof}")
    dtype = mean_dtype(arrays[0], np.result_type(*arrays, "float64") if dtype is None else dtype)
    rows, *more = (np.atleast_2d(array.astype(dtype)) for array in arrays)
    if not rowvar:
        rows = rows if arrays[0].ndim == 1 else rows.T
        more = [matrix if matrix.shape[0] == 1 else matrix.T for matrix in more]
    if rows.shape[0] == 0:
        return np.zeros_like(rows, "float64", shape=(0, 0))
    rows = np.concatenate([rows, *more])
    deviations = rows - rows.mean(1, keepdims=True)
    freedom: Any = converted(as_traced(recording_of(m, y), rows.shape[1] - int(ddof)), "float64")
    return np.squeeze((deviations @ deviations.T * (1 / np.maximum(freedom, 0))).astype(dtype))


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = np.sqrt(np.diagonal(covariances))
    return np.clip(covariances / spreads[:, None] / spreads, -1, 1)
