"""Convolution, as a contraction over a window view whose batch and image sizes are symbols."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.errors import BindError, LimitError, ShapeError
from viewstack.executors.base import Executor
from viewstack.expr.core import Dim, symbol
from viewstack.expr.public import as_int
from viewstack.expr.walk import symbols_in
from viewstack.jobs.arrays import as_array, as_dtype
from viewstack.jobs.job import Array, Constant, DType, Input, Job, Operand, array_of
from viewstack.ops.submit import Bindings, arithmetic_result, check_placement, submit
from viewstack.ops.viewed import bind_view
from viewstack.views import construct
from viewstack.views.arguments import is_sequence, items
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.draft import Draft
from viewstack.views.movable import build
from viewstack.views.patches import Padding, read_sweeps, take_patches
from viewstack.views.reshape import regroup
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of

Ints = int | Sequence[int]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}

# The labels of a convolution's job. Each spatial axis adds its number to `_PLACE` and to `_TAP`.
_BATCH, _GROUP, _CHANNEL, _FILTER, _PLACE, _TAP = 0, 1, 2, 3, 10, 20


class _Geometry(NamedTuple):
    """All of a convolution but its arrays."""

    weights: tuple[int, ...]
    biased: bool
    stride: Any
    padding: Any
    dilation: Any
    groups: int
    channels_last: bool


class Conv:
    """A convolution layer. It takes the options of `conv`, copies the weights and packs them once."""

    def __init__(
        self,
        w: Any,
        bias: Any = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        channels_last: bool = False,
        algorithm: str = "direct",
        executor: Executor | None = None,
        threads: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_placement(executor, threads)
        arrays, self._geometry = _read(
            w, bias, stride, padding, dilation, groups, padding_mode, channels_last, algorithm
        )
        arithmetic_result(dtype, *(array.dtype for array in arrays))
        self._weights = [Constant(array.copy()) for array in arrays]
        self._options = padding_mode, executor, threads, None if dtype is None else as_dtype(dtype)

    def __call__(self, x: Any, out: Array | None = None) -> Array:
        return _convolve(as_array(x), self._weights, self._geometry, *self._options, out)


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    algorithm: str = "direct",
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """PyTorch's convolution of `x` (N, C, *spatial) with `w` (F, C / groups, *kernel), in 1 to 3 dimensions.

    `padding` is an int, one int or pair per axis, "same" or "valid". `padding_mode` is "zeros", "reflect",
    "replicate", "circular" or "symmetric". `channels_last` applies to `x` and to the result.
    """
    check_known(read_bindings(bindings))
    arrays, geometry = _read(w, bias, stride, padding, dilation, groups, padding_mode, channels_last, algorithm)
    kind = None if dtype is None else as_dtype(dtype)
    return _convolve(as_array(x), arrays, geometry, padding_mode, executor, threads, kind, out)


def _read(
    w: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    mode: Any,
    channels_last: Any,
    algorithm: Any,
) -> tuple[list[Array], _Geometry]:
    if algorithm != "direct":
        raise ShapeError(f"the only algorithm is 'direct', not {algorithm!r:.80}")
    if mode not in ("zeros", *_NUMPY_MODES):
        raise ShapeError(f"padding_mode must be one of zeros, {', '.join(_NUMPY_MODES)}, not {mode!r:.80}")
    arrays = [as_array(w)] if bias is None else [as_array(w), as_array(bias)]
    shape, groups = arrays[0].shape, as_int(groups, "groups")
    if not 3 <= len(shape) <= 5 or 0 in shape:
        raise ShapeError(f"w must be (F, C / groups, *kernel) with 1 to 3 kernel axes and no size 0, not {shape}")
    if groups < 1 or shape[0] % groups:
        raise ShapeError(f"groups={groups} must be positive and divide the {shape[0]} filters of w")
    if bias is not None and arrays[1].shape != shape[:1]:
        raise ShapeError(f"bias must have shape {shape[:1]}, one value per filter, not {arrays[1].shape}")
    options = _frozen(stride, "the stride"), _frozen(padding, "the padding"), _frozen(dilation, "the dilation")
    geometry = _Geometry(shape, bias is not None, *options, groups, bool(channels_last))
    _patches(geometry, None)
    return arrays, geometry


def _frozen(value: Any, what: str, depth: int = 2) -> Any:
    """An option as ints and tuples, which can key a cache."""
    if depth and is_sequence(value):
        return tuple(_frozen(entry, what, depth - 1) for entry in items(value, what))
    return value if isinstance(value, str) else as_int(value, what)


def _convolve(
    x: Array,
    weights: Sequence[Input],
    geometry: _Geometry,
    mode: str,
    executor: Executor | None,
    threads: int | None,
    dtype: DType | None,
    out: Array | None,
) -> Array:
    if mode != "zeros":
        x, geometry = _pad_image(x, geometry, mode), geometry._replace(padding=0)
    job, shape = _job(geometry, x.shape, dtype, x.dtype, *[array_of(value).dtype for value in weights])
    return submit(job, [x, *weights], executor, threads, out, shape)


@lru_cache(maxsize=256)
def _job(
    geometry: _Geometry, image: tuple[int, ...], dtype: DType | None, *inputs: DType
) -> tuple[Job, tuple[int, ...]]:
    """The job for an image of this shape, and the shape of the result with its groups joined."""
    _check_image(geometry, image)
    filters, channels, *kernel = geometry.weights
    places, taps = (tuple(range(first, first + len(kernel))) for first in (_PLACE, _TAP))
    try:
        patches = bind_view(_patches(geometry, None), (), image)
    except BindError:
        _patches(geometry, image)  # With numbers for sizes, the refusal names the axis.
        raise
    split = (geometry.groups, filters // geometry.groups)
    kernels = View.contiguous(geometry.weights).reshape((*split, channels, *kernel))
    operands = [Operand(stack_of(kernels), (_GROUP, _FILTER, _CHANNEL, *taps))]
    if geometry.biased:
        operands.append(Operand(stack_of(View.contiguous(filters).reshape(split)), (_GROUP, _FILTER)))
    if geometry.channels_last:
        read, written = (_BATCH, *places, _GROUP, *taps, _CHANNEL), (_BATCH, *places, _GROUP, _FILTER)
    else:
        read, written = (_BATCH, _GROUP, _CHANNEL, *places, *taps), (_BATCH, _GROUP, _FILTER, *places)
    sizes = dict(zip(read, patches.shape, strict=True)) | {_FILTER: split[1]}
    kind = arithmetic_result(dtype, *inputs)
    job = Job("contract", (patches.operand(read), *operands), written, tuple(map(sizes.__getitem__, written)), kind)
    return job, tuple(filters if label == _FILTER else sizes[label] for label in written if label != _GROUP)


@lru_cache(maxsize=256)
def _patches(geometry: _Geometry, image: tuple[int, ...] | None) -> Stack:
    """The window view of an image of this shape, or of every image: N and the spatial sizes are then symbols."""
    _, channels, *kernel = geometry.weights
    first, channel_axis = (1, 1 + len(kernel)) if geometry.channels_last else (2, 1)
    shape: list[Dim] = [symbol("N", 0).expr, *(symbol(name).expr for name in "DHW"[-len(kernel) :])]
    shape.insert(channel_axis, channels * geometry.groups)

    def fill(draft: Draft) -> None:
        if image is None:
            draft.adopt(symbols_in(shape))
        construct.cover(draft, image or tuple(shape))
        sizes = draft.shape[first : first + len(kernel)]
        take_patches(
            draft, first, read_sweeps(draft, sizes, kernel, geometry.stride, geometry.padding, geometry.dilation)
        )
        regroup(draft, channel_axis, channel_axis + 1, [geometry.groups, channels])
        if geometry.channels_last:
            draft.axes.append(draft.axes.pop(channel_axis + 1))

    return build(f"convolve {image or 'images'} with {geometry.weights}", None, fill)


def _check_image(geometry: _Geometry, image: tuple[int, ...]) -> None:
    channels = geometry.weights[1] * geometry.groups
    axis = -1 if geometry.channels_last else 1
    if len(image) != len(geometry.weights) or image[axis] != channels:
        spatial = ", ".join("DHW"[2 - len(geometry.weights) :])
        expected = f"(N, {spatial}, {channels})" if geometry.channels_last else f"(N, {channels}, {spatial})"
        raise ShapeError(
            f"x must have shape {expected} for w of shape {geometry.weights} and groups={geometry.groups}, not {image}"
        )
    if 0 in image[1:]:
        raise ShapeError(f"only the batch axis of x may be empty, and its shape is {image}")


def _pad_image(x: Array, geometry: _Geometry, mode: str) -> Array:
    """A padded copy of the image. A view has one stride per axis, so it cannot turn back at an edge."""
    _check_image(geometry, x.shape)
    first = 1 if geometry.channels_last else 2
    sizes = x.shape[first : first + x.ndim - 2]
    sweeps = read_sweeps(Draft(), sizes, geometry.weights[2:], geometry.stride, geometry.padding, geometry.dilation)
    widths = [(0, 0)] * x.ndim
    for axis, (size, sweep) in enumerate(zip(sizes, sweeps, strict=True), first):
        widths[axis] = cast(tuple[int, int], (sweep.before, sweep.after))
        if mode != "replicate" and max(widths[axis]) > size - (mode == "reflect"):
            raise ShapeError(f"{mode} padding of {widths[axis]} is too wide for axis {axis}, of size {size}")
    try:
        padded: Array = np.pad(x, widths, cast(Any, _NUMPY_MODES[mode]))
    except (MemoryError, ValueError, OverflowError):
        raise LimitError(f"x with {mode} padding of {widths} does not fit in memory") from None
    return padded
