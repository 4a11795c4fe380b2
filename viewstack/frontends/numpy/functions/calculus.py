"""Differences and integrals of samples."""

from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.arguments import along, traced_arrays
from viewstack.frontends.numpy.operands import as_operand, as_traced, converted, recording_of
from viewstack.frontends.numpy.table import implements
from viewstack.views.arguments import axis_number, distinct_axes


def _on_axis(vector: Any, axis: int, rank: int) -> Any:
    return np.expand_dims(vector, tuple(k for k in range(rank) if k != axis))


def _as_floats(array: Any) -> Any:
    return array.astype("float64") if array.dtype.kind in "iu" else array


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    recording = recording_of(f, *varargs)
    samples = _as_floats(as_traced(recording, f))
    if samples.dtype.kind != "f":
        raise recording.refuse(f"the dtype {samples.dtype}", "convert it to float32 or float64")
    if edge_order not in (1, 2):
        raise ShapeError(f"edge_order must be 1 or 2, not {edge_order!r}")
    axes = range(samples.ndim) if axis is None else distinct_axes(axis, samples.ndim)
    spacings = [as_operand(recording, spacing) for spacing in varargs] or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ShapeError(f"there are {len(spacings)} spacings for {len(axes)} axes")
    slopes = tuple(_slopes(samples, k, spacing, edge_order) for k, spacing in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(samples: Any, axis: int, spacing: Any, order: int) -> Any:
    """Coordinates that are evenly spaced count as one step. That leaves out the middle sample, which may be NaN."""
    recording = samples.recording
    if not recording.conditions.holds(samples.dims[axis] - order - 1, ">="):
        raise ShapeError(f"edge_order={order} needs at least {order + 1} samples along axis {axis}")
    if not np.ndim(spacing):
        return _evenly_spaced(samples, axis, spacing, order)
    length = as_traced(recording, spacing).dims[0]
    if spacing.ndim > 1 or not recording.conditions.holds(length - samples.dims[axis], "=="):
        raise ShapeError(f"coordinates of shape {spacing.shape} do not fit an axis of size {samples.shape[axis]}")
    steps = np.diff(_as_floats(spacing))
    is_even: Any = np.all(steps == steps[0])
    if type(is_even) is not Traced and is_even:
        return _evenly_spaced(samples, axis, steps[0], order)
    uneven = _unevenly_spaced(samples, axis, _on_axis(as_traced(recording, steps), axis, samples.ndim), order)
    if type(is_even) is not Traced:
        return uneven
    return converted(np.where(is_even, _evenly_spaced(samples, axis, steps[0], order), uneven), samples.dtype)


def _evenly_spaced(samples: Any, axis: int, step: Any, order: int) -> Any:
    inner = (along(samples, axis, 2, None) - along(samples, axis, None, -2)) / (2.0 * step)
    head, tail = along(samples, axis, None, order + 1), along(samples, axis, -order - 1, None)
    if order == 1:
        first, last = np.diff(head, axis=axis) / step, np.diff(tail, axis=axis) / step
    else:
        first = _weighted(head, axis, -1.5 / step, 2.0 / step, -0.5 / step)
        last = _weighted(tail, axis, 0.5 / step, -2.0 / step, 1.5 / step)
    return np.concatenate([first, inner, last], axis, dtype=samples.dtype)


def _unevenly_spaced(samples: Any, axis: int, steps: Any, order: int) -> Any:
    """The slopes of the parabola through three samples, with the steps `g` and then `h` between them."""
    g, h = along(steps, axis, None, -1), along(steps, axis, 1, None)
    inner = _weighted(samples, axis, -h / (g * (g + h)), (h - g) / (g * h), g / (h * (g + h)))
    head, tail = along(samples, axis, None, order + 1), along(samples, axis, -order - 1, None)
    if order == 1:
        first = np.diff(head, axis=axis) / along(steps, axis, None, 1)
        last = np.diff(tail, axis=axis) / along(steps, axis, -1, None)
    else:
        g, h = along(steps, axis, 0, 1), along(steps, axis, 1, 2)
        first = _weighted(head, axis, -(2.0 * g + h) / (g * (g + h)), (g + h) / (g * h), -g / (h * (g + h)))
        g, h = along(steps, axis, -2, -1), along(steps, axis, -1, None)
        last = _weighted(tail, axis, h / (g * (g + h)), -(g + h) / (g * h), (2.0 * h + g) / (h * (g + h)))
    return np.concatenate([first, inner, last], axis, dtype=samples.dtype)


def _weighted(samples: Any, axis: int, before: Any, middle: Any, after: Any) -> Any:
    """The sum of each three neighbours, with these weights."""
    return (
        before * along(samples, axis, None, -2)
        + middle * along(samples, axis, 1, -1)
        + after * along(samples, axis, 2, None)
    )


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    recording = recording_of(y, x)
    heights: Any = as_traced(recording, y)
    summed = axis_number(axis, heights.ndim)
    if x is None:
        widths = as_operand(recording, dx)
    else:
        places: Any = as_traced(recording, x)
        widths = _on_axis(np.diff(places), summed, heights.ndim) if places.ndim == 1 else np.diff(places, axis=axis)
    return np.sum(widths * (along(heights, summed, 1, None) + along(heights, summed, None, -1)) / 2.0, axis)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    cells = as_traced(recording_of(ary, to_end, to_begin), ary).ravel()
    parts = [part for part in (to_begin, cells[1:] - cells[:-1], to_end) if part is not None]
    return parts[0] if len(parts) == 1 else np.concatenate(traced_arrays(*parts), None, dtype=cells.dtype)
